"""The pass for mixed kernels in which vector cores send their Matmul calls to their cube core.

The cube core's program is derived from the vector cores': it works out the scalars of each of these clients, side by
side, and runs the code of each request.
"""

from collections.abc import Callable

from npusim.errors import Fault, KernelError, Line
from npusim.ir.program import (
    PLACEMENT,
    Block,
    Call,
    Compute,
    If,
    Leave,
    Load,
    Loop,
    OnCube,
    Opcode,
    Program,
    Region,
    Statement,
    Store,
    blocks_of,
    exits,
    reads,
    walk,
    with_blocks,
    writes,
)
from npusim.isa.dtypes import int32
from npusim.isa.op import Memory, Tensor
from npusim.isa.table import OVERLOADS

Flags = list[int]  # a register for each client, which is set while that client is at this point of the program


class HoldingCube(OnCube):
    """A request after which the cube core serves no other client, until this one makes a plain request."""


class OnCubeAlone(OnCube):
    """What the cube core does for itself, once, before it serves its clients."""


def derive_cube_program(program: Program, clients: int) -> None:
    """Replace each OnCube by a part of the program that only cube cores run."""
    line = next(statement.line for statement in walk(program.body) if isinstance(statement, OnCube))
    own = _inlined(_needed_by_requests(_without(program.body, lambda request: type(request) is not OnCubeAlone)))
    wanted = _needed_by_requests(_without(program.body, lambda request: type(request) is OnCubeAlone))
    cube = own + _Weaver(program, clients, line, _only_in_requests(wanted)).run(wanted)
    cube.append(Call(OVERLOADS["block_end"][0], (), line))
    program.body = [If(PLACEMENT.is_aic, cube, _without(program.body, lambda _: True), line)]


def _holds_request(statement: Statement) -> bool:
    return any(isinstance(inner, OnCube) for inner in walk([statement]))


def _without(block: Block, is_dropped: Callable[[OnCube], bool]) -> Block:
    kept = (statement for statement in block if not (isinstance(statement, OnCube) and is_dropped(statement)))
    return [with_blocks(statement, lambda inner: _without(inner, is_dropped)) for statement in kept]


def _inlined(block: Block) -> Block:
    """Put the code of each request in its place."""
    return [own for s in block for own in (s.body if isinstance(s, OnCube) else [with_blocks(s, _inlined)])]


def _is_held_after(block: Block, held: bool) -> bool:
    """Whether a client may still hold the cube core at the end of a block."""
    for statement in block:
        if isinstance(statement, OnCube):
            held = isinstance(statement, HoldingCube)
        elif isinstance(statement, If):
            held = _is_held_after(statement.then, held) or _is_held_after(statement.otherwise, held)
        elif isinstance(statement, Loop):
            held = _is_held_after(statement.head, held)
            held = held or _is_held_after(statement.body + statement.head, held)
        elif isinstance(statement, Region):
            held = _is_held_after(statement.body, held)
    return held


def _only_in_requests(block: Block) -> set[int]:
    """Return the registers that requests write and nothing else does. They are the cube core's own state."""
    outside = {register for s in walk(_without(block, lambda _: True)) for register in writes(s)}
    return {register for s in walk(block) for register in writes(s)} - outside


def _needed_by_requests(block: Block) -> Block:
    needed: set[int] = set()
    while True:
        known, wanted = len(needed), _slice(block, needed)
        if len(needed) == known:
            return wanted


def _slice(block: Block, needed: set[int], requested: bool = False) -> Block:
    """Keep the requests and what they depend on. `needed` grows, so repeat until it stops.

    It holds registers, and the negated labels of the regions that are kept.
    """
    kept: Block = []
    for statement in reversed(block):
        if blocks_of(statement):
            inside = requested or isinstance(statement, OnCube)
            statement = with_blocks(statement, lambda inner: _slice(inner, needed, inside))  # noqa: B023
            keep = any(blocks_of(statement))
            if keep and isinstance(statement, Region):
                needed.add(-statement.label)
        elif isinstance(statement, Leave):
            keep = -statement.label in needed
        else:
            keep = not needed.isdisjoint(writes(statement)) or (requested and isinstance(statement, Call))
            if keep and not requested and isinstance(statement, Call):
                _check_reachable(statement)
        if keep:
            needed.update(reads(statement))
            kept.append(statement)
    return kept[::-1]


def _check_reachable(call: Call) -> None:
    source = call.operands[0] if call.instruction.reads_back == "element" else None
    if not isinstance(source, Tensor) or source.memory is not Memory.GM:
        message = "a Matmul call depends on this value, which only a vector core has; read it from global memory"
        raise KernelError([Fault("unsupported", message).at(call.line)])


class _Client:
    """The cube core's copy of one vector core's registers."""

    def __init__(self, program: Program, shared: set[int]) -> None:
        self._program = program
        self._copies = {register: register for register in (*program.parameters, *shared)}
        self._arrays = {register: array for array in program.scalar_arrays for register in array}

    def __call__(self, register: int) -> int:
        program = self._program
        if register not in self._copies:
            for member in self._arrays.get(register, [register]):
                self._copies[member] = program.new_register(program.dtypes[member], program.initial_values[member])
            if register in self._arrays:
                program.scalar_arrays.append(self._array(self._arrays[register]))
        return self._copies[register]

    def _array(self, array: range) -> range:
        return range(self(array[0]), self(array[-1]) + 1)

    def _each(self, registers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(self, registers))

    def copy(self, block: Block) -> Block:
        return [with_blocks(self._copy(statement), self.copy) for statement in block]

    def _copy(self, s: Statement) -> Statement:
        if isinstance(s, Compute):
            return s._replace(target=self(s.target), operands=self._each(s.operands))
        if isinstance(s, Load):
            return s._replace(target=self(s.target), array=self._array(s.array), place=self(s.place))
        if isinstance(s, Store):
            return Store(self._array(s.array), self(s.place), self(s.source), s.line)
        if isinstance(s, Call):
            address, read_back = (None if register is None else self(register) for register in (s.address, s.read_back))
            control, data, results = map(self._each, (s.control, s.data, s.results))
            return s._replace(
                control=control, address=address, data=data, results=results, read_back=read_back, declared_end=None
            )
        return s._replace(condition=self(s.condition)) if isinstance(s, If | Loop) else s


