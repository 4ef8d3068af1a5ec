"""TIK's copies."""

from typing import Any

from npusim.isa.op import BLOCK_BYTES, Memory, Pipe
from npusim.isa.structures import DataCopyExtParams, DataCopyPadExtParams, DataCopyParams
from npusim.tik.scalars import data_type, number
from npusim.tik.script import Script, refuse
from npusim.tik.tensors import Tensor, record, tensor

_ATOMIC_MODES = {0: None, 1: "float32", 2: "float16"}


def _pipe(dst: Tensor, src: Tensor) -> Pipe:
    source, target = tensor(src).buffer.memory, tensor(dst).buffer.memory
    if source is Memory.GM:
        return Pipe.MTE2
    if target is Memory.GM or (source, target) == (Memory.UB, Memory.L1):
        return Pipe.MTE3
    return Pipe.MTE1 if source is Memory.L1 else Pipe.V


def _as(dst: Tensor, src: Tensor) -> Tensor:
    """A move is of bytes, whatever the two types."""
    return src if src.kind is dst.kind else src.reinterpret_cast_to(dst.dtype)


class Moves:
    script: Script

    def data_move(
        self, dst: Tensor, src: Tensor, sid: Any, nburst: Any, burst: Any, src_stride: Any, dst_stride: Any
    ) -> None:
        """Copy `nburst` bursts. Their length and the gaps between them count 32-byte blocks."""
        pipe, (count, length, src_gap, dst_gap) = _pipe(dst, src), map(number, (nburst, burst, src_stride, dst_stride))
        span = (count * (length + dst_gap) - dst_gap) * BLOCK_BYTES if dst.buffer.memory is Memory.GM else None
        record(
            self.script, pipe, "data_copy", dst, _as(dst, src), DataCopyParams(count, length, src_gap, dst_gap),
            writes=[dst], reads=[_as(dst, src)], span_bytes=span,
        )  # fmt: skip

    def tensor_mov(
        self, dst: Tensor, src: Tensor, block_mode: str, nburst: Any, burst: Any, dst_stride: Any, src_stride: Any
    ) -> None:
        if block_mode:
            raise refuse("tensor_mov is simulated only without a block_mode; leave L0C through fixpipe")
        self.data_move(dst, src, 0, nburst, burst, src_stride, dst_stride)

    def data_move_pad(
        self, dst: Tensor, src: Tensor, nburst: Any, burst: Any, dst_gap: Any, src_gap: Any, right_padding: Any = 0,
        left_padding: Any = 0, padding_value: Any = None,
    ) -> None:  # fmt: skip
        """Copy between GM and UB to the byte. Gaps count bytes in GM, and blocks in UB."""
        pipe, (count, length, src_gap, dst_gap) = _pipe(dst, src), map(number, (nburst, burst, src_gap, dst_gap))
        span = count * (length + dst_gap) - dst_gap if dst.buffer.memory is Memory.GM else None
        value = 0 if padding_value is None else number(padding_value)
        padding = DataCopyPadExtParams(
            dst.kind, padding_value is not None, number(left_padding), number(right_padding), value
        )
        record(
            self.script, pipe, "data_copy_pad", dst, src, DataCopyExtParams(count, length, src_gap, dst_gap), padding,
            writes=[dst], reads=[src], span_bytes=span,
        )  # fmt: skip

    def set_atomic_add(self, mode: Any) -> None:
        """Make later moves to GM add. `mode` is a type's name, or 1 for float32, 2 for float16 and 0 for off."""
        if not isinstance(mode, str) and mode not in _ATOMIC_MODES:
            raise refuse(f"set_atomic_add takes a type's name, 0, 1 or 2, not {mode!r}")
        name = _ATOMIC_MODES.get(mode, mode)
        call = ("set_atomic_add", data_type(name)) if name else ("set_atomic_none",)
        self.script.add(lambda lowering: lowering.builder.call(*call))
