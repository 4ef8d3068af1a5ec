"""printf and dump_tensor. They only look: they order nothing, and the checks do not count them as accesses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_range
from npusim.isa.dtypes import DataType, unpack
from npusim.isa.op import CoreKind, Memory, Op, Pipe, Tensor
from npusim.isa.storage import Storage

MAX_CHARACTERS = 2**20  # for each block
CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(?:hh?|ll?|z)?(.?)", re.DOTALL)


class _Console:
    """Holds text back, so that it comes out block by block however the cores were grouped."""

    def __init__(self) -> None:
        self.parts: dict[tuple[CoreKind, int], list[str]] = defaultdict(list)
        self.sizes: dict[tuple[CoreKind, int], int] = defaultdict(int)

    def write(self, core: CoreKind, block: int, text: str) -> None:
        room = MAX_CHARACTERS - self.sizes[core, block]
        self.sizes[core, block] += len(text)
        if room >= 0:
            cut = f"\n(cut off after {MAX_CHARACTERS:,} characters)"
            self.parts[core, block].append(text if len(text) <= room else text[:room] + cut)


_CONSOLE: ContextVar[_Console | None] = ContextVar("console", default=None)


@contextmanager
def printing() -> Iterator[None]:
    """Print what kernels say inside the block when it ends, even by an error. Outside it they are silent."""
    console = _Console()
    token = _CONSOLE.set(console)
    try:
        yield
    finally:
        _CONSOLE.reset(token)
        for (core, block), parts in sorted(console.parts.items()):
            for line in "".join(parts).splitlines():
                print(f"[{core} block {block}] {line}")


def _say(core: CoreKind, storage: Storage, texts: Iterator[str]) -> None:
    if console := _CONSOLE.get():
        for block, text in zip(np.broadcast_to(storage.blocks, storage.lanes).tolist(), texts):
            console.write(core, block, text)


def printf(ctx: Context, pattern: str, conversions: tuple[tuple[str, DataType], ...]) -> None:
    """`pattern` is for Python's % operator. Each data operand has a C conversion letter and a type."""
    core = ctx.core

    def convert(value: Any, letter: str, dtype: DataType) -> Any:
        return int(value) % 2 ** max(dtype.bits, 32) if letter in "uxXop" else value

    def execute(storage: Storage, _: Any, data: tuple[Any, ...]) -> None:
        columns = [np.broadcast_to(value, storage.lanes).tolist() for value in data]
        rows = (tuple(convert(c[lane], *how) for c, how in zip(columns, conversions)) for lane in range(storage.lanes))
        _say(core, storage, (pattern % row for row in rows))

    ctx.emit(Op("printf", Pipe.S, execute=execute))


def dump_tensor(ctx: Context, tensor: Tensor, count: int, shape: tuple[int, ...]) -> None:
    """The label is a data operand."""
    name, core, dtype = "dump_tensor", ctx.core, tensor.dtype
    need_range(name, 0, 2**31 - 1, dump_size=count)
    access = tensor.access(False, dtype.bytes(count))
    shape = shape if np.prod(shape) == count and min(shape, default=0) > 0 else (count,)

    def execute(storage: Storage, address: Any, data: tuple[Any, ...]) -> None:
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
