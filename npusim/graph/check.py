"""Runs a compiled graph with numerics, against ONNX's reference evaluator."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from npusim import tolerance
from npusim.errors import InputError
from npusim.graph.ir import Graph, GraphTensor, Node, Shape
from npusim.graph.launch import launch
from npusim.graph.onnx_import import OnnxModel
from npusim.graph.onnx_reference import evaluate
from npusim.graph.settings import OnnxSettings
from npusim.hardware import Chip
from npusim.ops.vector.expression import storage_type
from npusim.runtime.device import Device
from npusim.tolerance import Tolerance

MAX_CHECKED_BYTES = 2**28  # of all tensors together
# Wider than one operator's, since errors add up from layer to layer.
DEFAULT_RTOL = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 8e-2, "int8": 0.12}


def compare(
    source: OnnxModel, shapes: Mapping[str, Shape], settings: OnnxSettings, chip: Chip,
    compile_graph: Callable[..., Graph], allowed: Tolerance,
) -> tuple[float, bool, str | None]:  # fmt: skip
    """Return the largest relative error on seeded random inputs, whether all outputs match, and if not why."""
    graph = source.graph(shapes, settings.batch, settings.float_type, assumed_length=settings.assumed_length)
    size = sum(x.size_bytes for x in {x for node in graph.nodes for x in (*node.inputs.values(), *node.outputs)})
    if size > MAX_CHECKED_BYTES:
        raise InputError(
            f"--check is for small graphs: this one's tensors take {size / 2**20:,.0f} MiB, "
            f"and the limit is {MAX_CHECKED_BYTES // 2**20} MiB"
        )
    for node in graph.nodes:
        if node.on_ai_cpu and not node.on_ai_cpu.compute:
            raise InputError(
                f"--check cannot foresee the result of the operator '{node.name}' ({node.op_types[0]}): "
                f"{node.on_ai_cpu.reason}. Time the graph without --check, or check a part that lacks this operator"
            )
    feeds = _random_inputs(source, graph)
    expected = _reference(source, shapes, feeds)
    ranges = {name: max(map(_largest, parts)) for name, parts in expected.items()}
    graph = source.graph(shapes, settings.batch, settings.float_type, weights=True)
    graph = compile_graph(graph, settings.model_copy(update={"aipp": False}), chip, ranges)
    # The reference rounds to the graph's own types, which may be narrower than the one that npusim computes in.
    types = {settings.dtype, *(parts[0].dtype.name for parts in expected.values() if "float" in parts[0].dtype.name)}
    is_quantised = any(node.op_type.endswith("QuantizeLinear") for node in source.nodes)
    types |= {"int8"} if is_quantised else set()
    rtol = max(DEFAULT_RTOL.get(name, 0) for name in types) if allowed.rtol is None else allowed.rtol
    worst, mismatch = 0.0, None
    for tensor, actual in zip(graph.outputs, compute(graph, feeds, chip)):
        wanted, is_float = _whole_batch(expected[tensor.name], tensor.shape), "float" in tensor.dtype
        is_float |= is_quantised and tensor.dtype in ("int8", "uint8")  # these stand for floats
        # In the narrower type, a result that overflows would agree with its rounded reference.
        actual, wanted = (x.astype(np.float32 if is_float else np.int64) for x in (actual, wanted))
        verdict = tolerance.compare(tensor.name, actual, wanted, Tolerance(rtol, allowed.atol) if is_float else allowed)
        worst, mismatch = max(worst, verdict.max_error / (_largest(wanted) or 1)), mismatch or verdict.mismatch
    if mismatch and settings.dtype != "float32":
        mismatch += f"; floats were computed in {settings.dtype}, and dtype=float32 shows whether that is the cause"
    return worst, mismatch is None, mismatch


def _largest(values: np.ndarray) -> float:
    sizes = np.abs(values.astype(np.float64))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _whole_batch(parts: list[np.ndarray], shape: Shape) -> np.ndarray:
    axis = next((axis for axis, (own, size) in enumerate(zip(parts[0].shape, shape)) if own != size), None)
    return parts[0] if axis is None else np.concatenate(parts, axis)


def compute(graph: Graph, feeds: Mapping[str, np.ndarray], chip: Chip) -> list[np.ndarray]:
    """Launch every node with numerics and all checks, and return the outputs."""
    arrays = {tensor: _stored(feeds[tensor.name], tensor) for tensor in graph.inputs}

    def array_of(tensor: GraphTensor) -> np.ndarray:
        if not tensor.constant:
            return arrays[tensor]
        if tensor.value is None:
            raise InputError(f"--check needs the values of '{tensor.name}', which the file does not hold")
        return _stored(tensor.value, tensor)

    with Device(chip):
        for node in graph.nodes:
            given = {role: array_of(x) for role, x in node.inputs.items()}
            results = _on_ai_cpu(node, list(given.values())) if node.on_ai_cpu else launch(node, given)
            arrays |= {y: np.asarray(result).reshape(y.stored_shape) for y, result in zip(node.outputs, results)}
    return [array_of(tensor) for tensor in graph.outputs]


def _on_ai_cpu(node: Node, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    assert node.on_ai_cpu and node.on_ai_cpu.compute
    return tuple(map(_stored, node.on_ai_cpu.compute(arrays), node.outputs))


def _stored(value: np.ndarray, tensor: GraphTensor) -> np.ndarray:
    """Finite values saturate where the model's type runs as a narrower one."""
    if tensor.dtype in ("float16", "int32"):
        limits = storage_type(tensor.dtype).limits
        value = np.where(np.isfinite(value), np.clip(value.astype(np.float64), limits.min, limits.max), value)
    return np.array(value, storage_type(tensor.dtype).numpy, order="C")


