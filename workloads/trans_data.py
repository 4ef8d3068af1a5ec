"""A plain array, converted to one of the formats that the cube reads."""

from typing import Literal

import numpy as np

import npusim
from npusim import Size
from npusim.ops import layout
from npusim.ops.conv import pack_filter, reference


def to_nz(x, c0):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -x.shape[-2] % 16), (0, -x.shape[-1] % c0)])
    return np.moveaxis(padded.reshape(*x.shape[:-2], -1, 16, padded.shape[-1] // c0, c0), -2, -4)


@npusim.workload(space=layout.tuning_space)
def trans_data(
    host: npusim.Host,
    shape: tuple[Size, ...] = (8, 64, 28, 28),
    to: Literal["NZ", "NC1HWC0", "FRACTAL_Z"] = "NC1HWC0",
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """Conversion of matrices to NZ, of NCHW images to NC1HWC0, or of OIHW filters to FRACTAL_Z."""
    x = host.random("x", shape, dtype)
    y = layout.trans_data(x, "ND", to, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    c0 = y.shape[-1]
    references = {
        "NZ": lambda: to_nz(x, c0),
        "NC1HWC0": lambda: reference.in_layout(x, "NC1HWC0", c0),
        "FRACTAL_Z": lambda: pack_filter(x).data,
    }
    host.expect("y", y, references[to], rtol=0)
