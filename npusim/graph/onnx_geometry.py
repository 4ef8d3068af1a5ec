"""Which inputs each output of a window or of a resize reads, as ONNX's specification has it.

The shapes come from here too: the onnx package's own differ between opsets and releases.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npusim.graph.ir import Shape
from npusim.graph.onnx_node import OnnxNode, RefusedVariant, UnsupportedVariant
from npusim.isa.op import ceil_div
from npusim.ops.conv.windows import WindowAxis

_MOST_WEIGHTS = 2**24
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def own_shape(op: OnnxNode) -> Shape | None:
    """Return the shape of the first output, for the operators whose shapes the onnx package may get wrong."""
    if op.op_type in ("Conv", "ConvInteger", "AveragePool", "MaxPool"):
        channels = op.given[1].shape[0] if "Conv" in op.op_type else op.x.shape[1]
        return op.x.shape[0], channels, *(window_count(op, axis) for axis in window_axes(op))
    if op.op_type in ("Resize", "Upsample") and op.text("coordinate_transformation_mode") != "tf_crop_and_resize":
        return tuple(length for length, _ in _resized_axes(op))
    if op.op_type == "Slice" and op.opset < 10:
        shape, starts = list(op.x.shape), op.integers("starts")
        for axis, start, end in zip(_axes(op, len(starts)), starts, op.integers("ends")):
            shape[axis] = len(range(shape[axis])[start:end])
        return tuple(shape)
    return None


def _axes(op: OnnxNode, usual_count: int) -> list[int]:
    rank, axes = len(op.x.shape), op.integers("axes", range(usual_count))
    if not all(-rank <= axis < rank for axis in axes):
        raise RefusedVariant("with an axis that its input lacks")
    return [axis % rank for axis in axes]


def window_axes(op: OnnxNode) -> list[WindowAxis]:
    sizes, auto_pad = op.x.shape[2:], op.text("auto_pad") or "NOTSET"
    weights = op.given[1].shape[2:] if "Conv" in op.op_type else ()
    kernel, pads = op.integers("kernel_shape", weights), op.integers("pads", [0] * 2 * len(sizes))
    strides, dilations = (op.integers(name, [1] * len(sizes)) for name in ("strides", "dilations"))
    if not sizes or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {len(sizes)}:
        raise RefusedVariant("whose window and input differ in their dimensions")
    if weights and kernel != weights:
        raise RefusedVariant("whose kernel_shape is not that of its weights")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise RefusedVariant("with negative pads, or a window or a stride below 1")
    axes = list(map(WindowAxis, sizes, kernel, strides, dilations, pads, pads[len(sizes) :]))
    if auto_pad == "NOTSET":
        return axes
    if any(pads) or auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise RefusedVariant(f"with auto_pad={auto_pad}" + " and pads" * any(pads))
    return axes if auto_pad == "VALID" else [_padded_to_same(axis, auto_pad == "SAME_UPPER") for axis in axes]


def _padded_to_same(axis: WindowAxis, more_after: bool) -> WindowAxis:
    total = max(0, axis.span(ceil_div(axis.size, axis.stride)) - axis.size)
    before = total // 2 if more_after else total - total // 2
    return axis._replace(before=before, after=total - before)


def window_count(op: OnnxNode, axis: WindowAxis) -> int:
    """`ceil_mode` adds a window that ends past the padding, unless it would also start past the input."""
    left_over = (axis.before + axis.size + axis.after - axis.window) % axis.stride
    adds_one = op.integer("ceil_mode") and left_over and axis.outputs * axis.stride < axis.before + axis.size
    if adds_one and op.text("auto_pad") == "VALID":  # the specification then leaves it out, and runtimes do not
        raise RefusedVariant("with both ceil_mode and auto_pad=VALID")
    return max(0, axis.outputs + bool(adds_one))


def nearest_sources(op: OnnxNode) -> list[np.ndarray]:
    """Return, for each axis of a resize, the place in the input that each place in the output copies."""
    sources = []
    for size, (length, scale) in zip(op.x.shape, _resized_axes(op)):
        if op.op_type == "Upsample" or op.opset < 11:
            transformation, rounding = "asymmetric", "ceil" if scale[0] < scale[1] else "floor"
        else:
            transformation = op.text("coordinate_transformation_mode", "half_pixel")
            rounding = op.text("nearest_mode", "round_prefer_floor")
        if rounding not in _ROUNDINGS:
            raise RefusedVariant(f"with nearest_mode={rounding}")
        places = np.arange(size) if scale[0] == scale[1] else _coordinates(transformation, size, length, scale)
        sources.append(_ROUNDINGS[rounding](places).clip(0, size - 1).astype(np.int64))
    return sources


def interpolation_matrices(op: OnnxNode) -> list[np.ndarray | None]:
    """Return, for each axis of a resize that changes, the weight of each input in each output."""
    mode, early = op.text("mode"), op.op_type == "Upsample" or op.opset < 11
    transformation = "asymmetric" if early else op.text("coordinate_transformation_mode", "half_pixel")
    if mode not in ("linear", "bilinear", "cubic"):
        raise RefusedVariant(f"with mode={mode}")
    matrices: list[np.ndarray | None] = []
    for size, (length, scale) in zip(op.x.shape, _resized_axes(op)):
        if scale[0] == scale[1]:
            matrices.append(None)
            continue
        if size * length > _MOST_WEIGHTS:
            raise UnsupportedVariant(f"from {size:,} to {length:,} places")
        places = _coordinates(transformation, size, length, scale)[:, None]
        squeeze = min(1, scale[0] / scale[1]) if op.integer("antialias") else 1
        reach = math.ceil((2 if mode == "cubic" else 1) / squeeze)
        taps = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)
        distances = abs(taps - places) * squeeze
        weights = _cubic(distances, op.number("cubic_coeff_a", -0.75)) if mode == "cubic" else (1 - distances).clip(0)
        if op.integer("exclude_outside"):
            weights *= (taps >= 0) & (taps < size)
        matrix = np.zeros((length, size), np.float32)
        np.add.at(matrix, (np.arange(length)[:, None], taps.clip(0, size - 1)), weights / weights.sum(1, keepdims=True))
        matrices.append(matrix)
    return matrices


def _cubic(distances: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), np.polyval([a, -5 * a, 8 * a, -4 * a], distances)
    return np.where(distances <= 1, near, far * (distances < 2))


def transposed_pads(op: OnnxNode, windows: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Return how much a ConvTranspose cuts off the start of each axis."""
    rank, auto_pad = len(strides), op.text("auto_pad") or "NOTSET"
    extras, pads = op.integers("output_padding", [0] * rank), op.integers("pads", [0] * 2 * rank)
    if not op.integers("output_shape") and auto_pad in ("NOTSET", "VALID"):
        return list(pads[:rank])
    whole = [(size - 1) * s + w + e for size, s, w, e in zip(op.x.shape[2:], strides, windows, extras)]
    totals = [max(0, size - kept) for size, kept in zip(whole, op.y.shape[2:])]
    return [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]