def _random_inputs(source: OnnxModel, graph: Graph) -> dict[str, np.ndarray]:
    """Integers are 0 or 1, which suits masks and any table. An input stays where its operator is defined."""
    random, feeds, nodes = np.random.default_rng(0), {}, source.proto.graph.node
    bases = {node.input[0] for node in nodes if node.op_type in ("Acosh", "Log", "Pow", "Sqrt")}
    divisors = {node.input[1] for node in nodes if node.op_type == "Div"}
    for value, tensor in zip(source.inputs, graph.inputs):
        drawn = np.asarray(
            random.uniform(-1, 1, tensor.shape) + 2 * (tensor.name in bases)
            if "float" in tensor.dtype
            else random.integers(0, 2, tensor.shape) + (tensor.name in divisors)
        )
        declared = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feeds[tensor.name] = _stored(drawn, tensor).astype(declared)
    return feeds


def _reference(
    source: OnnxModel, shapes: Mapping[str, Shape], feeds: Mapping[str, np.ndarray]
) -> dict[str, list[np.ndarray]]:
    """Return every tensor's values. A graph with a fixed batch takes a larger one in several parts."""
    changed = [name for name, shape in shapes.items() if feeds[name].shape != shape]
    count, rest = divmod(len(feeds[changed[0]]), shapes[changed[0]][0]) if changed else (1, 0)
    if rest:
        raise InputError(f"--check needs a batch that is a multiple of the graph's own, {shapes[changed[0]][0]}")
    for stored in source.proto.graph.initializer:
        if stored.data_location == TensorProto.EXTERNAL:
            raise InputError(f"--check needs the values of '{stored.name}', which the model does not hold")
    weights = {stored.name: numpy_helper.to_array(stored) for stored in source.proto.graph.initializer}
    found: dict[str, list[np.ndarray]] = {}
    for part in range(count):
        values = weights | {name: np.split(x, count)[part] if name in changed else x for name, x in feeds.items()}
        for node in source.nodes:
            values |= evaluate(node, source.opset, values)
        for name, value in values.items():
            found.setdefault(name, []).append(value)
    return found
