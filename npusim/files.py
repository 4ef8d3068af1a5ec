"""Reading users' text files, writing results whole or not at all, and finding shipped data."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npusim.errors import InputError


def shipped(folder: str) -> Path:
    """Return a data folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder


def read_text(path: Path, limit_bytes: int) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1) if path.stat().st_size <= limit_bytes else None
        if content is None or len(content) > limit_bytes:  # a pipe or a device has no size to ask for
            raise InputError(f"{path}: the file is larger than the limit of {limit_bytes / 2**20:g} MiB")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except FileExistsError as error:
        raise InputError(f"cannot write {target}: {error.filename} is a file, not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
