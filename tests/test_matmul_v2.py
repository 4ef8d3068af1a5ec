"""MatMulV2's tiling rules, which replay and models follow on a 910B."""

import numpy as np
import pytest

from npusim import asc, placeholder
from npusim.ops.matmul import Nz, ScalarWork, matmul, tiling
from npusim.ops.matmul.problem import MatmulProblem, Room
from npusim.ops.vendor import VendorDevice


def launch(chip, m, n, k, dtype="bfloat16", bias=False, transpose_b=True):
    a, b = placeholder((m, k), dtype), placeholder((n, k) if transpose_b else (k, n), dtype)
    with VendorDevice(chip, timing_only=True) as device, device.record() as runs:
        matmul(a, b, placeholder(n, "float32") if bias else None, transpose_b=transpose_b)
    return runs[-1]


@pytest.mark.parametrize(
    ("chip", "sizes", "options", "blocks"),
    [  # from the profiles that reports/accuracy.md lists
        ("910b3", (84, 128, 2048), {}, 18),
        ("910b3", (84, 512, 2048), {}, 16),
        ("910b3", (84, 8, 4096), {}, 6),
        ("910b3", (84, 2048, 8), {}, 19),
        ("910b3", (8, 16160, 7168), {}, 16),
        ("910b3", (2, 18992, 4096), {}, 19),
        ("910b3", (4096, 16, 2048), {}, 16),
        ("910b3", (128, 538, 1152), {"bias": True}, 18),
        ("910b3", (32, 4096, 576), {"bias": True}, 20),
        ("910b3", (480, 576, 4608), {"bias": True}, 20),
        ("910b2", (32, 1000, 4096), {"dtype": "float32", "bias": True}, 21),
        ("910b2", (32, 9216, 4096), {"dtype": "float32", "transpose_b": False}, 24),
    ],
)
def test_the_block_count_is_the_profiles(chip, sizes, options, blocks):
    assert launch(chip, *sizes, **options).blocks == blocks


def test_a_resident_operand_is_read_once_by_each_core():
    run = launch("910b3", 16, 20 * 512, 2048)
    copies = [
        group.weight[group.rows_where(lambda op: op.name == "data_copy_nd2nz")].sum() for group in run.schedule.groups
    ]
    assert run.blocks == 20 and set(copies) == {1 + 2 * 2048 // 256}  # A, and 256 of K at a time for two tiles of B


@pytest.mark.parametrize(("m", "n", "k"), [(128, 2048, 4096), (512, 1024, 4096)])
def test_cores_that_start_at_different_places_along_k_sum_all_of_it(m, n, k):
    random = np.random.default_rng(0)
    a, b = (random.integers(-1, 2, (rows, k)).astype(np.float16) for rows in (m, n))
    problem = MatmulProblem(m, n, k, asc.float16, transpose_b=True, plain=True)
    with VendorDevice("910b2") as device:
        assert tiling.choose_tiling(device.chip, problem, 24, None, None, None, {}).staggered
        c = matmul(a, b, transpose_b=True)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))


def test_parts_of_k_on_one_core_are_added_up(monkeypatch):
    """The rule takes only products that are too large to compute here, so its tiling is given to a small one."""
    monkeypatch.setattr(
        tiling,
        "_vendor_tiling",
        lambda chip, p, cores: tiling._single_core_split(p, Room.of(chip, cores), ScalarWork()),
    )
    random = np.random.default_rng(0)
    a, b = (random.integers(-1, 2, (rows, 1536)).astype(np.float16) for rows in (600, 700))
    with VendorDevice("910b2") as device, device.record() as runs:
        c = matmul(a, b, transpose_b=True, cores=4)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))
    assert (runs[0].timeline.name == "fixpipe").sum() == 4 * 2 * 6 * 3 and not runs[0].findings


@pytest.mark.parametrize("seed", range(24))
def test_every_tiling_gives_the_product(seed):
    random = np.random.default_rng(seed)
    dtype = ("float16", "float16", "float32", "int8")[seed % 4]
    while np.prod(sizes := random.choice([1, 8, 16, 33, 100, 256, 300, 700, 1024, 2048, 6000], 3)) > 2**27:
        pass
    (m, n, k), (transpose_a, transpose_b, biased, nz) = sizes.tolist(), (random.random(4) < 0.4).tolist()
    batch = (3,) * (seed % 5 == 0 and m * n < 2**18)
    a, b = (random.integers(-2, 3, (*batch, *shape)).astype(dtype) for shape in ((m, k), (k, n)))
    bias = random.integers(-9, 9, n).astype("int32" if dtype == "int8" else "float32") * biased
    stored_a, stored_b = (x.swapaxes(-1, -2).copy() if flip else x for x, flip in ((a, transpose_a), (b, transpose_b)))
    with VendorDevice("910b3") as device, device.record() as runs:
        c = matmul(
            stored_a, Nz.pack(stored_b) if nz else stored_b, bias if biased else None, transpose_a=transpose_a,
            transpose_b=transpose_b, activation="relu6" if seed % 8 == 1 else None,
        )  # fmt: skip
    exact = a.astype(np.float32) @ b.astype(np.float32) + bias
    np.testing.assert_array_equal(c, (exact.clip(0, 6) if seed % 8 == 1 else exact).astype(c.dtype))
    assert not [finding for run in runs for finding in run.findings]
