"""What the compiler has made, kept by content in the user's cache folder."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from npusim.cpp.toolchain import toolchain_version
from npusim.errors import InputError

MAX_CACHE_BYTES = 2 * 2**30
_IN_USE_SECONDS = 3600  # another process may be about to open an entry that is younger
_PRUNE_EVERY_SECONDS = 600


def cache_folder() -> Path:
    if chosen := os.environ.get("NPUSIM_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("npusim")


def content_key(parts: Sequence[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in (toolchain_version(), *parts):
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()[:32]


def cached(key_parts: Sequence[str | bytes], suffix: str, make: Callable[[Path], None]) -> Path:
    """Return the entry for `key_parts`. If it is missing, `make` writes it, a file or a folder, at the path given.

    The folder around that path is `make`'s own, for scratch files. Processes that want one entry make it once.
    """
    name = content_key(key_parts) + suffix  # first, since this is what reports a missing extra
    entry = cache_folder() / "cpp" / name
    if entry.exists():
        with suppress(OSError):  # a read-only cache still serves
            os.utime(entry)
        return entry
    with _scratch_folder_for(entry) as scratch:
        if not entry.exists():
            make(scratch / entry.name)
            (scratch / entry.name).replace(entry)
    _prune_now_and_then(entry.parent)
    return entry


def cached_folder_of(contents: Mapping[str, bytes]) -> Path:
    """Return a folder that holds these files, by their relative paths."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return cached([*contents, *contents.values()], ".files", write)


@contextmanager
def _scratch_folder_for(entry: Path) -> Iterator[Path]:
    import locket

    lock = entry.with_name(f"{entry.name}.lock")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with locket.lock_file(lock), tempfile.TemporaryDirectory(".partial", dir=entry.parent) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(
            f"cannot write to the cache in {entry.parent}: {error.strerror}; set NPUSIM_CACHE to another folder"
        ) from error
    lock.unlink(missing_ok=True)  # safe now, since whoever comes later finds the entry


def _prune_now_and_then(folder: Path) -> None:
    stamp = folder / "pruned"
    with suppress(OSError):  # another process may be pruning too
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _PRUNE_EVERY_SECONDS:
            stamp.touch()
            prune(folder, MAX_CACHE_BYTES)


def prune(folder: Path, limit_bytes: int) -> None:
    """Delete the entries that have gone unused for longest, until the rest are within the limit."""
    total = 0
    for used, entry in sorted(((entry.stat().st_mtime, entry) for entry in folder.iterdir()), reverse=True):
        total += sum(file.stat().st_size for file in (entry, *entry.rglob("*")) if file.is_file())
        if total > limit_bytes and time.time() - used > _IN_USE_SECONDS:
            with tempfile.TemporaryDirectory(".partial", dir=folder) as bin_:
                shutil.move(entry, bin_)  # in one step, so that nobody finds half a folder
