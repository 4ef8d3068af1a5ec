"""Makes the operands of instructions from the scalars that come over the bridge."""

import copy
from enum import IntEnum
from typing import cast

from npusim import asc
from npusim.asc.tensors import BaseTensor
from npusim.cpp.api import declarations
from npusim.cpp.api.declarations import ENUM_SPELLINGS, Declaration
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.dtypes import DataType
from npusim.isa.enums import CacheMode, CacheRwMode, HardEvent, PipeID, TPosition
from npusim.isa.op import Tensor
from npusim.isa.operands import OperandType, Structure
from npusim.isa.positions import stage_event

_NO_END = 2**62


def unsupported(what: str) -> Fault:
    return Fault("unsupported", f"{what} is part of Ascend C, but npusim does not simulate it")


def element_type(name: str) -> DataType:
    if not name:
        raise Fault("unsupported", "the elements of a tensor must be integers, int4b_t, half, bfloat16_t or floats")
    return DataType(name)


def member(enum: type[IntEnum], number: int) -> int:
    """Return the member that has this number in C++, or a run-time value that stands for one."""
    spelling = ENUM_SPELLINGS[enum]
    members = declarations.simulated_members(spelling)
    if isinstance(number, Value):
        chosen = copy.copy(_renumbered(number, members))
        chosen.enum = enum
        return chosen
    if number in members:
        return members[number]
    name = declarations.enum_name(spelling)
    for known, own in declarations.enum_members(spelling).items():
        if own == number:
            raise unsupported(f"{name}::{known}")
    raise Fault("unsupported", f"{number} is not a {name}")


def _renumbered(number: Value, members: dict[int, IntEnum]) -> Value:
    """Return the value in Python, or one that no member has."""
    if all(own == known for own, known in members.items() if known.name != "MAX"):
        return number
    builder, chosen = current(), -1
    for own, known in members.items():
        chosen = builder.choose(builder.binary("eq", number, own, "free"), known.value, chosen, "free")
    return cast(Value, chosen)


def converted(value: object, expected: OperandType) -> object:
    """C++ passes a member of an enumeration as its number, and an element type as its name."""
    first = expected.classes[0]
    if first is DataType and isinstance(value, str):
        return element_type(value)
    if first in ENUM_SPELLINGS and not isinstance(value, IntEnum | None):
        return member(first, cast(int, value))
    return value


def local_tensor(dtype: str, position: int, address: int, base: int, end: int) -> asc.LocalTensor:
    tensor = asc.LocalTensor(element_type(dtype))
    if not isinstance(position, Value) and position == TPosition.GM:
        return tensor  # it complains when it is used
    position = member(TPosition, position)
    if isinstance(position, TPosition) and not isinstance(end, Value) and end == 0:
        end = current().chip.buffer_bytes(current().memory_at(position))
    vars(tensor).update(position=position, address=address, base=base, end=end, size=0)
    return tensor


class _HintedAtRunTime(asc.GlobalTensor):
    bypasses: tuple[bool, bool]  # for reads, for writes

    def operand(self) -> Tensor:
        return super().operand()._replace(bypass_l2=self.bypasses)


def global_tensor(
    dtype: str, start: asc.GlobalAddress, has_end: bool, end: asc.GlobalAddress, bypass_l2: int
) -> asc.GlobalTensor:
    """`bypass_l2` is a CacheRwMode, or 0."""
    builder, tensor = current(), asc.GlobalTensor()
    takes_hints = "l2_bypass" in builder.chip.features  # on other chips, Huawei's library drops them
    if takes_hints and isinstance(bypass_l2, Value):
        tensor = _HintedAtRunTime()
        read, write = (builder.binary("and", bypass_l2, mode, "free") for mode in (CacheRwMode.READ, CacheRwMode.WRITE))
        tensor.bypasses = cast(bool, read), cast(bool, write)
    elif takes_hints and bypass_l2:
        tensor.set_l2_cache_hint(CacheMode.CACHE_MODE_DISABLE, CacheRwMode(bypass_l2))
    tensor.set_global_buffer(asc.GlobalAddress(start.array, start.address, element_type(dtype)))
    if isinstance(has_end, Value) or has_end:
        tensor.declared_end = builder.choose(has_end, end.address, _NO_END, "free")
    return tensor


def mask(is_bits: bool, low: int, high: int) -> int | tuple[int, int]:
    return (low, high) if is_bits else low


def shape_info(dims: int, *sizes: int) -> asc.ShapeInfo:
    return asc.ShapeInfo(sizes if isinstance(dims, Value) else sizes[:dims])


def with_shape(tensor: BaseTensor, shape: asc.ShapeInfo) -> BaseTensor:
    tensor.set_shape_info(shape)
    return tensor


def with_size(tensor: asc.LocalTensor, size: int) -> asc.LocalTensor:
    tensor.set_size(size)
    return tensor


def stage(source: int, target: int) -> HardEvent | None:
    """Return the event of an EnQue or a DeQue that names its positions."""
    return stage_event(TPosition(member(TPosition, source)), TPosition(member(TPosition, target)))


def pipes(source: int, target: int) -> HardEvent:
    """Return the event of a raw set_flag or wait_flag."""
    if isinstance(source, Value) or isinstance(target, Value):
        raise Fault("unsupported", "the pipes of a flag must be constants")
    name = "_".join(PipeID(member(PipeID, pipe)).name.removeprefix("PIPE_") for pipe in (source, target))
    if name not in HardEvent.__members__:
        raise Fault("unsupported", f"there is no event {name}")
    return HardEvent[name]


def structure(name: str, *values: object) -> Structure:
    """Make a parameter structure from all the fields that it has in C++."""
    simulated: dict[str, object] = {}
    for field, value in zip(declarations.fields(name), values, strict=True):
        if field.operand is None:
            _need_default(name, field, cast(int, value))
        elif (
            isinstance(value, asc.LocalTensor) and "position" not in vars(value) and type(None) in field.operand.classes
        ):
            simulated[field.name] = None
        else:
            simulated[field.name] = converted(value, field.operand)
    return declarations.structures()[name](**simulated)


def _need_default(struct: str, field: Declaration, value: int) -> None:
    builder, default = current(), int(field.default) if field.default.isdigit() else int(field.default == "true")
    if isinstance(value, Value) or value != default:
        fault = unsupported(f"a {declarations.field_name(struct, field.name)} other than {default} in {struct}")
        if not isinstance(value, Value):
            raise fault
        with builder.branch(builder.binary("ne", value, default, "free")):
            builder.call("fail", str(fault))
