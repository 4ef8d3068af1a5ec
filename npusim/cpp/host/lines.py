"""From an address in a program's code to the user's line.

The compiler's assembly text names the line of each instruction, with the calls that it was inlined through.
Those are stored in the executable as a table of plain text, which saves reading DWARF.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from npusim.errors import Line

_MAX_CALLERS = 3
_PLACE_OR_END = re.compile(r"^\t\.loc\t[^#\n]*# (.*)$|^\.Lfunc_end\d+:$", re.M)
_RECORD = re.compile(rb"@npusim\.place(.{8})([^\0]*)\0", re.S)
_FRAME = re.compile(r"(?:^| @\[ )(.*?):(\d+)(?::\d+)?(?= @\[| \]|$)")


def with_line_table(assembly: str) -> str:
    numbers = itertools.count()
    # The section is not loaded, so it keeps no unused function alive.
    table = ['.section npusim_lines,"",@progbits']

    def label(match: re.Match[str]) -> str:
        name = f".Lplace{next(numbers)}"
        text = (match[1] or "").replace("\\", "\\\\").replace('"', '\\"')
        table.append(f'.ascii "@npusim.place"\n.quad {name}\n.asciz "{text}"')
        return f"{match[0]}\n{name}:"

    return "\n".join([_PLACE_OR_END.sub(label, assembly), *table, ""])


class LineTable:
    def __init__(self, executable: Path, user_files: Collection[Path]) -> None:
        self._executable, self._user_files = executable, user_files

    @functools.cached_property
    def _places(self) -> list[tuple[int, str]]:
        records = _RECORD.findall(self._executable.read_bytes())
        places = [(int.from_bytes(address, "little"), text.decode(errors="replace")) for address, text in records]
        return sorted(places, key=lambda place: (place[0], bool(place[1])))  # a function starts where one ends

    def line_of(self, stack: Iterable[int]) -> Line | None:
        """Return the innermost of the user's lines, with its nearest callers."""
        lines = [line for address in stack for line in self._lines_at(address)]
        caller = None
        for line in reversed([*dict.fromkeys(lines)][: 1 + _MAX_CALLERS]):
            caller = line._replace(caller=caller)
        return caller

    def _lines_at(self, address: int) -> list[Line]:
        after = bisect.bisect(self._places, address, key=lambda place: place[0])
        frames = _FRAME.findall(self._places[after - 1][1]) if after else []
        found = [(Path("/", file).resolve(), int(number)) for file, number in frames]
        return [Line(str(file), number) for file, number in found if number and file in self._user_files]
