"""Copies that Huawei's library makes of several instructions: slices, filling GM, and the 310P's ND to NZ."""

import math
from collections.abc import Sequence

from npusim.asc.calls import issue, set_and_wait, when
from npusim.asc.pipe import pop_stack_buffer
from npusim.asc.tensors import BaseTensor, GlobalTensor, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.autosync import AUTO_EVENT_ID
from npusim.isa.dtypes import DataType
from npusim.isa.elementwise import SPARE_UB_BYTES
from npusim.isa.enums import HardEvent, PipeID, TPosition
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES, Memory
from npusim.isa.structures import DataCopyExtParams, DataCopyParams, Nd2NzParams, SliceInfo
from npusim.isa.vector_structures import UnaryRepeatParams

Slices = Sequence[SliceInfo]
_MAX_AXES = 8
_PIECE_BLOCKS = 2  # the width of the squares in which the 310P turns ND into NZ
_MAX_GAP_BLOCKS = 65535


def copy_slices(dst: BaseTensor, src: BaseTensor, dst_slices: Slices, src_slices: Slices, axes: int) -> None:
    """The first axis is the innermost. Each row of it is one copy."""
    if isinstance(dst, GlobalTensor) == isinstance(src, GlobalTensor):
        raise Fault("unsupported", "data_copy takes slices only between GM and UB")
    if not all(isinstance(part, SliceInfo) for part in (*dst_slices, *src_slices)):
        raise Fault("unsupported", "data_copy takes lists only of SliceInfo")
    most = min(len(dst_slices), len(src_slices), _MAX_AXES)
    with when((axes < 1) | (axes > most)):
        issue("fail", f"data_copy: dim_value must be from 1 to {most}, with a SliceInfo for each axis")
    builder, first, own_shapes = current(), src_slices[0], src_slices[0].shape_value != 0
    dst_counts, src_counts = (_counts(slices[:most], axes) for slices in (dst_slices, src_slices))
    with when((math.prod(dst_counts) != math.prod(src_counts)) | (dst_slices[0].burst_len != first.burst_len)):
        issue("fail", "data_copy: the two lists of SliceInfo must have the same burst_len and number of rows")
    piece = first.burst_len * src.dtype.per_block
    pieces = (first.end_index - first.start_index + 1 + first.stride) // (piece + first.stride)

    def row_of(tensor: BaseTensor, slices: Slices, counts: list[int], row: int) -> BaseTensor:
        offset, pitch, shape = slices[0].start_index, 1, (*tensor.shape_info.dims, *[0] * most)
        for axis, count in enumerate(counts, 1):
            pitch = pitch * builder.choose(own_shapes, slices[axis - 1].shape_value, shape[axis - 1])
            place = slices[axis].start_index + row % count * (1 + slices[axis].stride)
            offset, row = offset + builder.choose(axis < axes, place * pitch, 0), row // count
        return tensor[offset:]

    with builder.range(0, math.prod(src_counts)) as row:
        target, source = row_of(dst, dst_slices, dst_counts, row), row_of(src, src_slices, src_counts, row)
        _copy_row(target, source, pieces, first.burst_len, dst_slices[0].stride, first.stride)


