"""Addresses and tensors: views of global memory and of a core's buffers."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.dtypes import DataType, int64
from npusim.isa.enums import CacheMode, CacheRwMode, DataFormat, Hardware, TPosition
from npusim.isa.op import BLOCK_BYTES, Memory, Tensor, round_up
from npusim.staging.records import Record

_UNDECLARED = 2**62


class GlobalAddress(Record):
    """An array that the kernel was given. Adding n moves on n elements."""

    def __init__(self, array: int, address: int, dtype: DataType) -> None:
        self.array, self.address, self.dtype = array, address, dtype

    def __add__(self, elements: int) -> "GlobalAddress":
        return GlobalAddress(self.array, current().advance(self.address, elements, self.dtype), self.dtype)

    __radd__ = __add__

    def __sub__(self, elements: int) -> "GlobalAddress":
        return self + -elements


class ShapeInfo(Record):
    """A shape that a tensor carries for the kernel's own use. No instruction reads it."""

    def __init__(
        self,
        shape: Sequence[int] = (),
        original_shape: Sequence[int] | None = None,
        data_format: DataFormat = DataFormat.ND,
    ) -> None:
        self.dims, self.data_format = tuple(shape), data_format
        self.original_dims = self.dims if original_shape is None else tuple(original_shape)

    def shape(self, dim: int) -> int:
        return self.dims[dim]

    def original_shape(self, dim: int) -> int:
        return self.original_dims[dim]


def get_shape_size(shape_info: ShapeInfo) -> int:
    return math.prod(shape_info.dims)


