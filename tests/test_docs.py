"""The manual's examples run as they stand, and print what the pages say. The Chinese pages have the same examples."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TRANSLATIONS = {
    ROOT / "README.zh-CN.md": ROOT / "README.md",
    ROOT / "docs/zh-CN/tutorial.md": ROOT / "docs/tutorial.md",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING_PAGES = [*PAGES, *TRANSLATIONS, ROOT / "CHANGELOG.md", *sorted((ROOT / "reports").glob("*.md"))]
# Commands that name a file of the reader's own are covered by the tests of their feature.
READERS_FILE = re.compile(r"\.(csv|py|json|onnx|yaml)\b|add_custom|examples/")


def label(page):
    return str(page.relative_to(ROOT))


def blocks(page, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)


def commands():
    """Return each command, with the lines of its output that any page shows."""
    shown = {}
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).splitlines():
            if line.startswith("npusim ") and not READERS_FILE.search(line):
                shown.setdefault(line, [])
        for session in "".join(blocks(page, "console")).split("$ ")[1:]:
            command, *lines = session.splitlines()
            shown.setdefault(command, []).extend(lines)
    return shown


def run(folder, *arguments):
    (folder / "AddCustom").symlink_to(ROOT / "tests/cpp/operators/AddCustom")  # the reader's operator
    (folder / "workloads").symlink_to(ROOT / "workloads")  # as in a clone
    environment = os.environ | {"MPLBACKEND": "Agg"}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=label)
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = run(tmp_path, "page.py")
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize(("command", "shown"), commands().items(), ids=commands())
def test_commands_run_and_print_what_is_shown(command, shown, tmp_path):
    done = run(tmp_path, "-m", *shlex.split(command))
    shows_error = any(line.startswith("error") for line in shown)
    assert done.returncode == int(shows_error), done.stderr[-2000:]
    printed = one_line(done.stdout + done.stderr)
    assert printed and [line for line in shown if one_line(line) not in printed] == []


def test_the_kernel_that_is_shown_is_the_one_that_runs():
    source = one_line((ROOT / "workloads/scale.asc").read_text(encoding="utf-8"))
    for page in TRANSLATIONS.values():
        (kernel,) = blocks(page, "cpp")
        assert one_line(kernel.replace("...", "")) in source


@pytest.mark.parametrize("page", TRANSLATIONS, ids=label)
def test_a_translation_has_the_examples_and_errors_of_its_original(page):
    original = TRANSLATIONS[page]
    assert blocks(page) == blocks(original)
    assert sorted(re.findall(r"[\d.]+%", prose(page))) == sorted(re.findall(r"[\d.]+%", prose(original)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING_PAGES, ids=label)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