class _Weaver:
    """Runs a block for all clients at once, so that their requests alternate."""

    def __init__(self, program: Program, clients: int, line: Line, shared: set[int]) -> None:
        self.program, self.line = program, line
        self.clients = [_Client(program, shared) for _ in range(clients)]
        self.zero, self.one = self._register(0), self._register(1)
        self.nesting: list[tuple[int | None, Flags]] = []  # outermost first, with the label if it is a region

    def run(self, block: Block) -> Block:
        ratio = self._register(len(self.clients))
        start: Block = []
        for number, client in enumerate(self.clients):
            constants = {PLACEMENT.is_aiv: 1, PLACEMENT.task_ratio: len(self.clients), PLACEMENT.sub_block: number}
            for register, value in constants.items():
                self.program.initial_values[client(register)] = value
            for register in (PLACEMENT.first_block, PLACEMENT.block_step, PLACEMENT.block_stop):
                start.append(self._compute(client(register), Opcode.MUL, register, ratio))
            first = client(PLACEMENT.first_block)
            start.append(self._compute(first, Opcode.ADD, first, self._register(number)))
            start.append(self._compute(client(PLACEMENT.block_num), Opcode.MOVE, PLACEMENT.block_num))
        return start + self._weave(block, [self.one] * len(self.clients))

    def _weave(self, block: Block, alive: Flags, label: int | None = None) -> Block:
        self.nesting.append((label, alive))
        woven: Block = []
        pending: Block = []
        held = False
        for statement in block:
            if not _holds_request(statement):
                pending.append(statement)
                continue
            was_held, held = held, _is_held_after([statement], held)
            if was_held or held or isinstance(statement, OnCube):
                pending += _inlined([statement])
                if not held:
                    woven += self._for_each(pending, alive)
                    pending = []
            else:
                woven += self._for_each(pending, alive) + self._weave_statement(statement, alive)
                pending = []
        woven += self._for_each(pending, alive)
        self.nesting.pop()
        return woven

    def _weave_statement(self, s: Statement, alive: Flags) -> Block:
        woven: Block = []
        if isinstance(s, If):
            then, otherwise = (self._narrow(woven, alive, test, s.condition) for test in (Opcode.NE, Opcode.EQ))
            woven += self._weave(s.then, then) + self._weave(s.otherwise, otherwise)
        elif isinstance(s, Loop):
            head = self._weave(s.head, alive)
            running, any_running = self._narrow(head, alive, Opcode.GT, s.condition), self._register(0)
            head.append(self._compute(any_running, Opcode.MOVE, running[0]))
            head += [self._compute(any_running, Opcode.OR, any_running, flag) for flag in running[1:]]
            woven.append(Loop(head, any_running, self._weave(s.body, running), False, s.line))
        elif isinstance(s, Region):
            inside = [self._register(0) for _ in alive]
            woven += [self._compute(new, Opcode.MOVE, old) for new, old in zip(inside, alive)]
            woven += self._weave(s.body, inside, s.label)
        return woven

    def _for_each(self, block: Block, alive: Flags) -> Block:
        woven: Block = []
        for number, client in enumerate(self.clients if block else ()):
            own = client.copy(block)
            if labels := exits(own):
                end = self.program.new_label()
                own = [Region(end, self._drop_out(own, labels, number, end), self.line)]
            woven.append(If(alive[number], own, [], self.line))
        return woven

    def _drop_out(self, block: Block, labels: set[int], client: int, end: int) -> Block:
        """A client cannot jump out of code that the others still run. It clears its flags up to that region instead."""
        changed: Block = []
        for s in block:
            if isinstance(s, Leave) and s.label in labels:
                depth = [label for label, _ in self.nesting].index(s.label)
                changed += [self._compute(flags[client], Opcode.MOVE, self.zero) for _, flags in self.nesting[depth:]]
                changed.append(Leave(end, s.line))
            else:
                changed.append(with_blocks(s, lambda inner: self._drop_out(inner, labels, client, end)))
        return changed

    def _narrow(self, statements: Block, alive: Flags, test: Opcode, condition: int) -> Flags:
        """Return the flags of the clients that are alive and whose condition passes a test against 0."""
        narrowed, dtype = [self._register(0) for _ in alive], self.program.dtypes[condition]
        for client, old, new in zip(self.clients, alive, narrowed):
            statements.append(Compute(new, test, dtype, (client(condition), self.zero), "free", self.line))
            statements.append(self._compute(new, Opcode.AND, new, old))
        return narrowed

    def _register(self, value: int) -> int:
        return self.program.new_register(int32, value)

    def _compute(self, target: int, opcode: Opcode, *operands: int) -> Compute:
        return Compute(target, opcode, int32, operands, "free", self.line)
