"""The one way to make a program. Front ends call it as they walk the user's source.

A number here is a constant or a `Value`. What depends on constants alone is worked out at once.
"""

import builtins
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

import numpy as np

from npusim.errors import Fault, InputError, Line
from npusim.hardware import Chip
from npusim.ir import arithmetic
from npusim.ir.calls import OperandCollector
from npusim.ir.matmul_server import derive_cube_program
from npusim.ir.program import (
    COMPARISONS,
    DIVISIONS,
    INTEGER_ONLY,
    Call,
    Compute,
    Cost,
    If,
    Leave,
    Load,
    Loop,
    OnCube,
    Opcode,
    Placement,
    Program,
    Region,
    Statement,
    Store,
)
from npusim.ir.values import (
    ScalarArray,
    Scope,
    Value,
    Variable,
    common_dtype,
    dtype_of,
    is_negative_constant,
    merged_dtype,
)
from npusim.isa.dtypes import DataType, int32, int64
from npusim.isa.enums import TPosition
from npusim.isa.ledger import Ordering
from npusim.isa.op import Memory, Tensor
from npusim.isa.positions import memory_of
from npusim.isa.table import resolve

MAX_CALLS = 2**17  # in the program's text, where unrolled loops are written out
MAX_ARRAY_SCALARS = 2**16

_CURRENT: ContextVar["Builder | None"] = ContextVar("builder", default=None)
_NEUTRAL = {Opcode.ADD: 0, Opcode.SUB: 0, Opcode.MUL: 1, Opcode.DIV: 1}


def building() -> "Builder | None":
    return _CURRENT.get()


def current() -> "Builder":
    builder = _CURRENT.get()
    if builder is None:
        raise InputError(
            "this call works only inside a kernel: mark the function @asc.jit and launch it as kernel[cores](...)"
        )
    return builder


