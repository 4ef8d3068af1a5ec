"""Max and average pooling."""

import math

import numpy as np

from npusim import asc
from npusim.errors import InputError
from npusim.ops.conv.images import Images
from npusim.ops.conv.pooling_kernel import Pooling, pool2d_kernel
from npusim.ops.conv.windows import Padding, Pair, WindowAxis, axes_of
from npusim.ops.cores import best_cores
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device


def _divisors(axis: WindowAxis, counted: WindowAxis) -> np.ndarray:
    """Return how many taps of each window lie within `counted` and its padding."""
    taps = np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.kernel) * axis.dilation - axis.before
    return np.asarray(((taps >= -counted.before) & (taps < counted.size + counted.after)).sum(axis=1))


def _launch(
    x: HostArray, axes: tuple[WindowAxis, WindowAxis], divisors: tuple[np.ndarray, ...] | None, cores: int | None
) -> HostArray:
    """`divisors` holds those of the rows and of the columns, or None for the maximum."""
    device, (height, width) = Device.current(), axes
    whole = Pooling(asc.DataType(x.dtype), bool(divisors), x.shape[0] * x.shape[1], height, width)
    wanted = cores or best_cores(device.chip, whole.alone_cycles)
    p = whole.tiled(device.chip, wanted)
    if p is None and min(height.kernel, width.kernel) == 1:
        raise InputError(f"a window of {height.window} x {width.window} does not fit the UB of the {device.chip.name}")
    if p is None:  # pool along the rows, and then down the columns
        x = _launch(x, (WindowAxis(height.size), width), divisors and (np.ones(height.size), divisors[1]), cores)
        return _launch(
            x, (height, WindowAxis(width.outputs)), divisors and (divisors[0], np.ones(width.outputs)), cores
        )
    y = device.zeros((*x.shape[:2], height.outputs, width.outputs, x.shape[4]), x.dtype)
    factors = 1 / np.outer(*divisors or (1, 1)).astype(np.float32)
    table = None if factors.min() == factors.max() else factors.repeat(x.shape[4])
    pool2d_kernel[cores or min(wanted, math.prod(p.counts))](x, y, table, float(factors[0, 0]), p)
    return y


def _pool(
    name: str, x: HostArray, kernel: Pair | None, stride: Pair | None, padding: Padding, dilation: Pair,
    ceil_mode: bool, count_padding: bool | None, layout: str | None, cores: int | None,
) -> HostArray:  # fmt: skip
    chip, images, dtype = Device.current().chip, Images.of(name, x, layout), asc.DataType(x.dtype)
    if dtype.name not in (known := [n for n in ("float16", "bfloat16", "float32") if n in chip.vector.casts]):
        raise InputError(f"{name} on the {chip.name} takes {', '.join(known)}, not {dtype}")
    if x.ndim == 5 and x.shape[4] != dtype.per_block:
        raise InputError(f"{name}: the C0 of {dtype} is {dtype.per_block}, but the input is {x.shape}")
    if cores is not None and cores < 1:
        raise InputError(f"{name}: cores must be at least 1, but is {cores}")
    kernel = (images.height, images.width) if kernel is None else kernel
    given = axes_of((images.height, images.width), kernel, kernel if stride is None else stride, dilation, padding)
    height, width = map(_with_last_window, given) if ceil_mode else given
    if not all(_divisors(axis, WindowAxis(axis.size)).all() for axis in (height, width)):
        raise InputError(f"{name}: with padding={padding}, some windows hold nothing but padding")
    counted = [axis if count_padding else WindowAxis(axis.size) for axis in given]
    divisors = None if count_padding is None else tuple(map(_divisors, (height, width), counted))
    return images.like(_launch(images.blocked(dtype.per_block), (height, width), divisors, cores), images.channels)


def _with_last_window(axis: WindowAxis) -> WindowAxis:
    """Pad further for a window that starts in the image but would end past the padding."""
    longer = axis._replace(after=axis.after + -(axis.before + axis.size + axis.after - axis.window) % axis.stride)
    return longer if (longer.outputs - 1) * axis.stride < axis.before + axis.size else axis


def max_pool2d(
    x: HostArray, kernel: Pair | None = None, stride: Pair | None = None, padding: Padding = 0, *, dilation: Pair = 1,
    ceil_mode: bool = False, layout: str | None = None, cores: int | None = None,
) -> HostArray:  # fmt: skip
    """The stride defaults to the kernel, and the kernel to the whole image."""
    return _pool("max_pool2d", x, kernel, stride, padding, dilation, ceil_mode, None, layout, cores)


def avg_pool2d(
    x: HostArray, kernel: Pair | None = None, stride: Pair | None = None, padding: Padding = 0, *,
    ceil_mode: bool = False, count_include_pad: bool = True, layout: str | None = None, cores: int | None = None,
) -> HostArray:  # fmt: skip
    """The stride defaults to the kernel, and the kernel to the whole image. Sums are kept in float32."""
    return _pool("avg_pool2d", x, kernel, stride, padding, 1, ceil_mode, bool(count_include_pad), layout, cores)
