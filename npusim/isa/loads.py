"""Loads into L0A and L0B: whole fractals, transposed squares, and sparse weights."""

import dataclasses
from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.copies import move, need_disjoint, warn_library_differs
from npusim.isa.dtypes import DataType, int4, pack, unpack
from npusim.isa.op import FRACTAL_BYTES, Memory, Tensor
from npusim.isa.storage import Storage
from npusim.isa.structures import LoadData2DParams, LoadData2dTransposeParams
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

_TYPES_310P = ("int4", "int8", "uint8", "float16")
_TYPES_910B = (*_TYPES_310P, "bfloat16", "int32", "uint32", "float32")


def check_load(ctx: Context, dst: Tensor, src: Tensor, two_d: bool = False) -> None:
    """Only the plain 2D form reads global memory, writes L1 and takes 16-bit integers."""
    name, types = ctx.name, _TYPES_910B if ctx.version == 220 else _TYPES_310P
    need_memory(name, (Memory.L1, Memory.GM) if two_d else (Memory.L1,), src)
    need_memory(name, (Memory.L0A, Memory.L0B, Memory.L1) if two_d else (Memory.L0A, Memory.L0B), dst)
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    ctx.need_dtype(name, dst.dtype, (*types, "int16", "uint16") if two_d else types)


def _skip_to_start(
    advance: Callable[[int, int, DataType], int], dst: Tensor, src: Tensor, params: LoadData2DParams
) -> tuple[Tensor, Tensor, LoadData2DParams]:
    """Point a source in global memory at its lowest fractal, which may then differ between cores at no cost."""
    if src.memory is not Memory.GM:
        return dst, src, params
    lowest = params.start_index
    if not isinstance(params.addr_mode, int) or params.addr_mode:
        lowest = lowest - (params.addr_mode != 0) * (params.repeat_times - 1) * params.src_stride
    address = advance(src.address, lowest * 16 * src.dtype.per_block, src.dtype)
    beyond_field = params.start_index & ~0xFFFF  # 0, unless the decoder is to refuse it
    return dst, src._replace(address=address), dataclasses.replace(params, start_index=beyond_field)


@instruction("load_data", "2d", traits=Trait.REARRANGES, prepare=_skip_to_start)
def load_2d(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2DParams) -> None:
    """Move whole fractals."""
    name, transpose, repeats, src_stride = ctx.name, params.if_transpose, params.repeat_times, params.src_stride
    backwards = params.addr_mode and repeats > 1 and src_stride
    check_load(ctx, dst, src, two_d=True)
    if transpose and (dst.dtype.bits != 16 or src.memory is Memory.GM):
        remedy = "use load_data_with_transpose" if ctx.version == 220 else "transpose others in UB"
        raise Fault("unsupported", f"{name} transposes only 16-bit types from L1; {remedy}")
    if dst.dtype is int4 and src.memory is Memory.GM:
        raise Fault("unsupported", f"{name} takes int4 only from L1; load it from GM as int8")
    if backwards and dst.memory is not Memory.L1:
        raise Fault("unsupported", f"{name} steps backwards only from GM to L1; elsewhere addr_mode must be 0")

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        fractals = raw.view(np.uint16).reshape(-1, repeats, 16, 16).swapaxes(2, 3)
        return fractals.reshape(-1, repeats, 256).view(np.uint8)

    if repeats:
        target = dst.access(True, FRACTAL_BYTES, (repeats, (1 + params.dst_gap) * FRACTAL_BYTES))
        start = params.start_index * FRACTAL_BYTES
        source = src.access(False, FRACTAL_BYTES, (repeats, src_stride * FRACTAL_BYTES), offset=start)
        transform = transposed if transpose else _last_first if backwards else None
        ctx.emit(move(ctx, name, target, source, dst.dtype, transform))


