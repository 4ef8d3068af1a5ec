"""Times one operator on a prepared L2, for replay and for models."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npusim.engine.schedule import GroupSchedule
from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import Pipe
from npusim.isa.traits import Trait
from npusim.ops.vendor import VendorDevice
from npusim.ops.vendor_share import vendor_cycles
from npusim.result.run import Run
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.streams import Stream


class Preload(NamedTuple):
    """An array that is in L2 when the operator starts. The share `dirty` of it is yet to be written to DRAM."""

    array: Placeholder
    dirty: float = 0


def other_data(chip: Chip, dirty: float) -> Preload:
    """Return what earlier operators have left. It takes twice the size of L2 to fill all its sets."""
    return Preload(Placeholder(2 * chip.l2.size_bytes, "uint8"), dirty)


class Sample(NamedTuple):
    """How the part of an operator that was launched stands for the whole."""

    repeats: float = 1  # the whole, in units of what was launched
    start_cycles: float = 0  # scalar work at the kernel's start, which does not repeat
    host_us: float = 0  # what a call costs the host, beside the kernel
    is_pipelined: bool = False  # its launches stand for stages of one kernel, in which cube and vector cores overlap
    link_us: float = 0  # for which the kernel waits for its exchange with other cards
    guess: str = ""  # what had to be assumed, where that decides the time


@dataclass(frozen=True, eq=False)
class OperatorTime:
    run: Run  # of what was launched
    sample: Sample

    @property
    def time_us(self) -> float:
        """The time of the whole operator. The launch and the start of the cores count once."""
        schedule = self.run.schedule
        if self.sample.is_pipelined:
            stages_us = defaultdict[bool, float](float)
            for part in self.run.parts:
                stages_us[any(op.pipe is Pipe.M for group in part.schedule.groups for op in group.ops)] += part.time_us
            return max(stages_us.values()) * self.sample.repeats
        if self.sample.repeats == 1 or len(self.run.parts) > 1:  # then the launches repeat too
            return self.run.time_us * self.sample.repeats
        cores_started = max(
            group.begin + float(group.own_times[0, 2]) + _code_fetch_cycles(group) for group in schedule.groups
        )
        return self.whole_us(schedule.cycles, cores_started + self.sample.start_cycles)

    @functools.cached_property
    def vendor_us(self) -> float:
        """The part of `time_us` that is the scalar work of Huawei's kernel."""
        return self.whole_us(vendor_cycles(self.run), self.sample.start_cycles)

    def whole_us(self, cycles: float, once_cycles: float) -> float:
        """Scale cycles of the sample to the whole operator. `once_cycles` of them do not repeat."""
        return (once_cycles + (cycles - once_cycles) * self.sample.repeats) / self.run.chip.clock_mhz


def _code_fetch_cycles(group: GroupSchedule) -> float:
    return sum(op.busy for op in group.ops if Trait.AWAITS_CODE in op.traits)


class _RememberingDevice(VendorDevice):
    """It takes the run of its first launch from `samples`, if a launch that was just the same is there."""

    def __init__(self, chip: Chip, warm: bool, samples: Mapping[Hashable, Run]) -> None:
        super().__init__(chip, timing_only=True, cache="warm" if warm else "cold")
        self._samples, self._has_launched = samples, False
        self._preloads: list[tuple[int, float]] = []
        self.first_launch: Hashable = None  # all that its time depends on

    def preload(self, array: HostArray, dirty: float = 0) -> None:
        if array.nbytes >= 2 * self.chip.l2.size_bytes:  # it pushes all the earlier ones out
            self._preloads.clear()
        self._preloads.append((array.nbytes, dirty))
        super().preload(array, dirty)

    def launch(self, launch: Launch, stream: Stream | int | None = None) -> Run:
        is_first, self._has_launched = not self._has_launched, True
        if is_first and all(argument.array is None for argument in launch.arrays):
            self.first_launch = launch.program, launch.blocks, *launch.scalars, self.cache, *self._preloads
            if run := self._samples.get(self.first_launch):
                for listener in self.on_launch:
                    listener(run)
                return run
        return super().launch(launch, stream)


def time_operator(
    name: str, launch: Callable[[], Sample | None], chip: Chip, l2: Sequence[Preload] = (), warm: bool = False,
    vendor: bool = True, repeated: bool = False, samples: dict[Hashable, Run] | None = None, fixed_shapes: bool = False,
) -> OperatorTime:  # fmt: skip
    """Call `launch` on a fresh device that only times. With `vendor`, operators stand in for Huawei's kernels on it.

    `l2` is what the cache holds, oldest first. With `warm` it is as a run of the same operator would leave it.
    `repeated` says that the same launch ran just before, as in a benchmark, and `fixed_shapes` that ATC has compiled
    the kernel. Calls for one operator on one chip can share `samples`, so that a sample that stands for several sizes
    is simulated once.
    """
    samples = {} if samples is None else samples
    imitating = _RememberingDevice(chip, warm, samples)
    imitating.repeats_launch, imitating.fixed_shapes = repeated, fixed_shapes
    device = imitating if vendor else Device(chip, timing_only=True, cache=imitating.cache)
    with device, device.record() as runs:
        for array, dirty in l2:
            if array.size:
                device.preload(array, dirty)
        sample = launch() or Sample()
    if not runs:
        raise InputError("the operator has nothing to do")
    if len(runs) > 1 and imitating.first_launch in samples:  # the later launches lacked what it leaves in L2
        return time_operator(name, launch, chip, l2, warm, vendor, repeated, fixed_shapes=fixed_shapes)
    if len(runs) == 1 and sample.repeats > 1 and imitating.first_launch:
        samples[imitating.first_launch] = runs[0]
    return OperatorTime(Run.of_sequence(name, runs), sample)
