"""Finding the adapter of an operator by any of its names."""

import functools
import importlib
import re
from collections.abc import Callable

from npusim.replay.row import Row, Sample

Adapter = Callable[[Row], Sample | None]

# Modules of this package. Each has OPERATORS, a dictionary of adapters by operator name.
FAMILIES = ("matmul", "attention", "conv", "elementwise", "reduction", "layout")


@functools.cache
def _operators() -> dict[str, tuple[str, Adapter]]:
    modules = [f"{__package__}.{family}" for family in FAMILIES]
    return {
        name.lower(): (name, adapter)
        for module in modules
        for name, adapter in importlib.import_module(module).OPERATORS.items()
    }


def find_operator(op_type: str) -> tuple[str, Adapter] | None:
    """Return the operator's plain name and its adapter. ConcatV2D, ConcatD and concat are all Concat."""
    name = op_type.lower()
    while name not in _operators():
        name, removed = re.subn(r"_?(v\d|d)$", "", name)
        if not removed:
            return None
    return _operators()[name]
