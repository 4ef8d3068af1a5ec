"""Layers that take several kernels, quantised graphs, fusions, the AI CPU and cameras, against ONNX's reference."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from npusim import InputError, load_chip, model
from npusim.graph import check
from npusim.graph.onnx_import import OnnxModel
from npusim.views.style import offscreen_axes
from validation.architectures import Builder, resnet

CHIPS = ["910b3", "310p3", "310b1"]


def types(run):
    return [name for name in run.operators.type if name != "TransData"]


@pytest.mark.parametrize("seed", range(8))
def test_a_transposed_convolution_of_any_geometry(seed):
    random, b = np.random.default_rng(seed), Builder(seed)
    kernel, strides, dilations = (random.integers(1, top, 2).tolist() for top in (5, 4, 3))
    how = {"strides": strides, "dilations": dilations, "pads": random.integers(0, 2, 4).tolist()}
    how["output_padding"] = random.integers(0, strides).tolist()
    y = b.op("ConvTranspose", b.conv("x", 3, 16, 1), b.weight(16, 20, *kernel), b.weight(20), **how)
    run = model(b.model("up", {"x": [2, 3, 4, 5]}, b.conv(y, 20, 4, 1)), CHIPS[seed % 2], check=True)
    assert run.correct and not run.estimated_us and list(run.operators.type).count("TransData") == 2


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("residual", [False, True])
def test_pad_clip_and_silu_join_their_convolutions(chip, residual):
    b = Builder(1)
    x = b.conv("x", 3, 16, 1)
    y = b.op("Conv", b.op("Pad", x, [0, 0, 0, 1, 0, 0, 2, 1]), b.weight(16, 16, 3, 3))
    y = b.op("Clip", b.op("Add", y, x) if residual else y, np.float32(-0.1), np.float32(0.2))
    y = b.conv(y, 16, 16, 1)
    y = b.op("HardSwish", b.conv(b.op("Mul", y, b.op("Sigmoid", y)), 16, 16, 1))
    run = model(b.model("fused", {"x": [1, 3, 8, 8]}, y), chip, check=True)
    assert run.correct and all("Conv" in name for name in types(run)) and len(types(run)) == 4


@pytest.mark.parametrize(("pads", "kernels"), [(0, 1), (1, 2)])
def test_a_leading_batch_norm_joins_a_convolution_without_padding(pads, kernels):
    b, statistics = Builder(2), np.random.default_rng(0).uniform(0.5, 2, (4, 32)).astype(np.float32)
    y = b.op("Conv", b.op("BatchNormalization", "x", *statistics), b.weight(32, 16, 3, 3), group=2, pads=[pads] * 4)
    run = model(b.model("norm", {"x": [1, 32, 6, 6]}, y), check=True)
    assert run.correct and len(types(run)) == kernels


def test_slices_and_upsampling_of_whole_planes_stay_in_blocks():
    b = Builder(3)
    x = b.op("Slice", b.conv("x", 3, 48, 1), [16, 1], [40, 6], [1, 2], [1, 2])
    y = b.conv(b.op("Resize", x, "", np.float32([1, 1, 2, 2])), 24, 8, 3)
    run = model(b.model("planes", {"x": [2, 3, 6, 6]}, y), check=True)
    assert run.correct and list(run.operators.type).count("TransData") == 2


@pytest.mark.parametrize(("kind", "gates", "how"), [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1})])
def test_a_recurrence_in_both_directions(kind, gates, how):
    """ONNX's evaluator has only the forward one in some releases, so the other is that on the reversed input."""
    b = Builder(4)
    weights = [np.random.default_rng(1).uniform(-0.4, 0.4, (1, gates * 16, size)).astype("f") for size in (8, 16)]
    flip = [[-1], [-99], [0], [-1]]
    forward = b.op("Slice", b.op(kind, b.op("Slice", "x", *flip), *weights, hidden_size=16, **how), *flip)
    assert model(b.model("forward", {"x": [5, 2, 8]}, forward), check=True).correct
    backward = b.op(kind, "x", *weights, hidden_size=16, direction="reverse", **how)
    graph = b.model("both", {"x": [5, 2, 8]}, b.op("Sub", forward, backward))
    source = OnnxModel(graph)
    imported = source.graph(source.input_shapes({}, None), None, "float32", weights=True)
    x = np.random.default_rng(2).uniform(-1, 1, (5, 2, 8)).astype("f")
    (difference,) = check.compute(imported, {"x": x}, load_chip("910b3"))
    np.testing.assert_allclose(difference, 0, atol=1e-6)


