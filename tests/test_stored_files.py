"""Files as users stored them must open in every later release. Never regenerate those in data/."""

import shutil
from pathlib import Path

import pytest

import npusim
from npusim.explore.journal import Journal
from npusim.hardware import load_chip
from npusim.hardware.migration import REMOVED
from npusim.hardware.system import load_system

DATA = Path(__file__).parent / "data"


def test_a_chip_file_of_version_1():
    chip = load_chip(DATA / "chip_v1.yaml")
    assert (chip.clock_mhz, chip.dram.bandwidth_gb_s, chip.l2.size_mib) == (1080, 185, 16)
    assert npusim.run("add", chip=chip).correct


def test_a_chip_file_keeps_its_rate_on_misses_and_is_told_of_keys_that_are_gone(tmp_path, capsys):
    path = tmp_path / "old.yaml"
    path.write_text(
        "format_version: 1\nextends: 910b3\npaths.gm_to_ub.miss_bytes_per_cycle: 32\n"
        "dma: {miss_request_cycles: 4}\nl2: {Keeps_None_Ratio: {value: 1.2, confidence: fitted}, size_mib: 64}\n"
    )
    chip = load_chip(path)
    round_trip = chip.l2.read_latency_cycles + chip.dram.latency_cycles
    assert round_trip / chip.paths["gm_to_ub"].requests_in_flight == pytest.approx(512 / 32 + 4)
    assert chip.l2.size_mib == 64
    note = capsys.readouterr().err
    assert "l2.keeps_none_ratio" in note and "l2.ways" in note and "miss_bytes_per_cycle" not in note


@pytest.mark.parametrize("key", REMOVED)
def test_each_removed_key_loads_from_a_file(key, tmp_path):
    key = key.replace("*", "gm_to_ub")
    (tmp_path / "old.yaml").write_text(f"extends: 910b3\n{key}: 2\n")
    assert load_chip(tmp_path / "old.yaml").clock_mhz == 1800


def test_an_override_of_a_removed_key_is_converted_or_else_refused():
    assert load_chip("910b3", {"scalar.queue_call_cycles": 30}).scalar.stack_cycles == 3
    with pytest.raises(npusim.InputError, match=r"no longer have the key 'l2\.free_sharers'; change l2\.same_line"):
        load_chip("910b3", {"l2.free_sharers": 2})


def test_a_system_file_of_version_1():
    assert load_system(DATA / "system_v1.yaml").cards == 8


def test_a_sweep_record_of_version_1(tmp_path):
    fitting, too_large = Journal(Path(shutil.copy(DATA / "sweep_v1.jsonl", tmp_path))).results.values()
    assert (fitting.status, fitting.chosen["cores"], round(fitting.time_us)) == ("ok", 40, 53)
    assert "UB overflows" in too_large.reason
