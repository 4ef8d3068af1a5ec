"""The one way to make a program. Front ends call it as they walk the user's source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from npusim.errors import Fault, InputError, Line
from npusim.hardware import Chip
from npusim.ir import arithmetic
from npusim.ir.statements import (
    NO_VARIABLE,
    Block,
    Call,
    Choose,
    Compute,
    Cost,
    Form,
    If,
    Loop,
    Placement,
    Program,
)
from npusim.ir.values import Value, Variable
from npusim.isa import queues, scalar
from npusim.isa.dtypes import DataType, float32, float64, int32, int64, uint64
from npusim.isa.op import Memory, Tensor

MAX_CALLS = 2**17  # in the program's text, where unrolled loops are written out

_CURRENT: ContextVar["Builder | None"] = ContextVar("builder", default=None)
_FORMS: dict[str, Form] = {"add": "sum", "sub": "sum", "mul": "product"}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def building() -> "Builder | None":
    return _CURRENT.get()


def current() -> "Builder":
    builder = _CURRENT.get()
    if builder is None:
        raise InputError(
            "this call works only inside a kernel: mark the function @asc.jit and launch it as kernel[cores](...)"
        )
    return builder


def dtype_of(value: Any) -> DataType:
    """Return the type that a scalar has at run time: 32 bits, unless an integer needs more."""
    if isinstance(value, Value):
        return value.dtype
    if isinstance(value, int | np.integer | np.bool_):
        return int32 if -(2**31) <= value < 2**31 else int64 if value < 2**63 else uint64
    if isinstance(value, float) or getattr(value, "shape", None) == ():
        return float32
    raise Fault("unsupported", f"expected a number, but got {value!r}")


def common_dtype(*values: Any) -> DataType:
    """Promote as C does, except that a Python float does not force double precision."""
    dtypes = [value if isinstance(value, DataType) else dtype_of(value) for value in values]
    if any(dtype.is_float() for dtype in dtypes):
        return float64 if float64 in dtypes else float32
    return max(int32, *dtypes, key=lambda dtype: (dtype.bits, dtype.is_unsigned()))


class Builder:
    """Like a compiler, it computes each expression once, and outside the loops that do not change it."""

    def __init__(self, name: str, chip: Chip, line: Line) -> None:
        self.name, self.chip, self.line = name, chip, line
        self.block = self._root = Block()
        self.registers: list[Any] = []
        self.dtypes: dict[int, Any] = {}
        self.parameters: list[int] = []
        self.arrays = self._calls = 0
        self.workspace: int | None = None
        self.memories: set[Memory] = set()
        self.asks_core_kind = self.scalar_accesses = False
        self.notes: dict[Any, Any] = {}  # for the front end's own use
        self.place = {name: self._value(int32, self._root) for name in Placement._fields}
        self._constants: dict[Any, int] = {}

    @contextmanager
    def kernel(self) -> Iterator[None]:
        """Build the code of one block. Each core runs its blocks one after another."""
        token = _CURRENT.set(self)
        line, first, step = self.line, self.place["first_block"], self.place["block_step"]
        try:
            with self.range(first, self.place["block_stop"], step) as self.block_index:
                with self.branch(self.block_index >= step):
                    self.call(queues.next_block)
                self.top = self.block
                yield
                self.line = line
                self.call(queues.end_block)
        finally:
            _CURRENT.reset(token)

    def finish(self) -> Program:
        placement = Placement(**{name: value.register for name, value in self.place.items()})
        return Program(
            self.name, self._root, self.registers, self.dtypes, self.parameters, placement, self.block_index.register,
            self.memories, self.asks_core_kind, self.scalar_accesses, self.workspace,
        )  # fmt: skip

    def parameter(self, dtype: DataType) -> Value:
        value = self._value(dtype, self._root)
        self.parameters.append(value.register)
        return value

    def array(self) -> int:
        """Return the number of the launch's next array."""
        self.arrays += 1
        return self.arrays - 1

    # Scalars

    def new_register(self, dtype: DataType, initial: Any = 0) -> int:
        self.dtypes[len(self.registers)] = dtype.numpy
        self.registers.append(initial)
        return len(self.registers) - 1

    def binary(self, name: str, a: Any, b: Any) -> Any:
        dtype = common_dtype(a, b)
        if dtype.is_float() and name in arithmetic.INTEGER_ONLY:
            raise Fault("unsupported", f"'{name.strip('_')}' needs integers, but got a float")
        if name in ("add", "mul") and not isinstance(a, Value):
            a, b = b, a
        if not isinstance(b, Value) and b == _NEUTRAL.get(name):
            return self.cast(a, dtype)
        result = int32 if name in arithmetic.COMPARISONS else dtype
        divides = name in ("div", "mod", "ceildiv", "trips") and not dtype.is_float()
        return self._compute(
            arithmetic.binary(name, dtype), (self.cast(a, dtype), self.cast(b, dtype)), result,
            "float" if dtype.is_float() else "integer", "other" if dtype.is_float() else _FORMS.get(name, "other"),
            can_fault=divides and (isinstance(b, Value) or b == 0),
        )  # fmt: skip

    def cast(self, value: Any, dtype: DataType) -> Any:
        if dtype_of(value) is dtype and isinstance(value, Value):
            return value
        widens = not dtype.is_float() and not dtype_of(value).is_float() and dtype.bits >= dtype_of(value).bits
        return self._compute(
            arithmetic.cast(dtype), (value, 0), dtype, "free" if widens else "integer", "sum" if widens else "other"
        )

    def advance(self, address: Any, elements: Any, dtype: DataType) -> Any:
        """Return a byte address moved on by a number of elements."""
        if dtype_of(elements).is_float():
            raise Fault("unsupported", "an offset must be an integer, but this one is a float; divide with //")
        if not isinstance(elements, Value) and elements == 0:
            return address
        return self._compute(arithmetic.advance(dtype), (address, elements), int64, "integer", "sum")

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if not isinstance(condition, Value):
            return if_true if condition else if_false
        if not isinstance(if_true, Value) and not isinstance(if_false, Value) and if_true == if_false:
            return if_true
        dtype = common_dtype(if_true, if_false)
        operands = (condition, self.cast(if_true, dtype), self.cast(if_false, dtype))
        result = self._value(dtype, self._home(operands))
        result.block.statements.append(Choose(result.register, tuple(map(self._register, operands)), dtype, self.line))  # type: ignore[arg-type]
        return result

    def variable(self, dtype: DataType, initial: Any = 0) -> Variable:
        variable = Variable(self, dtype)
        variable.store(initial)
        return variable

    def load(self, variable: Variable) -> Value:
        value = self._value(variable.dtype, self.block)
        self.block.statements.append(
            Compute(value.register, arithmetic.move, (variable.register,) * 2, "free", "sum", self.line)
        )
        return value

    def store(self, variable: Variable, value: Any) -> None:
        source = self._register(self.cast(value, variable.dtype))
        self.block.statements.append(
            Compute(
                variable.register, arithmetic.move, (source, source), "free", "sum", self.line, stores=variable.depth
            )
        )

    def _compute(
        self, function: arithmetic.Function, operands: tuple[Any, Any], dtype: DataType, cost: Cost, form: Form,
        can_fault: bool = False,
    ) -> Any:  # fmt: skip
        if not any(isinstance(operand, Value) for operand in operands):
            return function(*map(_plain, operands))
        registers = self._register(operands[0]), self._register(operands[1])
        home = self.block if can_fault else self._home(operands)
        if (function, registers) not in home.known:
            result = home.known[function, registers] = self._value(dtype, home)
            home.statements.append(Compute(result.register, function, registers, cost, form, self.line, can_fault))
        return home.known[function, registers]

    def _home(self, operands: Sequence[Any]) -> Block:
        return max((o.block for o in operands if isinstance(o, Value)), key=lambda block: block.depth)

    def _value(self, dtype: DataType, block: Block) -> Value:
        return Value(self, self.new_register(dtype), dtype, block)

    def _register(self, value: Any) -> int:
        if not isinstance(value, Value):
            key = (type(value), repr(value))
            if key not in self._constants:
                self._constants[key] = self.new_register(dtype_of(value), _plain(value))
            return self._constants[key]
        if value.builder is not self or not value.block.open:
            raise Fault(
                "unsupported",
                "this uses a value from inside a run-time loop or branch that has ended; "
                "assign it to a name that is set before that loop or branch",
            )
        return value.register

    # Instructions

    def call(
        self, instruction: Callable[..., Any], *arguments: Any, address: Any = None, data: Sequence[Any] = (),
        results: Sequence[DataType] = (), read_back: DataType | None = None,
    ) -> list[Value]:  # fmt: skip
        """Add an instruction. Values may stand anywhere in the nested tuples of `arguments`."""
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise Fault(
                "capacity", f"the kernel unrolls past the limit of {MAX_CALLS:,} instructions; keep loops as loops"
            )
        steering: list[int] = []
        template = self._template(arguments, steering)
        outputs = [self._value(dtype, self.block) for dtype in (*results, *([read_back] if read_back else []))]
        self.scalar_accesses |= instruction in (scalar.get_value, scalar.set_value)
        self.block.statements.append(
            Call(
                instruction, template or (lambda _: arguments), tuple(steering),
                None if address is None else self._register(address), tuple(map(self._register, data)),
                tuple(value.register for value in outputs[: len(results)]),
                outputs[-1].register if read_back else None, self.line,
            )
        )  # fmt: skip
        return outputs

    def _template(self, node: Any, steering: list[int]) -> Callable[[tuple[Any, ...]], Any] | None:
        """Return a function that rebuilds `node` from the steering values, or None if it holds none."""
        if isinstance(node, Value):
            if self._register(node) not in steering:
                steering.append(node.register)
            place = steering.index(node.register)
            return lambda values: values[place]
        if isinstance(node, np.generic):
            return lambda _: node.item()
        if not isinstance(node, tuple):
            return None
        if isinstance(node, Tensor):
            self.memories.add(node.memory)
        parts = [(self._template(child, steering), child) for child in node]
        if not any(build for build, _ in parts):
            return None
        make = getattr(node, "_make", tuple)
        return lambda values: make([build(values) if build else child for build, child in parts])

    # Control flow

    @contextmanager
    def inside(self, block: Block | None = None) -> Iterator[Block]:
        """Add statements to a new block, or to an earlier one again."""
        outer, self.block = self.block, block or Block(depth=self.block.depth + 1)
        inner, inner.open = self.block, True
        try:
            yield inner
        finally:
            self.block, inner.open = outer, False

    def add_if(self, condition: Value, then: Block, otherwise: Block, line: Line) -> None:
        """Add a branch. One that only computes becomes a selection, so that cores need not part over it."""
        test = self._register(condition)
        both = (*then.statements, *otherwise.statements)
        if not all(isinstance(s, Choose) or (isinstance(s, Compute) and not s.can_fault) for s in both):
            self.block.statements.append(If(test, then, otherwise, line))
            return
        for block in (then, otherwise):
            for statement in block.statements:
                if isinstance(statement, Compute | Choose) and statement.stores <= self.block.depth:
                    dtype, declared = DataType(self.dtypes[statement.target]), statement.stores
                    new, old = self.new_register(dtype), statement.target
                    self.block.statements.append(statement._replace(target=new, stores=NO_VARIABLE))
                    choices = (test, new, old) if block is then else (test, old, new)
                    statement = Choose(old, choices, dtype, statement.line, declared)
                self.block.statements.append(statement)

    @contextmanager
    def branch(self, condition: Value) -> Iterator[None]:
        line = self.line
        with self.inside() as then:
            yield
        self.add_if(condition, then, Block(), line)

    @contextmanager
    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        dtype, line = common_dtype(start, stop, step), self.line
        if dtype.is_float():
            raise Fault("unsupported", "range needs integers, but got a float; divide with //")
        span = self.binary("sub", self.cast(stop, int64), self.cast(start, int64))
        unit_step = not isinstance(step, Value) and step == 1
        left = self.variable(int64, span if unit_step else self.binary("trips", span, step))
        counter = self.variable(dtype, start)
        with self.inside() as body:
            index = counter.load()
            yield index
            step = self.cast(step, dtype)
            for variable, change, function in ((counter, step, "add"), (left, 1, "sub")):
                operands = variable.register, self._register(change)
                body.statements.append(
                    Compute(
                        variable.register, arithmetic.binary(function, variable.dtype), operands, "free", "sum", line
                    )
                )
        self.block.statements.append(Loop(Block(), left.register, body, True, line))

    @contextmanager
    def loop_while(self, test: Callable[[], Any]) -> Iterator[None]:
        line = self.line
        with self.inside() as head:
            condition = self._register(self.binary("ne", test(), 0))
            with self.inside() as body:
                yield
        self.block.statements.append(Loop(head, condition, body, False, line))


def _plain(number: Any) -> Any:
    return int(number) if isinstance(number, int | np.integer | np.bool_) else number
