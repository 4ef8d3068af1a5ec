"""What holds for every run, on random vector kernels and on workloads of random sizes."""

import random

import numpy as np
import pytest
from on_chip import CHIPS, wrap

import npusim
from npusim import asc

# Each gives an exact result or rounds once, so NumPy in the same type is the reference to the bit.
STEPS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum,
    "abs": np.abs, "relu": lambda x: np.maximum(x, 0), "adds": lambda x: x + 0.375, "muls": lambda x: x * 0.375,
}  # fmt: skip
SLOTS = 4  # the two inputs, and two temporaries


@asc.jit
def chain(x, y, z, length: int, tile: int, buffers: asc.ConstExpr[int], steps):
    """Work on views of one buffer that lie back to back. A tail is computed exactly, and copied in whole blocks."""
    pipe, inward, outward = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(inward, buffers, SLOTS * tile * x.dtype.sizeof())
    pipe.init_buffer(outward, buffers, tile * x.dtype.sizeof())
    for start in range(asc.get_block_idx() * tile, length, asc.get_block_num() * tile):
        count = min(tile, length - start)
        copied, loaded = asc.ceildiv(count, 16) * 16, inward.alloc_tensor(x.dtype)
        asc.data_copy(loaded, wrap(x + start), copied)
        asc.data_copy(loaded[tile:], wrap(y + start), copied)
        inward.enque(loaded)
        loaded, result = inward.deque(x.dtype), outward.alloc_tensor(x.dtype)
        for name, target, sources in steps:
            operands = [loaded[slot * tile :] for slot in (target, *sources)]
            getattr(asc, name)(*operands, *[0.375] * (name in ("adds", "muls")), count)
        asc.duplicate(result, 0, copied)
        asc.adds(result, loaded[steps[-1][1] * tile :], 0, count)
        outward.enque(result)
        inward.free_tensor(loaded)
        result = outward.deque(x.dtype)
        asc.data_copy(wrap(z + start), result, copied)
        outward.free_tensor(result)


def random_kernel(seed):
    """Return a random kernel's run, its result, and NumPy's."""
    pick, dtype = random.Random(seed), (np.float16, np.float32)[seed // 2 % 2]
    length, tile, steps = pick.randint(1, 20_000), 16 * pick.randint(4, 90), []
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, length + 15)).astype(dtype)
    values, z = {0: x[:length], 1: y[:length]}, np.zeros_like(x)
    for name in pick.choices(list(STEPS), k=pick.randint(1, 7)):
        target, sources = pick.randrange(SLOTS), pick.choices(list(values), k=getattr(STEPS[name], "nin", 1))
        values[target] = STEPS[name](*(values[slot] for slot in sources))
        steps.append((name, target, tuple(sources)))
    with npusim.Device(CHIPS[seed % 2]):
        run = chain[pick.randint(1, 50)](x, y, z, length, tile, pick.randint(1, 2), tuple(steps))
    return run, z[:length], values[target]


def random_workload(seed):
    pick = random.Random(seed)
    m, n, k = (int(2 ** pick.uniform(3, 11.5)) for _ in range(3))
    name, params = [
        ("matmul", {"m": m, "n": n, "k": k}), ("add", {"length": m * n, "bypass_l2": seed % 2 == 0}),
        ("matmul_relu", {"m": m, "n": n, "k": k}), ("softmax", {"rows": m, "columns": n}),
        ("transpose", {"shape": (m, n)}),
    ][seed % 5]  # fmt: skip
    hw = {"dram.bandwidth_gb_s": pick.choice([20, 200, 2000]), "launch.task_us": 0}
    return npusim.run(name, CHIPS[seed % 2], timing_only=True, hw=hw, **params)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_kernel_matches_numpy(seed):
    run, actual, expected = random_kernel(seed)
    np.testing.assert_array_equal(actual, expected)
    assert not run.findings


@pytest.fixture(scope="module", params=range(14))
def twice(request):
    seed = request.param
    return [random_workload(seed) if seed < 10 else random_kernel(seed)[0] for _ in range(2)]


def test_no_run_beats_its_roofline(twice):
    run = twice[0]
    assert max(run.summary()["share_of_peak"].values()) <= 1
    assert 0 < run.utilization.to_numpy().max() <= 1
    # From the problem alone: cold inputs come from DRAM, and a cube does 16^3 products in a cycle.
    m, n, k = (run.params.get(name, 0) for name in "mnk")
    input_bytes = 2 * (m * k + k * n + run.params.get("rows", 0) * run.params.get("columns", 0))
    input_bytes += 4 * run.params.get("length", 0)
    assert run.time_us * 1e3 >= input_bytes / run.chip.dram.bandwidth_gb_s
    assert run.cycles >= m * n * k / 16**3 / run.chip.cube_cores


def test_stalls_and_the_critical_path_add_up(twice):
    run = twice[0]
    why = run.explain(what_if=False)
    assert (why.stalls.to_numpy() >= -1e-6).all()
    np.testing.assert_allclose(why.stalls.sum(axis=1), run.cycles, atol=1)
    assert (why.critical_path.cycles * why.critical_path.repeats).sum() == pytest.approx(run.cycles, abs=1)


def test_a_run_repeats_exactly(twice):
    first, second = twice
    assert first.summary() == second.summary()
    assert first.timeline.equals(second.timeline)
