"""Addresses and tensors: views of global memory and of a core's buffers."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, Self, cast

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value
from npusim.isa.dtypes import DataType, int64, uint64
from npusim.isa.enums import CacheMode, CacheRwMode, DataFormat, Hardware, TPosition
from npusim.isa.op import BLOCK_BYTES, Memory, Tensor, round_up
from npusim.isa.operands import is_number
from npusim.staging import refusals
from npusim.staging.kernel import staging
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


def _not_a_number(*_: object) -> NoReturn:
    raise refusals.tensor_as_number()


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

        def __bool__(self) -> bool:
            return True

        def __eq__(self, other: object) -> bool:
            return _not_a_number() if is_number(other) else self is other

        __hash__ = object.__hash__
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _not_a_number
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __neg__ = __abs__ = __and__ = __or__ = _not_a_number
        __lt__ = __le__ = __gt__ = __ge__ = __rmatmul__ = __index__ = __iter__ = __len__ = __setitem__ = _not_a_number

    def __getitem__(self, index: int | slice) -> Self:
        """tensor[offset:] and tensor[offset] are views that start `offset` elements on."""
        if isinstance(index, slice) and index.stop is None and index.step is None:
            return self._from(0 if index.start is None else index.start)
        if isinstance(index, slice) or not is_number(index):
            raise Fault(
                "unsupported",
                "a view of a tensor has no end, step or second index; write tensor[offset:], "
                "and give the count and the strides to the call that uses it",
            )
        view = self._from(index)
        staging().indexed_views[id(view)] = view
        return view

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

    def set_user_tag(self, tag: int = 0) -> None:
        """The tag belongs to the buffer, so it is there for every view, and after a deque."""
        self._user_tags()[self.base // BLOCK_BYTES] = tag

    def get_user_tag(self) -> int:
        return self._user_tags()[self.base // BLOCK_BYTES]

    def _user_tags(self) -> ScalarArray:
        if isinstance(self.position, Value):
            raise Fault("unsupported", "a user tag needs a tensor whose position is a constant")
        return staging().user_tags(current().memory_at(self.position))

    def get_length(self) -> int:
        return self.dtype.bytes(self.size)

    def get_position(self) -> TPosition:
        return self.position

    def get_phy_addr(self, offset: int = 0) -> int:
        address = self._address_of(offset)
        staging().address_types.note_address(address, self.dtype)
        return address

    def set_value(self, index: int | None = None, value: float | None = None, *, offset: int | None = None) -> None:
        super().set_value(index, value, offset=offset)
        if self.dtype is uint64 and value is not None:
            staging().address_types.note_store(self.base, value)


def LocalTensorAuto(dtype: DataType, shape: int | Sequence[int]) -> LocalTensor:
    """A tensor in UB whose place and flags are left to the compiler. These are laid out from the top down."""
    builder = staging()
    elements = math.prod(shape) if isinstance(shape, Sequence) else shape
    elements = elements if isinstance(elements, Value) else int(elements)
    size, end = round_up(dtype.bytes(elements), BLOCK_BYTES), builder.free_ub_end
    if isinstance(size, Value) or isinstance(end, Value):
        builder.call("check_scratch", end, size)
    elif size > end:
        top = builder.chip.buffer_bytes(Memory.UB)
        raise Fault("capacity", f"UB overflows: {top - end + size} bytes needed, {top} available")
    if not isinstance(size, Value):
        builder.program.automatic_ub_bytes += size
    elif size.scope.depth <= builder.top.depth:
        builder.program.automatic_ub_bytes += BLOCK_BYTES
        builder.run_time_ub_bytes += builder.binary("max", size - BLOCK_BYTES, 0)
    else:
        remedy = "make the tensor before it, with the largest shape"
        raise Fault("unsupported", f"the shape of a LocalTensorAuto cannot be worked out in a loop or branch; {remedy}")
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
