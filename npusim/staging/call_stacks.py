"""Finds the user's lines among Python's frames, for code that runs as plain Python while a kernel is built."""

import functools
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType

from npusim.errors import Line
from npusim.staging.source import Source


@functools.cache
def _is_users(file: str) -> bool:
    if Source.is_library(file) or file.startswith(("<string>", "<frozen")):  # a dataclass's methods have no file
        return False
    return not file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file


def frames_within(frame: FrameType | None, outer: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and those that called it, up to but not including `outer`."""
    while frame and frame is not outer:
        yield frame
        frame = frame.f_back


def stack_of(frames: Iterable[tuple[FrameType, int]], caller: Line | None) -> Line | None:
    """Chain the user's lines among `frames`, which run from the outermost inwards, onto `caller`."""
    for frame, number in frames:
        file = frame.f_code.co_filename
        # A comprehension has a frame of its own on its function's line.
        if _is_users(file) and not (caller and caller[:2] == (file, number)):
            caller = Line(file, number, users(caller))
    return caller


def users(line: Line | None) -> Line | None:
    return None if line is None or Source.is_library(line.file) else line
