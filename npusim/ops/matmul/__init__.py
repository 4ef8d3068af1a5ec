"""Matrix products: templates in three layers (kernel, block, tile), and the operators built from them."""

from npusim.ops.matmul.block import BlockMmad, Stages
from npusim.ops.matmul.order import swizzle
from npusim.ops.matmul.shapes import BlockShape, ScalarWork
from npusim.ops.matmul.tiles import Matrix, Panel

__all__ = ["BlockMmad", "BlockShape", "Matrix", "Panel", "ScalarWork", "Stages", "swizzle"]
