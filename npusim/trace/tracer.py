"""Runs a program on groups of cores, executing it if asked, and records what each group issues."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.errors import Fault, Finding, KernelError, Line
from npusim.hardware import Chip
from npusim.ir import arithmetic
from npusim.ir.statements import Program
from npusim.isa.autosync import Policy
from npusim.isa.op import AWAIT, SIGNAL, TRANSFER, Op
from npusim.isa.state import CoreState
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core, Semaphores
from npusim.trace import addresses
from npusim.trace.addresses import ArrayInfo, OutOfBounds
from npusim.trace.budget import Budget, PastLimit, check_ops, check_trace
from npusim.trace.code import (
    BRANCH,
    CALL,
    CHOOSE,
    COMPUTE,
    ENTER,
    JUMP,
    REPEAT,
    TEST,
    LoopInfo,
    Site,
    compile_program,
)
from npusim.trace.decoder import Decoded, Decoder
from npusim.trace.run_ahead import cut_at, run_ahead
from npusim.trace.thread import Diverged, Frame, Thread, pack_addresses, simplest
from npusim.trace.traces import Iterations, Stretch, Stretches, Trace


class Group(NamedTuple):
    """Cores of one kind that start together, and the values of the program's Placement for them."""

    cores: list[Core]
    placement: dict[str, Any]


