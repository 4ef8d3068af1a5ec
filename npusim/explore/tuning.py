"""Searches a workload's space for its quickest legal choice of parameters."""

import functools
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from npusim.errors import InputError
from npusim.explore import grid
from npusim.explore.search import Search
from npusim.explore.trial import MISFITS, Outcome, Point, evaluate, lean, quiet_device
from npusim.explore.workers import Workers
from npusim.hardware import DEFAULT_CHIP, Chip, ChipLike, load_chip
from npusim.progress import Progress
from npusim.result.run import Run
from npusim.views.choices import describe_tuning
from npusim.workload.catalog import WorkloadLike, find_workload
from npusim.workload.definition import Workload
from npusim.workload.host import TooLargeForNumerics

if TYPE_CHECKING:
    import pandas as pd

MAX_ENUMERATED = 256  # a space of up to so many candidates is searched whole
DEFAULT_TRIALS = 84  # legal candidates to try in a larger one
MAX_GUIDED_TRIALS = 1000
_RUNNERS_UP = 4
_ROUND = 12  # fixed, so that the result does not depend on the number of workers
_ILLEGAL_PER_TRIAL = 3
_MAX_REJECTED_WINNERS = 8
_SHORTCUT_MARGIN = 1.03  # bounds hold for the exact schedule, which skipping steady loops may undercut a little


@dataclass(repr=False)
class Tuning:
    """What tune found."""

    best: Run
    params: dict[str, Any]  # pass these to run or sweep to get the winner again
    default_us: float | None  # None if the workload's own choice does not run
    checked: bool  # whether the winner ran with numerics and all checks
    candidates: int
    tuned: list[str]  # the columns of the parameters that were searched
    rows: list[dict[str, Any]]  # every trial, quickest first

    @property
    def time_us(self) -> float:
        return self.best.time_us

    @property
    def gain(self) -> float | None:
        """The default's time over the winner's."""
        return self.default_us and self.default_us / self.time_us

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate that was tried, quickest first, with the columns of a sweep and `bound_us`."""
        table = grid.table(self.rows)
        table.attrs.update(workload=self.best.name, varied=self.tuned)
        return table

    @property
    def runners_up(self) -> "pd.DataFrame":
        return self.trials.iloc[1:].query("status == 'ok'").head(_RUNNERS_UP)

    def plot(self, x: str | None = None, y: str | None = None, ax: Any = None) -> Any:
        """Draw the trials as a heat map over two parameters, and return the axes."""
        from npusim.views.heatmap import heatmap

        return heatmap(self.trials, x, y, ax=ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the trials, the summary and an HTML page."""
        from npusim.views.exploration_pages import save_tuning

        save_tuning(self.summary(), self.trials, self.best, Path(folder))

    def summary(self) -> dict[str, Any]:
        """Return the winner's figures and those of the search, ready for JSON."""
        return self.best.summary() | {
            "default_time_us": self.default_us,
            "gain": self.gain,
            "checked": self.checked,
            "candidates": self.candidates,
            "tuned": self.tuned,
            "winner": self.rows[0],
            "trials": dict(Counter(row["status"] for row in self.rows)),
            "runners_up": [row for row in self.rows[1:] if row["status"] == "ok"][:_RUNNERS_UP],
            "faulty": [row for row in self.rows if row["status"] not in ("ok", "pruned", *MISFITS)],
        }

    def __repr__(self) -> str:
        return describe_tuning(self.summary())


