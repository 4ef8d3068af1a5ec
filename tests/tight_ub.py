"""Runs high-level functions with no help: no auto-sync, and no more scratch memory than they are given."""

import numpy as np
from on_chip import drain, wrap

import npusim
from npusim import asc

RESERVED = 8192  # the top of UB, which some instructions of the 310P keep for themselves


@asc.jit(auto_sync=False)
def _through_ub(
    memory,
    top,
    body,
    layout,
    size: asc.ConstExpr[int],
    scratch: asc.ConstExpr[int],
    all_ub: asc.ConstExpr[int],
    left_free: asc.ConstExpr[int],
):
    pipe, everything = asc.TPipe(), asc.TBuf()
    pipe.init_buffer(everything, all_ub - left_free)
    ub_top = asc.LocalTensor(asc.uint8, asc.TPosition.VECCALC, all_ub - RESERVED, RESERVED)
    asc.data_copy(ub_top, wrap(top), RESERVED)
    ub = asc.LocalTensor(asc.uint8, asc.TPosition.VECCALC, 0, size)
    asc.data_copy(ub, wrap(memory), size)
    drain()
    tensors = [asc.LocalTensor(dtype, asc.TPosition.VECCALC, start, count) for dtype, start, count in layout]
    body(*tensors, asc.LocalTensor(asc.uint8, asc.TPosition.VECCALC, size, scratch))
    drain()
    asc.data_copy(wrap(memory), ub, size)
    asc.data_copy(wrap(top), ub_top, RESERVED)


def in_tight_ub(body, *arrays, scratch=0, chip="910b", leaves_spare=False):
    """Call `body` with a UB tensor for each array and then one of `scratch` bytes, and return the new arrays."""
    starts = np.cumsum([0] + [-(-array.nbytes // 32) * 32 for array in arrays]).tolist()
    memory = np.zeros(starts[-1], np.uint8)
    views = [memory[start : start + a.nbytes].view(a.dtype).reshape(a.shape) for start, a in zip(starts, arrays)]
    for view, array in zip(views, arrays):
        view[...] = array
    layout = tuple((asc.DataType(array.dtype), start, array.size) for start, array in zip(starts, arrays))
    top = np.full(RESERVED, 77, np.uint8)
    with npusim.Device(chip) as device:
        sizes = starts[-1], scratch, device.chip.buffer_bytes("UB"), RESERVED * (chip == "310p" and leaves_spare)
        run = _through_ub[1](memory, top, body, layout, *sizes)
    assert run.findings == []
    assert (top == 77).all()
    return views
