import pytest

import npusim


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_the_bias_has_a_type_that_suits_the_operands(dtype):
    assert npusim.run("linear", m=32, n=64, k=64, dtype=dtype, bias=True).mismatch is None
