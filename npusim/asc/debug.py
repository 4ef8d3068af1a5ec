"""pyasc's printf and dump_tensor."""

import re

from npusim.asc.calls import issue
from npusim.asc.tensors import BaseTensor, ShapeInfo
from npusim.errors import Fault
from npusim.ir.values import dtype_of
from npusim.isa import debug

_LENGTH_BITS = {"hh": 8, "h": 16, "l": 64, "ll": 64, "z": 64, "j": 64, "t": 64}


def printf(desc: str, *params: float | str) -> None:
    """Print with C's conversions. A timing-only run prints nothing."""
    if not isinstance(desc, str):
        raise Fault("unsupported", 'printf takes a format first, as in printf("%d\\n", value)')
    letters = [match[3] for match in debug.CONVERSION.finditer(desc) if match[3] != "%"]
    if len(letters) != len(params):
        raise Fault("unsupported", f"printf's format has {len(letters)} conversions, but it got {len(params)} values")
    pending, data, used_letters, widths = list(params), [], [], []

    def translate(match: re.Match[str]) -> str:
        style, length, letter = match.groups()
        if letter == "%":
            return "%%"
        value = pending.pop(0)
        if not letter or letter not in "diuxXopcfFeEgGs":
            raise Fault("unsupported", f"printf does not know '{match[0]}'; use %d, %u, %x, %f, %e, %g, %c, %s or %p")
        if (letter == "s") != isinstance(value, str):
            raise Fault("unsupported", f"printf's '{match[0]}' got {type(value).__name__}; %s takes text, and only %s")
        if letter == "s":
            return str(f"%{style}s" % value).replace("%", "%%")
        if letter in "diuxXopc" and dtype_of(value).is_float():
            raise Fault("unsupported", f"printf's '{match[0]}' takes an integer, but got a float; use %f")
        data.append(value)
        used_letters.append(letter)
        widths.append(_shown_bits(letter, length, dtype_of(value).bits))
        return "%#x" if letter == "p" else f"%{style}{letter}"

    # pyasc pastes the format into C++, so its kernels also spell a newline as a backslash and an n.
    pattern = debug.CONVERSION.sub(translate, desc.replace("\\n", "\n"))
    issue("printf", pattern, "".join(used_letters), widths, data)


def _shown_bits(letter: str, length: str | None, own_bits: int) -> int:
    """Return how many of an integer's low bits a conversion shows, or 0 if it shows the value as it is."""
    if letter == "c":
        return 8
    if length and letter in "diuxXo":
        return _LENGTH_BITS[length]
    return max(own_bits, 32) if letter in "uxXop" else 0


def dump_tensor(tensor: BaseTensor, desc: int, dump_size: int, shape_info: ShapeInfo | None = None) -> None:
    """Print the first `dump_size` elements under the label `desc`, in rows if the shape has that many."""
    shape = shape_info.dims if shape_info else ()
    issue("dump_tensor", tensor, desc, dump_size, shape)


def dump_acc_chk_point(tensor: BaseTensor, index: int, count_off: int, dump_size: int) -> None:
    dump_tensor(tensor[count_off:], index, dump_size)
