"""Loops with long bodies, whose simulated periods stand for later ones, against the run without shortcuts."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim.engine.lookalikes import split_at_loops
from npusim.isa.op import Op, Pipe
from npusim.trace.traces import Stretch
from npusim.views.resources import peak_buffer_bytes


def simulated_rows(run):
    return run.schedule.row_count


@pytest.mark.parametrize(
    ("chip", "cache", "shape"),
    [
        ("910b3", "cold", (4096, 8192, 1024)),
        ("910b4", "steady", (8192, 8192, 1024)),  # does not fit in L2, so the periods differ
        ("310p3", "warm", (3000, 3072, 1024)),
    ],
)
def test_a_sampled_matmul_keeps_its_time_its_work_and_an_orderly_timeline(chip, cache, shape):
    sizes = dict(zip("mnk", shape))
    quick, whole = (
        npusim.run("matmul", chip, timing_only=True, cache=cache, shortcuts=shortcuts, **sizes)
        for shortcuts in (True, False)
    )
    assert simulated_rows(quick) < 0.8 * simulated_rows(whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.02)
    assert quick.schedule.instructions == whole.schedule.instructions
    timeline = quick.timeline
    products = timeline[(timeline.name == "mmad") & (timeline.core == timeline.core.iloc[0])]
    assert np.all(np.diff(products.start) > 0)
    assert timeline.end.max() == pytest.approx(quick.cycles, abs=1)


def test_only_periods_that_take_as_long_and_bring_no_new_op_are_lookalikes():
    def period(busy=1):
        return [Op("add", Pipe.V, busy=busy, call_site=site) for site in range(200)]

    even, odd, slow = period(), period(), period(busy=2)
    items = (*(even + odd) * 20, *slow, *even * 3)
    before, periods, after = split_at_loops(Stretch(items))
    assert before.items == tuple(even)
    assert [list(part.items) for part in periods] == [odd, even] * 19 + [odd]
    assert after.items == (*slow, *even * 3)


def test_a_grouped_matmul_skips_steps_along_k(monkeypatch):
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.syspath_prepend(benchmarks)
    workload = runpy.run_path(str(benchmarks / "irregular.py"))["experts_matmul"]
    quick, whole = (
        npusim.run(workload, m=1024, n=2048, experts=8, timing_only=True, shortcuts=shortcuts)
        for shortcuts in (True, False)
    )
    assert simulated_rows(quick) < 0.6 * simulated_rows(whole)
    assert quick.cycles == pytest.approx(whole.cycles, rel=0.02)
    assert quick.schedule.instructions == whole.schedule.instructions
    assert peak_buffer_bytes(quick.schedule) == peak_buffer_bytes(whole.schedule)
    assert quick.limit == whole.limit


def test_attention_skips_while_its_cores_contend_and_keeps_its_time():
    quick, full = (
        npusim.run("attention", queries=12_000, heads=3, timing_only=True, shortcuts=s) for s in (True, False)
    )
    assert quick.time_us == pytest.approx(full.time_us, rel=0.01)
    assert quick.schedule.instructions == full.schedule.instructions
    assert quick.schedule.row_count < 0.9 * full.schedule.row_count
