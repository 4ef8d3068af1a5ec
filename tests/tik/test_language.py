"""TIK's jumps, scalar types, arrays, call stacks, calls into asc.adv, and what it refuses."""

import operator
import random
import re

import numpy as np
import pytest
from on_chip import both_chips, failure, sample

import npusim
from npusim import asc, tik
from npusim.tik import scope_gm, scope_ubuf


def results(body, dtype, count, chip="910b"):
    """Call `body` with the Tik and a UB tensor, and return what the tensor holds afterwards."""
    t = tik.Tik()
    out, ub = (t.Tensor(dtype, (count,), scope) for scope in (scope_gm, scope_ubuf))
    body(t, ub)
    t.data_move(out, ub, 0, 1, count * np.dtype(dtype).itemsize // 32, 0, 0)
    with npusim.Device(chip):
        return t.BuildCCE("body", [], [out]).start_debug({})[0]


def copy_rows(threads, jump):
    t = tik.Tik()
    x, y = (t.Tensor("float32", (4, 6, 1024), scope_gm) for _ in "xy")
    with t.for_range(0, 4, block_num=4) as core, t.for_range(0, 6, thread_num=threads) as row:
        ub = t.Tensor("float32", (1024,), scope_ubuf)
        t.data_move(ub, x[core, row, :], 0, 1, 128, 0, 0)
        with t.if_scope(row == core):
            getattr(t, jump)()
        t.data_move(y[core, row, :], ub, 0, 1, 128, 0, 0)
    copied = np.zeros((4, 6, 1024), np.float32)
    run = t.BuildCCE("rows", [x], [y])(np.ones_like(copied), copied)
    assert run.findings == []
    return run.time_us, copied[..., 0]


@pytest.mark.parametrize(("jump", "kept"), [("tik_break", operator.lt), ("tik_continue", operator.ne)])
def test_a_loop_with_a_jump_has_one_thread(jump, kept):
    with pytest.warns(UserWarning, match="thread_num to 1"):
        time_us, copied = copy_rows(2, jump)
    assert (copied == kept(np.arange(6), np.arange(4)[:, None])).all()
    assert time_us == copy_rows(1, jump)[0]


def test_a_return_ends_only_its_own_block_and_keeps_the_threads():
    time_us, copied = copy_rows(2, "tik_return")
    assert (copied == (np.arange(6) < np.arange(4)[:, None])).all()
    assert time_us < copy_rows(1, "tik_return")[0]


def test_jumps_without_a_condition_leave_only_the_innermost_loop():
    def body(t, out):
        count = t.Scalar("int64", init_value=0)
        with t.for_range(0, 4) as i:
            with t.for_range(0, 9):
                count.set_as(count + 1)
                t.tik_break()
                count.set_as(100)
            out[i] = count
            t.tik_continue()
            out[i] = -1

    assert results(body, "int64", 4).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(5))
def test_an_array_at_run_time_indices(seed):
    choose = random.Random(seed)
    expected = [choose.randrange(100) for _ in range(16)]

    def body(t, out):
        array = t.ScalarArray("int32", 16, init_value=list(expected))
        for _ in range(4):
            stride, fixed = choose.randrange(1, 16), choose.randrange(16)
            with t.for_range(0, 20) as i, t.if_scope(array[i % 16] % 3 != 0):
                array[i * stride % 16] = array[array[fixed] % 16] + i
            for i in range(20):
                if expected[i % 16] % 3 != 0:
                    expected[i * stride % 16] = expected[expected[fixed] % 16] + i
        for place, element in enumerate(array):
            out[place] = element

    assert results(body, "int32", 16).tolist() == expected


@pytest.mark.parametrize("dtype", ["uint32", "int64", "uint64"])
@pytest.mark.parametrize("declare", [lambda t, d, v: t.Scalar(d, init_value=v), lambda t, d, v: tik.Expr(v).astype(d)])
def test_wide_and_unsigned_scalars(dtype, declare):
    limits, choose, expected = np.iinfo(dtype), random.Random(dtype), []
    names = ["add", "sub", "mul", "floordiv", "mod", "xor", "lt", "ge"] * 4

    def body(t, out):
        for place, function in enumerate(getattr(operator, name) for name in names):
            a, b = (choose.randint(1, choose.choice([2**30, limits.max])) for _ in "ab")
            out[place] = function(declare(t, dtype, a), declare(t, dtype, b))
            expected.append((function(a, b) - limits.min) % 2**limits.bits + limits.min)

    assert results(body, dtype, len(names)).tolist() == expected


