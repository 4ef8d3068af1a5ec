"""The cube's multiply-accumulate."""

import functools

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.dtypes import DataType, float16, float32, int4, int8, uint8, unpack
from npusim.isa.loads import sparse_index
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, Memory, Op, Pipe, Tensor, ceil_div
from npusim.isa.operands import UInt12
from npusim.isa.storage import Storage
from npusim.isa.structures import MmadParams
from npusim.isa.table import instruction
from npusim.isa.unit_flags import emit_under_unit_flag

_HF32_MANTISSA_BITS = 11


@instruction("mmad")
def mmad(ctx: Context, dst: Tensor, fm: Tensor, filter: Tensor, params: MmadParams) -> None:
    _multiply(ctx, dst, fm, filter, *_start(ctx, dst, params))


def _start(ctx: Context, dst: Tensor, params: MmadParams) -> tuple[Tensor | None, MmadParams, bool]:
    """Return the bias that an mmad without one of its own starts from, its parameters, and whether it starts anew."""
    if params.cmatrix_source and ctx.version == 200:
        raise Fault("unsupported", f"the {ctx.chip.name} has no bias table, so mmad takes no cmatrix_source")
    initialise = params.cmatrix_init_val and not params.is_bias
    from_table = params.cmatrix_source and not initialise
    table = Tensor(Memory.BIAS, dst.dtype, 0, 0, ctx.chip.buffer_bytes(Memory.BIAS)) if from_table else None
    return table, params, initialise


@instruction("mmad", "bias", only_in=220)
def mmad_with_bias(
    ctx: Context, dst: Tensor, fm: Tensor, filter: Tensor, bias: Tensor | None, params: MmadParams
) -> None:
    if bias is None:
        mmad(ctx, dst, fm, filter, params)
        return
    if fm.dtype is int4:
        raise Fault("unsupported", "an mmad of int4 takes no bias")
    accumulates = (bias.memory, bias.address) == (Memory.L0C, dst.address)
    if not accumulates:
        need_memory("mmad", (Memory.BIAS,), bias)
    if params.cmatrix_init_val:
        message = "mmad starts from zero and leaves its bias out; set cmatrix_init_val=False to start from the bias"
        ctx.warnings.append(("unsupported", message))
    table = None if accumulates or params.cmatrix_init_val else bias
    _multiply(ctx, dst, fm, filter, table, params, params.cmatrix_init_val)


@instruction("mmad_with_sparse", op_name="mmad", only_in=220)
def mmad_sparse(ctx: Context, dst: Tensor, fm: Tensor, filter: Tensor, mmad_params: MmadParams) -> None:
    """`filter` comes from load_data_with_sparse, and holds two of every four elements along k."""
    ctx.need_dtype("mmad_with_sparse", fm.dtype, ("int8",))
    _multiply(ctx, dst, fm, filter, *_start(ctx, dst, mmad_params), sparse=True)


@instruction("mmad_step", op_name="mmad")
def mmad_step(
    ctx: Context, dst: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, m: UInt12, n: UInt12, k: UInt12, first: bool
) -> None:
    """One step along K of a TIK product. Only the first takes the bias."""
    _multiply(ctx, dst, a, b, bias if first else None, MmadParams(m, n, k), first)


