"""The kernel layer of the convolution: each core walks its share of the tiles."""

from npusim import asc
from npusim.asc import GlobalAddress
from npusim.ops.conv.block import BlockConv
from npusim.ops.conv.epilogue import VectorFinish
from npusim.ops.conv.tiling import ConvProblem, ConvTile, ConvTiling
from npusim.ops.conv.windows import part_of
from npusim.ops.matmul.ring import block_number
from npusim.ops.matmul.rows import is_coupled
from npusim.ops.stages import global_tensor, start_kernel
from npusim.ops.strided import as_int64


def _share(block: int, t: ConvTiling, counts: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the core's first and last tile, exclusive, along each axis of the grid."""
    bounds = []
    for cores, share, count in zip(t.grid, t.shares, counts):
        first, block = (block % cores * share, block // cores) if cores > 1 else (0, block)
        bounds.append((first, first + part_of(count, first, share)))
    return bounds


@asc.jit
def _walk(p: ConvProblem, t: ConvTiling, block: int, worker: BlockConv | VectorFinish) -> None:
    """Channels are innermost, so that an input tile can stay in L1."""
    groups, channel_tiles, images, pixel_tiles = _share(as_int64(block), t, t.counts(p))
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
                    tile = ConvTile(
                        group, image * t.images, top * p.width.outputs + left, rows * columns, *reaches, channel,
                        channels, channel_tile - channel_tiles[0], first_pixels,
                    )  # fmt: skip
                    worker.visit(tile)
    worker.finish()


@asc.jit(auto_sync=False)
def conv2d_kernel(
    x: GlobalAddress, w: GlobalAddress, y: GlobalAddress, bias: GlobalAddress | None, scales: GlobalAddress | None,
    residual: GlobalAddress | None, p: ConvProblem, t: ConvTiling, blocks: int,
) -> None:  # fmt: skip
    """`blocks` have work to do; a launch may have more."""
    x_gm, w_gm, y_gm = [global_tensor(array) for array in (x, w, y)]
    bias_gm, scales_gm, residual_gm = [global_tensor(array) if array else None for array in (bias, scales, residual)]
    pipe, mixed = start_kernel(), p.needs_vector and not is_coupled()
    block = block_number()
    if block >= blocks:
        return
    if mixed and asc.ascend_is_aiv():
        _walk(p, t, block, VectorFinish(pipe, p, t, y_gm, residual_gm))
        return
    if p.hf32:
        asc.set_hf32_mode(True)
    _walk(p, t, block, BlockConv(pipe, p, t, x_gm, w_gm, y_gm, bias_gm, scales_gm, residual_gm))
