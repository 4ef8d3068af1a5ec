"""What a core remembers between instructions. It is immutable, so that decoding can be memoised on it."""

from typing import Any, Literal, NamedTuple

from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Pipe

Event = tuple[Pipe, Pipe]
Pairs = tuple[tuple[Any, Any], ...]


class Slot(NamedTuple):
    """One buffer of a queue, and the id of the flag that is pending on it."""

    base: int
    end: int
    status: Literal["free", "held", "queued"] = "free"
    event_id: int | None = None


class Queue(NamedTuple):
    memory: Memory
    forward: Event
    depth: int
    slots: tuple[Slot, ...]
    cursor: int = 0
    fifo: tuple[int, ...] = ()


class Pool(NamedTuple):
    """A stretch of one memory that hands out buffers of its own."""

    memory: Memory
    base: int
    top: int
    end: int
    queues: tuple[int, ...] = ()


class Modes(NamedTuple):
    """Special registers that change what later instructions do."""

    mask: int | tuple[int, int] | None = None  # None is every lane
    counter_mask: bool = False
    atomic: Literal["add", "max", "min"] | None = None
    atomic_dtype: DataType | None = None
    hf32: bool = False
    hf32_ties_away: bool = False
    pad_value: float | None = None


class Hazard(NamedTuple):
    """An access by `source` that `target` has not yet been ordered after."""

    source: Pipe
    target: Pipe
    memory: Memory
    base: int
    end: int
    write: bool


class CoreState(NamedTuple):
    modes: Modes = Modes()
    tops: Pairs = ()  # memory -> its first free byte
    queues: Pairs = ()  # queue number -> Queue
    events: frozenset[tuple[Event, int]] = frozenset()
    hazards: frozenset[Hazard] = frozenset()
    unit_flags: frozenset[Any] = frozenset()
    pools: Pairs = ()  # pool number -> Pool
    ledger: Any = None  # for a front end that inserts its own flags


def with_entry(pairs: Pairs, key: Any, value: Any) -> Pairs:
    return tuple(sorted((dict(pairs) | {key: value}).items()))
