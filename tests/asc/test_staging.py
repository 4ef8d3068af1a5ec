from __future__ import annotations

import sys
import types

import numpy as np
import pytest
from on_chip import assert_fails, failure, in_gm, wrap

import npusim
from npusim import asc


def computed(function, *arguments, dtype=np.int64, count=None):
    """Return what a jit function returns for run-time arguments."""

    @asc.jit
    def kernel(out, function, a, b):
        results = function(*[value for value in (a, b) if value is not None])
        for place, value in enumerate(results):
            wrap(out).set_value(place, value)
        wrap(out).set_value(31, len(results))
        asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, wrap(out))

    out = np.zeros(32, dtype)
    kernel[1](out, asc.jit(function), *arguments, *[None] * (2 - len(arguments)))
    return out[: int(out[31])].tolist()


def test_division_truncates_and_the_remainder_follows_the_dividend():
    def divide(a, b):
        return a / b, a // b, a % b, -a // b, a % -b, (-a).ceildiv(b), asc.ceildiv(-a, 4), -7 // 2

    assert computed(divide, -7, 2) == [-3, -3, -1, 3, -1, 4, 2, -4]


def test_integers_have_32_bits_unless_widened():
    def square(a):
        return a * a, a.cast(asc.int64) * a, a << 15, -a >> 1, a.cast(asc.int8), (-a).cast(asc.uint32) > 5

    assert computed(square, 70_000) == [605_032_704, 4_900_000_000, -2_001_207_296, -35_000, 112, 1]


def test_floats_have_32_bits():
    def mix(x, n):
        return x + 1, n / 2.0, float(n) / 2, int(-x / 1e7), min(x, n), abs(-x)

    assert computed(mix, 2.0**24, 3, dtype=np.float64) == [2**24, 1.5, 1.5, -1, 3, 2**24]


def test_annotations_choose_the_type_even_as_text():
    @asc.jit
    def kernel(out: asc.GlobalAddress, wide: asc.int64, real: float, narrow: int):
        wrap(out).set_value(0, wide * wide + (real / 2 == 1.5))
        asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, wrap(out))

    out = np.zeros(1, np.int64)
    kernel[1](out, 2**20, 3, 0)
    assert out[0] == 2**40 + 1
    for narrow, words in [
        (2**31, "declare it as int64"),
        (1.5, "cannot hold"),
        (np.nan, "cannot hold"),
        (out, "array"),
    ]:
        with pytest.raises(npusim.InputError, match=words):
            kernel[1](out, 0, 0, narrow)
    with pytest.raises(npusim.InputError, match="'out' must be a NumPy array"):
        kernel[1]([0], 0, 0, 0)
    with pytest.raises(npusim.InputError, match="missing a required argument"):
        kernel[1](out)


def control_flow(a, b):
    total, steps, previous, current = 0, 0, 0, 1
    for i in range(a, -3, -2):
        previous, current = current, previous + current
        for j in range(b):
            if i > j and j != 2 or not i:  # noqa: RUF021
                total += i * j
            elif 0 < i <= 2:
                total -= 1
            else:
                total += 100 if i in (-1, 4) else 1000
    n = a + 1
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return (
        total,
        steps,
        previous,
        b != 0 and a // b > 1,
        (10, 20, 30)[a % 3],
        np.arange(2, 10)[b],
        sum(k * a for k in (1, 2)),
    )


def early_return(a, b):
    if a > b:
        if b == 0:
            return 0, 0
        a -= b
    elif a == b:
        return 1, a
    return a, b


@pytest.mark.parametrize("function", [control_flow, early_return])
@pytest.mark.parametrize("arguments", [(0, 0), (6, 0), (6, 4), (7, 7), (1, 5)])
def test_control_flow_agrees_with_python(function, arguments):
    assert computed(function, *arguments) == list(function(*arguments))


def test_a_variable_widens_when_a_loop_makes_it_a_float():
    def mean(n):
        total = 0
        for i in range(n):
            total += i * 0.5
        return [total]

    assert computed(mean, 3, dtype=np.float32) == [1.5]


class Counter:
    def __init__(self):
        self.count, self.last = 0, -1

    @asc.jit
    def see(self, value):
        if value % 3 == 0:
            self.count += 1
            self.last = value


