"""Measured cases whose kernel is known, and what npusim predicts for them."""

import csv
import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from npusim.files import read_text
from npusim.hardware import Chip, load_chip
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.views.summary import mean_busy_cycles
from validation import series as series_package

# The table's column for each pipe of each kind of core.
PIPE_COLUMNS = {
    "mac_us": ("aic", "Cube"), "mte1_us": ("aic", "MTE1"), "aic_mte2_us": ("aic", "MTE2"),
    "fixpipe_us": ("aic", "Fixpipe"), "aic_scalar_us": ("aic", "Scalar"), "vec_us": ("aiv", "Vector"),
    "aiv_mte2_us": ("aiv", "MTE2"), "mte3_us": ("aiv", "MTE3"), "aiv_scalar_us": ("aiv", "Scalar"),
}  # fmt: skip
BUSY_SHARE = 0.2  # a pipe is scored if it is busy for at least this share of the task
_MAX_FILE_BYTES = 2**24
_TIMER_MHZ = 50
_EVENT_TIMER_FLOOR_US = 9  # shorter copies are taken to time the events, and are not scored; assumed


@dataclass(frozen=True, eq=False)
class Case:
    series: str
    name: str
    chip: str
    trust: str
    shape: str
    dtype: str
    blocks: int | None
    tiling: dict[str, Any]
    structure: str
    duration_us: float
    pipes_us: dict[str, float]
    source: str

    @property
    def sizes(self) -> list[int]:
        """The numbers in the shape, in order. Digits within a name, as in S0, do not count."""
        return [int(number) for number in re.findall(r"(?<![A-Z\d])\d+", self.shape)]

    @property
    def label(self) -> str:
        return f"{self.series} {self.name or self.shape}"


class Series(NamedTuple):
    """`launch` runs one case on the current device, which only times. The cache state holds for the whole series."""

    launch: Callable[[Case], object]
    cache: Literal["cold", "warm"]


class Prediction(NamedTuple):
    duration_us: float
    pipes_us: dict[str, float]
    transfers: int


def all_series() -> dict[str, Series]:
    modules = (f"{series_package.__name__}.{module.name}" for module in pkgutil.iter_modules(series_package.__path__))
    return {name: series for module in modules for name, series in importlib.import_module(module).SERIES.items()}


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(path, _MAX_FILE_BYTES).splitlines()))


def read_cases(folder: Path) -> list[Case]:
    """Read known_tilings.csv, and the plain copies of microbenchmarks.csv as the series device_copy."""
    cases = []
    for row in _rows(folder / "known_tilings.csv"):
        # The bank-conflict sample counts ticks of the system timer.
        duration = float(row["duration_us"] or float(row["other_value"]) / _TIMER_MHZ)
        pipes = {column: float(row[column]) for column in PIPE_COLUMNS if row[column]}
        blocks = int(float(row["block_dim"])) if row["block_dim"] else None
        text = [row[column] for column in ("series", "case", "chip", "trust", "shape", "dtype")]
        cases.append(Case(*text, blocks, json.loads(row["tiling"]), row["structure"], duration, pipes, row["source"]))  # type: ignore[call-arg,arg-type]
    copies: dict[tuple[str, int], dict[str, str]] = {}
    for row in _rows(folder / "microbenchmarks.csv"):
        floor = 1000 if "floor of about 100 us" in row["conditions"] else _EVENT_TIMER_FLOOR_US
        if row["benchmark"] == "device_copy" and int(row["size"]) % 512 == 0 and float(row["value"]) > floor:
            copies.setdefault((row["chip"].lower(), int(row["size"])), row)
    for (chip, size), row in sorted(copies.items()):
        name = f"{chip} {size >> 20} MiB"
        cases.append(
            Case(
                "device_copy", name, chip, "C", str(size), "int8", None, {}, "", float(row["value"]), {}, row["source"]
            )
        )
    return cases


def simulate(case: Case, series: Series, chip: Chip) -> Run:
    runs: list[Run] = []
    with Device(chip, timing_only=True, cache=series.cache) as device:
        device.on_launch.append(runs.append)
        series.launch(case)
    return Run.of_sequence(case.label, runs)


def predict(case: Case, series: Series, hw: Mapping[str, float] | None = None) -> Prediction:
    chip = load_chip(case.chip, hw)
    run = simulate(case, series, chip)
    busy = mean_busy_cycles(run.schedule)
    pipes = {column: busy.get(kind, {}).get(pipe, 0) / chip.clock_mhz for column, (kind, pipe) in PIPE_COLUMNS.items()}
    traces = [trace for launch in run.launches if launch.execution for trace in launch.execution.traces]
    return Prediction(run.time_us, pipes, sum(trace.addresses.size for trace in traces))


def busy_pipes(case: Case) -> list[str]:
    return [column for column, time_us in case.pipes_us.items() if time_us >= BUSY_SHARE * case.duration_us]
