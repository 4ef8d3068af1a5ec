"""Runs a program on groups of cores, executing it if asked, and records what each group issues."""

import contextlib
import copy
import itertools
import math
import operator
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from npusim.errors import Fault, Finding, KernelError, Line
from npusim.hardware import Chip
from npusim.ir import arithmetic
from npusim.ir.arithmetic import UNKNOWN
from npusim.ir.program import PLACEMENT, Call, Load, Program
from npusim.isa import leftovers
from npusim.isa.console import Console
from npusim.isa.context import LaunchRules
from npusim.isa.op import SIGNAL, TRANSFER, Addresses, CrossCoreFlag, Lanes, Memory, Op
from npusim.isa.state import CoreState
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core, Semaphores
from npusim.trace import addresses, overflow, scalar_arrays
from npusim.trace.addresses import ArrayInfo, Bounds, OutOfBounds
from npusim.trace.budget import Budget, PastLimit, check_ops, check_trace
from npusim.trace.decoder import Decoded, Decoder
from npusim.trace.flatten import flatten
from npusim.trace.loop_memo import LoopMemo
from npusim.trace.partial_memory import Contents, Inputs
from npusim.trace.run_ahead import cut_at, run_ahead
from npusim.trace.sliced_run import NoValue, SlicedRun, hold_back
from npusim.trace.slicing import Slice, SliceGrew
from npusim.trace.steps import (
    ArrayStep,
    BranchStep,
    CallStep,
    ComputeStep,
    EnterStep,
    JumpStep,
    LoopInfo,
    MoveStep,
    RepeatStep,
    SelectStep,
    TestStep,
    WatchedStep,
)
from npusim.trace.thread import Diverged, Frame, Thread, extremes, pack_addresses, simplest
from npusim.trace.traces import Iterations, Stretch, Stretches, Trace


class Group(NamedTuple):
    """Cores of one kind that start together, and the values of the program's Placement for them."""

    cores: list[Core]
    placement: dict[str, Lanes]


