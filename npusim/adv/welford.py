"""Welford's running mean and variance: one for each column as rows arrive, and at the end one for them all."""

from npusim import asc
from npusim.adv.batches import Batch, Needs
from npusim.adv.rows import RowShape, copy
from npusim.adv.scratch import Elements, Scratch, claim, whole
from npusim.adv.steps import check_types, convert, library_function, refuse_if, step
from npusim.asc import LocalTensor, float32

__all__ = ["welford_finalize", "welford_update"]

UPDATE_UNIT = 16  # elements
UPDATE_UNIT_BYTES = 3 * UPDATE_UNIT * 4
FINALIZE_NEEDS = Needs(2)


@library_function
def welford_update(
    mean: LocalTensor, variance: LocalTensor, in_mean: LocalTensor, in_variance: LocalTensor, src: LocalTensor,
    count: int, n_rec: float, temp_buffer: LocalTensor | None = None, reuse_source: bool = False, length: int = 0,
) -> None:  # fmt: skip
    """Take in `count` columns of one more row, whose number is 1 / `n_rec`. The variances are sums of squares.

    Further columns, up to `length`, are copied as they are.
    """
    name = "welford_update"
    check_types(name, src)
    check_types(name, mean, variance, in_mean, in_variance, dtypes=("float32",))
    used = [Elements(tensor, count) for tensor in (mean, variance, in_mean, in_variance, src)]
    address, units = claim(name, temp_buffer, used, 0, UPDATE_UNIT_BYTES, asc.ceildiv(count, UPDATE_UNIT))
    scratch, most = Scratch(address), units * UPDATE_UNIT
    before, after, spare = [scratch.take(float32, most) for _ in range(3)]
    if length > count:
        for target, source in ((mean, in_mean), (variance, in_variance)):
            copy(target, source, length)
    for first in range(0, count, most):
        now = min(most, count - first)
        x = convert(spare, src[first:], now)
        step("sub", before, x, in_mean[first:], now)
        step("muls", after, before, n_rec, now)
        step("add", mean[first:], after, in_mean[first:], now)
        step("sub", after, x, mean[first:], now)
        step("mul", after, after, before, now)
        step("add", variance[first:], after, in_variance[first:], now)


@library_function
def welford_finalize(
    mean: LocalTensor, variance: LocalTensor, in_mean: LocalTensor, in_variance: LocalTensor, count: int, r_rec: float,
    counts: LocalTensor | None = None, head_count: int = 0, head_length: int = 0, tail_count: int = 0,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Join `count` columns into one mean and one variance. `r_rec` is 1 / the number of all their elements.

    A column has had as many as `counts` says, or else `head_count` in the first `head_length` and then `tail_count`.
    """
    name = "welford_finalize"
    check_types(name, mean, variance, in_mean, in_variance, dtypes=("float32",))
    refuse_if(count <= 0, f"adv.{name} needs at least one column")
    shape = RowShape(1, whole(count, 8), count)
    batch = Batch(name, FINALIZE_NEEDS, temp_buffer, [in_mean, in_variance], shape)
    weights, terms = batch.matrices
    if counts is None:
        step("duplicate", weights, float(tail_count), count)
        step("duplicate", weights, float(head_count), head_length)
    else:
        check_types(name, counts, dtypes=("int32",))
        convert(weights, counts, count)
    step("mul", terms, in_mean, weights, count)
    total = batch.reduce("sum", terms, 1)
    step("muls", total, total, r_rec, 8)
    batch.with_statistic("sub", terms, in_mean, total, 1)
    step("adds", mean, total, 0.0, 1)
    step("mul", terms, terms, terms, count)
    step("mul", terms, terms, weights, count)
    step("add", terms, terms, in_variance, count)
    step("muls", variance, batch.reduce("sum", terms, 1), r_rec, 1)
