"""Whether bytes that were never written matter: the kernel is run again with other bytes in its fresh buffers.

That needs no rule for each instruction. It is the last resort, and is done on as few cores as will show it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from npusim.checks import races
from npusim.checks.hazards import has_errors
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.padding import UNDEFINED, first_escape
from npusim.checks.second_run import SecondRun
from npusim.checks.unwritten import Suspect, find_suspects, global_suspects, likeliest
from npusim.checks.writers import last_write
from npusim.errors import Finding, KernelError, Line
from npusim.isa.op import BLOCK_BYTES, Memory, Op
from npusim.isa.storage import GlobalMemory
from npusim.isa.sync import Core
from npusim.isa.traits import Trait
from npusim.trace.traces import Stretch, Trace

ALL_FILLS = [UNDEFINED, 0, UNDEFINED | 0x80]
_ADVICE = "Fill the buffer first, or work only on the elements that were copied in"


def explain_failure(second_run: SecondRun) -> list[Finding]:
    """After a fault: say so if the kernel would have got through with zeros in its fresh buffers."""
    try:
        with second_run.on(None, fill=0) as (record, _):
            for trace in record.traces:
                if suspects := _all_suspects(second_run, record, trace):
                    return [_decides(record, suspects, trace, "whether that fault happens", ())]
    except KernelError:
        pass
    return []


def _all_suspects(second_run: SecondRun, record: LaunchRecord, trace: Trace) -> list[Suspect]:
    return global_suspects(trace, second_run.unwritten_reads) + find_suspects(second_run.chip, record, trace)


def _unproven(second_run: SecondRun) -> tuple[dict[Trace, list[Suspect]], list[Core], list[int]]:
    """Return the suspects that no proof clears, the cores to run again, and the bytes to fill their buffers with."""
    chip, record = second_run.chip, second_run.record
    known: dict[Trace | Stretch, list[Suspect]] = {}
    suspects: dict[Trace, list[Suspect]] = {}
    chosen: list[Core] = []
    # The first fill is NaN or -1, which a maximum or a comparison can hide. This one is huge and positive.
    fills = [UNDEFINED]
    for trace in record.traces:
        # One core stands for all that run the same ops, unless their data has a say in what moves where.
        data_dependent = any(Trait.DATA_DEPENDENT in op.traits for op in trace.body.counts)
        key = trace if len(trace.scalar_addresses) else trace.body
        if outside := global_suspects(trace, second_run.unwritten_reads):  # the proof takes global memory as written
            suspects[trace] = outside
            chosen += trace.cores
            fills = ALL_FILLS
            continue
        if key in known and not data_dependent:
            continue
        if key not in known:
            some = find_suspects(chip, record, trace)
            escape = first_escape(chip, trace.body, record.scalar_series(trace)) if some else None
            known[key] = some if escape else []
            if escape and Trait.TESTS_VALUES in escape.traits:  # they may ask for zero, or for a sign
                fills = ALL_FILLS
        if known[key]:
            suspects[trace] = known[key]
            chosen += trace.cores if data_dependent else trace.cores[:1]
    return suspects, chosen, fills


def find_uninitialized(second_run: SecondRun) -> list[Finding]:
    suspects, chosen, fills = _unproven(second_run)
    if not suspects:
        return []
    found: list[Finding] = []
    # Garbage that stays in newly allocated memory is followed into later launches, so all of it has to be found.
    witnesses = None if second_run.gm.unwritten else second_run.with_partners(chosen)
    comparison = FillComparison(second_run, suspects)
    for fill in fills:
        found = comparison.findings(witnesses, fill) or found
        if has_errors(found):
            return comparison.findings(None, fill) if witnesses else found
    comparison.mark_garbage_unwritten()
    return found


class FillComparison:
    def __init__(self, second_run: SecondRun, suspects: dict[Trace, list[Suspect]]) -> None:
        self.second_run, self.record, self.gm, self.suspects = second_run, second_run.record, second_run.gm, suspects
        self.garbage: list[tuple[int, np.ndarray]] = []  # the bytes of each array that depend on a fill
        self.traces = {core: trace for trace in self.record.traces for core in trace.cores}

    def findings(self, cores: set[Core] | None, fill: int) -> list[Finding]:
        try:
            with self.second_run.on(cores, fill) as (second, first):
                for trace in second.traces:
                    if finding := self._first_difference(second, trace):
                        return [finding]
                return list(self._leaks(first, [series for series in second.global_series if series.access.write]))
        except KernelError as error:
            trace, suspects = next(iter(self.suspects.items()))
            return [
                _decides(self.record, suspects, trace, "whether the kernel faults or ends", error.findings[-1].lines)
            ]

    def mark_garbage_unwritten(self) -> None:
        for index, garbage in self.garbage:
            if index in self.gm.unwritten:
                self.gm.unwritten[index] |= garbage

    def _first_difference(self, second: LaunchRecord, trace: Trace) -> Finding | None:
        for lane, core in enumerate(trace.cores):
            before = self.traces[core]
            if before.body is not trace.body:
                ops = [self.record.listing(before.body).sequence, second.listing(trace.body).sequence]
                parting = next(((a, b) for a, b in zip(*ops) if a is not b), None)
                if parting:
                    lines = tuple(op.line for op in parting if Trait.BOOKKEEPING not in op.traits)
                    return _decides(self.record, self._suspects_of(before), before, "a branch, a loop or a size", lines)
            column = before.cores.index(core)
            for old, new in zip(self.record.series_of(before), second.series_of(trace)):
                if (old.addresses[:, column] != new.addresses[:, lane]).any():
                    return _decides(
                        self.record, self._suspects_of(before), before, f"the address of {old.op.name}", (old.op.line,)
                    )
        return None

    def _suspects_of(self, trace: Trace) -> list[Suspect]:
        """A trace without suspects of its own got the bytes from another core."""
        return _all_suspects(self.second_run, self.record, trace) or [
            s for some in self.suspects.values() for s in some
        ]

    def _leaks(self, first: GlobalMemory, writes: Sequence[AccessSeries]) -> Iterator[Finding]:
        for index in dict.fromkeys(series.access.base for series in writes):
            array, mine = self.record.arrays[index], [series for series in writes if series.access.base == index]
            if array.scratch or _agree(first, self.gm, mine):
                continue
            self.garbage.append((index, _differences(first, self.gm, mine, array.itemsize)))
            if array.padding == "any":
                continue
            final = self._not_read_back(mine)
            if not _agree(first, self.gm, final):
                yield self._report_leak(first, final)
            elif array.padding == "none":
                yield self._report_leak(first, mine, read_back=True)

    def _not_read_back(self, writes: Sequence[AccessSeries]) -> list[AccessSeries]:
        """Leave out each execution that the launch reads again, since a workspace may carry padding."""
        record = self.record
        read_back = list(races.events_read_back(record, record.arrays[writes[0].access.base].owner))
        if not read_back:
            return list(writes)
        kept = []
        for series in writes:
            rows = ~np.isin(record.order.first_event(series.trace.cores[0]) + series.positions, read_back)
            if rows.any():
                kept.append(series._replace(positions=series.positions[rows], addresses=series.addresses[rows]))
        return kept

    def _report_leak(self, first: GlobalMemory, writes: Sequence[AccessSeries], read_back: bool = False) -> Finding:
        array = self.record.arrays[writes[0].access.base]
        garbage = _differences(first, self.gm, writes, array.itemsize)
        count, byte = np.count_nonzero(garbage) // array.itemsize, int(garbage.argmax())
        only_tails = not _clear_block_tails(garbage, writes).any()
        byte = byte if only_tails else int(garbage.argmax())
        write = last_write(self.record, array.owner, array.offset + byte)
        assert write
        sink, trace = write.series.op, write.series.trace
        ops = [op for other in dict.fromkeys((trace, *self.suspects)) for op in other.body.counts]
        suspect = likeliest(self._suspects_of(trace), ops, [sink])
        unit = "byte" if array.padding == "unknown" and array.itemsize == 1 else "element"  # ACL's blocks have no type
        extent = "" if only_tails else f" in {count:,} {unit}s"
        message = (
            f"{_describe(self.record, suspect)}, and through {sink.name} ({sink.line}) they reach '{array.name}'"
            f"{extent}, starting at {unit} {byte // array.itemsize}. "
        )
        lines = tuple(dict.fromkeys((suspect.op.line, sink.line)))
        if only_tails:
            advice = f"They only fill up the last 32-byte block of a copy; ignore those {unit}s"
            return Finding("uninitialized", message + advice, lines, "warning")
        if read_back:
            advice = "The kernel reads them back, so this may be a workspace; if so, get it from device.workspace"
            return Finding("uninitialized", message + advice, lines, "warning")
        if array.padding == "unknown":
            return Finding("uninitialized", f"{message}{_ADVICE}, unless those bytes are padding", lines, "warning")
        return Finding("uninitialized", message + _ADVICE, lines)


def _agree(one: GlobalMemory, other: GlobalMemory, writes: Sequence[AccessSeries]) -> bool:
    places = ((series.access, series.addresses.ravel()) for series in writes)
    return all(np.array_equal(one.read(*place), other.read(*place)) for place in places)


def _as_memory(marks: np.ndarray, writes: Sequence[AccessSeries]) -> GlobalMemory:
    memory = GlobalMemory([marks] * (writes[0].access.base + 1))
    memory.overrun_fill = 0
    return memory


def _differences(one: GlobalMemory, other: GlobalMemory, writes: Sequence[AccessSeries], itemsize: int) -> np.ndarray:
    """Mark every byte of the elements that the writes left different."""
    marks = np.zeros_like(one.arrays[writes[0].access.base])
    memory = _as_memory(marks, writes)
    for series in writes:
        place = series.access, series.addresses.ravel()
        memory.write(*place, one.read(*place) != other.read(*place))
    return (marks.view(f"u{itemsize}") != 0).repeat(itemsize).view(np.uint8)


def _clear_block_tails(marks: np.ndarray, writes: Sequence[AccessSeries]) -> np.ndarray:
    """data_copy moves whole blocks, so a result that ends within one has to take the rest of it along."""
    memory = _as_memory(marks, writes)
    for series in (series for series in writes if Trait.WHOLE_BLOCKS in series.op.traits):
        place = series.access, series.addresses.ravel()
        bursts = memory.read(*place)
        last = bursts[..., -BLOCK_BYTES:]
        last[(last[..., 0] == 0) & (last[..., 1:] >= last[..., :-1]).all(axis=-1)] = 0
        memory.write(*place, bursts)
    return marks


def _describe(record: LaunchRecord, suspect: Suspect) -> str:
    if suspect.access.memory is Memory.GM:
        verb, name = "updates" if suspect.access.write else "reads", record.arrays[suspect.access.base].name
        where = f"that were never written, or that lie outside the array, from byte {suspect.byte} of '{name}' on"
        return f"{suspect.op.name} ({suspect.op.line}) {verb} bytes {where}"
    op, place = suspect.op, f"from {suspect.access.memory} byte {suspect.byte} on"
    if suspect.access.write:
        return f"{op.name} ({op.line}) pads its rows with bytes that have no value unless is_pad is set, {place}"
    return f"{op.name} ({op.line}) reads bytes that were never written, {place}"


def _decides(
    record: LaunchRecord, suspects: Sequence[Suspect], trace: Trace, what: str, lines: Sequence[Line]
) -> Finding:
    ops: list[Op] = list(trace.body.counts)
    suspect = likeliest(suspects, ops, [op for op in ops if Trait.DATA_DEPENDENT in op.traits])
    message = f"{_describe(record, suspect)}, and they decide {what}. {_ADVICE}"
    return Finding("uninitialized", message, tuple(dict.fromkeys((suspect.op.line, *lines))))
