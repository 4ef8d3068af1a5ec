"""Reads an ONNX file, and settles the shapes of its inputs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from npusim.errors import InputError
from npusim.graph.ir import Graph, Shape
from npusim.graph.onnx_importer import OWN_DOMAINS, Importer
from npusim.graph.onnx_lengths import LengthGuess
from npusim.graph.onnx_rewrites import with_q_and_dq, without_sequences

MAX_FILE_BYTES = 2**31  # protobuf's own limit; larger models keep their weights in other files
MAX_NODES = 100_000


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
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in OWN_DOMAINS), default=1)
        self.nodes = with_q_and_dq(without_sequences(graph))
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in weights]
        self.symbols = tuple(dict.fromkeys(d.dim_param for x in self.inputs for d in _dims(x) if d.dim_param))

    @property
    def size_names(self) -> tuple[str, ...]:
        """The symbolic sizes and the inputs, which settings can give."""
        return *self.symbols, *(value.name for value in self.inputs)

    def input_shapes(self, given: Mapping[str, object], batch: int | None) -> dict[str, Shape]:
        """`given` has sizes by their symbols, and whole shapes by the inputs' names. A first axis is the batch."""
        shapes, open_sizes = {}, []
        for value in self.inputs:
            if not value.type.HasField("tensor_type"):
                raise InputError(f"the input '{value.name}' is not a tensor")
            if value.name in given:
                shapes[value.name] = _whole_shape(value, given[value.name])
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
        first = next((value for value in self.inputs if shapes[value.name]), None)
        if batch and first and (own := self.rebatched(shapes, batch)[first.name][0]) != batch:
            raise InputError(f"batch={batch}, but the first axis of the input '{first.name}' is {own}; give only one")
        return shapes

    def rebatched(self, shapes: Mapping[str, Shape], batch: int | None) -> dict[str, Shape]:
        """Return the shapes with the batch changed, in a graph that was exported with a fixed one."""
        exported = next((shape[0] for shape in shapes.values() if shape), 1)
        if batch is None or any(not dim.dim_value > 0 for x in self.inputs for dim in _dims(x)[:1]):
            return dict(shapes)
        return {name: (batch, *shape[1:]) if shape[:1] == (exported,) else shape for name, shape in shapes.items()}

    def graph(
        self, shapes: Mapping[str, Shape], batch: int | None, float_type: str, weights: bool = False,
        assumed_length: int | None = None,
    ) -> Graph:  # fmt: skip
        rebatched = self.rebatched(shapes, batch)
        importer = functools.partial(Importer, self.proto.graph, self.nodes, self.opset, float_type)
        first_pass = functools.partial(importer, weights and rebatched == shapes)
        exported, graph = self._import_as_exported(first_pass, shapes, assumed_length)
        if assumed_length and not exported.assumptions:
            raise InputError(f"assumed_length={assumed_length}, but the graph has no length that must be assumed")
        try:
            return graph if rebatched == shapes else importer(weights, exported.lengths.guess, exported).run(rebatched)
        except InputError as error:
            advice = f"The graph was exported for a batch of {graph.batch}; export it with a dynamic one"
            raise InputError(f"batch={batch}: {error}. {advice}") from None

    def _import_as_exported(
        self, importer_for: Callable[[LengthGuess], Importer], shapes: Mapping[str, Shape], assumed_length: int | None
    ) -> tuple[Importer, Graph]:
        """Take the first guess at the lengths in the data that the graph accepts."""
        axes = self._likely_lengths(shapes)
        if assumed_length:  # the inputs' own lengths may have to keep to their axes
            guesses = [LengthGuess(length, assumed_length) for length in (assumed_length, *axes)]
        else:
            guesses = [LengthGuess(length, length) for length in axes]
        messages: list[str] = []
        for importer in map(importer_for, guesses):
            try:
                graph = importer.run(shapes)
                if not messages or not assumed_length or assumed_length in importer.lengths.used:
                    return importer, graph
            except InputError as error:
                messages.append(str(error))
            if not importer.lengths.used:
                break
        advice = self._fixed_size_advice(shapes)
        if importer.lengths.used and (assumed_length or len(set(messages)) > 1):
            advice += f". A length in the data was taken to be {guesses[0].given}; give another with assumed_length"
        raise InputError(messages[0] + advice)

    def _likely_lengths(self, shapes: Mapping[str, Shape]) -> list[int]:
        """A length in the data is mostly that of a padded axis of an input: a dynamic one, or else a long one."""
        axes = [pair for x in self.inputs for pair in list(zip(_dims(x), shapes[x.name]))[1:]]
        in_order = sorted(axes, key=lambda pair: (pair[0].dim_value > 0, -pair[1]))
        batches = [shape[0] for shape in shapes.values() if shape]
        return list(dict.fromkeys([*(size for _, size in in_order), *batches, 1]))

    def _fixed_size_advice(self, shapes: Mapping[str, Shape]) -> str:
        for value in self.inputs:
            for axis, (dim, size) in enumerate(zip(_dims(value), shapes[value.name])):
                if 0 < dim.dim_value != size:
                    advice = "export it with that axis dynamic" if axis else "change it with batch"
                    return f". The graph was exported with {dim.dim_value} on axis {axis} of '{value.name}'; {advice}"
        return ""


def _dims(value: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return value.type.tensor_type.shape.dim


def _whole_shape(value: onnx.ValueInfoProto, given: object) -> Shape:
    shape, rank = _sizes(value.name, given), len(_dims(value))
    if rank and len(shape) != rank:
        raise InputError(f"{value.name}={'x'.join(map(str, shape))}: this input has {rank} axes, not {len(shape)}")
    return shape


def _sizes(name: str, given: object) -> Shape:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(size, int | np.integer) and not isinstance(size, bool) and size > 0 for size in sizes):
        raise InputError(f"{name}={'x'.join(map(str, sizes))}: sizes must be whole numbers, from 1 up")
    return tuple(map(int, sizes))
