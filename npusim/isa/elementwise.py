"""Vector instructions that work lane by lane: arithmetic, casts, compare and select."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import float16, float32, int4, int32, pack, unpack
from npusim.isa.op import Memory, Tensor, ceil_div
from npusim.isa.repeats import Count, Extent, Operand, Sweep, emit_vector, overlap_fault
from npusim.isa.storage import Storage


class Arithmetic(NamedTuple):
    """`function` takes the sources, then the scalar if there is one, then the old destination if it is read."""

    unit: str
    function: Callable[..., np.ndarray]
    reads_dst: bool = False
    approximate: bool = False
    can_accumulate: bool = False  # a repeat may read what the one before it wrote
    can_widen: bool = False  # float16 sources may go into a float32 destination


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


ARITHMETIC = {
    "add": Arithmetic("add", np.add, can_accumulate=True),
    "sub": Arithmetic("sub", np.subtract, can_accumulate=True),
    "mul": Arithmetic("mul", np.multiply, can_accumulate=True),
    "div": Arithmetic("div", np.divide),
    "max": Arithmetic("max", np.maximum, can_accumulate=True),
    "min": Arithmetic("min", np.minimum, can_accumulate=True),
    "bitwise_and": Arithmetic("and", np.bitwise_and),
    "bitwise_or": Arithmetic("or", np.bitwise_or),
    "add_relu": Arithmetic("add_relu", lambda x, y: _relu(x + y), can_accumulate=True),
    "sub_relu": Arithmetic("sub_relu", lambda x, y: _relu(x - y), can_accumulate=True),
    "mul_add_dst": Arithmetic("mul_add_dst", lambda x, y, d: x * y + d, reads_dst=True, can_widen=True),
    "fused_mul_add": Arithmetic("fused_mul_add", lambda x, y, d: x * d + y, reads_dst=True),
    "fused_mul_add_relu": Arithmetic("fused_mul_add", lambda x, y, d: _relu(x * d + y), reads_dst=True),
    "adds": Arithmetic("adds", np.add),
    "muls": Arithmetic("muls", np.multiply),
    "maxs": Arithmetic("maxs", np.maximum),
    "mins": Arithmetic("mins", np.minimum),
    "leaky_relu": Arithmetic("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x)),
    "shift_left": Arithmetic("shift", np.left_shift),
    "shift_right": Arithmetic("shift", np.right_shift),
    "axpy": Arithmetic("axpy", lambda x, a, d: x * a + d, reads_dst=True, can_widen=True),
    "abs": Arithmetic("abs", np.abs),
    "relu": Arithmetic("relu", _relu),
    "exp": Arithmetic("exp", np.exp),
    "ln": Arithmetic("ln", np.log),
    "sqrt": Arithmetic("sqrt", np.sqrt),
    "rsqrt": Arithmetic("rsqrt", lambda x: 1 / np.sqrt(x), approximate=True),
    "reciprocal": Arithmetic("reciprocal", lambda x: 1 / x, approximate=True),
    "bitwise_not": Arithmetic("not", np.invert),
    "copy": Arithmetic("copy", lambda x: x),
    "duplicate": Arithmetic("duplicate", lambda scalar: scalar),
}
SELECT_SPARE_BYTES = 8192
_MOVES = ("copy", "duplicate")
COMPARISONS = {
    "LT": np.less, "GT": np.greater, "EQ": np.equal, "LE": np.less_equal, "GE": np.greater_equal, "NE": np.not_equal,
}  # fmt: skip


def _check_overlap(target: Operand, sources: list[Operand], may_chain: bool = False) -> bool:
    """Refuse the overlaps that the chip leaves undefined. Return whether a repeat reads an earlier one's result."""
    overlaps = {source.overlap_with(target): source for source in sources}
    for overlap, source in overlaps.items():
        if overlap == "another lane" or (overlap and not may_chain):
            raise overlap_fault(target.sweep.name, overlap, source.extent, target.extent)
    return "an earlier repeat" in overlaps


