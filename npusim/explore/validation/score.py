"""python -m npusim.explore.validation.score FOLDER [PATTERN] [KEY=VALUE ...]: predicted beside measured, case by case."""

import re
import sys
import time
from pathlib import Path

from npusim.explore.validation.cases import all_series, busy_pipes, predict, read_cases


def main(folder: str, pattern: str = "", *changes: str) -> None:
    series, hw = all_series(), {key: float(value) for key, value in (change.split("=") for change in changes)}
    for case in read_cases(Path(folder)):
        if case.series in series and re.search(pattern, case.label):
            began = time.process_time()
            found = predict(case, series[case.series], hw)
            pipes = " ".join(
                f"{c.removesuffix('_us')} {found.pipes_us[c] / case.pipes_us[c] - 1:+.0%}" for c in busy_pipes(case)
            )
            error, seconds = found.duration_us / case.duration_us - 1, time.process_time() - began
            print(
                f"{case.label[:44]:<44} {case.trust} {case.duration_us:>10.1f} {error:>+7.1%} {seconds:4.1f}s  {pipes}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
