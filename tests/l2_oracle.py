"""A slow and exact L2, which follows every line through its set, and workloads to try the fast model on."""

import copy
from collections import OrderedDict
from unittest import mock

import numpy as np

import npusim
from npusim import asc
from npusim.engine import rehearsal
from npusim.engine.l2.model import L2Model, L2Outcome
from npusim.ops import vector
from npusim.ops.matmul import matmul


class Line:
    __slots__ = ("dirty", "fetch", "valid")

    def __init__(self):
        self.valid = self.dirty = 0  # a bit for each sector
        self.fetch = None


class Fetch:
    """Cores that ask for the same sectors of a line together."""

    def __init__(self, sectors, missed, write):
        self.sectors, self.missed, self.write, self.cores = sectors, missed, write, 0


class ExactL2(L2Model):
    def __init__(self, chip):
        self.line, self.sector, self.ways = chip.l2.line_bytes, chip.dma.sector_bytes, chip.l2.ways
        self.sets = [OrderedDict() for _ in range(int(chip.l2.size_mib * 2**20) // self.line // self.ways)]

    def copy(self, needed=None):
        other = copy.copy(self)
        other.sets = [OrderedDict((key, copy.copy(line)) for key, line in each.items()) for each in self.sets]
        return other

    def preload(self, allocation, dirty):
        is_dirty = np.random.default_rng(0).random(allocation.size_bytes // self.line + 1) < dirty
        for key, place, sectors in self.lines(allocation.number, 0, 1, allocation.size_bytes, 0):
            line, _ = self.use(key, place)
            line.valid, line.dirty = sectors, sectors * int(is_dirty[key & (1 << 40) - 1])

    def fill_with_dirty_data(self):
        for lines in self.sets:
            lines.clear()
            for way in range(self.ways):
                line = lines[-1 - way] = Line()
                line.valid = line.dirty = (1 << self.line // self.sector) - 1

    def lines(self, allocation, address, rows, burst, pitch):
        """Return each line that rows touch: its key, its set and a mask of the sectors."""
        assert rows == 1 or pitch
        starts = address + np.arange(rows) * pitch
        sectors = starts[:, None] // self.sector + np.arange(burst // self.sector + 2)
        sectors = np.unique(sectors[sectors * self.sector < starts[:, None] + burst])
        numbers, which = np.unique(sectors * self.sector // self.line, return_inverse=True)
        masks = np.bincount(which, 1 << sectors % (self.line // self.sector)).astype(int)
        keys = mixed = (allocation << 40 | numbers).astype(np.uint64)
        for _ in range(2):
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        return zip(keys.tolist(), ((mixed >> np.uint64(32)) % np.uint64(len(self.sets))).tolist(), masks.tolist())

    def use(self, key, place):
        """Return a line, now the most recent of its set, and the dirty sectors that had to go for it."""
        lines = self.sets[place]
        if key in lines:
            lines.move_to_end(key)
            return lines[key], 0
        lines[key] = Line()
        return lines[key], lines.popitem(last=False)[1].dirty.bit_count() if len(lines) > self.ways else 0

    def access(self, requests, warm):
        if warm:
            self.access(requests, False)
        shapes, fetches_by_transfer, written_back, launch = requests.shapes, [], [], object()
        columns = (requests.shape, requests.address, requests.write, requests.core, requests.step, requests.start)
        for shape, address, write, core, step, start, duration in zip(*columns, requests.duration):
            number = requests.allocations[shapes.allocation[shape]].number
            fetches, pushed_out = [], 0
            extent = shapes.rows[shape], shapes.burst[shape], shapes.pitch[shape]
            for key, place, sectors in self.lines(number, address, *extent):
                line, dirty_sectors = self.use(key, place)
                fetch = line.fetch
                if not (
                    fetch
                    and (fetch.launch, fetch.sectors, fetch.write) == (launch, sectors, write)
                    and fetch.core != core
                    and (fetch.step == step or start - fetch.start <= duration / 2)
                ):
                    fetch = line.fetch = Fetch(sectors, (sectors & ~line.valid).bit_count(), write)
                fetch.launch, fetch.core, fetch.step, fetch.start = launch, core, step, start
                fetch.cores += 1
                line.valid |= sectors
                line.dirty |= sectors * int(write)
                fetches.append(fetch)
                pushed_out += dirty_sectors
            fetches_by_transfer.append(fetches)
            written_back.append(pushed_out * self.sector)
        missed = [
            sum(f.missed for f in each) / sum(f.sectors.bit_count() for f in each) for each in fetches_by_transfer
        ]
        sharers = [sum(fetch.cores for fetch in each) / len(each) for each in fetches_by_transfer]
        return L2Outcome(np.array(missed), np.array(sharers), np.array(written_back, float))


def gm(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


TILE = 8192


@asc.jit
def to_and_fro(x, y, tiles: int):
    """Copies x to y, and then y to x from the far end, where the newest data is."""
    ub, first = asc.LocalTensor(asc.float16, asc.TPosition.VECIN, 0, TILE), asc.get_block_idx() * tiles
    for source, target, begin, direction in ((x, y, first, 1), (y, x, first + tiles - 1, -1)):
        for i in range(tiles):
            asc.data_copy(ub, gm(source + (begin + direction * i) * TILE), TILE)
            asc.pipe_barrier(asc.PipeID.PIPE_ALL)
            asc.data_copy(gm(target + (begin + direction * i) * TILE), ub, TILE)
            asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def early_and_late(x, tiles: int):
    """The odd cores read what the even ones have read, but only after a long time."""
    ub = asc.LocalTensor(asc.float16, asc.TPosition.VECIN, 0, TILE)
    if asc.get_block_idx() % 2:
        for _ in range(tiles):
            asc.scalar_work(600)
    for i in range(tiles):
        asc.data_copy(ub, gm(x + (asc.get_block_idx() // 2 * tiles + i) * TILE), TILE)


def _array(*shape):
    return npusim.placeholder(shape)


def _add(device, elements):
    vector.add(_array(elements // 3), _array(elements // 3))


def _add_twice(device, elements):
    x, y = _array(elements // 4), _array(elements // 4)
    vector.add(vector.add(x, y), x)


def _norm_then_gelu(device, elements):
    vector.gelu(vector.rms_norm(_array(elements // 3 // 2048, 2048), _array(2048))[0])


def _matmul(device, elements):
    side = int((elements / 3) ** 0.5) // 256 * 256
    matmul(_array(side, side), _array(side, side))


def _ragged_matmul(device, elements):
    matmul(_array(1100, 1024), _array(1024, (elements - 1100 * 1024) // 2124 // 64 * 64))


def _to_and_fro(device, elements):
    cores = device.chip.vector_cores
    tiles = elements // 2 // TILE // cores
    to_and_fro[cores](_array(cores * tiles * TILE), _array(cores * tiles * TILE), tiles)


def _early_and_late(device, elements):
    cores = device.chip.vector_cores
    tiles = elements // TILE // (cores // 2)
    early_and_late[cores](_array(cores // 2 * tiles * TILE), tiles)


WORKLOADS = {
    "add": _add, "add twice": _add_twice, "norm, then gelu": _norm_then_gelu, "matmul": _matmul,
    "ragged matmul": _ragged_matmul, "to and fro": _to_and_fro, "early and late": _early_and_late,
}  # fmt: skip


def fast_model_error(workload, chip, capacities, cache, hw=None):
    """Return the default's time against that of the exact L2 without folding or skipping, less one.

    The workload's arrays are `capacities` times as large as L2. The exact run always takes its rehearsal's order.
    """

    def cycles(device):
        with device, device.record() as runs:
            WORKLOADS[workload](device, int(capacities * device.chip.l2.size_mib * 2**19))
        return sum(run.cycles for run in runs)

    exact = npusim.Device(chip, timing_only=True, cache=cache, hw=hw, fold=False, shortcuts=False)
    exact.l2 = ExactL2(exact.chip)
    if cache == "steady":
        exact.l2.fill_with_dirty_data()
    with mock.patch.multiple(rehearsal, _ORDER_TOLERANCE=-1, _DEMAND_TOLERANCE=-1, _BORDERLINE_TOLERANCE=-1):
        reference = cycles(exact)
    return cycles(npusim.Device(chip, timing_only=True, cache=cache, hw=hw)) / reference - 1
