"""Scalar arithmetic gives the same on lanes as on numbers, or folding cores would change results."""

import itertools

import numpy as np
import pytest

from npusim.ir import arithmetic
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType

TYPES = [DataType(name) for name in ("int32", "uint32", "int64", "uint64")]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "mod", "ceildiv", "min", "max"])
def test_integers(name, dtype):
    edges = {arithmetic.wrap(value, dtype) for value in (1, 7, -7, 2**31 - 1, 2**32 - 2, 2**63 - 1)}
    pairs, function = list(itertools.product(edges, edges)), arithmetic.meaning(Opcode(name), dtype)
    on_lanes = function(*(np.array(column, dtype.numpy) for column in zip(*pairs)))
    assert on_lanes.tolist() == [function(a, b) for a, b in pairs]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("value", [2.75, -2.75, 1.5 * 2**31, -1e30, np.inf, np.nan])
def test_floats_to_integers(value, dtype):
    convert = arithmetic.meaning(Opcode.CAST, dtype)
    assert convert(np.full(2, value, np.float32), 0).tolist() == [convert(np.float32(value), 0)] * 2
