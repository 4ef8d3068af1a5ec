"""The scripts outside the package still import what they need, and the accuracy report's command starts."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("script", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda path: path.stem)
def test_a_benchmark_loads(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    assert {"main", "yardstick"} & runpy.run_path(str(script)).keys()


def test_the_validation_command_runs():
    command = [sys.executable, "-m", "validation", "cases", "--pattern", "cannbot_relu 64"]
    (line,) = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert line.split()[:4] == ["cannbot_relu", "64", "B", "9.5"]
