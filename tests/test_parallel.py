"""The parallel map and its progress bar."""

import io
import os
import subprocess
import sys
import types

import pytest

import npusim
from npusim import progress
from npusim.parallel import parallel_map
from npusim.progress import Progress


@pytest.mark.parametrize(("jobs", "batch_size"), [(1, 1), (2, 1), (2, 8)])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_each_key_gets_its_own_result(jobs, batch_size, count):
    items = {object(): -number for number in range(count)}  # a copy of such a key does not equal it
    found = list(parallel_map(abs, items, jobs, batch_size=batch_size))
    assert len(found) == count and dict(found) == {key: -item for key, item in items.items()}


def test_only_one_job_stays_in_this_process():
    for jobs in (1, 2):
        processes = dict(parallel_map(lambda _: os.getpid(), dict.fromkeys("abc"), jobs)).values()
        assert (os.getpid() in processes) == (jobs == 1)


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2", 5000])
def test_a_bad_number_of_jobs_is_refused(jobs):
    with pytest.raises(npusim.InputError, match="jobs must be a whole number from 1 to 1024"):
        dict(parallel_map(abs, {}, jobs))


def test_stopping_early_gives_no_warning(recwarn):
    results = parallel_map(abs, dict.fromkeys(range(50), 1), 2)
    next(results)
    results.close()
    assert not recwarn.list


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work(monkeypatch, seconds_per_step, show=None):
    """Take three steps of four, on a clock that only the steps move."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setenv("TERM", "xterm")
    with Progress("tune [red]", 4, show) as bar:
        for _ in range(3):
            clock.now += seconds_per_step
            bar.advance()


@pytest.mark.parametrize(
    ("stream", "seconds_per_step", "show", "shown"),
    [
        (Terminal, 1, None, True),
        (Terminal, 0.01, None, False),
        (Terminal, 1, False, False),
        (io.StringIO, 1, None, False),
        (io.StringIO, 1, True, True),
    ],
)
def test_the_bar_shows_for_long_work_on_a_terminal_or_on_request(monkeypatch, stream, seconds_per_step, show, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    work(monkeypatch, seconds_per_step, show)
    text = sys.stderr.getvalue()
    assert ("tune [red]" in text and "3/4" in text) if shown else text == ""
    assert sys.stdout.getvalue() == ""


def test_a_notebook_gets_one_output_that_ends_empty(monkeypatch):
    drawn = []

    def draw(bar, raw=False):
        drawn.append((bar if raw else bar._repr_mimebundle_((), ()))["text/plain"])

    def display(bar, display_id):
        draw(bar)
        return types.SimpleNamespace(update=draw)

    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setattr(sys, "stdout", type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})())
    work(monkeypatch, 1)
    assert [f"{done}/4" in text for done, text in enumerate(drawn[:3], 1)] == [True] * 3 and drawn[3:] == [""]


def test_quiet_work_in_this_process_imports_neither_rich_nor_joblib():
    code = "import sys; from npusim.parallel import *; dict(parallel_map(abs, {1: 1}, 1)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "npusim.progress" in loaded and not {"rich", "joblib"} & set(loaded)


def test_workers_end_when_their_parent_is_killed():
    code = (
        "import time; from npusim.parallel import parallel_map;"
        "dict(parallel_map(lambda _: (print('working', flush=True), time.sleep(600)), dict.fromkeys('ab'), 2))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline().startswith(b"working")
        parent.kill()
        parent.communicate(timeout=120)  # the pipe ends only when every process that shares it has
