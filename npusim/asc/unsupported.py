"""The names of pyasc that npusim does not simulate. Using one is an error, never a silent no-op."""

from collections.abc import Iterable
from typing import NoReturn

from npusim.errors import Fault, KernelError, unknown_name
from npusim.ir.builder import building

NAMES = frozenset(
    """
    AippChannelPaddingParams AippColorSpaceConvParams AippDataTypeConvParams AippInputFormat AippPaddingParams
    AippParams AippSingleLineParams AippSwapParams CheckLocalMemoryIAParam ListTensorDesc LoadData2DParamsV2
    LoadData2dTransposeParamsV2 LoadImageToLocalParams TensorDesc check_local_memory_ia get_arch_version
    get_hccl_context get_program_counter inline load_image_to_local metrics_prof_start metrics_prof_stop pad_t
    print_time_stamp set_aipp_functions set_hccl_context void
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
