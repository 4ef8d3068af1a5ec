"""Runs every benchmark and writes reports/speed.md: python benchmarks/report.py [operators.csv]"""

import os
import platform
import subprocess
import sys
from pathlib import Path

from yardstick import yardstick

HERE = Path(__file__).parent
TITLES = {
    "irregular": "Irregular kernels",
    "cpp_kernels": "C++",
    "tuning": "Tuning",
    "shortcuts": "Error of the shortcuts",
    "l2": "Error of the fast L2",
    "checks": "Checks",
    "replay": "Replay",
    "models": "Models",
    "collectives": "Collectives",
    "convolution": "Convolution",
    "vector": "Vector operators",
    "languages": "TIK against asc",
    "views": "Explanation, plots and exports",
}
HEAD = """# Speed

`make speed MEASURED=FOLDER` regenerates this page; each section is one script in `benchmarks/`. Times are in
yardsticks: the CPU time that bare SimPy takes to pass the 115,200 instructions of a 4096^3 matmul through three pipes.
Here that was about {unit:.2f} s, on {cores} shared {machine} cores with Python {python}. Their speed drifts, so
a ratio can differ by a third from one run to the next. Times are CPU times unless a section says wall time.

## One launch

Each row is the first call on its shape in a fresh process, imports aside, and the best of three."""


def output(name, *arguments):
    done = subprocess.run([sys.executable, HERE / f"{name}.py", *arguments], capture_output=True, text=True)
    if "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return done.stdout.strip()


def main(*profile):
    head = HEAD.format(
        unit=yardstick(), cores=os.cpu_count(), machine=platform.machine(), python=platform.python_version()
    )
    parts = [head, output("speed")]
    for name, title in TITLES.items():
        if name != "replay" or profile:
            parts += [f"## {title}", f"```text\n{output(name, *(profile if name == 'replay' else ()))}\n```"]
    (HERE.parent / "reports" / "speed.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
