"""Whether bytes that were never written matter: the kernel is run again with other bytes in its fresh buffers.

That needs no rule for each instruction. It is done only if such bytes are read, and on as few cores as will show it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from npusim.checks import races
from npusim.checks.listing import Moves, Record
from npusim.checks.unwritten import Suspect, find_suspects, likeliest
from npusim.checks.writers import last_write
from npusim.errors import Finding, KernelError
from npusim.isa.op import BLOCK_BYTES, SIGNAL, Op
from npusim.isa.storage import GlobalMemory
from npusim.isa.sync import EVERY_CORE, SAME_KIND, Core
from npusim.program.trace import Trace
from npusim.program.tracer import MAX_STEPPED_OPS, Group, Tracer

# The first run's bytes are NaN or -1. These are huge and positive, so that max and compare, which can hide those, differ.
OTHER_FILL = 0x7B
_SPARE_STEPS = 2**14  # before a second run that the fill has sent into a long loop is stopped
_DATA_STEERED = ("get_value", "gather", "gatherb", "gather_mask", "select", "scatter")
_ADVICE = "Fill the buffer first, or work only on the elements that were copied in"


class _Retracer(Tracer):
    """Traces a launch again. It shares the first run's ops, so that equal traces are the same objects."""

    def __init__(self, first: Tracer, fill: int, steps: int) -> None:
        super().__init__(first.program, first.chip, first.arrays, first.gm, first.decoder.auto_sync, poison=fill)
        self.decoder, self.stretches = first.decoder, first.stretches
        self._stepped = MAX_STEPPED_OPS - steps

    def _charge_cache_misses(self, *_: Any) -> None:
        """The first run has charged them."""


class SecondRun:
    def __init__(self, tracer: Tracer, groups: Sequence[Group], scalars: Sequence[Any], record: Record) -> None:
        assert tracer.gm is not None
        self.tracer, self.gm, self.groups, self.scalars, self.record = tracer, tracer.gm, groups, scalars, record
        self.traces = {core: trace for trace in record.traces for core in trace.cores}

    def explain_failure(self) -> list[Finding]:
        """After a fault: say so if the kernel would have got through with zeros in its fresh buffers."""
        self.gm.roll_back()
        try:
            traces = _Retracer(self.tracer, 0, 4 * _SPARE_STEPS).trace(self.groups, self.scalars)
        except KernelError:
            return []
        record = self.record.with_traces(traces)
        for trace in traces:
            if suspects := find_suspects(self.tracer.chip, record, trace):
                return [_steering(suspects, trace, "the fault above", ())]
        return []

    def findings(self) -> list[Finding]:
        self.suspects, known = {}, {}  # type: ignore[var-annotated]
        for trace in self.record.traces:
            key = trace if len(trace.scalar_addresses) else trace.body
            if key not in known:
                known[key] = find_suspects(self.tracer.chip, self.record, trace)
                if known[key]:
                    self.suspects[trace] = known[key]
        if not self.suspects:
            return []
        witnesses = self._witnesses()
        found = self._compare(witnesses)
        # Only a run of all cores gives the whole damage.
        return self._compare(set(self.traces)) if found and len(witnesses) < len(self.traces) else found

    def _witnesses(self) -> set[Core]:
        """Return a core for each suspect trace, or all if their data steers them, with those that they depend on."""
        chosen = set()
        for trace in self.suspects:
            steered = any(op.name in _DATA_STEERED for op in trace.body.counts)
            chosen.update(trace.cores if steered else trace.cores[:1])
        modes = {flag.mode for trace in self.record.traces for kind, flag in trace.body.cross_core if kind == SIGNAL}
        if modes & {SAME_KIND, EVERY_CORE} or any(moves.atomic for moves in self.record.global_moves):
            return set(self.traces)
        units = {core.unit for core in chosen} if modes else set()
        return chosen | {core for core in self.traces if core.unit in units}

    @contextmanager
    def _from_the_start(self) -> Iterator[GlobalMemory]:
        """Put global memory back for the length of the block, and lend it what the first run left there."""
        results = {index: self.gm.arrays[index].copy() for index in self.gm.originals}
        self.gm.roll_back()
        yield GlobalMemory([results.get(index, array) for index, array in enumerate(self.gm.arrays)])
        for index, result in results.items():
            self.gm.arrays[index][:] = result

    def _compare(self, cores: set[Core]) -> list[Finding]:
        groups = []
        for group in self.groups:
            if lanes := [lane for lane, core in enumerate(group.cores) if core in cores]:
                placement = {name: v[lanes] if isinstance(v, np.ndarray) else v for name, v in group.placement.items()}
                groups.append(Group([group.cores[lane] for lane in lanes], placement))
        # An op is counted once for each loop around it at most, and decoding has been done.
        steps = sum(trace.body.size for trace in self.record.traces) * 4 + _SPARE_STEPS
        with self._from_the_start() as first:
            try:
                traces = _Retracer(self.tracer, OTHER_FILL, steps).trace(groups, self.scalars)
            except KernelError as error:
                trace, suspects = next(iter(self.suspects.items()))
                return [_steering(suspects, trace, "whether the kernel faults or ends", error.findings[-1].lines)]
            second = self.record.with_traces(traces)
            for trace in traces:
                if steered := self._first_difference(second, trace):
                    return [steered]
            writes = [moves for moves in second.global_moves if moves.access.write]
            return list(self._leaks(first, writes))

    def _first_difference(self, second: Record, trace: Trace) -> Finding | None:
        for lane, core in enumerate(trace.cores):
            before = self.traces[core]
            if before.body is not trace.body:
                ops = [self.record.listing(before.body).sequence, second.listing(trace.body).sequence]
                parting = next(((a, b) for a, b in zip(*ops) if a is not b), None)
                if parting:
                    lines = tuple(op.line for op in parting if op.name != "scalar")
                    return _steering(self._suspects_of(before), before, "a branch, a loop or a size", lines)
            column = before.cores.index(core)
            for old, new in zip(self.record.moves_of(before), second.moves_of(trace)):
                if (old.addresses[:, column] != new.addresses[:, lane]).any():
                    return _steering(self._suspects_of(before), before, f"the address of {old.op.name}", (old.op.line,))
        return None

    def _suspects_of(self, trace: Trace) -> list[Suspect]:
        """A trace without suspects of its own got the bytes from another core."""
        return find_suspects(self.tracer.chip, self.record, trace) or [
            s for some in self.suspects.values() for s in some
        ]

    def _leaks(self, first: GlobalMemory, writes: Sequence[Moves]) -> Iterator[Finding]:
        for index in dict.fromkeys(moves.access.base for moves in writes):
            array, mine = self.record.arrays[index], [moves for moves in writes if moves.access.base == index]
            if array.scratch or _agree(first, self.gm, mine) or races.is_read_back(self.record, array.owner):
                continue
            garbage = _differences(first, self.gm, mine, array.itemsize)
            count, byte = np.count_nonzero(garbage) // array.itemsize, int(garbage.argmax())
            only_tails = not _clear_block_tails(garbage, mine).any()
            byte = byte if only_tails else int(garbage.argmax())
            write = last_write(self.record, array.owner, array.offset + byte)
            assert write
            sink, trace = write.moves.op, write.moves.trace
            ops = [op for other in dict.fromkeys((trace, *self.suspects)) for op in other.body.counts]
            suspect = likeliest(self._suspects_of(trace), ops, [sink])
            message = (
                f"{_describe(suspect)}, and they reach {count:,} elements of '{array.name}', first element "
                f"{byte // array.itemsize}, through {sink.name} ({sink.line}). "
            ) + ("They only fill up the last 32-byte block of a copy; ignore those elements" if only_tails else _ADVICE)
            lines = tuple(dict.fromkeys((suspect.op.line, sink.line)))
            yield Finding("uninitialized", message, lines, "warning" if only_tails else "error")


