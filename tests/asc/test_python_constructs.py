"""Python's statements, expressions and builtins on run-time values: each gives Python's result, warns or is refused.

A case is an expression, or statements that set `r`. It has the integers a (1 to 20) and b (1 to 3), and the float x.
"""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import random
import sys
import textwrap

import numpy as np
import pytest
from on_chip import failure, ub, wrap

from npusim import asc
from npusim.ir.builder import building

Pair = collections.namedtuple("Pair", "p q")
Color = enum.IntEnum("Color", "RED BLUE")
MODULES = functools, itertools, operator, sys, math, ub  # that only the cases name


@dataclasses.dataclass
class Box:
    v: int

    @property
    def double(self):
        return self.v * 2

    @double.setter
    def double(self, value):
        self.v = value // 2

    def __add__(self, other):
        return Box(self.v + other.v)

    def __iadd__(self, other):
        self.v += other.v
        return self


@dataclasses.dataclass(frozen=True)
class Frozen:
    v: int


class Slots:
    __slots__ = ("v",)


def array(values):
    return asc.array(asc.int32, values) if building() else values


AS_IN_PYTHON = [
    "a < b < 100 // b",
    "b - b > 0 > 10 // (b - b)",
    "(a > b) + (a > 0)",
    "(a > 5) is True",
    "a is None",
    "(a, b) == (a, 2)",
    "(a, (b, 1)) != (a, (2, 1))",
    "[a, b] == (a, b)",
    "(a % 2, b) in [(1, 3), (0, 2)]",
    "a > 9 and b > 1 or not b - 2",
    "1 if a - 5 and x else 2",
    "int(a / b) + math.trunc(-a / b) + int(x / b)",
    "(1, 2, 3, 4)[int(b / 2)]",
    "divmod(a, b)[1] + abs(b - a) + min(a, x) + max([a, b, 9])",
    "max(v * b for v in (a, x)) + sum((v for v in (a, b)), 10)",
    "any(v > 9 for v in (a, b)) + 2 * all(v > 1 for v in (a, b)) + 4 * any(10 // v for v in (1, 0))",
    "[sum(p * q for q in (1, x)) for p in (a, b)][1]",
    "[p * q for p in (a, b) for q in range(3) if q][3]",
    "{k: a + k for k in range(3)}[2] + len({k % 2 for k in range(5)})",
    "sum(map(float, [a, b])) + next(map(min, [a], [b])) + sum(filter(None, [0, 3]))",
    "next(v for v in (a, b)) + next((v for v in (1, 2) if v > 5), b)",
    "[1, 2, 3, 4][::-1][b] + [a, b][a > b] + (a, b, x)[1:][-1]",
    "list(enumerate([a, b], a))[1][0]",
    "(a - 9).bit_length() + 100 * (a - 9).bit_count()",
    "math.isqrt(a * a - 1) + math.isqrt(2**31 - 1 - a)",
    "math.gcd(-a * 4, 6 * b, 24) + math.lcm(a, b) + math.lcm(a - a, 0)",
    "math.prod((a, b), start=2) + math.fsum(v for v in (x, a))",
    "math.hypot(a, b, x)",
    "math.copysign(a, x) + math.copysign(2, (a - a) * -1.0)",
    "math.fmod(-a, b) + math.degrees(x) + math.radians(a)",
    "math.isclose(x, x + 0.25, abs_tol=b / 8.0) + 2 * math.isclose(a, 10, rel_tol=0.45)",
    "math.isclose(x, math.inf)",
    "functools.reduce(operator.mul, [a, b]) + list(itertools.accumulate([a, b]))[1]",
    "Pair(a, b)._replace(p=1).q + (Pair(a, b) == Pair(a, 2))",
    "(Color.RED, Color.BLUE)[b % 2] is Color.RED",
    "p, *q = a, b, 1; *s, t = q; r = p + q[0] + len(q) + len(s) + t",
    "p, *q, t = a, b; r = p * t + len(q)",
    "l = [a, b]; l[0], l[1] = l[1], l[0]; l.append(x); l[1:2] = []; r = l.pop() + l[0] + len(l)",
    "g = (v for v in (a, b)); r = sum(g) + sum(g)",
    "p = 1; g = (v * p for v in (a, b)); p = 2; r = sum(g)",
    "v = 5; l = [v for v in (a, b)]; r = v + l[0]",
    "r = 0\nfor i, v in enumerate([a, b], start=b):\n r += i * v",
    "r = 0\nfor i in range(a):\n r += next(iter([i])) + sum(v * i for v in (1, b))",
    "r = 0\nfor i in range(a):\n if i % 3 == b: continue\n if i > 12: break\n r += i\nelse:\n r += 1000",
    "r = 0\nwhile True:\n r += b\n if r > a: break",
    "f = a > 3\nfor i in range(b):\n f = f and i < 2\nr = f or a > 15",
    'o = Box(0)\nfor i in range(b):\n setattr(o, "v", getattr(o, "v") + a)\nr = o.v + getattr(o, "w", 5)',
    "o = Box(0)\nfor i in range(b):\n o.v += a\nr = o.double + (o + o).v",
    "o = Box(1)\nfor i in range(b):\n o.double = o.v + 4\nr = o.v",
    "o = Box(1); same = o; o += Box(a); r = same.v",
    "v = array([1, 2, a, 4]); r = v[b] + v[-1] + sum(v[1:]) + max(v) + (b in v) + (v == [1, 2, a, 4])",
]
# Each with what pyasc makes of it at a=7, b=3 and x=2.5, and words of the warning.
AS_IN_PYASC = [
    ("a / b", 2, "float(a) / b"),
    ("r = a; r /= b; r = r * x", 5, "float(a) / b"),
    ("math.sqrt(1 / a)", 0, "float(a) / b"),
    ("math.ceil(a / b / 2)", 1, "float(a) / b"),
    ("x // 2", 1.25, "math.floor(a / b)"),
    ("-(-a // b)", 2, "asc.ceildiv"),
    ("a // -2", -3, "math.floor(a / b)"),
    ("-a % b", -1, "(b - a % b) % b"),
    ("a or b", 1, "a if a else b"),
    ("a > 9 or 5", 1, "a if a else b"),
    ("a > 0 and x", 1, "a if a else b"),
    ("isinstance(a, int)", 0, "is_float()"),
]
REFUSED = [
    ("a is b", "write =="),
    ("(a, b) < (7, 4)", "compare their items"),
    ("max((a, 1), (b, 2))", "compare them with if"),
    ("list(filter(None, [a]))", "for loop with an if"),
    ("[1, 2, 3][1:b]", "only a tensor can be sliced"),
    ("[7, 3].index(b)", "for loop"),
    ("math.fmod(x, 2)", "a - int(a / b) * b"),
    ("math.tanh(x)", "math.tanh cannot take"),
    ("np.mean([a, b])", "sum(items)"),
    ("np.arange(5) * a", "index it first"),
    ('str(a) == "7"', "into text"),
    ('f"{[a]}"', "into text"),
    ('"{}".format(a)', "into text"),
    ("type(a) is int", "x.dtype"),
    ("a + 2**70", "64 bits"),
    ("a[0]", "'run-time number' object is not subscriptable"),
    ('eval("a")', "cannot call eval"),
    ("locals()", "cannot call locals"),
    ("sys.exit()", "cannot call exit"),
    ("p, q = a, b, 1", "3 values cannot be unpacked into 2"),
    ("l = [1, 2, 3, 4]; l[b] = 9", "make it an asc.array"),
    ("v = array([1, 2]); v[:] = [a, b]", "assign its items"),
    ("o = Frozen(1); o.v = a", "make a new one"),
    ("o = Slots(); o.v = a", "__slots__"),
    ("z = zip(range(a), range(a))\nfor i in z: pass\nfor i in z: pass", "only once"),
    ("z = zip([1, 2], [3, 4])\nfor i in range(b):\n for p in z: pass", "only once"),
    ("z = iter([1, 2])\nif a: next(z)", "only once"),
    ("z = iter([1, 2, 3])\nfor v in z:\n if v > b: break\nr = sum(z)", "only once"),
    ("l = collections.deque()\nfor i in range(b): l.append(1)", "cannot change inside"),
    ("l = bytearray(1)\nfor i in range(b): l[0] += 1", "cannot change inside"),
    ("l = [1, 2]\nwhile l: l.pop()", "cannot change inside"),
    ("try: pass\nexcept* ValueError: pass", "'try'"),
    ("ub().set_value(0, ub()[1])", "get_value(i)"),
    ("asc.muls(ub(), ub(), ub()[1], 8)", "get_value(i)"),
    ("math.sqrt(ub()[0])", "get_value(i)"),
    ("range(ub()[0])", "get_value(i)"),
    ("ub()[0] += 1", "set_value(i, x)"),
]


