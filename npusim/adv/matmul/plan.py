"""The constants that shape a Matmul's code and buffers, from its configuration and its tiling."""

from collections.abc import Mapping
from typing import NamedTuple

from npusim.adv.matmul.config import MatmulApiStaticTiling, MatmulTypes
from npusim.adv.search.buffers import Problem, fill_l1, l0_buffers
from npusim.adv.tiling import api_scalar_work
from npusim.asc import IterateOrder, ScheduleType
from npusim.errors import Fault, InputError
from npusim.ir.builder import current
from npusim.isa.op import Memory
from npusim.ops.matmul import ScalarWork
from npusim.ops.matmul.shapes import TileShape


class L1Plan(NamedTuple):
    """A or B in L1, counted in base tiles. MDL copies `step` x `k_step` of them at a time, and Norm one."""

    step: int
    k_step: int
    depth: int


class Plan(NamedTuple):
    base: TileShape
    by_rows: bool
    a: L1Plan
    b: L1Plan
    l0_buffers: int
    l0c_buffers: int
    work: ScalarWork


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


def make_plan(shaping: Mapping[str, int], static: MatmulApiStaticTiling, types: MatmulTypes) -> Plan:
    config, dtype, counts = static.cfg, types.a.dtype, {name: max(1, value) for name, value in shaping.items()}
    base, units = (shaping["base_m"], shaping["base_n"], shaping["base_k"]), (16, 16, dtype.per_block)
    if any(side < 1 or side % unit for side, unit in zip(base, units)):
        raise Fault("alignment", f"base_m, base_n and base_k are {base}, but must be multiples of {units} for {dtype}")
    order = shaping["iterate_order"] if config.iterate_order == IterateOrder.UNDEF else config.iterate_order
    a, b = (
        L1Plan(counts[f"step_{axis}"], counts[f"step_k_{side}"] if config.is_mdl else 1, counts[f"depth_{side}1"])
        for axis, side in ("ma", "nb")
    )
    two_fit = 8 * base[0] * base[1] <= current().chip.buffer_bytes(Memory.L0C)
    l0c_buffers = 1 + (shaping["db_l0c"] == 2 or (config.schedule_type == ScheduleType.OUTER_PRODUCT and two_fit))
    work = api_scalar_work(current().chip, config.is_mdl, static.is_complete)
    return Plan(base, order == 1, a, b, 1 + (shaping["db_l0a"] == shaping["db_l0b"] == 2), l0c_buffers, work)
