"""Writes memcpy, memmove and memset out as loads and stores of scalars."""

from collections.abc import Iterator

import numpy as np

from npusim.cpp.llvm.code import Function, Instruction, Operand
from npusim.cpp.llvm.types import POINTER, VOID, Type, integer

MAX_COPY_BYTES = 2**16
_CALLS = ("@llvm.memcpy", "@llvm.memmove", "@llvm.memset")


def expand_block_copies(function: Function) -> None:
    definitions = function.definitions()
    for label, block in function.blocks.items():
        body = []
        for number, instruction in enumerate(block.body):
            if instruction.opcode == "call" and instruction.detail.startswith(_CALLS):
                layouts = [_layout_at(operand, function, definitions) for operand in instruction.operands[:2]]
                layout = next((layout for layout in layouts if layout[0].size), layouts[0])
                parts = _expanded(instruction, f"{label}#{number}", *layout)
                body += [part._replace(line=instruction.line) for part in parts]
            else:
                body.append(instruction)
        block.body = body


def _layout_at(pointer: Operand, function: Function, definitions: dict[str, Instruction]) -> tuple[Type, int]:
    """Return the type of the variable that a pointer plainly points into, and where, with any index taken as 0."""
    name, offset = str(pointer.value), 0
    while name in definitions and definitions[name].opcode == "offset":
        name, offset = str(definitions[name].operands[0].value), offset + definitions[name].numbers[0]
    if name in definitions and definitions[name].opcode == "alloca":
        return definitions[name].type, offset
    return function.globals[name].type if name in function.globals else VOID, offset


def _pieces(layout: Type, start: int, length: int) -> Iterator[tuple[int, Type]]:
    """Follow the variable's own fields, so that each stays whole. Bytes and padding go in words."""
    fields = {offset: scalar for offset, scalar in layout.scalars(start, start + length) if scalar.bits in (16, 32, 64)}
    place = start
    while place < start + length:
        sizes = (size for size in (8, 4, 2, 1) if place % size == 0 and place + size <= start + length)
        word = next(size for size in sizes if fields.keys().isdisjoint(range(place + 1, place + size)))
        piece = fields.get(place) or integer(8 * word)
        yield place - start, piece
        place += piece.size


def _expanded(call: Instruction, prefix: str, layout: Type, start: int) -> list[Instruction]:
    target, source, length = call.operands[:3]
    if isinstance(length.value, str) or not 0 <= length.value <= MAX_COPY_BYTES:
        what = (
            f"a memcpy, memset or copy of a struct whose length is not a constant of at most {MAX_COPY_BYTES:,} bytes"
        )
        return [Instruction((), "refused", detail=what)]
    loads, stores = [], []
    for offset, piece in _pieces(layout, start, int(length.value)):
        name = f"{prefix}+{offset}"
        value = Operand(piece, name)
        if source.type is POINTER:
            loads.append(Instruction((f"{name}.from",), "offset", POINTER, (source,), numbers=(offset,)))
            loads.append(Instruction((name,), "load", piece, (Operand(POINTER, f"{name}.from"),), numbers=(1,)))
        elif source.value == 0:
            value = Operand(piece, 0)
        elif isinstance(source.value, int):
            raw = bytes([source.value % 256]) * piece.size
            is_float = piece.kind == "float" and piece.text != "bfloat"
            value = (
                Operand(piece, np.frombuffer(raw, f"f{piece.size}").item())
                if is_float
                else Operand(integer(piece.bits), int.from_bytes(raw))
            )
        else:
            whole = integer(piece.bits)
            value, ones = Operand(whole, name), Operand(whole, int.from_bytes(b"\1" * piece.size))
            loads.append(Instruction((f"{name}.byte",), "zext", whole, (source,)))
            loads.append(Instruction((name,), "mul", whole, (Operand(whole, f"{name}.byte"), ones)))
        stores.append(Instruction((f"{name}.to",), "offset", POINTER, (target,), numbers=(offset,)))
        stores.append(Instruction((), "store", value.type, (Operand(POINTER, f"{name}.to"), value), numbers=(1,)))
    return loads + stores
