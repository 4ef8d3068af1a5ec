"""The structures that describe a Matmul: its types, its template and its tiling."""

from dataclasses import dataclass

from npusim import asc
from npusim.errors import Fault, InputError
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.ops.matmul import BlockShape, ScalarWork
from npusim.ops.matmul.shapes import MAX_STAGES, tile_units


@dataclass(frozen=True)
class MatmulType:
    position: asc.TPosition
    format: asc.CubeFormat
    dtype: asc.DataType
    is_trans: bool = False
    layout: asc.LayoutMode = asc.LayoutMode.NONE


# Switches that change what the library computes, or how. The others only trim its code.
_NOT_SIMULATED = (
    "do_ib_share_norm", "do_special_mdl", "do_special_basic_block", "is_n_batch", "is_partial_output",
    "intra_block_part_sum", "enable_mix_dual_master", "is_enable_channel_split", "has_anti_quant_offset",
)  # fmt: skip


class MatmulConfig:
    """Chooses between the Norm and MDL templates, and whether unit flags are used."""

    def __init__(self, *, do_multi_data_load: bool = False, en_unit_flag: bool = True, **switches: bool) -> None:
        for name in filter(switches.get, _NOT_SIMULATED):
            raise Fault("unsupported", f"a Matmul with {name} is part of pyasc, but npusim does not simulate it")
        self.do_multi_data_load, self.en_unit_flag = do_multi_data_load, en_unit_flag


def get_normal_config(*, en_unit_flag: bool = True, **switches: bool) -> MatmulConfig:
    return MatmulConfig(en_unit_flag=en_unit_flag, **switches)


def get_mdl_config(*, en_unit_flag: bool = False, **switches: bool) -> MatmulConfig:
    return MatmulConfig(do_multi_data_load=True, en_unit_flag=en_unit_flag, **switches)


class _Shaping(asc.Field):
    """A field that sizes buffers, so that the kernel is staged for each value."""

    specialises = True


def _int32s(count: int, kind: type[asc.Field] = asc.Field) -> list[asc.Field]:
    return [kind(asc.int32) for _ in range(count)]


class TCubeTiling(asc.Struct):
    """Filled on the host, by hand or by a class of asc.lib.host. The fields are in Ascend C's order."""

    used_core_num, m, n, k_a, k_b, single_core_m, single_core_n, single_core_k = _int32s(8)
    base_m, base_n, base_k, depth_a1, depth_b1, step_m, step_n = _int32s(7, _Shaping)
    is_bias, trans_length = _int32s(2)
    iterate_order = _Shaping(asc.int32)
    share_mode, share_l1_size, share_l0c_size, share_ub_size = _int32s(4)
    batch_m, batch_n, single_batch_m, single_batch_n = _int32s(4)
    step_k_a, step_k_b = _int32s(2, _Shaping)
    depth_a_l1_cache_ub, depth_b_l1_cache_ub = _int32s(2)
    db_l0a, db_l0b, db_l0c = _int32s(3, _Shaping)
    a_layout_info_b, a_layout_info_s, a_layout_info_n, a_layout_info_g, a_layout_info_d = _int32s(5)
    b_layout_info_b, b_layout_info_s, b_layout_info_n, b_layout_info_g, b_layout_info_d = _int32s(5)
    c_layout_info_b, c_layout_info_s1, c_layout_info_n, c_layout_info_g, c_layout_info_s2 = _int32s(5)
    batch_num = asc.Field(asc.int32)


def constant(tiling: TCubeTiling, name: str) -> int:
    value = getattr(tiling, name)
    known = getattr(value, "known", value)
    if not isinstance(known, int):
        raise Fault("unsupported", f"tiling.{name} must be set on the host, or to a constant")
    return known


def api_scalar_work(chip: Chip, mdl: bool) -> ScalarWork:
    """Return what the API spends on each tile, copy and multiplication, under the MDL or the Norm template."""
    api = chip.matmul_api
    fetch_cycles = api.mdl_fetch_cycles if mdl else api.norm_fetch_cycles
    return ScalarWork(tile=api.tile_cycles, fetch=fetch_cycles, step=api.step_cycles)


def block_shape(
    tiling: TCubeTiling, config: MatmulConfig, dtype: asc.DataType, transposes: tuple[bool, bool]
) -> BlockShape:
    """Norm copies one base tile at a time into as many buffers as the depth; MDL copies step_k of them."""
    t = TCubeTiling(**{n: constant(tiling, n) for n, field in tiling._fields.items() if isinstance(field, _Shaping)})
    base, units = (t.base_m, t.base_n, t.base_k), tile_units(dtype, *transposes)
    if any(side < 1 or side % unit for side, unit in zip(base, units)):
        raise Fault("alignment", f"base_m, base_n and base_k are {base}, but must be multiples of {units} for {dtype}")
    mdl = config.do_multi_data_load
    steps = [max(1, step) if mdl else 1 for step in (t.step_k_a, t.step_k_b)]
    rooms = t.depth_a1 // max(1, t.step_m), t.depth_b1 // max(1, t.step_n)
    l1_buffers = max(1, min(2 if mdl else MAX_STAGES, *(room // step for room, step in zip(rooms, steps))))
    work = api_scalar_work(current().chip, mdl)
    try:
        return BlockShape(
            (*base[:2], steps[1] * base[2]), base, l1_buffers, max(1, min(t.db_l0a, t.db_l0b)),
            max(1, t.db_l0c), config.en_unit_flag, steps[0] * base[2], work,
        )  # fmt: skip
    except InputError as error:
        raise Fault("unsupported", f"this TCubeTiling is not valid: {error}") from None
