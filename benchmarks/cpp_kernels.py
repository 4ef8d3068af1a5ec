"""C++ against its targets, in yardsticks of CPU time with that of the compiler and the host program."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from yardstick import yardstick

import npusim
from npusim import cpp

WORKLOADS = Path(__file__).parent.parent / "workloads"
TWIN_SIZES = [
    ("small, with numerics", False, {}),
    ("2^22 elements, with numerics", False, {"length": 2**22, "cores": 32, "tile_num": 32}),
    ("2^28 elements, timing only", True, {"length": 2**28, "cores": 32, "tile_num": 1024}),
]
# Prints the CPU time from the source to a program that is ready to launch, imports aside.
PREPARE = """
import os, sys, npusim, npusim.cpp.kernels
from npusim import cpp
def now(): return sum(os.times()[:4])
array, began = npusim.placeholder(2**20), now()
with npusim.Device(timing_only=True):
    cpp.load(sys.argv[1])[sys.argv[2]].prepare(8, (array, array, *eval(sys.argv[3])), {})
print(now() - began)
"""
KERNELS = [
    ("sinh.cpp", "sinh_custom", "[bytes(8)]"),
    ("add.asc", "add_custom", "[array, 4096]"),
    ("matmul.cpp", "matmul_custom", "[array, 512, 512, 512]"),
]


def cpu_seconds(work):
    began = time.process_time() + sum(os.times()[2:4])
    result = work()
    return time.process_time() + sum(os.times()[2:4]) - began, result


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def edited_copy(name, folder):
    """A new comment makes the cache miss, as an edit would."""
    copy = Path(folder) / name
    copy.write_text(f"{(WORKLOADS / name).read_text(encoding='utf-8')}// {time.time_ns()}\n", encoding="utf-8")
    return copy


def report(what, value, target):
    print(f"{what:<62}{value:6.2f}   target {target}" + "   MISSED" * (value > target))
    return value > target


def main() -> int:
    unit, missed = yardstick(), False
    with tempfile.TemporaryDirectory() as folder:
        for name, *kernel in KERNELS:
            fresh = min(float(python("-c", PREPARE, edited_copy(name, folder), *kernel)) for _ in range(3))
            again = min(float(python("-c", PREPARE, Path(folder) / name, *kernel)) for _ in range(3))
            missed |= report(f"{name}, source to program", fresh / unit, 2)
            missed |= report(f"{name}, from the cache", again / unit, 0.2)
        whole = min(cpu_seconds(lambda: python("-m", "npusim", "run", Path(folder) / "add.asc"))[0] for _ in range(3))
        missed |= report("npusim run add.asc, the whole process, once warm", whole / unit, 6)
    cpp.load(WORKLOADS / "sinh.cpp")
    for what, timing_only, params in TWIN_SIZES:
        (twin, in_cpp), (own, in_python) = (
            min(cpu_seconds(lambda: npusim.run(name, timing_only=timing_only, **params).cycles) for _ in range(7))  # noqa: B023
            for name in ("sinh_cpp", "sinh")
        )
        missed |= report(f"Sinh, {what}: time against Python's", twin / own, 1.2)
        missed |= report(f"Sinh, {what}: difference in cycles, %", 100 * abs(in_cpp / in_python - 1), 2)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
