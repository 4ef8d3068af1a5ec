"""Runs a workload at every combination of parameters, chips and chip keys."""

import contextlib
import math
import os
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from npusim.errors import Kind
from npusim.explore import grid, tables
from npusim.explore.inputs import FileDigests, Inputs, installed_packages, own_version
from npusim.explore.journal import Journal
from npusim.explore.memory import Opaque, fingerprint
from npusim.explore.trial import Point, PointResult, with_cache_option, without_provenance
from npusim.explore.workers import DaskCluster, Workers
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.outputs import check_sweep, replacing_sweep
from npusim.progress import Interrupted, Progress
from npusim.result.execution import CacheState
from npusim.runtime.device import Device
from npusim.views.exploration_text import readable
from npusim.workload.catalog import WorkloadLike, find_with_params
from npusim.workload.definition import Workload
from npusim.workload.user_code import user_modules

if TYPE_CHECKING:
    import pandas as pd

# The finished points of a sweep that was cut short, so that running the same cell again resumes it.
_rescued: dict[str, PointResult] = {}


def sweep(
    workload: WorkloadLike,
    /,
    chip: ChipLike | Iterable[ChipLike] | None = None,
    *,
    hw: Mapping[str, object] | None = None,
    timing_only: bool = False,
    cache: CacheState | None = None,
    allow: str | Iterable[str] = frozenset(),
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    cluster: DaskCluster = None,
    progress: bool | None = None,
    params: Mapping[str, object] | None = None,
    **keywords: object,
) -> "pd.DataFrame":
    """Return a row for each combination. A list in place of a parameter, of `chip` or of a value in `hw` is varied.

    A model can stand for the workload, with its settings as the parameters. Without `chip`, it runs on the chip of
    its `system`, and anything else on the 910B3.
    A point that fails is a row with its `status` and `reason`. `out` is a CSV file or a folder; points are saved
    there as they end, and are not run again. `jobs` is the number of processes, by default one for each core.
    `cluster` is a Dask client, cluster or scheduler address. `params` takes parameters named like these options.
    """
    found, allowed, given = find_with_params(workload, allow, {**(params or {}), **keywords})
    given, cache = with_cache_option(found, given, cache, allowed)
    points = _SweepPoints(found, chip, hw or {}, given, timing_only, cache, allowed)
    workers = Workers(points.workload, jobs, cluster, note_files=True)
    files = None if out is None else _SweepFiles(Path(out).expanduser(), points)
    if files and points.opaque:
        warnings.warn(
            f"{points.workload.name} uses {points.opaque}, whose changes cannot be seen, so this sweep cannot resume",
            stacklevel=2,
        )
    done = points.reusable(_rescued) | points.reusable(files.journal.results if files else {})
    try:
        _run_missing(points, done, workers, files, progress)
        table = points.table(done)
        if files:
            files.write_all(table)
    except BaseException as error:
        _rescued.update({key: result for key, result in done.items() if _is_final(result)})
        if not isinstance(error, KeyboardInterrupt):
            raise
        table = points.table(done)
        if files and done:
            files.write_partial_table(done)
        message = (
            f"interrupted after {len(done):,} of {len(points.by_key):,} points; run the same sweep again to resume"
        )
        raise Interrupted(message, table) from None
    for key in points.by_key:
        _rescued.pop(key, None)
    return table


def _run_missing(
    points: "_SweepPoints",
    done: dict[str, PointResult],
    workers: Workers,
    files: "_SweepFiles | None",
    progress: bool | None,
) -> None:
    """Add each point to `done`, and to the files, as it ends."""
    if files:
        for key in done:
            if done[key] is not files.journal.results.get(key):  # it was rescued from a sweep without files
                files.add(key, done)
    keys = [key for key in points.by_key if key not in done]
    with (
        workers,
        Progress(f"sweep {points.workload.name}", len(keys), progress) as bar,
        contextlib.closing(workers.evaluate([points.by_key[key].point for key in keys])) as results,
    ):
        for index, result in results:
            result.files = points.with_loaded_files(result.files or {})
            done[keys[index]] = result
            if files:
                files.add(keys[index], done)
            bar.advance()


def _is_final(result: PointResult) -> bool:
    """A crash or a Python error may be the machine's doing, so the point is run again on resuming."""
    return result.status not in ("crashed", "error")


class _LabelledPoint(NamedTuple):
    hardware: dict[str, object]  # the chip's name and its changed keys, as the table shows them
    point: Point


