"""Copies between memories: plain, strided, padded, and between ND and NZ."""

from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import DataType
from npusim.isa.op import (
    BLOCK_BYTES,
    TRANSFER,
    Access,
    Addresses,
    Lanes,
    Memory,
    Op,
    Pipe,
    Route,
    Tensor,
    ceil_div,
    round_up,
)
from npusim.isa.operands import need_range
from npusim.isa.overlaps import overlap_fault
from npusim.isa.storage import Combine, Storage
from npusim.isa.structures import (
    DataCopyExtParams,
    DataCopyPadExtParams,
    DataCopyPadParams,
    DataCopyParams,
    InitConstValueParams,
    Nd2NzParams,
    Nz2NdParamsFull,
)
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

Transform = Callable[[Storage, np.ndarray, tuple[Lanes, ...]], np.ndarray]
_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def move(
    ctx: Context,
    name: str,
    target: Access,
    source: Access,
    dtype: DataType,
    transform: Transform | None = None,
    *,
    cycles: float | None = None,
    route: Route | None = None,
    also_reads: tuple[Access, ...] = (),
) -> Op:
    """Build the op that moves `source` to `target`, reshaping or converting the bytes with `transform`."""
    path = ctx.path(source.memory, target.memory)
    combine = _atomic_update(ctx, name, dtype) if target.memory is Memory.GM else None

    def execute(storage: Storage, address: Addresses, data: tuple[Lanes, ...]) -> None:
        moved = storage.read(source, address)
        if transform:
            moved = transform(storage, moved, data)
        if combine:
            storage.gm.update(target, address, moved.view(dtype.numpy), storage.blocks, combine)
        else:
            storage.write(target, moved, address)

    op = Op(name, Pipe(path.pipe), latency=path.latency_cycles, execute=execute, size_bytes=target.size_bytes)
    op.accesses = tuple(a for a in (source, target, *also_reads) if a.memory is not Memory.GM)
    if Memory.GM in (source.memory, target.memory):
        op.kind = TRANSFER
        op.moving = source if source.memory is Memory.GM else target
        op.route = (route or Route(path, path.request_cycles))._replace(atomic=combine is not None)
        op.size_bytes = op.moving.size_bytes
        op.busy = max(path.issue_cycles, cycles or 0)  # the least; the memory model adds what addresses cost
    else:
        moved_bytes = max(source.size_bytes, target.size_bytes) if op.pipe is Pipe.V else target.size_bytes
        op.busy = path.issue_cycles + (moved_bytes / path.bytes_per_cycle if cycles is None else cycles)
    return op


def _atomic_update(ctx: Context, name: str, dtype: DataType) -> Combine | None:
    modes, saturate = ctx.state.modes, ctx.chip.vector.saturates
    if modes.atomic is None:
        return None
    ctx.need_dtype(f"an atomic {name}", dtype, ctx.chip.atomic_dtypes)
    if modes.atomic_dtype not in (None, dtype):
        raise Fault("unsupported", f"atomics are set to {modes.atomic_dtype}, but {name} writes {dtype}")
    function = _ATOMICS[modes.atomic]
    return lambda old, new: rounding.finish(function(rounding.widen(old), rounding.widen(new)), dtype, saturate)


def _bursts(dst: Tensor, src: Tensor, count: int, burst: int, dst_pitch: int, src_pitch: int) -> tuple[Access, Access]:
    if count == 1 or burst == dst_pitch == src_pitch:
        return dst.access(True, count * burst), src.access(False, count * burst)
    return dst.access(True, burst, (count, dst_pitch)), src.access(False, burst, (count, src_pitch))


def _check_plain(name: str, dst: Tensor, src: Tensor) -> None:
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    need_memory(name, (Memory.GM, Memory.UB, Memory.L1), src)
    need_memory(name, (Memory.GM, Memory.UB, Memory.L1, Memory.BIAS), dst)


