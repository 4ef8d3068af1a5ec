"""Follows, from launch to launch, which bytes of newly allocated global memory nothing has written.

Those bytes hold a pattern. The host writes arrays behind our back, so an element that has lost the pattern is written.
An array may be used on any device, so what is known of it belongs to none.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npusim.checks.launch_record import Padding
from npusim.isa.dtypes import int4
from npusim.runtime.arrays import Argument, HostArray, Placeholder, whole_of, zeros_like

MAX_FOLLOWED_BYTES = 2**30  # a larger array holds zeros, which cost no memory until they are used

_PATTERN = np.frombuffer(b"\xf5\x7f" * 4, np.uint64)[0]  # NaN in every float type, and an unlikely integer


@dataclass
class _Allocation:
    padding: Padding
    followed: bool
    patterned: bool
    unwritten: np.ndarray | None = None  # 1 for each such byte, while there are any


_ALLOCATIONS: dict[int, _Allocation] = {}  # by the id of an array


def allocate(
    like: Placeholder, timing_only: bool, padding: Padding = "none", zeroed: bool = False, patterned: bool = True
) -> HostArray:
    """An array that the host writes only through `assign` need not be `patterned`. Its bytes then start as zeros."""
    array = zeros_like(like, timing_only)
    if isinstance(array, Placeholder):
        array.blank = "zeros" if zeroed or not patterned else "unwritten"
    else:
        followed = not zeroed and 0 < array.nbytes <= MAX_FOLLOWED_BYTES and like.dtype.name != int4.name
        _ALLOCATIONS[id(array)] = _Allocation(padding, followed, patterned)
        weakref.finalize(array, _ALLOCATIONS.pop, id(array))
        if followed:
            _keep(array, np.ones(array.nbytes, np.uint8))
    return array


def padding_of(argument: Argument) -> Padding:
    allocation = None if argument.array is None else _ALLOCATIONS.get(id(whole_of(argument.array)))
    return allocation.padding if allocation else "none"


class LaunchMarks:
    """The marks of a launch's arrays. `unwritten` has them by argument, laid out as the kernel sees its bytes."""

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self._wholes: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._views: dict[int, np.ndarray] = {}
        for number, argument in enumerate(arguments):
            if argument.array is None or argument.dtype is int4:
                continue
            whole = whole_of(argument.array)
            if id(whole) not in self._wholes and (marks := _present_marks(whole)) is not None:
                self._wholes[id(whole)] = whole, marks
            if id(whole) in self._wholes:
                self._views[number] = _view(self._wholes[id(whole)][1], whole, argument.array)
        self.unwritten = {number: np.ascontiguousarray(view).reshape(-1) for number, view in self._views.items()}

    def keep(self) -> None:
        """After a launch that succeeded."""
        for number, view in self._views.items():
            if not view.flags.c_contiguous:
                view[...] = self.unwritten[number].reshape(view.shape)
        for whole, marks in self._wholes.values():
            _keep(whole, marks)


def assign(dst: HostArray, src: HostArray | float) -> None:
    """Do `dst[...] = src`. What was unwritten in `src` is then unwritten in `dst`, and the rest of `dst` is written."""
    if not isinstance(dst, np.ndarray):
        dst[...] = src
        return
    whole = whole_of(dst)
    allocation, marks = _ALLOCATIONS.get(id(whole)), _present_marks(whole)
    incoming = _marks_of(src) if isinstance(src, np.ndarray) else None
    dst[...] = src
    if allocation and allocation.followed and not (marks is None and incoming is None):
        marks = np.zeros(whole.nbytes, np.uint8) if marks is None else marks
        _view(marks, whole, dst)[...] = 0 if incoming is None else incoming
        _keep(whole, marks)


def unwritten_elements(array: np.ndarray) -> np.ndarray:
    """Return whether each element has a byte that nothing has written, or that holds garbage."""
    marks = _marks_of(array)
    return np.zeros(array.shape, bool) if marks is None else np.asarray(marks.any(axis=-1))


def describe_unwritten(name: str, array: np.ndarray) -> str | None:
    unwritten = unwritten_elements(array)
    if not unwritten.any():
        return None
    first = list(map(int, np.unravel_index(unwritten.argmax(), array.shape)))
    return (
        f"nothing wrote a value to {name}{first} ({np.count_nonzero(unwritten):,} of {array.size:,} elements have none)"
    )


def _marks_of(array: np.ndarray) -> np.ndarray | None:
    whole = whole_of(array)
    marks = _present_marks(whole)
    return None if marks is None else _view(marks, whole, array)


def _view(marks: np.ndarray, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Return the marks of a view of an array, with an axis for the bytes of an element."""
    offset = part.ctypes.data - whole.ctypes.data if part.size else 0
    return np.ndarray((*part.shape, part.itemsize), np.uint8, marks, offset, (*part.strides, 1))


def _present_marks(whole: np.ndarray) -> np.ndarray | None:
    """Return a copy of an array's marks, without those of the words that the host has written since."""
    allocation = _ALLOCATIONS.get(id(whole))
    if allocation is None or allocation.unwritten is None:
        return None
    if not allocation.patterned:
        return allocation.unwritten.copy()
    # A short integer could match the pattern by chance, so those are taken 8 bytes at a time.
    word = np.dtype("u8" if whole.dtype.kind in "iub" and whole.itemsize < 4 else f"u{whole.itemsize}")
    marks = _as_words(allocation.unwritten, word).copy()
    changed = _as_words(whole.reshape(-1).view(np.uint8), word) ^ _PATTERN.astype(word)
    written = changed & marks * word.type(0xFF) != 0
    if whole.nbytes % word.itemsize and len(marks) > 1:
        written[-1] |= written[-2]
    marks[written] = 0
    return marks.view(np.uint8)[: whole.nbytes]


def _as_words(raw: np.ndarray, word: np.dtype) -> np.ndarray:
    return (np.pad(raw, (0, -raw.size % word.itemsize)) if raw.size % word.itemsize else raw).view(word)


def _keep(whole: np.ndarray, marks: np.ndarray) -> None:
    """Store the marks, and give their bytes the pattern: garbage that a launch has stored gets it too."""
    any_left = marks.any()
    _ALLOCATIONS[id(whole)].unwritten = marks if any_left else None
    if any_left and _ALLOCATIONS[id(whole)].patterned:
        pattern = np.full(-(-whole.nbytes // 8), _PATTERN).view(np.uint8)[: whole.nbytes]
        np.copyto(whole.reshape(-1).view(np.uint8), pattern, where=marks.view(bool))