def test_attributes_change_in_run_time_loops_and_branches():
    def count(n):
        first, second, params = Counter(), Counter(), asc.DataCopyParams()
        for i in range(n):
            first.see(i)
            params.block_len += 2
        second.see(n + 1)
        return first.count, first.last, second.count, second.last, params.block_len

    assert computed(count, 8) == [3, 6, 1, 9, 16]


class Tally(Counter):
    @asc.jit
    def __init__(self, step):
        super().__init__()
        self.step = step

    def bump(self):
        self.count += self.step


def test_a_plain_method_changes_attributes_as_often_as_it_is_reached():
    def count(n):
        often, never = Tally(2), Tally(2)
        for _ in range(n):
            often.bump()
            often.see(3)
        if n > 10:
            never.bump()
        return often.count, never.count, *reversed(range(2))

    assert computed(count, 4) == [12, 0, 1, 0]


def test_misuse_of_jit_is_named():
    with pytest.raises(npusim.InputError, match="made by def"):
        asc.jit(Counter)
    with pytest.raises(npusim.InputError, match=r"asc\.KernelType"):
        asc.jit(kernel_type="AIV_ONLY")
    with pytest.raises(npusim.InputError, match="blocks, stream"):
        uses_globals[1, None, 0]


def test_arrays_take_run_time_indices():
    def histogram(n):
        bins = asc.array(asc.int32, 3, 0)
        for i in range(n):
            bins[i % 3] += i
        return [bins[i] for i in asc.static_range(3)]

    assert computed(histogram, 7) == [9, 5, 7]


class Inner(asc.Struct):
    scale = asc.Field(asc.float32, default=0.5)


class Tiling(asc.Struct):
    length = asc.Field(asc.int64)
    inner = asc.StructField(Inner)


def test_structures():
    def read(tiling):
        mine = tiling.create_local()
        for _ in range(3):
            mine.length += 1
        return tiling.length, mine.length, tiling.inner.scale

    assert computed(read, Tiling(length=2**40), dtype=np.float64) == [2**40, 2**40 + 3, 0.5]
    with pytest.raises(npusim.InputError, match="did you mean 'length'"):
        Tiling(lenght=1)
    with pytest.raises(npusim.InputError, match="length must be a number"):
        computed(read, Tiling(length="8"))


def test_scalar_bit_instructions_and_casts():
    def bits(word, x):
        return (
            asc.scalar_get_count_of_value(word, 1), asc.scalar_get_count_of_value(word, 0),
            asc.scalar_get_sff_value(word, 1), asc.scalar_get_sff_value(word, 0), asc.scalar_get_sff_value(0, 1),
            asc.scalar_count_leading_zero(word), asc.count_bits_cnt_same_as_sign_bit(-word),
            asc.scalar_cast(x, asc.int32, asc.RoundMode.CAST_ROUND),
            asc.scalar_cast(x, asc.int32, asc.RoundMode.CAST_RINT),
        )  # fmt: skip

    assert computed(bits, 0b11100, 2.5) == [3, 61, 2, 0, -1, 59, 58, 3, 2]


