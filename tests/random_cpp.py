"""Seeded scalar programs in C++, free of undefined behaviour, and a way to run them on the host's own processor."""

import ctypes
import random
import subprocess

import numpy as np

import npusim
from npusim.cpp.toolchain import clang, zig_path

INPUTS, OUTPUTS = 8, 24
_TYPES = ["signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long", "unsigned long"]

PRELUDE = """
#ifdef NATIVE
#define __global__
#define BLOCK block
#define WORK(cycles)
#define BLOCK_PARAMETER , int block
#else
#include "npusim/bridge.h"
#define BLOCK NPUSIM_QUERY(int, "asc.get_block_idx")
#define WORK(cycles) NPUSIM_CALL(void, "asc.scalar_work", cycles)
#define BLOCK_PARAMETER
#endif
typedef unsigned long U;
struct Item { short small; unsigned char tiny[3]; float real; U wide; int* where; };
struct Given { int first; unsigned short table[6]; long last; };
struct Little { float real; int whole; short small; };
struct Point { float x, y, z; };
static const int PRIMES[7] = {2, 3, 5, 7, 11, 13, -17};
static inline float bounded(float x) { return x > -1e6f && x < 1e6f ? x : 0.5f; }
static Point turned(Point p) { return {p.y, p.z, p.x}; }
template <class T> T lesser(T a, T b) { return a < b ? a : b; }
"""


