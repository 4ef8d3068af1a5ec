"""Follows, from launch to launch, which bytes of newly allocated global memory nothing has written.

Those bytes hold a pattern. The host writes arrays behind our back, so a word that has lost the pattern is written.
"""

import weakref
from collections.abc import Sequence

import numpy as np

from npusim.isa.dtypes import int4
from npusim.isa.op import ceil_div
from npusim.runtime.arrays import Argument, HostArray, Placeholder

MAX_FOLLOWED_BYTES = 2**30  # a larger array holds zeros, which cost no memory until they are used

_PATTERN = np.frombuffer(b"\xf5\x7f" * 4, np.uint64)[0]  # NaN in every float type, and an unlikely integer


def _pattern(size: int) -> np.ndarray:
    return np.full(ceil_div(size, 8), _PATTERN).view(np.uint8)[:size]


def _whole_words(raw: np.ndarray) -> np.ndarray:
    return (raw if raw.size % 8 == 0 else np.pad(raw, (0, -raw.size % 8))).view(np.uint64)


class FreshMemory:
    def __init__(self) -> None:
        self._unwritten: dict[int, np.ndarray] = {}  # by the id of an array: 1 for each such byte
        self._workspaces: weakref.WeakValueDictionary[int, HostArray] = weakref.WeakValueDictionary()

    def allocate(self, like: Placeholder, timing_only: bool, workspace: bool) -> HostArray:
        if timing_only:
            return like
        array = np.zeros(like.shape, like.dtype)
        if 0 < array.nbytes <= MAX_FOLLOWED_BYTES and like.dtype.name != int4.name:
            array.reshape(-1).view(np.uint8)[:] = _pattern(array.nbytes)
            self._unwritten[id(array)] = np.ones(array.nbytes, np.uint8)
            weakref.finalize(array, self._unwritten.pop, id(array), None)
        return self.as_workspace(array) if workspace else array

    def as_workspace(self, array: HostArray) -> HostArray:
        """Let an array carry padding from one part of a kernel to another."""
        self._workspaces[id(array)] = array
        return array

    def is_workspace(self, argument: Argument) -> bool:
        return id(argument.owner) in self._workspaces

    def before_launch(self, arguments: Sequence[Argument]) -> dict[int, np.ndarray]:
        """Return a copy of the marks of each array that has any, by its id, without what the host has written."""
        found = {}
        for owner in {id(a.owner): a.owner for a in arguments if id(a.owner) in self._unwritten}.values():
            marks, raw = self._unwritten[id(owner)], np.asarray(owner).reshape(-1).view(np.uint8)
            words = _whole_words(marks).copy()
            words[(_whole_words(raw) ^ _PATTERN) & words * np.uint64(0xFF) != 0] = 0
            found[id(owner)] = words.view(np.uint8)[: marks.size]
        return found

    def after_launch(self, arguments: Sequence[Argument], marks: dict[int, np.ndarray]) -> None:
        """Keep the marks that are left. Garbage that the launch has stored gets the pattern, too."""
        for key, owner in {id(a.owner): a.owner for a in arguments if id(a.owner) in marks}.items():
            if marks[key].any():
                raw = np.asarray(owner).reshape(-1).view(np.uint8)
                np.copyto(raw, _pattern(raw.size), where=marks[key].view(bool))
                self._unwritten[key] = marks[key]
            else:
                del self._unwritten[key]
