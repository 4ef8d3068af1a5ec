"""Twice as much of a buffer, of L2 or of the cores must not slow an operator or a model."""

import functools
import operator

import pytest

import npusim
from npusim.ops import conv

LANGUAGE_MODEL = {
    "model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 2,
    "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 16384,
}  # fmt: skip


def doubled(chip, key):
    return {key: 2 * functools.reduce(operator.getitem, key.split("."), npusim.load_chip(chip).model_dump())}


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize("sizes", [(1, 5120, 5120), (8, 17408, 5120), (64, 4096, 4096), (1024, 2048, 2048)])
def test_twice_the_l1_does_not_slow_the_librarys_product(chip, sizes):
    """Deeper copies would only keep the cube waiting for the first of them."""
    usual, roomy = (
        npusim.run("linear", chip, hw=hw, timing_only=True, **dict(zip("mnk", sizes))).time_us
        for hw in ({}, doubled(chip, "buffers.l1_kib"))
    )
    assert roomy <= 1.01 * usual


def decoding_us(hw):
    return npusim.model(LANGUAGE_MODEL, "910b3", hw=hw, batch=4, input=16, output=2).time_per_output_token_us


def test_no_doubled_resource_slows_decoding():
    usual = decoding_us({})
    buffers = "buffers.l1_kib", "buffers.l0c_kib", "buffers.ub_kib"
    for key in (*buffers, "l2.size_mib", "l2.ways", "cores.ai_cores", "paths.gm_to_l1.requests_in_flight"):
        assert decoding_us(doubled("910b3", key)) <= 1.01 * usual, key


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_twice_the_l1_does_not_slow_a_short_prefill(chip):
    """MatMulV2's rules would keep all of A in it, and the cube would wait for that copy."""
    usual, roomy = (
        npusim.model(LANGUAGE_MODEL, chip, hw=hw, batch=1, input=512, output=1).time_us
        for hw in ({}, doubled(chip, "buffers.l1_kib"))
    )
    assert roomy <= 1.01 * usual


def test_twice_the_cores_do_not_slow_a_small_pooling():
    def time_us(hw):
        with npusim.Device(npusim.load_chip("910b3", hw), timing_only=True) as device, device.record() as runs:
            conv.max_pool2d(npusim.placeholder((1, 4, 112, 112, 16)), 3, 2, 1)
        return runs[0].time_us

    assert time_us(doubled("910b3", "cores.ai_cores")) <= 1.01 * time_us({})


def test_twice_the_cores_still_speed_up_a_prefill():
    usual, wide = (
        npusim.model(LANGUAGE_MODEL, "910b3", hw=hw, batch=8, input=512, output=1)
        .operators.groupby("type")
        .time_us.sum()
        for hw in ({}, doubled("910b3", "cores.ai_cores"))
    )
    assert wide["MatMul"] < 0.8 * usual["MatMul"]
