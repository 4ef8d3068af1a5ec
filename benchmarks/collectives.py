"""The CPU time of collectives, in yardsticks, imports aside. Run: python benchmarks/collectives.py"""

import sys
import time

from yardstick import yardstick

from npusim.system.collectives import collective

TARGET = 10  # for an AllReduce over 1,024 cards
CASES = [
    ("all_reduce", "8x910b", "64MiB", None),
    *(("all_reduce", "1024x910b", size, None) for size in ("8KiB", "64MiB", "4GiB")),
    *(("all_reduce", "1024x910b", "64MiB", algorithm) for algorithm in ("mesh", "ring", "halving_doubling")),
    ("all_reduce", "1023x910b", "64MiB", "ring"),
    ("all_to_all", "1024x910b", "64MiB", None),
]


def main() -> None:
    unit, missed = yardstick(), False
    for name, system, size, algorithm in CASES:
        began = time.process_time()
        result = collective(name, size, system, algorithm=algorithm)
        cost = (time.process_time() - began) / unit
        missed |= name == "all_reduce" and cost > TARGET
        print(f"{name} of {size} on {system} by {result.algorithm}: {cost:.2f}")
    sys.exit(f"an AllReduce took more than {TARGET} yardsticks" if missed else 0)


if __name__ == "__main__":
    main()
