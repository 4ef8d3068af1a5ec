import json

import explained_kernels as kernels
import numpy as np
import pandas as pd
import pytest
import slow_cases

import npusim
from npusim.isa.op import Pipe
from npusim.views import plots
from npusim.views.page import Preformatted, render_page
from npusim.views.style import offscreen_axes
from npusim.views.unroll import unroll


@pytest.fixture(scope="module")
def run():
    return npusim.run("add", length=2**23, cores=4, tile=1024, timing_only=True)


def bars(ax, track):
    """Return the starts and ends of what is drawn in a track, and its opacities."""
    y = dict(zip((label.get_text() for label in ax.get_yticklabels()), ax.get_yticks()))[track]
    for drawn in ax.collections:
        corners = np.array([path.vertices[:4] for path in drawn.get_paths()])
        if len(corners) and np.allclose(corners[0, :2, 1], [y - 0.4, y + 0.4]):
            return corners[:, 0, 0], corners[:, 2, 0], drawn.get_facecolors()[:, 3]


def band_cycles(ax, track, cause):
    """Return the time for which a track shows a wait: its band's area, over the height of a whole wait."""
    y = dict(zip((label.get_text() for label in ax.get_yticklabels()), ax.get_yticks()))[track]
    for drawn in ax.collections:
        x, top = drawn.get_paths()[0].vertices.T if drawn.get_label() == cause else ([], [])
        if len(x) and abs(top.mean() - y) < 0.5:
            return abs(np.trapezoid(top, x)) / 0.4 * 1000
    return 0


def test_a_wait_is_drawn_for_as_long_as_it_lasts():
    run = kernels.launch(kernels.fill_then_work, np.zeros(16, np.float16), hw=kernels.PAPER)
    ax = run.plot(ax=offscreen_axes())
    assert band_cycles(ax, "aiv0 Scalar", "flag from Vector") == pytest.approx(119, abs=1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["flag from Vector"]


@pytest.mark.parametrize("rows", [8, 2000])
def test_an_empty_pipe_shows_what_holds_up_the_scalar_unit(rows, tmp_path):
    run = slow_cases.vector("normalise", 2**29, rows=rows, width=4096, prefetches=0)(
        "python", 8, hw={"clock_mhz": 1000}
    )
    blocked = run.explain(what_if=False).stalls["flag from Vector"]["aiv0", "MTE2"]
    assert blocked > 0.15 * run.cycles
    ax = run.plot(ax=offscreen_axes(), cores="aiv0")
    assert band_cycles(ax, "aiv0 MTE2", "flag from Vector") == pytest.approx(blocked, rel=0.02)
    run.export_trace(tmp_path / "trace.json", cores="aiv0", max_instructions=10**5)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (thread,) = (e["tid"] for e in events if e["name"] == "thread_name" and e["args"]["name"] == "MTE2")
    in_trace = sum(e["dur"] for e in events if e.get("tid") == thread and e["name"] == "flag from Vector")
    assert 1000 * in_trace == pytest.approx(blocked, rel=0.02)


@pytest.mark.parametrize("kind", plots.KINDS)
def test_each_plot_draws_on_the_axes_given(run, kind):
    for shown in (run, kernels.launch(kernels.fill_then_work, np.zeros(16, np.float16))):
        ax = offscreen_axes()
        assert shown.plot(kind, ax) is ax
        assert ax.has_data() or ax.texts


def test_the_timeline_is_shaded_from_afar_and_exact_up_close(run):
    ax = run.plot(ax=offscreen_axes(), cores="aiv1")
    assert bars(ax, "aiv1 Vector")[2].mean() == pytest.approx(run.utilization.Vector["aiv1"], rel=0.02)
    ax.set_xlim(run.time_us * 0.6, run.time_us * 0.61)
    start, _, opacity = bars(ax, "aiv1 Vector")
    adds = run.timeline.query("core == 'aiv1' and name == 'add'").start / run.chip.clock_mhz
    low, high = ax.get_xlim()
    drawn = np.sort(start[(opacity == 1) & (start > low) & (start < high)])
    assert len(drawn) > 5
    np.testing.assert_allclose(drawn, adds[adds.between(low, high)], atol=0.01)


@pytest.mark.parametrize("resolution", [0, 1e3, 1e9])
def test_folded_periods_keep_their_share(resolution):
    run = kernels.launch(kernels.long_loop, npusim.placeholder(16), 60, 300, timing_only=True)
    (group,) = run.schedule.groups
    share = unroll(group, 0, group.end, resolution).busy_share(Pipe.V, np.linspace(0, group.end, 5))
    assert share.mean() == pytest.approx(run.utilization.Vector.item(), rel=0.005)
    assert np.ptp(share) < 0.03


def test_the_area_under_the_bandwidth_plot_is_the_bytes_moved(run):
    steps = {patch.get_label(): patch.get_data() for patch in run.plot("bandwidth", offscreen_axes()).patches}
    moved = {name: step.values @ np.diff(step.edges) * 1e3 for name, step in steps.items()}
    assert moved == pytest.approx({"L2": 3 * 2**24, "DRAM (HBM)": 2 * 2**24}, rel=0.02)


def test_a_steady_stream_from_dram_is_drawn_near_the_peak_and_not_above():
    run = npusim.run("add", "310p3", length=5 * 2**20, timing_only=True)
    steps = {patch.get_label(): patch.get_data() for patch in run.plot("bandwidth", offscreen_axes()).patches}
    assert steps["DRAM (LPDDR)"].values.max() == pytest.approx(run.chip.dram.bandwidth_gb_s, rel=0.05)


def test_double_buffering_keeps_more_data_live():
    live = []
    for buffers in (1, 2):
        run = npusim.run("add", cores=1, tile=8192, buffers=buffers, timing_only=True)
        live.append(run.plot("buffers", offscreen_axes()).patches[0].get_data().values.mean() * 192)
    assert 16 < live[0] < 48
    assert live[0] < live[1] < 96


def test_runs_side_by_side_are_labelled_by_what_differs(run):
    other = npusim.run("add", "310p", length=2**23, cores=4, tile=2048, timing_only=True)
    texts = [text.get_text() for text in plots.side_by_side(run, other, offscreen_axes()).texts]
    assert f"310p3 tile=2048: {other.time_us:,.2f} µs" in texts
    assert len(plots.roofline([run, other], offscreen_axes()).lines) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kind": "stall"}, "'stalls'"), ({"cores": "aic0"}, "unknown core"), ({"start_us": 1e9}, "the run takes")],
)
def test_bad_options_are_refused(run, options, message):
    with pytest.raises(npusim.InputError, match=message):
        run.plot(**options)


def test_names_stay_text_in_pages_and_plots():
    name = "<script>$\\nothing$</script>"
    page = render_page(name, {name: [name, Preformatted(name), {name: name}, pd.DataFrame({name: [name]})]}, name)
    run = npusim.run("sinh", timing_only=True)
    run.name = name
    for html in (page, run._repr_html_(), run.explain(False)._repr_html_(), run.compare(run)._repr_html_()):
        assert "<script" not in html
        assert "&lt;script&gt;" in html
