"""The cube's multiply-accumulate, and the ways out of L0C."""

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.copies import copy_blocks, move
from npusim.isa.dtypes import DataType, float16, float32, int8, uint8, unpack
from npusim.isa.enums import BlockMode, CO2Layout, DeqScale
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, SET, WAIT, Access, Flag, Lanes, Memory, Op, Pipe, Tensor, ceil_div
from npusim.isa.operands import need_range
from npusim.isa.storage import Storage
from npusim.isa.structures import DataCopyEnhancedParams, DataCopyParams, FixpipeParamsV220, MmadParams
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

# Quantisation mode -> the type in L0C, and the types that it can become.
_QUANTISATION = {
    "F322F16": ("float32", ("float16",)),
    "F322BF16": ("float32", ("bfloat16",)),
    "DEQF16": ("int32", ("float16",)),
    "QF322B8_PRE": ("float32", ("int8", "uint8")),
    "REQ8": ("int32", ("int8", "uint8")),
}
_HF32_MANTISSA_BITS = 11


@instruction("mmad")
def mmad(ctx: Context, dst: Tensor, fm: Tensor, filter: Tensor, params: MmadParams) -> None:
    from_table = params.cmatrix_source and not params.cmatrix_init_val
    table = Tensor(Memory.BIAS, dst.dtype, 0, 0, ctx.chip.buffer_bytes(Memory.BIAS)) if from_table else None
    mmad_with_bias(ctx, dst, fm, filter, table, params)


@instruction("mmad", "bias")
def mmad_with_bias(
    ctx: Context, dst: Tensor, fm: Tensor, filter: Tensor, bias: Tensor | None, params: MmadParams
) -> None:
    initialise = params.cmatrix_init_val and not params.is_bias
    _multiply(ctx, dst, fm, filter, bias, params.m, params.n, params.k, initialise, params.unit_flag)


@instruction("mmad_step", op_name="mmad")
def mmad_step(
    ctx: Context, dst: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, m: int, n: int, k: int, first: bool
) -> None:
    """One step along K of a TIK product. Only the first takes the bias."""
    _multiply(ctx, dst, a, b, bias if first else None, m, n, k, first, 0)


def _multiply(
    ctx: Context, dst: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, m: int, n: int, k: int,
    initialise: bool, unit_flag: int,
) -> None:  # fmt: skip
    """C = A B, plus the bias or the old C. A is ZZ, B is ZN and C is NZ."""
    name, modes, dtype = "mmad", ctx.state.modes, a.dtype
    for tensor, memory in ((dst, Memory.L0C), (a, Memory.L0A), (b, Memory.L0B)):
        need_memory(name, (memory,), tensor)
    need_aligned(name, a, b)
    need_aligned(name, dst, to=1024 if dst.dtype.bits == 32 else 512)
    need_range(name, 0, 4095, m=m, n=n, k=k)
    ctx.need_dtype(name, dtype, [known for known in ctx.chip.cube.inputs if known != "hfloat32"])
    if b.dtype is not dtype and (dtype, b.dtype) != (uint8, int8):
        raise Fault("unsupported", f"{name} cannot multiply {dtype} by {b.dtype}")
    hf32 = modes.hf32 and dtype is float32
    unit = ctx.chip.cube.inputs["hfloat32" if hf32 else dtype.name]
    ctx.need_dtype(f"the result of an {name} of {dtype}", dst.dtype, unit.outputs)
    if not (m and n and k):
        return
    c0 = dtype.per_block
    m1, n1, k1 = ceil_div(m, 16), ceil_div(n, 16), ceil_div(k, c0)
    left = a.access(False, dtype.bytes(k) if m == 1 else m1 * k1 * FRACTAL_BYTES)
    right = b.access(False, k1 * n1 * FRACTAL_BYTES)
    result = dst.access(True, dst.dtype.bytes(n1 * m1 * 256))
    accesses = [left, right, result]
    if bias:
        need_memory(name, (Memory.BIAS,), bias)
        ctx.need_dtype(f"the bias of this {name}", bias.dtype, [dst.dtype.name])
        accesses.append(bias.access(False, bias.dtype.bytes(n)))
    elif not initialise:
        accesses.append(result._replace(write=False))
    # Sums of 8-bit products stay below 2^24 up to k = 256, where float32 is exact.
    compute = np.float32 if dtype.is_float() or k <= 256 else np.float64
    saturate = ctx.chip.vector.saturates

    def operand(storage: Storage, access: Access, of: DataType) -> np.ndarray:
        values = rounding.widen(unpack(storage.view(access), of)).astype(compute, copy=False)
        return rounding.keep_mantissa_bits(values, _HF32_MANTISSA_BITS, modes.hf32_ties_away) if hf32 else values

    def execute(storage: Storage, *_: object) -> None:
        lanes = storage.lanes
        x = operand(storage, left, dtype)
        x = x[:, None] if m == 1 else x.reshape(lanes, m1, k1, 16, c0).swapaxes(2, 3).reshape(lanes, m1 * 16, -1)
        y = operand(storage, right, b.dtype).reshape(lanes, k1, n1 * 16, c0).swapaxes(1, 2).reshape(lanes, n1 * 16, -1)
        product = x[:, :m, :k] @ y[:, :, :k].swapaxes(1, 2)
        total = product.reshape(lanes, m, n1, 16).swapaxes(1, 2)
        if not dtype.is_float():
            total = total.astype(np.int32)
        c = storage.view(result).view(dst.dtype.numpy).reshape(lanes, n1, m1 * 16, 16)[:, :, :m]
        if bias:
            row = np.pad(storage.view(accesses[3]).view(dst.dtype.numpy), [(0, 0), (0, -n % 16)])
            total = total + row.reshape(lanes, n1, 1, 16)
        elif not initialise and not saturate and dst.dtype is not float16:
            c += total
            return
        elif not initialise:
            total = total + c
        c[...] = rounding.finish(total, dst.dtype, saturate)

    busy = ctx.chip.cube.issue_cycles + m1 * n1 * k1 * c0 / unit.k_per_cycle
    op = Op(name, Pipe.M, busy=busy, latency=ctx.chip.cube.latency_cycles, accesses=tuple(accesses), execute=execute)
    op.flops, op.size_bytes = 2 * m * n * k, left.burst + right.burst
    op.peak_cycles = m * n * k / (256 * unit.k_per_cycle)
    op.extent = (m, dtype.bytes(k))
    _emit_under_unit_flag(ctx, op, dst, unit_flag, Pipe.FIX, lead=busy)


