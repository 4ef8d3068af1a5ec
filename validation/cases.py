"""Measured cases whose kernel is known, and what npusim predicts for them."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple

import yaml
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from npusim.hardware import load_chip
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.views.summary import mean_busy_cycles
from validation import series as series_package

_CASES_FILE = Path(__file__).with_name("known_tilings.yaml")
# The kind of core and the pipe that each key of `pipes_us` stands for.
_PIPES = {
    "mac_us": ("aic", "Cube"), "mte1_us": ("aic", "MTE1"), "aic_mte2_us": ("aic", "MTE2"),
    "fixpipe_us": ("aic", "Fixpipe"), "aic_scalar_us": ("aic", "Scalar"), "vec_us": ("aiv", "Vector"),
    "aiv_mte2_us": ("aiv", "MTE2"), "mte3_us": ("aiv", "MTE3"), "aiv_scalar_us": ("aiv", "Scalar"),
}  # fmt: skip


class StatedTiling(TypedDict, total=False):
    """What a source says of its kernel's tiling, mostly under the source's own names."""

    tile: tuple[int, int]
    tile_elems: int
    buffers: int
    l2_bypass: bool
    bank_conflict_free: bool
    requested_blocks: int
    core_grid: tuple[int, int]
    dst_stride_blocks: int
    # Matrix products. Steps and depths count the base blocks that L1 holds.
    base_mnk: tuple[int, int, int]
    single_core_mn: tuple[int, int]
    stepK: int
    stepKa: int
    stepKb: int
    depthA1: int
    depthB1: int
    m_passes: int
    const_tiling: bool
    unit_flag: bool
    aiv_per_aic: int
    workspace_slots: int
    # Attention.
    key_tile: int
    preloaded_tiles: int
    # Addresses in UB, in hexadecimal.
    src0: str
    src1: str
    dst: str


@dataclass(frozen=True, eq=False, config=ConfigDict(extra="forbid"))
class Case:
    """One measurement. The head of known_tilings.yaml describes the fields."""

    series: str
    source: str
    chip: str
    trust: Literal["A", "B", "C"]
    dtype: str
    duration_us: float
    name: str = ""
    shape: str = ""
    blocks: int = 0  # where the source does not say
    tiling: StatedTiling = field(default_factory=StatedTiling)
    structure: str = ""
    pipes_us: dict[str, float] = field(default_factory=dict)
    slow: bool = False

    @property
    def sizes(self) -> list[int]:
        """The numbers in the shape, in order. Digits within a name, as in S0, do not count."""
        return [int(number) for number in re.findall(r"(?<![A-Z\d])\d+", self.shape)]

    @property
    def label(self) -> str:
        return f"{self.series} {self.name or self.shape}"


class Series(NamedTuple):
    """`launch` runs one case on the current device, which only times. The cache state holds for the whole series."""

    launch: Callable[[Case], None]
    cache: Literal["cold", "warm"]


class Comparison(NamedTuple):
    """What npusim predicts for a case, beside its measurement. Errors are predicted / measured - 1."""

    case: Case
    duration_us: float
    pipes_us: dict[str, float]
    transfers: int

    @property
    def error(self) -> float:
        return self.duration_us / self.case.duration_us - 1

    @property
    def pipe_errors(self) -> dict[str, float]:
        """Of the pipes that are busy for a fifth of the task."""
        busy = {pipe: us for pipe, us in self.case.pipes_us.items() if us >= self.case.duration_us / 5}
        return {pipe: self.pipes_us[pipe] / measured - 1 for pipe, measured in busy.items()}


@functools.cache
def _all_series() -> dict[str, Series]:
    modules = (f"{series_package.__name__}.{module.name}" for module in pkgutil.iter_modules(series_package.__path__))
    return {name: series for module in modules for name, series in importlib.import_module(module).SERIES.items()}


def read_cases() -> list[Case]:
    cases = []
    for series, common in yaml.safe_load(_CASES_FILE.read_text(encoding="utf-8")).items():
        cases += [Case(series, **common, **own) for own in common.pop("cases")]
    return cases


def compare(case: Case, hw: Mapping[str, float] | None = None) -> Comparison:
    """Simulate the case on its chip, with the parameters in `hw` changed."""
    chip, series = load_chip(case.chip, hw), _all_series()[case.series]
    with Device(chip, timing_only=True, cache=series.cache) as device, device.record() as runs:
        series.launch(case)
    run = Run.of_sequence(case.label, runs)
    busy = mean_busy_cycles(run.schedule)
    pipes_us = {key: busy.get(kind, {}).get(pipe, 0) / chip.clock_mhz for key, (kind, pipe) in _PIPES.items()}
    traces = [trace for launch in run.launches if launch.execution for trace in launch.execution.traces]
    return Comparison(case, run.time_us, pipes_us, sum(trace.addresses.size for trace in traces))
