"""One line of progress that rewrites itself, on a terminal or in a notebook."""

import datetime
import sys
import time
from typing import Any

_WIDTH = 24
_INTERVAL_SECONDS = 0.25


class Progress:
    """By default it shows on a terminal and in a notebook, once the work has taken a moment."""

    def __init__(self, label: str, total: int, show: bool | None = None) -> None:
        self._in_notebook = "ipykernel" in type(sys.stdout).__module__
        self._display: Any = None
        self._show = self._in_notebook or sys.stderr.isatty() if show is None else show
        self._label, self._total, self._length = label, total, 0
        self._began = time.monotonic()
        self._due = self._began + (0 if show else _INTERVAL_SECONDS)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._length:
            self._write("")

    def update(self, done: int) -> None:
        now = time.monotonic()
        if self._show and done and now >= self._due:
            self._due, share = now + _INTERVAL_SECONDS, min(done / self._total, 1)
            left = datetime.timedelta(seconds=round((now - self._began) * (1 / share - 1)))
            line = f"{self._label} [{'#' * round(share * _WIDTH):-<{_WIDTH}}] {done}/{self._total}, {left} left"
            self._write(line)

    def _write(self, line: str) -> None:
        self._length = max(self._length, len(line))
        if not self._in_notebook:
            print(line.ljust(self._length), end="\r", file=sys.stderr, flush=True)
        elif self._display:
            self._display.update({"text/plain": line}, raw=True)
        else:
            from IPython.display import display

            self._display = display({"text/plain": line}, raw=True, display_id=True)
