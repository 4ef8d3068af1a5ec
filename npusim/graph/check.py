"""Runs a compiled graph with numerics, against ONNX's reference evaluator."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from npusim.errors import InputError
from npusim.graph.ir import Graph, Shape, Tensor
from npusim.graph.launch import launch
from npusim.graph.onnx_import import OnnxModel
from npusim.graph.settings import OnnxSettings
from npusim.hardware import Chip
from npusim.ops.vector.expression import storage_type
from npusim.runtime.device import Device

MAX_CHECKED_BYTES = 2**28  # of all tensors together
# Of the largest magnitude in an output.
TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 8e-2, "int8": 0.12}


def compare(
    source: OnnxModel,
    shapes: Mapping[str, Shape],
    settings: OnnxSettings,
    chip: Chip,
    compile_graph: Callable[..., Graph],
) -> tuple[float, bool, str | None]:
    """Return the largest relative error on seeded random inputs, whether it is tolerable, and if not where it is."""
    graph = source.graph(shapes, settings.batch, settings.float_type)
    size = sum(x.size_bytes for x in {x for node in graph.nodes for x in (*node.inputs.values(), *node.outputs)})
    if size > MAX_CHECKED_BYTES:
        raise InputError(
            f"--check is for small graphs: this one's tensors take {size / 2**20:,.0f} MiB, "
            f"and the limit is {MAX_CHECKED_BYTES // 2**20} MiB"
        )
    feeds = _random_inputs(source, graph)
    expected = _reference(source, shapes, feeds)
    ranges = {name: max(float(np.abs(part).max(initial=0)) for part in parts) for name, parts in expected.items()}
    graph = source.graph(shapes, settings.batch, settings.float_type, weights=True)
    graph = compile_graph(graph, settings.model_copy(update={"aipp": False}), chip, ranges)
    worst, mismatch = _largest_error(
        zip(graph.outputs, compute(graph, feeds, chip)), expected, TOLERANCES[settings.dtype]
    )
    return worst, mismatch is None, mismatch


def _largest_error(
    outputs: Iterable[tuple[Tensor, np.ndarray]], expected: Mapping[str, list[np.ndarray]], tolerance: float
) -> tuple[float, str | None]:
    """Return it, and where it is if it is past the tolerance."""
    worst, mismatch = 0.0, None
    for tensor, actual in outputs:
        parts = expected[tensor.name]
        axis = next((axis for axis, size in enumerate(parts[0].shape) if size != tensor.shape[axis]), None)
        wanted = (parts[0] if axis is None else np.concatenate(parts, axis)).astype(np.float64)
        errors = np.abs(actual.astype(np.float64) - wanted) / (np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1)
        same = (actual == wanted) | (np.isnan(actual) & np.isnan(wanted))
        errors = np.where(same, 0, np.nan_to_num(errors, nan=np.inf))
        if errors.max() > max(worst, tolerance):
            index = np.unravel_index(errors.argmax(), errors.shape)
            mismatch = f"{tensor.name}{list(map(int, index))} is {actual[index]!s}, not {wanted[index]:.6g}"
        worst = max(worst, float(errors.max()))
    return worst, mismatch


def compute(graph: Graph, feeds: Mapping[str, np.ndarray], chip: Chip) -> list[np.ndarray]:
    """Launch every node with numerics and all checks, and return the outputs."""
    arrays = {tensor: _stored(feeds[tensor.name], tensor) for tensor in graph.inputs}

    def array_of(tensor: Tensor) -> np.ndarray:
        if not tensor.constant:
            return arrays[tensor]
        if tensor.value is None:
            raise InputError(f"--check needs the values of '{tensor.name}', which the file does not hold")
        return _stored(tensor.value, tensor)

    with Device(chip):
        for node in graph.nodes:
            results = launch(node, {role: array_of(x) for role, x in node.inputs.items()})
            arrays |= {y: np.asarray(result).reshape(y.stored_shape) for y, result in zip(node.outputs, results)}
    return [array_of(tensor) for tensor in graph.outputs]


def _stored(value: np.ndarray, tensor: Tensor) -> np.ndarray:
    if tensor.dtype == "float16":
        value = np.clip(value, -np.finfo(np.float16).max, np.finfo(np.float16).max)
    return np.array(value, storage_type(tensor.dtype).numpy, order="C")


def _random_inputs(source: OnnxModel, graph: Graph) -> dict[str, np.ndarray]:
    """Integers are 0 or 1, which suits masks and any table."""
    random, feeds = np.random.default_rng(0), {}
    for value, tensor in zip(source.inputs, graph.inputs):
        drawn = random.uniform(-1, 1, tensor.shape) if "float" in tensor.dtype else random.integers(0, 2, tensor.shape)
        feeds[tensor.name] = _stored(drawn, tensor).astype(
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        )
    return feeds


def _reference(
    source: OnnxModel, shapes: Mapping[str, Shape], feeds: Mapping[str, np.ndarray]
) -> dict[str, list[np.ndarray]]:
    """Return every tensor's values. A graph with a fixed batch takes a larger one in several parts."""
    changed = [name for name, shape in shapes.items() if feeds[name].shape != shape]
    count, rest = divmod(len(feeds[changed[0]]), shapes[changed[0]][0]) if changed else (1, 0)
    if rest:
        raise InputError(f"--check needs a batch that is a multiple of the graph's own, {shapes[changed[0]][0]}")
    evaluator = ReferenceEvaluator(source.proto)
    found: dict[str, list[np.ndarray]] = {}
    for part in range(count):
        given = {name: np.split(x, count)[part] if name in changed else x for name, x in feeds.items()}
        values = evaluator.run(None, given, intermediate=True)
        assert isinstance(values, dict)
        for name, value in values.items():
            if value is not None:
                found.setdefault(name, []).append(np.asarray(value))
    return found
