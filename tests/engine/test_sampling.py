"""Loops with long bodies, whose simulated periods stand for later ones, against the run without shortcuts."""

import numpy as np
import pytest

import npusim


def simulated_rows(run):
    return sum(len(group.rows) for group in run.schedule.groups)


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
