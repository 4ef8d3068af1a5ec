"""The Matmul API's scalar work and messages, against counts on paper."""

from pathlib import Path

import numpy as np
import pytest
from small_matmuls import launch, registered, small, tiling_of

import npusim
from npusim import asc
from npusim.adv import MatmulConfig, get_matmul_api_tiling
from npusim.ops.stages import global_tensor as tensor

CYCLES = [key for key in npusim.load_chip("910b3").matmul_api.model_dump() if key.endswith("_cycles")]
SHAPES = {"single_core_m": 64, "single_core_n": 96, "single_core_k": 128, "basic_m": 32, "basic_n": 32, "basic_k": 32}
LEAN = dict.fromkeys(["en_unit_flag", "enable_set_bias", "enable_quant_vector"], False)


def times_paid(key, switches, constant=False, cube_only=True, call=lambda product: None):
    """Return how often the cube core pays a parameter for 2 x 3 tiles of 4 steps, on each vector core if they call."""

    @asc.jit
    def kernel(a, b, c):
        a, b, c, config = tensor(a), tensor(b), tensor(c + asc.get_block_idx() * 64 * 96), MatmulConfig(**switches)
        config = get_matmul_api_tiling(config) if constant else config
        product = registered(asc.TPipe(), tiling_of(64, 96, 128), a, b, c, matmul_config=config)
        call(product)
        product.set_tensor_a(a)
        product.set_tensor_b(b)
        product.iterate_all(c)

    def stated(cycles):
        with npusim.Device("910b3", hw={f"matmul_api.{key}": cycles}):
            run = kernel[1](small(64, 128), small(128, 96), np.zeros((128, 96), np.float32), matmul_cube_only=cube_only)
        rows = run.timeline[(run.timeline.core == "aic0") & (run.timeline.name == "scalar_work")]
        return (rows.end - rows.start).sum()

    return round((stated(1001) - stated(1)) / 1000)


@pytest.mark.parametrize(
    "key, switches, options, expected",
    [
        ("init_cycles", {}, {}, 1),
        ("init_cycles", {}, {"cube_only": False}, 2),
        ("init_cycles", {"enable_init": False}, {"cube_only": False}, 1),
        ("init_cycles", SHAPES, {"constant": True}, 0),
        ("constant_init_cycles", SHAPES, {"constant": True}, 1),
        ("server_start_cycles", {}, {}, 0),
        ("server_start_cycles", {}, {"cube_only": False}, 1),
        ("product_cycles", {}, {"cube_only": False}, 2),
        ("tile_cycles", {}, {}, 6),
        ("constant_tile_cycles", SHAPES, {"constant": True}, 6),
        ("norm_fetch_cycles", {}, {}, 48),
        ("mdl_fetch_cycles", {"do_multi_data_load": True}, {}, 48),
        ("step_cycles", {}, {}, 24),
        ("constant_step_cycles", {"do_basic_block": True}, {}, 24),
        ("feature_cycles", {}, {}, 24 + 2 * 6),
        ("feature_cycles", LEAN, {}, 0),
        ("feature_cycles", LEAN | {"enable_set_tail": False}, {"cube_only": False}, 2 * 5),
    ],
)
def test_how_often_each_parameter_is_paid(key, switches, options, expected):
    assert times_paid(key, switches, **options) == expected


def test_a_setter_with_its_own_message_costs_the_cube_core_one_for_each_vector_core():
    plain = times_paid("message_cycles", {}, cube_only=False)
    assert times_paid("message_cycles", {}, cube_only=False, call=lambda product: product.set_hf32(False)) == plain + 2


def test_the_next_request_s_copies_overlap_the_last_fixpipe():
    @asc.jit
    def body(pipe, a, c):
        product = registered(pipe, tiling_of(128, 256, 16, (128, 256, 16)), a, a, c)
        for turn in range(2):
            product.set_tensor_a(a)
            product.set_tensor_b(a)
            product.iterate_all(c[turn * 128 * 256 :], sync=False)
        product.end()

    chip = npusim.load_chip("910b3", {f"matmul_api.{key}": 1 for key in CYCLES})
    timeline = launch(body, small(16, 256), np.zeros((256, 256), np.float32), cube_only=False, chip=chip).timeline
    copies, writes = (timeline[timeline.name == name] for name in ("data_copy_nd2nz", "fixpipe"))
    assert copies.start.max() < writes.end.min()


def test_a_chip_file_without_these_keys_gets_the_910b_s():
    old = npusim.load_chip(Path(__file__).parent / "data" / "chip_v1.yaml")
    assert old.matmul_api == npusim.load_chip("910b3").matmul_api
