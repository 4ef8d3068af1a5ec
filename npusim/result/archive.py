"""A run in a file: a zip archive of JSON and plain arrays, so that loading one executes nothing.

Everything is stored by name, not by the engine's numbering, which later releases are free to change.
docs/exports.md describes the format.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from npusim.engine import costs
from npusim.engine.pipes import LINK
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.engine.steady import Skip
from npusim.errors import Finding, InputError, Line
from npusim.files import replacing
from npusim.hardware import Chip, load_chip
from npusim.isa import op as isa
from npusim.isa.dtypes import DataType
from npusim.isa.op import Access, CoreKind, CrossCoreFlag, Flag, Memory, Op, Pipe
from npusim.isa.sync import Core
from npusim.result.run import Run
from npusim.views.record import Operand, links

FORMAT, FORMAT_VERSION = "npusim run", 1
MAX_BYTES = 4 * 2**30  # unpacked

_KINDS = {
    n: getattr(isa, n.upper()) for n in ("work", "set", "wait", "transfer", "barrier", "barrier_all", "signal", "await")
}
_DEMANDS = {
    n: getattr(costs, n.upper())
    for n in ("solo", "latency", "l2", "dram", "missed_bytes", "dram_read_bytes", "dram_write_bytes")
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError, AttributeError)
_NUMBERS = ("busy", "latency", "lead", "conflict", "size_bytes", "flops", "peak_cycles", "issue")
_SKIP_FIELDS = ("first", "stop", "copies", "cycles", "distance", "frozen")
_ACCESS_NUMBERS = ("write", "start", "burst", "base", "end")


class _StoredLine(Line):
    """Carries its text, because the file that it names may have changed, or be someone else's."""

    text: str = ""


def save(run: Run, path: str | os.PathLike[str], with_arrays: bool) -> None:
    stored: dict[str, np.ndarray] = {}
    launches = [_pack_launch(part, f"launch{number}", stored) for number, part in enumerate(run.parts)]
    arrays = run.arrays if with_arrays else {}
    stored |= {f"array{number}": portable(array) for number, array in enumerate(arrays.values())}
    header = {
        "format": FORMAT, "format_version": FORMAT_VERSION, "name": run.name, "time_us": run.time_us,
        "chip": run.chip.model_dump(mode="json", exclude={"provenance"}), "params": run.params,
        "max_error": run.max_error, "correct": run.correct, "mismatch": run.mismatch, "computed": run.computed,
        "joined": bool(run.launches), "launches": launches,
        "arrays": [[name, array.dtype.name] for name, array in arrays.items()],
    }  # fmt: skip
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(
            "run.json", json.dumps(header, default=lambda v: v.item() if isinstance(v, np.generic) else str(v))
        )
        for name, array in stored.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def portable(array: np.ndarray) -> np.ndarray:
    """NumPy's format has no bfloat16 or int4; float32 holds both exactly."""
    return array if array.dtype.kind in "fiubc" and array.dtype.isbuiltin == 1 else array.astype(np.float32)


def _pack_launch(run: Run, prefix: str, stored: dict[str, np.ndarray]) -> dict[str, Any]:
    groups, waited_for = run.schedule.groups, links(run.schedule)
    ops = {op: number for number, op in enumerate(dict.fromkeys(op for group in groups for op in group.ops))}
    packed = []
    for number, group in enumerate(groups):
        transfers = group.by_row("kind", -1) == isa.TRANSFER
        fields = {
            "ops": np.array([*(ops[op] for op in group.ops), -1], np.int32)[group.op_numbers],
            "times": group.own_times,
            "l2_delay": group.l2_delay,
            "links": np.array([(row, groups.index(g), to) for row, (g, to) in waited_for[group].items()], np.int32),
            **{
                name: np.r_[group.demands[transfers, column], group.traffic[column]]
                for name, column in _DEMANDS.items()
            },
        }
        stored |= {f"{prefix}/group{number}/{name}": array for name, array in fields.items()}
        skips = [[row, *(getattr(skip, name) for name in _SKIP_FIELDS)] for row, skip in group.skips.items()]
        packed.append({"cores": group.cores, "begin": group.begin, "end": group.end, "skips": skips})
    findings = [[f.kind, f.message, [(*line, line.text) for line in f.lines], f.severity] for f in run.findings]
    head = {"name": run.name, "blocks": run.blocks, "operands": run.operands, "findings": findings}
    return head | {"ops": list(map(_pack_op, ops)), "groups": packed}


def _pack_op(op: Op) -> dict[str, Any]:
    def access(a: Access) -> dict[str, Any]:
        return {"memory": a.memory, "dims": a.dims} | {name: getattr(a, name) for name in _ACCESS_NUMBERS}

    return {name: getattr(op, name) for name in _NUMBERS} | {
        "name": op.name, "pipe": op.pipe, "kind": next(name for name, kind in _KINDS.items() if kind == op.kind),
        "line": (*op.line, op.line.text), "flag": op.flag, "accesses": list(map(access, op.accesses)),
        "moving": op.moving and access(op.moving),
    }  # fmt: skip


