"""The wheel carries all that the commands need, away from the checkout."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The unpacked wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_neither_holds_nor_imports_the_developers_tools(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"npusim", "pytest_npusim"}
    assert not [path for path in site.rglob("*") if path.name in ("validation", "known_tilings.yaml")]
    importing = re.compile(r"^\s*(from|import) (validation|benchmarks|tests)\b", re.M)
    assert not [path for path in site.rglob("*.py") if importing.search(path.read_text(encoding="utf-8"))]


def test_the_wheel_runs_on_its_own(site, tmp_path):
    for source, copy in (("npusim", ""), ("hwconfigs", "_shipped/hwconfigs"), ("workloads", "_shipped/workloads")):
        files = (path for suffix in ("py", "yaml", "jinja", "html") for path in (ROOT / source).rglob(f"*.{suffix}"))
        assert [f for f in files if not (site / "npusim" / copy / f.relative_to(ROOT / source)).is_file()] == []
    code = "from npusim import cli, files; import sys; print(files.shipped('workloads'), file=sys.stderr); cli.main()"
    command = [sys.executable, "-c", code, "run", "sinh", "--chip", "310p", "--json"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.stderr.startswith(str(site)) and json.loads(done.stdout)["correct"]


@pytest.mark.parametrize("again", [[], ["-p", "pytest_npusim"]])
def test_pytest_finds_the_plugin_by_its_entry_point(site, tmp_path, again):
    test = "def test_add(npusim_run, npusim_chip):\n    assert npusim_run('add').chip.name == npusim_chip.name\n"
    (tmp_path / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", *again, "--chip", "310p", "--chip", "910b4"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr
