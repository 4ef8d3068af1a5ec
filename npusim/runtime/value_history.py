"""What a timing-only device knows of the values in its arrays, from launch to launch.

It never writes to an array. It notes each launch and copy with its inputs instead, and works out what one wrote only
when a later kernel's branches, sizes or addresses depend on that.
"""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from npusim.isa.dtypes import DataType
from npusim.runtime.arrays import Argument, HostArray, Placeholder, to_argument
from npusim.trace.partial_memory import KNOWN, UNWRITTEN, ArraySource, Contents, Inputs, Reasons

MAX_KEPT_ARRAY_BYTES = 2**23  # of a real array whose values are kept for later launches
MAX_KEPT_WRITES = 2**10
MAX_KEPT_BYTES = 2**27

Recompute = Callable[[Inputs, int], Contents]  # traces a launch again, for what it leaves in the array of that number
_TOO_LARGE = f"is past the limit of {MAX_KEPT_ARRAY_BYTES // 2**20} MiB for values that pass between launches"
_STRIDED = "a view that is not contiguous, of an array that a kernel has written"
_Load = Callable[[], Contents]
_GAPS_AS_OUTPUT = {"zeros": KNOWN, "unwritten": UNWRITTEN, None: None}


class _Pending(Exception):
    def __init__(self, write: "_Write") -> None:
        self.write = write


class _Write:
    """An allocation as a launch or a copy left it."""

    def __init__(self, size: int, compute: _Load, kept_bytes: int) -> None:
        self.size, self.kept_bytes = size, kept_bytes
        self.state: _Load | Contents = compute

    def if_computed(self) -> Contents:
        if not isinstance(self.state, Contents):
            raise _Pending(self)
        return self.state

    def computed(self) -> Contents:
        """A chain of launches can be longer than Python's stack."""
        pending = [self]
        while pending:
            write = pending[-1]
            try:
                write.state = write.state if isinstance(write.state, Contents) else write.state()
                pending.pop()
            except _Pending as earlier:
                pending.append(earlier.write)
        return self.if_computed()


class _Record(NamedTuple):
    owner: weakref.ref[HostArray]
    on_host: np.ndarray | int | None  # to notice the host's writes: a copy of its bytes, or a count of assignments
    write: _Write | None


