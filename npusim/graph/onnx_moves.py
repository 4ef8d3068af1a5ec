"""Converters of the ONNX operators that move data."""

import functools
import math
from typing import Literal

import numpy as np

from npusim.graph import onnx_geometry as geometry
from npusim.graph.ir import GraphTensor, derive, numbered
from npusim.graph.onnx_node import Converter, OnnxNode, RefusedVariant, UnsupportedVariant
from npusim.isa.op import dense_strides

_LONGEST_RESIZE = 2**24
_COPYING_PADS: dict[str, Literal["edge", "reflect", "wrap"]] = {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}


def reshape(op: OnnxNode) -> None:
    if op.y.size != op.x.size:
        raise RefusedVariant(f"from {op.x.shape} to {op.y.shape}")
    op.emit("view", {"x": op.x})


def _transpose(op: OnnxNode) -> None:
    op.emit("view", {"x": op.transposed(op.x, op.integers("perm", range(len(op.x.shape))[::-1]))})


def _depth_to_space(op: OnnxNode) -> None:
    block, (batch, _, height, width), channels = op.integer("blocksize"), op.x.shape, op.y.shape[1]
    image, plane, row, _ = dense_strides(op.x.shape)
    channel, place = (plane, channels * plane) if op.text("mode", "DCR") == "DCR" else (block * block * plane, plane)
    shape = (batch, channels, height, block, width, block)
    op.strided(op.x, op.y, shape, (image, channel, row, block * place, 1, place))


def _space_to_depth(op: OnnxNode) -> None:
    block, (image, plane, row, _) = op.integer("blocksize"), dense_strides(op.x.shape)
    shape = (op.x.shape[0], block, block, op.x.shape[1], *op.y.shape[2:])
    op.strided(op.x, op.y, shape, (image, row, 1, plane, block * row, block))


def _concat(op: OnnxNode) -> None:
    op.emit("concat", numbered([x for x in op.given if x.size]), axis=op.integer("axis") % len(op.y.shape))


def _slice(op: OnnxNode) -> None:
    starts, strides, offset = op.integers("starts", place=1), list(dense_strides(op.x.shape)), 0
    axes, steps = op.integers("axes", range(len(starts)), 3), op.integers("steps", [1] * len(starts), 4)
    if min(steps, default=1) < 1:
        x = op.x
        for start, axis, step in zip(starts, axes, steps):
            first = min(max(start + x.shape[axis] * (start < 0), 0), x.shape[axis] - 1)
            x = _take(op, x, first + step * np.arange(op.y.shape[axis]), axis % len(x.shape))
        op.emit("view", {"x": x})
        return
    for start, axis, step in zip(starts, axes, steps):
        offset += range(op.x.shape[axis])[start:].start * strides[axis]
        strides[axis] *= min(step, op.x.shape[axis])
    if op.y.shape == op.x.shape:
        reshape(op)
    else:
        op.strided(op.x, op.y, op.y.shape, strides, offset)


def _split(op: OnnxNode) -> None:
    axis, strides, start = op.integer("axis"), dense_strides(op.x.shape), 0
    for y in op.outputs:
        op.strided(op.x, y, y.shape, strides, start * strides[axis])
        start += y.shape[axis]


def _gather(op: OnnxNode) -> None:
    indices, axis, strides = op.given[1], op.integer("axis") % len(op.x.shape), list(dense_strides(op.x.shape))
    if indices.value is not None and ((indices.value < -op.x.shape[axis]) | (indices.value >= op.x.shape[axis])).any():
        raise RefusedVariant("with an index outside its axis")
    if indices.value is not None and not indices.shape:
        op.strided(
            op.x,
            op.y,
            op.y.shape,
            strides[:axis] + strides[axis + 1 :],
            int(indices.value) % op.x.shape[axis] * strides[axis],
        )
    else:
        op.emit("gather", {"x": op.x, "indices": indices}, axis=axis)


def _gather_nd(op: OnnxNode) -> None:
    """The indexed axes count as one, so that a gather takes whole rows."""
    x, indices = op.given
    leading, depth = op.integer("batch_dims"), indices.shape[-1]
    sizes, shape = np.array(x.shape[leading : leading + depth]), indices.shape[:-1]
    rows, batches = math.prod(x.shape[: leading + depth]), math.prod(x.shape[:leading])
    strides = np.array(dense_strides(sizes.tolist()))
    starts = (np.arange(batches) * sizes.prod()).reshape(shape[:leading] + (1,) * (len(shape) - leading))
    if indices.value is not None and ((indices.value < -sizes) | (indices.value >= sizes)).any():
        raise RefusedVariant("with an index outside its axis")
    if indices.constant:
        places = derive(indices.name, shape, "int32", lambda value: (value % sizes) @ strides + starts, indices)
    else:
        for function, numbers in (("mod", sizes), ("mul", strides)):
            indices = op.vector(
                function, [indices, op.constant(numbers, "int32")], op.temporary(indices.shape, "int32")
            )
        places = op.vector("reduce_sum", [indices], op.temporary(shape, "int32"), axis=-1)
        if leading:
            places = op.vector("add", [places, op.constant(starts, "int32")], op.temporary(shape, "int32"))
    op.emit("gather", {"x": op.view(x, (rows, *x.shape[leading + depth :])), "indices": places}, axis=0)


