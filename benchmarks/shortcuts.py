"""How far folding and skipping move the time, on random kernels: python benchmarks/shortcuts.py [FIRST_SEED]"""

import runpy
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parent.parent / "tests"


def main(first=5000):
    sys.path.append(str(TESTS))
    kernels = runpy.run_path(str(TESTS / "asc" / "test_random_kernels.py"))
    seeds = range(int(first), int(first) + 200)
    print("Against the same engine without the shortcut. Targets: 1% on average, 3% at worst.")
    for name, error, chosen in (
        ("folding cores", kernels["fold_error"], seeds[:100]),
        ("skipping periods", kernels["shortcut_error"], [seed for seed in seeds if seed % 5 != 4]),
    ):
        errors = np.array([error(seed) for seed in chosen])
        print(
            f"{name:<17} {len(errors)} kernels: mean {errors.mean():.2%}, worst {errors.max():.1%}, "
            f"{(errors > 0.03).sum()} above 3%"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