def _last_first(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
    return raw[:, ::-1]


@instruction("load_data_with_transpose", traits=Trait.REARRANGES, only_in=220)
def load_transposed(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2dTransposeParams) -> None:
    """Transpose squares: one fractal of a 16-bit type, two of an 8-bit or 32-bit type, or four of int4."""
    name, dtype, repeats, src_stride = ctx.name, dst.dtype, params.repeat_times, params.src_stride
    check_load(ctx, dst, src)
    if dtype is int4 and dst.memory is Memory.L0A:
        raise Fault("unsupported", f"{name} takes int4 only into L0B")
    if not repeats:
        return
    side, lowest = max(16, dtype.per_block), params.start_index
    square = dtype.bytes(side * side)
    parts = square // FRACTAL_BYTES
    if backwards := params.addr_mode and repeats > 1 and src_stride:
        warn_library_differs(ctx, "ignores addr_mode", "load the squares one at a time")
        lowest -= (repeats - 1) * src_stride

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        raw = raw[:, ::-1] if backwards else raw
        values = unpack(raw, int4) if dtype is int4 else raw.view(f"u{dtype.sizeof()}")
        if dtype.bits == 32:  # the two fractals lie side by side, not one above the other
            turned = values.reshape(-1, repeats, 2, 2, 8, 8).transpose(0, 1, 3, 2, 5, 4)
        else:
            turned = values.reshape(-1, repeats, side, side).swapaxes(2, 3)
        fractals = np.ascontiguousarray(turned).reshape(len(raw), repeats, parts, -1)
        return pack(fractals, int4) if dtype is int4 else fractals.view(np.uint8)

    dims = (repeats, (1 + params.dst_gap) * FRACTAL_BYTES), (parts, (1 + params.dst_frac_gap) * FRACTAL_BYTES)
    target = dst.access(True, FRACTAL_BYTES, *dims)
    need_disjoint(ctx, target, "dst_gap or dst_frac_gap")
    source = src.access(False, square, (repeats, src_stride * square), offset=lowest * square)
    ctx.emit(move(ctx, name, target, source, dtype, transposed))


@instruction("load_data_with_sparse", only_in=220)
def load_sparse(ctx: Context, dst: Tensor, src: Tensor, idx: Tensor, load_data_params: LoadData2DParams) -> None:
    """Load consecutive fractals of the weights that are not zero, and two bits of index for each weight."""
    name, p = ctx.name, load_data_params
    check_load(ctx, dst, src)
    need_memory(name, (Memory.L0B,), dst)
    need_memory(name, (Memory.L1,), idx)
    need_aligned(name, idx)
    ctx.need_dtype(name, dst.dtype, ("int8",))
    ctx.need_dtype(f"the index of {name}", idx.dtype, ("uint8",))
    if p.if_transpose or p.dst_gap or p.addr_mode or p.src_stride > 1:
        raise Fault("unsupported", f"{name} loads consecutive fractals; it takes only start_index and repeat_times")
    size, start = p.repeat_times * FRACTAL_BYTES, p.start_index * FRACTAL_BYTES
    index = idx.access(False, size // 4, offset=start // 4)

    def keep_index(storage: Storage, raw: np.ndarray, _: object) -> np.ndarray:
        sparse_index(storage, dst.address, size)[...] = storage.view(index)
        return raw

    if size:
        source = src.access(False, size, offset=start)
        ctx.emit(move(ctx, name, dst.access(True, size), source, dst.dtype, keep_index, also_reads=(index,)))


def sparse_index(storage: Storage, address: int, size: int) -> np.ndarray:
    """Return, in place, the index of some bytes of L0B. The cube keeps it in a buffer of its own."""
    if "sparse_index" not in storage.registers:
        shape = storage.lanes, storage.chip.buffer_bytes(Memory.L0B) // 4
        storage.registers["sparse_index"] = np.full(shape, storage.poison, np.uint8)
    return storage.registers["sparse_index"][:, address // 4 : (address + size) // 4]
