"""LLVM's scalar instructions. Each costs one operation, apart from those that only change a value's type."""

from collections.abc import Callable

from npusim.cpp.llvm.code import Instruction
from npusim.cpp.translate.divisions import CHECKED_LATER
from npusim.cpp.translate.values import Values
from npusim.ir.program import Cost, Opcode
from npusim.ir.values import Value
from npusim.isa.dtypes import int32, int64

_SIGNLESS = {
    "add": Opcode.ADD, "sub": Opcode.SUB, "mul": Opcode.MUL, "shl": Opcode.LSHIFT,
    "and": Opcode.AND, "or": Opcode.OR, "xor": Opcode.XOR,
}  # fmt: skip
_SIGNED = {"sdiv": Opcode.DIV, "srem": Opcode.MOD, "ashr": Opcode.RSHIFT}
_UNSIGNED = {"udiv": Opcode.DIV, "urem": Opcode.MOD, "lshr": Opcode.RSHIFT}
_ON_FLOATS = {"fadd": Opcode.ADD, "fsub": Opcode.SUB, "fmul": Opcode.MUL, "fdiv": Opcode.DIV}
# A comparison that is true for NaN is the negation of one that is false for it.
_NEGATED = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord"}


def _signless(values: Values, instruction: Instruction) -> int:
    opcode, bits = _SIGNLESS[instruction.opcode], instruction.type.bits
    a, b = map(values.get, instruction.operands)
    if opcode is Opcode.AND and isinstance(a, Value) and not isinstance(b, Value):
        source = values.unwidened(a).dtype
        if source.is_unsigned() and b == (1 << source.bits) - 1:  # it has no other bits
            return a
    is_product = opcode in (Opcode.MUL, Opcode.LSHIFT)
    dtype = next((value.dtype for value in (a, b) if isinstance(value, Value)), values.dtype_of(instruction.type))
    if is_product and bits == 32:  # these are watched for overflow, in the type that the source gave them
        dtype = values.integer_dtype(bits, "nsw" in instruction.flags)
    cost: Cost = "free" if instruction.result in values.paid_by_loops else "integer"
    result = values.charged(opcode, dtype, values.convert(a, dtype), values.convert(b, dtype), cost=cost)
    if is_product and "nsw" not in instruction.flags:
        _may_wrap(values, result)
    return result if opcode in (Opcode.AND, Opcode.OR, Opcode.XOR) else values.fitted(result, instruction.type)


def _may_wrap(values: Values, result: int) -> None:
    if isinstance(result, Value):
        values.builder.program.wrapping.add(result.register)


def _with_sign(values: Values, instruction: Instruction) -> int:
    view = values.signed if instruction.opcode in _SIGNED else values.unsigned
    (a, dtype), (b, _) = map(view, instruction.operands)
    if CHECKED_LATER in instruction.flags:
        b = values.select(values.free(Opcode.EQ, dtype, b, 0), values.convert(1, dtype), b, dtype, "free")
    return values.fitted(values.charged((_SIGNED | _UNSIGNED)[instruction.opcode], dtype, a, b), instruction.type)


def check_divisor(values: Values, check: Instruction) -> None:
    divisor, dtype = values.unsigned(check.operands[1])
    values.builder.call("check_divisor", values.free(Opcode.EQ, dtype, divisor, 0))


def _on_floats(values: Values, instruction: Instruction) -> int:
    dtype, operands = values.dtype_of(instruction.type), list(map(values.get, instruction.operands))
    if instruction.opcode == "fneg":
        return values.charged(Opcode.MUL, dtype, operands[0], values.convert(-1, dtype))
    return values.charged(_ON_FLOATS[instruction.opcode], dtype, *operands)


def _icmp(values: Values, instruction: Instruction) -> int:
    first, second = instruction.operands
    held = values.get(first)
    is_unsigned = isinstance(held, Value) and held.dtype.is_unsigned()
    if instruction.detail not in ("eq", "ne") and "samesign" not in instruction.flags:
        is_unsigned = instruction.detail[0] == "u"
    view = values.unsigned if is_unsigned or (first.type.bits == 1 and instruction.detail[0] != "s") else values.signed
    (a, dtype), (b, _) = view(first), view(second)
    return values.charged(Opcode(instruction.detail[-2:]), dtype, a, b)


