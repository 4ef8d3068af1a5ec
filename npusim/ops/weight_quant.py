"""16-bit activations times int4 or int8 weights that have scales for each run of rows, as AWQ and GPTQ make them.

The vector cores widen slabs of the weights into a ring in global memory, from which their cube core multiplies.
"""

from collections.abc import Sequence
from typing import NamedTuple

from npusim import asc
from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul import BlockMmad, BlockShape, Grid, Matrix, Ring
from npusim.ops.matmul.order import TileTask
from npusim.ops.matmul.problem import MatmulProblem
from npusim.ops.matmul.ring import block_number, own_rows
from npusim.ops.matmul.tiling import vendor_work
from npusim.ops.matmul.weights import Slabs, Widener
from npusim.ops.stages import start_kernel
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

COLUMN_UNIT = 64  # int4 elements in a block of UB
_SLOTS = 3


class _WeightQuantPlan(NamedTuple):
    shape: BlockShape
    group_sizes: tuple[int, ...]
    scale_rows: int  # rows of the weights that share a scale


class _Multiplier:
    """The cube core's side."""

    def __init__(self, block: BlockMmad, ring: Ring, a: Matrix, c: Matrix, k: int) -> None:
        self.block, self.ring, self.a, self.c, self.k = block, ring, a, c, k

    def visit(self, task: TileTask) -> None:
        slabs = Slabs(lambda *_: self.ring.acquire(), self.ring.release, False)
        self.block.multiply(self.a.at(task.top, 0), slabs, task.rows, task.columns, self.k)
        self.block.store(self.c.at(task.top, task.left), task.rows, task.columns)


