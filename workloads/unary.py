"""y = op(x), for every elementwise function of one operand."""

import npusim
from npusim import Size
from npusim.errors import unknown_name
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def unary(
    host: npusim.Host,
    op: str = "sigmoid",
    shape: tuple[Size, ...] | Size = (512, 1024),
    dtype: str | None = None,
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """An elementwise function or activation, chosen by `op`."""
    if op not in reference.UNARY:
        raise npusim.InputError("unary: " + unknown_name("op", op, reference.UNARY))
    function, low, high, integers = reference.UNARY[op]
    dtype = dtype or ("int16" if integers else "float16")
    host.choose(dtype=dtype)
    x = host.random("x", shape, dtype, low, high)
    y = getattr(vector, op)(x, cores=cores, tile=tile, buffers=buffers)
    approximate = op in ("fast_rsqrt", "fast_reciprocal")
    host.expect(
        "y",
        y.view("uint8") if y.dtype == bool else y,
        lambda: function(reference.wide(x)),
        rtol=2**-7 if approximate else None,
    )
