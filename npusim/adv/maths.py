"""pyasc's elementwise maths functions, quantisation and sorting helpers, on UB tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim import asc
from npusim.adv.norms import RmsNormTiling, SoftmaxTiling, check_types, rmsnorm, softmax
from npusim.adv.scratch import claim
from npusim.asc import LocalTensor
from npusim.ir.builder import current
from npusim.ops.vector import Expr, Formula, expr

__all__ = [
    "QuantConfig", "RmsNormTiling", "SoftmaxTiling", "acos", "acosh", "asin", "asinh", "atan", "atanh", "axpy", "ceil",
    "concat", "cos", "cosh", "digamma", "erf", "erfc", "exp", "extract", "floor", "frac", "lgamma", "log", "power",
    "quant", "rmsnorm", "round", "sign", "sin", "sinh", "softmax", "tan", "tanh", "trunc", "xor",
]  # fmt: skip

_UNIT = 128  # elements; a call takes as many units at a time as its scratch memory holds


class QuantConfig(NamedTuple):
    calc_count: int = 0
    offset_count: int = 0
    scale_count: int = 0
    work_local_size: int = 0


def _apply(
    function: Callable[..., Expr], dst: LocalTensor, sources: Sequence[LocalTensor], count: int | None,
    temp_buffer: LocalTensor | None,
) -> None:  # fmt: skip
    builder = current()
    count = sources[0].get_size() if count is None else count
    formula = Formula(function, [source.dtype for source in sources], builder.chip, _UNIT)
    if not formula.scratch_bytes:
        formula.emit(dst, sources, None, columns=count)
        return
    address, units = claim(temp_buffer, 0, formula.scratch_bytes, asc.ceildiv(count, _UNIT))
    with builder.range(0, count, units * _UNIT) as first:
        now = builder.binary("min", count - first, units * _UNIT)
        formula.emit(dst[first:], [source[first:] for source in sources], address, columns=now, scale=units)


def _unary(name: str, function: Callable[..., Expr] | None = None) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, count: int | None = None, temp_buffer: LocalTensor | None = None,
        is_reuse_source: bool = False,
    ) -> None:  # fmt: skip
        check_types(name, dst, src)
        _apply(function or getattr(expr, name), dst, [src], count, temp_buffer)

    call.__name__ = call.__qualname__ = name
    return call


sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf, erfc, lgamma, digamma, log = map(_unary, ("erf", "erfc", "lgamma", "digamma", "log"))
ceil, floor, trunc, sign = map(_unary, ("ceil", "floor", "trunc", "sign"))
round = _unary("round", expr.rint)
frac = _unary("frac", lambda x: x - expr.trunc(x))


def exp(
    dst: LocalTensor, src: LocalTensor, count: int, taylor_expand_level: int = 0,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Every level gives the exponential, computed in float32."""
    check_types("exp", dst, src)
    _apply(lambda x: expr.exp(x.astype("float32")).astype(x.dtype), dst, [src], count, temp_buffer)


def power(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int | None = None,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    check_types("power", dst, src0, src1)
    _apply(expr.power, dst, [src0, src1], count, temp_buffer)


def xor(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int | None = None,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    check_types("xor", dst, src0, src1, dtypes=("int16", "uint16"))
    _apply(expr.bitwise_xor, dst, [src0, src1], count, temp_buffer)


def axpy(
    dst: LocalTensor, src: LocalTensor, scalar: float, count: int | None = None, temp_buffer: LocalTensor | None = None,
    is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Add src * scalar to dst, rounding once."""
    check_types("axpy", src)
    _apply(lambda x, y: (x.astype("float32") * scalar + y).astype(y.dtype), dst, [src, dst], count, temp_buffer)


def quant(
    dst: LocalTensor, src: LocalTensor, scale: float, offset: float, count: int | None = None,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, config: QuantConfig | None = None,
) -> None:  # fmt: skip
    """Write src * scale + offset as int8."""
    check_types("quant", src)
    count = config.calc_count if config and config.calc_count else count
    _apply(lambda x: expr.quantize(x, scale, offset), dst, [src], count, temp_buffer)


def concat(dst: LocalTensor, src: LocalTensor, tmp: LocalTensor, repeat_time: int) -> None:
    """Prepare scores for asc.sort, which takes them as they are: `dst` becomes another name for `src`."""
    check_types("concat", src)
    for name in vars(src):
        setattr(dst, name, getattr(src, name))


def extract(dst_value: LocalTensor, dst_index: LocalTensor, src: LocalTensor, repeat_time: int) -> None:
    """Split sorted records, 32 a repeat, into their scores and their indices."""
    check_types("extract", dst_value, src)
    params = asc.GatherMaskParams(1, repeat_time, 8, 0)
    asc.gather_mask(dst_value, src, 1 if src.dtype is asc.float32 else 3, False, 0, params)
    asc.gather_mask(dst_index, src.reinterpret_cast(dst_index.dtype), 2, False, 0, params)
