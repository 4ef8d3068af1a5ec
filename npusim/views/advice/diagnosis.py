"""What is wrong with a kernel, the change that cures it, and the words for both."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from npusim.errors import Line
from npusim.isa.op import Memory, Op, Pipe


class Remedy(StrEnum):
    MORE_BUFFERS = "more buffers"
    LOAD_AHEAD = "load ahead"
    NO_BARRIER = "no PIPE_ALL barrier"
    NO_WAIT = "no needless wait"
    CUBE_AHEAD = "cube one tile ahead"
    ASYNC_MATMUL = "asynchronous Matmul"
    LARGER_TILES = "larger tiles"
    FEWER_INSTRUCTIONS = "one instruction for many rows"
    NO_READ_FOR_EACH_ROW = "no scalar read for each row"
    VECTOR_INSTRUCTIONS = "vector instructions"
    NO_BANK_CONFLICTS = "no bank conflicts"
    LONGER_ROWS = "longer rows"
    ALIGNED_ROWS = "aligned rows"
    LOAD_ONCE = "load once"
    TILE_ORDER = "another tile order"
    BYPASS_L2 = "inputs past L2"
    MORE_CORES = "more cores"
    EVEN_SPLIT = "an even split"
    FEWER_BLOCKS = "fewer blocks"
    CUBE_TILING = "another cube tiling"
    LARGER_BASE_TILE = "a larger base tile"


class Buffers(NamedTuple):
    """The buffers of one queue, or those that a kernel uses in turn without a queue."""

    memory: Memory
    number: int
    size_bytes: int  # of them all
    used_bytes: int  # of those, by instructions
    writers: frozenset[Pipe]
    readers: frozenset[Pipe]
    fillers: frozenset[Line]
    users: frozenset[Line]
    declared: Line | None  # by init_buffer


class Diagnosis(NamedTuple):
    remedy: Remedy
    cycles: float  # a guess at the gain, which decides what is simulated first
    problem: str
    action: str  # in general terms; empty if the change would not fit the chip
    ops: tuple[Op, ...] = ()  # that the change applies to, the one that the problem names first
    factor: float = 1  # by which a size grows
    buffers: tuple[Buffers, ...] = ()
    in_library: bool = False  # then only a parameter or a tiling can bring it about

    @property
    def lines(self) -> set[Line]:
        return {op.line for op in self.ops}


class Advice(NamedTuple):
    diagnosis: Diagnosis
    action: str  # with the user's own names, where they were found
    settings: Mapping[str, object] = {}  # new values, by those names
    cycles: float | None = None  # of the launch after the change, if that was simulated
    is_exact: bool = False  # whether the changed kernel itself was run, and not an edited trace


def is_python(line: Line) -> bool:
    return not line.file.lower().endswith((".cpp", ".cc", ".cxx", ".asc", ".h", ".hpp"))


def spelled(name: str, line: Line) -> str:
    """Return a call's name in the language of a line."""
    return name if is_python(line) else name.title().replace("_", "")


def called(op: Op) -> str:
    return f"{spelled(op.name, op.line)} at {place(op.line)}"


def place(line: Line) -> str:
    return f"{line} (called from {line.caller})" if line.caller else str(line)


def listed(items: Iterable[object], most: int = 4) -> str:
    words = list(dict.fromkeys(map(str, items)))
    *first, last = (words or [""]) if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(first)} and {last}" if first else last


def size_text(size_bytes: float) -> str:
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 4)
    return f"{size_bytes / 1024**power:,.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
