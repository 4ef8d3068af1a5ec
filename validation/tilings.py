"""The part of the accuracy report on kernels of known tiling."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from npusim.files import replacing
from validation.cases import Case, Comparison
from validation.markdown import mean_error, table
from validation.refit import Measurements

_ORDER_GAP = 0.05  # cases further apart than this on the chip must come out in the same order
_RATIO_TOLERANCE = 0.1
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


def _ratio_error(quicker: Scored, slower: Scored) -> float:
    """Return the error of the ratio of two times, each with their series left out."""
    return (1 + slower.left_out.error) / (1 + quicker.left_out.error) - 1


def _pairs(scored: Sequence[Scored]) -> list[tuple[Scored, Scored]]:
    """Return the pairs of one series that the chip tells apart, the quicker first."""
    ranked = sorted(scored, key=lambda s: s.case.duration_us)
    return [
        (a, b)
        for a, b in itertools.combinations(ranked, 2)
        if a.case.series == b.case.series and b.case.duration_us > (1 + _ORDER_GAP) * a.case.duration_us
    ]


def _likely_cause(found: Comparison) -> str:
    """Name the pipe whose error in time accounts for most of the task's."""
    case, gap = found.case, found.duration_us - found.case.duration_us
    gaps = {pipe: (found.pipes_us[pipe] - case.pipes_us[pipe]) / gap for pipe in found.pipe_errors}
    if not gaps:
        unknown = "part of the tiling is assumed" if case.trust == "B" else "the cache state is not stated"
        return f"No pipe times were published, and {unknown}"
    pipe = max(gaps, key=lambda name: gaps[name])
    if gaps[pipe] < 0.5:
        return "The busy pipes are about right, so it lies in waiting: launch, hand-offs or imbalance among cores"
    return f"The time of {_PIPE_NAMES[pipe]} is off by {found.pipe_errors[pipe]:+.0%}"


def plot(scored: Sequence[Scored], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    for trust, colour, marker in (("A", "#0072B2", "o"), ("B", "#E69F00", "s"), ("C", "#009E73", "^")):
        chosen = [s for s in scored if s.case.trust == trust]
        measured = [s.case.duration_us for s in chosen]
        style = {"color": colour, "marker": marker, "s": 18, "alpha": 0.8}
        left.scatter(measured, [s.left_out.duration_us for s in chosen], label=f"trust {trust}", **style)
        right.scatter(measured, [100 * s.left_out.error for s in chosen], **style)
    left.axline((1, 1), (10, 10), color="#999999", linewidth=0.8, zorder=0)
    left.set(
        xscale="log",
        yscale="log",
        xlabel="measured (µs)",
        ylabel="predicted (µs)",
        title="Task duration, each series left out of the fit",
    )
    left.legend(frameon=False)
    right.axhspan(-5, 5, color="#EEEEEE", zorder=0)
    right.set(xscale="log", xlabel="measured (µs)", ylabel="error (%)", title="Error; the band is ±5%")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
    plt.close(figure)


def _duration_errors(scored: Sequence[Scored]) -> tuple[str, str]:
    return mean_error(s.left_out.error for s in scored), mean_error(s.fitted.error for s in scored)


def _headline(scored: Sequence[Scored], pairs: Sequence[tuple[Scored, Scored]], swapped: int) -> str:
    rows = []
    for trust, target in (("A", "4%"), ("B", "8%")):
        chosen = [s for s in scored if s.case.trust == trust]
        rows.append((f"Task duration, trust {trust} ({len(chosen)} cases)", target, *_duration_errors(chosen)))
    pipes = [(pipe, error) for s in scored for pipe, error in s.fitted.pipe_errors.items()]
    near = sum(abs(_ratio_error(*pair)) <= _RATIO_TOLERANCE for pair in pairs)
    rows += [
        ("Pairs of one series more than 5% apart that swap order", "0", f"{swapped} of {len(pairs)}", ""),
        ("Such pairs whose ratio is within 10%", "all", f"{near} of {len(pairs)}", ""),
        (f"Times of pipes busy a fifth of the time or more ({len(pipes)})", "10%", "", mean_error(e for _, e in pipes)),
        ("The same without the scalar unit", "", "", mean_error(e for pipe, e in pipes if "scalar" not in pipe)),
    ]
    return table(("", "Target", "Series left out", "In the fit"), rows)


def _by_series(scored: Sequence[Scored]) -> str:
    rows = []
    for name in dict.fromkeys(s.case.series for s in scored):
        chosen = [s for s in scored if s.case.series == name]
        trusts = "/".join(sorted({s.case.trust for s in chosen}))
        worst = max((s.left_out.error for s in chosen), key=abs)
        pipes = mean_error(error for s in chosen for error in s.fitted.pipe_errors.values())
        sources = ", ".join(dict.fromkeys(s.case.source for s in chosen))
        rows.append((name, trusts, len(chosen), *_duration_errors(chosen), f"{worst:+.0%}", pipes, sources))
    return table(("Series", "Trust", "Cases", "Left out", "In the fit", "Worst", "Pipes", "Measured by"), rows)


def _worst_cases(scored: Sequence[Scored]) -> str:
    rows = []
    for found in sorted((s.left_out for s in scored), key=lambda found: -abs(found.error))[:_WORST]:
        times = f"{found.case.duration_us:,.1f}", f"{found.duration_us:,.1f}"
        rows.append((found.case.label, *times, f"{found.error:+.0%}", _likely_cause(found)))
    return table(("Case", "Measured (µs)", "Predicted (µs)", "Error", "Likely cause"), rows)


def _wrong_order(swapped: Sequence[tuple[Scored, Scored]]) -> str:
    rows = []
    for a, b in swapped:
        gaps = b.case.duration_us / a.case.duration_us - 1, b.left_out.duration_us / a.left_out.duration_us - 1
        rows.append((a.case.label, b.case.label, *(f"{gap:+.0%}" for gap in gaps)))
    return table(("Quicker on the chip", "Slower on the chip", "Measured gap", "Predicted gap"), rows)


def section(scored: Sequence[Scored], image: str) -> str:
    tilings = [s for s in scored if s.case.trust != "C"]
    pairs = _pairs(tilings)
    swapped = [(a, b) for a, b in pairs if a.left_out.duration_us >= b.left_out.duration_us]
    parts = [
        "## Kernels of known tiling",
        "Each series is a kernel in `validation/series/`, written to have the structure of its source, and "
        "`validation/known_tilings.yaml` holds the measured times. Trust is A "
        "where the source states the whole structure, B where something is assumed, and C for library copies "
        "timed with events. Errors are means of |predicted / measured - 1|.",
        _headline(tilings, pairs, len(swapped)),
        "For *series left out*, the parameters of the memory system, the vector queue and cross-core flags are fitted "
        "again without the series, and the series is simulated with them. That fit starts from the shipped values, "
        "and simulates each of its steps. The plot, the pairs and the worst cases are of these runs too. The "
        "mechanisms and the priors were chosen with all series in view, and the parameters of the scalar unit, of the "
        "start of a core and of the Matmul API are not fitted again. Where a kernel calls `scalar_work`, that count "
        "was read off the measured scalar time, which is then no prediction.",
        f"![Predicted against measured]({image})",
        _by_series(scored),
        "### Worst cases",
        _worst_cases(scored),
    ]
    if swapped:
        parts += ["### Pairs in the wrong order", _wrong_order(swapped)]
    return "\n\n".join(parts)
