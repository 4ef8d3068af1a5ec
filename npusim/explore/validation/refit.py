"""Fits the shipped chip files to a folder of measurements."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npusim.explore.validation.cases import Case, Prediction, all_series, busy_pipes, predict, read_cases
from npusim.explore.validation.fitting import Fit
from npusim.files import replacing, shipped
from npusim.hardware import load_chip

# The fitted figures by chip file, each with the value that documents and other models suggest. A figure
# falls back on that where the measurements say nothing, as when its only series is left out.
PRIORS = {
    "910b3": {
        "launch.per_core_us": 0.03, "launch.cold_code_per_core_us": 0.08,
        "launch.core_start_cycles": 450, "launch.mixed_start_cycles": 1000, "launch.block_dispatch_cycles": 1000,
        "scalar.access_cycles": 10, "sync.cross_core_cycles": 500,
        "paths.gm_to_ub.latency_cycles": 210, "paths.gm_to_ub.request_cycles": 2, "paths.gm_to_ub.miss_bytes_per_cycle": 60,
        "paths.gm_to_l1.bytes_per_cycle": 150, "paths.gm_to_l1.latency_cycles": 200, "paths.gm_to_l1.miss_bytes_per_cycle": 100,
        "paths.ub_to_gm.bytes_per_cycle": 108, "paths.ub_to_gm.latency_cycles": 200,
        "paths.l0c_to_gm.bytes_per_cycle": 100, "paths.l0c_to_gm.latency_cycles": 80,
        "dma.copies_in_flight": 22, "dma.miss_request_cycles": 2, "dma.nd2nz_request_cycles": 2.5,
        "dma.nd2nz_unaligned_row_cycles": 15, "dma.duplex_ratio": 1.4, "dma.nd2nz_miss_rate_ratio": 0.8,
        "l2.bandwidth_gb_s": 7000, "l2.write_cost_ratio": 1.28, "l2.requests_per_ns": 13, "l2.keeps_none_ratio": 1.3,
        "l2.shared_line_cost_ratio": 0.2, "l2.saturation_exponent": 3,
        "dram.bandwidth_gb_s": 1600, "dram.latency_cycles": 150, "dram.burst_overhead_bytes": 50,
        "dram.drift_recovery_ratio": 0.7, "dram.turnaround_cost_ratio": 0.4, "dram.unaligned_overfetch_ratio": 1,
        "dram.blocking_ratio": 0.2, "dram.saturation_exponent": 2.5,
    },
}  # fmt: skip
_BOUNDS = {
    "drift_recovery_ratio": (0.01, 1),
    "saturation_exponent": (1.5, 16),
    "keeps_none_ratio": (1.05, 2),
    "duplex_ratio": (1, 2),
    "request_cycles": (0.5, 4),
    "nd2nz_miss_rate_ratio": (0.2, 1),
    "cold_code_per_core_us": (0.01, 0.12),
}
_TRUST_WEIGHTS = {"A": 1.0, "B": 0.5, "C": 0.5}
_PIPE_WEIGHT = 0.15
# What users most come to learn is how one variant compares with the next.
_LADDER_WEIGHT = 1.0


def chip_value(chip: str, key: str) -> float:
    section: Any = load_chip(chip)
    for part in key.split("."):
        section = section[part] if isinstance(section, dict) else getattr(section, part)
    return float(section)


def overrides(chip: str, values: Mapping[str, float]) -> dict[str, float]:
    """Return the fitted values that a chip inherits. Their names are 'file:key'."""
    changes = {}
    for name, value in values.items():
        owner, key = name.split(":")
        if owner[:4] == chip[:4] and (owner == chip or _inherits(chip, owner, key)):
            changes[key] = value
    return changes


@functools.cache
def _inherits(chip: str, owner: str, key: str) -> bool:
    base = load_chip(owner)
    return base.provenance[key] == load_chip(chip).provenance[key] and chip_value(chip, key) == chip_value(owner, key)


class KnownTilings:
    """The cases that have a kernel, and a fit to them."""

    def __init__(self, folder: Path) -> None:
        self.series = all_series()
        self.cases = [case for case in read_cases(folder) if case.series in self.series]
        self._known: dict[Any, Prediction] = {}

    def predict(self, case: Case, values: Mapping[str, float]) -> Prediction:
        changes = overrides(case.chip, values)
        key = (case, *changes.items())
        if key not in self._known:
            self._known[key] = predict(case, self.series[case.series], changes)
        return self._known[key]

    def _error(self, case: Case, values: Mapping[str, float]) -> float:
        return math.log(self.predict(case, values).duration_us / case.duration_us)

    def residuals(self, values: Mapping[str, float], numbers: Sequence[int]) -> list[list[float]]:
        found = []
        for number in numbers:
            case, before = self.cases[number], self.cases[number - 1]
            pipes = self.predict(case, values).pipes_us
            errors = [self._error(case, values)]
            errors += [_PIPE_WEIGHT * math.log(max(pipes[c], 1e-3) / case.pipes_us[c]) for c in busy_pipes(case)]
            if before.series == case.series == "add_ladder" and before.blocks == case.blocks != 1:
                errors.append(_LADDER_WEIGHT * (errors[0] - self._error(before, values)))
            found.append([_TRUST_WEIGHTS[case.trust] * error for error in errors])
        return found

    def start_fit(self) -> Fit:
        prior = {f"{owner}:{key}": value for owner, keys in PRIORS.items() for key, value in keys.items()}
        start = {name: chip_value(*name.split(":")) for name in prior}
        bounds = {name: _BOUNDS[last] for name in prior if (last := name.rpartition(".")[2]) in _BOUNDS}
        return Fit(self.residuals, len(self.cases), start, prior, bounds)


def write_values(values: Mapping[str, float]) -> None:
    """Put fitted values into the chip files, leaving the rest of their text as it is."""
    for name, value in values.items():
        owner, key = name.split(":")
        path = shipped("hwconfigs") / f"{owner}.yaml"
        parents = "".join(rf"^{'  ' * depth}{part}:.*?" for depth, part in enumerate(key.split(".")))
        figure = rf"\g<1>{float(f'{value:.3g}'):g}"
        text = re.sub(
            rf"({parents}value: )[\d.]+", figure, path.read_text(encoding="utf-8"), count=1, flags=re.S | re.M
        )
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


def refit(folder: Path, rounds: int) -> None:
    fit = KnownTilings(folder).start_fit()
    print(f"loss {fit.loss:.3f}", flush=True)
    for _ in range(rounds):
        improved = fit.improve()
        print(f"loss {fit.loss:.3f}", flush=True)
        if not improved:
            break
    write_values(fit.values)
