"""pyasc's softmax and rmsnorm. Their shapes are run-time values, so the kernel picks the instructions as it runs."""

import math
from collections.abc import Sequence

from npusim import asc
from npusim.adv.scratch import Elements, claim, need_apart
from npusim.asc import Field, LocalTensor, Struct, float32, int32
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ops.vector.instructions import MAX_REPEATS, UbRows, along, in_repeats, reduce_rows
from npusim.ops.vector.tiling import MAX_ROWS

_LANES = 64
_FEW = 3  # one value for each row: as float32, as a 16-bit type, and spread over a block


def _tiling(name: str, integers: str, **others: Field) -> type:
    fields = {field: Field(int32) for field in integers.split()}
    return type(name, (Struct,), {**fields, **others, "__module__": __name__})


SoftmaxTiling = _tiling(
    "SoftmaxTiling",
    "src_m src_k src_size out_max_m out_max_k out_max_size split_m split_k split_size reduce_m reduce_k reduce_size "
    "range_m tail_m tail_split_size tail_reduce_size",
)
RmsNormTiling = _tiling(
    "RmsNormTiling",
    "b_length s_length h_length original_h_length main_bsh_length main_bs_length main_bs_length_align loop_round "
    "input_tail_pos tail_bsh_length tail_bs_length",
    reciprocal_of_h_length=Field(float32),
)


