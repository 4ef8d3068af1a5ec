"""The one kernel behind every vector operator: for each tile, load, run a routine, and store."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim import asc
from npusim.errors import Line
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.isa.elementwise import SPARE_UB_BYTES
from npusim.isa.op import ceil_div
from npusim.ops.cores import BYTES_PER_CYCLE
from npusim.ops.stages import global_tensor, start_as_vendor, start_kernel
from npusim.ops.vector import transfers
from npusim.ops.vector.expression import Expr, View, storage_type
from npusim.ops.vector.instructions import Tensors, TileSize
from npusim.ops.vector.lowering import Kind, TileLowering, UbSlot
from npusim.ops.vector.routine import Routine, slot_bytes
from npusim.ops.vector.tiling import LoopAxis, LoopNest, VectorOptions, VectorTiling, choose_tiling
from npusim.ops.vector.transfers import Bursts
from npusim.ops.vendor import start_cycles
from npusim.runtime.arrays import to_argument
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.placement import KernelType
from npusim.staging.kernel import stage

_STEP_CYCLES, _SCALAR_CYCLES = 2 / 64, 30  # for each element of a step, on the vector unit and on the scalar unit


class VectorPlan:
    """How one launch computes `roots`. The operands of `space` are the `leaves`, then the roots."""

    def __init__(
        self, chip: Chip, space: LoopNest, leaves: Sequence[Expr], roots: Sequence[Expr], options: VectorOptions
    ):
        self.chip, self.space, self.leaves, self.roots, self.options = chip, space, leaves, roots, options
        self.stores = range(len(leaves), len(leaves) + len(roots))
        # Operands that are the same for all rows are loaded once, unless rows turn out to be cut.
        self._compile(whole_rows=True)
        if self.tiling.columns < space.columns.size and any(
            slot.fixed and slot.kind is Kind.PER_COLUMN for slot in self.routine.inputs
        ):
            self._compile(whole_rows=False)

    def _compile(self, whole_rows: bool) -> None:
        space, inputs = self.space, {}
        for index, leaf in enumerate(self.leaves):
            kind = space.kind(index)
            moves = Kind.PER_ROW in kind or any(axis.strides[index] for axis in space.outer)
            inputs[leaf] = UbSlot(storage_type(leaf.dtype), kind, fixed=not moves and (whole_rows or not kind))
        kinds = [space.kind(index) for index in self.stores]
        writes = self.options.vendor.kernel.writes_broadcasts
        lowering = TileLowering(
            self.chip, self.roots, kinds, inputs, space.reduced, roomy=True, writes_broadcasts=writes
        )
        routine = self.routine = Routine(lowering)
        self.slots = [*routine.inputs, *routine.outputs]
        wide = [*self.slots, *(step.target for step in routine.steps)]
        block = max((s.dtype.per_block for s in wide if Kind.PER_COLUMN in s.kind and s.form == "dense"), default=8)
        self.tiling: VectorTiling = choose_tiling(
            space, self.chip, self.options, max(8, block), self._ub_bytes, self._element_cycles()
        )

    def _element_cycles(self) -> float:
        """Roughly, since only the number of cores depends on it."""
        moved_bytes = sum(slot.dtype.bits / 8 for slot in self.slots if slot.kind is Kind.FULL)
        steps = (step for step in self.routine.body if step.target.kind is Kind.FULL or step.op == "reduce")
        return moved_bytes / BYTES_PER_CYCLE + sum(_SCALAR_CYCLES if step.by_scalar else _STEP_CYCLES for step in steps)

    def _ub_bytes(self, rows: int, pitch: int) -> int:
        queued = sum(slot_bytes(s, rows, pitch) * (1 if s.fixed else self.options.buffers) for s in self.slots)
        # The library keeps the top of UB for select, and on the 310P for brcb.
        users = ("select", "spread") if self.chip.architecture == 200 else ("select",)
        spare = any(step.op in users for step in self.routine.steps)
        return queued + self.routine.scratch_bytes(rows, pitch) + spare * SPARE_UB_BYTES

    @property
    def blocks(self) -> int:
        return max(self.tiling.blocks, self.options.vendor.blocks)

    @property
    def pieces(self) -> int:
        """Into how many tiles the reduced axis is cut. Each of them then gives a partial result."""
        if self.space.rows.reduced:
            return ceil_div(self.space.rows.size, self.tiling.rows)
        return ceil_div(self.space.columns.size, self.tiling.columns) if self.space.columns.reduced else 1

    def bursts(self, operand: int, rows: int, columns: int) -> Bursts:
        kind = self.slots[operand].kind
        if kind is Kind.FULL:
            return Bursts(rows, columns, self.space.rows.strides[operand], self.tiling.pitch)
        return Bursts(1, columns if kind is Kind.PER_COLUMN else rows if kind is Kind.PER_ROW else 1, 0, 0)

    def is_ragged(self, operand: int) -> bool:
        """Whether a copy of this operand ends inside a block, on a chip that copies only whole ones."""
        space, tiling, block = self.space, self.tiling, self.slots[operand].dtype.per_block
        extents = (tiling.rows, tiling.columns), (space.rows.size, space.columns.size)
        ragged = any(self.bursts(operand, *extent).length % block for extent in extents)
        return ragged and not transfers.copies_bytes(self.chip)

    def spills(self, operand: int, size: int) -> bool:
        """Whether whole blocks would overwrite other results in an array of `size` elements."""
        space, block = self.space, self.slots[operand].dtype.per_block
        whole = self.bursts(operand, space.rows.size, space.columns.size)
        cut = self.bursts(operand, self.tiling.rows, self.tiling.columns).length
        return self.is_ragged(operand) and (whole.length != size or (cut < size and cut % block != 0))


class _Port(NamedTuple):
    number: int
    slot: UbSlot
    memory: asc.GlobalTensor
    line: Line
    adds: bool


class _Queue:
    """Operands that travel together share a queue's buffers, so that any number of them need few event ids."""

    def __init__(self, ports: list[_Port], position: asc.TPosition, buffers: int, tiling: VectorTiling) -> None:
        self.ports, self.position, self.queue = ports, position, asc.TQue(position, 1)
        self.offsets = [0, *itertools.accumulate(slot_bytes(port.slot, tiling.rows, tiling.pitch) for port in ports)]
        if ports:
            asc.get_tpipe_ptr().init_buffer(self.queue, buffers, self.offsets[-1])

    def allocate(self) -> Tensors:
        self.buffer = self.queue.alloc_tensor(asc.uint8)
        bounds = itertools.pairwise(self.buffer.address + offset for offset in self.offsets)
        return {
            port.slot: asc.LocalTensor.over(port.slot.dtype, self.position, *extent)
            for port, extent in zip(self.ports, bounds)
        }

    def pass_on(self) -> None:
        self.queue.enque(self.buffer)
        self.queue.deque(asc.uint8)

    def free(self) -> None:
        if self.ports:
            self.queue.free_tensor(self.buffer)


