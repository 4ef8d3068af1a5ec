import functools
import random

import numpy as np
import pytest
from on_chip import CHIPS, FREE_QUEUES, assert_same, both_chips, failure, sample

import npusim
from npusim import dsl, tik
from npusim.tik import scope_cbuf, scope_cbuf_out, scope_gm, scope_ubuf


def tik_add(length, cores, tile, threads):
    t = tik.Tik()
    x, y, z = (t.Tensor("float16", (length,), scope_gm, name) for name in "xyz")
    with (
        t.for_range(0, cores, block_num=cores) as core,
        t.for_range(0, length // cores // tile, thread_num=threads) as i,
    ):
        a, b, c = (t.Tensor("float16", (tile,), scope_ubuf, name) for name in "abc")
        start = core * (length // cores) + i * tile
        t.data_move(a, x[start], 0, 1, tile // 16, 0, 0)
        t.data_move(b, y[start], 0, 1, tile // 16, 0, 0)
        t.vec_add(128, c, a, b, tile // 128, 8, 8, 8)
        t.data_move(z[start], c, 0, 1, tile // 16, 0, 0)
    return t.BuildCCE("add", [x, y], [z])


@both_chips
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("length", "tile"), [(2**17, 1024), (2**19, 8192), (2**24, 4096)])
def test_the_same_tiling_takes_the_same_time_as_in_asc_but_for_the_queues(length, tile, threads, chip):
    timing_only = length > 2**20
    x, y, z = (npusim.placeholder(length) if timing_only else sample(length, "float16", seed=s) for s in range(3))
    with npusim.Device(chip, timing_only=timing_only, hw=FREE_QUEUES):
        run = tik_add(length, 8, tile, threads)(x, y, z)
    in_asc = npusim.run(
        "add", chip, length=length, cores=8, tile=tile, buffers=threads, timing_only=True, hw=FREE_QUEUES
    )
    assert run.time_us == pytest.approx(in_asc.time_us, rel=0.05)
    assert timing_only or (z == x + y).all()


@both_chips
@pytest.mark.parametrize(("length", "tile_num"), [(2**14, 8), (2**20, 16)])
def test_sinh_takes_the_same_time_as_in_asc_but_for_the_queues(length, tile_num, chip):
    t, steps = tik.Tik(), 2 * tile_num
    tile, (x, y) = length // 8 // steps, (t.Tensor("float16", (8, steps, length // 8 // steps), scope_gm) for _ in "xy")
    with t.for_range(0, 8, block_num=8) as core, t.for_range(0, steps, thread_num=2) as i:
        (a, b), repeats = (t.Tensor("float16", (tile,), scope_ubuf) for _ in "ab"), tile // 128
        t.data_move(a, x[core, i, :], 0, 1, tile // 16, 0, 0)
        t.vec_muls(128, b, a, -1, repeats, 8, 8)
        t.vec_exp(128, b, b, repeats, 8, 8)
        t.vec_exp(128, a, a, repeats, 8, 8)
        t.vec_sub(128, b, a, b, repeats, 8, 8, 8)
        t.vec_muls(128, b, b, 0.5, repeats, 8, 8)
        t.data_move(y[core, i, :], b, 0, 1, tile // 16, 0, 0)
    in_asc = npusim.run("sinh", chip, length=length, tile_num=tile_num, hw=FREE_QUEUES)
    result = np.zeros(length, np.float16)
    with npusim.Device(chip, hw=FREE_QUEUES):
        run = t.BuildCCE("sinh", [x], [y])(in_asc.arrays["x"], result)
    assert run.time_us == pytest.approx(in_asc.time_us, rel=0.05)
    assert (result == in_asc.arrays["y"]).all()


def test_only_the_flags_that_are_needed_are_inserted():
    """Each of the four tiles is handed from MTE2 to the vector unit to MTE3, and back."""
    names = tik_add(512, 1, 128, 2)(*np.zeros((3, 512), np.float16)).timeline.name.value_counts()
    assert (names["auto_set_flag"], names["auto_wait_flag"], names.get("auto_barrier", 0)) == (16, 16, 0)


def computed(body, *arrays, chip="910b"):
    """Call `body` with the Tik and a UB tensor for each array, and return what the tensors hold afterwards."""
    t = tik.Tik()
    inputs, outputs = (
        [t.Tensor(a.dtype.name, a.shape, scope_gm, f"{side}{n}") for n, a in enumerate(arrays)] for side in "io"
    )
    local = [t.Tensor(a.dtype.name, a.shape, scope_ubuf) for a in arrays]
    for to, source, array in zip(local, inputs, arrays):
        t.data_move(to, source, 0, 1, array.nbytes // 32, 0, 0)
    body(t, *local)
    for to, source, array in zip(outputs, local, arrays):
        t.data_move(to, source, 0, 1, array.nbytes // 32, 0, 0)
    t.BuildCCE("body", inputs, outputs)
    with npusim.Device(chip):
        return t.tikdb.start_debug({f"i{n}": array for n, array in enumerate(arrays)})


@both_chips
def test_vector_instructions(chip):
    def body(t, x, y, out, bits, whole):
        t.vec_sub(64, out[0, :], x, y, 2, 8, 8, 0)
        t.vmuls(
            mask=[0, 5],
            dst=out[1, 0],
            src=x,
            scalar=3,
            repeat_times=2,
            dst_blk_stride=1,
            src_blk_stride=1,
            dst_rep_stride=8,
            src_rep_stride=8,
        )
        t.vec_dup(64, out[2, 0], 1, 2, 8)
        t.vec_axpy(64, out[2, 0], x, 2, 2, 8, 8)
        t.vec_cmpv_gt(bits, x, y, 2, 8, 8)
        t.vec_sel(64, 2, out[3, 0], bits, x, y, 2, 8, 8, 8)
        t.vec_conv(64, "away-zero", whole, x, 2, 8, 8)
        t.vcadd(64, out[4, 0], x, 2, 1, 1, 8)
        t.vec_reduce_max(64, out[5, 0], x, y, 2, 8)

    x, y = (np.round(sample(128, "float32", seed=seed) * 2) / 2 for seed in range(2))
    blanks = np.zeros((6, 128), np.float32), np.zeros(4, np.uint64), np.zeros(128, np.int32)
    _, _, out, _, whole = computed(body, x, y, *blanks, chip=chip)
    masked = np.where(np.isin(np.arange(128) % 64, (0, 2)), 3 * x, 0)
    assert_same(out[:4], [x - np.tile(y[:64], 2), masked, 2 * x + 1, np.maximum(x, y)])
    assert_same([*out[4, :2], out[5, 0]], [x[:64].sum(), x[64:].sum(), x.max()])
    assert_same(whole, np.trunc(x + np.sign(x) / 2))


def test_transposes():
    def body(t, x, by_matrix, by_rows):
        t.vec_trans(by_matrix, x, 2, 1, 1)
        t.vec_trans_scatter(False, False, *([v[0, row, 0] for row in range(16)] for v in (by_rows, x)), 2, 16, 16)

    x = sample((2, 16, 16), "float16")
    assert_same(computed(body, x, x, x)[1:], [x.swapaxes(1, 2)] * 2)


def test_scalars_and_branches():
    def body(t, x, out):
        total, value = t.Scalar("int32", init_value=0), t.Scalar("int32")
        twice = total * 2  # worked out where it is used
        with t.for_range(2, 8) as i:
            value.set_as(x[i])
            with t.if_scope(tik.all(value > 0, value % 2 == 0)):
                total.set_as(total + value // 2)
            with t.elif_scope(tik.any(value == -1, tik.negate(value))):
                total.set_as(total + 100)
            with t.else_scope(), t.if_scope(i > 2):
                t.scalar_min(total, total, 1000)
                total.set_as(-total)
            out[i].set_as(twice)
        out[0] = x[7]
        t.scalar_conv("ceil", value, t.Scalar("float32", init_value=2.25))
        out[1] = value

    x = np.int32([0, 0, 3, 8, -1, 5, 0, 6])
    assert computed(body, x, x)[1].tolist() == [6, 3, 0, 8, 208, -208, -8, -2]


@both_chips
def test_dynamic_sizes_and_rows_that_overwrite_the_surplus_of_the_last(chip):
    t = tik.Tik()
    rows, cores = t.InputScalar("int32", "rows"), t.InputScalar("int32", "cores")
    x, y = t.Tensor("float32", (cores, rows, 8), scope_gm, "x"), t.Tensor("float32", (cores, 64), scope_gm, "y")
    with t.for_range(0, cores, block_num=cores) as core, t.for_range(0, rows, thread_num=2) as row:
        ub = t.Tensor("float32", (8,), scope_ubuf)
        t.data_move(ub, x[core, row, :], 0, 1, 1, 0, 0)
        t.data_move(y[core, row * 5], ub, 0, 1, 1, 0, 0)
    kernel = t.BuildCCE("pack", [x, rows, cores], [y])
    for shape in [(3, 7, 8), (2, 10, 8)]:
        data, packed = sample(shape, "float32"), np.zeros((shape[0], 64), np.float32)
        with npusim.Device(chip):
            kernel(data, shape[1], shape[0], packed)
        assert_same(packed[:, : 5 * shape[1]], data[..., :5].reshape(shape[0], -1))


@both_chips
def test_workspaces_constants_a_barrier_and_atomics(chip):
    t = tik.Tik()
    table = t.Tensor("float32", (4, 8), scope_gm, init_value=list(range(32)))
    shared, marks = (t.Tensor(dtype, (4, 8), scope_gm, is_workspace=True) for dtype in ("float32", "int32"))
    total = t.Tensor("float32", (8,), scope_gm, "total", is_atomic_add=True)
    with t.for_range(0, 4, block_num=4) as core:
        ub = t.Tensor("float32", (8,), scope_ubuf)
        t.data_move(ub, table[core, :], 0, 1, 1, 0, 0)
        t.data_move(shared[core, :], ub, 0, 1, 1, 0, 0)
        t.block_barrier(marks)
        t.data_move(ub, shared[3 - core, :], 0, 1, 1, 0, 0)
        t.vec_muls(8, ub, ub, core, 1, 1, 1)
        t.set_atomic_add("float32")
        t.data_move(total, ub, 0, 1, 1, 0, 0)
        t.set_atomic_add(0)
    result = np.ones(8, np.float32)
    with npusim.Device(chip):
        t.BuildCCE("sum", [], [total])(result)
    assert_same(result, [3, 2, 1, 0] @ np.arange(32).reshape(4, 8))


def staged(t, array, name):
    gm, l1 = (t.Tensor(array.dtype.name, array.shape, scope, name) for scope in (scope_gm, scope_cbuf))
    t.data_move(l1, gm, 0, 1, array.nbytes // 32, 0, 0)
    return gm, l1


@both_chips
@pytest.mark.parametrize(
    ("dtype", "m", "k", "n"),
    [("float16", 30, 40, 160), ("int8", 1, 700, 100), ("float16", 1040, 32, 16), ("float16", 16, 32, 1100)],
)
def test_matmul(dtype, m, k, n, chip):
    c0, result = (16, "float32") if dtype == "float16" else (32, "int32")
    k1, m16, n16 = -(-k // c0), -(-m // 16) * 16, -(-n // 16) * 16
    a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, k1 * c0)) for rows in (m16, n16))
    left, right = (v.reshape(-1, k1, c0).swapaxes(0, 1).astype(dtype, order="C") for v in (a, b))
    t = tik.Tik()
    (a_gm, a_l1), (b_gm, b_l1) = staged(t, left, "a"), staged(t, right, "b")
    c, out = t.Tensor(result, (n16 // 16, m16, 16), scope_cbuf_out), t.Tensor(result, (n16 // 16, m, 16), scope_gm)
    with t.for_range(0, 2) as i:
        t.matmul(c, a_l1, b_l1, m, k, n, init_l1out=i == 0)
    t.fixpipe(out, c, n16 // 16, 2 * m, 0, 0, {"relu": True})
    with npusim.Device(chip):
        (product,) = t.BuildCCE("matmul", [a_gm, b_gm], [out]).start_debug({"a": left, "b": right})
    assert_same(product.swapaxes(0, 1).reshape(m, n16)[:, :n], (2 * a[:m, :k] @ b[:n, :k].T).clip(0))


@both_chips
def test_conv2d(chip):
    image, weights = sample((2, 9, 10, 16), "float16").round(), sample((2, 3, 3, 32, 16), "float16", seed=1).round()
    bias = np.arange(32, dtype=np.float32) * (chip == "910b")
    t = tik.Tik()
    (image_gm, image_l1), (weights_gm, weights_l1), (bias_gm, bias_l1) = map(
        staged, [t] * 3, (image, weights, bias), "xwb"
    )
    c, out = t.Tensor("float32", (2, 64, 16), scope_cbuf_out), t.Tensor("float16", (2, 50, 16), scope_gm)
    t.conv2d(
        c,
        image_l1,
        weights_l1,
        image.shape,
        weights.shape,
        [2, 1],
        [1, 1, 1, 1],
        [1, 1],
        bias=bias_l1 if bias.any() else None,
    )
    t.fixpipe(out, c, 2, 100, 0, 0, {"quantize_params": {"mode": "fp322fp16", "mode_param": None}, "bias": None})
    with npusim.Device(chip):
        (result,) = t.BuildCCE("conv", [image_gm, weights_gm, bias_gm], [out]).start_debug(
            {"x": image, "w": weights, "b": bias}
        )
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2]
    assert_same(result.swapaxes(0, 1).reshape(5, 10, 32), np.einsum("ayxcij,aijoc->yxo", windows, weights) + bias)


def random_program(t, choose, tensors, state, depth, jumps):
    """Record random moves, sums and scalar accesses, and return a function that does the same to `state`.

    That function returns the name of the jump that ended it, if one did.
    """
    actions = []
    for _ in range(choose.randint(2, 4)):
        kind, (to, source) = (
            choose.choice(["in", "out", "add", "add", "element"] + ["loop", "if"] * (depth < 2) + ["jump"] * jumps),
            choose.choices("abc", k=2),
        )
        here, there = (slice(start, start + 64) for start in (choose.choice([0, 64]), choose.choice([0, 64])))
        to, source = {"in": (to, "g"), "out": ("g", source)}.get(kind, (to, source))
        if kind in ("in", "out"):
            t.data_move(tensors[to][here], tensors[source][there], 0, 1, 8, 0, 0)
            actions.append(lambda to=to, source=source, h=here, th=there: np.copyto(state[to][h], state[source][th]))
        elif kind == "add":
            t.vec_adds(64, tensors[to][here], tensors[source][there], 1, 1, 8, 8)
            actions.append(lambda to=to, source=source, h=here, th=there: np.add(state[source][th], 1, state[to][h]))
        elif kind == "element":
            tensors[to][3] = tensors[source][70]
            actions.append(lambda to=to, source=source: state[to].put(3, state[source][70]))
        elif kind == "loop":
            trips = choose.randint(0, 9)
            with t.for_range(0, trips, thread_num=choose.randint(1, 2)):
                own = t.Tensor("int32", (8,), scope_ubuf)
                t.data_move(own, tensors[source], 0, 1, 1, 0, 0)
                body = random_program(t, choose, tensors, state, depth + 1, jumps)
                t.data_move(tensors[to][8], own, 0, 1, 1, 0, 0)
            actions.append(functools.partial(python_loop, trips, body, state[to], state[source]))
        elif kind == "jump":
            call = choose.choice(["tik_return"] + ["tik_break", "tik_continue"] * 3 * bool(t.script.loops))
            with t.if_scope(tensors[source][1] % 3 == 0):
                getattr(t, call)()
            actions.append(lambda source=source, call=call: state[source][1] % 3 == 0 and call)
        else:
            with t.if_scope(t.Scalar("int32", init_value=tensors[source][5]) % 2):
                body = random_program(t, choose, tensors, state, depth + 1, jumps)
            actions.append(lambda source=source, body=body: state[source][5] % 2 and body())
    return lambda: next((jump for action in actions if isinstance(jump := action(), str)), None)


def python_loop(trips, body, to, source):
    for _ in range(trips):
        own, jump = source[:8].copy(), body()
        if jump == "tik_return":
            return jump
        if jump == "tik_break":
            break
        if jump != "tik_continue":
            to[8:16] = own


@pytest.mark.filterwarnings("ignore:.*thread_num to 1")
@pytest.mark.parametrize(("seed", "jumps"), [(seed, 0 if seed < 20 else 2) for seed in range(80)])
def test_random_programs_are_free_of_races(seed, jumps):
    t, start = tik.Tik(), np.random.default_rng(seed).integers(0, 1000, 128, np.int32)
    tensors = {name: t.Tensor("int32", (128,), scope_gm if name == "g" else scope_ubuf) for name in "abcg"}
    state, result = {name: start.copy() for name in "abcg"}, start.copy()
    for name in "abc":
        t.data_move(tensors[name], tensors["g"], 0, 1, 16, 0, 0)
    if not random_program(t, random.Random(seed), tensors, state, 0, jumps)():
        state["g"][:64] = state["a"][:64]
    t.data_move(tensors["g"], tensors["a"], 0, 1, 8, 0, 0)
    with npusim.Device(CHIPS[seed % 2]):
        assert t.BuildCCE("random", [], [tensors["g"]])(result).findings == []
    assert_same(result, state["g"])


def overflows(t, x):
    with t.for_range(0, 4, thread_num=2):
        t.Tensor("float16", (50_000,), scope_ubuf)  # here


def misaligns(t, x):
    t.data_move(t.Tensor("float16", (64,), scope_ubuf)[3], x, 0, 1, 1, 0, 0)  # here


def reads_too_far(t, x):
    with t.for_range(0, 5) as i:
        t.data_move(t.Tensor("float16", (16,), scope_ubuf), x[i * 16], 0, 1, 1, 0, 0)  # here


def branches_in_python(t, x):
    with t.for_range(0, 5) as i:
        if i > 2:  # here
            pass


def outlives_its_scope(t, x):
    with t.new_stmt_scope():
        ub = t.Tensor("float16", (16,), scope_ubuf, "ub")
    t.data_move(ub, x, 0, 1, 1, 0, 0)  # here


def forgets_a_stride(t, x):
    t.vec_exp(128, x, x, 1, 8)  # here


def has_a_stray_else(t, x):
    with t.else_scope():  # here
        pass


def mistypes(t, x):
    t.datamove()  # here


def turns_barriers_off(t, x):
    ub = t.Tensor("float16", (128,), scope_ubuf)
    with t.new_stmt_scope(disable_sync=True):
        t.vec_dup(128, ub, 1, 1, 8)
        t.vec_exp(128, ub, ub, 1, 8, 8)  # here


def uses_both_kinds_of_core(t, x):
    t.data_move(t.Tensor("float16", (16,), scope_ubuf), x, 0, 1, 1, 0, 0)
    t.data_move(t.Tensor("float16", (16,), scope_cbuf), x, 0, 1, 1, 0, 0)  # here


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (overflows, "capacity", "200000 bytes needed, 196608 available"),
        (misaligns, "alignment", "multiple of 32"),
        (reads_too_far, "out_of_bounds", "'x'"),
        (branches_in_python, "unsupported", "if_scope"),
        (outlives_its_scope, "unsupported", "'ub' does not exist here"),
        (forgets_a_stride, "unsupported", "src_rep_stride"),
        (has_a_stray_else, "unsupported", "straight after"),
        (mistypes, "unsupported", "did you mean 'data_move'"),
        (turns_barriers_off, "race", ""),
        (uses_both_kinds_of_core, "unsupported", "different cores"),
    ],
)
def test_a_mistake_is_found_at_its_line(body, kind, words):
    def build_and_run():
        t = tik.Tik()
        x = t.Tensor("float16", (64,), scope_gm, "x")
        body(t, x)
        t.BuildCCE("bad", [x], [])(np.zeros(64, np.float16))

    finding = failure(build_and_run)
    assert (finding.kind, words in finding.message) == (kind, True), finding
    assert any(line.text.endswith("# here") for line in finding.lines), finding


def test_arguments_are_checked():
    kernel, x = tik_add(128, 1, 128, 1), np.zeros(128, np.float16)
    with pytest.raises(npusim.InputError, match=r"takes 3 arguments \(x, y, z\), but got 2"):
        kernel(x, x)
    with pytest.raises(npusim.InputError, match="'y' is declared as float16, but the array is float32"):
        kernel(x, x.astype(np.float32), x)


def test_a_tensor_of_the_dsl_is_refused():
    t = tik.Tik()
    ub, x = t.Tensor("float16", (128,), scope_ubuf), dsl.placeholder((128,), "float16")
    for mix in (lambda: t.vec_abs(128, ub, x, 1, 8, 8), lambda: t.BuildCCE("mixed", [x], [])):
        assert "cannot mix the DSL and TIK" in failure(mix).message
