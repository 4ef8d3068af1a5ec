"""Addresses and tensors: views of global memory and of a core's buffers."""

import math
from typing import Any

from npusim.asc.enums import CacheMode, CacheRwMode, DataFormat, Hardware, TPosition
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import scalar
from npusim.isa.dtypes import DataType, int64
from npusim.isa.op import BLOCK_BYTES, Memory, Tensor, round_up
from npusim.staging.records import Record

_MEMORIES = {
    "VECIN": Memory.UB, "VECOUT": Memory.UB, "VECCALC": Memory.UB, "A1": Memory.L1, "B1": Memory.L1,
    "A2": Memory.L0A, "B2": Memory.L0B, "CO1": Memory.L0C,
}  # fmt: skip
_WITH_FIXPIPE = {"C1": Memory.L1, "C2": Memory.BIAS}
_WITHOUT_FIXPIPE = {"C1": Memory.UB, "C2": Memory.L0C, "CO2": Memory.UB}


def memory_of(position: TPosition) -> Memory:
    memories = _MEMORIES | (_WITH_FIXPIPE if "fixpipe" in current().chip.features else _WITHOUT_FIXPIPE)
    if position.name not in memories:
        raise Fault("unsupported", f"TPosition.{position.name} is not a local buffer on the {current().chip.name}")
    return memories[position.name]


class GlobalAddress(Record):
    """An array that the kernel was given. Adding n moves on n elements."""

    def __init__(self, array: Any, address: Any, dtype: DataType) -> None:
        self.array, self.address, self.dtype = array, address, dtype

    def __add__(self, elements: Any) -> "GlobalAddress":
        return GlobalAddress(self.array, current().advance(self.address, elements, self.dtype), self.dtype)

    __radd__ = __add__

    def __sub__(self, elements: Any) -> "GlobalAddress":
        return self + -elements


class ShapeInfo(Record):
    """A shape that a tensor carries for the kernel's own use. No instruction reads it."""

    def __init__(self, shape: Any = (), original_shape: Any = None, data_format: DataFormat = DataFormat.ND) -> None:
        self.dims, self.data_format = tuple(shape), data_format
        self.original_dims = self.dims if original_shape is None else tuple(original_shape)

    def shape(self, dim: int) -> Any:
        return self.dims[dim]

    def original_shape(self, dim: int) -> Any:
        return self.original_dims[dim]


def get_shape_size(shape_info: ShapeInfo) -> Any:
    return math.prod(shape_info.dims)


