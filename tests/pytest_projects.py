"""A user's folder of tests, run by a pytest process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


class Project:
    def __init__(self, folder):
        self.folder, self.times = folder, folder / "npusim_times.json"

    def write(self, **files):
        for name, text in files.items():
            path = self.folder / f"{name.replace('__', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))

    def pytest(self, *arguments, cwd=None, **environment):
        """Return the exit status and all that was printed."""
        command = [sys.executable, "-m", "pytest", "-p", "pytest_npusim", "-rA", *arguments]
        fixed = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
        done = subprocess.run(
            command, cwd=cwd or self.folder, env=os.environ | fixed | environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr


def outcomes(printed):
    rows = (line.split() for line in printed.splitlines() if line.startswith(("PASSED ", "FAILED ", "ERROR ")))
    return {row[1].partition("::")[2]: row[0] for row in rows}
