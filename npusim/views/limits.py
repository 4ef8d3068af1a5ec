"""What limits a run, read off its busy times without simulating again."""

from typing import NamedTuple

from npusim.engine.schedule import Schedule
from npusim.engine.traffic import DRAM, L2
from npusim.hardware import Chip
from npusim.isa.op import TRANSFER, Pipe
from npusim.views.record import launch_spans
from npusim.views.summary import busy_cycles

LAUNCH, DRAM_BANDWIDTH, L2_BANDWIDTH = "launch overhead", "DRAM bandwidth", "L2 bandwidth"
WAITS, SCALAR = "waits between pipes", "scalar unit"

_SATURATED = 0.75  # of the time for which the cores run


class Limit(NamedTuple):
    phrase: str
    sentence: str
    pipe: Pipe  # the busiest


def launch_cycles(chip: Chip, schedule: Schedule) -> float:
    """Return the time before the first instruction, summed over the launches."""
    return sum(span.begin - span.start + chip.launch.core_start_cycles for span in launch_spans(schedule))


def find_limit(chip: Chip, schedule: Schedule) -> Limit:
    launch = launch_cycles(chip, schedule)
    running = max(schedule.cycles - launch, 1)
    busy = {pipe: 0.0 for pipe in Pipe}
    for pipes in busy_cycles(schedule).values():
        busy |= {pipe: max(busy[pipe], min(cycles / running, 1)) for pipe, cycles in pipes.items()}
    pipe = max(busy, key=busy.__getitem__)
    if launch > running:
        share = launch / schedule.cycles
        return Limit(LAUNCH, f"{share:.0%} of the time passes before the first instruction.", pipe)

    after = "of the time after launch"
    # A pipe that moves data looks busy while it queues for bandwidth.
    movers = {op.pipe for group in schedule.groups for op in group.ops if op.kind == TRANSFER}
    load, phrase = max((schedule.traffic(DRAM), DRAM_BANDWIDTH), (schedule.traffic(L2), L2_BANDWIDTH))
    load = min(load / running, 1)
    if load >= _SATURATED and (pipe in movers or load >= busy[pipe]):
        return Limit(phrase, f"The transfers keep {phrase.split()[0]} busy for {load:.0%} {after}.", pipe)
    name = SCALAR if pipe is Pipe.S else f"{pipe} pipe"
    if busy[pipe] >= _SATURATED:
        return Limit(name, f"On the busiest core it works for {busy[pipe]:.0%} {after}.", pipe)
    return Limit(WAITS, f"Nothing is saturated: even the {name} works for only {busy[pipe]:.0%} {after}.", pipe)