class _Writer:
    def __init__(self, seed, most_trips):
        self.most_trips = most_trips
        self.random = random.Random(seed)
        self.types = [self.random.choice(_TYPES) for _ in range(6)]
        self.counters, self.labels, self.names = [], [], 0

    def fresh(self):
        self.names += 1
        return self.names

    def index(self, length):
        return self.random.choice([f"(U)({self.number(1)}) % {length}", str(self.random.randrange(length))])

    def place(self):
        pick = self.random.random()
        if pick < 0.7:
            return f"v{self.random.randrange(6)}"
        item = f"items[{self.index(3)}]"
        return self.random.choice(
            [f"row[{self.index(5)}]", f"grid[{self.index(2)}][{self.index(3)}]", f"{item}.small", f"{item}.wide",
             f"{item}.tiny[{self.index(3)}]", f"*{item}.where", "*chosen", f"((unsigned char*)row)[{self.index(20)}]"]
        )  # fmt: skip

    def leaf(self):
        choices = [
            str(self.random.choice([0, 1, 2, 3, 7, 31, 255, 4096, 65535, 2**31, -1, -9])),
            "BLOCK",
            "given.first",
        ]
        choices += [f"v{self.random.randrange(6)}" for _ in range(6)] + self.counters * 2
        return self.random.choice([*choices, "given.last", "little.whole", "little.small"])

    def number(self, depth=2):
        if not depth:
            return self.leaf()
        a, b, kind = self.number(depth - 1), self.number(depth - 1), self.random.choice(_TYPES)
        word = self.random.choice(["unsigned", "U"])
        forms = [
            lambda: f"({kind})(({word})({a}) {self.random.choice('+-*&|^')} ({word})({b}))",
            lambda: f"({kind})(({word})({a}) {self.random.choice('+-')} ({word})({b}))",
            lambda: f"(({kind})({a}) {self.random.choice('/%')} ({kind})((({b}) & 63) + 1))",
            lambda: f"(({kind})({a}) >> (({b}) & 7))",
            lambda: f"(({word})({a}) << (({b}) & 31))",
            lambda: f"({self.test(depth - 1)} ? ({kind})({a}) : ({kind})({b}))",
            lambda: f"lesser<{kind}>({a}, {b})",
            lambda: f"(({word})({a}) > ({word})({b}) ? ({word})({a}) - ({word})({b}) : 0)",
            lambda: f"__builtin_abs((short)({a}))",
            lambda: (
                f"__builtin_{self.random.choice(['popcountl', 'clzl', 'ctzl', 'bswap32', 'bitreverse8'])}({a} | 64)"
            ),
            lambda: f"__builtin_rotate{self.random.choice(['left32', 'right64', 'left8'])}({a}, {b})",
            lambda: f"__builtin_elementwise_{self.random.choice(['add', 'sub'])}_sat(({kind})({a}), ({kind})({b}))",
            lambda: f"(int)bounded({self.real(depth - 1)})",
            lambda: f"{self.random.choice(['PRIMES', 'given.table', 'in'])}[{self.index(6)}]",
            lambda: self.test(depth - 1),
            self.place,
            self.place,
        ]
        return self.random.choice(forms)()

    def real(self, depth):
        if not depth:
            return self.random.choice(["f", "2.5f", "-0.75f", "little.real", "point.y", f"(float)({self.leaf()})"])
        a, b = self.real(depth - 1), self.real(depth - 1)
        unary = self.random.choice(["fabsf", "floorf", "ceilf", "truncf", "roundf", "rintf"])
        binary = self.random.choice(["fminf", "fmaxf", "copysignf"])
        forms = [f"bounded({a} {operator} {b})" for operator in "+-*/"] + [f"-({a})", f"__builtin_{unary}({a})"]
        forms += [
            f"__builtin_{binary}({a}, {b} + 0.125f)",
            f"items[{self.index(3)}].real",
            f"(float)((double)({a}) / 3)",
        ]
        return self.random.choice(forms)

    def test(self, depth=1):
        relation, kind = self.random.choice(["<", "<=", ">", ">=", "==", "!="]), self.random.choice(_TYPES)
        pick = self.random.random()
        if pick < 0.15:
            return f"{self.random.choice(['', '!'])}({self.real(depth)} {relation} {self.real(0)})"
        if pick < 0.35 and depth:
            return f"({self.test(depth - 1)} {self.random.choice(['&&', '||'])} {self.test(depth - 1)})"
        return f"(({kind})({self.number(depth)}) {relation} ({kind})({self.number(0)}))"

    def block(self, depth):
        return "{\n" + "\n".join(self.statement(depth) for _ in range(self.random.randint(1, 3))) + "\n}"

    def loop(self, depth):
        most = 7 if self.counters else self.most_trips
        name, kind, bound = f"i{self.fresh()}", self.random.choice(_TYPES), f"(({self.number(1)}) & {most})"
        step = self.random.choice([1, 1, 2, 3])
        head = self.random.choice(
            [f"for ({kind} {name} = 0, n = {bound}; {name} < n; {name} += {step})",
             f"for ({kind} {name} = 1, n = {bound}; {name} <= n; {name} += {step})",
             f"for (long {name} = {bound}; {name} >= 0; {name} -= {step})",
             f"for ({kind} {name} = {bound}; {name} != 0; --{name})",
             f"for (int {name} = 0; {name} < {self.random.choice([2, 3, 9])}; ++{name})",
             f"for (unsigned {name} = 1; {name} < 40 && {self.test()}; {name} *= 3)"]
        )  # fmt: skip
        self.counters.append(name)
        self.labels.append(f"after_{name}")
        body = self.block(depth - 1)
        self.counters.pop()
        return f"{head} {{ WORK(1); {body} }}\n{self.labels.pop()}:;"

    def statement(self, depth):
        pick = self.random.random()
        if depth and pick < 0.25:
            return self.loop(depth)
        if depth and pick < 0.4:
            return f"if ({self.test()}) {self.block(depth - 1)}" + self.random.choice(
                ["", f" else {self.block(depth - 1)}"]
            )
        if depth and pick < 0.47:
            cases = [
                f"case {n}: {self.block(depth - 1)} {self.random.choice(['break;', 'break;', ''])}" for n in (0, 3, 1)
            ]
            return f"switch (({self.number(1)}) & 3) {{\n{' '.join(cases)} default: {self.block(0)} }}"
        if self.counters and pick < 0.6:
            jump = self.random.choice(["break", "continue", f"goto {self.random.choice(self.labels)}", "goto done"])
            return f"if ({self.test()}) {jump};"
        return self.random.choice(
            [f"{self.place()} = {self.number()};", f"{self.place()} = {self.number()};",
             f"sum = sum * 3 + (U)({self.number()});",
             f"f = {self.real(2)};", f"items[{self.index(3)}] = items[{self.index(3)}];", "point = turned(point);",
             f"chosen = {self.test(0)} ? &row[{self.index(5)}] : &grid[1][{self.index(3)}];",
             f"items[{self.index(3)}].where = chosen;", f"items[{self.index(3)}].real = {self.real(1)};",
             f"out[{OUTPUTS - 4} + {self.index(4)}] = {self.number(1)};"]
        )  # fmt: skip

    def kernel(self, name):
        variables = " ".join(f"{kind} v{n} = ({kind})in[{n}];" for n, kind in enumerate(self.types))
        results = [
            "sum",
            "(long)(f * 64)",
            "(long)(point.x * 64)",
            "*chosen",
            "grid[0][2]",
            "grid[1][0]",
            "row[0]",
            "row[4]",
        ]
        results += [f"v{n}" for n in range(6)] + [
            "items[0].small",
            "items[1].wide",
            "items[2].tiny[1]",
            "*items[1].where",
        ]
        return f"""
extern "C" __global__ void {name}(long* in, long* out, Given given, Little little, Point point BLOCK_PARAMETER) {{
out += BLOCK * {OUTPUTS};
{variables}
U sum = 0; float f = 1.5f; int row[5] = {{1, 2, 3, 4, 5}}, grid[2][3] = {{}}, *chosen = row;
Item items[3] = {{{{1, {{2, 3, 4}}, 0.25f, 5, row + 1}}, {{6, {{7}}, 8, 9, grid[0]}}, {{0, {{}}, 0, 0, row}}}};
{" ".join(self.block(3) for _ in range(2))}
done:
{" ".join(f"out[{place}] = {result}; WORK((U)({result}) % 1009);" for place, result in enumerate(results))}
}}"""


