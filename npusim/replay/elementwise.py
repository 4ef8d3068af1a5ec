"""The vendor's elementwise operators, on the vector generator."""

from collections.abc import Callable

from npusim.isa.op import ceil_div
from npusim.ops import vector
from npusim.ops.vector import Expr, expr
from npusim.replay.row import Row
from npusim.replay.vendor import Manner, launch, operands, ragged_cycles
from npusim.runtime.device import Device

Adapter = Callable[[Row], None]

_FLAT = Manner(setup_cycles=100)
_BROADCAST = Manner(setup_cycles=2000)
_POWER = Manner(setup_cycles=4000)
_SWIGLU = Manner(setup_cycles=4200)
_ROTARY = Manner(setup_cycles=3500)
# The vendor repeats a value along a row from the scalar unit, 256 bytes at a time, within a tile of a row.
_REPEAT_CYCLES, _MOST_REPEATS = 15, 64  # scalar cycles for each repeat, fitted to profiles


def _preload_activations(row: Row, tensors: list[Expr]) -> None:
    """Put in L2 what a model has just computed. These guesses go by the shapes, as profiles say no more."""
    name, first, last = row.op_type.lower().removesuffix("v2"), tensors[0], tensors[-1]
    is_parameter = first.dtype == "float32" and (first.ndim == 1 or (first.ndim == 2 and last.size == 1))
    # A residual connection, or a sum of gradients, adds something new to something old.
    accumulates = name == "add" and first.shape == last.shape and first.ndim in (2, 3)
    if row.cache == "model" and name in ("add", "mul", "cast"):
        for x in tensors[is_parameter or accumulates :]:
            if x.size:
                Device.current().preload(x.detail.array, dirty=True)


def _map(function: Callable[..., Expr], count: int = 1, manner: Manner = _FLAT) -> Adapter:
    return lambda row: launch(row, manner, function(*operands(row, count)))


def _cast(row: Row) -> None:
    _preload_activations(row, operands(row, 1))
    launch(row, _FLAT, *operands(row, 1))


def _arithmetic(name: str) -> Adapter:
    """A second operand that the profile does not list was a number."""

    def adapter(row: Row) -> None:
        tensors = operands(row, 1 if len(row.inputs) < 2 or row.inputs[1] is None else 2)
        _preload_activations(row, tensors)
        result = vector.EXPRESSIONS[name](*(*tensors, 2)[:2])
        repeated = [x for x in tensors if 1 < x.size < result.size]
        manner = _POWER if name == "power" else _BROADCAST if repeated else _FLAT
        if any(x.shape[-1] < result.shape[-1] for x in repeated):
            repeats = min(ceil_div(result.shape[-1], 128 if result.dtype == "float16" else 64), _MOST_REPEATS)
            manner = manner._replace(row_cycles=max(ragged_cycles(result), (repeats + 1) * _REPEAT_CYCLES))
        launch(row, manner, result)

    return adapter


def _fill(value: int) -> Adapter:
    def adapter(row: Row) -> None:
        operands(row, 0)
        launch(row, _FLAT, expr.constant(value, row.outputs[0].dtype).broadcast_to(row.outputs[0].shape))

    return adapter


def _range(row: Row) -> None:
    operands(row, 0)
    launch(row, _BROADCAST, expr.arange(row.outputs[0].size) * 2 + 1)


def _swiglu(row: Row) -> None:
    (x,) = operands(row, 1)
    halved = [axis for axis, (a, b) in enumerate(zip(x.shape, row.outputs[0].shape)) if a != b]
    result = expr.swiglu(x, halved[0] if halved else -1)
    launch(row, _SWIGLU._replace(row_cycles=ragged_cycles(result)), result)


def _mish(x: Expr) -> Expr:
    """By its definition, as the vendor's is."""
    wide = x.astype("float32")
    return wide * expr.tanh(expr.relu(wide) + expr.log(expr.exp(-abs(wide)) + 1))


_UNARY = {
    "Abs": "abs", "Acos": "acos", "Asin": "asin", "Atan": "atan", "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh",
    "Elu": "elu", "Erf": "erf", "Exp": "exp", "Expm1": "expm1", "FastGelu": "fast_gelu", "Floor": "floor",
    "Gelu": "gelu", "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "Log": "log",
    "Log1p": "log1p", "LogicalNot": "logical_not", "Neg": "neg", "Reciprocal": "reciprocal",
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
    "Mish": _map(_mish),
    "Cast": _cast,
    "TensorMove": _map(lambda x: x),
    "ZerosLike": _fill(0),
    "OnesLike": _fill(1),
    "Triu": _map(expr.triu, 1, _BROADCAST),
    "Range": _range,
    "SwiGlu": _swiglu,
    "RotaryPositionEmbedding": _map(expr.rotary_embedding, 3, _ROTARY),
    "RotaryMul": _map(expr.rotary_embedding, 3, _ROTARY),
    "AscendQuant": _map(lambda x: expr.quantize(x, 2.0, 1.0)),
}
