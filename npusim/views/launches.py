"""The launches of a run: when each ran, and the time between them."""

from collections import defaultdict
from typing import NamedTuple

from npusim.views.recorded_run import RecordedRun

_MOST_ROWS = 8


class TimedLaunch(NamedTuple):
    """Times count from the start of the run's first launch."""

    run: RecordedRun
    start_us: float
    gap_us: float  # for which no kernel ran, just before this one


def timed_launches(run: RecordedRun) -> list[TimedLaunch]:
    """Return them in the order in which they started."""
    queued = sorted(run.on_streams, key=lambda launch: launch.schedule.started_at)
    found, end_us = [], 0.0
    for launch in queued or run.parts:
        start_us = (
            (launch.schedule.started_at - queued[0].schedule.started_at) / run.chip.clock_mhz if queued else end_us
        )
        found.append(TimedLaunch(launch, start_us, max(start_us - end_us, 0.0)))
        end_us = max(end_us, start_us + launch.time_us)
    return found


def launches_json(run: RecordedRun) -> dict[str, object]:
    launches = timed_launches(run)
    rows = [
        {"kernel": launch.name, "blocks": launch.blocks, "start_us": start_us, "time_us": launch.time_us}
        for launch, start_us, _ in launches
    ]
    return {"launches": rows, "between_launches_us": sum(launch.gap_us for launch in launches)}


def launches_fact(run: RecordedRun) -> dict[str, str]:
    """Return the summary's line about them, if there are several."""
    launches = timed_launches(run)
    gap_us = sum(launch.gap_us for launch in launches)
    gaps = f", with {gap_us:,.2f} us ({gap_us / run.time_us:.0%}) between them for the host's dispatch and any copies"
    return {"launches": f"{len(launches):,}" + gaps * (gap_us > 0)} if len(launches) > 1 else {}


def launches_text(run: RecordedRun) -> list[str]:
    """Return a line for each launch. If there are many, return one for each of the kernels that take longest."""
    launches = [launch.run for launch in timed_launches(run)]
    if len(launches) <= _MOST_ROWS:
        rows = [(f"{number}. {launch.name}", [launch]) for number, launch in enumerate(launches, 1)]
    else:
        by_kernel = defaultdict(list)
        for launch in launches:
            by_kernel[launch.name].append(launch)
        rows = [(f"{len(group):,} x {name}", group) for name, group in by_kernel.items()]
        rows.sort(key=lambda row: -_time_us(row[1]))
    width = max(len(label) for label, _ in rows[:_MOST_ROWS])
    lines = [
        f"{label:<{width}}  {_blocks(group):>15}  {_time_us(group):>9,.2f} us" for label, group in rows[:_MOST_ROWS]
    ]
    return lines + [f"and {len(rows) - _MOST_ROWS:,} more; --json lists every launch"] * (len(rows) > _MOST_ROWS)


def _time_us(launches: list[RecordedRun]) -> float:
    return sum(launch.time_us for launch in launches)


def _blocks(launches: list[RecordedRun]) -> str:
    least, most = min(launch.blocks for launch in launches), max(launch.blocks for launch in launches)
    return f"{least} to " * (least < most) + f"{most} block" + "s" * (most > 1)
