"""The Matmul API's templates, layouts and batches against NumPy, and its traffic against counts on paper."""

import numpy as np
import pytest
from small_matmuls import GM, ND, NZ, RANDOM, bytes_into_l1, launch, registered, small, tiling_of

import npusim
from npusim import asc
from npusim.adv import MatmulType
from npusim.asc import LayoutMode
from npusim.ops.matmul import Nz
from npusim.ops.stages import global_tensor as tensor
from npusim.ops.strided import signal


def check_random_product(seed):
    random = np.random.default_rng(seed)
    chip, cube_only = [("910b3", True), ("910b3", False), ("310p3", False)][seed % 3]
    dtype, sums = [(np.float16, np.float32), (np.int8, np.int32), (np.float32, np.float32)][
        random.integers(2 + (seed % 3 < 2))
    ]
    mdl, flip_a, flip_b, nz_b, biased, by_tiles, unit_flag, reorders = map(bool, random.integers(2, size=8))
    m, n, k = (
        int(size) * (32 if chip == "310p3" or nz_b else 1)
        for size in random.integers(1, 5 if chip == "310p3" or nz_b else 130, 3)
    )
    steps = dict(zip(("step_m", "step_n", "step_k_a", "step_k_b"), random.choice([1, 2, 4], 4).tolist()))
    depths = {
        f"depth_{side}1": int(
            random.integers(1, 3) * steps[f"step_{axis}"] * steps[f"step_k_{side}"] if mdl else random.integers(1, 10)
        )
        for axis, side in ("ma", "nb")
    }
    tiling = tiling_of(
        m, n, k, iterate_order=int(random.integers(2)), db_l0c=int(random.integers(1, 3)), **steps, **depths
    )
    config = asc.adv.MatmulConfig(do_multi_data_load=mdl, en_unit_flag=unit_flag, enable_kdim_reorder_load=reorders)

    @asc.jit
    def body(pipe, a, b, bias, c):
        kinds = MatmulType(GM, ND, a.dtype, flip_a), MatmulType(GM, NZ if nz_b else ND, b.dtype, flip_b)
        product = registered(pipe, tiling, *kinds, c, bias, matmul_config=config)
        for atomic in range(2):
            product.set_tensor_a(a, flip_a)
            product.set_tensor_b(b, flip_b)
            if by_tiles:
                with product.iterate():
                    product.get_tensor_c(c, atomic)
            else:
                product.iterate_all(c, atomic)
            asc.pipe_barrier(asc.PipeID.PIPE_ALL)
            if biased:  # for the second round, though it comes later in the text
                product.set_bias(bias)
        product.end()

    a, b, bias, c = small(m, k, dtype=dtype), small(k, n, dtype=dtype), small(n, dtype=sums), np.zeros((m, n), sums)
    if chip == "310p3" and sums is np.int32:
        return  # it has no atomic addition of int32
    left, right = (np.ascontiguousarray(x.T) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    launch(body, left, Nz.pack(right).array if nz_b else right, bias, c, cube_only=cube_only, chip=chip)
    np.testing.assert_array_equal(c, 2 * (a.astype(sums) @ b) + bias * biased)


@pytest.mark.parametrize("seed", range(18))
def test_random_tilings_and_layouts(seed):
    check_random_product(seed)


@pytest.mark.parametrize(
    "mdl, fields, a_tiles, b_tiles",
    [  # 3 x 2 tiles of C, with 4 steps along K: A has 12 base tiles, and B has 8
        (False, {}, 24, 24),
        (False, {"depth_b1": 4}, 24, 8),
        (False, {"depth_b1": 3}, 24, 2 * (4 + 3 + 3)),  # one place keeps a tile, and two pass the others through
        (False, {"depth_a1": 4, "depth_b1": 8, "step_n": 2}, 12, 8),
        (True, {"step_k_a": 2, "step_k_b": 2, "depth_a1": 4, "depth_b1": 4}, 24, 24),
        (True, {"step_k_b": 4, "depth_b1": 8}, 24, 8),
        (True, {"step_k_a": 4, "depth_a1": 8, "iterate_order": 1}, 12, 24),
        (True, {"step_k_a": 4, "step_m": 3, "depth_a1": 12, "step_k_b": 4, "depth_b1": 4}, 12, 8),
    ],
)
@pytest.mark.parametrize("by_tiles", [False, True])
def test_operands_stay_in_l1(mdl, fields, a_tiles, b_tiles, by_tiles):
    @asc.jit
    def body(pipe, a, b, c):
        config = asc.adv.MatmulConfig(do_multi_data_load=mdl)
        product = registered(pipe, tiling_of(96, 64, 128, **fields), a, b, c, matmul_config=config)
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        if by_tiles:
            with product.iterate():
                product.get_tensor_c(c)
        else:
            product.iterate_all(c)

    a, b, c = small(96, 128), small(128, 64), np.zeros((96, 64), np.float32)
    assert bytes_into_l1(launch(body, a, b, c)) == (a_tiles + b_tiles) * 32 * 32 * 2
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@pytest.mark.parametrize("shared", [False, True])
def test_two_vector_cores_share_b(shared):
    @asc.jit
    def kernel(a, b, c):
        a, b, c = tensor(a + asc.get_block_idx() * 32 * 64), tensor(b), tensor(c + asc.get_block_idx() * 32 * 64)
        kind = MatmulType(GM, ND, b.dtype, ib_share=True)
        config = asc.adv.get_ib_share_norm_config() if shared else asc.adv.get_normal_config()
        product = registered(asc.TPipe(), tiling_of(32, 64, 64, depth_b1=4), a, kind, c, matmul_config=config)
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        product.iterate_all(c)
        product.end()

    a, b, c = small(64, 64), small(64, 64), np.zeros((64, 64), np.float32)
    assert bytes_into_l1(kernel[1](a, b, c)) == 2 * a.nbytes + (1 if shared else 2) * b.nbytes
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@pytest.mark.parametrize("cube_only", [True, False])
def test_partial_sums_add_up_in_l0c(cube_only):
    @asc.jit
    def body(pipe, a, b, c):
        product = registered(pipe, tiling_of(32, 32, 48), a, b, c)
        for part in range(20):  # more requests than a cross-core flag counts
            product.set_tensor_a(a[part * 32 * 48 :])
            product.set_tensor_b(b[part * 48 * 32 :])
            product.set_tail(32, 32, 48 - part % 2 * 16)
            product.iterate_once(en_partial_sum=part > 0)
        product.get_tensor_c(c)
        product.end()

    a, b, c = small(20, 32, 48), small(20, 48, 32), np.zeros((32, 32), np.float32)
    launch(body, a, b, c, cube_only=cube_only)
    a[1::2, :, 32:] = 0
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b).sum(0))


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_operands_come_from_ub_and_two_matmuls_take_turns(chip):
    @asc.jit
    def body(pipe, a, b, c):
        middle = asc.LocalTensor(asc.half, asc.TPosition.VECOUT, 2**17, 48 * 64)
        in_ub = MatmulType(asc.TPosition.VECOUT, ND, asc.half)
        first = registered(pipe, tiling_of(48, 64, 64), a, b, in_ub)
        second = registered(pipe, tiling_of(48, 64, 64, (48, 16, 64)), in_ub, b, c)
        first.set_tensor_a(a)
        first.set_tensor_b(b)
        first.iterate_all(middle)
        asc.relu(middle, middle, 48 * 64)
        second.set_tensor_a(middle)
        second.set_tensor_b(b)
        second.iterate_all(c)

    a, b, c = small(48, 64), small(64, 64), np.zeros((48, 64), np.float32)
    launch(body, a, b, c, cube_only=False, chip=chip)
    np.testing.assert_array_equal(c, np.maximum(a.astype(np.float32) @ b, 0) @ b)