def _emit_under_unit_flag(ctx: Context, op: Op, tile: Tensor, unit_flag: int, partner: Pipe, lead: float) -> None:
    """Stand in for the bit on each 512 B of L0C with one flag per tile, which lets `op` trail its partner."""
    if unit_flag not in (0, 2, 3):
        raise Fault("out_of_bounds", f"{op.name}: unit_flag must be 0, 2 or 3, but is {unit_flag}")
    if not unit_flag:
        ctx.emit(op)
        return
    ctx.need("fixpipe", "unit flags; order the cube and the vector unit with M_V and V_M flags")
    incoming, outgoing = Flag(partner, op.pipe, tile.address, True), Flag(op.pipe, partner, tile.address, True)
    pending = ctx.state.unit_flags
    if outgoing in pending:
        other = "fixpipe" if partner is Pipe.FIX else "mmad"
        raise Fault(
            "deadlock",
            f"{op.name} waits for ever on its unit flag: no {other} with unit_flag=3 has come since the last {op.name}",
        )
    if incoming in pending:
        ctx.emit(Op("unit_flag", op.pipe, WAIT, flag=incoming, lead=lead))
    elif op.pipe is Pipe.FIX:
        raise Fault(
            "deadlock", "fixpipe waits for ever on its unit flag: no mmad with unit_flag=3 has filled this tile"
        )
    ctx.emit(op)
    pending -= {incoming}
    if unit_flag == 3:
        ctx.emit(Op("unit_flag", op.pipe, SET, flag=outgoing))
        pending |= {outgoing}
    elif op.pipe is Pipe.FIX:  # the tile stays full for the next fixpipe
        ctx.emit(Op("unit_flag", partner, SET, flag=incoming))
        pending |= {incoming}
    ctx.update(unit_flags=pending)


