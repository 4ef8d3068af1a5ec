"""A run in a file: a zip archive of JSON and plain arrays, so that loading one executes nothing.

docs/exports.md describes the format, and `stored_launch` has that of each launch.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np
from pydantic import BaseModel

from npusim.errors import InputError
from npusim.files import replacing
from npusim.hardware import Chip, load_chip
from npusim.isa.dtypes import DataType
from npusim.result.execution import CacheState
from npusim.result.stored_launch import LoadedLaunch, StoredLaunch, pack_launch, unpack_launch
from npusim.views.recorded_run import RecordedRun

FORMAT, FORMAT_VERSION = "npusim run", 1
MAX_BYTES = 4 * 2**30  # unpacked

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError, AttributeError)


class Header(TypedDict):
    """The member run.json."""

    format: str
    format_version: int
    name: str
    time_us: float
    chip: Mapping[str, object]
    params: Mapping[str, object]
    max_error: float | None
    correct: bool | None
    mismatch: str | None
    not_compared: NotRequired[str]
    cache: NotRequired[CacheState | None]
    other_cache_times_us: NotRequired[Mapping[CacheState, float]]
    computed: bool
    joined: bool  # whether the run is made of its launches, and is not itself the only one
    launches: list[StoredLaunch]
    arrays: list[tuple[str, str]]  # the name and element type of each


class LoadedRun(NamedTuple):
    header: Header
    chip: Chip
    params: dict[str, object]
    launches: list[LoadedLaunch]
    arrays: dict[str, np.ndarray]
    cache: CacheState | None
    other_cache_times_us: dict[CacheState, float]


class SavedRun(RecordedRun, Protocol):
    @property
    def cache(self) -> CacheState | None: ...

    @property
    def other_cache_times_us(self) -> Mapping[CacheState, float]: ...


def save(path: str | os.PathLike[str], run: SavedRun, arrays: Mapping[str, np.ndarray], joined: bool) -> None:
    members: dict[str, np.ndarray] = {}
    launches = [pack_launch(part, f"launch{number}", members) for number, part in enumerate(run.parts)]
    members |= {f"array{number}": array for number, array in enumerate(arrays.values())}
    header: Header = {
        "format": FORMAT, "format_version": FORMAT_VERSION, "name": run.name, "time_us": run.time_us,
        "chip": run.chip.model_dump(mode="json", exclude={"provenance"}), "params": run.params,
        "max_error": run.max_error, "correct": run.correct, "mismatch": run.mismatch, "computed": run.computed,
        "joined": joined, "launches": launches, "arrays": [(name, array.dtype.name) for name, array in arrays.items()],
        "cache": run.cache, "other_cache_times_us": run.other_cache_times_us,
    }  # fmt: skip
    if run.not_compared:
        header["not_compared"] = run.not_compared
    text = json.dumps(header, default=lambda value: value.item() if isinstance(value, np.generic) else str(value))
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("run.json", text)
        _write_arrays(archive, members)


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray]) -> None:
    """Write an .npz file. np.savez would take an array called "file" for its own argument."""
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        _write_arrays(archive, arrays)


def _write_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.save(member, _portable(array), allow_pickle=False)


def _portable(array: np.ndarray) -> np.ndarray:
    """NumPy's format has no bfloat16 or int4; float32 holds both exactly."""
    return array if array.dtype.kind in "fiubc" and array.dtype.isbuiltin == 1 else array.astype(np.float32)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[LoadedRun]:
    """Yield what a file holds. Damage comes out as an InputError, also where only the block comes upon it."""
    try:
        yield _unpack(*_read(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: not a run that Run.save wrote, or a damaged one ({error})") from None


def _read(path: str | os.PathLike[str]) -> tuple[Header, dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
        header: Header = json.loads(archive.read("run.json"))
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"its format version is {header['format_version']}, past {FORMAT_VERSION}; upgrade npusim")
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return header, {name.removesuffix(".npy"): np.load(archive.open(name), allow_pickle=False) for name in names}


def _unpack(header: Header, members: Mapping[str, np.ndarray]) -> LoadedRun:
    chip = Chip.model_validate(_current_keys(header["chip"], load_chip()))
    params = {name: _tuples(value) for name, value in header["params"].items()}
    launches = [unpack_launch(launch, f"launch{number}", members) for number, launch in enumerate(header["launches"])]
    arrays = {}
    for number, (name, dtype) in enumerate(header["arrays"]):
        array = members[f"array{number}"]
        arrays[name] = array if array.dtype.name == dtype else array.astype(DataType(dtype).numpy)
    other_times = {state: float(time_us) for state, time_us in header.get("other_cache_times_us", {}).items()}
    return LoadedRun(header, chip, params, launches, arrays, header.get("cache"), other_times)


def _current_keys(stored: object, default: BaseModel) -> dict[str, object]:
    """Drop the keys that chips no longer have, and fill in new ones. Nothing is timed with them."""
    section, values = _section(stored), dict[str, object]()
    for key, value in default:
        if isinstance(value, BaseModel):
            values[key] = _current_keys(section.get(key, {}), value)
        elif isinstance(value, dict) and value and isinstance(sample := next(iter(value.values())), BaseModel):
            values[key] = {name: _current_keys(entry, sample) for name, entry in _section(section.get(key, {})).items()}
        elif key != "provenance":
            values[key] = section.get(key, value)
    return values


def _section(stored: object) -> Mapping[str, object]:
    if not isinstance(stored, dict):
        raise ValueError(f"a section of its chip is {stored!r}")
    return stored


def _tuples(value: object) -> object:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
