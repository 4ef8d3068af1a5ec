"""pyasc's printf and dump_tensor."""

import re
from typing import Any

from npusim.asc.tensors import ShapeInfo, global_address, operand
from npusim.errors import Fault
from npusim.ir.builder import current, dtype_of
from npusim.isa import debug


def printf(desc: str, *params: Any) -> None:
    """Print with C's conversions. A timing-only run prints nothing."""
    if not isinstance(desc, str):
        raise Fault("unsupported", 'printf takes a format first, as in printf("%d\\n", value)')
    letters = [match[2] for match in debug.CONVERSION.finditer(desc) if match[2] != "%"]
    if len(letters) != len(params):
        raise Fault("unsupported", f"printf's format has {len(letters)} conversions, but it got {len(params)} values")
    pending, data, conversions = list(params), [], []

    def translate(match: re.Match[str]) -> str:
        style, letter = match.groups()
        if letter == "%":
            return "%%"
        value = pending.pop(0)
        if not letter or letter not in "diuxXopfFeEgGs":
            raise Fault("unsupported", f"printf does not know '{match[0]}'; use %d, %u, %x, %f, %e, %g, %s or %p")
        if (letter == "s") != isinstance(value, str):
            raise Fault("unsupported", f"printf's '{match[0]}' got {type(value).__name__}; %s takes text, and only %s")
        if letter == "s":
            return str(f"%{style}s" % value).replace("%", "%%")
        if letter in "diuxXop" and dtype_of(value).is_float():
            raise Fault("unsupported", f"printf's '{match[0]}' takes an integer, but got a float; use %f")
        data.append(value)
        conversions.append((letter, dtype_of(value)))
        return "%#x" if letter == "p" else f"%{style}{letter}"

    # pyasc pastes the format into C++, so its kernels also spell a newline as a backslash and an n.
    pattern = debug.CONVERSION.sub(translate, desc.replace("\\n", "\n"))
    current().call(debug.printf, pattern, tuple(conversions), data=data)


def dump_tensor(tensor: Any, desc: Any, dump_size: Any, shape_info: ShapeInfo | None = None) -> None:
    """Print the first `dump_size` elements under the label `desc`, in rows if the shape has that many."""
    shape = shape_info.dims if shape_info else ()
    current().call(debug.dump_tensor, operand(tensor), dump_size, shape, address=global_address(tensor), data=[desc])


def dump_acc_chk_point(tensor: Any, index: Any, count_off: Any, dump_size: Any) -> None:
    dump_tensor(tensor[count_off:], index, dump_size)
