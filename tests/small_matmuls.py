"""One core's products on the Matmul API, with values so small that the sums are exact."""

import numpy as np

import npusim
from npusim import asc
from npusim.adv import MatmulType, TCubeTiling
from npusim.ops.stages import global_tensor as tensor

GM, ND, NZ = asc.TPosition.GM, asc.CubeFormat.ND, asc.CubeFormat.NZ
RANDOM = np.random.default_rng(0)


def small(*shape, dtype=np.float16):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def tiling_of(m, n, k, base=(32, 32, 32), **fields):
    sizes = {"m": m, "n": n, "k_a": k, "k_b": k, "single_core_m": m, "single_core_n": n, "single_core_k": k}
    usual = {"depth_a1": 2, "depth_b1": 2, "db_l0a": 2, "db_l0b": 2}
    return TCubeTiling(base_m=base[0], base_n=base[1], base_k=base[2], **sizes | usual | fields)


def launch(body, *arrays, cube_only=True, chip="910b3"):
    """Run `body` on the tensors of the arrays, on one core."""

    @asc.jit
    def kernel(w, x, y=None, z=None):
        pipe = asc.TPipe()
        if asc.get_block_idx() == 0:
            body(pipe, *[tensor(address) for address in (w, x, y, z) if address is not None])

    with npusim.Device(chip):
        run = kernel[1](*arrays, matmul_cube_only=cube_only)
    assert run.findings == []
    return run


def registered(pipe, tiling, *kinds, **options):
    kinds = [kind if isinstance(kind, MatmulType) else MatmulType(GM, ND, kind.dtype) for kind in kinds]
    product = asc.adv.Matmul(*kinds, **options)
    asc.adv.register_matmul(pipe, product, tiling)
    return product


def bytes_into_l1(run):
    return run.timeline[run.timeline["pipe"] == "MTE2"].bytes.sum()
