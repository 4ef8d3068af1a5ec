"""The fast L2 model, with folding and skipping, against the exact one: python benchmarks/l2.py [CHIP...]"""

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from l2_oracle import WORKLOADS, fast_model_error

CAPACITIES = (0.5, 0.9, 1.2, 2)
# The exact model would take an hour for the 910B's 192 MiB. With fewer sets, its own hash adds more noise.
CHIPS = {"310p3": None, "910b3": {"l2.size_mib": 48}}


def main(*chips):
    print(f"Against an unfolded run on a line-by-line L2, with arrays of {CAPACITIES} times its size, cold and warm.")
    print("The 910B's L2 is set to 48 MiB. Targets: 1% on average, 3% at worst.")
    for chip in chips or CHIPS:
        errors = {
            (workload, size, cache): abs(fast_model_error(workload, chip, size, cache, CHIPS.get(chip)))
            for workload in WORKLOADS
            for size in CAPACITIES
            for cache in ("cold", "warm")
        }
        worst = max(errors, key=errors.get)
        print(f"{chip}  {len(errors)} runs: mean {np.mean([*errors.values()]):.2%}, worst {errors[worst]:.1%} {worst}")


if __name__ == "__main__":
    main(*sys.argv[1:])
