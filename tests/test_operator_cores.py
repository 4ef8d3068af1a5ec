"""The vector and layout operators start only the cores that pay, and gain from a larger chip."""

import numpy as np
import pytest

import npusim
from npusim import placeholder
from npusim.hardware import load_chip
from npusim.ops import layout, vector
from npusim.ops.cores import cores_to_try

OPERATORS = {
    "exp": vector.exp,
    "softmax": vector.softmax,
    "transpose": layout.transpose,
    "slice": lambda x, **knobs: layout.slice(x, np.s_[:, :512], **knobs),
}


def time_us(name, rows, hw=None, **knobs):
    with npusim.Device("910b3", timing_only=True, hw=hw) as device, device.record() as runs:
        OPERATORS[name](placeholder((rows, 1024)), **knobs)
    return sum(run.time_us for run in runs)


@pytest.mark.parametrize("rows", [64, 512])
@pytest.mark.parametrize("name", OPERATORS)
def test_the_default_cores_are_nearly_the_best(name, rows):
    assert time_us(name, rows) < 1.15 * min(time_us(name, rows, cores=n) for n in cores_to_try(load_chip("910b3")))


@pytest.mark.parametrize("hw", [{"cores.ai_cores": 40}, {"buffers.ub_kib": 384}])
@pytest.mark.parametrize("name", ["exp", "softmax", "slice"])
def test_twice_a_resource_does_not_slow_a_small_operator(name, hw):
    assert time_us(name, 512, hw) < 1.01 * time_us(name, 512)


@pytest.mark.parametrize("cores", [1, 5, 20, 24])
def test_twice_the_cores_keep_every_choice(cores):
    fewer, more = (cores_to_try(load_chip("910b3", {"cores.ai_cores": n})) for n in (cores, 2 * cores))
    assert more == [*fewer, 4 * cores]
