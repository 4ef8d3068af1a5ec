"""Copies between memories: plain, strided and padded."""

from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import DataType, bfloat16, float16, float32, int4, int64
from npusim.isa.op import (
    BLOCK_BYTES,
    FRACTAL_BYTES,
    TRANSFER,
    Access,
    Addresses,
    Lanes,
    Memory,
    Op,
    Pipe,
    Route,
    Tensor,
    round_up,
)
from npusim.isa.operands import Data, need_range
from npusim.isa.overlaps import overlap_fault
from npusim.isa.storage import Combine, Storage
from npusim.isa.structures import (
    DataCopyExtParams,
    DataCopyPadExtParams,
    DataCopyPadParams,
    DataCopyParams,
    InitConstValueParams,
)
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

Transform = Callable[[Storage, np.ndarray, tuple[Lanes, ...]], np.ndarray]
_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum}
_BIAS_UNIT_BYTES = 64
_FIXBUF_UNIT_BYTES = 128
_UNIT_BYTES = {Memory.BIAS: _BIAS_UNIT_BYTES, Memory.FIXBUF: _FIXBUF_UNIT_BYTES}  # of a copy's length, if not a block
_PAD_REGISTER = "copy_padding"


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
        op.route = (route or Route(path))._replace(atomic=combine is not None)
        op.size_bytes = op.moving.size_bytes
        op.busy = max(path.issue_cycles, cycles or 0)  # the least; the memory model adds what addresses cost
    else:
        moved_bytes = max(source.size_bytes, target.size_bytes) if op.pipe is Pipe.V else target.size_bytes
        op.busy = path.issue_cycles + (moved_bytes / path.bytes_per_cycle if cycles is None else cycles)
    return op


def _atomic_update(ctx: Context, name: str, dtype: DataType) -> Combine | None:
    modes, saturate = ctx.depend_on("atomic"), ctx.chip.vector.saturates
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


def check_operands(ctx: Context, dst: Tensor, src: Tensor) -> None:
    name = ctx.name
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    need_memory(name, (Memory.GM, Memory.UB, Memory.L1), dst, src)
    if src.dtype is bfloat16 and ctx.version == 200:
        raise Fault("unsupported", f"the {ctx.chip.name} has no bfloat16; {name} can move its bits as int16")


def need_disjoint(ctx: Context, target: Access, fields: str) -> None:
    """The chip writes the bursts of one instruction in no fixed order, and says nothing if they overlap."""
    reach = target.burst
    for stride, count in sorted((stride, count) for count, stride in target.dims if count > 1):
        if stride < reach:  # the dimensions do not nest, but they may still interleave
            if target.span < target.size_bytes or np.diff(np.sort(target.burst_offsets)).min() < target.burst:
                message = f"{ctx.name} writes some bytes of {target.memory} twice, in no fixed order; raise {fields}"
                ctx.report("race", message)
            return
        reach += (count - 1) * stride


def warn_library_differs(ctx: Context, behaviour: str, remedy: str) -> None:
    message = f"this {ctx.name} is simulated as the manual describes it, but the library's source {behaviour}"
    ctx.warnings.append(("unsupported", f"{message}, so a chip may give another result; {remedy}"))


def warn_if_empty(ctx: Context) -> None:
    """Only the 910B promises to skip a copy of nothing."""
    if ctx.version == 200:
        message = f"{ctx.name} moves no bytes, which the {ctx.chip.name} does not allow; skip the call"
        ctx.warnings.append(("out_of_bounds", message))


@instruction("data_copy", "count", traits=Trait.COPIES | Trait.DRAINS | Trait.WHOLE_BLOCKS)
def copy_count(ctx: Context, dst: Tensor, src: Tensor, count: int) -> None:
    unit_bytes = _UNIT_BYTES.get(dst.memory, BLOCK_BYTES)
    per_unit = unit_bytes // src.dtype.sizeof()
    need_range(ctx.name, 0, 65536 * per_unit - 1, count=count)
    units, dropped = divmod(count, per_unit)
    if dropped:
        can_pad = "data_copy_pad" in ctx.chip.features and Memory.UB in (dst.memory, src.memory)
        remedy = "use data_copy_pad" if can_pad else "pad the array to whole blocks"
        message = f"data_copy of {count} {src.dtype} elements moves only {units * per_unit}"
        ctx.warnings.append(
            ("alignment", f"{message}: the length is rounded down to {unit_bytes}-byte blocks; {remedy}")
        )
    if src.dtype is int4:
        message = f"{ctx.name} counts each int4 as a byte, and so moves {2 * units * per_unit} of them, not {count}"
        ctx.warnings.append(("unsupported", f"{message}; give the length in blocks with DataCopyParams"))
    copy_blocks(ctx, dst, src, DataCopyParams(1, units))


