"""Markdown for the reports."""

from collections.abc import Iterable, Sequence
from statistics import fmean


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def mean_error(errors: Iterable[float]) -> str:
    """Return the mean size of relative errors as a percentage, or "" if there are none."""
    sizes = [abs(error) for error in errors]
    return f"{fmean(sizes):.1%}" if sizes else ""
