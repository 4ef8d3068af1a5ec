"""Collectives against measurements of eight-card servers."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from npusim.hardware.system import load_system
from npusim.system.collectives import collective
from validation.markdown import mean_error, table

_TEXT = """## Collectives

Rows of low confidence are left aside. Four parameters of `8x910b` are fitted, to two thirds of one AlltoAll sweep
(`python -m validation fit-collectives FOLDER`); every third row is left out of that fit, though the
mechanisms were chosen with the whole sweep in view. Nothing is fitted to the other rows, but they are no independent
test: the rates of HCCS and RoCE were read from single transfers in the same profiles.

{table}

The ReduceScatter rows are of low confidence, because their size was not recorded. If it was that of the AllGather
beside them, npusim is off by {doubtful:+.0%}. Sources: {sources}.

**No measurement covers** Broadcast; ReduceScatter of known size; AllReduce or AllGather at any size but one, so no
small message; any rank count but eight; ring, halving-doubling, NHR, pipeline or pairwise; any collective across
servers; graph mode; the 310P; or the slowdown when communication and kernels overlap."""


def read_rows(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "collectives.csv")
    return rows.assign(fitted=(rows["collective"] == "AlltoAll") & (rows.index % 3 != 2))


def errors(rows: pd.DataFrame, hw: Mapping[str, float] | None = None) -> pd.Series:
    """Return each row's relative error. The one send that was measured went between two servers."""
    server, pair = load_system("8x910b", hw=hw), load_system("2x1x910b", hw=hw)
    predicted = [
        (collective("send", size, pair) if name == "P2P" else collective(name, size, server, ranks=ranks)).time_us
        for name, size, ranks in zip(rows["collective"], rows["bytes"], rows["ranks"])
    ]
    return predicted / rows["time_us"] - 1


def section(measured_dir: Path) -> str:
    every = read_rows(Path(measured_dir))
    rows, doubtful = every.query("confidence != 'low'"), errors(every.query("confidence == 'low'")).mean()
    lines = []
    for name, group in rows.assign(error=errors(rows).abs()).groupby("collective", sort=False):
        error, left_out = group["error"], group.loc[~group["fitted"], "error"]
        of_all = len(group), group["bytes"].nunique(), mean_error(error), f"{error.max():.1%}"
        lines.append((name, *of_all, len(left_out), mean_error(left_out)))
    header = ("Collective", "Rows", "Sizes", "Mean error", "Worst", "Rows left out of the fit", "Their mean error")
    return _TEXT.format(table=table(header, lines), doubtful=doubtful, sources=", ".join(rows["source"].unique()))


def fit(folder: Path) -> dict[str, float]:
    from scipy.optimize import least_squares

    rows, system = read_rows(folder).query("fitted"), load_system("8x910b")
    keys = [
        key
        for key, origin in system.provenance.items()
        if origin.confidence == "fitted" and "AlltoAll" in origin.source
    ]
    start = [getattr(getattr(system, section), name) for section, name in (key.split(".") for key in keys)]
    found = least_squares(lambda values: errors(rows, dict(zip(keys, values))), start, x_scale=start)
    return dict(zip(keys, found.x.round(3).tolist()))
