"""Predicting the rows of a profile with the operator library."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from npusim.hardware import ChipLike

if TYPE_CHECKING:
    import pandas as pd

    from npusim.replay.row import Folders


def replay(
    profile: str | os.PathLike[str], chip: ChipLike | None = None, *, measured_on: ChipLike | None = None,
    hw: Mapping[str, object] | None = None, cache: str = "model", out: str | os.PathLike[str] | None = None,
    operators: "Folders" = (), jobs: int | None = None, progress: bool | None = None,
) -> "pd.DataFrame":  # fmt: skip
    """Return a profile's rows in order, with `Predicted(us)`, `Status` and pipe times. `attrs["summary"]` sums them.

    `chip` is where to predict: by default each row's `Chip`, or else `measured_on`, or else the default chip.
    `cache` is the state of L2 for rows that name none. `operators` are folders with C++ operators of your own,
    whose rows are simulated from their source.
    """
    # Imported here, since `import npusim` loads this file and the operator library is slow to load.
    from npusim.replay.replaying import replay_rows
    from npusim.replay.results import to_table

    results = replay_rows(
        profile, chip, measured_on=measured_on, hw=hw, cache=cache, out=out, operators=operators, jobs=jobs,
        progress=progress,
    )  # fmt: skip
    return to_table(results)
