"""TPipe, and the queues and buffers that it lays out. Each is a number, which may be chosen at run time."""

from collections.abc import Sequence

from npusim.asc.tensors import LocalTensor, ShapeInfo
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.dtypes import DataType
from npusim.isa.enums import HardEvent, TPosition
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.isa.positions import queue_position, stage_event
from npusim.staging.kernel import staging
from npusim.staging.records import Record


class TQueBind(Record):
    """A queue between two positions. `depth` bounds the pending enques; init_buffer sets the number of buffers."""

    def __init__(
        self, src: TPosition = TPosition.VECIN, dst: TPosition = TPosition.VECIN, depth: int = 0, mask: int = 0
    ) -> None:
        if mask:
            raise Fault("unsupported", "a queue's mask, which makes it convert between ND and NZ, is not simulated")
        self.number, self.depth = current().queue(), depth
        self.src, self.dst, self.position = src, dst, queue_position(src, dst)
        current().memory_at(self.position)

    def _take(self, name: str, into: DataType | LocalTensor, *more: object) -> LocalTensor:
        base, end = current().call(name, self.number, *more)
        if isinstance(into, LocalTensor):
            into._place(self.position, base, end)
            return into
        if not isinstance(into, DataType):
            raise Fault("unsupported", f"{name} takes an element type, such as asc.float16")
        return LocalTensor.over(into, self.position, base, end)

    def alloc_tensor(self, dtype: DataType | LocalTensor) -> LocalTensor:
        return self._take("alloc_tensor", dtype)

    def deque(
        self, dtype: DataType | LocalTensor, src_user_pos: TPosition | None = None,
        dst_user_pos: TPosition | None = None,
    ) -> LocalTensor:  # fmt: skip
        return self._take("deque", dtype, stage_event(src_user_pos, dst_user_pos))

    def enque(
        self, tensor: LocalTensor, src_user_pos: TPosition | None = None, dst_user_pos: TPosition | None = None
    ) -> None:
        """With positions, the flag is that of this stage: GM to VECIN before computing, and VECOUT to GM after it."""
        current().call("enque", self.number, tensor.base, stage_event(src_user_pos, dst_user_pos))

    def free_tensor(self, tensor: LocalTensor) -> None:
        current().call("free_tensor", self.number, tensor.base)

    def free_all_event(self) -> None:
        current().call("free_all_event", self.number)

    def _count(self, status: str) -> int:
        return current().call("count_buffers", self.number, status)[0]

    def get_tensor_count_in_que(self) -> int:
        return self._count("queued")

    def has_tensor_in_que(self) -> bool:
        return self._count("queued") > 0

    def vacant_in_que(self) -> bool:
        return self._count("queued") < self.depth

    def has_idle_buffer(self) -> bool:
        return self._count("free") > 0


class TQue(TQueBind):
    def __init__(self, pos: TPosition = TPosition.VECIN, depth: int = 1, mask: int = 0) -> None:
        super().__init__(pos, pos, depth, mask)


class TBuf(Record):
    """One buffer. `get` gives it with no synchronisation."""

    def __init__(self, pos: TPosition = TPosition.VECCALC) -> None:
        self.number, self.position = current().queue(), pos

    def get(
        self, dtype: DataType, len: int | tuple[int, ...] | None = None, shape: Sequence[int] | None = None
    ) -> LocalTensor:
        """A shape, which may also come second, is the tensor's shape info."""
        tensor = LocalTensor.over(dtype, self.position, *current().call("get_buffer", self.number))
        if isinstance(len, tuple):
            len, shape = None, len
        if shape is not None:
            tensor.set_shape_info(ShapeInfo(shape))
        return tensor if len is None else tensor._with(size=len)

    def alloc_tensor(self, dtype: DataType) -> LocalTensor:
        return LocalTensor.over(dtype, self.position, *current().call("alloc_plain_buffer", self.number))

    def free_tensor(self, tensor: LocalTensor) -> None:
        current().call("free_plain_buffer", self.number, tensor.base)

    def get_with_offset(self, size: int, buf_offset: int, dtype: DataType) -> LocalTensor:
        """`size` counts elements, and `buf_offset` bytes."""
        base, end = current().call("get_with_offset", self.number, buf_offset, dtype.bytes(size))
        return LocalTensor.over(dtype, self.position, base, end)._with(size=size)


class _Allocator:
    number = 0  # of a pool, or negated of a TPipe; 0 is whichever TPipe there is

    def init_buffer(
        self, que: TQueBind | TBuf | None = None, num: int | None = None, len: int | None = None, *,
        buf: TBuf | None = None,
    ) -> None:  # fmt: skip
        """Take (queue, number of buffers, bytes each), or (TBuf, bytes)."""
        que, call = buf or que, current().call
        if isinstance(que, TBuf) and (num is None) != (len is None):
            call("init_plain_buffer", que.number, que.position, len if num is None else num, self.number)
        elif isinstance(que, TQueBind) and num is not None and len is not None:
            call("init_queue", que.number, que.src, que.dst, que.depth, num, len, self.number)
        else:
            raise Fault("unsupported", "init_buffer takes (queue, number of buffers, bytes each) or (TBuf, bytes)")

    def init_buf_pool(self, buf_pool: "TBufPool", len: int = 0, share_buf: "TBufPool | None" = None) -> None:
        """Give a pool `len` bytes: new ones, or those of `share_buf`."""
        shares = share_buf.number if share_buf else 0
        current().call("init_buf_pool", buf_pool.number, buf_pool.position, len, shares, self.number, buf_pool.buffers)


class TBufPool(_Allocator, Record):
    """A part of a memory that is laid out on its own, and again after `reset`."""

    def __init__(self, pos: TPosition = TPosition.VECCALC, buf_id_size: int = 4) -> None:
        self.number, self.position, self.buffers = current().queue(), pos, buf_id_size

    def reset(self) -> None:
        current().call("reset_pool", self.number)


class TPipe(_Allocator):
    def __init__(self) -> None:
        self.number = -current().queue()
        self.init()

    def init(self) -> None:
        staging().has_pipe = True
        current().call("make_pipe", -self.number)

    def alloc_event_id(self, event: HardEvent = HardEvent.V_S) -> int:
        return current().call("alloc_event_id", event)[0]

    def fetch_event_id(self, event: HardEvent = HardEvent.V_S) -> int:
        return current().call("fetch_event_id", event)[0]

    def release_event_id(self, id: int, event: HardEvent = HardEvent.V_S) -> None:
        current().call("release_event_id", event, id)

    def reset(self) -> None:
        current().call("reset")

    def destroy(self) -> None:
        current().call("destroy")


def get_tpipe_ptr() -> TPipe:
    if not staging().has_pipe:
        raise Fault("queue", "get_tpipe_ptr is called before any TPipe has been made")
    return object.__new__(TPipe)


def pop_stack_buffer(dtype: DataType, pos: TPosition = TPosition.VECCALC) -> LocalTensor:
    """Return all of UB that TPipe has not handed out. It stays free, so the next call returns the same bytes."""
    builder = staging()
    if builder.memory_at(pos) is not Memory.UB:
        raise Fault("unsupported", f"pop_stack_buffer takes a position in UB, not {pos.name}")
    first = builder.call("free_ub_start")[0]
    builder.call("check_scratch", builder.free_ub_end - first, BLOCK_BYTES)
    return LocalTensor.over(dtype, pos, first, builder.free_ub_end)
