"""Buffers for kernels that set their own flags."""

from typing import Any

from npusim import asc
from npusim.asc import HardEvent


def global_tensor(address: Any) -> asc.GlobalTensor:
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


def local_buffer(pipe: asc.TPipe, position: asc.TPosition, elements: Any, dtype: asc.DataType) -> asc.LocalTensor:
    buffer = asc.TBuf(position)
    pipe.init_buffer(buffer, dtype.bytes(elements))
    return buffer.get(dtype)


class Stages:
    """Buffers that one pipe fills and another drains, in turn. Buffers that move together share the flags."""

    def __init__(self, filled: HardEvent, count: int, first_id: int = 0) -> None:
        self.filled, self.emptied = filled, HardEvent["_".join(reversed(filled.name.split("_")))]
        self.count, self.first_id, self._turn = count, first_id, asc.array(asc.int32, 1)
        for stage in range(count):
            asc.set_flag(self.emptied, first_id + stage)

    @property
    def stage(self) -> Any:
        return self._turn[0] if self.count > 1 else 0

    def slot(self, buffer: Any, elements: int) -> Any:
        return buffer[self.stage * elements :]

    def acquire(self) -> None:
        asc.wait_flag(self.emptied, self.first_id + self.stage)

    def hand_over(self) -> None:
        event_id = self.first_id + self.stage
        asc.set_flag(self.filled, event_id)
        asc.wait_flag(self.filled, event_id)

    def release(self, signal: bool = True) -> None:
        """Give the buffer back, and turn to the next."""
        stage = self.stage
        if signal:
            asc.set_flag(self.emptied, self.first_id + stage)
        if self.count > 1:
            self._turn[0] = (stage + 1) % self.count

    def finish(self) -> None:
        for stage in range(self.count):
            asc.wait_flag(self.emptied, self.first_id + stage)
