"""How a call gets from a vector core to its cube core and back, and how tensors in UB do."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from npusim import asc
from npusim.adv.matmul.variables import KernelState, fail_if
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor
from npusim.ir.builder import current
from npusim.ir.matmul_server import HoldingCube
from npusim.ir.program import OnCube
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, Memory, Pipe
from npusim.ops.matmul import Matrix
from npusim.ops.matmul.rows import read_rows
from npusim.ops.stages import global_tensor
from npusim.ops.strided import signal
from npusim.runtime.launch import SYSTEM_WORKSPACE_BYTES

MOST_UNREAD = 14  # replies; a cross-core flag counts little further
_EVENT_ID = 6  # past those that a TPipe hands out


@contextmanager
def on_cube(kind: type[OnCube] = OnCube) -> Iterator[None]:
    builder = current()
    with builder.on_cube():
        yield
    request = builder.scope.statements.pop()
    assert isinstance(request, OnCube)
    builder.scope.statements.append(kind(*request))


class Link:
    """A Matmul's line to the cube. If it is not `served`, the calling core does the work and there are no messages.

    With `jointly`, the two vector cores make each call together, and it is done once, as the first has set it up.
    """

    def __init__(self, served: bool, jointly: bool) -> None:
        self.served, self._jointly = served, served and jointly
        self._counts = KernelState.current().scalars("replies", 2)  # those that are due, and those that were read
        self._posted = asc.array(asc.int32, 1)
        self._last_replies = asc.array(asc.int64, 2)  # the first and the last of this Matmul's last request

    @property
    def client(self) -> int:
        return current().place["sub_block"] if self.served else 0

    @property
    def cube_core(self) -> int:
        return asc.get_block_idx() // asc.get_task_ratio() if self.served else asc.get_block_idx()

    @contextmanager
    def unasked(self, holds: bool = False) -> Iterator[None]:
        """Stage work that follows a client's last request with no message of its own."""
        if not self.served:
            yield
            return
        with on_cube(HoldingCube if holds else OnCube):
            yield

    @asc.jit
    def connect(self) -> None:
        """At the first registration, the vector cores wait until their cube core has cleared its message queues."""
        state = KernelState.current()
        if self.served and not state.scalars("connected")[0]:
            state.scalars("connected")[0] = 1
            self._report_clear_queues()

    def _report_clear_queues(self) -> None:
        builder, is_clear = current(), KernelState.current().scalars("queues are clear")
        with self.unasked():
            with builder.branch(is_clear[0] == 0):
                asc.scalar_work(builder.chip.matmul_api.server_start_cycles)
                is_clear[0] = 1
            builder.call("matmul_message", self.client, Pipe.FIX)
        builder.call("matmul_wait", self.client)

    def post(self) -> None:
        """Charge for a setter that is a message of its own. The cube core reads it before the next request."""
        if self.served:
            asc.scalar_work(current().chip.matmul_api.message_cycles)
            self._posted[0] += 1

    @contextmanager
    def request(self, holds: bool = False, replies: int = 1) -> Iterator[None]:
        """Stage work for the cube, which must call `reply` for all but the last of its replies."""
        if not self.served:
            yield
            return
        builder = current()
        self._wait(self._counts[0] + replies - MOST_UNREAD)
        self._last_replies[0], self._last_replies[1] = self._counts[0] + 1, self._counts[0] + replies
        self._counts[0] = self._last_replies[1]
        builder.call("matmul_message", self.client, Pipe.MTE3)
        with self.unasked(holds), builder.branch(self.client == 0) if self._jointly else nullcontext():
            self._for_clients("matmul_wait")
            with builder.branch(self._posted[0] > 0):
                asc.scalar_work(self._posted[0] * builder.chip.matmul_api.message_cycles)
            yield
            self.reply()
        self._posted[0] = 0

    def reply(self) -> None:
        self._for_clients("matmul_message", Pipe.FIX)

    @asc.jit
    def _for_clients(self, instruction: str, *operands: Pipe) -> None:
        if self._jointly:
            for client in range(asc.get_task_ratio()):
                current().call(instruction, client, *operands)
        elif self.served:
            current().call(instruction, self.client, *operands)

    def wait_for_all(self) -> None:
        self._wait(self._last_replies[1])

    def wait_for_every_matmul(self) -> None:
        self._wait(self._counts[0])

    def wait_for_part(self, number: int) -> None:
        """The last reply to a request stands for all the parts that have none of their own."""
        self._wait(current().binary("min", self._last_replies[0] + number, self._last_replies[1]))

    @asc.jit
    def _wait(self, reply: int) -> None:
        """Wait for all replies up to this number."""
        if self.served:
            for _ in range(self._counts[1], reply):
                current().call("matmul_wait", self.client)
            self._counts[1] = max(self._counts[1], reply)