class BaseTensor(Record):
    dtype: DataType
    address: Any
    shape_info = ShapeInfo()

    def __getattr__(self, name: str) -> Any:
        if name in ("address", "dtype", "array", "base", "memory"):
            remedy = (
                "call set_global_buffer first" if isinstance(self, GlobalTensor) else "get it from a queue or a TBuf"
            )
            raise Fault("unsupported", f"this {type(self).__name__} has no memory yet; {remedy}")
        raise AttributeError(name)

    def __getitem__(self, index: Any) -> Any:
        """tensor[offset:] is a view that starts `offset` elements on."""
        if not isinstance(index, slice) or index.stop is not None or index.step is not None:
            raise Fault("unsupported", "a tensor takes only [offset:]; read one element with get_value")
        return self._from(0 if index.start is None else index.start)

    def _from(self, offset: Any) -> Any:
        return self._with(address=self._address_of(offset), size=self.size - offset)

    def _address_of(self, index: Any) -> Any:
        return current().advance(self.address, index, self.dtype)

    def operand(self) -> Tensor:
        raise NotImplementedError

    def get_size(self) -> Any:
        return self.size

    def get_shape_info(self) -> ShapeInfo:
        return self.shape_info

    def set_shape_info(self, shape_info: ShapeInfo) -> None:
        self.shape_info = shape_info

    def get_value(self, index: Any = None, *, offset: Any = None) -> Any:
        """pyasc calls the place `index` in a local tensor, and `offset` in a global one."""
        whole, index = self.operand()._replace(address=0), offset if index is None else index
        return current().call(scalar.get_value, whole, address=self._address_of(index), read_back=self.dtype)[0]

    __call__ = get_value

    def set_value(self, index: Any = None, value: Any = None, *, offset: Any = None) -> None:
        whole, index = self.operand()._replace(address=0), offset if index is None else index
        current().call(scalar.set_value, whole, address=self._address_of(index), data=[value])

    def reinterpret_cast(self, dtype: DataType) -> Any:
        return self._with(dtype=dtype, size=current().cast(self.size, int64) * self.dtype.bits // dtype.bits)


class GlobalTensor(BaseTensor):
    def __init__(self) -> None:
        self.bypass_l2 = "none"

    def set_global_buffer(self, buffer: GlobalAddress, buffer_size: Any = None) -> None:
        if not isinstance(buffer, GlobalAddress):
            raise Fault("unsupported", "set_global_buffer takes an array argument of the kernel, plus any offset")
        self.array, self.address, self.dtype = buffer.array, buffer.address, buffer.dtype
        self.size = 0 if buffer_size is None else buffer_size

    def set_l2_cache_hint(
        self, mode: CacheMode = CacheMode.CACHE_MODE_NORMAL, rw_mode: CacheRwMode = CacheRwMode.RW
    ) -> None:
        if "l2_bypass" not in current().chip.features:
            raise Fault("unsupported", f"the {current().chip.name} has no L2 cache hint")
        self.bypass_l2 = rw_mode.name if mode is CacheMode.CACHE_MODE_DISABLE else "none"

    def get_phy_addr(self, offset: Any = 0) -> GlobalAddress:
        return GlobalAddress(self.array, self._address_of(offset), self.dtype)

    def operand(self) -> Tensor:
        bypass = self.bypass_l2 in ("READ", "RW"), self.bypass_l2 in ("WRITE", "RW")
        return Tensor(Memory.GM, self.dtype, 0, self.array, self.array + 1, bypass)


class LocalTensor(BaseTensor):
    """`addr` counts bytes, and `tile_size` elements. Without a size, the tensor reaches to the buffer's end."""

    def __init__(
        self, dtype: DataType | None = None, pos: TPosition | None = None, addr: Any = None, tile_size: Any = None
    ) -> None:
        if dtype is not None:
            self.dtype = dtype
        if pos is None and addr is None:
            return
        position, address = pos if pos is not None else TPosition.VECIN, 0 if addr is None else addr
        if not isinstance(position, TPosition):
            raise Fault("unsupported", "LocalTensor takes (dtype, position, byte address, elements)")
        if tile_size is None:
            self._place(position, address, current().chip.buffer_bytes(memory_of(position)))
        else:
            self._place(position, address, address + round_up(self.dtype.bytes(tile_size), BLOCK_BYTES))
            self.size = tile_size

    @classmethod
    def over(cls, dtype: DataType, position: TPosition, base: Any, end: Any) -> "LocalTensor":
        tensor = cls(dtype)
        tensor._place(position, base, end)
        return tensor

    def _place(self, position: TPosition, base: Any, end: Any) -> None:
        self.position, self.memory = position, memory_of(position)
        self.address, self.base, self.end = base, base, end
        self.size = (end - base) * 8 // self.dtype.bits

    def operand(self) -> Tensor:
        return Tensor(self.memory, self.dtype, self.address, self.base, self.end)

    def set_size(self, size: Any = 0) -> None:
        self.size = size

    def set_buffer_len(self, data_len: Any) -> None:
        self.size = data_len * 8 // self.dtype.bits

    def set_addr_with_offset(self, src: "LocalTensor", offset: Any) -> None:
        self._place(src.position, src.base, src.end)
        self.address = src._address_of(offset)
        self.size = (self.end - self.address) * 8 // self.dtype.bits

    def get_length(self) -> Any:
        return self.dtype.bytes(self.size)

    def get_position(self) -> TPosition:
        return self.position

    def get_phy_addr(self, offset: Any = 0) -> Any:
        return self._address_of(offset)


def LocalTensorAuto(dtype: DataType, shape: Any) -> LocalTensor:
    """A tensor in UB whose place and flags are left to the compiler. These are laid out from the top down."""
    builder = current()
    elements = math.prod(map(int, shape)) if isinstance(shape, tuple | list) else int(shape)
    size, top = round_up(dtype.bytes(elements), BLOCK_BYTES), builder.chip.buffer_bytes(Memory.UB)
    end = builder.notes.get("automatic_top", top)
    if size > end:
        raise Fault("capacity", f"UB overflows: {top - end + size} bytes needed, {top} available")
    builder.notes["automatic_top"] = end - size
    return LocalTensor(dtype, TPosition.VECCALC, end - size, elements)


class LocalMemAllocator(Record):
    """Hands out consecutive tensors of one memory."""

    def __init__(self, hard: Hardware = Hardware.UB) -> None:
        self.top = 0

    def get_cur_addr(self) -> Any:
        return self.top

    def alloc(self, pos: TPosition, data_type: DataType, tile_size: Any) -> LocalTensor:
        tensor = LocalTensor(data_type, pos, self.top, tile_size)
        self.top = tensor.end
        return tensor


def operand(tensor: Any) -> Tensor:
    if not isinstance(tensor, BaseTensor):
        advice = "; wrap it with GlobalTensor and set_global_buffer" if isinstance(tensor, GlobalAddress) else ""
        raise Fault("unsupported", f"expected a tensor, but got {type(tensor).__name__}{advice}")
    return tensor.operand()


def global_address(*tensors: Any) -> Any:
    """Return the address of the tensor that lies in global memory, if one does."""
    return next((tensor.address for tensor in tensors if isinstance(tensor, GlobalTensor)), None)
