"""A group of cores that do the same thing: its scalar unit, which issues the trace in order to its pipes."""

import functools
from collections import Counter
from collections.abc import Generator, Sequence

import simpy

from npusim.engine.folding import FoldedCores
from npusim.engine.log import PENDING, RowLog
from npusim.engine.lookalikes import split_at_loops
from npusim.engine.memory import MemorySystem, Port
from npusim.engine.pipes import PipeProcess, Process, Wiring
from npusim.engine.sampling import SampledLoop, can_be_sampled, stands_alone
from npusim.engine.steady import SteadyLoop
from npusim.hardware import Chip
from npusim.isa.op import AWAIT, BARRIER_ALL, SET, TRANSFER, WAIT, WORK, CoreKind, CrossCoreFlag, Op, Pipe
from npusim.isa.sync import Core, Semaphores
from npusim.isa.traits import CORE_START
from npusim.trace.traces import Repeat, Stretch


class ChipState:
    """What the kernels that run on one chip share."""

    def __init__(self, env: simpy.Environment, chip: Chip) -> None:
        self.env, self.chip = env, chip
        self.memory = MemorySystem(env, chip)
        self.groups: list[CoreGroup] = []  # that are running
        self.last_departure = 0.0  # when one last finished
        self.shared = False  # whether another stream had work when the latest kernel started


class _Signal:
    """One group's set of a cross-core flag."""

    __slots__ = ("row", "sender", "time")

    def __init__(self, time: float, sender: "CoreGroup", row: int) -> None:
        self.time, self.sender, self.row = time, sender, row  # the time is on the device's clock


class Crossbar:
    """Carries cross-core flags between the groups of one kernel."""

    def __init__(self, stand_ins: Sequence[Core]) -> None:
        self.semaphores = Semaphores[_Signal](stand_ins)
        self.waiters: dict[tuple[Core, int], simpy.Event] = {}
        self.teams: dict[int, list[CoreGroup]] = {}
        self.cores_of_kind: Counter[CoreKind] = Counter()

    def signal(self, group: "CoreGroup", row: int) -> None:
        op, signal = group.log.ops[row], _Signal(group.log.done[row] + group.port.offset, group, row)
        flag = op.flag
        assert isinstance(flag, CrossCoreFlag)
        for receiver in self.semaphores.signal(group.stand_in, flag, signal, op.only_cores, len(group.cores)):
            if (receiver, flag.id) in self.waiters:
                self.waiters.pop((receiver, flag.id)).succeed()

    def stop(self) -> None:
        """Free the groups' logs now. They lie in reference cycles, and would wait for the garbage collector."""
        for team in self.teams.values():
            for group in team:
                if all(pipe.idle for pipe in group.pipes.values()):
                    vars(group.log).clear()
                    for pipe in group.pipes.values():
                        pipe.rows.clear()
                        pipe.steps.close()
        self.teams.clear()

    def delay(self, frozen: Sequence["CoreGroup"], cycles: float) -> None:
        """Move the flags in flight from these groups along with their frozen clocks."""
        tokens = [token for queue in self.semaphores.tokens.values() for token in queue]
        for signal in {signal for token in (*tokens, *self.semaphores.rounds.values()) for signal in token}:
            if signal.sender in frozen:
                signal.time += cycles