def _resized_axes(op: OnnxNode) -> list[tuple[int, tuple[float, float]]]:
    """Return each axis's new length, and its scale as a fraction, which keeps the ties between two inputs exact."""
    shape, early = op.x.shape, op.op_type == "Upsample" or op.opset < 11
    if op.text("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnsupportedVariant("with tf_crop_and_resize")
    axes = _axes(op, len(shape))
    sizes, scales = op.integers("sizes", place=3), op.numbers("scales", 1 if early else 2) or []
    if len(sizes or scales) != len(axes) or not all(0 < value < math.inf for value in sizes or scales):
        raise RefusedVariant("without a positive scale or size for each axis")
    resized = [(size, (1.0, 1.0)) for size in shape]
    if sizes:
        for axis, (new, old) in zip(axes, _with_aspect_policy(op, [(n, shape[a]) for n, a in zip(sizes, axes)])):
            resized[axis] = math.floor(shape[axis] * new / old + 0.5), (new, old)
    else:
        for axis, scale in zip(axes, scales):
            resized[axis] = math.floor(np.float32(shape[axis]) * np.float32(scale)), (scale, 1)
    return resized


def _with_aspect_policy(op: OnnxNode, scales: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
    policy = op.text("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return scales
    if policy not in ("not_larger", "not_smaller"):
        raise RefusedVariant(f"with keep_aspect_ratio_policy={policy}")
    in_order = sorted(scales, key=lambda scale: scale[0] / scale[1])
    return [in_order[0 if policy == "not_larger" else -1]] * len(scales)


def _coordinates(transformation: str, size: int, length: int, scale: tuple[float, float]) -> np.ndarray:
    places, (new, old) = np.arange(length, dtype=np.float64), scale
    centres, exact_length = (places + 0.5) * old / new, size * new / old
    match transformation:
        case "asymmetric":
            return places * old / new
        case "half_pixel":
            return centres - 0.5
        case "pytorch_half_pixel":
            return (centres - 0.5) * (length > 1)
        case "half_pixel_symmetric":
            return centres - 0.5 + size / 2 * (1 - length / exact_length)
        case "tf_half_pixel_for_nn":
            return centres
        case "align_corners" if math.isclose(length, exact_length, rel_tol=1e-6):
            return places * (size - 1) / max(length - 1, 1)
        case "align_corners":  # runtimes disagree on where the far corner then is
            raise RefusedVariant("with align_corners and a scale that gives no whole size")
    raise RefusedVariant(f"with coordinate_transformation_mode={transformation}")
