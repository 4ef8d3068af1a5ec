"""The shape of a function's control flow: its dominators and loops, and where each block goes in nested code."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from npusim.cpp.llvm.code import Function
from npusim.errors import Fault, KernelError


class Flow:
    """Each block but the entry has one of three places.

    A block that only one branch reaches goes inside that branch. One at which paths meet follows the code of its
    dominator. One that a loop exits to follows that loop.
    """

    def __init__(self, function: Function) -> None:
        self._blocks = function.blocks
        self.order = self._reverse_postorder()  # of the blocks that can be reached
        self._rank = {block: rank for rank, block in enumerate(self.order)}
        self.predecessors: dict[str, list[str]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in self._blocks[block].successors:
                self.predecessors[successor].append(block)
        self.dominator = self._find_dominators()
        self.latches = {block: latches for block in self.order if (latches := self._find_latches(block))}
        self.loops = {header: self._find_loop(header) for header in self.latches}  # the blocks of each
        self.inside: dict[str, list[str]] = defaultdict(list)
        self.after_block: dict[str, list[str]] = defaultdict(list)
        self.after_loop: dict[str, list[str]] = defaultdict(list)
        self._place_blocks()
        self.weight = Counter(self.order)  # how many blocks each dominates
        for block in self.order[:0:-1]:
            self.weight[self.dominator[block]] += self.weight[block]

    def successors(self, block: str) -> list[str]:
        return self._blocks[block].successors

    def dominators(self, block: str) -> Iterator[str]:
        """Yield the other blocks that every path to this one passes, from the nearest."""
        while block in self.dominator:
            block = self.dominator[block]
            yield block

    def _reverse_postorder(self) -> list[str]:
        entry = next(iter(self._blocks))
        seen, order, path = {entry}, [], [(entry, self._blocks[entry].successors)]
        while path:
            block, successors = path[-1]
            if not successors:
                order.append(block)
                path.pop()
            elif (successor := successors.pop()) not in seen:
                seen.add(successor)
                path.append((successor, self._blocks[successor].successors))
        return order[::-1]

    def _earlier_predecessors(self, block: str) -> list[str]:
        return [other for other in self.predecessors[block] if self._rank[other] < self._rank[block]]

    def _find_dominators(self) -> dict[str, str]:
        """One pass in order is enough, unless the flow is irreducible, which `_find_latches` then sees."""
        dominator: dict[str, str] = {}
        for block in self.order[1:]:
            common, *others = self._earlier_predecessors(block)
            for other in others:
                while other != common:
                    if self._rank[other] > self._rank[common]:
                        other = dominator[other]
                    else:
                        common = dominator[common]
            dominator[block] = common
        return dominator

    def _find_latches(self, header: str) -> list[str]:
        latches = [other for other in self.predecessors[header] if self._rank[other] >= self._rank[header]]
        for latch in latches:
            block = latch
            while self._rank[block] > self._rank[header]:
                block = self.dominator[block]
            if block != header:
                fault = Fault(
                    "unsupported",
                    "this loop can be entered at two places, as by a goto or a case label inside it; give it one entry",
                )
                code = [*self._blocks[latch].body[::-1], *self._blocks[header].body]
                line = next((instruction.line for instruction in code if instruction.line), None)
                raise KernelError([fault.at(line)]) if line else fault
        return latches

    def _find_loop(self, header: str) -> set[str]:
        blocks, pending = {header}, list(self.latches[header])
        while pending:
            block = pending.pop()
            if block not in blocks:
                blocks.add(block)
                pending += self.predecessors[block]
        return blocks

    def _place_blocks(self) -> None:
        headers = defaultdict(list)  # of the loops around each block, from the outermost
        for header, blocks in self.loops.items():
            for block in blocks:
                headers[block].append(header)
        for block, dominator in self.dominator.items():
            left = [header for header in headers[dominator] if block not in self.loops[header]]
            if left:
                self.after_loop[left[0]].append(block)
            elif len(self._earlier_predecessors(block)) > 1:
                self.after_block[dominator].append(block)
            else:
                self.inside[dominator].append(block)
