"""Tables with the columns and definitions of Huawei's profiler. What npusim does not model is left empty."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from npusim.engine.schedule import GroupSchedule
from npusim.hardware import Chip
from npusim.isa.op import CoreKind, Pipe
from npusim.isa.sync import Core
from npusim.views.launches import timed_launches
from npusim.views.recorded_run import LaunchOperand, LaunchSpan, RecordedRun, RowColumns, launch_spans
from npusim.views.resources import transferred_by_row

_PIPES = {
    "vec": Pipe.V, "mac": Pipe.M, "cube": Pipe.M, "scalar": Pipe.S, "mte1": Pipe.MTE1, "mte2": Pipe.MTE2,
    "mte3": Pipe.MTE3, "fixpipe": Pipe.FIX,
}  # fmt: skip
_STALL_NAMES = {Pipe.V: "vector", Pipe.M: "cube", Pipe.MTE1: "mte1", Pipe.MTE2: "mte2", Pipe.MTE3: "mte3"}
_DTYPES = {"float32": "FLOAT", "bfloat16": "DT_BF16"}
_NO_MODEL = 2**32 - 1

ProfileRow = dict[str, str | float | None]


def _columns(prefix: str, names: str) -> list[str]:
    """A pipe's name stands for its time and its ratio, a name that ends in _ for a time."""
    endings = {name: ("_time(us)", "_ratio") for name in _PIPES} | {"time": ("(us)",)}
    return [
        prefix + name + ending
        for name in names.split()
        for ending in endings.get(name, ("time(us)",) if name.endswith("_") else ("",))
    ]


PIPE_UTILIZATION = [
    "block_id", "sub_block_id",
    *_columns("aic_", "time total_cycles cube mte1 mte2 mte3 mte3_active_bw(GB/s) fixpipe fixpipe_active_bw(GB/s)"),
    *_columns("aic_", "icache_miss_rate scalar"),
    *_columns("aic_scalar_", "single_ dual_ mte1_stall_ mte2_stall_ mte3_stall_ cube_stall_ wait_ib_ wait_"),
    *_columns("aiv_", "time total_cycles vec mte2 mte2_active_bw(GB/s) mte3 mte3_active_bw(GB/s)"),
    *_columns("aiv_", "icache_miss_rate scalar"),
    *_columns("aiv_scalar_", "single_ dual_ mte2_stall_ mte3_stall_ stall_by_ub_ vector_stall_ wait_ib_ wait_"),
]  # fmt: skip
PIPE_UTILIZATION_COUPLED = _columns("aic_", "time total_cycles cube scalar mte1 mte2 mte3 icache_miss_rate vec")

_OPERANDS = [f"{side} {what}" for side in ("Input", "Output") for what in ("Shapes", "Data Types", "Formats")]
OP_SUMMARY = [
    "Device_id", "Model ID", "Task ID", "Stream ID", "Op Name", "OP Type", "OP State", "Task Type",
    "Task Start Time(us)", "Task Duration(us)", "Task Wait Time(us)", "Block Num", "Mix Block Num", "HF32 Eligible",
    *_OPERANDS, "Context ID", "aicore_time(us)",
    *_columns("aic_", "total_cycles mac scalar mte1 mte2 fixpipe icache_miss_rate"),
    *_columns("aiv_", "time total_cycles vec scalar mte2 mte3 icache_miss_rate"), "cube_utilization(%)",
]  # fmt: skip
OP_SUMMARY_COUPLED = [
    "Model ID", "Task ID", "Stream ID", "Op Name", "OP Type", "Task Type", "Task Start Time", "Task Duration(us)",
    "Task Wait Time(us)", "Block Dim", *_OPERANDS, "aicore_time(us)",
    *_columns("", "total_cycles vec mac scalar mte1 mte2 mte3 icache_miss_rate memory_bound"),
]  # fmt: skip


def _counters(chip: Chip, prefix: str, groups: Sequence[GroupSchedule], cores: Sequence[int]) -> dict[str, float]:
    """Sum the groups' cycles, each taken for so many cores. Times are those of the mean core."""
    total = sum((group.end - group.begin) * count for group, count in zip(groups, cores))
    found = {f"{prefix}total_cycles": round(total), f"{prefix}time(us)": total / sum(cores) / chip.clock_mhz}
    for name, pipe in _PIPES.items():
        ratio = sum(group.busy_cycles.get(pipe, 0) * count for group, count in zip(groups, cores)) / total
        found |= {f"{prefix}{name}_ratio": ratio, f"{prefix}{name}_time(us)": ratio * found[f"{prefix}time(us)"]}
    return found


