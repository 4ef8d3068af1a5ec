"""The kernel layer of the convolution: each core walks its share of the tiles."""

from typing import Any

from npusim import asc
from npusim.ops.conv.block import BlockConv, Tile
from npusim.ops.conv.epilogue import FixpipeDrain, UbDrain, VectorFinish
from npusim.ops.conv.tiling import Problem, Tiling
from npusim.ops.conv.windows import part_of
from npusim.ops.matmul.rows import has
from npusim.ops.stages import global_tensor


class _Cube:
    def __init__(self, block: BlockConv, drain: FixpipeDrain | UbDrain) -> None:
        self.block, self.drain = block, drain

    def visit(self, tile: Tile) -> None:
        self.drain.store(tile, self.block.multiply(tile), self.block.l0c, self.block.unit_flag)

    def finish(self) -> None:
        self.block.finish()
        self.drain.finish()


def _share(block: Any, t: Tiling, counts: tuple[int, ...]) -> list[tuple[Any, Any]]:
    """Return the core's first and last tile, exclusive, along each axis of the grid."""
    bounds = []
    for cores, share, count in zip(t.grid, t.shares, counts):
        first, block = (block % cores * share, block // cores) if cores > 1 else (0, block)
        bounds.append((first, first + part_of(count, first, share)))
    return bounds


@asc.jit
def _walk(p: Problem, t: Tiling, block: Any, worker: Any) -> None:
    """Channels are innermost, so that an input tile can stay in L1."""
    groups, channel_tiles, images, pixel_tiles = _share(block.cast(asc.int64), t, t.counts(p))
    across = asc.ceildiv(p.width.outputs, t.columns)
    for group in range(*groups):
        width = part_of(p.channels, group * p.group_channels, p.group_channels) if p.groups > 1 else p.channels
        stop = min(channel_tiles[1], asc.ceildiv(width, t.channels))
        for image in range(*images):
            for number in range(*pixel_tiles):
                top, left = (number * t.rows, 0) if across == 1 else (number // across, number % across * t.columns)
                rows, columns = part_of(p.height.outputs, top, t.rows), part_of(p.width.outputs, left, t.columns)
                reaches = p.height.reach(top, rows), p.width.reach(left, columns)
                first_pixels = image == images[0] and number == pixel_tiles[0]
                for channel_tile in range(channel_tiles[0], stop):
                    channel = channel_tile * t.channels
                    channels = (
                        part_of(width, channel, t.channels) if p.groups == 1 else min(t.channels, width - channel)
                    )
                    tile = Tile(
                        group, image * t.images, top * p.width.outputs + left, rows * columns, *reaches, channel,
                        channels, channel_tile - channel_tiles[0], first_pixels,
                    )  # fmt: skip
                    worker.visit(tile)
    worker.finish()


@asc.jit(auto_sync=False)
def conv2d_kernel(
    x: Any, w: Any, y: Any, bias: Any, scales: Any, residual: Any,
    p: Problem, t: Tiling, blocks: int,
) -> None:  # fmt: skip
    """`blocks` have work to do; a launch may have more."""
    x, w, y, bias, scales, residual = [array and global_tensor(array) for array in (x, w, y, bias, scales, residual)]
    pipe, mixed = asc.TPipe(), has("fixpipe") and p.needs_vector
    block = asc.get_block_idx() // asc.get_task_ratio()
    if block >= blocks:
        return
    if mixed and asc.ascend_is_aiv():
        _walk(p, t, block, VectorFinish(pipe, p, t, y, residual))
        return
    if p.hf32:
        asc.set_hf32_mode(True)
    if has("fixpipe"):
        drain: FixpipeDrain | UbDrain = FixpipeDrain(pipe, p, t, y, scales)
    else:
        drain = UbDrain(pipe, p, t, y, bias, scales, residual)
    _walk(p, t, block, _Cube(BlockConv(pipe, p, t, x, w, bias), drain))
