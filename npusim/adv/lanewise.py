"""Issues an elementwise expression on UB tensors, in as few passes as the scratch memory allows."""

from collections.abc import Callable, Sequence

from npusim import asc
from npusim.adv.scratch import Elements, claim, need_apart, whole
from npusim.adv.steps import barrier, library_function
from npusim.asc import DataType, LocalTensor
from npusim.asc.calls import set_and_wait
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES
from npusim.ops.vector import Expr, Kind
from npusim.ops.vector.instructions import Tensors, TileSize, issue
from npusim.ops.vector.lowering import StepSource, TileLowering, UbSlot

_SOME_COLUMNS = 128  # an expression sees this many, whatever the count is


class _Lowering(TileLowering):
    def _slot(self, value: StepSource, dtype: DataType) -> UbSlot:
        """A number fills a whole buffer, so that every buffer grows with the count."""
        return self._expand(value, dtype, Kind.FULL)

    def _select(self, bits: UbSlot, dtype: DataType, a: StepSource, b: StepSource) -> UbSlot:
        """A number goes second, where `select_or` takes it."""
        if isinstance(b, UbSlot) and not isinstance(a, UbSlot):
            bits, a, b = self._step("bitwise_not", asc.uint8, bits, form="bits"), b, a
        return self._step("select", dtype, bits, self._slot(a, dtype), b)


def select_or(
    dst: LocalTensor, bits: LocalTensor, src: LocalTensor, number: float, count: int, block: LocalTensor
) -> None:
    """Take src where a bit is set, and else the number. By way of `block`, that needs no spare UB."""
    asc.duplicate(block.reinterpret_cast(dst.dtype), number, dst.dtype.per_block)
    barrier()
    dst, src, block = (x.reinterpret_cast(DataType(f"float{dst.dtype.bits}")) for x in (dst, src, block))
    asc.set_cmp_mask(block)
    barrier()
    asc.set_mask_count()
    asc.set_vector_mask(count, dst.dtype, asc.MaskMode.COUNTER)
    asc.select(dst, bits, src, 1, asc.BinaryRepeatParams())
    asc.set_mask_norm()


