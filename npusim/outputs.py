"""What --out may replace, and how a set of files takes the place of the previous one."""

import csv
import glob
import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from npusim.errors import InputError
from npusim.files import writing

_PAGE, _SAVED_RUN, _ARRAYS = "report.html", "run.npusim", "arrays.npz"
_SWEEP_TABLE = "sweep.csv"
_POINTS = rb"chip,.*time_us,status,reason,limit,cycles"

# How each kind of file begins when npusim has written it.
_BEGINNINGS = {
    _PAGE: rb"(?s)<!DOCTYPE html>.*\n\.npusim \{",
    _SAVED_RUN: rb"(?s)PK.{28}run\.json",
    "summary.json": rb'(?s)\{(?=.*\n  "time_us": ).*\n  "(findings|fastest|peak_memory_bytes)": ',
    "trace.json": rb'\{"displayTimeUnit":"ns","otherData":\{"run":',
    "timeline.png": rb"(?s)\x89PNG.*Matplotlib",
    "timeline.csv": rb"core,pipe,name,start,end,done,|step,.*,start_us,",
    "utilization.csv": rb"core(,(Scalar|MTE\d|Vector|Cube|Fixpipe))+\r",
    # The profiler has the same columns, but its first task does not start at 0, and it counts cache misses.
    "op_summary.csv": rb".*Task Duration.*\r\n(0,)?4294967295,0,0,(.+),\2,(dynamic,)?[A-Z_]+,0(\.0)?,.*,N/A,[^,]*\r",
    "PipeUtilization.csv": rb"(block_id,sub_block_id,)?aic_time\(us\),aic_total_cycles,aic_cube_time.*\r\n.*,NA",
    "operators.csv": rb"phase,name,type,shape,calls,time_us,",
    "trials.csv": _POINTS,
    "comparison.csv": _POINTS,
    _SWEEP_TABLE: _POINTS,
    "collective.csv": rb"time_us,bandwidth_gb_s,collective,system,ranks,size_bytes,dtype,algorithm,mode,"
    rb"device_us,host_us,correct\r",
    "replay.csv": rb"(?s).*Predicted\(us\),Status,(Error\(%\),)?(Predicted \w+\(us\),)*"
    rb"(Predicted from,)?Predicted on,Prediction note\r",
    "calibrated.yaml": rb"(?s)format_version: .*\ndescription: ['\"]?Calibrated to ",
}
_HEAD_BYTES = 2**16
_OWN_DIGEST = re.compile(r"(?:# |<!-- )npusim wrote this file with sha256 (\w+)(?: -->)?\n?")

# A process of its own, so that a kill of ours comes before all the moves or has no effect on them.
_MOVE_IN = """
import os, sys
scratch, folder, *obsolete = sys.argv[1:]
for name in os.listdir(scratch):
    os.replace(os.path.join(scratch, name), os.path.join(folder, name))
for name in obsolete:
    os.remove(os.path.join(folder, name))
os.rmdir(scratch)
"""


def check_file(path: Path, kind: str) -> None:
    """Refuse to replace a file that npusim did not write. `kind` is the usual name of a file such as this."""
    with writing(path):
        if path.exists() and not _looks_unchanged(path, kind):
            raise _refusal(path)


def check_folder(folder: Path, names: Collection[str]) -> None:
    """Refuse a folder in which one of these files is not as npusim wrote it, or belongs to a sweep."""
    with writing(folder):
        if _PAGE in names and _holds_sweep(folder):
            raise InputError(f"{folder} holds a sweep. Nothing was saved; move the sweep's files, or save elsewhere")
        digests = _recorded_digests(folder / _PAGE)
        for name in names:
            if (folder / name).exists() and not _is_own(folder / name, digests):
                raise _refusal(folder / name)


def check_sweep(table: Path, page: Path) -> None:
    """Refuse to replace a table or a page that has been changed, or the page of another kind of result."""
    check_file(table, _SWEEP_TABLE)
    check_file(page, _PAGE)
    with writing(table):
        if page.exists() and page.stat().st_size and not _is_sweep_page(page):
            raise InputError(f"{page} belongs to a result that is not a sweep. Nothing was saved; save elsewhere")
        recorded = _recorded_digests(page).get(_SWEEP_TABLE)
        if recorded and table.exists() and _digest(table) != recorded:
            raise _refusal(table)


def _holds_sweep(folder: Path) -> bool:
    """A sweep that was cut short has no page yet. One that was saved as a CSV file has a page of another name."""
    has_record = (folder / "sweep.jsonl").exists() and not (folder / "sweep.html").exists()
    return has_record or _is_sweep_page(folder / _PAGE)


def _is_sweep_page(page: Path) -> bool:
    return _SWEEP_TABLE in _recorded_digests(page) or (page.is_file() and "<title>Sweep of " in _text(page))