def _fcmp(values: Values, instruction: Instruction) -> int:
    dtype, (a, b) = values.dtype_of(instruction.operands[0].type), map(values.get, instruction.operands)
    predicate = _NEGATED.get(instruction.detail, instruction.detail)
    if predicate in ("one", "ord"):
        below = values.charged(Opcode.LT if predicate == "one" else Opcode.LE, dtype, a, b)
        result = values.free(Opcode.OR, int32, below, values.free(Opcode.GT, dtype, a, b))
    else:
        result = values.charged(Opcode(predicate[1:]), dtype, a, b)
    return values.free(Opcode.XOR, int32, result, 1) if instruction.detail in _NEGATED else result


def _select(values: Values, instruction: Instruction) -> int:
    condition, if_true, if_false = map(values.canonical, instruction.operands)
    return values.select(condition, if_true, if_false, values.dtype_of(instruction.type))


def _resize(values: Values, instruction: Instruction) -> int:
    (operand,), type_ = instruction.operands, instruction.type
    value, dtype = values.get(operand), values.dtype_of(type_)
    if type_.bits > operand.type.bits:
        if instruction.opcode == "sext":
            return values.fitted(values.signed(operand)[0], type_)
        return values.convert(value if "nneg" in instruction.flags else values.unsigned(operand)[0], dtype)
    if dtype.bits != type_.bits or type_.bits == operand.type.bits:
        return values.fitted(value, type_)
    if instruction.flags or values.is_widened(value, type_.bits):  # no bits are lost
        return values.convert(value, dtype)
    result = values.charged(Opcode.CAST, dtype, value)
    _may_wrap(values, result)
    return result


def _to_float(values: Values, instruction: Instruction) -> int:
    (operand,), dtype = instruction.operands, values.dtype_of(instruction.type)
    views = {"sitofp": values.signed, "uitofp": values.unsigned}
    value = views[instruction.opcode](operand)[0] if instruction.opcode in views else values.get(operand)
    return values.charged(Opcode.CAST, dtype, value, cost="integer")


def _to_integer(values: Values, instruction: Instruction) -> int:
    dtype = values.integer_dtype(instruction.type.bits, instruction.opcode == "fptosi")
    return values.fitted(values.charged(Opcode.CAST, dtype, values.get(instruction.operands[0])), instruction.type)


def _bitcast(values: Values, instruction: Instruction) -> int:
    (operand,) = instruction.operands
    return values.reinterpret(values.get(operand), values.dtype_of(operand.type), values.dtype_of(instruction.type))


def _offset(values: Values, instruction: Instruction) -> int:
    """An index and its scale are one operation, and a constant is part of the instruction that uses the address."""
    base, *indices = instruction.operands
    constant, *scales = instruction.numbers
    address = values.canonical(base)
    for index, scale in zip(indices, scales):
        step = values.convert(values.signed(index)[0], int64)
        step = step if scale == 1 else values.free(Opcode.MUL, int64, step, scale)
        address = values.charged(Opcode.ADD, int64, address, step)
    return values.free(Opcode.ADD, int64, address, values.convert(constant, int64)) if constant else address


def _copy(values: Values, instruction: Instruction) -> int:
    return values.get(instruction.operands[0])


OPERATIONS: dict[str, Callable[[Values, Instruction], int]] = {
    **dict.fromkeys(_SIGNLESS, _signless),
    **dict.fromkeys((*_SIGNED, *_UNSIGNED), _with_sign),
    **dict.fromkeys((*_ON_FLOATS, "fneg"), _on_floats),
    **dict.fromkeys(("trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr"), _resize),
    **dict.fromkeys(("sitofp", "uitofp", "fpext", "fptrunc"), _to_float),
    **dict.fromkeys(("fptosi", "fptoui"), _to_integer),
    "icmp": _icmp,
    "fcmp": _fcmp,
    "select": _select,
    "bitcast": _bitcast,
    "offset": _offset,
    "copy": _copy,
}