def _repeat(inner: bool, op: OnnxNode) -> None:
    """Along each axis, repeat every element if `inner`, and else the whole axis."""
    sizes = (1,) * (len(op.y.shape) - len(op.x.shape)) + op.x.shape
    axes = []
    for size, stride, wanted in zip(sizes, dense_strides(sizes), op.y.shape):
        axes += [(size, stride), (wanted // size, 0)][:: 1 if inner else -1]
    if op.y.size == op.x.size:
        reshape(op)
    else:
        op.strided(op.x, op.y, [n for n, _ in axes], [step for _, step in axes])


def _resize(op: OnnxNode) -> None:
    if op.text("mode", "nearest") != "nearest":
        _interpolate(op)
        return
    if max(op.y.shape) > _LONGEST_RESIZE:
        raise UnsupportedVariant(f"to an axis longer than {_LONGEST_RESIZE:,}")
    sources = geometry.nearest_sources(op)
    repeats = [np.array_equal(s, np.arange(n).repeat(len(s) // n)) for s, n in zip(sources, op.x.shape)]
    if all(repeats):
        _repeat(True, op)
        return
    x = op.x
    for axis, places in enumerate(sources):
        if not np.array_equal(places, np.arange(x.shape[axis])):
            x = _take(op, x, places, axis)
    op.emit("view", {"x": x})


def _interpolate(op: OnnxNode) -> None:
    """Each axis is a product with a constant matrix, which the cube does quicker than the vector unit could gather."""
    if "float" not in op.x.dtype:
        raise UnsupportedVariant("of integers")
    x = op.x
    for axis, matrix in enumerate(geometry.interpolation_matrices(op)):
        if matrix is None:
            continue
        shape, inner = (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :]), math.prod(x.shape[axis + 1 :])
        outer = x.size // inner // x.shape[axis]
        if inner == 1:
            inputs, y = {"a": op.view(x, (outer, x.shape[axis])), "b": op.constant(matrix.T)}, (outer, len(matrix))
            x = op.view(op.emit("matmul", inputs, op.temporary(y)), shape)
        else:
            inputs = {"a": op.constant(matrix), "b": op.view(x, (outer, x.shape[axis], inner))}
            x = op.view(op.emit("matmul", inputs, op.temporary((outer, len(matrix), inner))), shape)
    op.emit("view", {"x": x})


def _take(op: OnnxNode, x: GraphTensor, places: np.ndarray, axis: int) -> GraphTensor:
    """Gathering single elements is slow, so the last axis of an image changes places with the channels meanwhile."""
    if axis == len(x.shape) - 1 > 1:
        perm = (0, axis, *range(2, axis), 1)
        return op.transposed(_take(op, op.transposed(x, perm), places, 1), perm)
    indices = op.constant(places, "int32")
    y = op.temporary((*x.shape[:axis], len(places), *x.shape[axis + 1 :]))
    return op.emit("gather", {"x": x, "indices": indices}, y, axis=axis)


def _pad(op: OnnxNode) -> None:
    pads, x, mode = op.integers("pads", place=1), op.x, op.text("mode", "constant")
    if mode not in ("constant", *_COPYING_PADS):
        raise RefusedVariant(f"with mode={mode}")
    if min(pads, default=0) < 0:
        raise UnsupportedVariant("with negative pads")
    axes, fill = op.integers("axes", range(len(x.shape)), 3), op.number("value", 0, 2)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        axis %= len(x.shape)
        first, last, whole = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after, op.y.shape[axis]))
        borders = [GraphTensor(op.name, shape, x.dtype, True, np.broadcast_to(fill, shape)) for shape in (first, last)]
        if (before or after) and mode != "constant":
            x = _take(op, x, np.pad(np.arange(x.shape[axis]), (before, after), _COPYING_PADS[mode]), axis)
        elif before or after:
            parts = [part for part in (borders[0], x, borders[1]) if part.size]
            x = op.emit("concat", numbered(parts), op.temporary(whole), axis=axis)
    op.emit("view", {"x": x})


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), reshape),
    **dict.fromkeys(("Expand", "Tile"), functools.partial(_repeat, False)),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Transpose": _transpose,
}
