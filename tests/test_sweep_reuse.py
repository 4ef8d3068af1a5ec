"""A saved point is used again while nothing has changed, and never after an edit."""

import functools
import os
import sqlite3
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import npusim
from npusim.explore import inputs, sweeping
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
    "size": ("", "length = 1024 * 8 ** os.path.exists(HERE / '8192')", {"NUMBER": ""}),
    "optional_import": (
        "def get():\n    try:\n        import only_8192\n    except ImportError:\n        return 1024\n    return 8192",
        "length = get()", {"only_NUMBER.py": ""},
    ),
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
def test_workers_see_an_edit_too(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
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


def check_change(folder, monkeypatch, setup, statement, change, files=None, jobs=1):
    """`change(number)` makes the workload see that number."""
    monkeypatch.setitem(EDITS, "given", (setup, statement, files or {}))
    path = write(folder / "code", "given", BEFORE)
    for count, number in ((2, BEFORE), (4, AFTER)):
        change(number)
        assert seen(path, folder, jobs) == seen(path, folder, jobs) == {number} and calls(folder) == count


def test_a_package_that_takes_a_modules_place(tmp_path, monkeypatch):
    def change(number):
        if number == AFTER:
            (tmp_path / "code/helper").mkdir()
            (tmp_path / "code/helper/__init__.py").write_text(f"N = {AFTER}")

    check_change(tmp_path, monkeypatch, "", "from helper import N as length", change, {"helper.py": "N = NUMBER"})


def test_an_unrelated_module_or_variable_changes_nothing(tmp_path, monkeypatch):
    path = write(tmp_path / "code", "late_import", BEFORE)
    seen(path, tmp_path)
    (tmp_path / "code/plot.py").write_text("")
    monkeypatch.setenv("MY_TERMINAL", "2")
    assert seen(path, tmp_path) == {BEFORE} and calls(tmp_path) == 2


def test_a_files_size(tmp_path, monkeypatch):
    def change(number):
        (tmp_path / "code/x").write_bytes(bytes(number))

    check_change(tmp_path, monkeypatch, "", "length = os.path.getsize(HERE / 'x')", change)


def test_a_database(tmp_path, monkeypatch):
    def change(number):
        database = sqlite3.connect(tmp_path / "code/d.db")
        database.executescript(f"drop table if exists t; create table t as select {number}")
        database.close()

    statement = "(length,) = sqlite3.connect(HERE / 'd.db').execute('select * from t').fetchone()"
    check_change(tmp_path, monkeypatch, "import sqlite3", statement, change)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_variable_that_a_library_reads(tmp_path, monkeypatch, jobs):
    def change(number):
        monkeypatch.setenv("MY_LENGTH", str(number))

    check_change(tmp_path, monkeypatch, "", "length = os.path.expandvars('$MY_LENGTH')", change, jobs=jobs)


def test_the_command_line(tmp_path, monkeypatch):
    def change(number):
        monkeypatch.setattr(sys, "argv", ["script", str(number)])

    check_change(tmp_path, monkeypatch, "import sys", "length = sys.argv[1]", change)


def test_numpys_global_seed(tmp_path):
    for seed in (1, 2):
        np.random.seed(seed)
        drawn = seen(from_memory(lambda: np.random.randint(10**6)), tmp_path)
        assert drawn == set(np.random.RandomState(seed).randint(10**6, size=2))


def test_a_file_that_a_point_wrote_and_the_user_edited(tmp_path, monkeypatch):
    statement = "os.access(HERE / 'n', os.F_OK) or (HERE / 'n').write_text('1024'); length = (HERE / 'n').read_text()"

    def change(number):
        if number == AFTER:
            (tmp_path / "code/n").write_text(str(number))

    check_change(tmp_path, monkeypatch, "", statement, change)


@pytest.mark.parametrize("late", [False, True])
def test_an_installed_package(tmp_path, monkeypatch, late):
    package = tmp_path / "site-packages/helper"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("def get():\n    return part.n\nfrom . import part")
    sys.path.append(str(package.parent))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    code = ("", "import helper; length = helper.get()") if late else ("import helper", "length = helper.get()")
    monkeypatch.setitem(EDITS, "installed", (*code, {}))
    path = write(tmp_path / "code", "installed", BEFORE)
    for count, number in ((2, BEFORE), (4, AFTER)):
        (package / "part.py").write_text(f"n = {number}" + " " * count)
        for _ in range(2):
            monkeypatch.setattr(inputs, "_loaded_packages", {})  # as in a new process
            assert seen(path, tmp_path) == {number} and calls(tmp_path) == count
            user_code.forget(["helper", "helper.part"])
