"""Reading users' text files, writing results whole or not at all, and finding shipped data."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import JsonValue

from npusim.errors import InputError


def shipped(folder: str) -> Path:
    """Return a data folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1) if path.stat().st_size <= limit_bytes else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if content is None or len(content) > limit_bytes:  # a pipe or a device has no size to ask for
        raise InputError(f"{path}: the file is larger than the limit of {limit_bytes / 2**20:g} MiB")
    return content


def read_text(path: Path, limit_bytes: int) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit_bytes)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


@contextmanager
def reading_json(
    path: Path, limit_bytes: int, make_object: Callable[[list[tuple[str, JsonValue]]], JsonValue]
) -> Iterator[JsonValue]:
    """Yield a file's JSON. A ValueError of the block that interprets it comes out with the file's name."""
    text = read_text(path, limit_bytes)
    try:
        yield json.loads(text, object_pairs_hook=make_object)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON: {error.msg}{_json_hint(text, error.pos)}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _json_hint(text: str, place: int) -> str:
    found = text[place : place + 1]
    if found in ("/", "#"):
        return "; JSON has no comments"
    if found == "`":
        return "; remove the Markdown fence"
    if text[:place].rstrip().endswith(",") and found in ("]", "}"):
        return "; remove the comma before it"
    if not text.strip():
        return "; the file is empty"
    return "" if found.isascii() else f"; replace {found!r} by its ASCII form"


def json_text(value: object, indent: int | None = None) -> str:
    """Return strict JSON, in which NaN and infinity are null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=indent)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn the block's OSError into an InputError that names the target."""
    try:
        yield
    except FileExistsError as error:
        raise InputError(f"cannot write {target}: {error.filename} is a file, not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
