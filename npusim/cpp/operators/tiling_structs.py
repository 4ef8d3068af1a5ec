"""The tiling structs that host code defines by macros, written again for the kernel, as CANN's build does."""

from typing import NamedTuple


class _Field(NamedTuple):
    name: str
    type: str
    length: int  # 0 unless it is an array
    is_struct: bool


class TilingStructs:
    def __init__(self) -> None:
        self._fields: dict[str, dict[str, _Field]] = {}  # a struct comes after those in it
        self._by_user: dict[str, str] = {}

    def add_field(self, owner: str, name: str, type_: str, count: int, is_struct: int) -> int:
        self._fields.setdefault(owner, {})[name] = _Field(name, _plain(type_), count, bool(is_struct))
        return 0

    def register(self, user: str, name: str) -> int:
        self._by_user.setdefault(user, _plain(name))
        self._fields.setdefault(_plain(name), {})
        return 0

    def for_kernel(self, operator: str, key: int) -> str:
        """Return C++ that defines the structs, and names the one that GET_TILING_DATA takes."""
        lines = []
        for name, fields in self._fields.items():
            members = [
                f"{'alignas(8) ' * f.is_struct}{f.type} {f.name}{f'[{f.length}]' * bool(f.length)};"
                for f in fields.values()
            ]
            lines.append(f"struct alignas(8) {name} {{ {' '.join(members)} }};")
        if chosen := self._by_user.get(f"{operator}_{key}") or self._by_user.get(operator):
            lines.append(f"using NpusimTilingStruct = {chosen};")
        return "\n".join(lines)


def _plain(name: str) -> str:
    return name.rpartition("::")[2].strip()
