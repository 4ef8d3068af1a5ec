"""The part of the accuracy report on kernels of known tiling."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from npusim.files import replacing
from validation.cases import Case, Comparison
from validation.markdown import table
from validation.refit import Measurements

_ORDER_GAP = 0.05  # cases further apart than this on the chip must come out in the same order
_WORST = 10
_PIPE_NAMES = {
    "mac_us": "the cube", "mte1_us": "MTE1", "aic_mte2_us": "MTE2", "fixpipe_us": "Fixpipe",
    "aic_scalar_us": "the scalar unit", "vec_us": "the vector unit",
    "aiv_mte2_us": "MTE2", "mte3_us": "MTE3", "aiv_scalar_us": "the scalar unit",
}  # fmt: skip


class Scored(NamedTuple):
    case: Case
    fitted: Comparison
    left_out: Comparison  # with the parameters that the other series alone give


def score(folder: Path) -> list[Scored]:
    measurements = Measurements(folder)
    fit = measurements.start_fit()
    fit.measure_slopes()
    scored = []
    for name in dict.fromkeys(case.series for case in measurements.all_cases):
        values = fit.without(number for number, case in enumerate(measurements.cases) if case.series == name)
        for case in (case for case in measurements.all_cases if case.series == name):
            scored.append(Scored(case, measurements.compare(case, {}), measurements.compare(case, values)))
    return scored


def _mean(errors: Iterable[float]) -> str:
    sizes = [abs(error) for error in errors]
    return f"{fmean(sizes):.1%}" if sizes else ""


def _pairs(scored: Sequence[Scored]) -> list[tuple[Scored, Scored]]:
    """Return the pairs of one series that the chip tells apart, the quicker first."""
    ranked = sorted(scored, key=lambda s: s.case.duration_us)
    return [
        (a, b)
        for a, b in itertools.combinations(ranked, 2)
        if a.case.series == b.case.series and b.case.duration_us > (1 + _ORDER_GAP) * a.case.duration_us
    ]


def _likely_cause(scored: Scored) -> str:
    """Name the pipe whose error in time accounts for most of the task's."""
    case, gap = scored.case, scored.fitted.duration_us - scored.case.duration_us
    gaps = {pipe: (scored.fitted.pipes_us[pipe] - case.pipes_us[pipe]) / gap for pipe in case.pipes_us}
    if not gaps:
        unknown = "part of the tiling is assumed" if case.trust == "B" else "the cache state is not stated"
        return f"No pipe times were published, and {unknown}"
    pipe = max(gaps, key=lambda name: gaps[name])
    if gaps[pipe] < 0.5:
        return "The busy pipes are about right, so it lies in waiting: launch, hand-offs or imbalance among cores"
    return f"The time of {_PIPE_NAMES[pipe]} is off by {scored.fitted.pipe_errors[pipe]:+.0%}"


def plot(scored: Sequence[Scored], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    for trust, colour, marker in (("A", "#0072B2", "o"), ("B", "#E69F00", "s"), ("C", "#009E73", "^")):
        chosen = [s for s in scored if s.case.trust == trust]
        measured, style = (
            [s.case.duration_us for s in chosen],
            {"color": colour, "marker": marker, "s": 18, "alpha": 0.8},
        )
        left.scatter(measured, [s.fitted.duration_us for s in chosen], label=f"trust {trust}", **style)
        right.scatter(measured, [100 * s.fitted.error for s in chosen], **style)
    left.axline((1, 1), (10, 10), color="#999999", linewidth=0.8, zorder=0)
    left.set(xscale="log", yscale="log", xlabel="measured (µs)", ylabel="predicted (µs)", title="Task duration")
    left.legend(frameon=False)
    right.axhspan(-5, 5, color="#EEEEEE", zorder=0)
    right.set(xscale="log", xlabel="measured (µs)", ylabel="error (%)", title="Error; the band is ±5%")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
    plt.close(figure)


def section(scored: Sequence[Scored], image: str) -> str:
    tilings = [s for s in scored if s.case.trust != "C"]
    pairs = _pairs(tilings)
    swapped = [(a, b) for a, b in pairs if a.fitted.duration_us >= b.fitted.duration_us]
    pipes = [(pipe, error) for s in tilings for pipe, error in s.fitted.pipe_errors.items()]
    headline: list[tuple[object, ...]] = []
    for trust, target in (("A", "4%"), ("B", "8%")):
        chosen = [s for s in scored if s.case.trust == trust]
        errors = _mean(s.fitted.error for s in chosen), _mean(s.left_out.error for s in chosen)
        headline.append((f"Task duration, trust {trust} ({len(chosen)} cases)", target, *errors))
    headline += [
        (f"Times of pipes busy a fifth of the time or more ({len(pipes)})", "10%", _mean(e for _, e in pipes), ""),
        ("The same without the scalar unit", "", _mean(e for pipe, e in pipes if "scalar" not in pipe), ""),
        (f"Pairs more than 5% apart that swap order (of {len(pairs)})", "0", len(swapped), ""),
    ]
    by_series = []
    for name in dict.fromkeys(s.case.series for s in scored):
        chosen = [s for s in scored if s.case.series == name]
        errors = _mean(s.fitted.error for s in chosen), _mean(s.left_out.error for s in chosen)
        worst = max((s.fitted.error for s in chosen), key=abs)
        sources = ", ".join(dict.fromkeys(s.case.source for s in chosen))
        trusts = "/".join(sorted({s.case.trust for s in chosen}))
        by_series.append(
            (
                name,
                trusts,
                len(chosen),
                *errors,
                f"{worst:+.0%}",
                _mean(e for s in chosen for e in s.fitted.pipe_errors.values()),
                sources,
            )
        )
    worst_cases = [
        (
            s.case.label,
            f"{s.case.duration_us:,.1f}",
            f"{s.fitted.duration_us:,.1f}",
            f"{s.fitted.error:+.0%}",
            _likely_cause(s),
        )
        for s in sorted(scored, key=lambda s: -abs(s.fitted.error))[:_WORST]
    ]
    swaps = [
        (
            a.case.label,
            b.case.label,
            f"{b.case.duration_us / a.case.duration_us - 1:+.0%}",
            f"{b.fitted.duration_us / a.fitted.duration_us - 1:+.0%}",
        )
        for a, b in swapped
    ]
    parts = [
        "## Kernels of known tiling",
        "Each series is a kernel in `validation/series/`, written from its description. Trust is A "
        "where the source states the whole structure, B where something is assumed, and C for library copies "
        "timed with events. Errors are means of |predicted / measured - 1|.",
        table(("", "Target", "Error", "Series left out"), headline),
        "For *series left out*, the figures are fitted again without the series, to first order around the shipped "
        "ones, and the series is simulated with them. The mechanisms themselves were chosen with all series in view, "
        "and a few shipped figures were set by scanning them one at a time after the joint fit. "
        "Where a kernel states scalar work, that count was read off the measured scalar time, "
        "which is then no prediction.",
        f"![Predicted against measured]({image})",
        table(("Series", "Trust", "Cases", "Error", "Left out", "Worst", "Pipes", "Measured by"), by_series),
        "### Worst cases",
        table(("Case", "Measured (µs)", "Predicted (µs)", "Error", "Likely cause"), worst_cases),
    ]
    if swaps:
        parts += [
            "### Pairs in the wrong order",
            table(("Quicker on the chip", "Slower on the chip", "Measured gap", "Predicted gap"), swaps),
        ]
    return "\n\n".join(parts)
