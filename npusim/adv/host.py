"""The host's tiling classes, which asc.lib.host exports. Huawei's search is not public, so this one is our own."""

import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum

from npusim import asc
from npusim.adv.tiling import TCubeTiling
from npusim.asc import CubeFormat, ScheduleType, TPosition
from npusim.asc.unsupported import Unsupported
from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.shapes import tile_units
from npusim.ops.matmul.tiling import MatmulProblem, estimate_cycles, fill_buffers, sides
from npusim.runtime.device import Device

__all__ = [
    "BatchMatmulTiling", "CubeFormat", "DataType", "DequantType", "MatmulApiTiling", "MatmulConfigParams",
    "MatrixMadType", "MatrixTraverse", "MultiCoreMatmulTiling", "PlatformAscendC", "PlatformAscendCManager",
    "ScheduleType", "TPosition", "get_ascendc_platform",
]  # fmt: skip

BatchMatmulTiling = Unsupported("lib.host.BatchMatmulTiling")
MatmulConfigParams = Unsupported("lib.host.MatmulConfigParams")
_NOT_SIMULATED = "set_a_layout set_b_layout set_c_layout set_batch_info_for_normal set_batch_num set_sparse"


class DataType(Enum):
    DT_FLOAT, DT_FLOAT16, DT_BF16, DT_BFLOAT16 = "float32", "float16", "bfloat16", "bfloat16"
    DT_INT4, DT_INT8, DT_UINT8, DT_INT32, DT_UINT64 = "int4", "int8", "uint8", "int32", "uint64"


class MatrixTraverse(IntEnum):
    NOSET, FIRSTM, FIRSTN = range(3)


class DequantType(IntEnum):
    SCALAR, TENSOR = range(2)


class MatrixMadType(IntEnum):
    NORMAL, HF32 = range(2)


class PlatformAscendC:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip


class PlatformAscendCManager:
    @staticmethod
    def get_instance(soc_version: str | None = None) -> PlatformAscendC:
        return PlatformAscendC((Device(soc_version) if soc_version else Device.current()).chip)


def get_ascendc_platform() -> PlatformAscendC:
    return PlatformAscendCManager.get_instance()


@dataclass
class _Constraints:
    """What the setters were given. A size of -1 is open, and a range holds the three maxima and then the minima."""

    dtype: asc.DataType = asc.float16
    transpose_a: bool = False
    transpose_b: bool = False
    ub_dtype: asc.DataType | None = None  # of a result that goes to UB
    bias: bool = False
    scales: bool = False
    shape: tuple[int, ...] = ()
    org_shape: tuple[int, ...] = ()
    cores: int = 1
    split_k: bool = False
    order: MatrixTraverse = MatrixTraverse.NOSET
    base: tuple[int, ...] = (-1,) * 3
    base_range: tuple[int, ...] = (-1,) * 6
    single: tuple[int, ...] = (-1,) * 3
    single_range: tuple[int, ...] = (-1,) * 6
    align: tuple[int, ...] = (16,) * 3
    buffer_bytes: tuple[int, ...] = (-1,) * 3  # of L1, L0C and UB
    double_buffer: bool = True


