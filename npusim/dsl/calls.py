"""The DSL's calls that run on the vector unit. Each becomes part of one expression, so chains fuse."""

import functools
import numbers
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from npusim.dsl.tensors import ShapeSpec, Tensor, broadcast_shape, need_tensors, reported_at, shape_of
from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataTypeLike
from npusim.ops.registry import expression_of
from npusim.ops.vector import Expr, expr
from npusim.ops.vector.expression import Axes, axes_of, compare, dtype_name, user_line
from npusim.ops.vector.operators import as_tuple

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def call(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Mark a call of the DSL, whose errors then quote the line that made it."""

    @functools.wraps(function)
    def placed(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        with reported_at(user_line()):
            return function(*arguments, **keywords)

    return placed


def _registered(name: str) -> Callable[..., Expr]:
    """Return the expression of one of the library's vector operators."""
    return lambda *arguments: as_tuple(expression_of(name)(*arguments))[0]


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _stand_in(x: Tensor, shape: tuple[int, ...] = ()) -> Expr:
    return Expr("tensor", (), shape, x.dtype)


def _map(
    name: str, function: Callable[..., Expr], *operands: Tensor | float, scalars: int = 0, mixed: int = 0
) -> Tensor:
    """The last `scalars` operands may be numbers. Tensors but the first `mixed` must have one type."""
    required = len(operands) - scalars
    tensors = need_tensors(name, *operands[:required], *(x for x in operands[required:] if not _is_number(x)))
    dtypes = dict.fromkeys(x.dtype for x in operands[mixed:] if isinstance(x, Tensor))
    if len(dtypes) > 1:
        raise InputError(f"{name} takes tensors of one type, but got {' and '.join(dtypes)}; use cast_to")

    def compute(_: tuple[int, ...] | None, *values: Expr) -> Expr:
        remaining = iter(values)
        return function(*(next(remaining) if isinstance(x, Tensor) else x for x in operands))

    dtype = compute(None, *map(_stand_in, tensors)).dtype
    return Tensor(name, broadcast_shape([x.shape for x in tensors]), dtype, tensors, compute)


def _named(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return call(function)


def _unary(name: str, function: Callable[..., Expr], fast: Callable[..., Expr] | None = None) -> Callable[..., Tensor]:
    def apply(raw_tensor: Tensor, impl_mode: str = "high_precision") -> Tensor:
        if impl_mode not in ("high_precision", "high_performance"):
            raise InputError(unknown_name("impl_mode", str(impl_mode), ("high_precision", "high_performance")))
        return _map(name, fast if fast and impl_mode == "high_performance" else function, raw_tensor)

    return _named(name, apply)


def _binary(name: str, function: Callable[..., Expr]) -> Callable[..., Tensor]:
    return _named(name, lambda lhs, rhs: _map(name, function, lhs, rhs))


def _with_scalar(name: str, function: Callable[..., Expr]) -> Callable[..., Tensor]:
    return _named(
        name,
        lambda raw_tensor, scalar: _map(
            name, lambda x, y: function(x, y).astype(x.dtype), raw_tensor, scalar, scalars=1
        ),
    )


def _ternary(name: str, function: Callable[..., Expr]) -> Callable[..., Tensor]:
    return _named(name, lambda tensor_0, tensor_1, tensor_2: _map(name, function, tensor_0, tensor_1, tensor_2))


def _rounding(name: str, mode: str) -> Callable[..., Tensor]:
    return _named(name, lambda raw_tensor, dtype="int32": _map(name, lambda x: _round(x, mode, dtype), raw_tensor))


def _round(x: Expr, mode: str, dtype: DataTypeLike) -> Expr:
    return _registered(mode)(x).astype(dtype) if "float" in dtype_name(dtype) else x.astype(dtype, mode)


vadd, vsub, vmul, vdiv, vmod = (_binary(f"v{op}", _registered(op)) for op in ("add", "sub", "mul", "div", "mod"))
vmax, vmin = _binary("vmax", _registered("maximum")), _binary("vmin", _registered("minimum"))
vand, vor = (_binary(f"v{op}", _registered(f"bitwise_{op}")) for op in ("and", "or"))
vaddrelu, vsubrelu = (
    _binary("vaddrelu", lambda x, y: expr.relu(x + y)),
    _binary("vsubrelu", lambda x, y: expr.relu(x - y)),
)
vadds, vmuls = (_with_scalar(f"v{op}s", _registered(op)) for op in ("add", "mul"))
vmaxs, vmins = _with_scalar("vmaxs", _registered("maximum")), _with_scalar("vmins", _registered("minimum"))
vexp, vlog, vabs, vsqrt, vrelu = (_unary(f"v{op}", _registered(op)) for op in ("exp", "log", "abs", "sqrt", "relu"))
vrec, vrsqrt = (
    _unary("vrec", _registered("reciprocal"), _registered("fast_reciprocal")),
    _unary("vrsqrt", _registered("rsqrt"), _registered("fast_rsqrt")),
)
vnot = _unary("vnot", _registered("bitwise_not"))
vmla, vmadd = _ternary("vmla", lambda x, y, z: x * y + z), _ternary("vmadd", lambda x, y, z: x * z + y)
vmaddrelu = _ternary("vmaddrelu", lambda x, y, z: expr.relu(x * z + y))
ceil, floor, trunc = (_rounding(mode, mode) for mode in ("ceil", "floor", "trunc"))
round = _rounding("round", "rint")


@call
def vlrelu(raw_tensor: Tensor, alpha: float = 0) -> Tensor:
    return _map("vlrelu", lambda x: _registered("leaky_relu")(x, alpha), raw_tensor)


@call
def vaxpy(lhs: Tensor, rhs: Tensor, scalar: Tensor | float) -> Tensor:
    return _map("vaxpy", lambda x, y, a: x * a + y, lhs, rhs, scalar, scalars=1)


@call
def vcmp(lhs: Tensor, rhs: Tensor | float, operation: str = "lt", mode: str = "bool") -> Tensor:
    """Both modes give a bool for each element. Inside a kernel it is a bit either way."""
    if operation not in _COMPARISONS:
        raise InputError(unknown_name("operation", str(operation), _COMPARISONS))
    if mode not in ("bool", "bit"):
        raise InputError(unknown_name("mode", str(mode), ("bool", "bit")))
    return _map("vcmp", functools.partial(compare, operation.upper()), lhs, rhs, scalars=1)


@call
def vsel(condition: Tensor, lhs: Tensor | float, rhs: Tensor | float) -> Tensor:
    """Between two numbers, the result is float16."""
    if isinstance(lhs, numbers.Real) and isinstance(rhs, numbers.Real):
        return _map("vsel", lambda test: expr.where(test, expr.constant(lhs, "float16"), rhs), condition)
    return _map("vsel", expr.where, condition, lhs, rhs, scalars=2, mixed=1)


@call
def vcmpsel(
    lhs: Tensor, rhs: Tensor | float | None = None, operation: str = "lt", slhs: Tensor | float | None = None,
    srhs: Tensor | float | None = None,
) -> Tensor:  # fmt: skip
    """Give slhs where the comparison holds, and else srhs. By default they are lhs, and rhs or 0; rhs is 2."""
    test = vcmp(lhs, 2.0 if rhs is None else rhs, operation)
    otherwise = srhs if srhs is not None else rhs if isinstance(rhs, Tensor) else 0
    if isinstance(slhs, numbers.Real):
        slhs = broadcast(slhs, (), getattr(otherwise, "dtype", lhs.dtype))
    return vsel(test, lhs if slhs is None else slhs, otherwise)


@call
def clip(data: Tensor, max_value: Tensor | float, min_value: Tensor | float) -> Tensor:
    return vmaxs(vmins(data, max_value), min_value)


@call
def cast_to(data: Tensor, dtype: DataTypeLike, f1628IntegerFlag: bool = True) -> Tensor:
    """Floats become integers by truncation."""
    return _map("cast_to", lambda x: x.astype(dtype), data)


@call
def broadcast(var: Tensor | float, shape: ShapeSpec, output_dtype: DataTypeLike | None = None) -> Tensor:
    """Repeat a tensor, or a number, to a shape."""
    wanted = shape_of(shape)
    if isinstance(var, numbers.Real):
        dtype = dtype_name(output_dtype or ("int32" if isinstance(var, numbers.Integral) else "float16"))
        return Tensor("broadcast", wanted, dtype, (), lambda real: _filled(expr.constant(var, dtype), real))
    (source,) = need_tensors("broadcast", var)
    source = cast_to(source, output_dtype) if output_dtype else source
    joint = broadcast_shape([source.shape, wanted])
    if len(joint) > len(wanted) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(joint, wanted)
    ):
        raise InputError(f"the shape {source.shape} cannot be broadcast to {wanted}")
    return Tensor("broadcast", wanted, source.dtype, (source,), lambda real, x: _filled(x, real))


def _filled(x: Expr, shape: tuple[int, ...] | None) -> Expr:
    if shape is None:
        raise InputError("broadcast has a dynamic size that no input has; take the shape from a tensor, as y.shape")
    return x.broadcast_to(shape)


def _reduction(how: str) -> Callable[..., Tensor]:
    name, function = f"reduce_{how}", _registered(f"reduce_{how}")

    def apply(
        raw_tensor: Tensor,
        axis: Axes,
        keepdims: bool = False,
        impl_mode: str = "high_precision",
        priority_flag: bool = False,
    ) -> Tensor:
        need_tensors(name, raw_tensor)
        known_sizes = tuple(size if isinstance(size, int) else -1 for size in raw_tensor.shape)
        axes = axes_of(_stand_in(raw_tensor, known_sizes), axis)
        shape = tuple(1 if i in axes else size for i, size in enumerate(raw_tensor.shape) if keepdims or i not in axes)
        dtype = function(_stand_in(raw_tensor), (), True).dtype
        return Tensor(name, shape, dtype, (raw_tensor,), lambda _, value: function(value, axes, keepdims))

    return _named(name, apply)


reduce_sum, reduce_max, reduce_min, reduce_mean, reduce_prod = map(_reduction, ("sum", "max", "min", "mean", "prod"))
