"""Instructions that are too small, or that do their work in a slow way."""

from collections import defaultdict
from collections.abc import Iterator

from npusim.errors import Line
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES, TRANSFER, WAIT, WORK, Memory, Op, Pipe
from npusim.views.advice.diagnosis import Diagnosis, Remedy, called, listed, size_text, spelled
from npusim.views.advice.evidence import Evidence, moved

_LARGE_TILE_BYTES = 2**15  # past this, a copy's fixed costs no longer show
_FEWEST_TILES = 4  # for each core, so that its pipes can still overlap; of small tiles, 2 are enough
_MOST_UNCHECKED = 8  # the factor to try for the library's tiles, whose buffers only a new run checks
_MANY_ROWS = 4
_MANY_ELEMENTS = 16


def small_tiles(facts: Evidence) -> Iterator[Diagnosis]:
    copies = [op for op in facts.transfers if facts.times_per_flag(op) < _MANY_ROWS]
    if not copies:
        return
    tiles = max(map(facts.times, copies))
    if facts.rounds > 1 and tiles <= _FEWEST_TILES:  # then the blocks are what is too small
        return
    looping = dict.fromkeys(facts.ranked(lambda op: 2 * facts.times(op) > tiles))
    copy = max((op for op in copies if op in looping), key=lambda op: facts.counts[op] * moved(op).size_bytes)
    tile_bytes, lines = moved(copy).size_bytes, {op.line for op in looping if op.accesses}
    outer_tiles = max([facts.times(op) for op in facts.transfers if op not in looping] + [1])
    growing = [own for own in facts.buffers if own.users & lines and own.memory is not Memory.L0C]

    def fits(factor: int) -> bool:
        fewest = max(_FEWEST_TILES if factor * tile_bytes > _LARGE_TILE_BYTES / 4 else 2, outer_tiles)
        is_sensible = factor * tile_bytes <= _LARGE_TILE_BYTES and factor <= tiles / fewest
        extra = ((own.memory, max(factor * own.used_bytes - own.size_bytes, 0)) for own in growing)
        return is_sensible and facts.has_room(extra) and (factor <= _MOST_UNCHECKED or not copy.in_library)

    factor = max(filter(fits, (2**power for power in range(1, 11))), default=1)
    # Where the scalar unit takes a value from each tile, the tile is a row, whose length the problem sets.
    reads_values = any(op.pipe is Pipe.S and (op.kind == WAIT or op.moving) for op in looping)
    if factor == 1 or (reads_values and not copy.in_library):
        return
    cycles = facts.above_floor(_is_small) * (1 - 1 / factor) / (1 + (tile_bytes / 2**12) ** 2)
    problem = (
        f"The tiles are small: {called(copy)} moves {size_text(tile_bytes)} at a time, {tiles:,.0f} times on each "
        "core, so the fixed cost of each instruction outweighs its work."
    )
    action = f"Make the tiles {factor} times as large."
    first = sorted(growing, key=lambda own: copy.line not in own.users)
    ops = (copy, *looping)
    yield Diagnosis(Remedy.LARGER_TILES, cycles, problem, action, ops, factor, tuple(first), copy.in_library)


def _is_small(op: Op) -> bool:
    return all(access.size_bytes <= 4 * REPEAT_BYTES for access in op.accesses)


def row_by_row(facts: Evidence) -> Iterator[Diagnosis]:
    """A loop issues an instruction for each row, where strides would do it in one."""
    starts: dict[Line, set[int]] = defaultdict(set)
    for op in facts.counts:
        starts[op.line] |= {access.start for access in op.accesses if access.write or op.kind == TRANSFER}

    def is_one_row(op: Op) -> bool:
        is_work = op.kind == TRANSFER or (op.kind == WORK and op.pipe is Pipe.V)
        is_many = is_work and min(facts.times_per_flag(op), len(starts[op.line])) >= _MANY_ROWS
        return is_many and _is_small(op) and not op.in_library

    if not (ops := facts.ranked(is_one_row)):
        return
    first, lines = ops[0], {op.line for op in ops}
    cycles = min(facts.path_cycles(lambda op: op.line in lines), facts.above_floor(is_one_row)) / 2
    problem = (
        f"{called(first)} handles only {size_text(first.accesses[0].size_bytes)} at a time, and is issued "
        f"{facts.times_per_flag(first):,.0f} times for each tile."
    )
    how = "a block count and strides" if first.kind == TRANSFER else "repeats and strides"
    action = (
        f"If the rows are evenly spaced, replace the loop at {listed(op.line for op in ops)} by one call with {how}."
    )
    yield Diagnosis(Remedy.FEWER_INSTRUCTIONS, cycles, problem, action, tuple(ops))


