"""Reads and changes the fields of tiling data, by the names that the kernel's struct gives them."""

from collections.abc import Iterator, Mapping

import numpy as np

from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataType
from npusim.runtime.scalars import scalar_argument


def read_fields(layout: np.dtype, data: bytes) -> dict[str, int | float]:
    """Return each number, by a name such as `tileNum`, `cube.baseM` or `sizes[2]`."""
    whole = data.ljust(layout.itemsize, b"\0")
    return {name: np.frombuffer(whole, dtype, 1, offset).item() for name, dtype, offset in _scalars("", layout, 0)}


def with_fields(layout: np.dtype, data: bytes, changes: Mapping[str, object]) -> bytes:
    places = {name: (dtype, offset) for name, dtype, offset in _scalars("", layout, 0)}
    changed = bytearray(data.ljust(layout.itemsize, b"\0"))
    for name, value in changes.items():
        if name not in places:
            raise InputError(unknown_name("tiling field", name, places))
        dtype, offset = places[name]
        number = scalar_argument(f"the tiling field {name}", value, DataType(dtype))
        changed[offset : offset + dtype.itemsize] = np.array(number, dtype).tobytes()
    return bytes(changed)


def _scalars(name: str, dtype: np.dtype, offset: int) -> Iterator[tuple[str, np.dtype, int]]:
    if dtype.subdtype:
        element, shape = dtype.subdtype
        for place, index in enumerate(np.ndindex(shape)):
            yield from _scalars(name + "".join(f"[{i}]" for i in index), element, offset + place * element.itemsize)
    elif dtype.fields is not None:
        for member, (own, start, *_) in dtype.fields.items():
            yield from _scalars(f"{name}.{member}".removeprefix("."), own, offset + start)
    else:
        yield name, dtype, offset
