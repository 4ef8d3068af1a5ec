"""Where the time went between two runs. Times are in microseconds, because their clocks may differ."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import JsonValue

from npusim.errors import InputError
from npusim.views.explanation import Explanation
from npusim.views.page import Sections, Table, render_page, render_text
from npusim.views.recorded_run import CoreNames, RecordedRun, distinct_labels
from npusim.views.resources import op_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN_ROWS = 10
_VISIBLE = 0.002  # of the longer run


class RunComparison:
    """Each table has a column for `before`, for `after` and for the `change`, and the largest changes first."""

    def __init__(self, before: RecordedRun, after: RecordedRun, labels: Sequence[str] | None = None) -> None:
        self.before, self.after = before, after
        self.labels = list(labels or distinct_labels([before, after]))
        if len(self.labels) != 2:
            raise InputError(f"two runs take two labels, not {labels!r}")
        self.speedup = before.time_us / after.time_us
        self._explanations = Explanation(before, None), Explanation(after, None)

    def _table(self, columns: list[pd.Series], names: list[str], in_cycles: bool = True) -> pd.DataFrame:
        clocks = [side.run.chip.clock_mhz if in_cycles else 1 for side in self._explanations]
        table = pd.concat([c / clock for c, clock in zip(columns, clocks)], axis=1, keys=["before", "after"]).fillna(0)
        table = table.assign(change=table.after - table.before).rename_axis(names)
        return table.sort_values("change", key=abs, ascending=False, kind="stable")

    @functools.cached_property
    def critical_path(self) -> pd.DataFrame:
        """What each critical path is spent on. The changes add up to the difference in time."""
        return self._table([pd.Series(side.path_cycles) for side in self._explanations], ["spent on"])

    @functools.cached_property
    def lines(self) -> pd.DataFrame:
        """The critical paths by source line."""
        return self._table([side.lines.groupby("line").critical.sum() for side in self._explanations], ["line"])

    @functools.cached_property
    def stalls(self) -> pd.DataFrame:
        """Each pipe's time by cause, on the mean core of each kind."""
        table = self._table([side.mean_stalls.stack() for side in self._explanations], ["cores", "pipe", "cause"])
        return table[table.any(axis=1)]

    @functools.cached_property
    def instructions(self) -> pd.DataFrame:
        """How often each instruction runs, over all cores."""
        counts: list[Counter[str]] = [Counter(), Counter()]
        for count, side in zip(counts, self._explanations):
            for op, times in op_counts(side.run.schedule).items():
                count[op.name] += times
        return self._table([pd.Series(count) for count in counts], ["instruction"], in_cycles=False).astype(int)

    @property
    def verdict(self) -> str:
        first, second = (
            f"{label} ({side.run.time_us:,.2f} us)" for label, side in zip(self.labels, self._explanations)
        )
        if abs(self.speedup - 1) < _VISIBLE:
            return f"{second} takes as long as {first}."
        pace = (
            f"is {self.speedup:.2f} times as fast"
            if self.speedup > 1
            else f"takes {1 / self.speedup:.2f} times as long"
        )
        change = self.critical_path.change
        part = change.idxmin() if self.speedup > 1 else change.idxmax()
        limits = [side.limit for side in self._explanations]
        limit = f"stays {limits[0]}" if limits[0] == limits[1] else f"moves from {limits[0]} to {limits[1]}"
        return (
            f"{second} {pace} as {first}. The largest part of the difference is {part} on the critical path, "
            f"{change[part]:+,.2f} us. The limit {limit}."
        )

    def sections(self) -> Sections:
        least = _VISIBLE * max(self.before.time_us, self.after.time_us)

        def changed(table: pd.DataFrame, smallest: float, digits: int) -> list[Table]:
            formats = {"before": f",.{digits}f", "after": f",.{digits}f", "change": f"+,.{digits}f"}
            rows = table[table.change.abs() >= smallest].head(_SHOWN_ROWS)
            return [Table(rows, formats)] if len(rows) else []

        return {
            "": [self.verdict],
            "Critical path (us)": changed(self.critical_path, least, 2),
            "Critical path by source line (us)": changed(self.lines, least, 2),
            "Each pipe's time (us)": changed(self.stalls, least, 2),
            "Instructions": changed(self.instructions, 1, 0),
        }

    def plot(
        self, ax: "Axes | None" = None, *, cores: CoreNames = None, start_us: float = 0.0, end_us: float | None = None
    ) -> "Axes":
        """Draw both timelines on one time axis, and return the axes."""
        from npusim.views.plots import side_by_side

        return side_by_side(
            self.before, self.after, ax, labels=self.labels, cores=cores, start_us=start_us, end_us=end_us
        )

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the verdict and the tables, ready for JSON."""
        tables = {name: getattr(self, name) for name in ("critical_path", "lines", "stalls", "instructions")}
        head: dict[str, JsonValue] = {
            "verdict": self.verdict,
            "speedup": self.speedup,
            "before_us": self.before.time_us,
        }
        return head | {name: table.reset_index().to_dict("records") for name, table in tables.items()}

    @property
    def _title(self) -> str:
        return "From {} to {}".format(*self.labels)

    def __repr__(self) -> str:
        return render_text(self._title, self.sections())

    def _repr_html_(self) -> str:
        return render_page(self._title, self.sections(), fragment=True)
