"""As much of C++'s structure as tokens show: namespaces, classes, functions and the statements in them."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from npusim.cpp.tokens import BRACKETS, Token, tokenize


class Scope(NamedTuple):
    kind: str  # "namespace", "class" or "function"
    names: tuple[str, ...]  # of the scopes around it, and its own
    head: tuple[str, ...] = ()  # of a function outside any class: the words before its body, without the parameters


def exported_functions(text: str) -> dict[str, bool]:
    """Return the functions that a file defines for other files to call, and whether each is a kernel."""
    found = {}
    for scope, _ in statements(*tokenize(text)):
        is_kernel = "__global__" in scope.head
        if scope.head and scope.names and (is_kernel or not {"inline", "static", "constexpr"} & set(scope.head)):
            found[scope.names[-1]] = is_kernel
    return found


def statements(code: list[Token], directives: list[list[Token]]) -> Iterator[tuple[Scope, list[Token]]]:
    """Yield each statement with its scope, and an empty one at the end of each scope.

    Each branch of an #if starts from the same state, since each may open the same function.
    """
    scopes, statement, braces = [Scope("namespace", ())], list[Token](), 0  # braces that are open in the statement
    before_ifs: list[tuple[list[Scope], list[Token], int]] = []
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
            yield scopes[-1], []
            scopes, statement = scopes[:-1] or scopes, []
        elif not braces and token.text == ";":
            yield scopes[-1], statement
            statement = []
        else:
            statement.append(token)
            braces += (token.text == "{") - (token.text == "}")


def _opened(outer: Scope, statement: list[Token]) -> Scope | None:
    """Return the scope that a brace opens after these tokens, or None if it belongs to a constant's value."""
    words = [token.text for token in outside_brackets(statement)]
    is_function = "(" in words and ("=" not in words[: words.index("(")] or "operator" in words)
    if {"const", "constexpr"} & set(words) and not is_function:
        return None
    if outer.kind == "function":
        return outer
    if "namespace" in words:
        names = words[words.index("namespace") + 1 :]
        return Scope("namespace", (*outer.names, *(name for name in names if name != "::")))
    if words[-2:-1] == ["extern"]:
        return outer
    keys = [index for index, word in enumerate(words) if word in ("class", "struct", "union")]
    if keys and words[-1] != "(":
        head = words[keys[-1] + 1 :]
        names = [name for name in head[: (*head, ":").index(":")] if name != "final"]
        return Scope("class", (*outer.names, *names[-1:]))
    calls = [name for name, after in pairwise(words) if after == "(" and not name.startswith("__")]
    return Scope("function", (*outer.names, *calls[:1]), tuple(words) if outer.kind == "namespace" else ())


def outside_brackets(tokens: Sequence[Token]) -> Iterator[Token]:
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
        brackets += (token.text in BRACKETS) - (token.text in BRACKETS.values())
