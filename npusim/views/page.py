"""One self-contained HTML page, for a run, a sweep or a comparison. All text is escaped."""

import base64
import functools
import io
import numbers
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from npusim.files import replacing
from npusim.views.choices import value_text

MAX_TABLE_ROWS = 2000
_TEXT_COLUMNS = 108


class Code(NamedTuple):
    """Text whose spaces and line breaks matter."""

    text: str


class Table(NamedTuple):
    """A DataFrame, with format specifications for some columns, such as {"share": ".1%"}."""

    frame: pd.DataFrame
    formats: Mapping[str, str] = {}


Sections = Mapping[str, Sequence[Any]]
"""Blocks under each heading. A block is a str (a paragraph), a dict (facts), a DataFrame or a Table (a named
index is shown), Code, or matplotlib axes or a figure (embedded as an image)."""


def render_page(title: str, sections: Sections, subtitle: str = "", fragment: bool = False) -> str:
    """Return a whole page, or with `fragment` a piece for a notebook."""
    content = [
        (heading, [_block(block, heading) for block in blocks]) for heading, blocks in sections.items() if blocks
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
            lines += [f"  {line}".rstrip() for line in _text_lines(_block(block, heading))]
    return "\n".join(lines)


def _text_lines(block: dict[str, Any]) -> list[str]:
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


def _block(block: Any, heading: str) -> dict[str, Any]:
    if isinstance(block, str):
        return {"kind": "text", "text": block}
    if isinstance(block, Code):
        return {"kind": "code", "text": block.text}
    if isinstance(block, Mapping):
        return {"kind": "facts", "facts": [(name, _cell(value)) for name, value in block.items()]}
    if isinstance(block, pd.DataFrame | Table):
        return _table(*block) if isinstance(block, Table) else _table(block, {})
    image = io.BytesIO()
    block.figure.savefig(image, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    alt = block.figure.axes[0].get_title("left") or block.figure.axes[0].get_title() or heading
    return {"kind": "image", "data": base64.b64encode(image.getvalue()).decode(), "alt": alt}


def _table(frame: pd.DataFrame, formats: Mapping[str, str]) -> dict[str, Any]:
    frame = frame.reset_index() if any(frame.index.names) else frame
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    rows = [
        [(_cell(value, formats.get(name)), right) for value, name, right in zip(row, frame.columns, numeric)]
        for row in frame.head(MAX_TABLE_ROWS).itertuples(index=False)
    ]
    return {"kind": "table", "columns": list(zip(frame.columns, numeric)), "rows": rows, "more": len(frame) - len(rows)}


def _cell(value: Any, specification: str | None = None) -> str:
    if isinstance(value, tuple):
        return value_text(value)
    if pd.isna(value) is True:
        return ""
    if specification is None and isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        specification = ",.2f" if abs(float(value)) >= 1 else ".3g"
    return format(value, specification or "")
