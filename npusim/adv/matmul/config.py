"""What is known of a Matmul when its kernel is compiled: the types of its operands, its template and any tiling."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import NamedTuple

from npusim import asc
from npusim.adv.tiling import TCubeTiling
from npusim.asc import BatchMode, IterateOrder, LayoutMode, MatmulConfigMode, ScheduleType, TPosition
from npusim.errors import Fault, unknown_name

NOT_SET = -1


class MatmulFormat(IntEnum):
    """C++'s CubeFormat, of which pyasc has the first two."""

    ND, NZ, ND_ALIGN, VECTOR = 0, 1, 5, 7


class MatmulPolicy(IntEnum):
    DEFAULT, UPPER_TRIANGLE, LOWER_TRIANGLE, N_BUFFER_33 = range(4)


@dataclass(frozen=True)
class MatmulType:
    position: TPosition
    format: asc.CubeFormat | MatmulFormat
    dtype: asc.DataType
    is_trans: bool = False
    layout: LayoutMode = LayoutMode.NONE
    ib_share: bool = False

    @property
    def is_nz(self) -> bool:
        return self.format == MatmulFormat.NZ

    @property
    def is_in_l1(self) -> bool:
        return self.position in (TPosition.A1, TPosition.B1, TPosition.C1)

    @property
    def is_in_ub(self) -> bool:
        return self.position in (TPosition.VECIN, TPosition.VECOUT, TPosition.VECCALC)


class MatmulTypes(NamedTuple):
    a: MatmulType
    b: MatmulType
    c: MatmulType
    bias: MatmulType


_NOT_SIMULATED = ("intra_block_part_sum", "has_anti_quant_offset", "is_co1_shared", "enable_relu", "batch_out_mode")
# These trim the library's code, or vary a schedule in ways that docs/matmul.md lists as not timed.
_WITHOUT_EFFECT = """
    do_norm do_basic_block do_special_basic_block do_ib_share_norm intrinsics_check intrinsics_limit is_n_batch
    is_b_batch batch_loop en_vec_nd2nz en_vec_nd2_nz is_vec_nd2_nz do_mte2_preload do_mte2_pre_load step_m step_n
    base_mn single_core_mn is_per_tensor enable_init batch_mode bmm_mode enable_end enable_get_tensor_c
    enable_set_org_shape enable_set_tail enable_quant_vector enable_set_define_data iterate_mode enable_reuse
    is_msg_reuse enable_ub_reuse enable_l1_cache enable_l1_cache_ub enable_double_cache is_double_cache
    enable_static_pad_zeros is_a2b2_shared is_a2_b2_shared shared_co1_buffer_size
""".split()  # noqa: SIM905


@dataclass(init=False)
class MatmulConfig:
    """Takes all of pyasc's switches by name, and keeps those that change the result or the time."""

    do_multi_data_load: bool = False
    do_special_mdl: bool = False
    en_unit_flag: bool = True
    single_core_m: int = 0
    single_core_n: int = 0
    single_core_k: int = 0
    basic_m: int = 0
    basic_n: int = 0
    basic_k: int = 0
    iterate_order: int = IterateOrder.UNDEF
    schedule_type: int = ScheduleType.INNER_PRODUCT
    enable_set_bias: bool = True
    is_bias_batch: bool = True
    is_partial_output: bool = False
    is_enable_channel_split: bool = False
    enable_kdim_reorder_load: bool = False
    enable_mix_dual_master: bool = False

    def __init__(self, **switches: int) -> None:
        kept = [own.name for own in fields(self)]
        for name, value in switches.items():
            if name in kept:
                setattr(self, name, value)
            elif name not in (*_NOT_SIMULATED, *_WITHOUT_EFFECT):
                raise Fault("unsupported", "MatmulConfig: " + unknown_name("switch", name, kept + _WITHOUT_EFFECT))
            elif value and name in _NOT_SIMULATED:
                raise Fault("unsupported", f"a Matmul with {name} is part of Ascend C, but npusim does not simulate it")

    @property
    def is_mdl(self) -> bool:
        return bool(self.do_multi_data_load or self.do_special_mdl)


def get_normal_config(**switches: int) -> MatmulConfig:
    return MatmulConfig(**switches)


get_ib_share_norm_config = get_normal_config  # the types say which operand is shared


def get_mdl_config(*, en_unit_flag: bool = False, **switches: int) -> MatmulConfig:
    return MatmulConfig(do_multi_data_load=True, en_unit_flag=en_unit_flag, **switches)


