"""Triton programs: each block loads one row, computes it and stores it, with nothing to overlap."""

from collections.abc import Callable

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.ops.stages import global_tensor
from npusim.ops.vector import Expr, Formula, Kind, expr
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from validation.cases import Case, Series

# Each program's function, and how many of its operands have a row for each block. The others are shared by all.
_PROGRAMS: dict[str, tuple[Callable[..., Expr], int, int]] = {
    "vector_add": (lambda x, y: x + y, 2, 0),
    "softmax": (expr.softmax, 1, 0),
    "rmsnorm": (lambda x, gamma: expr.rms_norm(x, gamma)[0], 1, 1),
    "layernorm": (lambda x, gamma, beta: expr.layer_norm(x, gamma, beta)[0], 1, 2),
}


@asc.jit
def _program(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    z: asc.GlobalAddress,
    out: asc.GlobalAddress,
    counts: tuple[int, int],
    formula: Formula,
) -> None:
    width, (own, operands) = formula.columns, counts
    first = asc.get_block_idx() * width
    rows = [asc.LocalTensor(x.dtype, TPosition.VECCALC, place * width * 4, width) for place in asc.static_range(4)]
    for place, source in enumerate((x, y, z)[:operands]):
        asc.data_copy(rows[place], global_tensor(source + first if place < own else source), width)
    asc.set_flag(HardEvent.MTE2_V)
    asc.wait_flag(HardEvent.MTE2_V)
    formula.emit(rows[3], rows[:operands], 4 * width * 4)
    asc.set_flag(HardEvent.V_MTE3)
    asc.wait_flag(HardEvent.V_MTE3)
    asc.data_copy(global_tensor(out + first), rows[3], width)


def triton(case: Case) -> None:
    function, own, shared = _PROGRAMS[case.name.removesuffix("_2x")]
    width = case.tiling["tile_elems"]
    kinds = ["float32"] * own + [("float32", Kind.PER_COLUMN)] * shared
    formula = Formula(function, kinds, Device.current().chip, width)
    x, y, z = (placeholder((case.blocks, width) if place < own else width, "float32") for place in range(3))
    _program[case.blocks](x, y, z, placeholder(x.shape, "float32"), (own, own + shared), formula)


SERIES = {"vtriton_triton": Series(triton, "cold")}
