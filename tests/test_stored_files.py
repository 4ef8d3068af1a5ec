"""Files as users stored them must open in every later release. Never regenerate those in data/."""

import shutil
from pathlib import Path

import npusim
from npusim.explore.journal import Journal
from npusim.hardware import load_chip
from npusim.hardware.system import load_system

DATA = Path(__file__).parent / "data"


def test_a_chip_file_of_version_1():
    chip = load_chip(DATA / "chip_v1.yaml")
    assert (chip.clock_mhz, chip.dram.bandwidth_gb_s, chip.l2.size_mib) == (1080, 185, 16)
    assert npusim.run("add", chip=chip).correct


def test_a_system_file_of_version_1():
    assert load_system(DATA / "system_v1.yaml").cards == 8


def test_a_sweep_record_of_version_1(tmp_path):
    fitting, too_large = Journal(Path(shutil.copy(DATA / "sweep_v1.jsonl", tmp_path))).results.values()
    assert (fitting.status, fitting.chosen["cores"], round(fitting.time_us)) == ("ok", 40, 53)
    assert "UB overflows" in too_large.reason
