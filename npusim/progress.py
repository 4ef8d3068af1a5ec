"""Long work: its progress bar for a terminal or a notebook, drawn by rich, and what Ctrl-C leaves of it."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    import rich.progress

_INTERVAL_SECONDS = 0.25


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during long work. `table` has what was done by then."""

    def __init__(self, message: str, table: "pd.DataFrame") -> None:
        super().__init__(message)
        self.table = table


class Progress:
    """By default it shows on a terminal and in a notebook, once the work has taken a moment. It leaves no trace."""

    def __init__(self, label: str, total: int, show: bool | None = None) -> None:
        self._in_notebook = "ipykernel" in type(sys.stdout).__module__
        self._show = (self._in_notebook or sys.stderr.isatty()) if show is None else show
        self._label, self._total, self._done = label, total, 0.0
        self._due = time.monotonic() + (0 if show else _INTERVAL_SECONDS)
        self._bar: rich.progress.Progress | None = None
        self._redraw: Callable[[], None] = lambda: None
        self._cleanup = ExitStack()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def advance(self, steps: float = 1) -> None:
        self._done = min(self._done + steps, self._total)
        if not self._show or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _INTERVAL_SECONDS
        if self._bar is None:
            self._bar = _new_bar(self._label, self._total, int(self._done))
            self._redraw = self._display(self._bar)
        else:
            self._bar.update(self._bar.task_ids[0], completed=int(self._done))
            self._redraw()

    def _display(self, bar: "rich.progress.Progress") -> Callable[[], None]:
        """Draw the bar, and return the function that draws it again."""
        if not self._in_notebook:
            return self._cleanup.enter_context(bar).refresh
        # In a notebook, rich's own live display would need ipywidgets.
        from IPython.display import display

        handle = display(bar, display_id=True)
        self._cleanup.callback(handle.update, {"text/plain": ""}, raw=True)
        return lambda: handle.update(bar)


def wait_with_progress(label: str, expected_seconds: int, work: Callable[[], object]) -> None:
    """Do work that reports no steps of its own, such as a run of a compiler. The bar counts seconds."""
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1) as thread, Progress(label, expected_seconds) as bar:
        job = thread.submit(work)
        while wait([job], _INTERVAL_SECONDS).not_done:
            bar.advance(_INTERVAL_SECONDS)
        job.result()


def _new_bar(label: str, total: int, done: int) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, force_terminal=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,  # it may be a pipe that waits for the result
    )
    bar.add_task(label, total=total, completed=done)
    return bar