def test_an_operand_in_l1_and_a_result_in_nz():
    @asc.jit
    def body(pipe, a, b, c):
        queue = asc.TQue(asc.TPosition.A1, 1)
        pipe.init_buffer(queue, 1, 48 * 64 * 2)
        l1 = queue.alloc_tensor(asc.half)
        asc.data_copy(l1, a, 48 * 64)
        queue.enque(l1)
        kinds = MatmulType(asc.TPosition.A1, NZ, asc.half), b, MatmulType(GM, NZ, asc.half)
        product = registered(pipe, tiling_of(48, 80, 64), *kinds)
        product.set_tensor_a(queue.deque(asc.half))
        product.set_tensor_b(b)
        product.iterate_all(c)
        queue.free_tensor(l1)

    a, b, c = small(48, 64), small(64, 80), Nz.pack(np.zeros((48, 80), np.float16))
    launch(body, Nz.pack(a).array, b, c.array)
    np.testing.assert_array_equal(c.unpack(), a @ b)


def test_the_cube_computes_all_tiles_ahead():
    @asc.jit
    def body(pipe, a, b, waiting, c):
        product = registered(pipe, tiling_of(20 * 16, 32, 32, (16, 32, 32)), a, b, c)
        ub = asc.LocalTensor(asc.float32, asc.TPosition.VECOUT, 0, 16 * 32)
        product.set_workspace(waiting)
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        with product.iterate(sync=False) as count:
            product.get_tensor_c(ub, sync=False)
            asc.scalar_work(20_000)
            asc.data_copy(c[count * 16 * 32 :], ub, 16 * 32)
            signal(asc.HardEvent.MTE3_MTE2, 0)
        product.end()

    a, b, waiting, c = small(320, 32), small(32, 32), *np.zeros((2, 320, 32), np.float32)
    run = launch(body, a, b, waiting, c, cube_only=False)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)
    times = run.timeline.groupby("pipe", observed=True).end.max()
    assert times["Fixpipe"] < times["MTE3"] / 4


