"""Buffers whose flags never outlast a call, so that a kernel's own code can run between a Matmul's calls."""

from npusim import asc
from npusim.adv.matmul.variables import KernelState
from npusim.asc import HardEvent
from npusim.ops.matmul.rows import has
from npusim.ops.stages import Stages
from npusim.ops.strided import signal

_DRAIN_ID = 6
SPARE_ID = 3  # for a wait amid a call, when the buffers' own flags may be set


class Rotation(Stages):
    """One or two buffers. A buffer is reported empty only when the next is acquired, so nothing is set in advance.

    All calls go on with the turn that the last one left.
    """

    def __init__(self, filled: HardEvent, count: int, event_id: int) -> None:
        super().__init__(filled, 0, event_id)
        self.count, self._is_reported = count, asc.array(asc.int32, 1)
        self._turn = KernelState.current().scalars(f"turn of {filled.name} {event_id}")

    def acquire(self) -> None:
        if self.count == 1:
            self.drain()
        else:
            self.finish()
            asc.set_flag(self.emptied, self.first_id)
            self._is_reported[0] = 1

    def commit(self) -> None:
        signal(self.filled, self.first_id)

    def release(self, notify: bool = True) -> None:
        super().release(notify=False)

    def advance(self) -> None:
        """Leave the present buffer, and acquire the next."""
        self.release()
        self.acquire()

    def drain(self) -> None:
        """Wait until every buffer is empty."""
        if self.count > 1:
            self.finish()
            self._is_reported[0] = 0
        signal(self.emptied, self.first_id)

    @asc.jit
    def finish(self) -> None:
        if self.count > 1 and self._is_reported[0]:
            asc.wait_flag(self.emptied, self.first_id)


@asc.jit
def drop_preload() -> None:
    """Wait for a panel that was copied early but will not be used, so that its buffer can be filled again."""
    preload = KernelState.current().scalars("preload")
    if preload[0]:
        signal(HardEvent.MTE2_MTE1, SPARE_ID)
        signal(HardEvent.MTE1_MTE2, SPARE_ID)
        preload[0] = 0


@asc.jit
def leave_cube() -> None:
    """Wait until all buffers are empty, so that they can be laid out anew."""
    owner, has_scales = KernelState.current().scalars("owner"), KernelState.current().scalars("scales in L1")
    if owner[0]:
        drop_preload()
        last = (HardEvent.FIX_M,) if has("fixpipe") else (HardEvent.V_M, HardEvent.MTE3_V)
        for event in (HardEvent.MTE1_MTE2, HardEvent.M_MTE1, *last):
            signal(event, _DRAIN_ID)
        if has_scales[0]:  # otherwise the next copies into L1 overlap the last Fixpipe
            signal(HardEvent.FIX_MTE2, _DRAIN_ID)
        owner[0], has_scales[0] = 0, 0
