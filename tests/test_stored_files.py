"""Files as users stored them must open in every later release. Never regenerate those in data/."""

import functools
import shutil
from pathlib import Path

import pytest
import yaml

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
    assert "l2.keeps_none_ratio" in note and "l2.ways" in note and "miss_" not in note


@pytest.mark.parametrize("key", REMOVED)
def test_each_removed_key_loads_from_a_file(key, tmp_path):
    key = key.replace("*", "gm_to_ub")
    (tmp_path / "old.yaml").write_text(f"extends: 910b3\n{key}: 2\n")
    assert load_chip(tmp_path / "old.yaml").clock_mhz == 1800


def test_an_override_of_a_removed_key_is_converted_or_else_refused():
    assert load_chip("910b3", {"scalar.queue_call_cycles": 30}).scalar.stack_cycles == 3
    with pytest.raises(npusim.InputError, match=r"no longer have the key 'l2\.free_sharers'; change l2\.same_line"):
        load_chip("910b3", {"l2.free_sharers": 2})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("paths.gm_to_ub.miss_bytes_per_cycle", "paths.gm_to_ub.requests_in_flight"),
        ("launch.cold_code_per_core_us", "instruction_cache.turn_us"),
        ("scalar.queue_call_cycles", "scalar.stack_cycles"),
    ],
)
class TestAConvertedKey:
    @staticmethod
    def value(path, text, key):
        path.write_text(text)
        return functools.reduce(dict.get, key.split("."), load_chip(path).model_dump())

    def test_gives_way_to_its_successor_in_the_same_file_or_a_later_one(self, tmp_path, old, new):
        assert self.value(tmp_path / "both.yaml", f"extends: 910b3\n{new}: 7\n{old}: 20\n", new) == 7
        converted = self.value(tmp_path / "old.yaml", f"extends: 910b3\n{old}: 20\n", new)
        assert self.value(tmp_path / "new.yaml", f"extends: old.yaml\n{new}: 7\n", new) == 7
        assert self.value(tmp_path / "last.yaml", f"extends: new.yaml\n{old}: 20\n", new) == converted != 7

    def test_is_read_in_any_spelling_of_its_number(self, tmp_path, old, new):
        plain = self.value(tmp_path / "old.yaml", f"extends: 910b3\n{old}: 20\n", new)
        assert self.value(tmp_path / "old.yaml", f"extends: 910b3\n{old}: 2e1\n", new) == plain

    @pytest.mark.parametrize("bad", ["-5", "fast", "true", ".nan"])
    def test_is_named_with_its_file_if_it_is_no_amount(self, tmp_path, old, new, bad):
        with pytest.raises(npusim.InputError, match=f"old.yaml: {old}: expected a number"):
            self.value(tmp_path / "old.yaml", f"extends: 910b3\n{old}: {bad}\n", new)


def test_a_removed_key_of_a_mistyped_path_is_an_error():
    with pytest.raises(npusim.InputError, match=r"did you mean 'paths\.gm_to_ub'"):
        load_chip("910b3", {"paths.gm_to_up.miss_bytes_per_cycle": 10})


def test_only_a_file_of_an_earlier_release_borrows_a_limit_that_it_leaves_out(tmp_path):
    assert load_chip(DATA / "chip_v1.yaml").paths["ub_to_gm"].requests_in_flight == 48
    whole = load_chip("910b3").model_dump(mode="json", exclude={"provenance"}, exclude_none=True)
    del whole["paths"]["ub_to_gm"]["requests_in_flight"]
    (tmp_path / "whole.yaml").write_text(yaml.safe_dump(whole))
    for text in ("extends: whole.yaml", "extends: 910b3\npaths.ub_to_gm.requests_in_flight: null"):
        (tmp_path / "own.yaml").write_text(text)
        assert load_chip(tmp_path / "own.yaml").paths["ub_to_gm"].requests_in_flight is None


def test_a_limit_that_a_null_removes_is_not_borrowed_back(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: 910b3\nborrows: 910b2\npaths.l0c_to_gm.request_bytes: null")
    assert load_chip(tmp_path / "own.yaml").paths["l0c_to_gm"].request_bytes is None


def test_a_system_file_of_version_1():
    assert load_system(DATA / "system_v1.yaml").cards == 8


def test_a_sweep_record_of_version_1(tmp_path):
    fitting, too_large = Journal(Path(shutil.copy(DATA / "sweep_v1.jsonl", tmp_path))).results.values()
    assert (fitting.status, fitting.chosen["cores"], round(fitting.time_us)) == ("ok", 40, 53)
    assert "UB overflows" in too_large.reason
