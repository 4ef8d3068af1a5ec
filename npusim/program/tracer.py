"""Runs a program on groups of cores, executing it if asked, and records what each group issues."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.errors import Fault, Finding, KernelError, Line
from npusim.hardware import Chip
from npusim.isa.autosync import Policy
from npusim.isa.op import AWAIT, SIGNAL, TRANSFER, Memory, Op
from npusim.isa.state import CoreState
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core, Semaphores
from npusim.program import arithmetic
from npusim.program.code import (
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
from npusim.program.decoder import Decoded, Decoder
from npusim.program.run_ahead import cut_at, run_ahead
from npusim.program.statements import Program
from npusim.program.thread import Diverged, Frame, Thread, pack_addresses, simplest
from npusim.program.trace import Iterations, Stretch, Stretches, Trace

MAX_STEPPED_OPS = 2**22  # traced one by one, over all groups of a launch
MAX_OPS = 2**32  # per group, with steady loops
MAX_TRANSFERS = 2**23  # over all cores


class ArrayInfo(NamedTuple):
    name: str
    size_bytes: int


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
        self._stepped = self._transfers = 0

    @property
    def warnings(self) -> list[Finding]:
        return list(self.decoder.warnings.values())

    def trace(self, groups: Sequence[Group], scalars: Sequence[Any]) -> list[Trace]:
        """Run every core to its end, or until all that are left wait for one another."""
        self._semaphores = Semaphores(core for group in groups for core in group.cores)
        ready = deque(self._start(group, scalars) for group in groups)
        waiting: list[Thread] = []
        finished: list[Thread] = []
        with np.errstate(all="ignore"):
            while ready:
                thread = ready.popleft()
                try:
                    self._run(thread, None)
                    (finished if thread.awaited_flag is None else waiting).append(thread)
                except Diverged as divergence:
                    ready.extendleft(reversed(thread.split(divergence.values)))
                except Fault as fault:
                    raise self._error(fault, self.code.lines[thread.step]) from None
                if not ready:
                    ready, waiting = self._release(waiting)
            if self.gm:
                self.gm.finish()
        traces = [self._finish(thread) for thread in finished + waiting]
        self._charge_cache_misses(finished + waiting, traces)
        return sorted(traces, key=lambda trace: trace.cores[0])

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
            self._count(16)  # decoding costs as much as many steps
            self.decoder.memo[key] = self.decoder.decode(site, thread.state, values)
        return self.decoder.memo[key]

    def _log_address(self, thread: Thread, op: Op, address: Any) -> None:
        if address is arithmetic.UNKNOWN:
            raise _unknown("an address")
        if op.kind == TRANSFER:
            thread.addresses.append(address)
        else:
            thread.scalar_ops.append(op)
            thread.scalar_addresses.append(address)
        if thread.storage:
            self._check_bounds(op, *((address, address) if type(address) is int else (address.min(), address.max())))

    def _execute(self, thread: Thread, site: Site, ops: tuple[Op, ...]) -> bool:
        """Give the ops their effect. Return whether the thread must now wait for other cores."""
        call, registers, storage = site.call, thread.registers, thread.storage
        if storage is None:
            if call.read_back is not None:
                registers[call.read_back] = arithmetic.UNKNOWN
            return False
        storage.blocks = registers[self.program.block]
        for op in ops:
            if op.execute:
                address = None if call.address is None else registers[call.address]
                value = op.execute(storage, address, tuple([registers[r] for r in call.data]))
                if call.read_back is not None:
                    registers[call.read_back] = simplest(value)
            elif op.kind == SIGNAL:
                for core in thread.cores:
                    self._semaphores.signal(core, op.flag)  # type: ignore[arg-type]
            elif op.kind == AWAIT:
                thread.awaited_flag = op.flag.id  # type: ignore[attr-defined]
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
        frame = thread.frames[-1]
        self._count(len(thread.items))
        iterations = frame.iterations
        iterations.add(self.stretches[tuple(thread.items)])
        thread.items = []
        if self.runs_ahead:
            frame.history.append((thread.state, [thread.registers[register] for register in loop.carried]))
            if iterations.pattern and not iterations.phase and run_ahead(thread, loop, frame, self._run_iteration):
                self._check_size(thread, iterations.pattern, iterations.repeats)

    def _run_iteration(self, batch: Thread, loop: LoopInfo) -> Stretch | None:
        batch.step, batch.items = loop.head, []
        return self.stretches[tuple(batch.items)] if self._run(batch, loop) else None

    def _leave_loop(self, thread: Thread) -> None:
        frame = thread.frames.pop()
        thread.items = frame.outer_items + frame.iterations.finish() + thread.items

    def _count(self, ops: int) -> None:
        self._stepped += ops
        if self._stepped > MAX_STEPPED_OPS:
            advice = "check the loop's condition" + (", or run with timing_only" if self.gm else "")
            raise Fault(
                "capacity",
                f"the launch passes the limit of {MAX_STEPPED_OPS:,} instructions traced one by one; {advice}",
            )

    def _check_size(self, thread: Thread, parts: Sequence[Stretch], repeats: int) -> None:
        if sum(part.size for part in parts) * repeats > MAX_OPS:
            raise Fault("capacity", f"a core passes the limit of {MAX_OPS:,} instructions; check the loop's condition")
        self._check_transfers(sum(part.transfers for part in parts) * repeats * len(thread.cores))

    def _check_transfers(self, count: int) -> None:
        if count > MAX_TRANSFERS:
            message = f"the launch passes the limit of {MAX_TRANSFERS:,} copies to and from global memory"
            raise Fault("capacity", f"{message}; use larger tiles, or several launches")

    def _finish(self, thread: Thread) -> Trace:
        while thread.frames:
            self._leave_loop(thread)
        body, lanes = self.stretches[tuple(thread.items)], (len(thread.cores),)
        self._transfers += body.transfers * len(thread.cores)
        try:
            self._check_transfers(self._transfers)
        except Fault as fault:
            raise self._error(fault, self.code.lines[0]) from None
        numbers: dict[Op, int] = {}
        order = body.transfer_numbers(numbers, {})
        addresses = pack_addresses(thread.addresses, lanes)
        trace = Trace(
            thread.cores, body, addresses, list(numbers), order, pack_addresses(thread.scalar_addresses, lanes)
        )
        thread.storage, thread.addresses = None, []
        if len(order):
            lowest, highest = addresses.min(axis=1), addresses.max(axis=1)
            limits = np.array([self._address_range(op) for op in trace.transfer_ops])[order]
            for row in np.flatnonzero((lowest < limits[:, 0]) | (highest > limits[:, 1]))[:1]:
                self._check_bounds(trace.transfer_ops[order[row]], lowest[row], highest[row])
        return trace

    def _charge_cache_misses(self, threads: list[Thread], traces: list[Trace]) -> None:
        """Spread the data cache misses of each scalar read over its executions: one for each line that it spans."""
        line_bytes = self.chip.scalar.cache_line_bytes
        shares: dict[Op, float] = {}
        for thread, trace in zip(threads, traces):
            rows: dict[Op, list[int]] = {}
            for row, op in enumerate(thread.scalar_ops):
                rows.setdefault(op, []).append(row)
            for op, chosen in rows.items():
                lowest, highest = trace.scalar_addresses[chosen].min(axis=0), trace.scalar_addresses[chosen].max(axis=0)
                self._check_bounds(op, lowest.min(), highest.max())
                if op.moving and op.moving.memory is Memory.GM and not op.moving.write:
                    lines = int((highest - lowest).max()) // line_bytes + 1
                    shares[op] = max(shares.get(op, 0), min(1, lines / trace.body.counts[op]))
        for op, share in shares.items():
            op.busy += share * self.chip.scalar.cache_miss_cycles

    def _address_range(self, op: Op) -> tuple[int, int]:
        access: Any = op.moving
        low, high = (
            (0, self.arrays[access.base].size_bytes) if access.memory is Memory.GM else (access.base, access.end)
        )
        return low, high - access.span

    def _check_bounds(self, op: Op, lowest: int, highest: int) -> None:
        low, high = self._address_range(op)
        if lowest < low or highest > high:
            access: Any = op.moving
            start, verb = lowest if lowest < low else highest, "writes" if access.write else "reads"
            if access.memory is Memory.GM:
                name, size = self.arrays[access.base]
                where = f"of '{name}', which has {size} bytes"
            else:
                where = f"of {access.memory}, outside its tensor at bytes {access.base} to {access.end}"
            raise self._error(
                Fault("out_of_bounds", f"{op.name} {verb} bytes {start} to {start + access.span} {where}"), op.line
            )

    def _error(self, fault: Fault, line: Line) -> KernelError:
        return KernelError([*self.warnings, fault.at(line)])


def _unknown(steers: str) -> Fault:
    return Fault(
        "unsupported",
        f"a value read back from memory decides {steers}, but a timing-only run computes no values; "
        "run it with numerics, or pass the value as an argument",
    )
