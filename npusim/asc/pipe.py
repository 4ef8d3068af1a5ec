"""TPipe, and the queues and buffers that it lays out."""

from typing import Any

from npusim.asc.enums import HardEvent, TPosition
from npusim.asc.tensors import LocalTensor, memory_of
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import queues
from npusim.isa.dtypes import DataType, int32
from npusim.isa.op import Memory, Pipe
from npusim.isa.state import Event


def _next_number() -> int:
    notes = current().notes
    notes["queues"] = notes.get("queues", 0) + 1
    return int(notes["queues"])


def _route(src: TPosition, dst: TPosition) -> tuple[TPosition, Event]:
    """Return where a queue's buffers lie, and the pipes that fill and drain them."""
    if (src, dst) == (TPosition.VECIN, TPosition.VECOUT):
        return src, (Pipe.MTE2, Pipe.MTE3)
    position = src if dst is TPosition.GM or src is TPosition.CO1 else dst
    memory = memory_of(position)
    if memory is Memory.UB:
        fills = Pipe.MTE2 if position in (TPosition.VECIN, TPosition.C1) else Pipe.V
        return position, (fills, Pipe.MTE3 if position in (TPosition.VECOUT, TPosition.CO2) else Pipe.V)
    if memory is Memory.L1:
        return position, (Pipe.MTE3 if src is TPosition.VECOUT else Pipe.MTE2, Pipe.MTE1)
    if position is TPosition.CO1:
        return position, (Pipe.M, Pipe.FIX if "fixpipe" in current().chip.features else Pipe.V)
    return position, (Pipe.V if memory is Memory.L0C else Pipe.MTE2 if src is TPosition.GM else Pipe.MTE1, Pipe.M)


class TQueBind:
    """A queue between two positions. `depth` bounds the pending enques; init_buffer sets the number of buffers."""

    def __init__(
        self, src: TPosition = TPosition.VECIN, dst: TPosition = TPosition.VECIN, depth: int = 0, mask: int = 0
    ) -> None:
        self.number, self.depth = _next_number(), depth
        self.position, self.forward = _route(src, dst)

    def _take(self, instruction: Any, into: DataType | LocalTensor) -> Any:
        base, end = current().call(instruction, self.number, results=(int32, int32))
        if isinstance(into, LocalTensor):
            return into._place(self.position, base, end)
        if not isinstance(into, DataType):
            raise Fault("unsupported", f"{instruction.__name__} takes an element type, such as asc.float16")
        return LocalTensor.over(into, self.position, base, end)

    def alloc_tensor(self, dtype: DataType | LocalTensor) -> Any:
        return self._take(queues.alloc_tensor, dtype)

    def deque(self, dtype: DataType | LocalTensor) -> Any:
        return self._take(queues.deque, dtype)

    def enque(self, tensor: LocalTensor) -> None:
        current().call(queues.enque, self.number, tensor.base)

    def free_tensor(self, tensor: LocalTensor) -> None:
        current().call(queues.free_tensor, self.number, tensor.base)

    def free_all_event(self) -> None:
        current().call(queues.free_all_events, self.number)

    def _count(self, status: str) -> Any:
        return current().call(queues.count_slots, self.number, status, results=(int32,))[0]

    def get_tensor_count_in_que(self) -> Any:
        return self._count("queued")

    def has_tensor_in_que(self) -> Any:
        return self._count("queued") > 0

    def vacant_in_que(self) -> Any:
        return self._count("queued") < self.depth

    def has_idle_buffer(self) -> Any:
        return self._count("free") > 0


class TQue(TQueBind):
    def __init__(self, pos: TPosition = TPosition.VECIN, depth: int = 1, mask: int = 0) -> None:
        super().__init__(pos, pos, depth)


class TBuf:
    """One buffer, with no synchronisation."""

    def __init__(self, pos: TPosition = TPosition.VECCALC) -> None:
        self.number, self.position = _next_number(), pos

    def get(self, dtype: DataType, len: Any = None, shape: Any = None) -> LocalTensor:
        base, end = current().call(queues.plain_buffer, self.number, results=(int32, int32))
        tensor = LocalTensor.over(dtype, self.position, base, end)
        return tensor if len is None or isinstance(len, tuple) else tensor._with(size=len)

    def get_with_offset(self, size: Any, buf_offset: Any, dtype: DataType) -> LocalTensor:
        """`size` counts elements, and `buf_offset` bytes."""
        base, end = current().call(
            queues.buffer_part, self.number, buf_offset, dtype.bytes(size), results=(int32, int32)
        )
        return LocalTensor.over(dtype, self.position, base, end)._with(size=size)


class _Allocator:
    number = 0  # of the pool; the TPipe has none

    def init_buffer(self, que: Any = None, num: Any = None, len: Any = None, *, buf: TBuf | None = None) -> None:
        """Take (queue, number of buffers, bytes each), or (TBuf, bytes)."""
        que, call = buf or que, current().call
        if isinstance(que, TBuf) and (num is None) != (len is None):
            size = len if num is None else num
            call(queues.init_plain_buffer, que.number, memory_of(que.position), size, self.number)
        elif isinstance(que, TQueBind) and num is not None and len is not None:
            call(queues.init_queue, que.number, memory_of(que.position), que.forward, que.depth, num, len, self.number)
        else:
            raise Fault("unsupported", "init_buffer takes (queue, number of buffers, bytes each) or (TBuf, bytes)")

    def init_buf_pool(self, buf_pool: "TBufPool", len: Any = 0, share_buf: "TBufPool | None" = None) -> None:
        """Give a pool `len` bytes: new ones, or those of `share_buf`."""
        shares = share_buf.number if share_buf else 0
        current().call(queues.init_pool, buf_pool.number, memory_of(buf_pool.position), len, shares, self.number)


class TBufPool(_Allocator):
    """A part of a memory that is laid out on its own, and again after `reset`."""

    def __init__(self, pos: TPosition = TPosition.VECCALC, buf_id_size: int = 4) -> None:
        self.number, self.position = _next_number(), pos

    def reset(self) -> None:
        current().call(queues.reset_pool, self.number)


class TPipe(_Allocator):
    def __init__(self) -> None:
        self.init()

    def init(self) -> None:
        current().notes["pipe"] = self

    def alloc_event_id(self, event: HardEvent = HardEvent.V_S) -> Any:
        return current().call(queues.alloc_event_id, event.pipes, results=(int32,))[0]

    def fetch_event_id(self, event: HardEvent = HardEvent.V_S) -> Any:
        return current().call(queues.fetch_event_id, event.pipes, results=(int32,))[0]

    def release_event_id(self, id: Any, event: HardEvent = HardEvent.V_S) -> None:
        current().call(queues.release_event_id, event.pipes, id)

    def reset(self) -> None:
        current().call(queues.reset, "reset")

    def destroy(self) -> None:
        current().call(queues.reset, "destroy")


def get_tpipe_ptr() -> TPipe:
    if "pipe" not in current().notes:
        raise Fault("queue", "get_tpipe_ptr is called before any TPipe has been made")
    pipe: TPipe = current().notes["pipe"]
    return pipe
