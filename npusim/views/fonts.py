"""Chinese, Japanese and Korean text in plots. matplotlib's own font has none of those characters."""

import contextlib
import functools
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.text import Text

_CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef]")


def add_cjk_font(text: "Text") -> None:
    """Let a text fall back on an installed font, if it needs one."""
    if _CJK.search(text.get_text()) and (family := _cjk_family()) and family not in text.get_fontfamily():
        text.set_fontfamily([*text.get_fontfamily(), family])


def save_png(figure: "Figure", target: Path | BinaryIO, dpi: int, compress_level: int = 6) -> None:
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        add_cjk_font(text)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # one for each character
        figure.savefig(target, format="png", dpi=dpi, pil_kwargs={"compress_level": compress_level})


@functools.cache
def _cjk_family() -> str | None:
    """Ask the files themselves, since matplotlib's list lacks the fonts that were installed after its first run."""
    from matplotlib import font_manager

    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Bold" in path, path)):
        with contextlib.suppress(OSError, RuntimeError):  # a font that matplotlib cannot read
            font = font_manager.get_font(path)
            if font.get_char_index(ord("中")) and "LastResort" not in path:  # that one draws a box for everything
                font_manager.fontManager.addfont(path)
                return font.family_name
    advice = "install the font Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu)"
    print(f"note: plots show Chinese characters as boxes until you {advice}", file=sys.stderr)
    return None
