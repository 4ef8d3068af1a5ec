"""An object that is selected at run time is the original, as in Python. A change to it is kept, or refused."""

import random
import runpy

import numpy as np
import pytest
from on_chip import assert_as_python, assert_fails, drain, in_kernel, ub, wrap

import npusim
from npusim import asc


class Count(asc.Struct):
    n = asc.Field(asc.int32)


class Outer(asc.Struct):
    inner = asc.StructField(Count)


class Holder:
    pass


@asc.jit
def first_above(counts, limit):
    for count in counts:
        if count.n > limit:
            return count
    return counts[0]


def by_index(n):
    few, many = [Count(), Count()], [Outer() for _ in range(6)]
    for i in range(n):
        few[i % 2].n += 1
        many[i % 6].inner.n += i
    return few[0].n, few[1].n, *[outer.inner.n for outer in many]


def by_branch(n):
    a, b = Count(n=1), Count(n=2)
    chosen, same = a if n % 2 else b, (b, a)[n % 2]
    chosen.n += 10
    seen = same.n
    a.n += 100
    return a.n, b.n, chosen.n, seen


def read_before_the_change(n):
    counts, total = [Count(n=1), Count(n=2)], 0
    chosen = counts[n % 2]
    for _ in range(n):
        total += chosen.n
        counts[1].n *= 2
    return total, chosen.n


def by_attribute(n):
    a, b, holder = Count(n=1), Count(n=2), Holder()
    holder.count = a
    if n % 2:
        holder.count = b
    for i in range(n):
        holder.count.n += i
    b.n += 100
    return a.n, b.n, holder.count.n


def by_return_and_zip(n):
    counts = [Count(n=1), Count(n=5), Count(n=9)]
    first_above(counts, n).n = 0
    for i, count in zip(range(n), counts):
        count.n += 10 * i
    return [count.n for count in counts]


def local_copies(n):
    outer = Outer()
    copies = outer.create_local(), outer.create_local()
    copies[n % 2].inner.n = 5
    return outer.inner.n, copies[0].inner.n, copies[1].inner.n


def sizes(n):
    tensors = [ub(), ub()]
    tensors[n % 2].set_size(4)
    return [tensor.get_size() for tensor in tensors]


@pytest.mark.parametrize("n", [0, 1, 4, 9])
def test_a_change_reaches_every_name_of_the_object(n):
    for function in (by_index, by_branch, read_before_the_change, by_attribute):
        assert_as_python(function, n)
    counts = [1, 5, 9]
    counts[{0: 0, 1: 1, 4: 1, 9: 0}[n]] = 0
    assert in_kernel(by_return_and_zip, n) == [count + 10 * i * (i < n) for i, count in enumerate(counts)]
    assert in_kernel(local_copies, n) == ([0, 0, 5] if n % 2 else [0, 5, 0])
    assert in_kernel(sizes, n) == ([64, 4] if n % 2 else [4, 64])


def random_statements(rng, depth):
    lines = []
    for _ in range(rng.randint(2, 4)):
        x, y, z = (rng.choice(["a", "b", "c", "h.held"]) for _ in "xyz")
        bit = f"(n + total) >> {rng.randrange(3)} & 1"
        if depth < 2 and rng.random() < 0.3:
            lines += [rng.choice([f"if {bit}:", "for _ in range(n % 4):"])]
            lines += [f"    {line}" for line in random_statements(rng, depth + 1)]
            continue
        selections = [f"{y} if {bit} else {z}", f"({y}, {z})[{bit}]", y, f"Count(n={y}.n + 1)"]
        changes = [f"{x}.n += {rng.randint(1, 9)}", f"({x}, {y})[{bit}].n += 7", f"total += {x}.n"]
        lines += [rng.choice([f"{x} = {rng.choice(selections)}", rng.choice(changes)])]
    return lines


