"""Folding cores and skipping steady periods must change neither the bytes nor, by much, the time."""

import random
from dataclasses import dataclass

import numpy as np
from on_chip import CHIPS, wrap

import npusim
from npusim import asc


@dataclass(frozen=True)
class Recipe:
    tile: int
    tiles: int
    buffers: int
    steps: tuple[str, ...]
    output: str  # apart, in place or atomic
    split: str  # how cores come to differ, from the middle of the loop on
    period: int

    @staticmethod
    def draw(seed, tiles):
        choose = random.Random(seed)
        return Recipe(
            choose.choice([64, 256, 1024, 4096]), choose.randint(*tiles), choose.randint(1, 2),
            tuple(choose.choices(["abs", "relu", "exp"], k=choose.randint(0, 3))),
            ["apart", "in place", "atomic"][seed % 3], ["none", "branch", "trips", "size", "data"][seed % 5],
            choose.randint(2, 5),
        )  # fmt: skip


@asc.jit
def kernel(x, y, r: asc.ConstExpr[Recipe]):
    block, pipe = asc.get_block_idx(), asc.TPipe()
    inward, outward = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(inward, r.buffers, 4 * r.tile)
    pipe.init_buffer(outward, r.buffers, 4 * r.tile)
    source = wrap(x + block * r.tiles * r.tile)
    target = source if r.output == "in place" else wrap(y + (r.output == "apart") * block * r.tiles * r.tile)
    if r.output == "atomic":
        asc.set_atomic_add(asc.float32)
    for i in range(r.tiles - block % r.period if r.split == "trips" else r.tiles):
        differs = i >= r.tiles // 2 and block % r.period == 1
        count = r.tile // 2 if r.split == "size" and differs else r.tile
        a = inward.alloc_tensor(asc.float32)
        asc.data_copy(a, source[i * r.tile :], count)
        inward.enque(a)
        a, b = inward.deque(asc.float32), outward.alloc_tensor(asc.float32)
        asc.muls(b, a, 1.0 / (block + i + 1), count)
        for step in r.steps:
            getattr(asc, step)(b, b, count)
        if (r.split == "branch" and differs) or (
            r.split == "data" and i == r.tiles // 2 and b.get_value(0) > a.get_value(1)
        ):
            asc.add(b, b, a, count)
        outward.enque(b)
        inward.free_tensor(a)
        b = outward.deque(asc.float32)
        asc.data_copy(target[i * r.tile :], b, count)
        outward.free_tensor(b)
    asc.set_atomic_none()


def assert_close(errors):
    assert np.mean(list(errors.values())) < 0.01, errors
    assert max(errors.values()) < 0.03, {seed: error for seed, error in errors.items() if error > 0.03}


def fold_error(seed):
    recipe, blocks = Recipe.draw(seed, (5, 9)), random.Random(-seed).choice([2, 5, 8, 11, 20])
    start, outcomes = np.random.default_rng(seed).random((2, blocks * recipe.tiles * recipe.tile), np.float32), []
    for fold in (True, False):
        x, y = (array.copy() for array in start)
        with npusim.Device(CHIPS[seed % 2], fold=fold):
            outcomes.append((kernel[blocks](x, y, recipe).time_us, x.tobytes() + y.tobytes()))
    (folded, folded_bytes), (reference, reference_bytes) = outcomes
    assert folded_bytes == reference_bytes != start.tobytes(), recipe
    return abs(folded / reference - 1)


def shortcut_error(seed):
    recipe, blocks = Recipe.draw(seed, (60, 200)), random.Random(-seed).choice([1, 3, 8, 40])
    times = []
    for shortcuts in (True, False):
        x, y = (npusim.placeholder(blocks * recipe.tiles * recipe.tile, "float32") for _ in range(2))
        with npusim.Device(CHIPS[seed % 2], shortcuts=shortcuts, timing_only=True):
            times.append(kernel[blocks](x, y, recipe).time_us)
    return abs(times[0] / times[1] - 1)


def test_folding_gives_the_same_bytes_and_time():
    assert_close({seed: fold_error(seed) for seed in range(15)})


def test_shortcuts_give_the_same_time():
    assert_close(
        {seed: shortcut_error(seed) for seed in (*range(15), 38, 63, 88, 93, 247, 1117, 1141) if seed % 5 != 4}
    )
