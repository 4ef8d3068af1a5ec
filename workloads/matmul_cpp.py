"""Launches the kernel in matmul.cpp, and checks it against NumPy."""

from pathlib import Path

import numpy as np

import npusim
from npusim import Size, cpp

MAX_ROW = 2**16 - 16  # the copy from ND to NZ holds the length of a row in 16 bits


@npusim.workload(space={"base_m": [64, 128, 256], "base_n": [64, 128, 256], "base_k": [32, 64, 128], "buffers": [1, 2]})
def matmul_cpp(
    host: npusim.Host,
    m: Size = 1024,
    n: Size = 1024,
    k: Size = 512,
    base_m: Size = 128,
    base_n: Size = 256,
    base_k: Size = 64,
    buffers: Size = 2,
):
    """A matrix product on the cube of a 910B, in C++ with the basic API."""
    if "fixpipe" not in host.chip.features:
        raise npusim.InputError(f"matmul_cpp needs a Fixpipe, which the {host.chip.name} lacks; run matmul there")
    if any(size % 16 for size in (m, n, k, base_m, base_n, base_k)) or max(n, k) > MAX_ROW:
        raise npusim.InputError(f"matmul_cpp: each size must be a multiple of 16, and n and k at most {MAX_ROW}")
    constants = {"BASE_M": base_m, "BASE_N": base_n, "BASE_K": base_k, "BUFFER_NUM": buffers}
    module = cpp.load(Path(__file__).with_name("matmul.cpp"), constants=constants)
    a, b, c = host.random("a", (m, k)), host.random("b", (k, n)), host.empty("c", (m, n), "float32")
    module.matmul_custom[min(host.chip.cores.ai_cores, -(-m // base_m) * -(-n // base_n))](a, b, c, m, n, k)
    host.expect("c", c, lambda: a.astype(np.float32) @ b.astype(np.float32))