def pipe_utilization(run: RecordedRun) -> pd.DataFrame:
    """A row for each core of each launch."""
    chip = run.chip
    rows: list[ProfileRow] = []
    for span in launch_spans(run.schedule):
        cores: dict[Core, dict[str, float]] = {}
        for group in span.groups:
            cores |= dict.fromkeys(group.cores, _core_row(chip, group))
        mixed = any(core.kind is not CoreKind.VECTOR for core in cores)
        for core in sorted(cores, key=lambda core: (core.unit, core)):
            block = core.unit if mixed else core.unit * chip.cores.vector_cores_per_ai_core + core.sub
            part = f"vector{core.sub * mixed}" if core.kind is CoreKind.VECTOR else "cube0"
            rows.append({"block_id": block, "sub_block_id": part, **cores[core]})
    fixpipe = _columns("aic_", "fixpipe") * ("fixpipe" in chip.features)
    return _frame(rows, PIPE_UTILIZATION_COUPLED + fixpipe if chip.coupled else PIPE_UTILIZATION)


def _core_row(chip: Chip, group: GroupSchedule) -> dict[str, float]:
    prefix = "aiv_" if group.cores[0].kind is CoreKind.VECTOR else "aic_"
    row, columns = _counters(chip, prefix, [group], [1]), RowColumns(group)
    moved = transferred_by_row(group) * group.weight
    for name in ("mte2", "mte3", "fixpipe"):
        time_us = row[f"{prefix}{name}_time(us)"]
        row[f"{prefix}{name}_active_bw(GB/s)"] = moved[columns.on(_PIPES[name])].sum() / time_us / 1e3 if time_us else 0
    held = np.maximum(np.diff(columns.free, prepend=0) - group.by_row("issue"), 0) * group.weight / chip.clock_mhz
    row |= {
        f"{prefix}scalar_{name}_stall_time(us)": held[columns.on(pipe)].sum() for pipe, name in _STALL_NAMES.items()
    }
    return row | {f"{prefix}scalar_wait_time(us)": held[columns.scalar & ~columns.works].sum()}


def op_summary(run: RecordedRun) -> pd.DataFrame:
    """A row for each launch."""
    rows = []
    for number, (launch, start_us, gap_us) in enumerate(timed_launches(run)):
        span, duration_us = launch_spans(launch.schedule)[0], launch.schedule.cycles / run.chip.clock_mhz
        row: ProfileRow = {
            "Device_id": 0,
            "Model ID": _NO_MODEL,
            "Task ID": number,
            "Stream ID": 0,
            "HF32 Eligible": "NO",
        }
        row |= {"Op Name": launch.name, "OP Type": launch.name, "OP State": "dynamic"}
        row |= {"Task Start Time(us)": start_us, "Task Start Time": round(start_us * 1e3), "Task Wait Time(us)": gap_us}
        row |= {"Task Duration(us)": duration_us, "Block Num": launch.blocks, "Block Dim": launch.blocks}
        rows.append(row | _operands(launch.operands) | _metrics(run.chip, span, launch.blocks))
    fixpipe = _columns("", "fixpipe") * ("fixpipe" in run.chip.features)
    return _frame(rows, OP_SUMMARY_COUPLED + fixpipe if run.chip.coupled else OP_SUMMARY)


def _operands(operands: Sequence[LaunchOperand]) -> ProfileRow:
    found: ProfileRow = {}
    for side, written in (("Input", False), ("Output", True)):
        if chosen := [operand for operand in operands if operand.written is written]:
            found[f"{side} Shapes"] = '"' + ";".join(",".join(map(str, o.shape)) for o in chosen) + '"'
            found[f"{side} Data Types"] = ";".join(_DTYPES.get(o.dtype, o.dtype.upper()) for o in chosen)
            found[f"{side} Formats"] = ";".join("ND" for _ in chosen)
    return found


def _metrics(chip: Chip, span: LaunchSpan, blocks: int) -> ProfileRow:
    kinds = defaultdict(list)
    for group in span.groups:
        kinds["" if chip.coupled else f"{group.cores[0].kind}_"].append(group)
    row: dict[str, float] = {
        name: 0 for name in OP_SUMMARY if name.startswith(("aic_", "aiv_")) and "icache" not in name
    }
    for prefix, groups in kinds.items():
        row |= _counters(chip, prefix, groups, [len(group.cores) for group in groups])
    if chip.coupled:
        compute = max(row["mac_ratio"], row["vec_ratio"])
        bound = row["mte2_ratio"] / compute if compute else None
        return {**row, "Task Type": "AI_CORE", "aicore_time(us)": row["time(us)"], "memory_bound": bound}
    cubes, vectors = (sum(len(group.cores) for group in kinds[prefix]) for prefix in ("aic_", "aiv_"))
    return {
        **row,
        "Task Type": "MIX_AIC" if cubes and vectors else "AI_CORE" if cubes else "AI_VECTOR_CORE",
        "Mix Block Num": blocks * vectors // cubes if cubes else 0,
        "aicore_time(us)": row.get("aic_time(us)", 0),
        "cube_utilization(%)": 100 * row["aic_total_cycles"] / chip.cube_cores / span.end,
    }


def _frame(rows: list[ProfileRow], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns).round(6)
    return table.astype({name: "Int64" for name in columns if name.endswith("total_cycles")})
