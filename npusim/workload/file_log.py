"""Shows Python's audit hooks which files a C++ program opens, so that a sweep knows what its points rest on."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npusim.cpp.source import Source

_VARIABLE = "NPUSIM_FILE_LOG"
_ASKS_THE_SIZE, _STARTS_A_PROGRAM = -2, -1  # in place of the flags


@contextmanager
def logging_files() -> Iterator[Source]:
    """Yield the source to link into the program. Its log has, for each file, the flags and the path."""
    with tempfile.NamedTemporaryFile() as log:
        os.environ[_VARIABLE] = log.name
        try:
            yield Source(Path(__file__).with_suffix(".cpp"))
        finally:
            del os.environ[_VARIABLE]
            _report([entry.split(b" ", 1) for entry in log.read().split(b"\0")[:-1]])


def _report(entries: list[list[bytes]]) -> None:
    """Sizes come last, since a program may ask for that of a file which it then writes."""
    for flags, path in sorted(entries, key=lambda entry: int(entry[0]) == _ASKS_THE_SIZE):
        if int(flags) == _ASKS_THE_SIZE:
            os.path.exists(path)
        elif int(flags) == _STARTS_A_PROGRAM:
            sys.audit("os.system", path)
        else:
            sys.audit("open", path, None, int(flags))
