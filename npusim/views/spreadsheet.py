"""Writes tables as CSV that a spreadsheet can open safely."""

import os
import re

import pandas as pd

from npusim.files import replacing

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str], *, index: bool = False, na_rep: str = "") -> None:
    """Write a table whole or not at all. Text that would be read as a formula gets a leading apostrophe.

    `na_rep` stands for a missing value.
    """
    safe = table.reset_index() if index else table.copy(deep=False)
    for place, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(place, safe.iloc[:, place].map(_inert, na_action="ignore"))
    with replacing(path) as scratch:
        # With this line end, a lone carriage return in a cell is quoted too, and cannot start a row.
        safe.rename(columns=_inert).to_csv(scratch, index=False, lineterminator="\r\n", na_rep=na_rep)


def _inert(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