@asc.jit
def kernel(out, function, a, b, x):
    wrap(out).set_value(0, function(a, b, x))
    asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, wrap(out))


@pytest.fixture
def function(case, tmp_path):
    try:
        compile(case, "", "eval")
        case = f"r = {case}"
    except SyntaxError:
        pass
    source, names = tmp_path / "case.py", dict(globals())
    source.write_text(f"def function(a, b, x):\n{textwrap.indent(case, '    ')}\n    return r\n")
    exec(compile(source.read_text(), str(source), "exec"), names)
    return names["function"]


def simulated(staged, *arguments):
    out = np.zeros(8)
    run = kernel[1](out, staged, *arguments)
    return out[0], run.findings


@pytest.mark.parametrize("case", AS_IN_PYTHON)
def test_it_gives_pythons_value_with_no_finding(function):
    generator, staged = random.Random(17), asc.jit(function)
    for _ in range(8):
        arguments = generator.randint(1, 20), generator.randint(1, 3), generator.randint(-40, 40) / 4
        assert simulated(staged, *arguments) == (pytest.approx(float(function(*arguments)), rel=1e-5), []), arguments


@pytest.mark.parametrize(("case", "value", "words"), AS_IN_PYASC)
def test_it_gives_pyascs_value_with_a_warning(function, value, words):
    assert function(7, 3, 2.5) != value
    staged = asc.jit(function)
    for _ in range(2):  # the second launch finds the program staged
        found, (warning,) = simulated(staged, 7, 3, 2.5)
        assert (found, warning.severity, warning.lines[0].number) == (value, "warning", 2) and words in warning.message


@pytest.mark.parametrize("case", ["(1, 2, 3, 4)[a / b]", "r = 0\nfor i in range(a / b): r += 1.5"])
def test_a_quotient_that_is_only_an_index_or_a_count_gets_no_warning(function):
    assert simulated(asc.jit(function), 7, 3, 2.5) == (3, [])


@pytest.mark.parametrize(("case", "words"), REFUSED)
def test_it_is_refused_at_its_line_with_what_to_write(function, words):
    finding = failure(simulated, asc.jit(function), 7, 3, 2.5)
    assert words in finding.message and finding.lines[0].file == function.__code__.co_filename


class Awkward:
    # fmt: off
    def method(
        self, a, b, x,
    ):
        text = """
not the end
    def nor_this():"""
    # nor this
        return (a +
  len(text))
    def following(self): return 0
    # fmt: on


def test_a_function_is_read_to_its_end_however_it_is_indented():
    staged = functools.partial(asc.jit(Awkward.method), None)
    assert simulated(staged, 7, 3, 2.5) == (Awkward().method(7, 3, 2.5), [])
