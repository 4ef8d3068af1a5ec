"""From a profile on disk to a result for each of its rows."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from npusim.errors import InputError
from npusim.hardware import ChipLike
from npusim.outputs import check_file
from npusim.progress import Interrupted
from npusim.replay.batch import predict_each
from npusim.replay.profile import Entry, read_profile
from npusim.replay.results import Result, rows_table, summarise
from npusim.replay.row import Folders
from npusim.replay.targets import assign_chips

if TYPE_CHECKING:
    import pandas as pd


def check_destination(out: str | os.PathLike[str], kind: str, *inputs: ChipLike | None) -> Path:
    """Refuse, before the work is done, an output that is an input, or is not npusim's own `kind` of file."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    for given in inputs:
        if isinstance(given, str | os.PathLike) and Path(given).expanduser().resolve() == path.resolve():
            raise InputError(f"{path} is also an input; write to another file")
    check_file(path, kind)
    return path


def replay_rows(
    profile: str | os.PathLike[str], chip: ChipLike | None = None, *, measured_on: ChipLike | None = None,
    hw: Mapping[str, object] | None = None, cache: str = "model", out: str | os.PathLike[str] | None = None,
    operators: Folders = (), jobs: int | None = None, progress: bool | None = None,
) -> list[Result]:  # fmt: skip
    """Do what `replay` does, and return each row's result without building a table."""
    destination = check_destination(out, "replay.csv", profile, chip) if out else None
    entries = read_profile(profile, cache, operators)
    work = assign_chips(profile, entries, chip, measured_on, hw)
    done: dict[int, Result] = {}
    try:
        with closing(predict_each(work, jobs, progress)) as predictions:
            for number, prediction in predictions:
                done[number] = Result(entries[number], work[number], prediction)
    except KeyboardInterrupt:
        if not done:
            raise
        table = _partial_table(entries, done)
        time_us = table.attrs["summary"]["total_us"]
        message = f"interrupted after {len(done):,} of {len(entries):,} rows, which take {time_us:,.1f} us"
        if destination:
            _save(table, destination)
        raise Interrupted(message + (f"; this partial result is in {out}" if out else ""), table) from None
    results = [done[number] for number in range(len(entries))]
    if destination:
        _save(rows_table(results), destination)
    return results


def _partial_table(entries: Sequence[Entry], done: Mapping[int, Result]) -> "pd.DataFrame":
    """Return every row. Those that are not done have the status `interrupted`, and are not in the summary."""
    import pandas as pd

    results = [done[number] for number in sorted(done)]
    finished = rows_table(results).set_axis(sorted(done))
    table = finished.reindex(range(len(entries))).fillna({"Status": "interrupted"})
    profile = pd.DataFrame([entry.cells for entry in entries])
    own_columns = list(table.columns[: table.columns.get_loc("Predicted(us)")])
    table[own_columns] = profile[own_columns]
    table.attrs = {"summary": summarise(results), "partial": True}
    return table


def _save(table: "pd.DataFrame", path: Path) -> None:
    from npusim.views.spreadsheet import write_csv

    check_file(path, "replay.csv")  # again, since a replay takes long enough for an edit
    write_csv(table, path)
