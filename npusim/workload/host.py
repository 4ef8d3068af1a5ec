"""What a workload works with: the chip, arrays that cost nothing in a timing-only run, and the reference."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.result.run import Run
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device
from npusim.runtime.fresh_memory import describe_unwritten
from npusim.tolerance import Tolerance, Verdict, compare

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_ARRAY_BYTES = 2**30  # over all arrays of a run with numerics
_LEVELS = 2**16


class TooLargeForNumerics(InputError):
    """The problem can still be timed."""


class _Expectation(NamedTuple):
    name: str
    actual: np.ndarray
    reference: Callable[[], "ArrayLike"]
    tolerance: Tolerance


class Host:
    def __init__(self, device: Device) -> None:
        self.device, self.chip, self.timing_only = device, device.chip, device.timing_only
        self.chosen: dict[str, object] = {}
        self.not_compared: str | None = None  # as in Run
        self._arrays: dict[str, np.ndarray] = {}
        self._expectations: list[_Expectation] = []
        self._to_be_written: dict[str, np.ndarray] = {}
        self._names: set[str] = set()
        self._bytes = 0

    @staticmethod
    def dtype_name(dtype: DataTypeLike) -> str:
        return str(DataType(dtype).name)

    def choose(self, **values: object) -> None:
        """Record what the host tiling picked for parameters that were left open, so that the Run shows them."""
        self.chosen.update(values)

    def zeros(
        self, name: str, shape: int | Sequence[int], dtype: DataTypeLike = "float16", *, real: bool = False
    ) -> HostArray:
        """Return an array of zeros, or a placeholder in a timing-only run unless it is to be `real`."""
        make = self.device.zeros if self.timing_only and not real else np.zeros
        return self._allocate(name, Placeholder(shape, dtype), make)

    def empty(self, name: str, shape: int | Sequence[int], dtype: DataTypeLike = "float16") -> HostArray:
        """Return an array for an output. It counts as never written, so that a kernel that reads it is caught."""
        return self._allocate(name, Placeholder(shape, dtype), self.device.empty)

    def _allocate(
        self, name: str, blank: Placeholder, make: Callable[[tuple[int, ...], np.dtype], HostArray]
    ) -> HostArray:
        self._names.add(name)
        if self.timing_only:
            return make(blank.shape, blank.dtype)
        self._bytes += blank.nbytes
        if self._bytes > MAX_ARRAY_BYTES:
            raise TooLargeForNumerics(
                f"'{name}' takes the arrays to {self._bytes / 2**20:,.0f} MiB, past the limit of "
                f"{MAX_ARRAY_BYTES // 2**20:,} MiB for a run that computes its results; run it timing-only"
            )
        self._arrays[name] = np.asanyarray(make(blank.shape, blank.dtype))
        return self._arrays[name]

    def random(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DataTypeLike = "float16",
        low: float | None = None,
        high: float | None = None,
        *,
        real: bool = False,
    ) -> HostArray:
        """Return an array that is the same in every run: uniform in [low, high), by default -1 to 1 or -8 to 8.

        In a timing-only run it is a placeholder unless it is to be `real`, as indices and lengths must be.
        """
        array = self.zeros(name, shape, dtype, real=real)
        if isinstance(array, Placeholder):
            array.blank = None
        else:
            kind = DataType(dtype)
            reach = 1 if kind.is_float() else 8
            low, high = (0 if kind.is_unsigned() else -reach) if low is None else low, reach if high is None else high
            random = np.random.default_rng(len(self._names))
            if kind.is_float():
                _fill_uniformly(array.reshape(-1), low, high, random)
            else:
                array[...] = random.integers(math.floor(low), math.ceil(high), array.shape)
        return array

    def expect(
        self,
        name: str,
        actual: HostArray,
        reference: Callable[[], "ArrayLike"],
        tolerance: float | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        valid: int | Sequence[int] | None = None,
    ) -> None:
        """Say what an output should hold. If it is padded, `valid` is the shape of its leading corner, which counts.

        An element may be off by `atol` plus `rtol` times the size of its reference; npusim.tolerance.Tolerance has
        the defaults. For integers, `atol` is a number of steps. `tolerance` is another name for `rtol`.
        """
        if tolerance is not None and rtol is not None:
            raise InputError(f"'{name}' has both tolerance and rtol, which mean the same; give one")
        if not callable(reference):
            raise InputError(f"the reference of '{name}' must be a function, so write `lambda: ` before it")
        allowed = Tolerance(rtol if tolerance is None else tolerance, atol)
        if self.timing_only:
            return
        output = np.asanyarray(actual)
        if valid is not None:
            shape = tuple(np.atleast_1d(valid).tolist())
            if min(shape, default=0) < 0 or not _fits(shape, output.shape):
                raise InputError(f"valid={valid} does not lie within '{name}', which has the shape {output.shape}")
            output = output[tuple(map(slice, shape))]
        self._expectations.append(_Expectation(name, output, reference, allowed))

    def expect_written(self, name: str, output: np.ndarray) -> None:
        """Say that the kernels must write every element of an array from `empty`, whatever its values."""
        self._to_be_written[name] = output

    def judge(self, run: Run) -> None:
        """Compare the outputs with their references, and give the Run its arrays and its verdict."""
        run.arrays, run.not_compared = dict(self._arrays), self.not_compared
        for name, output in self._to_be_written.items():
            if not run.mismatch and (gaps := describe_unwritten(name, output)):
                run.correct, run.mismatch = False, gaps
        for name, actual, reference, tolerance in self._expectations:
            expected = _as_numbers(name, reference())
            if not _fits(expected.shape, actual.shape):
                shapes = f"the shape {expected.shape}, but the output, without declared padding, has {actual.shape}"
                raise InputError(f"the reference of '{name}' has {shapes}")
            run.arrays |= {name: actual, f"{name}_expected": expected}
            verdict = compare(name, actual, expected, tolerance)
            if verdict.mismatch and not run.mismatch:
                run.mismatch = verdict.mismatch + _hint(run, actual, expected, verdict)
            run.max_error, run.correct = max(verdict.max_error, run.max_error or 0), not run.mismatch


def _fill_uniformly(array: np.ndarray, low: float, high: float, random: "np.random.Generator") -> None:
    """Picking among rounded values, a piece at a time, is much quicker than rounding each element."""
    levels = random.uniform(low, high, min(array.size, _LEVELS)).astype(array.dtype)
    if array.size <= _LEVELS:
        array[:] = levels
        return
    for start in range(0, array.size, _LEVELS):
        piece = array[start : start + _LEVELS]
        levels.take(random.integers(0, _LEVELS, piece.size, np.uint16), out=piece, mode="wrap")


def _as_numbers(name: str, reference: "ArrayLike") -> np.ndarray:
    values = np.asarray(reference)
    if np.ma.is_masked(reference) or values.dtype.kind in "cOSU":
        found = "masked elements" if np.ma.is_masked(reference) else "None" if reference is None else values.dtype
        raise InputError(f"the reference of '{name}' must be real numbers, but it gave {found}")
    return values


def _fits(corner: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return len(corner) == len(whole) and all(part <= size for part, size in zip(corner, whole))


def _hint(run: Run, actual: np.ndarray, expected: np.ndarray, verdict: Verdict) -> str:
    """Say what wrote the first wrong element, or how to declare padding."""
    if expected.size and expected.shape != actual.shape:
        if any(own == 1 < size for own, size in zip(expected.shape, actual.shape)):
            return "; a reference is not broadcast, so use np.broadcast_to, or give host.expect valid= for padding"
        return f"; if the rest is padding, give host.expect valid={expected.shape}"
    if verdict.first_wrong is None:
        return ""
    try:
        return f"; {run.writer(actual, verdict.first_wrong) or 'no instruction wrote it'}"
    except InputError:  # the host made this array
        return ""
