"""One pass over an ONNX graph's nodes: it settles the shapes, folds the constants and converts each operator."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from npusim.errors import InputError
from npusim.graph import onnx_fallback, onnx_rewrites
from npusim.graph.ir import Graph, GraphTensor, Node, Shape
from npusim.graph.onnx_geometry import own_shape
from npusim.graph.onnx_lengths import AssumedLengths, LengthGuess
from npusim.graph.onnx_node import OnnxAttribute, OnnxNode, RefusedVariant, UnsupportedVariant, attributes_of
from npusim.graph.onnx_operators import convert, find_converter
from npusim.graph.onnx_reference import evaluate, opset_for

MAX_ELEMENTS = 2**48
# A model that is only timed needs the values of scalars, shapes and indices, and of no weights.
_KEPT_FLOATS, _KEPT_INTEGERS = 16, 2**20
OWN_DOMAINS = ("", "ai.onnx")
_COMPUTED_TYPES = {
    TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE,
    TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64,
    TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64,
}  # fmt: skip


class _OpenShape(RefusedVariant):
    """The shapes and the constants of an operator's inputs do not settle that of its result."""


def _known_shape(kind: onnx.TypeProto.Tensor) -> Shape | None:
    known = kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim)
    return tuple(dim.dim_value for dim in kind.shape.dim) if known else None


def _op_type(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in OWN_DOMAINS else f"{node.domain}.{node.op_type}")


def _check_type(name: str, element_type: int) -> None:
    if element_type not in _COMPUTED_TYPES:
        raise InputError(f"'{name}' is of {TensorProto.DataType.Name(element_type)}, which npusim does not compute in")