def get_special_mdl_config(**switches: int) -> MatmulConfig:
    return MatmulConfig(do_special_mdl=True, en_unit_flag=False, **switches)


def get_basic_config(basic_m: int, basic_n: int, basic_k: int, **switches: int) -> MatmulConfig:
    return MatmulConfig(basic_m=basic_m, basic_n=basic_n, basic_k=basic_k, en_unit_flag=False, **switches)


def get_special_basic_config(
    basic_m: int, basic_n: int, basic_k: int, single_core_m: int, single_core_n: int, single_core_k: int, step_m: int,
    step_n: int, **switches: int,
) -> MatmulConfig:  # fmt: skip
    single = {"single_core_m": single_core_m, "single_core_n": single_core_n, "single_core_k": single_core_k}
    return get_basic_config(basic_m, basic_n, basic_k, step_m=step_m, step_n=step_n, **single, **switches)


class MatmulShapeParams(NamedTuple):
    single_core_m: int = 0
    single_core_n: int = 0
    single_core_k: int = 0
    basic_m: int = 0
    basic_n: int = 0
    basic_k: int = 0


class MatmulQuantParams(NamedTuple):
    is_per_tensor: bool = False
    has_anti_quant_offset: bool = False


class MatmulBatchParams(NamedTuple):
    is_b_batch: bool = False
    batch_mode: BatchMode = BatchMode.BATCH_LESS_THAN_L1
    is_bias_batch: bool = False


class MatmulFuncParams(NamedTuple):
    intrinsics_limit: bool = False
    en_vec_nd2_nz: bool = False
    enable_double_cache: bool = False
    enable_l1_cache: bool = False
    do_mte2_pre_load: int = 0
    iterate_order: IterateOrder = IterateOrder.ORDER_M
    schedule_type: ScheduleType = ScheduleType.INNER_PRODUCT
    enable_reuse: bool = True
    enable_ub_reuse: bool = False
    is_partial_output: bool = False
    is_a2_b2_shared: bool = False
    is_enable_channel_split: bool = False
    enable_kdim_reorder_load: bool = False


def get_mm_config(
    *parts: MatmulConfigMode | MatmulShapeParams | MatmulQuantParams | MatmulBatchParams | MatmulFuncParams,
) -> MatmulConfig:
    """Take a mode, which is Norm if there is none, and groups of switches, in any order."""
    switches = {name: value for part in parts if isinstance(part, tuple) for name, value in part._asdict().items()}
    if MatmulConfigMode.CONFIG_MDL in parts:
        return get_mdl_config(**switches)
    return (
        get_special_mdl_config(**switches) if MatmulConfigMode.CONFIG_SPECIALMDL in parts else MatmulConfig(**switches)
    )


@dataclass
class MatmulApiStaticTiling:
    """A configuration with the fields of TCubeTiling as attributes. Those that are not -1 take the tiling's place."""

    cfg: MatmulConfig = field(default_factory=MatmulConfig)
    l1_size: int = NOT_SET

    def __post_init__(self) -> None:
        vars(self).update(dict.fromkeys(TCubeTiling._fields, NOT_SET))

    @property
    def given(self) -> dict[str, int]:
        return {name: vars(self)[name] for name in TCubeTiling._fields if vars(self)[name] != NOT_SET}

    @property
    def is_complete(self) -> bool:
        """Whether a Matmul needs no tiling from the host. It works the open fields out itself."""
        return {"single_core_m", "single_core_n", "single_core_k", "base_m", "base_n", "base_k"} <= self.given.keys()


def get_matmul_api_tiling(mm_cfg: MatmulConfig, *types_and_size: MatmulType | int | None) -> MatmulApiStaticTiling:
    """Take the types, which the Matmul is given again, and the bytes of L1 that it may use."""
    size = next((part for part in types_and_size if isinstance(part, int)), NOT_SET)
    tiling, single = MatmulApiStaticTiling(mm_cfg, size), {a: getattr(mm_cfg, f"single_core_{a}") for a in "mnk"}
    vars(tiling).update({f"base_{axis}": getattr(mm_cfg, f"basic_{axis}") or NOT_SET for axis in "mnk"})
    if all(single.values()):
        vars(tiling).update({f"single_core_{axis}": size for axis, size in single.items()})
        vars(tiling).update(m=single["m"], n=single["n"], k_a=single["k"], k_b=single["k"])
    return tiling
