"""Chooses a collective's algorithm as HCCL does, and lays out its steps."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import InputError, unknown_name
from npusim.hardware.system import System
from npusim.system.collectives import algorithms
from npusim.system.collectives.algorithms import RankGrid, TransferStep

_TREES = tuple(algorithms.GATHERS)
ALGORITHMS = {
    "all_reduce": (*_TREES, "pipeline"),
    "all_gather": (*_TREES, "pipeline"),
    "reduce_scatter": (*_TREES, "pipeline"),
    "broadcast": _TREES,
    "all_to_all": ("mesh", "pairwise", "direct"),
    "send": ("direct",),
}


class CollectivePlan(NamedTuple):
    collective: str
    algorithm: str
    steps: list[TransferStep]
    slices: int
    staged: tuple[int, int]  # slices that each rank copies to HCCL's buffer before the steps, and back after them
    by_vector_cores: bool = False  # which serve all peers at once, where HCCL's stream takes them in turn


def canonical_name(what: str, name: str, names: Sequence[str]) -> str:
    """Return one of `names`, however it is spelt: AllReduce, allreduce and all-reduce are all_reduce."""
    spellings = {name.replace("_", ""): name for name in names}
    spelt = "".join(filter(str.isalnum, str(name).lower()))
    if spelt not in spellings:
        raise InputError(unknown_name(what, str(name), names))
    return spellings[spelt]


def make_plan(
    system: System, cards: Sequence[int], collective: str, size_bytes: int, algorithm: str | None, graph: bool,
    root: int = 0, peer: int = 0,
) -> CollectivePlan:  # fmt: skip
    """`size_bytes` is the whole buffer, as hccl_test counts it. `algorithm` is the one between modules or servers."""
    n, grid, hccl = len(cards), _grid(system, cards), system.hccl
    small = size_bytes <= 1024 * (hccl.small_all_reduce_graph_kib if graph else hccl.small_all_reduce_kib)
    one_group = len({card // system.neighbours[0] for card in cards}) == 1
    if algorithm is None:
        algorithm = _choose(system, grid, one_group, collective, size_bytes, small)
    algorithm = canonical_name(f"algorithm for {collective}", algorithm, ALGORITHMS[collective])
    if algorithm == "pairwise" or (one_group and algorithm not in ("mesh", "pipeline")):
        grid = RankGrid(n, 1)
    elif one_group:
        grid = RankGrid(1, n)
    plan = functools.partial(CollectivePlan, collective, algorithm)
    if collective == "send":
        return plan(algorithms.send(root, peer), 1, (0, 0))
    if collective == "all_to_all" and algorithm == "direct":
        return plan(algorithms.at_once(algorithms.all_to_all(grid)), n, (0, 0), by_vector_cores=True)
    if collective == "all_to_all":
        return plan(algorithms.all_to_all(grid), n, (n, 0))
    if collective == "broadcast":
        return plan(algorithms.broadcast(grid, algorithm, root), grid.columns, (1, 1))
    doubles = algorithm == "halving_doubling" and n & (n - 1) == 0
    if collective == "all_reduce" and small and one_group and (algorithm == "mesh" or doubles):
        return plan(algorithms.whole_buffer_all_reduce(n, algorithm), 1, (1, 0))
    gather = algorithms.all_gather(grid, algorithm, rows_first=collective != "all_reduce")
    if collective == "all_gather":
        return plan(gather, n, (1, 0))
    if collective == "reduce_scatter":
        return plan(algorithms.reducing(gather), n, (0, 1))
    return plan(algorithms.reducing(gather) + gather, n, (1, 1))


def _grid(system: System, cards: Sequence[int]) -> RankGrid:
    """Modules, or else servers, are rows if they are meshes with equal runs of ranks. Otherwise there is one column."""
    size, link = system.neighbours
    groups = np.array(cards) // size
    rows = len(set(groups.tolist()))
    even = len(cards) % rows == 0 and not np.ptp(groups.reshape(rows, -1), axis=1).any()
    return RankGrid(rows, len(cards) // rows) if even and link.point_to_point else RankGrid(len(cards), 1)


def _choose(system: System, grid: RankGrid, one_group: bool, collective: str, size_bytes: int, small: bool) -> str:
    n = grid.rows * grid.columns
    if collective == "send":
        return "direct"
    if collective == "all_to_all":
        return "mesh" if grid.columns > 1 else "pairwise"
    if grid.rows == 1:
        return "mesh"
    if one_group:
        return "halving_doubling" if collective == "all_reduce" and small and n & (n - 1) == 0 else "ring"
    least_kib = system.hccl.pipeline_all_reduce_kib if collective == "all_reduce" else system.hccl.pipeline_gather_kib
    if collective != "broadcast" and grid.columns > 1 and size_bytes / n >= least_kib * 1024:
        return "pipeline"
    # Ring and NHR move the same bytes, and halving-doubling never fewer, so HCCL's costing comes down to steps.
    return "ring" if grid.rows - 1 <= (grid.rows - 1).bit_length() else "nhr"