def arithmetic(ctx: Context, name: str, dst: Tensor, sources: tuple[Tensor, ...], extent: Extent) -> None:
    """Run an entry of ARITHMETIC. Its scalar, if it has one, is a data operand."""
    entry, vector = ARITHMETIC[name], ctx.chip.vector
    widens = entry.can_widen and (dst.dtype, sources[0].dtype) == (float32, float16)
    need_same_dtype(name, *sources, *(() if widens else (dst,)))
    sweep = Sweep(ctx, name, extent, dst.dtype, 4095 if name == "copy" else 255)
    target = sweep.operand(dst, 0)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    may_chain = entry.can_accumulate and 0 in (target.repeat_stride, operands[-1].repeat_stride)
    chained = _check_overlap(target, operands, may_chain)
    per_repeat = max(1, sweep.elements // max(1, sweep.whole) if not sweep.tail else sweep.width)
    one_by_one = chained or (entry.reads_dst and target.repeat_stride == 0)
    parts = [slice(i, i + per_repeat) for i in range(0, sweep.elements, per_repeat)] if one_by_one else [None]
    scalar_dtype = sources[0].dtype if sources else dst.dtype

    def execute(storage: Storage, _: Any, data: tuple[Any, ...]) -> None:
        for part in parts:
            values = [operand.read(storage, part) for operand in operands]
            values += [storage.column(scalar, scalar_dtype) for scalar in data]
            if entry.reads_dst:
                values.append(target.read(storage, part))
            if name in _MOVES:
                target.write(storage, values[0], part)
                continue
            result = entry.function(*map(rounding.widen, values))
            if entry.approximate:
                result = rounding.keep_mantissa_bits(result, vector.approximation_bits)
            target.write(storage, rounding.finish(result, dst.dtype, vector.saturates), part)

    reads = [*operands, target] if entry.reads_dst else operands
    flops = 0 if name in _MOVES else sweep.elements * (1 + entry.reads_dst)
    emit_vector(ctx, name, entry.unit, dst.dtype, sweep.repeats, execute, writes=[target], reads=reads, flops=flops)


def cast(ctx: Context, dst: Tensor, src: Tensor, mode: str, extent: Extent) -> None:
    name, vector = "cast", ctx.chip.vector
    modes = vector.casts.get(src.dtype.name, {}).get(dst.dtype.name)
    if modes is None:
        targets = ", ".join(vector.casts.get(src.dtype.name, ())) or "nothing"
        raise Fault(
            "unsupported", f"the {ctx.chip.name} cannot cast {src.dtype} to {dst.dtype}; it casts it to {targets}"
        )
    if mode not in modes:
        choices = ", ".join(f"CAST_{known.upper()}" for known in modes)
        raise Fault("unsupported", f"a cast of {src.dtype} to {dst.dtype} on the {ctx.chip.name} takes {choices}")
    widest = max(dst.dtype, src.dtype, key=lambda dtype: dtype.bits)
    sweep = Sweep(ctx, name, extent, widest)
    target, source = sweep.operand(dst, 0), sweep.operand(src, 1)
    _check_overlap(target, [source])
    if int4 in (dst.dtype, src.dtype) and not (target.contiguous and source.contiguous and sweep.elements % 2 == 0):
        raise Fault("unsupported", "a cast to or from int4 needs an even number of consecutive elements")

    def execute(storage: Storage, _: Any, __: Any) -> None:
        values = unpack(storage.view(source.accesses(False)[0]), int4) if src.dtype is int4 else source.read(storage)
        if (src.dtype, dst.dtype) == (int32, float16):
            if "deq_scale" not in storage.registers:
                raise Fault(
                    "uninitialized", "a cast of int32 to float16 multiplies by the scale of set_deq_scale; set it first"
                )
            result = rounding.finish(
                values * storage.registers["deq_scale"].astype(np.float64), float16, vector.saturates
            )
        else:
            result = rounding.convert(values, dst.dtype, mode, vector.saturates)
        if dst.dtype is int4:
            storage.write(target.accesses(True)[0], pack(result, int4))
        else:
            target.write(storage, result)

    emit_vector(ctx, name, name, widest, sweep.repeats, execute, writes=[target], reads=[source], flops=sweep.elements)


def compare(ctx: Context, dst: Tensor | None, sources: tuple[Tensor, ...], mode: str, extent: Extent) -> None:
    """Write one bit per lane to `dst`, or to the compare register. A scalar is a data operand."""
    name, dtype = "compare" if len(sources) == 2 else "compare_scalar", sources[0].dtype
    need_same_dtype(name, *sources)
    if dtype is int32 and mode != "EQ":
        raise Fault("unsupported", f"{name} of int32 tests equality only")
    if isinstance(extent, Count) and (dropped := extent.elements % (2048 // dtype.bits)):
        message = f"{name} of {extent.elements} elements compares only {extent.elements - dropped}"
        ctx.warnings.append(("alignment", f"{message}: the count is rounded down to 256-byte repeats"))
        extent = Count(extent.elements - dropped)
    sweep = Sweep(ctx, name, extent, dtype)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    if dst:
        need_memory(name, (Memory.UB,), dst)
        need_aligned(name, dst)
    bits = [dst.access(True, sweep.repeats * sweep.width // 8)] if dst else []

    def execute(storage: Storage, _: Any, data: tuple[Any, ...]) -> None:
        values = [operand.read(storage) for operand in operands] + [storage.column(scalar, dtype) for scalar in data]
        outcome = np.zeros((storage.lanes, sweep.repeats * sweep.width), bool)
        outcome[:, sweep.positions] = COMPARISONS[mode](*values)
        packed = np.packbits(outcome, axis=1, bitorder="little")
        if bits:
            storage.write(bits[0], packed)
        else:
            storage.registers["cmp_mask"] = np.pad(packed, [(0, 0), (0, 16 - packed.shape[1])])

    emit_vector(
        ctx, name, "compare", dtype, sweep.repeats, execute, reads=operands, accesses=bits, flops=sweep.elements
    )


def move_compare_register(ctx: Context, tensor: Tensor, to_tensor: bool) -> None:
    name = "get_cmp_mask" if to_tensor else "set_cmp_mask"
    need_memory(name, (Memory.UB,), tensor)
    need_aligned(name, tensor)
    access = tensor.access(to_tensor, 16)

    def execute(storage: Storage, _: Any, __: Any) -> None:
        if to_tensor:
            storage.write(access, _compare_register(storage))
        else:
            storage.registers["cmp_mask"] = storage.view(access).copy()

    emit_vector(ctx, name, "copy", float16, 1, execute, accesses=[access])


def _compare_register(storage: Storage) -> np.ndarray:
    if "cmp_mask" not in storage.registers:
        raise Fault("uninitialized", "the compare register is read before compare or set_cmp_mask has written it")
    return storage.registers["cmp_mask"]


def select(
    ctx: Context, dst: Tensor, choice: Tensor | None, sources: tuple[Tensor, ...], per_repeat: bool, extent: Extent
) -> None:
    """Take the first source where a bit is set, else the second or a scalar data operand.

    With `per_repeat`, every repeat uses the same first bits of `choice`, or of the compare register.
    """
    name = "select"
    need_same_dtype(name, dst, *sources)
    sweep = Sweep(ctx, name, extent, dst.dtype)
    target = sweep.operand(dst, 0)
    operands: list[Operand] = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    _check_overlap(target, operands)
    taken, size = dict(ctx.state.tops).get(Memory.UB, 0), ctx.chip.buffer_bytes(Memory.UB)
    if not per_repeat and taken + SELECT_SPARE_BYTES > size:
        raise Fault(
            "capacity",
            f"this select keeps {SELECT_SPARE_BYTES} bytes of UB for itself: {taken + SELECT_SPARE_BYTES} bytes "
            f"needed, {size} available. Give init_buffer at most {size - SELECT_SPARE_BYTES} in all",
        )
    bits = []
    if choice and sweep.elements:
        need_memory(name, (Memory.UB,), choice)
        need_aligned(name, choice)
        lanes = (sweep.repeats - 1) * sweep.width + (sweep.tail or sum(sweep.runs[-1]))
        bits = [choice.access(False, ceil_div(min(lanes, sweep.width) if per_repeat else lanes, 8))]

    def execute(storage: Storage, _: Any, data: tuple[Any, ...]) -> None:
        packed = storage.view(bits[0]) if bits else _compare_register(storage)
        places = sweep.positions % sweep.width if per_repeat else sweep.positions
        chosen = np.unpackbits(packed, axis=1, bitorder="little")[:, places]
        values = [operand.read(storage) for operand in operands] + [storage.column(x, dst.dtype) for x in data]
        target.write(storage, np.where(chosen, *values))

    emit_vector(ctx, name, name, dst.dtype, sweep.repeats, execute, writes=[target], reads=operands, accesses=bits)
