"""pyasc's vector calls. Most come in a count form and in a mask, repeat and stride form."""

from collections.abc import Callable
from typing import Any

from npusim.asc import params
from npusim.asc.enums import CMPMODE, MaskMode, ReduceOrder, RoundMode, SelMode
from npusim.asc.language import Array
from npusim.asc.tensors import BaseTensor, operand
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import elementwise, permutes, reductions, scalar
from npusim.isa.dtypes import DataType, float16, int64
from npusim.isa.repeats import Count, Extent, Repeats, Strides

_ORDERS = {
    ReduceOrder.ORDER_VALUE_INDEX: ("value", "index"),
    ReduceOrder.ORDER_INDEX_VALUE: ("index", "value"),
    ReduceOrder.ORDER_ONLY_VALUE: ("value",),
    ReduceOrder.ORDER_ONLY_INDEX: ("index",),
}
_DENSE = (1, 8)


def _bind(arguments: tuple[Any, ...], keywords: dict[str, Any], fields: str, **optional: Any) -> list[Any] | None:
    """Match a call against one form: required `fields`, then `optional` ones. Return None if it does not fit."""
    names = [*fields.split(), *optional]
    given = dict(zip(names, arguments))
    if len(arguments) > len(names) or not keywords.keys() <= set(names) - given.keys():
        return None
    values = optional | given | keywords
    return [values[field] for field in names] if len(values) == len(names) else None


def _no_form(name: str, *forms: str) -> Fault:
    choices = " or ".join(f"({', '.join(form.split())})" for form in forms)
    return Fault("unsupported", f"after its operands, {name} takes {choices}")


def _repeats(mask: Any, times: Any, strides: tuple[Strides, ...], set_mask: Any = True) -> Repeats:
    if isinstance(mask, list | tuple | Array):
        mask = (*mask, 0)[:2]
    return Repeats(mask, times, strides, set_mask)


def _strides(p: Any) -> tuple[Strides, ...]:
    if isinstance(p, params.BinaryRepeatParams):
        return (
            (p.dst_blk_stride, p.dst_rep_stride),
            (p.src0_blk_stride, p.src0_rep_stride),
            (p.src1_blk_stride, p.src1_rep_stride),
        )
    if isinstance(p, params.UnaryRepeatParams):
        return (p.dst_blk_stride, p.dst_rep_stride), (p.src_blk_stride, p.src_rep_stride), _DENSE
    raise Fault("unsupported", f"repeat_params must be UnaryRepeatParams or BinaryRepeatParams, not {type(p).__name__}")


def extent_of(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Extent:
    if bound := _bind(arguments, keywords, "count", is_set_mask=True):
        return Count(bound[0])
    if bound := _bind(arguments, keywords, "mask repeat_times repeat_params", is_set_mask=True):
        return _repeats(bound[0], bound[1], _strides(bound[2]), bound[3])
    raise _no_form(name, "count", "mask repeat_times repeat_params")


def _arithmetic(name: str, dst: Any, sources: tuple[Any, ...], extent: Extent, *data: Any) -> None:
    current().call(elementwise.arithmetic, name, operand(dst), tuple(map(operand, sources)), extent, data=data)


def _named(name: str, function: Callable[..., None]) -> Callable[..., None]:
    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str) -> Callable[..., None]:
    return _named(name, lambda dst, src, *a, **k: _arithmetic(name, dst, (src,), extent_of(name, a, k)))


def _binary(name: str) -> Callable[..., None]:
    return _named(name, lambda dst, src0, src1, *a, **k: _arithmetic(name, dst, (src0, src1), extent_of(name, a, k)))


def _with_scalar(name: str) -> Callable[..., None]:
    return _named(name, lambda dst, src, scalar, *a, **k: _arithmetic(name, dst, (src,), extent_of(name, a, k), scalar))


abs, exp, ln, relu, sqrt = map(_unary, ("abs", "exp", "ln", "relu", "sqrt"))
rsqrt, reciprocal, bitwise_not = map(_unary, ("rsqrt", "reciprocal", "bitwise_not"))
add, sub, mul, div, max, min = map(_binary, ("add", "sub", "mul", "div", "max", "min"))
bitwise_and, bitwise_or, add_relu, sub_relu = map(_binary, ("bitwise_and", "bitwise_or", "add_relu", "sub_relu"))
mul_add_dst, fused_mul_add, fused_mul_add_relu = map(_binary, ("mul_add_dst", "fused_mul_add", "fused_mul_add_relu"))
adds, muls, maxs, mins, axpy = map(_with_scalar, ("adds", "muls", "maxs", "mins", "axpy"))
leaky_relu, shift_left, shift_right = map(_with_scalar, ("leaky_relu", "shift_left", "shift_right"))


