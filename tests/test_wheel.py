"""The wheel carries all that the commands need, away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_on_its_own(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for source, copy in (("npusim", ""), ("hwconfigs", "_shipped/hwconfigs"), ("workloads", "_shipped/workloads")):
        files = (path for suffix in ("py", "yaml", "jinja", "html") for path in (ROOT / source).rglob(f"*.{suffix}"))
        assert [f for f in files if not (site / "npusim" / copy / f.relative_to(ROOT / source)).is_file()] == []
    code = "from npusim import cli, files; import sys; print(files.shipped('workloads'), file=sys.stderr); cli.main()"
    command = [sys.executable, "-c", code, "run", "sinh", "--chip", "310p", "--json"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.stderr.startswith(str(site)) and json.loads(done.stdout)["correct"]
