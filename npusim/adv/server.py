"""Mixed mode, in which two vector cores send their Matmul calls to their cube core.

The cube core's program is derived from the vector cores': it works out the scalars of both, side by side, and runs
the code of each request. Flags in both directions stand for the messages.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from npusim.errors import Fault, KernelError
from npusim.ir import arithmetic
from npusim.ir.builder import Builder, current
from npusim.ir.statements import Block, Call, Choose, Compute, If, Loop, Program, Statement
from npusim.isa import queues, scalar
from npusim.isa.context import Context
from npusim.isa.dtypes import int32
from npusim.isa.op import AWAIT, SIGNAL, Memory, Op, Pipe
from npusim.isa.sync import CUBE_AND_ONE_VECTOR, CrossCoreFlag

_FIRST_FLAG_ID = 16  # past the ids that kernels can name
_MESSAGE_CYCLES = 100  # to write or to read one; assumed


def _send(ctx: Context, client: int, pipe: Pipe) -> None:
    flag = CrossCoreFlag(_FIRST_FLAG_ID + client, CUBE_AND_ONE_VECTOR + client)
    scalar.work(ctx, _MESSAGE_CYCLES)
    ctx.emit(Op("matmul_message", pipe, SIGNAL, flag=flag, latency=ctx.chip.sync.cross_core_cycles))


def _receive(ctx: Context, client: int) -> None:
    ctx.emit(Op("matmul_wait", Pipe.S, AWAIT, flag=CrossCoreFlag(_FIRST_FLAG_ID + client)))
    scalar.work(ctx, _MESSAGE_CYCLES)


def send(pipe: Pipe) -> None:
    """Signal the other side once `pipe` has done its work."""
    current().call(_send, current().place["sub_block"], pipe)


def receive() -> None:
    current().call(_receive, current().place["sub_block"])


def serve(work: Callable[[], None]) -> None:
    """Stage `work` for the cube core, to be done at this point of each vector core's program."""
    builder = current()
    if "server" not in builder.notes:
        builder.notes["server"] = _Server(builder)
        builder.notes.setdefault("rewrites", []).append(builder.notes["server"].rewrite)
        builder.asks_core_kind = True
    line = builder.line
    with builder.inside() as block:
        work()
    builder.block.statements.append(If(builder.notes["server"].marker, block, Block(), line))


def _children(statement: Statement) -> list[Block]:
    return [child for child in statement if isinstance(child, Block)]


