"""For the host: the bytes of scratch memory that each function takes.

A size is what Huawei's host function gives, where a rule for that is written here, and never less than npusim needs.
A `type_size` is the bytes of an element. Without a chip, that of the current device is meant.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npusim.adv import filters, norms, quantisation, reductions, shapes, softmaxes, sorting, transposes, welford
from npusim.adv.batches import Needs
from npusim.adv.formulas import FUNCTIONS
from npusim.adv.lanewise import Plan
from npusim.adv.scratch import whole
from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.isa.context import isa_version
from npusim.isa.dtypes import DataType, float16, uint8
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES, ceil_div
from npusim.isa.sorts import record_bytes
from npusim.runtime.device import Device

Shape = Sequence[int]


class Sizes(NamedTuple):
    most: int  # more makes the function no quicker
    least: int

    def at_least(self, other: "Sizes") -> "Sizes":
        least = max(self.least, other.least)
        return Sizes(max(self.most, other.most, least), least)


def _exactly(size: int) -> Sizes:
    return Sizes(size, size)


def _float_of(type_size: int) -> DataType:
    if type_size not in (2, 4):
        raise InputError(f"the size of the element type must be 2 or 4 bytes, not {type_size}")
    return DataType(f"float{8 * type_size}")


def as_matrix(shape: Shape) -> tuple[int, int]:
    """Return the rows and the columns. The last axis is the columns."""
    if not shape or min(shape) < 1:
        raise InputError(f"a shape needs at least one axis, and positive sizes, but this one is {tuple(shape)}")
    return math.prod(shape[:-1]), shape[-1]


def _lanewise(plan: Plan, buffers: int, shape: Shape, type_size: int) -> Sizes:
    """The library has so many buffers, from one repeat each to the size of the source."""
    library = Sizes(buffers * whole(math.prod(shape) * type_size, BLOCK_BYTES), buffers * REPEAT_BYTES)
    if plan.scratch_bytes(1) <= library.least:
        return library.at_least(library)
    return library.at_least(Sizes(plan.scratch_bytes(math.prod(shape)), plan.scratch_bytes(1)))


def elementwise(name: str, shape: Shape, type_size: int, is_integer: bool = False, chip: Chip | None = None) -> Sizes:
    """`name` is that of an elementwise function or an activation of adv, or quant."""
    name = "swish" if name == "silu" else name
    if name not in FUNCTIONS:
        raise InputError(unknown_name("elementwise function", name, FUNCTIONS))
    function, dtype = FUNCTIONS[name], _float_of(type_size)
    if is_integer or dtype.name not in function.dtypes:
        dtype = DataType(f"int{dtype.bits}")
    plan = Plan(function.expression, [dtype] * function.sources, chip or Device.current().chip, function.in_place)
    return _lanewise(plan, function.buffers[type_size == 4], shape, type_size)


def buffers(name: str, type_size: int, is_integer: bool = False, chip: Chip | None = None) -> tuple[int, int]:
    """Return how many buffers as large as its source an elementwise function takes, and the bytes beside those."""
    count = 2**16
    most, least = elementwise(name, [count], type_size, is_integer, chip)
    number = round(most / (count * type_size))
    return number, max(0, least - number * REPEAT_BYTES)


def power(base: Shape, exponent: Shape, is_integer: bool, type_size: int, chip: Chip | None = None) -> Sizes:
    """The shape of a number is [1]."""
    return elementwise("power", max(base, exponent, key=math.prod), type_size, is_integer, chip)


def select(src0: Shape, src1: Shape, type_size: int, mask_type_size: int, chip: Chip | None = None) -> Sizes:
    dtypes = [_float_of(type_size), DataType(f"int{8 * mask_type_size}")]
    plans = [Plan(filters.selection(0, side), dtypes, chip or Device.current().chip, True) for side in (False, True)]
    first, second = (_lanewise(plan, 0, max(src0, src1, key=math.prod), type_size) for plan in plans)
    return first.at_least(second)


def dropout(shape: Shape, type_size: int, chip: Chip | None = None) -> Sizes:
    plan = Plan(filters.dropping(1), [_float_of(type_size), uint8], chip or Device.current().chip, True)
    return _lanewise(plan, 2, shape, 4)


def _by_rows(needs: Needs, shape: Shape, type_size: int, fewest_rows: int = 1) -> Sizes:
    rows, columns = as_matrix(shape)
    row = needs.row_bytes(whole(columns, _float_of(type_size).per_block))
    return Sizes(needs.fixed_bytes + rows * row, needs.fixed_bytes + min(rows, fewest_rows) * row)


def softmax(shape: Shape, type_size: int) -> Sizes:
    """Also for simple_softmax and log_softmax."""
    return _by_rows(softmaxes.softmax_needs(type_size), shape, type_size)


def softmax_flash(shape: Shape, type_size: int, basic_block: bool = False, without_brc: bool = False) -> Sizes:
    """Also for softmax_flash_v2, whose quicker forms take eight rows at a time."""
    needs = softmaxes.flash_needs(type_size, without_brc)
    return _by_rows(needs, shape, type_size, 8 if basic_block or without_brc else 1)


def softmax_flash_v3(shape: Shape) -> Sizes:
    return _by_rows(softmaxes.FLASH_V3_NEEDS, shape, 2)


def softmax_grad(shape: Shape, type_size: int, is_front: bool = False) -> Sizes:
    return _by_rows(softmaxes.grad_needs(type_size, is_front), shape, type_size)


def padded_rows(shape: Shape) -> Shape:
    """Drop the last of [B, S, H, H without padding]."""
    return shape[:3]


def rmsnorm(shape: Shape, type_size: int, basic_block: bool = False) -> Sizes:
    return _by_rows(norms.rmsnorm_needs(type_size), shape, type_size, 8 if basic_block else 1)


def layernorm(shape: Shape, type_size: int) -> Sizes:
    """Also for deepnorm, layernorm_rstd and normalize."""
    rows, columns = as_matrix(padded_rows(shape))
    row, statistics = 3 * whole(columns * 4, BLOCK_BYTES), 2 * whole(rows * 4, BLOCK_BYTES)
    own = _by_rows(norms.LAYERNORM_NEEDS, (rows, columns), type_size)
    return own.at_least(Sizes(rows * row + statistics, row + statistics))


def layernorm_grad(shape: Shape, type_size: int) -> Sizes:
    return _by_rows(norms.GRAD_NEEDS, padded_rows(shape), type_size)


def layernorm_grad_beta(shape: Shape) -> Sizes:
    rows, columns = as_matrix(padded_rows(shape))
    return Sizes((rows + 1) * columns * 8, 2 * columns * 8)


def as_groups(shape: Shape, type_size: int, groups: int) -> tuple[int, int]:
    """Return [N, C, H, W] as a matrix with a row for each group."""
    if len(shape) != 4 or groups < 1 or shape[1] % groups:
        raise InputError(f"groupnorm takes [N, C, H, W] with a multiple of {groups} channels, not {tuple(shape)}")
    return shape[0] * groups, shape[1] // groups * whole(shape[2] * shape[3], _float_of(type_size).per_block)


def groupnorm(shape: Shape, type_size: int, groups: int) -> Sizes:
    return layernorm(as_groups(shape, type_size, groups), type_size)


def batchnorm(shape: Shape, type_size: int) -> Sizes:
    """The first axis is the batch."""
    column = norms.batchnorm_column_bytes(shape[0])
    return Sizes(math.prod(shape[1:]) * column, _float_of(type_size).per_block * column)


def welford_update(shape: Shape) -> Sizes:
    return Sizes(ceil_div(shape[-1], welford.UPDATE_UNIT) * welford.UPDATE_UNIT_BYTES, welford.UPDATE_UNIT_BYTES)


def welford_finalize(shape: Shape) -> Sizes:
    return _by_rows(welford.FINALIZE_NEEDS, shape[-1:], 4)


def sum(columns: int, type_size: int) -> Sizes:
    return _exactly(reductions.partial_sums_bytes(columns, type_size))


def mean(columns: int, type_size: int, sum_type_size: int) -> Sizes:
    widened = whole(columns, 16) * 4 * (sum_type_size > type_size)
    return _exactly(reductions.partial_sums_bytes(columns, max(type_size, sum_type_size)) + widened)


def reduce(name: str, shape: Shape, dtype: DataType, pattern: str = "AR", reuse_source: bool = False) -> Sizes:
    """`name` is that of reduce_sum, reduce_max or one of their kin."""
    if len(shape) != 2 or pattern not in ("AR", "RA"):
        raise InputError(f"{name} takes two axes and the pattern AR or RA, not {tuple(shape)} and {pattern}")
    (rows, columns), type_size = as_matrix(shape), dtype.sizeof()
    row_bytes = whole(columns * type_size, BLOCK_BYTES)
    if pattern == "RA":
        return _exactly(0 if reuse_source else _power_of_two_below(rows) * row_bytes)
    if name == "reduce_prod":
        return _exactly(rows * reductions.PRODUCT_ROW_BYTES)
    if type_size == 1:
        return _exactly(2 * row_bytes + rows * BLOCK_BYTES)
    if reuse_source or row_bytes <= REPEAT_BYTES:
        return _exactly(0)
    is_sum = name in ("reduce_sum", "reduce_mean")
    return _exactly(rows * (_power_of_two_below(columns) * type_size if is_sum else REPEAT_BYTES))


def _power_of_two_below(number: int) -> int:
    return 1 << max(0, (number - 1).bit_length() - 1)


def reduce_xor_sum(shape: Shape) -> Sizes:
    return _exactly(reductions.xor_sum_bytes(math.prod(shape)))


def cumsum(shape: Shape, type_size: int, is_last_axis: bool = True) -> Sizes:
    rows, columns = as_matrix(shape)
    if not is_last_axis:
        return _exactly(rows * columns * 4 * (type_size == 2))
    return Sizes(whole(rows, 16) * whole(columns, 16) * 8, 16 * whole(columns, 16) * 8)


def dequant(shape: Shape) -> Sizes:
    rows, columns = as_matrix(shape)
    shared = (columns + 8) * 4 + REPEAT_BYTES
    return Sizes(shared + rows * columns * 4, shared + columns * 4)


def antiquant(shape: Shape, scale_shape: Shape, is_transpose: bool, dtype: DataType = float16) -> Sizes:
    """`dtype` is that of the result."""
    return _exactly(quantisation.antiquant_bytes(math.prod(shape), math.prod(scale_shape), is_transpose, dtype))


def broadcast(src_shape: Shape, dst_shape: Shape, type_size: int) -> Sizes:
    (rows, columns), (src_rows, src_columns) = as_matrix(dst_shape), as_matrix(src_shape)
    if src_rows == 1 or src_columns == columns:
        return _exactly(0)
    unit = shapes.spread_unit_bytes(columns, type_size)
    return Sizes(ceil_div(rows * type_size, BLOCK_BYTES) * unit, unit)


def pad(shape: Shape) -> Sizes:
    return _exactly(shapes.pad_bytes(shape[-1]))


def trans_data(src_shape: Shape, dst_shape: Shape) -> Sizes:
    *_, height, width = min(src_shape, dst_shape, key=len)
    return _exactly(transposes.trans_data_bytes(height * width))


def nothing() -> Sizes:
    """For arange, unpad and transpose."""
    return _exactly(0)


def _record_bytes(type_size: int, chip: Chip | None) -> int:
    return record_bytes(isa_version(chip or Device.current().chip), _float_of(type_size))


def sort(count: int, type_size: int, chip: Chip | None = None) -> Sizes:
    """For the tmp of asc.sort."""
    return _exactly(count * _record_bytes(type_size, chip))


def radix_sort(shape: Shape, dtype: DataType, chip: Chip | None = None) -> Sizes:
    """Only later chips have that sort. Programs for all chips give this size to asc.sort."""
    return sort(math.prod(shape), dtype.sizeof(), chip)


def concat(count: int, type_size: int, chip: Chip | None = None) -> Sizes:
    return sort(count, type_size, chip) if _record_bytes(type_size, chip) > 8 else _exactly(0)


def topk(
    pitch: int, rows: int, type_size: int, has_indices: bool = False, small: bool = False, chip: Chip | None = None
) -> Sizes:
    if small:
        return _exactly(rows * pitch * (8 + type_size + 4 * (not has_indices)))
    return _exactly(sorting.topk_row_bytes(pitch, _record_bytes(type_size, chip), has_indices))
