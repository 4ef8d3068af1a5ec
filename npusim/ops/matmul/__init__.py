"""Matrix products: templates in three layers (kernel, block, tile), and the operator that is built from them."""

import importlib
from typing import Any

from npusim.ops.matmul.block import BlockMmad
from npusim.ops.matmul.order import Grid, Task, place_tile, swizzle
from npusim.ops.matmul.ring import Ring
from npusim.ops.matmul.shapes import BlockShape, ScalarWork
from npusim.ops.matmul.space import tiling_space
from npusim.ops.matmul.tiles import Matrix, Panel
from npusim.ops.stages import Stages

# These bring in the vector and layout operators, which a kernel on the block template does not need.
_MODULES = {
    "ACTIVATIONS": "epilogue", "Epilogue": "epilogue", "Terms": "epilogue", "Nz": "operands",
    "quantisation_words": "operands", "matmul": "operators",
}  # fmt: skip

__all__ = [
    "BlockMmad", "BlockShape", "Grid", "Matrix", "Panel", "Ring", "ScalarWork", "Stages", "Task", "place_tile",
    "swizzle", "tiling_space", *_MODULES,
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"{__name__} has no '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
