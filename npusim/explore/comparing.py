"""Sets chips side by side on one workload, each with its own best tiling."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from npusim.errors import InputError, KernelError
from npusim.explore import grid, tables, tuning
from npusim.explore.trial import Point, PointResult, quiet_device, with_cache_option
from npusim.explore.workers import DaskCluster, Workers
from npusim.hardware import Chip, ChipLike
from npusim.progress import Interrupted
from npusim.result.execution import CacheState
from npusim.result.run import Run
from npusim.views.exploration_text import describe_comparison, disagreement, fastest, row_name
from npusim.views.limits import find_limit
from npusim.workload.catalog import WorkloadLike, find_with_params
from npusim.workload.model import ModelWorkload

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from npusim.graph import ModelRun

DEFAULT_CHIPS = ("910b3", "310p3")
_SHOWN_TYPES = 8  # of a model's operators


@dataclass(repr=False)
class ChipComparison:
    """`runs` and `tunings` hold the chips on which the workload ran, by name.

    Where the problem is varied, each chip has a row for each problem, and a name such as "910b3 with N=4096".
    """

    name: str
    rows: list[dict[str, object]]
    runs: "dict[str, Run | ModelRun]"
    tunings: dict[str, tuning.Tuning]
    partial: bool = False  # whether Ctrl-C cut it short
    problem: list[str] = field(default_factory=list)  # the columns in which the problems differ

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each chip, with the columns of a sweep, `relative_time` and `limit_detail`."""
        return tables.table(self.rows, self.name, ["chip", *self.problem], self.problem)

    def summary(self) -> dict[str, object]:
        """Return the fastest chip, its time and every row, ready for JSON. Of several problems, none is fastest."""
        best = {} if self.problem else fastest(self.rows) or {}
        tuned = list(dict.fromkeys(name for found in self.tunings.values() for name in found.tuned))
        return {
            "name": self.name,
            "time_us": best.get("time_us"),
            "fastest": best.get("chip"),
            "tuned": tuned,
            **({"problem": self.problem} if self.problem else {}),
            "partial": self.partial,
            "chips": [{"time_us": None, **row} for row in self.rows],
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each chip's time and what limits it, and return the axes."""
        from npusim.views.curves import chip_bars

        return chip_bars(self.table, ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the table, the summary and an HTML page."""
        from npusim.views.exploration_pages import save_comparison

        kernels = {name: run for name, run in self.runs.items() if isinstance(run, Run)}
        models = {
            name: run.sections(_SHOWN_TYPES)["By type"] for name, run in self.runs.items() if not isinstance(run, Run)
        }
        save_comparison(self.summary(), self.table, kernels, models, Path(folder))

    def __repr__(self) -> str:
        return describe_comparison(self.summary())


class ComparisonInterrupted(Interrupted):
    """`result` has the chips that were done, and the best so far on the one that was being tuned."""

    def __init__(self, result: ChipComparison) -> None:
        super().__init__(
            f"interrupted with results for {', '.join(result.table.chip.unique())}; they are partial", result.table
        )
        self.result = result


def compare(
    workload: WorkloadLike,
    /,
    chip: Iterable[ChipLike] | None = None,
    *,
    hw: Mapping[str, object] | None = None,
    tune: bool = True,
    timing_only: bool = False,
    cache: CacheState | None = None,
    allow: str | Iterable[str] = frozenset(),
    trials: int | None = None,
    jobs: int | None = None,
    cluster: DaskCluster = None,
    progress: bool | None = None,
    params: Mapping[str, object] | None = None,
    **keywords: object,
) -> ChipComparison:
    """Run a workload on each chip, tuning the parameters that are not given, unless `tune` is false.

    A chip on which it does not run is a row that says what the chip lacks. The options are those of tune.
    Without `chip`, a model runs on the chip of its `system`, and anything else on the 910B3 and the 310P3.
    For a model, a list in `hw` is varied.
    """
    found, allowed, given = find_with_params(workload, allow, {**(params or {}), **keywords})
    chips = given.pop("chips") if "chips" in given and "chips" not in found.parameters else chip
    own_chips = grid.chips_of_systems(found, given) if chips is None else {}
    chips = (own_chips.values() or DEFAULT_CHIPS) if chips is None else chips
    given, cache = with_cache_option(found, given, cache, allowed)
    fixed, axes = grid.split(given, found.convert)
    if isinstance(found, ModelWorkload):
        if (trials, cluster) != (None, None) or (jobs or 1) > 1:
            raise InputError(
                "trials, jobs and cluster are for tuning, and a model's operators choose their own tilings"
            )
        return _compare_model(found, grid.named_chips(chips), own_chips, hw or {}, fixed, axes)
    tuning.check_trials(trials)
    problems = {name: axes.pop(name) for name in found.problem_axes(fixed, axes)}
    if axes and not tune:
        raise InputError(f"'{next(iter(axes))}' has several values; without tuning, give one, or use sweep")
    comparison = ChipComparison(found.name, rows=[], runs={}, tunings={}, problem=[*map(tables.column, problems)])
    named = grid.named_chips(chips, hw)
    with Workers(found, jobs, cluster) as workers:
        for problem in grid.combinations(problems):
            results: dict[str, PointResult] = {}
            for chip_name, loaded in named.items():
                if comparison.partial:
                    break
                name = row_name(tables.row({"chip": chip_name}, problem, PointResult("ok")), comparison.problem)
                point = Point(loaded, fixed | problem, timing_only, cache, allow=allowed)
                device = quiet_device(point)  # a bad option is refused here, and does not become a row
                try:
                    if tune:
                        comparison.tunings[name] = tuning.tune_with(
                            workers, point, axes, trials, progress, other_caches=False
                        )
                    comparison.runs[name] = (
                        comparison.tunings[name].best if tune else found.run_on(device, point.params)
                    )
                except (KernelError, InputError) as error:
                    results[chip_name] = PointResult.of_error(error, found)
                except tuning.TuningInterrupted as stop:
                    comparison.tunings[name], comparison.runs[name] = stop.result, stop.result.best
                    comparison.partial = True
                except KeyboardInterrupt:
                    if not results and not comparison.rows:
                        raise
                    comparison.partial = True
                if isinstance(run := comparison.runs.get(name), Run):
                    results[chip_name] = _result_of(run, comparison.tunings.get(name), timing_only)
            comparison.rows += _rows(results, found.defaults | fixed | problem)
    if comparison.partial:
        raise ComparisonInterrupted(comparison)
    return comparison


def _compare_model(
    model: ModelWorkload, chips: Mapping[str, Chip], own_chips: Mapping[str, Chip], hw: Mapping[str, object],
    fixed: dict[str, object], axes: Mapping[str, list[object]],
) -> ChipComparison:  # fmt: skip
    """Each chip takes all its settings in a row, so that they share its operators."""
    from npusim.explore.model_points import limit_detail, run_point

    other_points = len(chips) * math.prod(map(len, axes.values()))
    fixed_hw, hw_axes = grid.split_chip_keys(model, next(iter(chips.values())), hw, other_points)
    axes = {**hw_axes, **axes}
    comparison = ChipComparison(model.name, rows=[], runs={}, tunings={}, problem=[*map(tables.column, axes)])
    choices = grid.combinations(axes)
    results: list[dict[str, PointResult]] = [{} for _ in choices]
    try:
        for (name, chip), (number, choice) in itertools.product(chips.items(), enumerate(choices)):
            settings = fixed | choice
            changes = fixed_hw | {key: settings.pop(key) for key in hw_axes}
            if not grid.belongs(chip, settings, own_chips):
                continue
            result, run = run_point(model, Point(chip, settings, True, "cold", changes))
            if run:
                comparison.runs[row_name(tables.row({"chip": name}, choice, result), comparison.problem)] = run
                result.metrics["limit_detail"] = limit_detail(run)
            results[number][name] = result
    except KeyboardInterrupt:
        if not any(results):
            raise
        comparison.partial = True
    comparison.rows = [row for choice, own in zip(choices, results) for row in _rows(own, fixed | choice)]
    if comparison.partial:
        raise ComparisonInterrupted(comparison)
    return comparison


def _result_of(run: Run, tuned: tuning.Tuning | None, timing_only: bool) -> PointResult:
    result = PointResult.of_run(run, {})
    result.metrics["limit_detail"] = find_limit(run.schedule).sentence
    if tuned and not (tuned.checked or tuned.partial or timing_only):
        reason = run.not_compared or "the outputs were not compared: the arrays are too large for numerics"
        result.metrics["not_compared"] = "; ".join(filter(None, [reason, disagreement(tuned.rows)]))
    return result


def _rows(results: Mapping[str, PointResult], params: Mapping[str, object]) -> list[dict[str, object]]:
    least_us = min((result.time_us for result in results.values()), default=0)
    for result in results.values():
        if result.status == "ok":
            result.metrics["relative_time"] = result.time_us / least_us
    return [tables.row({"chip": name}, params, result) for name, result in results.items()]
