"""The steps of a tuning: list the candidates, time the promising ones, and check the fastest."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from npusim.errors import InputError
from npusim.explore import grid, tables
from npusim.explore.search import GuidedSearch
from npusim.explore.trial import Point, PointResult, evaluate, quiet_device, without_provenance
from npusim.explore.workers import Workers
from npusim.progress import Progress
from npusim.result.execution import CACHE_STATES
from npusim.result.run import Run
from npusim.workload.definition import Workload
from npusim.workload.host import TooLargeForNumerics

RUNNERS_UP = 4
_CACHE_RIVALS = 7  # the next fastest, which are timed against the winner under the other cache states
_ROUND = 12  # fixed, so that the result does not depend on the number of workers
_ILLEGAL_PER_TRIAL = 3
_MAX_REJECTED_WINNERS = 8
_SHORTCUT_MARGIN = 1.03  # bounds hold for the exact schedule, which skipping steady loops may undercut a little


class Winner(NamedTuple):
    number: int  # among the candidates
    run: Run
    checked: bool  # whether it ran with numerics and all checks


def _list_candidates(
    workload: Workload, base: Point, axes: Mapping[str, Sequence[object]]
) -> tuple[list[dict[str, object]], bool]:
    """Return the candidates, and whether the workload has put them in order of promise."""
    ranked, ordered = [], False
    for choice in grid.combinations(axes):
        given = base.params | choice
        space = workload.space(base.chip, workload.defaults | given)
        ordered = isinstance(space, list)
        if isinstance(space, dict):
            space = grid.combinations({name: values for name, values in space.items() if name not in given})
        ranked += [(rank, candidate | given) for rank, candidate in enumerate(space or [{}])]
        grid.check_size(len(ranked))
    ranked.sort(key=lambda entry: entry[0])
    return grid.distinct(candidate for _, candidate in ranked), ordered


class Tuner:
    """`default` holds the chip, the fixed parameters and the options of the winner's run.

    Candidates go by their number in `candidates`. The default, if it competes, comes after the `space_size` others.
    """

    def __init__(self, workers: Workers, default: Point, axes: Mapping[str, Sequence[object]]) -> None:
        self._workers, self._workload = workers, workers.workload
        self._check_point = default._replace(chip=without_provenance(default.chip))
        timing_only = default.timing_only or not self._workload.tunes_with_numerics
        self._trial_point = self._check_point._replace(timing_only=timing_only)
        self._results: dict[int, PointResult] = {}
        self.candidates, self._ordered = self._read_space(axes)
        self.space_size = len(self.candidates)
        self.tuned = self._tuned_columns()
        self.default_result = self._try_default()
        # The default competes, unless the user's own lists rule it out.
        self._default_competes = not axes and self.candidates != [default.params]

    def _read_space(self, axes: Mapping[str, Sequence[object]]) -> tuple[list[dict[str, object]], bool]:
        device = quiet_device(self._trial_point)  # refuses a bad option now, and not at each point
        try:
            return _list_candidates(self._workload, self._trial_point, axes)
        except (LookupError, TypeError):
            self._workload.run_on(device, self._trial_point.params)  # says better what the chip or the parameters lack
            raise

    def _tuned_columns(self) -> list[str]:
        names = {name for candidate in self.candidates for name in candidate} - self._trial_point.params.keys()
        for name in names:
            self._workload.check_name(name)
        return [tables.column(name) for name in self._workload.parameters if name in names]

    def _try_default(self) -> PointResult:
        """A kernel that branches on its data, or a host that reads its arrays, turns on numerics for all trials."""
        result = evaluate(self._workload, self._trial_point._replace(cutoff_us=math.inf))
        if result.too_large_for_numerics:
            self._trial_point = self._trial_point._replace(timing_only=True)
            return evaluate(self._workload, self._trial_point._replace(cutoff_us=math.inf))
        if result.status in ("unsupported", "error") and not self._check_point.timing_only:
            with_numerics = evaluate(self._workload, self._check_point._replace(cutoff_us=math.inf))
            if with_numerics.status != result.status and "timing-only" not in with_numerics.reason:
                self._trial_point = self._check_point
                return with_numerics
        return result

    def search(self, trials: int, progress: bool | None) -> None:
        """Time so many legal candidates. An illegal one counts for less, unless all are to be tried."""
        search, spent = GuidedSearch(self.candidates, self._ordered), 0.0
        guided = trials < self.space_size
        with Progress(f"tune {self._workload.name} on {self._trial_point.chip.name}", trials, progress) as bar:
            while spent < trials and not self._chip_lacks_something():
                numbers = search.ask(min(_ROUND, math.ceil(trials - spent)), guided)
                if not numbers:
                    break
                self._try(numbers, to_follow=int(trials - spent) - len(numbers))
                for number in numbers:
                    result = self._results[number]
                    time_us = result.bound_us if result.status == "pruned" else result.time_us
                    search.tell(number, time_us)
                    cost = 1 / _ILLEGAL_PER_TRIAL if guided and math.isinf(time_us) else 1
                    spent += cost
                    bar.advance(cost)
        self._enter_default()

    def _enter_default(self) -> None:
        if self._default_competes and self.space_size not in self._results:
            self._results[self.space_size] = self.default_result
            self.candidates.append(self._trial_point.params)

    def _chip_lacks_something(self) -> bool:
        """Whether the chip lacks one thing that the default and two rounds of candidates all need."""
        verdicts = {(result.status, result.reason) for result in self._results.values()}
        return len(self._results) >= 2 * _ROUND and verdicts == {("unsupported", self.default_result.reason)}

    def _try(self, numbers: Sequence[int], to_follow: int = 0) -> None:
        cutoff_us = self._cutoff_us()
        points = [self._trial_point._replace(params=self.candidates[number], cutoff_us=cutoff_us) for number in numbers]
        finished: dict[int, PointResult] = {}
        try:
            with contextlib.closing(self._workers.evaluate(points, to_follow)) as results:
                for index, result in results:
                    finished[index] = result
        finally:  # also after Ctrl-C
            self._results |= {numbers[index]: finished[index] for index in sorted(finished)}
        too_large = [number for number in numbers if self._results[number].too_large_for_numerics]
        if too_large and not self._trial_point.timing_only:
            self._trial_point = self._trial_point._replace(timing_only=True)
            self._try(too_large)

    def _cutoff_us(self) -> float:
        """A candidate that must take longer than this is neither the winner nor a runner-up."""
        ranking = self._ranking()
        return self._results[ranking[RUNNERS_UP]].time_us * _SHORTCUT_MARGIN if len(ranking) > RUNNERS_UP else math.inf

    def _is_default(self, number: int) -> bool:
        return self.candidates[number] == self._trial_point.params

    def _ranking(self) -> list[int]:
        """Return the legal candidates, fastest first, without those that the host tiling made into an earlier one."""
        legal = [number for number, result in self._results.items() if result.status == "ok"]
        # Of equals the default wins, since it changes nothing.
        legal.sort(key=lambda number: (self._results[number].time_us, not self._is_default(number), number))
        firsts: dict[str, int] = {}
        for number in legal:
            firsts.setdefault(repr(self._params(number) | self._results[number].chosen), number)
        return list(firsts.values())

    def check_leaders(self) -> Winner:
        """Check the fastest candidates in turn, until one passes. If all give wrong results, the fastest wins."""
        first_error: Exception | None = None
        first_wrong: Winner | None = None
        rejected = 0
        while (ranking := self._ranking()) and (rejected < _MAX_REJECTED_WINNERS or self._default_is_sound):
            number = ranking[0]
            try:
                leader = self._run_with_checks(number)
            except Exception as error:
                first_error = first_error or error
                self._reject(number, PointResult.of_error(error, self._workload))
            else:
                result = PointResult.of_run(leader.run, self._params(number))
                result.metrics["bound_us"] = self._results[number].bound_us
                if result.status == "ok":
                    self._results[number] = result
                    return leader
                first_wrong = first_wrong or leader
                self._reject(number, result)
            rejected += 1
        if first_error:
            raise first_error
        wrong = [number for number, result in self._results.items() if result.status == "wrong"]
        if wrong and not first_wrong:  # the trials had numerics
            return self._run_with_checks(min(wrong, key=lambda number: self._results[number].metrics["time_us"] or 0))
        return first_wrong or self._raise_commonest_failure()

    def winners_by_cache(self, winner: Winner) -> list[dict[str, object]]:
        """Return, for each other cache state under which a leader clearly beats the winner, the fastest of them."""
        rivals = [number for number in self._ranking() if number != winner.number][:_CACHE_RIVALS]
        if not rivals or winner.run.correct is False:
            return []
        found: list[dict[str, object]] = []
        for cache in (state for state in CACHE_STATES if state != self._trial_point.cache):
            point = self._trial_point._replace(cache=cache, params=self.candidates[winner.number])
            winner_us = evaluate(self._workload, point).time_us
            points = [point._replace(params=self.candidates[number], cutoff_us=winner_us) for number in rivals]
            with contextlib.closing(self._workers.evaluate(points)) as evaluated:
                results = {rivals[index]: result for index, result in evaluated}
            best = min(rivals, key=lambda number: results[number].time_us)
            if results[best].time_us * _SHORTCUT_MARGIN < winner_us < math.inf:
                row = tables.row({}, self._params(best), results[best])
                params = {name: row.get(name) for name in self.tuned}
                found.append({"cache": cache, "params": params, "time_us": row["time_us"], "winner_us": winner_us})
        return found

    def leader_so_far(self) -> Winner | None:
        """Time the fastest candidate again to get its Run, without the checks, which may take long."""
        self._enter_default()
        if not (ranking := self._ranking()):
            return None
        run = self._workload.run_on(quiet_device(self._trial_point), self.candidates[ranking[0]])
        return Winner(ranking[0], run, checked=False)

    def _run_with_checks(self, number: int) -> Winner:
        try:
            run = self._workload.run_on(quiet_device(self._check_point), self.candidates[number])
        except TooLargeForNumerics:
            run = self._workload.run_on(quiet_device(self._trial_point), self.candidates[number])
            return Winner(number, run, checked=False)
        return Winner(number, run, checked=not (self._check_point.timing_only or run.not_compared))

    def _reject(self, number: int, result: PointResult) -> None:
        self._results[number] = result
        if self._is_default(number):
            self.default_result = result
        # The fallen leader helped to prune others, which may now be among the best.
        cutoff_us = self._cutoff_us()
        self._try([n for n, other in self._results.items() if other.status == "pruned" and other.bound_us <= cutoff_us])

    @functools.cached_property
    def _default_is_sound(self) -> bool:
        """If so, the fault lies with some choices and not with the whole kernel, and it is worth going on."""
        return evaluate(self._workload, self._check_point).status == "ok"

    def _raise_commonest_failure(self) -> NoReturn:
        """Raise what a plain run would, of the default if it fails in that way too."""
        status = Counter(result.status for result in self._results.values()).most_common(1)[0][0]
        numbers = [number for number, result in self._results.items() if result.status == status]
        number = min(numbers, key=lambda number: (not self._is_default(number), number))
        if status != "crashed":
            self._workload.run_on(quiet_device(self._trial_point), self.candidates[number])
        raise InputError(f"no candidate of {self._workload.name} runs: {self._results[number].reason}")

    def _params(self, number: int) -> dict[str, object]:
        if self._results[number].status == "invalid":  # perhaps because they cannot be bound
            return self._workload.defaults | self.candidates[number]
        return self._workload.bind(self.candidates[number])

    def rows(self, winner: Winner) -> list[dict[str, object]]:
        """Return a row for each trial: the winner, the other legal ones by time, and the rest by lower bound."""
        failed = [number for number, result in self._results.items() if result.status != "ok"]
        failed.sort(key=lambda number: (self._results[number].bound_us, number))
        hardware = {"chip": self._trial_point.chip.name}
        numbers = dict.fromkeys([winner.number, *self._ranking(), *failed])
        return [tables.row(hardware, self._params(number), self._results[number]) for number in numbers]
