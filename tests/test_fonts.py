"""Chinese names in plots."""

import io

import pytest
from fontTools.ttLib import TTFont
from matplotlib import font_manager

from npusim.views import fonts, style

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def system_fonts(monkeypatch):
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    fonts._cjk_family.cache_clear()
    yield paths
    fonts._cjk_family.cache_clear()


def picture(title):
    png = io.BytesIO()
    fonts.save_png(style.axes(style.offscreen_axes(1), title).figure, png, dpi=50)
    return png.getvalue()


def test_without_a_font_one_sentence_says_which_to_install(system_fonts, capsys):
    picture("add")
    assert capsys.readouterr().err == ""
    picture("加一")
    picture("中")
    (note,) = capsys.readouterr().err.splitlines()
    assert "Noto Sans CJK" in note


def test_an_installed_font_draws_the_characters(system_fonts, tmp_path, capsys):
    font = TTFont(font_manager.findfont("DejaVu Sans"))
    for table in font["cmap"].tables:
        if table.isUnicode():
            table.cmap[ord("中")] = "Z"
    for name_id in (1, 4, 16):
        font["name"].setName("Made Up", name_id, 3, 1, 0x409)
        font["name"].setName("Made Up", name_id, 1, 0, 0)
    font.save(tmp_path / "made_up.ttf")
    (tmp_path / "broken.ttf").write_text("no font")
    system_fonts += [str(path) for path in tmp_path.iterdir()]
    assert picture("中") == picture("Z")
    assert capsys.readouterr().err == ""
