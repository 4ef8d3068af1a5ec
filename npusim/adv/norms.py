"""pyasc's softmax and rmsnorm. Their shapes are run-time values, so the kernel picks the instructions as it runs."""

import math
from typing import Any

from npusim import asc
from npusim.adv.scratch import claim
from npusim.asc import Field, Struct, float32, int32
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ops.vector.instructions import MAX_REPEATS, Rows, along, in_repeats
from npusim.ops.vector.tiling import MAX_ROWS

_LANES = 64
_FEW = 3  # one value for each row: as float32, as a 16-bit type, and spread over a block


def _fields(names: str) -> dict[str, Field]:
    return {name: Field(int32) for name in names.split()}


SoftmaxTiling = type(
    "SoftmaxTiling",
    (Struct,),
    _fields(
        "src_m src_k src_size out_max_m out_max_k out_max_size split_m split_k split_size reduce_m reduce_k "
        "reduce_size range_m tail_m tail_split_size tail_reduce_size"
    )
    | {"__module__": __name__},
)
RmsNormTiling = type(
    "RmsNormTiling",
    (Struct,),
    _fields(
        "b_length s_length h_length original_h_length main_bsh_length main_bs_length main_bs_length_align loop_round "
        "input_tail_pos tail_bsh_length tail_bs_length"
    )
    | {"reciprocal_of_h_length": Field(float32), "__module__": __name__},
)


