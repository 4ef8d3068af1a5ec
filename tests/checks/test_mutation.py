"""The checker against the oracle, on mutants of workloads and of random kernels."""

from pathlib import Path

import numpy as np
import pytest
from mutants import SMALL, verdicts, verdicts_on_workload
from on_chip import in_gm
from small_kernels import arrays, sync, ub

from npusim import asc
from npusim.checks.overlaps import Footprints, disjoint
from npusim.isa.op import Access, Memory


@pytest.mark.parametrize(
    ("workload", "chip"), [("sinh", "310p3"), ("add", "910b3"), ("matmul", "310p3"), ("matmul_relu", "910b3")]
)
def test_the_checker_agrees_with_the_oracle_on_every_mutant(workload, chip):
    tally = verdicts_on_workload(workload, chip)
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


@pytest.mark.parametrize("seed", range(5))
def test_the_checker_agrees_with_the_oracle_on_mutants_of_random_kernels(seed):
    assert verdicts(in_gm(random_kernel(seed), *arrays(1), blocks=2, auto_sync=False))["race"]


def test_every_workload_is_mutated():
    assert set(SMALL) == {path.stem for path in (Path(__file__).parents[2] / "workloads").glob("[!_]*.py")}


def test_the_checker_agrees_with_the_oracle_on_rounds_of_sync_all():
    @asc.jit
    def body(x):
        block = asc.get_block_idx()
        for turn in range(3):
            asc.data_copy(ub(), x[(turn % 2 * 3 + (block + 1) % 3) * 8 :], 8)
            sync(asc.HardEvent.MTE2_MTE3)
            asc.data_copy(x[((turn + 1) % 2 * 3 + block) * 8 :], ub(), 8)
            if block == 1:
                asc.scalar_work(1)
            asc.sync_all()

    assert verdicts(in_gm(body, *arrays(1), blocks=3))["race"] >= 2


def test_tiles_of_a_matrix_are_disjoint_if_their_bytes_are():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        groups, touched = [], []
        for width, height in random.integers(1, 5, (2, 2)).tolist():
            starts = random.integers(0, 240, 2)
            groups.append(Footprints(Access(Memory.GM, True, 0, width, ((height, 24),), 0, 1), starts))
            touched += (starts[:, None, None] + 24 * np.arange(height)[:, None] + np.arange(width)).ravel().tolist()
        outcomes.append(disjoint(groups))
        assert outcomes[-1] == (len(set(touched)) == len(touched))
    assert 50 < sum(outcomes) < 250
