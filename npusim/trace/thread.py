"""Where a group of cores stands in a program. It is plain data, so it can be split or put aside."""

import copy
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.isa.op import Lanes, Op
from npusim.isa.storage import Storage
from npusim.isa.sync import Core
from npusim.trace.partial_memory import PartialBuffers
from npusim.trace.traces import MAX_PERIOD, Iterations, Repeat


class Diverged(Exception):
    """The cores of a group disagree on a control operand or a condition."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values


class LogEntries:
    """Several consecutive entries of an address log."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def pack_addresses(log: Sequence[Lanes | LogEntries], shape: tuple[int, ...]) -> np.ndarray:
    """Return a log of numbers, arrays and LogEntries as one array, with `shape` for each entry."""
    packed = np.empty((sum(len(entry.array) if type(entry) is LogEntries else 1 for entry in log), *shape), np.int64)
    row = 0
    for entry in log:
        if isinstance(entry, LogEntries):
            packed[row : row + len(entry.array)] = entry.array
            row += len(entry.array)
        else:
            packed[row] = entry
            row += 1
    return packed


def simplest(value: Lanes) -> Lanes:
    """Return an array of one element as a number, on which arithmetic is much faster."""
    if not isinstance(value, np.ndarray) or value.size != 1:
        return value
    return value.item() if value.dtype.kind in "iu" else value.flat[0]


def extremes(address: Lanes) -> tuple[int, int]:
    return (int(address.min()), int(address.max())) if isinstance(address, np.ndarray) else (int(address),) * 2


class Recording(NamedTuple):
    """How a loop started, if it is to be remembered."""

    key: Hashable
    offsets: list[Lanes]
    transfers: int  # the lengths of the logs
    scalar_accesses: int


@dataclass(eq=False, slots=True)
class Frame:
    """A loop that is under way."""

    outer_items: list[Op | Repeat]
    iterations: Iterations
    steps_before: int = 0  # of the launch's budget
    recording: Recording | None = None
    # The core's state and the carried registers at the start of the latest iterations.
    history: deque[tuple[int, list[Lanes]]] = field(default_factory=lambda: deque(maxlen=MAX_PERIOD + 1))
    patience: int = 0  # chances to pass up before trying to run ahead again
    failures: int = 0


@dataclass(eq=False, slots=True)
class Thread:
    cores: list[Core]
    registers: list[Lanes]
    storage: Storage | None
    state: int = 0
    step: int = 0
    items: list[Op | Repeat] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    addresses: list[Lanes | LogEntries] = field(default_factory=list)
    scalar_ops: list[Op] = field(default_factory=list)
    scalar_addresses: list[Lanes | LogEntries] = field(default_factory=list)
    awaited_flag: int | None = None
    is_polling: bool = False  # it lets the other threads run before its next iteration
    # While running ahead: how many iterations of each enclosing loop run at once, innermost first.
    batch: tuple[int, ...] = ()
    buffers: PartialBuffers | None = None  # in place of `storage`, in a timing-only run that executes some calls

    def split(self, values: np.ndarray) -> list["Thread"]:
        """Return one thread for each distinct value."""
        lanes = len(self.cores)
        addresses = pack_addresses(self.addresses, (lanes,))
        scalar_addresses = pack_addresses(self.scalar_addresses, (lanes,))
        keys = np.unique(values, return_inverse=True)[1]
        parts = []
        for key in dict.fromkeys(keys.tolist()):
            chosen = np.flatnonzero(keys == key)
            part = copy.copy(self)
            part.cores = [self.cores[lane] for lane in chosen]
            part.registers = _select(self.registers, chosen)
            part.storage = self.storage and self.storage.select(chosen)
            part.buffers = self.buffers and self.buffers.select(chosen)
            part.items, part.scalar_ops = list(self.items), list(self.scalar_ops)
            part.addresses, part.scalar_addresses = (
                [LogEntries(addresses[:, chosen])],
                [LogEntries(scalar_addresses[:, chosen])],
            )
            part.frames = [Frame(list(f.outer_items), f.iterations.copy(), f.steps_before) for f in self.frames]
            for mine, theirs in zip(self.frames, part.frames):
                theirs.history.extend((state, _select(carried, chosen)) for state, carried in mine.history)
            parts.append(part)
        return parts


def _select(values: list[Lanes], lanes: np.ndarray) -> list[Lanes]:
    return [simplest(v[lanes] if len(v) > 1 else v) if type(v) is np.ndarray else v for v in values]
