"""A sweep's finished points on disk: a header line, then one JSON object for each. docs/exports.md has the format."""

import json
import math
import os
from pathlib import Path

from pydantic import BaseModel, JsonValue

from npusim.errors import InputError
from npusim.explore.inputs import FileDigests
from npusim.explore.memory import fingerprint
from npusim.explore.trial import PointResult, ResultCells
from npusim.files import read_text, replacing

FORMAT, FORMAT_VERSION = "npusim-sweep", 1
MAX_FILE_BYTES = 2**28


class _PointLine(BaseModel, strict=True):
    key: str
    status: str
    reason: str
    figures: ResultCells
    chosen: dict[str, JsonValue]
    files_key: str = ""
    files: FileDigests | None = None  # only in the first line with this files_key


class Journal:
    """`results` holds what the file had when it was opened, by each point's key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: dict[str, PointResult] = {}
        self._files: dict[str, FileDigests] = {}
        text = read_text(path, MAX_FILE_BYTES) if os.path.exists(path) else ""
        whole_lines = self._read(text)
        if not whole_lines or not text.endswith("\n"):
            header = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION})
            with replacing(path) as scratch:
                scratch.write_text("\n".join(whole_lines or [header]) + "\n", encoding="utf-8")

    def _read(self, text: str) -> list[str]:
        """Fill `results`, and return the lines that are whole."""
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if lines:
            self._check_header(*lines[0])
        for number, line in lines[1:]:
            try:
                self._read_point(line)
            except (ValueError, RecursionError):
                # Only a power cut in the middle of a write leaves a torn line, and only at the end.
                if text.endswith("\n") or number != lines[-1][0]:
                    raise InputError(
                        f"{self.path}, line {number}: not a sweep point; delete that line to go on"
                    ) from None
                lines.pop()
        return [line for _, line in lines]

    def _read_point(self, line: str) -> None:
        point = _PointLine.model_validate(json.loads(line))
        if point.files is not None:
            self._files[point.files_key] = point.files
        chosen = {name: _with_tuples(value) for name, value in point.chosen.items()}
        result = PointResult(point.status, point.reason, point.figures, chosen, self._files.get(point.files_key))
        if result.status == "ok" and not 0 <= result.time_us < math.inf:
            raise ValueError("a point that ran has a time")
        self.results[point.key] = result

    def _check_header(self, number: int, line: str) -> None:
        try:
            header = json.loads(line)
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError(f"{self.path}, line {number}: not the record of a sweep; move it, or save elsewhere")
        if header.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path}: format_version {header.get('format_version')!r} is not one that this npusim reads "
                f"({FORMAT_VERSION})"
            )

    def add(self, key: str, point: dict[str, object], result: PointResult) -> None:
        """Append a point whole, or leave the file as it was."""
        stored = {"status": result.status, "reason": result.reason, "figures": result.metrics, "chosen": result.chosen}
        files_key = fingerprint(json.dumps(result.files or {}, sort_keys=True))
        files = {"files_key": files_key} | ({} if files_key in self._files else {"files": result.files})
        line = (json.dumps({"key": key, "point": point, **stored, **files}, default=str) + "\n").encode()
        try:
            with self.path.open("ab", buffering=0) as file:
                length = file.tell()
                try:
                    while line:
                        line = line[file.write(line) :]
                except OSError:
                    file.truncate(length)
                    raise
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror}. The points in it are kept; run the sweep again to resume"
            ) from None
        self._files[files_key] = result.files or {}


def _with_tuples(value: JsonValue) -> object:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
