"""RmsNorm and AddRmsNorm."""

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def rms_norm(
    host: npusim.Host,
    rows: Size = 256,
    columns: Size = 4096,
    dtype: str = "float16",
    residual: bool = False,
    epsilon: float = 1e-6,
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Root-mean-square normalisation of each row, after adding a residual if `residual` is set."""
    x, gamma = host.random("x", (rows, columns), dtype), host.random("gamma", columns, dtype)
    if residual:
        skipped = host.random("residual", (rows, columns), dtype)
        y, _, total = vector.add_rms_norm(x, skipped, gamma, epsilon, cores=cores, tile=tile, buffers=buffers)
        host.expect("sum", total, lambda: reference.wide(x) + reference.wide(skipped))
    else:
        total, (y, _) = x, vector.rms_norm(x, gamma, epsilon, cores=cores, tile=tile, buffers=buffers)
    host.expect("y", y, lambda: reference.rms_norm(reference.wide(total), reference.wide(gamma), epsilon))
