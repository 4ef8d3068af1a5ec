"""Where a Matmul's buffers lie in L1 and L0."""

from collections import Counter

from npusim import asc
from npusim.asc import LocalTensor, TPosition
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.context import Context
from npusim.isa.op import FRACTAL_BYTES, Memory, round_up
from npusim.isa.table import instruction

# A TPipe hands these out to the kernel and to its Matmuls alike. L0A and L0B start anew for each Matmul.
_SHARED_WITH_QUEUES = (Memory.L1, Memory.L0C)


class Overlay:
    """Lays buffers out in the same bytes for every Matmul, as the library does.

    L1 and L0C fill from the top, which leaves the bottom to the kernel's own queues.
    """

    def __init__(self) -> None:
        self._taken: Counter[Memory] = Counter()

    def room(self, memory: Memory) -> int:
        return current().chip.buffer_bytes(memory) - self._taken[memory]

    def __call__(self, position: TPosition, elements: int, dtype: asc.DataType) -> LocalTensor:
        memory = current().memory_at(position)
        size = round_up(dtype.bytes(elements), 64 if position in (TPosition.C1, TPosition.C2) else FRACTAL_BYTES)
        if size > self.room(memory):
            total = current().chip.buffer_bytes(memory)
            message = f"this Matmul's tiling needs at least {self._taken[memory] + size} bytes of {memory}"
            raise Fault("capacity", f"{message}, but there are {total}")
        start = self.room(memory) - size if memory in _SHARED_WITH_QUEUES else self._taken[memory]
        self._taken[memory] += size
        return LocalTensor(dtype, position, start, elements)

    def check_beside_queues(self, memory: Memory) -> None:
        current().call("check_matmul_room", memory, self._taken[memory])


@instruction("check_matmul_room")
def check_room(ctx: Context, memory: Memory, size: int) -> None:
    own, total = ctx.state.top(memory), ctx.chip.buffer_bytes(memory)
    if own + size > total:
        ctx.report(
            "capacity",
            f"{memory} overflows: the Matmul's tiling needs {size} bytes and the kernel's own buffers take {own}, "
            f"but there are {total}. Free {own + size - total} bytes in either",
        )
