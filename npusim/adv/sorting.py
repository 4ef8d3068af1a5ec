"""What goes with asc.sort: preparing its scores, splitting its records, and the k best of each row."""

import math

from npusim import asc
from npusim.adv.rows import ROWS_AT_ONCE, RowShape, combine, copy
from npusim.adv.scratch import Elements, claim_all, need_apart, whole
from npusim.adv.shapes import arange
from npusim.adv.steps import barrier, check_types, is_310p, library_function, refuse_if, step
from npusim.asc import LocalTensor, int32, uint32
from npusim.asc.calls import issue, set_and_wait
from npusim.isa.sorts import PROPOSAL_LABEL, PROPOSAL_SCORE
from npusim.ops.vector.instructions import UbRows

__all__ = ["concat", "extract", "topk"]

_RUN = 32  # the scores that one repeat of the 910B sorts


def concat(dst: LocalTensor, src: LocalTensor, tmp: LocalTensor, repeat_time: int) -> None:
    """Prepare scores for asc.sort, and make `dst` another name for the result.

    The 910B sorts them as they are. The 310P puts them into proposals in `tmp`, 16 a repeat.
    """
    check_types("concat", src, tmp)
    if is_310p():
        issue("proposal_concat", tmp, src, repeat_time, PROPOSAL_SCORE)
        src = tmp
    for name in vars(src):
        setattr(dst, name, getattr(src, name))


def extract(dst_value: LocalTensor, dst_index: LocalTensor, src: LocalTensor, repeat_time: int) -> None:
    """Split sorted records into their scores and their indices: 32 a repeat on the 910B, and 16 on the 310P."""
    check_types("extract", dst_value, src)
    params, indices = asc.GatherMaskParams(1, repeat_time, 8, 0), dst_index.reinterpret_cast(src.dtype)
    if not is_310p():
        asc.gather_mask(dst_value, src, 1 if src.dtype is asc.float32 else 3, False, 0, params)
        asc.gather_mask(dst_index, src.reinterpret_cast(dst_index.dtype), 2, False, 0, params)
        return
    issue("proposal_extract", dst_value, src, repeat_time, PROPOSAL_SCORE)
    if src.dtype is asc.float32:
        issue("proposal_extract", indices, src, repeat_time, PROPOSAL_LABEL)
    else:  # the halves of an index are the second of each four elements
        asc.gather_mask(indices, src, 4, False, 0, params)


def topk_row_bytes(pitch: int, record_bytes: int, has_indices: bool) -> int:
    """Return the room for one row's records, twice, and for its indices. The 310P's proposals take a third."""
    return pitch * (record_bytes * (2 if record_bytes == 8 else 3) + 4 * (not has_indices))


@asc.jit
def _scores(spare: LocalTensor, src: LocalTensor, shape: RowShape, is_largest: bool) -> None:
    """Copy rows so that the wanted scores are the largest, and the padding of their last run the smallest."""
    rows, pitch, columns = shape
    step("muls", spare, src, 1.0 if is_largest else -1.0, rows * pitch)
    if columns < pitch:
        padding = asc.number(2**_RUN, asc.int64) - (asc.number(1, asc.int64) << (columns % _RUN))
        stride = _RUN // src.dtype.per_block
        step("duplicate", spare[pitch - _RUN :], -math.inf, [padding, 0], rows, 1, stride)


def _take_best(values: LocalTensor, indices: LocalTensor, records: LocalTensor, k: int, runs: int) -> None:
    """Write the first k records of each run of 32, or of one longer run, with no gaps between them."""
    parts, params = 8 // records.dtype.sizeof(), asc.GatherMaskParams(1, runs, 8, 0)
    issue("gather_mask", values, records, 1 if parts == 2 else 3, True, parts * k, params)
    step("gather_mask", indices, records.reinterpret_cast(int32), 2, True, 2 * k, params)