@instruction("fixpipe", traits=Trait.DRAINS)
def fixpipe(
    ctx: Context, dst: Tensor, src: Tensor, scales: Tensor | None, params: FixpipeParamsV220, layout: CO2Layout
) -> None:
    """Move a tile from L0C, converting it on the way."""
    name, p, to_nd = ctx.name, params, layout is CO2Layout.ROW_MAJOR
    m, n, quantisation = p.m_size, p.n_size, p.quant_pre.name
    ctx.need("fixpipe", "fixpipe; copy L0C to UB with data_copy in BLOCK_MODE_MATRIX")
    need_memory(name, (Memory.L0C,), src)
    need_memory(name, (Memory.GM, Memory.L1), dst)
    need_aligned(name, dst, src)
    need_range(name, 0, 4095, n_size=n)
    need_range(name, 0, 8192 if to_nd else 65535, m_size=m)
    need_range(name, 0, 65535, src_stride=p.src_stride, nd_num=p.nd_num, dst_nd_stride=p.dst_nd_stride)
    need_range(name, 1, 2**32 - 1, dst_stride=p.dst_stride)
    mode = quantisation.removeprefix("V")
    in_l0c, outputs = _QUANTISATION.get(mode, (src.dtype.name, (src.dtype.name,)))
    if src.dtype.name != in_l0c or dst.dtype.name not in outputs:
        raise Fault("unsupported", f"{name} with quant_pre={quantisation} does not turn {src.dtype} into {dst.dtype}")
    if (mode != quantisation) != (scales is not None):
        raise Fault(
            "unsupported", f"{name} takes a tensor of scales with VDEQF16, VQF322B8_PRE and VREQ8, and only then"
        )
    matrices = p.nd_num if to_nd else 1
    if not (m and n and matrices):
        return
    n1, size = ceil_div(n, 16), dst.dtype.sizeof()
    source = src.access(False, m * 64, (matrices, p.src_nd_stride * 1024), (n1, p.src_stride * 64))
    width = 8 if p.is_channel_split else 32 if size == 1 and n % 32 == 0 else 16
    if to_nd:
        target = dst.access(True, n * size, (matrices, p.dst_nd_stride * size), (m, p.dst_stride * size))
    elif n % width:
        raise Fault("alignment", f"{name} to NZ needs an n_size that is a multiple of {width}, but it is {n}")
    else:
        target = dst.access(True, m * width * size, (n // width, p.dst_stride * BLOCK_BYTES))
    words = (scales.access(False, n * 8),) if scales else ()

    def convert(storage: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        lanes = storage.lanes
        strips = raw.view(src.dtype.numpy).reshape(lanes, matrices, n1, m, 16)
        values = strips.swapaxes(2, 3).reshape(lanes, matrices, m, n1 * 16)[..., :n]
        word = storage.view(words[0]).view(np.uint64) if words else np.asarray(data[0]).astype(np.uint64).reshape(-1, 1)
        scaled = mode in ("DEQF16", "QF322B8_PRE", "REQ8")
        values = _quantise(values, dst.dtype, word[:, None, None] if scaled else None, p.relu_en, False)
        if not to_nd:
            values = values.reshape(lanes, m, -1, width).swapaxes(1, 2).reshape(lanes, n // width, -1)
        return np.ascontiguousarray(values).view(np.uint8)

    cycles = matrices * m * n1 * 16 / 64  # it reads 64 elements a cycle
    op = move(ctx, name, target, source, dst.dtype, convert, cycles=cycles, also_reads=words)
    _emit_under_unit_flag(ctx, op, src, p.unit_flag, Pipe.M, lead=cycles)


def _quantise(values: np.ndarray, dtype: DataType, word: np.ndarray | None, relu: bool, saturate: bool) -> np.ndarray:
    """Apply ReLU and a 64-bit quantisation word: a scale of 10 mantissa bits, a shift and an offset."""
    if relu:
        values = np.maximum(values, 0)
    if word is None:
        return rounding.finish(values, dtype, saturate)
    bits = word.astype(np.int64)
    if values.dtype == np.int32:
        values = np.where(bits >> 36 & 1, np.clip(values >> ((bits >> 32 & 15) + 1), -32768, 32767), values)
    scaled = values.astype(np.float32) * (bits & 0xFFFFE000).astype(np.uint32).view(np.float32)
    if dtype.is_float():
        return rounding.finish(scaled, dtype, saturate)
    offset = (bits >> 37 & 511) - (bits >> 37 & 256) * 2
    return rounding.convert(np.clip(np.rint(scaled), -256, 255) + offset, dtype, "rint", saturate)


@instruction("data_copy", "enhanced")
def copy_fractals(
    ctx: Context, dst: Tensor, src: Tensor, intri_params: DataCopyParams, enhanced_params: DataCopyEnhancedParams
) -> None:
    """In matrix mode, copy between L0C and UB. Lengths and L0C gaps count fractals; UB gaps count blocks."""
    if enhanced_params.block_mode is not BlockMode.BLOCK_MODE_MATRIX:
        copy_blocks(ctx, dst, src, intri_params)
        return
    name, saturate, (count, length, src_gap, dst_gap) = ctx.name, ctx.chip.vector.saturates, intri_params.bursts
    scaled, relu = enhanced_params.deq_scale is DeqScale.DEQ, enhanced_params.is_relu_in
    ctx.path(src.memory, dst.memory)
    need_memory(name, (Memory.L0C, Memory.UB), dst, src)
    need_aligned(name, dst, src)
    need_range(name, 0, 4095, block_count=count)
    need_range(name, 0, 65535, block_len=length, src_stride=src_gap, dst_stride=dst_gap)
    narrows = (src.dtype, dst.dtype) == (float32, float16) or (scaled and src.dtype.name == "int32")
    if dst.dtype is not src.dtype and not narrows:
        raise Fault("unsupported", f"{name} does not turn {src.dtype} into {dst.dtype} on the way out of L0C")

    def side(tensor: Tensor, write: bool, gap: int) -> Access:
        fractal = tensor.dtype.bytes(256)
        pitch = length * fractal + gap * (fractal if tensor.memory is Memory.L0C else BLOCK_BYTES)
        return tensor.access(write, length * fractal, (count, pitch))

    def convert(_: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        word = np.asarray(data[0]).astype(np.uint64).reshape(-1, 1, 1) if scaled else None
        values = _quantise(rounding.widen(raw.view(src.dtype.numpy)), dst.dtype, word, relu, saturate)
        return np.ascontiguousarray(values).view(np.uint8)

    if count and length:
        ctx.emit(move(ctx, name, side(dst, True, dst_gap), side(src, False, src_gap), dst.dtype, convert))
