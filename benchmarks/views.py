"""The CPU time of explaining, plotting and exporting, in yardsticks, imports aside. Run: python benchmarks/views.py"""

import tempfile
import time
from collections.abc import Callable

from yardstick import yardstick

import npusim
from npusim.views.style import offscreen_axes

RUNS = {
    "matmul 4096^3": ("matmul", {"m": 4096, "n": 4096, "k": 4096}),
    "add of 2^26 in 2 KiB tiles": ("add", {"length": 2**26, "tile": 1024}),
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
                run = npusim.run(name, timing_only=True, **params)
                began = time.process_time()
                action(run)
                cost = (time.process_time() - began) / unit
                print(f"{label} ({run.schedule.instructions:,} instructions), {view}: {cost:.2f}")


if __name__ == "__main__":
    main()
