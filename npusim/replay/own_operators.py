"""Finds the user's own C++ operators for the rows of a profile, and compiles the host code of those that occur."""

import os
from collections import defaultdict
from pathlib import Path

from npusim.cpp.operators.definition import Definition
from npusim.cpp.operators.folder import is_operator_folder, sources_in
from npusim.cpp.operators.host_build import names_after
from npusim.cpp.source import checked_path
from npusim.errors import InputError
from npusim.replay.own_calls import check_attributes, load
from npusim.replay.row import Folders, OwnOperator, Row


class OwnOperators:
    def __init__(self, folders: Folders) -> None:
        self._by_type: dict[str, set[OwnOperator]] = defaultdict(set)
        self._compiled: dict[str, tuple[OwnOperator, Definition | None]] = {}
        for given in map(checked_path, [folders] if isinstance(folders, str | os.PathLike) else folders):
            if not os.path.isdir(given):
                raise InputError(f"{given}: no such folder of operators")
            if not (found := _operator_folders(given)):
                raise InputError(f"{given} holds no C++ operator, which is a folder with op_host/ and op_kernel/")
            for folder in found:
                names = {name for file in sources_in(folder / "op_host") for name in names_after("OP_ADD", file)}
                for name in names or [""]:  # a macro of its own may define it, so the folder's name must do
                    self._by_type[_key(name or folder.name)].add(OwnOperator(folder, name))

    def find(self, op_type: str) -> OwnOperator | None:
        key = _key(op_type)
        if key not in self._by_type:
            return None
        if key not in self._compiled:
            first, *others = sorted(self._by_type[key])
            if others:
                raise InputError(f"both {first.folder} and {others[0].folder} define {op_type}; give only one of them")
            self._compiled[key] = _compile(first)
        return self._compiled[key][0]

    def check_attributes(self, row: Row) -> None:
        if definition := self._compiled[_key(row.op_type)][1]:
            check_attributes(row, definition)


def _key(op_type: str) -> str:
    return op_type.replace("_", "").lower()


def _operator_folders(root: Path) -> list[Path]:
    """What lies within an operator, or in a hidden or a build folder, is only a copy."""
    found = []
    for folder, children, _ in os.walk(root):
        children[:] = [name for name in children if not name.startswith(".") and name not in ("build", "build_out")]
        if is_operator_folder(Path(folder)):
            found.append(Path(folder).resolve())
            children.clear()
        else:
            found += [link.resolve() for name in children if _links_to_operator(link := Path(folder, name))]
    return found


def _links_to_operator(path: Path) -> bool:
    return path.is_symlink() and is_operator_folder(path)


def _compile(operator: OwnOperator) -> tuple[OwnOperator, Definition | None]:
    """The workers find the result in the cache. A failure is not cached, so it travels with the rows."""
    try:
        return operator, load(operator, {}).any_definition()
    except InputError as error:
        return operator._replace(failure=str(error)), None
