"""A sweep's finished points on disk: a header line, then one JSON object for each. docs/exploring.md has the format."""

import json
import math
import os
from pathlib import Path
from typing import Any

from npusim.errors import InputError
from npusim.explore.trial import Outcome
from npusim.files import read_text, replacing

FORMAT, FORMAT_VERSION = "npusim-sweep", 1
MAX_FILE_BYTES = 2**28


class Journal:
    """`outcomes` holds what the file had when it was opened, by each point's key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes: dict[str, Outcome] = {}
        text = read_text(path, MAX_FILE_BYTES) if os.path.exists(path) else ""
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if lines:
            self._check_header(*lines[0])
        for number, line in lines[1:]:
            try:
                record = json.loads(line)
                self.outcomes[record["key"]] = _outcome(record)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                # Only a power cut in the middle of a write leaves a torn line, and only at the end.
                if text.endswith("\n") or number != lines[-1][0]:
                    raise InputError(f"{path}, line {number}: not a sweep point; delete that line to go on") from None
                lines.pop()
        if not lines or not text.endswith("\n"):
            kept = [line for _, line in lines] or [json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION})]
            with replacing(path) as scratch:
                scratch.write_text("\n".join(kept) + "\n", encoding="utf-8")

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

    def add(self, key: str, point: dict[str, Any], outcome: Outcome) -> None:
        """Append a point whole, or leave the file as it was."""
        line = (json.dumps({"key": key, "point": point, **vars(outcome)}, default=str) + "\n").encode()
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


def _outcome(record: dict[str, Any]) -> Outcome:
    chosen = {name: _with_tuples(value) for name, value in record["chosen"].items()}
    figures = dict(record["figures"])
    if record["status"] == "ok" and not 0 <= figures["time_us"] < math.inf:
        raise ValueError
    return Outcome(record["status"], record["reason"], figures, chosen)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
