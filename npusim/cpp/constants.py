"""Finds the constants that a source defines, and gives them other values."""

import functools
import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from npusim.cpp.tokens import Edit, Token, closing_bracket, line_number, spelled, tokenize
from npusim.errors import InputError, Line, unknown_name

# clang warns of a comment inside a comment only in code that it compiles, so this shows that a new value was used.
_MARK = "/* /* */"

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_OPERATORS = frozenset(["+", "-", "*", "/", "%", "&", "|", "^", "?", "<<", "<=", "==", "!=", "&&", "||"])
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


class _Scope(NamedTuple):
    kind: str  # "namespace", "class" or "function"
    names: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def find_constants(path: Path, text: str) -> list[Constant]:
    """Return those of every branch of each #if."""
    code, directives = tokenize(text)
    found = []

    def add(name: Token, value: Sequence[Token], scope: _Scope | None, takes_braces: bool = False) -> None:
        place = Line(str(path), line_number(text, value[0].start)), value[0].start, value[-1].end
        names, is_local = (scope.names, scope.kind == "function") if scope else ((), False)
        found.append(Constant(name.text, names, spelled(value), *place, scope is None, is_local, takes_braces))

    for directive in directives:
        has_parameters = len(directive) > 3 and directive[3].text == "(" and directive[3].start == directive[2].end
        if len(directive) > 3 and directive[1].text == "define" and not has_parameters:
            add(directive[2], directive[3:], None)
    for scope, statement in _statements(code, directives):
        for name, value in _declarators(scope, statement):
            before = [token.text for token in statement if token.start < value[0].start]
            add(name, value, scope, before[-1] == "=" and "auto" not in before)
    return sorted(found, key=lambda constant: constant.start)


def _statements(code: list[Token], directives: list[list[Token]]) -> Iterator[tuple[_Scope, list[Token]]]:
    """Each branch of an #if starts from the same state, since each may open the same function."""
    scopes, statement, braces = [_Scope("namespace", ())], list[Token](), 0  # braces that are open in the statement
    before_ifs: list[tuple[list[_Scope], list[Token], int]] = []
    keywords = [directive[1]._replace(kind="directive") for directive in directives if len(directive) > 1]
    for token in heapq.merge(code, keywords, key=lambda token: token.start):
        if token.kind == "directive":
            if token.text.startswith("if"):
                before_ifs.append((scopes, statement.copy(), braces))
            elif token.text.startswith("el") and before_ifs:
                scopes, statement, braces = before_ifs[-1]
                statement = statement.copy()
            elif token.text == "endif" and before_ifs:
                before_ifs.pop()
        elif not braces and token.text == "{" and (scope := _opened(scopes[-1], statement)):
            scopes, statement = [*scopes, scope], []
        elif not braces and token.text == "}":
            scopes, statement = scopes[:-1] or scopes, []
        elif not braces and token.text == ";":
            yield scopes[-1], statement
            statement = []
        else:
            statement.append(token)
            braces += (token.text == "{") - (token.text == "}")


def _opened(outer: _Scope, statement: list[Token]) -> _Scope | None:
    """Return the scope that a brace opens after these tokens, or None if it belongs to a constant's value."""
    words = [token.text for token in _outside_brackets(statement)]
    is_function = "(" in words and ("=" not in words[: words.index("(")] or "operator" in words)
    if {"const", "constexpr"} & set(words) and not is_function:
        return None
    if outer.kind == "function":
        return outer
    if "namespace" in words:
        names = words[words.index("namespace") + 1 :]
        return _Scope("namespace", (*outer.names, *(name for name in names if name != "::")))
    if words[-2:-1] == ["extern"]:
        return outer
    keys = [index for index, word in enumerate(words) if word in ("class", "struct", "union")]
    if keys and words[-1] != "(":
        head = words[keys[-1] + 1 :]
        names = [name for name in head[: (*head, ":").index(":")] if name != "final"]
        return _Scope("class", (*outer.names, *names[-1:]))
    calls = [name for name, after in pairwise(words) if after == "(" and not name.startswith("__")]
    return _Scope("function", (*outer.names, *calls[:1]))


