"""Copies that turn rows into fractals (ND to NZ), and back."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_memory
from npusim.isa.copies import check_operands, move, need_disjoint, warn_library_differs
from npusim.isa.dtypes import DataType, float32, int4, int8
from npusim.isa.elementwise import need_spare_ub
from npusim.isa.op import BLOCK_BYTES, Memory, Route, Tensor, ceil_div
from npusim.isa.operands import need_range
from npusim.isa.storage import Storage
from npusim.isa.structures import Nd2NzParams, Nz2NdParamsFull
from npusim.isa.table import instruction
from npusim.isa.traits import Trait


def _wide_types(ctx: Context) -> tuple[str, ...]:
    return ("int16", "uint16", "float16", "int32", "uint32", "float32") + ("bfloat16",) * (ctx.version == 220)


@instruction("data_copy", "nd2nz", op_name="data_copy_nd2nz")
def copy_nd_to_nz(ctx: Context, dst: Tensor, src: Tensor, intri_params: Nd2NzParams) -> None:
    """Cut rows into strips of 32 bytes. The fields count int4 in bytes; the 910B cuts float32 for UB into 64 bytes."""
    name, p, into_ub = ctx.name, intri_params, dst.memory is Memory.UB
    matrices, rows, columns = p.nd_num, p.n_value, p.d_value
    need_memory(name, (Memory.GM,), src)
    need_memory(name, (Memory.L1, Memory.UB), dst)
    check_operands(ctx, dst, src)
    narrow_types = ("int8", "uint8") if into_ub else ("int4", "int8", "uint8") if ctx.version == 220 else ()
    ctx.need_dtype(f"{name} into {dst.memory}", src.dtype, (*narrow_types, *_wide_types(ctx)))
    if not (matrices and rows and columns):
        return
    dtype = int8 if src.dtype is int4 else src.dtype
    strip_bytes = 64 if into_ub and dtype is float32 and ctx.version == 220 and columns > 8 else BLOCK_BYTES
    if rows > 1:
        need_range(name, 1, 65535, src_d_value=p.src_d_value)
    if matrices > 1 and p.dst_nz_matrix_stride % dtype.per_block:
        raise Fault("alignment", f"{name}: dst_nz_matrix_stride must be a multiple of {dtype.per_block} elements")
    if ctx.version == 200:
        _check_emulation(ctx, p, dtype, into_ub)
    if into_ub:
        _warn_of_emulation(ctx, p, dtype)
    elif ctx.version == 200:
        return  # asc.composed_copies issues the instructions of the library's routine

    row_bytes = dtype.bytes(columns)
    strips = ceil_div(row_bytes, strip_bytes)
    source = src.access(
        False, row_bytes, (matrices, dtype.bytes(p.src_nd_matrix_stride)), (rows, dtype.bytes(p.src_d_value))
    )
    target = dst.access(
        True, strip_bytes, (matrices, dtype.bytes(p.dst_nz_matrix_stride)),
        (strips, p.dst_nz_c0_stride * BLOCK_BYTES), (rows, p.dst_nz_n_stride * BLOCK_BYTES),
    )  # fmt: skip
    need_disjoint(ctx, target, "dst_nz_c0_stride, dst_nz_n_stride or dst_nz_matrix_stride")

    def to_nz(storage: Storage, raw: np.ndarray, _: object) -> np.ndarray:
        filler = -row_bytes % strip_bytes
        if filler:
            raw = np.pad(raw, [(0, 0)] * 3 + [(0, filler)])
        nz = raw.reshape(-1, matrices, rows, strips, strip_bytes).swapaxes(2, 3)
        if filler >= BLOCK_BYTES:  # the last strip's second block is not written
            nz = np.broadcast_to(nz, (storage.lanes, *nz.shape[1:])).copy()
            nz[:, :, -1, :, BLOCK_BYTES:] = storage.view(target)[:, :, -1, :, BLOCK_BYTES:]
        return nz

    route = Route(ctx.path(src.memory, dst.memory), ctx.chip.dma.nd2nz_rate_ratio, dst.memory is Memory.L1)
    ctx.emit(move(ctx, name, target, source, dtype, to_nz, route=route))


def _check_emulation(ctx: Context, p: Nd2NzParams, dtype: DataType, into_ub: bool) -> None:
    """The 310P has no such instruction. Its library reaches L1 through UB and the vector unit."""
    name = ctx.name
    need_spare_ub(ctx)
    if into_ub:
        if p.d_value % dtype.per_block:
            message = f"d_value must be a multiple of {dtype.per_block} on the {ctx.chip.name}, but is {p.d_value}"
            raise Fault("alignment", f"{name} into UB: {message}")
        return
    if p.n_value > 1 and p.dst_nz_n_stride != 1:
        raise Fault("unsupported", f"{name} into L1 takes only a dst_nz_n_stride of 1 on the {ctx.chip.name}")
    if ctx.depend_on("counter_mask").counter_mask:
        raise Fault("unsupported", f"{name} uses the vector unit on the {ctx.chip.name}; call set_mask_norm first")


def _warn_of_emulation(ctx: Context, p: Nd2NzParams, dtype: DataType) -> None:
    """Into UB, the library issues plain copies, and gets only the simplest cases right."""
    packed_stride = 2 if dtype is float32 and ctx.version == 220 else 1
    if p.nd_num > 1 or p.src_nd_matrix_stride or p.dst_nz_matrix_stride:
        warn_library_differs(ctx, "adds each matrix stride once, to every matrix", "copy one matrix with strides of 0")
    elif p.n_value > 1 and ctx.version == 200:
        warn_library_differs(ctx, "counts src_d_value in blocks", "copy each strip with DataCopyParams")
    elif p.n_value > 1 and p.dst_nz_n_stride != packed_stride:
        warn_library_differs(ctx, f"expects a dst_nz_n_stride of {packed_stride}", "use data_copy_pad")
    elif p.n_value > 255 and p.src_d_value != p.d_value:
        warn_library_differs(ctx, "takes d_value for src_d_value after 255 rows", "copy 255 rows at a time")
    elif p.d_value % dtype.per_block:
        warn_library_differs(ctx, "fills each row's last block with its first element, not 0", "use data_copy_pad")


@instruction("data_copy", "nz2nd", op_name="data_copy_nz2nd", traits=Trait.COPIES)
def copy_nz_to_nd(ctx: Context, dst: Tensor, src: Tensor, intri_params: Nz2NdParamsFull) -> None:
    """The library issues one strided copy per column of fractals, so every burst is 16 elements long."""
    name, dtype, p = ctx.name, src.dtype, intri_params
    matrices, rows, strips, burst = p.nd_num, p.n_value, p.d_value // 16, dtype.bytes(16)
    need_memory(name, (Memory.UB,), src)
    need_memory(name, (Memory.GM,), dst)
    check_operands(ctx, dst, src)
    ctx.need_dtype(name, dtype, _wide_types(ctx))
    if p.d_value % 16:
        raise Fault("alignment", f"{name}: d_value must be a multiple of 16 elements, but is {p.d_value}")
    if matrices and rows and strips:
        matrix = (matrices, p.src_nd_matrix_stride * 16 * burst)
        source = src.access(False, burst, matrix, (strips, p.src_n_stride * burst), (rows, burst))
        matrix = (matrices, dtype.bytes(p.dst_nd_matrix_stride))
        target = dst.access(True, burst, matrix, (strips, burst), (rows, dtype.bytes(p.dst_d_stride)))
        if ctx.depend_on("atomic").atomic is None:
            need_disjoint(ctx, target, "dst_d_stride or dst_nd_matrix_stride")
        ctx.emit(move(ctx, name, target, source, dtype))
