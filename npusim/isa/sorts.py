"""Sorting and merging, in descending order of score."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.op import Memory, Tensor, ceil_div
from npusim.isa.operands import need_range
from npusim.isa.permutes import check_operands
from npusim.isa.repeats import emit_vector
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.vector_structures import MrgSort4Info, MrgSortSrcList

RECORD_BYTES = 8
_RUNS = {0b11: 2, 0b111: 3, 0b1111: 4}


@instruction("sort32", op_name="sort")
def sort32(ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, repeat_time: int) -> None:
    _sort(ctx, dst, src0, src1, repeat_time, merge=False)


@instruction("sort")
def sort(
    ctx: Context, dst: Tensor, concat: Tensor, index: Tensor, tmp: Tensor | None, repeat_time: int,
    is_full_sort: bool = False,
) -> None:  # fmt: skip
    _sort(ctx, dst, concat, index, repeat_time, is_full_sort)


def _sort(ctx: Context, dst: Tensor, scores: Tensor, indices: Tensor, repeats: int, merge: bool) -> None:
    """Sort runs of 32 in descending order, or everything if `merge`, into 8-byte (score, index) records."""
    name, dtype = "sort", scores.dtype
    check_operands(name, dst, scores, indices)
    ctx.need_dtype(f"the indices of {name}", indices.dtype, ("uint32", "int32"))
    need_range(name, 0, 255, repeat_times=repeats)
    count = 32 * repeats
    keys, payload, target = (
        scores.access(False, dtype.bytes(count)),
        indices.access(False, 4 * count),
        dst.access(True, RECORD_BYTES * count),
    )

    def execute(storage: Storage, *_: object) -> None:
        shape = (storage.lanes, -1, count if merge else 32)
        values = storage.view(keys).view(dtype.numpy).reshape(shape)
        order = np.argsort(-values, axis=2, kind="stable")
        columns = values.view(f"u{dtype.sizeof()}"), storage.view(payload).view(np.uint32).reshape(shape)
        records = np.stack([np.take_along_axis(column, order, 2) for column in columns], axis=-1)
        storage.write(target, records.reshape(storage.lanes, -1).view(np.uint8))

    passes = 1
    while merge and 4 ** (passes - 1) < repeats:  # each merge joins four sorted runs
        passes += 1
    emit_vector(ctx, name, "sort", dtype, repeats * passes, execute, accesses=[keys, payload, target], passes=passes)


@instruction("mrg_sort")
def merge(ctx: Context, dst: Tensor, sort_list: MrgSortSrcList, params: MrgSort4Info) -> None:
    """Merge sorted runs of records. Each further repeat takes the records that follow those of the last."""
    if params.if_exhausted_suspension:
        raise Fault("unsupported", "a mrg_sort that stops when one run is exhausted is not simulated")
    name, dtype, used = ctx.name, dst.dtype, _RUNS.get(params.valid_bit, 0)
    runs = [run for run in (sort_list.src1, sort_list.src2, sort_list.src3, sort_list.src4) if run]
    lengths, repeats = params.element_lengths, params.repeat_times
    if not 2 <= used <= min(len(runs), len(lengths)):
        raise Fault("unsupported", f"{name}: valid_bit must be 3, 7 or 15, with a run and a length for each bit")
    need_same_dtype(name, dst, *runs)
    need_memory(name, (Memory.UB,), dst, *runs)
    need_aligned(name, dst)
    need_aligned(name, *runs, to=RECORD_BYTES)
    need_range(name, 0, 255, repeat_times=repeats)
    for length in lengths[:used]:
        need_range(name, 0, 4095, element_lengths=length)
    total = sum(lengths[:used])
    over_repeats = (repeats, total * RECORD_BYTES)
    sources = [run.access(False, n * RECORD_BYTES, over_repeats) for run, n in zip(runs, lengths[:used]) if n]
    target = dst.access(True, total * RECORD_BYTES, over_repeats)

    def execute(storage: Storage, *_: object) -> None:
        raw = np.concatenate([storage.view(source) for source in sources], axis=2)
        records = raw.reshape(storage.lanes, repeats, total, RECORD_BYTES)
        order = np.argsort(-records.view(dtype.numpy)[..., :1], axis=2, kind="stable")
        storage.write(target, np.take_along_axis(records, order, 2).reshape(raw.shape))

    emit_vector(ctx, name, "sort", dtype, repeats * ceil_div(total, 32), execute, accesses=[*sources, target])