class _Batch:
    """Scratch tensors for as many rows as fit, in float32. Rows are `pitch` apart and have `columns` elements."""

    def __init__(self, temp_buffer: Any, rows: Any, columns: Any, pitch: Any, copies: int, shared_rows: int) -> None:
        self.columns, self.pitch = columns, pitch
        # brcb works on eight rows at a time, so the small tensors have room for seven more.
        fixed, unit = (shared_rows + 1) * pitch * 4 + _FEW * 256, copies * pitch * 4 + 256 + _FEW * 32
        address, self.most_rows = claim(temp_buffer, fixed, unit, current().binary("min", rows, MAX_ROWS))
        few = (self.most_rows + 7) * 8
        sizes = [
            *[self.most_rows * pitch] * copies,
            *[pitch] * shared_rows,
            self.most_rows * _LANES + pitch,
            *[few] * _FEW,
        ]
        tensors = []
        for size in sizes:
            tensors.append(asc.LocalTensor(float32, asc.TPosition.VECCALC, address, size))
            address = address + size * 4
        *self.wide, self.work, self.values, self.narrow, self.blocks = tensors

    @asc.jit
    def by_strips(self, rows: Any) -> Any:
        """Whether strips of 64 columns through all rows take fewer instructions than whole rows."""
        return (self.pitch <= MAX_REPEATS * 8) & (asc.ceildiv(self.columns, _LANES) <= 2 * rows)

    @asc.jit
    def apply(self, op: str, operands: list[Rows], rows: Any) -> None:
        if self.by_strips(rows):
            for first in range(0, self.columns, _LANES):
                strip = [x.shifted(first) for x in operands]
                in_repeats(op, strip, min(_LANES, self.columns - first), rows, [x.pitch // 8 for x in operands])
        else:
            for row in range(rows):
                along(op, [x._replace(tensor=x.tensor[row * x.pitch :]) for x in operands], self.columns)

    @asc.jit
    def reduce(self, how: str, source: Any, rows: Any) -> None:
        """Leave each row's sum or maximum in `values`."""
        finish, order = getattr(asc, "whole_reduce_" + how), () if how == "sum" else (asc.ReduceOrder.ORDER_ONLY_VALUE,)
        if self.by_strips(rows):
            width, strides = min(_LANES, self.columns), [8, self.pitch // 8]
            total = Rows(self.work, _LANES)
            in_repeats("copy", [total, Rows(source, 0)], width, rows, strides)
            for first in range(_LANES, self.columns, _LANES):
                strip, mask = [total, total, Rows(source[first:], 0)], min(_LANES, self.columns - first)
                in_repeats("add" if how == "sum" else "max", strip, mask, rows, [8, *strides])
            finish(self.values, self.work, width, rows, 1, 1, 8, *order)
        else:
            for row in range(rows):
                getattr(asc, "reduce_" + how)(
                    self.blocks[row * 8 :], source[row * self.pitch :], self.work, self.columns
                )
            finish(self.values, self.blocks, 1, rows, 1, 1, 1, *order)

    def spread(self, rows: Any, values: Any = None) -> Rows:
        """Fill a block with each row's value."""
        values = self.values if values is None else values
        blocks = self.blocks.reinterpret_cast(values.dtype)
        asc.brcb(blocks, values, asc.ceildiv(rows, 8), asc.BrcbRepeatParams())
        return Rows(blocks, values.dtype.per_block, 0)

    def report(self, target: Any, first: Any, rows: Any) -> None:
        """Write `values` to a tensor that has a block for each row."""
        narrow = _convert(self.narrow.reinterpret_cast(target.dtype), self.values, rows)
        block = target.dtype.per_block
        along("copy", [Rows(target[first * block :], 0), Rows(self.spread(rows, narrow).tensor, 0)], rows * block)


def _convert(target: Any, source: Any, count: Any) -> Any:
    """Return the source in the target's type, using the target only if the types differ."""
    if source.dtype is target.dtype:
        return source
    asc.cast(target, source, asc.RoundMode.CAST_NONE, count)
    return target


def _check(name: str, dst: Any, src: Any) -> None:
    if dst.dtype is not src.dtype or src.dtype not in (asc.float16, float32):
        raise Fault("unsupported", f"adv.{name} takes float16 or float32 in and out, not {src.dtype} and {dst.dtype}")


@asc.jit
def _check_rows(name: str, fields: str, src: Any, height: Any, pitch: Any) -> None:
    if height <= 0 or pitch <= 0:
        current().call("fail", f"adv.{name} has no shape to work on; set {fields}")
    if pitch % src.dtype.per_block != 0:
        current().call("fail", f"adv.{name} needs rows that are whole 32-byte blocks", "alignment")


@asc.jit
def softmax(
    dst: Any, sum: Any, max: Any, src: Any, tiling: Any, temp_buffer: Any = None, reuse_source: bool = False,
    basic_block: bool = False, data_format_nz: bool = False,
) -> None:  # fmt: skip
    """Softmax over the rows that src's shape info, or else the tiling, gives. `sum` and `max` get a block a row."""
    _check("softmax", dst, src)
    asc.static_assert(not data_format_nz, "adv.softmax is simulated for the ND format only")
    shape = src.get_shape_info()
    height, pitch = (math.prod(shape.dims[:-1]), shape.dims[-1]) if shape.dims else (tiling.src_m, tiling.src_k)
    _check_rows("softmax", "tiling.src_m and tiling.src_k", src, height, pitch)
    batch = _Batch(temp_buffer, height, shape.original_dims[-1] if shape.dims else pitch, pitch, 1, 0)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        work = Rows(batch.wide[0], pitch)
        x = Rows(_convert(work.tensor, src[first * pitch :], rows * pitch), pitch)
        y = Rows(dst[first * pitch :], pitch) if dst.dtype is float32 else work
        batch.reduce("max", x.tensor, rows)
        if max is not None:
            batch.report(max, first, rows)
        batch.apply("sub", [work, x, batch.spread(rows)], rows)
        asc.exp(work.tensor, work.tensor, rows * pitch)
        batch.reduce("sum", work.tensor, rows)
        if sum is not None:
            batch.report(sum, first, rows)
        batch.apply("div", [y, work, batch.spread(rows)], rows)
        _convert(dst[first * pitch :], y.tensor, rows * pitch)


@asc.jit
def rmsnorm(
    dst: Any, src: Any, gamma: Any, epsilon: Any, tiling: Any, temp_buffer: Any = None, basic_block: bool = False
) -> None:
    """Normalise b_length * s_length rows, which lie h_length apart and hold original_h_length elements."""
    _check("rmsnorm", dst, src)
    height, pitch = tiling.b_length * tiling.s_length, tiling.h_length
    _check_rows("rmsnorm", "tiling.b_length, tiling.s_length and tiling.h_length", src, height, pitch)
    columns = tiling.original_h_length if tiling.original_h_length > 0 else pitch
    batch = _Batch(temp_buffer, height, columns, pitch, 2, 1)
    weights = Rows(_convert(batch.wide[2], gamma, columns), 0)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        count, work = (rows - 1) * pitch + columns, Rows(batch.wide[1], pitch)
        x = Rows(_convert(batch.wide[0], src[first * pitch :], count), pitch)
        y = Rows(dst[first * pitch :], pitch) if dst.dtype is float32 else x
        asc.mul(work.tensor, x.tensor, x.tensor, count)
        batch.reduce("sum", work.tensor, rows)
        asc.muls(batch.values, batch.values, 1.0 / columns, rows)
        asc.adds(batch.values, batch.values, epsilon, rows)
        asc.sqrt(batch.values, batch.values, rows)
        batch.apply("div", [work, x, batch.spread(rows)], rows)
        batch.apply("mul", [y, work, weights], rows)
        _convert(dst[first * pitch :], y.tensor, count)
