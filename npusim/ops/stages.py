"""Buffers for kernels that set their own flags."""

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor
from npusim.ir.builder import current
from npusim.isa.context import isa_version
from npusim.ops.strided import signal


def global_tensor(address: GlobalAddress) -> GlobalTensor:
    tensor = GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


def start_kernel() -> asc.TPipe:
    """Make the kernel's TPipe, and undo the modes that an earlier kernel may have left."""
    pipe = asc.TPipe()
    _end_counter_mode()
    return pipe


def start_kernel_without_pipe() -> None:
    asc.init_soc_state()
    _end_counter_mode()


def start_as_vendor(code_bytes: int, start_cycles: int) -> None:
    """Stand in for a closed kernel that runs so much code, and begins with so much scalar work. Zeros state nothing."""
    if code_bytes:
        current().call("state_code", code_bytes)
    if start_cycles:
        asc.scalar_work(start_cycles)


def _end_counter_mode() -> None:
    if isa_version(current().chip) == 200:  # where neither a TPipe nor init_soc_state does
        asc.set_mask_norm()


def local_buffer(pipe: asc.TPipe, position: asc.TPosition, elements: int, dtype: asc.DataType) -> LocalTensor:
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
    def stage(self) -> int:
        return self._turn[0] if self.count > 1 else 0

    def slot(self, buffer: LocalTensor, elements: int) -> LocalTensor:
        return buffer[self.stage * elements :]

    def acquire(self) -> None:
        asc.wait_flag(self.emptied, self.first_id + self.stage)

    def commit(self) -> None:
        """Pass the filled buffer to the pipe that drains it."""
        signal(self.filled, self.first_id + self.stage)

    def release(self, notify: bool = True) -> None:
        """Give the buffer back, and turn to the next."""
        stage = self.stage
        if notify:
            asc.set_flag(self.emptied, self.first_id + stage)
        if self.count > 1:
            self._turn[0] = (stage + 1) % self.count

    def finish(self) -> None:
        for stage in range(self.count):
            asc.wait_flag(self.emptied, self.first_id + stage)
