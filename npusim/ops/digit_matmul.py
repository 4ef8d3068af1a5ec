"""A few rows of 16-bit activations times int4 or int8 weights, without widening the weights.

As in Huawei's multi-step dequantisation, the vector cores write each activation as two or three digits of the weights'
type. The cube multiplies integers, one run of K at a time, and the vector cores scale and add the products.
"""

from typing import NamedTuple

from npusim import asc
from npusim.errors import InputError
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, Ring
from npusim.ops.matmul.operands import Nz
from npusim.ops.matmul.ring import block_number
from npusim.ops.matmul.rows import RowReader, RowWriter, broadcast, convert
from npusim.ops.stages import local_buffer, start_kernel
from npusim.ops.weight_quant import check_weights
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

_UNIT = 64  # of k: the int4 elements of a block, and the float32 elements of a repeat
_MOST_ROWS = 64
# For each type of weights: the digits of an activation, and the largest number that rounds to a digit.
_DIGITS = {"int4": (3, 7.49), "int8": (2, 127.49)}
_SMALLEST_PEAK = 1e-30  # keeps a run of zeros from dividing by zero
_LONGEST_RUN = 4096
_TILE_ELEMENTS = 12288  # of products; UB holds a vector core's half three times
_L1_STAGE_BYTES = 96 * 1024
_SLOTS = 4


class _DigitPlan(NamedTuple):
    shape: BlockShape
    rows: int
    digits: int
    largest: float
    run: int  # elements of K whose activations share a scale
    grouped: bool  # whether each run has its own row of the weights' scales


def _floats(pipe: asc.TPipe, count: int) -> asc.LocalTensor:
    return local_buffer(pipe, asc.TPosition.VECCALC, count, asc.float32)


@asc.jit
def _split(pipe: asc.TPipe, a: Matrix, digits: Matrix, factors: Matrix, k: int, plan: _DigitPlan) -> None:
    """Write the digits of each run of each row. `factors` gets a block of its first digit's unit and one of its sum."""
    size = plan.run
    reader, writer = RowReader(pipe, 2 * size), RowWriter(pipe, size, digits.tensor.dtype)
    x, rounded, scratch, reduced = _floats(pipe, size), _floats(pipe, size), _floats(pipe, size), _floats(pipe, 16)
    halves, factor_writer = scratch.reinterpret_cast(asc.float16), RowWriter(pipe, 16, asc.float32)
    cores = asc.get_block_num() * asc.get_task_ratio()
    for number in range(asc.get_block_idx(), asc.ceildiv(k, size) * plan.rows, cores):
        run, row = divmod(number, plan.rows)
        length = min(size, k - run * size)
        reader.read_as(x, a.at(row, run * size), 1, length, length)
        asc.abs(rounded, x, length)
        asc.reduce_max(reduced, rounded, scratch, length)
        asc.reduce_sum(reduced[8:], x, scratch, length)
        unit, total = max(reduced.get_value(0), _SMALLEST_PEAK) / plan.largest, reduced.get_value(8)
        blocks = factor_writer.take()
        asc.duplicate(blocks, unit, 8)
        asc.duplicate(blocks[8:], total, 8)
        factor_writer.send(blocks, factors.at(2 * run, 8 * row), 2, 8, 8)
        for digit in range(plan.digits):
            asc.muls(x, x, 1 / unit if digit == 0 else 2 * plan.largest, length)
            asc.cast(rounded, x, asc.RoundMode.CAST_RINT, length)
            asc.sub(x, x, rounded, length)
            convert(halves, rounded, length)
            narrow = writer.take()
            convert(narrow, halves, length)
            writer.send(narrow, digits.at(digit * plan.rows + row, run * size), 1, length, length)