@pytest.mark.parametrize("policy, keep", [(1, np.triu), (2, np.tril)])
def test_a_triangular_policy_leaves_tiles_out(policy, keep):
    @asc.jit
    def body(pipe, a, b, c):
        product = registered(pipe, tiling_of(96, 96, 64, depth_b1=4), a, b, c, matmul_policy=policy)
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        product.iterate_all(c)

    a, b, c = small(96, 64), small(64, 96), np.zeros((96, 96), np.float32)
    launch(body, a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b * np.kron(keep(np.ones((3, 3))), np.ones((32, 32))))


def test_a_sparse_b():
    @asc.jit
    def body(pipe, a, b, index, c):
        tiling, kind = tiling_of(32, 48, 256, (32, 32, 64), step_k_b=2, depth_b1=4), MatmulType(GM, ND, asc.int8, True)
        product = registered(pipe, tiling, a, kind, c, matmul_config=asc.adv.get_mdl_config())
        product.set_tensor_a(a)
        product.set_tensor_b(b, True)
        product.set_sparse_index(index)
        product.iterate_all(c)

    a, kept, c = small(32, 256, dtype=np.int8), small(48, 64, 2, dtype=np.int8), np.zeros((32, 48), np.int32)
    first = RANDOM.integers(0, 3, (48, 64))
    second = np.maximum(first, RANDOM.integers(0, 3, (48, 64)))  # its place among the four, less one
    dense = np.zeros((48, 64, 4), np.int8)
    np.put_along_axis(dense, np.stack([first, second + 1], 2), kept, 2)
    index = (np.stack([first, second], 2).reshape(48, 32, 4) << np.arange(0, 8, 2)).sum(2).astype(np.uint8)
    launch(body, a, kept, index.reshape(48, 4, 8).swapaxes(0, 1).copy(), c)
    np.testing.assert_array_equal(c, a.astype(np.int32) @ dense.reshape(48, 256).T)


@pytest.mark.parametrize("flip", [False, True])
def test_int4_with_a_bias(flip):
    @asc.jit
    def body(pipe, a, b, bias, c):
        kinds = MatmulType(GM, ND, asc.int4), MatmulType(GM, ND, asc.int4, flip)
        product = registered(pipe, tiling_of(32, 256, 128, (32, 128, 64)), *kinds, c)
        product.set_tensor_a(a.reinterpret_cast(asc.int4))
        product.set_tensor_b(b.reinterpret_cast(asc.int4), flip)
        product.set_bias(bias)
        product.iterate_all(c)

    a, b, bias, c = (small(*shape, dtype=np.int32) for shape in ((32, 128), (128, 256), (256,), (32, 256)))
    launch(
        body,
        *((x[:, ::2] & 15 | x[:, 1::2] << 4).astype(np.uint8, order="C") for x in (a, b.T if flip else b)),
        bias,
        c,
    )
    np.testing.assert_array_equal(c, a @ b + bias)


