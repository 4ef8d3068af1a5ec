"""pyasc's sorts. They make and merge 8-byte records of a score and an index."""

from dataclasses import dataclass
from typing import Any

from npusim.asc.tensors import operand
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import sorts
from npusim.isa.dtypes import DataType, float32
from npusim.staging.records import Record


@dataclass(eq=False)
class MrgSortSrcList(Record):
    dtype: DataType
    src1: Any
    src2: Any
    src3: Any = None
    src4: Any = None


@dataclass(eq=False)
class MrgSort4Info(Record):
    element_lengths: Any
    if_exhausted_suspension: Any = False
    valid_bit: Any = 15
    repeat_times: Any = 1


def get_sort_len(elem_count: Any, dtype: DataType = float32) -> Any:
    """Return the elements of `dtype` that so many records take."""
    return elem_count * (sorts.RECORD_BYTES // dtype.sizeof())


def get_sort_offset(elem_offset: Any, dtype: DataType = float32) -> Any:
    return get_sort_len(elem_offset, dtype)


def sort32(dst: Any, src0: Any, src1: Any, repeat_time: Any) -> None:
    current().call(sorts.sort, operand(dst), operand(src0), operand(src1), repeat_time, False)


def sort(dst: Any, concat: Any, index: Any, tmp: Any, repeat_time: Any, is_full_sort: bool = False) -> None:
    current().call(sorts.sort, operand(dst), operand(concat), operand(index), repeat_time, is_full_sort)


def mrg_sort(
    dst: Any, sort_list: MrgSortSrcList, element_count_list: Any = None, sorted_num: Any = None, valid_bit: Any = 15,
    repeat_time: Any = 1, is_exhausted_suspension: Any = False, *, params: MrgSort4Info | None = None,
) -> None:  # fmt: skip
    """Merge two to four sorted runs. After `sort_list` comes a MrgSort4Info, or its fields one by one."""
    info = params or element_count_list
    if not isinstance(info, MrgSort4Info):
        info = MrgSort4Info(element_count_list, is_exhausted_suspension, valid_bit, repeat_time)
    if info.if_exhausted_suspension:
        raise Fault("unsupported", "a mrg_sort that stops when one run is exhausted is not simulated")
    runs = (sort_list.src1, sort_list.src2, sort_list.src3, sort_list.src4)
    sources = tuple(operand(run) for run in runs if run is not None)
    current().call(sorts.merge, operand(dst), sources, tuple(info.element_lengths), info.valid_bit, info.repeat_times)
