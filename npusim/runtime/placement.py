"""Which cores a launch's blocks run on."""

from enum import IntEnum

import numpy as np

from npusim.hardware import Chip
from npusim.ir.program import Program
from npusim.isa.op import CoreKind, Memory
from npusim.isa.sync import Core
from npusim.trace.tracer import Group


class KernelType(IntEnum):
    AIV_ONLY, AIC_ONLY, MIX_AIV_HARD_SYNC, MIX_AIC_HARD_SYNC, MIX_AIV_1_0, MIX_AIC_1_0, MIX_AIC_1_1, MIX_AIC_1_2 = (
        range(8)
    )


def infer_kernel_type(program: Program) -> KernelType:
    uses_cube = bool(program.memories - {Memory.GM, Memory.UB})
    if program.asks_core_kind or (uses_cube and Memory.UB in program.memories):
        return KernelType.MIX_AIC_1_2
    return KernelType.AIC_ONLY if uses_cube else KernelType.AIV_ONLY


def place(chip: Chip, kernel_type: KernelType, blocks: int, fold: bool) -> list[Group]:
    """Deal the blocks out in turn. With more blocks than cores, each core runs one after another."""
    units, per_unit = min(blocks, chip.cores.ai_cores), chip.cores.vector_cores_per_ai_core
    ratio = {KernelType.MIX_AIC_1_1: 1, KernelType.MIX_AIC_1_2: per_unit}.get(kernel_type, 0)
    # Each kind of core, with how many of them share one block.
    if chip.coupled:
        kinds = [([Core(CoreKind.COUPLED, unit) for unit in range(units)], 1)]
    elif "AIV" in kernel_type.name:
        kinds = [([Core(CoreKind.VECTOR, *divmod(i, per_unit)) for i in range(min(blocks, chip.vector_cores))], 1)]
    else:
        kinds = [([Core(CoreKind.CUBE, unit) for unit in range(units)], 1)]
        if ratio:
            kinds.append(([Core(CoreKind.VECTOR, unit, sub) for unit in range(units) for sub in range(ratio)], ratio))
    groups = []
    for cores, sharing in kinds:
        kind, numbers = cores[0].kind, np.arange(len(cores), dtype=np.int32)
        for lanes in [numbers] if fold else numbers[:, None]:
            placement = {
                "first_block": lanes, "block_step": len(cores), "block_stop": blocks * sharing, "block_num": blocks,
                "is_aic": int(kind is not CoreKind.VECTOR), "is_aiv": int(kind is not CoreKind.CUBE),
                "sub_block": lanes % sharing if sharing > 1 else 0, "task_ratio": sharing,
            }  # fmt: skip
            groups.append(Group([cores[lane] for lane in lanes], placement))
    return groups
