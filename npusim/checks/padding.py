"""Proves, for the usual uses of padding, that never-written bytes go nowhere. That saves a second run.

The trace is run on one core's buffers, in which a defined byte is zero and any other is not. An instruction
that meets such bytes and has no rule here ends the proof.
"""

from collections.abc import Sequence

import numpy as np

from npusim.checks.launch_record import AccessSeries
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, Access, Memory, Op, ceil_div
from npusim.isa.storage import GlobalMemory, Storage
from npusim.isa.traits import Trait
from npusim.trace.traces import Repeat, Stretch

# Huge and positive in every type, so that it lives through ReLU, narrowing and saturation.
UNDEFINED = 0x7B
_UNIT_SCALE = 0x3F803C00  # a quantisation word that scales by about 1, as a float32 and as a float16


class _MayEscape(Exception):
    """Undefined bytes may matter."""


class _DefinedMemory(GlobalMemory):
    """All of global memory is defined, and has to stay so."""

    def read(self, access: Access, addresses: int | np.ndarray) -> np.ndarray:
        return np.zeros((1, *(count for count, _ in access.dims), access.burst), np.uint8)

    def write(self, access: Access, addresses: int | np.ndarray, data: np.ndarray) -> None:
        if data.view(np.uint8).any():
            raise _MayEscape

    def update(self, access: Access, addresses: int | np.ndarray, values: np.ndarray, *_: object) -> None:
        self.write(access, addresses, values)


def undefined_padding(chip: Chip, op: Op, target: Access) -> np.ndarray:
    """Mark the bytes to which a padding copy gives no value."""
    marks = Storage(chip, _DefinedMemory([]), 1, UNDEFINED)
    marks.buffers[target.memory] = np.empty((1, target.start + target.span), np.uint8)
    assert op.execute
    op.execute(marks, 0, (0,))
    return np.asarray(marks.view(target) != 0)


def is_padding_copy(op: Op) -> bool:
    return Trait.PADS in op.traits and op.accesses[0].write and op.size_bytes < op.accesses[0].size_bytes


def first_escape(chip: Chip, body: Stretch, scalars: Sequence[AccessSeries]) -> Op | None:
    """Return the op at which the proof ends, or None if it goes through. `scalars` are the scalar accesses to UB."""
    proof = _Proof(chip, scalars)
    try:
        with np.errstate(all="ignore"):
            proof.run(body)
    except _MayEscape:
        return proof.op
    return None


class _Proof:
    def __init__(self, chip: Chip, scalars: Sequence[AccessSeries]) -> None:
        self.marks = Storage(chip, _DefinedMemory([]), 1, UNDEFINED)
        self.operands: dict[Op, tuple[list[np.ndarray], list[np.ndarray]]] = {}
        # Every byte that a scalar access touches, on any core and at any time: [addresses, bytes].
        self.scalars = {m.op: np.unique(m.addresses)[:, None] + np.arange(m.access.burst) for m in scalars}
        self.op: Op | None = None

    def run(self, stretch: Stretch) -> None:
        for item in stretch.items:
            if isinstance(item, Repeat):
                self._repeat(item)
            elif item.accesses:
                self.op = item
                self._step(item)
            elif Trait.STARTS_BLOCK in item.traits:
                self.marks.start_block()
            elif item in self.scalars:
                self.op = item
                self._scalar(item)

    def _repeat(self, repeat: Repeat) -> None:
        """Once a period leaves the marks as it found them, so do all that follow."""
        before = None
        for _ in range(repeat.times):
            self.run(repeat.body)
            after = [buffer.tobytes() for buffer in self.marks.buffers.values()]
            if after == before:
                return
            before = after

    def _scalar(self, op: Op) -> None:
        ub, touched = self.marks.buffer(Memory.UB)[0], self.scalars[op]
        if op.moving and op.moving.write:
            if len(touched) == 1:
                ub[touched] = 0
        elif ub[touched].any():
            raise _MayEscape

    def _step(self, op: Op) -> None:
        if op not in self.operands:
            views = [(access.write, self.marks.view(access)) for access in op.accesses]
            self.operands[op] = [v for write, v in views if not write], [v for write, v in views if write]
        reads, writes = self.operands[op]
        if op.extent:
            _multiply(op, reads, writes[0])
        elif not any(map(np.count_nonzero, reads)) and not is_padding_copy(op):
            for view in writes:
                view[...] = 0
        elif op.execute and Trait.REARRANGES in op.traits:  # it moves the marks as it moves data, and pads with 0
            op.execute(self.marks, 0, (0,))
        elif op.execute and Trait.DRAINS in op.traits and len(reads) == 1:  # with no tensor of scales
            op.execute(self.marks, 0, (_UNIT_SCALE,))
        elif Trait.LANEWISE in op.traits and len(writes) == 1 and all(view.size == writes[0].size for view in reads):
            writes[0][...] = np.maximum.reduce([view.reshape(writes[0].shape) for view in reads])
        elif (
            Trait.CONVERTS in op.traits
            and len(reads) == len(writes) == 1
            and min(reads[0].size, writes[0].size) >= op.flops
        ):
            undefined = reads[0].ravel().view(f"u{reads[0].size // op.flops}") != 0
            writes[0][...] = undefined.repeat(writes[0].size // op.flops).reshape(writes[0].shape) * np.uint8(UNDEFINED)
        else:
            raise _MayEscape


def _multiply(op: Op, reads: list[np.ndarray], result: np.ndarray) -> None:
    """An mmad needs its rows of A, and both operands up to k. Columns of B past n stay in columns of C past n."""
    (m, depth), (a, b, *start) = op.extent, reads
    m1, k1 = ceil_div(m, 16), ceil_div(depth, BLOCK_BYTES)
    within_k = np.where(np.arange(BLOCK_BYTES) <= (depth - 1) % BLOCK_BYTES, 255, 0).astype(np.uint8).view(np.uint64)

    def undefined_lines(fractals: np.ndarray) -> np.ndarray:
        """Reduce [k1, ..., 32 bytes] to [...]."""
        words = fractals.view(np.uint64)
        return np.asarray((np.bitwise_or.reduce(words[:-1]) | words[-1] & within_k).any(axis=-1))

    n1 = b.size // (k1 * FRACTAL_BYTES)
    rows = a.any(axis=1) if m == 1 else undefined_lines(a.reshape(m1, k1, 16, -1).swapaxes(0, 1)).ravel()[:m]
    c = result.reshape(n1, m1 * 16, 16, -1)[:, :m]
    if not start or op.accesses[-1].memory is Memory.BIAS:
        if start and start[0].any():
            raise _MayEscape
        c[...] = 0
    c[:, rows] = UNDEFINED
    c.swapaxes(1, 2)[undefined_lines(b.reshape(k1, n1, 16, -1))] = UNDEFINED