def launch(plan: VectorPlan, outputs: Sequence[View], adds: Sequence[bool]) -> None:
    """Run the plan. Partial results of a reduction go along the outputs' first axis."""
    views = [*(leaf.view for leaf in plan.leaves), *outputs]
    padded = {
        id(view.array): transfers.with_slack(view.array, view.spare or number not in plan.stores)
        for number, view in enumerate(views)
        if plan.is_ragged(number)
    }
    arrays = [padded.get(id(view.array), view.array) for view in views]
    adds = [False] * len(plan.leaves) + list(adds)
    program = stage(plan.options.name, plan.chip, plan.roots[-1].line, lambda: _Kernel(plan, views, adds).run())
    names = [f"input {i}" for i in range(len(plan.leaves))] + [f"output {i}" for i in range(len(outputs))]
    arguments = [to_argument(name, array) for name, array in zip(names, arrays)]
    device = Device.current()
    kernel_type = KernelType.MIX_VECTOR_CORE if plan.options.vendor.kernel.extra_cores else None
    device.launch(Launch(program, plan.blocks, arguments, [], kernel_type))
    for view in outputs:
        if isinstance(result := padded.get(id(view.array)), np.ndarray) and not view.spare and not device.timing_only:
            view.array[...] = result[: view.array.size].reshape(view.array.shape)


