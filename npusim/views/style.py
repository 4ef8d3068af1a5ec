"""The look that all plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from npusim.isa.op import Pipe
from npusim.views.fonts import add_cjk_font
from npusim.views.stalls import Cause

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.patches import Patch

# Okabe and Ito's palette, which stays distinct with colour blindness.
PIPE_COLOURS = {
    Pipe.S: "#777777", Pipe.MTE2: "#0072B2", Pipe.MTE1: "#56B4E9", Pipe.M: "#D55E00", Pipe.FIX: "#CC79A7",
    Pipe.V: "#009E73", Pipe.MTE3: "#E69F00",
}  # fmt: skip
INK, FAINT = "#1c2126", "#e6e8ea"
# Hues belong to the pipes, so other causes differ by shade and pattern.
CAUSE_STYLES: dict[Cause, tuple[str, str]] = {
    Cause.BUSY: (INK, ""), Cause.BANK_CONFLICT: ("#F0E442", "xxxx"), Cause.L2: ("#F0E442", "...."),
    Cause.DRAM: ("#F0E442", ""), Cause.BARRIER: ("#5b2a86", ""), Cause.NO_FREE_BUFFER: ("#c9b3de", ""),
    Cause.ANOTHER_CORE: ("#c9b3de", "xxxx"), Cause.FULL_QUEUE: ("#b8bdc2", "...."),
    Cause.CODE_FETCH: ("#d5d8db", "xxxx"),
    Cause.NOT_ISSUED: ("#b8bdc2", "\\\\\\\\"), Cause.LAUNCH: ("#d5d8db", ""), Cause.FINISHED: ("#f3f4f5", ""),
    **{Cause(f"flag from {pipe}"): (colour, "////") for pipe, colour in PIPE_COLOURS.items()},
}  # fmt: skip
MARKERS = "osD^vPX*"
WIDTH_INCHES = 10


def axes(ax: "Axes | None", title: str, height_inches: float = 3.2) -> "Axes":
    """Return `ax`, or new axes, with a title that is taken as plain text."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(WIDTH_INCHES, height_inches), layout="constrained")[1]
    add_cjk_font(ax.set_title(title, loc="left", fontsize="medium", parse_math=False))
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def offscreen_axes(height_inches: float = 3.2) -> "Axes":
    """Return axes for a file or a page. Pyplot does not know of them, so no window or notebook shows them."""
    from matplotlib.figure import Figure

    return Figure((WIDTH_INCHES, height_inches), layout="constrained").subplots()


def legend(ax: "Axes", handles: Sequence["Patch"] | None = None, title: str | None = None) -> None:
    """Put the legend beside the axes. Labels are plain text."""
    box = ax.legend(
        handles=handles, loc="upper left", bbox_to_anchor=(1.005, 1), frameon=False, fontsize="small", borderaxespad=0,
        title=title, title_fontsize="small", alignment="left",
    )  # fmt: skip
    for text in box.get_texts():
        text.set_parse_math(False)
        add_cjk_font(text)


def cause_key(cause: Cause) -> "Patch":
    from matplotlib.patches import Patch

    colour, hatch = CAUSE_STYLES[cause]
    return Patch(label=cause, facecolor=colour, hatch=hatch, edgecolor="white", linewidth=0.5)