@asc.jit
def _multiply(block: BlockMmad, ring: Ring, digits: Matrix, b: Matrix, n: int, k: int, plan: _DigitPlan) -> None:
    rows, width = plan.digits * plan.rows, plan.shape.l1_tile[1]
    for left in range(block_number() * width, n, asc.get_block_num() * width):
        columns = min(width, n - left)
        for start in range(0, k, plan.run):
            block.multiply(digits.at(0, start), b.at(start, left), rows, columns, min(plan.run, k - start))
            block.store(ring.acquire(), rows, columns)
            ring.release()
    block.finish()
    ring.finish()


class _Joiner:
    """A vector core's part of the product. It takes half the columns of each tile."""

    def __init__(
        self, pipe: asc.TPipe, factors: Matrix, scale: Matrix, offset: Matrix | None, c: Matrix, plan: _DigitPlan
    ) -> None:
        self.factors, self.scale, self.offset, self.c, self.plan = factors, scale, offset, c, plan
        self.width = plan.shape.l1_tile[1] // 2
        self.plane = plan.rows * self.width  # the products of one digit
        self.products, self.sums = _floats(pipe, plan.digits * self.plane), _floats(pipe, self.plane)
        self.by_column = _floats(pipe, self.width)
        self.product_reader = RowReader(pipe, 4 * plan.digits * self.plane)
        self.factor_reader, self.scale_reader = RowReader(pipe, 64 * plan.rows), RowReader(pipe, 2 * self.width)
        self.writer = RowWriter(pipe, self.plane, c.tensor.dtype)

    @asc.jit
    def join(self, ring: Ring, n: int, k: int) -> None:
        plan, width = self.plan, self.width
        for tile in range(block_number() * 2 * width, n, asc.get_block_num() * 2 * width):
            columns = min(2 * width, n - tile) // 2
            own = asc.get_sub_block_idx() * columns
            asc.duplicate(self.sums, 0.0, self.plane)
            for run in range(asc.ceildiv(k, plan.run)):
                self.product_reader.read_as(
                    self.products, ring.acquire().at(0, own), plan.digits * plan.rows, columns, width
                )
                ring.release()
                self._add_run(run, tile + own, columns)
            result = self.writer.take()
            convert(result, self.sums, self.plane)
            self.writer.send(result, self.c.at(0, tile + own), plan.rows, columns, width)

    def _add_run(self, run: int, left: int, columns: int) -> None:
        plan, products, plane, width = self.plan, self.products, self.plane, self.width
        for digit in reversed(range(1, plan.digits)):
            asc.axpy(products[(digit - 1) * plane :], products[digit * plane :], 0.5 / plan.largest, plane)
        blocks = self.factor_reader.read(self.factors.at(2 * run, 0), 2, 8 * plan.rows, 8 * plan.rows)
        broadcast(asc.mul, products, blocks, plan.rows, width, by_row=True)
        corner = run if plan.grouped else 0, left
        if self.offset:
            self.scale_reader.read_as(self.by_column, self.offset.at(*corner), 1, columns, width)
            self._add_times_columns(products, blocks[8 * plan.rows :], by_row=True)
        self.factor_reader.free(blocks)
        self.scale_reader.read_as(self.by_column, self.scale.at(*corner), 1, columns, width)
        self._add_times_columns(self.sums, products, by_row=False)

    def _add_times_columns(self, sums: asc.LocalTensor, x: asc.LocalTensor, by_row: bool) -> None:
        """Add x times `by_column`. x is a matrix or, `by_row`, a block for each row."""
        pitch = self.width // 8
        strides = asc.BinaryRepeatParams(1, int(not by_row), 1, pitch, 1 if by_row else pitch, 0)
        for left in range(0, self.width, _UNIT):
            lanes = min(_UNIT, self.width - left)
            asc.mul_add_dst(
                sums[left:], x if by_row else x[left:], self.by_column[left:], lanes, self.plan.rows, strides
            )


