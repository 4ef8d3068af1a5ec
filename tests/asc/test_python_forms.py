"""Ordinary Python in a kernel means what it means in Python, or is refused with what to write instead."""

import inspect
import math

import numpy as np
import pytest
from on_chip import assert_as_python, assert_fails, drain, failure, in_gm, in_kernel, ub, wrap

from npusim import asc

TABLE = np.arange(12).reshape(3, 4) ** 2


def loops(start, stop, step):
    forwards = backwards = paired = 0
    for j, i in enumerate(range(start, stop, step), 2):
        forwards += j * i
    for j, i in enumerate(reversed(range(start, stop, step))):
        if j == 5:
            break
        backwards += (j + 1) * i
    for i, weight, k in zip(range(start, stop, step), (3, 5, 7, 11, 13), range(100)):
        paired += i * weight + k
    members = [x in range(start, stop, step) for x in (-6, -1, 0, 3, 4, 9)]
    return forwards, backwards, paired, len(range(start, stop, step)), len(range(stop)), *members


@pytest.mark.parametrize("bounds", [(0, 9, 1), (0, 40, 8), (-6, 10, 3), (9, -7, -2), (4, 4, 1), (5, 0, 2), (0, 5, -1)])
def test_run_time_ranges_can_be_enumerated_reversed_and_zipped(bounds):
    assert_as_python(loops, *bounds)


@pytest.mark.parametrize(("a", "b"), [(40, 16), (-40, 16), (40, -16), (48, 16), (-7, -2), (0, 3), (2**31 - 1, 2**20)])
def test_a_rounded_quotient_of_integers_is_pythons(a, b):
    def quotients(a, b):
        return math.ceil(a / b), math.floor(a / b), round(a / b), math.ceil(float(a) / b), math.ceil(7 / 2)

    assert_as_python(quotients, a, b)


@pytest.mark.parametrize("x", [2.5, 3.5, -2.5, -0.25, 7.0])
def test_functions_of_floats(x):
    def functions(x):
        tests = math.isnan(x), math.isinf(x * math.inf), math.isfinite(x), math.isnan(x * math.inf * 0)
        remedies = round(x * 100.0) / 100.0, x - math.floor(x / 2) * 2
        return math.ceil(x), math.floor(x), math.trunc(x), round(x), math.fabs(x), x**3, x**-2, *tests, *remedies

    assert_as_python(functions, x)


@pytest.mark.parametrize("n", [1, 2, 40])
def test_functions_of_integers(n):
    def functions(n):
        powers = n**0, n**1, n**2, n**5, n**-1, n**0.5, n**-0.5, n**1.5, n**2.0 / 3, pow(n, 3), math.pow(n, 2) / 3
        numpys = np.sqrt(n), np.maximum(n, 3), np.float32(n) / 3, np.int64(n) * 2**30, np.int32(3) * n
        return math.sqrt(n), *powers, *numpys, *divmod(n, 7), TABLE[n % 3, 2], TABLE[1, n % 4]

    assert_as_python(functions, n)


@pytest.mark.parametrize(("a", "b"), [(0, 0), (0, 3), (2, 3)])
def test_containers_of_run_time_values(a, b):
    def containers(a, b):
        products = [x * y for x in (a, b) for y in range(3) if y != 1]
        by_name = {**{name: a + len(name) for name in ("x", "yy")}, "z": b}
        tests = any([a, b]), all(x > 1 for x in (a, b)), 3 in (a, b), a in {0, 1}
        constants = max((1, -4), key=abs), int("11", 2), len(f"{3:04d}{'a'!r}"), range(2, 9)[3], len(range(5))
        return sum(products), max(products), by_name["yy"], by_name["z"], *tests, *constants

    assert_as_python(containers, a, b)


def refused(n, t):
    """Each case is a construct, with words of its refusal."""
    if CASE == "write if and elif":
        match n:
            case 0:
                pass
    if CASE == "no exceptions":
        try:  # noqa: SIM105
            pass
        except ValueError:
            pass
    if CASE == "statement of its own":
        _ = (n := 1)
    if CASE == "use get_value(i) and set_value(i, x)":
        t[0] = 1.0
    if CASE == "tensor[i] is a view" and t[0]:
        pass


CASE = ""


