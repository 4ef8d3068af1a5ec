"""The reader of LLVM IR and the translator, against the host's own processor."""

import platform

import numpy as np
import pytest
from random_cpp import PRELUDE, both_results, native_library, random_kernel

import npusim
from npusim import cpp

SEEDS = range(12, 36)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the oracle is compiled for x86-64")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    source = tmp_path_factory.mktemp("random") / "programs.cpp"
    source.write_text(PRELUDE + "".join(random_kernel(f"k{seed}", seed) for seed in SEEDS))
    return native_library(source), cpp.load(source)


def test_random_scalar_programs_give_what_the_host_gives(compiled):
    for seed in SEEDS:
        with npusim.Device():
            expected, actual = both_results(*compiled, f"k{seed}", seed)
        np.testing.assert_array_equal(actual, expected, f"seed {seed}")
