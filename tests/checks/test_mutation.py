"""Remove or misplace each flag and barrier of each workload, and hold the checker to a brute-force oracle."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
import race_oracle
from on_chip import in_gm
from small_kernels import arrays, sync, ub

import npusim
from npusim import asc
from npusim.checks.hazards import find_hazards
from npusim.checks.order import Stuck
from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, SET, SIGNAL, WAIT
from npusim.program.trace import Repeat, Stretch

SMALL_MATMUL = {"m": 40, "n": 48, "k": 330, "cores": 2, "l1_tile": (16, 32, 32)}
CASES = [
    ("sinh", "910b3", {"length": 640, "cores": 2, "tile_num": 5}),
    ("sinh", "310p3", {"length": 192, "cores": 2, "tile_num": 6, "buffers": 1}),
    ("add", "910b3", {"length": 1000, "cores": 2, "tile": 48}),
    ("matmul", "910b3", SMALL_MATMUL | {"m": 24}),
    ("matmul", "310p3", SMALL_MATMUL | {"m": 24, "k": 70}),
    ("matmul_relu", "910b3", SMALL_MATMUL | {"m": 150, "k": 40, "l1_tile": (32, 32, 32)}),
]


def rewritten(stretch, change):
    items = [Repeat(rewritten(i.body, change), i.times) if isinstance(i, Repeat) else i for i in stretch.items]
    return Stretch(tuple(change(items)))


def without(chosen):
    return lambda items: [item for item in items if item not in chosen]


def moved(chosen, later):
    """Take each chosen op past the nearest access of its own pipe: a wait comes too late, or a set too early."""

    def change(items):
        result, carried = [], []
        for item in items if later else reversed(items):
            if item in chosen:
                carried.append(item)
            elif isinstance(item, Repeat):
                result, carried = [*result, *carried, item], []
            elif carried and race_oracle.touches_memory(item) and carried[0].pipe in (item.pipe, "Scalar"):
                result, carried = [*result, item, *carried], []
            else:
                result.append(item)
        return (result + carried)[:: 1 if later else -1]

    return change


def mutations(traces):
    sites, flags = {}, {}
    for op in (op for trace in traces for op in trace.body.counts):
        if op.kind in (SET, WAIT, SIGNAL, AWAIT, BARRIER, BARRIER_ALL):
            sites.setdefault((op.kind, f"{op.name} of {op.flag} at {op.line}"), set()).add(op)
        if op.flag:
            flags.setdefault(str(op.flag), set()).add(op)
    for flag, ops in flags.items():
        yield f"no {flag}", without(ops)
    for (kind, site), ops in sites.items():
        yield f"no {site}", without(ops)
        yield f"misplaced {site}", moved(ops, later=kind not in (SET, SIGNAL))


def verdicts(run):
    """Check every mutant of a launch, and count them by the oracle's verdict."""
    launch, traces = run.execution.launch, run.execution.traces
    pairs, tally = race_oracle.conflicts(traces, launch.arrays), Counter()
    assert not race_oracle.unordered(traces, pairs)
    for name, change in mutations(traces):
        mutant = [dataclasses.replace(trace, body=rewritten(trace.body, change)) for trace in traces]
        try:
            expected = race_oracle.unordered(mutant, pairs)
        except race_oracle.Deadlock:
            with pytest.raises(Stuck):
                find_hazards(launch.record(run.chip, mutant), launch.policy, True)
            tally["deadlock"] += 1
            continue
        # No policy: a mutant may have lost the flags that auto-sync put in.
        findings = find_hazards(launch.record(run.chip, mutant), type(launch.policy)(), True)
        reported = {frozenset(finding.lines) for finding in findings if finding.kind == "race"}
        assert bool(reported) == bool(expected), name
        assert reported <= expected, name
        tally["race" if expected else "ordered"] += 1
    return tally


@pytest.mark.parametrize(("workload", "chip", "params"), CASES)
def test_the_checker_agrees_with_the_oracle_on_every_mutant(workload, chip, params):
    run = npusim.run(workload, chip=chip, **params)
    assert run.correct and not run.findings
    tally = sum((verdicts(launch) for launch in run.launches or [run]), Counter())
    assert tally["race"] >= 5 and tally["deadlock"] and tally["ordered"]


def random_kernel(seed):
    """Strided copies, vector ops and scalar accesses on a few hundred bytes, with a flag for each pair of pipes."""
    random = np.random.default_rng(seed)
    steps = [(random.integers(4), *random.integers(0, (5, 5, 3, 3)).tolist()) for _ in range(6)]

    def emit(x, turn):
        last = "S"
        for number, (kind, here, there, gap, count) in enumerate(steps):
            pipe, mine = ("MTE2", "MTE3", "V", "S")[kind], x[asc.get_block_idx() * 512 + (there + turn) * 8 :]
            if pipe != last:
                sync(asc.HardEvent[f"{last}_{pipe}"], number)
            elif pipe != "S":
                asc.pipe_barrier(asc.PipeID[f"PIPE_{pipe}"])
            tile, bursts, last = ub()[here * 8 :], asc.DataCopyParams(count + 1, 1, gap, 2 - gap), pipe
            if pipe == "V":
                asc.abs(tile, ub(512)[there * 8 :], 8 * count + 3)
            elif pipe == "S":
                tile.set_value(turn + asc.get_block_idx(), tile.get_value(8 * there))
            else:
                asc.data_copy(*((tile, mine) if pipe == "MTE2" else (mine, tile)), bursts)
        if last != "S":
            sync(asc.HardEvent[f"{last}_S"], 6)

    @asc.jit
    def body(x):
        asc.duplicate(ub(0, 256), 0.0, 256)
        sync(asc.HardEvent.V_S, 7)
        for turn in range(5):
            emit(x, turn)

    return body


@pytest.mark.parametrize("seed", range(8))
def test_the_checker_agrees_with_the_oracle_on_mutants_of_random_kernels(seed):
    assert verdicts(in_gm(random_kernel(seed), *arrays(1), blocks=2, auto_sync=False))["race"]
