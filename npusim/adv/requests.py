"""What the cube does for one Matmul call: some base tiles of a core's share of the product."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalTensor, LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import FRACTAL_BYTES, Memory, round_up
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix
from npusim.ops.matmul.rows import UbDrain
from npusim.ops.matmul.shapes import MAX_STAGES
from npusim.ops.strided import signal

_ATOMICS = (asc.set_atomic_add, asc.set_atomic_max, asc.set_atomic_min)


@dataclass(frozen=True)
class Share:
    """One core's m x n x k, in base tiles that advance along M first, or along N if `by_rows`."""

    m: int
    n: int
    k: int
    base: tuple[int, int]
    by_rows: bool

    @property
    def grid(self) -> tuple[int, int]:
        return asc.ceildiv(self.m, self.base[0]), asc.ceildiv(self.n, self.base[1])

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]

    @asc.jit
    def tile(self, number: int) -> tuple[int, int, int, int]:
        """Return the top, left, rows and columns of a tile."""
        i, j = divmod(number, self.grid[1]) if self.by_rows else divmod(number, self.grid[0])[::-1]
        top, left = i * self.base[0], j * self.base[1]
        return top, left, min(self.base[0], self.m - top), min(self.base[1], self.n - left)


class Request(NamedTuple):
    """`scales` is a quantisation word or a tensor of them. Unless `placed`, tiles go to the start of `out`."""

    share: Share
    tiles: tuple[int, int]
    a: Matrix
    b: Matrix
    bias: GlobalTensor | None
    scales: int | GlobalTensor | None
    out: Matrix
    placed: bool
    atomic: int
    hf32: tuple[int, int]


class _Overlay:
    """Lays buffers out from the bottom of L1 and L0. Requests take turns, so that all can use the same bytes."""

    def __init__(self) -> None:
        self._tops: Counter[Memory] = Counter()

    def __call__(self, position: asc.TPosition, elements: int, dtype: asc.DataType) -> LocalTensor:
        memory = current().memory_at(position)
        tensor = LocalTensor(dtype, position, self._tops[memory], elements)
        self._tops[memory] += round_up(dtype.bytes(elements), FRACTAL_BYTES)
        return tensor


@asc.jit
def run(pipe: asc.TPipe, request: Request, shape: BlockShape, drain: UbDrain | None) -> None:
    """Every flag that it sets is consumed, and the next request's first flags order it after this one."""
    r, by_column = request, isinstance(request.scales, GlobalTensor)
    dtypes = r.a.tensor.dtype, r.out.tensor.dtype, r.bias.dtype if r.bias else None
    block = BlockMmad(pipe, shape, *dtypes, by_column, drain=drain, allocate=_Overlay())
    if block.unit_flag:
        signal(asc.HardEvent.FIX_M, MAX_STAGES)
    if r.hf32[0]:
        asc.set_hf32_mode(True)
        asc.set_hf32_trans_mode(r.hf32[1])
    for mode, enable in enumerate(_ATOMICS, 1):
        if r.atomic == mode:
            enable(r.out.tensor.dtype)
    for number in range(*r.tiles):
        top, left, rows, columns = r.share.tile(number)
        block.multiply(r.a.at(top, 0), r.b.at(0, left), rows, columns, r.share.k, r.bias[left:] if r.bias else None)
        scales = r.scales[left:] if isinstance(r.scales, GlobalTensor) else r.scales
        block.store(r.out.at(top, left) if r.placed else r.out, rows, columns, scales=scales)
    asc.set_atomic_none()
    if r.hf32[0]:
        asc.set_hf32_mode(False)
        asc.set_hf32_trans_mode(False)
    block.finish()
