"""Softmax over rows, its online forms and its gradient. Each of their statistics has a block for each row.

The shape is the one given, or else the source's ShapeInfo, or else the tiling's. `reuse_source` and `basic_block` only
allow the library a quicker way, and change no result.
"""

import math

from npusim import asc
from npusim.adv.batches import Batch, Needs
from npusim.adv.rows import RowShape, checked, combine, per_row
from npusim.adv.steps import barrier, check_types, library_function, need_910b, refuse_if, step
from npusim.adv.structures import SoftmaxTiling
from npusim.asc import LocalTensor, Struct, float16
from npusim.asc.calls import set_and_wait
from npusim.ir.builder import current
from npusim.ir.values import Variable
from npusim.ops.vector.instructions import UbRows

__all__ = [
    "adjust_softmax_res", "log_softmax", "simple_softmax", "softmax", "softmax_flash", "softmax_flash_v2",
    "softmax_flash_v3", "softmax_grad", "softmax_grad_front",
]  # fmt: skip

FLASH_V3_NEEDS = Needs(1, 4)
_GROUPS = 8  # of columns, each with a mean of its own, in softmax_flash_v3


def softmax_needs(type_size: int) -> Needs:
    return Needs(1, int(type_size == 2))


def flash_needs(type_size: int, packed: bool) -> Needs:
    return Needs(1, 2 if packed or type_size == 2 else 1, packed)


def grad_needs(type_size: int, is_front: bool) -> Needs:
    return Needs(3, 3) if type_size == 2 else Needs(1, int(not is_front))


@asc.jit
def _batch(
    name: str, needs: Needs, dst: LocalTensor, src: LocalTensor, tiling: Struct | None, shape: RowShape | None,
    temp_buffer: LocalTensor | None, data_format_nz: bool,
) -> tuple[Batch, int]:  # fmt: skip
    check_types(name, dst, src)
    refuse_if(data_format_nz, f"adv.{name} is simulated for the ND format only")
    tiling = SoftmaxTiling() if tiling is None else tiling
    if shape is None:
        own = src.get_shape_info()
        if own.dims:
            shape = RowShape(math.prod(own.dims[:-1]), own.dims[-1], own.original_dims[-1])
        else:
            shape = RowShape(tiling.src_m, tiling.src_k)
    shape = checked(name, "tiling.src_m and tiling.src_k", shape, src.dtype)
    is_planned = (tiling.src_m == shape.rows) & (tiling.src_k == shape.pitch)
    return Batch(name, needs, temp_buffer, [dst, src], shape, tiling.split_m if is_planned else 0), shape.rows


def _exponentiate(batch: Batch, y: LocalTensor, x: LocalTensor, top: LocalTensor, rows: int) -> None:
    batch.with_statistic("sub", y, x, top, rows)
    step("exp", y, y, rows * batch.pitch)


@asc.jit
def _softmax(
    batch: Batch, height: int, dst: LocalTensor, sums: LocalTensor | None, maxima: LocalTensor | None, src: LocalTensor,
    form: str,
) -> None:  # fmt: skip
    """`form` is exponentials, quotients or logarithms."""
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        top = batch.reduce("max", x, rows)
        if maxima is not None:
            batch.store(maxima, first, rows, top)
        _exponentiate(batch, y, x, top, rows)
        total = batch.reduce("sum", y, rows)
        if sums is not None:
            batch.store(sums, first, rows, total)
        if form != "exponentials":
            batch.with_statistic("div", y, y, total, rows)
        if form == "logarithms":
            step("ln", y, y, rows * batch.pitch)
            step("muls", y, y, math.log10(math.e), rows * batch.pitch)
        batch.narrow(dst, first, rows, y)


@library_function
def softmax(
    dst: LocalTensor, sum: LocalTensor | None, max: LocalTensor | None, src: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, basic_block: bool = False,
    data_format_nz: bool = False, shape: RowShape | None = None,
) -> None:  # fmt: skip
    needs = softmax_needs(src.dtype.sizeof())
    batch, height = _batch("softmax", needs, dst, src, tiling, shape, temp_buffer, data_format_nz)
    _softmax(batch, height, dst, sum, max, src, "quotients")