class Tracer:
    """With a GlobalMemory, instructions execute as they are traced.

    With Inputs, only those do on which a branch, a size or an address depends. With neither, none does.
    """

    def __init__(
        self, program: Program, chip: Chip, arrays: Sequence[ArrayInfo], memory: GlobalMemory | Inputs | None,
        rules: LaunchRules, shortcuts: bool, inherited: Mapping[Core, CoreState],
    ) -> None:  # fmt: skip
        self.program, self.chip, self.arrays = program, chip, arrays
        self.gm = gm = memory if isinstance(memory, GlobalMemory) else None
        self.poison = POISON
        self.runs_ahead = shortcuts and gm is None
        self._has_huge_arrays = any(array.size_bytes >= 2**31 for array in arrays)
        self.code = self._first_code = flatten(program, gm is not None, self._has_huge_arrays)
        self._inputs = memory if isinstance(memory, Inputs) else None
        self._wanted_array: int | None = None
        self._sliced: SlicedRun | None = None
        self._executed: Collection[int] = ()  # the ids of the calls in the slice
        self._follows_all_calls = False
        self._keeps_core_order = gm is not None  # whether a core waits for the others' flags and writes
        self.decoder = Decoder(chip, rules, self.code.states_code)
        self.decoder.resume(self.code)
        self.bounds = Bounds(arrays, self.decoder)
        self.inherited = inherited
        self.left: dict[Core, CoreState] = {}  # what the launch leaves on each of its cores
        self._overflows: dict[WatchedStep, Line] = {}
        self.stretches = Stretches()
        self._budget = Budget(None if gm is None else self._foresee)
        self._is_first_run, self._ended = True, False
        self._console: Console | None = Console()

    @property
    def warnings(self) -> list[Finding]:
        return list(self.decoder.warnings.values())

    @property
    def running_cores(self) -> list[Core]:
        return self._thread.cores

    def again(self, gm: GlobalMemory, poison: int) -> "Tracer":
        """Return a tracer for a second run. It shares this one's ops, so that equal traces are the same objects."""
        second = copy.copy(self)
        second.gm, second.poison, second._is_first_run, second._console = gm, poison, False, None
        second.decoder = copy.copy(self.decoder)
        second.decoder.warnings = {}  # what other bytes lead to is not the kernel's doing
        second.bounds = Bounds(self.arrays, second.decoder)
        second._budget = self._budget.for_second_run(self._ended)
        return second

    def trace(self, groups: Sequence[Group], scalars: Sequence[float]) -> list[Trace]:
        """Run every core to its end, or until all that are left wait for one another."""
        try:
            return self._trace_sliced(self._inputs, groups, scalars) if self._inputs else self._trace(groups, scalars)
        except Fault as fault:
            if self._overflows and fault.kind == "out_of_bounds":
                line = next(iter(self._overflows.values()))
                fault.add_cause(f"The integer arithmetic at {line} has wrapped", line)
            raise KernelError([*self.warnings, fault.at(self._line_of(fault))]) from None
        finally:
            if self._console:
                self._console.show()

    def contents(self, array: int, groups: Sequence[Group], scalars: Sequence[float]) -> Contents:
        """Trace a timing-only launch for what it leaves in an array's allocation."""
        self._wanted_array = array
        self.trace(groups, scalars)
        assert self._sliced
        return self._sliced.memory.contents(array)

    def _trace_sliced(self, inputs: Inputs, groups: Sequence[Group], scalars: Sequence[float]) -> list[Trace]:
        """Trace until the slice has all that it needs."""
        slice_ = Slice(self.program, inputs.sources, self._wanted_array)
        while True:
            self.code = flatten(self.program, False, self._has_huge_arrays, slice_.data_registers)
            self._executed, self._follows_all_calls = slice_.calls, slice_.follows_all_calls
            self._keeps_core_order, self._budget = slice_.follows_stores, Budget()
            self._sliced = SlicedRun(slice_, inputs, [array.size_bytes for array in self.arrays], self.bounds)
            with contextlib.suppress(SliceGrew):
                try:
                    return self._trace(groups, scalars)
                except NoValue as fault:
                    raise self._sliced.explain(fault) from None
            slice_.start_again()

    def _trace(self, groups: Sequence[Group], scalars: Sequence[float]) -> list[Trace]:
        self._launch = groups, scalars
        self._loops = LoopMemo(self.program, self.code, scalars, self.decoder.transfer_calls)
        self._semaphores = Semaphores[None](core for group in groups for core in group.cores)
        ready = deque(thread for group in groups for thread in self._start(group, scalars))
        waiting: list[Thread] = []
        polling: list[Thread] = []
        finished: list[Thread] = []
        with np.errstate(all="ignore"):
            while ready:
                thread = self._thread = ready.popleft()
                try:
                    thread.is_polling = False
                    self._run(thread, None)
                    if thread.is_polling:
                        polling.append(thread)
                    else:
                        (finished if thread.awaited_flag is None else waiting).append(thread)
                except Diverged as divergence:
                    ready.extendleft(reversed(thread.split(divergence.values)))
                if not ready:
                    ready, waiting = self._release(waiting)
                    ready += polling
                    polling.clear()
            if self.gm:
                self.gm.finish()
        threads = finished + waiting
        traces = [self._finish(thread) for thread in threads]
        reaches = [list(addresses.scalar_reaches(trace, t.scalar_ops)) for t, trace in zip(threads, traces)]
        for reach in itertools.chain(*reaches):
            self.bounds.goes_outside(reach.op, reach.lowest.min(), reach.highest.max())
        if self._is_first_run:
            addresses.charge_cache_misses(self.chip, reaches)
            self.decoder.keep_for(self._first_code)
            self.left = {
                core: leftovers.passed_on(self.inherited.get(core, CoreState()), self.decoder.state(thread.state))
                for thread in finished
                for core in thread.cores
            }
        self._ended = True
        return sorted(traces, key=lambda trace: trace.cores[0])

    def _line_of(self, fault: Fault) -> Line:
        if isinstance(fault, OutOfBounds):
            return fault.line
        step, steps = self._thread.step, self.code.steps
        if isinstance(fault, PastLimit):  # the loop to blame is a while, if there is one around
            loops = [s.loop for s in steps if isinstance(s, EnterStep) and s.loop.head <= step < s.loop.exit]
            return next((loop.line for loop in loops if not loop.counted), self.code.lines[min(step, len(steps) - 2)])
        return self.code.lines[step]

    def _foresee(self) -> list[Trace] | None:
        """Trace the launch without numerics, which is far quicker, to learn whether it ends within the limits."""
        scout = Tracer(self.program, self.chip, self.arrays, None, self.decoder.rules, True, self.inherited)
        try:
            return scout._trace(*self._launch)
        except PastLimit as fault:
            raise KernelError([*self.warnings, fault.at(scout._line_of(fault))]) from None
        except Fault:  # it depends on values, or else this run will meet the same fault
            return None

    def _start(self, group: Group, scalars: Sequence[float]) -> list[Thread]:
        registers: list[Lanes] = list(self.program.initial_values)
        for register, value in zip(self.program.parameters, scalars, strict=True):
            registers[register] = value
        for name, register in PLACEMENT._asdict().items():
            registers[register] = simplest(group.placement[name])
        storage = Storage(self.chip, self.gm, len(group.cores), self.poison, self._console) if self.gm else None
        thread, kind = Thread(group.cores, registers, storage), group.cores[0].kind
        if self._sliced and (self._executed or self._follows_all_calls):
            thread.buffers = self._sliced.memory.buffers(self.chip, len(group.cores))
        if not self.inherited:
            thread.state = self.decoder.state_number(kind, CoreState())
            return [thread]
        found = (self.inherited.get(core, CoreState()) for core in group.cores)
        states = [self.decoder.state_number(kind, leftovers.inherited(s, self.program.reads_mask)) for s in found]
        threads = thread.split(np.array(states)) if len(set(states)) > 1 else [thread]
        for part in threads:
            part.state = states[group.cores.index(part.cores[0])]
        return threads

    def _run(self, thread: Thread, one_iteration_of: LoopInfo | None) -> bool:
        """Step until the program ends or must wait, or one iteration is over. Return whether that one ran."""
        steps, registers, memo = self.code.steps, thread.registers, self.decoder.memo
        at, executed, follows_all = thread.step, self._executed, self._follows_all_calls or bool(thread.storage)
        try:
            while True:
                step = steps[at]
                if type(step) is ComputeStep:
                    a, b = registers[step.first], registers[step.second]
                    registers[step.target] = UNKNOWN if a is UNKNOWN or b is UNKNOWN else step.function(a, b)
                elif type(step) is MoveStep:
                    registers[step.target] = registers[step.source]
                elif type(step) is CallStep:
                    try:
                        decoded = memo[step, thread.state, step.key(registers)]
                    except (KeyError, TypeError):  # not seen yet, or an operand has lanes
                        decoded = self._decode(thread, step)
                    thread.state, ops, results, mover, active = decoded
                    thread.items += ops
                    if results:
                        for register, result in zip(step.call.results, results):
                            registers[register] = result
                    if mover:
                        self._log_address(thread, mover, step.call)
                    if active:
                        runs = follows_all or id(step.call) in executed
                        if step.call.read_back is not None and thread.storage is None:
                            runs = not self._read_at_once(registers, step.call, mover) and runs
                        if runs and self._execute(thread, step.call, active):
                            at += 1
                            return False
                elif type(step) is WatchedStep:
                    self._compute_watched(thread, step)
                elif type(step) is SelectStep:
                    test, if_true, if_false = step.operands
                    chosen = arithmetic.select(registers[test], registers[if_true], registers[if_false], step.dtype)
                    registers[step.target] = chosen
                elif type(step) is BranchStep:
                    condition = registers[step.condition]
                    if type(condition) is not int:
                        condition = self._holds(thread, step.condition, operator.ne)
                    if not condition:
                        at = step.otherwise - 1
                elif type(step) is JumpStep:
                    if one_iteration_of in step.leaves:
                        return False
                    for _ in step.leaves:
                        self._leave_loop(thread)
                    at = step.to - 1
                elif type(step) is TestStep:
                    left = registers[step.loop.condition]
                    if not (left > 0 if type(left) is int else self._holds(thread, step.loop.condition, operator.gt)):
                        if step.loop is one_iteration_of:
                            return False
                        self._end_loop(thread, step.loop)
                        at = step.loop.exit - 1
                elif type(step) is RepeatStep:
                    if step.loop is one_iteration_of:
                        return True
                    self._end_iteration(thread, step.loop)
                    at = step.loop.head - 1
                    if step.loop.polls and self._keeps_core_order:
                        thread.is_polling, at = True, at + 1
                        return False
                elif type(step) is EnterStep:
                    if not self._enter_loop(thread, step.loop):
                        at = step.loop.exit - 1
                elif type(step) is ArrayStep:
                    self._access_array(thread, step)
                else:
                    return False
                at += 1
        finally:
            thread.step = at

    def _compute_watched(self, thread: Thread, step: WatchedStep) -> None:
        compute, registers = step.compute, thread.registers
        a, b = registers[compute.operands[0]], registers[compute.operands[-1]]
        result = registers[compute.target] = UNKNOWN if a is UNKNOWN or b is UNKNOWN else step.function(a, b)
        if result is UNKNOWN or step in self._overflows:
            return
        wrapped = overflow.exact(compute.opcode, a, b) != result
        if compute.target in self.program.either_sign:
            wrapped &= (a >= 0) | (a < -(1 << compute.dtype.bits - 1))
        if wrapped is False or not np.count_nonzero(wrapped):
            return
        if thread.batch:  # perhaps in an iteration that never runs; stepping finds out
            raise cut_at(np.atleast_1d(wrapped), len(thread.batch))
        if self._is_first_run:
            self._overflows[step] = compute.line
            self.decoder.warn("out_of_bounds", overflow.describe(compute, a, b, result), compute.line)

    def _access_array(self, thread: Thread, step: ArrayStep) -> None:
        access, registers = step.access, thread.registers
        if isinstance(access, Load):
            registers[access.target] = scalar_arrays.load(registers, access, step.dtype)
            return
        index = registers[access.place]
        if thread.batch and isinstance(index, np.ndarray) and index.ndim > 1:
            # An iteration that writes another element than the first one does cannot run beside it.
            differs = index != index[(0,) * (index.ndim - 1)]
            if differs.any():
                raise cut_at(differs, len(thread.batch))
        scalar_arrays.store(registers, access, step.dtype)

    def _holds(self, thread: Thread, register: int, compare: arithmetic.Function) -> float:
        """Compare a condition with 0."""
        if thread.registers[register] is UNKNOWN:
            raise NoValue("a branch or a loop", register)
        return self._agreed(thread, compare(thread.registers[register], 0))

    def _agreed(self, thread: Thread, value: Lanes) -> float:
        """Return the one value that all lanes have."""
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else value
        first = value.item(0)
        differs = value != first
        if np.count_nonzero(differs) and first == first:
            raise cut_at(differs, len(thread.batch)) if thread.batch else Diverged(value)
        return first

    def _decode(self, thread: Thread, step: CallStep) -> Decoded:
        registers, values = thread.registers, []
        for register in step.call.control:
            value = registers[register]
            if value is UNKNOWN:
                raise NoValue("a size, a stride or a buffer", register)
            if type(value) is not int:
                value = self._agreed(thread, value)
                if type(value) is int:
                    registers[register] = value
            values.append(value)
        key = (step, thread.state, values[0] if len(values) == 1 else tuple(values) or step.key(registers))
        decoded = self.decoder.memo.get(key)
        if decoded is None:
            self._budget.decoding()
            decoded = self.decoder.memo[key] = self.decoder.decode(step, thread.state, tuple(values))
        return decoded

    def _log_address(self, thread: Thread, op: Op, call: Call) -> None:
        assert call.address is not None
        address = thread.registers[call.address]
        if address is UNKNOWN:
            if op.size_bytes and op.moving and op.moving.memory is Memory.GM:
                raise NoValue("an address", call.address)
            return  # only the checks ask for the line of a flush, or for the place of an element in UB
        if op.kind == TRANSFER:
            thread.addresses.append(address)
            if not thread.batch:
                self._budget.transfers(len(thread.cores))
        else:
            thread.scalar_ops.append(op)
            thread.scalar_addresses.append(address)
        if thread.storage:
            if self.bounds.goes_outside(op, *extremes(address)):
                thread.storage.gm.overrun_fill = self.poison
            elif call.declared_end is not None:
                self.bounds.check_declared_size(op, address, thread.registers[call.declared_end])

    def _read_at_once(self, registers: list[Lanes], call: Call, op: Op | None) -> bool:
        """Give a timing-only read its value, or else leave it unknown for now. Return whether it has one."""
        assert call.read_back is not None
        value = None
        if self._sliced and op and call.address is not None:
            value = self._sliced.look_up(op, registers[call.address])
        registers[call.read_back] = UNKNOWN if value is None else value
        return value is not None

    def _execute(self, thread: Thread, call: Call, ops: tuple[Op, ...]) -> bool:
        """Give the ops their effect. Return whether the thread must now wait for other cores."""
        for op in ops:
            if not op.execute:
                if self._keeps_core_order:
                    self._synchronise(thread, op)
            elif self._sliced and id(call) not in self._executed:
                self._sliced.skip(thread, call, op)
            else:
                self._budget.execution(op, len(thread.cores))
                try:
                    self._compute(thread, call, op)
                except OutOfBounds:
                    raise
                except Fault as fault:
                    self.decoder.leave_out(call, fault)
        return thread.awaited_flag is not None

    def _compute(self, thread: Thread, call: Call, op: Op) -> None:
        registers, storage = thread.registers, thread.buffers.values if thread.buffers else thread.storage
        assert storage and op.execute
        storage.blocks = registers[self.program.block_index]
        if self._sliced:
            self._sliced.execute(thread, call, op)
            return
        address = 0 if call.address is None else registers[call.address]
        value = op.execute(storage, cast(Addresses, address), tuple([registers[r] for r in call.data]))
        if call.read_back is not None and value is not None:
            registers[call.read_back] = simplest(value)

    def _synchronise(self, thread: Thread, op: Op) -> None:
        hold_back(thread)
        self._budget.execution(op, len(thread.cores))
        if isinstance(op.flag, CrossCoreFlag) and op.kind == SIGNAL:
            for core in thread.cores:
                self._semaphores.signal(core, op.flag, None, op.only_cores)
        elif op.flag:
            thread.awaited_flag = op.flag.id

    def _release(self, waiting: list[Thread]) -> tuple[deque[Thread], list[Thread]]:
        """Return the threads whose flags have come, and the rest. Part of a thread goes only if no whole one can."""

        def tokens(thread: Thread) -> list[deque[list[None]]]:
            assert thread.awaited_flag is not None
            return [self._semaphores.tokens[core, thread.awaited_flag] for core in thread.cores]

        def have(thread: Thread) -> list[bool]:
            return list(map(bool, tokens(thread)))

        if not any(all(have(thread)) for thread in waiting):
            waiting = [part for t in waiting for part in (t.split(np.array(have(t))) if any(have(t)) else [t])]
        ready = deque(thread for thread in waiting if all(have(thread)))
        for thread in ready:
            for arrived in tokens(thread):
                arrived.popleft()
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
        if self.runs_ahead and loop.runs_ahead and not (loop.polls and self._keeps_core_order):
            frame.history.append((thread.state, [thread.registers[register] for register in loop.carried]))
            pattern = iterations.pattern
            if pattern and not iterations.phase:
                periods = run_ahead(thread, loop, frame, self._run_iteration)
                self._budget.turns += periods * len(pattern) * loop.is_outer_while
                if periods and not thread.batch:
                    self._budget.transfers(sum(part.transfers for part in pattern) * periods * lanes)
                    check_ops(sum(part.size for part in pattern) * iterations.repeats)

    def _run_iteration(self, batch: Thread, loop: LoopInfo) -> Stretch | None:
        self._budget.batch(loop, len(batch.cores) * math.prod(batch.batch))
        batch.step, batch.items = loop.head, []
        return self.stretches[tuple(batch.items)] if self._run(batch, loop) else None

    def _enter_loop(self, thread: Thread, loop: LoopInfo) -> bool:
        """Return whether it has to be traced."""
        if loop.is_outer_while:
            self._budget.start_while()
        found = self._loops.start(thread, loop) if loop in self._loops.signatures else None
        if isinstance(found, Stretch):
            thread.items += found.items
            self._budget.replay(found)
            self._budget.transfers(0 if thread.batch else found.transfers * len(thread.cores))
            return False
        thread.frames.append(Frame(thread.items, Iterations(self.stretches), self._budget.steps, found))
        thread.items = []
        return True

    def _end_loop(self, thread: Thread, loop: LoopInfo) -> None:
        frame = thread.frames[-1]
        start = len(frame.outer_items)
        self._leave_loop(thread)
        if frame.recording:
            self._loops.finish(thread, loop, frame.recording, thread.items[start:])
        elif self.runs_ahead and not self._follows_all_calls:
            self._loops.note_effort(loop, self._budget.steps - frame.steps_before)

    def _leave_loop(self, thread: Thread) -> None:
        frame = thread.frames.pop()
        frame.outer_items += frame.iterations.finish()
        frame.outer_items += thread.items
        thread.items = frame.outer_items

    def _finish(self, thread: Thread) -> Trace:
        while thread.frames:
            self._leave_loop(thread)
        body, lanes = self.stretches[tuple(thread.items)], (len(thread.cores),)
        check_trace(body)
        moved, touched = pack_addresses(thread.addresses, lanes), pack_addresses(thread.scalar_addresses, lanes)
        trace = Trace(thread.cores, body, moved, *body.numbered_transfers(), touched)
        thread.storage, thread.buffers, thread.addresses = None, None, []
        self.bounds.check_transfers(trace)
        return trace