def random_kernel(name, seed, most_trips=7):
    return _Writer(seed, most_trips).kernel(name)


class Given(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("table", ctypes.c_ushort * 6), ("last", ctypes.c_long))


class Little(ctypes.Structure):
    _fields_ = (("real", ctypes.c_float), ("whole", ctypes.c_int), ("small", ctypes.c_short))


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_float), ("y", ctypes.c_float), ("z", ctypes.c_float))


def native_library(source):
    """Compile without optimisation, so that the answer owes nothing to the passes that npusim relies on."""
    flags = ["--target=x86_64-linux-gnu", "-DNATIVE", "-std=c++17", "-ffp-contract=off", "-fPIC", "-Wno-everything"]
    clang([*flags, "-c", str(source), "-o", f"{source}.o"])
    subprocess.run([zig_path(), "ld.lld", "-shared", f"{source}.o", "-o", f"{source}.so"], check=True)
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(f"{source}.so")


def arguments(seed, blocks):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-(2**63), 2**63, INPUTS) >> rng.integers(0, 64, INPUTS)
    small = rng.integers(-300, 300, 12).tolist()
    given = Given(small[0], tuple(small[1:7]), int(inputs[7]))
    structs = given, Little(1.25, small[8], small[9]), Point(0.5, -3, 7.75)
    return inputs, np.zeros((blocks, OUTPUTS), np.int64), structs


def native_results(library, name, seed, blocks=5):
    inputs, out, structs = arguments(seed, blocks)
    for block in range(blocks):
        library[name](ctypes.c_void_p(inputs.ctypes.data), ctypes.c_void_p(out.ctypes.data), *structs, block)
    return out


def simulated(module, name, seed, blocks=5, **options):
    """Return the results, and the cycles of work that each core states, which the results decide."""
    inputs, out, structs = arguments(seed, blocks)
    with npusim.Device(**options):
        run = module[name][blocks](inputs, out, *map(bytes, structs))
    stated = {}
    for trace in run.execution.traces:
        cycles = sum(op.busy * count for op, count in trace.body.counts.items() if op.name == "scalar_work")
        stated |= dict.fromkeys(trace.cores, cycles)
    return out, stated
