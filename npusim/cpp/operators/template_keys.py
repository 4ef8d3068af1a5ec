"""Tiling keys that stand for a kernel's template arguments, as npusim/operator/template_key.h declares them.

Each argument takes some bits of the key, from the lowest up. They hold its value, or an integer's place in its list.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.cpp.operators.element_types import ELEMENT_TYPES
from npusim.errors import InputError

_LIST = 1  # ASCENDC_TPL_UI_LIST; the other forms begin with ranges


class KeyParameter(NamedTuple):
    kind: str  # "u" for an integer, "t" for a type, "k" for a kernel type, and "n" for any other number
    bits: int
    choices: Sequence[int]  # of an integer

    def spelled(self, value: int) -> str:
        """Return the template argument."""
        return ELEMENT_TYPES[value].cpp if self.kind == "t" and value in ELEMENT_TYPES else str(value)


def key_parameters(declaration: Sequence[int]) -> Iterator[KeyParameter]:
    while any(declaration):
        kind, bits, count, *rest = declaration
        yield KeyParameter(chr(kind), bits, _choices(rest[:count], bits) if chr(kind) == "u" else ())
        declaration = rest[count:]


def _choices(values: list[int], bits: int) -> list[int]:
    if values[0] == _LIST:
        return values[1:]
    end = 2 + 2 * values[1]
    ranges = [range(low, high + 1)[: 2**bits] for low, high in zip(values[2:end:2], values[3:end:2])]
    return [value for own in ranges for value in own] + values[end:]


def encode_key(declaration: bytes, arguments: bytes) -> int:
    words, values = (np.frombuffer(raw, np.uint64).tolist() for raw in (declaration, arguments))
    key = shift = 0
    for number, (parameter, value) in enumerate(zip(key_parameters(words), values), 1):
        if parameter.kind == "u" and value not in parameter.choices:
            raise InputError(
                f"argument {number} of the tiling key is {value}, which ASCENDC_TPL_UINT_DECL does not list"
            )
        key |= (parameter.choices.index(value) if parameter.kind == "u" else value) << shift
        shift += parameter.bits
    return key


def decode_key(parameters: Sequence[KeyParameter], key: int) -> list[int]:
    values, rest = [], key
    for parameter in parameters:
        rest, value = divmod(rest, 2**parameter.bits)
        if parameter.kind != "u" or value < len(parameter.choices):
            values.append(parameter.choices[value] if parameter.kind == "u" else value)
    if rest or len(values) < len(parameters):
        raise InputError(f"the tiling key {key} stands for no template arguments that ASCENDC_TPL_ARGS_DECL allows")
    return values