@library_function
def log_softmax(
    dst: LocalTensor, sum: LocalTensor, max: LocalTensor, src: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, data_format_nz: bool = False,
    shape: RowShape | None = None,
) -> None:  # fmt: skip
    """As in Huawei's library, the logarithm is to base 10."""
    needs = softmax_needs(src.dtype.sizeof())
    batch, height = _batch("log_softmax", needs, dst, src, tiling, shape, temp_buffer, data_format_nz)
    _softmax(batch, height, dst, sum, max, src, "logarithms")


@library_function
def simple_softmax(
    dst: LocalTensor, sum: LocalTensor, max: LocalTensor, src: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, basic_block: bool = False,
    data_format_nz: bool = False, shape: RowShape | None = None,
) -> None:  # fmt: skip
    """Write exp(src - max) / sum, from statistics that are given."""
    needs = softmax_needs(src.dtype.sizeof())
    batch, height = _batch("simple_softmax", needs, dst, src, tiling, shape, temp_buffer, data_format_nz)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        _exponentiate(batch, y, x, batch.load(max, first, rows, batch.values), rows)
        batch.with_statistic("div", y, y, batch.load(sum, first, rows, batch.values), rows)
        batch.narrow(dst, first, rows, y)


@asc.jit
def _update(
    batch: Batch, height: int, dst: LocalTensor, src: LocalTensor, outputs: list[LocalTensor], in_sum: LocalTensor,
    in_max: LocalTensor, own_maxima: LocalTensor | None, divide: bool,
) -> None:  # fmt: skip
    sums, maxima, exp_max = outputs
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        shrink, count = batch.statistics[0], rows * 8
        old_top = batch.load(in_max, first, rows, shrink)
        old_total = batch.load(in_sum, first, rows, batch.statistics[-1])
        top = batch.reduce("max", x, rows)
        if own_maxima is not None:
            batch.store(own_maxima, first, rows, top)
        step("max", top, top, old_top, count)
        step("sub", shrink, old_top, top, count)
        asc.exp(shrink, shrink, count)
        batch.store(maxima, first, rows, top)
        _exponentiate(batch, y, x, top, rows)
        if not divide:
            batch.store(exp_max, first, rows, shrink)
        asc.mul(shrink, shrink, old_total, count)
        total = batch.reduce("sum", y, rows)
        step("add", total, total, shrink, count)
        batch.store(sums, first, rows, total)
        if divide:
            asc.div(shrink, shrink, total, count)
            batch.with_statistic("div", y, y, total, rows)
            batch.store(exp_max, first, rows, shrink)
        batch.narrow(dst, first, rows, y)


@library_function
def softmax_flash_v2(
    dst: LocalTensor, sum: LocalTensor, max: LocalTensor, src: LocalTensor, exp_max: LocalTensor, in_sum: LocalTensor,
    in_max: LocalTensor, tiling: Struct | None, temp_buffer: LocalTensor | None = None, is_update: bool = False,
    reuse_source: bool = False, basic_block: bool = False, data_format_nz: bool = False, shape: RowShape | None = None,
    without_brc: bool = False, reduce_max: LocalTensor | None = None,
) -> None:  # fmt: skip
    """Write exp(src - max), undivided. An update goes on from `in_sum` and `in_max`, and writes exp(in_max - max).

    `without_brc` packs the statistics, one element for each row. `reduce_max` gets the maxima of src alone.
    """
    name = "softmax_flash_v2"
    refuse_if(reduce_max is not None and not without_brc, f"adv.{name} writes reduce_max only without_brc")
    needs = flash_needs(src.dtype.sizeof(), without_brc)
    batch, height = _batch(name, needs, dst, src, tiling, shape, temp_buffer, data_format_nz)
    if is_update:
        _update(batch, height, dst, src, [sum, max, exp_max], in_sum, in_max, reduce_max, False)
    else:
        _softmax(batch, height, dst, sum, max, src, "exponentials")


