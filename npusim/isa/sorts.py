"""Sorting and merging of records, in descending order of score.

On the 910B a record is a score and an index, in 8 bytes. On the 310P it is a region proposal of eight elements, whose
fifth is the score.
"""

from typing import Annotated

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import DataType, float16, uint16
from npusim.isa.op import Access, Memory, Tensor, ceil_div
from npusim.isa.operands import Range, UInt8, need_range
from npusim.isa.overlaps import need_apart
from npusim.isa.permutes import check_operands
from npusim.isa.repeats import emit_vector, need_scratch
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_registers import read_register
from npusim.isa.vector_structures import MrgSort4Info, MrgSortSrcList

PROPOSAL_Y1, PROPOSAL_SCORE, PROPOSAL_LABEL = 1, 4, 5
ProposalField = Annotated[int, Range(0, PROPOSAL_LABEL)]
_RECORDS_PER_REPEAT = {200: 16, 220: 32}
_RUNS = {0b11: 2, 0b111: 3, 0b1111: 4}


def record_bytes(version: int, dtype: DataType) -> int:
    return dtype.bytes(8) if version == 200 else 8


def _order(records: np.ndarray, dtype: DataType, version: int) -> np.ndarray:
    """Rank the bytes of [lanes, runs, records, record] within each run. Equal scores keep their order."""
    scores = records.view(dtype.numpy)[..., PROPOSAL_SCORE if version == 200 else 0]
    return np.argsort(-scores, axis=2, kind="stable")


def _sorted(records: np.ndarray, dtype: DataType, version: int) -> np.ndarray:
    return np.take_along_axis(records, _order(records, dtype, version)[..., None], 2)


@instruction("sort32", op_name="sort", only_in=220, unit="sort")
def sort32(ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, repeat_time: UInt8) -> None:
    _sort(ctx, dst, src0, src1, repeat_time, None)


@instruction("sort")
def sort(
    ctx: Context, dst: Tensor, concat: Tensor, index: Tensor, tmp: Tensor | None, repeat_time: UInt8,
    is_full_sort: bool = False,
) -> None:  # fmt: skip
    """`concat` comes from adv.concat. On the 310P it holds proposals, into which the indices are written first."""
    if is_full_sort and tmp is None:
        raise Fault("unsupported", "sort needs tmp to merge its runs, with is_full_sort")
    _sort(ctx, dst, concat, index, repeat_time, tmp if is_full_sort else None)


