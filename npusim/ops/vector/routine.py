"""An expression compiled for tiles in UB: its steps, and where their intermediate values lie."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npusim import asc
from npusim.errors import Fault, InputError
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.isa.dtypes import DataType
from npusim.isa.op import BLOCK_BYTES, round_up
from npusim.ops.vector.expression import Expr, dtype_name, in_order, storage_type
from npusim.ops.vector.instructions import Tile, issue, work_elements
from npusim.ops.vector.lowering import Kind, Lowering, Slot, Step

_SOME_ROWS = 2  # a formula sees this many rows, whatever the tile has
_LANES = 128  # compare works on whole repeats, so buffers hold a multiple of this many elements


def slot_bytes(slot: Slot, rows: int, pitch: int) -> int:
    height, width = rows if Kind.PER_ROW in slot.kind else 1, pitch if Kind.PER_COLUMN in slot.kind else 1
    if slot.form == "blocks":
        return round_up(height, 8) * BLOCK_BYTES
    elements = round_up(height * width, _LANES)
    return round_up(elements // 8, BLOCK_BYTES) if slot.form == "bits" else int(slot.dtype.bytes(elements))


class Routine:
    """Steps that compute `outputs` from `inputs`. Values whose lives do not overlap share a buffer."""

    def __init__(
        self, chip: Chip, roots: Sequence[Expr], kinds: Sequence[Kind], inputs: Mapping[Expr, Slot], reduced: Kind,
        roomy: bool,
    ) -> None:  # fmt: skip
        lowering = Lowering(chip, inputs, reduced, roomy)
        lowering.run(roots, kinds)
        self.inputs, self.outputs = lowering.inputs, lowering.outputs
        self.prologue = [step for step in lowering.steps if step.target.fixed]
        self.body = [step for step in lowering.steps if not step.target.fixed]
        self._homes = self._share_buffers()

    def _share_buffers(self) -> dict[Slot, Slot]:
        """Map each intermediate value to the first one that used its buffer."""
        steps = [*self.prologue, *self.body]
        last_use = {source: place for place, step in enumerate(steps) for source in _slots(step)}
        lasting = {source for step in self.body for source in _slots(step) if source.fixed}
        homes: dict[Slot, Slot] = {}
        free: list[Slot] = []
        for place, step in enumerate(steps):
            ending = [homes[x] for x in _slots(step) if x in homes and last_use[x] == place and x not in lasting]
            if step.target not in self.outputs:
                # Lane by lane, a result may overwrite a source of its own size.
                fitting = [home for home in (*ending, *free) if _size_class(home) == _size_class(step.target)]
                homes[step.target] = fitting[0] if fitting else step.target
            free = [home for home in (*free, *ending) if home is not homes.get(step.target)]
        return homes

    def _layout(self, rows: int, pitch: int) -> dict[Slot | None, tuple[int, int]]:
        """Return each buffer's offset and bytes. The one under None is the reductions' working room."""
        sizes: dict[Slot | None, int] = {home: slot_bytes(home, rows, pitch) for home in self._homes.values()}
        works = [step.target.dtype.bytes(work_elements(step, rows, pitch)) for step in (*self.prologue, *self.body)]
        sizes[None] = round_up(max(works), BLOCK_BYTES)
        layout, top = {}, 0
        for home, size in sizes.items():
            layout[home], top = (top, size), top + size
        return layout

    def scratch_bytes(self, rows: int, pitch: int) -> int:
        return sum(self._layout(rows, pitch)[None])

    def place(self, address: Any, rows: int, pitch: int, stretch: Any = 1) -> dict[Any, Any]:
        """Return the tensors of the intermediate values, in scratch memory that starts at a byte address."""
        layout = self._layout(rows, pitch)

        def tensor(home: Slot | None, dtype: DataType) -> Any:
            offset, size = layout[home]
            first, end = address + offset * stretch, address + (offset + size) * stretch
            return asc.LocalTensor.over(dtype, asc.TPosition.VECCALC, first, end)

        tensors: dict[Any, Any] = {slot: tensor(home, slot.dtype) for slot, home in self._homes.items()}
        reductions = [step for step in (*self.prologue, *self.body) if step.op == "reduce"]
        return tensors | {("work", step.target): tensor(None, step.target.dtype) for step in reductions}

    @staticmethod
    def issue(steps: Sequence[Step], tensors: Mapping[Any, Any], tile: Tile, own_lines: bool) -> None:
        builder, line = current(), current().line
        for step in steps:
            builder.line = step.line if own_lines else line
            issue(step, tensors, tensors.get(("work", step.target)), tile)
        builder.line = line


def _slots(step: Step) -> list[Slot]:
    return list(dict.fromkeys(source for source in step.sources if isinstance(source, Slot)))


def _size_class(slot: Slot) -> tuple[int, Kind, str]:
    return slot.dtype.bits, slot.kind, slot.form


class Formula:
    """A function of expressions, for use on UB tensors inside any kernel.

    Each of `inputs` is an element type, or (type, Kind) for an operand with one value per column, per row or in all.
    The tile has at most `rows` rows, `pitch` elements apart (by default `columns`), which must be whole blocks of
    every type involved. A reduction runs over the last axis, and leaves one value per row.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], chip: Chip, columns: int, rows: int = 1,
        pitch: int | None = None,
    ) -> None:  # fmt: skip
        self.rows, self.columns, self.pitch = rows, columns, pitch or columns
        leaves: dict[Expr, Slot] = {}
        for given in inputs:
            dtype, kind = given if isinstance(given, tuple) else (given, Kind.FULL)
            width = columns if Kind.PER_COLUMN in kind else 1
            shape = (_SOME_ROWS, width) if Kind.PER_ROW in kind else (width,)
            leaves[Expr("tensor", (), shape, dtype_name(dtype))] = Slot(storage_type(dtype_name(dtype)), kind)
        results = function(*leaves)
        roots = list(results) if isinstance(results, tuple | list) else [results]
        for node in in_order(roots):
            whole_rows = node.op != "reduce" or node.shape == (_SOME_ROWS, 1)
            if not whole_rows or (node.op in ("tensor", "reshape", "narrow", "concatenate") and node not in leaves):
                raise InputError("a formula is elementwise in its inputs, with reductions over axis -1 and keepdims")
        kinds = [Kind.PER_ROW if root.shape == (_SOME_ROWS, 1) and columns > 1 else Kind.FULL for root in roots]
        self._routine = Routine(chip, roots, kinds, leaves, Kind.PER_ROW, roomy=False)
        self.dtypes = [slot.dtype for slot in self._routine.outputs]
        self.scratch_bytes = self._routine.scratch_bytes(rows, self.pitch)

    def emit(
        self,
        targets: Any,
        sources: Sequence[Any],
        scratch: Any,
        rows: Any = None,
        columns: Any = None,
        stretch: Any = 1,
    ) -> None:
        """Issue the instructions. `scratch` is a LocalTensor of `scratch_bytes`, or its byte address in UB.

        `rows` may be fewer than planned, and a run-time value; so may `columns` of one row, if nothing is reduced.
        Such a row may be `stretch` times as long as planned, given as many times the scratch.
        A single target may be one of the sources, if their elements have the same size.
        """
        routine = self._routine
        given = [*sources, *(targets if isinstance(targets, tuple | list) else [targets])]
        scratch = 0 if scratch is None and not self.scratch_bytes else scratch
        tensors = routine.place(getattr(scratch, "address", scratch), self.rows, self.pitch, stretch)
        if isinstance(scratch, asc.LocalTensor) and self.scratch_bytes:
            current().call("check_scratch", scratch.end - scratch.address, self.scratch_bytes * stretch)
        for slot, tensor in zip([*routine.inputs, *routine.outputs], given, strict=True):
            if tensor.dtype is not slot.dtype:
                raise Fault("unsupported", f"expected a tensor of {slot.dtype}, but got one of {tensor.dtype}")
            tensors[slot] = tensor
        tile = Tile(
            self.rows if rows is None else rows, self.columns if columns is None else columns, self.pitch, self.rows
        )
        routine.issue([*routine.prologue, *routine.body], tensors, tile, own_lines=False)
