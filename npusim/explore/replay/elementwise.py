"""The vendor's elementwise operators, on the vector generator."""

from collections.abc import Callable
from typing import Any

from npusim.errors import InputError
from npusim.explore.replay.row import Row
from npusim.ops import vector
from npusim.ops.vector import Expr, expr

Adapter = Callable[[Row], None]


def operands(row: Row, count: int) -> list[Expr]:
    """Return the row's first inputs as expressions."""
    if len(row.inputs) < count or any(x is None for x in row.inputs[:count]) or not any(row.output_tensors[:1]):
        raise InputError(f"{row.op_type} needs the shapes and types of {count} inputs and of its output")
    return [vector.tensor(x) for x in row.inputs[:count]]


def launch(row: Row, *results: Expr, **options: Any) -> None:
    """Compute as many results as the row has outputs, in their types."""
    stored = [result.astype(output.dtype) for result, output in zip(results, row.outputs) if output is not None]
    vector.evaluate(*stored, cores=row.blocks, name=row.op_type, **options)


def _map(function: Callable[..., Expr], count: int = 1, **options: Any) -> Adapter:
    return lambda row: launch(row, function(*operands(row, count)), **options)


def _arithmetic(name: str) -> Adapter:
    """A second operand that the profile does not list was a number."""

    def adapter(row: Row) -> None:
        tensors = operands(row, 1 if len(row.inputs) < 2 or row.inputs[1] is None else 2)
        launch(row, vector.EXPRESSIONS[name](*(*tensors, 2)[:2]))

    return adapter


def _fill(value: int) -> Adapter:
    def adapter(row: Row) -> None:
        operands(row, 0)
        launch(row, expr.constant(value, row.outputs[0].dtype).broadcast_to(row.outputs[0].shape))

    return adapter


def _broadcast(row: Row) -> None:
    launch(row, operands(row, 1)[0].broadcast_to(row.outputs[0].shape))


def _swiglu(row: Row) -> None:
    (x,) = operands(row, 1)
    halved = [axis for axis, (a, b) in enumerate(zip(x.shape, row.outputs[0].shape)) if a != b]
    launch(row, expr.swiglu(x, halved[0] if halved else -1))


_UNARY = {
    "Abs": "abs", "Acos": "acos", "Asin": "asin", "Atan": "atan", "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh",
    "Elu": "elu", "Erf": "erf", "Exp": "exp", "Expm1": "expm1", "FastGelu": "fast_gelu", "Floor": "floor",
    "Gelu": "gelu", "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "Log": "log",
    "Log1p": "log1p", "LogicalNot": "logical_not", "Mish": "mish", "Neg": "neg", "Reciprocal": "reciprocal",
    "Relu": "relu", "Relu6": "relu6", "Round": "rint", "Rsqrt": "rsqrt", "Sigmoid": "sigmoid", "Sign": "sign",
    "Silu": "silu", "Sin": "sin", "Sinh": "sinh", "Softplus": "softplus", "Sqrt": "sqrt", "Square": "square",
    "Swish": "silu", "Tan": "tan", "Tanh": "tanh",
}  # fmt: skip
_BINARY = {
    "Add": "add", "Adds": "add", "Sub": "sub", "Mul": "mul", "Muls": "mul", "Div": "div", "RealDiv": "div",
    "Maximum": "maximum", "Minimum": "minimum", "Pow": "power", "Pows": "power", "FloorMod": "mod", "Equal": "equal",
    "NotEqual": "not_equal", "Greater": "greater", "GreaterEqual": "greater_equal", "Less": "less",
    "LessEqual": "less_equal",
}  # fmt: skip

OPERATORS: dict[str, Adapter] = {
    **{op_type: _map(vector.EXPRESSIONS[name]) for op_type, name in _UNARY.items()},
    **{op_type: _arithmetic(name) for op_type, name in _BINARY.items()},
    "LogicalAnd": _map(expr.minimum, 2),
    "LogicalOr": _map(expr.maximum, 2),
    "Select": _map(expr.where, 3),
    "ClipByValue": _map(expr.clip, 3),
    "Cast": _map(lambda x: x),
    "TensorMove": _map(lambda x: x),
    "ZerosLike": _fill(0),
    "OnesLike": _fill(1),
    "BroadcastTo": _broadcast,
    "SwiGlu": _swiglu,
    "RotaryPositionEmbedding": _map(expr.rotary_embedding, 3),
    "RotaryMul": _map(expr.rotary_embedding, 3),
    "AscendQuant": _map(lambda x: expr.quantize(x, 2.0, 1.0)),
}