class _SweepPoints:
    """A point's key in `by_key` changes with anything in memory that could change its result.

    Files are known only once a point has read them, so they are in its result. `opaque` names a value that cannot be
    read, if there is one; the keys are then new each time.
    """

    def __init__(
        self, workload: Workload, chips: ChipLike | Iterable[ChipLike] | None, hw: Mapping[str, object],
        given: Mapping[str, object], timing_only: bool, cache: CacheState, allow: frozenset[Kind],
    ) -> None:  # fmt: skip
        self.workload, self.opaque = workload, ""
        self._inputs = Inputs()
        self._files: FileDigests = {}
        sources = [*map(str, workload.files), *filter(os.path.isfile, [workload.function.__code__.co_filename])]
        for file in [*sources, *user_modules().values(), *installed_packages(list(sys.modules))]:
            self._inputs.note(file)
        own_chips = grid.chips_of_systems(workload, given) if chips is None else {}
        named = grid.named_chips((own_chips.values() or DEFAULT_CHIP) if chips is None else chips)
        first = next(iter(named.values()))
        Device(first, cache=cache)  # refuses a bad option now, and not at each point
        fixed, self._axes = grid.split(given, workload.convert)
        fixed_hw, hw_axes = grid.split_chip_keys(
            workload, first, hw, len(named) * math.prod(map(len, self._axes.values()))
        )
        self._varied = ["chip"] * (len(named) > 1 and not own_chips) + [*hw_axes, *map(tables.column, self._axes)]
        self._problem = [*map(tables.column, workload.problem_axes(fixed, self._axes))]
        settings = [workload.bind(fixed | choice) for choice in grid.combinations(self._axes)]
        digests = [self._fingerprint(params) for params in settings]
        code_digest = self._fingerprint((workload, sources, timing_only, cache, allow, own_version()))
        self.by_key: dict[str, _LabelledPoint] = {}
        for name, loaded in named.items():
            chip = without_provenance(loaded)
            chip_digest = fingerprint((code_digest, loaded.model_dump_json(exclude={"provenance"})))
            for choice in grid.combinations(hw_axes):
                changes = fixed_hw | choice
                hardware = {"chip": name, **changes}
                prefix = fingerprint((chip_digest, hardware))
                for digest, params in zip(digests, settings):
                    if grid.belongs(loaded, params, own_chips):
                        point = Point(chip, params, timing_only, cache, changes, allow)
                        self.by_key[fingerprint(prefix + digest)] = _LabelledPoint(hardware, point)

    def _fingerprint(self, value: object) -> str:
        try:
            return fingerprint(value)
        except Opaque as error:
            self.opaque = str(error)
            return os.urandom(16).hex()

    def with_loaded_files(self, files: FileDigests) -> FileDigests:
        """Return a point's files, those of the points before it, and those that were loaded before the sweep."""
        self._inputs.add(files)
        if self._files != self._inputs.files:  # most points share one dict
            self._files = dict(self._inputs.files)
        return self._files

    def reusable(self, known: Mapping[str, PointResult]) -> dict[str, PointResult]:
        """Return the results of these points whose files are all as they were."""
        found = {key: known[key] for key in self.by_key if key in known}
        distinct = {id(result.files): result.files for result in found.values() if result.files is not None}
        now = self._inputs.current({name for files in distinct.values() for name in files})
        current = {number for number, files in distinct.items() if files.items() <= now.items()}
        return {key: result for key, result in found.items() if id(result.files) in current}

    def table(self, done: Mapping[str, PointResult]) -> "pd.DataFrame":
        rows = [
            tables.row(hardware, point.params, done[key], as_asked=self._axes)
            for key, (hardware, point) in self.by_key.items()
            if key in done
        ]
        return tables.table(rows, self.workload.name, self._varied, self._problem)


class _SweepFiles:
    """The journal, which is always complete, and the table and the page that are made from it."""

    def __init__(self, out: Path, points: _SweepPoints) -> None:
        if out.suffix.lower() == ".csv":
            self._table, self._page = out, out.with_suffix(".html")
        else:
            self._table, self._page = out / "sweep.csv", out / "report.html"
        check_sweep(self._table, self._page)
        self._has_finished_sweep = self._page.exists()
        self.journal, self._points = Journal(self._table.with_suffix(".jsonl")), points
        self._due = time.monotonic() + 1

    def add(self, key: str, done: Mapping[str, PointResult]) -> None:
        if _is_final(done[key]):
            hardware, point = self._points.by_key[key]
            described = {"workload": self._points.workload.name, **hardware, "params": point.params}
            self.journal.add(key, described, done[key])
        if (began := time.monotonic()) > self._due:
            self.write_partial_table(done)
            self._due = began + max(1, 20 * (time.monotonic() - began))  # keeps rewriting a small share of the time

    def write_partial_table(self, done: Mapping[str, PointResult]) -> None:
        """The table and the page of an earlier sweep stay until this one is whole."""
        from npusim.views.spreadsheet import write_csv

        if not self._has_finished_sweep:
            write_csv(readable(self._points.table(done)), self._table)

    def write_all(self, table: "pd.DataFrame") -> None:
        from npusim.views.exploration_pages import write_sweep_page
        from npusim.views.spreadsheet import write_csv

        with replacing_sweep(self._table, self._page) as scratch:
            write_csv(readable(table), scratch / self._table.name)
            write_sweep_page(table, scratch / self._page.name)
