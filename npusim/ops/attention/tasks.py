"""How the work is cut into tasks (a tile of queries) and steps (a tile of keys), and the order in which they run."""

from typing import NamedTuple, Protocol

from npusim import asc
from npusim.hardware.vendor import AttentionKernel
from npusim.ops.stages import start_as_vendor

LANES = 64  # float32 elements in one repeat of a vector instruction
PAGE_KEYS = 128  # a part of the keys starts on a multiple of this, so that no copy spans two pages


class AttentionTiling(NamedTuple):
    """What the kernel is specialised by. A task's rows are `heads` query heads for each of its tokens."""

    rows: int
    keys: int
    heads: int
    head_size: int
    value_size: int
    lag: int  # steps by which the scores run ahead of the values
    masked: bool
    window: int | None  # the latest keys that a query sees, if it does not see all
    drains: bool  # whether a task ends before the next begins
    page_tokens: int | None  # of a paged cache, whose pages stand in for the sequences of k and v
    vendor: AttentionKernel
    parts: int  # into which the keys of a head are split, each a task of its own
    quantised: bool  # whether the products are of int8

    @property
    def mask_pitch(self) -> int:
        return 2 * self.keys + 128


class Strides(asc.Struct):
    batch = asc.Field(asc.int64)
    token = asc.Field(asc.int64)
    head = asc.Field(asc.int64)


class AttentionProblem(asc.Struct):
    """A unit is one sequence's group of `AttentionTiling.heads` query heads, with one part of their keys.

    A wave of units shares the cores.
    """

    units = asc.Field(asc.int32)
    wave_units = asc.Field(asc.int32)
    sequence_units = asc.Field(asc.int32)
    group = asc.Field(asc.int32)  # query heads for each key head
    interleaved = asc.Field(asc.int32)  # runs of units that take turns, so that cores read different keys
    run_units = asc.Field(asc.int32)
    table_pitch = asc.Field(asc.int32)  # entries of the block table for each sequence
    queries = asc.Field(asc.int32)
    task_tokens = asc.Field(asc.int32)
    keys = asc.Field(asc.int32)
    scale = asc.Field(asc.float32)
    value_scale = asc.Field(asc.float32)
    out_size = asc.Field(asc.int64)  # elements of the result of one part, if there are several
    q, k, v, out = (asc.StructField(Strides) for _ in range(4))


class QueryTask(NamedTuple):
    """The cores of a turn take the same steps, so the fields from `seen` on hold for all of their tasks.

    Keys are counted from `first_key`.
    """

    sequence: int
    head: int
    heads: int
    token: int
    tokens: int
    position: int  # of its first token among the keys
    seen: int  # keys that the causal mask does not hide
    keys: int
    first_key: int = 0  # earlier ones are outside the window, or belong to other parts
    expiring: int = 0  # keys that are outside the window of some query
    part: int = 0

    @property
    def rows(self) -> int:
        return self.tokens * self.heads

    def query_offset(self, strides: Strides) -> int:
        return self.sequence * strides.batch + self.head * strides.head + self.token * strides.token

    def key_offset(self, strides: Strides, group: int) -> int:
        return self.sequence * strides.batch + self.head // group * strides.head


class KeyStep(NamedTuple):
    task: QueryTask
    start: int  # its first key
    columns: int
    slot: int  # in the rings between cube and vector cores

    @property
    def first(self) -> bool:
        return self.start == 0

    @property
    def last(self) -> bool:
        return self.start + self.columns == self.task.keys

    @property
    def width(self) -> int:
        """The pitch of its scores in UB."""
        return asc.ceildiv(self.columns, LANES) * LANES


class _Core(Protocol):
    def advance(self) -> None: ...
    def scores(self, step: KeyStep) -> None: ...
    def values(self, step: KeyStep) -> None: ...
    def finish(self) -> None: ...


@asc.jit
def _task(
    p: AttentionProblem, tiling: AttentionTiling, turn: int, core: int, lengths: asc.GlobalTensor | None = None
) -> QueryTask:
    """Within a wave the last queries, which see the most keys, go first."""
    cores, blocks = asc.get_block_num(), asc.ceildiv(p.queries, p.task_tokens)
    wave, place = divmod(turn * cores, p.wave_units * blocks)
    units = min(p.wave_units, p.units - wave * p.wave_units)
    within, run = divmod(wave * p.wave_units + (place + core) % units, p.interleaved)
    unit, part = run * p.run_units + within, 0
    if tiling.parts > 1:
        unit, part = divmod(unit, tiling.parts)
    sequence, head = divmod(unit, p.sequence_units)
    length = p.keys if lengths is None else int(lengths.get_value(sequence))
    token, earlier = (blocks - 1 - (place + core) // units) * p.task_tokens, max(length - p.queries, 0)
    seen = keys = length
    if tiling.masked:
        seen = earlier + max(blocks - 1 - (place + cores - 1) // units, 0) * p.task_tokens + 1
        keys = min(asc.ceildiv(earlier + (blocks - place // units) * p.task_tokens, LANES) * LANES, length)
    tokens = min(p.task_tokens, p.queries - token)
    queries = sequence, head * tiling.heads, tiling.heads, token, tokens
    if tiling.parts > 1:
        share = asc.ceildiv(length, tiling.parts * PAGE_KEYS) * PAGE_KEYS
        first = min(part * share, length)
        return QueryTask(*queries, earlier - first, seen - first, min(share, length - first), first, 0, part)
    if tiling.window is None:
        return QueryTask(*queries, earlier + token, seen, keys)
    first = max(seen - tiling.window, 0) // LANES * LANES
    return QueryTask(*queries, earlier + token - first, seen - first, keys - first, first, keys - first - tiling.window)


@asc.jit
def _step(task: QueryTask, tiling: AttentionTiling, number: int, count: int) -> KeyStep:
    start = number * tiling.keys
    return KeyStep(task, start, min(tiling.keys, task.keys - start), count % (tiling.lag + 1))


@asc.jit
def walk(
    p: AttentionProblem, tiling: AttentionTiling, core: int, worker: _Core, lengths: asc.GlobalTensor | None
) -> None:
    """Call `worker.scores` for each step, and `worker.values` for it `lag` steps later.

    `lengths` has the keys of each sequence, if they differ.
    """
    lag, vendor = tiling.lag, tiling.vendor
    turns = asc.ceildiv(p.units * asc.ceildiv(p.queries, p.task_tokens) - core, asc.get_block_num())
    start_as_vendor(vendor.code_bytes, vendor.start_cycles)
    for turn in range(turns):
        if vendor.task_cycles:
            asc.scalar_work(vendor.task_cycles)
        task = _task(p, tiling, turn, core, lengths)
        # Tasks that overlap all take the same number of steps.
        steps = asc.ceildiv(task.keys if tiling.drains or tiling.window else p.keys, tiling.keys)
        before = 0 if tiling.drains else turn * steps
        for number in range(steps + (lag if tiling.drains or turn == turns - 1 else 0)):
            worker.advance()
            if number < steps:
                worker.scores(_step(task, tiling, number, before + number))
            behind = before + number - lag
            if behind >= 0:
                owner = task if tiling.drains else _task(p, tiling, behind // steps, core)
                worker.values(_step(owner, tiling, behind % steps, behind))
    worker.finish()
