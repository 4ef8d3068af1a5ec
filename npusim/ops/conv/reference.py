"""Convolution and pooling in plain NumPy, on NCHW, to check results against."""

import numpy as np

from npusim.ops.conv.images import shape_in
from npusim.ops.conv.windows import Padding, Pair, axes_of
from npusim.runtime.arrays import HostArray, Placeholder


def _windows(x: np.ndarray, kernel: Pair, stride: Pair, dilation: Pair, padding: Padding, fill: float) -> np.ndarray:
    """Return [N, C, output row, output column, tap row, tap column]."""
    h, w = axes_of(x.shape[2:], kernel, stride, dilation, padding)
    padded = np.pad(
        x.astype(np.float64), [(0, 0), (0, 0), (h.before, h.after), (w.before, w.after)], constant_values=fill
    )
    windows = np.lib.stride_tricks.sliding_window_view(padded, (h.window, w.window), axis=(2, 3))
    return windows[:, :, :: h.stride, :: w.stride, :: h.dilation, :: w.dilation]


def conv2d(
    x: np.ndarray, w: np.ndarray, stride: Pair = 1, padding: Padding = 0, dilation: Pair = 1, groups: int = 1
) -> np.ndarray:
    inputs = np.split(_windows(x, w.shape[2:], stride, dilation, padding, 0), groups, axis=1)
    filters = np.split(w.astype(np.float64), groups)
    sums = [np.tensordot(a, b, ((1, 4, 5), (1, 2, 3))) for a, b in zip(inputs, filters)]
    return np.concatenate(sums, axis=3).transpose(0, 3, 1, 2)


def max_pool2d(x: np.ndarray, kernel: Pair, stride: Pair, padding: Padding = 0, dilation: Pair = 1) -> np.ndarray:
    return np.asarray(_windows(x, kernel, stride, dilation, padding, -np.inf).max(axis=(4, 5)))


def avg_pool2d(
    x: np.ndarray, kernel: Pair, stride: Pair, padding: Padding = 0, count_include_pad: bool = True
) -> np.ndarray:
    return np.asarray(
        np.nanmean(_windows(x, kernel, stride, 1, padding, 0 if count_include_pad else np.nan), axis=(4, 5))
    )


def in_layout(x: HostArray, layout: str, c0: int) -> HostArray:
    """Return NCHW images in NCHW, NHWC or NC1HWC0. A placeholder only changes its shape."""
    if isinstance(x, Placeholder):
        batch, channels, height, width = x.shape
        return Placeholder(shape_in(layout, batch, channels, height, width, c0), x.dtype)
    if layout != "NC1HWC0":
        return np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if layout == "NHWC" else x
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % c0), (0, 0), (0, 0)])
    return np.ascontiguousarray(padded.reshape(len(x), -1, c0, *x.shape[2:]).transpose(0, 1, 3, 4, 2))
