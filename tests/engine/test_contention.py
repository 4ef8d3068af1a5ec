"""The fluid model of the queues against a simulation of every request, with cores that really drift apart."""

import heapq
import itertools
import random

import pytest
from l2_oracle import gm

import npusim
from npusim import asc
from npusim.engine.contention import Queue

CHANNELS, BUSY, WINDOW, ROUND_TRIP, LINE = 64, 32, 48, 400, 512
CHIP = {
    "clock_mhz": 1000, "l2.bandwidth_gb_s": 1e9, "l2.requests_per_ns": 1e9, "dram.burst_overhead_bytes": 0,
    "paths.gm_to_ub.request_cycles": 0,
    "dram.bandwidth_gb_s": CHANNELS * LINE / BUSY, "dram.channel_busy_cycles": BUSY, "dram.drift_cycles": 6000,
    "paths.gm_to_ub.requests_in_flight": WINDOW, "paths.gm_to_ub.bytes_per_cycle": 1e6, "l2.read_latency_cycles": 100,
    "paths.gm_to_ub.latency_cycles": 100, "dram.latency_cycles": ROUND_TRIP - 100, "paths.gm_to_ub.issue_cycles": 0,
}  # fmt: skip


def cycles_by_requests(cores, requests, pause, tiles):
    """Each core loads a tile, pauses, and starts again. A request goes to a random channel, and waits its turn."""
    draw, free_at, order = random.Random(0), [0.0] * CHANNELS, itertools.count()
    sent, answered, events, now = [0] * cores, [0] * cores, [], 0.0

    def send(core, time):
        channel = draw.randrange(CHANNELS)
        served = max(time, free_at[channel])
        free_at[channel] = served + draw.expovariate(1 / BUSY)
        sent[core] += 1
        heapq.heappush(events, (served + ROUND_TRIP, next(order), core, False))

    events += [(0.0, next(order), core, True) for core in range(cores)]
    while events:
        now, _, core, starts_tile = heapq.heappop(events)
        if starts_tile:
            for _ in range(min(requests, WINDOW)):
                send(core, now)
            continue
        answered[core] += 1
        if sent[core] % requests:
            send(core, now)
        elif answered[core] == sent[core] < tiles * requests:
            heapq.heappush(events, (now + pause, next(order), core, True))
    return now + pause


@asc.jit
def load_and_pause(x, elements: int, pause: int, tiles: int):
    ub = asc.LocalTensor(asc.float16, asc.TPosition.VECIN, 0, 2**16)
    for i in range(tiles):
        asc.data_copy(ub, gm(x + (asc.get_block_idx() * tiles + i) * elements), elements)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.scalar_work(pause)


@pytest.mark.parametrize(
    ("cores", "requests", "pause"),
    [(1, 192, 0), (8, 192, 0), (20, 96, 500), (40, 16, 200), (40, 48, 1000), (40, 96, 500)],
)
def test_the_time_is_that_of_single_requests_at_random_channels(cores, requests, pause):
    tiles = 40
    with npusim.Device(hw=CHIP, timing_only=True):
        run = load_and_pause[cores](npusim.placeholder(2**27), requests * LINE // 2, pause, tiles)
    assert run.cycles - run.schedule.groups[0].begin == pytest.approx(
        cycles_by_requests(cores, requests, pause, tiles), rel=0.12
    )


def test_a_queue_settles_when_round_trips_are_nothing_but_its_wait():
    queue = Queue(busy_cycles=4, entries=16)
    queue.wait, queue.load, queue.give = 8.0, 0.5, 0.5 / 8  # the load is inversely proportional to the wait
    assert 0 < queue.settle(spread=100, horizon=1000) < 8  # it is half idle, so the wait falls
