"""pyasc's vector calls. Most are rows of the table under the same name; the rest differ only in spelling."""

from collections.abc import Sequence

from npusim.asc.calls import assignable, issue, row
from npusim.asc.tensors import LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value
from npusim.isa import vector_structures
from npusim.isa.context import isa_version
from npusim.isa.dtypes import DataType, float32, uint32
from npusim.isa.operands import Structure
from npusim.isa.sorts import record_bytes
from npusim.staging.kernel import staging

BinaryRepeatParams = assignable(vector_structures.BinaryRepeatParams)
BrcbRepeatParams = assignable(vector_structures.BrcbRepeatParams)
CopyRepeatParams = assignable(vector_structures.CopyRepeatParams)
GatherMaskParams = assignable(vector_structures.GatherMaskParams)
GatherRepeatParams = assignable(vector_structures.GatherRepeatParams)
MrgSort4Info = assignable(vector_structures.MrgSort4Info)
MrgSortSrcList = assignable(vector_structures.MrgSortSrcList)
TransDataTo5HDParams = assignable(vector_structures.TransDataTo5HDParams)
TransposeParamsExt = assignable(vector_structures.TransposeParamsExt)
UnaryRepeatParams = assignable(vector_structures.UnaryRepeatParams)
VdeqInfo = assignable(vector_structures.VdeqInfo)

abs, exp, ln, relu, sqrt = map(row, ("abs", "exp", "ln", "relu", "sqrt"))
rsqrt, reciprocal, bitwise_not = map(row, ("rsqrt", "reciprocal", "bitwise_not"))
add, sub, mul, div, max, min = map(row, ("add", "sub", "mul", "div", "max", "min"))
bitwise_and, bitwise_or, add_relu, sub_relu = map(row, ("bitwise_and", "bitwise_or", "add_relu", "sub_relu"))
mul_add_dst, fused_mul_add, fused_mul_add_relu = map(row, ("mul_add_dst", "fused_mul_add", "fused_mul_add_relu"))
adds, muls, maxs, mins, axpy = map(row, ("adds", "muls", "maxs", "mins", "axpy"))
leaky_relu, shift_left, shift_right = map(row, ("leaky_relu", "shift_left", "shift_right"))
duplicate, copy, cast = map(row, ("duplicate", "copy", "cast"))
compare, compare_scalar, select = map(row, ("compare", "compare_scalar", "select"))
get_cmp_mask, set_cmp_mask, set_deq_scale = map(row, ("get_cmp_mask", "set_cmp_mask", "set_deq_scale"))
set_vector_mask, reset_mask = map(row, ("set_vector_mask", "reset_mask"))
set_mask_count, set_mask_norm = map(row, ("set_mask_count", "set_mask_norm"))
block_reduce_sum, pair_reduce_sum = map(row, ("block_reduce_sum", "pair_reduce_sum"))
block_reduce_max, block_reduce_min = map(row, ("block_reduce_max", "block_reduce_min"))
whole_reduce_sum, repeat_reduce_sum = map(row, ("whole_reduce_sum", "repeat_reduce_sum"))
whole_reduce_max, whole_reduce_min = map(row, ("whole_reduce_max", "whole_reduce_min"))
reduce_sum, reduce_max, reduce_min = map(row, ("reduce_sum", "reduce_max", "reduce_min"))
add_relu_cast, sub_relu_cast, mul_cast = map(row, ("add_relu_cast", "sub_relu_cast", "mul_cast"))
add_deq_relu, cast_deq = map(row, ("add_deq_relu", "cast_deq"))
brcb, gather, gatherb, scatter = map(row, ("brcb", "gather", "gatherb", "scatter"))
sort32, sort, rp_sort16, mrg_sort4 = map(row, ("sort32", "sort", "rp_sort16", "mrg_sort4"))
proposal_concat, proposal_extract = map(row, ("proposal_concat", "proposal_extract"))


