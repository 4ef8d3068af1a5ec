"""The normalisations and their gradients, computed in float32. Their statistics have one element for each row."""

from npusim import asc
from npusim.adv.batches import Batch, Needs
from npusim.adv.rows import RowShape, checked, combine, copy, fold_rows, from_row, move, move_rows
from npusim.adv.scratch import Elements, Scratch, claim, claim_all, need_apart
from npusim.adv.steps import barrier, check_types, convert, library_function, need_910b, refuse_if, step
from npusim.asc import LocalTensor, Struct, float32
from npusim.asc.calls import set_and_wait
from npusim.ops.vector.instructions import UbRows

__all__ = [
    "batchnorm", "deepnorm", "groupnorm", "layernorm", "layernorm_grad", "layernorm_grad_beta", "layernorm_rstd",
    "normalize", "rmsnorm",
]  # fmt: skip

LAYERNORM_NEEDS = Needs(2, 1, packed=True)
GRAD_NEEDS = Needs(4, 2, packed=True)


def rmsnorm_needs(type_size: int) -> Needs:
    return Needs(2 if type_size == 2 else 1)


def batchnorm_column_bytes(rows: int) -> int:
    return (2 * rows + 1) * 4


@asc.jit
def _shape_in(name: str, tiling: Struct, src: LocalTensor) -> RowShape:
    shape = RowShape(tiling.b_length * tiling.s_length, tiling.h_length, tiling.original_h_length)
    return checked(name, "tiling.b_length, tiling.s_length and tiling.h_length", shape, src.dtype)


def _deviation(target: LocalTensor, variance: LocalTensor, epsilon: float, count: int) -> LocalTensor:
    step("adds", target, variance, epsilon, count)
    step("sqrt", target, target, count)
    return target


def _inverse(target: LocalTensor, source: LocalTensor, count: int) -> LocalTensor:
    step("duplicate", target, 1.0, count)
    step("div", target, target, source, count)
    return target


def _finish(
    batch: Batch, dst: LocalTensor, first: int, rows: int, y: LocalTensor, gamma: LocalTensor | None,
    beta: LocalTensor | None,
) -> None:  # fmt: skip
    for op, weights in (("mul", gamma), ("add", beta)):
        if weights is not None:
            batch.with_weights(op, y, y, weights, rows, batch.matrices[-1])
    batch.narrow(dst, first, rows, y)


@library_function
def rmsnorm(
    dst: LocalTensor, src: LocalTensor, gamma: LocalTensor, epsilon: float, tiling: Struct,
    temp_buffer: LocalTensor | None = None, basic_block: bool = False,
) -> None:  # fmt: skip
    """Normalise b_length * s_length rows, which lie h_length apart and hold original_h_length elements."""
    check_types("rmsnorm", dst, src)
    shape = _shape_in("rmsnorm", tiling, src)
    need_apart("rmsnorm", "dst and gamma", Elements(dst, shape.rows * shape.pitch), Elements(gamma, shape.columns))
    batch = Batch("rmsnorm", rmsnorm_needs(src.dtype.sizeof()), temp_buffer, [dst, src], shape, tiling.main_bs_length)
    for first in range(0, shape.rows, batch.most_rows):
        rows, squares = min(batch.most_rows, shape.rows - first), batch.matrices[-1]
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        step("mul", squares, x, x, rows * shape.pitch)
        mean = batch.mean(squares, rows)
        batch.with_statistic("div", y, x, _deviation(mean, mean, epsilon, rows * 8), rows)
        _finish(batch, dst, first, rows, y, gamma, None)


def _centre(batch: Batch, y: LocalTensor, x: LocalTensor, means: LocalTensor, first: int, rows: int) -> LocalTensor:
    """Store the means, write x less its mean, and return the variance."""
    mean, squares = batch.mean(x, rows), batch.matrices[-1]
    batch.store(means, first, rows, mean)
    batch.with_statistic("sub", y, x, mean, rows)
    step("mul", squares, y, y, rows * batch.pitch)
    return batch.mean(squares, rows)


