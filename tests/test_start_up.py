"""A command loads only what it uses, since imports are most of a small run."""

import subprocess
import sys

import pytest

LIST_MODULES = """
import atexit, sys
from npusim.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.mark.parametrize(
    ("command", "unused"),
    [("--help", "npusim.ops"), ("run unary --timing-only", "npusim.ops.registry")],
)
def test_a_command_loads_no_operators_that_it_does_not_run(command, unused):
    done = subprocess.run([sys.executable, "-c", LIST_MODULES, *command.split()], capture_output=True, text=True)
    loaded = done.stdout.splitlines()[-1].split()
    assert done.returncode == 0, done.stderr
    assert "npusim.cli" in loaded and not {unused, "pandas", "matplotlib"} & set(loaded)
