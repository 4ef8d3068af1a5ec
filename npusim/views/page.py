"""One self-contained HTML page, for a run, a sweep or a comparison. All text is escaped."""

import base64
import functools
import io
import numbers
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict

import jinja2
import pandas as pd

from npusim.files import replacing
from npusim.views.exploration_text import value_text
from npusim.views.fonts import save_png

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TABLE_ROWS = 2000
_TEXT_COLUMNS = 108


class Preformatted(NamedTuple):
    """Text whose spaces and line breaks matter."""

    text: str


class Table(NamedTuple):
    """A DataFrame, with format specifications for some columns, such as {"share": ".1%"}."""

    frame: pd.DataFrame
    formats: Mapping[str, str] = {}


# A str is a paragraph, a mapping a list of facts, and axes an image of their figure. A table shows a named index.
Block: TypeAlias = "str | Preformatted | Mapping[str, object] | pd.DataFrame | Table | Axes"
Sections = Mapping[str, Sequence[Block]]  # by heading


class _Formatted(TypedDict, total=False):
    """A block as the template reads it. Its kind says which keys it has."""

    kind: Literal["text", "code", "facts", "table", "image"]
    text: str
    facts: list[tuple[str, str]]
    columns: list[tuple[str, bool]]  # as for cells: the text, and whether it is aligned to the right
    rows: list[list[tuple[str, bool]]]
    more: int  # rows left out
    data: str  # a PNG, in base 64
    alt: str


def render_page(title: str, sections: Sections, subtitle: str = "", fragment: bool = False) -> str:
    """Return a whole page, or with `fragment` a piece for a notebook."""
    content = [
        (heading, [_format(block, heading) for block in blocks]) for heading, blocks in sections.items() if blocks
    ]
    return _template().render(title=title, subtitle=subtitle, sections=content, fragment=fragment)


def write_page(path: str | os.PathLike[str], title: str, sections: Sections, subtitle: str = "") -> None:
    page = render_page(title, sections, subtitle)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def render_text(title: str, sections: Sections) -> str:
    """Return the same content for a terminal. The blocks must not be plots."""
    lines = [title]
    for heading, blocks in sections.items():
        lines += ["", heading] if heading and blocks else []
        for block in blocks:
            lines += [f"  {line}".rstrip() for line in _text_lines(_format(block, heading))]
    return "\n".join(lines)


def _text_lines(block: _Formatted) -> list[str]:
    if block["kind"] in ("text", "code"):
        return textwrap.wrap(block["text"], _TEXT_COLUMNS) if block["kind"] == "text" else block["text"].splitlines()
    if block["kind"] == "facts":
        rows = [[(name, False), (value, False)] for name, value in block["facts"]]
    else:
        rows = [[(str(name), right) for name, right in block["columns"]], *block["rows"]]
    widths = [max(len(text) for text, _ in column) for column in zip(*rows)]
    return ["  ".join(t.rjust(w) if right else t.ljust(w) for (t, right), w in zip(row, widths)) for row in rows]


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("npusim.views")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")


def _format(block: Block, heading: str) -> _Formatted:
    if isinstance(block, str):
        return {"kind": "text", "text": block}
    if isinstance(block, Preformatted):
        return {"kind": "code", "text": block.text}
    if isinstance(block, Mapping):
        return {"kind": "facts", "facts": [(name, _cell(value)) for name, value in block.items()]}
    if isinstance(block, pd.DataFrame | Table):
        return _table(*block) if isinstance(block, Table) else _table(block, {})
    return _image(block, heading)


def _image(ax: "Axes", heading: str) -> _Formatted:
    figure, png = ax.figure.figure, io.BytesIO()  # the whole figure, if the axes are in a subfigure
    save_png(figure, png, dpi=130, compress_level=3)
    alt = figure.axes[0].get_title("left") or figure.axes[0].get_title() or heading
    return {"kind": "image", "data": base64.b64encode(png.getvalue()).decode(), "alt": alt}


def _table(frame: pd.DataFrame, formats: Mapping[str, str]) -> _Formatted:
    frame = frame.reset_index() if any(frame.index.names) else frame
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    rows = [
        [(_cell(value, formats.get(name)), right) for value, name, right in zip(row, frame.columns, numeric)]
        for row in frame.head(MAX_TABLE_ROWS).itertuples(index=False)
    ]
    return {"kind": "table", "columns": list(zip(frame.columns, numeric)), "rows": rows, "more": len(frame) - len(rows)}


def _cell(value: object, specification: str | None = None) -> str:
    if isinstance(value, tuple):
        return value_text(value)
    if pd.isna(value) is True:
        return ""
    if specification is None and isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        specification = ",.2f" if abs(float(value)) >= 1 else ".3g"
    return format(value, specification or "")
