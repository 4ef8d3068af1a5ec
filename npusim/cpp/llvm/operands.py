"""Reads the operands of instructions and the contents of global variables."""

import re
import struct

from npusim.cpp.llvm.code import Instruction, Operand
from npusim.cpp.llvm.tokens import Tokens, Unreadable, unescape
from npusim.cpp.llvm.types import POINTER, Type, Types, integer, starts_type

_WORDS = {"true": 1, "false": 0, "null": 0, "undef": 0, "poison": 0, "zeroinitializer": 0}
_CONSTANT_CASTS = ("inttoptr", "ptrtoint", "bitcast", "trunc")
_CONSTANT_ARITHMETIC = ("add", "sub", "xor")
_STARTS_VALUE = re.compile(
    r'[-\d%@<\[{!]|c"|(?:'
    + "|".join([*_WORDS, *_CONSTANT_CASTS, *_CONSTANT_ARITHMETIC, "getelementptr", "splat"])
    + ")$"
)
_FLAGS = frozenset(
    "nuw nsw exact disjoint nneg samesign inbounds nusw volatile fast nnan ninf nsz arcp contract afn reassoc".split()  # noqa: SIM905
)


def read_flags(tokens: Tokens) -> tuple[str, ...]:
    flags = []
    while tokens.peek() in _FLAGS:
        flags.append(tokens.take())
    return tuple(flags)


def scalar_names(name: str, type_: Type) -> tuple[str, ...]:
    """Return the names of the scalars into which a value is taken apart."""
    if not type_.is_aggregate:
        return (name,)
    return tuple(f"{name}#{offset}" for offset, _ in type_.scalars())


class OperandReader:
    def __init__(self, types: Types) -> None:
        self.types = types
        self.constant_expressions: list[Instruction] = []  # as instructions, to be run before all others

    def scalar(self, tokens: Tokens, type_: Type | None = None) -> Operand:
        """Read a value that must be a scalar, with its type unless that is given."""
        type_ = type_ or self.types.read(tokens)
        if type_.is_aggregate:
            raise Unreadable("arithmetic on a vector type")
        return self.value(tokens, type_)[0]

    def typed(self, tokens: Tokens) -> tuple[Type, list[Operand]]:
        type_ = self.types.read(tokens)
        return type_, self.value(tokens, type_)

    def value(self, tokens: Tokens, type_: Type) -> list[Operand]:
        """Read a value after any attributes, as its scalars."""
        while not _STARTS_VALUE.match(tokens.peek()):
            tokens.skip()
        word = tokens.take()
        if type_.is_aggregate:
            return self._aggregate(word, tokens, type_)
        if word[0] in "%@!":
            return [Operand(type_, word)]
        if word in _WORDS:
            return [Operand(type_, _WORDS[word])]
        if word[0].isalpha():
            return [self._expression(word, tokens, type_)]
        return [Operand(type_, _float(word) if type_.kind == "float" else int(word))]

    def _aggregate(self, word: str, tokens: Tokens, type_: Type) -> list[Operand]:
        scalars = [scalar for _, scalar in type_.scalars()]
        if word[0] == "%":
            return list(map(Operand, scalars, scalar_names(word, type_)))
        if word in _WORDS:
            return [Operand(scalar, 0) for scalar in scalars]
        if word[0] == "c":
            return [Operand(integer(8), byte) for byte in unescape(word[1:])]
        repeats = type_.length if word == "splat" and tokens.accept("(") else 1
        is_packed = word == "<" and tokens.accept("{")
        operands = []
        while starts_type(tokens.peek()):
            operands += self.typed(tokens)[1]
            tokens.accept(",")
        for _ in range(1 + is_packed):
            tokens.take()
        return operands * repeats

    def _expression(self, opcode: str, tokens: Tokens, type_: Type) -> Operand:
        while not tokens.accept("("):
            if tokens.take() == "inrange":
                tokens.skip()
        if opcode == "getelementptr":
            instruction = self.address(tokens)
        else:
            operands = [self.scalar(tokens)]
            if tokens.take() == "to":
                self.types.read(tokens)
            else:
                operands.append(self.scalar(tokens))
            instruction = Instruction((), opcode, type_, tuple(operands))
        tokens.expect(")")
        name = f"%constant#{len(self.constant_expressions)}"
        self.constant_expressions.append(instruction._replace(results=(name,)))
        return Operand(type_, name)

    def address(self, tokens: Tokens) -> Instruction:
        """Read the operands of a getelementptr."""
        type_ = Type("array", members=(self.types.read(tokens),))
        tokens.expect(",")
        operands, constant, scales = [self.scalar(tokens)], 0, []
        while tokens.accept(","):
            index = self.scalar(tokens)
            if isinstance(index.value, str):
                scale, type_ = type_.member(1)
                operands.append(index)
                scales.append(scale)
            else:
                offset, type_ = type_.member(int(index.value))
                constant += offset
        return Instruction((), "offset", POINTER, tuple(operands), numbers=(constant, *scales))


def _float(word: str) -> float:
    if word.startswith("0xH"):
        return float(struct.unpack(">e", bytes.fromhex(word[3:]))[0])
    if word.startswith("0xR"):
        return float(struct.unpack(">f", bytes.fromhex(word[3:]) + bytes(2))[0])
    if word.startswith(("0xK", "0xL")):
        raise Unreadable("a constant of the type long double")
    return float(struct.unpack(">d", int(word, 16).to_bytes(8))[0] if word.startswith("0x") else word)
