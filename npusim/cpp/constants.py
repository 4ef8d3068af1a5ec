"""Finds the constants that a source defines, and gives them other values."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from npusim.cpp.scopes import Scope, outside_brackets, statements
from npusim.cpp.tokens import BRACKETS, Edit, Token, closing_bracket, line_number, spelled, tokenize
from npusim.errors import InputError, Line, unknown_name

# clang warns of a comment inside a comment only in code that it compiles, so this shows that a new value was used.
_MARK = "/* /* */"

_OPERATORS = frozenset(["+", "-", "*", "/", "%", "&", "|", "^", "?", "<<", "<=", "==", "!=", "&&", "||"])
_ARITHMETIC = frozenset(["+", "-", "*", "/", "%", "&", "|", "^", "<<", "(", ")"])
_FLOAT = re.compile(r"(?:\d*\.\d*|\d+(?=[eE]))(?:[eE][+-]?\d+)?([fFlL]?)")  # each with its suffix
_INTEGER = re.compile(r"(?:\d+|0[xXbB][\da-fA-F]+)([uUlL]*)")
_NOT_IN_A_VALUE = re.compile(r"[;#\\\0]|/[/*]|\*/|<%|%>|<:(?!:)|:>|%:|_Pragma")


class Constant(NamedTuple):
    name: str
    scope: tuple[str, ...]  # the namespaces, classes and function around it
    value: str
    line: Line
    start: int  # of the value, in the file's text
    end: int
    is_macro: bool
    is_local: bool
    takes_braces: bool  # around a number, so that the compiler checks whether its type can hold it

    @property
    def full_name(self) -> str:
        return "::".join([*self.scope, self.name]) if self.scope else f"::{self.name}"

    @property
    def spellings(self) -> list[str]:
        """`N`, `Kernel::N` and `::Kernel::N`."""
        parts = ["", *self.scope, self.name]
        return ["::".join(parts[-count:]) for count in range(1, len(parts) + 1)]


@functools.lru_cache(maxsize=256)
def find_constants(path: Path, text: str) -> list[Constant]:
    """Return those of every branch of each #if."""
    code, directives = tokenize(text)
    found = []

    def add(name: Token, value: Sequence[Token], scope: Scope | None, takes_braces: bool = False) -> None:
        place = Line(str(path), line_number(text, value[0].start)), value[0].start, value[-1].end
        names, is_local = (scope.names, scope.kind == "function") if scope else ((), False)
        found.append(Constant(name.text, names, spelled(value), *place, scope is None, is_local, takes_braces))

    for directive in directives:
        has_parameters = len(directive) > 3 and directive[3].text == "(" and directive[3].start == directive[2].end
        if len(directive) > 3 and directive[1].text == "define" and not has_parameters:
            add(directive[2], directive[3:], None)
    for scope, statement in statements(code, directives):
        for name, value in _declarators(scope, statement):
            before = [token.text for token in statement if token.start < value[0].start]
            add(name, value, scope, before[-1] == "=" and "auto" not in before)
    return sorted(found, key=lambda constant: constant.start)


def _declarators(scope: Scope, statement: list[Token]) -> Iterator[tuple[Token, list[Token]]]:
    """Yield the name and value of each constant that a statement defines."""
    if not any(token.text in ("const", "constexpr") for token in statement):
        return
    statement = _without_attributes(statement)
    outside = list(outside_brackets(statement))
    words = [token.text for token in outside]
    first = next((index for index, word in enumerate(words) if word in ("=", "{", "[")), None)
    if first is None and "(" in words and statement[-2].kind == "number" and statement[-3].text == "(":
        first = len(words) - 1
    if not first or not _defines_constants(scope, words[:first]):
        return
    # A comma may also stand between a template's arguments, but there no `name =` follows it.
    later = [i for i in range(first + 2, len(words)) if words[i - 2] == "," and words[i] in ("=", "{")]
    ends = [statement.index(outside[index - 2]) for index in later] + [len(statement)]
    for index, end in zip([first, *later], ends):
        name, start = outside[index - 1], statement.index(outside[index])
        if words[index] == "=":
            value = _before_next_declarator(statement[start + 1 : end])
        else:
            value = statement[start + 1 : closing_bracket(statement, start)]
        if name.kind == "name" and words[index] != "[" and value:
            yield name, value


def _without_attributes(statement: list[Token]) -> list[Token]:
    """Leave out each `[[...]]` and `__attribute__((...))` before the first value."""
    for index, (token, after) in enumerate(pairwise(statement)):
        if token.text in ("=", "{"):
            break
        if (token.text, after.text) in (("[", "["), ("__attribute__", "(")):
            last = closing_bracket(statement, index + (token.text != "["))
            return statement if last is None else _without_attributes(statement[:index] + statement[last + 1 :])
    return statement