def _multiply(
    ctx: Context, dst: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, params: MmadParams, initialise: bool,
    sparse: bool = False,
) -> None:  # fmt: skip
    """C = A B, plus the bias or the old C. A is ZZ, B is ZN and C is NZ."""
    name, modes, dtype, m, n, k = "mmad", ctx.state.modes, a.dtype, params.m, params.n, params.k
    for tensor, memory in ((dst, Memory.L0C), (a, Memory.L0A), (b, Memory.L0B)):
        need_memory(name, (memory,), tensor)
    need_aligned(name, a, b)
    need_aligned(name, dst, to=1024 if dst.dtype.bits == 32 else 512)
    ctx.need_dtype(name, dtype, [known for known in ctx.chip.cube.inputs if known != "hfloat32"])
    if b.dtype is not dtype and (dtype, b.dtype) != (uint8, int8):
        raise Fault("unsupported", f"{name} cannot multiply {dtype} by {b.dtype}")
    if dtype is int4 and k % 2:
        raise Fault("alignment", f"an {name} of int4 needs an even k, but it is {k}")
    hf32 = modes.hf32 and dtype is float32
    unit = ctx.chip.cube.inputs["hfloat32" if hf32 else dtype.name]
    ctx.need_dtype(f"the result of an {name} of {dtype}", dst.dtype, unit.outputs)
    if not (m and n and k):
        return
    c0 = dtype.per_block
    m1, n1, k1 = ceil_div(m, 16), ceil_div(n, 16), ceil_div(k, c0)
    if m > 1 and params.k_direction_align and dtype is float32 and k1 % 2:
        left = a.access(False, k1 * FRACTAL_BYTES, (m1, (k1 + 1) * FRACTAL_BYTES))
    else:
        left = a.access(False, dtype.bytes(k) if m == 1 else m1 * k1 * FRACTAL_BYTES)
    steps = ceil_div(k1, 2) if sparse else k1
    right = b.access(False, steps * n1 * FRACTAL_BYTES)
    result = dst.access(True, dst.dtype.bytes(n1 * m1 * 256))
    accesses = [left, right, result]
    if bias:
        need_aligned(name, bias)
        ctx.need_dtype(f"the bias of this {name}", bias.dtype, [dst.dtype.name])
        accesses.append(bias.access(False, bias.dtype.bytes(n)))
    elif not initialise:
        accesses.append(result._replace(write=False))
    # Sums of 8-bit products stay below 2^24 up to k = 256, where float32 is exact.
    compute = np.float32 if dtype.is_float() or k <= 256 else np.float64
    saturate = ctx.chip.vector.saturates

    def operand(raw: np.ndarray, of: DataType) -> np.ndarray:
        values = rounding.widen(unpack(raw, of)).astype(compute, copy=False)
        return rounding.keep_mantissa_bits(values, _HF32_MANTISSA_BITS, modes.hf32_ties_away) if hf32 else values

    def execute(storage: Storage, *_: object) -> None:
        lanes = storage.lanes
        x = operand(storage.view(left)[:, None] if m == 1 else _as_rows(storage.view(left), m1, k1, 16), dtype)
        if sparse:
            y = _with_zeros(operand(storage.view(right), b.dtype), sparse_index(storage, right.start, right.burst))
            y = y.reshape(lanes, steps, n1 * 16, -1).swapaxes(1, 2).reshape(lanes, n1 * 16, -1)
        else:
            y = operand(_as_rows(storage.view(right), 1, steps, n1 * 16), b.dtype)
        product = x[:, :m, :k] @ y[:, :, :k].swapaxes(1, 2)
        total = product.reshape(lanes, m, n1, 16).swapaxes(1, 2)
        if not dtype.is_float():
            total = total.astype(np.int32)
        c = storage.view(result).view(dst.dtype.numpy).reshape(lanes, n1, m1 * 16, 16)[:, :, :m]
        start = c
        if bias:
            row = np.pad(storage.view(accesses[3]).view(dst.dtype.numpy), [(0, 0), (0, -n % 16)])
            start = row.reshape(lanes, n1, 1, 16)
        if initialise and not bias:
            c[...] = rounding.finish(total, dst.dtype, saturate)
        elif not dtype.is_float():
            c[...] = _add_saturating(start, total)
        elif saturate or dst.dtype is float16:
            c[...] = rounding.finish(start + total, dst.dtype, saturate)
        else:
            np.add(start, total, out=c)

    cube = ctx.chip.cube
    busy = cube.issue_cycles + cube.passes(16 * m1, 16 * n1) * steps * c0 / unit.k_per_cycle
    op = Op(name, Pipe.M, busy=busy, latency=cube.latency_cycles, accesses=tuple(accesses), execute=execute)
    op.flops, op.size_bytes = 2 * m * n * k, left.size_bytes + right.size_bytes
    op.peak_cycles = m * n * k / (cube.m_per_cycle * cube.n_per_cycle * unit.k_per_cycle) / (1 + sparse)
    op.extent = () if sparse else (m, dtype.bytes(k))
    emit_under_unit_flag(ctx, op, result, params.unit_flag, lead=busy)


def _as_rows(raw: np.ndarray, bands: int, strips: int, rows: int) -> np.ndarray:
    """Return [lanes, bands * rows, bytes] from bands of rows that are each stored as strips, one block wide."""
    blocks = raw.reshape(len(raw), -1, BLOCK_BYTES).take(_row_order(bands, strips, rows), axis=1)
    return blocks.reshape(len(raw), bands * rows, -1)


@functools.lru_cache(256)
def _row_order(bands: int, strips: int, rows: int) -> np.ndarray:
    """Taking blocks by their numbers is several times quicker than copying a transposed view."""
    return np.arange(bands * strips * rows).reshape(bands, strips, rows).swapaxes(1, 2).ravel()


def _with_zeros(weights: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Spread each pair of weights over four places. The first goes to its index, and the second one past its own."""
    places = (index[..., None] >> np.arange(0, 8, 2) & 3).reshape(len(index), -1, 2, 1) + np.arange(2)[:, None]
    return np.asarray((weights.reshape(places.shape) * (places == np.arange(4))).sum(axis=2))


def _add_saturating(sums: np.ndarray, products: np.ndarray) -> np.ndarray:
    """One mmad's products stay below 2^30, so smaller sums cannot overflow."""
    if sums.min() > -(2**30) and sums.max() < 2**30:
        return np.asarray(sums + products)
    return np.asarray(np.clip(sums.astype(np.int64) + products, -(2**31), 2**31 - 1))
