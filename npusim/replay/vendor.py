"""How the vendor's vector kernels differ from the generator's defaults, and how a row is launched in their manner."""

from typing import Any, NamedTuple

from npusim.errors import InputError
from npusim.ops import vector
from npusim.ops.vector import Expr
from npusim.ops.vector.expression import storage_type
from npusim.replay.row import Row
from npusim.runtime.device import Device

_RAGGED_CYCLES = 130  # scalar work to copy one ragged row; fitted to profiles


class Manner(NamedTuple):
    """Counts of scalar work are fitted to measured profiles. `setup_cycles` covers reading the tiling."""

    setup_cycles: int = 0
    row_cycles: int = 0
    buffers: int = 2
    rows: int | None = None


def operands(row: Row, count: int) -> list[Expr]:
    """Return the row's first inputs as expressions."""
    if len(row.inputs) < count or any(x is None for x in row.inputs[:count]) or not any(row.output_tensors[:1]):
        raise InputError(f"{row.op_type} needs the shapes and types of {count} inputs and of its output")
    return [vector.tensor(x) for x in row.inputs[:count]]


def ragged_cycles(x: Expr) -> int:
    """Return the scalar work of copying one row, where rows are not whole blocks."""
    return _RAGGED_CYCLES if x.shape and x.shape[-1] % storage_type(x.dtype).per_block else 0


def launch(row: Row, manner: Manner, *results: Expr, unwritten: int | None = None) -> None:
    """Compute as many results as the row has outputs, in their types, but for the one at `unwritten`."""
    device = Device.current()
    chip = device.chip
    pairs = (pair for place, pair in enumerate(zip(results, row.outputs)) if place != unwritten)
    stored = [result.astype(output.dtype) for result, output in pairs if output is not None]
    # A profile may count cores that the chip file leaves out, such as the 310P's extra vector cores.
    cores = row.blocks and min(row.blocks, chip.vector_cores)
    options: dict[str, Any] = manner._asdict() | {"cores": cores, "name": row.op_type}
    if row.cache == "cold":
        # A benchmark repeats the kernel between its flushes of L2, so the cores still have its code.
        with Device(chip, timing_only=True) as rehearsal:
            vector.evaluate(*stored, **options)
        device.l2.code = rehearsal.l2.code
    vector.evaluate(*stored, **options)
