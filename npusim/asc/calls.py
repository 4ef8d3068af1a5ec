"""pyasc's instructions. Most are a row of the table under the same name; the rest differ only in spelling."""

from collections.abc import Callable

from npusim.asc.tensors import BaseTensor, GlobalAddress, GlobalTensor, LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value
from npusim.isa import structures
from npusim.isa.dtypes import DataType, float32
from npusim.isa.enums import CacheLine, CO2Layout
from npusim.isa.operands import Structure
from npusim.isa.sorts import RECORD_BYTES
from npusim.isa.table import OVERLOADS


def issue(name: str, /, *arguments: object, **keywords: object) -> list[Value]:
    return current().issue(name, [*map(_operand, arguments)], {key: _operand(value) for key, value in keywords.items()})


def _operand(value: object) -> object:
    """Return an argument as the table takes it, with the values that it has at this point of the kernel."""
    if isinstance(value, BaseTensor):
        return value.operand()
    if isinstance(value, Structure):
        fixed: Structure = object.__new__(
            next(cls for cls in type(value).__mro__ if cls.__module__ == structures.__name__)
        )
        vars(fixed).update({name: _operand(getattr(value, name)) for name in value.__dataclass_fields__})
        return fixed
    if isinstance(value, list | tuple | ScalarArray):
        return tuple(map(_operand, value))
    if isinstance(value, GlobalAddress):
        message = "expected a tensor, but got GlobalAddress; wrap it with GlobalTensor and set_global_buffer"
        raise Fault("unsupported", message)
    return value


def _row(name: str) -> Callable[..., None]:
    def call(*arguments: object, **keywords: object) -> None:
        issue(name, *arguments, **keywords)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = "\n".join(f"{name}({', '.join(p.name for p in row.parameters)})" for row in OVERLOADS[name])
    return call


abs, exp, ln, relu, sqrt = map(_row, ("abs", "exp", "ln", "relu", "sqrt"))
rsqrt, reciprocal, bitwise_not = map(_row, ("rsqrt", "reciprocal", "bitwise_not"))
add, sub, mul, div, max, min = map(_row, ("add", "sub", "mul", "div", "max", "min"))
bitwise_and, bitwise_or, add_relu, sub_relu = map(_row, ("bitwise_and", "bitwise_or", "add_relu", "sub_relu"))
mul_add_dst, fused_mul_add, fused_mul_add_relu = map(_row, ("mul_add_dst", "fused_mul_add", "fused_mul_add_relu"))
adds, muls, maxs, mins, axpy = map(_row, ("adds", "muls", "maxs", "mins", "axpy"))
leaky_relu, shift_left, shift_right = map(_row, ("leaky_relu", "shift_left", "shift_right"))
duplicate, copy, cast = map(_row, ("duplicate", "copy", "cast"))
compare, compare_scalar, select = map(_row, ("compare", "compare_scalar", "select"))
get_cmp_mask, set_cmp_mask, set_deq_scale = map(_row, ("get_cmp_mask", "set_cmp_mask", "set_deq_scale"))
set_vector_mask, reset_mask = map(_row, ("set_vector_mask", "reset_mask"))
set_mask_count, set_mask_norm = map(_row, ("set_mask_count", "set_mask_norm"))
block_reduce_sum, pair_reduce_sum = map(_row, ("block_reduce_sum", "pair_reduce_sum"))
block_reduce_max, block_reduce_min = map(_row, ("block_reduce_max", "block_reduce_min"))
whole_reduce_sum, repeat_reduce_sum = map(_row, ("whole_reduce_sum", "repeat_reduce_sum"))
whole_reduce_max, whole_reduce_min = map(_row, ("whole_reduce_max", "whole_reduce_min"))
reduce_sum, reduce_max, reduce_min = map(_row, ("reduce_sum", "reduce_max", "reduce_min"))
brcb, gather, gatherb, trans_data_to_5hd = map(_row, ("brcb", "gather", "gatherb", "trans_data_to_5hd"))
sort32, sort = map(_row, ("sort32", "sort"))
data_copy_pad, set_pad_value, init_const_value = map(_row, ("data_copy_pad", "set_pad_value", "init_const_value"))
load_data, load_data_with_transpose, mmad = map(_row, ("load_data", "load_data_with_transpose", "mmad"))
set_load_data_padding_value = _row("set_load_data_padding_value")
set_hf32_mode, set_hf32_trans_mode = map(_row, ("set_hf32_mode", "set_hf32_trans_mode"))
set_atomic_add, set_atomic_max, set_atomic_min = map(_row, ("set_atomic_add", "set_atomic_max", "set_atomic_min"))
set_atomic_type, set_atomic_none = map(_row, ("set_atomic_type", "set_atomic_none"))
set_flag, wait_flag, pipe_barrier = map(_row, ("set_flag", "wait_flag", "pipe_barrier"))
cross_core_set_flag, cross_core_wait_flag = map(_row, ("cross_core_set_flag", "cross_core_wait_flag"))
init_soc_state, scalar_work = map(_row, ("init_soc_state", "scalar_work"))


