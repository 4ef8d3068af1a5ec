"""The AI CPU: the card's Arm cores, which run the operators that have no AI Core kernel.

Their instructions are not simulated, so every time here is an estimate from the elements that an operator touches.
"""

from npusim.hardware import Chip
from npusim.isa.op import ceil_div
from npusim.runtime.dispatch import Activity
from npusim.runtime.streams import Stream


def _cores(chip: Chip, elements: int) -> int:
    return min(chip.ai_cpu.cores, max(1, ceil_div(elements, chip.ai_cpu.elements_per_core)))


def ai_cpu_us(chip: Chip, elements: int) -> float:
    """Return the time of an operator that works on so many elements."""
    return chip.ai_cpu.task_us + elements * chip.ai_cpu.element_ns / 1e3 / _cores(chip, elements)


def submit_ai_cpu(stream: Stream, name: str, elements: int) -> Activity:
    """Queue such an operator. It shares the AI CPUs with those of other streams."""
    chip = stream.chip
    return stream.occupy("ai_cpu", name, ai_cpu_us(chip, elements), _cores(chip, elements))
