"""Lays the results of points out as the rows of a table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from npusim.explore.trial import PointResult
from npusim.isa.op import Pipe

if TYPE_CHECKING:
    import pandas as pd

_ALWAYS = ("time_us", "status", "reason", "limit", "cycles")
_IF_KNOWN = (
    "samples_per_s", "frames_per_s", "tokens_per_s", "time_to_first_token_us", "time_per_output_token_us",
    "memory_gib", "estimated_us", "relative_time", "gain_over_default", "limit_detail", "bound_us",
    *(f"{pipe.lower()}_busy" for pipe in Pipe), "cube_tflops", "vector_tflops", "dram_gb_s", "max_error", "warnings",
    "not_compared", "output_digest", "model_notes",
)  # fmt: skip


def column(parameter: str) -> str:
    """Return a parameter's column, which must not be one of the results'."""
    return f"param_{parameter}" if parameter in ("chip", *_ALWAYS, *_IF_KNOWN) else parameter


def row(
    hardware: Mapping[str, object], params: Mapping[str, object], result: PointResult, as_asked: Iterable[str] = ()
) -> dict[str, object]:
    """Parameters show what the host tiling made of them, except those in `as_asked`."""
    values = {**params, **result.chosen} | {name: params[name] for name in as_asked if params[name] is not None}
    cells = {column(name): value for name, value in values.items()}
    return {**hardware, **cells, **result.metrics, "status": result.status, "reason": result.reason}


def table(
    rows: Sequence[Mapping[str, object]], workload: str, varied: list[str], problem: Sequence[str] = ()
) -> "pd.DataFrame":
    """`varied` names the columns that plots and pages take for their axes. Those in `problem` change the problem."""
    import pandas as pd

    seen = dict.fromkeys(name for row in rows for name in row)
    inputs = [name for name in seen if name not in (*_ALWAYS, *_IF_KNOWN)]
    frame = pd.DataFrame(rows, columns=[*inputs, *_ALWAYS, *(name for name in _IF_KNOWN if name in seen)])
    # Whole numbers stay whole where a failed point leaves a gap.
    for name in ("cycles", *inputs):
        values = [row.get(name) for row in rows]
        if {type(value) for value in values} == {int, type(None)}:
            frame[name] = pd.array(values, "Int64")
    frame = frame.astype({name: float for name in ("time_us", "max_error") if name in frame})
    frame.attrs.update(workload=workload, varied=varied, problem=list(problem))
    return frame
