"""Sweeps, tunings and comparisons as plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel

from npusim.views.summary import cache_text

if TYPE_CHECKING:
    import pandas as pd

TableRow = Mapping[str, object]  # a point's results and its parameters, which can be of any type
_R = TypeVar("_R", bound=TableRow)

_MAX_ROWS = 60
PARTIAL_COMPARISON = "partial: the comparison was interrupted, so chips may be missing or not fully tuned"


class _CacheWinner(BaseModel, defer_build=True):
    cache: str
    params: dict[str, object]
    time_us: float
    winner_us: float


class TuningSummary(BaseModel, defer_build=True):
    """What views read of Tuning.summary()."""

    name: str
    chip: str
    params: dict[str, object]
    time_us: float
    limit: str
    correct: bool | None
    findings: list[TableRow]
    default_time_us: float | None
    gain: float | None
    checked: bool
    partial: bool
    candidates: int
    tuned: list[str]
    trials: dict[str, int]  # by status
    winner: TableRow
    runners_up: list[TableRow]
    faulty: list[TableRow]
    not_compared: str = ""
    disagreement: str = ""
    cache: str | None = None
    other_cache_times_us: dict[str, float] = {}
    other_cache_winners: list[_CacheWinner] = []


class ProblemTuningsSummary(BaseModel, defer_build=True):
    """What views read of ProblemTunings.summary()."""

    name: str
    chip: str
    problem: list[str]
    tuned: list[str]
    partial: bool
    winners: list[TableRow]
    tunings: dict[str, TuningSummary]


class ComparisonSummary(BaseModel, defer_build=True):
    """What views read of Comparison.summary()."""

    name: str
    tuned: list[str]
    problem: list[str] = []
    chips: list[TableRow]
    partial: bool


MODEL_RATES = ("samples_per_s", "frames_per_s", "tokens_per_s")
MODEL_RESULTS = (*MODEL_RATES, "time_to_first_token_us", "time_per_output_token_us")


def value_text(value: object) -> str:
    """Write a parameter as the command line reads it."""
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def settings_text(row: TableRow, names: Sequence[str]) -> str:
    return " ".join(f"{name}={value_text(row[name])}" for name in names if row.get(name) is not None)


def readable(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table with tuples written as 128x256x64."""
    texts = {name: column.map(value_text, na_action="ignore") for name, column in table.items() if column.dtype == "O"}
    return table.assign(**texts)


def records(table: "pd.DataFrame") -> list[dict[str, object]]:
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def varied(table: "pd.DataFrame") -> list[str]:
    """Return the columns of the choices that a sweep or a tuning ranged over."""
    inputs = table.attrs.get("varied") or table.columns[: table.columns.get_loc("time_us")]
    return [name for name in inputs if name in table and table[name].map(repr).nunique() > 1]


def _time_us(row: TableRow) -> float:
    """A point that did not run takes for ever."""
    time_us = row.get("time_us")
    return time_us if row["status"] == "ok" and isinstance(time_us, int | float) else math.inf


def fastest(rows: Sequence[_R]) -> _R | None:
    return min((row for row in rows if row["status"] == "ok"), key=_time_us, default=None)


def disagreement(rows: Sequence[TableRow], problem: Sequence[str] = ()) -> str:
    """Say so if points that lack a reference give different outputs for one problem on one chip."""
    digests: dict[str, set[object]] = {}
    for row in rows:
        if row["status"] == "ok" and row.get("output_digest"):
            digests.setdefault(row_name(row, problem), set()).add(row["output_digest"])
    count = max(map(len, digests.values()), default=0)
    if count < 2:
        return ""
    return (
        f"the choices that ran DISAGREE: they give {count} outputs that are not the same bit for bit, "
        "so any of them may be wrong; a reference.py would decide"
    )


def row_name(row: TableRow, problem: Sequence[str]) -> str:
    """Return the chip, with the values that set its problem apart from the others."""
    return " with ".join(filter(None, [str(row["chip"]), settings_text(row, problem)]))