@pytest.mark.parametrize("seed", [*range(40), 51, 133, 285, 374, 423, 495])
def test_random_aliases_agree_with_python_or_are_refused(seed, tmp_path):
    rng = random.Random(seed)
    lines = [
        "a, b, c, h, total = Count(n=1), Count(n=20), Count(n=300), Holder(), 0",
        "h.held, first = Count(n=4000), (a, b, c)",
        *random_statements(rng, 0),
        *random_statements(rng, 0),
        "return total, *[count.n for count in (a, b, c, h.held, *first)]",
    ]
    path = tmp_path / "aliases.py"
    path.write_text("\n    ".join(["def function(n):", *lines]) + "\n")
    function = runpy.run_path(str(path), {"Count": Count, "Holder": Holder})["function"]
    try:
        for n in (2, 7):
            assert in_kernel(function, n) == list(function(n))
    except npusim.KernelError as error:
        assert "passes it from one name to another" in str(error)


def test_a_loop_sets_up_tensors_and_parameters_and_takes_turns_with_buffers():
    @asc.jit
    def kernel(x, y):
        pipe, queue = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 0)
        pipe.init_buffer(queue, 2, 64)
        tiles = [asc.LocalTensor(asc.int32, asc.TPosition.VECIN, 1024, 16) for _ in range(2)]
        halves, params = [wrap(x), wrap(x)], [asc.DataCopyParams(1, 1, 0, 0) for _ in range(2)]
        for i in range(2):
            halves[i].set_global_buffer(x + 16 * (1 - i))
            params[i].block_len = 2
            queue.alloc_tensor(tiles[i])
        for i in range(3):
            queue.free_tensor(tiles[i % 2])
            queue.alloc_tensor(tiles[i % 2])
        for i in asc.static_range(2):
            asc.data_copy(tiles[i], halves[i], params[i])
        drain()
        for i in range(2):
            asc.data_copy(wrap(y + 16 * i), tiles[i], 16)
            queue.free_tensor(tiles[i])

    x, y = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    assert kernel[1](x, y).findings == []
    assert (y == np.roll(x, 16)).all()


@pytest.mark.parametrize("n", [0, 1, 5])
def test_arrays_are_selected_by_an_index(n):
    def fibonacci(n):
        arrays = [asc.array(asc.uint8, [1, 200]), asc.array(asc.uint8, [2, 100])]
        for i in range(n):
            for j in range(2):
                arrays[i % 2][j] += arrays[1 - i % 2][j]
        return *arrays[0], *arrays[1], arrays[n % 2][0]

    expected = np.array([[1, 200], [2, 100]], np.uint8)
    for i in range(n):
        expected[i % 2] += expected[1 - i % 2]
    assert in_kernel(fibonacci, n) == [*expected.flat, expected[n % 2, 0]]


def first_buffer(gm):
    tensors = [asc.GlobalTensor(), asc.GlobalTensor()]
    for i in range(2):
        tensors[i].set_global_buffer(gm.get_phy_addr(i))  # here


def shape_of_a_selected_tensor(gm):
    a, b = ub(), ub()
    (a if gm.get_value(0) else b).set_shape_info(asc.ShapeInfo((8, 8)))
    a.get_shape_info()  # here


def swapped_and_changed(gm):
    a, b = ub(), ub()
    for i in range(3):  # here
        a.set_size(i)
        a, b = b, a


def selected_list(gm):
    rows = [[1, 2], [3, 4]]
    rows[gm.get_value(0)][0] = 5  # here


def original_of_a_selected_list(gm):
    a, b = [1, 2], [3, 4]
    chosen = a if gm.get_value(0) else b
    a.reverse()  # here
    gm.set_value(0, chosen[0])


def replaced_tensor(gm):
    tensors = [ub(), ub()]
    for i in range(2):
        tensors[i] = ub()  # here


def swapped_arrays(gm):
    a, b = asc.array(asc.int32, 2), asc.array(asc.int32, 2)
    for _ in range(3):  # here
        a, b = b, a


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (first_buffer, "asc.static_range"),
        (shape_of_a_selected_tensor, "set up each one before it is selected"),
        (swapped_and_changed, "tensors[i % 2]"),
        (selected_list, "use an asc.array"),
        (original_of_a_selected_list, "use an asc.array"),
        (replaced_tensor, "queue.alloc_tensor(tensors[i])"),
        (swapped_arrays, "arrays[i % 2]"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_a_remedy(body, remedy):
    assert_fails(body, "unsupported", remedy, np.zeros(8, np.int32))
