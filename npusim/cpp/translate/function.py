"""Adds one function to the program that is being built."""

from npusim.cpp.llvm.code import Instruction
from npusim.cpp.llvm.optimiser import ARGUMENTS
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.calls import Bindings, Calls
from npusim.cpp.translate.control import Structurer
from npusim.cpp.translate.inputs import Inputs
from npusim.cpp.translate.memory import AddressSpace, Windows
from npusim.cpp.translate.pointers import IN_ARGUMENTS, Place
from npusim.cpp.translate.scalars import OPERATIONS, check_divisor
from npusim.cpp.translate.values import Values
from npusim.errors import Fault
from npusim.ir.builder import current


def translate(analysis: Analysis, inputs: Inputs, own_bindings: Bindings) -> None:
    _Translator(analysis, inputs, own_bindings).run()


class _Translator:
    def __init__(self, analysis: Analysis, inputs: Inputs, own_bindings: Bindings) -> None:
        self._analysis, self._windows = analysis, Windows()
        self._values = Values(current(), self._address_of)
        self._values.set(ARGUMENTS, self._windows.start(IN_ARGUMENTS))
        self._space = AddressSpace(analysis, self._values, inputs, self._windows)
        self._calls = Calls(analysis, self._values, self._space, self._windows, own_bindings)

    def run(self) -> None:
        Structurer(self._analysis.function, self._analysis.flow, self._values, self._add, self._enter_loop).run()

    def _address_of(self, variable: str) -> int:
        return self._windows.start(Place("stack", variable))

    def _enter_loop(self, header: str) -> None:
        blocks = map(self._analysis.function.blocks.__getitem__, self._analysis.flow.loops[header])
        self._space.stack.expect(i for block in blocks for i in block.body if i.opcode == "store")

    def _add(self, instruction: Instruction) -> None:
        """What cannot be simulated is an error only if a launch reaches it."""
        values, opcode = self._values, instruction.opcode
        values.move_to(instruction)
        with values.builder.failing_late():
            if opcode in OPERATIONS:
                values.set(instruction.result, OPERATIONS[opcode](values, instruction))
            elif opcode == "call":
                self._calls.translate(instruction)
            elif opcode == "load":
                values.set(instruction.result, self._space.load(instruction))
            elif opcode == "store":
                self._space.store(instruction)
            elif opcode == "check_divisor":
                check_divisor(values, instruction)
            elif opcode == "alloca":
                values.set(instruction.result, self._address_of(instruction.result))
            else:
                raise Fault("unsupported", f"npusim does not simulate {instruction.detail}")