@asc.jit
def digit_matmul_kernel(
    a: asc.GlobalAddress, b: asc.GlobalAddress, scale: asc.GlobalAddress, offset: asc.GlobalAddress | None,
    c: asc.GlobalAddress, digits: asc.GlobalAddress, factors: asc.GlobalAddress, slots: asc.GlobalAddress,
    n: int, k: int, plan: _DigitPlan,
) -> None:  # fmt: skip
    pipe, tile = start_kernel(), plan.shape.l1_tile[:2]
    if asc.ascend_is_aic():
        block = BlockMmad(pipe, plan.shape, b.dtype, asc.int32)
        asc.sync_all(False)
        ring = Ring(slots, tile, _SLOTS, asc.PipeID.PIPE_FIX, True)
        _multiply(block, ring, Matrix.over(digits, k), Matrix.over(b, n, transposed=True, nz=True), n, k, plan)
    else:
        blocks, offsets = Matrix.over(factors, 8 * plan.rows), None if offset is None else Matrix.over(offset, n)
        _split(pipe, Matrix.over(a, k), Matrix.over(digits, k), blocks, k, plan)
        asc.sync_all(False)
        joiner = _Joiner(pipe, blocks, Matrix.over(scale, n), offsets, Matrix.over(c, n), plan)
        joiner.join(Ring(slots, tile, _SLOTS, asc.PipeID.PIPE_MTE2, False), n, k)


def digit_matmul(
    a: HostArray, b: Nz, weight_scale: HostArray, weight_offset: HostArray | None = None, *,
    scale_rows: int | None = None,
) -> HostArray:  # fmt: skip
    """Return what `weight_quant_matmul` does, for a b that is stored as n x k in NZ."""
    device = Device.current()
    if device.chip.cores.vector_cores_per_ai_core != 2:
        raise InputError(f"digit_matmul needs two vector cores for each cube core, which the {device.chip.name} lacks")
    (m, k), n = a.shape, b.shape[0]
    check_weights("digit_matmul", a, b.array, (k, n), scale_rows, weight_scale, weight_offset)
    if b.shape != (n, k) or not 0 < m <= _MOST_ROWS or k % _UNIT or scale_rows not in (None, 64, 128):
        raise InputError(
            f"digit_matmul takes up to {_MOST_ROWS} x k times n x k, with k a multiple of {_UNIT} and "
            f"scale_rows 64 or 128, but a is {a.shape}, b is {b.shape} and scale_rows={scale_rows}"
        )
    (count, largest), run = _DIGITS[b.dtype.name], scale_rows or min(k, _LONGEST_RUN)
    shape = _block_shape(count * m, n, run, asc.DataType(b.dtype), device.chip.cube_cores)
    cores = min(device.chip.cube_cores, ceil_div(n, shape.l1_tile[1]))
    c, digits = device.zeros((m, n), a.dtype), device.zeros((count * m, k), b.dtype)
    factors = device.zeros((2 * ceil_div(k, run), 8 * m), "float32")
    slots = device.zeros((cores, _SLOTS, *shape.l1_tile[:2]), "int32")
    plan = _DigitPlan(shape, m, count, largest, run, scale_rows is not None)
    digit_matmul_kernel[cores](a, b.array, weight_scale, weight_offset, c, digits, factors, slots, n, k, plan)
    return c


def suits_digits(m: int, k: int, bits: int, scale_rows: int | None) -> bool:
    """Whether Huawei's library multiplies by digits, and does not widen the weights."""
    if scale_rows is None:
        return m <= _MOST_ROWS and k % _UNIT == 0
    return bits == 4 and scale_rows in (64, 128) and m <= scale_rows // 8 and k % scale_rows == 0


def _block_shape(rows: int, n: int, run: int, dtype: asc.DataType, cores: int) -> BlockShape:
    """The widest tile that fits, cut down so that the cores get equal shares."""
    widest = min(512, _TILE_ELEMENTS // rows // 32 * 32)
    width = round_up(ceil_div(n, cores * ceil_div(n, cores * widest)), 32)
    height, step = round_up(rows, 16), 2 * dtype.per_block
    steps = min(_L1_STAGE_BYTES // dtype.bytes((height + width) * step), ceil_div(run, step))
    return BlockShape((height, width, steps * step), (height, width, step), l1_buffers=4, l0c_buffers=2, unit_flag=True)
