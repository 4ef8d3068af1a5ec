"""Passes that fold what comes before a convolution into its weights, its bias and its padding."""

import functools
import operator

import numpy as np

from npusim.graph.ir import Graph, GraphTensor, Node, derive


def fold_pads(graph: Graph) -> None:
    """Zeros around an image become the padding of the convolution, or of an average that counts it."""
    writers = graph.writers()
    for node in graph.nodes:
        padding = node.attributes.get("padding")
        if not isinstance(padding, tuple) or node.attributes.get("ceil_mode"):
            continue
        averages = node.op == "avg_pool2d" and (node.attributes["count_include_pad"] or not any(padding))
        while (node.op == "conv2d" or averages) and (found := _zero_border(writers.get(node.inputs["x"]))):
            wider = tuple(map(operator.add, padding, found[1]))
            kernel = node.inputs["w"].shape[2:] if node.op == "conv2d" else node.attributes["kernel"]
            if not isinstance(kernel, tuple) or max(wider[:2]) >= kernel[0] or max(wider[2:]) >= kernel[1]:
                break
            node.inputs["x"], node.op_types = found[0], ["Pad", *node.op_types]
            padding = node.attributes["padding"] = wider
            node.attributes |= {"count_include_pad": True} if averages else {}


def _zero_border(node: Node | None) -> tuple[GraphTensor, tuple[int, ...]] | None:
    """Return the image that a node pads with zeros along one axis, and the padding of its four sides."""
    if not node or node.op_types != ["Pad"] or node.op != "concat" or len(node.output.shape) != 4:
        return None
    parts, axis = list(node.inputs.values()), node.attributes["axis"]
    if axis not in (2, 3) or any(part.value is not None and part.value.flat[0] for part in parts):
        return None
    sides = tuple(part.shape[2 if axis == 2 else 3] * part.constant for part in (parts[0], parts[-1]))
    return next(part for part in parts if not part.constant), (*sides, 0, 0) if axis == 2 else (0, 0, *sides)


def fold_leading_norms(graph: Graph) -> None:
    """A batch norm before a convolution joins its weights, unless there is padding, which must stay zero."""
    writers, readers = graph.writers(), graph.readers()
    for node in graph.nodes:
        norm = writers.get(node.inputs["x"]) if node.op == "conv2d" and has_fixed_floats(node) else None
        padding = node.attributes.get("padding")
        if not (norm and norm.call and norm.call.function == "affine" and len(readers[norm.output]) == 1):
            continue
        if isinstance(padding, tuple) and any(padding):
            continue
        x, *terms = norm.arguments
        scale, shift = (per_channel(norm, term, 1) for term in terms)
        assert isinstance(x, GraphTensor) and scale and shift
        w, scaled = node.inputs["w"], functools.partial(_times_inputs, node.groups)
        add_bias(node, derive(w.name, w.shape[:1], w.dtype, lambda *both, f=scaled: f(*both).sum((1, 2, 3)), w, shift))
        node.inputs |= {"x": x, "w": derive(w.name, w.shape, w.dtype, scaled, w, scale)}
        node.op_types = norm.op_types + node.op_types


def _times_inputs(groups: int, w: np.ndarray, by_channel: np.ndarray) -> np.ndarray:
    return np.asarray(w * by_channel.reshape(groups, -1).repeat(len(w) // groups, 0)[..., None, None])


def has_fixed_floats(node: Node) -> bool:
    return all(x.constant and "float" in x.dtype for role, x in node.inputs.items() if role in ("w", "bias"))


def per_channel(node: Node, x: GraphTensor | float, axis: int) -> GraphTensor | None:
    """Return `x` as a vector, if it is a constant that varies only along this axis of the result."""
    shape = node.output.shape
    if not isinstance(x, GraphTensor):
        x = GraphTensor(node.name, (), node.output.dtype, True, np.array(x, np.float32))
    sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
    if not x.constant or sizes[axis] != x.size:
        return None
    return derive(x.name, (shape[axis],), x.dtype, lambda value: np.resize(value, shape[axis]), x)


def add_bias(node: Node, shift: GraphTensor) -> None:
    bias = node.inputs.get("bias")
    node.inputs["bias"] = derive(bias.name, bias.shape, bias.dtype, operator.add, bias, shift) if bias else shift
