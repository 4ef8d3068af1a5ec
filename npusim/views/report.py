"""How a run shows itself: in a terminal, in a notebook and as a page of its own."""

import math
from typing import TYPE_CHECKING

from npusim.views import summary
from npusim.views.launches import launches_fact, launches_text, timed_launches
from npusim.views.limits import find_limit
from npusim.views.recorded_run import RecordedRun, choose_cores, settings, title

if TYPE_CHECKING:
    from npusim.views.explanation import Explanation
    from npusim.views.page import Block


def headline(run: RecordedRun) -> dict[str, str]:
    metrics = summary.metrics(run.chip, run.schedule)
    facts = {"time": f"{run.time_us:,.2f} us ({round(run.schedule.cycles):,} cycles)"}
    unchecked = "computed, with no reference to compare" if run.computed else "not computed"
    verdicts = {None: unchecked, True: "matches the reference", False: "WRONG: differs from the reference"}
    if run.max_error is None:  # a program gives its own verdict, and an output with gaps needs no reference
        verdicts |= {True: "the program exits with 0", False: "WRONG"}
    has_error = run.max_error is not None and math.isfinite(run.max_error)  # otherwise the mismatch says why
    facts["result"] = verdicts[run.correct] + (f", largest error {run.max_error:.3g}" if has_error else "")
    facts |= {"mismatch": run.mismatch} if run.mismatch else {}
    facts |= {"unchecked": run.not_compared} if run.not_compared else {}
    for kind, pipes in metrics["utilization"].items():
        facts[summary.CORE_KINDS[kind]] = "  ".join(f"{pipe} {share:.0%}" for pipe, share in pipes.items()) + " busy"
    reached = {
        "cube": ("cube", f"{metrics['cube_tflops']:,.1f} TFLOPS"),
        "vector": ("vector", f"{metrics['vector_tflops']:,.2f} TFLOPS"),
        "dram": (run.chip.dram.label, f"{metrics['dram_gb_s']:,.0f} GB/s"),
    }
    shares = metrics["share_of_peak"]
    peaks = [f"{name} {shares[unit]:.1%} ({rate})" for unit, (name, rate) in reached.items() if shares[unit]]
    facts |= {"of peak": "  ".join(peaks) or "none", "limited by": find_limit(run.schedule).phrase}
    return facts | launches_fact(run)


def describe(run: RecordedRun) -> str:
    facts = headline(run)
    if "launches" in facts:
        facts["launches"] = "\n".join([facts["launches"], *launches_text(run)])
    lines = (f"  {label:<14}{text}".replace("\n", "\n" + " " * 16) for label, text in facts.items())
    return "\n".join([f"{title(run)}  {' '.join(settings(run))}".rstrip(), *lines])


def notebook_html(run: RecordedRun) -> str:
    from npusim.views.page import render_page

    return render_page(title(run), {"": _opening(run)}, " ".join(settings(run)), fragment=True)


def report_html(run: RecordedRun, explanation: "Explanation") -> str:
    import pandas as pd

    from npusim.views import plots
    from npusim.views.page import render_page
    from npusim.views.style import offscreen_axes

    sections = {heading: list(blocks) for heading, blocks in explanation.sections().items()}
    facts, *rest = _opening(run)
    opening = {"Summary": [facts, *sections.pop(""), *rest]}
    if len(launches := timed_launches(run)) > 1:
        rows = [
            (each.name, each.blocks, start_us, each.time_us, find_limit(each.schedule).phrase)
            for each, start_us, _ in launches
        ]
        opening["Launches"] = [pd.DataFrame(rows, columns=["kernel", "blocks", "start_us", "time_us", "limited by"])]
    height = plots.stalls_height(len(explanation.mean_stalls))
    sections["Where each pipe's time goes"] += [p(run, offscreen_axes(height)) for p in (plots.stalls, plots.activity)]
    sections["Memory, cores and roofline"] += [
        plot(run, offscreen_axes(2.8)) for plot in (plots.bandwidth, plots.buffers, plots.roofline)
    ]
    return render_page(title(run), opening | sections, " ".join(settings(run)))


def _opening(run: RecordedRun) -> list["Block"]:
    from npusim.views import plots
    from npusim.views.page import Preformatted
    from npusim.views.style import offscreen_axes

    timeline = plots.timeline(run, offscreen_axes(plots.tracks_height(len(choose_cores(run, None)))))
    return [headline(run), *(Preformatted(str(finding)) for finding in run.findings), timeline]
