"""The numbers that a launch takes."""

from typing import cast

import numpy as np

from npusim.errors import InputError
from npusim.ir import arithmetic
from npusim.isa.dtypes import DataType, int32


def scalar_argument(where: str, value: object, dtype: DataType) -> int | float:
    """Return a number as the kernel sees it. An integer type must hold it exactly."""
    if not isinstance(value, int | float | np.number | np.bool_):
        raise InputError(f"{where} must be a number, not {type(value).__name__}")
    converted = cast(float, arithmetic.convert(value.item() if isinstance(value, np.generic) else value, dtype))
    if not dtype.is_float() and converted != value:
        advice = "; declare it as int64" if dtype is int32 and float(value).is_integer() else ""
        raise InputError(f"{where} is {value}, which {dtype} cannot hold{advice}")
    return converted