def load(path: str | os.PathLike[str]) -> Run:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
            header = json.loads(archive.read("run.json"))
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"its format version is {header['format_version']}, past {FORMAT_VERSION}; upgrade npusim"
                )
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return _unpack(header, {name[:-4]: np.load(archive.open(name), allow_pickle=False) for name in names})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: not a run that Run.save wrote, or a damaged one ({error})") from None


def _unpack(header: dict[str, Any], stored: Mapping[str, np.ndarray]) -> Run:
    chip = Chip.model_validate(_current_keys(header["chip"], load_chip()))
    parts = [_unpack_launch(chip, launch, f"launch{n}", stored) for n, launch in enumerate(header["launches"])]
    run = Run.of_sequence(header["name"], parts) if header["joined"] else parts[0]
    run.params = {name: _tuples(value) for name, value in header["params"].items()}
    run.max_error, run.correct, run.mismatch = header["max_error"], header["correct"], header["mismatch"]
    run.computed = header["computed"]
    for number, (name, dtype) in enumerate(header["arrays"]):
        array = stored[f"array{number}"]
        run.arrays[name] = array if array.dtype.name == dtype else array.astype(DataType(dtype).numpy)
    return run


def _current_keys(stored: dict[str, Any], default: BaseModel) -> dict[str, Any]:
    """Drop the keys that chips no longer have, and fill in new ones. Nothing is timed with them."""
    values: dict[str, Any] = {}
    for key, value in default:
        if isinstance(value, BaseModel):
            values[key] = _current_keys(stored.get(key, {}), value)
        elif isinstance(value, dict) and value and isinstance(sample := next(iter(value.values())), BaseModel):
            values[key] = {n: _current_keys(entry, sample) for n, entry in stored.get(key, {}).items()}
        elif key != "provenance":
            values[key] = stored.get(key, value)
    return values


def _unpack_launch(chip: Chip, launch: dict[str, Any], prefix: str, stored: Mapping[str, np.ndarray]) -> Run:
    ops, groups = list(map(_unpack_op, launch["ops"])), []
    for number, group in enumerate(launch["groups"]):
        place = f"{prefix}/group{number}"
        skips = {row: Skip(**dict(zip(_SKIP_FIELDS, fields))) for row, *fields in group["skips"]}
        if not all(0 <= skip.first < skip.stop <= row and skip.copies >= 0 for row, skip in skips.items()):
            raise ValueError("a skipped stretch lies outside its rows")
        columns = (stored[f"{place}/{name}"].tolist() for name in ("ops", "times", "l2_delay"))
        rows = [
            [ops[op] if op >= 0 else skips[index], issued, start, end, done, None, delay]
            for index, (op, (issued, start, end, done), delay) in enumerate(zip(*columns, strict=True))
        ]
        transfers = [row for row in rows if type(row[0]) is Op and row[0].kind == isa.TRANSFER]
        demands = np.zeros((len(transfers) + 1, costs.COLUMNS))
        for name, column in _DEMANDS.items():
            demands[:, column] = stored[f"{place}/{name}"]
        demands[-1] -= demands[:-1].sum(axis=0)  # what is left of the totals belongs to skipped transfers
        for index, row in enumerate(transfers):
            row[LINK] = index
        cores = [Core(CoreKind(kind), int(unit), int(sub)) for kind, unit, sub in group["cores"]]
        groups.append(GroupSchedule(cores, rows, demands, float(group["begin"]), float(group["end"])))
    for number, group in enumerate(groups):
        for index, other, target in stored[f"{prefix}/group{number}/links"].tolist():
            group.rows[index][LINK] = groups[other].rows[target]
    findings = [Finding(kind, text, tuple(map(_line, lines)), level) for kind, text, lines, level in launch["findings"]]
    run = Run(launch["name"], chip, Schedule(groups), findings, launch["blocks"])
    run.operands = [Operand(*_tuples(operand)) for operand in launch["operands"]]
    return run


def _unpack_op(fields: dict[str, Any]) -> Op:
    def access(a: dict[str, Any]) -> Access:
        return Access(Memory(a["memory"]), dims=_tuples(a["dims"]), **{name: a[name] for name in _ACCESS_NUMBERS})

    op = Op(fields["name"], Pipe(fields["pipe"]), _KINDS[fields["kind"]], **{name: fields[name] for name in _NUMBERS})
    op.line, op.accesses = _line(fields["line"]), tuple(map(access, fields["accesses"]))
    op.moving, flag = fields["moving"] and access(fields["moving"]), fields["flag"]
    if flag:
        op.flag = (
            Flag(Pipe(flag[0]), Pipe(flag[1]), *flag[2:]) if op.kind in (isa.SET, isa.WAIT) else CrossCoreFlag(*flag)
        )
    return op


def _line(fields: list[Any]) -> Line:
    line = _StoredLine(*fields[:2])
    line.text = fields[2]
    return line


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
