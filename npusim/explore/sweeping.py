"""Runs a workload at every combination of parameters, chips and chip keys."""

import contextlib
import functools
import importlib.metadata
import math
import numbers
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from npusim.errors import InputError
from npusim.explore import grid
from npusim.explore.journal import Journal
from npusim.explore.sources import fingerprint
from npusim.explore.trial import Outcome, Point, lean
from npusim.explore.workers import Workers
from npusim.hardware import DEFAULT_CHIP, Chip, ChipLike, load_chip
from npusim.progress import Progress
from npusim.runtime.device import Device
from npusim.views.choices import readable
from npusim.workload.catalog import WorkloadLike, find_workload
from npusim.workload.definition import Workload

if TYPE_CHECKING:
    import pandas as pd

# The finished points of a sweep that was cut short, so that running the same cell again resumes it.
_rescued: dict[str, Outcome] = {}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep. `table` has the finished points."""

    def __init__(self, table: "pd.DataFrame", total: int) -> None:
        super().__init__(f"interrupted after {len(table):,} of {total:,} points; run the same sweep again to resume")
        self.table = table


def sweep(
    workload: WorkloadLike,
    /,
    chip: ChipLike | Iterable[ChipLike] = DEFAULT_CHIP,
    *,
    hw: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    cache: Literal["cold", "warm"] = "cold",
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
    params: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "pd.DataFrame":
    """Return a row for each combination. A list in place of a parameter, of `chip` or of a value in `hw` is varied.

    A point that fails is a row with its `status` and `reason`. `out` is a CSV file or a folder; points are saved
    there as they end, and are not run again. `jobs` is the number of processes, by default one for each core.
    `cluster` is a Dask client, cluster or scheduler address. `params` takes parameters named like these options.
    """
    plan = _Plan(find_workload(workload), chip, hw or {}, {**(params or {}), **keywords}, timing_only, cache)
    workers = Workers(plan.workload, jobs, cluster)
    files = None if out is None else _Files(Path(out).expanduser(), plan)
    known = _rescued | (files.journal.outcomes if files else {})
    done = {key: known[key] for key in plan.points if key in known}
    keys = [key for key in plan.points if key not in done]
    try:
        for key in (key for key in done if files and key not in files.journal.outcomes):
            files.add(key, done)  # type: ignore[union-attr]
        with workers, Progress(f"sweep {plan.workload.name}", len(keys), progress) as bar:
            outcomes = workers.outcomes([plan.points[key][1] for key in keys])
            with contextlib.closing(outcomes):  # type: ignore[type-var]
                for place, outcome in outcomes:
                    done[keys[place]] = outcome
                    if files:
                        files.add(keys[place], done)
                    bar.advance()
        table = plan.table(done)
        if files:
            files.write(table)
    except BaseException as error:
        _rescued.update({key: outcome for key, outcome in done.items() if _is_final(outcome)})
        if not isinstance(error, KeyboardInterrupt):
            raise
        table = plan.table(done)
        if files and done:
            files.write_table(table)
        raise Interrupted(table, len(plan.points)) from None
    for key in plan.points:
        _rescued.pop(key, None)
    return table


def _is_final(outcome: Outcome) -> bool:
    """A crash or a Python error may be the machine's doing, so the point is run again on resuming."""
    return outcome.status not in ("crashed", "error")


class _Plan:
    """`points` maps a key, which changes with anything that could change the result, to a place and its point."""

    def __init__(
        self, workload: Workload, chips: Any, hw: Mapping[str, Any], given: Mapping[str, Any], timing_only: bool,
        cache: Literal["cold", "warm"],
    ) -> None:  # fmt: skip
        self.workload = workload
        named = grid.named_chips(chips)
        first = next(iter(named.values()))
        Device(first, cache=cache)  # refuses a bad option now, and not at each point
        fixed, self.axes = grid.split(given, workload.convert)
        count = len(named) * math.prod(map(len, self.axes.values()))
        # Checking a chip key's value is slow, so numbers are counted first.
        lists = (values for values in hw.values() if isinstance(values, list | range | np.ndarray) and len(values))
        grid.check_size(count * math.prod(len(values) for values in lists if isinstance(values[0], numbers.Real)))
        fixed_hw, hw_axes = grid.split(hw, functools.partial(_check_key, first))
        grid.check_size(count * math.prod(map(len, hw_axes.values())))
        self.varied = ["chip"] * (len(named) > 1) + [*hw_axes, *map(grid.column, self.axes)]
        settings = [workload.bind(fixed | choice) for choice in grid.combinations(self.axes)]
        digests = [fingerprint(values) for values in settings]
        code = fingerprint((workload, timing_only, cache, importlib.metadata.version("npusim")))
        self.points: dict[str, tuple[dict[str, Any], Point]] = {}
        for name, loaded in named.items():
            chip, figures = lean(loaded), fingerprint((code, loaded.model_dump_json(exclude={"provenance"})))
            for choice in grid.combinations(hw_axes):
                place, changes = {"chip": name, **fixed_hw, **choice}, fixed_hw | choice
                prefix = fingerprint((figures, place))
                for digest, values in zip(digests, settings):
                    self.points[fingerprint(prefix + digest)] = place, Point(chip, values, timing_only, cache, changes)

    def table(self, done: Mapping[str, Outcome]) -> "pd.DataFrame":
        finished = ((place, point.params, done[key]) for key, (place, point) in self.points.items() if key in done)
        table = grid.table([grid.row(*parts, kept=self.axes) for parts in finished])
        table.attrs.update(workload=self.workload.name, varied=self.varied)
        return table


def _check_key(chip: Chip, key: str, value: Any) -> Any:
    load_chip(chip, {key: value})
    return value


class _Files:
    """The journal, which is always complete, and the table and the page that are made from it."""

    def __init__(self, out: Path, plan: _Plan) -> None:
        is_file = out.suffix.lower() == ".csv"
        self._table, self._page = (
            (out, out.with_suffix(".html")) if is_file else (out / "sweep.csv", out / "report.html")
        )
        if self._table.is_dir():
            raise InputError(f"cannot write {self._table}: it is a folder")
        self.journal, self._plan = Journal(self._table.with_suffix(".jsonl")), plan
        self._due = time.monotonic() + 1

    def add(self, key: str, done: Mapping[str, Outcome]) -> None:
        place, point = self._plan.points[key]
        if _is_final(done[key]):
            self.journal.add(key, {"workload": self._plan.workload.name, **place, "params": point.params}, done[key])
        if (began := time.monotonic()) > self._due:
            self.write_table(self._plan.table(done))
            self._due = began + max(1, 20 * (time.monotonic() - began))  # keeps rewriting a small share of the time

    def write_table(self, table: "pd.DataFrame") -> None:
        from npusim.views.spreadsheet import write_csv

        write_csv(readable(table), self._table)

    def write(self, table: "pd.DataFrame") -> None:
        from npusim.views.exploration_pages import write_sweep_page

        self.write_table(table)
        write_sweep_page(table, self._page)
