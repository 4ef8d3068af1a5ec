"""What is known of Huawei's closed kernels reaches replay and models, which show its share, and nothing else."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from golden_cycles import chips
from on_chip import FREE_QUEUES

import npusim
from npusim import asc, dsl, load_chip, placeholder
from npusim.hardware import chip_names
from npusim.hardware.vendor import VectorKernel, load_vendor_kernels, read_vendor_file
from npusim.isa.traits import Trait
from npusim.ops import layout
from npusim.ops.attention import flash_attention
from npusim.ops.matmul import matmul
from npusim.ops.timing import Sample, time_operator
from npusim.ops.vector import evaluate, tensor
from npusim.ops.vector.tiling import Imitation
from npusim.ops.vector.variants import rms_norm_in_steps, softmax_by_division
from npusim.ops.vendor import VendorDevice
from npusim.replay.batch import predict_all
from npusim.replay.cache import l2_within_model
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import predict, time_row
from npusim.replay.sparse import distinct_tokens
from npusim.replay.targets import Job
from npusim.workload.catalog import workload_names
from validation.architectures import Builder

CHIP = load_chip("910b3")
VENDOR = load_vendor_kernels()


def stated_cycles(run):
    """The lengths of all the scalar work that a run states, and does not spend on instructions."""
    return {op.busy for group in run.schedule.groups for op in group.ops if op.name == "scalar_work"}


def row_of(op_type, *shapes, cache="cold", **attributes):
    *inputs, output = (TensorSpec(shape, "float16") for shape in shapes)
    return Row(op_type, tuple(inputs), (output,), json.dumps(attributes), cache=cache)


def test_every_value_has_a_source_and_the_file_is_no_chip():
    document = read_vendor_file()
    origins = {key: origin for key, origin in document.provenance.items() if key not in ("name", "description")}
    assert origins and {origin.source for origin in origins.values()} == set(document.sources.values())
    assert "kernels" not in chip_names()


@pytest.mark.parametrize(("name", "chip"), [(name, chip) for name in workload_names() for chip in chips(name)])
def test_a_workload_pays_only_for_its_instructions(name, chip):
    assert stated_cycles(npusim.run(name, chip, timing_only=True)) == set()


def test_the_dsl_pays_only_for_its_instructions():
    x, w = dsl.placeholder((1, 16, 8, 8), "float16"), dsl.placeholder((16, 16, 3, 3), "float16")
    y = dsl.conv(x, w)
    kernel = dsl.build(dsl.auto_schedule(dsl.matmul(y, y)))
    with npusim.Device(timing_only=True):
        assert stated_cycles(kernel(placeholder(x.shape), placeholder(w.shape), placeholder(y.shape))) == set()


def test_the_librarys_small_product_is_as_quick_as_a_users():
    sizes = {"m": 64, "n": 64, "k": 64, "timing_only": True}
    library = npusim.run("linear", transpose_b=False, cores=1, **sizes)
    assert library.time_us == pytest.approx(npusim.run("matmul", **sizes).time_us, rel=0.05)


def test_a_replay_adds_the_files_counts_to_the_operator_and_to_its_conversions():
    small = VENDOR.matmul.small
    run = time_row(row_of("MatMulV2", (64, 64), (64, 64), (64, 64)), CHIP).run
    assert stated_cycles(run) == {small.start_cycles, small.tile_cycles, small.fetch_cycles, small.step_cycles}
    run = time_row(row_of("MaxPool", (1, 16, 8, 8), (1, 16, 4, 4)), CHIP).run
    assert stated_cycles(run) == {VENDOR.layout.trans_data.start_cycles}


def test_the_share_is_the_stated_work_that_no_pipe_hides():
    @asc.jit
    def kernel(x, hidden: int):
        source, tile = asc.GlobalTensor(), asc.LocalTensor(asc.float16, asc.TPosition.VECIN, 0, 65536)
        source.set_global_buffer(x)
        for _ in range(500):
            asc.scalar_work(90)
        asc.data_copy(tile, source, 65536)
        asc.scalar_work(hidden)

    timed = time_operator("work", lambda: kernel[2](placeholder(65536), 300) and None, CHIP)
    assert timed.vendor_us * CHIP.clock_mhz == pytest.approx(500 * 90, abs=5)


@pytest.mark.parametrize("size", [16, 2048])
def test_the_share_is_about_what_the_library_saves(size):
    """At these sizes, Huawei's rules and the library's give the same tiling."""
    chip = load_chip(CHIP, FREE_QUEUES)  # which only the library's own kernel would pay for
    prediction = predict(row_of("MatMul", *[(size, size)] * 3), chip)
    with npusim.Device(chip, timing_only=True) as device, device.record() as runs:
        matmul(placeholder((size, size)), placeholder((size, size)), transpose_b=True)
    assert prediction.time_us - prediction.vendor_us == pytest.approx(runs[0].time_us, rel=0.1)
    assert prediction.vendor_us > 0


def test_host_time_counts_only_in_a_timing_loop_and_never_on_the_scalar_unit():
    q, k = (4, 1, 8, 128), (4, 256, 8, 128)
    rows = {
        cache: row_of("FusedInferAttentionScore", q, k, k, q, cache=cache, paged=True) for cache in ("warm", "model")
    }
    for cache, host_us in (("warm", VENDOR.attention.paged.host_us), ("model", 0)):
        prediction, run = predict(rows[cache], CHIP), time_row(rows[cache], CHIP).run
        assert (prediction.time_us, prediction.host_us) == pytest.approx((run.time_us + host_us, host_us))
        assert max(stated_cycles(run)) == VENDOR.attention.plain.start_cycles


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_paged_attention_reads_an_entry_for_each_page(chip):
    q, k = (np.random.default_rng(0).normal(size=(3, tokens, 2, 64)).astype(np.float16) for tokens in (1, 300))
    with npusim.Device(chip) as device, device.record() as runs:
        np.testing.assert_array_equal(flash_attention(q, k, k, paged=True), flash_attention(q, k, k))
    assert [(run.timeline.name == "get_value").sum() for run in runs] == [3 * 2 * 3, 0]
    assert not runs[0].findings


def test_replay_shows_the_share(tmp_path):
    profile = tmp_path / "profile.csv"
    profile.write_text("OP Type,Input Shapes,Input Data Types,Output Shapes\nSoftmax,64,FLOAT,64\nMystery,4,FLOAT,4\n")
    start_us = VENDOR.vector.starts["generic"].start_cycles / CHIP.clock_mhz
    table = npusim.replay(profile)
    summary = table.attrs["summary"]
    assert list(table["Predicted vendor(us)"]) == pytest.approx([start_us, 0], abs=1e-3)
    assert summary["vendor_us"] == summary["operators"][0]["vendor_us"] == pytest.approx(start_us)
    printed = subprocess.check_output([sys.executable, "-m", "npusim", "replay", profile], text=True)
    assert f"{start_us / summary['time_us']:.1%} of that is overhead fitted" in printed


def test_a_model_shows_the_share():
    b = Builder()
    graph = b.model("turn", {"x": [64, 32]}, b.op("Relu", b.op("Transpose", "x")))
    assert npusim.model(graph).summary()["vendor_us"] == 0  # compiled for its shape, it reads no tiling data
    run = npusim.model(graph, mode="eager")
    start_us = VENDOR.layout.transpose.start_cycles / CHIP.clock_mhz
    assert list(run.operators.vendor_us) == pytest.approx([start_us, 0])
    assert run.summary()["vendor_us"] == pytest.approx(start_us)
    assert f"{start_us / run.time_us:.1%} is overhead fitted" in str(run)


@pytest.mark.parametrize(
    ("chip", "side", "is_slow"),
    [("310p3", 14, True), ("310p3", 16, False), ("310p3", 55, False), ("310p3", 1, False), ("310b1", 14, False)],
)
def test_small_ragged_planes_take_scalar_work_without_data_copy_pad(chip, side, is_slow):
    x = npusim.placeholder((1, 32, side, side), "float16")
    with VendorDevice(chip, timing_only=True) as device, device.record() as runs:
        layout.trans_data(x, "NCHW", "NC1HWC0", cores=1)
    kernels = VENDOR.layout_310p
    expected = kernels.trans_data.start_cycles + is_slow * kernels.to_fractal_z_cycles * x.nbytes / 32
    (group,) = runs[0].schedule.groups
    stated = group.rows_where(lambda op: Trait.STATED in op.traits)
    assert (group.by_row("busy") * group.weight)[stated].sum() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize("seed", range(4))
def test_short_rows_are_joined_in_ub(chip, seed):
    rng = np.random.default_rng(seed)
    rows, cores = int(rng.integers(2, 1500)), int(rng.integers(1, 5))
    parts = [rng.normal(size=(rows, 16 * blocks)).astype(np.float16) for blocks in rng.integers(1, 9, 2 + 2 * seed)]
    with VendorDevice(chip) as device, device.record() as runs:
        np.testing.assert_array_equal(layout.concat(parts, 1, cores=cores), np.concatenate(parts, 1))
    assert [(run.name, list(run.findings)) for run in runs] == [("join_kernel", [])]


def test_the_norm_in_steps_is_an_rms_norm():
    x, gamma = (np.random.default_rng(0).normal(size=shape).astype(np.float16) for shape in ((5, 96), 96))
    with npusim.Device(CHIP):
        y, _ = evaluate(*rms_norm_in_steps(tensor(x), tensor(gamma)))
    np.testing.assert_allclose(y, x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True)) * gamma, atol=1e-2)


@pytest.mark.parametrize(("op_type", "blocks", "cores"), [("Sigmoid", 8, 15), ("Sigmoid", 4, 4), ("Exp", 8, 8)])
def test_some_kernels_of_the_310p_take_its_vector_only_cores(op_type, blocks, cores):
    row = dataclasses.replace(row_of(op_type, (480, 1024), (480, 1024)), blocks=blocks)
    assert time_row(row, load_chip("310p3")).run.parts[0].blocks == cores


@pytest.mark.parametrize(("cache", "turns"), [("model", 9), ("cold", 0), ("warm", 0)])
def test_each_further_core_lengthens_the_start_unless_the_launch_is_repeated(cache, turns):
    start = VENDOR.vector.starts["generic"]
    row = dataclasses.replace(row_of("SwiGlu", (40, 512), (40, 256), cache=cache), blocks=10)
    assert stated_cycles(time_row(row, CHIP).run) == {start.start_cycles + turns * start.turn_cycles}


def test_a_row_starts_all_its_blocks_even_if_some_get_no_work():
    assert time_row(dataclasses.replace(row_of("Neg", (64,), (64,)), blocks=30), CHIP).run.parts[0].blocks == 30


def test_a_kernel_of_several_passes_starts_once():
    first, *others = time_row(row_of("Softmax", (2, 200_000), (2, 200_000)), CHIP).run.parts
    assert stated_cycles(first) and others
    assert not any(stated_cycles(run) or not run.execution.code_cached for run in others)


def test_a_comparison_of_int64_is_no_scalar_loop():
    def time_us(dtype):
        x = TensorSpec((4096,), dtype)
        return time_row(Row("Less", (x, x), (TensorSpec((4096,), "uint8"),), blocks=1), CHIP).time_us

    assert time_us("int64") < 4 * time_us("float32")


def test_softmax_by_division_with_its_broadcasts_written_out():
    x = np.random.default_rng(0).normal(size=(37, 200)).astype(np.float32)
    with npusim.Device(CHIP):
        y = evaluate(softmax_by_division(tensor(x), [1]), vendor=Imitation(kernel=VectorKernel(writes_broadcasts=True)))
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(-1, keepdims=True), rtol=1e-5)


def test_a_sample_is_simulated_again_only_if_its_launch_or_the_cache_differs():
    samples = {}

    def timed(rows, repeats, warm=False):
        def launch():
            layout.copy(placeholder((rows, 1024)))
            return Sample(repeats)

        return time_operator("copy", launch, CHIP, warm=warm, samples=samples)

    twice, thrice = timed(512, 2), timed(512, 3)
    assert thrice.run.parts[0] is twice.run.parts[0] and thrice.time_us > twice.time_us
    assert timed(512, 2, warm=True).time_us < twice.time_us < timed(1024, 2).time_us


def test_rows_that_differ_in_their_batch_take_the_same_time_together_as_alone():
    rows = [row_of("FusedInferAttentionScore", *[(n, 2048, 16, 128)] * 4, cache="warm", causal=True) for n in (8, 16)]
    alone = [predict(row, CHIP) for row in rows]
    assert predict_all([Job(row, CHIP, False) for row in rows]) == alone


def test_distinct_tokens_agree_with_drawn_texts():
    weights = 1 / np.arange(1, 40_001)
    texts = np.random.default_rng(0).choice(len(weights), (20, 3000), p=weights / weights.sum())
    assert distinct_tokens(3000, len(weights)) == pytest.approx(np.mean([len(set(text)) for text in texts]), rel=0.01)
    assert distinct_tokens(1, len(weights)) == 1


@pytest.mark.parametrize(("mib", "others", "own"), [(1, 0, 1), (10, 0.5, 0.8), (64, 0.5, 0.5)])
def test_how_much_of_a_310ps_l2_is_dirty_within_a_model(mib, others, own):
    row = row_of("Neg", (mib * 2**19,), (mib * 2**19,), cache="model")
    assert [part.dirty for part in l2_within_model(row, "Neg", load_chip("310p3"))] == [others, own]


@pytest.mark.parametrize(("width", "by_row"), [(120, True), (128, False), (1001, True), (1000, False)])
def test_dynamic_quant_works_row_by_row_only_on_short_or_ragged_rows(width, by_row):
    row = Row("DynamicQuant", (TensorSpec((400, width), "float16"),), (TensorSpec((400, width), "int8"),))
    assert (len(stated_cycles(time_row(row, CHIP).run)) > 1) == by_row
