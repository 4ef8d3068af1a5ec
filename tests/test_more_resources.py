"""Twice as much of a buffer or of L2 must not slow an operator or a model."""

from operator import attrgetter

import pytest

import npusim

LANGUAGE_MODEL = {
    "model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 2,
    "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 16384,
}  # fmt: skip


def doubled(chip, key):
    return {key: 2 * attrgetter(key)(npusim.load_chip(chip))}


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


def test_no_larger_buffer_or_cache_slows_decoding():
    usual = decoding_us({})
    for key in ("buffers.l1_kib", "buffers.l0c_kib", "l2.size_mib"):
        assert decoding_us(doubled("910b3", key)) <= 1.01 * usual, key


def test_twice_the_cores_still_speed_up_a_prefill():
    usual, wide = (
        npusim.model(LANGUAGE_MODEL, "910b3", hw=hw, batch=8, input=512, output=1)
        .operators.groupby("type")
        .time_us.sum()
        for hw in ({}, doubled("910b3", "cores.ai_cores"))
    )
    assert wide["MatMul"] < 0.8 * usual["MatMul"]
