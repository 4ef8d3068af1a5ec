"""What is known of a Matmul when its kernel is compiled: the types of its operands, its template and any tiling."""

import copy
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import NamedTuple

from npusim import asc
from npusim.adv.tiling import TCubeTiling
from npusim.asc import BatchMode, IterateMode, IterateOrder, LayoutMode, MatmulConfigMode, ScheduleType, TPosition
from npusim.errors import Fault, unknown_name

NOT_SET = -1


class MatmulFormat(IntEnum):
    """C++'s CubeFormat, of which pyasc has the first two."""

    ND, NZ, ND_ALIGN, VECTOR = 0, 1, 5, 7


class MatmulPolicy(IntEnum):
    DEFAULT, UPPER_TRIANGLE, LOWER_TRIANGLE, N_BUFFER_33 = range(4)


class Preload(IntEnum):
    """The values of do_mte2_preload: the axis along which the next panel is copied early."""

    NONE, M, N, K = range(4)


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


# Each is taken only with the value that leaves it off.
_NOT_SIMULATED = {
    "intra_block_part_sum": 0, "is_per_tensor": 0, "has_anti_quant_offset": 0, "enable_double_cache": 0,
    "enable_static_pad_zeros": 0, "is_co1_shared": 0, "shared_co1_buffer_size": 64 * 1024, "batch_out_mode": 0,
    "enable_l1_bank_conflict_optimise": 0, "enable_relu": 0,
}  # fmt: skip
# pyasc's functions and groups of switches spell some in another way than its MatmulConfig.
_SPELLINGS = {
    "intrinsics_limit": "intrinsics_check", "batch_loop": "is_n_batch", "is_b_batch": "is_n_batch",
    "en_vec_nd2_nz": "en_vec_nd2nz", "is_vec_nd2_nz": "en_vec_nd2nz", "do_mte2_pre_load": "do_mte2_preload",
    "bmm_mode": "batch_mode", "is_msg_reuse": "enable_reuse", "enable_l1_cache": "enable_l1_cache_ub",
    "is_double_cache": "enable_double_cache", "is_a2_b2_shared": "is_a2b2_shared",
}  # fmt: skip


@dataclass(init=False)
class MatmulConfig:
    """Takes pyasc's switches by name. docs/matmul.md says what each does."""

    # The template. Any other mark takes the place of Norm's.
    do_norm: bool = True
    do_basic_block: bool = False
    do_special_basic_block: bool = False
    do_ib_share_norm: bool = False
    do_multi_data_load: bool = False
    do_special_mdl: bool = False
    # Sizes that are known when the kernel is compiled, or 0.
    single_core_m: int = 0
    single_core_n: int = 0
    single_core_k: int = 0
    basic_m: int = 0
    basic_n: int = 0
    basic_k: int = 0
    step_m: int = 0
    step_n: int = 0
    base_mn: int = 0
    single_core_mn: int = 0
    # The schedule.
    en_unit_flag: bool = True
    do_mte2_preload: int = Preload.NONE
    iterate_order: int = IterateOrder.UNDEF
    schedule_type: int = ScheduleType.INNER_PRODUCT
    enable_kdim_reorder_load: bool = False
    is_a2b2_shared: bool = False
    enable_mix_dual_master: bool = False
    # The operands and the result.
    intrinsics_check: bool = False
    en_vec_nd2nz: bool = False
    enable_ub_reuse: bool = False
    enable_l1_cache_ub: bool = False
    batch_mode: int = BatchMode.BATCH_LESS_THAN_L1
    is_bias_batch: bool = True
    is_partial_output: bool = False
    is_enable_channel_split: bool = False
    # The calls that the library has code for.
    iterate_mode: int = IterateMode.ITERATE_MODE_DEFAULT
    is_n_batch: bool = False
    enable_init: bool = True
    enable_end: bool = True
    enable_get_tensor_c: bool = True
    enable_set_org_shape: bool = True
    enable_set_bias: bool = True
    enable_set_tail: bool = True
    enable_quant_vector: bool = True
    enable_set_define_data: bool = True
    enable_reuse: bool = True

    def __init__(self, **switches: int) -> None:
        kept = [own.name for own in fields(self)]
        for spelling, value in switches.items():
            name = _SPELLINGS.get(spelling, spelling)
            if name in kept:
                setattr(self, name, value)
            elif name not in _NOT_SIMULATED:
                raise Fault("unsupported", "MatmulConfig: " + unknown_name("switch", name, [*kept, *_SPELLINGS]))
            elif value != _NOT_SIMULATED[name]:
                raise not_simulated(spelling)

    @property
    def is_mdl(self) -> bool:
        return bool(self.do_multi_data_load or self.do_special_mdl)

    @property
    def is_basic_block(self) -> bool:
        return bool(self.do_basic_block or self.do_special_basic_block)

    @property
    def is_outer_product(self) -> bool:
        return self.schedule_type == ScheduleType.OUTER_PRODUCT


SWITCHES = (*(own.name for own in fields(MatmulConfig)), *_NOT_SIMULATED)


def not_simulated(feature: str) -> Fault:
    return Fault("unsupported", f"a Matmul with {feature} is part of Ascend C, but npusim does not simulate it")


def get_normal_config(**switches: int) -> MatmulConfig:
    return MatmulConfig(**switches)


def get_ib_share_norm_config(**switches: int) -> MatmulConfig:
    return MatmulConfig(do_ib_share_norm=True, **switches)


def get_mdl_config(*, en_unit_flag: bool = False, **switches: int) -> MatmulConfig:
    return MatmulConfig(do_multi_data_load=True, en_unit_flag=en_unit_flag, **switches)


def get_special_mdl_config(**switches: int) -> MatmulConfig:
    return MatmulConfig(do_special_mdl=True, en_unit_flag=False, **switches)


def get_basic_config(basic_m: int, basic_n: int, basic_k: int, **switches: int) -> MatmulConfig:
    base = {"basic_m": basic_m, "basic_n": basic_n, "basic_k": basic_k}
    return MatmulConfig(do_basic_block=True, en_unit_flag=False, **base, **switches)


def get_special_basic_config(
    basic_m: int, basic_n: int, basic_k: int, single_core_m: int, single_core_n: int, single_core_k: int, step_m: int,
    step_n: int, **switches: int,
) -> MatmulConfig:  # fmt: skip
    single = {"single_core_m": single_core_m, "single_core_n": single_core_n, "single_core_k": single_core_k}
    steps = {"step_m": step_m, "step_n": step_n}
    return get_basic_config(basic_m, basic_n, basic_k, do_special_basic_block=True, **steps, **single, **switches)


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
    if MatmulConfigMode.CONFIG_SPECIALMDL in parts:
        return get_special_mdl_config(**switches)
    return MatmulConfig(do_ib_share_norm=MatmulConfigMode.CONFIG_IBSHARE in parts, **switches)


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

    def under_mdl(self) -> "MatmulApiStaticTiling":
        """Return the same with the template of get_mdl_config."""
        changed = copy.deepcopy(self)
        changed.cfg.do_multi_data_load, changed.cfg.en_unit_flag = True, False
        return changed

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
