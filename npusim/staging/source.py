"""The syntax tree of a jit function, and the names that it can see."""

import ast
import builtins
import contextlib
import functools
import linecache
import os
import types
from collections.abc import Iterator

from npusim.errors import InputError

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


class Source:
    def __init__(self, function: types.FunctionType) -> None:
        self.function = function
        self.file, self.first_line = function.__code__.co_filename, function.__code__.co_firstlineno
        self.in_library = self.is_library(self.file)
        # Taken now, in case the file is edited before the first launch.
        linecache.checkcache(self.file)
        self.lines = linecache.getlines(self.file, function.__globals__)
        self.returns_in = functools.cache(_returns_in)
        self.jumps_in = functools.cache(_jumps_in)
        self.assigned_in = functools.cache(_assigned_in)

    def adopt(self, lines: list[str]) -> None:
        """Take the source from another process, where it may have been a notebook cell."""
        self.lines = lines
        linecache.cache.setdefault(self.file, (0, None, lines, self.file))

    @staticmethod
    @functools.cache
    def is_library(file: str) -> bool:
        return file.startswith(_PACKAGE) and "_shipped" not in file

    @staticmethod
    @functools.cache
    def is_high_level(file: str) -> bool:
        """Whether a file is of the high-level API or the operator library, whose instructions no user wrote."""
        return file.startswith((f"{_PACKAGE}adv{os.sep}", f"{_PACKAGE}ops{os.sep}"))

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        if not self.lines:
            raise InputError(
                f"the source of {self.function.__name__} cannot be read; define kernels in a file or a notebook cell"
            )
        definition = _parse_statement(self.lines, self.first_line - 1)
        assert isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef)
        return definition.body

    def outer(self, name: str) -> object:
        """Look a name up in the function's closure, its module and the builtins."""
        function = self.function
        if function.__closure__ and name in function.__code__.co_freevars:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        return function.__globals__[name] if name in function.__globals__ else vars(builtins)[name]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parse_statement(lines: list[str], first: int) -> ast.stmt:
    """Parse the statement that starts at a line. This is several times quicker than finding its end by tokens.

    It ends before a line that is indented no further than its first, and that is not within brackets or a string.
    """
    indent = _indent(lines[first])
    start = "\n" * (first - bool(indent)) + "if 1:\n" * bool(indent)
    for end in range(first + 1, len(lines)):
        if _indent(lines[end]) <= indent and lines[end].strip()[:1] not in ("", "#"):
            with contextlib.suppress(SyntaxError):
                return _innermost(ast.parse(start + "".join(lines[first:end])))
    return _innermost(ast.parse(start + "".join(lines[first:])))


def _innermost(module: ast.Module) -> ast.stmt:
    statement = module.body[0]
    return statement.body[0] if isinstance(statement, ast.If) else statement


def _statements_in(node: ast.stmt) -> list[ast.stmt]:
    children = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
    return [node, *(inner for child in children for inner in _statements_in(child))]


def _returns_in(node: ast.stmt) -> bool:
    return any(isinstance(statement, ast.Return) for statement in _statements_in(node))


def _jumps_in(loop: ast.For | ast.While) -> set[type[ast.stmt]]:
    """Return the kinds of statement that are in a loop and not in a loop inside it, such as ast.Break."""

    def own(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        for statement in statements:
            yield statement
            yield from own([] if isinstance(statement, ast.For | ast.While) else getattr(statement, "body", []))
            yield from own(getattr(statement, "orelse", []))

    return set(map(type, own(loop.body)))


def _assigned_in(node: ast.stmt) -> list[str]:
    targets = []
    for statement in _statements_in(node):
        targets += [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
        targets += [item.optional_vars for item in getattr(statement, "items", ())]
    names = (n for target in targets if target for n in ast.walk(target))
    return sorted({n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)})
