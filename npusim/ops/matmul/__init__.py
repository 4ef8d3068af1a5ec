"""Matrix products: templates in three layers (kernel, block, tile), and the operator that is built from them."""

import importlib
from typing import TYPE_CHECKING

from npusim.ops.matmul.block import BlockMmad
from npusim.ops.matmul.order import Grid, place_tile, swizzle
from npusim.ops.matmul.ring import Ring
from npusim.ops.matmul.shapes import BlockShape, ScalarWork
from npusim.ops.matmul.space import tiling_space
from npusim.ops.matmul.tiles import Matrix, Panel

if TYPE_CHECKING:
    from npusim.ops.matmul.epilogue import Epilogue, Terms
    from npusim.ops.matmul.operands import Nz, quantisation_words
    from npusim.ops.matmul.operators import matmul

# These bring in the vector and layout operators, which a kernel on the block template does not need.
_MODULES = {
    "Epilogue": "epilogue", "Terms": "epilogue", "Nz": "operands", "quantisation_words": "operands",
    "matmul": "operators",
}  # fmt: skip

__all__ = [
    "BlockMmad", "BlockShape", "Epilogue", "Grid", "Matrix", "Nz", "Panel", "Ring", "ScalarWork", "Terms", "matmul",
    "place_tile", "quantisation_words", "swizzle", "tiling_space",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"{__name__} has no '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
