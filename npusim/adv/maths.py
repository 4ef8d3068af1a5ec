"""pyasc's elementwise maths functions, quantisation and sorting helpers, on UB tensors.

`is_reuse_source` allows a function to overwrite its source. These never do.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim import asc
from npusim.adv.norms import RmsNormTiling, SoftmaxTiling, check_types, rmsnorm, softmax
from npusim.adv.scratch import Elements, claim, need_apart
from npusim.asc import LocalTensor
from npusim.asc.calls import issue
from npusim.ir.builder import current
from npusim.isa.context import isa_version
from npusim.isa.sorts import PROPOSAL_LABEL, PROPOSAL_SCORE
from npusim.ops.vector import Expr, Formula, expr
from npusim.ops.vector.functions import in_float32, polynomial

__all__ = [
    "QuantConfig", "RmsNormTiling", "SoftmaxTiling", "acos", "acosh", "asin", "asinh", "atan", "atanh", "axpy", "ceil",
    "concat", "cos", "cosh", "digamma", "erf", "erfc", "exp", "extract", "floor", "frac", "lgamma", "log", "power",
    "quant", "rmsnorm", "round", "sign", "sin", "sinh", "softmax", "tan", "tanh", "trunc", "xor",
]  # fmt: skip

_UNIT = 128  # elements; a call takes as many units at a time as its scratch memory holds
_MAY_WORK_IN_PLACE = ("round", "trunc", "quant")


class QuantConfig(NamedTuple):
    calc_count: int = 0
    offset_count: int = 0
    scale_count: int = 0
    work_local_size: int = 0


def _apply(
    name: str, function: Callable[..., Expr], dst: LocalTensor, sources: Sequence[LocalTensor], count: int | None,
    temp_buffer: LocalTensor | None,
) -> None:  # fmt: skip
    builder = current()
    count = sources[0].get_size() if count is None else count
    target, *given = (Elements(tensor, count) for tensor in (dst, *sources))
    for source in () if name in _MAY_WORK_IN_PLACE else given:
        need_apart(name, "a source and dst", source, target)
    sources = [*sources, dst] if name == "axpy" else sources
    formula = Formula(function, [source.dtype for source in sources], builder.chip, _UNIT)
    if not formula.scratch_bytes:
        formula.emit(dst, sources, None, columns=count)
        return
    address, units = claim(name, temp_buffer, [target, *given], 0, formula.scratch_bytes, asc.ceildiv(count, _UNIT))
    with builder.range(0, count, units * _UNIT) as first:
        now = builder.binary("min", count - first, units * _UNIT)
        formula.emit(dst[first:], [source[first:] for source in sources], address, columns=now, scale=units)


def _unary(name: str, function: Callable[..., Expr] | None = None) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, count: int | None = None, temp_buffer: LocalTensor | None = None,
        is_reuse_source: bool = False,
    ) -> None:  # fmt: skip
        check_types(name, dst, src)
        _apply(name, function or getattr(expr, name), dst, [src], count, temp_buffer)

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
    """At level 0 this is the instruction. Otherwise the fraction of x goes through a Taylor series of that degree."""
    check_types("exp", dst, src)

    @in_float32
    def by_series(x: Expr) -> Expr:
        whole = expr.floor(x)
        return expr.exp(whole) * polynomial(x - whole, [1 / math.factorial(n) for n in range(taylor_expand_level + 1)])

    _apply("exp", by_series if taylor_expand_level else expr.exp, dst, [src], count, temp_buffer)


def power(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int | None = None,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    check_types("power", dst, src0, src1, dtypes=("float16", "float32", "int32"))
    _apply("power", expr.power, dst, [src0, src1], count, temp_buffer)


def xor(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int | None = None,
    temp_buffer: LocalTensor | None = None, is_reuse_source: bool = False,
) -> None:  # fmt: skip
    check_types("xor", dst, src0, src1, dtypes=("int16", "uint16"))
    _apply("xor", expr.bitwise_xor, dst, [src0, src1], count, temp_buffer)


def axpy(
    dst: LocalTensor, src: LocalTensor, scalar: float, count: int | None = None, temp_buffer: LocalTensor | None = None,
    is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Add src * scalar to dst, rounding once."""
    check_types("axpy", src)
    _apply("axpy", lambda x, y: (x.astype("float32") * scalar + y).astype(y.dtype), dst, [src], count, temp_buffer)


def quant(
    dst: LocalTensor, src: LocalTensor, scale: float, offset: float, count: int | None = None,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, config: QuantConfig | None = None,
) -> None:  # fmt: skip
    """Write src * scale + offset as int8."""
    check_types("quant", src)
    count = config.calc_count if config and config.calc_count else count
    _apply("quant", lambda x: expr.quantize(x, scale, offset), dst, [src], count, temp_buffer)


def concat(dst: LocalTensor, src: LocalTensor, tmp: LocalTensor, repeat_time: int) -> None:
    """Prepare scores for asc.sort, and make `dst` another name for the result.

    The 910B sorts them as they are. The 310P puts them into proposals in `tmp`, 16 a repeat.
    """
    check_types("concat", src, tmp)
    if isa_version(current().chip) == 200:
        issue("proposal_concat", tmp, src, repeat_time, PROPOSAL_SCORE)
        src = tmp
    for name in vars(src):
        setattr(dst, name, getattr(src, name))


def extract(dst_value: LocalTensor, dst_index: LocalTensor, src: LocalTensor, repeat_time: int) -> None:
    """Split sorted records into their scores and their indices: 32 a repeat on the 910B, and 16 on the 310P."""
    check_types("extract", dst_value, src)
    params, indices = asc.GatherMaskParams(1, repeat_time, 8, 0), dst_index.reinterpret_cast(src.dtype)
    if isa_version(current().chip) == 220:
        asc.gather_mask(dst_value, src, 1 if src.dtype is asc.float32 else 3, False, 0, params)
        asc.gather_mask(dst_index, src.reinterpret_cast(dst_index.dtype), 2, False, 0, params)
        return
    issue("proposal_extract", dst_value, src, repeat_time, PROPOSAL_SCORE)
    if src.dtype is asc.float32:
        issue("proposal_extract", indices, src, repeat_time, PROPOSAL_LABEL)
    else:  # the halves of an index are the second of each four elements
        asc.gather_mask(indices, src, 4, False, 0, params)
