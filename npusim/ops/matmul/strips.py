"""Copies of a matrix into strips of 32-byte rows, where one ND to NZ copy does not do."""

from npusim import asc
from npusim.asc import GlobalTensor, HardEvent, LocalTensor
from npusim.ir.builder import current
from npusim.isa.elementwise import SPARE_UB_BYTES
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.ops.matmul.shapes import MAX_STAGES
from npusim.ops.strided import signal

_PIECE_COLUMNS = SPARE_UB_BYTES // 2 // BLOCK_BYTES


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


@asc.jit
def transpose_bytes(
    l1: LocalTensor, source: GlobalTensor, height: int, width: int, pitch: int, nz: bool, stride: int
) -> None:
    """Store the transpose of an 8-bit matrix in L1, in strips that have room for `stride` rows.

    The 310P cannot transpose bytes on the way to L0, so 32 rows at a time go through the vector unit. They use the
    top of UB, which ND to NZ copies keep free there. As after such a copy, MTE2 is behind it all.
    """
    top = current().chip.buffer_bytes(Memory.UB) - SPARE_UB_BYTES
    spare = LocalTensor(source.dtype, asc.TPosition.VECCALC, top, SPARE_UB_BYTES)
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
