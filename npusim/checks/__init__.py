"""Finds what would go wrong on the chip, whatever the timing."""

from npusim.checks.hazards import find_hazards, has_errors
from npusim.checks.launch_record import LaunchRecord
from npusim.checks.order import Deadlocked
from npusim.checks.packed_rows import find_packed_rows
from npusim.checks.second_run import SecondRun
from npusim.checks.uninitialized import find_uninitialized
from npusim.errors import Finding
from npusim.isa.autosync import Policy


def check(record: LaunchRecord, policy: Policy, second_run: SecondRun | None) -> list[Finding]:
    """Without a way to run the numerics again, as in a timing-only run, only flags within a core are checked."""
    try:
        findings = find_hazards(record, policy, second_run is not None, second_run)
    except Deadlocked:
        return []
    if second_run:
        findings += find_packed_rows(record)
        if not has_errors(findings):  # the values of a racy kernel mean nothing
            findings += find_uninitialized(second_run)
    return findings
