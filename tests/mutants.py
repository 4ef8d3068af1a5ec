"""Remove or misplace each flag and barrier of a launch, and hold the checker to a brute-force oracle.

Run this file to do that for every workload. The tests take only some.
"""

import dataclasses
import itertools
import sys
from collections import Counter

import pytest
import race_oracle

import npusim
from npusim.checks.hazards import find_hazards
from npusim.checks.order import Deadlocked
from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, SET, SIGNAL, WAIT
from npusim.trace.traces import Repeat, Stretch

# Small, but with loops long enough to wrap round their buffers.
MOVING = {"cores": 2, "tile_bytes": 1024}
PRODUCT = {"m": 24, "n": 48, "k": 200, "cores": 2, "l1_tile": (16, 32, 32)}
ROWS = {"rows": 12, "columns": 100, "cores": 2, "tile": 128}
VALUES = {"shape": (7, 100), "cores": 2, "tile": 64}
SMALL = {
    "add": {"length": 1000, "cores": 2, "tile": 48},
    "attention": {"queries": 32, "keys": 200, "heads": 1, "head_size": 16, "cores": 1, "key_tile": 64},
    "binary": VALUES | {"other_shape": (7, 1)},
    "cast": VALUES,
    "concat": {"shape": (40, 32), "sizes": (32, 19, 16)} | MOVING,
    "conv2d": {"batch": 2, "channels": 32, "height": 8, "width": 8, "filters": 32, "cores": 1, "activation": "relu"},
    "fill": {"length": 5000} | MOVING,
    "gather": {"rows": 20, "width": 128, "count": 24} | MOVING,
    "gelu": VALUES,
    "layer_norm": ROWS,
    "linear": PRODUCT | {"k": 96, "bias": True, "activation": "relu"},
    "matmul": PRODUCT,
    "matmul_cpp": {"m": 128, "n": 128, "k": 128},
    "matmul_relu": PRODUCT | {"m": 100, "n": 32, "k": 32, "cores": 1, "l1_tile": (32, 32, 32)},
    "pool2d": {"batch": 2, "channels": 32, "height": 8, "width": 8, "cores": 1},
    "quant_matmul": {"m": 96, "n": 32, "k": 64, "cores": 1, "l1_tile": (32, 32, 32)},
    "quantize": ROWS,
    "reduce": VALUES,
    "rms_norm": ROWS | {"residual": True},
    "rotary_embedding": {"tokens": 6, "heads": 2, "head_size": 32, "cores": 2, "tile": 32},
    "sinh": {"length": 640, "cores": 2, "tile_num": 5},
    "sinh_cpp": {"length": 640, "cores": 2, "tile_num": 5},
    "slice": {"shape": (80, 64), "begin": (0, 16), "size": (80, 40)} | MOVING,
    "softmax": ROWS,
    "swiglu": ROWS,
    "tensor_copy": {"length": 5000} | MOVING,
    "trans_data": {"shape": (3, 20, 6, 6), "cores": 1, "tile_bytes": 4096},
    "transpose": {"shape": (70, 48), "cores": 1, "tile_bytes": 4096},
    "unary": VALUES,
}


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
            with pytest.raises(Deadlocked):
                find_hazards(launch.as_record(run.chip, mutant), launch.policy, True)
            tally["deadlock"] += 1
            continue
        # No policy: a mutant may have lost the flags that auto-sync put in.
        findings = find_hazards(launch.as_record(run.chip, mutant), type(launch.policy)(), True)
        reported = {frozenset(finding.lines) for finding in findings if finding.kind == "race"}
        assert bool(reported) == bool(expected), name
        assert reported <= expected, name
        tally["race" if expected else "ordered"] += 1
    return tally


def verdicts_on_workload(name, chip):
    run = npusim.run(name, chip=chip, **SMALL[name])
    assert run.correct and not run.findings
    return sum((verdicts(launch) for launch in run.launches or [run]), Counter())


if __name__ == "__main__":
    total = Counter()
    for name, chip in itertools.product(sys.argv[1:] or SMALL, ("910b3", "310p3")):
        if (name, chip) == ("matmul_cpp", "310p3"):  # it needs a Fixpipe
            continue
        tally = verdicts_on_workload(name, chip)
        total += tally
        print(name, chip, dict(tally), flush=True)
    print(f"the checker agrees with the oracle on all {total.total()} mutants: {dict(total)}")