class _Client:
    """The cube core's copy of one vector core's registers."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._parameters = builder, set(builder.parameters)
        self._copies: dict[int, int] = {}

    def __call__(self, register: Any) -> Any:
        if register is None or register in self._parameters:
            return register
        if register not in self._copies:
            self._copies[register] = self._builder.new_register(int32, self._builder.registers[register])
            self._builder.dtypes[self._copies[register]] = self._builder.dtypes[register]
        return self._copies[register]

    def copy(self, s: Statement) -> Statement:
        def each(registers: Any) -> Any:
            return tuple(map(self, registers))

        if isinstance(s, Compute | Choose):
            return s._replace(target=self(s.target), operands=each(s.operands))
        if isinstance(s, Call):
            reads = {"steering": each(s.steering), "address": self(s.address), "data": each(s.data)}
            return s._replace(results=each(s.results), read_back=self(s.read_back), **reads)
        blocks = {name: self.copy_block(b) for name, b in s._asdict().items() if isinstance(b, Block)}
        return s._replace(condition=self(s.condition), **blocks)  # type: ignore[arg-type]

    def copy_block(self, block: Block) -> Block:
        return Block([self.copy(statement) for statement in block.statements])


class _Server:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.line = builder, builder.line
        self.marker = builder.new_register(int32)  # the condition of the branches that hold requests

    def rewrite(self, program: Program) -> Program:
        builder, place = self.builder, program.placement
        self.clients = [_Client(builder) for _ in range(builder.chip.cores.vector_cores_per_ai_core)]
        ratio, one = self._constant(len(self.clients)), self._constant(1)
        start: list[Statement] = []
        for number, client in enumerate(self.clients):
            for register, value in (
                (place.is_aiv, 1),
                (place.task_ratio, len(self.clients)),
                (place.sub_block, number),
            ):
                builder.registers[client(register)] = value
            for register in (place.first_block, place.block_step, place.block_stop):
                start.append(self._compute(client(register), "mul", register, ratio))
            first = client(place.first_block)
            start.append(self._compute(first, "add", first, self._constant(number)))
            start.append(self._compute(client(place.block_num), "mul", place.block_num, one))
        needed: set[int] = set()
        while True:
            known, wanted = len(needed), self._slice(program.body, needed)
            if len(needed) == known:
                break
        cube = start + self._weave(wanted, [one] * len(self.clients))
        cube.append(Call(queues.end_block, lambda _: (), (), None, (), (), None, self.line))
        body = Block([If(place.is_aic, Block(cube), self._without_requests(program.body), self.line)])
        return dataclasses.replace(program, body=body)

    def _is_request(self, statement: Statement) -> bool:
        return isinstance(statement, If) and statement.condition == self.marker

    def _holds_request(self, statement: Statement) -> bool:
        inner = (s for block in _children(statement) for s in block.statements)
        return self._is_request(statement) or any(map(self._holds_request, inner))

    def _without_requests(self, block: Block) -> Block:
        return Block([
            type(s)(*(self._without_requests(part) if isinstance(part, Block) else part for part in s))  # type: ignore[arg-type]
            for s in block.statements
            if not self._is_request(s)
        ])  # fmt: skip

    def _slice(self, block: Block, needed: set[int], requested: bool = False) -> Block:
        """Keep the requests and what they depend on. `needed` grows, so repeat until it stops."""
        kept: list[Statement] = []
        for s in reversed(block.statements):
            if isinstance(s, Compute | Choose):
                if s.target in needed:
                    needed.update(s.operands)
                    kept.append(s)
            elif isinstance(s, Call):
                if requested or needed.intersection((*s.results, s.read_back)):
                    self._check_reachable(s, requested)
                    needed.update(s.steering, s.data, [] if s.address is None else [s.address])
                    kept.append(s)
            else:
                inside = requested or self._is_request(s)
                s = type(s)(*(self._slice(p, needed, inside) if isinstance(p, Block) else p for p in s))
                if any(child.statements for child in _children(s)):
                    needed.add(s.condition)
                    kept.append(s)
        return Block(kept[::-1])

    def _check_reachable(self, call: Call, requested: bool) -> None:
        reads_scalar = call.instruction is scalar.get_value
        if not requested and not (reads_scalar and call.arguments((0,) * len(call.steering))[0].memory is Memory.GM):
            message = "a Matmul call depends on this value, which only a vector core has; read it from global memory"
            raise KernelError([Fault("unsupported", message).at(call.line)])

    def _weave(self, block: Block, alive: list[int]) -> list[Statement]:
        """Run a block for each client whose register in `alive` is set, so that their requests alternate."""
        woven: list[Statement] = []
        pending: list[Statement] = []

        def flush() -> None:
            woven.extend(self._for_each(Block(pending[:]), alive))
            pending.clear()

        for s in block.statements:
            if not self._holds_request(s):
                pending.append(s)
            elif isinstance(s, If) and self._is_request(s):
                pending += s.then.statements
                flush()
            elif isinstance(s, If):
                flush()
                sides = [self._narrow(woven, alive, test, s.condition) for test in ("ne", "eq")]
                woven += self._weave(s.then, sides[0]) + self._weave(s.otherwise, sides[1])
            elif isinstance(s, Loop):
                flush()
                head = self._weave(s.head, alive)
                running = self._narrow(head, alive, "gt", s.condition)
                any_running = self._constant(0)
                head.append(self._compute(any_running, "or_", running[0], running[-1]))
                woven.append(Loop(Block(head), any_running, Block(self._weave(s.body, running)), False, s.line))
        flush()
        return woven

    def _for_each(self, block: Block, alive: list[int]) -> list[Statement]:
        pairs = zip(self.clients, alive) if block.statements else ()
        return [If(register, client.copy_block(block), Block(), self.line) for client, register in pairs]

    def _narrow(self, statements: list[Statement], alive: list[int], test: str, condition: int) -> list[int]:
        """Return registers that are set for the clients that are alive and whose condition passes a test against 0."""
        narrowed = [self._constant(0) for _ in alive]
        for client, old, new in zip(self.clients, alive, narrowed):
            statements.append(self._compute(new, test, client(condition), self._constant(0)))
            statements.append(self._compute(new, "and_", new, old))
        return narrowed

    def _constant(self, value: int) -> int:
        return self.builder.new_register(int32, value)

    def _compute(self, target: int, name: str, *operands: int) -> Compute:
        return Compute(target, arithmetic.binary(name, int32), (operands[0], operands[1]), "free", "other", self.line)
