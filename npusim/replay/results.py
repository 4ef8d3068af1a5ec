"""A replay as a table of rows, and its summary by operator."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from npusim.replay.profile import Entry
from npusim.replay.simulate import Prediction
from npusim.replay.targets import Job

if TYPE_CHECKING:
    import pandas as pd


class Result(NamedTuple):
    entry: Entry
    job: Job
    prediction: Prediction

    @property
    def error(self) -> float | None:
        return self.entry.measured_us and self.prediction.time_us / self.entry.measured_us - 1


def mean_error(results: Iterable[Result]) -> float | None:
    errors = [abs(result.error) for result in results if result.error is not None]
    return fmean(errors) if errors else None


def _totals(results: Sequence[Result]) -> dict[str, Any]:
    """The sums are compared over the rows that have a measured time."""
    timed = [result for result in results if result.entry.measured_us]
    measured = sum(result.entry.measured_us or 0 for result in timed)
    return {
        "rows": len(results),
        "time_us": sum(result.prediction.time_us for result in results),
        "measured_us": measured or None,
        "sum_error": sum(result.prediction.time_us for result in timed) / measured - 1 if timed else None,
        "mean_error": mean_error(timed),
    }


def summarise(results: Sequence[Result]) -> dict[str, Any]:
    """Return the totals, with simulated and estimated rows apart, and those of each operator, longest first."""
    groups = defaultdict(list)
    for result in results:
        groups[result.job.row.op_type, result.prediction.status].append(result)
    operators = []
    for (name, status), group in groups.items():
        reason = Counter(result.prediction.note for result in group).most_common(1)[0][0]
        operators.append(
            {"operator": name, "status": status, "reason": reason * (status == "estimated")} | _totals(group)
        )
    return {
        "time_us": sum(result.prediction.time_us for result in results),
        "chips": sorted({result.job.chip.name for result in results}),
        "rows": len(results),
        "moved_rows": sum(result.job.moved for result in results),
        **{s: _totals([r for r in results if r.prediction.status == s]) for s in ("simulated", "estimated")},
        "operators": sorted(operators, key=lambda one: -(one["measured_us"] or one["time_us"])),
    }


def to_table(results: Sequence[Result]) -> "pd.DataFrame":
    """Return the profile's own columns, as text, followed by the predictions."""
    import pandas as pd

    predictions = [result.prediction for result in results]
    added: dict[str, Any] = {
        "Predicted(us)": [round(prediction.time_us, 3) for prediction in predictions],
        "Status": [prediction.status for prediction in predictions],
    }
    if any(result.entry.measured_us for result in results):
        added["Error(%)"] = [None if result.error is None else round(100 * result.error, 2) for result in results]
    for pipe in sorted({pipe for prediction in predictions for pipe in prediction.pipes_us}):
        added[f"Predicted {pipe}"] = pd.Series([prediction.pipes_us.get(pipe) for prediction in predictions]).round(3)
    added["Predicted on"] = [result.job.chip.name for result in results]
    added["Prediction note"] = [prediction.note for prediction in predictions]
    table = pd.DataFrame([result.entry.cells for result in results])
    # The file may be an earlier replay's.
    stale = [name for name in table if name in added or name.startswith("Predicted ")]
    table = table.drop(columns=stale).assign(**added)
    table.attrs["summary"] = summarise(results)
    return table
