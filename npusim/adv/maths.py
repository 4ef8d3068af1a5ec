"""pyasc's elementwise maths functions, quantisation and sorting helpers, on UB tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npusim import asc
from npusim.adv.norms import RmsNormTiling, SoftmaxTiling, rmsnorm, softmax
from npusim.adv.scratch import claim
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.context import need_same_dtype
from npusim.ops.vector import Formula, expr

__all__ = [
    "QuantConfig", "RmsNormTiling", "SoftmaxTiling", "acos", "acosh", "asin", "asinh", "atan", "atanh", "axpy", "ceil",
    "concat", "cos", "cosh", "digamma", "erf", "erfc", "exp", "extract", "floor", "frac", "lgamma", "log", "power",
    "quant", "rmsnorm", "round", "sign", "sin", "sinh", "softmax", "tan", "tanh", "trunc", "xor",
]  # fmt: skip

_UNIT = 128  # elements; a call takes as many units at a time as its scratch memory holds
_FLOATS = ("float16", "float32")


class QuantConfig(NamedTuple):
    calc_count: int = 0
    offset_count: int = 0
    scale_count: int = 0
    work_local_size: int = 0


def _check(name: str, tensors: Sequence[Any], dtypes: Sequence[str]) -> None:
    need_same_dtype(f"adv.{name}", *tensors)
    if tensors[0].dtype.name not in dtypes:
        raise Fault("unsupported", f"adv.{name} takes {', '.join(dtypes)}, not {tensors[0].dtype}")


def _apply(function: Callable[..., Any], dst: Any, sources: Sequence[Any], count: Any, temp_buffer: Any) -> None:
    builder = current()
    count = sources[0].get_size() if count is None else count
    formula = Formula(function, [source.dtype for source in sources], builder.chip, _UNIT)
    if not formula.scratch_bytes:
        formula.emit(dst, sources, None, columns=count)
        return
    address, units = claim(temp_buffer, 0, formula.scratch_bytes, asc.ceildiv(count, _UNIT))
    with builder.range(0, count, units * _UNIT) as first:
        now = builder.binary("min", count - first, units * _UNIT)
        formula.emit(dst[first:], [source[first:] for source in sources], address, columns=now, stretch=units)


def _unary(name: str, function: Callable[..., Any] | None = None) -> Callable[..., None]:
    def call(dst: Any, src: Any, count: Any = None, temp_buffer: Any = None, is_reuse_source: bool = False) -> None:
        _check(name, (dst, src), _FLOATS)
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
    dst: Any, src: Any, count: Any, taylor_expand_level: Any = 0, temp_buffer: Any = None, is_reuse_source: bool = False
) -> None:
    """Every level gives the exponential, computed in float32."""
    _check("exp", (dst, src), _FLOATS)
    _apply(lambda x: expr.exp(x.astype("float32")).astype(x.dtype), dst, [src], count, temp_buffer)


def power(
    dst: Any, src0: Any, src1: Any, count: Any = None, temp_buffer: Any = None, is_reuse_source: bool = False
) -> None:
    _check("power", (dst, src0, src1), _FLOATS)
    _apply(expr.power, dst, [src0, src1], count, temp_buffer)


def xor(
    dst: Any, src0: Any, src1: Any, count: Any = None, temp_buffer: Any = None, is_reuse_source: bool = False
) -> None:
    _check("xor", (dst, src0, src1), ("int16", "uint16"))
    _apply(expr.bitwise_xor, dst, [src0, src1], count, temp_buffer)


def axpy(
    dst: Any, src: Any, scalar: Any, count: Any = None, temp_buffer: Any = None, is_reuse_source: bool = False
) -> None:
    """Add src * scalar to dst, rounding once."""
    _check("axpy", (src,), _FLOATS)
    _apply(lambda x, y: (x.astype("float32") * scalar + y).astype(y.dtype), dst, [src, dst], count, temp_buffer)


def quant(
    dst: Any, src: Any, scale: Any, offset: Any, count: Any = None, temp_buffer: Any = None,
    reuse_source: bool = False, config: QuantConfig | None = None,
) -> None:  # fmt: skip
    """Write src * scale + offset as int8."""
    _check("quant", (src,), _FLOATS)
    count = config.calc_count if config and config.calc_count else count
    _apply(lambda x: expr.quantize(x, scale, offset), dst, [src], count, temp_buffer)


def concat(dst: Any, src: Any, tmp: Any, repeat_time: Any) -> None:
    """Prepare scores for asc.sort, which takes them as they are: `dst` becomes another name for `src`."""
    _check("concat", (src,), _FLOATS)
    for name in vars(src):
        setattr(dst, name, getattr(src, name))


def extract(dst_value: Any, dst_index: Any, src: Any, repeat_time: Any) -> None:
    """Split sorted records, 32 a repeat, into their scores and their indices."""
    _check("extract", (dst_value, src), _FLOATS)
    params = asc.GatherMaskParams(1, repeat_time, 8, 0)
    asc.gather_mask(dst_value, src, 1 if src.dtype is asc.float32 else 3, False, 0, params)
    asc.gather_mask(dst_index, src.reinterpret_cast(dst_index.dtype), 2, False, 0, params)
