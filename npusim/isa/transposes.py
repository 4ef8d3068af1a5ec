"""The vector unit's transposes: of one fractal, of lists of blocks, and between NCHW and NHWC."""

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks
from npusim.isa.context import Context
from npusim.isa.copies import copy_count
from npusim.isa.dtypes import DataType
from npusim.isa.enums import TransposeType
from npusim.isa.op import BLOCK_BYTES, Access, Memory, Tensor, ceil_div
from npusim.isa.operands import need_range
from npusim.isa.overlaps import Items, may_meet, need_apart, report_overlap, span_of, written_before_read
from npusim.isa.permutes import check_operands
from npusim.isa.repeats import emit_vector, need_scratch
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_structures import TransDataTo5HDParams, TransposeParamsExt


@instruction("transpose", traits=Trait.REARRANGES)
def transpose(ctx: Context, dst: Tensor, src: Tensor) -> None:
    """Transpose one 16 x 16 matrix of a 16-bit type, which may be done in place."""
    check_operands(ctx.name, dst, src)
    source, target = src.access(False, 512), dst.access(True, 512)
    if src.address != dst.address:
        need_apart(ctx, "src and dst, unless they are the same,", [source], [target])

    def execute(storage: Storage, *_: object) -> None:
        matrix = storage.view(source).view(np.uint16).reshape(-1, 16, 16)
        storage.write(target, matrix.swapaxes(1, 2).reshape(-1, 256).view(np.uint8))

    emit_vector(ctx, dst.dtype, 2, execute, accesses=[source, target])