class CoreGroup:
    """Starts at once. `round_cycles` is how long the block dispatcher takes to come round to each core again."""

    def __init__(
        self, state: ChipState, crossbar: Crossbar, folded: FoldedCores, shortcuts: bool, start_cycles: float,
        round_cycles: float,
    ) -> None:  # fmt: skip
        self.state, self.env, self.memory, self.crossbar = state, state.env, state.memory, crossbar
        self.stand_in, self.cores, self.body, self.demands = folded
        self.shortcuts, self.round_cycles = shortcuts, round_cycles
        self.port = Port(len(self.cores), self.env.now)
        self.log = RowLog()
        signal = functools.partial(crossbar.signal, self)
        self.wiring = Wiring(state.chip, self.memory, self.port, self.demands, self.log, signal)
        self.pipes: dict[Pipe, PipeProcess] = {
            pipe: PipeProcess(pipe, self.wiring) for pipe in Pipe if pipe in self.body.pipes and pipe is not Pipe.S
        }
        self.loops: list[SteadyLoop] = []
        self.clock = 0.0
        self.skipped = 0.0  # cycles skipped before the instruction that is being issued
        self.transfer = 0  # the number of the next one
        crossbar.teams.setdefault(self.stand_in.unit, []).append(self)
        crossbar.cores_of_kind[self.stand_in.kind] += len(self.cores)
        state.groups.append(self)
        self.process = self.env.process(self._run(start_cycles))

    def _run(self, start_cycles: float) -> Process:
        kernel = next(reversed(self.body.counts)).line
        yield from self.issue(Stretch((Op(CORE_START, Pipe.S, busy=start_cycles, line=kernel),)))
        for part in split_at_loops(self.body) if self.shortcuts else [self.body]:
            yield from self.issue(part) if isinstance(part, Stretch) else self._lookalikes(part)
        self.wiring.run_pipes()
        self.state.groups.remove(self)
        self.state.last_departure = self.env.now
        yield self.env.timeout(max(self.clock + self.port.offset - self.env.now, 0))

    def issue(self, stretch: Stretch) -> Process:
        pipes, wiring, log = self.pipes, self.wiring, self.log
        ops, issued, ends = log.ops, log.issued, log.end
        clock = self.clock
        log.make_room(len(stretch.items))
        for op in stretch.items:
            if type(op) is Repeat:
                self.clock = clock
                yield from self._repeat(op)
                clock = self.clock
                log.make_room(len(stretch.items))
                continue
            clock += op.issue
            pipe, row = pipes.get(op.pipe), len(ops)
            if pipe is None:
                ops.append(op)
                issued.append(clock)
                log.start[row] = clock
                if op.takes_turn and self.round_cycles:
                    clock += -clock % self.round_cycles
                clock = clock + op.busy if op.kind == WORK else (yield from self._synchronise(row, clock))
                ends[row] = clock
                if log.done[row] == PENDING:
                    log.done[row] = clock
                continue
            rows, entries = pipe.rows, pipe.queue_entries
            if len(rows) >= entries:
                oldest = rows[-entries]
                if ends[oldest] == PENDING:
                    wiring.run_pipes()
                    if ends[oldest] == PENDING:
                        yield self._watch(pipe, len(rows) - entries)
                if ends[oldest] > clock:
                    clock = ends[oldest]
            if op.kind == TRANSFER:
                log.transfers[row] = self.transfer
                self.transfer += 1
            ops.append(op)
            issued.append(clock)
            rows.append(row)
            if pipe.idle:
                pipe.idle = False
                wiring.ready.append(pipe.steps)
        self.clock = clock

    def _repeat(self, repeat: Repeat) -> Process:
        if self.shortcuts and repeat.body.leaves_flags_as_found:
            # Another stream's load comes and goes, so an earlier period says little about a later one.
            if can_be_sampled(repeat) and not self.state.shared:
                yield from SampledLoop(self, [repeat.body] * repeat.times).run()
            else:
                yield from SteadyLoop(self, repeat).run()
        else:
            for _ in range(repeat.times):
                yield from self.issue(repeat.body)

    def _lookalikes(self, periods: list[Stretch]) -> Process:
        if stands_alone(periods[0]) and not self.state.shared:
            yield from SampledLoop(self, periods, warmed_up=self.transfer >= periods[0].transfers).run()
        else:
            for period in periods:
                yield from self.issue(period)

    def _watch(self, pipe: PipeProcess, index: int) -> simpy.Event:
        event = self.env.event()
        pipe.watcher = (index, event)
        return event

    def _synchronise(self, row: int, clock: float) -> Generator[simpy.Event, object, float]:
        """Run a flag or barrier on the scalar pipe, and return the scalar unit's clock after it."""
        log, flags = self.log, self.wiring.flags
        op = log.ops[row]
        self.wiring.run_pipes()
        if op.kind == WAIT:
            flag = flags[op.flag]
            if not flag.sets:
                event = self.env.event()
                flag.wake = event.succeed
                yield event
            setter = log.links[row] = flag.sets.popleft()
            return max(clock, log.done[setter])
        if op.kind == BARRIER_ALL:
            for pipe in self.pipes.values():
                if pipe.rows and log.end[pipe.rows[-1]] == PENDING:
                    yield self._watch(pipe, len(pipe.rows) - 1)
                if pipe.rows and (drained := max(pipe.done, log.end[pipe.rows[-1]])) > clock:
                    clock, log.links[row] = drained, pipe.rows[-1]
            return clock
        if op.kind == AWAIT:
            assert op.flag
            key = self.stand_in, op.flag.id
            if not self.crossbar.semaphores.tokens[key]:
                self.crossbar.waiters[key] = event = self.env.event()
                yield event
            last = max(self.crossbar.semaphores.tokens[key].popleft(), key=lambda signal: signal.time)
            log.links[row], log.senders[row] = last.row, last.sender.log
            return max(clock, last.time - self.port.offset)
        log.done[row] = clock + op.latency
        if op.kind == SET:
            flags[op.flag].set(row)
        else:
            self.crossbar.signal(self, row)
        return clock

    def blocked(self) -> list[Op]:
        """Return the waits that the group is stuck at."""
        log, last = self.log, len(self.log) - 1
        heads = [log.ops[pipe.rows[pipe.next]] for pipe in self.pipes.values() if pipe.next < len(pipe.rows)]
        if last >= 0 and log.ops[last].pipe is Pipe.S and log.end[last] == PENDING:
            heads.append(log.ops[last])
        return [op for op in heads if op.kind in (WAIT, AWAIT)]