class MatmulApiTiling:
    """Tiles a product for one core. As in pyasc, a setter returns 0, and -1 leaves a size open."""

    def __init__(self, platform: PlatformAscendC | None = None) -> None:
        self._chip = (platform or get_ascendc_platform()).chip
        self._given, self._result = _Constraints(), TCubeTiling()

    def __getattr__(self, name: str) -> Unsupported:
        if name in _NOT_SIMULATED.split():
            return Unsupported(f"lib.host.{type(self).__name__}.{name}")
        raise AttributeError(unknown_name("method", name, [n for n in dir(type(self)) if n[0] != "_"]))

    def set_a_type(self, pos: TPosition, type: CubeFormat, data_type: DataType, is_trans: bool = False) -> int:
        self._given.dtype, self._given.transpose_a = asc.DataType(data_type.value), is_trans
        return 0

    def set_b_type(self, pos: TPosition, type: CubeFormat, data_type: DataType, is_trans: bool = False) -> int:
        self._given.transpose_b = is_trans
        return 0

    def set_c_type(self, pos: TPosition, type: CubeFormat, data_type: DataType) -> int:
        self._given.ub_dtype = None if pos == TPosition.GM else asc.DataType(data_type.value)
        return 0

    def set_bias_type(self, pos: TPosition, type: CubeFormat, data_type: DataType) -> int:
        return 0  # room is left for the widest

    def set_mad_type(self, mad_type: MatrixMadType) -> int:
        return 0  # HF32 takes the room of float32

    def set_matmul_config_params(
        self, mm_config_type_in: int = 1, enable_l1_cache_ub_in: bool = False,
        schedule_type_in: ScheduleType | None = None, traverse_in: MatrixTraverse | None = None, *switches: bool,
        **named: bool,
    ) -> None:  # fmt: skip
        """One tiling serves Norm and MDL, so only the order matters."""
        self._given.order = self._given.order if traverse_in is None else traverse_in

    def enable_bias(self, is_bias_in: bool = False) -> int:
        self._given.bias = is_bias_in
        return 0

    def set_dequant_type(self, dequant_type: DequantType) -> int:
        self._given.scales = dequant_type is DequantType.TENSOR
        return 0

    def set_shape(self, m: int, n: int, k: int) -> int:
        self._given.shape = (m, n, k)
        return 0

    def set_org_shape(self, org_m_in: int, org_n_in: int, org_k_in: int, org_kb_in: int | None = None) -> int:
        self._given.org_shape = (org_m_in, org_n_in, org_k_in, org_kb_in or org_k_in)
        return 0

    def set_traverse(self, traverse: MatrixTraverse) -> int:
        self._given.order = traverse
        return 0

    def set_fix_split(self, base_m_in: int = -1, base_n_in: int = -1, base_k_in: int = -1) -> int:
        self._given.base = (base_m_in, base_n_in, base_k_in)
        return 0

    def set_split_range(
        self, max_base_m: int = -1, max_base_n: int = -1, max_base_k: int = -1, min_base_m: int = -1,
        min_base_n: int = -1, min_base_k: int = -1,
    ) -> int:  # fmt: skip
        self._given.base_range = (max_base_m, max_base_n, max_base_k, min_base_m, min_base_n, min_base_k)
        return 0

    def set_buffer_space(self, l1_size: int = -1, l0_c_size: int = -1, ub_size: int = -1, bt_size: int = -1) -> int:
        self._given.buffer_bytes = (l1_size, l0_c_size, ub_size)
        return 0

    def set_double_buffer(self, a: bool, b: bool, c: bool, bias: bool, *conversions: bool, **named: bool) -> int:
        self._given.double_buffer = a and b
        return 0

    def get_base_m(self) -> int:
        return self._result.base_m

    def get_base_n(self) -> int:
        return self._result.base_n

    def get_base_k(self) -> int:
        return self._result.base_k

    def get_tiling(self, tiling: TCubeTiling) -> int:
        """Fill `tiling` in and return 0, or say why there is none and return -1."""
        try:
            fields = _search(self._chip, self._given)
        except InputError as error:
            print(f"get_tiling fails: {error}", file=sys.stderr)
            return -1
        for name, value in fields.items():
            setattr(tiling, name, int(value))
        self._result = TCubeTiling(**fields)
        return 0


class MultiCoreMatmulTiling(MatmulApiTiling):
    """Also shares the product out. In a mixed kernel, `set_dim` counts vector cores."""

    def set_dim(self, dim: int) -> int:
        self._given.cores = dim
        return 0

    def enable_multi_core_split_k(self, flag: bool) -> None:
        self._given.split_k = flag

    def set_single_shape(self, single_m_in: int = -1, single_n_in: int = -1, single_k_in: int = -1) -> int:
        self._given.single = (single_m_in, single_n_in, single_k_in)
        return 0

    def set_align_split(self, align_m: int, align_n: int, align_k: int) -> int:
        self._given.align = tuple(max(1, side) for side in (align_m, align_n, align_k))
        return 0

    def set_single_range(
        self, max_m: int = -1, max_n: int = -1, max_k: int = -1, min_m: int = -1, min_n: int = -1, min_k: int = -1
    ) -> int:
        self._given.single_range = (max_m, max_n, max_k, min_m, min_n, min_k)
        return 0

    def get_single_shape(self) -> tuple[int, ...]:
        return tuple(getattr(self._result, f"single_core_{axis}") for axis in "mnk")

    def get_core_num(self) -> tuple[int, int, int]:
        """Return the cores used, and how many lie along M and along N."""
        m, n = (ceil_div(size, max(1, single)) for size, single in zip(self._given.shape[:2], self.get_single_shape()))
        return self._result.used_core_num, m, n


def _within(values: Iterable[int], limits: tuple[int, ...], axis: int) -> list[int]:
    return [value for value in values if limits[3 + axis] <= value and not 0 < limits[axis] < value]


