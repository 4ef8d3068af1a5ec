"""Traces many iterations of a steady loop at once, by giving each iteration a lane of its own.

Once a loop's iterations repeat, the carried registers are extrapolated, and one period runs on arrays
with a new first axis. Nothing is taken on trust: every control operand must agree along that axis, and each
period must leave the registers as the next one assumed them. The batch is cut where that first fails.
"""

import math
from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.ir.arithmetic import UNKNOWN, meaning
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType
from npusim.isa.op import Lanes
from npusim.trace.budget import PastLimit
from npusim.trace.steps import LoopInfo
from npusim.trace.thread import Frame, LogEntries, Thread, pack_addresses, simplest
from npusim.trace.traces import Stretch

_MAX_LANES = 2**18
_MAX_ADDRESSES = 2**21
_MIN_SAVED_OPS = 64
_WHILE_GROWTH = 16

RunIteration = Callable[[Thread, LoopInfo], Stretch | None]


class Cut(Exception):
    """Only the first `periods` of the batch at nesting `depth` behave alike."""

    def __init__(self, depth: int, periods: int) -> None:
        self.depth, self.periods = depth, periods


def cut_at(differs: np.ndarray, depths: int) -> Cut:
    """Return the cut that leaves out the first period in which a lane differs."""
    differs = differs.reshape((1,) * (depths + 1 - differs.ndim) + differs.shape)
    for depth in range(depths):
        periods = differs[(0,) * (depths - 1 - depth)]
        bad = periods.reshape(len(periods), -1).any(axis=1)
        if bad.any():
            return Cut(depth, int(bad.argmax()))
    raise AssertionError("no lane differs")


def run_ahead(thread: Thread, loop: LoopInfo, frame: Frame, run_iteration: RunIteration) -> int:
    """Trace as many further periods as behave like the last one. Return how many those were."""
    pattern = frame.iterations.pattern
    period = len(pattern)
    if len(frame.history) <= period:
        return 0
    (state, before), (_, now) = frame.history[-1 - period], frame.history[-1]
    if state != thread.state:
        return 0
    if frame.patience:
        frame.patience -= 1
        return 0
    periods = _MAX_LANES
    if loop.counted:
        left = thread.registers[loop.condition]
        periods = int(left.min() if isinstance(left, np.ndarray) else left) // period
    if not loop.counted or loop.may_leave:  # most such loops are short, so the guess grows with what has been seen
        periods = min(periods, _WHILE_GROWTH * frame.iterations.repeats)
    if periods < 2 or periods * sum(part.size for part in pattern) < _MIN_SAVED_OPS:
        return 0
    transfers = sum(part.transfers for part in pattern)
    steps = [
        0 if a is UNKNOWN or b is UNKNOWN else meaning(Opcode.SUB, dtype)(b, a)
        for a, b, dtype in zip(before, now, loop.carried_dtypes)
    ]
    if not loop.counted and not any(np.any(step) for step in steps) and not thread.batch:
        raise PastLimit("deadlock", "this loop never ends: nothing that its condition depends on changes")
    ends_only = loop.affine and not transfers
    if not ends_only:
        lanes = len(thread.cores) * math.prod(thread.batch)
        periods = min(periods, _MAX_LANES // lanes, _MAX_ADDRESSES // (lanes * max(transfers, 1)))
    depth = len(thread.batch)
    while periods >= 2:
        numbers = np.array([0, periods - 1]) if ends_only else np.arange(periods)
        try:
            batch = _run_batch(thread, loop, pattern, steps, numbers.reshape(-1, *(1,) * (depth + 1)), run_iteration)
        except Cut as cut:
            if cut.depth < depth:
                raise
            periods = 0 if ends_only else min(cut.periods, periods - 1)
        except Fault:  # perhaps in an iteration that never runs; stepping finds out
            periods //= 2
        else:
            _commit(thread, loop, batch)
            frame.iterations.repeats += periods
            frame.history.clear()
            frame.failures = 0
            return periods
    frame.failures += 1
    frame.patience = 2**frame.failures - 2
    return 0


def _run_batch(
    thread: Thread,
    loop: LoopInfo,
    pattern: list[Stretch],
    steps: list[Lanes],
    numbers: np.ndarray,
    run_iteration: RunIteration,
) -> Thread:
    depth = len(thread.batch)
    batch = Thread(thread.cores, list(thread.registers), None, thread.state, batch=(len(numbers), *thread.batch))
    batch.buffers = thread.buffers  # which it only reads
    for register, step, dtype in zip(loop.carried, steps, loop.carried_dtypes):
        if type(step) is np.ndarray or step:
            batch.registers[register] = _extrapolate(thread.registers[register], step, numbers, dtype)
    assumed = [batch.registers[register] for register in loop.carried]
    if any(run_iteration(batch, loop) is not part for part in pattern) or batch.state != thread.state:
        raise Cut(depth, 0)
    for register, start, step, dtype in zip(loop.carried, assumed, steps, loop.carried_dtypes):
        value = batch.registers[register]
        if value is UNKNOWN or start is UNKNOWN:
            if value is not start:
                raise Cut(depth, 0)
            continue
        differs = np.asarray(value != meaning(Opcode.ADD, dtype)(start, step))
        if differs.any():
            by_period = np.broadcast_to(differs, (*batch.batch, len(thread.cores))).reshape(len(numbers), -1)
            if by_period[:-1].any():  # what the last period leaves was not assumed by any
                raise Cut(depth, int(np.argmax(by_period.any(axis=1))) + 1)
    return batch


def _extrapolate(start: Lanes, step: Lanes, numbers: np.ndarray, dtype: DataType) -> np.ndarray:
    """Integers are worked out in their own type, so that they wrap as they would step by step."""
    if dtype.is_float():
        return (start + step * numbers).astype(dtype.numpy)
    return start + step * numbers.astype(dtype.numpy)


def _commit(thread: Thread, loop: LoopInfo, batch: Thread) -> None:
    axes, lanes = len(batch.batch) + 1, len(thread.cores)
    for register in loop.written:
        value = batch.registers[register]
        thread.registers[register] = simplest(value[-1] if type(value) is np.ndarray and value.ndim == axes else value)
    if batch.addresses:
        packed = pack_addresses(batch.addresses, (*batch.batch, lanes))
        thread.addresses.append(LogEntries(packed.swapaxes(0, 1).reshape(-1, *thread.batch, lanes)))
    # Of scalar accesses, timing and bounds need only the lowest and the highest address.
    for op, address in zip(batch.scalar_ops, batch.scalar_addresses):
        extremes = [address]
        if isinstance(address, np.ndarray) and address.ndim == axes:
            extremes = [address.min(axis=0), address.max(axis=0)]
        for extreme in extremes:
            thread.scalar_ops.append(op)
            thread.scalar_addresses.append(extreme)
