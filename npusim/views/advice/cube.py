"""Tilings that leave the cube waiting for its operands."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from npusim.isa.op import Memory, Op, Pipe
from npusim.views.advice.diagnosis import Diagnosis, Remedy, listed, place, size_text
from npusim.views.advice.evidence import Evidence, covered_bytes

USUAL_BASE_TILE = (128, 256)  # fills L0C, and loads least for each product


class Product(NamedTuple):
    """A kernel's usual mmad, and how deep its sums go."""

    op: Op
    m: int
    n: int
    k: int
    whole_k: int


def usual_product(facts: Evidence) -> Product | None:
    products = [op for op in facts.counts if op.pipe is Pipe.M and op.flops]
    if not products:
        return None
    op = max(products, key=lambda op: op.flops * facts.counts[op])
    a, b, c = (_bytes_in(op, memory) for memory in (Memory.L0A, Memory.L0B, Memory.L0C))
    results = sum(_bytes_in(o, Memory.L0C) * n for o, n in facts.counts.items() if o.pipe is not Pipe.M) / 4
    if not (a and b and c and results):
        return None
    m, flops = round(math.sqrt(c / 4 * a / b)), sum(o.flops * facts.counts[o] for o in products)
    return Product(op, m, c // 4 // m, round(2 * op.flops / c), round(flops / 2 / results))


def _bytes_in(op: Op, memory: Memory) -> int:
    return max((access.size_bytes for access in op.accesses if access.memory is memory), default=0)


def cube_tiling(facts: Evidence) -> Iterator[Diagnosis]:
    """The tiling of the library's Matmul. A kernel with its own loops gets advice on its own buffers and tiles."""
    product = usual_product(facts)
    if product is None or not product.op.in_library:
        return
    op, chip, faults = product.op, facts.chip, []
    l0_share = max(_bytes_in(op, memory) / chip.buffer_bytes(memory) for memory in (Memory.L0A, Memory.L0B))
    in_l1, in_l0a, in_l0c = (_filled_bytes(facts, memory) for memory in (Memory.L1, Memory.L0A, Memory.L0C))
    if l0_share <= 0.25 and product.k < product.whole_k:
        faults.append(f"its base tile is only {product.k} deep along K")
    if in_l0a <= _bytes_in(op, Memory.L0A) and facts.times(op) > 1:
        faults.append("it has one buffer in L0A and L0B")
    if in_l1 < 0.75 * chip.buffer_bytes(Memory.L1) and product.k < product.whole_k:
        faults.append(f"it keeps only {size_text(in_l1)} in L1")
    copied_bytes = max((_bytes_in(own, Memory.L1) for own in facts.transfers), default=0)
    if 0 < copied_bytes <= max(_bytes_in(op, Memory.L0A), _bytes_in(op, Memory.L0B)) and product.k < product.whole_k:
        faults.append("each copy into L1 brings one base tile")
    cycles = min(facts.above_floor(lambda op: op.pipe is not Pipe.M), facts.path_cycles(_feeds_cube)) * bool(faults)
    if in_l0c <= _bytes_in(op, Memory.L0C) <= chip.buffer_bytes(Memory.L0C) // 2:
        faults.append("it has one buffer in L0C, where two fit")
        cycles += min(facts.path_cycles(lambda o: o.pipe is not Pipe.M and _bytes_in(o, Memory.L0C)), facts.slack)
    if faults:
        problem = f"The tiling of the matrix product at {place(op.line)} leaves the cube waiting: {listed(faults)}."
        action = "Choose a tiling that fills L0A, L0B and L1 with two buffers each, and L0C with two if they fit."
        yield Diagnosis(Remedy.CUBE_TILING, cycles, problem, action, (op,))


def _feeds_cube(op: Op) -> bool:
    return op.pipe is Pipe.S or any(a.write and a.memory in (Memory.L1, Memory.L0A, Memory.L0B) for a in op.accesses)


def _filled_bytes(facts: Evidence, memory: Memory) -> int:
    return covered_bytes(access for op in facts.counts for access in op.accesses if access.memory is memory)


def small_base_tile(facts: Evidence) -> Iterator[Diagnosis]:
    product = usual_product(facts)
    if product is None:
        return
    m, n = USUAL_BASE_TILE
    factor = m * n / (product.m * product.n)
    tiles = facts.times(product.op) * product.k / product.whole_k
    if factor < 2 or tiles < factor:  # larger tiles would leave cores without one
        return
    saving = 1 - (1 / m + 1 / n) / (1 / product.m + 1 / product.n)
    cycles = min(facts.path_cycles(_feeds_cube) * saving, facts.above_floor(lambda op: op.pipe is not Pipe.M))
    problem = (
        f"The base tile of the matrix product at {place(product.op.line)} is {product.m} x {product.n}. With "
        f"{m} x {n} for baseM and baseN, the cube would need {saving:.0%} fewer bytes from L1."
    )
    action = "Use that base tile, with a depth along K of which two fit L0A and L0B."
    in_ub = facts.chip.buffer_bytes(Memory.UB) - facts.free_bytes(Memory.UB)
    holds_tile = any(own.memory is Memory.UB and own.used_bytes >= 2 * product.m * product.n for own in facts.buffers)
    if holds_tile and not facts.has_room([(Memory.UB, (factor - 1) * in_ub)]):
        problem += f" But the kernel's buffers for one tile take {size_text(in_ub)} of UB, and would then not fit."
        action = ""
    yield Diagnosis(Remedy.LARGER_BASE_TILE, cycles, problem, action, (product.op,), factor)
