"""Ranges inside a kernel, and what enumerate, reversed and zip make of those whose bounds are run-time values."""

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value, common_dtype, merged_dtype
from npusim.isa.dtypes import int32, int64
from npusim.staging import containers
from npusim.staging.kernel import staging
from npusim.staging.records import choose

_ONLY_IN_FOR = (
    "a range with a run-time bound cannot be unrolled into a comprehension, a list or a call such as sum; "
    "write a for loop over it in an @asc.jit function, and keep the results in a number or an asc.array"
)


class range:
    """A loop that stays a loop. Inside a kernel, Python's `range` means this one."""

    def __init__(self, start: int, stop: int | None = None, step: int = 1) -> None:
        self.start = 0 if stop is None else start
        self.stop, self.step = start if stop is None else stop, step

    def is_constant(self) -> bool:
        return not any(isinstance(bound, Value) for bound in (self.start, self.stop, self.step))

    def _unrolled(self) -> builtins.range:
        if not self.is_constant():
            raise Fault("unsupported", _ONLY_IN_FOR)
        return builtins.range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[int]:
        return iter(self._unrolled())

    def __len__(self) -> int:
        return len(self._unrolled())

    def __getitem__(self, index: int | slice) -> int | builtins.range:
        return self._unrolled()[index]


@dataclass
class RunTimeSequence:
    """Items that a for statement goes through in a run-time loop."""

    length: int  # below 0 counts as 0
    item: Callable[[int], object]

    def __iter__(self) -> NoReturn:
        raise Fault("unsupported", _ONLY_IN_FOR)

    __next__ = __iter__


def has_run_time_length(items: object) -> bool:
    return isinstance(items, RunTimeSequence) or (isinstance(items, range) and not items.is_constant())


def _sequence(items: object) -> RunTimeSequence:
    builder = staging()
    if isinstance(items, RunTimeSequence):
        containers.freeze(builder, items)
        return items
    if isinstance(items, ScalarArray):
        return RunTimeSequence(len(items), items.__getitem__)
    if isinstance(items, tuple | list | builtins.range):
        return RunTimeSequence(len(items), lambda place: choose(builder, place, items))
    if not isinstance(items, range):
        raise Fault("unsupported", "zip joins a run-time range only with ranges, tuples, lists and an asc.array")
    dtype = merged_dtype(items.start, common_dtype(items.start, items.stop, items.step))
    if dtype.is_float():
        raise Fault("unsupported", "range needs integers, but got a float; divide with //")
    length = builder.cast(items.stop, int64) - builder.cast(items.start, int64)
    if isinstance(items.step, Value) or items.step != 1:
        length = builder.binary("trips", length, builder.cast(items.step, int64))
    length = builder.cast(length, int64 if dtype.bits == 64 else int32)
    return RunTimeSequence(length, lambda place: items.start + builder.cast(place, dtype) * items.step)


def run_time_len(items: object) -> int:
    return current().binary("max", _sequence(items).length, 0)


def run_time_enumerate(iterable: object, start: int = 0) -> RunTimeSequence:
    inner = _sequence(iterable)
    return RunTimeSequence(inner.length, lambda place: (start + place, inner.item(place)))


def run_time_reversed(items: object) -> RunTimeSequence:
    inner = _sequence(items)
    return RunTimeSequence(inner.length, lambda place: inner.item(inner.length - 1 - place))


def run_time_zip(*columns: object, strict: bool = False) -> RunTimeSequence:
    if strict:
        raise Fault("unsupported", "zip of a run-time range cannot be strict; assert that the lengths are equal")
    parts = [_sequence(column) for column in columns]
    length = parts[0].length
    for part in parts[1:]:
        length = current().binary("min", length, part.length)
    return RunTimeSequence(length, lambda place: tuple(part.item(place) for part in parts))