def q_and_dq(b, x, scale, zero):
    factors = b.constant(np.float32(scale)), b.constant(np.int8(zero))
    return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *factors), *factors)


@pytest.mark.parametrize("chip", CHIPS[:2])
def test_convolutions_between_q_and_dq_run_in_int8(chip):
    def network(quantised, size):
        b, x = Builder(5), "x"
        for layer in range(3):
            w = np.random.default_rng(layer).integers(-127, 128, (64, 64, 3, 3), np.int8)
            w = b.op("DequantizeLinear", w, np.float32(1e-3)) if quantised else (w * 1e-3).astype("f")
            x = b.op("Conv", q_and_dq(b, x, 0.02, -128) if quantised else b.op("Relu", x), w, pads=[1] * 4)
        return b.model("qdq", {"x": [1, 64, size, size]}, x)

    assert model(network(True, 8), chip, check=True).correct
    quantised, plain = (model(network(flag, 112), chip).operators for flag in (True, False))
    assert quantised[quantised.type.str.contains("Conv")].time_us.sum() < 0.9 * plain.time_us.nlargest(3).sum()


@pytest.mark.parametrize("chip", CHIPS[:2])
def test_a_dynamically_quantised_convolution_keeps_its_large_sums(chip):
    b = Builder(6)
    b.nodes.append(helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]))
    w = np.random.default_rng(0).integers(0, 256, (8, 32, 3, 3), np.uint8)
    sums = b.op("Cast", b.op("ConvInteger", "q", w, "zero", np.uint8(100), pads=[1] * 4), to=TensorProto.FLOAT)
    y = b.op("Mul", sums, b.op("Mul", "scale", np.float32(1e-3)))
    run = model(b.model("dynamic", {"x": [1, 32, 5, 5]}, y), chip, check=True, rtol=0.01)
    assert run.correct and not run.estimated_us


def test_an_operator_without_a_kernel_runs_on_the_ai_cpu():
    b = Builder()
    graph = b.model("odd", {"x": [4, 250]}, b.op("Relu", b.op("CumSum", b.op("Neg", "x"), 1)))
    run = model(graph, "310p3", check=True, hw={"ai_cpu.task_us": 100, "ai_cpu.element_ns": 2})
    assert run.correct and list(run.operators.status) == ["simulated", "estimated", "simulated"]
    assert run.summary()["estimated_us"] == pytest.approx(102) and "ai_cpu" in set(run.timeline.kind)


@pytest.mark.parametrize(
    "node", [helper.make_node("Mine", ["x"], ["y"], domain="me"), helper.make_node("NonZero", ["x"], ["y"])]
)
def test_an_unknown_result_is_timed_and_cannot_be_checked(node):
    b = Builder()
    b.nodes.append(node)
    graph = b.model("odd", {"x": [4, 16]}, b.op("Neg", "y"))
    assert "is taken to" in model(graph).notes[0]
    with pytest.raises(InputError, match="cannot foresee"):
        model(graph, check=True)


def with_lengths(b, shape, y):
    graph = b.model("lengths", {"x": shape, "lengths": [2]}, y)
    graph.graph.input[1].type.tensor_type.elem_type = TensorProto.INT64
    return graph


def masked_by_lengths(halved=False):
    """Frames past each sample's length are zeroed, as speech models do. There are more channels than frames."""
    b = Builder()
    x, lengths = "x", "lengths"
    if halved:
        x, lengths = b.op("Slice", "x", [0], [50], [2], [2]), b.op("Div", b.op("Add", "lengths", 1), 2)
    places = b.op("Range", 0, b.op("ReduceMax", lengths, keepdims=0), 1)
    mask = b.op("Cast", b.op("Less", places, b.op("Unsqueeze", lengths, [1, 2])), to=TensorProto.FLOAT)
    return with_lengths(b, [2, 80, 50], b.op("Mul", x, mask))


