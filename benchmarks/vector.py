"""CPU time of the vector operators, timing only, in yardsticks."""

import sys
import time

from yardstick import yardstick

import npusim

TARGET_YARDSTICKS = 1.5
CASES = [
    ("gelu", "910b3", {"shape": 1000}),
    ("gelu", "910b3", {"shape": (8192, 8191)}),
    ("binary", "910b3", {"shape": (64, 255, 57, 57), "other_shape": (255, 1, 1)}),
    ("softmax", "910b3", {"rows": 131072, "columns": 4096}),
    ("softmax", "910b3", {"rows": 4096, "columns": 151936}),
    ("softmax", "310p3", {"rows": 2364, "columns": 197}),
    ("layer_norm", "910b3", {"rows": 8191, "columns": 5120}),
    ("reduce", "310p3", {"shape": (8192, 8192), "axis": 0}),
    ("rotary_embedding", "910b3", {"tokens": 4096, "heads": 40}),
]


def main() -> int:
    unit, worst = yardstick(), 0.0
    for name, chip, params in CASES:
        began = time.process_time()
        npusim.run(name, chip, timing_only=True, **params)
        yardsticks = (time.process_time() - began) / unit
        worst = max(worst, yardsticks)
        print(f"{name} {chip} {params}: {yardsticks:.2f} yardsticks; the target is {TARGET_YARDSTICKS}")
    return int(worst > TARGET_YARDSTICKS)


if __name__ == "__main__":
    sys.exit(main())