@pytest.mark.parametrize(
    "words", [line.split('"')[1] for line in inspect.getsource(refused).splitlines() if "CASE ==" in line]
)
def test_a_refused_statement_has_a_remedy(words, monkeypatch):
    monkeypatch.setitem(globals(), "CASE", words)
    assert words in failure(in_gm, lambda: asc.jit(refused)(asc.get_block_idx(), ub())).message


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("math.log(n)", "math.log cannot take a run-time value"),
        ("np.exp(n)", "numpy.exp cannot take a run-time value"),
        ("math.ceil(n // 16)", "write math.ceil(a / b)"),
        ("round(n * 0.5, 2)", "takes no digits"),
        ("2**n", "1 << n"),
        ("n**0.3", "multiple of 0.5"),
        ("n * 0.5 % 2", "a - math.floor(a / b) * b"),
        ("asc.sqrt(n)", "math.sqrt(x)"),
        ("asc.cast(n, asc.float32)", "x.cast(dtype)"),
        ("np.clip(n, 0, 3)", "min(max(x, low), high)"),
        ("np.zeros(n)", "asc.array"),
        ("asc.TPosition(n)", "tuple of its members"),
        ("pow(n, 2, 3)", "no modulus"),
        ("asc.min(n, 3)", "min(a, b)"),
        ("asc.adv.ceil(n)", "math.ceil(x)"),
        ("asc.float32(n)", "x.cast(asc.float32)"),
        ("n.astype(asc.float32)", "use cast"),
        ("{0: 1}[n]", "key of a dict"),
        ("{0: 1}.get(n)", "key of a dict"),
        ("[i for i in range(n)]", "write a for loop"),
        ("sum(range(n))", "write a for loop"),
        ("list(enumerate(range(n)))", "write a for loop"),
        ("[i for i in range(4) if i < n]", "if of a comprehension"),
        ("[0] * n", "asc.array of the largest length"),
        ("asc.static_range(n)", "write range"),
        ("asc.array(asc.int32, n)", "largest length"),
        ("asc.static_assert(n > 0)", "write assert"),
        ("sorted([n, 1])", "sorted needs a constant"),
        ("asc.printf(f'{n:d}')", "f-string"),
        ("asc.printf('%d' % n)", "f-string"),
        ("asc.printf(str(n))", "f-string"),
        ("t[8:16]", "write tensor[offset:]"),
        ("t[1, 2]", "write tensor[offset:]"),
        ("t[0] == 0", "get_value"),
        ("n + t[0]", "get_value"),
        ("t * t", "asc.add"),
        ("sum(t)", "get_value"),
        ("len(t)", "get_size"),
        ("asc.adv.conv3d(t)", "asc.adv.conv3d is part of Ascend C, but npusim does not simulate it"),
        ("asc.TPipe().get_base_addr()", "does not simulate"),
        ("asc.tanh(t, t)", "use asc.adv.tanh"),
        ("asc.DataCopy(t, t, 8)", "did you mean 'data_copy'?"),
    ],
)
def test_a_refused_expression_is_named_with_a_remedy(expression, words, tmp_path):
    source = tmp_path / "body.py"
    source.write_text(f"def body():\n    n, t = asc.get_block_idx(), ub()\n    {expression}  # here\n")
    names = dict(globals())
    exec(compile(source.read_text(), str(source), "exec"), names)
    assert_fails(names["body"], "unsupported", words)


def test_only_a_close_name_is_suggested():
    assert failure(in_gm, asc.jit(misses_a_name)).message == "unknown attribute of asc 'fourier'"


def misses_a_name():
    asc.fourier()


# Forms of pyasc


def test_an_index_gives_a_view():
    def body(source, target):
        local = ub()
        asc.data_copy(local[8], source[16 + asc.get_block_idx()], 8)
        drain()
        asc.data_copy(target[8], local[8], 8)

    source, target = np.arange(32, dtype=np.float32), np.zeros(16, np.float32)
    in_gm(asc.jit(body), source, target)
    assert target.tolist() == [0] * 8 + list(range(16, 24))


def test_a_user_tag_travels_with_its_buffer():
    def tags(n):
        pipe, queue, seen = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 2), 0
        pipe.init_buffer(queue, 2, 64)
        first = queue.alloc_tensor(asc.float32)
        untagged = first.get_user_tag()
        first.set_user_tag(7)
        queue.enque(first)
        for i in range(n):
            following = queue.alloc_tensor(asc.float32)
            following.set_user_tag(i + 1)
            queue.enque(following)
            oldest = queue.deque(asc.float32)
            seen = seen * 10 + oldest[8:].get_user_tag()
            queue.free_tensor(oldest)
        queue.free_tensor(queue.deque(asc.float32))
        return untagged, seen

    assert in_kernel(tags, 5) == [-1, 71234]


class Tiling(asc.Struct):
    length = asc.Field(asc.int32)
    total = asc.Field(asc.int64)
    scale = asc.Field(asc.float32)


def test_fields_that_the_kernel_fills_have_the_methods_and_types_of_run_time_values():
    def fields(n):
        t = Tiling(length=100, total=n, scale=2)
        return (
            t.length.ceildiv(16),
            (t.length + 1).ceildiv(n),
            t.length.cast(asc.int64) << 30,
            t.total << 30,
            t.scale / n,
        )

    assert in_kernel(fields, 8) == [7, 13, 100 * 2**30, 2**33, 0.25]


@asc.jit
def doubles(x, y, rows: int):
    first, fixed = asc.LocalTensorAuto(asc.float32, (rows, 8)), asc.LocalTensorAuto(asc.float32, 8)
    second = asc.LocalTensorAuto(asc.float32, rows * 8)
    asc.data_copy(first, wrap(x), rows * 8)
    asc.duplicate(fixed, -1.0, 8)
    asc.adds(second, first, 0.0, rows * 8)
    asc.add(second, second, first, second.get_size())
    asc.data_copy(wrap(y), second, rows * 8)


@pytest.mark.parametrize("rows", [1, 5, 3000])
def test_an_automatic_tensor_takes_a_run_time_shape(rows):
    x, y = np.arange(rows * 8, dtype=np.float32), np.zeros(rows * 8, np.float32)
    assert not doubles[1](x, y, rows).findings
    assert (y == 2 * x).all()


def test_automatic_tensors_of_a_run_time_shape_must_fit():
    x = np.zeros(32_000, np.float32)
    assert failure(doubles[1], x, x.copy(), 4000).kind == "capacity"


def test_the_shape_of_an_automatic_tensor_cannot_follow_a_loop():
    def body():
        for i in range(1, 4):
            asc.LocalTensorAuto(asc.float32, 8 * i)  # here

    assert_fails(body, "unsupported", "largest shape")
