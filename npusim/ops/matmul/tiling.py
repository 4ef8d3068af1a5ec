"""Host tiling: the rules of Huawei's MatMulV3, a search for small products, and the choice of MatMulV2's rules."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops.cores import MOST_VENDOR_CORES, core_start_cycles
from npusim.ops.matmul.matmul_v2 import Cut, choose_cut
from npusim.ops.matmul.problem import MatmulProblem, Room
from npusim.ops.matmul.ring import MAX_SLOTS
from npusim.ops.matmul.shapes import BlockShape, ScalarWork, TileShape, need_whole, tile_units
from npusim.ops.vendor import imitates_vendor, vendor_kernels

_BAND = 4
_SPLIT_DEPTH = 384  # of K for each core, from which K is split
_SUMMED_COLUMNS = 3072  # the most that a core takes if it splits K alone, so that its sums stay in L2
_L2_SHARE = 100 / 192  # of L2 that the operands may fill before tiles are visited in blocks


@dataclass(frozen=True)
class MatmulTiling:
    """`band`, `direction` and `strip` are place_tile's. `slots` is the length of a Ring, and `partition` is Grid's."""

    shape: BlockShape
    band: int = 3
    direction: int = 0
    strip: int | None = None
    split_k: int = 1
    slots: int = 2
    partition: tuple[int, int, int] | None = None
    staggered: bool = False  # whether the cores of a partition start at different places along K

    def __post_init__(self) -> None:
        need_whole("band", self.band, 1, 2**15)
        need_whole("direction", self.direction, 0, 1)
        need_whole("slots", self.slots, 1, MAX_SLOTS)
        if self.strip is not None:
            need_whole("strip", self.strip, 1, 2**15)

    @property
    def kept_parts(self) -> int:
        """How many parts of a split K lie in global memory. Under a partition they are added up as they come."""
        return 1 if self.partition else self.split_k


# A partition and a resident operand hold only together with the rest of the tiling that they come with.
_KNOBS = [
    field.name
    for field in (*dataclasses.fields(BlockShape), *dataclasses.fields(MatmulTiling))
    if field.name not in ("shape", "partition", "staggered", "resident", "resident_buffers")
]
_Settings = TypeVar("_Settings", BlockShape, MatmulTiling)


def _with_knobs(settings: _Settings, knobs: Mapping[str, object]) -> _Settings:
    fields = vars(settings).copy()
    fields.update((name, value) for name, value in knobs.items() if name in fields and value is not None)
    return type(settings)(**fields)


def choose_tiling(
    chip: Chip, p: MatmulProblem, cores: int, l1_tile: TileShape | None, l0_tile: TileShape | None, split_k: int | None,
    knobs: Mapping[str, object],
) -> MatmulTiling:  # fmt: skip
    """Return the library's tiling, with any arguments and knobs that are not None in place of its choices."""
    for name in knobs.keys() - _KNOBS:
        raise InputError("matmul: " + unknown_name("keyword", name, _KNOBS))
    need_whole("split_k", 1 if split_k is None else split_k, 1, 2**10)
    if l1_tile is None and l0_tile is None:
        splits = split_k or _splits(p, cores)
        imitates = imitates_vendor() and p.plain and splits == 1 and not (split_k or knobs)
        tiling = (_vendor_tiling(chip, p, cores) if imitates else None) or _library_tiling(chip, p, cores, splits)
    else:
        shape = BlockShape.choose(*p[:4], l1_tile, l0_tile, transpose_a=p.transpose_a, transpose_b=p.transpose_b)
        tiling = MatmulTiling(shape, split_k=split_k or 1)
    tiling = _with_knobs(tiling, {**knobs, "shape": _with_knobs(tiling.shape, knobs)})
    if tiling.split_k > 1 and not p.can_split:
        raise InputError("split_k does not combine with groups, NZ output or quantisation words")
    return dataclasses.replace(tiling, split_k=ceil_div(p.k, split_depth(p, tiling.split_k)))


def split_depth(problem: MatmulProblem, splits: int) -> int:
    """Parts of K start on 512 B, or else on whole fractals."""
    share, line = ceil_div(problem.k, splits), 16 * problem.dtype.per_block
    return round_up(share, line if share >= line else max(16, problem.dtype.per_block))


