"""printf and dump_tensor. They only look: they order nothing, and the checks do not count them as accesses."""

import re
from collections.abc import Iterator

import numpy as np

from npusim.errors import Fault
from npusim.isa.console import MAX_CHARACTERS
from npusim.isa.context import Context
from npusim.isa.dtypes import unpack
from npusim.isa.op import Addresses, CoreKind, Lanes, Memory, Op, Pipe, Tensor
from npusim.isa.operands import Data, need_range
from npusim.isa.storage import Storage
from npusim.isa.table import instruction

CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(hh?|ll?|[zjt])?(.?)", re.DOTALL)


def _say(core: CoreKind, storage: Storage, texts: Iterator[str]) -> None:
    if console := storage.console:
        for block, text in zip(np.broadcast_to(storage.blocks, storage.lanes).tolist(), texts):
            console.write(core, block, text)


@instruction("printf")
def printf(ctx: Context, pattern: str, letters: str, widths: tuple[int, ...], values: tuple[Data, ...]) -> None:
    """`pattern` is for Python's % operator. Each value has a conversion letter of C's, and the bits that it shows."""
    core, conversions = ctx.core, list(zip(letters, widths))

    def convert(value: float, letter: str, bits: int) -> float:
        if not bits:
            return value
        least = -(1 << bits - 1) if letter in "di" else 0
        return (int(value) - least) % (1 << bits) + least

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        columns = [np.broadcast_to(value, storage.lanes).tolist() for value in data]
        rows = (tuple(convert(c[lane], *how) for c, how in zip(columns, conversions)) for lane in range(storage.lanes))
        _say(core, storage, (pattern % row for row in rows))

    ctx.emit(Op("printf", Pipe.S, execute=execute))


@instruction("dump_tensor")
def dump_tensor(ctx: Context, tensor: Tensor, label: Data, count: int, shape: tuple[int, ...]) -> None:
    name, core, dtype = "dump_tensor", ctx.core, tensor.dtype
    need_range(name, 0, 2**31 - 1, dump_size=count)
    access = tensor.access(False, dtype.bytes(count))
    shape = shape if np.prod(shape) == count and min(shape, default=0) > 0 else (count,)

    def execute(storage: Storage, address: Addresses, data: tuple[Lanes, ...]) -> None:
        if tensor.memory is Memory.GM:
            start, low, high = address, 0, storage.gm.arrays[tensor.base].size
        else:
            start, low, high = tensor.address, tensor.base, min(tensor.end, storage.buffer(tensor.memory).shape[1])
        if np.min(start) < low or np.max(start) + access.burst > high:
            raise Fault("out_of_bounds", f"{name} of {count} elements reaches outside its tensor in {tensor.memory}")
        values = unpack(np.ascontiguousarray(storage.read(access, address)), dtype)[:, :count]
        lanes = (np.broadcast_to(column, storage.lanes) for column in (data[0], start))
        texts = (
            f"{name} {label}: {count} x {dtype} at {tensor.memory} byte {at}\n{_table(row.reshape(shape))}\n"
            for row, label, at in zip(np.broadcast_to(values, (storage.lanes, count)), *lanes)
        )
        _say(core, storage, texts)

    ctx.emit(Op(name, Pipe.S, execute=execute))


def _table(values: np.ndarray) -> str:
    return np.array2string(values, 100, threshold=MAX_CHARACTERS // 16, separator=", ", formatter={"all": str})