def read_for_each_row(facts: Evidence) -> Iterator[Diagnosis]:
    """A loop over a tile's rows reduces each, and takes the result through the scalar unit."""
    tiles = max([*map(facts.times, facts.transfers), 1])
    in_loop = facts.ranked(lambda op: not op.in_library and facts.times(op) >= _MANY_ROWS * tiles)
    reads = [op for op in in_loop if op.name == "get_value" and moved(op).memory is Memory.UB]
    reductions = [op for op in in_loop if "reduce" in op.name and op.pipe is Pipe.V and op.accesses]
    if not (reads and reductions):
        return
    lines = {op.line for op in in_loop}
    cycles = min(facts.path_cycles(lambda op: op.line in lines), facts.slack)
    problem = (
        f"{called(reads[0])} waits for {called(reductions[0])} once for each row, "
        f"{facts.times(reads[0]) / tiles:,.0f} times for each tile, and the Vector pipe then waits for the scalar unit."
    )
    whole = spelled("whole_reduce_" + reductions[0].name.rpartition("_")[2], reads[0].line)
    action = (
        f"Keep the rows' results in a tensor: call {whole} with a repeat for each row, and spread them over the rows "
        f"with {spelled('brcb', reads[0].line)} if you need to."
    )
    yield Diagnosis(Remedy.NO_READ_FOR_EACH_ROW, cycles, problem, action, (reads[0], *in_loop))


def element_by_element(facts: Evidence) -> Iterator[Diagnosis]:
    others = max([facts.times(op) for op in facts.counts if op.pipe is not Pipe.S and op.accesses] + [1])

    def takes_elements(op: Op) -> bool:
        is_access = op.pipe is Pipe.S and op.moving and op.size_bytes
        return bool(is_access and not op.in_library and facts.times(op) >= _MANY_ELEMENTS * others)

    if not (ops := facts.ranked(takes_elements)):
        return
    lines = {op.line for op in ops}
    cycles = min(facts.path_cycles(lambda op: op.line in lines), facts.above_floor(takes_elements))
    problem = (
        f"The scalar unit works element by element: each core calls {called(ops[0])} "
        f"{facts.times(ops[0]) * facts.rounds:,.0f} times."
    )
    action = "If the elements do not depend on each other, use vector instructions on whole tiles"
    if any(moved(op).memory is Memory.GM for op in ops):
        action += f", and move those with {spelled('data_copy', ops[0].line)}"
    yield Diagnosis(Remedy.VECTOR_INSTRUCTIONS, cycles, problem, f"{action}.", tuple(ops))


def bank_conflicts(facts: Evidence) -> Iterator[Diagnosis]:
    lost = {op: op.conflict * facts.counts[op] for op in facts.counts if op.conflict and not op.in_library}
    if not lost:
        return
    ops = sorted(lost, key=lambda op: -lost[op])
    on_path = sum(
        facts.on_path[op] * op.conflict / op.busy for op in facts.on_path if op.conflict and not op.in_library
    )
    period = facts.chip.vector.bank_groups * BLOCK_BYTES
    strides = [stride for access in ops[0].accesses if access.burst < REPEAT_BYTES for _, stride in access.dims[-1:]]
    problem = f"Bank conflicts in UB make {called(ops[0])} take {ops[0].busy / (ops[0].busy - ops[0].conflict):.1f} "
    if stride := next((stride for stride in strides if stride and stride % (period // 4) == 0), None):
        problem += f"times as long: its blocks lie {stride:,} bytes apart, and the bank groups repeat every {period}."
        action = f"Pad each row by {BLOCK_BYTES} bytes, so that the block stride is odd."
    else:
        starts = listed(f"{access.start:#x}" for access in ops[0].accesses)
        problem += f"times as long: its operands start at {starts}, and the bank groups repeat every {period} bytes."
        span_kib = facts.chip.vector.bank_span_kib
        action = (
            f"Pad the buffers, so that two sources start {period // 2} bytes apart in that pattern, and the "
            f"destination lies in another {span_kib} KiB of UB than they do."
        )
    yield Diagnosis(Remedy.NO_BANK_CONFLICTS, on_path, problem, action, tuple(ops))