def _outside_brackets(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yield the tokens outside all brackets, and the openers of the outermost. Angles count only before a `=`."""
    brackets = angles = 0
    assigned = False
    for token in tokens:
        counts_angles = brackets == 0 and not assigned
        angles += counts_angles and token.text == "<"
        if brackets == angles == 0:
            assigned |= token.text in ("=", "operator")
            yield token
        angles -= counts_angles and angles > 0 and token.text == ">"
        brackets += (token.text in _BRACKETS) - (token.text in _BRACKETS.values())


def _declarators(scope: _Scope, statement: list[Token]) -> Iterator[tuple[Token, list[Token]]]:
    """Yield the name and value of each constant that a statement defines."""
    if not any(token.text in ("const", "constexpr") for token in statement):
        return
    outside = list(_outside_brackets(statement))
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
        value = statement[start + 1 : end if words[index] == "=" else closing_bracket(statement, start)]
        if name.kind == "name" and words[index] != "[" and value:
            yield name, value


def _defines_constants(scope: _Scope, head: list[str]) -> bool:
    """`head` is all before the first value, and so ends in a name."""
    if {"using", "typedef", "operator", "template", "return"} & set(head) or head[-1] in ("const", "override"):
        return False
    if scope.kind == "function":
        return "constexpr" in head and "if" not in head
    after_pointer = head[len(head) - head[::-1].index("*") :] if "*" in head else head
    return ("constexpr" in head or "const" in after_pointer) and (scope.kind == "namespace" or "static" in head)


def definitions_of(name: str, texts: Mapping[Path, str]) -> list[Constant]:
    """Return what a name stands for: a constant may have a definition in each branch of an #if, and in each file."""
    plain_name = name.rpartition("::")[2]
    files = {path: text for path, text in texts.items() if plain_name in text}  # to read no more than it must
    named = [each for path, text in files.items() for each in find_constants(path, text) if is_called(each, name)]
    named = [constant for constant in named if not constant.is_local] or named
    if not named:
        known = {constant.name for path, text in texts.items() for constant in find_constants(path, text)}
        problem = unknown_name("constant", name, known) if known else f"there is no constant '{name}', nor any other"
        raise InputError(f"{next(iter(texts)).name}: {problem}")
    by_full_name = {constant.full_name: constant for constant in named}
    if len(by_full_name) > 1 and len({constant.value for constant in named}) > 1:
        choices = ", ".join(f"{full} = {constant.value} ({constant.line})" for full, constant in by_full_name.items())
        raise InputError(f"several constants are called '{name}'; name one of them in full: {choices}")
    return named


def is_called(constant: Constant, name: str) -> bool:
    whole = "::" + constant.full_name.removeprefix("::")
    return whole == name or whole.endswith(f"::{name}")


def check_expression(name: str, text: str) -> None:
    """Refuse a value that could reach past the end of its definition."""
    code, directives = tokenize(text)
    closers: list[str] = []
    for token in code:
        if token.text in _BRACKETS:
            closers.append(_BRACKETS[token.text])
        elif token.text in _BRACKETS.values() and closers[-1:] == [token.text]:
            closers.pop()
        elif token.text in _BRACKETS.values() or (token.kind == "text" and not _is_whole_literal(token.text)):
            closers.append("never")
    without_literals = "".join("0" if token.kind == "text" else token.text for token in code)
    has_comments = re.sub(r"\s", "", "".join(token.text for token in code)) != re.sub(r"\s", "", text)
    is_one_line = bool(code) and text.isprintable()
    if not is_one_line or directives or closers or has_comments or _NOT_IN_A_VALUE.search(without_literals):
        raise InputError(f"{name}={text}: a constant's value must be one C++ expression")


def _is_whole_literal(text: str) -> bool:
    return bool(re.fullmatch(r"""(u8|[uUL])?("(\\.|[^"\\])*"|'(\\.|[^'\\])+')""", text))


def replacement(constant: Constant, value: str) -> Edit:
    """A plain number takes the type of the literal that it replaces, since a macro or `auto` has no other."""
    is_number = re.fullmatch(r"-?\d+(\.\d*)?(e[+-]?\d+)?", value)
    old_float = re.fullmatch(r"-? ?(?:\d*\.\d*|\d+(?=[eE]))(?:[eE][+-]?\d+)?([fFlL]?)", constant.value)
    old_integer = re.fullmatch(r"(?:\d+|0[xX][\da-fA-F]+)([uUlL]+)", constant.value)
    if old_float and is_number:
        value = repr(float(value)) + old_float[1]
    elif old_integer and value.isdecimal():
        value += old_integer[1]
    if is_number and constant.takes_braces:
        value = f"{{{value}}}"
    elif _needs_brackets(tokenize(value).code, constant.is_macro):
        value = f"({value})"
    return Edit(constant.start, constant.end, f" {_MARK}{value} ")


def _needs_brackets(tokens: list[Token], is_macro: bool) -> bool:
    """Brackets keep a comma from starting another definition. A macro may also stand for a type, which takes none."""
    words = [token.text for token in _outside_brackets(tokens)]
    if not is_macro:
        return len(tokens) > 1 and words != ["{"]
    is_comparison = sum((token.text == "<") - (token.text == ">") for token in tokens) != 0
    return is_comparison or not _OPERATORS.isdisjoint(words[:-1])
