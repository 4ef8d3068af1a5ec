"""The tiling structures of adv.structures, as C++ names them and lays them out."""

import numpy as np

from npusim.adv import structures
from npusim.asc import Field, Struct
from npusim.cpp.api.declarations import lower_camel

STRUCTURES: dict[str, type[Struct]] = {
    name.replace("Softmax", "SoftMax"): getattr(structures, name) for name in structures.__all__
}
_CPP_TYPES = {"int32": "unsigned", "float32": "float", "uint16": "unsigned short", "uint8": "bool"}


def _types(struct: type[Struct]) -> dict[str, str]:
    return {name: field.dtype.name for name, field in struct._fields.items() if isinstance(field, Field)}


def cpp_fields(name: str) -> dict[str, str]:
    """Return the type of each field, by its name."""
    return {lower_camel(field): _CPP_TYPES[dtype] for field, dtype in _types(STRUCTURES[name]).items()}


def packed(tiling: Struct) -> bytes:
    types = _types(type(tiling))
    record = np.zeros(1, np.dtype(list(types.items()), align=True))
    record[0] = tuple(getattr(tiling, name) for name in types)
    return record.tobytes()
