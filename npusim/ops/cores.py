"""How many cores an operator should start."""

import math

from npusim.hardware import Chip

BYTES_PER_CYCLE = 64  # about what one core loads and stores together when its data is not in L2
MOST_VENDOR_CORES = 24  # AI cores of a 910B. Huawei's tilings take all that a chip has, and know no cost of a core


def core_start_cycles(chip: Chip) -> float:
    """What each core adds to a launch. Cores are started, and get their code, one after another."""
    return (chip.launch.per_core_us + chip.instruction_cache.turn_us) * chip.clock_mhz


def best_cores(chip: Chip, alone_cycles: float, turn_cycles: int = 0) -> int:
    """Each further core takes a share of the work, and adds its start. The sum is least where the two are equal."""
    start_cycles = core_start_cycles(chip) + turn_cycles
    return min(chip.vector_cores, math.ceil(math.sqrt(max(alone_cycles, 1) / max(start_cycles, 1))))


def best_mixed_cores(chip: Chip, alone_cycles: float) -> int:
    """The same for AI cores whose vector cores start with them."""
    return min(chip.cube_cores, best_cores(chip, alone_cycles / (1 + chip.cores.vector_cores_per_ai_core)))


def cores_to_try(chip: Chip) -> list[int]:
    """Halve down to one, so that a chip with twice the cores still has each of these choices."""
    return sorted({chip.vector_cores >> times for times in range(chip.vector_cores.bit_length())})