def _before_next_declarator(value: list[Token]) -> list[Token]:
    """Cut `2, table[] = {1, 2}` at its comma. After a `<`, a comma may belong to a template."""
    outside = takewhile(lambda token: token.text != "<", outside_brackets(value))
    return next((value[: value.index(token)] for token in outside if token.text == ","), value)


def _defines_constants(scope: Scope, head: list[str]) -> bool:
    """`head` is all before the first value, and so ends in a name."""
    if {"using", "typedef", "operator", "template", "return"} & set(head) or head[-1] in ("const", "override"):
        return False
    if scope.kind == "function":
        return "constexpr" in head and "if" not in head
    after_pointer = head[len(head) - head[::-1].index("*") :] if "*" in head else head
    return ("constexpr" in head or "const" in after_pointer) and (scope.kind == "namespace" or "static" in head)


def constants_in(texts: Mapping[Path, str]) -> list[Constant]:
    return [constant for path, text in texts.items() for constant in find_constants(path, text)]


def definitions_of(name: str, texts: Mapping[Path, str]) -> list[Constant]:
    """Return what a name stands for: a constant may have a definition in each branch of an #if, and in each file."""
    plain_name = name.rpartition("::")[2]
    files = {path: text for path, text in texts.items() if plain_name in text}  # to read no more than it must
    named = [constant for constant in constants_in(files) if name in constant.spellings]
    named = [constant for constant in named if not constant.is_local] or named
    if not named:
        known = {constant.name for constant in constants_in(texts)}
        problem = unknown_name("constant", name, known) if known else f"there is no constant '{name}', nor any other"
        raise InputError(f"{next(iter(texts)).name}: {problem}")
    by_full_name = {constant.full_name: constant for constant in named}
    if len(by_full_name) > 1 and len({constant.value for constant in named}) > 1:
        choices = ", ".join(f"{full} = {constant.value} ({constant.line})" for full, constant in by_full_name.items())
        raise InputError(f"several constants are called '{name}'; name one of them in full: {choices}")
    return named


def check_expression(name: str, text: str) -> None:
    """Refuse a value that could reach past the end of its definition."""
    code, directives = tokenize(text)
    closers: list[str] = []
    for token in code:
        if token.text in BRACKETS:
            closers.append(BRACKETS[token.text])
        elif token.text in BRACKETS.values() and closers[-1:] == [token.text]:
            closers.pop()
        elif token.text in BRACKETS.values() or (token.kind == "text" and not _is_whole_literal(token.text)):
            closers.append("never")
    without_literals = "".join("0" if token.kind == "text" else token.text for token in code)
    has_comments = re.sub(r"\s", "", "".join(token.text for token in code)) != re.sub(r"\s", "", text)
    is_one_line = bool(code) and text.isprintable()
    if not is_one_line or directives or closers or has_comments or _NOT_IN_A_VALUE.search(without_literals):
        raise InputError(f"{name}={text}: a constant's value must be one C++ expression")


def _is_whole_literal(text: str) -> bool:
    return bool(re.fullmatch(r"""(u8|[uUL])?("(\\.|[^"\\])*"|'(\\.|[^'\\])+')""", text))


def replacement(constant: Constant, value: str) -> Edit:
    """A plain number takes the type of the numbers that it replaces, since a macro or `auto` has no other."""
    old = _literals(constant.value)
    floats = [match[1].lower() for literal in old if (match := _FLOAT.fullmatch(literal))]
    integers = [match[1] for literal in old if (match := _INTEGER.fullmatch(literal))]
    if floats and re.fullmatch(r"-?\d+(\.\d*)?(e[+-]?\d+)?", value):
        value = repr(float(value)) + max(floats, key=("f", "", "l").index)
    elif integers and re.fullmatch(r"\d+|0[xX][\da-fA-F]+", value):
        value += max(integers, key=lambda suffix: ("l" in suffix.lower(), "u" in suffix.lower(), len(suffix)))
    if _literals(value) and constant.takes_braces:
        value = f"{{{value}}}"
    elif _needs_brackets(tokenize(value).code, constant.is_macro):
        value = f"({value})"
    return Edit(constant.start, constant.end, f" {_MARK}{value} ")


def _literals(value: str) -> list[str]:
    """If a value is arithmetic on numbers, return those that decide its type, as the count of a shift does not."""
    tokens = tokenize(value.replace(">>", "<<")).code
    if not all(token.kind == "number" or token.text in _ARITHMETIC for token in tokens):
        return []
    before = ["", *(token.text for token in tokens)]
    return [each.text.replace("'", "") for each, word in zip(tokens, before) if each.kind == "number" and word != "<<"]


def _needs_brackets(tokens: list[Token], is_macro: bool) -> bool:
    """Brackets keep a comma from starting another definition. A macro may also stand for a type, which takes none."""
    words = [token.text for token in outside_brackets(tokens)]
    if not is_macro:
        return len(tokens) > 1 and words != ["{"]
    is_comparison = sum((token.text == "<") - (token.text == ">") for token in tokens) != 0
    return is_comparison or not _OPERATORS.isdisjoint(words[:-1])
