"""The constants that shape a Matmul's code and buffers, from its configuration and its tiling."""

from collections.abc import Mapping
from typing import NamedTuple

from npusim.adv.matmul.config import MatmulApiStaticTiling, MatmulConfig, MatmulPolicy, MatmulTypes
from npusim.adv.matmul.rules import check_constants
from npusim.adv.matmul.work import Work, work_of
from npusim.adv.search.buffers import Problem, fill_l1, l0_buffers
from npusim.asc import IterateOrder, LayoutMode
from npusim.errors import Fault, InputError
from npusim.ir.builder import current
from npusim.isa.op import Memory
from npusim.ops.matmul.shapes import TileShape


class L1Plan(NamedTuple):
    """A or B in L1, counted in base tiles. MDL copies `step` x `k_step` of them at a time, and Norm one."""

    step: int
    k_step: int
    depth: int


class Plan(NamedTuple):
    base: TileShape
    by_rows: bool
    sweep_width: int
    pairs_tiles: bool  # whether two tiles that lie side by side are in L0C at once
    a: L1Plan
    b: L1Plan
    l0_buffers: int
    l0c_buffers: int
    keeps_a_in_l0: bool
    work: Work


def open_fields(static: MatmulApiStaticTiling, types: MatmulTypes) -> dict[str, int]:
    """Work out the shaping fields that a constant tiling leaves open, as the host would."""
    chip, given = current().chip, static.given
    if not {"base_m", "base_n", "base_k"} <= given.keys():
        return {}
    base = given["base_m"], given["base_n"], given["base_k"]
    problem = Problem(
        (given.get("single_core_m", 1), given.get("single_core_n", 1), given.get("single_core_k", 1)), types.a.dtype,
        (types.a.is_trans, types.b.is_trans), (types.a.is_in_l1, types.b.is_in_l1),
        static.l1_size if static.l1_size > 0 else chip.buffer_bytes(Memory.L1),
        types.bias.dtype.sizeof() * static.cfg.enable_set_bias,
    )  # fmt: skip
    try:
        return l0_buffers(chip, problem, base) | (fill_l1(problem, base) if static.is_complete else {})
    except InputError as error:
        raise Fault("capacity", str(error)) from None


def make_plan(shaping: Mapping[str, int], static: MatmulApiStaticTiling, types: MatmulTypes, policy: int) -> Plan:
    config, dtype, counts = static.cfg, types.a.dtype, {name: max(1, value) for name, value in shaping.items()}
    base, units = (shaping["base_m"], shaping["base_n"], shaping["base_k"]), (16, 16, dtype.per_block)
    if any(side < 1 or side % unit for side, unit in zip(base, units)):
        raise Fault("alignment", f"base_m, base_n and base_k are {base}, but must be multiples of {units} for {dtype}")
    check_constants(config, shaping)
    order = shaping["iterate_order"] if config.iterate_order == IterateOrder.UNDEF else config.iterate_order
    a, b = (
        L1Plan(counts[f"step_{axis}"], counts[f"step_k_{side}"] if config.is_mdl else 1, counts[f"depth_{side}1"])
        for axis, side in ("ma", "nb")
    )
    by_rows, sweep_width = order == 1, (a if order == 1 else b).step
    if policy == MatmulPolicy.N_BUFFER_33:
        by_rows, sweep_width = False, 1
    if config.do_special_mdl and b.step > 2:
        raise Fault("unsupported", f"the SpecialMDL template needs a step_n of 1 or 2, not {b.step}")
    pairs_tiles = config.is_outer_product or (bool(config.do_special_mdl) and not by_rows and b.step == 2)
    always_two = config.is_a2b2_shared or (config.is_outer_product and not config.is_mdl)
    l0_buffers = 2 if always_two or shaping["db_l0a"] == shaping["db_l0b"] == 2 else 1
    l0c_buffers = 2 if shaping["db_l0c"] == 2 else 1
    work = work_of(current().chip, static)
    return Plan(
        base, by_rows, sweep_width, pairs_tiles, a, b, l0_buffers, l0c_buffers, _has_l0_cache(config, types), work
    )


def _has_l0_cache(config: MatmulConfig, types: MatmulTypes) -> bool:
    """No switch asks for it: the library has it where the configuration shows that A is one base tile."""
    if config.is_basic_block or config.do_special_mdl or config.do_ib_share_norm or config.is_a2b2_shared:
        return False
    if current().chip.coupled or types.a.layout is not LayoutMode.NONE or (config.is_mdl and config.is_outer_product):
        return False
    is_one_tile = 0 < config.single_core_m <= config.basic_m and 0 < config.single_core_k <= config.basic_k
    return is_one_tile and config.single_core_n > 0 and config.basic_n > 0
