"""Fitting a chip file to a profile of the user's own card."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import yaml

from npusim.errors import InputError, unknown_name
from npusim.files import replacing
from npusim.hardware import DEFAULT_CHIP, Chip, chip_names, load_chip
from npusim.hardware.documents import FORMAT_VERSION
from npusim.outputs import add_own_digest, check_file
from npusim.progress import Progress
from npusim.replay.batch import predict_all
from npusim.replay.fitting import STEPS_PER_ROUND, Fit, evenly_spaced, fittable_parameters
from npusim.replay.profile import read_profile
from npusim.replay.replaying import check_destination
from npusim.replay.row import Folders, Row
from npusim.replay.simulate import Prediction
from npusim.replay.targets import Job, assign_chips

MIN_ROWS = 3
_REACH = 4  # a parameter moves by at most this factor
_PULL = 0.03  # towards the starting chip, for each row: parameters that the rows say little about stay put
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


class _TimedRow(NamedTuple):
    row: Row
    measured_us: float
    before: Prediction


def calibrate(
    profile: str | os.PathLike[str], chip: str | os.PathLike[str] | None = None, *,
    out: str | os.PathLike[str] | None = None, hw: Mapping[str, object] | None = None, keys: Sequence[str] = (),
    cache: str = "model", rows: int = 48, rounds: int = 3, operators: Folders = (), jobs: int | None = None,
    progress: bool | None = None,
) -> Calibration:  # fmt: skip
    """Fit `keys` of `chip`, by default all that its file marks as fitted, to at most `rows` distinct rows.

    Every third distinct row is never fitted. `hw` sets keys that are known, such as the clock.
    `operators` is as for `replay`.
    """
    if rows < 1 or rounds < 1:
        raise InputError(f"rows and rounds must be 1 or more, not {rows} and {rounds}")
    destination = check_destination(out, "calibrated.yaml", profile, chip) if out else None
    if destination and destination.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{destination}: a chip file's name ends in .yaml")
    name, base, measured = _read_times(profile, chip, hw, cache, operators)
    start = _starting_values(base, keys)
    timed, same_shapes = _simulated_rows(base, measured, jobs, progress)
    if len(timed) < MIN_ROWS:
        raise InputError(f"{profile}: a fit needs {MIN_ROWS} rows that can be simulated, not {len(timed)}")
    fitted = _choose([row for number, row in enumerate(timed) if number % 3 != 2], rows)
    held_out = [row for row in timed if all(row is not other for other in fitted)]
    values = _fit(base, start, fitted, rounds, jobs, progress)
    new_chip = load_chip(base, values)
    fitted_us, held_out_us = _times_us(new_chip, fitted, jobs), _times_us(new_chip, held_out, jobs)
    if destination:
        _write(destination, name, hw or {}, values, Path(profile).name)
    return Calibration(
        chip=new_chip,
        changes={key: (start[key], value) for key, value in values.items()},
        fit_rows=len(fitted),
        held_out_rows=len(held_out),
        fit_errors=_errors(fitted, fitted_us),
        held_out_errors=_errors(held_out, held_out_us),
        time_us=sum(fitted_us) + sum(held_out_us),
        same_shapes=same_shapes,
    )


def _simulated_rows(
    chip: Chip, measured: Mapping[Row, list[float]], jobs: int | None, progress: bool | None
) -> tuple[list[_TimedRow], bool]:
    """Return the distinct rows that can be simulated, or if they are too few, all their runs; and whether they were."""
    distinct = list(measured)[:: math.ceil(len(measured) / _MAX_SCORED)]
    found = zip(distinct, predict_all([Job(row, chip, False) for row in distinct], jobs, progress, repeated=True))
    timed = [_TimedRow(row, median(measured[row]), before) for row, before in found if before.status == "simulated"]
    if len(timed) >= MIN_ROWS:
        return timed, False
    return [_TimedRow(row, us, before) for row, _, before in timed for us in measured[row][:_MAX_SCORED]], True


def _times_us(chip: Chip, rows: Sequence[_TimedRow], jobs: int | None) -> list[float]:
    work = [Job(timed.row, chip, False) for timed in rows]
    return [prediction.time_us for prediction in predict_all(work, jobs, progress=False, repeated=True)]


def _fit(
    chip: Chip, start: Mapping[str, float], rows: Sequence[_TimedRow], rounds: int, jobs: int | None,
    progress: bool | None,
) -> dict[str, float]:  # fmt: skip
    """Return the parameters that moved, with their new values."""
    with Progress("calibrate", rounds * (len(start) + STEPS_PER_ROUND), progress) as bar:

        def residuals(values: Mapping[str, float], numbers: Sequence[int]) -> list[list[float]]:
            chosen = [rows[number] for number in numbers]
            times_us = _times_us(load_chip(chip, values), chosen, jobs)
            bar.advance()
            return [[math.log(time_us / row.measured_us)] for time_us, row in zip(times_us, chosen)]

        bounds = {key: _bounds(chip, key, value) for key, value in start.items()}
        fit = Fit(residuals, len(rows), start, bounds=bounds, pull=_PULL * len(rows))
        for _ in range(rounds):
            if not fit.improve():
                break
    return {key: float(f"{value:.4g}") for key, value in fit.values.items() if abs(value / start[key] - 1) > 1e-3}


def _read_times(
    profile: str | os.PathLike[str], chip: str | os.PathLike[str] | None, hw: Mapping[str, object] | None, cache: str,
    operators: Folders,
) -> tuple[str, Chip, dict[Row, list[float]]]:  # fmt: skip
    """Return the starting chip's name or path, the chip, and the times of each distinct row."""
    entries = [entry for entry in read_profile(profile, cache, operators) if entry.measured_us]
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
    values = fittable_parameters(chip)
    for key in keys:
        if key not in values:
            raise InputError(unknown_name("key to fit", key, values) + " It must be a real number above zero.")
    fitted = [key for key in values if key in chip.provenance and chip.provenance[key].confidence == "fitted"]
    if not (keys or fitted):
        raise InputError(f"the file of the {chip.name} marks nothing as fitted; name what to fit with --key")
    return {key: values[key] for key in keys or fitted}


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


def _choose(rows: Sequence[_TimedRow], count: int) -> list[_TimedRow]:
    """Take rows evenly from all operators and sizes. Slow ones to simulate are taken only for lack of others."""
    by_effort = sorted(rows, key=lambda timed: timed.before.effort)
    quick = max(count, sum(timed.before.effort <= _QUICK_EFFORT for timed in rows))
    return evenly_spaced(sorted(by_effort[:quick], key=lambda timed: (timed.row.op_type, timed.measured_us)), count)


def _errors(rows: Sequence[_TimedRow], after_us: Sequence[float]) -> tuple[float, float]:
    before = fmean(abs(row.before.time_us / row.measured_us - 1) for row in rows)
    return before, fmean(abs(time_us / row.measured_us - 1) for time_us, row in zip(after_us, rows))


def _write(path: Path, base: str, known: Mapping[str, object], values: Mapping[str, float], source: str) -> None:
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
    check_file(path, "calibrated.yaml")  # again, since a fit takes long enough for an edit
    with replacing(path) as scratch:
        text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
        scratch.write_text(text, encoding="utf-8")
        add_own_digest(scratch)