class BaseTensor(Record):
    dtype: DataType
    address: int
    size: int
    shape_info = ShapeInfo()

    if not TYPE_CHECKING:  # or any attribute would pass

        def __getattr__(self, name: str) -> object:
            if name in ("address", "dtype", "array", "base", "position", "declared_end"):
                is_global = isinstance(self, GlobalTensor)
                remedy = "call set_global_buffer first" if is_global else "get it from a queue or a TBuf"
                raise Fault("unsupported", f"this {type(self).__name__} has no memory yet; {remedy}")
            raise AttributeError(name)

    def __getitem__(self, index: slice) -> Self:
        """tensor[offset:] is a view that starts `offset` elements on."""
        if not isinstance(index, slice) or index.stop is not None or index.step is not None:
            raise Fault("unsupported", "a tensor takes only [offset:]; read one element with get_value")
        return self._from(0 if index.start is None else index.start)

    def _from(self, offset: int) -> Self:
        return self._with(address=self._address_of(offset), size=self.size - offset)

    def _address_of(self, index: int) -> int:
        return current().advance(self.address, index, self.dtype)

    def operand(self) -> Tensor:
        raise NotImplementedError

    def get_size(self) -> int:
        return self.size

    def get_shape_info(self) -> ShapeInfo:
        return self.shape_info

    def set_shape_info(self, shape_info: ShapeInfo) -> None:
        self.shape_info = shape_info

    def _element(self, index: int | None, offset: int | None) -> Tensor:
        """pyasc calls the place `index` in a local tensor, and `offset` in a global one."""
        place = offset if index is None else index
        if place is None:
            raise Fault("unsupported", "get_value and set_value take the index of an element")
        return self.operand()._replace(address=self._address_of(place))

    def get_value(self, index: int | None = None, *, offset: int | None = None) -> Value:
        return current().call("get_value", self._element(index, offset))[0]

    __call__ = get_value

    def set_value(self, index: int | None = None, value: float | None = None, *, offset: int | None = None) -> None:
        current().call("set_value", self._element(index, offset), value)

    def reinterpret_cast(self, dtype: DataType) -> Self:
        return self._with(dtype=dtype, size=current().cast(self.size, int64) * self.dtype.bits // dtype.bits)


class GlobalTensor(BaseTensor):
    def __init__(self) -> None:
        self.bypass_l2 = "none"

    def set_global_buffer(self, buffer: GlobalAddress, buffer_size: int | None = None) -> None:
        if not isinstance(buffer, GlobalAddress):
            raise Fault("unsupported", "set_global_buffer takes an array argument of the kernel, plus any offset")
        self.array, self.address, self.dtype = buffer.array, buffer.address, buffer.dtype
        self.size = 0 if buffer_size is None else buffer_size
        self.declared_end = _UNDECLARED if buffer_size is None else self._address_of(buffer_size)

    def set_l2_cache_hint(
        self, mode: CacheMode = CacheMode.CACHE_MODE_NORMAL, rw_mode: CacheRwMode = CacheRwMode.RW
    ) -> None:
        if "l2_bypass" not in current().chip.features:
            raise Fault("unsupported", f"the {current().chip.name} has no L2 cache hint")
        self.bypass_l2 = rw_mode.name if mode is CacheMode.CACHE_MODE_DISABLE else "none"

    def get_phy_addr(self, offset: int = 0) -> GlobalAddress:
        return GlobalAddress(self.array, self._address_of(offset), self.dtype)

    def operand(self) -> Tensor:
        declared_end = self.declared_end
        bypass = self.bypass_l2 in ("READ", "RW"), self.bypass_l2 in ("WRITE", "RW")
        return Tensor(
            Memory.GM,
            self.dtype,
            self.address,
            self.array,
            self.array + 1,
            bypass,
            None if declared_end is _UNDECLARED else declared_end,
        )


class LocalTensor(BaseTensor):
    """`addr` counts bytes, and `tile_size` elements. Without a size, the tensor reaches to the buffer's end."""

    def __init__(
        self,
        dtype: DataType | None = None,
        pos: TPosition | None = None,
        addr: int | None = None,
        tile_size: int | None = None,
    ) -> None:
        if dtype is not None:
            self.dtype = dtype
        if pos is None and addr is None:
            return
        position, address = pos if pos is not None else TPosition.VECIN, 0 if addr is None else addr
        if not isinstance(position, TPosition):
            raise Fault("unsupported", "LocalTensor takes (dtype, position, byte address, elements)")
        if tile_size is None:
            self._place(position, address, current().chip.buffer_bytes(current().memory_at(position)))
        else:
            self._place(position, address, address + round_up(self.dtype.bytes(tile_size), BLOCK_BYTES))
            self.size = tile_size

    @classmethod
    def over(cls, dtype: DataType, position: TPosition, base: int, end: int) -> "LocalTensor":
        tensor = cls(dtype)
        tensor._place(position, base, end)
        return tensor

    def _place(self, position: TPosition, base: int, end: int) -> None:
        if not isinstance(position, Value):
            current().memory_at(position)
        self.position = position
        self.address, self.base, self.end = base, base, end
        self.size = (end - base) * 8 // self.dtype.bits

    def operand(self) -> Tensor:
        # The decoder finds the memory of a position that is known only at run time.
        position = self.position
        memory = cast(Memory, position) if isinstance(position, Value) else current().memory_at(position)
        return Tensor(memory, self.dtype, self.address, self.base, self.end)

    def set_size(self, size: int = 0) -> None:
        self.size = size

    def set_buffer_len(self, data_len: int) -> None:
        self.size = data_len * 8 // self.dtype.bits

    def set_addr_with_offset(self, src: "LocalTensor", offset: int) -> None:
        self._place(src.position, src.base, src.end)
        self.address = src._address_of(offset)
        self.size = (self.end - self.address) * 8 // self.dtype.bits

    def get_length(self) -> int:
        return self.dtype.bytes(self.size)

    def get_position(self) -> TPosition:
        return self.position

    def get_phy_addr(self, offset: int = 0) -> int:
        return self._address_of(offset)


def LocalTensorAuto(dtype: DataType, shape: int | Sequence[int]) -> LocalTensor:
    """A tensor in UB whose place and flags are left to the compiler. These are laid out from the top down."""
    builder = current()
    elements = math.prod(map(int, shape)) if isinstance(shape, Sequence) else int(shape)
    size, top = round_up(dtype.bytes(elements), BLOCK_BYTES), builder.chip.buffer_bytes(Memory.UB)
    end = builder.free_ub_end
    if size > end:
        raise Fault("capacity", f"UB overflows: {top - end + size} bytes needed, {top} available")
    builder.program.automatic_ub_bytes += size
    return LocalTensor(dtype, TPosition.VECCALC, end - size, elements)


class LocalMemAllocator(Record):
    """Hands out consecutive tensors of one memory."""

    def __init__(self, hard: Hardware = Hardware.UB) -> None:
        self.top = 0

    def get_cur_addr(self) -> int:
        return self.top

    def alloc(self, pos: TPosition, data_type: DataType, tile_size: int) -> LocalTensor:
        tensor = LocalTensor(data_type, pos, self.top, tile_size)
        self.top = tensor.end
        return tensor