@pytest.mark.parametrize(("halved", "frames"), [(False, 50), (True, 25)])
def test_a_range_up_to_a_length_in_the_data_is_as_long_as_the_padded_input(halved, frames):
    source = OnnxModel(masked_by_lengths(halved))
    graph = source.graph(source.input_shapes({}, None), None, "float16")
    assert [node.output.shape for node in graph.nodes if node.on_ai_cpu] == [(frames,)]
    run = model(masked_by_lengths(halved), batch=4)
    assert run.estimated_us and "a length of 50," in run.notes[0]


def test_a_length_in_the_data_can_be_given():
    b = Builder()
    count = b.op("Cast", b.op("ReduceSum", "x", keepdims=0), to=TensorProto.INT64)
    graph = b.model("counted", {"x": [2, 8]}, b.op("Range", 0, count, 1))
    short, long = (model(graph, assumed_length=n, hw={"ai_cpu.element_ns": 1000}) for n in (100, 300))
    assert long.estimated_us - short.estimated_us == pytest.approx(200)
    with pytest.raises(InputError, match="taken to be 7; give another"):
        model(masked_by_lengths(), assumed_length=7)
    with pytest.raises(InputError, match="no length that must be assumed"):
        model(resnet(18), assumed_length=7)


def result_shape(graph, assumed_length=None):
    source = OnnxModel(graph)
    return source.graph(source.input_shapes({}, None), None, "float16", False, assumed_length).outputs[0].shape


def longest(b):
    return b.op("ReduceMax", "lengths")


def padded_as_torchscript_does(b):
    pairs = b.op("Reshape", b.op("Concat", [0, 0, 0], longest(b), [0, 0], axis=0), [3, 2])
    return b.op("Pad", "x", b.op("Reshape", b.op("Transpose", pairs), [-1]))


def first_of_a_split(b):
    b.nodes.append(helper.make_node("Split", ["x", "lengths"], ["first", "second"], axis=1))
    return b.op("Relu", "first")


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (padded_as_torchscript_does, (2, 100, 8)),
        (first_of_a_split, (2, 25, 8)),
        (lambda b: b.op("Slice", "x", b.op("ReduceMin", "lengths"), longest(b), [1]), (2, 50, 8)),
    ],
)
def test_operators_whose_sizes_come_from_the_data(build, shape):
    b = Builder()
    graph = with_lengths(b, [2, 50, 8], build(b))
    assert result_shape(graph) == shape
    assert "a length of 50," in " ".join(model(graph).notes)


def test_an_assumed_length_keeps_its_note_at_another_batch():
    b = Builder()
    y = b.op("Expand", "x", b.op("Concat", [2], longest(b), [8], axis=0))
    run = model(with_lengths(b, [2, 1, 8], b.op("Neg", y)), batch=3, assumed_length=20)
    assert "a length of 20," in run.notes[0] and run.operators["shape"].iloc[-1] == "3x20x8"


def test_a_computed_length_is_set_apart_from_those_of_the_inputs():
    b = Builder()
    places = b.op("Cast", b.op("Range", 0, b.op("ReduceMax", "lengths", keepdims=0), 1), to=TensorProto.FLOAT)
    frames = b.op("Cast", b.op("ReduceSum", b.op("Mul", "x", places), keepdims=0), to=TensorProto.INT64)
    assert result_shape(with_lengths(b, [2, 50], b.op("Range", 0, frames, 1)), assumed_length=400) == (400,)


@pytest.mark.parametrize(("sizes", "keepdims"), [((), 0), ((), 1), ((3,), 1), (([2, 5, 1],), 1)])
def test_the_parts_of_a_split_sequence_are_picked(sizes, keepdims):
    b = Builder()
    parts = b.op("SplitToSequence", "x", *sizes, axis=1, keepdims=keepdims)
    graph = b.model("parts", {"x": [2, 8, 16]}, b.op("Neg", b.op("SequenceAt", parts, 2 if sizes == (3,) else 1)))
    x = np.random.default_rng(0).normal(size=(2, 8, 16)).astype(np.float32)
    source = OnnxModel(graph)
    (y,) = check.compute(source.graph({"x": x.shape}, None, "float32", weights=True), {"x": x}, load_chip("910b3"))
    wanted = (x[:, 6:] if sizes == (3,) else x[:, 2:7]) if sizes else x[:, 1:2] if keepdims else x[:, 1]
    np.testing.assert_array_equal(y, -wanted, strict=True)


