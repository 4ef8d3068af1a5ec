"""Answers the headers' calls. Each starts with a text that has the function's name, and then those of its arguments."""

import inspect
import operator

import numpy as np

from npusim import adv
from npusim.asc import DataType, LocalTensor, Struct
from npusim.cpp.high_level.tilings import packed
from npusim.errors import Fault
from npusim.hardware import Chip

_ELEMENT_TYPES: dict[object, str] = {0: "float32", 1: "float16", 3: "int32", 4: "uint8", 27: "bfloat16"}


def from_kernel(text: str, *values: object) -> object:
    name, *keywords = text.split()
    return getattr(adv, name)(**dict(zip(keywords, values, strict=True)))


def only_if(is_used: bool, tensor: LocalTensor) -> LocalTensor | None:
    return tensor if is_used else None


def _element_type(number: object) -> DataType:
    if number not in _ELEMENT_TYPES:
        raise Fault("unsupported", f"this function does not take the element type numbered {number}")
    return DataType(_ELEMENT_TYPES[number])


def from_host(chip: Chip, text: str, *values: object) -> tuple[bytes | int, ...]:
    """A shape comes as the bytes of its sizes."""
    name, *keywords = text.split()
    function = operator.attrgetter(name)(adv)
    operands = [np.frombuffer(value, np.int64).tolist() if isinstance(value, bytes) else value for value in values]
    arguments = dict(zip(keywords, operands, strict=True))
    if "dtype" in arguments:
        arguments["dtype"] = _element_type(arguments["dtype"])
    if "chip" in inspect.signature(function).parameters:
        arguments["chip"] = chip
    result = function(**arguments)
    return (packed(result), 0) if isinstance(result, Struct) else (*result, 0)
