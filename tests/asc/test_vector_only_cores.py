"""The cores of a 310P that have no cube."""

import numpy as np
import pytest
from launch_errors import only_finding
from on_chip import drain, wrap

import npusim
from npusim import asc, cpp
from npusim.isa.op import Pipe

BOTH_KINDS = asc.KernelType.MIX_VECTOR_CORE
LENGTH = 4096


@asc.jit(kernel_type=BOTH_KINDS)
def doubled(x, y, times: int):
    start, tile = asc.get_block_idx() * LENGTH, asc.LocalTensor(asc.half, asc.TPosition.VECCALC, 0, LENGTH)
    asc.data_copy(tile, wrap(x + start), LENGTH)
    drain()
    for _ in range(times):
        asc.muls(tile, tile, 2, LENGTH)
    drain()
    asc.data_copy(wrap(y + start), tile, LENGTH)


def timed(blocks, times=1, chip="310p3", **options):
    x, y = (npusim.placeholder(blocks * LENGTH) for _ in "xy")
    with npusim.Device(chip, timing_only=True, cache="warm"):
        return doubled[blocks](x, y, times, **options)


def kinds(run):
    found = [core.kind for group in run.schedule.groups for core in group.cores]
    return {kind: found.count(kind) for kind in found}


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize(("blocks", "on_ai_cores"), [(3, 3), (8, 8), (10, 8), (15, 8), (16, 9), (30, 16), (47, 26)])
def test_ai_cores_take_the_first_blocks_and_only_they_saturate(blocks, on_ai_cores, fold):
    x = np.arange(blocks * LENGTH).reshape(blocks, LENGTH).astype(np.float32).clip(0, 1000).astype(np.float16)
    x[:, 0], y = 60000, np.zeros_like(x)
    with npusim.Device("310p3", fold=fold):
        doubled[blocks](x, y, 1)
    np.testing.assert_array_equal(y[:, 1:], 2 * x[:, 1:])
    assert y[:, 0].tolist() == [65504] * on_ai_cores + [np.inf] * (blocks - on_ai_cores)


def test_only_a_kernel_that_asks_for_them_runs_on_them():
    assert kinds(timed(40)) == {"core": 8, "aiv": 7}
    assert kinds(timed(40, chip="310p1")) == {"core": 10, "aiv": 8}
    assert kinds(timed(40, kernel_type=asc.KernelType.AIV_ONLY)) == {"core": 8}
    assert kinds(timed(40, chip="910b3")) == {"aiv": 40}


def test_arithmetic_gains_by_the_number_of_cores():
    alone, both = timed(120, 1000, kernel_type=asc.KernelType.AIV_ONLY), timed(120, 1000)
    assert alone.time_us / both.time_us == pytest.approx(15 / 8, rel=0.03)
    assert both.summary()["share_of_peak"]["vector"] == pytest.approx(alone.summary()["share_of_peak"]["vector"], 0.03)


def test_their_port_to_global_memory_is_narrower():
    copying = {group.cores[0].kind: group.busy_cycles[Pipe.MTE2] for group in timed(9).schedule.groups}
    assert copying["aiv"] > copying["core"]


def test_the_views_name_both_kinds(tmp_path):
    run = timed(10)
    assert run.explain().cores.loc[["core", "aiv"], ["used", "available"]].values.tolist() == [[8, 8], [2, 7]]
    assert {"core0", "aiv8", "aiv9"} <= set(run.timeline.core)
    run.export(tmp_path / "out")
    assert npusim.Run.load(tmp_path / "out").cycles == run.cycles


@asc.jit(kernel_type=BOTH_KINDS)
def into_l1(x):
    asc.data_copy(asc.LocalTensor(asc.half, asc.TPosition.A1, 0, 16), wrap(x), 16)


@asc.jit(kernel_type=BOTH_KINDS)
def meeting(counts):
    asc.sync_all(wrap(counts), asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 0, 128))


@pytest.mark.parametrize(
    ("kernel", "dtype", "words"), [(into_l1, "float16", "use only UB"), (meeting, "int32", "at most 8 blocks")]
)
def test_they_have_no_l1_and_meet_no_other_core(kernel, dtype, words):
    with npusim.Device("310p3"):
        kernel[8](np.zeros(128, dtype))
        assert words in only_finding(lambda: kernel[9](np.zeros(128, dtype))).message


def test_a_cpp_kernel_asks_with_its_task_type(tmp_path):
    (tmp_path / "numbered.cpp").write_text("""
        #include "kernel_operator.h"
        extern "C" __global__ __aicore__ void numbered(__gm__ int* out) {
            KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_VECTOR_CORE);
            out[16 * AscendC::GetBlockIdx()] = AscendC::GetBlockNum() - AscendC::GetBlockIdx();
        }""")
    out = np.zeros((15, 16), np.int32)
    with npusim.Device("310p3"):
        run = cpp.load(tmp_path / "numbered.cpp").numbered[15](out)
    assert (kinds(run), out[:, 0].tolist()) == ({"core": 8, "aiv": 7}, list(range(15, 0, -1)))
