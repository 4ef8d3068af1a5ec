"""Each ONNX operator matches the specification or is refused: on ONNX's own node tests, and on cases worked by hand."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_tests

from npusim import InputError, load_chip
from npusim.graph import check, model, onnx_operators
from npusim.graph.network import compile_graph
from npusim.graph.onnx_import import OnnxModel
from npusim.graph.onnx_reference import evaluate
from npusim.graph.settings import OnnxSettings

CHIP = load_chip("910b3")
ROW = np.float32([[[1, 2, 3, 4]]])


def graph_of(op_type, opset, x, *constants, **attributes):
    names = ["" if value is None else f"c{place}" for place, value in enumerate(constants)]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, constants) if name]
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    node = helper.make_node(op_type, ["x", *names], ["y"], **attributes)
    graph = helper.make_graph([node], "one", [given], [helper.make_empty_tensor_value_info("y")], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def computed(proto, x):
    """Return the outputs of npusim's kernels, and those of the reference that --check uses."""
    source = OnnxModel(proto)
    graph = source.graph(source.input_shapes({}, None), None, "float32", weights=True)
    if any(node.on_ai_cpu for node in graph.nodes):
        raise InputError("no kernel runs it")
    values = {stored.name: numpy_helper.to_array(stored) for stored in proto.graph.initializer}
    values[proto.graph.input[0].name] = x
    outputs = check.compute(compile_graph(graph, OnnxSettings(dtype="float32"), CHIP, {}), values, CHIP)
    for node in source.nodes:
        values |= evaluate(node, source.opset, values)
    return outputs, [values[output.name] for output in proto.graph.output]


def published_cases():
    """Importing a module of ONNX's node tests adds its cases to a list. Those of other operators are slow to make."""
    known = [schema.name for schema in onnx.defs.get_all_schemas() if onnx_operators.find_converter(schema.name)]
    modules = {name.lower() for name in known} - {"attention"} | {"batchnorm", "greaterequal", "lessequal"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_tests.__path__):
            if module.name.replace("_", "") in modules:
                importlib.import_module(f"{node_tests.__name__}.{module.name}")
    return [case for case in node_tests._NodeTestCases if [n.op_type in known for n in case.model.graph.node] == [True]]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def test_onnxs_node_tests_match_or_are_refused():
    matched = set()
    for case in published_cases():
        (x, *constants), expected = (list(map(as_array, values)) for values in case.data_sets[0])
        for value, constant in zip(case.model.graph.input[1:], constants):
            case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(constant), value.name))
        try:
            ours, reference = computed(case.model, x)
        except InputError:
            continue
        for actual, wanted in zip(ours + reference, expected * 2, strict=True):
            assert actual.shape == wanted.shape, case.name
            rtol = 1e-2 if "16" in case.name else 1e-3
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol, 1e-4, err_msg=case.name)
        matched.add(case.name)
    assert len(matched) > 550
    assert {"test_resize_downsample_scales_cubic", "test_maxpool_2d_ceil", "test_convtranspose_dilations"} <= matched


def scales(last):
    return np.float32([1, 1, last])


