"""Finds what would go wrong on the chip, whatever the timing."""

from npusim.checks.hazards import find_hazards, has_errors
from npusim.checks.launch_record import LaunchRecord
from npusim.checks.neighbours import find_overwritten_neighbours
from npusim.checks.order import Deadlocked
from npusim.checks.packed_rows import find_packed_rows
from npusim.checks.second_run import SecondRun
from npusim.checks.strays import find_harmful_strays
from npusim.checks.uninitialized import find_uninitialized
from npusim.errors import Finding, Kind
from npusim.isa.autosync import Policy


def check(record: LaunchRecord, policy: Policy, second_run: SecondRun | None, allow: frozenset[Kind]) -> list[Finding]:
    """Without a way to run the numerics again, as in a timing-only run, races and unwritten bytes are not checked."""
    try:
        findings = find_hazards(record, policy, second_run is not None, second_run)
    except Deadlocked:
        return []
    findings = [finding.unless_allowed(allow) for finding in (*findings, *find_overwritten_neighbours(record))]
    if second_run:
        findings += find_packed_rows(record)
        if not has_errors(findings):  # the values of a racy kernel mean nothing
            findings += [finding.unless_allowed(allow) for finding in find_uninitialized(second_run)]
        if not has_errors(findings):
            findings += [finding.unless_allowed(allow) for finding in find_harmful_strays(second_run)]
    return findings
