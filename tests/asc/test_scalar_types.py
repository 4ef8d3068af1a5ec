"""Run-time scalars have C's types: unsigned arithmetic, declarations, and augmented assignments."""

import operator

import numpy as np
import pytest
from on_chip import assert_fails, in_kernel

from npusim import asc, tik


def murmur_finaliser(h):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        h = (h ^ h >> shift) * factor
    return h ^ h >> 16


def test_a_hash_wraps_at_32_bits_in_both_languages():
    assert in_kernel(hash_of, 12345) == [1011272156]
    t = tik.Tik()
    y, ub = (t.Tensor("uint32", (8,), scope) for scope in (tik.scope_gm, tik.scope_ubuf))
    for place in range(8):
        ub[place].set_as(murmur_finaliser(t.Scalar("uint32", init_value=12345 + place)))
    t.data_move(y, ub, 0, 1, 1, 0, 0)
    hashes = t.BuildCCE("hashes", [], [y]).start_debug({})[0]
    assert (hashes == murmur_finaliser(np.arange(12345, 12353, dtype=np.uint32))).all()


def hash_of(n):
    return [murmur_finaliser(n.cast(asc.uint32))]


@pytest.mark.parametrize("dtype", [asc.uint32, asc.uint64])
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.xor, operator.floordiv])
def test_a_constant_that_fits_takes_the_unsigned_type(dtype, function):
    constants = 2**31, 0x9E3779B9, 2**dtype.bits - 1

    def combine(x):
        return [part for c in constants for y in (function(x, c), function(c, x)) for part in (y >> 20, y % 1000)]

    def body(n):
        return combine(n.cast(dtype))

    assert in_kernel(body, -77) == [part[0] for part in combine(np.array([-77]).astype(dtype.numpy))]


@asc.jit
def find(n, wanted):
    for i in range(n):
        if i == wanted:
            return i
    return -1


@pytest.mark.parametrize("dtype", [asc.uint32, asc.uint64])
def test_a_negative_constant_stays_negative_beside_unsigned_values(dtype):
    def body(count):
        n, last, lowest = count.cast(dtype), -1, 0
        either = -2 if count > 3 else 0
        for i in range(n):
            if i == 100:
                last = either = i
        for i in range(-3, n):
            lowest = min(lowest, i)
        return find(n, 100), find(n, 4), last, either, lowest, (-1, n)[count % 2], n if count < 0 else -5

    assert in_kernel(body, 10) == [-1, 4, -1, -2, -3, -1, -5]


def test_a_large_constant_leaves_a_variable_unsigned():
    def body(n):
        a = 0xFFFFFFFF if n else n.cast(asc.uint32)
        b = n.cast(asc.uint32) if n == 0 else 0xFFFFFFFF
        return a + 2, b + 2

    assert in_kernel(body, 1) == [1, 1]


@asc.jit
def low_byte(x) -> asc.uint8:
    return x


@asc.jit
def shifted(x: "asc.int64"):
    return x << 40


class Counter:
    @asc.jit
    def __init__(self):
        self.annotated: asc.uint8 = 250
        self.numbered = asc.number(250, asc.uint8)


def test_declared_types_hold():
    def body(n):
        one: asc.uint32 = 1
        wide: asc.int64 = n
        half: asc.float32 = 5
        length: asc.int32 = 2
        later: asc.int8
        like_one: one.dtype = -1
        byte, counter = asc.number(250, asc.uint8), Counter()
        undeclared = byte
        for _ in range(n):
            byte += 1
            undeclared += 1
            counter.annotated += 1
            counter.numbered = counter.numbered + 1
        later = n * 20
        wrapped = byte, counter.annotated, counter.numbered, low_byte(n + 250)
        inner = [byte for byte in (300,) * length]
        return one - n > 0, wide << 40, shifted(n), half / n, later, like_one, undeclared, *inner, *wrapped

    assert in_kernel(body, 10) == [1, 10 << 40, 10 << 40, 0.5, -56, 2**32 - 1, 260, 300, 300, 4, 4, 4, 4]


@asc.jit
def count_call(calls, result):
    calls[0] += 1
    return result


def test_an_augmented_assignment_evaluates_its_target_once():
    def body(n):
        calls, items, counter = asc.array(asc.int32, 1), asc.array(asc.int32, 2), Counter()
        count_call(calls, items)[count_call(calls, n)] += 5
        count_call(calls, counter).annotated += 1
        return *calls, *items, counter.annotated

    assert in_kernel(body, 1) == [3, 0, 5, 251]


def test_an_index_out_of_range_is_named_with_the_length():
    def body(gm):
        items = asc.array(asc.int32, 4)
        items[3 * asc.get_block_idx()] = 1  # here
        gm.set_value(0, items[0])

    assert_fails(body, "out_of_bounds", "index 6 is outside 0 to 3; the length is 4", np.zeros(1, np.int32), blocks=3)
