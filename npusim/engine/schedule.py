"""The engine's record of a launch. Views read this and nothing else."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from npusim.engine.costs import COLUMNS
from npusim.engine.pipes import ScheduleRow, TransferRow
from npusim.engine.skips import Skip
from npusim.isa.op import TRANSFER, WORK, Op, Pipe
from npusim.isa.sync import Core
from npusim.isa.traits import Trait


class GroupSchedule:
    """What one group of folded cores did, with one row per simulated instruction, in program order.

    Periods of a steady loop that were skipped appear as one Skip row. `weight` says how many instructions
    each row stands for, and `expand` writes them all out.
    """

    def __init__(
        self,
        cores: list[Core],
        rows: list[ScheduleRow[Op] | ScheduleRow[Skip]],
        demands: np.ndarray,
        begin: float,
        end: float,
    ) -> None:
        self.cores, self.rows, self.begin, self.end = cores, rows, begin, end
        self._demands = demands

    def moved(self, begin: float, end: float) -> "GroupSchedule":
        return GroupSchedule(self.cores, self.rows, self._demands, begin, end)

    @property
    def transfers(self) -> int:
        """How many each core makes, those of skipped periods included."""
        return len(self._demands)

    @property
    def transfer_demands(self) -> np.ndarray:
        """[transfers, costs.COLUMNS] for one core, those of skipped periods included."""
        return self._demands

    @functools.cached_property
    def ops(self) -> list[Op]:
        return [op for op in dict.fromkeys([row.op for row in self.rows]) if isinstance(op, Op)]

    @functools.cached_property
    def op_numbers(self) -> np.ndarray:
        """Each row's place in `ops`, or -1 for a Skip."""
        numbers: dict[Op | Skip, int] = {op: number for number, op in enumerate(self.ops)}
        return np.fromiter([numbers.get(row.op, -1) for row in self.rows], np.int64, len(self.rows))

    def rows_where(self, test: Callable[[Op], bool]) -> np.ndarray:
        """Return whether each row's op passes the test. A Skip does not."""
        return np.array([*map(test, self.ops), False])[self.op_numbers]

    def by_row(self, attribute: str, for_skips: int = 0) -> np.ndarray:
        return np.array([*(getattr(op, attribute) for op in self.ops), for_skips])[self.op_numbers]

    @functools.cached_property
    def skips(self) -> dict[int, Skip]:
        return {index: skip for index, row in enumerate(self.rows) if type(skip := row.op) is Skip}

    @functools.cached_property
    def own_times(self) -> np.ndarray:
        """[rows, 4]: issued, start, end and done, on the group's own clock, which leaves skipped time out."""
        times = itertools.chain.from_iterable(map(operator.attrgetter("issued", "start", "end", "done"), self.rows))
        return np.fromiter(times, np.float64, 4 * len(self.rows)).reshape(-1, 4)

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The same in cycles from the start of the launch."""
        skipped = np.zeros(len(self.rows))
        for index, skip in self.skips.items():
            skipped[index] = skip.frozen * skip.copies * skip.cycles
        return np.asarray(self.own_times + (self.begin + np.cumsum(skipped) - skipped)[:, None])

    @functools.cached_property
    def weight(self) -> np.ndarray:
        weight = np.ones(len(self.rows), np.int64)
        for index, skip in reversed(self.skips.items()):
            weight[skip.first : skip.stop] += skip.copies * weight[index]
        return np.where(self.op_numbers < 0, 0, weight)

    @functools.cached_property
    def demands(self) -> np.ndarray:
        """[rows, costs.COLUMNS] for one core; zero where the row is no transfer."""
        table = np.zeros((len(self.rows), COLUMNS))
        transfers = [row.transfer for row in self.rows if type(row) is TransferRow]
        table[self.by_row("kind", -1) == TRANSFER] = self._demands[transfers]
        return table

    @functools.cached_property
    def traffic(self) -> np.ndarray:
        """[costs.COLUMNS] for one core, summed over every transfer."""
        return np.asarray(self._demands.sum(axis=0))

    @functools.cached_property
    def l2_delay(self) -> np.ndarray:
        """Cycles by which traffic at L2 and within the core stretched each row. The rest is due to DRAM."""
        return np.array([row.l2_delay if type(row) is TransferRow else 0.0 for row in self.rows])

    @functools.cached_property
    def pipes(self) -> list[Pipe]:
        """Those that were used."""
        used = {op.pipe for op in self.ops}
        return [pipe for pipe in Pipe if pipe in used]

    def on_pipe(self, pipe: Pipe) -> np.ndarray:
        return self.rows_where(lambda op: op.pipe is pipe)

    def work_on(self, pipe: Pipe) -> np.ndarray:
        """Return the numbers of a pipe's rows, without its flags, its barriers and its waits for code."""

        def works(op: Op) -> bool:
            return op.pipe is pipe and op.kind in (WORK, TRANSFER) and Trait.AWAITS_CODE not in op.traits

        return np.flatnonzero(self.rows_where(works))

    @functools.cached_property
    def active(self) -> np.ndarray:
        """Cycles that each row adds to the time in which its pipe has work under way, as the profiler counts."""
        added = np.zeros(len(self.rows))
        for pipe in self.pipes:
            chosen = self.work_on(pipe)
            rows = [self.rows[index] for index in chosen.tolist()]
            start = np.array([row.start for row in rows], np.float64)
            done = np.maximum.accumulate(np.array([row.done for row in rows], np.float64))
            start[1:] = np.maximum(start[1:], done[:-1])
            added[chosen] = done - start
        return added

    @functools.cached_property
    def busy_cycles(self) -> dict[Pipe, float]:
        """For each pipe that was used. The scalar unit is also busy while it dispatches for the others."""
        cycles = self.active * self.weight
        busy = {pipe: float(cycles[self.on_pipe(pipe)].sum()) for pipe in self.pipes}
        busy[Pipe.S] += float(self.by_row("issue") @ self.weight)
        return busy

    def expand(self, first: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return, for every instruction, the row that stands for it and the cycles to add to that row's times."""
        stop = len(self.rows) if stop is None else stop
        rows, shifts = [], []
        for index in [*(index for index in self.skips if first <= index < stop), stop]:
            rows.append(np.arange(first, index))
            shifts.append(np.zeros(index - first))
            if index < stop:
                skip = self.skips[index]
                original, shift = self.expand(skip.first, skip.stop)
                rows.append(np.tile(original, skip.copies))
                shifts.append((shift + skip.distance + skip.cycles * np.arange(skip.copies)[:, None]).ravel())
            first = index + 1
        return np.concatenate(rows), np.concatenate(shifts)


class Schedule:
    """Times count from the start of the launch, which is `started_at` on the device's clock."""

    def __init__(self, groups: list[GroupSchedule], started_at: float = 0.0) -> None:
        self.groups, self.started_at = groups, started_at
        self.cycles = max(group.end for group in groups)

    @classmethod
    def in_sequence(cls, schedules: Sequence["Schedule"]) -> "Schedule":
        """Join launches with no gaps between them."""
        groups, start = [], 0.0
        for schedule in schedules:
            groups += [group.moved(start + group.begin, start + group.end) for group in schedule.groups]
            start += schedule.cycles
        return cls(groups)

    @classmethod
    def as_run(cls, schedules: Sequence["Schedule"]) -> "Schedule":
        """Join launches at the times at which they ran, gaps and overlaps included."""
        first, groups = min(schedule.started_at for schedule in schedules), []
        for schedule in sorted(schedules, key=lambda schedule: schedule.started_at):
            start = schedule.started_at
            groups += [group.moved(group.begin + start - first, group.end + start - first) for group in schedule.groups]
        return cls(groups)

    @property
    def instructions(self) -> int:
        return sum(int(group.weight.sum()) * len(group.cores) for group in self.groups)

    def flops(self, pipe: Pipe) -> int:
        groups = [group for group in self.groups if pipe in group.pipes]
        return sum(int((g.by_row("flops") * g.weight)[g.on_pipe(pipe)].sum()) * len(g.cores) for g in groups)

    def traffic(self, column: int) -> float:
        """Return a column of engine.costs, summed over every transfer of every core."""
        return sum(float(group.traffic[column]) * len(group.cores) for group in self.groups)