def _counts(slices: Slices, axes: int) -> list[int]:
    """Return how many places each axis after the first has."""
    counts = ((s.end_index - s.start_index + 1 + s.stride) // (1 + s.stride) for s in slices[1:])
    return [current().choose(axis < axes, count, 1) for axis, count in enumerate(counts, 1)]


def _copy_row(dst: BaseTensor, src: BaseTensor, pieces: int, blocks: int, dst_gap: int, src_gap: int) -> None:
    """The gaps count elements. The one in global memory need not be whole blocks."""
    builder, per_block, inward = current(), src.dtype.per_block, isinstance(dst, LocalTensor)
    global_gap, local_gap = (src_gap, dst_gap) if inward else (dst_gap, src_gap)
    with when(local_gap % per_block != 0):
        issue("fail", f"data_copy: the stride of a slice in UB must be a multiple of {per_block} elements", "alignment")
    with when(global_gap % per_block == 0):
        issue("data_copy", dst, src, DataCopyParams(pieces, blocks, src_gap // per_block, dst_gap // per_block))
    with when(global_gap % per_block != 0):
        if "data_copy_pad" in builder.chip.features:
            gaps = src.dtype.bytes(global_gap), local_gap // per_block
            issue(
                "data_copy_pad",
                dst,
                src,
                DataCopyExtParams(pieces, blocks * BLOCK_BYTES, *gaps[:: 1 if inward else -1]),
            )
        else:
            with builder.range(0, pieces) as piece:
                length = blocks * per_block
                issue("data_copy", dst[piece * (length + dst_gap) :], src[piece * (length + src_gap) :], length)


def copy_nd_to_nz(dst: BaseTensor, src: BaseTensor, params: Nd2NzParams) -> None:
    issue("data_copy", dst, src, params)  # into a 310P's L1, this only checks the operands
    if (
        current().chip.architecture == 200
        and isinstance(dst, LocalTensor)
        and dst.dtype is src.dtype
        and src.dtype.bits in (16, 32)
    ):
        with when((dst.position == TPosition.A1) | (dst.position == TPosition.B1)):
            _copy_in_squares(dst, src, params)


def _copy_in_squares(dst: BaseTensor, src: BaseTensor, params: Nd2NzParams) -> None:
    """The 310P's library takes one square, 64 bytes wide, after another through the top of UB."""
    builder = current()
    integers = DataType(f"int{src.dtype.bits}")
    dst, src, side = dst.reinterpret_cast(integers), src.reinterpret_cast(integers), _PIECE_BLOCKS * integers.per_block
    with builder.range(0, params.n_value, side) as row, builder.range(0, params.d_value, side) as column:
        rows = builder.binary("min", side, params.n_value - row)
        columns = builder.binary("min", side, params.d_value - column)
        with builder.range(0, params.nd_num) as matrix:
            source = src[matrix * params.src_nd_matrix_stride + row * params.src_d_value + column :]
            corner = matrix * params.dst_nz_matrix_stride + column * params.dst_nz_c0_stride + row * integers.per_block
            _square_to_nz(dst[corner:], source, rows, columns, params)
    order_pipes(HardEvent.MTE3_MTE2)  # so that a flag from MTE2 stands for the whole copy


def _square_to_nz(dst: BaseTensor, src: BaseTensor, rows: int, columns: int, params: Nd2NzParams) -> None:
    builder, dtype = current(), src.dtype
    half = SPARE_UB_BYTES // 2
    start, per_block = builder.chip.buffer_bytes(Memory.UB) - SPARE_UB_BYTES, dtype.per_block
    nd, nz = (LocalTensor.over(dtype, TPosition.VECCALC, base, base + half) for base in (start, start + half))
    strips = (columns + per_block - 1) // per_block
    order_pipes(HardEvent.MTE3_MTE2)
    read_padded_rows(nd, src, rows, columns, params.src_d_value)
    with builder.range(0, strips) as strip:
        strides = UnaryRepeatParams(1, 1, 1, strips)
        issue("adds", nz[strip * rows * per_block :], nd[strip * per_block :], 0, per_block, rows, strides)
    order_pipes(HardEvent.V_MTE3)
    with builder.range(0, strips) as strip:
        target = dst[strip * params.dst_nz_c0_stride * per_block :]
        issue("data_copy", target, nz[strip * rows * per_block :], DataCopyParams(rows, 1))


def read_padded_rows(dst: LocalTensor, src: BaseTensor, rows: int, columns: int, pitch: int) -> None:
    """Give the vector unit up to 255 rows of 16 or 32 bits, each filled up to whole blocks with zeros."""
    builder, per_block = current(), dst.dtype.per_block
    blocks, tail = (columns + per_block - 1) // per_block, columns % per_block
    gap = pitch // per_block - blocks
    is_one_copy = (pitch % per_block == 0) & (gap >= 0) & (gap <= _MAX_GAP_BLOCKS)
    with when(is_one_copy):
        issue("data_copy", dst, src, DataCopyParams(rows, blocks, gap, 0))
    with when(is_one_copy == 0), builder.range(0, rows) as row:
        issue("data_copy", dst[row * blocks * per_block :], src[row * pitch :], DataCopyParams(1, blocks))
    order_pipes(HardEvent.MTE2_V)
    with when(tail != 0):
        past_the_end = (2**per_block - (1 << tail), 0)
        issue("duplicate", dst[columns - tail :], 0, past_the_end, rows, 1, blocks)
        issue("pipe_barrier", PipeID.PIPE_V)


def order_pipes(event: HardEvent) -> None:
    """Use the compiler's flag, since a kernel may have set any other by hand."""
    issue("set_flag", event, AUTO_EVENT_ID)
    issue("wait_flag", event, AUTO_EVENT_ID)


def init_output(gm_workspace_addr: GlobalTensor, size: int, value: float = 0) -> None:
    """Fill `size` elements of global memory from the free part of UB. Nothing waits for the copies."""
    if "data_copy_pad" in current().chip.features:
        _fill(gm_workspace_addr, size, value, 255 * BLOCK_BYTES)
    else:
        raise Fault("unsupported", f"init_output does nothing on the {current().chip.name}; use init_global_memory")


def init_global_memory(gm_workspace_addr: GlobalTensor, size: int, value: float) -> None:
    """Fill `size` elements of global memory from the free part of UB, ahead of any later copy out."""
    _fill(gm_workspace_addr, size, value, 255 * REPEAT_BYTES)
    issue("pipe_barrier", PipeID.PIPE_MTE3)


def _fill(target: GlobalTensor, size: int, value: float, most_bytes: int) -> None:
    builder, dtype = current(), target.dtype
    with when(builder.chip.coupled or builder.place["is_aiv"]):
        tile = pop_stack_buffer(dtype)
        length = builder.binary("min", tile.size, most_bytes // dtype.sizeof())
        issue("duplicate", tile, value, length)
        set_and_wait(HardEvent.V_MTE3)
        # Without data_copy_pad, the scalar unit writes the elements past the last whole block.
        can_pad = "data_copy_pad" in builder.chip.features
        copied = size if can_pad else size - size % dtype.per_block
        with builder.range(0, copied, length) as start:
            count = builder.binary("min", length, copied - start)
            if can_pad:
                issue("data_copy_pad", target[start:], tile, DataCopyExtParams(1, dtype.bytes(count)))
            else:
                issue("data_copy", target[start:], tile, count)
        if not can_pad:
            with builder.range(copied, size) as index:
                target.set_value(index, value)
