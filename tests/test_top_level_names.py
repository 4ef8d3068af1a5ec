"""`npusim.workload` and `npusim.replay` are functions, though packages have the same names."""

import subprocess
import sys

import pytest

# Python binds a package to its parent's attribute when it first imports it, which would replace the function.
CHECK = """
import importlib, inspect, pkgutil, sys
import npusim
for package in ("npusim.workload", "npusim.replay"):
    for module in pkgutil.iter_modules(sys.modules[package].__path__, package + "."):
        importlib.import_module(module.name)
from npusim import replay, workload
assert all(map(inspect.isfunction, (npusim.workload, npusim.replay, workload, replay)))
"""


@pytest.mark.parametrize(
    "first",
    ["import npusim.workload, npusim.replay", "import npusim.replay.calibration", "from npusim.workload import script"],
)
def test_they_stay_functions_whatever_is_imported_first(first):
    done = subprocess.run([sys.executable, "-c", first + CHECK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