def test_a_branch_on_a_shape_is_followed():
    def branch(op_type):
        y = helper.make_empty_tensor_value_info(op_type)
        return helper.make_graph([helper.make_node(op_type, ["x"], [op_type])], op_type, [], [y])

    b = Builder()
    y = b.op("If", b.op("Equal", b.op("Size", "x"), 8), then_branch=branch("Exp"), else_branch=branch("Neg"))
    run = model(b.model("branch", {"x": [8]}, y), check=True)
    assert run.correct and types(run) == ["Exp"]


@pytest.mark.parametrize(
    ("settings", "limit", "frames_per_s"),
    [
        ({"camera": "video", "channels": 2}, "video decoder", 480),
        ({"camera": "jpeg", "channels": 32}, "JPEG decoder", 2048),
        ({"camera": "video", "hw": {"dvpp.resizers": 1}}, "resizer", 360),
        ({"camera": "video", "frame": (64, 64)}, "AI Core", None),
    ],
)
def test_cameras_are_limited_by_their_slowest_unit(settings, limit, frames_per_s):
    b = Builder()
    run = model(b.model("small", {"x": [1, 3, 64, 64]}, b.conv("x", 3, 64, 3)), "310p3", **settings)
    assert run.limit == limit and run.frames_per_s == pytest.approx(frames_per_s or run.samples_per_s, rel=0.03)
    assert run.operators.type[0] == "AIPP" and run.plot_camera().get_yticklabels()


@pytest.mark.parametrize("flat", [False, True])
def test_each_sample_of_a_larger_batch_reads_its_own_mask(flat):
    """These are the two forms in which PyTorch exports mask[batch_index, key_index] at a fixed batch."""
    b = Builder(0)
    if flat:
        picked = b.op("Gather", b.op("Reshape", "x", [-1]), np.array([[3, 2, 1, 0]]))
    else:
        picked = b.op("GatherND", "x", np.array([[[0, 3], [0, 2], [0, 1], [0, 0]]]))
    source = OnnxModel(b.model("mask", {"x": [1, 4]}, b.op("Add", picked, "x")))
    x = np.float32([[1, 2, 4, 8], [16, 32, 64, 128], [0, 3, 0, 5]])
    (y,) = check.compute(source.graph({"x": (1, 4)}, 3, "float32", weights=True), {"x": x}, load_chip("910b3"))
    assert (y == x + x[:, ::-1]).all()


@pytest.mark.parametrize(
    ("declared", "settings", "message"),
    [
        (["n", 8], {"n": 4, "batch": 2}, "batch=2, but the first axis of the input 'x' is 4"),
        (["n", 8], {"x": (4, 8), "batch": 2}, "batch=2, but the first axis of the input 'x' is 4"),
        (["n", 8], {"x": (1, 4, 8)}, "this input has 2 axes, not 3"),
        ([1, 8], {"x": (1, 16)}, "exported with 8 on axis 1 of 'x'"),
    ],
)
def test_sizes_that_contradict_each_other_or_the_graph_are_refused(declared, settings, message):
    b = Builder(0)
    with pytest.raises(InputError, match=message):
        model(b.model("add", {"x": declared}, b.op("Add", "x", b.weight(8))), **settings)


def test_the_cameras_plot_says_what_it_leaves_out():
    b = Builder(0)
    run = model(b.model("one", {"x": [1, 3, 8, 8]}, b.conv("x", 3, 16, 1)), "310p3", camera="jpeg", channels=5)
    ax = run.plot_camera(offscreen_axes())
    lanes = [label.get_text() for label in ax.get_yticklabels()]
    assert ax.get_title("left").startswith("4 of 5 channels") and len(lanes) == 9 and lanes[-1] == "0: model"


def test_a_constant_that_holds_the_exported_batch_is_explained():
    b = Builder(0)
    with pytest.raises(InputError, match=r"batch=3: .* exported for a batch of 2"):
        model(b.model("add", {"x": [2, 8]}, b.op("Add", "x", b.weight(2, 8))), batch=3)