class Plan:
    """The steps of an expression, and the buffers of their values. The destination serves as one of them.

    Scratch memory is `fixed_bytes`, and `unit_bytes` for each `unit` elements of a pass.
    """

    def __init__(self, function: Callable[..., Expr], dtypes: Sequence[DataType], chip: Chip, in_place: bool) -> None:
        leaves = {Expr("tensor", (), (_SOME_COLUMNS,), dtype.name): UbSlot(dtype, Kind.FULL) for dtype in dtypes}
        lowering = _Lowering(chip, [function(*leaves)], [Kind.FULL], leaves, Kind.PER_ROW, roomy=False)
        self.steps, self.inputs, (self.output,) = lowering.steps, lowering.inputs, lowering.outputs
        self._compared = {slot for step in self.steps if step.op == "compare" for slot in step.slots}
        self._homes = self._share_buffers(in_place)
        dense = [slot for slot in (*self.inputs, *self._homes) if slot.form == "dense"]
        self.unit = max(slot.dtype.per_block for slot in dense)

        # A comparison reads whole repeats. What lies behind its sources takes up the excess, and its bits lie before.
        compared = {self._homes[slot] for slot in self._compared}
        buffers = [home for home in dict.fromkeys(self._homes.values()) if home is not self.output]
        self._buffers = sorted(buffers, key=lambda home: (home.form != "bits", home not in compared))
        self.unit_bytes = sum(map(self._unit_bytes, buffers))
        behind = sum(self._unit_bytes(home) for home in buffers if home.form == "dense" and home not in compared)
        self._number = UbSlot(asc.uint8, Kind.SINGLE)  # the block of `select_or`
        self.fixed_bytes = BLOCK_BYTES * (sum(home.form == "bits" for home in buffers) + bool(compared))
        self.fixed_bytes += max(0, REPEAT_BYTES - BLOCK_BYTES - behind) if compared else 0

    def _share_buffers(self, in_place: bool) -> dict[UbSlot, UbSlot]:
        """Map each value to the first one that used its buffer."""
        last_use = {source: place for place, step in enumerate(self.steps) for source in step.slots}
        dst_free_from = max(last_use.get(source, 0) for source in self.inputs) if in_place else 0
        homes: dict[UbSlot, UbSlot] = {self.output: self.output}
        free: list[UbSlot] = []
        for place, step in enumerate(self.steps[:-1]):
            target = step.target
            # Lane by lane, a result may overwrite a source of its own size.
            free += [homes[x] for x in dict.fromkeys(step.slots) if x in homes and last_use[x] == place]
            free += [self.output] * (place == dst_free_from)
            fitting = [x for x in free if (x.dtype.bits, x.form) == (target.dtype.bits, target.form)]
            fitting = [x for x in fitting if x is not self.output or target not in self._compared]
            homes[target] = fitting[-1] if fitting else target
            free = [x for x in free if x is not homes[target]]
        return homes

    def _unit_bytes(self, buffer: UbSlot) -> int:
        return self.unit // 8 if buffer.form == "bits" else self.unit * buffer.dtype.sizeof()

    def scratch_bytes(self, count: int) -> int:
        """Return the room in which so many elements take one pass."""
        return whole(self.fixed_bytes + whole(count, self.unit) // self.unit * self.unit_bytes, BLOCK_BYTES)

    def place(self, address: int, units: int) -> dict[UbSlot, LocalTensor]:
        end, buffers = address + self.fixed_bytes + units * self.unit_bytes, {}
        if self._compared:
            buffers[self._number] = LocalTensor.over(asc.uint8, asc.TPosition.VECCALC, address, end)
            address = address + BLOCK_BYTES
        for buffer in self._buffers:
            buffers[buffer] = LocalTensor.over(buffer.dtype, asc.TPosition.VECCALC, address, end)
            size = units * self._unit_bytes(buffer)
            address = address + (whole(size, BLOCK_BYTES) if buffer.form == "bits" else size)
        return buffers

    def issue(
        self, dst: LocalTensor, sources: Sequence[LocalTensor], buffers: dict[UbSlot, LocalTensor], count: int
    ) -> None:
        places = buffers | {self.output: dst}
        tensors: Tensors = {slot: places[home].reinterpret_cast(slot.dtype) for slot, home in self._homes.items()}
        tensors.update(zip(self.inputs, sources))
        for step in self.steps:
            number = step.sources[-1]
            if step.by_scalar:
                set_and_wait(asc.HardEvent.V_S)
            if step.op == "select" and not isinstance(number, UbSlot):
                bits, source = (tensors[slot] for slot in step.slots)
                select_or(tensors[step.target], bits, source, number, count, buffers[self._number])
            else:
                issue(step, tensors, TileSize(1, count, count, 1))
            if step.by_scalar:
                set_and_wait(asc.HardEvent.S_V)
            barrier()


@library_function
def apply(
    name: str, function: Callable[..., Expr], dst: LocalTensor, sources: Sequence[LocalTensor], count: int,
    temp_buffer: LocalTensor | None, in_place: bool,
) -> None:  # fmt: skip
    target, given = Elements(dst, count), [Elements(source, count) for source in sources]
    for source in sources:
        is_dst = in_place and source.dtype.bits >= dst.dtype.bits and source.address == dst.address
        need_apart(name, "a source and dst", Elements(source, 0 if is_dst else count), target)
    plan = Plan(function, [source.dtype for source in sources], current().chip, in_place)
    if not plan.unit_bytes:
        plan.issue(dst, sources, {}, count)
        return
    wanted = asc.ceildiv(count, plan.unit)
    address, units = claim(name, temp_buffer, [target, *given], plan.fixed_bytes, plan.unit_bytes, wanted)
    buffers, length = plan.place(address, units), units * plan.unit
    for first in range(0, count, length):
        plan.issue(dst[first:], [source[first:] for source in sources], buffers, min(length, count - first))