class Tracer:
    """With `gm`, instructions execute as they are traced. Without it, values read back are unknown."""

    def __init__(
        self, program: Program, chip: Chip, arrays: Sequence[ArrayInfo], gm: GlobalMemory | None, auto_sync: Policy,
        shortcuts: bool = True, poison: int = POISON,
    ) -> None:  # fmt: skip
        self.program, self.chip, self.arrays, self.gm = program, chip, arrays, gm
        self.poison = poison
        self.runs_ahead = shortcuts and gm is None
        self.code = compile_program(program, gm is not None)
        self.decoder = Decoder(chip, auto_sync)
        self.stretches = Stretches()
        self._budget = Budget(None if gm is None else self._foresee)
        self._is_first_run, self._ended = True, False

    @property
    def warnings(self) -> list[Finding]:
        return list(self.decoder.warnings.values())

    def again(self, gm: GlobalMemory, poison: int) -> "Tracer":
        """Return a tracer for a second run. It shares this one's ops, so that equal traces are the same objects."""
        second = copy.copy(self)
        second.gm, second.poison, second._is_first_run = gm, poison, False
        second._budget = self._budget.for_second_run(self._ended)
        return second

    def trace(self, groups: Sequence[Group], scalars: Sequence[Any]) -> list[Trace]:
        """Run every core to its end, or until all that are left wait for one another."""
        try:
            return self._trace(groups, scalars)
        except Fault as fault:
            raise KernelError([*self.warnings, fault.at(self._line_of(fault))]) from None

    def _trace(self, groups: Sequence[Group], scalars: Sequence[Any]) -> list[Trace]:
        self._launch = groups, scalars
        self._semaphores = Semaphores(core for group in groups for core in group.cores)
        ready = deque(self._start(group, scalars) for group in groups)
        waiting: list[Thread] = []
        finished: list[Thread] = []
        with np.errstate(all="ignore"):
            while ready:
                thread = self._thread = ready.popleft()
                try:
                    self._run(thread, None)
                    (finished if thread.awaited_flag is None else waiting).append(thread)
                except Diverged as divergence:
                    ready.extendleft(reversed(thread.split(divergence.values)))
                if not ready:
                    ready, waiting = self._release(waiting)
            if self.gm:
                self.gm.finish()
        threads = finished + waiting
        traces = [self._finish(thread) for thread in threads]
        reaches = [r for t, trace in zip(threads, traces) for r in addresses.scalar_reaches(trace, t.scalar_ops)]
        for reach in reaches:
            addresses.check_bounds(self.arrays, reach.op, reach.lowest.min(), reach.highest.max())
        if self._is_first_run:
            addresses.charge_cache_misses(self.chip, reaches)
        self._ended = True
        return sorted(traces, key=lambda trace: trace.cores[0])

    def _line_of(self, fault: Fault) -> Line:
        if isinstance(fault, OutOfBounds):
            return fault.line
        step, steps = self._thread.step, self.code.steps
        if isinstance(fault, PastLimit):  # the loop to blame is a while, if there is one around
            loops = [loop for kind, loop, *_ in steps if kind == ENTER and loop.head <= step < loop.exit]
            return next((loop.line for loop in loops if not loop.counted), self.code.lines[min(step, len(steps) - 2)])
        return self.code.lines[step]

    def _foresee(self) -> list[Trace] | None:
        """Trace the launch without numerics, which is far quicker, to learn whether it ends within the limits."""
        scout = Tracer(self.program, self.chip, self.arrays, None, self.decoder.auto_sync)
        try:
            return scout._trace(*self._launch)
        except PastLimit as fault:
            raise KernelError([*self.warnings, fault.at(scout._line_of(fault))]) from None
        except Fault:  # values steer it, or else this run will meet the same fault
            return None

    def _start(self, group: Group, scalars: Sequence[Any]) -> Thread:
        registers = list(self.program.registers)
        for register, value in zip(self.program.parameters, scalars, strict=True):
            registers[register] = value
        for name, register in self.program.placement._asdict().items():
            registers[register] = simplest(group.placement[name])
        storage = Storage(self.chip, self.gm, len(group.cores), self.poison) if self.gm else None
        return Thread(group.cores, registers, storage, self.decoder.state_number(group.cores[0].kind, CoreState()))

    def _run(self, thread: Thread, one_iteration_of: LoopInfo | None) -> bool:
        """Step until the program ends or must wait, or one iteration is over. Return whether that one ran."""
        steps, registers, memo = self.code.steps, thread.registers, self.decoder.memo
        step = thread.step
        try:
            while True:
                kind, a, b, c, d = steps[step]
                if kind == COMPUTE:
                    registers[b] = a(registers[c], registers[d])
                elif kind == CALL:
                    try:
                        decoded = memo[a, thread.state, b(registers)]
                    except (KeyError, TypeError):  # not seen yet, or an operand has lanes
                        decoded = self._decode(thread, a)
                    thread.state, ops, results, mover, active = decoded
                    thread.items += ops
                    if d:
                        for register, result in zip(d, results):
                            registers[register] = result
                    if mover:
                        self._log_address(thread, mover, registers[c])
                    if active and self._execute(thread, a, active):
                        step += 1
                        return False
                elif kind == CHOOSE:
                    registers[b] = arithmetic.choose(registers[c[0]], registers[c[1]], registers[c[2]], a)
                elif kind == BRANCH:
                    if not self._holds(thread, registers[a] != 0 if type(registers[a]) is np.ndarray else registers[a]):
                        step = b - 1
                elif kind == JUMP:
                    step = a - 1
                elif kind == ENTER:
                    thread.frames.append(Frame(thread.items, Iterations(self.stretches)))
                    thread.items = []
                elif kind == TEST:
                    left = registers[a.condition]
                    if not self._holds(thread, left if left is arithmetic.UNKNOWN else left > 0):
                        if a is one_iteration_of:
                            return False
                        self._leave_loop(thread)
                        step = a.exit - 1
                elif kind == REPEAT:
                    if a is one_iteration_of:
                        return True
                    self._end_iteration(thread, a)
                    step = a.head - 1
                else:
                    return False
                step += 1
        finally:
            thread.step = step

    def _holds(self, thread: Thread, condition: Any) -> Any:
        return condition if type(condition) in (int, bool) else self._agreed(thread, condition, "a branch or a loop")

    def _agreed(self, thread: Thread, value: Any, steers: str) -> Any:
        """Return the one value that all lanes have."""
        if value is arithmetic.UNKNOWN:
            raise _unknown(steers)
        if type(value) is not np.ndarray:
            return value.item() if isinstance(value, np.generic) else value
        first = value.item(0)
        differs = value != first
        if differs.any() and first == first:
            raise cut_at(differs, len(thread.batch)) if thread.batch else Diverged(value)
        return first

    def _decode(self, thread: Thread, site: Site) -> Decoded:
        registers = thread.registers
        values = tuple(self._agreed(thread, registers[r], "a size, a stride or a buffer") for r in site.call.steering)
        for register, value in zip(site.call.steering, values):
            if type(value) is int:
                registers[register] = value
        key = (site, thread.state, values[0] if len(values) == 1 else values or site.key(registers))
        if key not in self.decoder.memo:
            self._budget.decoding()
            self.decoder.memo[key] = self.decoder.decode(site, thread.state, values)
        return self.decoder.memo[key]

    def _log_address(self, thread: Thread, op: Op, address: Any) -> None:
        if address is arithmetic.UNKNOWN:
            raise _unknown("an address")
        if op.kind == TRANSFER:
            thread.addresses.append(address)
            if not thread.batch:
                self._budget.transfers(len(thread.cores))
        else:
            thread.scalar_ops.append(op)
            thread.scalar_addresses.append(address)
        if thread.storage:
            ends = (address, address) if type(address) is int else (address.min(), address.max())
            addresses.check_bounds(self.arrays, op, *ends)

    def _execute(self, thread: Thread, site: Site, ops: tuple[Op, ...]) -> bool:
        """Give the ops their effect. Return whether the thread must now wait for other cores."""
        call, registers, storage = site.call, thread.registers, thread.storage
        if storage is None:
            if call.read_back is not None:
                registers[call.read_back] = arithmetic.UNKNOWN
            return False
        storage.blocks = registers[self.program.block]
        for op in ops:
            self._budget.execution(op, storage.lanes)
            if op.execute:
                address = None if call.address is None else registers[call.address]
                value = op.execute(storage, address, tuple([registers[r] for r in call.data]))
                if call.read_back is not None:
                    registers[call.read_back] = simplest(value)
            elif op.kind == SIGNAL:
                for core in thread.cores:
                    self._semaphores.signal(core, op.flag)  # type: ignore[arg-type]
            elif op.kind == AWAIT:
                thread.awaited_flag = op.flag.id  # type: ignore[union-attr]
        return thread.awaited_flag is not None

    def _release(self, waiting: list[Thread]) -> tuple[deque[Thread], list[Thread]]:
        """Return the threads whose flags have come, and the rest. Part of a thread goes only if no whole one can."""
        tokens: Any = self._semaphores.tokens

        def have(thread: Thread) -> list[bool]:
            return [bool(tokens[core, thread.awaited_flag]) for core in thread.cores]

        if not any(all(have(thread)) for thread in waiting):
            waiting = [part for t in waiting for part in (t.split(np.array(have(t))) if any(have(t)) else [t])]
        ready = deque(thread for thread in waiting if all(have(thread)))
        for thread in ready:
            for core in thread.cores:
                tokens[core, thread.awaited_flag].popleft()
            thread.awaited_flag = None
        return ready, [thread for thread in waiting if thread.awaited_flag is not None]

    def _end_iteration(self, thread: Thread, loop: LoopInfo) -> None:
        frame, lanes = thread.frames[-1], len(thread.cores)
        if thread.batch:
            self._budget.batch(loop, lanes * math.prod(thread.batch))
        else:
            self._budget.iteration(loop, lanes, thread.registers)
        iterations = frame.iterations
        iterations.add(self.stretches[tuple(thread.items)])
        thread.items = []
        if self.runs_ahead:
            frame.history.append((thread.state, [thread.registers[register] for register in loop.carried]))
            pattern = iterations.pattern
            if pattern and not iterations.phase:
                periods = run_ahead(thread, loop, frame, self._run_iteration)
                if periods and not thread.batch:
                    self._budget.transfers(sum(part.transfers for part in pattern) * periods * lanes)
                    check_ops(sum(part.size for part in pattern) * iterations.repeats)

    def _run_iteration(self, batch: Thread, loop: LoopInfo) -> Stretch | None:
        self._budget.batch(loop, len(batch.cores) * math.prod(batch.batch))
        batch.step, batch.items = loop.head, []
        return self.stretches[tuple(batch.items)] if self._run(batch, loop) else None

    def _leave_loop(self, thread: Thread) -> None:
        frame = thread.frames.pop()
        thread.items = frame.outer_items + frame.iterations.finish() + thread.items

    def _finish(self, thread: Thread) -> Trace:
        while thread.frames:
            self._leave_loop(thread)
        body, lanes = self.stretches[tuple(thread.items)], (len(thread.cores),)
        check_trace(body)
        numbers: dict[Op, int] = {}
        order = body.transfer_numbers(numbers, {})
        moved, touched = pack_addresses(thread.addresses, lanes), pack_addresses(thread.scalar_addresses, lanes)
        trace = Trace(thread.cores, body, moved, list(numbers), order, touched)
        thread.storage, thread.addresses = None, []
        addresses.check_transfers(self.arrays, trace)
        return trace


def _unknown(steers: str) -> Fault:
    return Fault(
        "unsupported",
        f"a value read back from memory decides {steers}, but a timing-only run computes no values; "
        "run it with numerics, or pass the value as an argument",
    )
