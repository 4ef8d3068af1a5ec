"""How each kind of node is launched, with the operator library, on the current device."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from npusim.errors import InputError
from npusim.graph.ir import Call, Node, Shape, Slot
from npusim.ops import conv, layout, vector
from npusim.ops.conv.filters import Filter
from npusim.ops.matmul import Nz, matmul
from npusim.ops.matmul.fractal import fractal_matmul
from npusim.ops.vector import Expr, expr


def _quantize_planes(x: Expr, factor: float) -> Expr:
    """Turn NC1HWC0 with a C0 of 16 into int8 with one of 32."""
    batch, planes, height, width, c0 = x.shape
    halves = x.reshape(batch, planes // 2, 2, height * width, c0).split(2, 2)
    return expr.quantize(expr.concatenate(halves), factor).reshape(batch, planes // 2, height, width, 2 * c0)


def _add_rms_norm(x: Expr, residual: Expr, gamma: Expr) -> tuple[Expr, Expr]:
    normalised, _, total = expr.add_rms_norm(x, residual, gamma)
    return normalised, total


def _half_layer_norm(x: Expr, gamma: Expr, beta: Expr | None = None, *, epsilon: float) -> Expr:
    axes = range(-gamma.ndim, 0)
    centred = x - x.mean(axes, keepdims=True)
    scale = expr.rsqrt((centred * centred).astype("float32").mean(axes, keepdims=True) + epsilon)
    scaled = centred * scale.astype(x.dtype) * gamma
    return scaled if beta is None else scaled + beta


_FUNCTIONS: dict[str, Callable[..., Any]] = vector.EXPRESSIONS | {
    "affine": lambda x, scale, shift: x * scale + shift,
    "prelu": lambda x, slope: expr.relu(x) + expr.minimum(x, 0) * slope,
    "layer_norm": lambda *arguments, **keywords: expr.layer_norm(*arguments, **keywords)[0],
    "rms_norm": lambda *arguments, **keywords: expr.rms_norm(*arguments, **keywords)[0],
    "half_layer_norm": _half_layer_norm,
    "half_softmax": inspect.unwrap(expr.softmax),
    "add_rms_norm": _add_rms_norm,
    "weighted_sum": lambda x, weights: (x * weights).sum(1),
    "quantize_planes": _quantize_planes,
}


def _vector(calls: tuple[Call, ...], booleans: tuple[str, ...], **arrays: Any) -> Any:
    slots = [vector.tensor(array, "bool" if role in booleans else None) for role, array in arrays.items()]
    for call in calls:
        arguments = [slots[x.number] if isinstance(x, Slot) else x for x in call.arguments]
        result = _FUNCTIONS[call.function](*arguments, **dict(call.keywords))
        first, *others = result if isinstance(result, tuple) else [result]
        slots.append(first.astype(call.dtype))
    return vector.evaluate(slots[-1], *others, name=calls[0].function if len(calls) == 1 else "fused")


def _conv(x: Any, w: Any, filter_shape: Shape, groups: int, **rest: Any) -> Any:
    return conv.conv2d(x, Filter(w, filter_shape, groups, x.shape[-1]), **rest)


def _matmul(a: Any, b: Any, nz_shape: Shape | None = None, **rest: Any) -> Any:
    return matmul(a, Nz(b, nz_shape) if nz_shape else b, **rest)


def _to_plain(x: Any, channels: int) -> Any:
    return layout.trans_data(x, "NC1HWC0", "NCHW", (x.shape[0], channels, *x.shape[2:4]))


_KERNELS: dict[str, Callable[..., Any]] = {
    "vector": _vector,
    "conv": _conv,
    "matmul": _matmul,
    "fractal_matmul": fractal_matmul,
    "to_nz": lambda x: layout.trans_data(x.reshape(-1, x.shape[-1]), "ND", "NZ"),
    "max_pool": conv.max_pool2d,
    "avg_pool": conv.avg_pool2d,
    "to_blocked": lambda x, c0: layout.trans_data(x, "NCHW", "NC1HWC0", c0=c0),
    "to_plain": _to_plain,
    "transpose": layout.transpose,
    "strided": layout.as_strided,
    "gather": layout.gather,
    "concat": lambda axis, **arrays: layout.concat(list(arrays.values()), axis),
    "view": lambda x: x,
}


def launch(node: Node, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the node's outputs, given an array or a placeholder for each of its inputs."""
    keywords = {**arrays, **node.attributes}
    if node.op == "vector":
        keywords["booleans"] = tuple(role for role, tensor in node.inputs.items() if tensor.dtype == "bool")
    try:
        results = _KERNELS[node.op](**keywords)
    except InputError as error:
        raise InputError(f"the operator '{node.name}' ({'+'.join(node.kinds)}): {error}") from None
    return results if isinstance(results, tuple) else (results,)