def text_table(rows: Sequence[TableRow], names: Sequence[str], indent: str = "") -> str:
    """Show each row's choices, its time, and what limits it or why it did not run."""
    numbers = [name for name in MODEL_RESULTS if any(row.get(name) for row in rows)]
    cells = [[*names, "time_us", *numbers, "limit"]]
    for row in rows:
        note = str(row["limit"]) if row["status"] == "ok" else f"{row['status']}: {row['reason']}"
        note += f"  (output {row['output_digest']}, unchecked)" if row.get("output_digest") else ""
        times = ["-" if row.get(name) is None else f"{row[name]:,.2f}" for name in ("time_us", *numbers)]
        cells.append([*("auto" if row[name] is None else value_text(row[name]) for name in names), *times, note])
    widths = [max(map(len, column)) for column in zip(*cells)][:-1]
    return "\n".join(indent + "  ".join([*map(str.rjust, row, widths), row[-1]]) for row in cells)


def fastest_of_sweep(table: "pd.DataFrame") -> TableRow | None:
    """Points that solve different problems have no winner."""
    return None if table.attrs.get("problem") else fastest(records(table))


def describe_sweep(table: "pd.DataFrame") -> str:
    rows, names = records(table), varied(table) or ["chip"]
    best, ran = fastest_of_sweep(table), sum(row["status"] == "ok" for row in rows)
    if len(rows) > _MAX_ROWS:
        shown = sorted(rows, key=_time_us)[:_MAX_ROWS]
        lines = [text_table(shown, names), f"These are the {_MAX_ROWS} fastest; --out or --json gives every point."]
    else:
        lines = [text_table(rows, names)]
    verdict = f"{ran:,} of {len(rows):,} points ran"
    lines.append(
        verdict + (f"; the fastest is {settings_text(best, names)}, {best['time_us']:,.2f} us" if best else "")
    )
    warned = [row for row in rows if row.get("warnings")]
    if warned:
        lines.append(f"{len(warned):,} with warnings; at {settings_text(warned[0], names)}: {warned[0]['warnings']}")
    return "\n".join([*lines, *unchecked_notes(table)])


def unchecked_notes(table: "pd.DataFrame") -> list[str]:
    rows, names = records(table), varied(table) or ["chip"]
    unchecked = [row for row in rows if row.get("not_compared")]
    if not unchecked:
        return []
    note = f"{len(unchecked):,} unchecked; at {settings_text(unchecked[0], names)}, {unchecked[0]['not_compared']}"
    return [*filter(None, [note, disagreement(rows, table.attrs.get("problem", ()))])]


def _checks_text(tuning: TuningSummary) -> str:
    if tuning.correct is False:
        return f"WRONG: {tuning.winner['reason']}"
    if tuning.partial:
        return "none: races and results are not checked"
    if tuning.not_compared:
        return f"INCOMPLETE: no fault was found, but {tuning.not_compared}"
    if tuning.checked:
        has_reference = tuning.winner.get("max_error") is not None
        verdict = "the result matches the reference" if has_reference else "the program exits with 0"
        return f"passed, and {verdict}" if tuning.correct else "passed"
    return "timing-only (as asked, or since the arrays are too large for numerics): races and results are not checked"


def _cache_facts(tuning: TuningSummary) -> dict[str, str]:
    """Return the winner's times under the other cache states, and the choices that beat it there."""
    facts = {}
    if others := tuning.other_cache_times_us:
        facts["cache"] = cache_text(tuning.cache, tuning.time_us, others.items())
    for rival in tuning.other_cache_winners:
        facts[f"if {rival.cache}"] = (
            f"the winner changes: {settings_text(rival.params, tuning.tuned) or 'the default'} takes "
            f"{rival.time_us:,.2f} us against {rival.winner_us:,.2f}; tune with --cache {rival.cache} to search there"
        )
    return facts


def tuning_facts(tuning: TuningSummary) -> dict[str, str]:
    counts = ", ".join(f"{count} {status}" for status, count in tuning.trials.items())
    gain = "none to give, as the default does not run"
    if tuning.gain:
        gain = f"{tuning.gain:.2f}x over the default's {tuning.default_time_us:,.2f} us"
    facts = {
        "best": settings_text(tuning.winner, tuning.tuned) or "nothing is left to tune",
        "time": f"{tuning.time_us:,.2f} us, limited by {tuning.limit}",
        "gain": gain,
        **_cache_facts(tuning),
        "checks": _checks_text(tuning),
        **({"outputs": tuning.disagreement} if tuning.disagreement else {}),
        "search": f"{tuning.candidates:,} in the space; of those tried, {counts}",
    }
    if tuning.partial:
        facts = {"partial": "the search was interrupted, and this is the best so far", **facts}
    return facts | ({"warnings": str(tuning.winner["warnings"])} if tuning.findings else {})


