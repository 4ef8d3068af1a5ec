"""Which changes are worth simulating for a run, and what a user can do to bring each about."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypedDict

from npusim.engine.costs import L2
from npusim.isa.op import BARRIER, BARRIER_ALL, Op, Pipe
from npusim.isa.traits import Trait
from npusim.views.recorded_run import RecordedRun
from npusim.views.resources import dram_bytes
from npusim.views.stalls import releases_buffer

PERFECT_OVERLAP = "no flags or barriers at all"
_NEGLIGIBLE = 0.02  # of the run

_SPEED_HINTS = {
    Pipe.S: "issue fewer, larger instructions, and move scalar work out of loops",
    Pipe.MTE2: "copy longer, 512-byte aligned rows, reuse more on chip, or use more cores",
    Pipe.MTE1: "use larger L0 tiles",
    Pipe.M: "use a narrower type, whole 16 x 16 fractals, or more cores",
    Pipe.FIX: "write longer, aligned rows or a narrower type",
    Pipe.V: "use fewer vector instructions, full masks, or more cores",
    Pipe.MTE3: "write longer, 512-byte aligned rows, or use more cores",
}


class WhatIf(TypedDict, total=False):
    """Keywords of Run.what_if."""

    hw: Mapping[str, float]
    warm: bool
    speed: Mapping[str, float]
    without: str


class WhatIfSimulator(Protocol):
    """Times a run again with something changed."""

    def speedups(self, changes: Sequence[WhatIf]) -> list[float]: ...

    def is_safe(self, *, without: str) -> bool | None: ...


class Suggestion(NamedTuple):
    label: str
    changes: WhatIf
    hint: str


def is_inserted(op: Op) -> bool:
    """Whether auto-sync put the op there."""
    return Trait.INSERTED in op.traits


def is_barrier(op: Op) -> bool:
    """Whether the op is part of a barrier that the kernel asks for."""
    return (Trait.JOINS_ALL_CORES in op.traits and not op.moving) or (
        op.kind in (BARRIER, BARRIER_ALL) and not op.traits & (Trait.ENDS_BLOCK | Trait.INSERTED)
    )


def suggestions(run: RecordedRun, path: dict[str, float]) -> Iterator[Suggestion]:
    """`path` holds the critical path's cycles by part. What is not on it cannot be gained by itself."""
    chip, schedule = run.chip, run.schedule
    ops = {op for group in schedule.groups for op in group.ops}
    matters = {part for part, cycles in path.items() if cycles > _NEGLIGIBLE * schedule.cycles}
    yield Suggestion(PERFECT_OVERLAP, {"without": "waits"}, "the most that better overlap can give")
    if any(map(releases_buffer, ops)):
        yield Suggestion(
            "no waiting for a free buffer", {"without": "buffer waits"}, "add buffers: double buffering, or more"
        )
    if any(map(is_inserted, ops)):
        hint = "put independent instructions between dependent ones"
        yield Suggestion("nothing inserted by auto-sync", {"without": "auto-sync"}, hint)
    if any(op.conflict for op in ops):
        yield Suggestion(
            "no bank conflicts", {"without": "bank conflicts"}, "shift operands apart in UB, or change strides"
        )
    if any(part.endswith("latency") for part in matters):
        yield Suggestion(
            "no instruction latency", {"without": "latency"}, "use larger tiles or more buffers to hide it"
        )
    if dram_bytes(schedule):
        twice = {"dram.bandwidth_gb_s": 2 * chip.dram.bandwidth_gb_s}
        yield Suggestion(
            "twice the DRAM bandwidth", {"hw": twice}, "move fewer bytes: fuse kernels, or use a narrower type"
        )
        yield Suggestion(
            "data and code already in L2", {"warm": True}, "run it just after the kernel that makes its inputs"
        )
    if schedule.traffic(L2) > 10 * _NEGLIGIBLE * schedule.cycles:
        twice = {"l2.bandwidth_gb_s": 2 * chip.l2.bandwidth_gb_s, "l2.requests_per_ns": 2 * chip.l2.requests_per_ns}
        yield Suggestion("twice the L2 bandwidth", {"hw": twice}, "use larger tiles, so that less is read twice")
    for pipe in Pipe:
        if f"{pipe} work" in matters:
            yield Suggestion(f"{pipe} twice as fast", {"speed": {pipe.value: 2}}, _SPEED_HINTS[pipe])
