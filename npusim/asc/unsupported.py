"""The names of pyasc that npusim does not simulate. Using one is an error, never a silent no-op."""

from collections.abc import Iterable
from typing import NoReturn

from npusim.errors import Fault, KernelError, unknown_name
from npusim.ir.builder import building

NAMES = frozenset(
    """
    AippChannelPaddingParams AippColorSpaceConvParams AippDataTypeConvParams AippInputFormat AippPaddingParams
    AippParams AippSingleLineParams AippSwapParams AtomicDtype AtomicOp CheckLocalMemoryIAParam
    DataCopyCO12DstParams ListTensorDesc LoadData2DParamsV2 LoadData2dTransposeParamsV2 LoadData3DParamsV1
    LoadData3DParamsV2Pro LoadDataRepeatParam LoadImageToLocalParams MemDsbT SliceInfo TensorDesc
    TransposeParamsExt TransposeType VdeqInfo add_deq_relu add_relu_cast bilinear_interpolation cast_deq
    check_local_memory_ia data_cache_preload data_sync_barrier get_arch_version get_hccl_context
    get_icache_preload_status get_mrg_sort_result get_program_counter get_store_atomic_config get_system_cycle
    ib_set ib_wait icache_preload inline load_data_with_sparse load_image_to_local metrics_prof_start
    metrics_prof_stop mmad_with_sparse mrg_sort4 mul_cast notify_next_block pad_t print_time_stamp
    proposal_concat proposal_extract rp_sort16 scatter set_aipp_functions set_fix_pipe_pre_quant_flag
    set_hccl_context set_load_data_boundary set_load_data_repeat set_mm_layout_transform set_store_atomic_config
    sub_relu_cast void wait_pre_block
    """.split()  # noqa: SIM905
)


class Unsupported:
    """Can be imported, so that the error comes at the line that uses it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *_: object, **__: object) -> NoReturn:
        fault = Fault("unsupported", f"asc.{self._name} is part of pyasc, but npusim does not simulate it")
        raise fault if building() else KernelError([fault.at()])

    def __getattr__(self, member: str) -> NoReturn:
        if member.startswith("_"):
            raise AttributeError(member)
        self()


def look_up(name: str, supported: Iterable[str]) -> Unsupported:
    if name not in NAMES:
        raise AttributeError("asc: " + unknown_name("name", name, supported))
    return Unsupported(name)