def _search(chip: Chip, given: _Constraints) -> dict[str, int]:
    """Take the shares and the base tile with the shortest rough time."""
    shape = given.shape = given.shape or given.org_shape[:3]
    if not shape or min(*shape, given.cores) < 1:
        raise InputError("set_shape and set_dim need sizes above zero")
    if given.dtype.name not in chip.cube.inputs:
        raise InputError(f"the {chip.name} does not multiply {given.dtype}")
    m, n, k = shape
    whole = MatmulProblem(m, n, k, given.dtype, given.transpose_a, given.transpose_b, 1, given.bias or given.scales)
    units, fixed = tile_units(*whole[3:6]), given.base
    if any(side > 0 and side % unit for side, unit in zip(fixed, units)):
        raise InputError(f"set_fix_split{fixed} needs multiples of {units}")
    l1, l0c, ub = (
        chip.buffer_bytes(m) if size < 0 else size for m, size in zip(("L1", "L0C", "UB"), given.buffer_bytes)
    )
    most = min(l0c // 4, ub // given.ub_dtype.sizeof() if given.ub_dtype else l0c)

    def shares(axis: int) -> list[int]:
        if given.single[axis] > 0:
            return [given.single[axis]]
        # Kernels commonly count on whole base tiles, where they fix the base.
        unit = max(fixed[axis], given.align[axis], units[axis])
        counts = range(1, given.cores + 1) if axis < 2 or given.split_k else [1]
        found = {min(shape[axis], round_up(ceil_div(shape[axis], count), unit)) for count in counts}
        return _within(sorted(found), given.single_range, axis)

    def bases(axis: int, share: int) -> list[int]:
        found = sides(share, units[axis], 256)[::-1]
        return [fixed[axis]] if fixed[axis] > 0 else _within(found, given.base_range, axis)[:4] + found[-1:]

    def cores(single: tuple[int, ...]) -> int:
        return ceil_div(shape[0], single[0]) * ceil_div(shape[1], single[1]) * ceil_div(shape[2], single[2])

    singles = [s for s in itertools.product(*map(shares, range(3))) if cores(s) <= given.cores]
    choices = [
        (whole._replace(m=s[0], n=s[1], k=s[2]), base)
        for s in sorted(singles, key=lambda s: s[0] * s[1] * s[2])[:32]
        for base in itertools.product(bases(0, s[0]), bases(1, s[1]))
        if base[0] * base[1] <= most
    ]
    if not choices:
        raise InputError("no share and base tile fit the cores, the ranges and the buffers that were given")
    single, (base_m, base_n) = min(choices, key=lambda choice: estimate_cycles(chip, choice[0], choice[1], 1))
    deepest = fill_buffers(chip, single, base_m, base_n).l0_tile[2]
    limit = given.base_range[2]
    base_k = fixed[2] if fixed[2] > 0 else min(deepest, round_up(single.k, units[2]), *[limit] * (limit > 0))
    base_k = max(units[2], base_k // units[2] * units[2])
    a_bytes, b_bytes = (whole.dtype.bytes(side * base_k) for side in (base_m, base_n))
    db_a, db_b = (min(2, chip.buffer_bytes(m) // size) for m, size in (("L0A", a_bytes), ("L0B", b_bytes)))
    room = (l1 - 20 * round_up(base_n, 32) * whole.vectors) // (a_bytes + b_bytes)
    if not (db_a and db_b and room > 0):
        raise InputError(f"a base tile of {(base_m, base_n, base_k)} does not fit L0A, L0B or L1")
    buffers = 2 if room > 1 and given.double_buffer else 1
    step = min(1 << (room // buffers).bit_length() - 1, ceil_div(single.k, base_k))
    return {
        **dict(zip(("m", "n", "k_a", "k_b"), given.org_shape or (*shape, shape[2]))),
        **dict(zip(("single_core_m", "single_core_n", "single_core_k"), single[:3])),
        "used_core_num": cores(single[:3]), "base_m": base_m, "base_n": base_n, "base_k": base_k,
        "step_m": 1, "step_n": 1, "step_k_a": step, "step_k_b": step,
        "depth_a1": buffers * step, "depth_b1": buffers * step, "db_l0a": db_a, "db_l0b": db_b,
        "db_l0c": 1 + (8 * base_m * base_n <= l0c), "is_bias": given.bias,
        "iterate_order": given.order is MatrixTraverse.FIRSTN,
    }  # fmt: skip