class _Dequantiser:
    """A vector core's side."""

    def __init__(
        self,
        widener: Widener,
        ring: Ring,
        b: Matrix,
        scale: Matrix,
        offset: Matrix | None,
        k: int,
        plan: _WeightQuantPlan,
    ) -> None:
        self.widener, self.ring, self.b, self.scale, self.offset = widener, ring, b, scale, offset
        self.k, self.depth, self.scale_rows = k, plan.shape.l1_tile[2], plan.scale_rows

    @asc.jit
    def visit(self, task: TileTask) -> None:
        for start in range(0, self.k, self.depth):
            slab, weights = self.ring.acquire(), self.b.at(task.item * self.k + start, task.left)
            first, stop = own_rows(min(self.depth, self.k - start))
            for run in range((start + first) // self.scale_rows, asc.ceildiv(start + stop, self.scale_rows)):
                top = run * self.scale_rows - start
                span = max(top, first), min(top + self.scale_rows, stop)
                corner = task.item * asc.ceildiv(self.k, self.scale_rows) + run, task.left
                offset = self.offset.at(*corner) if self.offset else None
                self.widener.widen(slab, weights, self.scale.at(*corner), offset, span, task.columns)
            self.ring.release()


@asc.jit
def weight_quant_kernel(
    a: asc.GlobalAddress, b: asc.GlobalAddress, scale: asc.GlobalAddress, offset: asc.GlobalAddress | None,
    c: asc.GlobalAddress, slabs: asc.GlobalAddress, m: int, n: int, k: int, plan: _WeightQuantPlan,
) -> None:  # fmt: skip
    pipe, (height, width, depth) = start_kernel(), plan.shape.l1_tile
    grid = Grid(1, m, n, (height, width), groups=plan.group_sizes)
    if asc.ascend_is_aic():
        block = BlockMmad(pipe, plan.shape, a.dtype, c.dtype)
        ring = Ring(slabs, (depth, width), _SLOTS, asc.PipeID.PIPE_MTE2, False)
        multiplier = _Multiplier(block, ring, Matrix.over(a, k), Matrix.over(c, n), k)
        grid.walk(multiplier.visit, block_number(), asc.get_block_num())
        block.finish()
    else:
        widener = Widener(pipe, (depth, width), a.dtype, False)
        ring = Ring(slabs, (depth, width), _SLOTS, asc.PipeID.PIPE_MTE3, True)
        offsets = None if offset is None else Matrix.over(offset, n)
        dequantiser = _Dequantiser(widener, ring, Matrix.over(b, n), Matrix.over(scale, n), offsets, k, plan)
        grid.walk(dequantiser.visit, block_number(), asc.get_block_num())
        ring.finish()


def weight_quant_matmul(
    a: HostArray, b: HostArray, weight_scale: HostArray, weight_offset: HostArray | None = None, *,
    scale_rows: int | None = None, group_sizes: Sequence[int] | None = None,
) -> HostArray:  # fmt: skip
    """Return a ((b + weight_offset) * weight_scale), where `scale_rows` rows of b share a row of scales, or all do.

    With `group_sizes`, b and its scales have a leading axis, and so many rows of a go to each of its matrices.
    """
    device, groups = Device.current(), tuple(map(int, () if group_sizes is None else group_sizes))
    stacked = (len(groups),) if groups else ()
    if len(a.shape) != 2 or b.shape[:-1] != (*stacked, a.shape[1]) or not a.size or not b.size:
        raise InputError(f"weight_quant_matmul takes m x k times k x n for each group, not {a.shape} and {b.shape}")
    (m, k), n = a.shape, b.shape[-1]
    if groups and (min(groups) < 0 or sum(groups) != m):
        raise InputError(f"weight_quant_matmul: group_sizes must share out the {m} rows of a")
    check_weights("weight_quant_matmul", a, b, b.shape, scale_rows, weight_scale, weight_offset)

    problem = MatmulProblem(max(groups, default=m), n, k, asc.DataType(a.dtype), items=sum(map(bool, groups)) or 1)
    plan = _WeightQuantPlan(_block_shape(device.chip, problem), groups, scale_rows or k)
    height, width, depth = plan.shape.l1_tile
    cores = min(device.chip.cube_cores, problem.tiles(height, width))
    c, slabs = device.zeros((m, n), a.dtype), device.zeros((cores, _SLOTS, depth, width), a.dtype)
    weight_quant_kernel[cores](a, b, weight_scale, weight_offset, c, slabs, m, n, k, plan)
    return c


def _block_shape(chip: Chip, p: MatmulProblem) -> BlockShape:
    """Tiles are tall, since each row of tiles widens the weights again, and as wide as shares the work evenly."""
    height = min(256, round_up(p.m, 16))
    widths = (128, 64) if height > 128 else (256, 128, 64)
    width = min(widths, key=lambda side: ceil_div(p.tiles(height, side), chip.cube_cores) * (side + COLUMN_UNIT))
    depth = min(256 if max(height, width) > 128 else 512, round_up(p.k, 64))  # two of each operand fill L1
    return BlockShape((height, width, depth), (height, width, 64), unit_flag=True, scalar=vendor_work(chip, p))


def check_weights(
    name: str, a: HostArray, b: HostArray, shape: tuple[int, ...], scale_rows: int | None, *scales: HostArray | None
) -> None:
    """`shape` is that of the weights as ... x k x n."""
    chip, (*stacked, k, n) = Device.current().chip, shape
    if chip.coupled:
        raise InputError(f"{name} needs separate cube and vector cores, which the {chip.name} lacks")
    if a.dtype.name not in ("float16", "bfloat16") or b.dtype.name not in ("int4", "int8"):
        raise InputError(f"{name} takes float16 or bfloat16 times int4 or int8, not {a.dtype} times {b.dtype}")
    if n % COLUMN_UNIT:
        raise InputError(f"{name}: n is {n}, but it must be a multiple of {COLUMN_UNIT}")
    if scale_rows is not None and scale_rows < 1:
        raise InputError(f"{name}: scale_rows={scale_rows}, but it must be from 1 up")
    wanted = (*stacked, ceil_div(k, scale_rows or k), n)
    for role, array in zip(("weight_scale", "weight_offset"), scales):
        if array is not None and (array.shape != wanted or array.dtype.name != a.dtype.name):
            raise InputError(f"{name}: {role} must be {a.dtype} {wanted}, not {array.dtype} {array.shape}")
