"""Max or average pooling on the vector unit."""

from typing import Literal

import npusim
from npusim import Size
from npusim.ops import conv
from npusim.ops.conv import reference


def pool2d_space(chip, params):
    return {"cores": sorted({max(1, chip.vector_cores // share) for share in (1, 2, 4, 8)})}


@npusim.workload(space=pool2d_space)
def pool2d(
    host: npusim.Host,
    batch: Size = 2,
    channels: Size = 64,
    height: Size = 56,
    width: Size = 56,
    mode: Literal["max", "avg"] = "max",
    kernel: Size | tuple[Size, Size] = 3,
    stride: Size | tuple[Size, Size] = 2,
    padding: int | tuple[int, ...] | str = "SAME",
    layout: Literal["NC1HWC0", "NCHW", "NHWC"] = "NC1HWC0",
    dtype: str = "float16",
    cores: Size | None = None,
):
    """Max or average pooling of a batch of images."""
    x = host.random("x", (batch, channels, height, width), dtype)
    pool, exact = (conv.max_pool2d, reference.max_pool2d) if mode == "max" else (conv.avg_pool2d, reference.avg_pool2d)
    c0 = 32 // x.itemsize
    y = pool(reference.in_layout(x, layout, c0), kernel, stride, padding, layout=layout, cores=cores)
    host.expect("y", y, lambda: reference.in_layout(exact(x, kernel, stride, padding), layout, c0))
