"""A copy of rows along any number of strides, as the instructions of each chip allow it."""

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
    """Rows of `length` elements. One instruction moves those along `bursts`; `loops` repeat it."""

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
            if to_the_byte:
                return max(pitches) < 2**32
            return not any(pitch % BLOCK_BYTES or pitch > MAX_GAP_BLOCKS * BLOCK_BYTES for pitch in pitches)

        bursts = max(filter(fits_one_instruction, rest), key=lambda step: step.times, default=None)
        return StridedRows(length, bursts or Stride(1, 0, 0), tuple(step for step in rest if step is not bursts))


def as_int64(index: int) -> int:
    """Widen a loop's index, before its product with a stride can overflow."""
    return current().cast(index, asc.int64)


@asc.jit
def copy_rows(dst: BaseTensor, src: BaseTensor, rows: StridedRows, to_the_byte: bool) -> None:
    """Without data_copy_pad, a row that ends inside a block is sent as its whole blocks and then its last 32 B."""
    if rows.loops:
        step = rows.loops[-1]
        for i in range(step.times):
            place = as_int64(i)
            copy_rows(
                dst[place * step.dst :], src[place * step.src :], rows._replace(loops=rows.loops[:-1]), to_the_byte
            )
        return
    count, dst_pitch, src_pitch = rows.bursts
    for first in asc.static_range(0, count, MAX_BURSTS):
        bursts = Stride(min(MAX_BURSTS, count - first), dst_pitch, src_pitch)
        _copy_bursts(dst[first * dst_pitch :], src[first * src_pitch :], rows.length, bursts, to_the_byte)


def _copy_bursts(dst: BaseTensor, src: BaseTensor, length: int, bursts: Stride, to_the_byte: bool) -> None:
    per_block, outward = dst.dtype.per_block, isinstance(dst, GlobalTensor)
    whole, tail = divmod(length, per_block)
    if to_the_byte:
        gm_pitch, ub_pitch = (bursts.dst, bursts.src) if outward else (bursts.src, bursts.dst)
        gaps = max(0, dst.dtype.bytes(gm_pitch - length)), max(0, ub_pitch // per_block - ceil_div(length, per_block))
        params = asc.DataCopyExtParams(bursts.times, dst.dtype.bytes(length), *(gaps[::-1] if outward else gaps))
        asc.data_copy_pad(dst, src, params)
        return
    copy_blocks(dst, src, max(whole, 1), bursts)
    if whole and tail and outward:
        asc.pipe_barrier(asc.PipeID.PIPE_MTE3)  # the two copies overlap
        copy_blocks(dst[length - per_block :], src[whole * per_block :], 1, bursts)
    elif whole and tail:
        copy_blocks(dst[whole * per_block :], src[length - per_block :], 1, bursts)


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
            asc.data_copy(dst[i * bursts.dst :], src[i * bursts.src :], asc.DataCopyParams(1, blocks))


def signal(event: asc.HardEvent, event_id: int) -> None:
    """Make one pipe wait for all that another has been given so far."""
    asc.set_flag(event, event_id)
    asc.wait_flag(event, event_id)
