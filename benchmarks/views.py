"""The CPU time of explaining, plotting and exporting, in yardsticks, imports aside. Run: python benchmarks/views.py"""

import tempfile
import time
from collections.abc import Callable

from yardstick import yardstick

import npusim
from npusim.views.style import offscreen_axes

EXPLAIN_YARDSTICKS, EXPLAIN_RUNS = 3, 2  # `explain` may take the larger of the two
RUNS = {
    "matmul 4096^3": ("matmul", {"m": 4096, "n": 4096, "k": 4096}),
    "matmul 8192^3 with one buffer in L1": ("matmul", {"m": 8192, "n": 8192, "k": 8192, "l1_buffers": 1}),
    "matmul_relu 4096^3": ("matmul_relu", {"m": 4096, "n": 4096, "k": 4096}),
    "add of 2^26 in 2 KiB tiles": ("add", {"length": 2**26, "tile": 1024}),
    "softmax 16384 x 4096": ("softmax", {"rows": 16384, "columns": 4096}),
}


def main() -> None:
    unit = yardstick()
    with tempfile.TemporaryDirectory() as folder:
        views: dict[str, Callable[[npusim.Run], object]] = {
            "limit": lambda run: run.limit,
            "timeline plot": lambda run: run.plot(ax=offscreen_axes()).figure.savefig(f"{folder}/plot.png"),
            "explain without what-ifs": lambda run: str(run.explain(what_if=False)),
            "explain": lambda run: str(run.explain()),
            "--out": lambda run: run.export(folder),
        }
        npusim.run("sinh").export(folder)
        for label, (name, params) in RUNS.items():
            for view, action in views.items():
                began = time.process_time()
                run = npusim.run(name, timing_only=True, **params)
                ran = time.process_time()
                action(run)
                cost = (time.process_time() - ran) / unit
                target = max(EXPLAIN_YARDSTICKS, EXPLAIN_RUNS * (ran - began) / unit)
                note = f" (at most {target:.2f})" if view == "explain" else ""
                print(f"{label} ({run.schedule.instructions:,} instructions), {view}: {cost:.2f}{note}")


if __name__ == "__main__":
    main()