def data_copy(
    dst: BaseTensor, src: BaseTensor, count: int | Structure | None = None, enhanced_params: Structure | None = None, *,
    repeat_params: Structure | None = None, intri_params: Structure | None = None,
) -> None:  # fmt: skip
    """Copy a number of elements, rounded down to 32 B, or as a parameter structure says."""
    issue("data_copy", dst, src, *(p for p in (count, repeat_params, intri_params, enhanced_params) if p is not None))


def fixpipe(dst: BaseTensor, src: BaseTensor, *arguments: object, **keywords: object) -> None:
    """fixpipe(dst, src, params, config), with a tensor of scales before `params` for the V modes."""
    has_scales = arguments and isinstance(arguments[0], LocalTensor)
    scales, *rest = arguments if has_scales else (keywords.pop("cbuf_workspace", None), *arguments)

    def with_layout(params: object, config: object = None) -> None:
        chosen = config() if callable(config) else config
        issue("fixpipe", dst, src, scales, params, getattr(chosen, "layout", chosen) if chosen else CO2Layout.ROW_MAJOR)

    with_layout(*rest, **keywords)


def gather_mask(*arguments: object, **keywords: object) -> int:
    """Pack the chosen elements together, and return how many there are."""
    issue("gather_mask", *arguments, **keywords)
    return get_gather_mask_remain_count()


def get_gather_mask_remain_count() -> int:
    return issue("get_gather_mask_remain_count")[0]


def transpose(
    dst: LocalTensor, src: LocalTensor, shared_tmp_buffer: LocalTensor | None = None, params: object = None
) -> None:
    if params is not None:
        raise Fault("unsupported", "only the 16 x 16 transpose is simulated; use trans_data_to_5hd for other shapes")
    issue("transpose", dst, src)


def mrg_sort(
    dst: LocalTensor, sort_list: Structure, element_count_list: Structure | tuple[int, ...] = (),
    sorted_num: object = None, valid_bit: int = 15, repeat_time: int = 1, is_exhausted_suspension: bool = False, *,
    params: Structure | None = None,
) -> None:  # fmt: skip
    """Merge two to four sorted runs. After `sort_list` comes a MrgSort4Info, or its fields one by one."""
    info = params or element_count_list
    if not isinstance(info, Structure):
        info = structures.MrgSort4Info(info, is_exhausted_suspension, valid_bit, repeat_time)
    issue("mrg_sort", dst, sort_list, info)


def get_sort_len(elem_count: int, dtype: DataType = float32) -> int:
    """Return the elements of `dtype` that so many records of a score and an index take."""
    return elem_count * (RECORD_BYTES // dtype.sizeof())


def get_sort_offset(elem_offset: int, dtype: DataType = float32) -> int:
    return get_sort_len(elem_offset, dtype)


def data_cache_clean_and_invalid(entire_type: CacheLine | None = None, *target: object, **named: object) -> None:
    """Flush the scalar data cache, or the one line at which a global tensor starts."""
    tensor = next((value for value in (*target, *named.values()) if isinstance(value, GlobalTensor)), None)
    issue("data_cache_clean_and_invalid", tensor if entire_type is CacheLine.SINGLE_CACHE_LINE else None)


def trap() -> None:
    issue("fail", "the kernel calls trap")
