"""Chooses the calls that a timing-only run executes: those on which a branch, a size or an address depends.

This backward slice starts with the scalar reads of global memory. Through registers it follows the program's text.
Through memory it follows the bytes that ops touch, which are known only while tracing. So when an executed op needs
bytes that a skipped one has written, the slice grows and the trace starts again.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from npusim.ir.liveness import Dependences
from npusim.ir.program import Call, Program, walk
from npusim.isa.op import TRANSFER, Access, Memory, Op, Tensor
from npusim.isa.traits import Trait
from npusim.trace.partial_memory import ArraySource


class SliceGrew(Exception):
    """The trace must start again."""


class Span(NamedTuple):
    """Bytes of a buffer or of an allocation, or a special register by its name."""

    space: str | int
    start: int = 0
    stop: int = 1

    def meets(self, other: "Span") -> bool:
        return self.space == other.space and self.start < other.stop and other.start < self.stop

    def without(self, other: "Span") -> list["Span"]:
        if not self.meets(other):
            return [self]
        parts = self._replace(stop=other.start), self._replace(start=other.stop)
        return [part for part in parts if part.start < part.stop]


class Footprint(NamedTuple):
    """What an op touches. The spans leave out global memory."""

    call: Call
    accesses: tuple[Access, ...]
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]
    replaces: tuple[Span, ...]  # the writes that leave none of the old bytes


class _Outline:
    """What the slices of all launches of a program start from."""

    def __init__(self, program: Program) -> None:
        statements = list(walk(program.body))
        calls = [statement for statement in statements if isinstance(statement, Call)]
        self.read_backs = [call for call in calls if call.read_back is not None]
        targets = (call.operands[0] for call in calls if call.operands and call.read_back is None)
        # An array's number, or what stands for one that is chosen at run time.
        self.outputs = {t.base for t in targets if isinstance(t, Tensor) and t.memory is Memory.GM}
        self.dependences = Dependences(statements if self.read_backs else ())
        live = self.dependences.behind(self.dependences.controls)
        self.first_calls = [call for call in self.read_backs if call.read_back in live and _is_global(call)]


_OUTLINES: weakref.WeakKeyDictionary[Program, _Outline] = weakref.WeakKeyDictionary()


class Slice:
    def __init__(self, program: Program, sources: Sequence[ArraySource], wanted: int | None) -> None:
        """If an array is `wanted`, the slice also has all that writes to it."""
        if program not in _OUTLINES:
            _OUTLINES[program] = _Outline(program)
        self._outline, self._sources = _OUTLINES[program], sources
        numbers = self._outline.outputs
        may_be_any = not all(isinstance(number, int) for number in numbers)
        self.outputs = {source.allocation for number, source in enumerate(sources) if may_be_any or number in numbers}
        self.calls: dict[int, Call] = {id(call): call for call in self._outline.first_calls}
        self.follows_stores = wanted is not None  # then cores also wait for one another
        self._wanted = [] if wanted is None else [Span(sources[wanted].allocation, 0, 2**63)]
        self._footprints: dict[Op, Footprint] = {}
        self.start_again()

    def start_again(self) -> None:
        self._skipped_writers: list[Op] = []
        self._suspects: dict[Span, tuple[int, bool]] = {}  # how many of those were looked at, and whether one meets it
        self._seen: set[Op] = set()
        self._loaded: dict[Op, Span] = {}
        self._stored: dict[Op, Span] = {}

    @property
    def follows_all_calls(self) -> bool:
        """Whether it must see the ops that it skips."""
        return self.follows_stores or not all(map(_is_global, self.calls.values()))

    @property
    def data_registers(self) -> frozenset[int]:
        return frozenset(register for call in self.calls.values() for register in call.data)

    def read_backs_behind(self, registers: Iterable[int]) -> list[Call]:
        behind = self._outline.dependences.behind(registers)
        return [call for call in self._outline.read_backs if call.read_back in behind]

    def include(self, calls: Iterable[Call]) -> None:
        """Add calls, and the reads on which their scalars depend. Raise SliceGrew if any is new."""
        size, pending = len(self.calls), list(calls)
        while new := {id(call): call for call in pending if id(call) not in self.calls}:
            self.calls |= new
            pending = self.read_backs_behind(r for c in new.values() for r in (*c.data, c.address) if r is not None)
        if len(self.calls) > size:
            raise SliceGrew

    def footprint(self, op: Op, call: Call) -> Footprint:
        """It is noted before the op first executes, since a gather then narrows its accesses to what it has met."""
        if op not in self._footprints:
            self._footprints[op] = _footprint(op, call)
        return self._footprints[op]

    def skip(self, op: Op, call: Call) -> None:
        if op not in self._seen:
            self._seen.add(op)
            if self.footprint(op, call).writes:
                self._skipped_writers.append(op)

    def need(self, spans: Sequence[Span], latest_ops: dict[Op, None]) -> None:
        """Include the skipped ops that were the last to write some of these bytes, and those that fed them."""
        if not any(map(self._is_suspect, spans)):
            return
        needed, found = list(spans), []
        for op in reversed(latest_ops):
            footprint = self._footprints[op]
            if any(write.meets(span) for write in footprint.writes for span in needed):
                for write in footprint.replaces:
                    needed = [part for span in needed for part in span.without(write)]
                if id(footprint.call) not in self.calls:
                    found.append(footprint.call)
                    needed += footprint.reads
                if not needed:
                    break
        self.include(found)

    def _is_suspect(self, span: Span) -> bool:
        looked_at, is_met = self._suspects.get(span, (0, False))
        if not is_met and looked_at < len(self._skipped_writers):
            writes = (write for op in self._skipped_writers[looked_at:] for write in self._footprints[op].writes)
            is_met = any(map(span.meets, writes))
            self._suspects[span] = len(self._skipped_writers), is_met
        return is_met

    def is_output(self, access: Access) -> bool:
        return self._sources[access.base].allocation in self.outputs

    def load(self, op: Op, access: Access, lowest: int, highest: int) -> None:
        """Note that an executed op reads from an output in global memory."""
        if not self.follows_stores:
            self.follows_stores = True
            raise SliceGrew
        span = self._loaded[op] = self._widened(self._loaded.get(op), access, lowest, highest)
        self.include(self._footprints[store].call for store, stored in self._stored.items() if span.meets(stored))

    def skip_store(self, op: Op, access: Access, lowest: int, highest: int) -> None:
        """Earlier loads count too, since periods that run ahead all load before any of them stores."""
        span = self._stored[op] = self._widened(self._stored.get(op), access, lowest, highest)
        if any(map(span.meets, (*self._wanted, *self._loaded.values()))):
            self.include([self._footprints[op].call])

    def _widened(self, before: Span | None, access: Access, lowest: int, highest: int) -> Span:
        allocation, offset, _ = self._sources[access.base]
        start, stop = offset + lowest, offset + highest + access.span
        if before:
            start, stop = min(start, before.start), max(stop, before.stop)
        return Span(allocation, start, stop)


def _is_global(call: Call) -> bool:
    """Whether a call only reads an element of global memory."""
    source = call.operands[0] if call.instruction.reads_back == "element" else None
    return isinstance(source, Tensor) and source.memory is Memory.GM


def _footprint(op: Op, call: Call) -> Footprint:
    accesses = tuple(access for access in (*op.accesses, op.moving) if access and access.burst)
    reads, writes, replaces = list(map(Span, op.uses)), list(map(Span, op.sets)), list(map(Span, op.sets))
    is_regular = not (Trait.DATA_DEPENDENT in op.traits or op.sets or (op.moving and op.kind != TRANSFER))
    for access in accesses:
        if access.memory is Memory.GM:
            continue
        moves = access is op.moving  # anywhere in its tensor
        start, stop = (access.base, access.end) if moves else (access.start, access.start + access.span)
        span = Span(access.memory, start, stop)
        (writes if access.write else reads).append(span)
        if access.write and is_regular and access.span == access.size_bytes:
            replaces.append(span)
    return Footprint(call, accesses, tuple(reads), tuple(writes), tuple(replaces))
