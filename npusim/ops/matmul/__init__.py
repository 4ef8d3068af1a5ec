"""Matrix products: templates in three layers (kernel, block, tile), and the operator that is built from them."""

from npusim.ops.matmul.block import BlockMmad
from npusim.ops.matmul.epilogue import ACTIVATIONS, Epilogue, Terms
from npusim.ops.matmul.operands import Nz, quantisation_words
from npusim.ops.matmul.operators import matmul
from npusim.ops.matmul.order import Grid, Task, place_tile, swizzle
from npusim.ops.matmul.ring import Ring
from npusim.ops.matmul.shapes import BlockShape, ScalarWork
from npusim.ops.matmul.space import tiling_space
from npusim.ops.matmul.tiles import Matrix, Panel
from npusim.ops.stages import Stages

__all__ = [
    "ACTIVATIONS", "BlockMmad", "BlockShape", "Epilogue", "Grid", "Matrix", "Nz", "Panel", "Ring", "ScalarWork",
    "Stages", "Task", "Terms", "matmul", "place_tile", "quantisation_words", "swizzle", "tiling_space",
]  # fmt: skip