def gather_mask(*arguments: object, **keywords: object) -> int:
    """Pack the chosen elements together, and return how many there are."""
    issue("gather_mask", *arguments, **keywords)
    return get_gather_mask_remain_count()


def get_gather_mask_remain_count() -> int:
    return issue("get_gather_mask_remain_count")[0]


def transpose(
    dst: LocalTensor, src: LocalTensor, shared_tmp_buffer: LocalTensor | None = None, params: Structure | None = None
) -> None:
    issue("transpose", dst, src, *(given for given in (shared_tmp_buffer, params) if given is not None))


def trans_data_to_5hd(
    dst_list: Sequence[LocalTensor | int] | LocalTensor, src_list: Sequence[LocalTensor | int] | LocalTensor,
    params: Structure, dtype: DataType | None = None,
) -> None:  # fmt: skip
    """Each list has 16 tensors or 16 addresses, or is a tensor of uint64 that holds the addresses.

    The type at the addresses is `dtype`, or else that of the tensors whose get_phy_addr gave them.
    """
    dtype = dtype or _type_at(dst_list)
    lists = [
        [rows.get_value(row) for row in range(16)] if isinstance(rows, LocalTensor) else rows
        for rows in (dst_list, src_list)
    ]
    issue("trans_data_to_5hd", *lists, params, *([dtype] if dtype else []))


def _type_at(rows: Sequence[LocalTensor | int] | LocalTensor) -> DataType | None:
    """Return None for a list of tensors, which have their own type."""
    known = staging().address_types
    if isinstance(rows, LocalTensor):
        dtype = known.in_table(rows.base)
    elif len(rows) and isinstance(first := rows[0], int | Value):
        dtype = known.at(first)
    else:
        return None
    if dtype is None:
        remedy = "take each straight from get_phy_addr, or pass dtype"
        raise Fault("unsupported", f"trans_data_to_5hd cannot tell the element type at its addresses; {remedy}")
    return dtype


def get_acc_val(dtype: DataType = float32) -> float:
    """Return the result of the last reduce_sum with a count."""
    return current().cast(issue("get_acc_val")[0], dtype)


def get_reduce_max_min_count(dtype: DataType = float32) -> tuple[float, int]:
    """Return the extreme over all repeats of the last maximum or minimum, and the number of its lane among them."""
    value, index = (issue("get_reduced_extreme", wants_index)[0] for wants_index in (False, True))
    return current().cast(value, dtype), current().cast(index, uint32)


def mrg_sort(
    dst: LocalTensor, sort_list: Structure, element_count_list: Structure | tuple[int, ...] = (),
    sorted_num: list[int] | ScalarArray | None = None, valid_bit: int = 15, repeat_time: int = 1,
    is_exhausted_suspension: bool = False, *, params: Structure | None = None,
) -> None:  # fmt: skip
    """Merge two to four sorted runs. After `sort_list` comes a MrgSort4Info, or its fields one by one."""
    info = params or element_count_list
    if isinstance(info, Structure):
        issue("mrg_sort", dst, sort_list, info)
        return
    name = "mrg_sort4" if isa_version(current().chip) == 200 else "mrg_sort"
    issue(name, dst, sort_list, MrgSort4Info(info, is_exhausted_suspension, valid_bit, repeat_time))
    if is_exhausted_suspension and sorted_num is not None:
        for run, count in enumerate(get_mrg_sort_result()):
            sorted_num[run] = count


def get_mrg_sort_result() -> tuple[int, ...]:
    """Return how many records of each of the four runs a merge took before one was exhausted."""
    return tuple(issue("get_mrg_sort_count", run)[0] for run in range(4))


def get_sort_len(elem_count: int, dtype: DataType = float32) -> int:
    """Return the elements of `dtype` that so many records of a score and an index take."""
    return elem_count * (record_bytes(isa_version(current().chip), dtype) // dtype.sizeof())


def get_sort_offset(elem_offset: int, dtype: DataType = float32) -> int:
    return get_sort_len(elem_offset, dtype)
