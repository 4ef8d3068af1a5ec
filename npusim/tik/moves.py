"""TIK's copies."""

from npusim.isa.op import BLOCK_BYTES, Memory, Pipe
from npusim.isa.structures import DataCopyExtParams, DataCopyPadExtParams, DataCopyParams
from npusim.tik.scalars import Expr, data_type, number
from npusim.tik.scopes import ControlCalls
from npusim.tik.script import refuse
from npusim.tik.tensors import Tensor, record, tensor

_ATOMIC_MODES = {0: None, 1: "float32", 2: "float16"}


def _pipe(dst: Tensor, src: Tensor) -> Pipe:
    source, target = tensor(src).buffer.memory, tensor(dst).buffer.memory
    if source is Memory.GM:
        return Pipe.MTE2
    if target is Memory.GM or (source, target) == (Memory.UB, Memory.L1):
        return Pipe.MTE3
    return Pipe.MTE1 if source is Memory.L1 else Pipe.V


class MoveCalls(ControlCalls):
    def data_move(
        self, dst: Tensor, src: Tensor, sid: int, nburst: int, burst: int, src_stride: int, dst_stride: int
    ) -> None:
        """Copy `nburst` bursts. Their length and the gaps between them count 32-byte blocks."""
        if not isinstance(number(sid), Expr) and sid not in range(16):
            raise refuse(f"sid must be from 0 to 15, not {sid}")
        pipe, (count, length, src_gap, dst_gap) = _pipe(dst, src), map(number, (nburst, burst, src_stride, dst_stride))
        if src.kind is not dst.kind:  # a move is of bytes, whatever the two types
            src = src.reinterpret_cast_to(dst.dtype)
        record(
            self.script, pipe, "data_copy", dst, src, DataCopyParams(count, length, src_gap, dst_gap),
            writes=[dst], reads=[src], span_bytes=(count * (length + dst_gap) - dst_gap) * BLOCK_BYTES,
        )  # fmt: skip

    def tensor_mov(
        self, dst: Tensor, src: Tensor, block_mode: str, nburst: int, burst_len: int, dst_stride: int, src_stride: int
    ) -> None:
        if block_mode:
            raise refuse("tensor_mov is simulated only without a block_mode; leave L0C through fixpipe")
        self.data_move(dst, src, 0, nburst, burst_len, src_stride, dst_stride)

    def data_move_pad(
        self, dst: Tensor, src: Tensor, nburst: int, burst: int, dst_gap: int, src_gap: int, right_padding: int = 0,
        left_padding: int = 0, padding_value: float | None = None,
    ) -> None:  # fmt: skip
        """Copy between GM and UB to the byte. Gaps count bytes in GM, and blocks in UB."""
        pipe, (count, length, src_gap, dst_gap) = _pipe(dst, src), map(number, (nburst, burst, src_gap, dst_gap))
        value = 0 if padding_value is None else number(padding_value)
        padding = DataCopyPadExtParams(
            dst.kind, padding_value is not None, number(left_padding), number(right_padding), value
        )
        record(
            self.script, pipe, "data_copy_pad", dst, src, DataCopyExtParams(count, length, src_gap, dst_gap), padding,
            writes=[dst], reads=[src], span_bytes=count * (length + dst_gap) - dst_gap,
        )  # fmt: skip

    def set_atomic_add(self, mode: int | str) -> None:
        """Make later moves to GM add. `mode` is a type's name, or 1 for float32, 2 for float16 and 0 for off."""
        if not isinstance(mode, str) and mode not in _ATOMIC_MODES:
            raise refuse(f"set_atomic_add takes a type's name, 0, 1 or 2, not {mode!r}")
        if name := mode if isinstance(mode, str) else _ATOMIC_MODES[mode]:
            self.script.call("set_atomic_add", data_type(name))
        else:
            self.script.call("set_atomic_none")
