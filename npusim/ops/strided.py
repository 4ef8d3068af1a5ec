"""A copy of rows along any number of strides, as the instructions of each chip allow it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalTensor
from npusim.asc.tensors import BaseTensor
from npusim.ir.builder import current
from npusim.isa.op import BLOCK_BYTES, ceil_div

MAX_BURSTS = 4095
MAX_GAP_BLOCKS = 65535


class Stride(NamedTuple):
    times: int
    dst: int  # strides, in elements
    src: int


class StridedRows(NamedTuple):
    """Rows of `length` elements. One copy moves those along `bursts`; `loops` repeat it."""

    length: int
    bursts: Stride
    loops: tuple[Stride, ...]

    @staticmethod
    def of(steps: Iterable[Stride], item_bytes: int, to_the_byte: bool, hole: int = 0) -> "StridedRows":
        """Join steps into the longest rows. A row may read across gaps of up to `hole` elements."""
        length, rest = 1, list[Stride]()
        for step in sorted((step for step in steps if step.times > 1), key=lambda step: min(step.dst, step.src)):
            if step.dst == step.src and (step.src == length or (hole and step.src <= length + hole)):
                length += (step.times - 1) * step.src
            elif rest and (step.dst, step.src) == (rest[-1].times * rest[-1].dst, rest[-1].times * rest[-1].src):
                rest[-1] = rest[-1]._replace(times=rest[-1].times * step.times)
            else:
                rest.append(step)

        def fits_one_instruction(step: Stride) -> bool:
            pitches = step.dst * item_bytes, step.src * item_bytes
            if min(pitches) < length * item_bytes:
                return False
            return max(pitches) < 2**32 if to_the_byte else max(pitches) <= MAX_GAP_BLOCKS * BLOCK_BYTES

        bursts = max(filter(fits_one_instruction, rest), key=lambda step: step.times, default=None)
        return StridedRows(length, bursts or Stride(1, 0, 0), tuple(step for step in rest if step is not bursts))


def as_int64(index: int) -> int:
    """Widen a loop's index, before its product with a stride can overflow."""
    return current().cast(index, asc.int64)


def copy_rows(dst: BaseTensor, src: BaseTensor, rows: StridedRows, to_the_byte: bool) -> None:
    """Without data_copy_pad, rows that end inside a block are sent as their whole blocks and then their last 32 B.

    A row that is shorter than a block is sent as a whole one.
    """
    per_block, length = dst.dtype.per_block, rows.length
    whole = length - length % per_block
    if to_the_byte or whole in (0, length):
        _copy_loops(dst, src, rows, to_the_byte)
        return
    _copy_loops(dst, src, rows._replace(length=whole), False)
    if isinstance(dst, GlobalTensor):
        asc.pipe_barrier(asc.PipeID.PIPE_MTE3)  # the two copies overlap
        _copy_loops(dst[length - per_block :], src[whole:], rows._replace(length=per_block), False)
    else:
        _copy_loops(dst[whole:], src[length - per_block :], rows._replace(length=per_block), False)


@asc.jit
def _copy_loops(dst: BaseTensor, src: BaseTensor, rows: StridedRows, to_the_byte: bool) -> None:
    if rows.loops:
        step, inner = rows.loops[-1], rows._replace(loops=rows.loops[:-1])
        for i in range(step.times):
            place = as_int64(i)
            _copy_loops(dst[place * step.dst :], src[place * step.src :], inner, to_the_byte)
        return
    count, dst_pitch, src_pitch = rows.bursts
    for first in asc.static_range(0, count, MAX_BURSTS):
        bursts = Stride(min(MAX_BURSTS, count - first), dst_pitch, src_pitch)
        to, origin = dst[first * dst_pitch :], src[first * src_pitch :]
        if to_the_byte:
            _copy_bytes(to, origin, rows.length, bursts)
        else:
            copy_bursts(to, origin, ceil_div(rows.length, dst.dtype.per_block), bursts)


def _copy_bytes(dst: BaseTensor, src: BaseTensor, length: int, bursts: Stride) -> None:
    per_block, outward = dst.dtype.per_block, isinstance(dst, GlobalTensor)
    gm_pitch, ub_pitch = (bursts.dst, bursts.src) if outward else (bursts.src, bursts.dst)
    gaps = max(0, dst.dtype.bytes(gm_pitch - length)), max(0, ub_pitch // per_block - ceil_div(length, per_block))
    params = asc.DataCopyExtParams(bursts.times, dst.dtype.bytes(length), *(gaps[::-1] if outward else gaps))
    asc.data_copy_pad(dst, src, params)


@asc.jit
def copy_bursts(dst: BaseTensor, src: BaseTensor, blocks: int, bursts: Stride) -> None:
    """Copy bursts of whole blocks at any pitch. Gaps are whole blocks, so an instruction takes every `period`th."""
    period = dst.dtype.per_block // math.gcd(dst.dtype.per_block, bursts.dst, bursts.src)
    if period == 1:
        copy_blocks(dst, src, blocks, bursts)
        return
    for i in range(min(period, bursts.times)):
        times = asc.ceildiv(bursts.times - i, period) if bursts.times > period else 1
        spaced = Stride(times, period * bursts.dst, period * bursts.src)
        copy_blocks(dst[as_int64(i) * bursts.dst :], src[as_int64(i) * bursts.src :], blocks, spaced)


@asc.jit
def copy_blocks(dst: BaseTensor, src: BaseTensor, blocks: int, bursts: Stride) -> None:
    """Copy bursts of whole blocks, whose number and length may be run-time values. Far apart, they go one by one."""
    dst_pitch, src_pitch = bursts.dst // dst.dtype.per_block, bursts.src // src.dtype.per_block
    if isinstance(bursts.times, int) and bursts.times == 1:
        asc.data_copy(dst, src, asc.DataCopyParams(1, blocks))
    elif max(dst_pitch, src_pitch) <= MAX_GAP_BLOCKS:
        asc.data_copy(dst, src, asc.DataCopyParams(bursts.times, blocks, src_pitch - blocks, dst_pitch - blocks))
    else:
        for i in range(bursts.times):
            place = as_int64(i)
            asc.data_copy(dst[place * bursts.dst :], src[place * bursts.src :], asc.DataCopyParams(1, blocks))


def signal(event: asc.HardEvent, event_id: int) -> None:
    """Make one pipe wait for all that another has been given so far."""
    asc.set_flag(event, event_id)
    asc.wait_flag(event, event_id)
