"""Finds the writes that a polling loop copies in but does not wait for, as a barrier that skips a core does.

The kernel is run again, and each loop is shown the writes that it found one at a time. Those that it has not been
shown when it ends are of no use to it. Going both ways finds all that lie outside the range of cores which it tests.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from npusim.checks.second_run import SecondRun, intercepted
from npusim.errors import KernelError, Line
from npusim.isa.op import Access, Addresses, Execute, Lanes, Op
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core


class Poll(NamedTuple):
    """The reads of one address in one loop. `turn` counts its core's earlier accesses that do not poll."""

    core: Core
    turn: int
    line: Line
    array: int
    address: int


class FoundWrite(NamedTuple):
    """A write that a poll's last read finds. It changed the bytes at `offsets` in that read from `old`."""

    core: Core
    turn: int
    offsets: np.ndarray
    old: np.ndarray


class _SlowMemory(GlobalMemory):
    def __init__(
        self, second_run: SecondRun, lines: set[Line], found: Mapping[Poll, Sequence[FoundWrite]], step: int
    ) -> None:
        super().__init__(second_run.gm.arrays)
        self.originals, self.overrun_fill = second_run.gm.originals, second_run.gm.overrun_fill
        self._running_cores, self._lines, self._found, self._step = second_run.running_cores, lines, found, step
        self._turns: Counter[Core] = Counter()
        self._polling: Op | None = None
        self.hidden: dict[Poll, list[FoundWrite]] = {}

    def execute(
        self, op: Op, execute: Execute, storage: Storage, address: Addresses, data: tuple[Lanes, ...]
    ) -> np.ndarray | None:
        self._polling = op if is_poll(op, self._lines) else None
        if not self._polling:
            self._turns.update(self._running_cores())
        return execute(storage, address, data)

    def read(self, access: Access, addresses: Addresses) -> np.ndarray:
        values, cores = super().read(access, addresses), self._running_cores()
        if not self._polling:
            return values
        values = np.broadcast_to(values, (len(cores), *values.shape[1:])).copy()
        for core, address, own in zip(cores, np.broadcast_to(addresses, len(cores)).tolist(), values):
            poll = Poll(core, self._turns[core], self._polling.line, access.base, address)
            hidden = self._show_next(poll)
            for write in reversed(self._found.get(poll, ())):  # so that the first hidden write's old bytes stand
                if any(write is each for each in hidden):
                    own.flat[write.offsets] = write.old
        return values

    def _show_next(self, poll: Poll) -> list[FoundWrite]:
        """Return the writes that stay hidden. The next one is shown only once its core has made it."""
        if poll not in self.hidden:
            self.hidden[poll] = sorted(self._found.get(poll, ()), key=lambda write: (write.core.unit, write.core.sub))[
                :: self._step
            ]
        elif (hidden := self.hidden[poll]) and self._turns[hidden[0].core] > hidden[0].turn:
            del hidden[0]
        return self.hidden[poll]


def is_poll(op: Op, lines: set[Line]) -> bool:
    return op.line in lines and op.moving is not None and not op.moving.write


def needless_writes(
    second_run: SecondRun, lines: set[Line], found: Mapping[Poll, Sequence[FoundWrite]]
) -> set[tuple[Poll, Core, int]]:
    """Return each poll with the core and the turn of each write that it can do without. `found` is in order of time."""
    needless = set()
    for step in (1, -1):
        memory = _SlowMemory(second_run, lines, found, step)
        ops = {series.op for series in second_run.record.global_series}
        # A core that goes on too early may compute anything.
        with suppress(KernelError), intercepted(ops, memory.execute), second_run.on(None, POISON, memory):
            needless |= {(poll, w.core, w.turn) for poll, hidden in memory.hidden.items() for w in hidden}
    return needless
