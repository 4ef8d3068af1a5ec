"""The one map over worker processes."""

import functools
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import TypeVar

from npusim.errors import InputError
from npusim.progress import Progress

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
_Value = TypeVar("_Value")

_MOST_JOBS = 1024
_WATCH_SECONDS = 0.2


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and (not isinstance(jobs, int) or not 1 <= jobs <= _MOST_JOBS):
        raise InputError(f"jobs must be a whole number from 1 to {_MOST_JOBS}, not {jobs!r}; by default all cores work")


def process_count(jobs: int | None) -> int:
    import joblib

    return jobs or joblib.cpu_count()


def parallel_map(
    function: Callable[[_Item], _Value],
    items: Mapping[_Key, _Item],
    jobs: int | None = None,
    *,
    batch_size: int = 1,
    label: str = "",
    progress: bool | None = False,
) -> Generator[tuple[_Key, _Value], None, None]:
    """Yield each item's key and what `function` returns for it, in the order in which they finish.

    `jobs` is the number of processes: by default one for each core, and with 1 the work stays in this process.
    A worker takes `batch_size` neighbouring items at a time. `progress` is as `show` of Progress.
    """
    check_jobs(jobs)
    keys, call = list(items), functools.partial(_call, function)
    numbered = list(enumerate(items.values()))
    results = (call(pair) for pair in numbered) if jobs == 1 else _in_processes(call, numbered, jobs, batch_size)
    with closing(results), Progress(label, len(keys), progress) as bar:
        for number, value in results:
            bar.advance()
            yield keys[number], value


def _call(function: Callable[[_Item], _Value], numbered: tuple[int, _Item]) -> tuple[int, _Value]:
    """A number travels in place of the key, whose copy from another process need not equal it."""
    number, item = numbered
    return number, function(item)


def _in_processes(
    function: Callable[[_Item], _Value], items: list[_Item], jobs: int | None, batch_size: int
) -> Generator[_Value, None, None]:
    import joblib

    # joblib replaces a worker that has grown after a large kernel, and gives up the rest of the work when the caller
    # stops early. Both are as they should be, so its warnings would only alarm.
    warnings.filterwarnings("ignore", r"A worker stopped while some jobs|\d+ tasks ", UserWarning, "joblib")
    pool = joblib.Parallel(
        process_count(jobs),
        return_as="generator_unordered",
        batch_size=batch_size,
        pre_dispatch=f"{2 * batch_size}*n_jobs",
        max_nbytes=None,
        initializer=_start_worker,
        initargs=(os.getpid(), hash((os.getcwd(), *sys.path, *os.environ.items()))),
    )
    yield from pool(map(joblib.delayed(function), items))


def _start_worker(parent: int, _surroundings: int) -> None:
    """Workers stay for later calls, unless these arguments change. `_surroundings` stands for what they inherit."""
    leave_ctrl_c_to_parent()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def leave_ctrl_c_to_parent() -> None:
    import multiprocessing

    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, but they then get another."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
