"""What the checks add to a run with numerics. The target is at most 50%.

Both parts are timed within one run, as CPU time: the checks, and the rest of the launches. Making the inputs and
computing the reference are left out, since they would flatter the checks.
"""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import AbstractContextManager
from types import ModuleType
from unittest import mock

import npusim
from npusim.runtime import launch

TARGET = 0.5
CASES: list[tuple[str, str, dict[str, object]]] = [
    ("sinh", "910b3", {}),
    ("sinh", "310p3", {"length": 2**22, "tile_num": 64}),
    ("add", "910b3", {"length": 1000}),
    ("add", "910b3", {"length": 2**24}),
    ("add", "910b3", {"length": 100_000, "tile": 16, "cores": 1}),
    ("matmul", "910b3", {"m": 64, "n": 64, "k": 64}),
    ("matmul", "910b3", {"m": 100, "n": 40, "k": 700}),
    ("matmul", "910b3", {"m": 100, "n": 200, "k": 20_000, "cores": 1}),
    ("matmul", "910b3", {"m": 5, "n": 4096, "k": 4096}),
    ("matmul", "910b3", {"m": 1000, "n": 1500, "k": 700}),
    ("matmul", "910b3", {"m": 2048, "n": 2048, "k": 2048}),
    ("matmul", "310p3", {"m": 300, "n": 500, "k": 700, "dtype": "int8"}),
    ("matmul_relu", "910b3", {}),
    ("matmul_relu", "910b3", {"m": 333, "n": 777, "k": 555}),
    ("attention", "910b3", {}),
    ("attention", "310p3", {"queries": 100, "heads": 3}),
    ("conv2d", "910b3", {}),
    ("pool2d", "310p3", {}),
    ("transpose", "910b3", {}),
    ("transpose", "310p3", {"shape": (300, 1001)}),
    ("gather", "910b3", {}),
    ("softmax", "910b3", {}),
    ("layer_norm", "310p3", {"rows": 100, "columns": 1001}),
]


def measure(workload: str, chip: str, params: dict[str, object]) -> tuple[float, float]:
    """Return the seconds of the launches without the checks, and the checks' share of that."""
    seconds: dict[str, float] = defaultdict(float)

    def timed(owner: type | ModuleType, name: str) -> AbstractContextManager[object]:
        function = getattr(owner, name)

        def wrapper(*arguments: object, **keywords: object) -> object:
            began = time.process_time()
            result = function(*arguments, **keywords)
            seconds[name] += time.process_time() - began
            return result

        return mock.patch.object(owner, name, wrapper)

    with timed(npusim.Device, "launch"), timed(launch, "check"):
        npusim.run(workload, chip=chip, **params)
    rest = seconds["launch"] - seconds["check"]
    return rest, seconds["check"] / rest


def main() -> int:
    worst = 0.0
    for workload, chip, params in CASES:
        rest, share = map(statistics.median, zip(*(measure(workload, chip, params) for _ in range(3))))
        settings = " ".join(f"{name}={value}" for name, value in params.items())
        print(f"{share:5.0%} of {rest * 1000:7.1f} ms  {workload} on {chip} {settings}")
        worst = max(worst, share)
    print(f"worst {worst:.0%}, target {TARGET:.0%}")
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
