import re
from pathlib import Path

import pytest

import npusim
from npusim.hardware import chip as schema
from validation import api_page

DOCS = Path(__file__).parents[2] / "docs"


def test_the_api_page_is_current():
    assert (DOCS / "api.md").read_text() == api_page.page(), "run: python -m validation.api_page > docs/api.md"


def test_the_manual_explains_every_key_of_a_chip():
    keys = {
        key
        for section in schema.Section.__subclasses__()
        if section.__module__ == schema.__name__
        for key in section.model_fields
    }
    pages = (DOCS / "chips.md").read_text() + (DOCS / "timing-model.md").read_text()
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", pages, re.S))
    assert keys - set(re.findall(r"\w+", code)) == {"provenance"}


def test_the_chip_file_on_the_page_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", (DOCS / "chips.md").read_text(), re.S)[1])
    chip = npusim.load_chip(tmp_path / "mine.yaml")
    assert (chip.name, chip.clock_mhz, chip.buffer_bytes("UB"), chip.cores.ai_cores) == ("mine", 1500, 2**18, 20)
    assert chip.provenance["dram.bandwidth_gb_s"] == ("measured", "Our copy benchmark")
    assert "sort" not in chip.vector.instructions


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("extends: 910b3\nclock_mz: 1", "did you mean 'clock_mhz'"),
        ("extends: 910b3\nl2: {size_mb: 1}", "did you mean 'l2.size_mib'"),
        ("extends: 910b5", "unknown chip '910b5'"),
        ("extends: mine.yaml", "cycle"),
        ("extends: 910b3\nclock_mhz: -1", "clock_mhz"),
        ("extends: 910b3\nclock_mhz: 1\nclock_mhz: 2", "twice"),
        ("extends: 910b3\nformat_version: 2", "format_version"),
        ("clock_mhz: 1500", "is missing"),
    ],
)
def test_a_bad_chip_file_is_refused_with_its_cause(text, words, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(npusim.InputError, match=words):
        npusim.load_chip(tmp_path / "mine.yaml")
