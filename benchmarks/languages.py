"""How long TIK takes to simulate, building included, against the same tiling in asc. The target is at most twice."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from yardstick import yardstick

import npusim
from npusim import tik
from npusim.workload.catalog import find_workload

TARGET = 2.0
CORES, TILE = 32, 4096


def tik_add(length: int, timing_only: bool) -> None:
    t, steps = tik.Tik(), length // CORES // TILE
    x, y, z = (t.Tensor("float16", (CORES, steps, TILE), tik.scope_gm) for _ in range(3))
    with t.for_range(0, CORES, block_num=CORES) as core, t.for_range(0, steps, thread_num=2) as i:
        a, b, c = (t.Tensor("float16", (TILE,), tik.scope_ubuf) for _ in range(3))
        t.data_move(a, x[core, i, :], 0, 1, TILE // 16, 0, 0)
        t.data_move(b, y[core, i, :], 0, 1, TILE // 16, 0, 0)
        t.vec_add(128, c, a, b, TILE // 128, 8, 8, 8)
        t.data_move(z[core, i, :], c, 0, 1, TILE // 16, 0, 0)
    with npusim.Device(timing_only=timing_only) as device:
        t.BuildCCE("add", [x, y], [z])(*(device.zeros(length) for _ in range(3)))


def asc_add(length: int, timing_only: bool) -> None:
    add = find_workload("add").function.__globals__["add_kernel"]
    with npusim.Device(timing_only=timing_only) as device:
        add[CORES](*(device.zeros(length) for _ in range(3)), length, length // CORES, TILE, 2, False)


def seconds(work: Callable[[], None]) -> float:
    times = []
    for _ in range(5):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times)


def main() -> int:
    unit, ratios = yardstick(), []
    for length, timing_only in [(2**20, False), (2**24, False), (2**24, True), (2**30, True)]:
        in_tik, in_asc = (seconds(partial(add, length, timing_only)) for add in (tik_add, asc_add))
        ratios.append(in_tik / in_asc)
        mode = "timing only" if timing_only else "with numerics"
        print(f"add of 2^{np.log2(length):.0f}, {mode}: {in_tik / unit:.2f} yardsticks, {ratios[-1]:.2f} x asc")
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
