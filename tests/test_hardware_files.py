"""Chip and system files as people save them give the same hardware, or a message that names the cause."""

import pytest

from npusim import InputError
from npusim.hardware import load_chip
from npusim.hardware.system import load_system

CHIP = "extends: 910b3\nclock_mhz: 1600\ndram:\n  bandwidth_gb_s: 900\n"
SYSTEM = "extends: 8x910b\ncards: 16\nacross:\n  link_gb_s: 1600\n"


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "我的.yaml").write_bytes(text.encode(encoding))
    return tmp_path / "我的.yaml"


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# 我的卡\n\n" + text.replace("\n", "  \n\n").replace(": ", " :\xa0"),
        lambda text: text.replace("1600", "1.6e3"),
        lambda text: text.replace("1600", "01600"),
        str.upper,
    ],
)
def test_spelling_does_not_matter(tmp_path, retype):
    chip = load_chip(saved(tmp_path, retype(CHIP)))
    assert (chip.clock_mhz, chip.dram.bandwidth_gb_s) == (1600, 900)
    system = load_system(saved(tmp_path, retype(SYSTEM)))
    assert (system.cards, system.across.link_gb_s) == (16, 1600)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CHIP + "Clock_MHz: 1", "'Clock_MHz' is given twice"),
        (CHIP + "dram.bandwidth_gb_s: 1", "given twice"),
        (CHIP.replace("900", "0"), "dram.bandwidth_gb_s"),
        (CHIP.replace("900", "yes"), "dram.bandwidth_gb_s"),
        (CHIP.replace("1600", "1,600"), "clock_mhz"),
        (CHIP.replace("1600", "26:40"), "clock_mhz"),
        (CHIP + "buffers: {ub_kib: -1}", "buffers.ub_kib"),
        (CHIP.replace("clock_mhz: ", "clock_mhz："), "line"),
        (f"```yaml\n{CHIP}```", "Markdown fence"),
        (CHIP + "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (CHIP + "a: &a [1]\nb: *a", "aliases"),
        (CHIP + "a: " + "[" * 17 + "]" * 17, "limit of 16 levels"),
    ],
    ids=lambda text: text[-24:],
)
def test_nothing_is_misread(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load_chip(saved(tmp_path, text))


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_chip(saved(tmp_path, "# 我的卡\n" + CHIP, encoding))


def test_a_chip_borrows_the_numbers_that_it_lacks_but_no_path_or_instruction():
    lender, chip = load_chip("910b3"), load_chip("310p3")
    assert chip.dma.sector_bytes == lender.dma.sector_bytes
    assert chip.provenance["dma.sector_bytes"] == ("assumed", "Borrowed from the 910b3")
    assert chip.l2.size_mib == 16
    assert "l0c_to_gm" in lender.paths and "l0c_to_gm" not in chip.paths


@pytest.mark.parametrize(("lender", "message"), [("911b", "borrows: .*911b"), ("own.yaml", "name of a shipped chip")])
def test_only_a_shipped_chip_lends(tmp_path, lender, message):
    (tmp_path / "own.yaml").write_text(f"borrows: {lender}\n")
    with pytest.raises(InputError, match=message):
        load_chip(tmp_path / "own.yaml")
