"""The result of tuning a workload for each of several problems, such as an operator's shapes."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from npusim.explore import tables
from npusim.views.exploration_text import describe_problem_tunings, settings_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from npusim.explore.tuning import Tuning


@dataclass(repr=False)
class ProblemTunings:
    """`tunings` has each problem on which a candidate ran, by a name such as "N=4096"."""

    name: str
    problem: list[str]  # the columns in which the problems differ
    rows: list[dict[str, object]] = field(default_factory=list)  # each problem's winner, or why it has none
    tunings: dict[str, "Tuning"] = field(default_factory=dict)
    partial: bool = False  # whether Ctrl-C cut it short

    def add(self, tuning: "Tuning") -> None:
        self.rows.append({**tuning.rows[0], "gain_over_default": tuning.gain})
        self.tunings[settings_text(tuning.rows[0], self.problem)] = tuning

    @property
    def tuned(self) -> list[str]:
        return list(dict.fromkeys(name for tuning in self.tunings.values() for name in tuning.tuned))

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each problem, with its winner, the columns of a sweep and `gain_over_default`."""
        return tables.table(self.rows, self.name, self.problem, self.problem)

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate that was tried, problem by problem."""
        rows = [row for tuning in self.tunings.values() for row in tuning.rows] or self.rows
        return tables.table(rows, self.name, [*self.problem, *self.tuned], self.problem)

    def summary(self) -> dict[str, object]:
        """Return each problem's winner, and the summary of its tuning, ready for JSON."""
        return {
            "name": self.name,
            "chip": self.rows[0]["chip"],
            "problem": self.problem,
            "tuned": self.tuned,
            "partial": self.partial,
            "winners": [{"time_us": None, **row} for row in self.rows],
            "tunings": {name: tuning.summary() for name, tuning in self.tunings.items()},
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the winners' times against the problem, and return the axes."""
        from npusim.views.curves import curves

        return curves(self.table, self.problem[0], ax=ax)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the trials, the summary and an HTML page."""
        from npusim.views.exploration_pages import save_problem_tunings

        save_problem_tunings(self.summary(), self.table, self.trials, Path(folder))

    def __repr__(self) -> str:
        return describe_problem_tunings(self.summary())
