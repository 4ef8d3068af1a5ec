"""Turns a call with concrete operands into ops, once for each state of the core that meets it."""

from collections.abc import Hashable
from typing import NamedTuple

from npusim.errors import Finding, Kind, Line
from npusim.hardware import Chip
from npusim.ir.calls import concrete
from npusim.isa import ledger
from npusim.isa.autosync import Policy
from npusim.isa.context import Context
from npusim.isa.op import AWAIT, SIGNAL, CoreKind, Op, Pipe
from npusim.isa.state import CoreState
from npusim.isa.traits import SCALAR_CODE
from npusim.trace.steps import CallStep


class Decoded(NamedTuple):
    state: int
    ops: tuple[Op, ...]
    results: tuple[int, ...]
    mover: Op | None  # the op that takes the call's address
    active: tuple[Op, ...]  # the ops that do something in a run with numerics


class Decoder:
    """Core states are numbered, so that the tracer can look a call up by (step, state, operands)."""

    def __init__(self, chip: Chip, auto_sync: Policy) -> None:
        self.chip, self.auto_sync = chip, auto_sync
        self.memo: dict[tuple[CallStep, int, Hashable], Decoded] = {}
        self.warnings: dict[tuple[Kind, Line], Finding] = {}
        self._states: list[tuple[CoreKind, CoreState]] = []
        self._numbers: dict[tuple[CoreKind, CoreState], int] = {}
        self._ops: dict[Hashable, Op] = {}

    def state_number(self, kind: CoreKind, state: CoreState) -> int:
        number = self._numbers.setdefault((kind, state), len(self._states))
        if number == len(self._states):
            self._states.append((kind, state))
        return number

    def decode(self, step: CallStep, state_number: int, values: tuple[float, ...]) -> Decoded:
        call, scalar = step.call, self.chip.scalar
        kind, state = self._states[state_number]
        ctx = Context(call.instruction.op_name, self.chip, kind, state, self.auto_sync)
        results = call.instruction.apply(ctx, [concrete(operand, values, self.chip) for operand in call.operands])
        if call.ordering and isinstance(ordering := concrete(call.ordering, values, self.chip), ledger.Ordering):
            ledger.order(ctx, ordering)
        for warning, message in ctx.warnings:
            self.warnings.setdefault((warning, call.line), Finding(warning, message, (call.line,), "warning"))
        cycles = ctx.scalar_cycles + step.work["integer"] * scalar.integer_cycles
        cycles += step.work["float"] * scalar.float_cycles + step.work["branch"] * scalar.branch_cycles
        ops = []
        for op in ctx.ops or ([Op(SCALAR_CODE, Pipe.S)] if cycles else []):
            op.line, op.issue = call.line, cycles + (scalar.issue_cycles if ctx.ops else 0)
            ops.append(self._ops.setdefault((step, values, state.modes, op.name, op.flag, op.issue), op))
            cycles = 0
        mover = next((op for op in ops if op.moving), None)
        active = tuple(op for op in ops if op.execute or op.kind in (SIGNAL, AWAIT))
        after = state_number if ctx.state == state else self.state_number(kind, ctx.state)
        return Decoded(after, tuple(ops), results, mover, active)
