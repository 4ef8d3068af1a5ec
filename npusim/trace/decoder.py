"""Turns a call with concrete operands into ops, once for each state of the core that meets it."""

from typing import Any, NamedTuple

from npusim.errors import Finding
from npusim.hardware import Chip
from npusim.isa.autosync import Policy
from npusim.isa.context import Context
from npusim.isa.op import AWAIT, SIGNAL, CoreKind, Op, Pipe
from npusim.isa.state import CoreState
from npusim.trace.code import Site


class Decoded(NamedTuple):
    state: int
    ops: tuple[Op, ...]
    results: tuple[int, ...]
    mover: Op | None  # the op that takes the call's address
    active: tuple[Op, ...]  # the ops that do something in a run with numerics


class Decoder:
    """Core states are numbered, so that the tracer can look a call up by (site, state, operands)."""

    def __init__(self, chip: Chip, auto_sync: Policy) -> None:
        self.chip, self.auto_sync = chip, auto_sync
        self.memo: dict[tuple[Site, int, Any], Decoded] = {}
        self.warnings: dict[Any, Finding] = {}
        self._states: list[tuple[CoreKind, CoreState]] = []
        self._numbers: dict[tuple[CoreKind, CoreState], int] = {}
        self._ops: dict[Any, Op] = {}

    def state_number(self, kind: CoreKind, state: CoreState) -> int:
        number = self._numbers.setdefault((kind, state), len(self._states))
        if number == len(self._states):
            self._states.append((kind, state))
        return number

    def decode(self, site: Site, state_number: int, values: tuple[Any, ...]) -> Decoded:
        call, scalar = site.call, self.chip.scalar
        kind, state = self._states[state_number]
        ctx = Context(self.chip, kind, state, self.auto_sync)
        results = call.instruction(ctx, *call.arguments(values))
        for warning, message in ctx.warnings:
            self.warnings.setdefault((warning, call.line), Finding(warning, message, (call.line,), "warning"))
        cycles = ctx.scalar_cycles + site.work["integer"] * scalar.integer_cycles
        cycles += site.work["float"] * scalar.float_cycles + site.work["branch"] * scalar.branch_cycles
        ops = []
        for op in ctx.ops or ([Op("scalar", Pipe.S)] if cycles else []):
            op.line, op.issue = call.line, cycles + (scalar.issue_cycles if ctx.ops else 0)
            ops.append(self._ops.setdefault((site, values, state.modes, op.name, op.flag, op.issue), op))
            cycles = 0
        mover = next((op for op in ops if op.moving), None)
        active = tuple(op for op in ops if op.execute or op.kind in (SIGNAL, AWAIT))
        after = state_number if ctx.state == state else self.state_number(kind, ctx.state)
        return Decoded(after, tuple(ops), results or (), mover, active)
