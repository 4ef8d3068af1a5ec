"""LLVM's types, laid out as on x86-64."""

import functools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from npusim.cpp.llvm.tokens import NAME, Tokens, Unreadable
from npusim.isa.op import round_up

_DEFINITION = re.compile(rf"^(%{NAME}) = type (.*)$", re.M)
_INTEGER = re.compile(r"i\d+")


class Type(NamedTuple):
    kind: Literal["void", "integer", "float", "pointer", "array", "struct"]
    text: str = ""  # of a scalar, such as i32 or half
    bits: int = 0
    size: int = 0  # the distance between two in an array
    align: int = 1
    members: tuple["Type", ...] = ()  # of a struct, or the one element type of an array or a vector
    offsets: tuple[int, ...] = ()
    length: int = 0

    @property
    def is_aggregate(self) -> bool:
        return self.kind in ("array", "struct")

    @property
    def stored_bytes(self) -> int:
        return (self.bits + 7) // 8

    def member(self, index: int) -> tuple[int, "Type"]:
        """Return the offset and the type of a field or an element."""
        if self.kind == "array":
            return index * self.members[0].size, self.members[0]
        return self.offsets[index], self.members[index]

    def scalars(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, "Type"]]:
        """Yield the offset and the type of each scalar that lies wholly within some of the bytes."""
        stop = self.size if stop is None else stop
        if not self.is_aggregate:
            if self.bits and start <= 0 and self.stored_bytes <= stop:
                yield 0, self
            return
        indices = range(len(self.members))
        if self.kind == "array":
            pitch = max(1, self.members[0].size)
            indices = range(max(0, start // pitch), min(self.length, stop // pitch + 1))
        for offset, member in map(self.member, indices):
            for inner, scalar in member.scalars(start - offset, stop - offset):
                yield offset + inner, scalar


@functools.cache
def integer(bits: int) -> Type:
    align = min(16, 1 << ((bits - 1) // 8).bit_length())
    return Type("integer", f"i{bits}", bits, round_up((bits + 7) // 8, align), align)


VOID, POINTER = Type("void"), Type("pointer", "ptr", 64, 8, 8)
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 128, "fp128": 128}
_SIMPLE = {name: Type("float", name, bits, bits // 8, bits // 8) for name, bits in _FLOAT_BITS.items()}
_SIMPLE |= {f"i{bits}": integer(bits) for bits in (1, 8, 16, 32, 64)}
_SIMPLE |= {"ptr": POINTER} | dict.fromkeys(("void", "opaque", "label", "metadata"), VOID)


def starts_type(word: str) -> bool:
    return word in _SIMPLE or word[:1] in "%[{<" or _INTEGER.fullmatch(word) is not None


class Types:
    """The named types of one module, which are read when they are first needed."""

    def __init__(self, module: str) -> None:
        self._texts = dict(_DEFINITION.findall(module))
        self._known = dict(_SIMPLE)

    def read(self, tokens: Tokens) -> Type:
        word = tokens.take()
        if word in self._known:
            return self._known[word]
        if word in self._texts:
            self._known[word] = self.read(Tokens(self._texts.pop(word)))
            return self._known[word]
        if _INTEGER.fullmatch(word):
            return integer(int(word[1:]))
        if word == "{":
            return self._struct(tokens, packed=False)
        if word == "<" and tokens.accept("{"):
            struct = self._struct(tokens, packed=True)
            tokens.expect(">")
            return struct
        if word in ("[", "<"):
            return self._array(tokens, is_vector=word == "<")
        raise Unreadable(f"'{word}' is not a type")

    def _array(self, tokens: Tokens, is_vector: bool) -> Type:
        length = int(tokens.take())
        tokens.expect("x")
        element = self.read(tokens)
        tokens.take()
        size, align = length * element.size, element.align
        if is_vector:
            size = align = 1 << (size - 1).bit_length()
        return Type("array", size=size, align=align, members=(element,), length=length)

    def _struct(self, tokens: Tokens, packed: bool) -> Type:
        members: list[Type] = []
        offsets, end = [], 0
        while not tokens.accept("}"):
            members.append(self.read(tokens))
            offsets.append(end if packed else round_up(end, members[-1].align))
            end = offsets[-1] + members[-1].size
            tokens.accept(",")
        align = 1 if packed else max((member.align for member in members), default=1)
        return Type("struct", size=round_up(end, align), align=align, members=tuple(members), offsets=tuple(offsets))