@library_function
def topk(
    values: LocalTensor, indices: LocalTensor, src: LocalTensor, src_indices: LocalTensor | None,
    finish: LocalTensor | None, k: int, shape: RowShape, is_largest: bool = True,
    temp_buffer: LocalTensor | None = None, small: bool = False, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Write the k largest or smallest of each row, in order, and their indices. A row of a result starts at a block.

    `src_indices` has one row, for all. Rows for which `finish` is set get `shape.columns` as every index.
    With `small`, rows have 32 elements, each has its own indices, and those of the results follow without gaps.
    """
    check_types("topk", values, src)
    check_types("topk", indices, dtypes=("int32",))
    rows, pitch, columns = RowShape(*shape)
    columns = columns if columns > 0 else pitch
    refuse_if(pitch != whole(columns, _RUN), "adv.topk needs rows that are padded to the next multiple of 32 elements")
    refuse_if((k < 1) | (k > columns), "adv.topk needs a k from 1 to the length of a row")
    need_apart("topk", "src and values", Elements(src, rows * pitch), Elements(values, rows * k))
    shape, used = RowShape(rows, pitch, columns), [Elements(src, rows * pitch), Elements(values, rows * k)]
    if small:
        refuse_if(is_310p(), "the small mode of adv.topk is not simulated on the 310P")
        refuse_if((pitch != _RUN) | (finish is not None), "the small mode of adv.topk takes rows of 32, and no finish")
        _topk_of_runs(values, indices, src, src_indices, k, shape, is_largest, temp_buffer, used)
    else:
        _topk_of_rows(values, indices, src, src_indices, k, shape, is_largest, temp_buffer, used)
    if not is_largest:
        step("muls", values, values, -1.0, rows * k if small else (rows - 1) * whole(k, src.dtype.per_block) + k)
    if finish is not None:
        set_and_wait(asc.HardEvent.V_S)
        for row in range(rows):
            if finish.get_value(row) != 0:
                step("duplicate", indices[row * whole(k, 8) :], columns, k)


@asc.jit
def _topk_of_rows(
    values: LocalTensor, indices: LocalTensor, src: LocalTensor, src_indices: LocalTensor | None, k: int,
    shape: RowShape, is_largest: bool, temp_buffer: LocalTensor | None, used: list[Elements],
) -> None:  # fmt: skip
    (rows, pitch, columns), dtype, record = shape, src.dtype, asc.get_sort_len(1, src.dtype)
    size = topk_row_bytes(pitch, record * dtype.sizeof(), src_indices is not None)
    scratch = claim_all("topk", temp_buffer, used, size)
    records, work = scratch.take(dtype, pitch * record), scratch.take(dtype, pitch * record)
    proposals = scratch.take(dtype, pitch * record * is_310p())
    if src_indices is None:
        src_indices = scratch.take(int32, pitch)
        arange(src_indices, 0, 1, pitch)
    places, per_repeat = src_indices.reinterpret_cast(uint32), 16 if is_310p() else _RUN
    for row in range(rows):
        scores = src[row * pitch :]
        if (columns < pitch) | (is_largest == 0):
            _scores(work, scores, RowShape(1, pitch, columns), is_largest)
            _sort(records, work, places, proposals, work, pitch // per_repeat)
        else:
            _sort(records, scores, places, proposals, work, pitch // per_repeat)
        best, their_indices = values[row * whole(k, dtype.per_block) :], indices[row * whole(k, 8) :]
        if is_310p():
            extract(work, proposals.reinterpret_cast(uint32), records, asc.ceildiv(k, per_repeat))
            barrier()
            copy(best, work, k)
            copy(their_indices, proposals.reinterpret_cast(int32), k)
        else:
            _take_best(best, their_indices, records, k, 1)


def _sort(
    records: LocalTensor, scores: LocalTensor, places: LocalTensor, proposals: LocalTensor, work: LocalTensor,
    repeats: int,
) -> None:  # fmt: skip
    if is_310p():
        step("proposal_concat", proposals, scores, repeats, PROPOSAL_SCORE)
    step("sort", records, proposals if is_310p() else scores, places, work, repeats, True)


@asc.jit
def _topk_of_runs(
    values: LocalTensor, indices: LocalTensor, src: LocalTensor, src_indices: LocalTensor | None, k: int,
    shape: RowShape, is_largest: bool, temp_buffer: LocalTensor | None, used: list[Elements],
) -> None:  # fmt: skip
    (rows, _, columns), dtype, count = shape, src.dtype, shape.rows * _RUN
    scratch = claim_all("topk", temp_buffer, used, count * (8 + dtype.sizeof() + 4 * (src_indices is None)))
    records, scores = scratch.take(dtype, count * 8 // dtype.sizeof()), scratch.take(dtype, count)
    if src_indices is None:
        src_indices = scratch.take(int32, count)
        arange(src_indices, 0, 1, _RUN)
        combine("copy", [UbRows(src_indices[_RUN:], _RUN), UbRows(src_indices, 0)], rows - 1, _RUN)
    for first in range(0, rows, ROWS_AT_ONCE):
        now, start = min(ROWS_AT_ONCE, rows - first), first * _RUN
        _scores(scores, src[start:], RowShape(now, _RUN, columns), is_largest)
        step("sort32", records, scores, src_indices[start:].reinterpret_cast(uint32), now)
        _take_best(values[first * k :], indices[first * k :], records, k, now)