def _own_bytes(workspace: GlobalAddress | None, start: int, size: int) -> GlobalTensor:
    """Return this core's bytes, among equal parts for all cores from `start` on."""
    core = asc.get_block_idx() % current().place["block_step"]
    return global_tensor(workspace or asc.get_sys_workspace()).reinterpret_cast(asc.uint8)[start + core * size :]


def result_slot(workspace: GlobalAddress | None, dtype: asc.DataType) -> GlobalTensor:
    """Return the place in the workspace through which a result passes on its way to UB."""
    return _own_bytes(workspace, 0, current().chip.buffer_bytes(Memory.UB)).reinterpret_cast(dtype)


def is_in_ub(tensor: LocalTensor) -> bool:
    memory = tensor.operand().memory
    return not isinstance(memory, Memory) or memory is Memory.UB


def send_from_ub(workspace: GlobalAddress | None, slot: int, slots: int, tensor: LocalTensor) -> GlobalTensor:
    """Copy all up to the end of the tensor's buffer into one of the slots that share the rest of the workspace."""
    cores, size = current().place["block_step"], tensor.end - tensor.address
    results = cores * current().chip.buffer_bytes(Memory.UB)
    room = (SYSTEM_WORKSPACE_BYTES - results) // (cores * slots) // FRACTAL_BYTES * FRACTAL_BYTES
    fail_if(size > room, "this tensor's buffer is larger than the part of the workspace that npusim passes it through")
    target = _own_bytes(workspace, results + slot * cores * room, room)
    _signal(HardEvent.S_MTE3, HardEvent.MTE2_MTE3, HardEvent.V_MTE3)
    words = target.reinterpret_cast(asc.uint16), tensor.reinterpret_cast(asc.uint16)
    asc.data_copy(*words, asc.DataCopyParams(1, size // BLOCK_BYTES))
    _signal(HardEvent.MTE3_MTE2, HardEvent.MTE3_V)
    return target.reinterpret_cast(tensor.dtype)


def bring_to_ub(
    tensor: LocalTensor, source: GlobalTensor, rows: int, columns: int, pitch: int, is_ahead: bool = False
) -> None:
    """Nothing holds back a result that was computed ahead. Any other comes long after the earlier uses of UB."""
    if not is_ahead:
        _signal(HardEvent.V_MTE2, HardEvent.MTE3_MTE2)
    if fixpipe_reaches_ub():  # no reply from a cube core has said that the result is written
        _signal(HardEvent.FIX_MTE2)
    read_rows(tensor, Matrix(source, pitch), rows, columns, pitch)
    _signal(HardEvent.MTE2_V, HardEvent.MTE2_MTE3)


def fixpipe_reaches_ub() -> bool:
    return current().chip.architecture == 300


def open_ub_to_fixpipe() -> None:
    _signal(HardEvent.MTE3_V, HardEvent.V_FIX)


def take_ub_from_fixpipe() -> None:
    _signal(HardEvent.FIX_V, HardEvent.FIX_MTE3)


def _signal(*events: HardEvent) -> None:
    for event in events:
        signal(event, _EVENT_ID)
