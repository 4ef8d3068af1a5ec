"""A replay as a table of rows, and its summary by operator."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

from npusim.replay.cache_fit import CacheFit, better_cache_state
from npusim.replay.communication import is_communication
from npusim.replay.profile import Entry
from npusim.replay.simulate import Prediction
from npusim.replay.targets import Job

if TYPE_CHECKING:
    import pandas as pd


GROUPS = ("simulated", "communication", "estimated", "unpredictable")


class Result(NamedTuple):
    entry: Entry
    job: Job
    prediction: Prediction

    @property
    def error(self) -> float | None:
        return self.entry.measured_us and self.prediction.time_us / self.entry.measured_us - 1

    @property
    def source(self) -> str:
        """Where its time came from."""
        own = self.job.row.own_operator
        return "roofline" if self.prediction.status != "simulated" else str(own.folder) if own else "library"

    @property
    def group(self) -> str:
        """Simulated communication stands apart, since it overlaps the kernels and its rows include waits for peers."""
        return (
            "communication"
            if self.job.row.exchange and self.prediction.status == "simulated"
            else self.prediction.status
        )


def mean_error(results: Iterable[Result]) -> float | None:
    errors = [abs(result.error) for result in results if result.error is not None]
    return fmean(errors) if errors else None


class Totals(TypedDict):
    """The errors and `measured_us` are those of the rows that have a measured time."""

    rows: int
    time_us: float
    vendor_us: float
    host_us: float
    measured_us: float | None
    sum_error: float | None
    mean_error: float | None


class OperatorTotals(Totals):
    operator: str
    status: str  # one of GROUPS
    reason: str  # why most of its rows were not simulated
    folder: str  # of the user's own operator, or empty
    other_block_rows: int  # in which that chose another block count than the profile has


class Summary(TypedDict):
    """`time_us`, `vendor_us` and `host_us` are those of the simulated kernels."""

    time_us: float
    simulated_share: float | None  # of the measured time of all rows but communication
    total_us: float
    vendor_us: float
    host_us: float
    chips: list[str]
    rows: int
    moved_rows: int
    simulated: Totals
    assumed: Totals  # the simulated rows that rest on an assumed value
    communication: Totals
    estimated: Totals
    unpredictable: Totals
    inferred_chip: str
    operators: list[OperatorTotals]
    better_cache: NotRequired[CacheFit]  # only if another cache state fits far better


def _totals(results: Sequence[Result]) -> Totals:
    timed = [result for result in results if result.entry.measured_us]
    measured = sum(result.entry.measured_us or 0 for result in timed)
    return {
        "rows": len(results),
        "time_us": sum(result.prediction.time_us for result in results),
        "vendor_us": sum(result.prediction.vendor_us for result in results),
        "host_us": sum(result.prediction.host_us for result in results),
        "measured_us": measured or None,
        "sum_error": sum(result.prediction.time_us for result in timed) / measured - 1 if timed else None,
        "mean_error": mean_error(timed),
    }


def _by_operator(results: Sequence[Result]) -> list[OperatorTotals]:
    groups = defaultdict(list)
    for result in results:
        groups[result.job.row.op_type, result.group].append(result)
    operators: list[OperatorTotals] = []
    for (name, status), group in groups.items():
        notes = Counter(result.prediction.note for result in group)
        reason = notes.most_common(1)[0][0] if status in ("estimated", "unpredictable") else ""
        own, other_blocks = group[0].job.row.own_operator, sum(result.prediction.other_blocks for result in group)
        operators.append({
            "operator": name, "status": status, "reason": reason, "folder": str(own.folder) if own else "",
            "other_block_rows": other_blocks, **_totals(group),
        })  # fmt: skip
    return sorted(operators, key=lambda one: -(one["measured_us"] or one["time_us"]))


def summarise(results: Sequence[Result]) -> Summary:
    """Return the totals of each group of rows, and those of each operator, longest first."""
    totals = {group: _totals([result for result in results if result.group == group]) for group in GROUPS}
    kernels_us = sum(
        result.entry.measured_us or 0 for result in results if not is_communication(result.job.row.op_type)
    )
    simulated = totals["simulated"]
    return {
        "time_us": simulated["time_us"],
        "simulated_share": (simulated["measured_us"] or 0) / kernels_us if kernels_us else None,
        "total_us": sum(result.prediction.time_us for result in results),
        "vendor_us": simulated["vendor_us"],
        "host_us": simulated["host_us"],
        "chips": sorted({result.job.chip.name for result in results}),
        "inferred_chip": next((result.job.inferred for result in results if result.job.inferred), ""),
        "rows": len(results),
        "moved_rows": sum(result.job.moved for result in results),
        "simulated": simulated,
        "assumed": _totals([result for result in results if result.prediction.assumed]),
        "communication": totals["communication"],
        "estimated": totals["estimated"],
        "unpredictable": totals["unpredictable"],
        "operators": _by_operator(results),
    }


def summarise_with_cache_fit(results: Sequence[Result]) -> Summary:
    """This may simulate a sample of the rows again."""
    summary = summarise(results)
    if fit := better_cache_state(results):
        summary["better_cache"] = fit
    return summary


def to_table(results: Sequence[Result]) -> "pd.DataFrame":
    """Return the rows, with their summary in `attrs`."""
    table = rows_table(results)
    table.attrs["summary"] = summarise_with_cache_fit(results)
    return table


def rows_table(results: Sequence[Result]) -> "pd.DataFrame":
    """Return the profile's own columns, as text, followed by the predictions."""
    import pandas as pd

    predictions = [result.prediction for result in results]
    added: dict[str, Iterable[float | str | None]] = {
        "Predicted(us)": [round(prediction.time_us, 3) for prediction in predictions],
        "Status": [prediction.status for prediction in predictions],
    }
    if any(result.entry.measured_us for result in results):
        added["Error(%)"] = [None if result.error is None else round(100 * result.error, 2) for result in results]
    added["Predicted vendor(us)"] = [round(prediction.vendor_us, 3) for prediction in predictions]
    if any(prediction.host_us for prediction in predictions):
        added["Predicted host(us)"] = [prediction.host_us for prediction in predictions]
    for pipe in sorted({pipe for prediction in predictions for pipe in prediction.pipes_us}):
        added[f"Predicted {pipe}"] = pd.Series([prediction.pipes_us.get(pipe) for prediction in predictions]).round(3)
    if any(result.job.row.own_operator for result in results):
        added["Predicted from"] = [result.source for result in results]
    added["Predicted on"] = [result.job.chip.name for result in results]
    added["Prediction note"] = [prediction.note for prediction in predictions]
    table = pd.DataFrame([result.entry.cells for result in results])
    # The file may be an earlier replay's.
    stale = [name for name in table if name in added or name.startswith("Predicted ")]
    return table.drop(columns=stale).assign(**added)
