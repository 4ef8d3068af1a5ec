"""Sets chips side by side on one workload, each with its own best tiling."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from npusim.errors import InputError, KernelError
from npusim.explore import grid, tuning
from npusim.explore.trial import Outcome, Point, quiet_device
from npusim.explore.workers import Workers
from npusim.hardware import ChipLike
from npusim.result.run import Run
from npusim.views.choices import describe_comparison, quickest
from npusim.views.limits import find_limit
from npusim.workload.catalog import WorkloadLike, find_workload

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_CHIPS = ("910b3", "310p3")


@dataclass(repr=False)
class Comparison:
    """`runs` and `tunings` hold the chips on which the workload ran, by name."""

    name: str
    rows: list[dict[str, Any]]
    runs: dict[str, Run]
    tunings: dict[str, tuning.Tuning]

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each chip, with the columns of a sweep, `relative_time` and `limit_detail`."""
        table = grid.table(self.rows)
        table.attrs.update(workload=self.name, varied=["chip"])
        return table

    def summary(self) -> dict[str, Any]:
        """Return the quickest chip, its time and every row, ready for JSON."""
        best = quickest(self.rows) or {}
        tuned = list(dict.fromkeys(name for found in self.tunings.values() for name in found.tuned))
        head = {"name": self.name, "time_us": best.get("time_us"), "fastest": best.get("chip"), "tuned": tuned}
        return head | {"chips": [{"time_us": None} | row for row in self.rows]}

    def plot(self, ax: Any = None) -> Any:
        """Draw each chip's time and what limits it, and return the axes."""
        from npusim.views.curves import chip_bars

        return chip_bars(self.table, ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the table, the summary and an HTML page."""
        from npusim.views.exploration_pages import save_comparison

        save_comparison(self.summary(), self.table, self.runs, Path(folder))

    def __repr__(self) -> str:
        return describe_comparison(self.summary())


def compare(
    workload: WorkloadLike,
    /,
    chip: Iterable[ChipLike] = DEFAULT_CHIPS,
    *,
    hw: Mapping[str, Any] | None = None,
    tune: bool = True,
    timing_only: bool = False,
    cache: Literal["cold", "warm"] = "cold",
    trials: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
    params: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Comparison:
    """Run a workload on each chip, tuning the parameters that are not given, unless `tune` is false.

    A chip on which it does not run is a row that says what the chip lacks. The options are those of tune.
    """
    found, given = find_workload(workload), {**(params or {}), **keywords}
    if "chips" in given and "chips" not in found.parameters:
        chip = given.pop("chips")
    fixed, axes = grid.split(given, found.convert)
    tuning.check_trials(trials)
    if axes and not tune:
        raise InputError(f"'{next(iter(axes))}' has several values; without tuning, give one, or use sweep")
    runs, tunings, outcomes = {}, {}, {}
    with Workers(found, jobs, cluster) as workers:
        for name, loaded in grid.named_chips(chip, hw).items():
            point = Point(loaded, fixed, timing_only, cache)
            device = quiet_device(point)
            try:
                if tune:
                    tunings[name] = tuning.tune_with(workers, point, axes, trials, progress)
                runs[name] = tunings[name].best if tune else found.run_on(device, fixed)
            except (KernelError, InputError) as error:
                outcomes[name] = Outcome.of_error(error, found)
            else:
                outcomes[name] = Outcome.of_run(runs[name], {})
                outcomes[name].figures["limit_detail"] = find_limit(runs[name].schedule).sentence
    least_us = min(outcome.time_us for outcome in outcomes.values())
    for outcome in (outcome for outcome in outcomes.values() if outcome.status == "ok"):
        outcome.figures["relative_time"] = outcome.time_us / least_us
    rows = [grid.row({"chip": name}, found.defaults | fixed, outcome) for name, outcome in outcomes.items()]
    return Comparison(found.name, rows, runs, tunings)
