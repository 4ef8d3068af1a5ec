"""The inverse of routing: each token's rows come back from its experts, and are summed with their weights."""

from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, PipeID, RoundMode
from npusim.errors import InputError
from npusim.isa.op import round_up
from npusim.ops.layout.launch import output
from npusim.ops.serving.routing import MAX_CHOICES
from npusim.ops.serving.rows import Indices, RowShare, copy_run, pieces, row_bytes, share_rows
from npusim.ops.stages import Stages, global_tensor, start_as_vendor, start_kernel_without_pipe
from npusim.ops.strided import as_int64, signal
from npusim.ops.vector.transfers import with_slack
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

_PIECE, _BUFFERS = 8192, 4  # elements of a row that are in UB at a time, and the rows on their way there


class _Combining(NamedTuple):
    share: RowShare
    chosen: int
    width: int
    places: Indices


class _Summer:
    def __init__(self, plan: _Combining, dtype: asc.DataType, weight_type: asc.DataType) -> None:
        ub, at = asc.LocalMemAllocator(), asc.TPosition
        self.plan, self.piece = plan, min(_PIECE, round_up(plan.width, 16))
        self.loaded, self.result = (
            ub.alloc(at.VECIN, dtype, _BUFFERS * self.piece),
            ub.alloc(at.VECOUT, dtype, self.piece),
        )
        self.wide, self.total = (ub.alloc(at.VECCALC, asc.float32, self.piece) for _ in range(2))
        self.weights = ub.alloc(at.VECIN, weight_type, MAX_CHOICES)
        self.factors = self.weights if weight_type is asc.float32 else ub.alloc(at.VECCALC, asc.float32, MAX_CHOICES)
        self.inward, self.outward = Stages(HardEvent.MTE2_V, _BUFFERS), Stages(HardEvent.V_MTE3, 1)

    def read_weights(self, weights: GlobalTensor) -> None:
        signal(HardEvent.S_MTE2, _BUFFERS)
        copy_run(self.weights, weights, self.plan.chosen)
        signal(HardEvent.MTE2_V, _BUFFERS)
        if self.weights.dtype is not asc.float32:
            asc.cast(self.factors, self.weights, RoundMode.CAST_NONE, self.plan.chosen)
        signal(HardEvent.V_S, _BUFFERS)

    def add(self, row: GlobalTensor, choice: int, length: int) -> None:
        tile = self.inward.slot(self.loaded, self.piece)
        self.inward.acquire()
        copy_run(tile, row, length)
        self.inward.commit()
        asc.cast(self.wide, tile, RoundMode.CAST_NONE, length)
        self.inward.release()
        asc.pipe_barrier(PipeID.PIPE_V)
        asc.axpy(self.total, self.wide, self.factors.get_value(choice), length)
        asc.pipe_barrier(PipeID.PIPE_V)

    def store(self, target: GlobalTensor, length: int) -> None:
        self.outward.acquire()
        rounding = RoundMode.CAST_RINT if target.dtype is asc.bfloat16 else RoundMode.CAST_NONE
        asc.cast(self.result, self.total, rounding, length)
        asc.pipe_barrier(PipeID.PIPE_V)
        self.outward.commit()
        copy_run(target, self.result, length)
        self.outward.release()


@asc.jit(auto_sync=False)
def combining_kernel(
    rows: GlobalAddress, places: GlobalAddress, weights: GlobalAddress, y: GlobalAddress, plan: _Combining
) -> None:
    start_kernel_without_pipe()
    start_as_vendor(plan.share.code_bytes, plan.share.start_cycles)
    summer = _Summer(plan, rows.dtype, weights.dtype)
    first, stop = plan.share.own()
    for token in range(first, stop):
        pair = token * plan.chosen
        summer.read_weights(global_tensor(weights)[pair:])
        for start, length in pieces(plan.width, _PIECE):
            asc.duplicate(summer.total, 0.0, length)
            for choice in range(plan.chosen):
                place = plan.places.choose(global_tensor(places).get_value(pair + choice), pair + choice)
                if place >= 0:
                    summer.add(global_tensor(rows)[place * plan.width + start :], choice, length)
            asc.pipe_barrier(PipeID.PIPE_V)
            summer.store(global_tensor(y)[as_int64(token) * plan.width + start :], length)
    summer.inward.finish()
    summer.outward.finish()


def moe_combine(rows: HostArray, places: HostArray, weights: HostArray, *, cores: int | None = None) -> HostArray:
    """Return each token's sum of weights * rows[places], added in float32. A negative place adds nothing."""
    if rows.ndim != 2 or places.ndim != 2 or places.shape != weights.shape or not places.size:
        shapes = ", ".join(str(array.shape) for array in (rows, places, weights))
        raise InputError(f"moe_combine takes rows x width, and places and weights of tokens x k, not {shapes}")
    chip, (tokens, chosen), size = Device.current().chip, places.shape, row_bytes("moe_combine", rows)
    halves = ["float16", *["bfloat16"] * ("bfloat16" in chip.vector.casts)]
    if rows.dtype.name not in halves or weights.dtype.name not in (*halves, "float32"):
        raise InputError(
            f"moe_combine on the {chip.name} takes rows of {' or '.join(halves)}, and such weights or float32 ones, "
            f"not {rows.dtype} and {weights.dtype}"
        )
    if chosen > MAX_CHOICES:
        raise InputError(f"moe_combine takes up to {MAX_CHOICES} experts for a token, not {chosen}")
    share, y = share_rows(tokens, (1 + chosen) * size, cores), output((tokens, rows.shape[1]), rows.dtype)
    plan = _Combining(share, chosen, rows.shape[1], Indices.of("moe_combine", places, rows.shape[0]))
    combining_kernel[share.cores](rows, places, with_slack(weights, True) if chip.coupled else weights, y, plan)
    return y
