"""A convolution on the cube, with its epilogue and, for the plain layouts, its conversions."""

from typing import Literal

import numpy as np

import npusim
from npusim import Size
from npusim.ops import conv
from npusim.ops.conv import reference
from npusim.tolerance import default_rtol


def conv2d_space(chip, params):
    return {"tile": [(m, n) for m in (64, 128, 256, 512) for n in (32, 64, 128, 256)], "buffers": [1, 2]}


@npusim.workload(space=conv2d_space)
def conv2d(
    host: npusim.Host,
    batch: Size = 2,
    channels: Size = 64,
    height: Size = 28,
    width: Size = 28,
    filters: Size = 64,
    kernel: Size | tuple[Size, Size] = 3,
    stride: Size | tuple[Size, Size] = 1,
    dilation: Size | tuple[Size, Size] = 1,
    padding: int | tuple[int, ...] | str = "SAME",
    groups: Size = 1,
    layout: Literal["NC1HWC0", "NCHW", "NHWC"] = "NC1HWC0",
    dtype: str = "float16",
    hf32: bool = False,
    bias: bool = True,
    batch_norm: bool = False,
    activation: Literal["none", "relu", "leaky_relu"] = "none",
    cores: Size | None = None,
    tile: tuple[Size, Size] | None = None,
    buffers: Size = 2,
):
    """2D convolution. With groups=channels it is depthwise; int8 is dequantised to float16."""
    if channels % groups or filters % groups:
        raise npusim.InputError(f"conv2d: {groups} groups do not divide {channels} channels and {filters} filters")
    quantised, geometry = (
        dtype == "int8",
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )
    if quantised and batch_norm:
        raise npusim.InputError("conv2d: with int8, a batch norm is part of the scale and the bias")
    x = host.random("x", (batch, channels, height, width), dtype)
    w = host.random("w", (filters, channels // groups, *np.broadcast_to(kernel, 2)), dtype)
    b = host.random("bias", filters, "int32" if quantised else dtype) if bias else None
    scale = host.random("scale", filters, "float32", 0.01, 0.1) if quantised else None
    statistics = (host.random(name, filters, "float32", 0.5, 1.5) for name in ("gamma", "beta", "mean", "variance"))
    norm = conv.BatchNorm(*statistics) if batch_norm else None

    folded, shift = norm.fold(w, b) if norm else (w, b)
    weights = conv.pack_filter(folded, groups) if layout == "NC1HWC0" else reference.in_layout(folded, layout, 0)
    y = conv.conv2d(
        reference.in_layout(x, layout, 32 // x.itemsize), weights, shift, **geometry, layout=layout, scale=scale,
        activation=None if activation == "none" else activation, hf32=hf32, cores=cores, tile=tile, buffers=buffers,
    )  # fmt: skip

    def expected():
        sums = reference.conv2d(x, w, **geometry).transpose(0, 2, 3, 1) + (b.astype(float) if bias else 0)
        if norm:
            sums = (sums - norm.mean) / np.sqrt(norm.variance + norm.epsilon) * norm.gamma + norm.beta
        sums = sums * (scale if quantised else 1)
        sums = np.where(sums < 0, sums * {"none": 1, "relu": 0, "leaky_relu": 0.01}[activation], sums)
        return reference.in_layout(sums.transpose(0, 3, 1, 2), layout, y.shape[-1])

    # The errors are those of the sums, which an activation may leave no sign of.
    rtol, usual_sum = 4e-3 if hf32 else default_rtol(y.dtype), (w.size / filters) ** 0.5 / 3 + 1
    host.expect("y", y, expected, rtol=rtol, atol=None if quantised else rtol * usual_sum)
