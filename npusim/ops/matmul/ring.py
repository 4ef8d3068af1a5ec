"""Hands tiles between a cube core and its vector cores, through slots in global memory."""

from npusim import asc
from npusim.asc import GlobalAddress
from npusim.ops.matmul.tiles import Matrix

MAX_SLOTS = 15  # a cross-core flag counts no further
_CUBE_WITH_VECTORS = 2


class Ring:
    """Each side makes its own Ring over the same memory. It uses the cross-core flags `flag` and `flag` + 1.

    `pipe` is the one with which this side touches the slots. The memory holds `slots` tiles for each block.
    """

    def __init__(
        self, memory: GlobalAddress, tile: tuple[int, int], slots: int, pipe: asc.PipeID, produces: bool, flag: int = 0
    ) -> None:
        self.elements, self.slots, self.pipe, self.produces = tile[0] * tile[1], slots, pipe, produces
        self.first = Matrix.over(memory + block_number() * (slots * self.elements), tile[1])
        self.awaited, self.sent = (flag + 1, flag) if produces else (flag, flag + 1)
        self._turn = asc.array(asc.int32, 1)
        for _ in range(0 if produces else slots):
            asc.cross_core_set_flag(self.sent, _CUBE_WITH_VECTORS, pipe)

    def acquire(self) -> Matrix:
        """Wait for the next slot: an empty one on the producing side, a full one on the other."""
        asc.cross_core_wait_flag(self.awaited)
        return self.first.skip(self._turn[0] * self.elements)

    def release(self) -> None:
        asc.cross_core_set_flag(self.sent, _CUBE_WITH_VECTORS, self.pipe)
        self._turn[0] = (self._turn[0] + 1) % self.slots

    def finish(self) -> None:
        for _ in range(self.slots if self.produces else 0):
            asc.cross_core_wait_flag(self.awaited)


def block_number() -> int:
    """The number that a cube core shares with its vector cores."""
    return asc.get_block_idx() // asc.get_task_ratio()


@asc.jit
def own_rows(rows: int) -> tuple[int, int]:
    """Return where this vector core's share of a tile's rows starts and stops."""
    share = asc.ceildiv(rows, asc.get_task_ratio())
    return asc.get_sub_block_idx() * share, min(rows, (asc.get_sub_block_idx() + 1) * share)
