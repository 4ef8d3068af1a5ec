"""Reading msprof's op_summary.csv and kernel_details.csv, and tables like them."""

import csv
import io
import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path

from npusim.explore.replay.row import Row, Tensor
from npusim.files import read_text

_TYPES = {"float": "float32", "bf16": "bfloat16", "double": "float64", "bool": "uint8"}


@dataclass
class Entry:
    """One line of a profile."""

    index: int  # among the data rows, from 0
    cells: dict[str, str]
    row: Row
    measured_us: float | None

    @property
    def held_out(self) -> bool:
        """Every third row is left out of fits."""
        return self.index % 3 == 2


def _tensors(cells: dict[str, str], side: str) -> tuple[Tensor | None, ...]:
    shapes, types, formats = (
        cells.get(f"{side} {column}", "").strip('"').replace("N/A", "").split(";")
        for column in ("Shapes", "Data Types", "Formats")
    )
    tensors: list[Tensor | None] = []
    for shape, dtype, layout in itertools.zip_longest(shapes, types, formats, fillvalue=""):
        dtype = dtype.lower().removeprefix("dt_")
        sizes = tuple(int(size) for size in shape.split(",") if size)
        tensors.append(None if dtype in ("", "undefined") else Tensor(sizes, _TYPES.get(dtype, dtype), layout or "ND"))
    return tuple(tensors)


def read_profile(path: str | os.PathLike[str]) -> list[Entry]:
    entries = []
    for index, cells in enumerate(csv.DictReader(io.StringIO(read_text(Path(path), 2**28)))):
        blocks = int(cells.get("Block Dim") or cells.get("Block Num") or 0)
        row = Row(
            cells.get("OP Type") or cells["Type"],
            _tensors(cells, "Input"),
            _tensors(cells, "Output"),
            json.dumps(json.loads(cells.get("Attributes") or "{}"), sort_keys=True),
            blocks or None,
            cells.get("Chip") or "910b3",
            cells.get("Cache") or "model",
        )
        entries.append(Entry(index, cells, row, float(cells.get("Task Duration(us)") or cells["Duration(us)"])))
    return entries
