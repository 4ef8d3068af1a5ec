"""Splits C++ text into tokens, as the preprocessor does, and edits it without moving any line."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

_SPLICE = r"\\[ \t]*\n"
_TOKEN = re.compile(
    rf"""
      (?P<newline> \n )
    | (?P<blank> [^\S\n]+ | {_SPLICE} | //(?:{_SPLICE}|[^\n])*+ | /\*.*?(?:\*/|\Z) )
    | (?P<text> (?:u8|[uUL])? (?: R"(?P<delimiter>[^\s()\\]{{0,16}})\(.*?(?:\)(?P=delimiter)"|\Z)
                                | "(?:\\.|[^"\\\n])*+"?
                                | '(?:\\.|[^'\\\n])*+'? ) )
    | (?P<number> \.?\d(?:[eEpP][+-]|'\w|[\w.])*+ )
    | (?P<name> [\w$]+ )
    | (?P<symbol> <<< | << | <= | :: | -> | \#\# | && | \|\| | [=!]= | . )
    """,
    re.VERBOSE | re.DOTALL,
)
BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """`>` is always a token of its own, since only a parser can tell a shift from the ends of two templates."""

    kind: str  # "name", "number", "text" or "symbol"
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Tokens(NamedTuple):
    code: list[Token]  # all that is outside directives
    directives: list[list[Token]]  # each begins with its `#`


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def tokenize(text: str) -> Tokens:
    """Comments and white space are left out. Lines end in a line feed."""
    tokens = Tokens([], [])
    current, line_is_empty = tokens.code, True
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        if kind == "newline":
            current, line_is_empty = tokens.code, True
        elif kind != "blank":
            if line_is_empty and match[0] == "#":
                current = []
                tokens.directives.append(current)
            current.append(Token(kind, match[0], match.start()))
            line_is_empty = False
    return tokens


def closing_bracket(tokens: Sequence[Token], opening: int) -> int | None:
    """Return the index of the bracket that closes the one at `opening`."""
    opener, depth = tokens[opening].text, 0
    for index in range(opening, len(tokens)):
        depth += (tokens[index].text == opener) - (tokens[index].text == BRACKETS[opener])
        if depth == 0:
            return index
    return None


def spelled(tokens: Sequence[Token]) -> str:
    """Return the tokens on one line, with a space where there was a gap."""
    gaps = ["", *(" " * (before.end < after.start) for before, after in pairwise(tokens))]
    return "".join(gap + token.text for gap, token in zip(gaps, tokens))


def line_number(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. The line breaks of what an edit replaces are kept, so no later line moves."""
    parts, done = [], 0
    for start, end, new in sorted(edits):
        lost_lines = text.count("\n", start, end) - new.count("\n")
        parts += [text[done:start], new, " \\\n" * lost_lines]  # spliced, since the edit may be inside a macro
        done = end
    return "".join(parts) + text[done:]
