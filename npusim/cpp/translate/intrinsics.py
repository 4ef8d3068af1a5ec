"""The functions that LLVM makes of common arithmetic, such as llvm.umin. Each costs one operation."""

import functools
import re
from collections.abc import Callable
from typing import cast

import numpy as np

from npusim.cpp.llvm.code import Instruction, Operand
from npusim.cpp.translate.values import Values
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType, float64, int32, int64, uint64

Intrinsic = Callable[[Values, Instruction], int | tuple[int, int]]


def find(callee: str) -> Intrinsic | None:
    """Return the meaning of a function such as @llvm.usub.sat.i32."""
    name = re.fullmatch(r"@llvm\.(.*?)(\.[a-z]+\d+)*", callee)
    return _INTRINSICS.get(name[1]) if name else None


def _views(values: Values, call: Instruction, is_signed: bool) -> tuple[int, int, DataType]:
    (a, dtype), (b, _) = map(values.signed if is_signed else values.unsigned, call.operands[:2])
    return a, b, dtype


def _extreme(opcode: Opcode, is_signed: bool, values: Values, call: Instruction) -> int:
    a, b, dtype = _views(values, call, is_signed)
    return values.fitted(values.charged(opcode, dtype, a, b), call.type)


def _abs(values: Values, call: Instruction) -> int:
    value, dtype = values.signed(call.operands[0])
    return values.fitted(values.charged(Opcode.MAX, dtype, value, values.free(Opcode.SUB, dtype, 0, value)), call.type)


def _order(is_signed: bool, values: Values, call: Instruction) -> int:
    a, b, dtype = _views(values, call, is_signed)
    above, below = values.free(Opcode.GT, dtype, a, b), values.free(Opcode.LT, dtype, a, b)
    return values.fitted(values.charged(Opcode.SUB, int32, above, below), call.type)


