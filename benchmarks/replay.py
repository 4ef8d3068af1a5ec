"""Replay of a large profile on two cores, in yardsticks: python benchmarks/replay.py operators.csv.

Run it on an idle machine. A second pass takes the rows one by one, for the slowest and for the peak of memory.
"""

import resource
import sys
import time

from yardstick import yardstick

from npusim.replay.replaying import replay_rows
from npusim.replay.simulate import predict

TARGET_YARDSTICKS = 250
TARGET_ROW_YARDSTICKS = 10
TARGET_ROW_MIB = 500


def main(profile: str) -> int:
    unit = yardstick()
    began = time.perf_counter()
    results = replay_rows(profile, jobs=2)
    whole = (time.perf_counter() - began) / unit
    print(f"{len(results):,} rows took {whole:.0f} yardsticks of {unit:.3f} s; the target is {TARGET_YARDSTICKS}")
    rows = []
    for entry, job, _ in results:
        began = time.process_time()
        predict(job.row, job.chip)
        rows.append(((time.process_time() - began) / unit, entry.line, job.row.op_type))
    slowest, line, operator = max(rows)
    print(f"the slowest, {operator} on line {line}, took {slowest:.1f}; the target is {TARGET_ROW_YARDSTICKS}")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"memory peaked at {peak_mib:.0f} MiB; the target is {TARGET_ROW_MIB}")
    return int(whole > TARGET_YARDSTICKS or slowest > TARGET_ROW_YARDSTICKS or peak_mib > TARGET_ROW_MIB)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
