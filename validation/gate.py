"""The accuracy gate: no group of measurements may be predicted worse than recorded_errors.json says."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean

from npusim.files import replacing
from npusim.hardware import load_chip
from npusim.replay.profile import Entry, read_profile
from npusim.replay.simulate import simulate
from validation.cases import Case, compare

_RECORD = Path(__file__).with_name("recorded_errors.json")
# A group's mean error may grow by a twentieth, and by a fifth of a percentage point on top of that.
_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 0.05, 0.002
_SEED = 1
_ROWS_PER_FAMILY = 40


def tiling_errors(cases: Iterable[Case], hw: Mapping[str, float] | None = None) -> dict[str, float]:
    """Return the mean error of each group. A slow case is a group alone, so the others can be gated without it."""
    errors = defaultdict(list)
    for case in cases:
        found = compare(case, hw)
        if case.slow:
            errors[f"case {case.label}"].append(found.error)
        else:
            errors[f"trust {case.trust}"].append(found.error)
            errors[f"series {case.series}"].append(found.error)
            errors["busy pipes"] += found.pipe_errors.values()
    return {group: fmean(map(abs, found)) for group, found in errors.items() if found}


def operator_errors(folder: Path, hw: Mapping[str, float] | None = None) -> dict[str, float]:
    """Return the mean error of a sample of each family in operators.csv. Held-out rows stay unseen."""
    families = defaultdict(list)
    for entry in read_profile(folder / "operators.csv"):
        if not entry.held_out:
            # The 310P has few rows, which the sample of a whole family could miss.
            families[f"family {entry.cells['Family']} on the {entry.cells['Chip'][:4]}"].append(entry)
    return {
        family: fmean(abs(_operator_error(entry, hw)) for entry in sorted(entries, key=_seeded_rank)[:_ROWS_PER_FAMILY])
        for family, entries in families.items()
    }


def _seeded_rank(entry: Entry) -> int:
    """A hash of the row, so that its place in the file does not decide whether it is drawn."""
    return zlib.crc32(",".join(entry.cells.values()).encode(), _SEED)


def _operator_error(entry: Entry, hw: Mapping[str, float] | None) -> float:
    assert entry.measured_us
    return simulate(entry.row, load_chip(entry.cells["Chip"], hw)).time_us / entry.measured_us - 1


def recorded_errors() -> dict[str, float]:
    return json.loads(_RECORD.read_text(encoding="utf-8"))


def record(errors: Mapping[str, float]) -> None:
    """Make these the errors to keep to. Groups that are not among them keep their record."""
    renewed = recorded_errors() | {group: round(error, 4) for group, error in errors.items()}
    with replacing(_RECORD) as scratch:
        scratch.write_text(json.dumps(renewed, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def regressions(errors: Mapping[str, float]) -> list[str]:
    """Describe each group whose error is past the margin, or has no record."""
    recorded, found = recorded_errors(), []
    for group, error in errors.items():
        if group not in recorded:
            found.append(f"{group}: no error is recorded; run `python -m validation gate --renew`")
        elif error > recorded[group] * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN:
            found.append(f"{group}: the mean error rose from {recorded[group]:.1%} to {error:.1%}")
    return found