def _limits(bits: int, is_signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def _saturating(opcode: Opcode, is_signed: bool, values: Values, call: Instruction) -> int:
    """Clamp the second operand to what the first leaves room for."""
    a, b, dtype = _views(values, call, is_signed)
    free = functools.partial(_free, values, dtype)
    low, high = _limits(call.type.bits, is_signed)
    if not is_signed:
        b = free(Opcode.MIN, b, free(Opcode.SUB, high, a) if opcode is Opcode.ADD else a)
    elif opcode is Opcode.ADD:
        b = free(Opcode.MAX, b, free(Opcode.SUB, low, free(Opcode.MIN, a, 0)))
        b = free(Opcode.MIN, b, free(Opcode.SUB, high, free(Opcode.MAX, a, 0)))
    else:
        b = free(Opcode.MAX, b, free(Opcode.SUB, free(Opcode.MAX, a, -1), high))
        b = free(Opcode.MIN, b, free(Opcode.SUB, free(Opcode.MIN, a, -1), low))
    return values.fitted(values.charged(opcode, dtype, a, b), call.type)


def _free(values: Values, dtype: DataType, opcode: Opcode, *operands: float) -> int:
    return values.free(opcode, dtype, *operands)


def _product_and_overflow(values: Values, call: Instruction) -> tuple[int, int]:
    a, b, dtype = _views(values, call, is_signed=False)
    type_ = call.operands[0].type
    most = values.free(Opcode.DIV, dtype, _limits(type_.bits, False)[1], values.free(Opcode.MAX, dtype, a, 1))
    return values.fitted(values.free(Opcode.MUL, dtype, a, b), type_), values.charged(Opcode.GT, dtype, b, most)


def _word(values: Values, operand: Operand) -> int:
    return values.convert(values.unsigned(operand)[0], uint64)


def _funnel_shift(to_left: bool, values: Values, call: Instruction) -> int:
    high, low, amount = (_word(values, operand) for operand in call.operands)
    free, bits = functools.partial(_free, values, uint64), call.type.bits
    amount = free(Opcode.MOD, amount, bits)
    rest = free(Opcode.SUB, bits - 1, amount)  # the last place is shifted apart, since a shift by 64 is one by 0
    if to_left:
        parts = free(Opcode.LSHIFT, high, amount), free(Opcode.RSHIFT, free(Opcode.RSHIFT, low, 1), rest)
    else:
        parts = free(Opcode.LSHIFT, free(Opcode.LSHIFT, high, 1), rest), free(Opcode.RSHIFT, low, amount)
    return values.fitted(values.charged(Opcode.OR, uint64, *parts), call.type)


def _reverse(unit: int, values: Values, call: Instruction) -> int:
    word, free, result = _word(values, call.operands[0]), functools.partial(_free, values, uint64), 0
    for place in range(0, call.type.bits, unit):
        part = free(Opcode.AND, free(Opcode.RSHIFT, word, place), (1 << unit) - 1)
        result = free(Opcode.OR, free(Opcode.LSHIFT, result, unit), part)
    return values.fitted(values.charged(Opcode.MOVE, uint64, result), call.type)


def _count_bits(opcode: Opcode, values: Values, call: Instruction) -> int:
    bits = call.type.bits
    count = values.charged(opcode, int64, values.convert(_word(values, call.operands[0]), int64))
    if opcode is Opcode.LEADING_ZEROS:
        count = values.free(Opcode.SUB, int64, count, 64 - bits)
    if opcode is Opcode.FIRST_ONE:
        count = values.select(values.free(Opcode.LT, int64, count, 0), bits, count, int64, "free")
    return values.fitted(count, call.type)


def _bits_of(values: Values, operand: Operand) -> tuple[int, DataType]:
    dtype = values.integer_dtype(operand.type.bits)
    return values.reinterpret(values.get(operand), values.dtype_of(operand.type), dtype), dtype


def _with_sign(values: Values, value: int, type_of: Operand, sign_of: Operand | None) -> int:
    """Return a float's magnitude with the sign of another, or with none."""
    dtype, whole = values.dtype_of(type_of.type), values.integer_dtype(type_of.type.bits)
    sign_bit, magnitude_bits = _limits(whole.bits, True)
    bits = values.charged(Opcode.AND, whole, values.reinterpret(value, dtype, whole), magnitude_bits, cost="float")
    if sign_of:
        bits = values.free(
            Opcode.OR, whole, bits, values.free(Opcode.AND, whole, _bits_of(values, sign_of)[0], sign_bit)
        )
    return values.reinterpret(bits, whole, dtype)


def _copysign(values: Values, call: Instruction) -> int:
    first, *sign = call.operands
    return _with_sign(values, values.get(first), first, sign[0] if sign else None)


def _on_floats(opcode: Opcode, values: Values, call: Instruction) -> int:
    return values.charged(opcode, values.dtype_of(call.type), *map(values.get, call.operands))


def _extreme_number(opcode: Opcode, values: Values, call: Instruction) -> int:
    """Unlike the scalar unit's own, fmin and fmax pass over a NaN."""
    dtype, (a, b) = values.dtype_of(call.type), map(values.get, call.operands)
    a = values.select(values.free(Opcode.NE, dtype, a, a), b, a, dtype, "free")
    b = values.select(values.free(Opcode.NE, dtype, b, b), a, b, dtype, "free")
    return values.charged(opcode, dtype, a, b)


def _multiply_add(values: Values, call: Instruction) -> int:
    a, b, c = (values.convert(values.get(operand), float64) for operand in call.operands)
    exact = values.charged(Opcode.ADD, float64, values.free(Opcode.MUL, float64, a, b), c)
    return values.convert(exact, values.dtype_of(call.type))


def _to_whole(direction: str, values: Values, call: Instruction) -> int:
    """Adding 2^52 to a double and taking it away again rounds it to the nearest even whole number."""
    free, big = functools.partial(_free, values, float64), values.convert(2**52, float64)
    value = values.convert(values.get(call.operands[0]), float64)
    size = free(Opcode.MAX, value, free(Opcode.MUL, value, values.convert(-1, float64)))
    if direction in ("trunc", "round"):
        value = size
    shift = values.select(free(Opcode.LT, value, 0), -big, big, float64, "free")
    whole = free(Opcode.SUB, free(Opcode.ADD, value, shift), shift)
    steps = {
        "floor": (Opcode.SUB, Opcode.GT, 0.0), "trunc": (Opcode.SUB, Opcode.GT, 0.0),
        "ceil": (Opcode.ADD, Opcode.LT, 0.0), "round": (Opcode.ADD, Opcode.EQ, -0.5),
    }  # fmt: skip
    if direction in steps:
        correction, test, error = steps[direction]
        whole = free(correction, whole, values.convert(free(test, free(Opcode.SUB, whole, value), error), float64))
    whole = values.select(free(Opcode.LT, size, big), whole, value, float64, "free")
    return _with_sign(values, values.convert(whole, values.dtype_of(call.type)), call.operands[0], call.operands[0])


def _is_in_class(values: Values, call: Instruction) -> int:
    """The classes are ranges of the magnitude's bits. The mask names two NaNs, and then from -infinity upwards."""
    operand, mask = call.operands[0], int(call.operands[1].value)
    (bits, dtype), info = _bits_of(values, operand), cast(np.finfo, values.dtype_of(operand.type).limits)
    free, normal = functools.partial(_free, values, dtype), 1 << info.nmant
    top = _limits(dtype.bits, True)[1]
    infinity, magnitude = top + 1 - normal, free(Opcode.AND, bits, top)
    ranges = [(0, 0), (1, normal - 1), (normal, infinity - 1), (infinity, infinity)]
    classes: list[tuple[int, int, Opcode | None]]
    classes = [(infinity + 1, infinity + normal // 2 - 1, None), (infinity + normal // 2, top, None)]
    classes += [(*span, Opcode.LT) for span in ranges[::-1]] + [(*span, Opcode.GE) for span in ranges]
    result = 0
    for low, high, sign in (own for place, own in enumerate(classes) if mask >> place & 1):
        inside = values.free(Opcode.AND, int32, free(Opcode.GE, magnitude, low), free(Opcode.LE, magnitude, high))
        inside = values.free(Opcode.AND, int32, inside, free(sign, bits, 0)) if sign else inside
        result = values.free(Opcode.OR, int32, result, inside)
    return values.charged(Opcode.MOVE, int32, result, cost="float")


_bind = functools.partial
_INTRINSICS: dict[str, Intrinsic] = {
    "smin": _bind(_extreme, Opcode.MIN, True), "smax": _bind(_extreme, Opcode.MAX, True),
    "umin": _bind(_extreme, Opcode.MIN, False), "umax": _bind(_extreme, Opcode.MAX, False), "abs": _abs,
    "sadd.sat": _bind(_saturating, Opcode.ADD, True), "ssub.sat": _bind(_saturating, Opcode.SUB, True),
    "uadd.sat": _bind(_saturating, Opcode.ADD, False), "usub.sat": _bind(_saturating, Opcode.SUB, False),
    "scmp": _bind(_order, True), "ucmp": _bind(_order, False), "umul.with.overflow": _product_and_overflow,
    "fshl": _bind(_funnel_shift, True), "fshr": _bind(_funnel_shift, False),
    "bswap": _bind(_reverse, 8), "bitreverse": _bind(_reverse, 1), "ctpop": _bind(_count_bits, Opcode.COUNT_ONES),
    "ctlz": _bind(_count_bits, Opcode.LEADING_ZEROS), "cttz": _bind(_count_bits, Opcode.FIRST_ONE),
    "fabs": _copysign, "copysign": _copysign, "sqrt": _bind(_on_floats, Opcode.SQRT),
    "minimum": _bind(_on_floats, Opcode.MIN), "maximum": _bind(_on_floats, Opcode.MAX),
    "minnum": _bind(_extreme_number, Opcode.MIN), "maxnum": _bind(_extreme_number, Opcode.MAX),
    "fma": _multiply_add, "fmuladd": _multiply_add, "is.fpclass": _is_in_class,
    **{name: _bind(_to_whole, name) for name in ("floor", "ceil", "trunc", "round", "rint", "nearbyint", "roundeven")},
}  # fmt: skip