class _Batch:
    """Scratch tensors for as many rows as fit, in float32. Rows are `pitch` apart and have `columns` elements."""

    def __init__(
        self, name: str, temp_buffer: LocalTensor | None, operands: list[LocalTensor], rows: int, columns: int,
        pitch: int, copies: int, shared_rows: int,
    ) -> None:  # fmt: skip
        self.columns, self.pitch = columns, pitch
        # brcb works on eight rows at a time, so the small tensors have room for seven more.
        fixed, unit = (shared_rows + 1) * pitch * 4 + _FEW * 256, copies * pitch * 4 + 256 + _FEW * 32
        used = [Elements(tensor, rows * pitch) for tensor in operands]
        address, self.most_rows = claim(name, temp_buffer, used, fixed, unit, current().binary("min", rows, MAX_ROWS))
        few = (self.most_rows + 7) * 8
        wide = [self.most_rows * pitch] * copies + [pitch] * shared_rows
        tensors = []
        for size in [*wide, self.most_rows * _LANES + pitch, *[few] * _FEW]:
            tensors.append(asc.LocalTensor(float32, asc.TPosition.VECCALC, address, size))
            address = address + size * 4
        *self.wide, self.work, self.values, self.narrow, self.blocks = tensors

    @asc.jit
    def by_strips(self, rows: int) -> bool:
        """Whether strips of 64 columns through all rows take fewer instructions than whole rows."""
        return (self.pitch <= MAX_REPEATS * 8) & (asc.ceildiv(self.columns, _LANES) <= 2 * rows)

    @asc.jit
    def apply(self, op: str, operands: list[UbRows], rows: int) -> None:
        if self.by_strips(rows):
            for first in range(0, self.columns, _LANES):
                strip = [x.shifted(first) for x in operands]
                in_repeats(op, strip, min(_LANES, self.columns - first), rows, [x.pitch // 8 for x in operands])
        else:
            for row in range(rows):
                along(op, [x._replace(tensor=x.tensor[row * x.pitch :]) for x in operands], self.columns)

    @asc.jit
    def reduce(self, how: str, source: LocalTensor, rows: int) -> None:
        """Leave each row's sum or maximum in `values`."""
        if self.by_strips(rows):
            width, strides = min(_LANES, self.columns), [8, self.pitch // 8]
            total = UbRows(self.work, _LANES)
            in_repeats("copy", [total, UbRows(source, 0)], width, rows, strides)
            for first in range(_LANES, self.columns, _LANES):
                strip, mask = [total, total, UbRows(source[first:], 0)], min(_LANES, self.columns - first)
                in_repeats("add" if how == "sum" else "max", strip, mask, rows, [8, *strides])
            reduce_rows(how, self.values, total, width, rows, self.work)
        else:
            for row in range(rows):
                getattr(asc, "reduce_" + how)(
                    self.blocks[row * 8 :], source[row * self.pitch :], self.work, self.columns
                )
            reduce_rows(how, self.values, UbRows(self.blocks, 8), 1, rows, self.work)

    def spread(self, rows: int, values: LocalTensor | None = None) -> UbRows:
        """Fill a block with each row's value."""
        values = self.values if values is None else values
        blocks = self.blocks.reinterpret_cast(values.dtype)
        asc.brcb(blocks, values, asc.ceildiv(rows, 8), asc.BrcbRepeatParams())
        return UbRows(blocks, values.dtype.per_block, 0)

    def report(self, target: LocalTensor, first: int, rows: int) -> None:
        """Write `values` to a tensor that has a block for each row."""
        narrow = _convert(self.narrow.reinterpret_cast(target.dtype), self.values, rows)
        block = target.dtype.per_block
        along("copy", [UbRows(target[first * block :], 0), UbRows(self.spread(rows, narrow).tensor, 0)], rows * block)


def _convert(target: LocalTensor, source: LocalTensor, count: int) -> LocalTensor:
    """Return the source in the target's type, using the target only if the types differ."""
    if source.dtype is target.dtype:
        return source
    asc.cast(target, source, asc.RoundMode.CAST_NONE, count)
    return target


def check_types(name: str, *tensors: LocalTensor, dtypes: Sequence[str] = ("float16", "float32")) -> None:
    found = list(dict.fromkeys(tensor.dtype.name for tensor in tensors))
    if len(found) > 1 or found[0] not in dtypes:
        raise Fault("unsupported", f"adv.{name} takes {' or '.join(dtypes)} throughout, not {' and '.join(found)}")


@asc.jit
def _check_rows(name: str, fields: str, src: LocalTensor, height: int, pitch: int) -> None:
    if height <= 0 or pitch <= 0:
        current().call("fail", f"adv.{name} has no shape to work on; set {fields}")
    if pitch % src.dtype.per_block != 0:
        current().call("fail", f"adv.{name} needs rows that are whole 32-byte blocks", "alignment")


@asc.jit
def softmax(
    dst: LocalTensor, sum: LocalTensor | None, max: LocalTensor | None, src: LocalTensor, tiling: Struct,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False, basic_block: bool = False,
    data_format_nz: bool = False,
) -> None:  # fmt: skip
    """Softmax over the rows that src's shape info, or else the tiling, gives. `sum` and `max` get a block a row.

    `reuse_source` and `basic_block` only allow the library a quicker way, and change no result.
    """
    check_types("softmax", dst, src)
    asc.static_assert(not data_format_nz, "adv.softmax is simulated for the ND format only")
    shape = src.get_shape_info()
    height, pitch = (math.prod(shape.dims[:-1]), shape.dims[-1]) if shape.dims else (tiling.src_m, tiling.src_k)
    _check_rows("softmax", "tiling.src_m and tiling.src_k", src, height, pitch)
    columns = shape.original_dims[-1] if shape.dims else pitch
    batch = _Batch("softmax", temp_buffer, [dst, src], height, columns, pitch, 1, 0)
    asc.set_mask_norm()
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        work = UbRows(batch.wide[0], pitch)
        x = UbRows(_convert(work.tensor, src[first * pitch :], rows * pitch), pitch)
        y = UbRows(dst[first * pitch :], pitch) if dst.dtype is float32 else work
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
    asc.reset_mask()


@asc.jit
def rmsnorm(
    dst: LocalTensor, src: LocalTensor, gamma: LocalTensor, epsilon: float, tiling: Struct,
    temp_buffer: LocalTensor | None = None, basic_block: bool = False,
) -> None:  # fmt: skip
    """Normalise b_length * s_length rows, which lie h_length apart and hold original_h_length elements."""
    check_types("rmsnorm", dst, src)
    height, pitch = tiling.b_length * tiling.s_length, tiling.h_length
    _check_rows("rmsnorm", "tiling.b_length, tiling.s_length and tiling.h_length", src, height, pitch)
    columns = tiling.original_h_length if tiling.original_h_length > 0 else pitch
    need_apart("rmsnorm", "dst and gamma", Elements(dst, height * pitch), Elements(gamma, columns))
    batch = _Batch("rmsnorm", temp_buffer, [dst, src], height, columns, pitch, 2, 1)
    weights = UbRows(_convert(batch.wide[2], gamma, columns), 0)
    for first in range(0, height, batch.most_rows):
        rows = min(batch.most_rows, height - first)
        count, work = (rows - 1) * pitch + columns, UbRows(batch.wide[1], pitch)
        x = UbRows(_convert(batch.wide[0], src[first * pitch :], count), pitch)
        y = UbRows(dst[first * pitch :], pitch) if dst.dtype is float32 else x
        asc.mul(work.tensor, x.tensor, x.tensor, count)
        batch.reduce("sum", work.tensor, rows)
        asc.muls(batch.values, batch.values, 1.0 / columns, rows)
        asc.adds(batch.values, batch.values, epsilon, rows)
        asc.sqrt(batch.values, batch.values, rows)
        batch.apply("div", [work, x, batch.spread(rows)], rows)
        batch.apply("mul", [y, work, weights], rows)
        _convert(dst[first * pitch :], y.tensor, count)
    asc.reset_mask()
