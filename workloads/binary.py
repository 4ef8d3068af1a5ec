"""z = op(x, y), for every elementwise function of two operands."""

import npusim
from npusim import Size
from npusim.errors import unknown_name
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def binary(
    host: npusim.Host,
    op: str = "mul",
    shape: tuple[Size, ...] | Size = (512, 1024),
    other_shape: tuple[Size, ...] | Size | None = None,
    dtype: str | None = None,
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Arithmetic, comparison or logic, chosen by `op`. `other_shape` is broadcast against `shape`."""
    if op not in reference.BINARY:
        raise npusim.InputError("binary: " + unknown_name("op", op, reference.BINARY))
    function, low, high, integers = reference.BINARY[op]
    dtype = dtype or ("int16" if integers else "float16")
    host.choose(dtype=dtype)
    x, y = host.random("x", shape, dtype, low, high), host.random("y", other_shape or shape, dtype, low, high)
    z = getattr(vector, op)(x, y, cores=cores, tile=tile, buffers=buffers)
    host.expect("z", z.view("uint8") if z.dtype == bool else z, lambda: function(reference.wide(x), reference.wide(y)))
