"""Tuning a Python workload over its sizes gives a winner for each, and not the smallest problem."""

import pytest

import npusim
from npusim.views.exploration_text import describe_sweep
from npusim.workload.catalog import find_workload


def test_each_length_has_its_own_winner():
    options = {"buffers": 2, "cores": 4, "tile": [1024, 8192], "timing_only": True, "jobs": 1}
    found = npusim.tune("add", length=[2**13, 2**18], **options)
    assert found.table.length.tolist() == [2**13, 2**18]
    assert found.table.time_us.tolist() == [npusim.tune("add", length=n, **options).time_us for n in (2**13, 2**18)]


@pytest.mark.parametrize(
    ("name", "axes", "problem"),
    [
        ("add", {"dtype": ["float16"], "tile": [1024], "bypass_l2": [False]}, ["dtype"]),
        ("matmul", {"l1_tile": [(128, 128, 256)], "m": [64]}, ["m"]),
        ("attention", {"keys": [64], "cores": [2]}, ["keys"]),
        ("gelu", {"shape": [(8, 8)], "buffers": [1]}, ["shape"]),
    ],
)
def test_the_problem_is_what_the_space_leaves_out(name, axes, problem):
    assert find_workload(name).problem_axes({}, axes) == problem


def test_a_workload_without_a_space_tunes_any_size():
    @npusim.workload
    def mine(host, tile: npusim.Size = 1024):
        find_workload("add")(host, length=2**16, tile=tile, cores=1)

    assert npusim.tune(mine, tile=[256, 4096], timing_only=True, jobs=1).params == {"tile": 4096}


@pytest.mark.parametrize(("name", "has_winner"), [("length", False), ("tile", True)])
def test_a_sweep_names_no_fastest_among_problems(name, has_winner):
    table = npusim.sweep("add", **{name: [2048, 4096]}, timing_only=True, jobs=1)
    assert ("the fastest is" in describe_sweep(table)) == has_winner
