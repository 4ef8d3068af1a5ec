"""Fitting a chip file to a profile of the user's own card."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import yaml

from npusim.errors import InputError, unknown_name
from npusim.files import replacing
from npusim.hardware import DEFAULT_CHIP, Chip, chip_names, load_chip
from npusim.hardware.documents import FORMAT_VERSION
from npusim.progress import Progress
from npusim.replay.batch import predict_all
from npusim.replay.fitting import Fit
from npusim.replay.profile import read_profile
from npusim.replay.replaying import check_destination
from npusim.replay.row import Row
from npusim.replay.simulate import Prediction
from npusim.replay.targets import Job, assign_chips

MIN_CASES = 3
_REACH = 4  # a figure moves by at most this factor
_PULL = 0.03  # towards the starting chip, for each row: figures that the rows say little about stay put
_QUICK_EFFORT = 10_000  # instructions stepped through, which take about a tenth of a second
_MAX_SCORED = 300  # distinct rows that are simulated before and after the fit


@dataclass(frozen=True)
class Calibration:
    """Errors are the mean over distinct rows, before and after the fit."""

    chip: Chip
    changes: dict[str, tuple[float, float]]  # each key's old and new value
    fit_rows: int
    held_out_rows: int
    fit_errors: tuple[float, float]
    held_out_errors: tuple[float, float]
    time_us: float  # of the fit and held-out rows together, on the new chip
    same_shapes: bool  # the rows left out are other runs of the fitted ones, so they show little


class _Case(NamedTuple):
    row: Row
    measured_us: float
    before: Prediction


def calibrate(
    profile: str | os.PathLike[str], chip: str | os.PathLike[str] | None = None, *,
    out: str | os.PathLike[str] | None = None, hw: Mapping[str, Any] | None = None, keys: Sequence[str] = (),
    cache: str = "model", rows: int = 48, rounds: int = 3, jobs: int | None = None, progress: bool | None = None,
) -> Calibration:  # fmt: skip
    """Fit `keys` of `chip`, by default all that its file marks as fitted, to at most `rows` distinct rows.

    Every third distinct row is never fitted. `hw` sets keys that are known, such as the clock.
    """
    if rows < 1 or rounds < 1:
        raise InputError(f"rows and rounds must be 1 or more, not {rows} and {rounds}")
    destination = check_destination(out, profile, chip) if out else None
    if destination and destination.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{destination}: a chip file's name ends in .yaml")
    name, base, measured = _read_times(profile, chip, hw, cache)
    start = _starting_values(base, keys)
    distinct = list(measured)[:: math.ceil(len(measured) / _MAX_SCORED)]
    found = zip(distinct, predict_all([Job(row, base, False) for row in distinct], jobs, progress, True))
    cases = [_Case(row, median(measured[row]), before) for row, before in found if before.status == "simulated"]
    repeats = len(cases) < MIN_CASES
    if repeats:  # too few to leave a shape out, so runs of the same shapes are left out
        cases = [_Case(row, us, before) for row, _, before in cases for us in measured[row][:_MAX_SCORED]]
    if len(cases) < MIN_CASES:
        raise InputError(f"{profile}: a fit needs {MIN_CASES} rows that can be simulated, not {len(cases)}")
    fitted = _choose([case for number, case in enumerate(cases) if number % 3 != 2], rows)

    def times(on: Chip, chosen: Sequence[_Case]) -> list[float]:
        return [p.time_us for p in predict_all([Job(case.row, on, False) for case in chosen], jobs, False, True)]

    with Progress("calibrate", rounds * (len(start) + 4), progress) as bar:

        def residuals(values: Mapping[str, float], numbers: Sequence[int]) -> list[list[float]]:
            chosen = [fitted[number] for number in numbers]
            bar.advance()
            return [[math.log(t / case.measured_us)] for t, case in zip(times(load_chip(base, values), chosen), chosen)]

        bounds = {key: _bounds(base, key, value) for key, value in start.items()}
        fit = Fit(residuals, len(fitted), start, bounds=bounds, pull=_PULL * len(fitted))
        for _ in range(rounds):
            if not fit.improve():
                break
    values = {key: float(f"{value:.4g}") for key, value in fit.values.items() if abs(value / start[key] - 1) > 1e-3}
    new_chip, held_out = load_chip(base, values), [case for case in cases if all(case is not other for other in fitted)]
    after = times(new_chip, fitted), times(new_chip, held_out)
    if destination:
        _write(destination, name, hw or {}, values, Path(profile).name)
    changes = {key: (start[key], value) for key, value in values.items()}
    errors = map(_errors, (fitted, held_out), after)
    total_us = sum(map(sum, after))
    return Calibration(new_chip, changes, len(fitted), len(held_out), next(errors), next(errors), total_us, repeats)


def _read_times(
    profile: str | os.PathLike[str], chip: Any, hw: Mapping[str, Any] | None, cache: str
) -> tuple[str, Chip, dict[Row, list[float]]]:
    """Return the starting chip's name or path, the chip, and the times of each distinct row."""
    entries = [entry for entry in read_profile(profile, cache) if entry.measured_us]
    if not entries:
        raise InputError(f"{profile}: no row has a time in 'Task Duration(us)' or 'Duration(us)' to fit to")
    if chip is None:
        named = {job.chip.name for job in assign_chips(profile, entries, None, None, None)}
        if len(named) > 1:
            raise InputError(f"{profile} has rows of {', '.join(sorted(named))}; choose one with --chip")
        chip = next((entry.row.chip for entry in entries if entry.row.chip), DEFAULT_CHIP)
    base, measured = load_chip(chip, hw), defaultdict(list)
    for entry, job in zip(entries, assign_chips(profile, entries, base, None, None)):
        if not job.moved:
            measured[job.row].append(entry.measured_us or 0)
    if not measured:
        raise InputError(
            f"{profile}: by its Chip or Block Dim, no row is from a {base.name}; name the card with --chip"
        )
    return os.fspath(chip), base, measured


