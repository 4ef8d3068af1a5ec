"""Sweeps, tunings and comparisons as plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[str, Any]

_MAX_ROWS = 60


def value_text(value: Any) -> str:
    """Write a parameter as the command line reads it."""
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def settings_text(row: Row, names: Sequence[str]) -> str:
    return " ".join(f"{name}={value_text(row[name])}" for name in names if row.get(name) is not None)


def readable(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table with tuples written as 128x256x64."""
    texts = {name: column.map(value_text, na_action="ignore") for name, column in table.items() if column.dtype == "O"}
    return table.assign(**texts)


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def varied(table: "pd.DataFrame") -> list[str]:
    """Return the columns of the choices that a sweep or a tuning ranged over."""
    inputs = table.attrs.get("varied") or table.columns[: table.columns.get_loc("time_us")]
    return [name for name in inputs if name in table and table[name].map(repr).nunique() > 1]


def quickest(rows: Sequence[Row]) -> Row | None:
    return min((row for row in rows if row["status"] == "ok"), key=lambda row: row["time_us"], default=None)


def text_table(rows: Sequence[Row], names: Sequence[str], indent: str = "") -> str:
    """Show each row's choices, its time, and what limits it or why it did not run."""
    cells = [[*names, "time_us", "limit"]]
    for row in rows:
        note = row["limit"] if row["status"] == "ok" else f"{row['status']}: {row['reason']}"
        time = "-" if row.get("time_us") is None else f"{row['time_us']:,.2f}"
        cells.append([*("auto" if row[name] is None else value_text(row[name]) for name in names), time, note])
    widths = [max(map(len, column)) for column in zip(*cells)][:-1]
    return "\n".join(indent + "  ".join([*map(str.rjust, row, widths), row[-1]]) for row in cells)


def describe_sweep(table: "pd.DataFrame") -> str:
    rows, names = records(table), varied(table) or ["chip"]
    best, ran = quickest(rows), sum(row["status"] == "ok" for row in rows)
    if len(rows) > _MAX_ROWS:
        shown = sorted(rows, key=lambda row: row["time_us"] if row["status"] == "ok" else float("inf"))[:_MAX_ROWS]
        lines = [text_table(shown, names), f"These are the {_MAX_ROWS} quickest; --out or --json gives every point."]
    else:
        lines = [text_table(rows, names)]
    verdict = f"{ran:,} of {len(rows):,} points ran"
    lines.append(
        verdict + (f"; the quickest is {settings_text(best, names)}, {best['time_us']:,.2f} us" if best else "")
    )
    warned = [row for row in rows if row.get("warnings")]
    if warned:
        lines.append(f"{len(warned):,} with warnings; at {settings_text(warned[0], names)}: {warned[0]['warnings']}")
    return "\n".join(lines)


def tuning_facts(summary: Row) -> dict[str, str]:
    counts = summary["trials"]
    if summary["correct"] is False:
        checks = f"WRONG: {summary['winner']['reason']}"
    elif summary["checked"]:
        checks = "passed" + (", and the result matches the reference" if summary["correct"] else "")
    else:
        checks = (
            "timing-only (as asked, or since the arrays are too large for numerics): races and results are not checked"
        )
    facts = {
        "best": settings_text(summary["winner"], summary["tuned"]) or "nothing is left to tune",
        "time": f"{summary['time_us']:,.2f} us, limited by {summary['limit']}",
        "gain": f"{summary['gain']:.2f}x over the default's {summary['default_time_us']:,.2f} us"
        if summary["gain"]
        else "none to give, as the default does not run",
        "checks": checks,
        "search": f"{summary['candidates']:,} in the space; of those tried, "
        + ", ".join(f"{n} {status}" for status, n in counts.items()),
    }
    return facts | ({"warnings": summary["winner"]["warnings"]} if summary["findings"] else {})


def describe_tuning(summary: Row) -> str:
    given = settings_text(summary["params"], [name for name in summary["params"] if name not in summary["tuned"]])
    lines = [f"{summary['name']} on {summary['chip']}  {given}"]
    lines += [f"  {label:<10}{text}" for label, text in tuning_facts(summary).items()]
    for heading, rows in (("runners-up", summary["runners_up"]), ("faulty candidates", summary["faulty"][:4])):
        if rows and summary["tuned"]:
            lines += [heading, text_table(rows, summary["tuned"], "  ")]
    return "\n".join(lines)


def chip_facts(row: Row, tuned: Sequence[str]) -> dict[str, str]:
    if row["status"] != "ok":
        return {"wrong" if row["status"] == "wrong" else "does not run": f"[{row['status']}] {row['reason']}"}
    behind = "" if row["relative_time"] == 1 else f", {row['relative_time']:.2f}x the quickest"
    rates = (("cube", "cube_tflops", "TFLOPS"), ("vector", "vector_tflops", "TFLOPS"), ("DRAM", "dram_gb_s", "GB/s"))
    facts = {
        "time": f"{row['time_us']:,.2f} us{behind}",
        "limit": f"{row['limit']}. {row['limit_detail']}",
        "reaches": ", ".join(f"{unit} {row[key]:,.2f} {measure}" for unit, key, measure in rates if row[key]),
        "tuned": settings_text(row, tuned),
        "warnings": row["warnings"],
    }
    return {label: text for label, text in facts.items() if text}


def describe_comparison(summary: Row) -> str:
    lines = []
    for row in summary["chips"]:
        lines.append(f"{summary['name']} on {row['chip']}")
        lines += [f"  {label:<14}{text}" for label, text in chip_facts(row, summary["tuned"]).items()]
    return "\n".join(lines)