def duplicate(dst: Any, scalar: Any, *arguments: Any, **keywords: Any) -> None:
    form = "mask repeat_times dst_block_stride dst_repeat_stride"
    if bound := _bind(arguments, keywords, "count"):
        _arithmetic("duplicate", dst, (), Count(bound[0]), scalar)
    elif bound := _bind(arguments, keywords, form, is_set_mask=True):
        _arithmetic("duplicate", dst, (), _repeats(bound[0], bound[1], ((bound[2], bound[3]),), bound[4]), scalar)
    else:
        raise _no_form("duplicate", "count", form)


def copy(
    dst: Any, src: Any, mask: Any, repeat_time: Any, repeat_params: params.CopyRepeatParams, is_set_mask: Any = True
) -> None:
    p = repeat_params
    strides = (p.dst_stride, p.dst_repeat_size), (p.src_stride, p.src_repeat_size)
    _arithmetic("copy", dst, (src,), _repeats(mask, repeat_time, strides, is_set_mask))


def cast(dst: Any, src: Any, round_mode: RoundMode, *arguments: Any, **keywords: Any) -> None:
    if not isinstance(round_mode, RoundMode):
        raise Fault("unsupported", "cast takes a rounding mode after its operands, such as asc.RoundMode.CAST_NONE")
    current().call(
        elementwise.cast, operand(dst), operand(src), round_mode.rounding, extent_of("cast", arguments, keywords)
    )


def set_deq_scale(scale: Any) -> None:
    current().call(scalar.write_register, "set_deq_scale", "deq_scale", float16, data=[scale])


def compare(*arguments: Any, **keywords: Any) -> None:
    """compare(dst, src0, src1, cmp_mode, ...), or without `dst` into the compare register."""
    bound = _bind(arguments, keywords, "src0 src1 cmp_mode mask repeat_params", is_set_mask=True)
    if bound and isinstance(bound[2], CMPMODE):
        extent = _repeats(bound[3], 1, _strides(bound[4]), bound[5])
        current().call(elementwise.compare, None, (operand(bound[0]), operand(bound[1])), bound[2].name, extent)
    else:
        _compare(*arguments, **keywords)


def _compare(dst: Any, src0: Any, src1: Any, cmp_mode: CMPMODE, *arguments: Any, **keywords: Any) -> None:
    extent = extent_of("compare", arguments, keywords)
    current().call(elementwise.compare, operand(dst), (operand(src0), operand(src1)), cmp_mode.name, extent)


def compare_scalar(dst: Any, src0: Any, src1_scalar: Any, cmp_mode: CMPMODE, *arguments: Any, **keywords: Any) -> None:
    extent = extent_of("compare_scalar", arguments, keywords)
    current().call(elementwise.compare, operand(dst), (operand(src0),), cmp_mode.name, extent, data=[src1_scalar])


def get_cmp_mask(dst: Any) -> None:
    current().call(elementwise.move_compare_register, operand(dst), True)


def set_cmp_mask(src: Any) -> None:
    current().call(elementwise.move_compare_register, operand(src), False)


def select(*arguments: Any, **keywords: Any) -> None:
    """select(dst, sel_mask, src0, src1, sel_mode, ...), where `src1` may be a scalar."""
    bound = _bind(arguments, keywords, "dst src0 src1 repeat_times repeat_params sel_mode")
    bound = bound if bound and isinstance(bound[5], SelMode) else None
    if bound and bound[5] is SelMode.VSEL_CMPMASK_SPR:
        extent = _repeats(None, bound[3], _strides(bound[4]), False)
        current().call(
            elementwise.select, operand(bound[0]), None, (operand(bound[1]), operand(bound[2])), True, extent
        )
    elif bound or _bind(arguments, keywords, "dst sel_mask src0 repeat_times repeat_params"):
        raise Fault("unsupported", "a select that takes an address or a scalar from set_cmp_mask is not simulated")
    else:
        _select(*arguments, **keywords)