def test_scalar_calls_keep_wide_values():
    def body(t, out):
        value = t.Scalar("uint64", init_value=5)
        t.scalar_abs(value, value)
        out[0] = value
        t.scalar_sqrt(value, t.Scalar("int64", init_value=(2**25 + 1) ** 2))
        out[1] = value
        out[2] = out[3] = 0

    assert results(body, "uint64", 4).tolist() == [5, 2**25 + 1, 0, 0]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_a_loop_index_has_the_loops_type(dtype):
    def body(t, out):
        with t.for_range(0, 4, dtype=dtype) as i:
            out[i] = (i - 1) * 2**30 // 2

    assert (results(body, "int64", 4) == ((np.arange(4, dtype=dtype) - 1) * 2**30 // 2).astype(np.int64)).all()


def test_sizes_on_the_host_are_worked_out_in_the_inputs_type():
    t = tik.Tik()
    n = t.InputScalar("int64", "n")
    out = t.Tensor("int32", (n * n // 2**37,), scope_gm)
    assert t.BuildCCE("size", [n], [out]).start_debug({"n": 2**20})[0].shape == (8,)


def test_a_line_names_its_callers_as_far_as_the_function_that_made_the_tik():
    def load(t, x):
        t.data_move(t.Tensor("float16", (64,), scope_ubuf)[3], x, 0, 1, 1, 0, 0)

    def step(t, x):
        with t.for_range(0, 2):
            load(t, x)

    def build_and_run():
        t = tik.Tik()
        x = t.Tensor("float16", (64,), scope_gm)
        step(t, x)
        t.BuildCCE("bad", [x], [])(np.zeros(64, np.float16))

    (line,) = failure(build_and_run).lines
    assert [caller.text for caller in line.callers] == ["load(t, x)", "step(t, x)"]


def softmax_of_tanh(x, spare_bytes=None):
    t = tik.Tik()
    source, out = (t.Tensor("float32", x.shape, scope_gm) for _ in "xy")
    if spare_bytes is not None:
        t.Tensor("uint8", (tik.Dprofile().get_unified_buffer_size() - 4 * x[0].nbytes - spare_bytes,), scope_ubuf)
    with t.for_range(0, len(x), thread_num=2) as i:
        a, b = (t.Tensor("float32", x.shape[1:], scope_ubuf) for _ in "ab")
        t.data_move(a, source[i, :, :], 0, 1, a.size // 8, 0, 0)
        t.call_adv(asc.adv.tanh, b, a)
        sums, maxima = (t.Tensor("float32", (x.shape[1], 8), scope_ubuf) for _ in "sm")
        t.call_adv(asc.adv.softmax, a, sums, maxima, b, tiling=None)
        t.data_move(out[i, :, :], a, 0, 1, a.size // 8, 0, 0)
    y = np.zeros_like(x)
    assert t.BuildCCE("adv", [source], [out])(x, y).findings == []
    return y


@both_chips
def test_the_high_level_api(chip):
    x = sample((5, 8, 200), "float32")
    with npusim.Device(chip):
        y = softmax_of_tanh(x)
    weights = np.exp(np.tanh(x))
    np.testing.assert_allclose(y, weights / weights.sum(-1, keepdims=True), rtol=1e-4)


def test_the_high_level_api_never_takes_a_tensors_memory_as_scratch():
    finding = failure(lambda: softmax_of_tanh(sample((2, 8, 200), "float32"), spare_bytes=1024))
    assert (finding.kind, "call_adv" in finding.lines[0].text) == ("capacity", True)


def in_loop(t, body=lambda: None, end=2, **options):
    with t.for_range(0, end, **options):
        body()


def quantize(t, gm, **params):
    t.fixpipe(gm, t.Tensor("float32", (256,), tik.scope_cc), 1, 2, 0, 0, {"quantize_params": params})


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t, gm, ub: t.vec_div, r"write vdiv\(mask, dst, src0, src1, repeat_times, dst_blk_stride"),
        (lambda t, gm, ub: t.vec_mins, r"write vmins\(mask, dst, src, scalar"),
        (lambda t, gm, ub: t.tik_break(), "inside a for_range"),
        (lambda t, gm, ub: in_loop(t, t.tik_continue, block_num=2), "without block_num"),
        (lambda t, gm, ub: in_loop(t, thread_type="partial"), "thread_type"),
        (lambda t, gm, ub: in_loop(t, for_type="unroll"), "for_type"),
        (lambda t, gm, ub: in_loop(t, thread_num=5), "from 1 to 4"),
        (lambda t, gm, ub: in_loop(t, dtype="float32"), "integer type"),
        (lambda t, gm, ub: in_loop(t, end=2**31), "endt <= 2147483647"),
        (lambda t, gm, ub: in_loop(t, lambda: t.block_barrier(gm), end=8, block_num=8), "32 bytes"),
        (lambda t, gm, ub: t.data_move(ub, gm, 16, 1, 1, 0, 0), "sid"),
        (lambda t, gm, ub: t.Tensor("int32", (8,), scope_ubuf, "u", True), "enable_buffer_reuse"),
        (lambda t, gm, ub: t.Scalar().set_as(1, src_offset=1), "src_offset"),
        (lambda t, gm, ub: t.ScalarArray()[0.5], "integer"),
        (lambda t, gm, ub: t.BuildCCE("k", [], [], config={"tbe_debug_level": 2}), "tbe_debug_level=2"),
        (lambda t, gm, ub: t.BuildCCE("k", [], [t.Tensor("int32", (8,), scope_gm, init_value=0)]), "init_value"),
        (lambda t, gm, ub: quantize(t, gm, mode="fp322fp16", mode_param=2.0), "mode_param"),
        (lambda t, gm, ub: quantize(t, gm, mode="fp322fp16", offset=1), "'offset' is not simulated"),
        (lambda t, gm, ub: tik.Dprofile("v100", "mini"), "cannot choose the chip"),
        (lambda t, gm, ub: t.call_adv(asc.adv.tanh, ub, gm), "src in UB"),
        (lambda t, gm, ub: t.call_adv(asc.adv.tanh, ub.reshape((2, 32))[:, 0:16], ub[0:32]), "gaps between its rows"),
        (lambda t, gm, ub: t.call_adv(asc.adv.Matmul), "temp_buffer"),
    ],
)
def test_refusals(mistake, words):
    t = tik.Tik()
    gm, ub = (t.Tensor("float16", (64,), scope) for scope in (scope_gm, scope_ubuf))
    assert re.search(words, failure(lambda: mistake(t, gm, ub)).message)


@pytest.mark.parametrize("index", [4, -5])
@pytest.mark.parametrize("at_run_time", [False, True])
def test_an_index_outside_an_array_is_found(index, at_run_time):
    def body(t, out):
        out[0] = t.ScalarArray(length=4)[t.Scalar(init_value=index) if at_run_time else index]

    assert failure(lambda: results(body, "int64", 4)).kind == "out_of_bounds"