@instruction("transpose", "images", unit="trans_data_to_5hd")
def transpose_images(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, params: TransposeParamsExt
) -> None:
    """Turn NCHW into NHWC or back. The other types of transpose use neither the buffer nor `n_size` and `c_size`."""
    name, dtype, p, kind = ctx.name, dst.dtype, params, params.transpose_type
    pixels, channels = p.h_size * p.w_size, p.c_size
    if kind is TransposeType.TRANSPOSE_ND2ND_B16:
        need_range(name, 16, 16, h_size=p.h_size, w_size=p.w_size)
        ctx.unit = "transpose"
        transpose(ctx, dst, src)
        return
    check_operands(name, dst, src, shared_tmp_buffer)
    need_range(name, 0, 4095, **{"h_size * w_size": pixels})
    if pixels % dtype.per_block:
        raise Fault("alignment", f"{name}: h_size * w_size must be a multiple of {dtype.per_block}, but is {pixels}")
    count = p.n_size * channels * pixels
    if kind is TransposeType.TRANSPOSE_TYPE_NONE or not count:
        return
    if channels == 1:
        copy_count(ctx, dst, src, count)
        return
    to_nhwc = kind is TransposeType.TRANSPOSE_NCHW2NHWC
    source, target = src.access(False, dtype.bytes(count)), dst.access(True, dtype.bytes(count))
    need_apart(ctx, "src and dst", [source], [target])
    blocks_per_fractal = max(16, dtype.per_block)
    blocks, scratch, passes = source.burst // BLOCK_BYTES, [], 1
    steps = p.n_size * ceil_div(blocks // p.n_size, blocks_per_fractal)
    if ctx.version == 220:  # the library transposes each fractal twice, and between those moves its blocks one by one
        size = (channels + 2 if to_nhwc else 2 * channels + 1) * blocks_per_fractal * BLOCK_BYTES
        need_scratch(ctx, "shared_tmp_buffer", shared_tmp_buffer, size // shared_tmp_buffer.dtype.sizeof())
        scratch, steps, passes = [shared_tmp_buffer.access(True, size)], 2 * steps, 3 * steps + blocks
        need_apart(ctx, "shared_tmp_buffer and an operand", scratch, [source, target])

    def execute(storage: Storage, *_: object) -> None:
        shape = (channels, pixels) if to_nhwc else (pixels, channels)
        images = storage.view(source).view(f"u{dtype.sizeof()}").reshape(storage.lanes, p.n_size, *shape)
        storage.write(target, images.swapaxes(2, 3).reshape(storage.lanes, -1).view(np.uint8))
        for access in scratch:
            storage.view(access)[...] = storage.poison

    emit_vector(ctx, dtype, steps, execute, accesses=[source, *scratch, target], passes=passes)


@instruction("trans_data_to_5hd", traits=Trait.REARRANGES)
def transpose_blocks(
    ctx: Context, dst_list: tuple[Tensor, ...], src_list: tuple[Tensor, ...], params: TransDataTo5HDParams
) -> None:
    """Transpose the matrix whose 16 rows are the blocks of `src_list` into the 16 blocks of `dst_list`.

    An 8-bit type takes and fills half of each block. A single repeat starts one stride past the lists' addresses.
    """
    name, repeats = ctx.name, params.repeat_times
    if len(dst_list) != 16 or len(src_list) != 16:
        raise Fault("unsupported", f"{name} takes two lists of 16 tensors")
    dtype = dst_list[0].dtype
    check_operands(name, dst_list[0], src_list[0], *dst_list, *src_list)
    if any(tensor.dtype is not dtype for tensor in (*dst_list, *src_list)):
        raise Fault("unsupported", f"{name} needs tensors of one type in both lists")
    row_bytes = min(BLOCK_BYTES, dtype.bytes(16))
    if row_bytes == BLOCK_BYTES and (params.dst_high_half or params.src_high_half):
        masks.warn_of_unused(ctx, "the choice of a high half", f"a row of {dtype} fills its block")

    def rows_of(tensors: tuple[Tensor, ...], write: bool, stride: int, high_half: bool) -> list[Access]:
        pitch = stride * BLOCK_BYTES
        offset = (pitch if repeats == 1 else 0) + (BLOCK_BYTES - row_bytes if high_half else 0)
        return [tensor.access(write, row_bytes, (repeats, pitch), offset=offset) for tensor in tensors]

    sources = rows_of(src_list, False, params.src_rep_stride, params.src_high_half)
    targets = rows_of(dst_list, True, params.dst_rep_stride, params.dst_high_half)
    if repeats and may_meet(sources, targets):
        _check_rows(ctx, sources, targets)

    def execute(storage: Storage, *_: object) -> None:
        rows = np.stack([storage.view(source) for source in sources], axis=2).view(dtype.numpy)
        blocks = np.ascontiguousarray(rows.swapaxes(2, 3)).reshape(rows.shape).view(np.uint8)
        for row, target in enumerate(targets):
            storage.write(target, blocks[:, :, row])

    ctx.code += ScalarCode(issue=16)  # the 32 addresses go into their registers in pairs
    emit_vector(ctx, dtype, repeats, execute, accesses=[*_joined(sources), *_joined(targets)])


@instruction("trans_data_to_5hd", "addresses")
def transpose_at_addresses(
    ctx: Context, dst_list: tuple[int, ...], src_list: tuple[int, ...], params: TransDataTo5HDParams, dtype: DataType
) -> None:
    """The lists hold byte addresses in UB."""
    buffers = [slot for _, queue in ctx.state.queues if queue.memory is Memory.UB for slot in queue.slots]

    def tensor_at(address: int) -> Tensor:
        holders = ((slot.base, slot.end) for slot in buffers if slot.base <= address < slot.end)
        return Tensor(Memory.UB, dtype, address, *next(holders, (address, ctx.chip.buffer_bytes(Memory.UB))))

    transpose_blocks(ctx, tuple(map(tensor_at, dst_list)), tuple(map(tensor_at, src_list)), params)


def _check_rows(ctx: Context, sources: list[Access], targets: list[Access]) -> None:
    """Each repeat must write the very rows that it reads, or none of them, and none that a later repeat reads."""
    size, spans = sources[0].burst, (span_of(sources), span_of(targets))
    read, written = (np.stack([(a.start + a.burst_offsets) // size for a in rows], 1) for rows in (sources, targets))
    turns = np.arange(len(read)).repeat(16)
    if written_before_read(Items(written, 8 * size, turns), Items(read, 8 * size, turns)):
        report_overlap(ctx, "an earlier repeat", *spans)
    for mine, theirs in zip(map(set, read.tolist()), map(set, written.tolist())):
        if mine & theirs and mine != theirs:
            report_overlap(ctx, "another lane", *spans)


def _joined(rows: list[Access]) -> list[Access]:
    """Make one access of evenly spaced rows of one buffer, which is quicker to check."""
    first, pitch = rows[0], rows[1].start - rows[0].start
    if pitch <= 0 or any(row != first._replace(start=first.start + i * pitch) for i, row in enumerate(rows)):
        return rows
    return [first._replace(dims=(*first.dims, (len(rows), pitch)))]