@instruction("data_copy", "count", traits=Trait.COPIES | Trait.DRAINS | Trait.WHOLE_BLOCKS)
def copy_count(ctx: Context, dst: Tensor, src: Tensor, count: int) -> None:
    need_range("data_copy", 0, 65536 * src.dtype.per_block - 1, count=count)
    blocks, dropped = divmod(src.dtype.bytes(count), BLOCK_BYTES)
    if dropped:
        remedy = "use data_copy_pad" if "data_copy_pad" in ctx.chip.features else "pad the array to whole blocks"
        moved = blocks * src.dtype.per_block
        message = f"data_copy of {count} {src.dtype} elements moves only {moved}"
        ctx.warnings.append(("alignment", f"{message}: the length is rounded down to 32-byte blocks; {remedy}"))
    copy_blocks(ctx, dst, src, DataCopyParams(1, ceil_div(blocks, 2) if dst.memory is Memory.BIAS else blocks))


@instruction("data_copy", "blocks")
def copy_blocks(ctx: Context, dst: Tensor, src: Tensor, repeat_params: DataCopyParams) -> None:
    name, (count, length, src_gap, dst_gap) = ctx.name, repeat_params.bursts
    ctx.path(src.memory, dst.memory)
    need_range(name, 0, 4095, block_count=count)
    need_range(name, 0, 65535, block_len=length, src_stride=src_gap, dst_stride=dst_gap)
    if dst.memory is Memory.BIAS:
        _copy_bias(ctx, dst, src, count * length)
        return
    _check_plain(name, dst, src)
    if count and length:
        pitches = (length + dst_gap) * BLOCK_BYTES, (length + src_gap) * BLOCK_BYTES
        target, source = _bursts(dst, src, count, length * BLOCK_BYTES, *pitches)
        ctx.emit(move(ctx, name, target, source, dst.dtype))
        if dst.memory is src.memory:
            _check_read_first(name, target, source)


def _check_read_first(name: str, target: Access, source: Access) -> None:
    """A copy within one buffer goes a block at a time, and must not read a block that it has written."""
    extents = [(access.start, access.start + access.span) for access in (source, target)]
    if max(extents)[0] < min(extents)[1]:
        read, written = (
            (a.start + a.burst_offsets[:, None] + np.arange(0, a.burst, BLOCK_BYTES)) for a in (source, target)
        )
        _, reads, writes = np.intersect1d(read, written, return_indices=True)
        if (writes < reads).any():
            raise overlap_fault(name, "an earlier repeat", *extents)


