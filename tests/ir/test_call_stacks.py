"""Findings and the time by line name a helper's callers."""

import numpy as np
import pytest
from on_chip import failure, wrap

import npusim
from npusim import asc


def tile(address=0):
    return asc.LocalTensor(asc.float32, asc.TPosition.VECIN, address, 64)


def plain_load(x, count):
    asc.data_copy(tile(), x, count)  # load


def marks(line):
    return [found.text.rpartition("# ")[2] for found in (line, *line.callers)]


@asc.jit
def kernel(x: asc.GlobalAddress, helper: asc.ConstExpr, count: asc.ConstExpr):
    helper(wrap(x), 64)  # first
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    middle(helper, wrap(x), count)  # second


def middle(helper, x, count):
    helper(x, count)  # middle


@pytest.mark.parametrize("helper", [plain_load, asc.jit(plain_load)])
@pytest.mark.parametrize("count", [512, "many"])  # found while it runs, and while it is compiled
def test_a_finding_names_each_caller(helper, count):
    finding = failure(kernel[1], np.zeros(128, np.float32), helper, count)
    assert marks(finding.lines[0]) == ["load", "middle", "second"]
    assert "called from test_call_stacks.py" in str(finding).splitlines()[-1]


@pytest.mark.parametrize("helper", [plain_load, asc.jit(plain_load)])
def test_the_time_of_a_helper_is_split_by_caller_also_in_a_saved_run(helper, tmp_path):
    run = kernel[1](np.zeros(128, np.float32), helper, 8)
    run.save(tmp_path / "run.npusim")
    for lines in (run.explain().lines, npusim.load(tmp_path / "run.npusim").explain().lines):
        loads = lines[lines.source.str.endswith("# load")]
        assert sorted(loads.called_from.str.count("test_call_stacks.py")) == [1, 2]
