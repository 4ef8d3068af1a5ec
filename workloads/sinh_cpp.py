"""Launches the kernel in sinh.cpp, and checks it against NumPy."""

from pathlib import Path

import numpy as np

import npusim
from npusim import Size, cpp


@npusim.workload(space={"tile_num": [1, 2, 4, 8, 16, 32], "buffers": [1, 2], "cores": [1, 2, 4, 8, 16, 32]})
def sinh_cpp(host: npusim.Host, length: Size = 8 * 2048, cores: Size = 8, tile_num: Size = 8, buffers: Size = 2):
    """Hyperbolic sine in float16, in C++."""
    module = cpp.load(Path(__file__).with_name("sinh.cpp"), constants={"BUFFER_NUM": buffers})
    # Every copy must be whole 32-byte blocks, so the host pads the arrays.
    step = cores * tile_num * buffers * 16
    padded = -(-length // step) * step
    x, y = host.random("x", padded, low=-2, high=2), host.empty("y", padded)
    module.sinh_custom[cores](x, y, {"totalLength": padded, "tileNum": tile_num})
    host.expect("y", y, lambda: np.sinh(x[:length].astype(np.float32)), valid=length)