def _copy_bias(ctx: Context, dst: Tensor, src: Tensor, units: int) -> None:
    """The bias table is filled in units of 64 source bytes, and widens float16 on the way."""
    need_aligned("data_copy", dst, src)
    if src.dtype.name != "float16" or dst.dtype.name != "float32":
        need_same_dtype("data_copy", dst, src)
    source = src.access(False, min(units * 64, src.end - src.address))
    target = dst.access(True, source.burst * dst.dtype.bits // src.dtype.bits)

    def widen(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        return raw.view(src.dtype.numpy).astype(dst.dtype.numpy).view(np.uint8)

    if units:
        ctx.emit(move(ctx, "data_copy", target, source, dst.dtype, widen))


@instruction("data_copy_pad", traits=Trait.COPIES | Trait.REARRANGES | Trait.PADS)
def copy_padded(
    ctx: Context, dst: Tensor, src: Tensor, data_copy_params: DataCopyExtParams | DataCopyParams,
    pad_params: DataCopyPadExtParams | DataCopyPadParams | None = None,
) -> None:  # fmt: skip
    """Copy between GM and UB to the byte. The length and gaps in global memory count bytes; gaps in UB count blocks."""
    name, size, (count, length, src_gap, dst_gap) = ctx.name, src.dtype.sizeof(), data_copy_params.bursts
    padding = pad_params or DataCopyPadParams()
    ctx.need("data_copy_pad", f"{name}; use data_copy on whole 32-byte blocks")
    need_memory(name, (Memory.GM, Memory.UB), dst, src)
    need_memory(name, (Memory.UB,) if src.memory is Memory.GM else (Memory.GM,), dst)
    _check_plain(name, dst, src)
    is_pad, left, right = padding.is_pad, padding.left_padding, padding.right_padding
    need_range(name, 0, 4095, block_count=count)
    need_range(name, 0, 2**21 - 1, block_len=length)
    need_range(name, 0, 2**32 - 1, src_stride=src_gap, dst_stride=dst_gap)
    need_range(name, 0, BLOCK_BYTES // size, left_padding=left, right_padding=right)
    if length % size:
        raise Fault("alignment", f"{name}: block_len counts bytes, and {length} is not whole {src.dtype} elements")
    if not count or not length:
        return
    if dst.memory is Memory.GM:
        src_pitch = round_up(length, BLOCK_BYTES) + src_gap * BLOCK_BYTES
        ctx.emit(move(ctx, name, *_bursts(dst, src, count, length, length + dst_gap, src_pitch), dst.dtype))
        return
    row = round_up(length + (left + right) * size, BLOCK_BYTES)
    pitches = row + dst_gap * BLOCK_BYTES, length + src_gap
    if row == length:
        ctx.emit(move(ctx, name, *_bursts(dst, src, count, length, *pitches), dst.dtype))
        return
    register = ctx.state.modes.pad_value

    def pad(storage: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        rows = np.full((storage.lanes, count, row), storage.poison, np.uint8)
        values = rows.view(src.dtype.numpy)
        if not left and not right:
            values[...] = raw.view(src.dtype.numpy)[..., :1]
        elif (value := data[0] if is_pad else register) is not None:
            values[...] = storage.column(value, src.dtype)[..., None]
        rows[..., left * size : left * size + length] = raw
        return rows

    target, source = dst.access(True, row, (count, pitches[0])), src.access(False, length, (count, pitches[1]))
    ctx.emit(move(ctx, name, target, source, dst.dtype, pad))


@instruction("data_copy", "nd2nz", op_name="data_copy_nd2nz")
def copy_nd_to_nz(ctx: Context, dst: Tensor, src: Tensor, intri_params: Nd2NzParams) -> None:
    name, dtype, p = ctx.name, src.dtype, intri_params
    matrices, rows, columns, src_pitch = p.nd_num, p.n_value, p.d_value, p.src_d_value
    c0_stride, n_stride = p.dst_nz_c0_stride, p.dst_nz_n_stride
    src_matrix_stride, dst_matrix_stride = p.src_nd_matrix_stride, p.dst_nz_matrix_stride
    need_memory(name, (Memory.GM,), src)
    need_memory(name, (Memory.L1, Memory.UB), dst)
    _check_plain(name, dst, src)
    need_range(name, 0, 4095, nd_num=matrices)
    need_range(name, 0, 16384, n_value=rows)
    need_range(name, 0, 65535, d_value=columns, src_nd_matrix_stride=src_matrix_stride)
    need_range(name, 0, 65535, dst_nz_matrix_stride=dst_matrix_stride)
    if not (matrices and rows and columns):
        return
    need_range(name, 1, 65535, src_d_value=src_pitch)
    need_range(name, 1, 16384, dst_nz_c0_stride=c0_stride, dst_nz_n_stride=n_stride)
    row_bytes = dtype.bytes(columns)
    blocks = ceil_div(row_bytes, BLOCK_BYTES)
    source = src.access(False, row_bytes, (matrices, dtype.bytes(src_matrix_stride)), (rows, dtype.bytes(src_pitch)))
    matrix = (matrices, dtype.bytes(dst_matrix_stride))
    target = dst.access(True, BLOCK_BYTES, matrix, (blocks, c0_stride * BLOCK_BYTES), (rows, n_stride * BLOCK_BYTES))

    def to_nz(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        if row_bytes % BLOCK_BYTES:
            raw = np.pad(raw, [(0, 0)] * 3 + [(0, -row_bytes % BLOCK_BYTES)])
        return raw.reshape(-1, matrices, rows, blocks, BLOCK_BYTES).swapaxes(2, 3)

    dma = ctx.chip.dma
    route = Route(
        ctx.path(src.memory, dst.memory),
        dma.nd2nz_request_cycles,
        dma.nd2nz_unaligned_row_cycles,
        dma.nd2nz_miss_rate_ratio,
        dma.nd2nz_rate_ratio,
        dst.memory is Memory.L1,
    )
    ctx.emit(move(ctx, name, target, source, dtype, to_nz, route=route))


@instruction("data_copy", "nz2nd", op_name="data_copy_nz2nd", traits=Trait.COPIES)
def copy_nz_to_nd(ctx: Context, dst: Tensor, src: Tensor, intri_params: Nz2NdParamsFull) -> None:
    """The library issues one strided copy per column of fractals, so every burst is 16 elements long."""
    name, dtype, p = ctx.name, src.dtype, intri_params
    matrices, rows, columns, src_n_stride, dst_pitch = p.nd_num, p.n_value, p.d_value, p.src_n_stride, p.dst_d_stride
    src_matrix_stride, dst_matrix_stride = p.src_nd_matrix_stride, p.dst_nd_matrix_stride
    need_memory(name, (Memory.UB,), src)
    need_memory(name, (Memory.GM,), dst)
    _check_plain(name, dst, src)
    need_range(name, 0, 4095, nd_num=matrices, src_n_stride=src_n_stride, src_nd_matrix_stride=src_matrix_stride)
    need_range(name, 0, 8192, n_value=rows, d_value=columns)
    need_range(name, 0, 65535, dst_d_stride=dst_pitch, dst_nd_matrix_stride=dst_matrix_stride)
    burst = dtype.bytes(16)
    if columns % 16 or burst % BLOCK_BYTES:
        raise Fault("alignment", f"{name}: d_value must be a multiple of 16 elements of 16 bits or more")
    if matrices and rows and columns:
        strips = columns // 16
        matrix = (matrices, src_matrix_stride * 16 * burst)
        source = src.access(False, burst, matrix, (strips, src_n_stride * burst), (rows, burst))
        matrix = (matrices, dtype.bytes(dst_matrix_stride))
        target = dst.access(True, burst, matrix, (strips, burst), (rows, dtype.bytes(dst_pitch)))
        ctx.emit(move(ctx, name, target, source, dtype))


@instruction("init_const_value")
def fill(ctx: Context, dst: Tensor, init_const_value_params: InitConstValueParams) -> None:
    """Fill L1 in blocks, or L0A or L0B in fractals."""
    name, p = ctx.name, init_const_value_params
    repeats, length, gap = p.repeat_times, p.block_num, p.dst_gap
    need_memory(name, (Memory.L1, Memory.L0A, Memory.L0B), dst)
    need_aligned(name, dst)
    need_range(name, 0, 32767, repeat_times=repeats, block_num=length, dst_gap=gap)
    in_l1 = dst.memory is Memory.L1
    unit, path = (BLOCK_BYTES, ctx.path(Memory.GM, Memory.L1)) if in_l1 else (512, ctx.path(Memory.L1, dst.memory))
    target = dst.access(True, length * unit, (repeats, (length + gap) * unit))

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        storage.view(target).view(dst.dtype.numpy)[...] = storage.column(data[0], dst.dtype)[..., None]

    if repeats and length:
        busy, latency = target.size_bytes / path.bytes_per_cycle, ctx.path(Memory.L1, Memory.L0A).latency_cycles
        op = Op(name, Pipe(path.pipe), busy=busy, latency=latency, accesses=(target,), execute=execute)
        op.size_bytes = target.size_bytes
        ctx.emit(op)