class Builder:
    """Like a compiler, it computes each expression once, and outside the loops that do not change it.

    `cube_only` says that the kernel runs on cube cores alone, which then do their Matmul calls themselves.
    """

    def __init__(self, name: str, chip: Chip, line: Line, cube_only: bool = False) -> None:
        self.program, self.chip, self.line, self.cube_only = Program(name), chip, line, cube_only
        self.scope = self._root = Scope(statements=self.program.body)
        self.place = {name: self._value(int32, self._root) for name in Placement._fields}
        self.workspace: tuple[int, int] | None = None  # the array and the address that set_sys_workspace was given
        self.left: set[int] = set()  # the labels that a Leave names
        self.open_loops = -1  # around the code at hand, apart from the loop over blocks
        self._calls = self._queues = 0
        self._constants: dict[tuple[type, str], int] = {}
        self._safe_divisors: set[int] = set()
        self._variable_depths: dict[int, int] = {}  # of the scope that declares each
        self._positioned: set[Memory] = set()  # the memories in which tensors have been placed
        self._run_time_memory = self._asks_cube = False

    @contextmanager
    def kernel(self) -> Iterator[None]:
        """Build the code of one block. Each core runs its blocks one after another."""
        token = _CURRENT.set(self)
        line, first, step = self.line, self.place["first_block"], self.place["block_step"]
        try:
            with self.range(first, self.place["block_stop"], step) as self.block_index:
                with self.branch(self.block_index >= step):
                    self.call("block_dispatch")
                self.top = self.scope
                yield
                self.line = line
                self.call("block_end")
        finally:
            _CURRENT.reset(token)

    def finish(self) -> Program:
        program = self.program
        program.block_index = self.block_index.register
        if self._run_time_memory:
            program.memories |= self._positioned
        if self._asks_cube:
            derive_cube_program(program, self.chip.cores.vector_cores_per_ai_core)
        return program

    def location(self) -> Line:
        """Return the line to which an instruction belongs now."""
        return self.line

    def in_library(self) -> bool:
        """Return whether the high-level API or the operator library is adding the instruction."""
        return False

    # What the launch provides, and what the kernel lays out

    def parameter(self, dtype: DataType) -> Value:
        value = self._value(dtype, self._root)
        self.program.parameters.append(value.register)
        self.program.argument_bytes += dtype.bytes(1)
        return value

    def array(self) -> int:
        """Return the number of the launch's next array."""
        self.program.global_arrays += 1
        self.program.argument_bytes += int64.bytes(1)
        return self.program.global_arrays - 1

    def queue(self) -> int:
        """Return a new number for a queue, a TBuf or a TBufPool."""
        self._queues += 1
        return self._queues

    def memory_at(self, position: TPosition) -> Memory:
        """Return the memory of a position at which the kernel places a tensor or a queue."""
        memory = memory_of(self.chip, position)
        self._positioned.add(memory)
        return memory

    @property
    def free_ub_end(self) -> int:
        """The end of the part of UB that automatic tensors have left."""
        return self.chip.buffer_bytes(Memory.UB) - self.program.automatic_ub_bytes

    # Scalars

    def binary(self, opcode: str, a: float, b: float, cost: Cost | None = None) -> int:
        opcode, dtype = opcode if type(opcode) is Opcode else Opcode(opcode), common_dtype(a, b)
        if dtype.is_float() and opcode in INTEGER_ONLY:
            raise Fault("unsupported", f"'{opcode}' needs integers, but got a float")
        if not isinstance(a, Value) and opcode in (Opcode.ADD, Opcode.MUL):
            a, b = b, a
        if not isinstance(b, Value) and b == _NEUTRAL.get(opcode):
            return self.cast(a, dtype)
        cost = cost or ("float" if dtype.is_float() else "integer")
        return self.compute(opcode, dtype, (self.cast(a, dtype), self.cast(b, dtype)), cost)

    def cast(self, value: float, dtype: DataType) -> int:
        source = dtype_of(value)
        if source is dtype and isinstance(value, Value):
            return value
        if type(value) is int and source is int32 and dtype in (int32, int64):
            return value
        widens = not dtype.is_float() and not source.is_float() and dtype.bits >= source.bits
        return self.compute(Opcode.CAST, dtype, (value,), "free" if widens else "integer")

    def advance(self, address: int, elements: int, dtype: DataType) -> int:
        """Return a byte address moved on by a number of elements."""
        if dtype_of(elements).is_float():
            raise Fault("unsupported", "an offset must be an integer, but this one is a float; divide with //")
        if not isinstance(elements, Value) and elements == 0:
            return address
        return self.compute(Opcode.ADVANCE, dtype, (address, elements), "integer")

    def choose(self, condition: float, if_true: int, if_false: int, cost: Cost = "integer") -> int:
        if not isinstance(condition, Value):
            return if_true if condition else if_false
        if not isinstance(if_true, Value) and not isinstance(if_false, Value) and if_true == if_false:
            return if_true
        dtype = merged_dtype(if_true, if_false)
        operands = (condition, self.cast(if_true, dtype), self.cast(if_false, dtype))
        result, registers = self._value(dtype, self._outermost_scope(operands)), tuple(map(self._register, operands))
        result.negative_constant = is_negative_constant(if_true) or is_negative_constant(if_false)
        result.scope.statements.append(Compute(result.register, Opcode.SELECT, dtype, registers, cost, self.line))
        return result

    def compute(
        self, opcode: Opcode, dtype: DataType, operands: Sequence[float], cost: Cost, hoist: bool = True
    ) -> int:
        """Add a scalar operation on operands that already have the types that it needs."""
        if not any(isinstance(operand, Value) for operand in operands):
            with np.errstate(all="ignore"):
                return cast(int, arithmetic.meaning(opcode, dtype)(_plain(operands[0]), _plain(operands[-1])))
        registers = tuple(map(self._register, operands))
        scope = (
            self.scope if not hoist or self._can_fault(opcode, dtype, registers) else self._outermost_scope(operands)
        )
        key = opcode, dtype, registers, cost
        if key not in scope.computed:
            result_dtype = int32 if opcode in COMPARISONS else int64 if opcode is Opcode.ADVANCE else dtype
            result = scope.computed[key] = self._value(result_dtype, scope)
            scope.statements.append(Compute(result.register, opcode, dtype, registers, cost, self.line))
        return scope.computed[key]

    def _can_fault(self, opcode: Opcode, dtype: DataType, registers: tuple[int, ...]) -> bool:
        if opcode in DIVISIONS:
            return not dtype.is_float() and registers[1] not in self._safe_divisors
        return opcode is Opcode.CHECK_INDEX

    def _outermost_scope(self, operands: Sequence[float]) -> Scope:
        """Return the outermost scope in which all operands exist."""
        scope = self._root
        for operand in operands:
            if isinstance(operand, Value) and operand.scope.depth > scope.depth:
                scope = operand.scope
        return scope

    def _value(self, dtype: DataType, scope: Scope) -> Value:
        return Value(self, self.program.new_register(dtype), dtype, scope)

    def _register(self, value: object) -> int:
        if not isinstance(value, Value):
            key = (type(value), repr(value))
            if key not in self._constants:
                self._constants[key] = self.program.new_register(dtype_of(value), _plain(value))
                if value:
                    self._safe_divisors.add(self._constants[key])
            return self._constants[key]
        if value.builder is not self or not value.scope.open:
            raise Fault(
                "unsupported",
                "this uses a value from inside a run-time loop or branch that has ended; "
                "assign it to a name that is set before that loop or branch",
            )
        return value.register

    def bring_out(self, value: Value) -> Value:
        """Return a value of a block that has ended, for use here. Every path to here must have passed its making."""
        return Value(self, value.register, value.dtype, self.scope)

    # Variables

    def variable(self, dtype: DataType, initial: float = 0) -> Variable:
        variable = Variable(self, self.program.new_register(dtype), dtype)
        self._variable_depths[variable.register] = self.scope.depth
        variable.store(initial)
        return variable

    def load(self, variable: Variable) -> Value:
        value = self._value(variable.dtype, self.scope)
        self._add(Compute(value.register, Opcode.MOVE, variable.dtype, (variable.register,), "free", self.line))
        return value

    def store(self, variable: Variable, value: float) -> None:
        source = self._register(self.cast(value, variable.dtype))
        self._add(Compute(variable.register, Opcode.MOVE, variable.dtype, (source,), "free", self.line))

    def scalar_array(self, dtype: DataType, values: Sequence[float], read_only: bool = False) -> ScalarArray:
        """The constants of a `read_only` array are there from the start, as a table in the kernel's code is."""
        array = self._new_array(dtype, len(values), self.scope)
        for index, value in enumerate(values):
            if read_only and not isinstance(value, Value):
                self.program.initial_values[array.registers[index]] = self.cast(value, dtype)
            else:
                array[index] = value
        return array

    def preset_array(self, dtype: DataType, constants: Sequence[float]) -> ScalarArray:
        """Return an array that is set once on each core, before its first block, as a static variable is."""
        array = self._new_array(dtype, len(constants), self._root)
        self.program.initial_values[array.registers.start :] = map(_plain, constants)
        return array

    def parameter_array(self, dtype: DataType, length: int) -> ScalarArray:
        array = self._new_array(dtype, length, self._root)
        self.program.parameters += array.registers
        self.program.argument_bytes += dtype.bytes(length)
        return array

    def _new_array(self, dtype: DataType, length: int, scope: Scope) -> ScalarArray:
        check_array_length(length)
        registers = [self.program.new_register(dtype) for _ in builtins.range(length)]
        array = ScalarArray(self, builtins.range(registers[0], registers[-1] + 1), dtype)
        self.program.scalar_arrays.append(array.registers)
        self._variable_depths.update(dict.fromkeys(registers, scope.depth))
        return array

    def load_at(self, array: ScalarArray, index: Value, is_free: bool = False) -> Value:
        value = self._value(array.dtype, self.scope)
        self._add(Load(value.register, array.registers, self._index(index), self.location(), is_free))
        return value

    def store_at(self, array: ScalarArray, index: Value, value: float) -> None:
        source = self._register(self.cast(value, array.dtype))
        self._add(Store(array.registers, self._index(index), source, self.location()))

    def _index(self, index: Value) -> int:
        if index.dtype.is_float():
            raise Fault("unsupported", "an index must be an integer, but this one is a float; divide with //")
        return self._register(index)

    # Instructions

    def call(self, name: str, *arguments: object) -> list[Value]:
        """Add the instruction of that name in the table, and return its results."""
        return self.issue(name, arguments, {})

    def issue(
        self, name: str, arguments: Sequence[object], keywords: Mapping[str, object], ordering: Ordering | None = None
    ) -> list[Value]:
        self._calls += 1
        if self._calls > MAX_CALLS:
            message = f"the kernel unrolls past the limit of {MAX_CALLS:,} instructions; keep loops as loops"
            raise Fault("capacity", message)
        instruction, values = resolve(name, arguments, keywords)
        if instruction.prepare:
            values = instruction.prepare(self.advance, *values)
        found = OperandCollector(self._register)
        operands = tuple(found.operand(value, p.type) for value, p in zip(values, instruction.parameters))
        stored_ordering = found.operand(ordering)
        self.program.memories |= found.memories
        self.program.scalar_accesses |= any(p.type.role == "address" for p in instruction.parameters)
        named = {parameter.name: value for parameter, value in zip(instruction.parameters, values)}
        self.program.reads_mask |= named.get("is_set_mask", not instruction.form.endswith("register")) is not True
        self._run_time_memory |= found.run_time_memory

        results = [self._value(dtype, self.scope) for dtype in instruction.results]
        call = Call(
            instruction, operands, self.location(), tuple(found.control), found.address, tuple(found.data),
            tuple(result.register for result in results), declared_end=found.declared_end, ordering=stored_ordering,
            in_library=self.in_library(),
        )  # fmt: skip
        if dtype := instruction.reads_back:
            results.append(self._value(cast(Tensor, values[0]).dtype if dtype == "element" else dtype, self.scope))
            call = call._replace(read_back=results[-1].register)
        self._add(call)
        return results

    @contextmanager
    def failing_late(self) -> Iterator[None]:
        """Turn a fault in this block into an instruction, so that it stops only a launch that gets here."""
        try:
            yield
        except Fault as fault:
            self.call("fail", str(fault), fault.kind)

    # Control flow

    def _add(self, statement: Statement) -> None:
        self.scope.statements.append(statement)

    @contextmanager
    def inside(self, scope: Scope | None = None) -> Iterator[Scope]:
        """Add statements to a new scope, or to an earlier one again."""
        outer, self.scope = self.scope, scope or Scope(self.scope.depth + 1)
        inner, inner.open = self.scope, True
        try:
            yield inner
        finally:
            self.scope, inner.open = outer, False

    def add_if(self, condition: float, then: Scope, otherwise: Scope, line: Line) -> None:
        """Add a branch. One that only computes becomes selections, so that cores need not part over it."""
        test, both = self._register(condition), (*then.statements, *otherwise.statements)
        computes = [s for s in both if isinstance(s, Compute) and not self._can_fault(s.opcode, s.dtype, s.operands)]
        if len(computes) < len(both):
            self._add(If(test, then.statements, otherwise.statements, line))
            return
        for place, statement in enumerate(computes):
            old, dtype = statement.target, self.program.dtypes[statement.target]
            if self._variable_depths.get(old, then.depth) <= self.scope.depth:
                new = self.program.new_register(dtype)
                self._add(statement._replace(target=new))
                choices = (test, new, old) if place < len(then.statements) else (test, old, new)
                statement = Compute(old, Opcode.SELECT, dtype, choices, "integer", statement.line)
            self._add(statement)

    @contextmanager
    def branch(self, condition: float) -> Iterator[None]:
        line = self.line
        with self.inside() as then:
            yield
        self.add_if(condition, then, Scope(), line)

    @contextmanager
    def range(self, start: int, stop: int, step: int = 1) -> Iterator[Value]:
        dtype, line = merged_dtype(start, common_dtype(start, stop, step)), self.line
        if dtype.is_float():
            raise Fault("unsupported", "range needs integers, but got a float; divide with //")
        span = self.binary(Opcode.SUB, self.cast(stop, int64), self.cast(start, int64))
        unit_step = not isinstance(step, Value) and step == 1
        left = self.variable(int64, span if unit_step else self.binary(Opcode.TRIPS, span, self.cast(step, int64)))
        counter = self.variable(dtype, start)
        with self._in_loop(), self.inside() as body:
            yield counter.load()
            for variable, opcode, change in ((counter, Opcode.ADD, self.cast(step, dtype)), (left, Opcode.SUB, 1)):
                operands = variable.register, self._register(change)
                self._add(Compute(variable.register, opcode, variable.dtype, operands, "free", line))
        self._add(Loop([], left.register, body.statements, True, line))

    @contextmanager
    def loop_while(self, test: Callable[[], float]) -> Iterator[None]:
        line = self.line
        with self._in_loop(), self.inside() as head:
            condition = self._register(self.binary(Opcode.NE, test(), 0))
            with self.inside() as body:
                yield
        self._add(Loop(head.statements, condition, body.statements, False, line))

    @contextmanager
    def _in_loop(self) -> Iterator[None]:
        self.open_loops += 1
        try:
            yield
        finally:
            self.open_loops -= 1

    @contextmanager
    def region(self) -> Iterator[int]:
        """Yield a label for `leave`. Values that are needed afterwards go through variables."""
        label, line = self.program.new_label(), self.line
        with self.inside() as body:
            yield label
        self.scope.statements += [Region(label, body.statements, line)] if label in self.left else body.statements

    def leave(self, label: int) -> None:
        """Go on after a region: break, continue or return."""
        self.left.add(label)
        self._add(Leave(label, self.line))

    @contextmanager
    def on_cube(self) -> Iterator[None]:
        """Build work for the cube core, to be done at this point of each of its vector cores' programs."""
        self._asks_cube = self.program.asks_core_kind = True
        line = self.line
        with self.inside() as body:
            yield
        self._add(OnCube(body.statements, line))


def check_array_length(length: int) -> None:
    if not 1 <= length <= MAX_ARRAY_SCALARS:
        raise Fault("capacity", f"an array has from 1 to {MAX_ARRAY_SCALARS:,} scalars, not {length:,}")


def _plain(number: object) -> float:
    return int(number) if isinstance(number, (int, np.integer, np.bool_)) else cast(float, number)
