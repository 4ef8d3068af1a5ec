"""What a compiler does to constant weights before a model runs. None of it takes time on the chip."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from npusim.isa.op import ceil_div
from npusim.ops.layout import blocked_shape
from npusim.runtime.arrays import HostArray, Placeholder

SMALL_C0 = 4
_Held = TypeVar("_Held", bound=HostArray, covariant=True)
_Array = TypeVar("_Array", np.ndarray, Placeholder)


class BatchNorm(NamedTuple):
    """Inference-time batch normalisation, with a value for each output channel."""

    gamma: HostArray
    beta: HostArray
    mean: HostArray
    variance: HostArray
    epsilon: float = 1e-5

    def fold(self, w: HostArray, bias: HostArray | None = None) -> tuple[HostArray, HostArray]:
        """Return the weights, output channels first, and the bias that do the same as a convolution and then this."""
        if isinstance(w, Placeholder):
            return w, Placeholder(w.shape[0], "float32")
        gamma, beta, mean, variance = (np.asarray(part, np.float32) for part in self[:4])
        factor = gamma / np.sqrt(variance + self.epsilon)
        shift = beta + factor * ((0 if bias is None else np.asarray(bias, np.float32)) - mean)
        return (w.astype(np.float32) * factor.reshape(-1, 1, 1, 1)).astype(w.dtype), shift


class Joined(NamedTuple):
    """Groups are joined `together` at a time into larger ones, so that each starts on a plane of its own."""

    together: int
    groups: int
    inputs: int  # channels of a joined group
    outputs: int

    @staticmethod
    def of(groups: int, inputs: int, outputs: int, c0: int) -> "Joined":
        """`inputs` and `outputs` count the channels of one of the given groups."""
        together = min(groups, math.lcm(c0 // math.gcd(c0, inputs), 16 // math.gcd(16, outputs)))
        return Joined(together, ceil_div(groups, together), together * inputs, together * outputs)


def block_diagonal(w: HostArray, groups: int, c0: int, channel_axis: int = 1) -> HostArray:
    """Return dense weights for the joined groups, with zeros between channels that were in different ones."""
    inputs, outputs = w.shape[channel_axis], w.shape[0] // groups
    joined = Joined.of(groups, inputs, outputs, c0)
    if joined.together == 1:
        return w
    shape = [joined.groups * joined.outputs, *w.shape[1:]]
    shape[channel_axis] = joined.inputs
    if isinstance(w, Placeholder):
        return Placeholder(shape, w.dtype)
    dense = np.zeros(shape, w.dtype)
    for group in range(groups):
        filters, first = slice(group * outputs, (group + 1) * outputs), group % joined.together * inputs
        np.moveaxis(dense, channel_axis, 1)[filters, first : first + inputs] = np.moveaxis(w, channel_axis, 1)[filters]
    return dense


class Filter(NamedTuple, Generic[_Held]):
    """Weights in FRACTAL_Z, or in FRACTAL_Z_C04 if `c0` is 4, with what that format no longer shows."""

    data: _Held
    shape: tuple[int, ...]  # as OIHW
    groups: int
    c0: int


def pack_filter(w: _Array, groups: int = 1, small_channel: bool = False) -> Filter[_Array]:
    """Convert OIHW weights ahead of time. `small_channel` is for inputs of up to 4 channels, kept with a C0 of 4."""
    k0 = 32 // w.itemsize
    dense, banks = block_diagonal(w, groups, k0), Joined.of(groups, w.shape[1], w.shape[0] // groups, k0).groups
    shape = blocked_shape(dense.shape, "OIHW", "FRACTAL_Z_C04" if small_channel else "FRACTAL_Z", k0, banks)
    c0 = SMALL_C0 if small_channel else k0
    if isinstance(w, Placeholder):
        return Filter(Placeholder(shape, w.dtype), w.shape, groups, c0)
    dense = np.asarray(dense).reshape(banks, -1, dense.shape[1], math.prod(w.shape[2:]))
    dense = np.pad(dense, [(0, 0), (0, -dense.shape[1] % 16), (0, -dense.shape[2] % c0), (0, 0)])
    rows = dense.reshape(*dense.shape[:2], -1, c0, dense.shape[3]).swapaxes(3, 4).reshape(*dense.shape[:2], -1)
    rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % k0)])
    data = np.ascontiguousarray(rows.reshape(*rows.shape[:2], -1, k0).swapaxes(1, 2)).reshape(shape)
    return Filter(data, w.shape, groups, c0)


def per_channel(values: HostArray | None, dtype: type | np.dtype, length: int) -> HostArray | None:
    """Return a value for each channel in the type that the kernel reads, padded with zeros."""
    if values is None or (values.dtype == dtype and values.shape == (length,)):
        return values
    if isinstance(values, Placeholder):
        return Placeholder(length, dtype)
    return np.pad(values.astype(dtype), (0, length - values.size))
