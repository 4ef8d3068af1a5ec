"""The reader of LLVM IR and the translator, against the host's own processor."""

import platform

import numpy as np
import pytest
from random_cpp import PRELUDE, native_library, native_results, random_kernel, simulated

from npusim import cpp

SEEDS = range(12, 36)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the oracle is compiled for x86-64")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    source = tmp_path_factory.mktemp("random") / "programs.cpp"
    source.write_text(PRELUDE + "".join(random_kernel(f"k{seed}", seed, 63) for seed in SEEDS))
    return native_library(source), cpp.load(source)


def test_random_scalar_programs_give_what_the_host_gives_also_when_loops_are_skipped(compiled):
    library, module = compiled
    for seed in SEEDS:
        results, stated = simulated(module, f"k{seed}", seed)
        np.testing.assert_array_equal(results, native_results(library, f"k{seed}", seed), f"seed {seed}")
        assert simulated(module, f"k{seed}", seed, timing_only=True)[1] == stated, f"seed {seed}"