def _splits(p: MatmulProblem, cores: int) -> int:
    few = p.tiles(128, 128) < cores // 2 and p.k >= _SPLIT_DEPTH * cores
    return cores // p.tiles(128, 128) if few and p.can_split and p.transpose_a >= p.transpose_b else 1


def _library_tiling(chip: Chip, p: MatmulProblem, cores: int, splits: int) -> MatmulTiling:
    tile, sharing = _default_tile(chip, p, cores), max(1, cores // splits)
    if p.tiles(*tile) < sharing or min(p.m, p.n) < 256:
        tile = _occupying_tile(chip, p, sharing)
    shape = dataclasses.replace(fill_buffers(chip, p, *tile), scalar=vendor_work(chip, p))
    return MatmulTiling(shape, _BAND, 0, _strip(chip, p, tile[1], cores), splits)


def _is_small(chip: Chip, p: MatmulProblem) -> bool:
    """Huawei's choice between its two kernels is closed. On a 910B, MatMulV3 takes what has many whole tiles.

    QuantBatchMatmulV3 gives each core one block at any size, as MatMulV2 does.
    """
    few_tiles = p.tiles(128, 256) < vendor_kernels().matmul.large_tiles
    return chip.coupled or p.dtype.bits == 8 or min(p.m, p.n, p.k) <= 256 or few_tiles


def _vendor_tiling(chip: Chip, p: MatmulProblem, cores: int) -> MatmulTiling | None:
    """Return the tiling of Huawei's kernels where it is not the library's."""
    if _is_small(chip, p):
        return _matmul_v2_tiling(chip, p, cores)
    # Rows 32 KiB apart meet in the same banks of L2. On 24 cores, MatMulV3 then reads them less often.
    conflicts = p.dtype.bits == 16 and p.transpose_b and not (p.transpose_a or any(p.nz)) and p.k % 16384 == 0
    if conflicts and cores == 24 and p.can_split and p.items == 1 and 1280 <= min(p.m, p.n) <= max(p.m, p.n) <= 8192:
        return _single_core_split(p, Room.of(chip, cores), vendor_work(chip, p))
    return None


def _single_core_split(p: MatmulProblem, room: Room, scalar: ScalarWork) -> MatmulTiling | None:
    """A core keeps 512 of K of a tall tile of A in L1, and adds its products with a row of B's tiles to the sums."""
    most = min(room.cores // ceil_div(p.n, _SUMMED_COLUMNS), ceil_div(p.m, 256))
    rows = max(parts for parts in range(1, most + 1) if room.cores % parts == 0)
    share = ceil_div(p.m, rows)
    half = round_up(ceil_div(share, 2 * ceil_div(share, 256)), 16)
    shape = BlockShape((2 * half, 128, 512), (half, 128, 128), unit_flag=True, resident=0, scalar=scalar)
    fits = 2 * sum(shape.l1_elements) <= room.l1_bytes and room.l0_bytes >= 2**16 and room.l0c_bytes >= 2**17
    return MatmulTiling(shape, split_k=p.k // 512, partition=(1, rows, room.cores // rows)) if fits else None


def vendor_work(chip: Chip, p: MatmulProblem) -> ScalarWork:
    kernels = vendor_kernels().matmul
    if chip.coupled:
        kernel = kernels.fixed_shape
    elif p.dtype.bits <= 8:
        kernel = kernels.quantised
    elif not _is_small(chip, p):
        kernel = kernels.large
    else:
        kernel = kernels.small_ragged if p.ragged else kernels.small
    return ScalarWork(*kernel)


def _matmul_v2_tiling(chip: Chip, p: MatmulProblem, cores: int) -> MatmulTiling | None:
    """A profile's block count is the result of the rules, so they get all cores unless they would then take more."""
    scalar = vendor_work(chip, p)
    if cores > MOST_VENDOR_CORES:  # on such a chip, the start of a core may outweigh its work
        cuts = filter(None, (choose_cut(p, Room.of(chip, cores * eighths // 8)) for eighths in (8, 6, 4, 3, 2)))
        best = min(cuts, key=lambda cut: _cut_cycles(chip, p, cut, scalar), default=None)
        return _tiling_of(best, p, Room.of(chip, cores), scalar) if best else None
    for room in (Room.of(chip, chip.cube_cores), Room.of(chip, cores)):
        cut = choose_cut(p, room)
        if cut and math.prod(cut.partition) <= cores:
            return _tiling_of(cut, p, room, scalar)
    return None


def _cut_cycles(chip: Chip, p: MatmulProblem, cut: Cut, scalar: ScalarWork) -> float:
    """A rough time, with B in DRAM. Its reads wait for DRAM's bandwidth, and for each core's requests in flight."""
    (m, n, step), blocks = cut.tile, math.prod(cut.partition)
    tiles = math.prod(map(ceil_div, (p.items, ceil_div(p.m, m), ceil_div(p.n, n)), cut.partition))
    path, round_trip = chip.paths["gm_to_l1"], chip.l2.read_latency_cycles + chip.dram.latency_cycles
    waiting = tiles * p.dtype.bytes(n * p.k) / chip.l2.line_bytes / (path.requests_in_flight or math.inf) * round_trip
    streaming = p.items * p.dtype.bytes(p.n * p.k) / chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
    issuing = tiles * (ceil_div(p.k, step) * scalar.step + sum(ceil_div(p.k, d) for d in cut.depths) * scalar.fetch)
    cold = max(math.hypot(waiting, streaming), issuing) + blocks * core_start_cycles(chip)
    return max(cold, estimate_cycles(chip, p, (m, n), blocks))


def _tiling_of(cut: Cut, p: MatmulProblem, room: Room, scalar: ScalarWork) -> MatmulTiling:
    """An operand that L1 holds for all of K stays there along a row or a column of tiles."""
    (m, n, _), (a_depth, b_depth) = cut.tile, cut.depths
    rows, columns = ceil_div(p.m, m * cut.partition[1]), ceil_div(p.n, n * cut.partition[2])
    whole = [side for side, depth in enumerate(cut.depths) if depth >= p.k]
    resident = min(whole, key=lambda side: (rows, columns)[side], default=None)
    l0c_buffers = 2 if 8 * m * n <= room.l0c_bytes else 1
    for passing, kept in ((2, 2), (2, 1), (1, 1)):
        shape = BlockShape((m, n, b_depth), cut.tile, passing, 2, l0c_buffers, True, a_depth, resident, kept, scalar)
        if p.dtype.bytes(sum(shape.l1_elements)) + p.vector_bytes(n) <= room.l1_bytes:
            break
    # Cores that read the same tile at the same time would wait for each other.
    sharers, (copies, rest) = max(cut.partition[1:]), divmod(p.k, max(cut.depths))
    staggered = resident is None and not rest and sharers > 2 and 2 * copies > sharers
    return MatmulTiling(shape, direction=resident or 0, partition=cut.partition, staggered=staggered)


def _default_tile(chip: Chip, p: MatmulProblem, cores: int) -> tuple[int, int]:
    """The tile that fills L0C."""
    short = max(16, min(256, chip.buffer_bytes("L0C") // 4 // 256 // 32 * 32))
    large_m, large_n = (side >= cores // 2 * 256 for side in (p.m, p.n))
    tall = p.transpose_a and p.transpose_b
    if p.transpose_a != p.transpose_b and large_m and large_n:
        tall = p.tiles(256, short) < p.tiles(short, 256)
    elif p.transpose_a != p.transpose_b:
        tall = large_m or (not large_n and p.m > p.n)
    return (256, short) if tall else (short, 256)


def sides(length: int, unit: int, longest: int) -> list[int]:
    """Return the shortest side for each number of tiles that can cover `length`."""
    tried = range(unit, min(longest, round_up(length, unit)) + 1, unit)
    return sorted({round_up(ceil_div(length, ceil_div(length, side)), unit) for side in tried})


def estimate_cycles(chip: Chip, p: MatmulProblem, tile: tuple[int, ...], cores: int) -> float:
    """A rough time to rank tiles by: the waves times a tile's slowest pipe and its store, plus L2 and launch."""
    (tile_m, tile_n), size = tile, p.dtype.bits / 8

    def line_cost(side: int, length: int, along_rows: bool) -> float:
        """A side that cuts stored rows is read in whole lines, and most tiles start within one."""
        width, line = int(side * size), chip.l2.line_bytes
        return width + line - math.gcd(width, line) if along_rows and side < length else side * size

    loaded = p.k * (line_cost(tile_m, p.m, p.transpose_a) + line_cost(tile_n, p.n, not p.transpose_b))
    cube = tile_m * tile_n * p.k / chip.cube.multiply_adds_per_cycle(p.dtype.name)
    to_a, to_b = chip.paths["l1_to_l0a"], chip.paths["l1_to_l0b"]
    to_l0 = p.k * size * (tile_m / to_a.bytes_per_cycle + tile_n / to_b.bytes_per_cycle)
    load = loaded / chip.paths["gm_to_l1"].bytes_per_cycle
    each = max(cube, to_l0, load) + tile_m * tile_n / 32 + chip.paths["gm_to_l1"].latency_cycles
    shared = p.tiles(tile_m, tile_n) * loaded / chip.bytes_per_cycle(chip.l2.bandwidth_gb_s)
    launch = min(cores, p.tiles(tile_m, tile_n)) * core_start_cycles(chip)
    return float(ceil_div(p.tiles(tile_m, tile_n), cores) * each + shared + launch)


def _occupying_tile(chip: Chip, p: MatmulProblem, cores: int) -> tuple[int, int]:
    unit_m, unit_n, _ = tile_units(p.dtype, p.transpose_a, p.transpose_b)
    pairs = itertools.product(sides(p.m, unit_m, 256), sides(p.n, unit_n, 256))
    if min(p.m, p.n) >= 256:  # profiles show such tiles halved, not cut to fit
        pairs = itertools.product((32, 64, 128, 256), (32, 64, 128, 256))
    fitting = [(m, n) for m, n in pairs if 4 * m * n <= chip.buffer_bytes("L0C")] or [(unit_m, unit_n)]
    return min(fitting, key=lambda tile: estimate_cycles(chip, p, tile, cores))


def fill_buffers(chip: Chip, p: MatmulProblem, tile_m: int, tile_n: int) -> BlockShape:
    """Make the L0 tile as deep as ping-pong allows, and give A and B half of L1 each."""
    unit, bits = max(16, p.dtype.per_block), p.dtype.bits
    whole = round_up(p.k, unit)

    def deepest(room_bytes: int, side: int, least: int) -> int:
        fitting = max(1, room_bytes // 2 * 8 // (side * bits * least))
        return min(least << fitting.bit_length() - 1, least << (ceil_div(whole, least) - 1).bit_length())

    base = min(deepest(chip.buffer_bytes("L0A"), tile_m, unit), deepest(chip.buffer_bytes("L0B"), tile_n, unit))
    base = min(base, (16 if max(tile_m, tile_n) <= 32 else 8) * p.dtype.per_block)  # as profiles' scalar times imply
    half = chip.buffer_bytes("L1") // 2
    # A copy that is larger than L0C is no more efficient, and keeps the cube waiting longer at the start.
    a_depth, b_depth = (deepest(min(half, 2 * chip.buffer_bytes("L0C")), side, base) for side in (tile_m, tile_n))
    if (tile_m * a_depth + tile_n * b_depth) * bits // 4 + p.vector_bytes(tile_n) > 2 * half:
        a_depth, b_depth = (a_depth // 2, b_depth) if tile_m <= tile_n else (a_depth, b_depth // 2)
    line = 16 * p.dtype.per_block
    a_depth, b_depth = (max(base, min(depth, 2 * line)) for depth in (a_depth, b_depth))
    pairs = 1 + (8 * tile_m * tile_n <= chip.buffer_bytes("L0C"))
    return BlockShape((tile_m, tile_n, b_depth), (tile_m, tile_n, base), 2, 2, pairs, True, a_depth)


def _strip(chip: Chip, p: MatmulProblem, tile_n: int, cores: int) -> int | None:
    """How many columns of tiles keep their part of B in L2, if the whole product does not fit."""
    room, columns = chip.l2.size_bytes * _L2_SHARE, ceil_div(p.n, tile_n)
    if p.dtype.bytes((p.m + p.n) * p.k) + 2 * p.m * p.n <= room:
        return None
    most = max(ceil_div(cores, _BAND), int(room // p.dtype.bytes(tile_n * p.k)))
    return ceil_div(columns, ceil_div(columns, most))
