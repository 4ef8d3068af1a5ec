"""How results are rounded to their element type."""

from collections.abc import Callable

import numpy as np

from npusim.isa.dtypes import DataType

_FLOAT16_EXPONENT = np.int16(0x7C00)
_TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": np.rint,
    "rint": np.rint,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def widen(values: np.ndarray) -> np.ndarray:
    """Return 16-bit floats as float32, in which one operation and a rounding give the 16-bit result."""
    if values.dtype == np.float16 and values.size >= 4096 and _are_finite(halves := values.view(np.int16)):
        # Moving the bits is several times faster than NumPy's conversion, but turns inf and NaN into numbers.
        bits = halves.astype(np.int32)
        bits <<= 13
        bits &= -0x70002000  # the sign, and the exponent and mantissa in their new places
        wide = bits.view(np.float32)
        wide *= np.float32(2.0**112)  # the difference between the exponents' biases
        return wide
    if values.dtype.itemsize == 2 and values.dtype.kind not in "iu":
        return values.astype(np.float32)
    return values


def _are_finite(float16_bits: np.ndarray) -> bool:
    return bool(np.maximum.reduce(float16_bits & _FLOAT16_EXPONENT, axis=None) < _FLOAT16_EXPONENT)


def finish(values: np.ndarray, dtype: DataType, saturate: bool) -> np.ndarray:
    """Round a result to nearest even. Saturating chips clamp infinities and turn NaN into zero."""
    if saturate and dtype.is_float():
        largest = float(dtype.limits.max)
        values = np.clip(np.where(np.isnan(values), 0, values), -largest, largest)
    return values.astype(dtype.numpy, copy=False)


def keep_mantissa_bits(values: np.ndarray, bits: int, ties_away: bool = False) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    scale = np.float32(2 ** (bits + 1))
    rounded = _TO_INTEGER["round" if ties_away else "rint"](mantissa * scale)
    return np.asarray(np.ldexp(rounded / scale, exponent))


def estimate(values: np.ndarray, root: int, bits: int) -> np.ndarray:
    """Return 1 / x, or 1 / sqrt(x) if `root` is 2, as a table with so many bits of index and of mantissa gives it.

    Each entry holds the result for the middle of its interval. A root spends one bit of the index on the exponent.
    """
    mantissa, exponent = np.frexp(values.astype(np.float64))
    intervals = 2 ** (bits + 2 - root)
    middle = np.ldexp(np.copysign(np.floor(abs(mantissa) * intervals) + 0.5, mantissa) / intervals, exponent)
    middle = np.where(values == 0, values, middle)
    return keep_mantissa_bits(1 / (np.sqrt(middle) if root == 2 else middle), bits)


def convert(values: np.ndarray, dtype: DataType, mode: str, saturate: bool) -> np.ndarray:
    """Cast with one of the chip's rounding modes. Integer results clamp to their range."""
    from_float = values.dtype.kind not in "iu"
    if not dtype.is_float():
        limits = dtype.limits
        if not from_float:
            return np.asarray(np.clip(values.astype(np.int64), limits.min, limits.max).astype(dtype.numpy))
        whole = np.nan_to_num(_TO_INTEGER[mode](values.astype(np.float64)))
        result = np.clip(whole, limits.min, limits.max).astype(np.int64)
        return np.where(whole >= limits.max, limits.max, result).astype(dtype.numpy)
    if values.dtype == dtype.numpy and mode != "none":
        return finish(_TO_INTEGER[mode](values.astype(np.float64)) + 0.0, dtype, saturate)  # -0 becomes 0
    if mode in ("none", "rint"):
        return finish(widen(values), dtype, saturate)
    return finish(
        widen(_directed(values.astype(np.longdouble if not from_float else np.float64), dtype, mode)), dtype, saturate
    )


def _directed(exact: np.ndarray, dtype: DataType, mode: str) -> np.ndarray:
    nearest = exact.astype(dtype.numpy)
    infinity = np.array(np.inf, dtype.numpy)
    below = np.where(nearest.astype(exact.dtype) > exact, np.nextafter(nearest, -infinity), nearest)
    above = np.where(nearest.astype(exact.dtype) < exact, np.nextafter(nearest, infinity), nearest)
    if mode == "floor":
        return below
    if mode == "ceil":
        return above
    if mode == "trunc":
        return np.where(exact < 0, above, below)
    if mode == "odd":
        return np.where(below.view(f"u{dtype.sizeof()}") & 1, below, above)
    tie = exact - below.astype(exact.dtype) == above.astype(exact.dtype) - exact
    return np.where(tie, np.where(exact < 0, below, above), nearest)
