"""Runs the flag and race checks on a launch, and puts what they find into words."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from npusim.checks import flags, races
from npusim.checks.data_cache import whole_lines_written
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.order import Deadlocked, HappensBefore
from npusim.checks.overlaps import Footprints, describe_bytes, shared_bytes
from npusim.checks.polled_order import PolledOrder
from npusim.checks.polling import find_waits
from npusim.checks.races import Race, RacingAccess
from npusim.checks.refills import is_refill
from npusim.checks.second_run import SecondRun
from npusim.errors import Finding, Line
from npusim.isa.autosync import Policy
from npusim.isa.op import Memory, Op, Pipe
from npusim.trace.traces import Stretch, Trace

MAX_FINDINGS = 10
# An op's latest execution is the least ordered one, so two periods of a repeat show all its races.
PERIODS = 2
_SHARED_LINE = (
    "set_value writes back a whole line of the data cache, which can undo another core's values in it; give each "
    "core lines of its own, or copy the values out from UB"
)

_UNTIMED_WAIT = (
    "this loop polls global memory until another core writes it. That orders the two cores, but the time leaves the "
    "wait out; ib_wait and cross_core_wait_flag are timed"
)
_FLUSH = "data_cache_clean_and_invalid"


def find_hazards(
    record: LaunchRecord, policy: Policy, with_races: bool, second_run: SecondRun | None = None
) -> list[Finding]:
    """Return one finding for each kind of fault and set of lines. Raise Deadlocked if the kernel deadlocks."""
    found: dict[tuple[str, str, frozenset[Line]], Finding] = {}
    for finding in _findings(record, policy, with_races, second_run):
        found.setdefault((finding.kind, finding.severity, frozenset(finding.lines)), finding)
    return sorted(found.values(), key=lambda finding: (finding.severity, finding.kind != "race"))[:MAX_FINDINGS]


def has_errors(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def _findings(
    record: LaunchRecord, policy: Policy, with_races: bool, second_run: SecondRun | None
) -> Iterator[Finding]:
    misused = {body: list(flags.local_flags(body, record.listing(body, PERIODS))) for body in record.bodies}
    for findings in misused.values():
        yield from findings
    if with_races:
        yield from _buffer_races(record, policy, {body for body, findings in misused.items() if findings}, second_run)
        yield from _global_races(record, second_run)
        if any(body.cross_core for body in record.bodies):
            yield from flags.cross_core_counters(record)


def _buffer_races(
    record: LaunchRecord, policy: Policy, misusing_flags: set[Stretch], second_run: SecondRun | None
) -> Iterator[Finding]:
    @functools.cache
    def looks_racy(body: Stretch) -> bool:
        """Short repeats and no cross-core flags give less order than there is, so this misses nothing."""
        core, listing = record.traces[0].cores[0], record.listing(body, PERIODS)
        try:
            return any(races.local_races(HappensBefore({core: listing}, cross_core=False), [core], listing))
        except Deadlocked:
            return True

    for trace in record.traces:
        # Auto-sync orders the scalar unit against every pipe that reaches UB.
        scalars = [] if (Pipe.V, Pipe.S) in policy.pairs else record.scalar_series(trace)
        if scalars or trace.body in misusing_flags or looks_racy(trace.body):
            yield from _judged_races(record, trace, scalars, second_run)


def _judged_races(
    record: LaunchRecord, trace: Trace, scalars: Sequence[AccessSeries], second_run: SecondRun | None,
    refills: frozenset[Op] = frozenset(),
) -> Iterator[Finding]:  # fmt: skip
    """A search pairs a read only with the next write. So it is made again without the writes that change nothing."""
    listing, harmless = record.listing(trace.body), set[Op]()
    for race in races.local_races(record.order, trace.cores, listing, scalars, refills):
        if _is_hidden_write(race.first) and race.second.op.pipe is Pipe.V:  # the library has a barrier
            continue
        finding, write = _report(record, race), race.second.op
        if _is_never_read(trace, race):
            finding = _as_warning(finding, "The kernel never reads that memory")
        elif second_run and is_refill(second_run, trace, race):
            finding = _as_warning(finding, "It fills them with the value that they have")
            harmless.update(op for op in listing.ops if (op.line, op.name) == (write.line, write.name))
        yield finding
    if harmless:
        yield from _judged_races(record, trace, scalars, second_run, refills | harmless)


def _is_hidden_write(side: RacingAccess) -> bool:
    return side.access.write and side.access in side.op.strays


def _is_never_read(trace: Trace, race: Race) -> bool:
    """Whether the kernel never reads the memory of a race, as in a benchmark of copies."""
    accesses = (access for op in trace.body.counts for access in (*op.accesses, op.moving) if access)
    return all(access.write for access in accesses if access.memory is race.first.access.memory)


def _as_warning(finding: Finding, reason: str) -> Finding:
    return dataclasses.replace(
        finding, message=f"{finding.message}. {reason}, so the result stands", severity="warning"
    )


def _global_races(record: LaunchRecord, second_run: SecondRun | None) -> Iterator[Finding]:
    @functools.cache
    def harmless(array: int, lines: frozenset[Line], atomics: frozenset[str | None]) -> str | None:
        """Say why the order of two writes does not matter, if the run shows that."""
        if second_run and atomics == {None} and second_run.repeats_its_values(array, lines):
            return "Both write the same values here"
        if second_run and atomics == {None, "add"} and second_run.adds_only_zeros(array, lines):
            return "The atomic one adds only zeros here"
        return None

    def judged(race: Race, finding: Finding) -> Finding:
        first, second = race.first, race.second
        if not (first.access.write and second.access.write and first.access.base == second.access.base):
            return finding
        lines, atomics = frozenset((first.op.line, second.op.line)), frozenset((first.op.atomic, second.op.atomic))
        reason = harmless(first.access.base, lines, atomics)
        return _as_warning(finding, reason) if reason else finding

    found = list(races.global_races(record, record.global_series))
    waits = find_waits(record, second_run) if found and second_run else []
    for lines in {wait.lines[0]._replace(caller=None): wait.lines for wait in waits}.values():
        yield Finding("unsupported", _UNTIMED_WAIT, lines, "warning")
    polled = PolledOrder(record.order, waits) if waits else None
    for race in races.global_races(record, record.global_series, polled) if polled else found:
        yield judged(race, _report(record, race))
    for race in races.global_races(record, whole_lines_written(record), polled):
        finding = _report(record, race, _SHARED_LINE)
        yield judged(race, finding) if _all_cores_write_alike(record, race.first.access.base) else finding


def _all_cores_write_alike(record: LaunchRecord, array: int) -> bool:
    """Whether every core that sets any element of an array sets the same ones, so that no line can undo another."""
    writes = [s for s in record.global_series if s.access.base == array and s.op.pipe is Pipe.S and s.access.write]
    one_block_each = not any(record.waves(s.trace, s.positions).any() for s in writes)
    alike = all((s.addresses == s.addresses[:, :1]).all() for s in writes)
    return one_block_each and alike and len({s.trace.body for s in writes}) == 1


def _describe_overlap(record: LaunchRecord, first: RacingAccess, second: RacingAccess) -> str:
    if first.access.memory is Memory.GM:
        array, alias = record.arrays[first.access.base], record.arrays[second.access.base]
        shift = alias.offset - array.offset
        place = f"'{array.name}'" + ("" if alias.name == array.name else f", which '{alias.name}' overlaps")
    else:
        shift, place = 0, first.access.memory
    starts = np.array([first.start]), np.array([second.start + shift])
    shared = shared_bytes(Footprints(first.access, starts[0]), Footprints(second.access, starts[1]))
    return f"{describe_bytes(*shared)} of {place}"


def _report(record: LaunchRecord, race: Race, remedy: str = "") -> Finding:
    first, second = race.first, race.second
    where, lines = _describe_overlap(record, first, second), tuple(dict.fromkeys((first.op.line, second.op.line)))

    def actor(side: RacingAccess) -> str:
        core = "" if first.core == second.core else f" of {record.core_name(side.core)}"
        if first.wave != second.wave:
            peers = sorted(core for trace in record.traces for core in trace.cores if core.kind is side.core.kind)
            core = f" of block {side.wave * len(peers) + peers.index(side.core)}"
        return f"{side.op.name} ({side.op.line}, pipe {side.op.pipe.name}{core})"

    if race.inverted:
        message = (
            f"flags make {actor(second)} run before {actor(first)} on {where}, but npusim computes values in "
            "program order; write the two in the order in which they run"
        )
        return Finding("unsupported", message, lines)
    earlier, later = ("write" if side.access.write else "read" for side in (first, second))
    clash = f"{actor(second)} can {later} them before {actor(first)} has {earlier.replace('write', 'written')} them"
    return Finding("race", f"{later} after {earlier} on {where}: {clash}. {remedy or _remedy(first, second)}", lines)


def _remedy(first: RacingAccess, second: RacingAccess) -> str:
    source, target = first.op.pipe, second.op.pipe
    if first.wave != second.wave:
        return "Blocks run in any order, on any core; give each its own bytes, or use fewer blocks and a loop"
    if _is_hidden_write(first) or _is_hidden_write(second):
        return "The library keeps those bytes of UB for itself; give init_buffer less"
    if first.op.atomic and second.op.atomic:
        return f"An atomic {first.op.atomic} and an atomic {second.op.atomic} give another result in the other order"
    if first.unflushed:
        then = ", then synchronise the cores" if first.core != second.core else ""
        return f"A scalar write stays in its core's data cache until a flush of its line; call {_FLUSH} after it{then}"
    if second.stale:
        return f"Its core's data cache holds their line from an earlier access; call {_FLUSH} just before it"
    if first.core != second.core:
        options = "Give each core its own bytes" + (
            ", use atomics" if first.access.write == second.access.write else ""
        )
        pipe = "" if source is Pipe.S else f" on PIPE_{source.name}"
        return f"{options}, or order the cores with sync_all or with cross_core_set_flag{pipe} and its wait"
    if source is target:
        reason = {
            Pipe.V: "Auto-sync is off, and vector instructions overlap",
            Pipe.M: "An mmad of fewer than 10 fractals overlaps the next",
        }.get(source, "Copies in one pipe can finish out of order")
        return f"{reason}; put pipe_barrier(PIPE_{source.name}) between them"
    reason = "Auto-sync is off; put" if Pipe.S in (source, target) and first.access.memory is Memory.UB else "Put"
    return f"{reason} set_flag and wait_flag of {source.name}_{target.name} between them"
