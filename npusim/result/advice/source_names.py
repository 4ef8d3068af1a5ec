"""Reads from a kernel's source which of its names decide the arguments of a call. It goes by the text alone."""

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from npusim.errors import Line, decode_source

_NAME = re.compile(r"(/\s*\(?\s*)?(?<![\w.])((?:[A-Za-z_]\w*(?:\.|->|::))*[A-Za-z_]\w*)(?!\w|\s*[(<.]|->|::)")
_NOT_VALUES = re.compile(r"sizeof\s*\([^)]*\)|[\w.]*\.sizeof\(\)|<[\w:]+>|\b(this->|self\.)")
_MOST_STEPS = 4
_MOST_HEADERS = 32


class SourceName(NamedTuple):
    text: str  # such as BUFFER_NUM or tiling.tileNum
    divides: bool  # whether a larger value makes the argument smaller
    value: int | None = None  # if the source sets it to a plain number
    line: Line | None = None  # where it does

    @property
    def last_part(self) -> str:
        return re.split(r"\.|->|::", self.text)[-1]


class Sources:
    """The files of some lines, and the headers beside them."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._files = list(dict.fromkeys(Path(each.file) for line in lines for each in (line, *line.callers)))

    @functools.cached_property
    def _texts(self) -> dict[Path, str]:
        folders = {file.parent for file in self._files if file.suffix != ".py" and file.is_file()}
        headers = sorted(header for folder in folders for header in folder.glob("*.h"))[:_MOST_HEADERS]
        texts = {}
        for file in (*self._files, *headers):
            with suppress(OSError):  # such as a notebook's cell
                texts[file] = decode_source(file.read_bytes())
        return texts

    def arguments(self, line: Line) -> list[str]:
        """Return those of the init_buffer on a line."""
        following = self._texts.get(Path(line.file), "").split("\n")[line.number - 1 : line.number + 3]
        _, *rest = re.split(r"init_?buffer\s*\(", " ".join(following) or line.text, maxsplit=1, flags=re.I)
        arguments, depth = [""], 0
        for character in "".join(rest):
            depth += (character in "([") - (character in ")]")
            if depth < 0:
                return [re.sub(r"^\s*\w+\s*=", "", argument).strip() for argument in arguments]
            if character == "," and not depth:
                arguments.append("")
            else:
                arguments[-1] += character
        return []

    def names_behind(self, expression: str, divides: bool = False, seen: tuple[str, ...] = ()) -> Iterator[SourceName]:
        """Yield the names in an expression, each followed by those from which the source works it out."""
        for slash, text in _NAME.findall(_NOT_VALUES.sub("", expression)):
            name = SourceName(text, divides != bool(slash))
            definition, line = self._definition(text) if text not in seen and len(seen) < _MOST_STEPS else ("", None)
            if number := re.fullmatch(r"[({]?\s*(\d+)[uUlL]*\s*[)}]?", definition):
                yield name._replace(value=int(number[1]), line=line)
            else:
                yield name._replace(line=line)
                yield from self.names_behind(definition, name.divides, (*seen, text))

    def _definition(self, name: str) -> tuple[str, Line | None]:
        """A member that is declared as 0 gets its value later."""
        start = r"^[ \t]*(?:(?:[\w:<>]+[ \t]+)*(?:this->|self\.)?{0}[ \t]*=(?!=)|#define[ \t]+{0}[ \t])"
        pattern = re.compile(start.format(re.escape(name)) + r"[ \t]*([^;#\n]*[^;#,\s])[ \t]*(?:[;#].*)?$", re.M)
        for file, text in self._texts.items():
            for found in pattern.finditer(text) if name in text else ():
                if (value := re.sub(r"\s//\s[A-Za-z].*" * (file.suffix != ".py") or "$^", "", found[1])) != "0":
                    return value, Line(str(file), text.count("\n", 0, found.start(1)) + 1)
        return "", None