@instruction("data_copy", "blocks")
def copy_blocks(ctx: Context, dst: Tensor, src: Tensor, repeat_params: DataCopyParams) -> None:
    name, (count, length, src_gap, dst_gap) = ctx.name, repeat_params.bursts
    ctx.path(src.memory, dst.memory)
    if dst.memory is Memory.BIAS:
        _copy_bias(ctx, dst, src, repeat_params)
        return
    if dst.memory is Memory.FIXBUF:
        _copy_quantisation_words(ctx, dst, src, repeat_params)
        return
    check_operands(ctx, dst, src)
    if not (count and length):
        warn_if_empty(ctx)
        return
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


def _copy_bias(ctx: Context, dst: Tensor, src: Tensor, params: DataCopyParams) -> None:
    """The length counts 64 source bytes, and the gaps 32 bytes in L1 and 64 in the table. It widens float16."""
    name, (count, length, src_gap, dst_gap) = ctx.name, params.bursts
    need_aligned(name, dst, src)
    ctx.need_dtype(f"{name} into the bias table", dst.dtype, ("float32", "int32"))
    if (src.dtype, dst.dtype) != (float16, float32):
        need_same_dtype(name, dst, src)
    if not (count and length):
        return
    read = length * _BIAS_UNIT_BYTES
    if count == 1 and read - _BIAS_UNIT_BYTES < src.end - src.address:  # the rest of the last unit does no harm
        read = min(read, src.end - src.address)
    written = read * dst.dtype.bits // src.dtype.bits
    source = src.access(False, read, (count, read + src_gap * BLOCK_BYTES))
    target = dst.access(True, written, (count, written + dst_gap * _BIAS_UNIT_BYTES))

    def widen(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        return raw.view(src.dtype.numpy).astype(dst.dtype.numpy).view(np.uint8)

    ctx.emit(move(ctx, name, target, source, dst.dtype, widen))


def _copy_quantisation_words(ctx: Context, dst: Tensor, src: Tensor, params: DataCopyParams) -> None:
    """The length counts 128 bytes, and the gaps 32 bytes in L1 and 128 in Fixpipe's buffer."""
    name, (count, length, src_gap, dst_gap) = ctx.name, params.bursts
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    if count and length:
        burst = length * _FIXBUF_UNIT_BYTES
        pitches = burst + dst_gap * _FIXBUF_UNIT_BYTES, burst + src_gap * BLOCK_BYTES
        ctx.emit(move(ctx, name, *_bursts(dst, src, count, burst, *pitches), dst.dtype))


@instruction(
    "data_copy_pad",
    traits=Trait.COPIES | Trait.REARRANGES | Trait.PADS,
    needs=("data_copy_pad", "data_copy_pad; use data_copy on whole 32-byte blocks"),
)
def copy_padded(
    ctx: Context, dst: Tensor, src: Tensor, data_copy_params: DataCopyExtParams | DataCopyParams,
    pad_params: DataCopyPadExtParams | DataCopyPadParams | None = None,
) -> None:  # fmt: skip
    """Copy between GM and UB to the byte. The length and gaps in global memory count bytes; gaps in UB count blocks."""
    name, size, (count, length, src_gap, dst_gap) = ctx.name, src.dtype.sizeof(), data_copy_params.bursts
    padding = pad_params or DataCopyPadParams()
    left, right = padding.left_padding, padding.right_padding
    need_memory(name, (Memory.GM, Memory.UB), dst, src)
    need_memory(name, (Memory.UB,) if src.memory is Memory.GM else (Memory.GM,), dst)
    check_operands(ctx, dst, src)
    need_range(name, 0, BLOCK_BYTES // size, left_padding=left, right_padding=right)
    if isinstance(padding, DataCopyPadExtParams) and padding.dtype is not src.dtype:
        raise Fault("unsupported", f"{name} copies {src.dtype}, but its DataCopyPadExtParams are for {padding.dtype}")
    if dst.memory is Memory.GM and (padding.is_pad or left or right):
        raise Fault("unsupported", f"{name} pads only on the way into UB; leave pad_params out")
    if length % size:
        raise Fault("alignment", f"{name}: block_len counts bytes, and {length} is not whole {src.dtype} elements")
    if padding.is_pad:
        _write_pad_register(ctx, padding)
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
    set_value, word = ctx.depend_on("pad_value").pad_value, f"u{min(size, 4)}"  # 64-bit types move as pairs of words

    def pad(storage: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        rows = np.full((storage.lanes, count, row), storage.poison, np.uint8)
        if not left and not right:
            rows.view(word)[...] = raw.view(word)[..., :1]
        elif padding.is_pad:
            rows.view(word)[...] = _pad_bits(storage, padding, data[0])[..., None]
        elif set_value is not None:
            rows.view(word)[...] = _bits(storage.column(set_value, src.dtype))[..., None]
        elif _PAD_REGISTER in storage.registers:
            rows.view(word)[...] = storage.registers[_PAD_REGISTER][..., None]
        rows[..., left * size : left * size + length] = raw
        return rows

    target, source = dst.access(True, row, (count, pitches[0])), src.access(False, length, (count, pitches[1]))
    ctx.uses = (_PAD_REGISTER,) if (left or right) and not padding.is_pad and set_value is None else ()
    ctx.emit(move(ctx, name, target, source, dst.dtype, pad))


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def _pad_bits(storage: Storage, padding: DataCopyPadExtParams | DataCopyPadParams, value: Lanes) -> np.ndarray:
    if isinstance(padding, DataCopyPadParams):
        return _bits(storage.column(value, int64))
    if padding.dtype.bits == 64 and np.any(value):
        raise Fault("unsupported", f"data_copy_pad can pad {padding.dtype} only with 0")
    return _bits(storage.column(value, padding.dtype))


def _write_pad_register(ctx: Context, padding: DataCopyPadExtParams | DataCopyPadParams) -> None:
    """The library puts padding_value where set_pad_value puts its own, and leaves it there for later copies."""

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        storage.registers[_PAD_REGISTER] = np.broadcast_to(_pad_bits(storage, padding, data[0]), (storage.lanes, 1))

    ctx.set_modes(pad_value=None)
    ctx.sets = (_PAD_REGISTER,)
    ctx.emit(Op("set_pad_value", Pipe.S, execute=execute))


@instruction("set_pad_bits", op_name="set_pad_value", only_in=220)
def set_pad_bits(ctx: Context, bits: Data) -> None:
    """Set the pad value by its bits, whatever the type of the later copies."""
    _write_pad_register(ctx, DataCopyPadParams())


@instruction("init_const_value")
def fill(ctx: Context, dst: Tensor, init_const_value_params: InitConstValueParams) -> None:
    """Fill L1 in blocks, or L0A or L0B in fractals. On the 310P each repeat fills the next fractal."""
    name, p, in_l1 = ctx.name, init_const_value_params, dst.memory is Memory.L1
    need_memory(name, (Memory.L1, Memory.L0A, Memory.L0B), dst)
    need_aligned(name, dst)
    wider_types = ("bfloat16", "int32", "uint32", "float32") if ctx.version == 220 else ()
    ctx.need_dtype(name, dst.dtype, ("int16", "uint16", "float16", *wider_types))
    unit = BLOCK_BYTES if in_l1 else FRACTAL_BYTES
    length, gap = p.block_num * unit, p.dst_gap * unit
    if ctx.version == 200:
        need_range(name, 0, 255, repeat_times=p.repeat_times)
        if length not in (0, FRACTAL_BYTES) or gap:
            message = f"{name} fills 512 bytes a repeat on the {ctx.chip.name}, whatever block_num and dst_gap are"
            ctx.warnings.append(("unsupported", message))
        length, gap = FRACTAL_BYTES, 0
    target = dst.access(True, length, (p.repeat_times, length + gap))

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        storage.view(target).view(dst.dtype.numpy)[...] = storage.column(data[0], dst.dtype)[..., None]

    if target.size_bytes:
        path = ctx.path(Memory.GM, Memory.L1) if in_l1 else ctx.path(Memory.L1, dst.memory)
        busy, latency = target.size_bytes / path.bytes_per_cycle, ctx.path(Memory.L1, Memory.L0A).latency_cycles
        op = Op(name, Pipe(path.pipe), busy=busy, latency=latency, accesses=(target,), execute=execute)
        op.size_bytes = target.size_bytes
        ctx.emit(op)