@pytest.mark.parametrize(
    ("op_type", "opset", "x", "constants", "attributes", "expected"),
    [
        ("Softmax", 11, np.zeros((1, 2, 2), "f"), [], {}, [[[0.25, 0.25], [0.25, 0.25]]]),
        ("Softmax", 13, np.zeros((1, 2, 2), "f"), [], {}, [[[0.5, 0.5], [0.5, 0.5]]]),
        ("LogSoftmax", 9, np.zeros((2, 2), "f"), [], {"axis": 0}, np.full((2, 2), -np.log(4))),
        # A third window would start in the padding.
        ("MaxPool", 17, ROW[..., :3], [], {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1},
         [[[1, 3]]]),
        ("AveragePool", 11, ROW, [], {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}, [[[2, 3.5]]]),
        ("Conv", 11, ROW, [np.ones((1, 1, 2), "f")], {"auto_pad": "SAME_LOWER", "pads": [0, 0]}, [[[1, 3, 5, 7]]]),
        ("Resize", 13, ROW, [None, scales(2.2)], {"coordinate_transformation_mode": "asymmetric",
         "nearest_mode": "floor"}, [[[1, 1, 1, 2, 2, 3, 3, 4]]]),
        ("Resize", 13, ROW, [None, scales(1.5)], {}, [[[1, 1, 2, 3, 3, 4]]]),
        ("Resize", 10, ROW, [scales(0.6)], {}, [[[1, 3]]]),
        ("Upsample", 7, ROW, [], {"scales": [1, 1, 1.25]}, [[[1, 1, 2, 3, 4]]]),
        ("BatchNormalization", 9, ROW, np.float32([[2], [1], [3], [4]]), {"epsilon": 0.0}, [[[-1, 0, 1, 2]]]),
        ("Gemm", 13, ROW[0], [np.ones((4, 1), "f"), np.float32([np.inf])], {"beta": 0.0}, [[10]]),
        ("GreaterOrEqual", 12, ROW, [np.float32(3)], {}, [[[0, 0, 1, 1]]]),
        ("And", 7, np.array([True, False]), [np.array(True)], {}, [1, 0]),
        ("Cast", 13, np.int64([200, -129, 5]), [], {"to": TensorProto.INT8}, [-56, 127, 5]),
        ("Sub", 14, np.uint8([1, 9]), [np.uint8(3)], {}, [254, 6]),
        ("Pow", 15, np.int32([3, 5, 7]), [np.float32(4)], {}, [81, 625, 2401]),
        ("ReduceMean", 13, np.ones(41, np.int32), [], {}, [1]),
        ("ReduceL2", 18, -ROW, [], {"noop_with_empty_axes": 1}, ROW),
        ("Slice", 9, ROW, [], {"axes": [2], "starts": [-99], "ends": [-1]}, [[[1, 2, 3]]]),
        ("Unsqueeze", 9, ROW[0, 0], [], {"axes": [2, 0]}, [[[1], [2], [3], [4]]]),
        ("Add", 6, ROW, [ROW[0, 0]], {"broadcast": 1, "axis": 2}, 2 * ROW),
    ],
)  # fmt: skip
def test_a_case_worked_by_hand(op_type, opset, x, constants, attributes, expected):
    for (actual,) in computed(graph_of(op_type, opset, x, *constants, **attributes), x):
        np.testing.assert_allclose(actual.astype(float), np.array(expected, float), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("op_type", "opset", "constants", "attributes", "message"),
    [
        ("Dropout", 13, [np.float32(0.5), np.array(True)], {}, "Dropout in training mode"),
        ("Dropout", 6, [], {}, "Dropout in training mode"),
        ("Add", 6, [np.ones(1, "f")], {"broadcast": 1, "axis": 1}, "broadcasts along an axis"),
        ("Cast", 19, [], {"to": TensorProto.FLOAT8E5M2}, "FLOAT8E5M2, which npusim does not compute in"),
        ("Gather", 13, [np.int64(4)], {"axis": 2}, "an index outside its axis"),
        ("Conv", 11, [np.ones((1, 1, 2), "f")], {"kernel_shape": [3]}, "not that of its weights"),
        ("MaxPool", 12, [], {"kernel_shape": [2], "auto_pad": "SAME"}, "auto_pad=SAME"),
        ("MaxPool", 12, [], {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}, "both"),
        ("Softmax", 9, [], {"axis": 3}, "along axis 3 of 3"),
    ],
)
def test_what_is_not_honoured_is_refused(op_type, opset, constants, attributes, message):
    with pytest.raises(InputError, match=message):
        model(graph_of(op_type, opset, ROW, *constants, **attributes))


def test_an_attribute_that_a_converter_does_not_read_sends_it_to_the_ai_cpu(monkeypatch):
    monkeypatch.setitem(onnx_operators._CONVERTERS, "Hardmax", lambda op: op.vector("relu", [op.x]))
    run = model(graph_of("Hardmax", 13, ROW, axis=1), check=True)
    assert run.correct and run.notes == ["Hardmax (1) runs on the AI CPU: no kernel runs it with axis."]


def test_a_resize_along_named_axes_takes_another_batch():
    resize = graph_of("Resize", 18, np.zeros((1, 2, 3, 4), "f"), None, None, np.int64([5, 6]), axes=[2, 3])
    assert model(resize, batch=2, check=True).correct


def spoilt_check(monkeypatch, proto, spoil, **tolerances):
    compute = check.compute
    with monkeypatch.context() as patch:
        patch.setattr(check, "compute", lambda *arguments: [spoil(y) for y in compute(*arguments)])
        return model(proto, check=True, **tolerances)


def test_a_few_huge_values_hide_no_error(monkeypatch):
    masked = graph_of("Add", 13, np.zeros(64, "f"), np.float32([-30000] * 2 + [0] * 62))
    assert model(masked, check=True).correct
    assert spoilt_check(monkeypatch, masked, lambda y: y + 0.25).mismatch.startswith("y[2] is")
    assert spoilt_check(monkeypatch, masked, lambda y: y + 0.25, atol=0.3).correct
    assert spoilt_check(monkeypatch, masked, lambda y: y * 1.25, rtol=0.3, atol=0).correct


def test_integers_are_exact_unless_steps_are_allowed(monkeypatch):
    large = graph_of("Add", 13, np.zeros(8, np.int64), np.int64(1000))
    assert spoilt_check(monkeypatch, large, lambda y: y + 1).correct is False
    assert spoilt_check(monkeypatch, large, lambda y: y + 1, atol=1).correct


def test_a_reference_of_nan_is_no_match():
    run = model(graph_of("Add", 13, ROW, np.float32(np.nan)), check=True)
    assert run.correct is False and "all NaN" in run.mismatch


def test_a_tolerance_needs_a_check():
    with pytest.raises(InputError, match="tolerances of --check"):
        model(graph_of("Relu", 13, ROW), rtol=0.1)