def describe_tuning(summary: Mapping[str, object]) -> str:
    tuning = TuningSummary.model_validate(summary)
    given = settings_text(tuning.params, [name for name in tuning.params if name not in tuning.tuned])
    lines = [f"{tuning.name} on {tuning.chip}  {given}".rstrip()]
    lines += [f"  {label:<10}{text}" for label, text in tuning_facts(tuning).items()]
    for heading, rows in (("runners-up", tuning.runners_up), ("faulty candidates", tuning.faulty[:4])):
        if rows and tuning.tuned:
            lines += [heading, text_table(rows, tuning.tuned, "  ")]
    return "\n".join(lines)


def problem_notes(found: ProblemTuningsSummary) -> list[str]:
    """Say how the winners were checked, and what else their table leaves out. Problems that agree share a line."""
    problems: dict[str, list[str]] = {}
    for name, tuning in found.tunings.items():
        facts = tuning_facts(tuning)
        if tuning.faulty:
            facts["faulty candidates"] = ", ".join(sorted({str(row["status"]) for row in tuning.faulty}))
        for label in ("checks", "outputs", "warnings", "faulty candidates", "if cold", "if warm", "if steady"):
            if label in facts:
                problems.setdefault(f"{label}: {facts[label]}", []).append(name)
    notes = [f"{note} ({', '.join(names)})" for note, names in problems.items()]
    return (
        notes + ["partial: the search was interrupted, so problems may be missing or not fully tuned"] * found.partial
    )


def describe_problem_tunings(summary: Mapping[str, object]) -> str:
    found = ProblemTuningsSummary.model_validate(summary)
    rows = []
    for row in found.winners:
        gain = f"{row['gain_over_default']:.2f}x" if row.get("gain_over_default") else "-"
        rows.append({**dict.fromkeys(found.tuned, "-"), **row, "gain": gain})
    heading = f"{found.name} on {found.chip}: the best for each {', '.join(found.problem)}"
    return "\n".join([heading, text_table(rows, [*found.problem, *found.tuned, "gain"], "  "), *problem_notes(found)])


def chip_facts(row: TableRow, tuned: Sequence[str]) -> dict[str, str]:
    if row["status"] != "ok":
        return {"wrong" if row["status"] == "wrong" else "does not run": f"[{row['status']}] {row['reason']}"}
    behind = "" if row["relative_time"] == 1 else f", {row['relative_time']:.2f}x the fastest"
    rates = (("cube", "cube_tflops", "TFLOPS"), ("vector", "vector_tflops", "TFLOPS"), ("DRAM", "dram_gb_s", "GB/s"))
    facts = {
        "time": f"{row['time_us']:,.2f} us{behind}",
        "limit": f"{row['limit']}. {row['limit_detail']}",
        "reaches": ", ".join(f"{unit} {row[key]:,.2f} {measure}" for unit, key, measure in rates if row.get(key)),
        "results": ", ".join(f"{name} {row[name]:,.1f}" for name in MODEL_RESULTS if row.get(name)),
        "tuned": settings_text(row, tuned),
        "warnings": row["warnings"],
        "unchecked": row.get("not_compared"),
        "notes": row.get("model_notes"),
    }
    return {label: str(text) for label, text in facts.items() if text}


def describe_comparison(summary: Mapping[str, object]) -> str:
    comparison, lines = ComparisonSummary.model_validate(summary), []
    for row in comparison.chips:
        lines.append(f"{comparison.name} on {row_name(row, comparison.problem)}")
        lines += [f"  {label:<14}{text}" for label, text in chip_facts(row, comparison.tuned).items()]
    return "\n".join(lines + [PARTIAL_COMPARISON] * comparison.partial)
