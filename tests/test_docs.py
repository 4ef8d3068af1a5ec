"""Every Python block of the manual runs as it stands, in order, page by page; so does every command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Commands that name a file of the reader's own are covered by the tests of their feature.
READERS_FILE = re.compile(r"\.(csv|py|json|onnx|yaml)\b|add_custom|examples/|[A-Z]{3,}(\s|$)")


def label(page):
    return str(page.relative_to(ROOT))


def python_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))


def commands():
    lines = (line for page in PAGES for line in page.read_text(encoding="utf-8").splitlines())
    found = (
        re.match(r"\s*(?:\$ )?npusim ((?:run|sweep|tune|compare|collective|chips|workloads)\b[^#]*)", line)
        for line in lines
    )
    return sorted({match[1].strip() for match in found if match and not READERS_FILE.search(match[1])})


def run(folder, *arguments):
    (folder / "AddCustom").symlink_to(ROOT / "tests/cpp/operators/AddCustom")  # the reader's operator
    environment = os.environ | {"MPLBACKEND": "Agg"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=label)
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text(python_of(page), encoding="utf-8")
    run(tmp_path, "page.py")


@pytest.mark.parametrize("command", commands())
def test_commands_run(command, tmp_path):
    (tmp_path / "workloads").symlink_to(ROOT / "workloads")  # as in a clone
    assert run(tmp_path, "-m", "npusim", *shlex.split(command)).strip()


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#]+)", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
