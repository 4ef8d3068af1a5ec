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
_FUNCTION = re.compile(r"(?:\bdef|__aicore__[\w\s]*?)\s(?P<owner>\w+)\s*\((?P<parameters>)")
_TEMPLATE = re.compile(r"template\s*<(?P<parameters>)[^<>]*>\s*(?:class|struct|[\w\s]*?)\s(?P<owner>\w+)\s*[({:]")
_NEAR_LINES = 3
_MOST_STEPS = 6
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
        distinct = list(dict.fromkeys(lines))
        self._files = list(dict.fromkeys(Path(each.file) for line in distinct for each in (line, *line.callers)))
        self._calls = list(dict.fromkeys(Line(each.file, each.number) for line in distinct for each in line.callers))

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
        return [(_keyword(own) or ("", own))[1] for own in self._bracketed(line, r"(?i)init_?buffer\s*\(")]

    def _bracketed(self, line: Line, opening: str) -> list[str]:
        """Return the arguments after a pattern that ends in a bracket. A template's may stand on the lines before."""
        lines = self._texts.get(Path(line.file), "").split("\n")
        own = "".join(lines[line.number - 1 : line.number]) or line.text
        if opening.endswith("<"):
            before = lines[max(line.number - 1 - _NEAR_LINES, 0) : line.number - 1]
            found = (re.search(opening + "(.*)", text) for text in (own, *reversed(before)))
            return next((_split(each[1], ")]>") for each in found if each), [])
        call = re.search(opening + "(.*)", own)
        return _split(" ".join([call[1], *lines[line.number : line.number + _NEAR_LINES]]), ")]") if call else []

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
        """A member that is declared as 0, or copied from a parameter of its own name, gets its value elsewhere."""
        start = r"(?:^|(?<=[;{{]))[ \t]*(?:(?:[\w:<>]+[ \t]+)*(?:this->|self\.)?{0}[ \t]*=(?!=)|#define[ \t]+{0}[ \t])"
        pattern = re.compile(start.format(re.escape(name)) + r"[ \t]*([^;#\n]*[^;#,\s])[ \t]*(?=[;#]|$)", re.M)
        for file, text in self._texts.items():
            for found in pattern.finditer(text) if name in text else ():
                value = re.sub(r"\s//\s[A-Za-z].*" * (file.suffix != ".py") or "$^", "", found[1])
                if value not in ("0", name):
                    return value, Line(str(file), text.count("\n", 0, found.start(1)) + 1)
        return self._passed_for(name)

    def _passed_for(self, name: str) -> tuple[str, Line | None]:
        """Return what the calls that ran pass for a parameter of a function or a template, if they agree."""
        passed: dict[str, Line] = {}
        for text in self._texts.values():
            for owner, bracket, parameters in _signatures(text) if name in text else ():
                if name not in parameters:
                    continue
                for line in self._calls:
                    arguments = self._bracketed(line, rf"\b{owner}(?:<[^<>]*>)?\s*" + re.escape(bracket))
                    by_name = dict(zip(parameters, arguments)) | dict(filter(None, map(_keyword, arguments)))
                    passed |= {by_name[name]: line} if by_name.get(name, name) != name else {}
        return next(iter(passed.items())) if len(passed) == 1 else ("", None)


def _signatures(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each function and template, the bracket that opens its arguments, and the names of its parameters."""
    for bracket, pattern in (("(", _FUNCTION), ("<", _TEMPLATE)):
        for found in pattern.finditer(text):
            parameters = (
                re.findall(r"\w+", re.split(r"=|(?<!:):(?!:)", part)[0])
                for part in _split(text[found.start("parameters") :], ")]>")
            )
            yield found["owner"], bracket, [words[-1] for words in parameters if words and words[-1] != "self"]


def _split(text: str, closers: str) -> list[str]:
    """Return the parts between commas, up to the bracket that closes them."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([" + "<" * (">" in closers)) - (character in closers)
        if depth < 0:
            return [part.strip() for part in parts]
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return []


def _keyword(argument: str) -> tuple[str, str] | None:
    found = re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", argument)
    return (found[1], found[2]) if found else None
