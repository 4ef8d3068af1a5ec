"""The syntax tree of a jit function, and the names that it can see."""

import ast
import builtins
import functools
import inspect
import linecache
import os
from collections.abc import Callable
from typing import Any

from npusim.errors import InputError

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.file, self.first_line = function.__code__.co_filename, function.__code__.co_firstlineno
        self.in_library = self.is_library(self.file)
        # Taken now, in case the file is edited before the first launch.
        linecache.checkcache(self.file)
        self.lines = linecache.getlines(self.file, function.__globals__)
        self.returns_in = functools.cache(_returns_in)
        self.assigned_in = functools.cache(_assigned_in)

    def adopt(self, lines: list[str]) -> None:
        """Take the source from another process, where it may have been a notebook cell."""
        self.lines = lines
        linecache.cache.setdefault(self.file, (0, None, lines, self.file))

    @staticmethod
    def is_library(file: str) -> bool:
        return file.startswith(_PACKAGE) and "_shipped" not in file

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        if not self.lines:
            raise InputError(
                f"the source of {self.function.__name__} cannot be read; define kernels in a file or a notebook cell"
            )
        lines = inspect.getblock(self.lines[self.first_line - 1 :])
        indented = lines[0][0].isspace()
        tree: Any = ast.parse("\n" * (self.first_line - 1 - indented) + "if 1:\n" * indented + "".join(lines)).body[0]
        return list((tree.body[0] if indented else tree).body)

    def outer(self, name: str) -> Any:
        """Look a name up in the function's closure, its module and the builtins."""
        function = self.function
        if function.__closure__ and name in function.__code__.co_freevars:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        return function.__globals__[name] if name in function.__globals__ else vars(builtins)[name]


def _statements_in(node: Any) -> list[Any]:
    children = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
    return [node, *(inner for child in children for inner in _statements_in(child))]


def _returns_in(node: ast.stmt) -> bool:
    return any(isinstance(statement, ast.Return) for statement in _statements_in(node))


def _assigned_in(node: ast.stmt) -> list[str]:
    targets = []
    for statement in _statements_in(node):
        targets += [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
        targets += [item.optional_vars for item in getattr(statement, "items", ())]
    names = (n for target in targets if target for n in ast.walk(target))
    return sorted({n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)})
