"""Random scalar programs, against the same source run as plain Python.

They go through the stager, folding and run-ahead. Every value is kept from 0 to 2^15, where C and Python agree.
"""

import random
import runpy

import numpy as np
import pytest
from on_chip import drain, wrap

import npusim
from npusim import asc

ROWS, BLOCKS = 1021, 5
NAMES = ["a", "b", "c", "state.p", "state.q", "table[0]", "table[2]"]
HEAD = """
class State:
    def __init__(self):
        self.p, self.q = 1, 0

    @jit
    def step(self, x, y):
        if x > y:
            self.p = (self.p + x) % 97
            return x - y
        for turn in range(y % 3):
            self.q = (self.q + turn + 1) % 89
        return y

    @jit
    def search(self, x, y):
        for outer in range(x % 4):
            for inner in (1, 2, 5):
                if (y + outer) % 7 == inner:
                    return outer + inner
                self.q = (self.q + inner) % 89
        return x

@jit
def program(emit, block, n):
    a, b, c, state, table = block, n, 0, State(), array([3, 1, 4])
    wide = array(list(range(100)))
"""


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.loops = random.Random(seed), [], 0

    def value(self, names, depth=2):
        pick = self.random
        if not depth or pick.random() < 0.25:
            return str(pick.choice([*names, pick.randint(0, 9)]))
        x, y = self.value(names, depth - 1), self.value(names, depth - 1)
        return pick.choice([
            f"(({x} + {y}) % 32768)", f"({x} * {y} % 1009)", f"({x} // ({y} + 1))", f"({x} % {pick.randint(2, 40)})",
            f"min({x}, {y})", f"max({x}, {y})", f"({x} ^ {y})", f"({x} >> 1)", f"abs({x} - {y})", f"table[{x} % 3]",
            f"wide[{x} % 100]", f"(8, 6, 7, 5, 3, 0, 9)[{x} % 7]",
            f"({x} // {y} if {y} != 0 else 5)", f"({x} if {self.test(names, depth - 1)} else {y})",
        ])  # fmt: skip

    def test(self, names, depth=1):
        x, y, z = (self.value(names, depth) for _ in range(3))
        forms = [
            f"{x} < {y}",
            f"{x} % 2 == 0",
            f"{x} <= {y} < {z}",
            f"({x} > 3 and {y} != {z})",
            f"(not {x} or {y} > 40)",
        ]
        return self.random.choice(forms)

    def add(self, level, text):
        self.lines.append("    " * level + text)

    def block(self, names, level, in_loop=False):
        pick = self.random
        for _ in range(pick.randint(2, 4)):
            (x, y), value, kind = pick.sample(NAMES, 2), self.value(names), pick.randrange(14 if level < 4 else 10)
            if kind < 2:
                self.add(level, f"emit({pick.choice([value, x])} % {ROWS})")
            elif kind < 9:
                self.add(level, [
                    f"{x} = {value}", f"{x}, {y} = {y}, {x}", f"{x} = ({x} + {pick.randint(1, 3)}) % 32768",
                    f"{x} = state.step({y}, {value})", f"table[{x} % 3] = {value}",
                    f"{x} = state.search({y}, {value})", f"wide[{x} % 100] = {value}",
                ][kind - 2])  # fmt: skip
            elif kind == 9 and in_loop:
                self.add(level, f"if {pick.choice([self.test(names), f'{names[-1]} == 17 + block'])}:")
                self.add(level + 1, f"{x} = {value}")
                self.add(level + 1, pick.choice(["break", "break", "continue", "continue", "return"]))
            elif kind == 10:
                for head in (f"if {self.test(names)}:", "else:")[: pick.randint(1, 2)]:
                    self.add(level, head)
                    self.block(names, level + 1, in_loop)
            elif kind > 10:
                self.loop(names, level, kind - 11, in_loop)

    def loop(self, names, level, kind, in_loop):
        pick = self.random
        self.loops += 1
        i, count = (
            f"i{self.loops}",
            pick.choice(["n", "n + block"] if level == 1 else ["3", f"{self.value(names)} % 4"]),
        )
        if kind == 0:
            self.add(level, f"for {i} in range({pick.choice([count, f'{count}, 0, -1', f'block, {count}, 2'])}):")
        elif kind == 1:
            self.add(level, f"for {i} in (2, 0, 17):")
        else:
            self.add(level, f"{i} = {count}")
            self.add(level, f"while {i} > 0:")
            self.add(level + 1, f"{i} -= 1")
        self.add(level + 1, f"emit({pick.choice([i, *NAMES])} % {ROWS})")
        self.block([*names, i], level + 1, True)
        if pick.random() < 0.2:
            self.add(level, "else:")
            self.block(names, 4 if level == 3 else level + 1, in_loop)


@asc.jit
def harness(x, y, program, n: int):
    """Emitting a number appends that row of x to the block's part of y."""
    tile, count = asc.LocalTensor(asc.int32, asc.TPosition.VECIN, 0, 8), asc.array(asc.int32, 1)
    program(Emitter(wrap(x), wrap(y), tile, count).emit, asc.get_block_idx(), n)


class Emitter:
    def __init__(self, *parts):
        self.x, self.y, self.tile, self.count = parts

    @asc.jit
    def emit(self, row):
        asc.data_copy(self.tile, self.x[8 * row :], 8)
        drain()
        asc.data_copy(self.y[8 * (self.count[0] * BLOCKS + asc.get_block_idx()) :], self.tile, 8)
        drain()
        self.count[0] += 1


def rows_read(run):
    rows = {}
    for trace in run.execution.traces:
        for lane, core in enumerate(trace.cores):
            rows[core] = (trace.addresses[::2, lane] // 32).tolist()
    return [rows[core] for core in sorted(rows)]


def check(seed, folder):
    writer, path = Writer(seed), folder / f"program{seed}.py"
    for _ in range(2):
        writer.block([*NAMES, "block", "n"], 1)
    path.write_text(HEAD + "\n".join([*writer.lines, *(f"    emit({name} % {ROWS})" for name in NAMES)]))
    plain = runpy.run_path(path, {"jit": lambda f: f, "array": list})["program"]
    staged = runpy.run_path(path, {"jit": asc.jit, "array": lambda values: asc.array(asc.int32, values)})["program"]
    n, expected = 20 + seed % 20, [[] for _ in range(BLOCKS)]
    for block, rows in enumerate(expected):
        plain(rows.append, block, n)
    x, y = np.arange(ROWS, dtype=np.int32).repeat(8), np.zeros((max(map(len, expected)), BLOCKS, 8), np.int32)
    with npusim.Device(fold=seed % 4 > 0):
        harness[BLOCKS](x, y, staged, n)
    assert [y[: len(rows), block, 0].tolist() for block, rows in enumerate(expected)] == expected
    with npusim.Device(timing_only=True):
        assert rows_read(harness[BLOCKS](x, y, staged, n)) == expected


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_does_what_python_does(seed, tmp_path):
    check(seed, tmp_path)
