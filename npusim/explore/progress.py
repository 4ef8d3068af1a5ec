"""One line of progress that rewrites itself, which terminals and notebooks both show."""

import datetime
import sys
import time

_WIDTH = 24
_INTERVAL_SECONDS = 0.25


class Progress:
    """By default it shows on a terminal and in a notebook, once the work has taken a moment."""

    def __init__(self, label: str, total: int, show: bool | None = None) -> None:
        in_notebook = "ipykernel" in type(sys.stdout).__module__
        self._stream = sys.stdout if in_notebook else sys.stderr  # notebooks paint stderr red
        self._show = in_notebook or sys.stderr.isatty() if show is None else show
        self._label, self._total, self._length = label, total, 0
        self._began = time.monotonic()
        self._due = self._began + (0 if show else _INTERVAL_SECONDS)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._length:
            print("\r" + " " * self._length, end="\r", file=self._stream, flush=True)

    def update(self, done: int) -> None:
        now = time.monotonic()
        if self._show and done and now >= self._due:
            self._due, share = now + _INTERVAL_SECONDS, min(done / self._total, 1)
            left = datetime.timedelta(seconds=round((now - self._began) * (1 / share - 1)))
            line = f"{self._label} [{'#' * round(share * _WIDTH):-<{_WIDTH}}] {done}/{self._total}, {left} left"
            self._length = max(self._length, len(line))
            print("\r" + line.ljust(self._length), end="", file=self._stream, flush=True)
