import pickle

import pytest

import npusim
from npusim.engine.l2.fast import FastL2
from npusim.engine.l2.model import Allocation
from npusim.hardware import load_chip


def test_the_state_of_l2_does_not_grow_with_the_arrays_that_it_has_seen():
    cache, last = FastL2(load_chip()), Allocation(1000, 2**16)
    for number in range(1, 1001):
        cache.preload(Allocation(number, 2**16), dirty=0.5)
    for copy, most_bytes in ((cache.copy(), 2**22), (cache.copy([last]), 2**15)):
        recency = copy.contents.recency
        assert len(pickle.dumps(copy)) < most_bytes
        assert recency.depth_of(1.0) == pytest.approx(1000 * 2**16, rel=0.02)  # what was there before them all
        assert recency.dirty_bytes.sum() == 500 * 2**16
        assert copy.contents.residents[last.number].slabs.present.all()


def test_cores_fold_together_whatever_mask_an_earlier_launch_left_on_some():
    run = npusim.run("softmax", timing_only=True, rows=4096, columns=151936)
    first, _, third, *_ = ([len(group.cores) for group in launch.schedule.groups] for launch in run.launches)
    assert sum(len(group.cores) for group in run.launches[1].schedule.groups) < sum(third)
    assert third == first
