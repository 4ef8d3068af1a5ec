"""Fits the shipped chip files to a folder of measurements."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from npusim.errors import InputError
from npusim.files import replacing, shipped
from npusim.hardware import load_chip
from npusim.replay.fitting import Fit, evenly_spaced, fittable_parameters
from npusim.replay.profile import Entry, read_profile
from npusim.replay.simulate import simulate
from validation.cases import Case, Comparison, compare, read_cases

# The parameters of the joint fit by chip file, each with a round value that documents, other models or a first look at
# the measurements suggest. A parameter falls back on that where the measurements say nothing, as when its only series
# is left out.
PRIORS: dict[str, dict[str, float]] = {
    "910b3": {
        "launch.mixed_start_cycles": 1000, "sync.cross_core_cycles": 500,
        "paths.gm_to_ub.latency_cycles": 210, "paths.gm_to_ub.requests_in_flight": 64,
        "paths.gm_to_l1.latency_cycles": 190, "paths.ub_to_gm.latency_cycles": 200,
        "paths.l0c_to_gm.latency_cycles": 85, "paths.l0c_to_gm.request_cycles": 2.25,
        "dma.l1_write_stall_ratio": 0.3, "dma.l1_read_stall_ratio": 0.3,
        "l2.bandwidth_gb_s": 7000, "l2.read_latency_cycles": 170, "cores.vector_queue_entries": 32,
        "l2.same_line_cycles": 20, "l2.bank_busy_cycles": 30, "l2.queue_entries": 12,
        "dram.bandwidth_gb_s": 1600, "dram.latency_cycles": 240, "dram.write_latency_cycles": 107,
        "dram.channel_busy_cycles": 36, "dram.burst_overhead_bytes": 50, "dram.turnaround_cost_ratio": 0.4,
    },
    "910b4": {"l2.bandwidth_gb_s": 5000, "dram.bandwidth_gb_s": 800},
}  # fmt: skip
_BOUNDS = {"l1_read_stall_ratio": (0.01, 1)}
_TRUST_WEIGHTS = {"A": 1.0, "B": 0.5, "C": 0.5}
_PIPE_WEIGHT = 0.15
# Parameters trade off against each other. To keep them physical, moving one by half costs as much as one error of 8%.
_PULL = 0.5
# What users most come to learn is how one variant compares with the next.
_LADDER_WEIGHT = 1.0
# The vendor's tilings are not known, so its operators count for less.
_OPERATOR_WEIGHT = 0.12
_ROWS_PER_GROUP = {
    "gemm_grid": 20,
    "decode_grid": 4,
    "prefill_grid": 3,
    "llm_310p": 8,
    "small_warm": 4,
    "llm_training": 4,
}
_ROWS_PER_OTHER_GROUP = 1
# Cases that take long to simulate stay out of the fit, and so test it.
_MAX_TRANSFERS = 550_000
_MAX_OPERATOR_US = 600

_Changes = tuple[tuple[str, float], ...]


@functools.cache
def _shipped_values(chip: str) -> dict[str, float]:
    return fittable_parameters(load_chip(chip))


def chip_value(chip: str, key: str) -> float:
    return _shipped_values(chip)[key]


def overrides(chip: str, values: Mapping[str, float]) -> dict[str, float]:
    """Return the fitted values that a chip inherits. Their names are 'file:key'."""
    changes = {}
    for name, value in values.items():
        owner, key = name.split(":")
        if owner[:4] == chip[:4] and (owner == chip or _inherits(chip, owner, key)):
            changes[key] = value
    return {key: value for key, value in changes.items() if not math.isclose(value, chip_value(chip, key))}


@functools.cache
def _inherits(chip: str, owner: str, key: str) -> bool:
    base = load_chip(owner)
    return base.provenance[key] == load_chip(chip).provenance[key] and chip_value(chip, key) == chip_value(owner, key)


def operator_sample(folder: Path) -> list[Entry]:
    """Return rows of operators.csv that are not held out, evenly spaced by duration within each group."""
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in read_profile(folder / "operators.csv"):
        if not entry.held_out and entry.measured_us and entry.measured_us < _MAX_OPERATOR_US:
            groups.setdefault(tuple(entry.cells[name] for name in ("Set", "Family", "Chip")), []).append(entry)
    sample = []
    for (name, _, _), entries in groups.items():
        entries.sort(key=lambda entry: entry.measured_us or 0)
        sample += evenly_spaced(entries, _ROWS_PER_GROUP.get(name, _ROWS_PER_OTHER_GROUP))
    return sample


class Measurements:
    """The cases that have a kernel, then a sample of the vendor's operators, and a fit to them."""

    def __init__(self, folder: Path) -> None:
        self.all_cases = read_cases()
        self._comparisons: dict[tuple[Case, _Changes], Comparison] = {}
        self._operator_times_us: dict[tuple[int, _Changes], float] = {}
        self.cases = [case for case in self.all_cases if self.compare(case, {}).transfers <= _MAX_TRANSFERS]
        self.operators = [entry for entry in operator_sample(folder) if self._can_simulate(entry)]

    def _can_simulate(self, entry: Entry) -> bool:
        try:
            self._operator_error(entry, {})
        except InputError:
            return False
        return True

    def _operator_error(self, entry: Entry, values: Mapping[str, float]) -> float:
        changes = overrides(entry.cells["Chip"], values)
        key = entry.index, tuple(changes.items())
        if key not in self._operator_times_us:
            self._operator_times_us[key] = simulate(entry.row, load_chip(entry.cells["Chip"], changes)).time_us
        return math.log(self._operator_times_us[key] / (entry.measured_us or 1))

    def compare(self, case: Case, values: Mapping[str, float]) -> Comparison:
        changes = overrides(case.chip, values)
        key = case, tuple(changes.items())
        if key not in self._comparisons:
            self._comparisons[key] = compare(case, changes)
        return self._comparisons[key]

    def _error(self, case: Case, values: Mapping[str, float]) -> float:
        return math.log(self.compare(case, values).duration_us / case.duration_us)

    def residuals(self, values: Mapping[str, float], numbers: Sequence[int]) -> list[list[float]]:
        """The operators are numbered on from the last case."""
        count = len(self.cases)
        return [
            self._case_residuals(number, values)
            if number < count
            else [_OPERATOR_WEIGHT * self._operator_error(self.operators[number - count], values)]
            for number in numbers
        ]

    def _case_residuals(self, number: int, values: Mapping[str, float]) -> list[float]:
        case, before = self.cases[number], self.cases[number - 1]
        pipes_us = self.compare(case, values).pipes_us
        errors = [self._error(case, values)]
        errors += [_PIPE_WEIGHT * math.log(max(pipes_us[pipe], 1e-3) / us) for pipe, us in case.pipes_us.items()]
        if before.series == case.series == "add_ladder" and before.blocks == case.blocks != 1:
            errors.append(_LADDER_WEIGHT * (errors[0] - self._error(before, values)))
        return [_TRUST_WEIGHTS[case.trust] * error for error in errors]

    def start_fit(self) -> Fit:
        prior = {f"{owner}:{key}": value for owner, keys in PRIORS.items() for key, value in keys.items()}
        start = {name: chip_value(*name.split(":")) for name in prior}
        bounds = {name: _BOUNDS[last] for name in prior if (last := name.rpartition(".")[2]) in _BOUNDS}
        return Fit(self.residuals, len(self.cases) + len(self.operators), start, prior, bounds, _PULL)


def write_values(values: Mapping[str, float]) -> None:
    """Put fitted values into the chip files, leaving the rest of their text as it is."""
    for name, value in values.items():
        owner, key = name.split(":")
        path = shipped("hwconfigs") / f"{owner}.yaml"
        parents = "".join(rf"^{'  ' * depth}{part}:.*?" for depth, part in enumerate(key.split(".")))
        replacement = rf"\g<1>{float(f'{value:.3g}'):g}"
        text = re.sub(
            rf"({parents}value: )[\d.]+", replacement, path.read_text(encoding="utf-8"), count=1, flags=re.S | re.M
        )
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


def refit(folder: Path, rounds: int) -> None:
    fit = Measurements(folder).start_fit()
    print(f"loss {fit.loss:.3f}", flush=True)
    for _ in range(rounds):
        improved = fit.improve()
        print(f"loss {fit.loss:.3f}", flush=True)
        write_values(fit.values)
        if not improved:
            break