def _select(dst: Any, sel_mask: Any, src0: Any, src1: Any, sel_mode: SelMode, *arguments: Any, **keywords: Any) -> None:
    two_tensors = isinstance(src1, BaseTensor)
    if not isinstance(sel_mode, SelMode) or two_tensors == (sel_mode is SelMode.VSEL_TENSOR_SCALAR_MODE):
        raise Fault(
            "unsupported", "select takes a scalar src1 with VSEL_TENSOR_SCALAR_MODE, and a tensor with the other modes"
        )
    sources = (operand(src0), operand(src1)) if two_tensors else (operand(src0),)
    current().call(
        elementwise.select, operand(dst), operand(sel_mask), sources, sel_mode is SelMode.VSEL_CMPMASK_SPR,
        extent_of("select", arguments, keywords), data=[] if two_tensors else [src1],
    )  # fmt: skip


def set_vector_mask(*arguments: Any, **keywords: Any) -> None:
    """set_vector_mask(length, dtype, mode) or set_vector_mask(mask_high, mask_low, dtype, mode)."""
    bound = _bind(arguments, keywords, "length", dtype=None, mode=MaskMode.NORMAL)
    if bound and isinstance(bound[1], DataType | None):
        current().call(scalar.set_modes, ("mask", bound[0]))
    elif bound := _bind(arguments, keywords, "mask_high mask_low", dtype=None, mode=MaskMode.NORMAL):
        current().call(scalar.set_modes, ("mask", (bound[1], bound[0])))
    else:
        raise _no_form("set_vector_mask", "length dtype mode", "mask_high mask_low dtype mode")


def reset_mask() -> None:
    current().call(scalar.set_modes, ("mask", None))


def set_mask_count() -> None:
    current().call(scalar.set_modes, ("counter_mask", True))


def set_mask_norm() -> None:
    current().call(scalar.set_modes, ("counter_mask", False))


def _reduce_groups(
    name: str, dst: Any, src: Any, mask: Any, times: Any, dst_stride: Any, strides: Strides, set_mask: Any,
    fields: tuple[str, ...] = ("value",),
) -> None:  # fmt: skip
    group, _, how = name.split("_")
    extent = _repeats(mask, times, (_DENSE, strides), set_mask)
    group = "repeat" if group == "whole" else group
    current().call(reductions.reduce_groups, name, group, how, operand(dst), operand(src), extent, dst_stride, fields)


def _block_reduce(name: str) -> Callable[..., None]:
    def call(
        dst: Any, src: Any, repeat: Any, mask: Any, dst_rep_stride: Any, src_blk_stride: Any, src_rep_stride: Any,
        is_set_mask: Any = True,
    ) -> None:  # fmt: skip
        _reduce_groups(name, dst, src, mask, repeat, dst_rep_stride, (src_blk_stride, src_rep_stride), is_set_mask)

    return _named(name, call)


def _whole_extreme(name: str) -> Callable[..., None]:
    def call(
        dst: Any, src: Any, mask: Any, repeat_time: Any, dst_rep_stride: Any, src_blk_stride: Any, src_rep_stride: Any,
        order: ReduceOrder = ReduceOrder.ORDER_VALUE_INDEX, is_set_mask: Any = True,
    ) -> None:  # fmt: skip
        strides = (src_blk_stride, src_rep_stride)
        _reduce_groups(name, dst, src, mask, repeat_time, dst_rep_stride, strides, is_set_mask, _ORDERS[order])

    return _named(name, call)


block_reduce_sum, block_reduce_max, block_reduce_min = (
    _block_reduce(f"block_reduce_{how}") for how in ("sum", "max", "min")
)
whole_reduce_max, whole_reduce_min = map(_whole_extreme, ("whole_reduce_max", "whole_reduce_min"))


def whole_reduce_sum(
    dst: Any, src: Any, mask: Any, repeat_time: Any, dst_rep_stride: Any, src_blk_stride: Any, src_rep_stride: Any,
    is_set_mask: Any = True,
) -> None:  # fmt: skip
    _reduce_groups(
        "whole_reduce_sum", dst, src, mask, repeat_time, dst_rep_stride, (src_blk_stride, src_rep_stride), is_set_mask
    )


def pair_reduce_sum(
    dst: Any, src: Any, repeat_time: Any, mask: Any, dst_rep_stride: Any, src_blk_stride: Any, src_rep_stride: Any,
    is_set_mask: Any = True,
) -> None:  # fmt: skip
    _reduce_groups(
        "pair_reduce_sum", dst, src, mask, repeat_time, dst_rep_stride, (src_blk_stride, src_rep_stride), is_set_mask
    )


