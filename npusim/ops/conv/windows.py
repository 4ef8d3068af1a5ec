"""A window that slides along an axis of an image, as in convolution and pooling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim import asc
from npusim.errors import InputError, unknown_name
from npusim.isa.op import ceil_div

Pair = int | Sequence[int]
Padding = int | str | Sequence[int]
_PADDINGS = ("VALID", "SAME", "SAME_UPPER", "SAME_LOWER")


class InputSpan(NamedTuple):
    """The inputs that some outputs need: `length` from `first` on, and padding on either side."""

    first: int
    length: int
    before: int
    after: int


class WindowAxis(NamedTuple):
    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding
    after: int = 0

    @property
    def window(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.window) // self.stride + 1

    def span(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.window

    def longest_reach(self, outputs: int) -> int:
        return self.size if outputs == self.outputs else min(self.size, self.span(outputs))

    @asc.jit
    def reach(self, start: int, outputs: int) -> InputSpan:
        """Outputs that see only padding still get one input, which their windows miss."""
        if isinstance(outputs, int) and outputs == self.outputs:
            return InputSpan(0, self.size, self.before, self.after)
        low, span = start * self.stride - self.before, self.span(outputs)
        if not self.before and not self.after:
            return InputSpan(low, span, 0, 0)
        first = min(max(low, 0), self.size - 1)
        length = max(min(low + span, self.size) - first, 1)
        before = min(first - low, span) if low < self.size else span  # the wider type first saves staging twice
        return InputSpan(first, length, before, max(span - before - length, 0))


@asc.jit
def part_of(total: int, start: int, size: int) -> int:
    """Return the length of the part that starts at a multiple of `size`: a constant, if all parts are alike."""
    return size if total % size == 0 else min(size, total - start)


def even_part(total: int, most: int) -> int:
    """Return the smallest part that needs no more parts than `most` does."""
    return ceil_div(total, ceil_div(total, most))


def _numbers(name: str, value: Pair, lengths: Sequence[int], least: int) -> list[int]:
    numbers = np.atleast_1d(value)
    if numbers.dtype.kind not in "iu" or numbers.ndim > 1 or len(numbers) not in lengths or numbers.min() < least:
        counts = " or ".join(map(str, lengths))
        raise InputError(f"{name} takes {counts} whole numbers of at least {least}, but is {value!r}")
    return list(numbers.tolist())


def axes_of(
    image: Sequence[int], kernel: Pair, stride: Pair, dilation: Pair, padding: Padding
) -> tuple[WindowAxis, WindowAxis]:
    """`padding` is a name, one number, (vertical, horizontal) or (top, bottom, left, right)."""
    given = {"kernel": kernel, "stride": stride, "dilation": dilation}
    axes = list(map(WindowAxis, image, *((_numbers(name, value, (1, 2), 1) * 2)[:2] for name, value in given.items())))
    if not isinstance(padding, str):
        numbers = _numbers("padding", padding, (1, 2, 4), 0)
        sides = np.repeat(numbers, 4 // len(numbers)).reshape(2, 2).tolist()
    elif (name := padding.strip().upper()) in _PADDINGS:
        totals = [0 if name == "VALID" else max(0, a.span(ceil_div(a.size, a.stride)) - a.size) for a in axes]
        sides = [[total // 2, total - total // 2][:: -1 if name == "SAME_LOWER" else 1] for total in totals]
    else:
        raise InputError(unknown_name("padding", padding, _PADDINGS))
    height, width = (axis._replace(before=before, after=after) for axis, (before, after) in zip(axes, sides))
    if min(height.outputs, width.outputs, *image) < 1:
        raise InputError(
            f"a window of {height.window} x {width.window} does not fit the padded {image[0]} x {image[1]} image"
        )
    return height, width
