"""The general what-ifs of an explanation, which show how much each kind of hold-up matters."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypedDict

from npusim.engine.costs import L2
from npusim.isa.op import BARRIER, BARRIER_ALL, Op
from npusim.isa.traits import Trait
from npusim.views.recorded_run import RecordedRun
from npusim.views.resources import dram_bytes
from npusim.views.stalls import Cause, releases_buffer

_NEGLIGIBLE = 0.02  # of the run


class WhatIf(TypedDict, total=False):
    """Keywords of Run.what_if."""

    hw: Mapping[str, float]
    warm: bool
    speed: Mapping[str, float]
    without: str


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


def ends_kernel(op: Op) -> bool:
    """Whether the op is part of the end of a block, or of a TPipe. Both wait for all that is under way."""
    return Trait.ENDS_BLOCK in op.traits or op.name == "destroy"


def is_users_barrier(op: Op) -> bool:
    return is_barrier(op) and not op.in_library and not ends_kernel(op)


def suggestions(run: RecordedRun, path: dict[str, float]) -> Iterator[Suggestion]:
    """`path` holds the critical path's cycles by part. What is not on it cannot be gained by itself."""
    chip, schedule = run.chip, run.schedule
    users = {op for group in schedule.groups for op in group.ops if not op.in_library}
    matters = {part for part, cycles in path.items() if cycles > _NEGLIGIBLE * schedule.cycles}
    yield Suggestion("no flags or barriers at all", {"without": "waits"}, "no pipe waits for another")
    if dram_bytes(schedule):
        twice = {"dram.bandwidth_gb_s": 2 * chip.dram.bandwidth_gb_s}
        yield Suggestion(
            "twice the DRAM bandwidth", {"hw": twice}, "like moving half the bytes, by fusion or a narrower type"
        )
        yield Suggestion(
            "data and code already in L2", {"warm": True}, "as just after the kernel that makes its inputs"
        )
    if any(map(releases_buffer, users)):
        yield Suggestion("no waiting for a free buffer", {"without": "buffer waits"}, "as with endless buffers")
    if Cause.BANK_CONFLICT in matters and any(op.conflict for op in users):
        yield Suggestion("no bank conflicts", {"without": "bank conflicts"}, "as with every operand well placed in UB")
    if any(map(is_inserted, users)):
        yield Suggestion(
            "nothing inserted by auto-sync", {"without": "auto-sync"}, "as if no instruction needed the last"
        )
    if any(part.endswith("latency") for part in matters):
        yield Suggestion("no instruction latency", {"without": "latency"}, "each result is ready at once")
    if schedule.traffic(L2) > 10 * _NEGLIGIBLE * schedule.cycles:
        twice = {"l2.bandwidth_gb_s": 2 * chip.l2.bandwidth_gb_s, "l2.requests_per_ns": 2 * chip.l2.requests_per_ns}
        yield Suggestion("twice the L2 bandwidth", {"hw": twice}, "like reading half as much twice")
