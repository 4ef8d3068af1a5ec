"""The arguments of an attention: their sizes and strides, and the checks of what the kernel can take."""

import math
import numbers
from typing import NamedTuple

from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.isa.op import ceil_div
from npusim.ops.attention.products import SIDE
from npusim.ops.attention.tasks import Strides
from npusim.runtime.arrays import HostArray, Placeholder

LAYOUTS = ("BSND", "BNSD", "SBND")
MAX_HEAD_SIZE = 1024
MAX_VALUE_SIZE = 512


class Sizes(NamedTuple):
    batch: int
    tokens: int
    heads: int
    size: int


def sizes_of(array: HostArray, layout: str) -> Sizes:
    return Sizes(*(array.shape[layout.index(axis)] for axis in "BSND"))


def strides_of(array: HostArray, layout: str) -> Strides:
    batch, token, head = (math.prod(array.shape[layout.index(axis) + 1 :]) for axis in "BSN")
    return Strides(batch=batch, token=token, head=head)


def check_arrays(
    chip: Chip, arrays: tuple[HostArray, ...], layout: str, in_pages: bool, value_size: int | None
) -> None:
    if layout not in LAYOUTS:
        raise InputError(unknown_name("attention layout", layout, LAYOUTS))
    shapes = ", ".join(str(array.shape) for array in arrays)
    if any(len(array.shape) != 4 or not array.size for array in arrays):
        raise InputError(f"attention takes q, k and v with the four axes {layout}, none empty, but got {shapes}")
    q, k, v = (sizes_of(array, layout) for array in arrays)
    if k[:3] != v[:3] or q.size != k.size or not (in_pages or q.batch == k.batch) or q.heads % k.heads:
        raise InputError(
            f"q, k and v of {shapes} do not fit as {layout}: k needs the batch and head size of q and a divisor of "
            "its heads, and v the batch, length and heads of k"
        )
    types = [array.dtype.name for array in arrays]
    known = [name for name in ("float16", "bfloat16") if name in chip.cube.inputs] + ["int8"] * (not chip.coupled)
    if len(set(types)) > 1 or types[0] not in known:
        raise InputError(f"attention on the {chip.name} takes {' or '.join(known)} throughout, not {', '.join(types)}")
    v = v._replace(size=knob("value_size", value_size, v.size, 16, v.size))
    if q.size > MAX_HEAD_SIZE or v.size > MAX_VALUE_SIZE:
        raise InputError(f"heads are limited to {MAX_HEAD_SIZE} elements, and {MAX_VALUE_SIZE} in v, but got {shapes}")
    if v.size % 16 and "data_copy_pad" not in chip.features:
        raise InputError(f"the {chip.name} stores whole blocks, so v needs heads of a multiple of 16, not {v.size}")


class PageTable(NamedTuple):
    """For each sequence, the pages of a cache that hold its keys, and how many keys those are."""

    pages: HostArray
    lengths: HostArray

    def check(self, q: Sizes, cache: Sizes, causal: bool) -> None:
        pages, lengths = self
        if cache.tokens % SIDE:
            raise InputError(f"the pages of k and v must hold a multiple of {SIDE} tokens, not {cache.tokens}")
        fits = len(pages.shape) == 2 and pages.size and pages.shape[:1] == lengths.shape == (q.batch,)
        if not fits or {pages.dtype.name, lengths.dtype.name} != {"int32"}:
            raise InputError(
                f"block_table and lengths must be int32, with a row and a value for each of the {q.batch} sequences, "
                f"but are {pages.dtype} {pages.shape} and {lengths.dtype} {lengths.shape}"
            )
        if isinstance(pages, Placeholder) or isinstance(lengths, Placeholder):
            return
        least, most = q.tokens if causal else 1, pages.shape[1] * cache.tokens
        for sequence, length in enumerate(lengths.tolist()):
            if not least <= length <= most:
                raise InputError(f"lengths[{sequence}] is {length}, but it must be from {least} to {most}")
            used = pages[sequence, : ceil_div(length, cache.tokens)]
            if used.min() < 0 or used.max() >= cache.batch:
                raise InputError(f"block_table[{sequence}] names a page outside the cache's {cache.batch} pages")


def hiding_window(window: int | None, causal: bool, queries: int, keys: int) -> int | None:
    """Return the window, or None if it hides no key."""
    if window is None:
        return None
    if not isinstance(window, numbers.Integral) or window < 1:
        raise InputError(f"window={window!r}: it must be a whole number from 1 up")
    if not causal or queries > keys:
        raise InputError(f"window={window} needs causal=True, and no more queries than keys")
    return int(window) if window < keys else None


def knob(name: str, value: int | None, default: int, unit: int, most: int, least: int | None = None) -> int:
    least = unit if least is None else least
    if value is not None and (value % unit or not least <= value <= most):
        raise InputError(f"{name}={value}: here it must be from {least} to {most}, in steps of {unit}")
    return default if value is None else value
