"""Turns basic blocks into nested branches, loops and regions."""

from collections.abc import Callable
from contextlib import ExitStack

from npusim.cpp.llvm.code import Function, Instruction
from npusim.cpp.translate.flow import Flow
from npusim.cpp.translate.trips import Counting
from npusim.cpp.translate.values import Values
from npusim.ir.values import Scope, Value, Variable
from npusim.isa.dtypes import int32

_END, _NOWHERE = "the end of the function", "nowhere"
_MAX_DEPTH = 24  # past this, code that would nest jumps instead, since every later pass recurses over the nesting
_UNDEFINED = (
    "the kernel reaches code whose behaviour C++ leaves undefined, such as a test of a variable that was never set, "
    "a division by zero, or a loop that never ends"
)


class Structurer:
    """`follow` is always the block that comes next if the code at hand just ends. Any other needs a Leave."""

    def __init__(
        self, function: Function, flow: Flow, values: Values, translate: Callable[[Instruction], None],
        enter_loop: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._blocks, self._flow, self._values, self._builder = function.blocks, flow, values, values.builder
        self._translate, self._enter_loop = translate, enter_loop
        self._labels: dict[str, int] = {}  # of the regions that end where a block starts, or where a loop goes round
        self._phis: dict[str, Variable] = {}
        self._closing: dict[str, tuple[str, Variable | None]] = {}  # by the latch that tests for its loop
        self._counting = Counting(function, flow, values)

    def run(self) -> None:
        with self._builder.region() as self._labels[_END]:
            self._run(self._flow.order[0], _END)

    def _run(self, block: str | None, follow: str) -> None:
        while block:
            block = self._loop(block, follow) if block in self._flow.loops else self._block(block, follow)

    def _block(self, name: str, follow: str) -> str | None:
        """Translate a block and the branches inside it. Return the block that is left to do at this depth."""
        block = self._blocks[name]
        for phi in block.phis:
            self._values.set(phi.result, self._phis[phi.result].load())
        for instruction in block.body[:-1]:
            self._translate(instruction)
        self._values.move_to(block.body[-1])
        self._declare_phis(self._flow.inside[name])
        return self._followed_by(self._flow.after_block[name], lambda first: self._end(name, first), follow)

    def _followed_by(self, followers: list[str], start: Callable[[str], str | None], follow: str) -> str | None:
        """Put each follower after a region that holds all code before it."""
        if not followers:
            return start(follow)
        self._declare_phis(followers)
        with ExitStack() as every_region:
            regions = {block: every_region.enter_context(ExitStack()) for block in reversed(followers)}
            for block, region in regions.items():
                self._labels[block] = region.enter_context(self._builder.region())
            pending = start(followers[0])
            for block in followers:
                self._run(pending, block)
                regions[block].close()
                del self._labels[block]
                pending = block
        return pending

    def _declare_phis(self, blocks: list[str]) -> None:
        for block in blocks:
            for phi in self._blocks[block].phis:
                self._phis[phi.result] = self._builder.variable(self._values.dtype_of(phi.type))

    def _assign_phis(self, source: str, target: str) -> None:
        for phi in self._blocks[target].phis if target != _END else ():
            self._phis[phi.result].store(self._values.canonical(phi.operands[phi.labels.index(source)]))

    def _go(self, source: str, target: str, follow: str) -> str | None:
        self._assign_phis(source, target)
        if target not in self._labels:
            return target
        if target != follow:
            self._builder.leave(self._labels[target])
        return None

    def _end(self, name: str, follow: str) -> str | None:
        end = self._blocks[name].body[-1]
        if end.opcode == "unreachable":
            self._builder.call("fail", _UNDEFINED)
            return None
        if end.opcode == "switch":
            return self._switch(name, end, follow)
        if name in self._closing:
            header, again = self._closing[name]
            if again:
                again.store(self._values.truth(end.operands[0], expected=end.labels[0] == header))
            return self._go(name, header, follow)
        if len(set(end.labels)) < 2:
            return self._go(name, end.labels[0] if end.labels else _END, follow)
        return self._branch(name, self._values.canonical(end.operands[0]), end.labels[0], end.labels[1], follow)

    def _branch(self, source: str, condition: float, if_true: str, if_false: str, follow: str) -> str | None:
        if not isinstance(condition, Value):
            return self._go(source, if_true if condition else if_false, follow)
        builder, line, targets = self._builder, self._builder.line, (if_true, if_false)
        # Where one side jumps away, the other goes on after the branch, at this depth.
        away = [target for target in targets if target in self._labels and target != follow]
        if builder.scope.depth > _MAX_DEPTH:
            away = sorted(targets, key=lambda target: 0 if target in self._labels else self._flow.weight[target])
        sides = []
        for target in targets:
            with builder.inside() as side:
                if not away or target == away[0]:
                    own_follow = _NOWHERE if away else follow
                    self._run(self._go(source, target, own_follow), own_follow)
            sides.append(side)
        builder.add_if(condition, sides[0], sides[1], line)
        return self._go(source, if_false if away[0] == if_true else if_true, follow) if away else None

    def _switch(self, source: str, switch: Instruction, follow: str) -> str | None:
        default, *targets = switch.labels
        for target in dict.fromkeys(targets):
            cases = [case for case, own in zip(switch.numbers, targets) if own == target != default]
            self._values.move_to(switch)
            condition = self._values.is_one_of(switch.operands[0], cases)
            if isinstance(condition, Value):
                with self._builder.inside() as side:
                    self._run(self._go(source, target, _NOWHERE), _NOWHERE)
                self._builder.add_if(condition, side, Scope(), switch.line or self._builder.line)
            elif condition:
                return self._go(source, target, follow)
        return self._go(source, default, follow)

    def _loop(self, header: str, follow: str) -> str | None:
        return self._followed_by(self._flow.after_loop[header], lambda first: self._repeat(header, first), follow)

    def _repeat(self, header: str, follow: str) -> str | None:
        def iteration() -> None:
            with self._builder.region() as self._labels[header]:
                self._run(self._block(header, header), header)
            del self._labels[header]

        def iteration_and_test() -> float:
            iteration()
            return again.load()

        self._enter_loop(header)
        latch, *other_latches = self._flow.latches[header]
        end = self._blocks[latch].body[-1]
        exits = [target for target in end.labels if target not in self._flow.loops[header]]
        tests_at_end = end.opcode == "br" and bool(exits) and not other_latches
        self._values.move_to(end)
        trips = self._counting.trips(header, latch, self._phis) if tests_at_end else None
        if trips is not None:
            self._closing[latch] = header, None
            with self._builder.range(0, trips):
                iteration()
        else:
            again = self._builder.variable(int32, 1)
            if tests_at_end:
                self._closing[latch] = header, again
            with self._builder.loop_while(iteration_and_test):
                pass
        return self._go(latch, exits[0], follow) if tests_at_end else None
