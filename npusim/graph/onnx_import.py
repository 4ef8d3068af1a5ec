"""Reads an ONNX file into a graph: settles the shapes, folds the constants and converts each operator."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from npusim.errors import InputError
from npusim.graph.ir import Graph, GraphTensor, Node, Shape
from npusim.graph.onnx_geometry import own_shape
from npusim.graph.onnx_node import OnnxAttribute, OnnxNode, UnsupportedVariant, attributes_of
from npusim.graph.onnx_operators import Converter, convert, find_converter
from npusim.graph.onnx_reference import evaluate

MAX_FILE_BYTES = 2**31  # protobuf's own limit; larger models keep their weights in other files
MAX_NODES = 100_000
MAX_ELEMENTS = 2**48
# A model that is only timed needs the values of scalars, shapes and indices, and of no weights.
_KEPT_FLOATS, _KEPT_INTEGERS = 16, 2**20
_OWN_DOMAINS = ("", "ai.onnx")
_COMPUTED_TYPES = {
    TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE,
    TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64,
    TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64,
}  # fmt: skip
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def read_model(path: Path, weights: bool) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: the file is larger than ONNX's limit of 2 GiB")
        model = onnx.load(path, format="protobuf", load_external_data=weights)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path}: not an ONNX model, or a damaged one; is it a Git LFS pointer?") from None
    except onnx.checker.ValidationError as error:
        raise InputError(f"{path}: cannot read the weights: {error}") from None
    if not model.graph.output:
        raise InputError(f"{path}: not an ONNX model, or one without outputs")
    return model


class OnnxModel:
    """An ONNX model, from which graphs of any batch are made."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise InputError(
                f"a model is a file, an onnx.ModelProto or a configuration's dict, not {type(model).__name__}"
            )
        self.proto = onnx.inliner.inline_local_functions(model) if model.functions else model
        graph = self.proto.graph
        if len(graph.node) > MAX_NODES:
            raise InputError(f"the graph has {len(graph.node):,} operators, more than the limit of {MAX_NODES:,}")
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in _OWN_DOMAINS), default=1)
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in weights]
        self.symbols = tuple(dict.fromkeys(d.dim_param for x in self.inputs for d in _dims(x) if d.dim_param))

    def input_shapes(self, given: Mapping[str, object], batch: int | None) -> dict[str, Shape]:
        """`given` has sizes by their symbols, and whole shapes by the inputs' names. A first axis is the batch."""
        shapes, open_sizes = {}, []
        for value in self.inputs:
            if not value.type.HasField("tensor_type"):
                raise InputError(f"the input '{value.name}' is not a tensor")
            if value.name in given:
                shapes[value.name] = _sizes(value.name, given[value.name])
                continue
            if not value.type.tensor_type.HasField("shape"):
                open_sizes.append(f"{value.name}=SHAPE")
            shape: list[int] = []
            for axis, dim in enumerate(_dims(value)):
                if dim.dim_param in given:
                    shape += _sizes(dim.dim_param, [given[dim.dim_param]])
                elif dim.dim_value > 0:
                    shape.append(dim.dim_value)
                elif dim.HasField("dim_value") and dim.dim_value == 0 and not (axis == 0 and batch):
                    raise InputError(f"the input '{value.name}' is empty; give its shape with --set {value.name}=SHAPE")
                elif axis == 0 or "batch" in dim.dim_param.lower():
                    shape.append(batch or 1)
                else:
                    open_sizes.append(f"{dim.dim_param}=N" if dim.dim_param else f"{value.name}=SHAPE")
            shapes[value.name] = tuple(shape)
        if open_sizes:
            options = " ".join(f"--set {size}" for size in dict.fromkeys(open_sizes))
            raise InputError(f"the graph leaves sizes of its inputs open; give them with {options}")
        return shapes

    def rebatched(self, shapes: Mapping[str, Shape], batch: int | None) -> dict[str, Shape]:
        """Return the shapes with the batch changed, in a graph that was exported with a fixed one."""
        exported = next((shape[0] for shape in shapes.values() if shape), 1)
        if batch is None or any(not dim.dim_value > 0 for x in self.inputs for dim in _dims(x)[:1]):
            return dict(shapes)
        return {name: (batch, *shape[1:]) if shape[:1] == (exported,) else shape for name, shape in shapes.items()}

    def graph(self, shapes: Mapping[str, Shape], batch: int | None, float_type: str, weights: bool = False) -> Graph:
        rebatched = self.rebatched(shapes, batch)
        exported = _Importer(self, float_type, weights and rebatched == shapes)
        graph = exported.run(shapes)
        return graph if rebatched == shapes else _Importer(self, float_type, weights, exported).run(rebatched)


