"""Times the core against its targets, each row in a fresh process: python benchmarks/speed.py [ROW]"""

import json
import os
import resource
import subprocess
import sys
import time

from yardstick import yardstick

import npusim
from npusim import asc
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix

PLAIN_SHAPE = BlockShape((128, 256, 256), (128, 256, 64))


def matmul(m, n, k, **options):
    return lambda: npusim.run("matmul", m=m, n=n, k=k, **options)


@asc.jit
def tiles_row_by_row(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, m: int, n: int, k: int):
    """Edge tiles fall among whole ones, at other places on each core, so few cores run alike."""
    block, columns = BlockMmad(asc.TPipe(), PLAIN_SHAPE, a.dtype, c.dtype), asc.ceildiv(n, 256)
    for task in range(asc.get_block_idx(), asc.ceildiv(m, 128) * columns, asc.get_block_num()):
        top, left = task // columns * 128, task % columns * 256
        size = min(128, m - top), min(256, n - left)
        block.multiply(Matrix.over(a, k).at(top, 0), Matrix.over(b, n).at(0, left), *size, k)
        block.store(Matrix.over(c, n).at(top, left), *size)
    block.finish()


def run_row_by_row(m=4001, n=3999, k=4097):
    with npusim.Device(timing_only=True) as device:
        tiles_row_by_row[device.chip.cube_cores](*map(npusim.placeholder, ((m, k), (k, n), (m, n))), m, n, k)


def run_add():
    npusim.run("add", length=2**24, tile=4096, timing_only=True)


def attention(queries):
    return lambda: npusim.run("attention", queries=queries, timing_only=True)


@asc.jit
def scalar_loop(x: asc.GlobalAddress, y: asc.GlobalAddress, count: int):
    source, target = asc.GlobalTensor(), asc.GlobalTensor()
    source.set_global_buffer(x)
    target.set_global_buffer(y)
    for i in range(count):
        target.set_value(i, source.get_value(i) + 1)


def run_scalar_loop():
    with npusim.Device(timing_only=True):
        scalar_loop[1](npusim.placeholder(2**26), npusim.placeholder(2**26), 2**26)


# Each row's work, and its targets in yardsticks and MiB.
ROWS = {
    "matmul 4096^3, timing only": (matmul(4096, 4096, 4096, timing_only=True), 0.2, 100),
    "matmul 4001 x 3999 x 4097, timing only": (matmul(4001, 3999, 4097, timing_only=True), 0.35, None),
    "The same in a kernel that takes its tiles row by row": (run_row_by_row, 0.35, None),
    "matmul 8192^3, timing only": (matmul(8192, 8192, 8192, timing_only=True), 0.5, 150),
    "add of 2^24 fp16 in 8 KiB tiles, timing only": (run_add, 0.1, None),
    "2^26 scalar reads and writes, timing only": (run_scalar_loop, 1.0, None),
    "matmul 2048^3 with numerics and checks": (matmul(2048, 2048, 2048), 2.5, None),
    "Causal attention with 12,000 queries, timing only": (attention(12_000), 2, None),
    "Causal attention with 32,768 queries, timing only": (attention(32_768), 6, 400),
}  # fmt: skip
WHOLE_PROCESS = "`npusim run sinh`, whole process"
REPEATS = 3


def measure(name):
    """Return the CPU seconds of the first call on this shape, and the process's peak MiB."""
    for workload, tiny in (("matmul", {"m": 16, "n": 16, "k": 16}), ("add", {"length": 16})):  # imports aside
        npusim.run(workload, **tiny)
    began = time.process_time()
    ROWS[name][0]()
    seconds = time.process_time() - began
    with open("/proc/self/status") as status:  # unlike ru_maxrss, this does not start at the parent's peak
        return seconds, next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def child(*arguments):
    """Return a process's CPU seconds and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    one_thread.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    output = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=one_thread).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def main():
    print("| Work | Yardsticks | Target | Peak MiB | Target |\n|---|---|---|---|---|")
    for name, (_, target, target_mib) in ROWS.items():
        unit = yardstick()  # for each row, since a shared machine's speed drifts
        seconds, mib = min(json.loads(child(__file__, name)[1]) for _ in range(REPEATS))
        print(f"| {name} | {seconds / unit:.2f} | {target} | {mib:.0f} | {target_mib or ''} |", flush=True)
    unit = yardstick()
    seconds = min(child("-m", "npusim", "run", "sinh")[0] for _ in range(REPEATS))
    print(f"| {WHOLE_PROCESS} | {seconds / unit:.2f} | 2.5 | | |")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else main()