class Importer:
    """`exported` is the pass at the batch that the graph's constants were written for."""

    def __init__(
        self, proto: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], opset: int, float_type: str, weights: bool,
        guess: LengthGuess, exported: "Importer | None" = None,
    ) -> None:  # fmt: skip
        self.proto, self.given_nodes, self.opset = proto, nodes, opset
        self.float_type, self.weights, self.exported = float_type, weights, exported
        self.tensors: dict[str, GraphTensor] = {}
        self.element_types: dict[str, int] = {}
        self.lengths = AssumedLengths(guess, self.tensors, {value.name for value in proto.input}, self._numpy_type)
        self.assumptions: dict[str, str] = dict(exported.assumptions) if exported else {}  # by an operator's output
        self.nodes: list[Node] = []
        self.refused: Counter[str] = Counter()
        self._needed = {value.name for value in proto.output}
        self._stated = {value.name: value.type.tensor_type for value in (*proto.value_info, *proto.output)}

    def run(self, shapes: Mapping[str, Shape]) -> Graph:
        proto = self.proto
        inputs = [
            self._declare(x.name, x.type.tensor_type.elem_type, shapes[x.name]) for x in proto.input if x.name in shapes
        ]
        for initializer in proto.initializer:
            self._store(initializer.name, initializer)
        self._visit_all(self.given_nodes, self.opset)
        if self.refused:
            listed = ", ".join(f"{op_type} ({count})" for op_type, count in sorted(self.refused.items()))
            raise InputError(f"the graph has operators that npusim cannot time: {listed}")
        for name in (value.name for value in proto.output if value.name not in self.tensors):
            raise InputError(f"no operator writes the output '{name}'")
        graph = Graph(self.nodes, inputs, [self.tensors[value.name] for value in proto.output])
        graph.prune()
        return graph

    def _visit_all(self, nodes: Sequence[onnx.NodeProto], opset: int) -> None:
        self._needed.update(name for node in nodes for name in (*node.input, *_read_by_bodies(node)) if name)
        for node in nodes:
            if all(name in self.tensors for name in node.input if name):
                self._visit(node, opset)
            elif not self.refused:
                raise InputError(f"the operator '{node.name or node.op_type}' reads a tensor that nothing has written")

    def _declare(self, name: str, element_type: int, shape: Shape, constant: bool = False) -> GraphTensor:
        if element_type == TensorProto.STRING or element_type not in helper.get_all_tensor_dtypes():
            raise InputError(f"'{name}' is not a tensor of numbers")
        if not constant:
            _check_type(name, element_type)
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
            raise InputError(f"'{name}' would have the shape {shape}; the limit is {MAX_ELEMENTS:,} elements")
        kind = TensorProto.DataType.Name(element_type).lower()
        dtype = self.float_type if "float" in kind or kind == "double" else "int32" if kind == "int64" else kind
        self.element_types[name] = element_type
        self.tensors[name] = GraphTensor(name, tuple(shape), dtype, constant)
        return self.tensors[name]

    def _needs_value(self, tensor: GraphTensor) -> bool:
        return self.weights or tensor.size <= (_KEPT_FLOATS if "float" in tensor.dtype else _KEPT_INTEGERS)

    def _store(self, name: str, stored: TensorProto) -> None:
        tensor = self._declare(name, stored.data_type, tuple(stored.dims), constant=True)
        if self._needs_value(tensor) and stored.data_location != TensorProto.EXTERNAL:
            try:
                tensor.value = numpy_helper.to_array(stored)
            except ValueError:
                raise InputError(f"the values of '{name}' do not fill its shape, {tensor.shape}") from None

    def _visit(self, node: onnx.NodeProto, opset: int) -> None:
        if not any(node.output):
            raise InputError(f"the operator '{node.name or node.op_type}' has no output")
        name, attributes = node.name or next(filter(None, node.output)), attributes_of(node)
        inputs = [self.tensors[x] if x else None for x in node.input]
        if node.op_type == "Constant" and isinstance(stored := attributes.get("value"), TensorProto):
            return self._store(node.output[0], stored)
        op = OnnxNode(name, _op_type(node), opset_for(node, opset), inputs, [], attributes, self.nodes, self.float_type)
        try:
            if any(attribute.HasField("g") for attribute in node.attribute):
                self._branch(node, op)
            elif node.domain not in OWN_DOMAINS or not onnx.defs.has(node.op_type):
                self._run_foreign(node, op)
            elif _is_constant(op):
                op.outputs = self._infer(node, op, constant=True)
                self._fold(node, op)
            else:
                self._run(node, op)
                self.lengths.note(node, op.opset)
        except (RefusedVariant, UnsupportedVariant) as detail:
            self.refused[f"{op.op_type} {detail}"] += 1
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
            shapes = ", ".join(str(x.shape) for x in inputs if x)
            raise InputError(f"the operator '{name}' ({node.op_type}) cannot take {shapes}: {error}") from None

    def _branch(self, node: onnx.NodeProto, op: OnnxNode) -> None:
        if op.op_type != "If" or op.x.value is None:
            raise RefusedVariant("whose path depends on the data" if op.op_type == "If" else "with a body of its own")
        self._visit_all(onnx_rewrites.chosen_branch(node, bool(op.x.value.all())), op.opset)

    def _run_foreign(self, node: onnx.NodeProto, op: OnnxNode) -> None:
        """ONNX does not know its results, so they are as the file states them, or else like its first input."""
        shapes = {y: _known_shape(self._stated[y]) if y in self._stated else None for y in node.output if y}
        if not op.given and None in shapes.values():
            raise RefusedVariant("whose result has no stated shape")
        for y, shape in shapes.items():
            stated = self._stated[y].elem_type if y in self._stated else 0
            element_type = stated or self.element_types[next(filter(None, node.input))]
            if shape and self.exported and op.given and self.exported.tensors[op.x.name].shape[:1] == shape[:1]:
                shape = (op.x.shape[0], *shape[1:])
            op.outputs.append(self._declare(y, element_type, op.x.shape if shape is None else shape))
        guess = ", and its result is taken to have the shape of its input" * (None in shapes.values())
        onnx_fallback.emit(op, f"it is not an operator of ONNX{guess}", None)

    def _run(self, node: onnx.NodeProto, op: OnnxNode) -> None:
        """Run a node on the AI Core, by its converter or else by ONNX's definition of it, or else on the AI CPU."""
        if self.exported and node.output[0] in self.exported.tensors and op.given:
            op.inputs = self._for_new_batch(node, op.inputs, op.attributes)
        inputs, start = op.inputs, len(self.nodes)
        try:
            op.outputs = self._infer(node, op, constant=False)
        except (_OpenShape, UnsupportedVariant):
            if not self.lengths.could_settle(node):
                raise
            op.outputs = self._infer_from_assumed_lengths(node, op)
        if assumption := self.assumptions.get(node.output[0]):
            return onnx_fallback.emit(op, f"its shape depends on the data, and follows here from {assumption}", None)
        op.used = [self.tensors.get(y) if y in self._needed else None for y in node.output]
        for name in filter(None, node.input):
            _check_type(name, self.element_types[name])
        if not any(y.size for y in op.outputs):
            for y in op.outputs:
                y.constant, y.value = True, np.zeros(y.shape, self._numpy_type(y))
            return
        try:
            converter = find_converter(op.op_type)
            if not converter or (not op.x.size and op.op_type != "Concat"):
                raise UnsupportedVariant("with an empty input" if converter else "")
            return convert(op, converter)
        except UnsupportedVariant as detail:
            op.inputs, self.nodes[start:] = inputs, []
            reason = f"no kernel runs it {detail}".strip()
        if not self._run_definition(node, op):
            types = [self._numpy_type(x) for x in op.given]
            onnx_fallback.emit(op, reason, onnx_fallback.reference(node, op, types))

    def _infer_from_assumed_lengths(self, node: onnx.NodeProto, op: OnnxNode) -> list[GraphTensor]:
        operands, self.assumptions[node.output[0]] = self.lengths.operands_of(node, op)
        outputs = self._infer(node, replace(op, inputs=operands), constant=False)
        if not outputs[0].size:
            raise RefusedVariant("whose result would be empty")
        return outputs

    def _run_definition(self, node: onnx.NodeProto, op: OnnxNode) -> bool:
        """Return whether ONNX defines the node by other operators, all of which have kernels."""
        definition = onnx_rewrites.function_body(node, op.opset, self._types(node, op))
        if not definition or op.op_type in onnx_fallback.RANDOM:
            return False
        start, refused = len(self.nodes), self.refused.copy()
        try:
            self._visit_all(*definition)
            worked = self.refused == refused and not any(new.on_ai_cpu for new in self.nodes[start:])
        except InputError:
            worked = False
        for new in self.nodes[start:]:
            new.op_types = [op.op_type]
        if not worked:
            self.nodes[start:], self.refused = [], refused
            self.tensors |= {y.name: y for y in op.outputs}
        return worked

    def _numpy_type(self, x: GraphTensor) -> np.dtype:
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.element_types[x.name]))

    def _types(self, node: onnx.NodeProto, op: OnnxNode) -> dict[str, onnx.TypeProto]:
        pairs = zip(node.input, op.inputs)
        return {name: helper.make_tensor_type_proto(self.element_types[name], x.shape) for name, x in pairs if x}

    def _infer(self, node: onnx.NodeProto, op: OnnxNode, constant: bool) -> list[GraphTensor]:
        data = {
            name: numpy_helper.from_array(x.value)
            for name, x in zip(node.input, op.inputs)
            if x and x.value is not None and x.size <= 4 * _KEPT_FLOATS
        }
        # GreaterOrEqual and LessOrEqual may lack a rule for their shape, which is that of Greater and Less.
        schema = onnx.defs.get_schema(node.op_type.removesuffix("OrEqual"), op.opset)
        if schema.has_type_and_shape_inference_function:
            found = onnx.shape_inference.infer_node_outputs(schema, node, self._types(node, op), data)
        elif onnx_rewrites.function_body(node, op.opset, self._types(node, op)):
            found = {node.output[0]: self._types(node, op)[node.input[0]]}
        else:
            raise RefusedVariant(f"of opset {op.opset}")
        if not all(kind.HasField("tensor_type") for kind in found.values()):
            raise RefusedVariant("whose result is not a tensor")
        kinds = {name: found[name].tensor_type for name in node.output if name and name in found}
        shapes = {name: _known_shape(kind) for name, kind in kinds.items()}
        if node.output[0] in kinds and (shape := own_shape(op)):
            shapes[node.output[0]] = shape
        if None in shapes.values():
            bounds = self._folded_shapes(node, op) if constant else onnx_fallback.largest_shapes(op)
            shapes |= {name: shape for name, shape in zip(node.output, bounds) if name in shapes}
        if shapes.get(next(filter(None, node.output))) is None:
            raise _OpenShape("with a shape that depends on the data")
        return [
            self._declare(y, kinds[y].elem_type, shape, constant) for y, shape in shapes.items() if shape is not None
        ]

    def _values(self, node: onnx.NodeProto, op: OnnxNode) -> dict[str, np.ndarray]:
        """Return a constant node's results, or none if an input's values are not held."""
        values = {x.name: x.value for x in op.given if x.value is not None}
        if node.op_type in ("Shape", "Size"):
            values = {op.x.name: np.broadcast_to(0, op.x.shape)}
        elif node.op_type == "CastLike":
            values.setdefault(op.given[1].name, np.zeros((), self._numpy_type(op.given[1])))
        return evaluate(node, op.opset, values) if all(x.name in values for x in op.given) else {}

    def _folded_shapes(self, node: onnx.NodeProto, op: OnnxNode) -> list[Shape]:
        return [value.shape for value in self._values(node, op).values()]

    def _fold(self, node: onnx.NodeProto, op: OnnxNode) -> None:
        results = self._values(node, op) if all(map(self._needs_value, op.outputs)) else {}
        dequantises = op.op_type == "DequantizeLinear" and op.x.dtype in ("int8", "uint8")
        for tensor in op.outputs:
            tensor.value = results.get(tensor.name)
            tensor.integers = dequantises or any(x.integers and x.constant for x in op.given[:1])

    def _for_new_batch(
        self, node: onnx.NodeProto, inputs: list[GraphTensor | None], attributes: Mapping[str, OnnxAttribute]
    ) -> list[GraphTensor | None]:
        """Rewrite the constants that have the exported batch in them."""
        assert self.exported
        before = self.exported.tensors
        x = next((x for x in inputs if x and not x.constant), None)
        if x is None:
            return inputs
        old, wanted = before[x.name].shape, list(before[node.output[0]].shape)
        axis = next((axis for axis, size in enumerate(old) if size != x.shape[axis]), None)
        if axis is None:
            return inputs
        if node.op_type == "Concat" and attributes["axis"] not in (axis, axis - len(old)):
            return [_repeated(part, axis, x.shape[axis]) if part and part.constant else part for part in inputs]
        if node.op_type in ("LSTM", "GRU", "RNN") and axis == 1:
            states = (_repeated(y, 1, x.shape[1]) if y and y.constant else y for y in inputs[5:7])
            return [*inputs[:5], *states, *inputs[7:]]
        if node.op_type in ("Gather", "GatherND") and axis == 0 and inputs[1] and inputs[1].constant:
            return [x, _indices_for_new_batch(node.op_type, attributes, inputs[1], old, x.shape[0])]
        if node.op_type == "Expand" and len(wanted) == len(old):
            wanted[axis] = x.shape[axis] if wanted[axis] == old[axis] else wanted[axis]
        elif node.op_type == "Reshape" and len(inputs) == 2:
            # The batch stays behind as many elements as it was.
            ahead = [math.prod(wanted[:place]) for place in range(len(wanted))]
            place = ahead.index(max(count for count in ahead if count <= math.prod(old[:axis]))) if wanted else 0
            wanted[place : place + 1] = [math.prod(wanted[place : place + 1]) * x.shape[axis] // old[axis]]
        elif node.op_type == "Resize" and len(inputs) == 4 and inputs[3]:
            wanted[axis] = x.shape[axis]
            wanted = [wanted[int(place)] for place in np.ravel(attributes.get("axes", range(len(wanted))))]
        else:
            return inputs
        return [*inputs[:-1], GraphTensor(node.input[-1], (len(wanted),), "int32", True, np.array(wanted, np.int64))]


def _is_constant(op: OnnxNode) -> bool:
    read = [] if op.op_type in ("Shape", "Size") else op.given[:1] if op.op_type == "CastLike" else op.given
    return all(x.constant for x in read) and op.op_type not in onnx_fallback.RANDOM


def _read_by_bodies(node: onnx.NodeProto) -> list[str]:
    inner = [one for attribute in node.attribute for one in attribute.g.node]
    return [name for one in inner for name in (*one.input, *_read_by_bodies(one))]


def _repeated(constant: GraphTensor, axis: int, size: int) -> GraphTensor:
    shape = (*constant.shape[:axis], size, *constant.shape[axis + 1 :])
    value = None if constant.value is None else np.take(constant.value, np.arange(size), axis, mode="wrap")
    return GraphTensor(constant.name, shape, constant.dtype, True, value)


def _indices_for_new_batch(
    op_type: str, attributes: Mapping[str, OnnxAttribute], indices: GraphTensor, old: Shape, rows: int
) -> GraphTensor:
    """The table has grown from the shape `old` to so many rows. Each further sample reads its own, as of a mask."""
    is_nd = op_type == "GatherND"
    if len(indices.shape) <= is_nd or attributes.get("axis", 0) not in (0, -len(old)):
        return indices
    grown = _repeated(indices, 0, max(1, indices.shape[0] * rows // old[0]))
    if grown.value is not None and not attributes.get("batch_dims"):
        places = (grown.value[..., 0] if is_nd else grown.value).T
        places[...] = (places % old[0] + np.arange(grown.shape[0]) // indices.shape[0] * old[0]) % rows
    return grown
