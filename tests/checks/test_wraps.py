"""Integers that wrap on their way to an address or a count are named, but those of a hash are not."""

import numpy as np
import pytest
from on_chip import drain, in_gm
from small_kernels import ub

from npusim import asc


def messages_at(offset):
    def body(x):
        asc.data_copy(ub(), x[offset(asc.get_block_idx() + 2**16) :], 8)

    return [finding.message for finding in in_gm(body, np.zeros(1024, np.float32)).findings]


@pytest.mark.parametrize(
    ("offset", "words"),
    [
        (lambda n: (n * n + 15) & ~15, "65536 * 65536 overflows int32"),
        (lambda n: (n * n + 15) & ~(n // 4096 - 1), "65536 * 65536 overflows int32"),
        (lambda n: (n * n) >> 1, "65536 * 65536 overflows int32"),
        (lambda n: (n.cast(asc.int64) * n).cast(asc.uint32), "4294967296 does not fit uint32 and wraps to 0"),
        (lambda n: (n + 8).cast(asc.uint16), "65544 does not fit uint16 and wraps to 8"),
        (lambda n: (n // 256).cast(asc.uint8), "256 does not fit uint8 and wraps to 0"),
    ],
)
def test_a_wrap_on_the_way_to_an_address_is_named(offset, words):
    (message,) = messages_at(offset)
    assert words in message


@pytest.mark.parametrize(
    "offset",
    [
        lambda n: n * n % 64,
        lambda n: n * n & 63,
        lambda n: n * n & (n // 1024 - 1),
        lambda n: (n * n >> 3 & ~7) % 64,
        lambda n: (n.cast(asc.uint32) * 1_000_003) >> 24,
        lambda n: (n.cast(asc.int64) * n).cast(asc.uint32) % 64,
        lambda n: (n // 512).cast(asc.uint8),
    ],
)
def test_a_hash_or_a_cast_that_loses_nothing_is_not(offset):
    assert not messages_at(offset)


def test_a_wrap_in_a_trip_count_is_named():
    @asc.jit
    def body():
        n = asc.get_block_idx() + 2**16
        for _ in range(n * n // 2**28):
            drain()

    (finding,) = in_gm(body).findings
    assert "65536 * 65536 overflows int32" in finding.message
