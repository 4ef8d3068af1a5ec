"""What a workload works with: the chip, arrays that cost nothing in a timing-only run, and the reference."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.isa.rounding import widen
from npusim.result.run import Run
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_ARRAY_BYTES = 2**30  # over all arrays of a run with numerics
_PIECE = 2**16


class TooLargeForNumerics(InputError):
    """The problem can still be timed."""


class _Expectation(NamedTuple):
    name: str
    actual: np.ndarray
    reference: Callable[[], "ArrayLike"]
    tolerance: float | None


class Host:
    def __init__(self, device: Device) -> None:
        self.device, self.chip, self.timing_only = device, device.chip, device.timing_only
        self.chosen: dict[str, object] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._expectations: list[_Expectation] = []
        self._bytes = 0

    @staticmethod
    def dtype_name(dtype: DataTypeLike) -> str:
        return str(DataType(dtype).name)

    def choose(self, **values: object) -> None:
        """Record what the host tiling picked for parameters that were left open, so that the Run shows them."""
        self.chosen.update(values)

    def zeros(self, name: str, shape: int | Sequence[int], dtype: DataTypeLike = "float16") -> HostArray:
        """Return an array of zeros, or a placeholder in a timing-only run."""
        blank = Placeholder(shape, dtype)
        if self.timing_only:
            return blank
        self._bytes += blank.nbytes
        if self._bytes > MAX_ARRAY_BYTES:
            raise TooLargeForNumerics(
                f"'{name}' takes the arrays to {self._bytes / 2**20:,.0f} MiB, past the limit of "
                f"{MAX_ARRAY_BYTES // 2**20:,} MiB for a run with numerics; run it timing-only"
            )
        self._arrays[name] = np.zeros(blank.shape, blank.dtype)
        return self._arrays[name]

    def random(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DataTypeLike = "float16",
        low: float | None = None,
        high: float | None = None,
    ) -> HostArray:
        """Return an array that is the same in every run: uniform in [low, high), by default -1 to 1 or -8 to 8."""
        array = self.zeros(name, shape, dtype)
        if isinstance(array, np.ndarray):
            kind = DataType(dtype)
            reach = 1 if kind.is_float() else 8
            low, high = (0 if kind.is_unsigned() else -reach) if low is None else low, reach if high is None else high
            random = np.random.default_rng(len(self._arrays))
            if kind.is_float():
                # Picking among rounded values is much quicker than rounding each element.
                levels = random.uniform(low, high, min(array.size, 2**16)).astype(array.dtype)
                array.reshape(-1)[:] = (
                    levels if array.size <= 2**16 else levels[random.integers(0, 2**16, array.size, np.uint16)]
                )
            else:
                array[...] = random.integers(math.floor(low), math.ceil(high), array.shape)
        return array

    def expect(
        self, name: str, actual: HostArray, reference: Callable[[], "ArrayLike"], tolerance: float | None = None
    ) -> None:
        """Say what an output should hold. A reference smaller than the output covers its leading corner.

        An element may be off by `tolerance` times the sum of its own size and the mean size. The default is
        four roundings of its type, at least 1e-5, and nothing for integers.
        """
        if not self.timing_only:
            self._expectations.append(_Expectation(name, np.asanyarray(actual), reference, tolerance))

    def judge(self, run: Run) -> None:
        """Compare the outputs with their references, and give the Run its arrays and its verdict."""
        run.arrays = dict(self._arrays)
        for name, output, reference, tolerance in self._expectations:
            expected = np.asarray(reference())
            if expected.ndim != output.ndim or any(e > o for e, o in zip(expected.shape, output.shape)):
                raise InputError(
                    f"the reference of '{name}' has the shape {expected.shape}, but the output has {output.shape}"
                )
            actual = output[tuple(map(slice, expected.shape))]
            run.arrays |= {name: actual, f"{name}_expected": expected}
            is_float = DataType(actual.dtype).is_float()
            if tolerance is None:
                limits = DataType(actual.dtype).limits
                tolerance = max(4 * float(limits.eps), 1e-5) if isinstance(limits, np.finfo) else 0
            error, wrong = _compare(actual, expected, tolerance, np.float32 if is_float else np.float64)
            correct = not wrong.any()
            if not correct and run.correct is not False:
                run.mismatch = _describe_mismatch(run, name, actual, expected, wrong)
            run.max_error, run.correct = max(error, run.max_error or 0), correct and run.correct is not False


def _compare(
    actual: np.ndarray, expected: np.ndarray, tolerance: float, precision: type[np.floating]
) -> tuple[float, np.ndarray]:
    """Return the largest error, and which elements are wrong."""
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    # Pieces that stay in the processor's cache are several times quicker than whole arrays.
    pieces = [slice(start, start + _PIECE) for start in range(0, actual.size, _PIECE)]
    excess, largest, total = np.empty(actual.size, precision), 0.0, 0.0
    with np.errstate(all="ignore"):
        for piece in pieces:
            got, wanted = (widen(array[piece]).astype(precision, copy=False) for array in (actual, expected))
            error, size = np.abs(got - wanted), np.abs(wanted)
            if not np.isfinite(error.max()):
                rounded = wanted.astype(actual.dtype).astype(precision)
                agree = (got == rounded) | (np.isnan(got) & np.isnan(wanted))
                error = np.where(np.isfinite(error), error, np.where(agree, 0, np.inf))
                size = np.where(np.isfinite(size), size, 0)
            largest, total = max(largest, float(error.max())), total + float(size.sum(dtype=np.float64))
            excess[piece] = error - tolerance * size
    if not tolerance and actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
        return largest, actual != expected  # float64 does not hold every int64
    return largest, excess > tolerance * total / max(actual.size, 1)


def _describe_mismatch(run: Run, name: str, actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> str:
    """Say which element is the first that `wrong` marks, and what wrote it."""
    index = tuple(map(int, np.unravel_index(wrong.argmax(), actual.shape)))
    text = (
        f"{name}{list(index)} is {actual[index]!s}, not {expected[index]!s} "
        f"({np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong)"
    )
    try:
        return f"{text}; {run.writer(actual, index) or 'no instruction wrote it'}"
    except InputError:  # the host made this array
        return text
