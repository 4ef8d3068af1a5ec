"""Results whose rows end within a block, on the chip that can only copy whole blocks."""

import numpy as np
import pytest
from small_matmuls import registered, small, tiling_of

import npusim
from npusim import asc
from npusim.ops.stages import global_tensor as tensor


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("atomic", [0, 1])
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (21, 21), (35, 35), (48, 41), (45, 32), (64, 3)])
def test_the_310p_changes_only_the_elements_of_its_share(dtype, atomic, n, columns):
    tiling = tiling_of(37, n, 32)

    @asc.jit
    def kernel(a, b, c):
        product = registered(asc.TPipe(), tiling, a, b, c)
        product.set_tensor_a(tensor(a))
        product.set_tensor_b(tensor(b))
        product.set_tail(37, columns)
        product.iterate_all(tensor(c), atomic)
        product.end()

    a, b, c = small(37, 32), small(48, n), small(37, n, dtype=dtype)  # B's last row is read in whole blocks
    before, result = c.copy(), (a.astype(dtype) @ b[:32])[:, :columns]
    with npusim.Device("310p3"):
        assert not kernel[1](a, b, c).findings
    own = before[:, :columns]
    np.testing.assert_array_equal(c[:, :columns], result + own * atomic)
    np.testing.assert_array_equal(c[:, columns:], before[:, columns:])
