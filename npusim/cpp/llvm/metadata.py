"""A module's debug information."""

import functools
import os
import re
from collections.abc import Callable

from npusim.cpp.llvm.tokens import unescape
from npusim.errors import Line

_NODE = re.compile(r"^(!\d+) = (?:distinct )?(.*)$", re.M)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')


class Metadata:
    """`is_users` tells the user's files from the headers of npusim and of the standard library."""

    def __init__(self, module: str, is_users: Callable[[str], bool] = bool) -> None:
        self._nodes = dict(_NODE.findall(module, max(0, module.find("\n!0 = "))))
        self._is_users = functools.cache(is_users)
        self._lines: dict[str, Line | None] = {"": None}

    def fields(self, node: str) -> dict[str, str]:
        """Return the fields of a node such as !12, with texts unquoted."""
        found = _FIELD.findall(self._nodes.get(node, ""))
        return {name: os.fsdecode(unescape(value)) if value[:1] == '"' else value for name, value in found}

    def items(self, node: str) -> list[str]:
        """Return the members of a node that is a list."""
        return re.findall(r"!\d+|null", self._nodes.get(node, ""))

    def line(self, node: str) -> Line | None:
        """Return the innermost line of the user's at a location or a function, with the calls that led there."""
        if node not in self._lines:
            fields = self.fields(node)
            caller = self.line(fields.get("inlinedAt", ""))
            file = self.fields(fields.get("file") or self.fields(fields.get("scope", "")).get("file", ""))
            path = os.path.normpath(os.path.join(file.get("directory", ""), file.get("filename", "")))
            number = int(fields.get("line", 0))
            self._lines[node] = Line(path, number, caller) if number and self._is_users(path) else caller
        return self._lines[node]
