"""Reading msprof's op_summary.csv and kernel_details.csv, and tables like them."""

import csv
import dataclasses
import functools
import io
import itertools
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from npusim.errors import InputError, unknown_name
from npusim.files import read_text
from npusim.replay.attributes import check_attributes
from npusim.replay.communication import is_communication, read_exchanges
from npusim.replay.row import Folders, Row, TensorSpec
from npusim.replay.sparse import rows_in_use

if TYPE_CHECKING:
    from npusim.replay.own_operators import OwnOperators

MAX_FILE_BYTES = 2**28
MAX_ROWS = 500_000
CACHE_STATES = ("cold", "warm", "model")

_HEADER_LINES = 50  # the header is sought among so many
_END = "\uffff"
_FENCE = re.compile(r"\s*(```|~~~)")  # of Markdown, around a table that was pasted
_NO_TASK = ("", "total", "合计", "总计")  # without shapes, such a row holds units, a sum or a remark
_TYPES = {"float": "float32", "bf16": "bfloat16", "double": "float64"}
_LIBRARY_TYPES = _TYPES | {"bool": "uint8"}
_BLANKS = ("", "n/a", "na", "#n/a", "nan", "null", "none", "-", "–", "—")
# Each column that is read, by its names in the profiler's versions. The first that a file has counts.
_COLUMNS = {
    "OP Type": ("Type",),
    "Op Name": ("Name",),
    "Task Duration(us)": ("Duration(us)",),
    "Block Dim": ("Block Num",),
    "Accelerator Core": ("Task Type",),
    **dict.fromkeys(("Input Shapes", "Input Data Types", "Input Formats", "Chip", "Cache", "Attributes"), ()),
    **dict.fromkeys(("Output Shapes", "Output Data Types", "Output Formats", "HF32 Eligible"), ()),
}
_REQUIRED = ("Input Shapes", "Input Data Types", "Output Shapes")
_RECORD_SHAPES = (
    "record it again with msprof --task-time=l1, or in torch_npu with profiler_level=ProfilerLevel.Level1 "
    "and record_shapes=True"
)


@dataclasses.dataclass
class Entry:
    """One row of a profile."""

    index: int  # among the rows, from 0
    line: int
    cells: dict[str, str]  # as written
    row: Row
    measured_us: float | None

    @property
    def held_out(self) -> bool:
        """Every third row is left out of the fit of the shipped chips."""
        return self.index % 3 == 2


def read_profile(path: str | os.PathLike[str], cache: str = "model", operators: Folders = ()) -> list[Entry]:
    """Read every row. `cache` is the state of those that name none, and `operators` hold the user's own."""
    if cache not in CACHE_STATES:
        raise InputError(unknown_name("cache state", str(cache), CACHE_STATES))
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(_name_a_table(file))
    lines = _lines(file)
    _, header, separator = next(lines)
    places, names = _places(file, header), _unique(header)
    row_of = functools.lru_cache(maxsize=4096)(functools.partial(_row, cache, separator, _own_operators(operators)))
    exchanges = functools.cache(functools.partial(read_exchanges, file.absolute().parent))
    entries: list[Entry] = []
    for number, cells, _ in lines:
        if len(entries) == MAX_ROWS:
            raise InputError(f"{file}: more than the limit of {MAX_ROWS:,} rows; keep one step of the run")
        try:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(f"{len(cells)} cells under a header of {len(names)}; shapes need quotes around them")
            cells += [""] * (len(names) - len(cells))
            fields = dict.fromkeys(_COLUMNS, "") | {name: _clean(cells[place]) for name, place in places.items()}
            task_name = fields.pop("Op Name")
            if not fields["OP Type"] and cells[places["OP Type"]].strip().upper() == "N/A":
                fields["OP Type"] = task_name  # a task whose type the profiler did not record
            if fields["OP Type"].lower() in _NO_TASK and not any(fields[column] for column in _REQUIRED):
                continue
            measured = _number("the duration", fields.pop("Task Duration(us)"), separator)
            row = row_of(tuple(fields.items()))
        except InputError as error:
            raise InputError(f"{file}, line {number}: {error}") from None
        if is_communication(row.op_type):
            row = dataclasses.replace(row, exchange=exchanges().get(task_name))
        entries.append(Entry(len(entries), number, dict(zip(names, cells)), row, measured or None))
    if not entries:
        raise InputError(f"{file}: there are no rows under the header")
    if not any(tensor and tensor.shape for entry in entries for tensor in entry.row.tensors):
        raise InputError(f"{file}: the profile lacks shapes; {_RECORD_SHAPES}")
    used = rows_in_use({entry.row for entry in entries})
    for entry in entries:
        entry.row = used.get(entry.row, entry.row)
    return entries


def _name_a_table(folder: Path) -> str:
    """The profilers put their tables up to three levels below the folder that they are given."""
    patterns = ["*/" * depth + name for depth in range(4) for name in ("kernel_details.csv", "op_summary*.csv")]
    table = next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
    advice = f"its table, such as {table}" if table else "a profile's op_summary or kernel_details.csv"
    return f"{folder} is a folder; give {advice}"


def _own_operators(folders: Folders) -> "OwnOperators | None":
    if not folders:
        return None
    from npusim.replay.own_operators import OwnOperators  # here, since it loads the C++ front end

    return OwnOperators(folders)


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower().replace("μ", "u"))