def _sort(ctx: Context, dst: Tensor, scores: Tensor, indices: Tensor, repeats: int, work: Tensor | None) -> None:
    """Sort each repeat's records. Given `work`, merge them all, which leaves a copy of the result there."""
    name, dtype, version = ctx.name, scores.dtype, ctx.version
    check_operands(name, dst, scores, indices)
    ctx.need_dtype(f"the indices of {name}", indices.dtype, ("uint32",))
    size, count = record_bytes(version, dtype), _RECORDS_PER_REPEAT[version] * repeats
    keys = scores.access(False, size * count if version == 200 else dtype.bytes(count))
    payload, targets = indices.access(False, 4 * count), [dst.access(True, size * count)]
    for source in (keys, payload):
        need_apart(ctx, "a source and dst", [source], targets)
    if work:
        check_operands(name, dst, work)
        need_scratch(ctx, "tmp", work, size * count // dtype.sizeof())
        targets.append(work.access(True, size * count))
        need_apart(ctx, "dst and tmp", targets[:1], targets[1:])
    # A float16 proposal has the low half of its index in y1, and the high half in its label.
    index_fields = [PROPOSAL_Y1, PROPOSAL_LABEL] if dtype is float16 else [PROPOSAL_LABEL]
    labels = [_field(scores, True, field, count) for field in index_fields] if version == 200 else []

    def execute(storage: Storage, *_: object) -> None:
        for part, label in enumerate(labels):
            storage.write(label, storage.view(payload).reshape(storage.lanes, count, len(labels), -1)[:, :, part])
        records = storage.view(keys)
        if not labels:
            columns = records.view(f"u{dtype.sizeof()}"), storage.view(payload).view(np.uint32)
            records = np.stack(columns, axis=-1).view(np.uint8)
        result = _sorted(records.reshape(storage.lanes, 1 if work else repeats, -1, size), dtype, version)
        for target in targets:
            storage.write(target, result.reshape(storage.lanes, -1))

    passes = 1
    while work and 4 ** (passes - 1) < repeats:  # each merge joins four sorted runs
        passes += 1
    accesses = [keys, payload, *labels, *targets]
    emit_vector(ctx, dtype, repeats * passes, execute, accesses=accesses, passes=passes)


def _field(proposals: Tensor, write: bool, field: int, count: int) -> Access:
    size = proposals.dtype.sizeof()
    return proposals.access(write, size, (count, 8 * size), offset=field * size)


@instruction("proposal_concat proposal_extract", only_in=200, unit="trans_data_to_5hd")
def move_proposal_field(ctx: Context, dst: Tensor, src: Tensor, repeat_time: UInt8, mode_number: ProposalField) -> None:
    """Put consecutive elements into one field of 16 proposals a repeat, or take them out."""
    check_operands(ctx.name, dst, src)
    count, size = _RECORDS_PER_REPEAT[200] * repeat_time, dst.dtype.sizeof()
    if ctx.name == "proposal_concat":
        source, target = src.access(False, size * count), _field(dst, True, mode_number, count)
    else:
        source, target = _field(src, False, mode_number, count), dst.access(True, size * count)
    if src.base < dst.end and dst.base < src.end:  # leaving a tensor has a finding of its own
        need_apart(ctx, "src and dst", [source], [target])

    def execute(storage: Storage, *_: object) -> None:
        storage.write(target, storage.view(source).reshape(storage.view(target).shape).copy())

    emit_vector(ctx, dst.dtype, repeat_time, execute, accesses=[source, target])


@instruction("rp_sort16", op_name="sort", only_in=200, unit="sort")
def sort_proposals(ctx: Context, dst: Tensor, src: Tensor, repeat_time: UInt8) -> None:
    """Sort each 16 proposals, which may be done in place."""
    check_operands(ctx.name, dst, src)
    size = record_bytes(200, dst.dtype)
    total = size * _RECORDS_PER_REPEAT[200] * repeat_time
    source, target = src.access(False, total), dst.access(True, total)
    if src.address != dst.address:
        need_apart(ctx, "src and dst, unless they are the same,", [source], [target])

    def execute(storage: Storage, *_: object) -> None:
        records = storage.view(source).reshape(storage.lanes, repeat_time, -1, size)
        storage.write(target, _sorted(records, dst.dtype, 200).reshape(storage.lanes, -1))

    emit_vector(ctx, dst.dtype, repeat_time, execute, accesses=[source, target])


@instruction("mrg_sort", only_in=220, unit="sort")
@instruction("mrg_sort4", only_in=200, unit="sort")
def merge(ctx: Context, dst: Tensor, sort_list: MrgSortSrcList, params: MrgSort4Info) -> None:
    """Merge sorted runs of records. Each further repeat takes the records that follow those of the last."""
    name, dtype, used = ctx.name, sort_list.dtype, _RUNS.get(params.valid_bit, 0)
    runs = [run for run in (sort_list.src1, sort_list.src2, sort_list.src3, sort_list.src4)[:used] if run]
    lengths, repeats, size = params.element_lengths[:used], params.repeat_times, record_bytes(ctx.version, dtype)
    if not used or len(runs) < used or len(lengths) < used:
        raise Fault("unsupported", f"{name}: valid_bit must be 3, 7 or 15, with a run and a length for each bit")
    need_same_dtype(name, dst, dst._replace(dtype=dtype), *runs)
    need_memory(name, (Memory.UB,), dst, *runs)
    need_aligned(name, dst)
    need_aligned(name, *runs, to=size)
    for length in lengths:
        need_range(name, 0, 4095, element_lengths=length)
    in_a_row = [runs[0].address + place * lengths[0] * size for place in range(4)]
    if repeats > 1 and (len(set(lengths)) > 1 or [run.address for run in runs] != in_a_row):
        raise Fault("unsupported", f"{name} repeats only over four runs of one length that follow each other in UB")
    total, version, stops = sum(lengths), ctx.version, params.if_exhausted_suspension
    if stops and repeats > 1:
        raise Fault("unsupported", f"a {name} that stops when one run is exhausted has only one repeat")
    over_repeats = (repeats, total * size)
    sources = [run.access(False, n * size, over_repeats) for run, n in zip(runs, lengths) if n]
    target = dst.access(True, min(total * size, dst.end - dst.address) if stops else total * size, over_repeats)
    for source in sources if repeats else ():
        need_apart(ctx, "a run and dst", [source], [target])

    def execute(storage: Storage, *_: object) -> None:
        raw = np.concatenate([storage.view(source) for source in sources], axis=2)
        records = raw.reshape(storage.lanes, repeats, total, size)
        merged = _sorted(records, dtype, version).reshape(raw.shape)
        if not stops:
            storage.write(target, merged)
            return
        taken = storage.registers["merged_counts"] = _taken(_order(records, dtype, version)[:, 0], lengths)
        for room, result, count in zip(storage.view(target), merged, taken.sum(axis=1).tolist()):
            if count * size > target.burst:
                raise Fault("out_of_bounds", f"{name} merges {count} records, more than its destination holds")
            room[0, : count * size] = result[0, : count * size]

    steps = repeats * ceil_div(total, _RECORDS_PER_REPEAT[version])
    ctx.sets = ("merged_counts",) if stops else ()
    emit_vector(ctx, dtype, steps, execute, accesses=[*sources, target])


def _taken(order: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
    """Return [lanes, 4]: the records that each run has given by the time that the first is exhausted."""
    run_of = np.repeat(np.arange(len(lengths)), lengths)[order]
    given = np.cumsum(run_of[..., None] == np.arange(4), axis=1)
    exhausted = ((given[..., : len(lengths)] == lengths) & (np.array(lengths) > 0)).any(axis=2)
    return np.asarray(given[np.arange(len(order)), exhausted.argmax(axis=1)])


@instruction("get_mrg_sort_count", op_name="get_mrg_sort_result", traits=Trait.DATA_DEPENDENT, reads_back=uint16)
def merged_count(ctx: Context, run: Annotated[int, Range(0, 3)]) -> None:
    read_register(ctx, "merged_counts", run)
