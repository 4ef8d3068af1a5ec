"""How the work is dealt out to the cores."""

from collections.abc import Iterator

import numpy as np

from npusim.engine.schedule import GroupSchedule
from npusim.isa.op import WORK, CoreKind, Pipe
from npusim.isa.traits import Trait
from npusim.views.advice.diagnosis import Diagnosis, Remedy
from npusim.views.advice.evidence import Evidence
from npusim.views.resources import transferred_by_row
from npusim.views.summary import CORE_KINDS
from npusim.views.what_ifs import ends_kernel

_MANY_ROUNDS = 3
_EVEN = 0.93  # the mean core's share of the busiest one's work


def available_cores(facts: Evidence) -> int:
    """Return how many blocks can run at once."""
    chip = facts.chip
    return chip.vector_cores if facts.block_kind is CoreKind.VECTOR else chip.cube_cores


def shares_of_work(facts: Evidence) -> Iterator[Diagnosis]:
    used, available, name = facts.cores[facts.block_kind], available_cores(facts), CORE_KINDS[facts.block_kind]
    in_library = all(op.in_library for op in facts.transfers) and bool(facts.transfers)
    if facts.rounds >= _MANY_ROUNDS:
        problem = (
            f"The kernel has {facts.run.blocks:,} blocks for {used} {name}. A core drains all its pipes and starts "
            "anew for each block."
        )
        action = f"Launch {used} blocks, and let each loop over its share of the tiles"
        action += "." if has_loop(facts) else ", with two buffers for each."
        ops = tuple(op for op in facts.counts if Trait.STARTS_BLOCK in op.traits)
        _, cycles = facts.held(lambda hold: ends_kernel(hold.wait))
        cycles = max(cycles, facts.path_cycles(lambda op: Trait.STARTS_BLOCK in op.traits))
        yield Diagnosis(Remedy.FEWER_BLOCKS, cycles, problem, action, ops, in_library=in_library)
        return
    evenness = _evenness(facts)
    share = evenness * used / available
    cycles = min(facts.running * (1 - share), facts.running - facts.memory_cycles)
    if used < available and used / available <= evenness:
        problem = f"The kernel runs on only {used} of the {available} {name}."
        action = f"Split the work into {available} equal blocks."
        yield Diagnosis(Remedy.MORE_CORES, cycles, problem, action, (), share, in_library=in_library)
    elif evenness < _EVEN:
        problem = f"The work is split unevenly: the busiest of the {used} {name} has {1 / evenness:.2f} times the mean."
        action = (
            f"Give each of the {available} an equal share. Spread any remainder over the cores, or choose a tile size "
            f"that makes the number of tiles a multiple of {available}."
        )
        yield Diagnosis(Remedy.EVEN_SPLIT, cycles, problem, action, (), share, in_library=in_library)


def has_loop(facts: Evidence) -> bool:
    """Return whether a block takes several tiles."""
    return any(facts.times(op) > 1 for op in facts.transfers)


def _evenness(facts: Evidence) -> float:
    """Waits for other cores make all end together, so this goes by their work, in whichever measure is most even."""
    groups = [group for group in facts.span.groups if group.cores[0].kind is facts.block_kind]
    work = np.array([_work(group) for group in groups])
    mean = np.average(work, axis=0, weights=[len(group.cores) for group in groups])
    return float(max(mean[work.any(axis=0)] / work.max(axis=0)[work.any(axis=0)], default=1))


def _work(group: GroupSchedule) -> tuple[float, float]:
    """Return the bytes that a core moves, and the cycles for which it computes."""
    computes = group.rows_where(lambda op: op.kind == WORK and (op.pipe is not Pipe.S or bool(op.moving)))
    return transferred_by_row(group) @ group.weight, (group.by_row("busy") * computes) @ group.weight
