"""Searches a workload's space for its fastest legal choice of parameters."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from npusim.errors import InputError, KernelError
from npusim.explore import grid, tables
from npusim.explore.problem_tunings import ProblemTunings
from npusim.explore.trial import DOES_NOT_FIT, Point, PointResult, quiet_device
from npusim.explore.tuner import RUNNERS_UP, Tuner, Winner
from npusim.explore.workers import DaskCluster, Workers
from npusim.hardware import DEFAULT_CHIP, ChipLike, load_chip
from npusim.progress import Interrupted
from npusim.result.execution import CacheState
from npusim.result.run import Run
from npusim.views.exploration_text import describe_tuning, disagreement
from npusim.workload.catalog import WorkloadLike, find_with_params

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_ENUMERATED = 256  # a space of up to so many candidates is searched whole
DEFAULT_TRIALS = 84  # legal candidates to try in a larger one
MAX_GUIDED_TRIALS = 1000


@dataclass(repr=False)
class Tuning:
    """What tune found."""

    best: Run
    params: dict[str, object]  # pass these to run or sweep to get the winner again
    default_us: float | None  # None if the workload's own choice does not run
    checked: bool  # whether the winner ran with numerics and all checks
    candidates: int
    tuned: list[str]  # the columns of the parameters that were searched
    rows: list[dict[str, object]]  # every trial, fastest first
    partial: bool = False  # whether Ctrl-C cut the search short
    other_cache_winners: list[dict[str, object]] = field(default_factory=list)  # for the states with another winner

    @property
    def time_us(self) -> float:
        return self.best.time_us

    @property
    def gain(self) -> float | None:
        """The default's time over the winner's."""
        return self.default_us and self.default_us / self.time_us

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate that was tried, fastest first, with the columns of a sweep and `bound_us`."""
        return tables.table(self.rows, self.best.name, self.tuned)

    @property
    def runners_up(self) -> "pd.DataFrame":
        return self.trials.iloc[1:].query("status == 'ok'").head(RUNNERS_UP)

    def plot(self, x: str | None = None, y: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the trials as a heat map over two parameters, and return the axes."""
        from npusim.views.heatmap import heatmap

        return heatmap(self.trials, x, y, ax=ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the trials, the summary and an HTML page."""
        from npusim.views.exploration_pages import save_tuning

        save_tuning(self.summary(), self.trials, self.best, Path(folder))

    def summary(self) -> dict[str, object]:
        """Return the winner's summary and that of the search, ready for JSON."""
        return {
            **self.best.summary(),
            "default_time_us": self.default_us,
            "gain": self.gain,
            "checked": self.checked,
            **({"disagreement": text} if (text := disagreement(self.rows)) else {}),
            "partial": self.partial,
            "candidates": self.candidates,
            "tuned": self.tuned,
            "winner": self.rows[0],
            "other_cache_winners": self.other_cache_winners,
            "trials": dict(Counter(row["status"] for row in self.rows)),
            "runners_up": [row for row in self.rows[1:] if row["status"] == "ok"][:RUNNERS_UP],
            "faulty": [row for row in self.rows if row["status"] not in ("ok", "pruned", *DOES_NOT_FIT)],
        }

    def __repr__(self) -> str:
        return describe_tuning(self.summary())


class TuningInterrupted(Interrupted):
    """`result` is the best so far."""

    def __init__(self, result: Tuning) -> None:
        super().__init__(f"interrupted after {len(result.rows):,} trials; the result is partial", result.trials)
        self.result = result


class ProblemsInterrupted(Interrupted):
    """`result` has the problems that were done, and the best so far for the one that was being tuned."""

    def __init__(self, result: ProblemTunings) -> None:
        super().__init__(f"interrupted after {len(result.rows):,} problems; the result is partial", result.table)
        self.result = result


def tune(
    workload: WorkloadLike,
    /,
    chip: ChipLike = DEFAULT_CHIP,
    *,
    hw: Mapping[str, object] | None = None,
    timing_only: bool = False,
    cache: CacheState = "cold",
    allow: str | Iterable[str] = frozenset(),
    trials: int | None = None,
    jobs: int | None = None,
    cluster: DaskCluster = None,
    progress: bool | None = None,
    params: Mapping[str, object] | None = None,
    **keywords: object,
) -> Tuning | ProblemTunings:
    """Search the workload's space. A parameter given one value is fixed, and one given a list takes those values.

    Candidates are only timed. The winner then runs with numerics and all checks, unless `timing_only`, and gives
    way to the next if it fails them. `trials` is how many legal candidates to try. The rest is as for sweep.
    If lists change the problem, as an operator's shapes do, each problem is tuned, and the result has them all.
    After Ctrl-C, the KeyboardInterrupt has the best so far as `result`.
    """
    check_trials(trials)
    found, allowed, given = find_with_params(workload, allow, {**(params or {}), **keywords})
    fixed, axes = grid.split(given, found.convert)
    problems = {name: axes.pop(name) for name in found.problem_axes(fixed, axes)}
    default = Point(load_chip(chip, hw), fixed, timing_only, cache, allow=allowed)
    with Workers(found, jobs, cluster) as workers:
        if problems:
            return _tune_each(workers, default, problems, axes, trials, progress)
        return tune_with(workers, default, axes, trials, progress)


def _tune_each(
    workers: Workers, default: Point, problems: dict[str, list[object]], axes: dict[str, list[object]],
    trials: int | None, progress: bool | None,
) -> ProblemTunings:  # fmt: skip
    """A problem on which no candidate runs is a row that says why."""
    quiet_device(default)  # a bad option is refused here, and does not become a row
    workload = workers.workload
    found = ProblemTunings(workload.name, [*map(tables.column, problems)])
    for problem in grid.combinations(problems):
        point = default._replace(params=default.params | problem)
        try:
            found.add(tune_with(workers, point, axes, trials, progress))
        except (KernelError, InputError) as error:
            failure = PointResult.of_error(error, workload)
            found.rows.append(tables.row({"chip": point.chip.name}, workload.defaults | point.params, failure))
        except KeyboardInterrupt as stop:
            if isinstance(stop, TuningInterrupted):
                found.add(stop.result)
            if not found.rows:
                raise
            found.partial = True
            raise ProblemsInterrupted(found) from None
    return found


def check_trials(trials: int | None) -> None:
    if trials is not None and (not isinstance(trials, int) or trials < 1):
        raise InputError(f"trials must be a whole number above zero, not {trials!r}")


def tune_with(
    workers: Workers, default: Point, axes: dict[str, list[object]], trials: int | None, progress: bool | None,
    other_caches: bool = True,
) -> Tuning:  # fmt: skip
    """Tune around a point, which holds the chip, the fixed parameters and the options of the winner's run.

    With `other_caches`, the leaders are also timed under the other cache states.
    """
    tuner = Tuner(workers, default, axes)
    try:
        tuner.search(_trials_in(tuner.space_size, trials), progress)
        winner = tuner.check_leaders()
    except KeyboardInterrupt:
        if (leader := tuner.leader_so_far()) is None:
            raise
        raise TuningInterrupted(_outcome(workers, default, tuner, leader, partial=True)) from None
    tuning = _outcome(workers, default, tuner, winner, partial=False)
    try:
        tuning.other_cache_winners = tuner.winners_by_cache(winner) if other_caches else []
    except KeyboardInterrupt:
        tuning.partial = True
        raise TuningInterrupted(tuning) from None
    return tuning


def _outcome(workers: Workers, default: Point, tuner: Tuner, winner: Winner, partial: bool) -> Tuning:
    for run in (winner.run, *winner.run.launches):
        run.chip = default.chip  # with its provenance
    return Tuning(
        best=winner.run,
        params=workers.workload.bind(tuner.candidates[winner.number]),
        default_us=tuner.default_result.time_us if tuner.default_result.status == "ok" else None,
        checked=winner.checked,
        candidates=tuner.space_size,
        tuned=tuner.tuned,
        rows=tuner.rows(winner),
        partial=partial,
    )


def _trials_in(space_size: int, asked: int | None) -> int:
    trials = min(space_size, asked or (space_size if space_size <= MAX_ENUMERATED else DEFAULT_TRIALS))
    if MAX_GUIDED_TRIALS < trials < space_size:
        raise InputError(f"trials can be up to {MAX_GUIDED_TRIALS:,}, or {space_size:,} to try every candidate")
    return trials
