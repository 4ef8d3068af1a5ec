"""A saved point is used again while nothing has changed, and never after an edit."""

import functools
import os
import subprocess
import sys
import textwrap
import threading

import pytest

import npusim
from npusim.explore import sweeping
from npusim.ops import layout
from npusim.views import exploration_pages
from npusim.workload import user_code

BEFORE, AFTER = 1024, 8192

WORKLOAD = """
import abc, collections, dataclasses, enum, functools, glob, importlib, json, os, pathlib, types, typing
import numpy as np
import npusim
from npusim.ops import layout
HERE = pathlib.Path(__file__).parent
{setup}

@npusim.workload
def mine(host, cores: int = 1):
    with open(HERE.parent / "calls", "a") as calls:
        calls.write("x")
    {statement}
    host.choose(seen=int(length))
    layout.copy(host.random("x", int(length)), cores=cores)
"""

# Each kind of edit: code above the workload, a line in it, and other files. NUMBER is what changes.
EDITS = {
    "body": ("", "length = NUMBER", {}),
    "partial": ("get = functools.partial(int, NUMBER)", "length = get()", {}),
    "closure": ("get = (lambda n: lambda: n)(NUMBER)", "length = get()", {}),
    "call_method": ("class C:\n    def __call__(self): return NUMBER\nget = C()", "length = get()", {}),
    "bound_method": ("class C:\n    def get(self): return NUMBER\nget = C().get", "length = get()", {}),
    "class_method": ("class C(abc.ABC):\n    @classmethod\n    def get(cls): return NUMBER", "length = C.get()", {}),
    "slots": ("class C:\n    __slots__ = ['n']\nc = C()\nc.n = NUMBER", "length = c.n", {}),
    "dataclass": ("@dataclasses.dataclass\nclass C:\n    n: int = NUMBER", "length = C().n", {}),
    "named_tuple": ("class C(typing.NamedTuple):\n    n: int = NUMBER", "length = C().n", {}),
    "enum": ("class E(enum.Enum):\n    N = NUMBER", "length = E.N.value", {}),
    "cached_property": ("class C:\n    n = functools.cached_property(lambda _: NUMBER)", "length = C().n", {}),
    "function_attribute": ("def f(): pass\nf.n = NUMBER", "length = f.n", {}),
    "long_repr": ("s = types.SimpleNamespace(a=np.r_[[0] * 999, NUMBER, [0] * 999])", "length = s.a.max()", {}),
    "set": ("names = {'a', 'b', 'c', 'NUMBER'}", "length = min(names)", {}),
    "globals": ("N = NUMBER", "length = globals()['N']", {}),
    "import": ("import helper", "length = helper.N", {"helper.py": "N = NUMBER"}),
    "late_import": ("", "from helper import N as length", {"helper.py": "N = NUMBER"}),
    "late_package": ("", "from lib.a import N as length", {"lib/a.py": "from .b import N", "lib/b.py": "N = NUMBER"}),
    "late_import_reads": (
        "", "from helper import N as length",
        {"helper.py": "N = open(__file__.replace('.py', '.txt')).read()", "helper.txt": "NUMBER"},
    ),
    "data_at_load": ("N = json.loads((HERE / 'n.json').read_text())", "length = N", {"n.json": "NUMBER"}),
    "data": ("", "length = np.loadtxt(HERE / 'n.txt')", {"n.txt": "NUMBER"}),
    "cached_data": (
        "import helper", "length = helper.get(HERE / 'n')",
        {"helper.py": "import functools\n@functools.cache\ndef get(path): return path.read_text()", "n": "NUMBER"},
    ),
    "data_in_thread": (
        "from concurrent.futures import ThreadPoolExecutor as Pool",
        "length = Pool().submit((HERE / 'n').read_text).result()", {"n": "NUMBER"},
    ),
    "listing": ("", "length = max(os.listdir(HERE / 'sizes'))", {"sizes/NUMBER": ""}),
    "chip_file": (
        "", "length = npusim.load_chip(HERE / 'a.yaml').clock_mhz",
        {"a.yaml": "extends: b.yaml", "b.yaml": "extends: 910b3\nclock_mhz: NUMBER"},
    ),
}  # fmt: skip


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "_loaded_at", {})
    monkeypatch.setattr(sweeping, "_rescued", {})
    monkeypatch.setattr(exploration_pages, "write_sweep_page", lambda table, path: path.write_text(""))
    yield
    user_code.forget(["helper"])