def tune(
    workload: WorkloadLike,
    /,
    chip: ChipLike = DEFAULT_CHIP,
    *,
    hw: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    cache: Literal["cold", "warm"] = "cold",
    trials: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
    params: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Tuning:
    """Search the workload's space. A parameter given one value is fixed, and one given a list takes those values.

    Candidates are only timed. The winner then runs with numerics and all checks, unless `timing_only`, and gives
    way to the next if it fails them. `trials` is how many legal candidates to try. The rest is as for sweep.
    """
    check_trials(trials)
    found = find_workload(workload)
    fixed, axes = grid.split({**(params or {}), **keywords}, found.convert)
    with Workers(found, jobs, cluster) as workers:
        return tune_with(workers, Point(load_chip(chip, hw), fixed, timing_only, cache), axes, trials, progress)


def check_trials(trials: int | None) -> None:
    if trials is not None and (not isinstance(trials, int) or trials < 1):
        raise InputError(f"trials must be a whole number above zero, not {trials!r}")


def tune_with(
    workers: Workers, default: Point, axes: dict[str, list[Any]], trials: int | None, progress: bool | None
) -> Tuning:
    """Tune around a point, which holds the chip, the fixed parameters and the options of the winner's run."""
    tuner = _Tuner(workers, default._replace(chip=lean(default.chip), timing_only=True), axes, default.timing_only)
    tuner.search(trials, progress)
    tuning = tuner.conclude()
    for run in (tuning.best, *tuning.best.launches):
        run.chip = default.chip
    return tuning


def _candidates(
    workload: Workload, chip: Chip, fixed: dict[str, Any], axes: dict[str, list[Any]]
) -> tuple[list[dict[str, Any]], bool]:
    """Return the candidates, and whether the workload has put them in order of promise."""
    ranked, ordered = [], False
    for choice in grid.combinations(axes):
        given = fixed | choice
        space = workload.space(chip, workload.defaults | given)
        ordered = isinstance(space, list)
        if not ordered:
            space = grid.combinations({name: values for name, values in space.items() if name not in given})
        ranked += [(rank, candidate | given) for rank, candidate in enumerate(space or [{}])]
        grid.check_size(len(ranked))
    ranked.sort(key=lambda entry: entry[0])
    return grid.distinct(candidate for _, candidate in ranked), ordered


class _Tuner:
    """`outcomes` is keyed by a candidate's place in `candidates`."""

    def __init__(self, workers: Workers, base: Point, axes: dict[str, list[Any]], timing_only: bool) -> None:
        self.workers, self.workload, self.base, self.timing_only = workers, workers.workload, base, timing_only
        device = quiet_device(base)  # refuses a bad option now, and not at each point
        try:
            self.candidates, self.ordered = _candidates(self.workload, base.chip, base.params, axes)
        except (LookupError, TypeError):
            self.workload.run_on(device, base.params)  # says better what the chip or the parameters lack
            raise
        names = {name for candidate in self.candidates for name in candidate}
        for name in names - self.workload.parameters.keys():
            self.workload.convert(name, None)  # names the mistyped parameter
        self.tuned = [
            grid.column(name) for name in self.workload.parameters if name in names and name not in base.params
        ]
        self.outcomes: dict[int, Outcome] = {}
        self.default = self._try_default()
        # The default competes, unless the user's own lists rule it out.
        self.has_default = not axes and self.candidates != [base.params]

    def _try_default(self) -> Outcome:
        outcome = evaluate(self.workload, self.base._replace(cutoff_us=math.inf))
        if outcome.status in ("unsupported", "error") and not self.timing_only:
            # A kernel that branches on its data, or a host that looks at its arrays, cannot run timing-only.
            with_numerics = evaluate(self.workload, self.base._replace(timing_only=False, cutoff_us=math.inf))
            if with_numerics.status != outcome.status and "timing-only" not in with_numerics.reason:
                self.base, outcome = self.base._replace(timing_only=False), with_numerics
        return outcome

    def search(self, trials: int | None, progress: bool | None) -> None:
        count = len(self.candidates)
        budget = min(count, trials or (count if count <= MAX_ENUMERATED else DEFAULT_TRIALS))
        if MAX_GUIDED_TRIALS < budget < count:
            raise InputError(f"trials can be up to {MAX_GUIDED_TRIALS:,}, or {count:,} to try every candidate")
        search, spent = Search(self.candidates, self.ordered), 0.0
        with Progress(f"tune {self.workload.name} on {self.base.chip.name}", budget, progress) as bar:
            while spent < budget and (places := search.ask(min(_ROUND, math.ceil(budget - spent)), budget < count)):
                self._try(places, int(budget - spent) - len(places))
                for place in places:
                    outcome = self.outcomes[place]
                    time_us = outcome.figures["bound_us"] if outcome.status == "pruned" else outcome.time_us
                    search.tell(place, time_us)
                    cost = 1 if math.isfinite(time_us) or budget == count else 1 / _ILLEGAL_PER_TRIAL
                    spent += cost
                    bar.advance(cost)
                if self._does_not_port():
                    break
        if self.has_default:
            self.outcomes[count] = self.default
            self.candidates.append(self.base.params)

    def _does_not_port(self) -> bool:
        """Whether the chip lacks one thing that the default and two rounds of candidates all need."""
        verdicts = {(outcome.status, outcome.reason) for outcome in self.outcomes.values()}
        return len(self.outcomes) >= 2 * _ROUND and verdicts == {("unsupported", self.default.reason)}

    def _ranking(self) -> list[int]:
        """Return the legal candidates, quickest first, without those that the host tiling made into an earlier one."""
        legal = [place for place, outcome in self.outcomes.items() if outcome.status == "ok"]
        # Of equals the default wins, since it changes nothing.
        legal.sort(key=lambda place: (self.outcomes[place].time_us, self.candidates[place] != self.base.params, place))
        firsts: dict[str, int] = {}
        for place in legal:
            firsts.setdefault(repr(self._row(place, figures=False)), place)
        return list(firsts.values())

    def _cutoff_us(self) -> float:
        ranking = self._ranking()
        return self.outcomes[ranking[_RUNNERS_UP]].time_us * _SHORTCUT_MARGIN if ranking[_RUNNERS_UP:] else math.inf

    def _try(self, places: list[int], to_follow: int = 0) -> None:
        cutoff_us = self._cutoff_us()
        points = [self.base._replace(params=self.candidates[place], cutoff_us=cutoff_us) for place in places]
        outcomes = dict(self.workers.outcomes(points, to_follow))
        self.outcomes |= {place: outcomes[number] for number, place in enumerate(places)}

    def conclude(self) -> Tuning:
        """Check the quickest candidates in turn, until one passes."""
        failure: Exception | None = None
        wrong: tuple[int, Run] | None = None
        rejected = 0
        while (ranking := self._ranking()) and (rejected < _MAX_REJECTED_WINNERS or self._default_is_sound):
            place = ranking[0]
            try:
                run, checked = self._run(self.candidates[place])
            except Exception as error:
                failure, verdict = failure or error, Outcome.of_error(error, self.workload)
            else:
                verdict = Outcome.of_run(run, self.workload.bind(self.candidates[place]))
                verdict.figures["bound_us"] = self.outcomes[place].figures["bound_us"]
                if verdict.status == "ok":
                    self.outcomes[place] = verdict
                    return self._result(place, run, checked)
                wrong = wrong or (place, run)
            self.outcomes[place], rejected = verdict, rejected + 1
            if self.candidates[place] == self.base.params:
                self.default = verdict
            # The fallen leader helped to prune others, which may now be among the best.
            cutoff_us = self._cutoff_us()
            self._try(
                [p for p, o in self.outcomes.items() if o.status == "pruned" and o.figures["bound_us"] <= cutoff_us]
            )
        if failure:
            raise failure
        if wrong:
            return self._result(*wrong, True)
        self._raise_commonest_failure()

    @functools.cached_property
    def _default_is_sound(self) -> bool:
        """If so, the fault lies with some choices and not with the whole kernel, and it is worth going on."""
        return evaluate(self.workload, self.base._replace(timing_only=self.timing_only)).status == "ok"

    def _run(self, params: dict[str, Any]) -> tuple[Run, bool]:
        point = self.base._replace(timing_only=self.timing_only)
        try:
            return self.workload.run_on(quiet_device(point), params), not self.timing_only
        except TooLargeForNumerics:
            return self.workload.run_on(quiet_device(self.base), params), False

    def _raise_commonest_failure(self) -> NoReturn:
        """Raise what a plain run would, of the default if it fails in that way too."""
        status = Counter(outcome.status for outcome in self.outcomes.values()).most_common(1)[0][0]
        places = [place for place, outcome in self.outcomes.items() if outcome.status == status]
        place = min(places, key=lambda place: (self.candidates[place] != self.base.params, place))
        if status != "crashed":
            self.workload.run_on(quiet_device(self.base), self.candidates[place])
        raise InputError(f"no candidate of {self.workload.name} runs: {self.outcomes[place].reason}")

    def _row(self, place: int, figures: bool = True) -> dict[str, Any]:
        params, outcome = self.workload.defaults | self.candidates[place], self.outcomes[place]
        if outcome.status != "invalid":
            params = self.workload.bind(self.candidates[place])
        shown = outcome if figures else Outcome("", chosen=outcome.chosen)
        return dict(grid.row({"chip": self.base.chip.name}, params, shown))

    def _result(self, winner: int, run: Run, checked: bool) -> Tuning:
        failed = sorted(
            (place for place, outcome in self.outcomes.items() if outcome.status != "ok"),
            key=lambda place: (self.outcomes[place].figures.get("bound_us", math.inf), place),
        )
        rows = [self._row(place) for place in dict.fromkeys([winner, *self._ranking(), *failed])]
        default_us = self.default.time_us if self.default.status == "ok" else None
        params = self.workload.bind(self.candidates[winner])
        return Tuning(run, params, default_us, checked, len(self.candidates) - self.has_default, self.tuned, rows)
