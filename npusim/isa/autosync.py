"""The barriers and flags that the compiler inserts, from dependencies between whole buffers."""

from typing import NamedTuple

from npusim.hardware.chip import Chip
from npusim.isa.op import BARRIER, BARRIER_ALL, SET, WAIT, Flag, Op, Pipe
from npusim.isa.state import Hazard

AUTO_EVENT_ID = 7
_SCALAR_PARTNERS = (Pipe.V, Pipe.MTE2, Pipe.MTE3)


class Policy(NamedTuple):
    """The (source, target) pairs of pipes whose dependencies are ordered automatically."""

    pairs: frozenset[tuple[Pipe, Pipe]] = frozenset()

    @staticmethod
    def of_compiler(scalar_accesses: bool) -> "Policy":
        """Ascend C's. Tracking scalar hazards is left out where the kernel cannot have any."""
        pairs = {(Pipe.V, Pipe.V)}
        if scalar_accesses:
            pairs |= {pair for pipe in _SCALAR_PARTNERS for pair in ((Pipe.S, pipe), (pipe, Pipe.S))}
        return Policy(frozenset(pairs))

    @staticmethod
    def between_all_pipes() -> "Policy":
        return Policy(frozenset((a, b) for a in Pipe for b in Pipe if (a, b) != (Pipe.S, Pipe.S)))


def before(op: Op, hazards: frozenset[Hazard], policy: Policy, chip: Chip) -> tuple[list[Op], frozenset[Hazard]]:
    """Return the ops to insert before `op`, and the hazards that are open after it."""
    if op.kind == BARRIER_ALL:
        return [], frozenset()
    if op.kind == BARRIER:
        return [], frozenset(h for h in hazards if (h.source, h.target) != (op.pipe, op.pipe))
    accesses = (*op.accesses, op.moving) if op.moving else op.accesses
    if not accesses or not policy.pairs:
        return [], hazards
    sources = {
        h.source
        for h in hazards
        if h.target is op.pipe
        for a in accesses
        if a.memory is h.memory and a.base < h.end and h.base < a.end and (a.write or h.write)
    }
    inserted = []
    for source in sorted(sources):
        if source is op.pipe:
            inserted.append(Op("auto_barrier", source, BARRIER))
        else:
            flag = Flag(source, op.pipe, AUTO_EVENT_ID)
            inserted.append(Op("auto_set_flag", source, SET, flag=flag, latency=chip.sync.flag_cycles))
            inserted.append(Op("auto_wait_flag", op.pipe, WAIT, flag=flag))
    still_open = {h for h in hazards if h.target is not op.pipe or h.source not in sources}
    for source, target in policy.pairs:
        if source is op.pipe:
            still_open.update(Hazard(source, target, a.memory, a.base, a.end, a.write) for a in accesses)
    return inserted, frozenset(still_open)
