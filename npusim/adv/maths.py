"""The elementwise functions and activations. Without a count, each works on all of its first source.

`is_reuse_source` allows a function to overwrite its source. These never do.
"""

from collections.abc import Callable

from npusim.adv import lanewise
from npusim.adv.formulas import FUNCTIONS
from npusim.adv.steps import check_types
from npusim.asc import LocalTensor
from npusim.errors import Fault
from npusim.ops.vector import Expr, expr

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "axpy", "ceil", "clamp_max", "clamp_min", "cos", "cosh",
    "digamma", "erf", "erfc", "exp", "faster_gelu", "faster_gelu_v2", "floor", "fmod", "frac", "geglu", "gelu",
    "lgamma", "log", "log2", "log10", "power", "reglu", "round", "sigmoid", "sign", "silu", "sin", "sinh", "swiglu",
    "swish", "tan", "tanh", "trunc", "xor",
]  # fmt: skip


def _apply(
    name: str, dst: LocalTensor, sources: list[LocalTensor | float], count: int | None, temp_buffer: LocalTensor | None,
    *options: float,
) -> None:  # fmt: skip
    function, tensors = FUNCTIONS[name], [source for source in sources if isinstance(source, LocalTensor)]
    if not tensors or (len(tensors) < len(sources) and name != "power"):
        raise Fault("unsupported", f"adv.{name} takes a LocalTensor where it was given a number")
    check_types(name, dst, *tensors, dtypes=function.dtypes)

    def expression(*leaves: Expr) -> Expr:
        rest = iter(leaves)
        operands = [next(rest) if isinstance(x, LocalTensor) else expr.constant(x, dst.dtype) for x in sources]
        return function.expression(*operands, *options)

    count = tensors[0].get_size() if count is None else count
    lanewise.apply(name, expression, dst, tensors, count, temp_buffer, function.in_place)


def _named(name: str, function: Callable[..., None]) -> Callable[..., None]:
    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, count: int | None = None, temp_buffer: LocalTensor | None = None,
        is_reuse_source: bool = False,
    ) -> None:  # fmt: skip
        _apply(name, dst, [src], count, temp_buffer)

    return _named(name, call)


def _binary(name: str) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src0: LocalTensor | float, src1: LocalTensor | float, count: int | None = None,
        temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
    ) -> None:  # fmt: skip
        _apply(name, dst, [src0, src1], count, temp_buffer)

    return _named(name, call)


def _with_scalar(name: str) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, scalar: float, count: int | None = None,
        temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
    ) -> None:  # fmt: skip
        _apply(name, dst, [src], count, temp_buffer, scalar)

    return _named(name, call)


def _with_modes(name: str) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, count: int | None = None, temp_buffer: LocalTensor | None = None,
        high_precision: bool = False, high_performance: bool = False,
    ) -> None:  # fmt: skip
        """`high_precision` computes float16 in float32. `high_performance` divides by the approximate reciprocal."""
        _apply(name, dst, [src], count, temp_buffer, high_precision, high_performance)

    return _named(name, call)


sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf, erfc, lgamma, digamma, sigmoid = map(_unary, ("erf", "erfc", "lgamma", "digamma", "sigmoid"))
log, log2, log10 = map(_unary, ("log", "log2", "log10"))
ceil, floor, trunc, round, frac, sign = map(_unary, ("ceil", "floor", "trunc", "round", "frac", "sign"))
power, fmod, xor, geglu, reglu = map(_binary, ("power", "fmod", "xor", "geglu", "reglu"))
clamp_max, clamp_min, swish = map(_with_scalar, ("clamp_max", "clamp_min", "swish"))
gelu, faster_gelu, faster_gelu_v2 = map(_with_modes, ("gelu", "faster_gelu", "faster_gelu_v2"))


def silu(dst: LocalTensor, src: LocalTensor, count: int | None = None, is_reuse_source: bool = False) -> None:
    swish(dst, src, 1.0, count)


def swiglu(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, scalar: float, count: int | None = None,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Write src0 * swish(src1), where `scalar` is the beta of swish."""
    _apply("swiglu", dst, [src0, src1], count, temp_buffer, scalar)


def exp(
    dst: LocalTensor, src: LocalTensor, count: int, taylor_expand_level: int = 0,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """At level 0 this is the instruction. Otherwise the fraction of x goes through a Taylor series of that degree."""
    _apply("exp", dst, [src], count, temp_buffer, taylor_expand_level)


def axpy(
    dst: LocalTensor, src: LocalTensor, scalar: float, count: int | None = None, temp_buffer: LocalTensor | None = None,
    is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Add src * scalar to dst, rounding once."""
    for tensor in (dst, src):
        check_types("axpy", tensor)
    count, expression = src.get_size() if count is None else count, FUNCTIONS["axpy"].expression
    lanewise.apply("axpy", lambda x, y: expression(x, y, scalar), dst, [src, dst], count, temp_buffer, in_place=True)