def layout_fields(operand, *sizes):
    names = ("b", "s1", "n", "g", "s2") if operand == "c" else "bsngd"
    return {f"{operand}_layout_info_{name}": size for name, size in zip(names, sizes)}


@pytest.mark.parametrize(
    "layout, axes", [(LayoutMode.BSNGD, "bsgd"), (LayoutMode.SBNGD, "sbgd"), (LayoutMode.BNGS1S2, "bgsd")]
)
@pytest.mark.parametrize("b_groups, c_groups", [(3, 3), (1, 3), (3, 1)])
def test_batches_broadcast_and_sum_over_g(layout, axes, b_groups, c_groups):
    fields = layout_fields("a", 2, 40, 1, 3, 32) | layout_fields("b", 2, 48, 1, b_groups, 32)
    tiling = tiling_of(40, 48, 32, **fields, **layout_fields("c", 2, 40, 1, c_groups, 48))

    @asc.jit
    def body(pipe, a, b, bias, c):
        kinds = [MatmulType(GM, ND, own.dtype, True, layout) for own in (a, b, c)]
        product = registered(pipe, tiling, *kinds, bias, matmul_config=asc.adv.get_normal_config(batch_loop=True))
        product.set_tensor_a(a)
        product.set_tensor_b(b, True)
        product.set_bias(bias)
        product.set_workspace(c)
        product.iterate_n_batch(2, 3, b_groups, False)

    a, b, bias = small(2, 3, 40, 32), small(2, b_groups, 48, 32), small(2, c_groups, 1, 48, dtype=np.float32)
    products = a.astype(np.float32) @ b.swapaxes(2, 3)
    expected = (products if c_groups > 1 else products.sum(1, keepdims=True)) + bias
    a, b, expected = (np.ascontiguousarray(np.einsum(f"bgsd->{axes}", x)) for x in (a, b, expected))
    c = np.zeros_like(expected)
    launch(body, a, b, bias, c, cube_only=False)
    np.testing.assert_array_equal(c, expected)


def test_a_constant_tiling_needs_none_from_the_host():
    @asc.jit
    def body(pipe, a, b, c):
        shapes = asc.adv.MatmulShapeParams(64, 64, 64, 32, 32, 32)
        config = asc.adv.get_mm_config(shapes, asc.MatmulConfigMode.CONFIG_MDL)
        product = registered(pipe, None, a, b, c, matmul_config=asc.adv.get_matmul_api_tiling(config))
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        product.iterate_all(c)

    a, b, c = small(64, 64), small(64, 64), np.zeros((64, 64), np.float32)
    assert bytes_into_l1(launch(body, a, b, c)) == a.nbytes + b.nbytes
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@pytest.mark.parametrize(
    "fields, misuse, kind, message",
    [
        ({"depth_a1": 300}, lambda product, c: product.iterate_all(c), "capacity", "bytes of L1"),
        ({}, lambda product, c: product.get_tensor_c(c), "unsupported", "must follow iterate"),
        ({}, lambda product, c: product.iterate_once(True), "unsupported", "L0C does not hold a tile"),
        ({}, lambda product, c: product.iterate_batch(c, 2, 2), "unsupported", "other than NONE"),
    ],
)
def test_misuse_is_a_finding(fields, misuse, kind, message):
    @asc.jit
    def body(pipe, a, c):
        product = registered(pipe, tiling_of(32, 32, 32, **fields), a, a, c)
        product.set_tensor_a(a)
        product.set_tensor_b(a)
        misuse(product, c)

    with pytest.raises(npusim.KernelError, match=rf"\[{kind}\].*{message}"):
        launch(body, small(32, 32), np.zeros((32, 32), np.float32))