@library_function
def softmax_flash(
    dst: LocalTensor, sum: LocalTensor, max: LocalTensor, src: LocalTensor, exp_max: LocalTensor, in_sum: LocalTensor,
    in_max: LocalTensor, tiling: Struct | None, temp_buffer: LocalTensor | None = None, is_update: bool = False,
    reuse_source: bool = False, basic_block: bool = False, shape: RowShape | None = None,
) -> None:  # fmt: skip
    """Like softmax_flash_v2, but dst is divided by the sum, and `exp_max` is the earlier columns' share of that."""
    needs = flash_needs(src.dtype.sizeof(), False)
    batch, height = _batch("softmax_flash", needs, dst, src, tiling, shape, temp_buffer, False)
    if is_update:
        _update(batch, height, dst, src, [sum, max, exp_max], in_sum, in_max, None, True)
    else:
        _softmax(batch, height, dst, sum, max, src, "quotients")


@asc.jit
def _shift_groups(batch: Batch, x: LocalTensor, rows: int, factor: float, mean: LocalTensor) -> None:
    """Write each row's mean, and move each group of columns by `factor` times its own mean's distance from that.

    As in the library, only the first 512 columns are summed by neighbours. Later ones join those sums lane by lane.
    """
    pitch, work, means = batch.pitch, batch.work, batch.statistics[0]
    for strip in asc.static_range(_GROUPS):
        asc.block_reduce_sum(work[strip * 8 :], x[strip * 64 :], rows, 64, 8, 1, pitch // 8)
    barrier()
    for first in range(_GROUPS * 64, pitch, 64):
        combine("add", [UbRows(work, 64), UbRows(work, 64), UbRows(x[first:], pitch)], rows, 64)
    step("block_reduce_sum", means, work, rows, 64, 1, 1, 8)
    step("muls", means, means, _GROUPS / float(pitch), rows * 8)
    step("whole_reduce_sum", batch.values, means, _GROUPS, rows, 1, 1, 1)
    step("muls", mean, batch.spread(batch.values, rows), 1 / _GROUPS, rows * 8)
    step("sub", means, mean, means, rows * 8)
    step("muls", means, means, factor, rows * 8)
    groups = UbRows(x, pitch // _GROUPS)
    combine("sub", [groups, groups, per_row(batch.spread(means, rows * _GROUPS))], rows * _GROUPS, groups.pitch)


@library_function
def softmax_flash_v3(
    dst: LocalTensor, mean: LocalTensor, sum: LocalTensor, max: LocalTensor, src: LocalTensor, exp_max: LocalTensor,
    in_mean: LocalTensor, in_sum: LocalTensor, in_max: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, is_update: bool = False, shape: RowShape | None = None, loop_cnt: int = 1,
    split_mean_cnt: int = _GROUPS, alpha: float = 0.9375, reuse_source: bool = False, basic_block: bool = False,
    data_format_nz: bool = False,
) -> None:  # fmt: skip
    """softmax_flash_v2 for scores from which `alpha` times their mean has been taken, as in the PASA algorithm."""
    name = "softmax_flash_v3"
    need_910b(name)
    check_types(name, src, dtypes=("float16",))
    check_types(name, mean, sum, max, dtypes=("float32",))
    batch, height = _batch(name, FLASH_V3_NEEDS, dst, src, tiling, shape, temp_buffer, data_format_nz)
    is_ragged = (batch.pitch < 512) | (batch.pitch % 64 != 0) | (batch.columns != batch.pitch)
    refuse_if(is_ragged, f"adv.{name} needs rows without padding, of 512 elements or a larger multiple of 64")
    refuse_if(split_mean_cnt != _GROUPS, f"adv.{name} takes a split_mean_cnt of {_GROUPS} only")
    factor = alpha / (1 - alpha)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        x, count = batch.widen(src, first, rows, batch.matrices[0]), rows * 8
        new_mean, own_mean, own_shift, shrink = batch.statistics
        _shift_groups(batch, x, rows, factor, own_mean)
        top = batch.reduce("max", x, rows)
        if is_update:
            old_mean = in_mean[first * 8 :]
            step("muls", new_mean, old_mean, float(loop_cnt - 1), count)
            step("add", new_mean, new_mean, own_mean, count)
            step("muls", new_mean, new_mean, 1.0 / float(loop_cnt), count)
            for shift, from_mean in ((own_shift, own_mean), (shrink, old_mean)):
                step("sub", shift, from_mean, new_mean, count)
                step("muls", shift, shift, factor, count)
            asc.add(top, top, own_shift, count)
            step("add", shrink, shrink, in_max[first * 8 :], count)
            step("max", top, top, shrink, count)
            step("sub", shrink, shrink, top, count)
            step("exp", shrink, shrink, count)
            batch.store(exp_max, first, rows, shrink)
        batch.store(mean, first, rows, new_mean if is_update else own_mean)
        batch.store(max, first, rows, top)
        if is_update:
            asc.mul(shrink, shrink, in_sum[first * 8 :], count)
            step("sub", top, top, own_shift, count)
        _exponentiate(batch, x, x, top, rows)
        total = batch.reduce("sum", x, rows)
        if is_update:
            step("add", total, total, shrink, count)
        batch.store(sum, first, rows, total)
        batch.narrow(dst, first, rows, x)


@library_function
def softmax_grad(
    dst: LocalTensor, grad: LocalTensor, src: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, is_front: bool = False, reuse_source: bool = False,
    data_format_nz: bool = False, shape: RowShape | None = None,
) -> None:  # fmt: skip
    """Write (grad - sum(grad * src)) * src. With `is_front`, write that sum alone, as a statistic."""
    needs = grad_needs(src.dtype.sizeof(), True)
    batch, height = _batch("softmax_grad", needs, grad, src, tiling, shape, temp_buffer, data_format_nz)
    check_types("softmax_grad", dst, src)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        product, count = batch.matrices[0], rows * batch.pitch
        dy = batch.widen(grad, first, rows, batch.matrices[1] if src.dtype is float16 else product)
        y = batch.widen(src, first, rows, batch.matrices[-1])
        step("mul", product, dy, y, count)
        total = batch.reduce("sum", product, rows)
        if is_front:
            batch.store(dst, first, rows, total)
        else:
            result = batch.place_for(dst, first, product)
            batch.with_statistic("sub", product, dy, total, rows)
            step("mul", result, product, y, count)
            batch.narrow(dst, first, rows, result)


def softmax_grad_front(
    dst: LocalTensor, grad: LocalTensor, src: LocalTensor, tiling: Struct | None,
    temp_buffer: LocalTensor | None = None, basic_block: bool = False, data_format_nz: bool = False,
    shape: RowShape | None = None, ) -> None:  # fmt: skip
    softmax_grad(dst, grad, src, tiling, temp_buffer, True, False, data_format_nz, shape)


def adjust_softmax_res(
    result: LocalTensor, max: LocalTensor, from_bits: int, to: float, shape: RowShape, data_format_nz: bool = False,
    without_brc: bool = False,
) -> bool:  # fmt: skip
    """Fill each row whose maximum has the bits `from_bits` with `to`, and return whether there is one."""
    found = current().variable(asc.int32)
    refuse_if(data_format_nz, "adv.adjust_softmax_res is simulated for the ND format only")
    _replace_rows(result, max, from_bits, to, shape, without_brc, found)
    return found.load() != 0


@library_function
def _replace_rows(
    result: LocalTensor,
    max: LocalTensor,
    from_bits: int,
    to: float,
    shape: RowShape,
    without_brc: bool,
    found: Variable,
) -> None:
    name = "adjust_softmax_res"
    check_types(name, result)
    check_types(name, max)
    rows, pitch, _ = checked(name, "shape", shape, result.dtype)
    bits = max.reinterpret_cast(asc.DataType(f"uint{max.dtype.bits}"))
    set_and_wait(asc.HardEvent.V_S)
    for row in range(rows):
        if bits.get_value(row if without_brc else row * max.dtype.per_block) == asc.number(from_bits, bits.dtype):
            asc.duplicate(result[row * pitch :], to, pitch)
            found.store(1)
    barrier()