def add_own_digest(path: Path) -> None:
    """End a page or a YAML file with a comment by which a later edit shows."""
    comment = f"npusim wrote this file with sha256 {_text_digest(_text(path))}"
    with path.open("a", encoding="utf-8") as file:
        print(f"<!-- {comment} -->" if path.suffix == ".html" else f"# {comment}", file=file)


def _add_digests(page: Path, files: Mapping[str, Path]) -> None:
    with page.open("a", encoding="utf-8") as text:
        for name, path in files.items():
            print(f"<!-- {name} sha256 {_digest(path)} -->", file=text)
    add_own_digest(page)


def _refusal(path: Path) -> InputError:
    reason = "it is a folder" if path.is_dir() else "npusim did not write it, or it has been changed since"
    return InputError(f"cannot replace {path}: {reason}. Nothing was saved; move it, or save elsewhere")


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files then take the place of the result in `folder`. Other files there stay.

    They must include report.html, which gets a digest of each file in a comment at its end.
    """
    with _scratch_in(folder, "result") as scratch:
        yield scratch
        names = sorted(path.name for path in scratch.glob("[!.]*"))
        check_folder(folder, names)
        with writing(folder / _PAGE):
            digests = _recorded_digests(folder / _PAGE)
            obsolete = [name for name in {*digests, _ARRAYS} - {*names} if _is_intact(folder / name, digests)]
            _add_digests(scratch / _PAGE, {name: scratch / name for name in names if name != _PAGE})
    _move_in(scratch, folder, obsolete)


@contextmanager
def replacing_sweep(table: Path, page: Path) -> Iterator[Path]:
    """Yield a scratch folder for a sweep's table and page, which then take the place of these together."""
    with _scratch_in(table.parent, table.name) as scratch:
        yield scratch
        check_sweep(table, page)
        with writing(page):
            _add_digests(scratch / page.name, {_SWEEP_TABLE: scratch / table.name})
    _move_in(scratch, table.parent, ())


@contextmanager
def _scratch_in(folder: Path, label: str) -> Iterator[Path]:
    scratch = folder / f".{label}.{os.urandom(4).hex()}.partial"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in folder.glob(f".{glob.escape(label)}.????????.partial"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        scratch.mkdir()
        (scratch / ".in_use").touch()
    try:
        yield scratch
        try:
            (scratch / ".in_use").unlink()
        except FileNotFoundError:
            raise InputError(f"another npusim is writing to {folder}; this result was not saved") from None
    except BaseException as error:
        shutil.rmtree(scratch, ignore_errors=True)
        if isinstance(error, InputError):
            raise InputError(str(error).replace(str(scratch), str(folder))) from None
        raise


def _move_in(scratch: Path, folder: Path, obsolete: Iterable[str]) -> None:
    command = [sys.executable, "-I", "-S", "-c", _MOVE_IN, str(scratch), str(folder), *obsolete]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as mover:
        _, errors = mover.communicate()
    if mover.returncode:
        reason = errors.strip().rpartition("\n")[2]
        raise InputError(f"cannot write in {folder}: {reason}. What is not in place yet is in {scratch}")


def _recorded_digests(page: Path) -> dict[str, str]:
    ending = _text(page).rpartition("</html>")[2] if page.is_file() else ""
    return dict(re.findall(r"<!-- (\w[\w.]*) sha256 (\w+) -->", ending))


def _is_own(path: Path, digests: Mapping[str, str]) -> bool:
    if path.name == _ARRAYS or (path.name in digests and path.name != _SAVED_RUN):  # Run.save may write that again
        return _is_intact(path, digests)
    if path.name == "timeline.png" and not path.with_name(_SAVED_RUN).exists():  # it could be anyone's plot
        return False
    return path.name in _BEGINNINGS and _looks_unchanged(path, path.name)


def _is_intact(path: Path, digests: Mapping[str, str]) -> bool:
    """Whether a file belongs to the folder's result, and is unchanged."""
    if not path.is_file():
        return False
    if digests:
        return _digest(path) == digests.get(path.name)
    # Version 0.1 recorded no digests. It wrote a run's arrays, with their references if any, before the run itself.
    saved_run = path.with_name(_SAVED_RUN)
    if not (saved_run.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as arrays:
        has_references = any(name.endswith("_expected.npy") for name in arrays.namelist())
    return has_references or path.stat().st_mtime <= saved_run.stat().st_mtime


def _looks_unchanged(path: Path, kind: str) -> bool:
    """Judge a file by itself: by its own digest if it has one, and otherwise by its form."""
    if not path.is_file():
        return False
    if kind.endswith((".html", ".yaml")) and (own := _OWN_DIGEST.search(text := _text(path))):
        return own[1] == _text_digest(text[: own.start()] + text[own.end() :])
    return _begins_as(path, kind) and (not kind.endswith(".csv") or _has_even_rows(path))


def _has_even_rows(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            return len({len(row) for row in csv.reader(file) if row}) <= 1
        except csv.Error:
            return False


def _begins_as(path: Path, kind: str) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or bool(re.match(_BEGINNINGS[kind], head))  # nothing is lost with an empty file


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