def repeat_reduce_sum(
    dst: Any, src: Any, repeat_time: Any, mask: Any, dst_blk_stride: Any, src_blk_stride: Any, dst_rep_stride: Any,
    src_rep_stride: Any, is_set_mask: Any = True,
) -> None:  # fmt: skip
    _reduce_groups(
        "repeat_reduce_sum", dst, src, mask, repeat_time, dst_rep_stride, (src_blk_stride, src_rep_stride), is_set_mask
    )


def _reduce_all(how: str) -> Callable[..., None]:
    name, form = f"reduce_{how}", "mask repeat_time src_rep_stride"
    optional = {} if how == "sum" else {"cal_index": False}

    def call(dst: Any, src: Any, shared_tmp_buffer: Any, *arguments: Any, **keywords: Any) -> None:
        extent: Extent
        if bound := _bind(arguments, keywords, "count", **optional):
            extent = Count(bound[0])
        elif bound := _bind(arguments, keywords, form, **optional):
            extent = _repeats(bound[0], bound[1], (_DENSE, (1, bound[2])))
        else:
            raise _no_form(name, "count", form)
        tensors = operand(dst), operand(src), operand(shared_tmp_buffer)
        current().call(reductions.reduce_all, how, *tensors, extent, bool(optional) and bound[-1])

    return _named(name, call)


reduce_sum, reduce_max, reduce_min = map(_reduce_all, ("sum", "max", "min"))


def brcb(dst: Any, src0: Any, repeat_times: Any, repeat_params: params.BrcbRepeatParams) -> None:
    strides = repeat_params.dst_blk_stride, repeat_params.dst_rep_stride
    current().call(permutes.brcb, operand(dst), operand(src0), repeat_times, strides)


def gather(dst: Any, src: Any, src_offset: Any, src_base: Any, *arguments: Any, **keywords: Any) -> None:
    """Offsets and `src_base` count bytes."""
    extent: Extent
    if bound := _bind(arguments, keywords, "count"):
        extent = Count(bound[0])
    elif bound := _bind(arguments, keywords, "mask repeat_times dst_rep_stride"):
        extent = _repeats(bound[0], bound[1], ((1, bound[2]),))
    else:
        raise _no_form("gather", "count", "mask repeat_times dst_rep_stride")
    current().call(permutes.gather, operand(dst), operand(src), operand(src_offset), src_base, extent)


def gatherb(dst: Any, src0: Any, offset: Any, repeat_times: Any, repeat_params: params.GatherRepeatParams) -> None:
    strides = repeat_params.dst_blk_stride, repeat_params.dst_rep_stride
    current().call(permutes.gather_blocks, operand(dst), operand(src0), operand(offset), repeat_times, strides)


def gather_mask(
    dst: Any, src0: Any, src1_pattern: Any, reduce_mode: bool, mask: Any, params: params.GatherMaskParams,
    gather_mask_mode: Any = None,
) -> Any:  # fmt: skip
    """Pack the chosen elements together, and return how many there are."""
    pattern = operand(src1_pattern) if isinstance(src1_pattern, BaseTensor) else src1_pattern
    current().call(
        permutes.gather_mask, operand(dst), operand(src0), pattern, mask if reduce_mode else None, params.repeat_times,
        (params.src0_block_stride, params.src0_repeat_stride), params.src1_repeat_stride,
    )  # fmt: skip
    return get_gather_mask_remain_count()


def get_gather_mask_remain_count() -> Any:
    return current().call(scalar.read_register, "get_gather_mask_remain_count", "remain_count", read_back=int64)[0]


def transpose(dst: Any, src: Any, shared_tmp_buffer: Any = None, params: Any = None) -> None:
    if params is not None:
        raise Fault("unsupported", "only the 16 x 16 transpose is simulated; use trans_data_to_5hd for other shapes")
    current().call(permutes.transpose, operand(dst), operand(src))


def trans_data_to_5hd(dst_list: Any, src_list: Any, params: params.TransDataTo5HDParams) -> None:
    if not isinstance(dst_list, list | tuple):
        raise Fault("unsupported", "trans_data_to_5hd takes lists of tensors; tensors of addresses are not simulated")
    dsts, srcs = tuple(map(operand, dst_list)), tuple(map(operand, src_list))
    current().call(
        permutes.transpose_blocks, dsts, srcs, params.repeat_times, params.dst_rep_stride, params.src_rep_stride
    )
