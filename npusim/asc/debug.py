"""pyasc's printf and dump_tensor."""

import re

from npusim.asc.calls import issue
from npusim.asc.tensors import BaseTensor, ShapeInfo
from npusim.errors import Fault
from npusim.ir.values import dtype_of
from npusim.isa import debug


def printf(desc: str, *params: float | str) -> None:
    """Print with C's conversions. A timing-only run prints nothing."""
    if not isinstance(desc, str):
        raise Fault("unsupported", 'printf takes a format first, as in printf("%d\\n", value)')
    letters = [match[2] for match in debug.CONVERSION.finditer(desc) if match[2] != "%"]
    if len(letters) != len(params):
        raise Fault("unsupported", f"printf's format has {len(letters)} conversions, but it got {len(params)} values")
    pending, data, used_letters = list(params), [], []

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
        used_letters.append(letter)
        return "%#x" if letter == "p" else f"%{style}{letter}"

    # pyasc pastes the format into C++, so its kernels also spell a newline as a backslash and an n.
    pattern = debug.CONVERSION.sub(translate, desc.replace("\\n", "\n"))
    issue("printf", pattern, "".join(used_letters), [*map(dtype_of, data)], data)


def dump_tensor(tensor: BaseTensor, desc: int, dump_size: int, shape_info: ShapeInfo | None = None) -> None:
    """Print the first `dump_size` elements under the label `desc`, in rows if the shape has that many."""
    shape = shape_info.dims if shape_info else ()
    issue("dump_tensor", tensor, desc, dump_size, shape)


def dump_acc_chk_point(tensor: BaseTensor, index: int, count_off: int, dump_size: int) -> None:
    dump_tensor(tensor[count_off:], index, dump_size)
