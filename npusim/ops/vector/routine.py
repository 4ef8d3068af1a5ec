"""An expression compiled for tiles in UB: its steps, and where their intermediate values lie."""

from collections.abc import Callable, Sequence

from npusim import asc
from npusim.errors import Fault, InputError
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.isa.op import BLOCK_BYTES, round_up
from npusim.ops.vector.expression import Expr, dtype_name, in_order, storage_type
from npusim.ops.vector.instructions import Tensors, TileSize, issue, work_elements
from npusim.ops.vector.lowering import Kind, TileLowering, UbSlot, VectorStep

_SOME_ROWS = 2  # a formula sees this many rows, whatever the tile has
_LANES = 128  # compare works on whole repeats, so buffers hold a multiple of this many elements


def slot_bytes(slot: UbSlot, rows: int, pitch: int) -> int:
    height, width = rows if Kind.PER_ROW in slot.kind else 1, pitch if Kind.PER_COLUMN in slot.kind else 1
    if slot.form == "blocks":
        return round_up(height, 8) * BLOCK_BYTES
    elements = round_up(height * width, _LANES)
    return round_up(elements // 8, BLOCK_BYTES) if slot.form == "bits" else int(slot.dtype.bytes(elements))


class Routine:
    """Steps that compute `outputs` from `inputs`. Values whose lives do not overlap share a buffer."""

    def __init__(self, lowering: TileLowering) -> None:
        self.inputs, self.outputs = lowering.inputs, lowering.outputs
        self.prologue = [step for step in lowering.steps if step.target.fixed]
        self.body = [step for step in lowering.steps if not step.target.fixed]
        self.steps = [*self.prologue, *self.body]
        self._buffers = self._share_buffers()

    def _share_buffers(self) -> dict[UbSlot, UbSlot]:
        """Map each intermediate value to the first one that used its buffer."""
        last_use = {source: place for place, step in enumerate(self.steps) for source in step.slots}
        lasting = {source for step in self.body for source in step.slots if source.fixed}
        buffers: dict[UbSlot, UbSlot] = {}
        free: list[UbSlot] = []
        for place, step in enumerate(self.steps):
            ending = [buffers[x] for x in step.slots if x in buffers and last_use[x] == place and x not in lasting]
            if step.target not in self.outputs:
                # Lane by lane, a result may overwrite a source of its own size.
                fitting = [buffer for buffer in (*ending, *free) if _size_class(buffer) == _size_class(step.target)]
                buffers[step.target] = fitting[0] if fitting else step.target
            free = [buffer for buffer in (*free, *ending) if buffer is not buffers.get(step.target)]
        return buffers

    def _layout(self, rows: int, pitch: int) -> dict[UbSlot | None, tuple[int, int]]:
        """Return each buffer's offset and bytes. The one under None is the reductions' working room."""
        sizes: dict[UbSlot | None, int] = {buffer: slot_bytes(buffer, rows, pitch) for buffer in self._buffers.values()}
        works = [step.target.dtype.bytes(work_elements(step, rows, pitch)) for step in self.steps]
        sizes[None] = round_up(max(works), BLOCK_BYTES)
        layout, top = {}, 0
        for buffer, size in sizes.items():
            layout[buffer], top = (top, size), top + size
        return layout

    def scratch_bytes(self, rows: int, pitch: int) -> int:
        return sum(self._layout(rows, pitch)[None])

    def place(self, address: int, rows: int, pitch: int, scale: int = 1) -> Tensors:
        """Return the tensors of the intermediate values, in scratch memory that starts at a byte address."""
        layout = self._layout(rows, pitch)

        def tensor(buffer: UbSlot | None, dtype: DataType) -> asc.LocalTensor:
            offset, size = layout[buffer]
            first, end = address + offset * scale, address + (offset + size) * scale
            return asc.LocalTensor.over(dtype, asc.TPosition.VECCALC, first, end)

        tensors: Tensors = {slot: tensor(buffer, slot.dtype) for slot, buffer in self._buffers.items()}
        return tensors | {step: tensor(None, step.target.dtype) for step in self.steps if step.op == "reduce"}

    @staticmethod
    def issue(steps: Sequence[VectorStep], tensors: Tensors, tile: TileSize, own_lines: bool) -> None:
        builder, line = current(), current().line
        for step in steps:
            builder.line = step.line if own_lines else line
            issue(step, tensors, tile)
        builder.line = line


def _size_class(slot: UbSlot) -> tuple[int, Kind, str]:
    return slot.dtype.bits, slot.kind, slot.form


class Formula:
    """A function of expressions, for use on UB tensors inside any kernel.

    Each of `inputs` is an element type, or (type, Kind) for an operand with one value per column, per row or in all.
    The tile has at most `rows` rows, `pitch` elements apart (by default `columns`), which must be whole blocks of
    every type involved. A reduction runs over the last axis, and leaves one value per row.
    """

    def __init__(
        self, function: Callable[..., Expr | Sequence[Expr]],
        inputs: Sequence[DataTypeLike | tuple[DataTypeLike, Kind]], chip: Chip, columns: int, rows: int = 1,
        pitch: int | None = None,
    ) -> None:  # fmt: skip
        self.rows, self.columns, self.pitch = rows, columns, pitch or columns
        leaves: dict[Expr, UbSlot] = {}
        for given in inputs:
            dtype, kind = given if isinstance(given, tuple) else (given, Kind.FULL)
            width = columns if Kind.PER_COLUMN in kind else 1
            shape = (_SOME_ROWS, width) if Kind.PER_ROW in kind else (width,)
            leaves[Expr("tensor", (), shape, dtype_name(dtype))] = UbSlot(storage_type(dtype_name(dtype)), kind)
        results = function(*leaves)
        roots = results if isinstance(results, Sequence) else [results]
        for node in in_order(roots):
            whole_rows = node.op != "reduce" or node.shape == (_SOME_ROWS, 1)
            if not whole_rows or (node.op in ("tensor", "reshape", "narrow", "concatenate") and node not in leaves):
                raise InputError("a formula is elementwise in its inputs, with reductions over axis -1 and keepdims")
        kinds = [Kind.PER_ROW if root.shape == (_SOME_ROWS, 1) and columns > 1 else Kind.FULL for root in roots]
        self._routine = Routine(TileLowering(chip, roots, kinds, leaves, Kind.PER_ROW, roomy=False))
        self.scratch_bytes = self._routine.scratch_bytes(rows, self.pitch)

    def emit(
        self, targets: asc.LocalTensor | Sequence[asc.LocalTensor], sources: Sequence[asc.LocalTensor],
        scratch: asc.LocalTensor | int | None, rows: int | None = None, columns: int | None = None, scale: int = 1,
    ) -> None:  # fmt: skip
        """Issue the instructions. `scratch` is a LocalTensor of `scratch_bytes`, or its byte address in UB.

        `rows` may be fewer than planned, and a run-time value; so may `columns` of one row, if nothing is reduced.
        Such a row may be `scale` times as long as planned, given as many times the scratch.
        A single target may be one of the sources, if their elements have the same size.
        """
        routine = self._routine
        given = [*sources, *(targets if isinstance(targets, Sequence) else [targets])]
        if scratch is None and self.scratch_bytes:
            raise Fault("unsupported", f"this formula needs {self.scratch_bytes:,} bytes of scratch memory")
        address = scratch.address if isinstance(scratch, asc.LocalTensor) else 0 if scratch is None else scratch
        tensors = routine.place(address, self.rows, self.pitch, scale)
        if isinstance(scratch, asc.LocalTensor) and self.scratch_bytes:
            current().call("check_scratch", scratch.end - scratch.address, self.scratch_bytes * scale)
        for slot, tensor in zip([*routine.inputs, *routine.outputs], given, strict=True):
            if tensor.dtype is not slot.dtype:
                raise Fault("unsupported", f"expected a tensor of {slot.dtype}, but got one of {tensor.dtype}")
            tensors[slot] = tensor
        rows, columns = self.rows if rows is None else rows, self.columns if columns is None else columns
        routine.issue(routine.steps, tensors, TileSize(rows, columns, self.pitch, self.rows), own_lines=False)