def _starting_values(chip: Chip, keys: Sequence[str]) -> dict[str, float]:
    figures = dict(_figures(chip.model_dump(exclude={"provenance"}), ""))
    for key in keys:
        if key not in figures:
            raise InputError(unknown_name("key to fit", key, figures) + " It must be a real number above zero.")
    fitted = [key for key in figures if key in chip.provenance and chip.provenance[key].confidence == "fitted"]
    if not (keys or fitted):
        raise InputError(f"the file of the {chip.name} marks nothing as fitted; name what to fit with --key")
    return {key: figures[key] for key in keys or fitted}


def _figures(section: Mapping[str, Any], prefix: str) -> Any:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _figures(value, f"{prefix}{name}.")
        elif isinstance(value, float) and value > 0:
            yield prefix + name, value


def _bounds(chip: Chip, key: str, value: float) -> tuple[float, float]:
    """Return the furthest values within reach that a chip file may hold."""

    def furthest(factor: float) -> float:
        for power in (1, 0.5, 0.25, 0.125):
            try:
                load_chip(chip, {key: value * factor**power})
            except InputError:
                continue
            return float(value * factor**power)
        return value

    return furthest(1 / _REACH), furthest(_REACH)


def _choose(cases: Sequence[_Case], count: int) -> list[_Case]:
    """Take rows evenly from all operators and sizes. Slow ones to simulate are taken only for lack of others."""
    by_effort = sorted(cases, key=lambda case: case.before.effort)
    quick = max(count, sum(case.before.effort <= _QUICK_EFFORT for case in cases))
    ranked = sorted(by_effort[:quick], key=lambda case: (case.row.op_type, case.measured_us))
    count = min(count, len(ranked))
    return [ranked[(2 * place + 1) * len(ranked) // (2 * count)] for place in range(count)]


def _errors(cases: Sequence[_Case], after: Sequence[float]) -> tuple[float, float]:
    before = [case.before.time_us for case in cases]
    old, new = (fmean(abs(t / case.measured_us - 1) for t, case in zip(times, cases)) for times in (before, after))
    return old, new


def _write(path: Path, base: str, known: Mapping[str, Any], values: Mapping[str, float], source: str) -> None:
    name = load_chip(base).name
    if base.lower().endswith((".yaml", ".yml")) or name not in chip_names():
        name = os.path.relpath(Path(base).expanduser(), path.parent)
    document = {
        "format_version": FORMAT_VERSION,
        "extends": name,
        "description": f"Calibrated to {source}",
        "sources": {"profile": source},
        **known,
        **{key: {"value": value, "confidence": "fitted", "source": "profile"} for key, value in values.items()},
    }
    with replacing(path) as scratch:
        text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
        scratch.write_text(text, encoding="utf-8")
