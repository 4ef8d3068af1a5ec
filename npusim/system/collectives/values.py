"""Moves real data by the steps of a collective's plan."""

from collections.abc import Sequence

import numpy as np

from npusim.errors import InputError
from npusim.isa.op import ceil_div
from npusim.system.collectives.plans import CollectivePlan

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def result_shape(collective: str, shape: tuple[int, ...], ranks: int) -> tuple[int, ...]:
    first, *rest = shape or (1,)
    if collective in ("reduce_scatter", "all_to_all") and first % ranks:
        raise InputError(f"{collective} cuts the first axis into {ranks} equal parts, but its length is {first}")
    return {"all_gather": (first * ranks, *rest), "reduce_scatter": (first // ranks, *rest)}.get(collective, shape)


def exchange(plan: CollectivePlan, arrays: Sequence[np.ndarray], op: str) -> np.ndarray:
    """Return [rank, element]: what the plan's transfers leave of each rank's array."""
    n, size, gathers = len(arrays), arrays[0].size, plan.collective == "all_gather"
    buffers = np.zeros((n, plan.slices, size if gathers else ceil_div(size, plan.slices)), arrays[0].dtype)
    for rank, array in enumerate(arrays):
        (buffers[rank, rank] if gathers else buffers[rank].reshape(-1))[:size] = array.reshape(-1)
    buffers = _move(plan, buffers, op)
    if plan.collective == "reduce_scatter":
        return buffers[range(n), range(n)]
    return buffers.reshape(n, -1)[:, : size * n if gathers else size]


def _move(plan: CollectivePlan, buffers: np.ndarray, op: str) -> np.ndarray:
    """Carry out the transfers on [rank, slice, element], and return what each rank then holds."""
    if plan.collective == "all_to_all":
        received, ranks = np.zeros_like(buffers), np.arange(len(buffers))
        received[ranks, ranks] = buffers[ranks, ranks]
        for step in plan.steps:
            received[step.dst, step.src] = buffers[step.src, step.first]
        return received
    for step in plan.steps:
        transfer = np.repeat(np.arange(len(step.src)), step.slices)
        within = np.arange(len(transfer)) - np.repeat(np.cumsum(step.slices) - step.slices, step.slices)
        src, dst = step.src[transfer], step.dst[transfer]
        piece = (step.first[transfer] + within * step.stride) % plan.slices
        if step.reduce:
            _reduce(buffers, src, dst, piece, REDUCTIONS[op])
        else:
            buffers[dst, piece] = buffers[src, piece]
    return buffers


def _reduce(buffers: np.ndarray, src: np.ndarray, dst: np.ndarray, piece: np.ndarray, combine: np.ufunc) -> None:
    """Combine in the order of ranks, the receiver among them, so that all ranks round alike."""
    ranks, slices = buffers.shape[:2]
    target = dst.astype(np.int64) * slices + piece
    targets = np.unique(target)
    target, src = np.divmod(np.sort(np.r_[target * ranks + src, targets * ranks + targets // slices]), ranks)
    place = np.searchsorted(targets, target)
    turn = np.arange(len(target)) - np.searchsorted(target, target)
    total = buffers[src[turn == 0], targets % slices]
    with np.errstate(over="ignore", invalid="ignore"):
        for chosen in (turn == later for later in range(1, turn.max() + 1)):
            total[place[chosen]] = combine(total[place[chosen]], buffers[src[chosen], target[chosen] % slices])
    buffers[targets // slices, targets % slices] = total
