"""Helpers that run a few instructions on a chip."""

import inspect

import numpy as np
import pytest

import npusim
from npusim import asc

# Chip keys under which TPipe and its queues take neither time nor room.
FREE_QUEUES = dict.fromkeys(
    (
        "scalar.stack_cycles",
        "scalar.cache_miss_cycles",
        "scalar.cold_miss_cycles",
        "instruction_cache.cold_fill_cycles",
    ),
    0,
)
CHIPS = ["910b", "310p"]
both_chips = pytest.mark.parametrize("chip", CHIPS)


def wrap(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


def drain():
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def _through_ub(memory, body, layout, size: asc.ConstExpr[int]):
    mine, ub = wrap(memory + size * asc.get_block_idx()), asc.LocalTensor(asc.uint8, asc.TPosition.VECCALC, 0, size)
    asc.data_copy(ub, mine, size)
    drain()
    body(*[asc.LocalTensor(dtype, asc.TPosition.VECCALC, start, count) for dtype, start, count in layout])
    drain()
    asc.data_copy(mine, ub, size)


def in_ub(body, *arrays, chip="910b"):
    """Call `body` with a UB tensor for each array, and return what the tensors hold afterwards.

    A block of zeros runs beside the real one, so that a mix-up between folded cores shows.
    """
    starts = np.cumsum([0] + [-(-array.nbytes // 32) * 32 for array in arrays]).tolist()
    memory = np.zeros((2, starts[-1]), np.uint8)
    views = [memory[1, start : start + a.nbytes].view(a.dtype).reshape(a.shape) for start, a in zip(starts, arrays)]
    for view, array in zip(views, arrays):
        view[...] = array
    layout = tuple((asc.DataType(array.dtype), start, array.size) for start, array in zip(starts, arrays))
    with npusim.Device(chip):
        _through_ub[2](memory, body, layout, starts[-1])
    return views


@asc.jit
def _on_global(body, a, b, c, d):
    body(*[wrap(address) for address in (a, b, c, d) if address is not None])


def on_device(body, *arrays, blocks=1, **options):
    """Call `body` with a GlobalTensor for each array, and return the Run."""
    return _on_global[blocks](body, *arrays, *[None] * (4 - len(arrays)), **options)


def in_gm(body, *arrays, chip="910b", hw=None, allow=(), **options):
    """The same on a new device."""
    with npusim.Device(chip, hw=hw, allow=allow):
        return on_device(body, *arrays, **options)


def sample(shape, dtype, low=-4, high=4, seed=0):
    dtype = asc.DataType(dtype)
    scale = 1 if dtype.is_float() else 20
    values = np.random.default_rng(seed).uniform(0 if dtype.is_unsigned() else low * scale, high * scale, shape)
    return values.astype(dtype.numpy)


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64))


def failure(launch, *arguments, **keywords):
    with pytest.raises(npusim.KernelError) as caught:
        launch(*arguments, **keywords)
    return next(finding for finding in caught.value.findings if finding.severity == "error")


def assert_fails(body, kind, words, *arrays, **options):
    """The body must fail at its line that is marked `# here`."""
    finding = failure(in_gm, asc.jit(body), *arrays, **options)
    assert (finding.kind, words in finding.message) == (kind, True), finding
    assert any(line.text.endswith("# here") and line.file == inspect.getfile(body) for line in finding.lines), finding


def in_kernel(function, *arguments):
    """Return the numbers that a function gives in a kernel, for up to three run-time arguments."""

    @asc.jit
    def kernel(out, function, a, b, c):
        results = function(*[value for value in (a, b, c) if value is not None])
        for place, value in enumerate([len(results), *results]):
            wrap(out).set_value(place, value)
        asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, wrap(out))

    out = np.zeros(32, np.float64)
    kernel[1](out, asc.jit(function), *arguments, *[None] * (3 - len(arguments)))
    return out[1 : 1 + int(out[0])].tolist()


def assert_as_python(function, *arguments):
    assert in_kernel(function, *arguments) == pytest.approx([float(x) for x in function(*arguments)], rel=1e-6)


def ub(dtype=asc.float32):
    return asc.LocalTensor(dtype, asc.TPosition.VECCALC, 0, 64)