def _dims(value: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return value.type.tensor_type.shape.dim


def _known_shape(kind: onnx.TypeProto.Tensor) -> Shape | None:
    known = kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim)
    return tuple(dim.dim_value for dim in kind.shape.dim) if known else None


def _sizes(name: str, given: object) -> Shape:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(size, int | np.integer) and not isinstance(size, bool) and size > 0 for size in sizes):
        raise InputError(f"{name}={'x'.join(map(str, sizes))}: sizes must be whole numbers, from 1 up")
    return tuple(map(int, sizes))


def _op_type(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in _OWN_DOMAINS else f"{node.domain}.{node.op_type}")


def _check_type(name: str, element_type: int) -> None:
    if element_type not in _COMPUTED_TYPES:
        raise InputError(f"'{name}' is of {TensorProto.DataType.Name(element_type)}, which npusim does not compute in")


class _Importer:
    """One pass over the nodes. `exported` is the pass at the batch that the graph's constants were written for."""

    def __init__(self, source: OnnxModel, float_type: str, weights: bool, exported: "_Importer | None" = None) -> None:
        self.source, self.float_type, self.weights, self.exported = source, float_type, weights, exported
        self.tensors: dict[str, GraphTensor] = {}
        self.element_types: dict[str, int] = {}
        self.nodes: list[Node] = []
        self.unsupported: Counter[str] = Counter()
        graph = source.proto.graph
        self._needed = {*(x for node in graph.node for x in node.input if x), *(value.name for value in graph.output)}

    def run(self, shapes: Mapping[str, Shape]) -> Graph:
        proto = self.source.proto.graph
        inputs = [self._declare(x.name, x.type.tensor_type.elem_type, shapes[x.name]) for x in self.source.inputs]
        for initializer in proto.initializer:
            self._store(initializer.name, initializer)
        self._visit_all(proto.node, {tensor.name for tensor in inputs})
        if self.unsupported:
            listed = ", ".join(f"{op_type} ({count})" for op_type, count in sorted(self.unsupported.items()))
            raise InputError(f"the graph has operators that npusim lacks: {listed}")
        for name in (value.name for value in proto.output if value.name not in self.tensors):
            raise InputError(f"no operator writes the output '{name}'")
        graph = Graph(self.nodes, inputs, [self.tensors[value.name] for value in proto.output])
        graph.prune()
        return graph

    def _visit_all(self, nodes: Sequence[onnx.NodeProto], varying: set[str]) -> None:
        """`varying` names the tensors that depend on the inputs' values. All others are folded."""
        for node in nodes:
            has_body = any(attribute.HasField("g") for attribute in node.attribute)
            reads_values = _op_type(node) not in ("Shape", "Size") and not varying.isdisjoint(node.input)
            varies = has_body or reads_values or node.op_type in _RANDOM
            varying.update(node.output if varies else ())
            converter = find_converter(node.op_type) if varies else None
            if node.domain not in _OWN_DOMAINS or (varies and not converter):
                self.unsupported[_op_type(node)] += 1
            elif all(name in self.tensors for name in node.input if name):
                self._visit(node, converter)
            elif not self.unsupported:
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

    def _visit(self, node: onnx.NodeProto, converter: Converter | None) -> None:
        """Without a converter, the node is a constant."""
        if not any(node.output[:1]):
            raise InputError(f"the operator '{node.name or node.op_type}' has no output")
        name, attributes = node.name or node.output[0], attributes_of(node)
        inputs = [self.tensors[x] if x else None for x in node.input]
        if node.op_type == "Constant" and isinstance(stored := attributes.get("value"), TensorProto):
            return self._store(node.output[0], stored)
        if self.exported and converter:
            inputs = self._for_new_batch(node, inputs, attributes)
        op = OnnxNode(name, node.op_type, self.source.opset, inputs, [], attributes, self.nodes)
        try:
            op.outputs = self._infer(node, op, not converter)
            if converter:
                self._convert(node, op, converter)
            elif all(map(self._needs_value, op.outputs)):
                self._fold(node, op)
        except UnsupportedVariant as detail:
            self.unsupported[f"{node.op_type} {detail}"] += 1
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
            shapes = ", ".join(str(x.shape) for x in inputs if x)
            raise InputError(f"the operator '{name}' ({node.op_type}) cannot take {shapes}: {error}") from None

    def _convert(self, node: onnx.NodeProto, op: OnnxNode, converter: Converter) -> None:
        if any(not y.size for y in op.outputs if y is op.y or y.name in self._needed):
            raise UnsupportedVariant("with an empty result")
        # Only Split gives more than one result. Others' are indices, masks and statistics for training.
        if node.op_type != "Split" and not self._needed.isdisjoint(node.output[1:]):
            raise UnsupportedVariant("with its further outputs")
        for name in filter(None, node.input):
            _check_type(name, self.element_types[name])
        convert(op, converter)

    def _infer(self, node: onnx.NodeProto, op: OnnxNode, constant: bool) -> list[GraphTensor]:
        given = {name: tensor for name, tensor in zip(node.input, op.inputs) if tensor}
        types = {name: helper.make_tensor_type_proto(self.element_types[name], x.shape) for name, x in given.items()}
        data = {
            name: numpy_helper.from_array(x.value)
            for name, x in given.items()
            if x.value is not None and x.size <= 4 * _KEPT_FLOATS
        }
        # GreaterOrEqual and LessOrEqual may lack a rule for their shape, which is that of Greater and Less.
        schema = onnx.defs.get_schema(node.op_type.removesuffix("OrEqual"), op.opset)
        if not schema.has_type_and_shape_inference_function:
            raise UnsupportedVariant(f"of opset {op.opset}")
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        kinds = {name: found[name].tensor_type for name in node.output if name in found}
        shapes = {name: _known_shape(kind) for name, kind in kinds.items()}
        if node.output[0] in kinds and (shape := own_shape(op)):
            shapes[node.output[0]] = shape
        if shapes.get(node.output[0]) is None:
            raise UnsupportedVariant("with a shape that depends on the data")
        return [
            self._declare(y, kinds[y].elem_type, shape, constant) for y, shape in shapes.items() if shape is not None
        ]

    def _fold(self, node: onnx.NodeProto, op: OnnxNode) -> None:
        values = {x.name: x.value for x in op.given if x.value is not None}
        if node.op_type in ("Shape", "Size"):
            values = {op.x.name: np.broadcast_to(0, op.x.shape)}
        if all(x.name in values for x in op.given):
            results = evaluate(node, self.source.opset, values)
            for tensor in op.outputs:
                tensor.value = results.get(tensor.name)

    def _for_new_batch(
        self, node: onnx.NodeProto, inputs: list[GraphTensor | None], attributes: Mapping[str, OnnxAttribute]
    ) -> list[GraphTensor | None]:
        """Rewrite the constants that have the exported batch in them."""
        assert self.exported
        before = self.exported.tensors
        x = next(x for x in inputs if x and not x.constant)
        old, wanted = before[x.name].shape, list(before[node.output[0]].shape)
        axis = next((axis for axis, size in enumerate(old) if size != x.shape[axis]), None)
        if axis is None:
            return inputs
        if node.op_type == "Concat" and attributes["axis"] not in (axis, axis - len(old)):
            return [_repeated(part, axis, x.shape[axis]) if part and part.constant else part for part in inputs]
        if node.op_type == "Reshape" and len(inputs) == 2:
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


def _repeated(constant: GraphTensor, axis: int, size: int) -> GraphTensor:
    shape = (*constant.shape[:axis], size, *constant.shape[axis + 1 :])
    value = None if constant.value is None else np.take(constant.value, np.arange(size), axis, mode="wrap")
    return GraphTensor(constant.name, shape, constant.dtype, True, value)