class ValueHistory:
    def __init__(self) -> None:
        self._reasons = Reasons()
        self._records: dict[int, _Record] = {}  # by the id of an owner
        self._writes: deque[_Write] = deque()
        self._kept_bytes = 0

    def inputs(self, arguments: Sequence[Argument]) -> Inputs:
        """Return the values that a launch finds now."""
        return self._inputs(arguments, [functools.partial(self._now, argument) for argument in arguments])

    def bytes_of(self, argument: Argument) -> np.ndarray | None:
        """Return an array's bytes as a kernel would find them, if all are known."""
        contents, own = self._now(argument), slice(argument.offset, argument.offset + argument.size_bytes)
        gaps = contents.gaps if isinstance(contents.gaps, int) else contents.gaps[own]
        return None if contents.values is None or np.any(gaps) else contents.values[own]

    def note_launch(
        self, kernel: str, arguments: Sequence[Argument], used: Collection[int], written: Collection[int],
        recompute: Recompute,
    ) -> None:  # fmt: skip
        """`used` and `written` number the arrays that it has touched."""
        if not written:
            return
        kept = {n: self._keep(a, f"'{a.name}' of {kernel}", n in used) for n, a in enumerate(arguments)}
        inputs = self._inputs(arguments, [load for load, _ in kept.values()])
        share = sum(size for _, size in kept.values()) // len(written)
        for number in written:
            self._note_write(arguments[number], functools.partial(recompute, inputs, number), share)

    def note_copy(self, dst: HostArray, src: HostArray) -> None:
        source = to_argument("src", src)
        incoming, kept_bytes = self._keep(source, "the source of a copy")
        self._note_part(to_argument("dst", dst), incoming, source.offset, kept_bytes)

    def note_fill(self, dst: HostArray, value: float) -> None:
        if dst.nbytes <= MAX_KEPT_ARRAY_BYTES:
            self.note_copy(dst, np.full(dst.shape, value, dst.dtype))
        else:
            self.note_unknown(dst, f"a filled array, which {_TOO_LARGE}")

    def note_unknown(self, dst: HostArray, reason: str) -> None:
        target = to_argument("dst", dst)
        self._note_part(target, self._unknown(target.size_bytes, reason), 0, 0)

    def _inputs(self, arguments: Sequence[Argument], loads: Sequence[_Load]) -> Inputs:
        owners = [id(argument if _is_unplaced(argument) else argument.owner) for argument in arguments]
        sources = [ArraySource(owners.index(o), a.offset, load) for o, a, load in zip(owners, arguments, loads)]
        return Inputs(sources, self._reasons)

    def _now(self, argument: Argument) -> Contents:
        record = self._valid_record(argument)
        if record and record.write:
            return record.write.computed()
        if argument.array is None:
            return self._placeholder(argument, f"'{argument.name}'")()
        return Contents(argument.owner_bytes, KNOWN, _owner_bytes(argument))

    def _keep(self, argument: Argument, name: str, is_used: bool = True) -> tuple[_Load, int]:
        """Return what gives an allocation's present values later on, and how many bytes that newly holds."""
        record, size = self._valid_record(argument) if is_used else None, argument.owner_bytes
        if record and record.write:
            return record.write.if_computed, 0
        if argument.array is None:
            return self._placeholder(argument, name), 0
        if size > MAX_KEPT_ARRAY_BYTES or not is_used:
            return self._unknown(size, f"{name}, which {_TOO_LARGE}"), 0
        if record and isinstance(record.on_host, np.ndarray):
            return functools.partial(Contents, size, KNOWN, record.on_host), 0
        values = _owner_bytes(argument).copy()
        self._record(argument.owner, values, None)
        return functools.partial(Contents, size, KNOWN, values), size

    def _placeholder(self, argument: Argument, name: str) -> _Load:
        owner = argument.owner
        blank = owner.blank if isinstance(owner, Placeholder) and not _is_unplaced(argument) else None
        return self._unknown(argument.owner_bytes, f"{name}, which is a placeholder", _GAPS_AS_OUTPUT[blank])

    def _unknown(self, size: int, reason: str, gap_as_output: int | None = None) -> _Load:
        reasons = self._reasons
        return lambda: Contents(size, reasons.gap(reason), None, gap_as_output)

    def _valid_record(self, argument: Argument) -> _Record | None:
        """Once the host has changed an array, all of it counts as the host's."""
        if argument.base is not None:
            record = self._valid_record(to_argument(argument.name, argument.base))
            if record and record.write:
                unknown = self._unknown(argument.owner_bytes, f"'{argument.name}', {_STRIDED}")
                return record._replace(write=_Write(argument.owner_bytes, unknown, 0))
        record = self._records.get(id(argument.owner))
        if record is None or _is_unplaced(argument):
            return None
        if isinstance(record.on_host, np.ndarray):
            return record if np.array_equal(record.on_host, _owner_bytes(argument)) else None
        return record if record.on_host in (None, getattr(argument.owner, "assignments", None)) else None

    def _note_part(self, target: Argument, incoming: _Load, offset: int, kept_bytes: int) -> None:
        """Note that a view gets the bytes of `incoming` from an offset on."""
        before, more_bytes = self._keep(target, "the target of a copy")
        spans = [slice(start, start + target.size_bytes) for start in (target.offset, offset)]
        self._note_write(target, functools.partial(_copied, before, incoming, *spans), kept_bytes + more_bytes)

    def _note_write(self, argument: Argument, compute: _Load, kept_bytes: int) -> None:
        if argument.base is not None:
            self.note_unknown(argument.base, f"'{argument.name}', {_STRIDED}")
            return
        owner, size = argument.owner, argument.owner_bytes
        on_host: np.ndarray | int | None = None
        if _is_unplaced(argument):
            size = to_argument(argument.name, owner).size_bytes
            compute = self._unknown(size, f"'{argument.name}', which was written through a part of a placeholder")
        if isinstance(owner, Placeholder):
            on_host = owner.assignments
        elif size > MAX_KEPT_ARRAY_BYTES:
            compute = self._unknown(size, f"'{argument.name}', which a kernel or a copy wrote, and which {_TOO_LARGE}")
        elif id(owner) in self._records:
            on_host = self._records[id(owner)].on_host
        self._writes.append(_Write(size, compute, kept_bytes))
        self._record(owner, on_host, self._writes[-1])
        self._kept_bytes += kept_bytes
        while len(self._writes) > MAX_KEPT_WRITES or self._kept_bytes > MAX_KEPT_BYTES:
            oldest = self._writes.popleft()
            self._kept_bytes -= oldest.kept_bytes
            if not isinstance(oldest.state, Contents):
                oldest.state = self._unknown(oldest.size, "what a launch wrote too many launches ago")

    def _record(self, owner: HostArray, on_host: np.ndarray | int | None, write: _Write | None) -> None:
        records, key = self._records, id(owner)
        records[key] = _Record(weakref.ref(owner, lambda _: records.pop(key, None)), on_host, write)


def _is_unplaced(argument: Argument) -> bool:
    """Whether it is a placeholder for a part of its owner. Such a view does not say which part."""
    owner = argument.owner
    if argument.array is not None:
        return False
    return not isinstance(owner, Placeholder) or DataType(owner.dtype).bytes(owner.size) != argument.size_bytes


def _owner_bytes(argument: Argument) -> np.ndarray:
    is_whole = argument.owner_bytes == argument.size_bytes
    return (argument if is_whole else to_argument(argument.name, argument.owner)).as_bytes()


def _copied(before: _Load, incoming: _Load, target: slice, source: slice) -> Contents:
    old, new = before(), incoming()
    if target.stop - target.start == old.size == new.size:
        return new._replace(gap_as_output=None)
    values, gaps = (old if old.gap_as_output is None else Contents(old.size, old.gap_as_output)).writable()
    values[target] = 0 if new.values is None else new.values[source]
    gaps[target] = new.gaps if isinstance(new.gaps, int) else new.gaps[source]
    return Contents(old.size, gaps, values)
