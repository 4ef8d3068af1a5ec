"""Wall time of tuning a matmul of about 2000^3 on two cores, in yardsticks. Run it on an idle machine.

With --quality it also tries every candidate of the space, which takes minutes, to see how close the search came.
"""

import sys
import time

from yardstick import yardstick

from npusim import tune

TARGET_YARDSTICKS = 35
TARGET_GAP = 0.01
SHAPE = {"m": 2000, "n": 2100, "k": 1900}


def main() -> int:
    unit = yardstick()
    began = time.perf_counter()
    found = tune("matmul", jobs=2, **SHAPE)
    yardsticks = (time.perf_counter() - began) / unit
    print(found)
    print(f"tuning took {yardsticks:.1f} yardsticks of {unit:.3f} s; the target is {TARGET_YARDSTICKS}")
    gap = 0.0
    if "--quality" in sys.argv:
        gap = found.time_us / tune("matmul", trials=found.candidates, **SHAPE).time_us - 1
        print(f"the winner is {gap:.2%} behind the best of all {found.candidates:,}; the target is {TARGET_GAP:.0%}")
    return int(yardsticks > TARGET_YARDSTICKS or gap > TARGET_GAP)


if __name__ == "__main__":
    sys.exit(main())
