"""Copies of a matrix into strips of 32-byte rows, where one ND to NZ copy does not do."""

from npusim import asc
from npusim.asc import GlobalTensor, HardEvent, LocalTensor
from npusim.asc.calls import issue
from npusim.asc.composed_copies import order_pipes, read_padded_rows
from npusim.ir.builder import current
from npusim.isa.elementwise import SPARE_UB_BYTES
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.ops.matmul.shapes import MAX_STAGES
from npusim.ops.strided import signal

_PIECE_COLUMNS = SPARE_UB_BYTES // 2 // BLOCK_BYTES
_MOST_ROWS, _MOST_STRIPS = 128, 32  # of a piece in UB
_STRIPS_AT_ONCE = 8  # the blocks of a repeat


@asc.jit
def copy_rows(strips: LocalTensor, rows: GlobalTensor, height: int, width: int, pitch: int, stride: int) -> None:
    """Copy rows that may start at any byte, in whole blocks, into strips that have room for `stride` rows."""
    c0 = rows.dtype.per_block
    if pitch % c0 == 0 and pitch // c0 < 2**16:
        for left in range(0, width, c0):
            asc.data_copy(strips[left * stride :], rows[left:], asc.DataCopyParams(height, 1, pitch // c0 - 1, 0))
    else:
        one_row = asc.DataCopyParams(asc.ceildiv(width, c0), 1, 0, stride - 1)
        for row in range(height):
            asc.data_copy(strips[row * c0 :], rows[row * pitch :], one_row)


def spare_ub(dtype: asc.DataType = asc.uint8) -> LocalTensor:
    """Return the top of UB, which a kernel on the 310P must leave to the library's copies."""
    size = current().chip.buffer_bytes(Memory.UB)
    return LocalTensor.over(dtype, asc.TPosition.VECCALC, size - SPARE_UB_BYTES, size)


@asc.jit
def copy_through_ub(
    l1: LocalTensor, source: GlobalTensor, height: int, width: int, pitch: int, stride: int, ub: LocalTensor,
    overlaps: bool,
) -> None:  # fmt: skip
    """Turn rows of int16 into strips on the 310P, as its Matmul does. MTE2 and the vector unit end up behind it all.

    One half of `ub` takes a piece as it is, and the other its strips. If `overlaps`, a piece comes in while
    the last one goes out.
    """
    issue("check_scratch", ub.end - ub.base, SPARE_UB_BYTES)
    c0, half = source.dtype.per_block, (ub.end - ub.base) // (2 * BLOCK_BYTES)
    across = min(asc.ceildiv(width, c0), _MOST_STRIPS, half // 16)
    down = min(half // across - 1, _MOST_ROWS)
    nd, nz = _blocks(ub.base, half), _blocks(ub.base + half * BLOCK_BYTES, half)
    order_pipes(HardEvent.MTE3_MTE2 if overlaps else HardEvent.V_MTE2)  # the other is before each piece
    for row in range(0, height, down):
        for left in range(0, width, across * c0):
            rows, columns = min(down, height - row), min(across * c0, width - left)
            count, odd_rows = asc.ceildiv(columns, c0), rows | 1  # strips an odd distance apart lie in different banks
            order_pipes(HardEvent.V_MTE2 if overlaps else HardEvent.MTE3_MTE2)
            read_padded_rows(nd, source[row * pitch + left :], rows, columns, pitch)
            order_pipes(HardEvent.MTE3_V)
            for first in range(0, count, _STRIPS_AT_ONCE):
                now = min(_STRIPS_AT_ONCE, count - first)
                target = _blocks(nz.base + first * odd_rows * BLOCK_BYTES, now * odd_rows)
                asc.adds(target, nd[first * c0 :], 0, now * c0, rows, asc.UnaryRepeatParams(odd_rows, 1, 1, count))
            order_pipes(HardEvent.V_MTE3)
            gaps = odd_rows - rows, stride - rows
            asc.data_copy(l1[left * stride + row * c0 :], nz, asc.DataCopyParams(count, rows, *gaps))
    order_pipes(HardEvent.MTE3_V)
    order_pipes(HardEvent.MTE3_MTE2)


def _blocks(address: int, count: int) -> LocalTensor:
    return LocalTensor.over(asc.int16, asc.TPosition.VECCALC, address, address + count * BLOCK_BYTES)


@asc.jit
def transpose_bytes(
    l1: LocalTensor, source: GlobalTensor, height: int, width: int, pitch: int, nz: bool, stride: int
) -> None:
    """Store the transpose of an 8-bit matrix in L1, in strips that have room for `stride` rows.

    The 310P cannot transpose bytes on the way to L0, so 32 rows at a time go through the vector unit. They use the
    top of UB, which ND to NZ copies keep free there. As after such a copy, MTE2 is behind it all.
    """
    spare = spare_ub(source.dtype)
    turned = spare[SPARE_UB_BYTES // 2 :]
    signal(HardEvent.V_MTE2, MAX_STAGES)
    for row in range(0, height, 32):
        for left in range(0, width, _PIECE_COLUMNS):
            rows, columns = min(32, height - row), min(_PIECE_COLUMNS, width - left)
            squares = asc.ceildiv(columns, 32)
            if nz:
                where = asc.DataCopyParams(squares, rows, pitch - rows, 32 - rows)
                asc.data_copy(spare, source[left * pitch + row * 32 :], where)
            else:
                copy_rows(spare, source[row * pitch + left :], rows, columns, pitch, 32)
            signal(HardEvent.MTE2_V, MAX_STAGES)
            _transpose_squares(turned, spare, squares)
            signal(HardEvent.V_MTE3, MAX_STAGES)
            asc.data_copy(l1[row * stride + left * 32 :], turned, asc.DataCopyParams(1, 32 * squares))
            signal(HardEvent.MTE3_MTE2, MAX_STAGES)
    signal(HardEvent.MTE3_V, MAX_STAGES)


@asc.jit
def _transpose_squares(dst: LocalTensor, src: LocalTensor, squares: int) -> None:
    """Each call takes the same quarter of every 32 x 32 square."""
    step = 32 if squares > 1 else 0
    for down in asc.static_range(2):
        for across in asc.static_range(2):
            asc.trans_data_to_5hd(
                [dst[(16 * across + i) * 32 :] for i in asc.static_range(16)],
                [src[(16 * down + i) * 32 :] for i in asc.static_range(16)],
                asc.TransDataTo5HDParams(bool(down), bool(across), squares, step, step),
            )
