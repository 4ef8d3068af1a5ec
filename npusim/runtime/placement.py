"""Which cores a launch's blocks run on."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npusim.hardware import Chip
from npusim.ir.program import Program
from npusim.isa.op import CoreKind, Memory, ceil_div
from npusim.isa.sync import Core
from npusim.trace.tracer import Group


class KernelType(IntEnum):
    AIV_ONLY, AIC_ONLY, MIX_AIV_HARD_SYNC, MIX_AIC_HARD_SYNC, MIX_AIV_1_0, MIX_AIC_1_0, MIX_AIC_1_1, MIX_AIC_1_2 = (
        range(8)
    )
    MIX_VECTOR_CORE = 11  # a 310P's AI cores and its vector-only cores; numbered as in a template's tiling key


def infer_kernel_type(program: Program) -> KernelType:
    uses_cube = bool(program.memories - {Memory.GM, Memory.UB})
    if program.asks_core_kind or (uses_cube and Memory.UB in program.memories):
        return KernelType.MIX_AIC_1_2
    return KernelType.AIC_ONLY if uses_cube else KernelType.AIV_ONLY


class _Team(NamedTuple):
    """Cores of one kind, which take a range of blocks in turn. `sharing` of them have a part in each block."""

    cores: list[Core]
    blocks: range
    sharing: int = 1


def place(chip: Chip, kernel_type: KernelType, blocks: int, fold: bool) -> list[Group]:
    """Deal the blocks out in turn. With more blocks than cores, each core runs one after another."""
    groups = []
    for cores, own, sharing in (_coupled_teams if chip.coupled else _split_teams)(chip, kernel_type, blocks):
        kind, numbers = cores[0].kind, np.arange(len(cores), dtype=np.int32)
        for lanes in [numbers] if fold else numbers[:, None]:
            placement = {
                "first_block": own.start + lanes, "block_step": len(cores), "block_stop": own.stop * sharing,
                "block_num": blocks, "is_aic": int(kind is not CoreKind.VECTOR),
                "is_aiv": int(kind is not CoreKind.CUBE), "sub_block": lanes % sharing if sharing > 1 else 0,
                "task_ratio": sharing,
            }  # fmt: skip
            groups.append(Group([cores[lane] for lane in lanes], placement))
    return groups


def _split_teams(chip: Chip, kernel_type: KernelType, blocks: int) -> list[_Team]:
    units, per_unit = range(min(blocks, chip.cores.ai_cores)), chip.cores.vector_cores_per_ai_core
    if "AIC" not in kernel_type.name:
        cores = [Core(CoreKind.VECTOR, *divmod(i, per_unit)) for i in range(min(blocks, chip.vector_cores))]
        return [_Team(cores, range(blocks))]
    teams = [_Team([Core(CoreKind.CUBE, unit) for unit in units], range(blocks))]
    if ratio := {KernelType.MIX_AIC_1_1: 1, KernelType.MIX_AIC_1_2: per_unit}.get(kernel_type):
        cores = [Core(CoreKind.VECTOR, unit, sub) for unit in units for sub in range(ratio)]
        teams.append(_Team(cores, range(blocks), ratio))
    return teams


def _coupled_teams(chip: Chip, kernel_type: KernelType, blocks: int) -> list[_Team]:
    """The AI cores take the first blocks, and any vector-only cores the rest, in proportion to their number."""
    ai_cores = chip.cores.ai_cores
    all_cores = ai_cores + chip.cores.extra_vector_cores * (kernel_type is KernelType.MIX_VECTOR_CORE)
    split = ceil_div(blocks * ai_cores, all_cores) if blocks > all_cores else min(blocks, ai_cores)
    teams = [_Team([Core(CoreKind.COUPLED, unit) for unit in range(min(split, ai_cores))], range(split))]
    if split < blocks:
        units = range(ai_cores, all_cores)[: blocks - split]
        teams.append(_Team([Core(CoreKind.VECTOR, unit) for unit in units], range(split, blocks)))
    return teams