def write(folder, kind, number):
    setup, statement, others = EDITS[kind]
    for name, text in {"mine.py": WORKLOAD.format(setup=setup, statement=statement), **others}.items():
        path, text = folder / name.replace("NUMBER", str(number)), text.replace("NUMBER", str(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    return folder / "mine.py"


def seen(workload, folder, jobs=1):
    table = npusim.sweep(workload, cores=[1, 2], timing_only=True, out=folder / "out", jobs=jobs)
    assert set(table.status) == {"ok"}, table.reason[0]
    return set(table.seen)


def calls(folder):
    return len((folder / "calls").read_text())


def check_edit(folder, kind, jobs):
    path = write(folder / "code", kind, BEFORE)
    assert seen(path, folder, jobs) == seen(path, folder, jobs) == {BEFORE} and calls(folder) == 2
    write(folder / "code", kind, AFTER)
    assert seen(path, folder, jobs) == seen(path, folder, jobs) == {AFTER} and calls(folder) == 4


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_runs_the_points_again(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)  # Python's default, which can hide a quick edit
    check_edit(tmp_path, kind, jobs=1)


@pytest.mark.parametrize("kind", ["late_import_reads"])
def test_workers_see_an_edit_too(tmp_path, kind):
    check_edit(tmp_path, kind, jobs=2)


@pytest.mark.parametrize("kind", ["import", "late_import", "data"])
def test_a_copy_in_another_folder_uses_its_own_neighbours(tmp_path, kind):
    for number in (BEFORE, AFTER):
        assert seen(write(tmp_path / str(number), kind, number), tmp_path) == {number}


def test_points_that_run_another_program_are_not_used_again(tmp_path, monkeypatch):
    monkeypatch.setitem(
        EDITS, "cat", ("import subprocess", "length = subprocess.getoutput(f'cat {HERE}/n')", {"n": "NUMBER"})
    )
    for number in (BEFORE, AFTER):
        assert seen(write(tmp_path / "code", "cat", number), tmp_path) == {number}


def test_another_process_resumes(tmp_path):
    kinds = ["dataclass", "enum", "set", "class_method", "import", "late_package"]
    paths = [str(write(tmp_path / kind / "code", kind, BEFORE)) for kind in kinds]
    code = f"""
        import npusim, npusim.views.exploration_pages as pages
        pages.write_sweep_page = lambda table, path: path.write_text("")
        for path in {paths}:
            npusim.sweep(path, timing_only=True, out=path + ".csv")
    """
    for seed in "12":
        subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)], env=os.environ | {"PYTHONHASHSEED": seed}, check=True
        )
    assert [calls(tmp_path / kind) for kind in kinds] == [1] * len(kinds)


def from_memory(get):
    @npusim.workload
    def mine(host, cores: int = 1):
        host.choose(seen=int(get()))
        layout.copy(host.random("x", 1024), cores=cores)

    return mine


@pytest.mark.parametrize(
    "cell",
    [
        "N = NUMBER\ndef get(): return N",
        "class C:\n    def __int__(self): return NUMBER\nget = C",
        "import collections\nget = collections.deque([NUMBER]).__getitem__\nget = functools.partial(get, 0)",
        "import helper\nhelper.N = NUMBER\ndel helper\ndef get():\n    import helper\n    return helper.N",
    ],
)
def test_values_that_are_in_no_file(tmp_path, cell):
    (tmp_path / "helper.py").write_text("N = 0")
    sys.path.append(str(tmp_path))
    for number in (BEFORE, AFTER):
        names = {"functools": functools, "__name__": "__main__"}
        exec(cell.replace("NUMBER", str(number)), names)
        assert seen(from_memory(names["get"]), tmp_path, jobs=2 if "helper" in cell else 1) == {number}


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_environment_counts_for_code_that_reads_it(tmp_path, monkeypatch, jobs):
    for number in (BEFORE, AFTER):
        monkeypatch.setenv("MY_LENGTH", str(number))
        assert seen(from_memory(lambda: os.getenv("MY_LENGTH")), tmp_path, jobs) == {number}


def test_a_module_that_was_edited_but_not_reloaded_is_not_taken_for_the_new_one(tmp_path):
    sys.path.append(str(tmp_path))
    (tmp_path / "helper.py").write_text(f"def get(): return {BEFORE}")
    old = from_memory(__import__("helper").get)
    (tmp_path / "helper.py").write_text(f"def get():\n    return {AFTER}")
    assert seen(old, tmp_path) == {BEFORE}
    del sys.modules["helper"]
    assert seen(from_memory(__import__("helper").get), tmp_path) == {AFTER}


def test_a_value_that_cannot_be_read_is_never_trusted(tmp_path):
    hidden = threading.local()
    workload = from_memory(lambda: hidden.number)
    for hidden.number in (BEFORE, AFTER):
        with pytest.warns(UserWarning, match="cannot resume"):
            assert seen(workload, tmp_path) == {hidden.number}
