"""Copies of a tile between global memory and UB, with or without data_copy_pad."""

from typing import NamedTuple

import numpy as np

from npusim import asc
from npusim.asc.tensors import BaseTensor
from npusim.hardware import Chip
from npusim.ir.builder import current
from npusim.isa.dtypes import int16
from npusim.isa.op import BLOCK_BYTES, ceil_div
from npusim.ops.strided import Stride, copy_bursts
from npusim.ops.vector.instructions import MAX_REPEATS
from npusim.runtime.arrays import HostArray, Placeholder, to_argument


class Bursts(NamedTuple):
    """`runs` of `length` elements, which lie `stride` apart in global memory and `pitch` apart in UB."""

    runs: int
    length: int
    stride: int
    pitch: int


def copies_bytes(chip: Chip) -> bool:
    return "data_copy_pad" in chip.features


def with_slack(array: HostArray, in_place: bool) -> HostArray:
    """Return the array with a spare block behind it, as the device's allocator leaves, for copies of whole blocks.

    It is a copy, unless `in_place` allows the bytes that follow in the array's owner to be used.
    """
    argument = to_argument("an operand", array)
    if argument.dtype is asc.int4:  # which the host keeps one to a byte
        if isinstance(array, Placeholder):
            return Placeholder(array.size + asc.int4.per_block, asc.int4)
        return np.pad(array.ravel(), (0, asc.int4.per_block))
    size = argument.size_bytes + BLOCK_BYTES
    if argument.array is None:
        return Placeholder(size // argument.dtype.sizeof(), argument.dtype, argument.owner)
    if in_place and isinstance(argument.owner, np.ndarray) and argument.offset + size <= argument.owner_bytes:
        raw = argument.owner.reshape(-1).view(np.uint8)[argument.offset : argument.offset + size]
    else:
        raw = np.pad(argument.as_bytes(), (0, BLOCK_BYTES))
    return raw.view(argument.dtype.numpy)


def copy(target: BaseTensor, source: BaseTensor, bursts: Bursts) -> None:
    """Without data_copy_pad, each burst is rounded up to whole blocks."""
    dtype, (count, length, stride, pitch) = target.dtype, bursts
    if count == 1 or length == stride == pitch:
        count, length, stride, pitch = 1, count * length, 0, 0
    loading, blocks = isinstance(target, asc.LocalTensor), ceil_div(length, dtype.per_block)
    ub_gap = max(0, pitch // dtype.per_block - blocks)
    if count == 1 and length % dtype.per_block == 0:
        asc.data_copy(target, source, length)
    elif copies_bytes(current().chip):
        gaps = (max(0, dtype.bytes(stride - length)), ub_gap)
        params = asc.DataCopyExtParams(count, dtype.bytes(length), *(gaps if loading else gaps[::-1]))
        asc.data_copy_pad(target, source, params, *([asc.DataCopyPadExtParams(dtype)] if loading else []))
    else:
        copy_bursts(target, source, blocks, Stride(count, pitch, stride) if loading else Stride(count, stride, pitch))


def clear_last_block(tensor: asc.LocalTensor, length: int) -> None:
    """Give a value to the bytes that will go into an array's slack, before the results are written."""
    if length % tensor.dtype.per_block:
        last_block = tensor[length - length % tensor.dtype.per_block :]
        asc.duplicate(last_block.reinterpret_cast(int16), 0, int16.per_block)


def clear_padding(tensor: asc.LocalTensor, bursts: Bursts) -> None:
    """Zero what follows each burst in its last block."""
    words = tensor.reinterpret_cast(int16)
    first, used = divmod(tensor.dtype.bytes(bursts.length) // 2, int16.per_block)
    stride, mask = bursts.pitch // tensor.dtype.per_block, [0xFFFF >> used << used, 0]
    together = bursts.runs if stride <= MAX_REPEATS else 1
    for row in range(0, bursts.runs, together) if used else ():
        last_block = words[(row * stride + first) * int16.per_block :]
        asc.duplicate(last_block, 0, mask, together, 1, min(stride, MAX_REPEATS))


def add_into(target: BaseTensor, source: BaseTensor, bursts: Bursts) -> None:
    """Store ragged bursts in a cleared array by adding their bits, so that zero padding spares their neighbours."""
    count, length, stride, pitch = bursts
    words = (target.dtype.bytes(n) // 2 for n in (length, stride, pitch))
    asc.set_atomic_add(int16)
    copy(target.reinterpret_cast(int16), source.reinterpret_cast(int16), Bursts(count, *words))
    asc.set_atomic_none()
