"""Choosing each token's experts: scores from its logits, a sort, and the weights of the best."""

from typing import NamedTuple

import numpy as np

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor
from npusim.errors import InputError, unknown_name
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.isa.sorts import PROPOSAL_LABEL, PROPOSAL_SCORE
from npusim.ops import layout
from npusim.ops.serving.rows import RowShare, copy_run, share_rows
from npusim.ops.stages import Stages, global_tensor, start_as_vendor, start_kernel_without_pipe
from npusim.ops.strided import as_int64
from npusim.ops.vector import Expr, Formula, expr
from npusim.ops.vector.transfers import copies_bytes, with_slack
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

SCORINGS = ("softmax", "sigmoid", "none")
MAX_SCORES = 2048
_RUN = 32  # the scores that one repeat sorts, and the most groups
_LOWEST = -3e38
_SORT_BYTES = 65536  # the bytes that a core would move in the time of one token's chain of instructions


class _Gating(NamedTuple):
    share: RowShare
    experts: int
    k: int
    scoring: str
    groups: int
    top_groups: int
    renormalise: bool
    scale: float
    stride: int  # of the results' rows
    stand_in: bool  # the logits have no values

    @property
    def group_pitch(self) -> int:
        return round_up(self.experts // self.groups, _RUN)

    def offsets(self) -> np.ndarray:
        """Return where each key of the padded groups lies among the scores, and then the groups' numbers."""
        table = np.full((self.groups, self.group_pitch), round_up(self.experts, _RUN))
        table[:, : self.experts // self.groups] = np.arange(self.experts).reshape(self.groups, -1)
        return np.append(4 * table, np.arange(_RUN)).astype(np.uint32)

    def scores(self, logits: Expr) -> Expr:
        wide = logits.astype("float32")
        return wide + 0.0 if self.scoring == "none" else getattr(expr, self.scoring)(wide)

    def weights(self, scores: Expr) -> Expr:
        return (scores / (scores.sum(-1, keepdims=True) + 1e-20) if self.renormalise else scores) * self.scale


def _best_two(keys: Expr) -> Expr:
    best = keys.max(-1, keepdims=True)
    is_best = expr.equal(keys, best)
    ties = is_best.astype("float32").sum(-1, keepdims=True)
    return best + expr.where(ties > 1, best, expr.where(is_best, _LOWEST, keys).max(-1, keepdims=True))


class _Gate:
    """A core's buffers, and the steps for one token."""

    def __init__(self, plan: _Gating, dtype: asc.DataType, bias_type: asc.DataType | None) -> None:
        chip, ub, padded = current().chip, asc.LocalMemAllocator(), plan.groups * plan.group_pitch
        self.plan, self.padded, self.biased = plan, padded, bias_type is not None
        wide, room = asc.float32, round_up(padded, 128) + 128

        def buffer(kind: asc.DataType, elements: int = room) -> LocalTensor:
            return ub.alloc(asc.TPosition.VECCALC, kind, elements)

        self.logits, self.bias, self.weights = buffer(dtype), buffer(bias_type or wide), buffer(dtype)
        self.scores, self.keys, self.grouped, self.best = (buffer(wide) for _ in range(4))
        self.offsets, self.order, self.experts = buffer(asc.uint32), buffer(asc.uint32), buffer(asc.int32)
        self.records, self.work, self.proposals = (buffer(wide, asc.get_sort_len(padded, wide)) for _ in range(3))
        row = chip, plan.experts, 1, round_up(plan.experts, _RUN)
        self.score = Formula(plan.scores, [dtype], *row)
        self.add_bias = Formula(lambda x, bias: x + bias.astype("float32"), [wide, self.bias.dtype], *row)
        rate = _best_two if self.biased else lambda keys: keys.max(-1, keepdims=True)
        self.rate_groups = Formula(rate, [wide], chip, plan.group_pitch, plan.groups)
        pitch = round_up(plan.k, 16)
        self.weigh = Formula(lambda x: plan.weights(x).astype(dtype), [wide], chip, plan.k, pitch=pitch)
        self.number = Formula(lambda x: (x.astype("float32") * 0.25).astype("int32"), [asc.int32], chip, pitch)
        formulas = self.score, self.add_bias, self.rate_groups, self.weigh, self.number
        self.scratch = buffer(asc.uint8, max(32, *(formula.scratch_bytes for formula in formulas)))
        for padding in (self.scores, self.keys):
            asc.duplicate(padding, -np.inf, room)
        for padding in (self.best, self.weights):
            asc.duplicate(padding, 0.0, room)

    def _sort(self, keys: LocalTensor, labels: LocalTensor, count: int, wanted: int) -> None:
        """Put the labels of the `wanted` largest keys in `order`."""
        if current().chip.architecture == 200:
            asc.proposal_concat(self.proposals, keys, count // 16, PROPOSAL_SCORE)
            asc.sort(self.records, self.proposals, labels, self.work, count // 16, True)
            asc.proposal_extract(
                self.order.reinterpret_cast(asc.float32), self.records, round_up(wanted, 16) // 16, PROPOSAL_LABEL
            )
        else:
            asc.sort(self.records, keys, labels, self.work, count // _RUN, True)
            params = asc.GatherMaskParams(1, round_up(wanted, _RUN) // _RUN, 8, 0)
            asc.gather_mask(self.order, self.records.reinterpret_cast(asc.uint32), 2, False, 0, params)

    @asc.jit
    def _drop_groups(self) -> None:
        plan = self.plan
        asc.duplicate(self.best, -np.inf, _RUN)
        self.rate_groups.emit(self.best, [self.grouped], self.scratch)
        self._sort(self.best, self.offsets[self.padded :], _RUN, plan.groups)
        for rank in range(plan.top_groups, plan.groups):
            group = self.order.get_value(rank)
            asc.duplicate(
                self.grouped[(rank if plan.stand_in else group) * plan.group_pitch :], -np.inf, plan.group_pitch
            )

    def choose(self) -> None:
        """Go from `scores` to the offsets of the best of them."""
        if self.biased:
            self.add_bias.emit(self.keys, [self.scores, self.bias], self.scratch)
        asc.gather(self.grouped, self.keys if self.biased else self.scores, self.offsets, 0, self.padded)
        if self.plan.top_groups < self.plan.groups:
            self._drop_groups()
        self._sort(self.grouped, self.offsets, self.padded, self.plan.k)
        asc.gather(self.best, self.scores, self.order, 0, self.plan.k)

    def store(self, weights: GlobalTensor, experts: GlobalTensor, outward: Stages) -> None:
        outward.acquire()
        self.weigh.emit(self.weights, [self.best], self.scratch)
        self.number.emit(self.experts, [self.order.reinterpret_cast(asc.int32)], self.scratch)
        outward.commit()
        copy_run(weights, self.weights, self.plan.stride)
        copy_run(experts, self.experts, self.plan.stride)
        outward.release()


@asc.jit
def gating_kernel(
    logits: GlobalAddress, bias: GlobalAddress | None, offsets: GlobalAddress, weights: GlobalAddress,
    experts: GlobalAddress, plan: _Gating,
) -> None:  # fmt: skip
    start_kernel_without_pipe()
    start_as_vendor(plan.share.code_bytes, plan.share.start_cycles)
    gate = _Gate(plan, logits.dtype, None if bias is None else bias.dtype)
    copy_run(gate.offsets, global_tensor(offsets), gate.padded + _RUN)
    if bias is not None:
        copy_run(gate.bias, global_tensor(bias), plan.experts)
    inward, outward = Stages(HardEvent.MTE2_V, 1), Stages(HardEvent.V_MTE3, 1)
    first, stop = plan.share.own()
    for row in range(first, stop):
        token = as_int64(row)
        inward.acquire()
        copy_run(gate.logits, global_tensor(logits)[token * plan.experts :], plan.experts)
        inward.commit()
        gate.score.emit(gate.scores, [gate.logits], gate.scratch)
        inward.release()
        gate.choose()
        gate.store(
            global_tensor(weights)[token * plan.stride :], global_tensor(experts)[token * plan.stride :], outward
        )
    inward.finish()
    outward.finish()


def _check(logits: HostArray, bias: HostArray | None, k: int, groups: int, top_groups: int) -> None:
    chip = Device.current().chip
    if logits.ndim != 2 or not logits.size or (bias is not None and bias.shape != logits.shape[1:]):
        raise InputError(f"the scores must be tokens x experts, with a bias for each expert, not {logits.shape}")
    known = ["float16", "float32", *["bfloat16"] * ("bfloat16" in chip.vector.casts)]
    for array in (logits, bias):
        if array is not None and array.dtype.name not in known:
            raise InputError(f"the {chip.name} sorts scores of {' or '.join(known)}, not {array.dtype}")
    experts = logits.shape[1]
    if not 1 <= top_groups <= groups <= _RUN or experts % groups:
        raise InputError(f"cannot keep {top_groups} of {groups} equal groups of {experts} experts; {_RUN} is the most")
    if not 1 <= k <= experts // groups * top_groups:
        raise InputError(f"k must be from 1 to {experts // groups * top_groups}, but is {k}")
    if experts > MAX_SCORES:
        raise InputError(f"rows of {experts:,} are past the limit of {MAX_SCORES:,} scores that are sorted")


def moe_gating(
    logits: HostArray, bias: HostArray | None = None, *, k: int, scoring: str = "softmax", groups: int = 1,
    top_groups: int | None = None, renormalise: bool = False, scale: float = 1.0, cores: int | None = None,
) -> tuple[HostArray, HostArray]:  # fmt: skip
    """Return the weights and the int32 numbers of each token's k best experts, best first.

    `bias` is added to the scores only to choose. With `top_groups`, only the experts of so many of the `groups` can be
    chosen. As in DeepSeek's models, a group is rated by its best score or, given a bias, by the sum of its best two.
    """
    if scoring not in SCORINGS:
        raise InputError(unknown_name("scoring", scoring, SCORINGS))
    device, top_groups = Device.current(), groups if top_groups is None else top_groups
    _check(logits, bias, k, groups, top_groups)
    (tokens, count), whole_blocks = logits.shape, not copies_bytes(device.chip)
    share, stride = share_rows(tokens, _SORT_BYTES, cores), round_up(k, 16) if whole_blocks else k
    stand_in = isinstance(logits, Placeholder) or isinstance(bias, Placeholder)
    plan = _Gating(share, count, k, scoring, groups, top_groups, renormalise, scale, stride, stand_in)
    weights, experts = device.zeros((tokens, stride), logits.dtype), device.zeros((tokens, stride), "int32")
    if whole_blocks:
        logits, bias = with_slack(logits, True), None if bias is None else with_slack(bias, True)
    gating_kernel[share.cores](logits, bias, plan.offsets(), weights, experts, plan)
    if stride > k:
        return layout.slice(weights, np.s_[:, :k]), layout.slice(experts, np.s_[:, :k])
    return weights, experts


def top_k(x: HostArray, *, k: int, cores: int | None = None) -> tuple[HostArray, HostArray]:
    """Return the k largest of each row of a matrix, largest first, and their int32 places."""
    return moe_gating(x, k=k, scoring="none", cores=cores)
