"""The one comparison of a result with its reference."""

import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.isa.rounding import widen

_PIECE = 2**16  # pieces that stay in the processor's cache are several times quicker than whole arrays
_SAMPLE = 2**14  # of the reference's elements, to find their typical size
_FAR = 16  # a value so many times the size of others is not of their kind
_WIDE = 1024  # values that span more than this have no typical size
_ALMOST_A_STEP = 0.999
_NOISE = 1e-7  # what float32 leaves of a zero among values near 1


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol` plus `rtol` times the size of its reference.

    For floats, `rtol` is by default four roundings of the result's type, and at least 1e-5. `atol` is by default
    `rtol` times the reference's typical size, since a sum that cancels keeps the errors of its terms.

    Integers are exact by default. `atol` is the number of steps that they may be off, and so is an `rtol` from 1 on.
    A smaller `rtol` allows either neighbour of a reference that is not rounded.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for value in (self.rtol, self.atol):
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise InputError(f"a tolerance is a finite number that is not negative, but this is {value!r}")


class Verdict(NamedTuple):
    max_error: float  # the largest absolute difference
    mismatch: str | None  # why the result does not match, or None if it does
    first_wrong: tuple[int, ...] | None = None


def compare(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> Verdict:
    """Compare the output `name` with its reference, element by element. NaN matches only NaN."""
    if actual.shape != expected.shape:
        return Verdict(math.inf, f"{name} has the shape {actual.shape}, but its reference has {expected.shape}")
    if not actual.size:
        return Verdict(0.0, f"{name} has no elements, so nothing was checked")
    got, wanted = actual.reshape(-1), expected.reshape(-1)
    wrong, largest, all_nan = np.empty(got.size, bool), 0.0, True
    with np.errstate(all="ignore"):
        allowance = _Allowance.of(actual.dtype, wanted, tolerance)
        for start in range(0, got.size, _PIECE):
            piece = slice(start, start + _PIECE)
            errors, sizes = _errors_and_sizes(got[piece], wanted[piece])
            wrong[piece] = errors > allowance.atol + allowance.rtol * sizes
            largest = max(largest, float(errors.max()))
            all_nan = all_nan and bool(np.isnan(wanted[piece]).all())
    if all_nan:
        return Verdict(largest, f"the reference of {name} is all NaN, so nothing was checked")
    if not wrong.any():
        return Verdict(largest, None)
    index = tuple(map(int, np.unravel_index(wrong.argmax(), actual.shape)))
    count = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong"
    return Verdict(largest, f"{name}{list(index)} is {actual[index]!s}, not {expected[index]!s} ({count})", index)


def default_rtol(dtype: DataTypeLike) -> float:
    limits = DataType(dtype).limits
    return max(4 * float(limits.eps), 1e-5) if isinstance(limits, np.finfo) else 0


def typical_size(values: np.ndarray) -> float:
    """Return the mean size of the ordinary values: not zeros, outliers, or a constant that a mask fills in."""
    values = values.reshape(-1)
    if values.size > _SAMPLE:
        sample = values[np.random.default_rng(0).integers(0, values.size, _SAMPLE)]
        is_sparse = np.count_nonzero(sample) < _SAMPLE // 16
        values = values[values != 0] if is_sparse else sample
    sizes = np.abs(values.astype(np.float64))
    sizes = sizes[np.isfinite(sizes)]
    distinct, counts = np.unique(sizes, return_counts=True)
    varied = counts <= max(2, sizes.size // 32)
    return min(_ordinary_mean(np.sort(sizes)), _ordinary_mean(distinct[varied].repeat(counts[varied])))


def _ordinary_mean(sizes: np.ndarray) -> float:
    """`sizes` are sorted."""
    sizes = sizes[sizes > _NOISE * min(sizes.max(initial=0), 1)]
    if not sizes.size:
        return 0.0
    # A mask that is added to values leaves them varied, and may cover most of an array. A wide gap tells them apart.
    jumps = np.flatnonzero(sizes[1:] > _FAR * np.maximum(sizes[:-1], 1))
    # Among ordinary values, the smallest few may lie far below the others by chance.
    gaps = [gap for gap in jumps if gap >= 3 or sizes[gap + 1] > _FAR**2 * sizes[gap]]
    if gaps:
        sizes = sizes[: gaps[0] + 1]
    # The median may lie among small values that are ordinary too, as those that a leaky ReLU has scaled down.
    lower, median, upper = np.quantile(sizes, [0.1, 0.5, 0.9], method="lower")
    return min(float(sizes[sizes <= _FAR * min(upper, max(median, 1))].mean()), _WIDE * float(lower))


class _Allowance(NamedTuple):
    """A tolerance with its defaults filled in."""

    rtol: float
    atol: float

    @classmethod
    def of(cls, dtype: np.dtype, expected: np.ndarray, tolerance: Tolerance) -> "_Allowance":
        rtol, atol = tolerance.rtol, tolerance.atol
        limits = None if _is_integer(dtype) else DataType(dtype).limits
        if not isinstance(limits, np.finfo):
            steps = max(rtol, _ALMOST_A_STEP) if rtol else 0
            return cls(0, max(steps, atol or 0))
        if rtol is None:
            rtol = default_rtol(dtype)
        if atol is None:
            # Below the smallest normal number, a rounding no longer shrinks with the value.
            atol = rtol and max(rtol * typical_size(expected), 2 * float(limits.smallest_subnormal))
        return cls(rtol, atol)


def _is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iub"


def _errors_and_sizes(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far off each element is, and the size of its reference. Neither is ever NaN."""
    precision: type[np.floating] = np.float64 if _is_integer(actual.dtype) or actual.itemsize > 4 else np.float32
    got, wanted = (widen(array).astype(precision, copy=False) for array in (actual, expected))
    errors, sizes = np.abs(got - wanted), np.abs(wanted)
    if not np.isfinite(errors.max()):
        rounded = wanted if _is_integer(actual.dtype) else wanted.astype(actual.dtype).astype(precision)
        agree = (got == rounded) | (np.isnan(got) & np.isnan(wanted))
        errors = np.where(np.isfinite(errors), errors, np.where(agree, 0, np.inf))
        sizes = np.where(np.isfinite(sizes), sizes, 0)
    elif _is_integer(actual.dtype) and _is_integer(expected.dtype) and sizes.max() >= 2**53:
        # float64 does not hold every int64, but Python's integers do.
        errors = np.array([abs(a - b) for a, b in zip(actual.tolist(), expected.tolist())], precision)
    return errors, sizes
