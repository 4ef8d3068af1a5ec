"""The scalar unit's code and its two caches, against counts worked out on paper and a brute-force cache."""

import random

import numpy as np
import pytest
from engine.test_cycle_counts import PAPER, X, cycles, gm, ub

import npusim
from npusim import asc
from npusim.asc import TPosition
from npusim.engine.startup import start_up
from npusim.hardware import load_chip
from npusim.isa.op import CoreKind, Op, Pipe
from npusim.isa.sync import Core
from npusim.ops.stages import start_as_vendor
from npusim.trace.traces import Repeat, Stretch, Trace


def scalar_cycles(kernel, *arguments, **costs):
    """Return the scalar unit's busy time on a chip where only `costs` take any."""
    changes = PAPER | {f"scalar.{key}": value for key, value in costs.items()}
    with npusim.Device(hw=changes, timing_only=True, cache="warm"):
        return round(kernel[1](*arguments).schedule.groups[0].busy_cycles[Pipe.S], 2)


@asc.jit
def absolutes(rounds: int, counts: tuple[int, ...]):
    for _ in range(rounds):
        for place, count in enumerate(counts):
            asc.abs(ub(8192 * (place + 1)), ub(0), count)
            asc.pipe_barrier(asc.PipeID.PIPE_V)


@pytest.mark.parametrize(("counts", "register_writes"), [((64,), 6), ((64, 64, 64), 6), ((64, 32, 32), 8)])
def test_neighbouring_calls_share_counter_mode_and_an_equal_count(counts, register_writes):
    one, two = (scalar_cycles(absolutes, rounds, counts, issue_cycles=1) for rounds in (1, 2))
    assert two - one == register_writes + 2 * len(counts)


@asc.jit
def masked(mask: int, is_constant: asc.ConstExpr[bool]):
    asc.abs(ub(8192), ub(0), 64 if is_constant else mask, 1, asc.UnaryRepeatParams())


def test_a_run_time_mask_is_computed_and_a_constant_one_is_not():
    run_time, constant = (scalar_cycles(masked, 64, is_constant, branch_cycles=1) for is_constant in (False, True))
    assert run_time - constant == 2


@asc.jit
def through_a_queue(x, rounds: int, code_bytes: asc.ConstExpr[int]):
    start_as_vendor(code_bytes, 0)
    pipe, queue = asc.TPipe(), asc.TQue(TPosition.VECIN, 1)
    pipe.init_buffer(queue, 1, 256)
    for _ in range(rounds):
        tile = queue.alloc_tensor(asc.float16)
        asc.data_copy(tile, gm(x), 128)
        queue.enque(tile)
        queue.free_tensor(queue.deque(asc.float16))


def test_queue_calls_take_about_as_long_as_on_a_card():
    """Public kernels with queues spend 21 to 29 cycles on each call."""
    with npusim.Device("910b3", timing_only=True, cache="warm"):
        few, many = (through_a_queue[1](X, n, 0).schedule.groups[0].busy_cycles[Pipe.S] for n in (10, 110))
    assert 21 <= (many - few) / 400 <= 29


def test_a_stand_in_pays_for_the_code_that_it_states_and_not_for_its_own():
    costs = {"instruction_cache__cold_fill_cycles": 500, "scalar__stack_cycles": 5}
    assert cycles(through_a_queue, X, 3, 4096, **costs) - cycles(through_a_queue, X, 3, 4096) == 2 * 500


@asc.jit
def divides(x, a: int, b: int, by_constant: asc.ConstExpr[bool]):
    asc.data_copy(ub(0), gm(x + a // (7 if by_constant else b)), 128)


def test_only_a_run_time_divisor_needs_the_divider():
    assert [scalar_cycles(divides, X, 70, 7, constant, division_cycles=30) for constant in (False, True)] == [30, 0]


@asc.jit
def sweeps(x, times: int, count: int, step: int):
    for _ in range(times):
        for i in range(count):
            gm(x).get_value(i * step)


@pytest.mark.parametrize(
    ("count", "step", "misses"), [(256, 32, 256), (512, 32, 5 * 512), (8192, 1, 256), (16384, 1, 5 * 512)]
)
def test_sweeps_miss_once_while_they_fit_in_the_data_cache(count, step, misses):
    assert scalar_cycles(sweeps, X, 5, count, step, cache_hit_cycles=0, cache_miss_cycles=1) == pytest.approx(
        misses, 0.01
    )


@asc.jit
def fields(x):
    for index in asc.static_range(40):
        gm(x).get_value(index)


def test_reads_share_their_lines_and_a_cold_miss_takes_longer():
    costs = {"scalar__cache_hit_cycles": 2, "scalar__cache_miss_cycles": 100, "scalar__cold_miss_cycles": 50}
    assert [cycles(fields, X, cache=cache, **costs) for cache in ("warm", "cold")] == [80 + 200, 80 + 300]


def test_arguments_are_loaded_word_by_word():
    assert (
        cycles(sweeps, X, 1, 1, 1, launch__argument_word_cycles=10, scalar__cache_hit_cycles=0) == 10 * (8 + 3 * 4) / 8
    )


@asc.jit
def barriers(rounds: int, length: asc.ConstExpr[int]):
    for _ in range(rounds):
        for _ in asc.static_range(length):
            asc.pipe_barrier(asc.PipeID.PIPE_V)


def test_cold_code_is_fetched_once_and_a_loop_that_is_too_large_every_time():
    costs = {"instruction_cache__size_kib": 2, "instruction_cache__cold_fill_cycles": 512}
    costs["instruction_cache__fill_cycles"] = 256  # a cycle for each instruction
    assert cycles(barriers, 50, 200, **costs) - cycles(barriers, 50, 100, **costs) == 2 * 100
    assert cycles(barriers, 50, 400, **costs) - cycles(barriers, 50, 300, **costs) == (2 + 49) * 100
    assert cycles(barriers, 50, 200, cache="warm", **costs) == 0


def test_waits_for_code_are_not_the_scalar_units_work():
    with npusim.Device(hw=PAPER | {"instruction_cache.cold_fill_cycles": 512}, timing_only=True):
        run = barriers[1](1, 100)
    assert run.cycles >= 200
    assert run.schedule.groups[0].busy_cycles[Pipe.S] < 1


@pytest.mark.parametrize("seed", range(20))
def test_the_instruction_cache_misses_as_a_list_of_recent_calls_does(seed):
    rng = random.Random(seed)
    ops = [Op("call", Pipe.S, call_site=site, code_bytes=rng.randrange(8, 400, 8)) for site in range(30)]
    parts = [rng.sample(ops, rng.randint(1, 9)) for _ in range(12)]
    items = [item for part in parts for item in rng.choice([part, [Repeat(Stretch(tuple(part)), rng.randint(4, 9))]])]
    body, recent, missed_bytes = Stretch(tuple(items)), [], 0
    for op in body.ops():
        missed_bytes += 0 if op in recent else op.code_bytes
        recent = [*(other for other in recent if other is not op), op]
        while sum(other.code_bytes for other in recent) > 1024:
            del recent[0]

    chip = load_chip(hw={"instruction_cache": {"size_kib": 1, "fill_cycles": 2048, "cold_fill_cycles": 2048}})
    empty = np.zeros((0, 1))
    trace = Trace([Core(CoreKind.VECTOR, 0)], body, empty, [], np.zeros(0), empty)
    issued = list(start_up(chip, [trace], 0, False).bodies[body].ops())
    assert [op for op in issued if op.name == "call"] == list(body.ops())
    assert sum(op.busy for op in issued) == missed_bytes
