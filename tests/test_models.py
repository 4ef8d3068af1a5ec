"""Whole models: values against ONNX's reference, sizes and schedules against metrics worked out on paper."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from npusim import InputError, load_chip
from npusim.graph import model, planning
from npusim.graph.ir import GraphTensor, Node
from npusim.graph.network import compile_graph
from npusim.graph.onnx_import import OnnxModel, read_model
from npusim.graph.residency import L2Residency, L2State
from npusim.graph.settings import OnnxSettings
from npusim.graph.timing import Round, _shared_states
from validation import image_models
from validation.architectures import Builder, bert

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
MIB = 2**20


def small_network():
    """Exported with batch 1, which its Reshape spells out."""
    b = Builder(seed=0)
    x = b.op("MaxPool", b.op("Relu", b.conv("image", 3, 32, 3)), kernel_shape=[2, 2], strides=[2, 2])
    y = b.conv(b.op("Relu", b.conv(x, 32, 32, 1)), 32, 32, 3)
    x = b.op("Concat", b.op("Relu", b.op("Add", y, x)), b.op("Sigmoid", x), axis=1)
    x = b.gemm(b.op("Reshape", b.op("GlobalAveragePool", x), [1, 64]), 64, 10)
    return b.model("small", {"image": [1, 3, 8, 8]}, x)


def compiled(graph, chip="310p3", batch=None, **settings):
    source = OnnxModel(graph)
    imported = source.graph(source.input_shapes({}, batch), batch, "float16")
    return compile_graph(imported, OnnxSettings(**settings), load_chip(chip), {})


@pytest.mark.parametrize(
    ("chip", "settings", "error"),
    [
        ("310p3", {"batch": 3}, 5e-3),
        ("310p3", {"fusion": False, "layout": False}, 5e-3),
        ("910b3", {"dtype": "float32"}, 1e-5),
        ("310p3", {"dtype": "int8"}, 5e-2),
    ],
)
def test_a_network_matches_the_reference(chip, settings, error):
    run = model(small_network(), chip, check=True, **settings)
    assert run.correct and 0 < run.max_error < error


def test_bert_matches_the_reference_with_symbolic_sizes():
    run = model(bert(1, 64, 2, 50, seed=1), "310p3", batch=2, sequence=24, check=True)
    assert run.correct and run.max_error < 1e-2
    assert {"MatMul+Add+Gelu", "AttentionScore"} <= set(run.operators.type)
    assert "Transpose" not in set(run.operators.type)


def attention_graph(batch, heads, queries, keys, size, mask_shape=None, tokens_first=True, scales_early=False):
    b, lengths = Builder(seed=0), {"q": queries, "k": keys, "v": keys}
    shapes = {x: [batch, n, heads, size] if tokens_first else [batch, heads, n, size] for x, n in lengths.items()}
    q, k, v = (b.op("Transpose", x, perm=[0, 2, 1, 3]) if tokens_first else x for x in "qkv")
    k = b.op("Transpose", k, perm=[0, 1, 3, 2])
    scores = b.op("MatMul", b.op("Mul", q, 0.5), b.op("Mul", k, 0.6)) if scales_early else b.op("MatMul", q, k)
    scores = b.op("Div", scores, size**0.5 / 5)
    if mask_shape:
        scores, shapes["mask"] = b.op("Add", b.op("Mul", "mask", 5.0), scores), list(mask_shape)
    y = b.op("MatMul", b.op("Softmax", scores, axis=-1), v)
    return b.model("attention", shapes, b.op("Transpose", y, perm=[0, 2, 1, 3]) if tokens_first else y)


@pytest.mark.parametrize("seed", range(8))
def test_a_fused_attention_matches_the_reference(seed):
    rng = random.Random(seed)
    batch, keys = rng.randint(1, 3), rng.choice([5, 16, 37, 197, 300, 512])
    sizes = batch, rng.randint(2, 3), rng.choice([2, 31, 150]), keys, rng.choice([16, 48, 128])
    mask_shape = rng.choice([None, (batch, 1, 1, keys), (keys,)])
    run = model(attention_graph(*sizes, mask_shape, seed % 2, seed % 3 == 0), "310p3", check=True)
    assert run.correct and set(run.operators.type) <= {"AttentionScore", "Mul"}


def test_two_attentions_that_share_a_transpose_are_both_fused():
    b = Builder(seed=0)
    x = "x"
    for _ in range(2):
        weights = b.op("Softmax", b.op("MatMul", x, b.op("Transpose", "k", perm=[0, 1, 3, 2])), axis=-1)
        x = b.op("Transpose", b.op("MatMul", weights, "v"), perm=[0, 2, 1, 3])
    run = model(b.model("chain", dict.fromkeys("xkv", (1, 4, 4, 16)), x), "310p3", check=True)
    assert run.correct and run.operators.type.tolist() == ["AttentionScore"] * 2


def test_a_fused_attention_does_not_overflow_where_early_scales_prevent_it():
    b = Builder(seed=0)
    q, k = (b.op("Mul", b.op("Add", x, np.linspace(39, 41, 64)), 1 / 64) for x in "qk")
    weights = b.op("Softmax", b.op("MatMul", q, b.op("Transpose", k, perm=[0, 1, 3, 2])), axis=-1)
    run = model(
        b.model("large", dict.fromkeys("qkv", (2, 2, 20, 64)), b.op("MatMul", weights, "v")), "310p3", check=True
    )
    assert run.correct and "AttentionScore" in set(run.operators.type)


@pytest.mark.parametrize(("keys", "size", "mask_shape"), [(513, 16, None), (32, 24, None), (32, 16, (1, 1, 8, 32))])
def test_other_attentions_stay_apart(keys, size, mask_shape):
    run = model(attention_graph(1, 2, 8, keys, size, mask_shape), "310p3", check=True)
    assert run.correct and "MatMul" in set(run.operators.type)


def test_ragged_rows_take_the_products_of_whole_fractals():
    graph = bert(1, 64, 2, 50, seed=1)
    ragged, whole = (model(graph, "310p3", sequence=tokens, check=True) for tokens in (101, 112))
    assert ragged.correct and ragged.time_us < 1.05 * whole.time_us


@pytest.mark.parametrize("side", [14, 23, 28])
@pytest.mark.parametrize("chip", ["310p3", "310b1"])
def test_a_global_pooling_between_convolutions_matches_the_reference(chip, side):
    b = Builder(seed=0)
    y = b.conv(b.op("GlobalAveragePool", b.op("Relu", b.conv("image", 3, 24, 1))), 24, 16, 1)
    assert model(b.model("pooled", {"image": [2, 3, side, side]}, y), chip, check=True).correct


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_convolutions_write_into_their_concat(chip):
    b = Builder(seed=0)
    y = b.op("Concat", b.conv("image", 16, 16, 1), b.conv("image", 16, 32, 3), axis=1)
    run = model(b.model("joined", {"image": [2, 16, 8, 8]}, b.conv(y, 48, 16, 1)), chip, check=True)
    assert run.correct and "Concat" not in set(run.operators.type)


def test_operators_that_move_data_match_the_reference():
    b = Builder(seed=0)
    x = b.op("Pad", b.op("Slice", "x", [1, -14], [9, 99], [1, 3], [2, 1]), [0, 0, 1, 0, 0, 0, 0, 2], 0.5)
    x = b.op("Resize", b.op("Transpose", x, perm=[0, 2, 1, 3]), "", [1.0, 1.0, 2.0, 1.0])
    y = b.op("Where", b.op("Greater", x, 0.0), b.op("Clip", x, 0.1, 0.8), b.op("Mul", x, b.op("Sigmoid", x)))
    outputs = b.op("ReduceMean", b.op("Tile", y, [1, 2, 1, 1]), axes=[3]), b.op("Gather", y, -1, axis=1)
    assert model(b.model("moves", {"x": [2, 6, 4, 16]}, *outputs), check=True).max_error < 2e-3


def test_a_wrong_result_is_reported():
    b = Builder()
    run = model(b.model("overflows", {"x": [64]}, b.op("Exp", b.op("Mul", "x", 20.0))), check=True)
    assert run.correct is False and run.mismatch.startswith("Exp_1[")


def test_passes_leave_a_kernel_for_each_convolution_and_one_conversion():
    resnet = read_model(LIGHT / "light_resnet50.onnx", weights=False)
    ops = [node.op for node in compiled(resnet, batch=4).nodes if node.op != "view"]
    assert sorted(ops) == sorted(["trans_data", *["conv2d"] * 53, "max_pool2d", "avg_pool2d", "matmul", "vector"])
    assert sum(node.op == "vector" for node in compiled(resnet, fuse_conv=False, fuse_elementwise=False).nodes) == (
        53 + 49 + 16 + 1
    )
    assert sum(node.attributes.get("dst") == "NCHW" for node in compiled(resnet, layout=False).nodes) == 53 + 1


@pytest.mark.parametrize("name", ["bvlc_alexnet", "inception_v2", "shufflenet", "squeezenet", "vgg19"])
def test_real_graphs_take_another_batch(name):
    graph = compiled(read_model(LIGHT / f"light_{name}.onnx", weights=False), batch=5)
    assert graph.outputs[0].shape[:2] == (5, 1000)


def test_memory_is_reused_down_a_chain():
    b, x = Builder(), "x"
    for _ in range(5):
        x = b.op("Exp", x)
    graph = b.model("chain", {"x": [512, 1024]}, x)
    peaks = [model(graph, fusion=False, reuse_memory=on).memory_bytes["activations"] for on in (True, False)]
    assert peaks == [2 * MIB, 6 * MIB]
    warm, cold = (model(graph, fusion=False, reuse_l2=on) for on in (True, False))
    assert (warm.operators.dram_mib.sum(), cold.operators.dram_mib.sum()) == pytest.approx((0, 5), abs=0.1)
    assert model(graph).time_us < warm.time_us < cold.time_us


@pytest.mark.parametrize("batch", [1, 29, 64])
def test_tensors_that_are_alive_together_never_overlap(batch):
    graph = compiled(read_model(LIGHT / "light_squeezenet.onnx", weights=False), batch=batch)
    segments = planning.slice_batch(graph, load_chip("310p3", {"l2.size_mib": 16}), only_convolutions=False)
    memory, owner = planning.MemoryPlan(graph, segments, reuse=True), planning.owners(graph.nodes)
    assert any(segment.samples for segment in segments) == (batch > 1)
    written = {x: memory.span(x) for x in graph.inputs}
    for segment in segments:
        for first in range(0, batch, segment.samples or batch):
            samples = min(segment.samples, batch - first)
            for node in (node for node in segment.nodes if node.op != "view"):
                start, stop = memory.span(node.output, first, samples)
                written = {
                    x: span for x, span in written.items() if x is node.output or span[1] <= start or stop <= span[0]
                }
                assert all(x.constant or owner.get(x, x) in written for x in node.inputs.values())
                written[node.output] = memory.span(node.output) if memory.outlasts_slice(node.output) else (start, stop)


def test_by_default_only_runs_of_convolutions_are_sliced():
    def sliced(network):
        segments = planning.slice_batch(compiled(network, batch=64), load_chip("310p3"), only_convolutions=True)
        return Counter(node.op for segment in segments if segment.samples for node in segment.nodes)

    assert sliced(image_models.googlenet()) == {"trans_data": 1, "conv2d": 3, "max_pool2d": 1}  # before its branches
    assert sliced(image_models.mobilenet_v1())["conv2d"] > 10


@pytest.mark.parametrize(
    ("chip", "batch", "is_sliced"), [("310p3", 12, False), ("310p3", 32, True), ("910b3", 256, False)]
)
def test_slicing_by_default_never_slows_a_chain_of_convolutions(chip, batch, is_sliced):
    b, x = Builder(), "x"
    for channels in (3, 32, 32, 32):
        x = b.op("Relu", b.conv(x, channels, 32, 3))
    graph = b.model("chain", {"x": [batch, 3, 128, 128]}, x)
    usual, whole = model(graph, chip).time_us, model(graph, chip, slice_batch=False).time_us
    assert usual < 0.8 * whole if is_sliced else usual == whole


def test_an_operator_that_streams_its_inputs_is_timed_once_with_the_mean_dirty_share():
    def states(size_mib):
        node = Node("copy", "copy", ["Copy"], {"x": GraphTensor("x", (size_mib * MIB,), "int8")}, [])
        rounds = [Round([(node, L2State((False,), dirty))], 0, calls) for dirty, calls in ((0, 7), (1, 3))]
        return [state.dirty for state in _shared_states(rounds, 16 * MIB).values()]

    assert (states(16), states(64)) == ([0, 1], [0.3, 0.3])


def test_l2_keeps_the_latest_bytes_and_writes_back_only_what_is_not_overwritten():
    cache = L2Residency(load_chip("310p3", {"l2.size_mib": 16}))
    a, b, c, d = ((start * MIB, (start + 8) * MIB) for start in (0, 8, 16, 24))
    assert cache.run([a], [b]) == ((False,), 0)
    assert cache.run([b], [a]) == ((True,), 0)
    assert cache.run([c], [d]) == ((False,), 1)
    assert cache.run([a], [d]) == ((False,), 0)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (bert(1), {}, "--set sequence=N"),
        (bert(1), {"sequence": -1}, "from 1 up"),
        (bert(1), {"sequence": 8, "fuse_con": False}, "did you mean 'fuse_conv'"),
        (bert(1), {"sequence": 8, "chip": "310p3", "dtype": "float32"}, "multiplies only float16, int8"),
        (bert(1), {"sequence": 512, "batch": 60000}, "does not fit in memory, by"),
    ],
)
def test_bad_input_is_refused(source, settings, message):
    with pytest.raises(InputError, match=message):
        model(source, **settings)


def test_the_command_writes_names_as_text(tmp_path):
    b = Builder()
    graph = b.model("named", {"x": [1, 64]}, b.op("Cast", b.op("Relu", "x"), to=TensorProto.FLOAT))
    graph.graph.node[0].name = "=<b>层</b>"
    onnx.save(graph, tmp_path / "named.onnx")
    arguments = ["model", str(tmp_path / "named.onnx"), "--set", "batch=4", "--check", "--json", "--out", str(tmp_path)]
    summary = json.loads(subprocess.check_output([sys.executable, "-m", "npusim", *arguments]))
    assert summary["correct"] and summary["operators"][0]["shape"] == "4x64"
    assert "'=<b>层</b>" in (tmp_path / "operators.csv").read_text(encoding="utf-8")
    assert "<b>层" not in (tmp_path / "report.html").read_text(encoding="utf-8")

    result = model(tmp_path / "named.onnx")
    result.export(tmp_path)  # over its own files
    (tmp_path / "operators.csv").write_text("measured")
    with pytest.raises(InputError, match="did not write it"):
        result.export(tmp_path)
    assert (tmp_path / "operators.csv").read_text() == "measured"


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"pip install '\.\[onnx\]'"):
        model("any.onnx")


@pytest.mark.parametrize("chip", ["310p3", "910b3"])
def test_int8_stays_int8_through_residual_blocks(chip):
    b, x = Builder(seed=2), "image"
    for _ in range(2):
        x = b.op("Relu", b.op("Add", b.conv(b.op("Relu", b.conv(x, 64, 32, 1)), 32, 64, 3), x))
    run = model(b.model("blocks", {"image": [2, 64, 5, 7]}, b.conv(x, 64, 16, 1)), chip, dtype="int8", check=True)
    assert run.max_error < 5e-2 and list(run.operators.type).count("Quantize") == 1


def test_int8_weights_are_not_transposed_in_each_run_on_the_310p():
    b = Builder()
    dense = b.model("dense", {"x": [64, 256]}, b.op("MatMul", "x", b.weight(256, 128)))
    graph = compiled(dense, dtype="int8")
    (node,) = (node for node in graph.nodes if node.op == "matmul")
    assert node.attributes["transpose_b"] and node.inputs["b"].packing.shape == (128, 256)