class _Kernel:
    def __init__(self, plan: VectorPlan, views: Sequence[View], adds: Sequence[bool]) -> None:
        self.plan, self.views, self.builder = plan, views, current()
        tiling, pipe = plan.tiling, start_kernel()
        start = plan.options.vendor.start
        start_as_vendor(start.code_bytes, start_cycles(start, plan.blocks))
        ports = []
        for number, (slot, node) in enumerate(zip(plan.slots, [*plan.leaves, *plan.roots])):
            memory = global_tensor(asc.GlobalAddress(self.builder.array(), 0, slot.dtype) + views[number].offset)
            ports.append(_Port(number, slot, memory, node.line, adds[number]))
        loads, buffers = ports[: plan.stores.start], plan.options.buffers
        self.inputs = _Queue([port for port in loads if not port.slot.fixed], asc.TPosition.VECIN, buffers, tiling)
        self.outputs = _Queue(ports[plan.stores.start :], asc.TPosition.VECOUT, buffers, tiling)
        self.shared = _Queue([port for port in loads if port.slot.fixed], asc.TPosition.VECIN, 1, tiling)
        scratch = asc.TBuf(asc.TPosition.VECCALC)
        size = plan.routine.scratch_bytes(tiling.rows, tiling.pitch)
        if size:
            pipe.init_buffer(scratch, size)
        self.tensors = plan.routine.place(scratch.get(asc.uint8).address if size else 0, tiling.rows, tiling.pitch)

    def run(self) -> None:
        plan, builder, tiling, space = self.plan, self.builder, self.plan.tiling, self.plan.space
        tile = TileSize(tiling.rows, tiling.columns, tiling.pitch, tiling.rows)
        self._load(self.shared, [0] * len(plan.slots), tile)
        plan.routine.issue(plan.routine.prologue, self.tensors, tile, own_lines=True)
        block = builder.cast(asc.get_block_idx(), asc.int64)
        first_strip = block // tiling.tile_groups * tiling.strips
        self.first_tile = block % tiling.tile_groups * tiling.tiles if tiling.tile_groups > 1 else 0
        per_slab = ceil_div(space.rows.size, tiling.rows)
        strips = per_slab * math.prod(axis.size for axis in space.outer)
        with builder.range(first_strip, builder.binary("min", first_strip + tiling.strips, strips)) as strip:
            slab, down = (strip // per_slab, strip % per_slab) if space.outer else (0, strip)
            starts = [down * step for step in self._steps(space.rows, tiling.rows)]
            for axis in reversed(space.outer):
                slab, place = slab // axis.size, slab % axis.size
                starts = [start + place * stride if stride else start for start, stride in zip(starts, axis.strides)]
            last_rows = space.rows.size % tiling.rows
            if not last_rows:
                self._strip(starts, tiling.rows)
                return
            for rows, test in ((tiling.rows, "lt"), (last_rows, "eq")):
                with builder.branch(builder.binary(test, down, per_slab - 1)):
                    self._strip(starts, rows)

    def _steps(self, axis: LoopAxis, length: int) -> list[int]:
        """Return how far each operand moves from one tile to the next along an axis."""
        steps = [stride * length for stride in axis.strides]
        if axis.reduced and self.plan.pieces > 1:
            steps[-1] = self.views[-1].strides[0]
        return steps

    def _strip(self, starts: list[int], rows: int) -> None:
        builder, tiling, columns = self.builder, self.plan.tiling, self.plan.space.columns
        whole, last_columns = divmod(columns.size, tiling.columns)
        steps, stop = self._steps(columns, tiling.columns), self.first_tile + tiling.tiles

        def run(index: int, width: int) -> None:
            places = [start + index * step if step else start for start, step in zip(starts, steps)]
            self._tile(places, TileSize(rows, width, tiling.pitch, rows))

        if tiling.columns == columns.size:
            run(0, columns.size)
            return
        with builder.range(builder.cast(self.first_tile, asc.int64), builder.binary("min", stop, whole)) as index:
            run(builder.cast(index, asc.int64), tiling.columns)
        if last_columns and tiling.tile_groups == 1:
            run(whole, last_columns)
        elif last_columns:
            with builder.branch(builder.binary("gt", stop, whole)):
                run(whole, last_columns)

    def _load(self, queue: _Queue, places: Sequence[int], tile: TileSize) -> None:
        if not queue.ports:
            return
        self.tensors |= queue.allocate()
        for port in queue.ports:
            self.builder.line = port.line
            bursts = self.plan.bursts(port.number, tile.rows, tile.columns)
            transfers.copy(self.tensors[port.slot], port.memory[places[port.number] :], bursts)
        queue.pass_on()

    def _tile(self, places: Sequence[int], tile: TileSize) -> None:
        plan, tensors, vendor = self.plan, self.tensors, self.plan.options.vendor.kernel
        stores = [(port, plan.bursts(port.number, tile.rows, tile.columns)) for port in self.outputs.ports]
        self._load(self.inputs, places, tile)
        if cycles := (vendor.row_cycles + vendor.element_cycles * tile.columns) * tile.rows:
            asc.scalar_work(cycles)
        tensors |= self.outputs.allocate()
        for port, bursts in stores:
            if plan.is_ragged(port.number) and not port.adds:
                transfers.clear_last_block(tensors[port.slot], bursts.length)
        plan.routine.issue(plan.routine.body, tensors, tile, own_lines=True)
        self.inputs.free()
        for port, bursts in stores:
            if port.adds:
                transfers.clear_padding(tensors[port.slot], bursts)
        self.outputs.pass_on()
        for port, bursts in stores:
            self.builder.line = port.line
            store = transfers.add_into if port.adds else transfers.copy
            store(port.memory[places[port.number] :], tensors[port.slot], bursts)
        self.outputs.free()
