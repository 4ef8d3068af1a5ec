"""The calls that survive inlining: the API's, over the bridge that npusim/bridge.h describes, and a few others."""

from collections.abc import Callable, Mapping
from typing import cast

from npusim.cpp.api import bindings
from npusim.cpp.llvm import guards
from npusim.cpp.llvm.code import Instruction, Operand
from npusim.cpp.llvm.indirect_calls import NO_FUNCTION
from npusim.cpp.llvm.tokens import source_name
from npusim.cpp.llvm.types import Type
from npusim.cpp.translate import intrinsics
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.memory import AddressSpace, Windows
from npusim.cpp.translate.pointers import WORKSPACE
from npusim.cpp.translate.values import Values
from npusim.errors import Fault
from npusim.ir.program import Opcode
from npusim.ir.values import Value, dtype_of
from npusim.isa.dtypes import int64

Bindings = Mapping[str, Callable[..., object]]
_STOPS = ("@llvm.trap", "@llvm.debugtrap", "@abort", "@exit", "@_Exit", "@__cxa_allocate_exception")


class Calls:
    """`own` has the bindings that keep a state while one kernel is staged."""

    def __init__(
        self, analysis: Analysis, values: Values, space: AddressSpace, windows: Windows, own: Bindings
    ) -> None:
        self._function, self._values, self._space, self._own = analysis.function, values, space, own
        self._own_workspace = windows.start(WORKSPACE)
        self._given_workspace = values.builder.variable(int64) if analysis.pointers.sets_workspace else None

    def translate(self, call: Instruction) -> None:
        name = self._function.bridge_name(call)
        result = self._over_bridge(name, call) if name else self._plain(call)
        if name == "get_value" and (known := self._known_value(call)) is not None:
            result = known
        results = cast(tuple[int, ...], result if isinstance(result, tuple | list) else (result,))
        for own, (_, type_), value in zip(call.results, call.type.scalars(), results):
            self._values.set(own, self._as(value, type_))

    def _known_value(self, call: Instruction) -> int | None:
        """The operands are those of NPUSIM_GLOBAL or NPUSIM_LOCAL."""
        _, (_, dtype), (kind, address), *_ = self._function.bridge_operands(call)
        is_whole_bytes = dtype and self._text(dtype) != "int4" and call.type.bits >= 8
        return self._space.known_value(address, call.type) if kind == "g" and address and is_whole_bytes else None

    def _as(self, number: int, type_: Type) -> int:
        if type_.kind == "float":
            return self._values.convert(number, self._values.dtype_of(type_))
        if type_.bits == 1:
            return self._values.free(Opcode.NE, dtype_of(number), number, 0)
        return self._values.fitted(number, type_)

    def _over_bridge(self, name: str, call: Instruction) -> object:
        if name == "local_pointer":
            return self._values.canonical(call.operands[-1])
        if name == "get_sys_workspace":
            return self._given_workspace.load() if self._given_workspace else self._own_workspace
        if name == "set_sys_workspace" and self._given_workspace:
            self._given_workspace.store(self._values.canonical(call.operands[-1]))
            return None
        if name == "system_workspace_bytes" and not self._given_workspace:  # then all of a workspace is the user's
            return 0
        groups: list[list[object]] = [[name]]
        for kind, operand in self._function.bridge_operands(call):
            if operand is None:
                made = self._apply(*groups.pop())
                groups[-1].append(made)
            elif kind == "(":
                groups.append([self._text(operand)])
            else:
                groups[-1].append(self._operand(kind, operand))
        return self._apply(*groups.pop())

    def _apply(self, name: object, *operands: object) -> object:
        return (self._own.get(str(name)) or bindings.find(str(name)))(*operands)

    def _operand(self, kind: str, operand: Operand) -> object:
        if kind == "t":
            return self._text(operand)
        if kind == "g":
            return self._space.global_address(operand)
        is_unsigned = kind == "u" and operand.type.kind == "integer"
        value = self._values.unsigned(operand)[0] if is_unsigned else self._values.canonical(operand)
        if not isinstance(value, Value):
            return bool(value) if kind == "b" else value
        return self._values.unwidened(value) if operand.type.bits == 64 and kind in "li" else value

    def _text(self, operand: Operand) -> str:
        if operand.value not in self._function.texts:
            raise Fault(
                "unsupported", "text in a kernel must be one string literal; choose between two with if and else"
            )
        return self._function.texts[str(operand.value)]

    def _only_index(self, index: int) -> None:
        builder, message = self._values.builder, "this array has one element, but the index is not 0"
        if isinstance(index, Value) or index:
            with builder.branch(index):
                builder.call("fail", message, "out_of_bounds")

    def _narrowed(self, value: int, bits: int) -> int:
        """The tracer warns if the cast loses bits, and a size or an address depends on it."""
        builder = self._values.builder
        wide = value if isinstance(value, Value) else builder.variable(int64, value).load()
        narrow = self._values.charged(Opcode.CAST, self._values.integer_dtype(bits, is_signed=False), wide)
        builder.program.either_sign.add(cast(Value, narrow).register)
        return narrow

    def _plain(self, call: Instruction) -> object:
        if call.detail == guards.CHECKED_INDEX:
            return self._values.free(Opcode.CHECK_INDEX, int64, *map(self._values.canonical, call.operands))
        if call.detail == guards.ONLY_INDEX:
            self._only_index(self._values.canonical(call.operands[0]))
            return None
        if call.detail == guards.NARROWED:
            return self._narrowed(self._values.canonical(call.operands[0]), int(call.operands[1].value))
        if call.detail == guards.UNDEFINED:
            raise Fault("out_of_bounds", guards.UNDEFINED_CAUSES[int(call.operands[0].value)])
        if intrinsic := intrinsics.find(call.detail):
            return intrinsic(self._values, call)
        if call.detail == "@printf":
            is_text = self._function.texts.__contains__
            kinds = ["t", *("t" if is_text(operand.value) else "i" for operand in call.operands[1:])]
            self._apply("printf", *map(self._operand, kinds, call.operands))
            return 0
        if call.detail == "@__assert_fail":
            raise Fault("unsupported", f"the kernel's assertion fails: {self._text(call.operands[0])}")
        if call.detail == NO_FUNCTION:
            raise Fault("out_of_bounds", "this calls through a pointer that is null, or points to no such function")
        if call.detail in _STOPS:
            raise Fault("unsupported", "the kernel stops itself, by a trap, an abort, an exit or a throw")
        raise Fault("unsupported", f"the kernel calls {source_name(call.detail)}, which has no code for the AI core")