def _agree(one: GlobalMemory, other: GlobalMemory, writes: Sequence[Moves]) -> bool:
    places = ((moves.access, moves.addresses.ravel()) for moves in writes)
    return all(np.array_equal(one.read(*place), other.read(*place)) for place in places)


def _as_memory(marks: np.ndarray, writes: Sequence[Moves]) -> GlobalMemory:
    return GlobalMemory([marks] * (writes[0].access.base + 1))


def _differences(one: GlobalMemory, other: GlobalMemory, writes: Sequence[Moves], itemsize: int) -> np.ndarray:
    """Mark every byte of the elements that the writes left different."""
    marks = np.zeros_like(one.arrays[writes[0].access.base])
    memory = _as_memory(marks, writes)
    for moves in writes:
        place = moves.access, moves.addresses.ravel()
        memory.write(*place, one.read(*place) != other.read(*place))
    return (marks.view(f"u{itemsize}") != 0).repeat(itemsize).view(np.uint8)


def _clear_block_tails(marks: np.ndarray, writes: Sequence[Moves]) -> np.ndarray:
    """data_copy moves whole blocks, so a result that ends within one has to take the rest of it along."""
    memory = _as_memory(marks, writes)
    for moves in (moves for moves in writes if moves.op.name == "data_copy"):
        place = moves.access, moves.addresses.ravel()
        bursts = memory.read(*place)
        last = bursts[..., -BLOCK_BYTES:]
        last[(last[..., 0] == 0) & (last[..., 1:] >= last[..., :-1]).all(axis=-1)] = 0
        memory.write(*place, bursts)
    return marks


def _describe(suspect: Suspect) -> str:
    op, place = suspect.op, f"from {suspect.access.memory} byte {suspect.byte} on"
    if suspect.access.write:
        return f"{op.name} ({op.line}) pads its rows with bytes that have no value unless is_pad is set, {place}"
    return f"{op.name} ({op.line}) reads bytes that were never written, {place}"


def _steering(suspects: Sequence[Suspect], trace: Trace, what: str, lines: Sequence[Any]) -> Finding:
    ops: list[Op] = list(trace.body.counts)
    suspect = likeliest(suspects, ops, [op for op in ops if op.name in _DATA_STEERED])
    message = f"{_describe(suspect)}, and they decide {what}. {_ADVICE}"
    return Finding("uninitialized", message, tuple(dict.fromkeys((suspect.op.line, *lines))))