def test_tensors_carry_sizes_and_shapes():
    def sizes(n):
        tensor, view = asc.LocalTensor(asc.float32, asc.TPosition.VECIN, 64, n), asc.LocalTensor(asc.float32)
        tensor.set_shape_info(asc.ShapeInfo([n // 8, 8]))
        view.set_addr_with_offset(tensor, 8)
        shape = tensor.get_shape_info()
        return (
            view.get_phy_addr(),
            tensor.reinterpret_cast(asc.int8).get_size(),
            shape.shape(0),
            asc.get_shape_size(shape),
        )

    assert computed(sizes, 40) == [96, 160, 5, 40]


FACTOR, SETTINGS = 2, {"offset": 0}


@asc.jit
def uses_globals(out, constant: asc.ConstExpr[int]):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(out)
    tensor.set_value(offset=0, value=FACTOR * constant)
    asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, tensor)


@asc.jit
def uses_a_dict(out):
    uses_globals(out, SETTINGS["offset"])


def test_a_kernel_is_staged_again_when_what_it_read_changes(monkeypatch):
    def result(kernel, *arguments):
        out = np.zeros(1, np.float32)
        program = kernel[1](out, *arguments).execution.launch.program
        return out[0], program

    (first, program), (_, again) = result(uses_globals, 3), result(uses_globals, 3)
    assert (first, result(uses_globals, 4)[0], result(uses_a_dict)[0]) == (6, 8, 0)
    assert program is again
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 5)
    monkeypatch.setitem(SETTINGS, "offset", 2)
    assert (result(uses_globals, 3)[0], result(uses_a_dict)[0]) == (15, 10)


def has_a_lambda():
    _ = lambda: 0  # noqa: E731  # here


def imports():
    import math  # noqa: F401  # here


def raises():
    raise ValueError  # here


def prints():
    print(1)  # here


def leaks_from_a_branch():
    if asc.get_block_idx():
        x = 1
    asc.scalar_work(x)  # here


def appends_in_a_loop():
    items = []
    for i in range(4):
        items.append(i)  # here


def branches_in_plain_python():
    sorted([1, asc.get_block_idx()])  # here


def mistypes_a_name():
    asc.data_cpy()  # here


def mistypes_a_method():
    asc.TQue(asc.TPosition.VECIN, 1).dequeue(asc.float16)  # here


def uses_what_is_not_simulated():
    asc.load_image_to_local()  # here


def asserts():
    assert asc.get_block_idx() > 0  # here


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (has_a_lambda, "cannot contain 'lambda'"),
        (imports, "cannot contain 'import'"),
        (raises, "cannot contain 'raise'"),
        (prints, "asc.printf"),
        (leaks_from_a_branch, "only one side"),
        (appends_in_a_loop, "asc.array"),
        (branches_in_plain_python, "run-time value"),
        (mistypes_a_name, "did you mean 'data_copy'"),
        (mistypes_a_method, "did you mean 'deque'"),
        (uses_what_is_not_simulated, "does not simulate"),
        (asserts, "assertion"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(body, words):
    assert_fails(body, "unsupported", words)


def test_a_kernel_returns_nothing():
    assert "cannot return a value" in failure(asc.jit(early_return)[1], 1, 2).message


@pytest.mark.parametrize("name", sorted(asc.unsupported.NAMES))
def test_no_pyasc_name_is_a_silent_no_op(name):
    assert name not in vars(asc)
    assert failure(in_gm, lambda: getattr(asc, name)()).kind == "unsupported"


class FakeTensor:
    def __init__(self, array, dtype="float32", device="cpu"):
        self.array, self.dtype, self.device, self._base = array, dtype, types.SimpleNamespace(type=device), None

    def detach(self):
        return self

    def view(self, dtype):
        return FakeTensor(self.array.view(dtype), dtype)

    def numpy(self):
        assert self.dtype != "bfloat16"
        return self.array


def test_torch_tensors_are_filled_in_place(monkeypatch):
    torch = types.SimpleNamespace(Tensor=FakeTensor, bfloat16="bfloat16", int16="int16")
    monkeypatch.setitem(sys.modules, "torch", torch)
    single, brain = FakeTensor(np.zeros(1, np.float32)), FakeTensor(np.zeros(1, np.uint16), torch.bfloat16)
    for tensor in (single, brain):
        uses_globals[1](tensor, 1)
    assert (single.array[0], brain.array[0]) == (2, 0x4000)
    with pytest.raises(npusim.InputError, match="CPU tensors"):
        uses_globals[1](FakeTensor(single.array, device="npu"), 1)


def bump(counts):
    counts[0] += 1


@pytest.mark.parametrize("how", ["element", "remove", "next", "helper", "add", "set"])
def test_a_container_cannot_change_in_a_run_time_loop(how):
    @asc.jit
    def body():
        counts, array, seen = [0, 1], np.zeros(2), set()
        items, more = iter(counts), []
        for _ in range(2):
            if how == "element":
                array[0] += 1
            elif how == "add":
                more += [1]
            elif how == "remove":
                counts.remove(1)
            elif how == "set":
                seen.add(1)
            else:
                next(items) if how == "next" else bump(counts)

    assert "cannot change inside a run-time loop" in failure(in_gm, body).message


def test_a_list_grows_in_place():
    def function(a):
        items = alias = [a]
        items += [a + 1]
        return alias

    assert computed(function, 4) == [4, 5]