def _standardise(
    batch: Batch, y: LocalTensor, x: LocalTensor, means: LocalTensor, variances: LocalTensor, epsilon: float,
    first: int, rows: int,
) -> None:  # fmt: skip
    variance = _centre(batch, y, x, means, first, rows)
    batch.store(variances, first, rows, variance)
    batch.with_statistic("div", y, y, _deviation(variance, variance, epsilon, rows * 8), rows)


@library_function
def layernorm(
    dst: LocalTensor, mean: LocalTensor, variance: LocalTensor, src: LocalTensor, gamma: LocalTensor, beta: LocalTensor,
    epsilon: float, tiling: Struct, temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    check_types("layernorm", dst, mean, variance, src, gamma, beta)
    shape = _shape_in("layernorm", tiling, src)
    batch = Batch("layernorm", LAYERNORM_NEEDS, temp_buffer, [dst, src], shape, tiling.bs_cur_length)
    for first in range(0, shape.rows, batch.most_rows):
        rows = min(batch.most_rows, shape.rows - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        _standardise(batch, y, x, mean, variance, epsilon, first, rows)
        _finish(batch, dst, first, rows, y, gamma, beta)


@library_function
def deepnorm(
    dst: LocalTensor, mean: LocalTensor, variance: LocalTensor, src: LocalTensor, gx: LocalTensor, beta: LocalTensor,
    gamma: LocalTensor, alpha: float, epsilon: float, tiling: Struct, temp_buffer: LocalTensor | None = None,
    reuse_source: bool = False, basic_block: bool = False,
) -> None:  # fmt: skip
    """The layernorm of alpha * src + gx."""
    check_types("deepnorm", dst, mean, variance, src, gx, gamma, beta)
    shape = _shape_in("deepnorm", tiling, src)
    batch = Batch("deepnorm", LAYERNORM_NEEDS, temp_buffer, [dst, src, gx], shape, tiling.bs_cur_length)
    for first in range(0, shape.rows, batch.most_rows):
        rows, x = min(batch.most_rows, shape.rows - first), batch.matrices[0]
        step("muls", x, batch.widen(src, first, rows, x), alpha, rows * shape.pitch)
        step("add", x, x, batch.widen(gx, first, rows, batch.matrices[1]), rows * shape.pitch)
        y = batch.place_for(dst, first, x)
        _standardise(batch, y, x, mean, variance, epsilon, first, rows)
        _finish(batch, dst, first, rows, y, gamma, beta)


@library_function
def layernorm_rstd(
    dst: LocalTensor, mean: LocalTensor, rstd: LocalTensor, src: LocalTensor, gamma: LocalTensor | None,
    beta: LocalTensor | None, epsilon: float, shape: RowShape, tiling: Struct, temp_buffer: LocalTensor | None = None,
    reuse_source: bool = False,
) -> None:  # fmt: skip
    """A layernorm that reports 1 / sqrt(variance + epsilon), and its mean, in float32."""
    name = "layernorm_rstd"
    check_types(name, dst, src)
    check_types(name, mean, rstd, dtypes=("float32",))
    shape = checked(name, "shape", shape, src.dtype)
    batch = Batch(name, LAYERNORM_NEEDS, temp_buffer, [dst, src], shape, tiling.a_cur_length)
    for first in range(0, shape.rows, batch.most_rows):
        rows = min(batch.most_rows, shape.rows - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        variance = _centre(batch, y, x, mean, first, rows)
        _scale_by_rstd(batch, y, variance, rstd, epsilon, first, rows)
        _finish(batch, dst, first, rows, y, gamma, beta)


def _scale_by_rstd(
    batch: Batch, y: LocalTensor, variance: LocalTensor, rstd: LocalTensor, epsilon: float, first: int, rows: int
) -> None:
    inverse = _inverse(batch.work, _deviation(batch.statistics[0], variance, epsilon, rows * 8), rows * 8)
    batch.store(rstd, first, rows, inverse)
    batch.with_statistic("mul", y, y, inverse, rows)


@library_function
def normalize(
    dst: LocalTensor, rstd: LocalTensor, mean: LocalTensor, variance: LocalTensor, src: LocalTensor,
    gamma: LocalTensor | None, beta: LocalTensor | None, epsilon: float, shape: RowShape,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """layernorm_rstd, from a mean and a variance that are given."""
    check_types("normalize", dst, src)
    check_types("normalize", rstd, mean, variance, dtypes=("float32",))
    shape = checked("normalize", "shape", shape, src.dtype)
    batch = Batch("normalize", LAYERNORM_NEEDS, temp_buffer, [dst, src], shape)
    for first in range(0, shape.rows, batch.most_rows):
        rows, spare = min(batch.most_rows, shape.rows - first), batch.statistics[0]
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        batch.with_statistic("sub", y, x, batch.load(mean, first, rows, spare), rows)
        _scale_by_rstd(batch, y, batch.load(variance, first, rows, spare), rstd, epsilon, first, rows)
        _finish(batch, dst, first, rows, y, gamma, beta)


@library_function
def groupnorm(
    dst: LocalTensor, mean: LocalTensor, variance: LocalTensor, src: LocalTensor, gamma: LocalTensor, beta: LocalTensor,
    epsilon: float, tiling: Struct, temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Normalise g groups of d channels in each of n images. A channel has hw elements, padded to hw_align_size."""
    name, plane = "groupnorm", tiling.hw_align_size
    need_910b(name)
    check_types(name, dst, mean, variance, src, gamma, beta)
    refuse_if(plane != tiling.hw, f"adv.{name} is simulated only for channels that fill whole 32-byte blocks")
    shape = checked(name, "the tiling", RowShape(tiling.n * tiling.g, tiling.d * plane), src.dtype)
    batch = Batch(name, LAYERNORM_NEEDS, temp_buffer, [dst, src], shape, tiling.bs_cur_length)
    set_and_wait(asc.HardEvent.V_S)  # the scalar unit reads the weights
    for first in range(0, shape.rows, batch.most_rows):
        rows = min(batch.most_rows, shape.rows - first)
        x, y = batch.widen(src, first, rows, batch.matrices[0]), batch.place_for(dst, first, batch.matrices[0])
        _standardise(batch, y, x, mean, variance, epsilon, first, rows)
        for place in range(rows * tiling.d):
            channel, part = (first * tiling.d + place) % tiling.c, y[place * plane :]
            step("muls", part, part, float(gamma.get_value(channel)), plane)
            asc.adds(part, part, float(beta.get_value(channel)), plane)
        barrier()
        batch.narrow(dst, first, rows, y)


@library_function
def batchnorm(
    dst: LocalTensor, mean: LocalTensor, variance: LocalTensor, src: LocalTensor, gamma: LocalTensor, beta: LocalTensor,
    epsilon: float, tiling: Struct, temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
    basic_block: bool = False,
) -> None:  # fmt: skip
    """Normalise each of mean_var_size columns over original_b_length rows. Each row has a gamma and a beta."""
    name = "batchnorm"
    check_types(name, dst, mean, variance, src, gamma, beta)
    rows, pitch, _ = checked(name, "the tiling", RowShape(tiling.original_b_length, tiling.mean_var_size), src.dtype)
    width = min(pitch, tiling.sh_cur_length) if tiling.sh_cur_length > 0 else pitch
    used = [Elements(tensor, rows * pitch) for tensor in (dst, src)]
    scratch = claim_all(name, temp_buffer, used, width * batchnorm_column_bytes(rows))
    x, work = UbRows(scratch.take(float32, rows * width), width), UbRows(scratch.take(float32, rows * width), width)
    statistic = UbRows(scratch.take(float32, width), 0)
    set_and_wait(asc.HardEvent.V_S)  # the scalar unit reads the weights
    for first in range(0, pitch, width):
        columns = min(width, pitch - first)
        move_rows(x, UbRows(src[first:], pitch), rows, columns)
        _column_mean(statistic, x, work, rows, columns, mean[first:])
        combine("sub", [x, x, statistic], rows, columns)
        combine("mul", [work, x, x], rows, columns)
        _column_mean(statistic, work, work, rows, columns, variance[first:])
        _deviation(statistic.tensor, statistic.tensor, epsilon, columns)
        combine("div", [x, x, statistic], rows, columns)
        for row in range(rows):
            y = from_row(x, row).tensor
            step("muls", y, y, float(gamma.get_value(row)), columns)
            step("adds", y, y, float(beta.get_value(row)), columns)
            move(dst[row * pitch + first :], y, columns)


def _column_mean(mean: UbRows, source: UbRows, work: UbRows, rows: int, columns: int, report: LocalTensor) -> None:
    fold_rows("add", mean.tensor, source, work.tensor, rows, columns)
    step("muls", mean.tensor, mean.tensor, 1.0 / asc.number(rows, float32), columns)
    move(report, mean.tensor, columns)


@library_function
def layernorm_grad(
    pd_x: LocalTensor, res_for_gamma: LocalTensor, dy: LocalTensor, x: LocalTensor, variance: LocalTensor,
    mean: LocalTensor, gamma: LocalTensor, epsilon: float, tiling: Struct, temp_buffer: LocalTensor | None = None,
    reuse_source: bool = False,
) -> None:  # fmt: skip
    """Write the gradient of x, and the normalised x that layernorm_grad_beta takes."""
    name = "layernorm_grad"
    check_types(name, pd_x, res_for_gamma, dy, x, variance, mean, gamma)
    shape = _shape_in(name, tiling, x)
    batch = Batch(name, GRAD_NEEDS, temp_buffer, [pd_x, res_for_gamma, dy, x], shape, tiling.noh_cal_size)
    for first in range(0, shape.rows, batch.most_rows):
        rows = min(batch.most_rows, shape.rows - first)
        count, few = rows * shape.pitch, rows * 8
        normal, slope, product, spare = batch.matrices
        deviation, overlap = batch.statistics
        _deviation(deviation, batch.load(variance, first, rows, deviation), epsilon, few)
        centre = batch.load(mean, first, rows, overlap)
        batch.with_statistic("sub", normal, batch.widen(x, first, rows, normal), centre, rows)
        batch.with_statistic("div", normal, normal, deviation, rows)
        move(slope, dy[first * shape.pitch :], count)
        batch.with_weights("mul", slope, slope, gamma, rows, spare)
        step("mul", product, slope, normal, count)
        copy(overlap, batch.mean(product, rows), few)
        batch.with_statistic("mul", product, normal, overlap, rows)
        step("sub", slope, slope, product, count)
        batch.with_statistic("sub", slope, slope, batch.mean(slope, rows), rows)
        result = batch.place_for(pd_x, first, slope)
        batch.with_statistic("div", result, slope, deviation, rows)
        batch.narrow(pd_x, first, rows, result)
        move(res_for_gamma[first * shape.pitch :], normal, count)


@library_function
def layernorm_grad_beta(
    pd_gamma: LocalTensor, pd_beta: LocalTensor, res_for_gamma: LocalTensor, dy: LocalTensor, tiling: Struct,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Sum dy * res_for_gamma, and dy, over the rows."""
    name = "layernorm_grad_beta"
    check_types(name, pd_gamma, pd_beta, res_for_gamma, dy)
    height, pitch, _ = _shape_in(name, tiling, dy)
    used = [Elements(tensor, height * pitch) for tensor in (res_for_gamma, dy)]
    address, most_rows = claim(name, temp_buffer, used, 2 * pitch * 4, 2 * pitch * 4, height)
    scratch = Scratch(address)
    totals = [scratch.take(float32, pitch) for _ in range(2)]
    product, spare = scratch.take(float32, most_rows * pitch), scratch.take(float32, most_rows * pitch)
    for total in totals:
        asc.duplicate(total, 0.0, pitch)
    for first in range(0, height, most_rows):
        rows = min(most_rows, height - first)
        slope = convert(spare, dy[first * pitch :], rows * pitch)
        step("mul", product, convert(product, res_for_gamma[first * pitch :], rows * pitch), slope, rows * pitch)
        for total, terms in zip(totals, (product, slope)):
            fold_rows("add", product, UbRows(terms, pitch), product, rows, pitch)
            step("add", total, total, product, pitch)
    for result, total in zip((pd_gamma, pd_beta), totals):
        move(result, total, pitch)
