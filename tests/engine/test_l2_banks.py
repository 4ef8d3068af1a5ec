"""L2's bank conflicts on the 910B. No workload and no known tiling has rows far enough apart to show them."""

import pytest

import npusim
from npusim import asc

LINE = 256  # float16 elements in a line of 512 bytes


@asc.jit
def load_lines(x: asc.GlobalAddress, rows: int, pitch_bytes: int):
    source = asc.GlobalTensor()
    source.set_global_buffer(x)
    target = asc.LocalTensor(asc.float16, asc.TPosition.VECIN, 0, 256 * LINE)
    asc.data_copy(target, source, asc.DataCopyParams(rows, 16, pitch_bytes // 32 - 16, 0))


def cycles(rows, pitch_bytes):
    with npusim.Device(
        "910b3", timing_only=True, cache="warm", hw={"l2.bank_busy_cycles": 28, "l2.read_latency_cycles": 0}
    ):
        return load_lines[1](npusim.placeholder(2**24), rows, pitch_bytes).cycles


# A line holds its bank for 28 cycles. At the period of 128 KiB all rows share one bank, and at half of it two.
# With the rows spread over all banks, the port's 128 bytes a cycle set the pace.
@pytest.mark.parametrize(("pitch_bytes", "cycles_per_row"), [(2**17, 28), (2**16, 14), (2**17 + 512, 512 / 128)])
def test_rows_in_one_bank_take_turns(pitch_bytes, cycles_per_row):
    assert cycles(200, pitch_bytes) - cycles(100, pitch_bytes) == pytest.approx(100 * cycles_per_row, abs=1)
