"""From a profile on disk to a result for each of its rows."""

import os
from collections.abc import Mapping
from pathlib import Path

from npusim.errors import InputError
from npusim.hardware import ChipLike
from npusim.replay.batch import predict_all
from npusim.replay.profile import read_profile
from npusim.replay.results import Result, to_table
from npusim.replay.targets import assign_chips


def check_destination(out: str | os.PathLike[str], *inputs: ChipLike | None) -> Path:
    """Refuse, before the work is done, an output that is a folder or one of the inputs."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    for given in inputs:
        if isinstance(given, str | os.PathLike) and Path(given).expanduser().resolve() == path.resolve():
            raise InputError(f"{path} is also an input; write to another file")
    return path


def replay_rows(
    profile: str | os.PathLike[str], chip: ChipLike | None = None, *, measured_on: ChipLike | None = None,
    hw: Mapping[str, object] | None = None, cache: str = "model", out: str | os.PathLike[str] | None = None,
    jobs: int | None = None, progress: bool | None = None,
) -> list[Result]:  # fmt: skip
    """Do what `replay` does, and return each row's result without building a table."""
    destination = check_destination(out, profile, chip) if out else None
    entries = read_profile(profile, cache)
    work = assign_chips(profile, entries, chip, measured_on, hw)
    results = list(map(Result, entries, work, predict_all(work, jobs, progress)))
    if destination:
        from npusim.views.spreadsheet import write_csv

        write_csv(to_table(results), destination)
    return results