def _lines(file: Path) -> Iterator[tuple[int, list[str], str]]:
    """Yield the header and the rows that hold anything, each with its line number and the file's separator."""
    stream = io.StringIO(read_text(file, MAX_FILE_BYTES))
    for first, text in enumerate(itertools.islice(stream, _HEADER_LINES), 1):
        separator = max(",;\t|", key=text.count)
        header = next(csv.reader([text[:100_000].replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
        if {"optype", "type"} & set(map(column_key, header)) and len(header) > 1:
            yield first, header, separator
            break
    else:
        raise InputError(f"{file}: no header with an 'OP Type' or 'Type' column; give op_summary or kernel_details.csv")
    # Spaces after a closing quote are tolerated, so a quote that never closes is found by swallowing a last line.
    reader = csv.reader(itertools.chain(stream, [_END]), delimiter=separator, skipinitialspace=True)
    start = first + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quote is never closed")
            # Profiles that were joined repeat their header.
            if cells != header and any(cell.strip() for cell in cells) and not _FENCE.match(cells[0]):
                yield start, cells, separator
            start = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {start}: not valid CSV: {error}") from None


def _places(file: Path, header: list[str]) -> dict[str, int]:
    keys, places = [column_key(name) for name in header], {}
    for column, others in _COLUMNS.items():
        key = next((key for key in map(column_key, (column, *others)) if key in keys), None)
        if key and keys.count(key) > 1:
            raise InputError(f"{file}: the column '{header[keys.index(key)].strip()}' is there twice")
        if key:
            places[column] = keys.index(key)
        elif column in _REQUIRED:
            raise InputError(f"{file}: no column '{column}', so the profile lacks shapes or types; {_RECORD_SHAPES}")
    return places


def _unique(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, name in enumerate(map(str.strip, header), 1):
        names[name if name and name not in names else f"{name} (column {place})".strip()] = None
    return list(names)


def _clean(cell: str) -> str:
    """The profiler puts a second pair of quotes around shapes."""
    text = unicodedata.normalize("NFKC", cell).strip().strip("\"'“”").strip()
    return "" if text.lower() in _BLANKS else text


def _number(what: str, text: str, separator: str) -> float | None:
    if not text:
        return None
    plain = text.replace(" ", "").replace("'", "")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        raise InputError(f"{what} is '{text}', which reads two ways; write it with a decimal point and no grouping")
    if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d*)?", plain) and not plain.startswith("0"):
        plain = plain.replace(",", "")
    elif separator != "," or "." not in plain:
        plain = plain.replace(".", "").replace(",", ".") if "," in plain else plain
    try:
        value = float(plain)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{what} must be a number of zero or more, not '{text[:40]}'")
    return value


def _row(
    default_cache: str, separator: str, operators: "OwnOperators | None", items: tuple[tuple[str, str], ...]
) -> Row:
    fields = dict(items)
    if not fields["OP Type"]:
        raise InputError("the operator's type is missing")
    cache, blocks = fields["Cache"].lower() or default_cache, _number("Block Dim", fields["Block Dim"], separator)
    if cache not in CACHE_STATES:
        raise InputError(unknown_name("cache state", cache, CACHE_STATES))
    if blocks and not (blocks.is_integer() and blocks < 2**32):
        raise InputError(f"Block Dim must be a count, not '{fields['Block Dim']}'")
    own = operators.find(fields["OP Type"]) if operators else None
    type_names = _TYPES if own else _LIBRARY_TYPES
    inputs = _tensors(fields, "Input", "", type_names)
    # Without a column of their own, outputs have the type of the first input.
    outputs = _tensors(fields, "Output", fields["Input Data Types"].partition(";")[0], type_names)
    attributes, on_cpu = _attributes_json(fields), "cpu" in fields["Accelerator Core"].lower()
    block_dim = int(blocks or 0) or None
    row = Row(fields["OP Type"], inputs, outputs, attributes, block_dim, fields["Chip"], cache, on_cpu, own)
    check = operators.check_attributes if operators and own else check_attributes
    check(dataclasses.replace(row))  # a copy, so that the arrays that it caches are freed
    return row


def _attributes_json(fields: dict[str, str]) -> str:
    try:
        attributes = json.loads(fields["Attributes"].replace("“", '"').replace("”", '"') or "{}")
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise InputError(f'Attributes must be a JSON object, such as {{"axis": -1}}, not {fields["Attributes"][:60]!r}')
    if fields["HF32 Eligible"]:
        attributes.setdefault("enable_hf32", fields["HF32 Eligible"].upper() == "YES")
    return json.dumps(attributes, sort_keys=True)


def _tensors(
    fields: dict[str, str], side: str, usual_type: str, type_names: dict[str, str]
) -> tuple[TensorSpec | None, ...]:
    shapes, types, formats = (fields[f"{side} {column}"].split(";") for column in ("Shapes", "Data Types", "Formats"))
    tensors: list[TensorSpec | None] = []
    for shape, dtype, layout in itertools.zip_longest(shapes, types, formats, fillvalue=""):
        sizes = [size for size in re.split(r"[,x×]", re.sub(r"^[(\[]|[)\]]$", "", shape.strip())) if size.strip()]
        if not all(re.fullmatch(r"\s*-?[0-9]{1,18}(\.0+)?\s*|\s*\d(\.\d+)?[eE]\+?\d\d?\s*", size) for size in sizes):
            raise InputError(f"{side} Shapes must be like '32,1024;1024', not '{fields[f'{side} Shapes'][:60]}'")
        dtype = (dtype.strip() or (usual_type.strip() if sizes else "")).lower().removeprefix("dt_")
        tensor = TensorSpec(
            tuple(int(float(size)) for size in sizes), type_names.get(dtype, dtype), layout.strip().upper() or "ND"
        )
        tensors.append(None if dtype in ("", "undefined") else tensor)
    return tuple(tensors)
