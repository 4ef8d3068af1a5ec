"""The library's matrix product, as a layer of a network calls it."""

from typing import Literal

import numpy as np

import npusim
from npusim import Size, asc
from npusim.ops.matmul import Nz, matmul, tiling_space
from npusim.tolerance import default_rtol


@npusim.workload(space=tiling_space)
def linear(
    host: npusim.Host,
    m: Size = 512,
    n: Size = 1024,
    k: Size = 1024,
    dtype: str = "float16",
    batch: Size = 1,
    transpose_a: bool = False,
    transpose_b: bool = True,
    nz: bool = False,
    bias: bool = False,
    activation: Literal["none", "relu", "gelu", "silu"] = "none",
    residual: bool = False,
    hf32: bool = False,
    cores: Size | None = None,
    l1_tile: tuple[Size, Size, Size] | None = None,
    l0_tile: tuple[Size, Size, Size] | None = None,
    l1_buffers: Size | None = None,
    l0c_buffers: Size | None = None,
    unit_flag: bool | None = None,
    band: Size | None = None,
    split_k: Size | None = None,
):
    """activation(A B + bias) + residual, with the vendor's tiling unless tiles are given."""
    a = host.random("a", (batch, k, m) if transpose_a else (batch, m, k), dtype)
    b = host.random("b", (batch, n, k) if transpose_b else (batch, k, n), dtype)
    offsets = host.random("bias", n, "float32" if asc.DataType(dtype).is_float() else "int32") if bias else None
    added = host.random("residual", (batch, m, n), dtype) if residual else None
    c = matmul(
        a, Nz.pack(b) if nz else b, offsets, transpose_a=transpose_a, transpose_b=transpose_b, residual=added,
        activation=None if activation == "none" else activation, hf32=hf32, cores=cores, l1_tile=l1_tile,
        l0_tile=l0_tile, l1_buffers=l1_buffers, l0c_buffers=l0c_buffers, unit_flag=unit_flag, band=band,
        split_k=split_k,
    )  # fmt: skip

    def reference():
        left, right = (x.astype(np.float32).swapaxes(1, 1 + flip) for x, flip in ((a, transpose_a), (b, transpose_b)))
        x = left @ right + (offsets if bias else 0)
        x = np.maximum(x, 0) if activation == "relu" else x
        if activation in ("gelu", "silu"):
            x = x / 2 * (1 + np.tanh(x / 2 if activation == "silu" else np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        return x + (added.astype(np.float32) if residual else 0)

    rtol = 2e-3 if hf32 and dtype == "float32" else default_rtol(c.dtype)
    host.expect("c", c, reference, rtol=rtol, atol=rtol * k**0.5 / 3)  # a sum that cancels keeps its terms' errors
