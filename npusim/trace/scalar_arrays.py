"""Reads and writes scalar arrays at run-time indices, which may differ by lane."""

import numpy as np

from npusim.ir.arithmetic import UNKNOWN, checked_index, select
from npusim.ir.program import Load, Store
from npusim.isa.dtypes import DataType
from npusim.isa.op import Lanes


def load(registers: list[Lanes], access: Load, dtype: DataType) -> Lanes:
    index, array = registers[access.place], access.array
    if index is UNKNOWN:
        return UNKNOWN
    checked_index(index, len(array))
    if not isinstance(index, np.ndarray):
        return registers[array[int(index)]]
    places, inverse = np.unique(index, return_inverse=True)
    values = [registers[array[place]] for place in places.tolist()]
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.array(values, dtype.numpy)[inverse].reshape(index.shape)
    chosen = values[0]
    for place, value in zip(places[1:], values[1:]):
        chosen = select(index == place, value, chosen, dtype)
    return chosen


def store(registers: list[Lanes], access: Store, dtype: DataType) -> None:
    index, value, array = registers[access.place], registers[access.source], access.array
    if index is UNKNOWN:
        registers[array.start : array.stop] = [UNKNOWN] * len(array)
        return
    checked_index(index, len(array))
    if not isinstance(index, np.ndarray):
        registers[array[int(index)]] = value
        return
    for place in np.unique(index).tolist():
        registers[array[place]] = select(index == place, value, registers[array[place]], dtype)
