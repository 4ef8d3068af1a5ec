"""An embedding lookup."""

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def gather(
    host: npusim.Host,
    rows: Size = 4096,
    width: Size = 512,
    count: Size = 1024,
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """Lookup of `count` random rows in a table."""
    table = host.random("table", (rows, width), dtype)
    indices = host.random("indices", count, "int32", 0, rows, real=True)
    y = layout.gather(table, indices, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: table[indices], rtol=0)
