"""Past a limit of docs/limits.md, the refusal is quick and names its cause."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import npusim
from npusim import asc
from npusim.files import read_text
from npusim.ir import builder
from npusim.trace import budget

LONG = 2**31 - 1


@asc.jit
def kernel(x: asc.GlobalAddress, n: int, body: asc.ConstExpr):
    gm, ub = asc.GlobalTensor(), asc.LocalTensor(asc.float16, asc.TPosition.VECCALC, 0, 1024)
    gm.set_global_buffer(x)
    asc.duplicate(ub, 1.0, 1024)
    body(gm, ub, n)


def launch(body, timing_only, n=LONG):
    with npusim.Device(timing_only=timing_only):
        return kernel[8](np.zeros(1024, np.float16), n, body)


def refusal(body, timing_only, n=LONG):
    with pytest.raises(npusim.KernelError) as caught:
        launch(body, timing_only, n)
    (finding,) = caught.value.findings
    return finding


@pytest.fixture
def small_budget(monkeypatch):
    for name in ("MAX_WHILE_STEPS", "_FORESIGHT_STEPS", "_SPARE_STEPS", "_STUBBORN_ITERATIONS", "_FEW_TURNS"):
        monkeypatch.setattr(budget, name, getattr(budget, name) // 128)


@asc.jit
def stuck(gm, ub, n):
    while n > 0:
        asc.adds(ub, ub, 1.0, 128)


@asc.jit
def steps_over_its_end(gm, ub, n):
    i = 0
    while i != n:
        i += 2


@asc.jit
def wanders(gm, ub, n):
    i = asc.get_block_idx()
    while i >= 0:
        i = (i * 5 + 1) % 2**20


@asc.jit
def around_a_loop(gm, ub, n):
    i = 0
    while i != n:
        for _ in range(100):
            asc.adds(ub, ub, 1.0, 128)
        i += 2


@asc.jit
def polls(gm, ub, n):
    while gm.get_value(0) == 0:
        asc.adds(ub, ub, 1.0, 128)


@pytest.mark.parametrize("timing_only", [True, False])
@pytest.mark.parametrize("body", [stuck, steps_over_its_end, wanders, around_a_loop])
def test_an_endless_loop_is_refused_at_its_while(small_budget, body, timing_only):
    finding = refusal(body, timing_only)
    assert finding.kind == "deadlock" and finding.lines[0].text.startswith("while")


def test_so_is_one_that_values_steer(small_budget):
    assert "while loop has not ended" in refusal(polls, False).message


@asc.jit
def counts_up(gm, ub, n):
    i = 0
    while i < n:
        asc.adds(ub, ub, 1.0, 1024)
        i += 1


def test_a_while_that_ends_may_compute_for_longer_than_the_limit(small_budget):
    assert len(launch(counts_up, False, 2000).timeline.query("name == 'adds'")) == 8 * 2000


@asc.jit
def few_long_turns(gm, ub, n):
    i = 0
    while i < n:
        for j in range(700):
            asc.adds(ub, ub, 1.0, 1 + (i + j) % 29)
        i += 1


def test_a_while_with_a_long_body_is_not_taken_for_endless(small_budget, monkeypatch):
    assert len(launch(few_long_turns, True, 25).timeline.query("name == 'adds'")) == 8 * 25 * 700
    monkeypatch.setattr(budget, "_FEW_TURNS", 2**12)
    assert refusal(few_long_turns, True).kind == "capacity"


@asc.jit
def short_whiles(gm, ub, n):
    for i in range(n):
        j = 0
        while j < 3 + i % 17:
            asc.adds(ub, ub, 1.0, 128)
            j += 1


def test_short_whiles_cost_few_steps(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 10**6)
    assert len(launch(short_whiles, True, 170).timeline.query("name == 'adds'")) == 8 * 170 * 11


@asc.jit
def copies(gm, ub, n):
    for _ in range(n):
        for _ in range(1000):
            for _ in range(1000):
                asc.data_copy(ub, gm, 128)


@asc.jit
def computes(gm, ub, n):
    for _ in range(n):
        for _ in range(n):
            asc.adds(ub, ub, 1.0, 128)


@asc.jit
def never_repeats(gm, ub, n):
    for i in range(n):
        asc.adds(ub, ub, 1.0, 1 + i % 101)


@asc.jit
def meets(gm, ub, n):
    for _ in range(n):
        asc.sync_all()


@pytest.mark.parametrize(
    ("body", "timing_only", "n", "limit"),
    [
        (copies, True, LONG, "8,388,608 copies"),
        (computes, True, 100_000, "4,294,967,296 instructions"),
        (computes, False, 10_000, "2,097,152 instructions for a run that computes its results"),
        (computes, False, LONG, "2,097,152 instructions for a run that computes its results"),
        (never_repeats, True, LONG, "134,217,728 steps"),
        (meets, True, 10**6, "524,288 barriers"),
    ],
)
def test_an_enormous_launch_names_its_limit(small_budget, body, timing_only, n, limit):
    finding = refusal(body, timing_only, n)
    assert finding.kind == "capacity" and limit in finding.message


@asc.jit
def unrolls(gm, ub, n):
    for _ in asc.static_range(60_000):
        for _ in asc.static_range(60_000):
            asc.scalar_work(1)


def test_nested_unrolling_is_refused(monkeypatch):
    monkeypatch.setattr(builder, "MAX_CALLS", 1000)
    assert "unrolls past the limit of 1,000" in refusal(unrolls, True).message


def test_points_are_counted_before_chip_keys_are_checked():
    with pytest.raises(npusim.InputError, match="limit of 100,000"):
        npusim.sweep("add", hw={"clock_mhz": range(-1, 90_000)}, buffers=[1, 2])


def test_a_file_without_an_end_is_refused():
    with pytest.raises(npusim.InputError, match="limit of 1 MiB"):
        read_text(Path("/dev/zero"), 2**20)


def test_the_page_gives_each_limit_its_value():
    tests = Path(__file__).parent
    page = (tests.parent / "docs" / "limits.md").read_text(encoding="utf-8")
    constants = yaml.safe_load((tests / "data" / "limits.yaml").read_text(encoding="utf-8"))
    rows = dict(re.findall(r"^\| ([^|]+) \| ([^|]+) \|", page, re.M)[1:])
    assert list(rows) == list(constants)
    units = {"": 1, " MiB": 2**20, " GiB": 2**30}
    for subject, text in rows.items():
        numbers = re.findall(r"(\d[\d,]*)( MiB| GiB)?", text)
        stated = [int(number.replace(",", "")) * units[unit] for number, unit in numbers]
        assert stated == [pkgutil.resolve_name(f"npusim.{name}") for name in constants[subject]], subject


def test_a_cycle_of_extends_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    (tmp_path / "b.yaml").write_text("extends: a.yaml")
    with pytest.raises(npusim.InputError, match=r"a\.yaml -> b\.yaml -> a\.yaml"):
        npusim.Device(tmp_path / "a.yaml")
