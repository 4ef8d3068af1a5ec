"""Attention rows. The profiler records neither the layout nor the mask's kind, so both are inferred if not given."""

import functools
from typing import Any

from npusim.errors import InputError
from npusim.ops.attention.host import Attention
from npusim.ops.attention.tasks import ScalarWork
from npusim.replay.row import Row, Sample
from npusim.runtime.device import Device

_CAUSAL_MASK = (2048, 2048)  # the fixed triangle that Huawei's kernels take for any length
_USUAL_HEAD_SIZE = 128
# The training kernel drives its cube through the Matmul API, which keeps that core's scalar unit busy 90% of the time.
# The counts are fitted to the training profile of reports/accuracy.md.
_TRAINING = ScalarWork(start=36000, task=2600, page=2450)
_FOUR_AXES = {"BSH": "BSND", "SBH": "SBND", "TND": "BSND"}


def _statistics(row: Row) -> tuple[int, ...] | None:
    """The training kernel also writes each row's peak, as batch x heads x queries x 8."""
    first = row.outputs[0] if len(row.outputs) > 2 else None
    return first.shape[:3] if first is not None and first.ndim == 4 and first.shape[3] == 8 else None


def _layout(row: Row) -> str:
    if given := row.attributes.get("layout") or row.attributes.get("input_layout"):
        return str(given).upper()
    q, k, known = row.inputs[0].shape, row.inputs[1].shape, _statistics(row)
    if len(q) == 3:
        if known:
            return "BSH" if q[0] == known[0] else "SBH"
        return "TND" if q[2] == k[2] <= 2 * _USUAL_HEAD_SIZE else "BSH"
    if known:
        return "BNSD" if q[:3] == known else "BSND"
    # Key heads divide query heads, and there are usually fewer heads than keys.
    return "BSND" if q[1] % k[1] or (q[2] % k[2] == 0 and k[2] <= k[1]) else "BNSD"


def _operands(row: Row, layout: str) -> list[Any]:
    arrays, known = row.inputs[:3], _statistics(row)
    if layout == "TND":
        return [array.reshape(1, *array.shape) for array in arrays]
    if arrays[0].ndim == 3:
        heads = row.attributes.get("num_heads") or (known and known[1])
        size = arrays[0].shape[2] // heads if heads else _USUAL_HEAD_SIZE
        return [array.reshape(*array.shape[:2], -1, size) for array in arrays]
    return arrays


def _attention(row: Row, scalar: ScalarWork | None = None) -> Sample:
    if len(row.inputs) < 3 or any(array is None or array.ndim not in (3, 4) for array in row.inputs[:3]):
        raise InputError("attention needs q, k and v with three or four axes")
    layout, masks = _layout(row), [array.shape[-2:] for array in row.inputs[3:] if array is not None]
    causal = bool(row.attributes.get("causal", _CAUSAL_MASK in masks))
    axes, paged = _FOUR_AXES.get(layout, layout), bool(row.attributes.get("paged"))
    q, k, v = _operands(row, layout)
    if axes[0] == "B" and q.shape[0] != k.shape[0]:
        raise InputError("its keys are a paged cache, and the profile does not say how much of that is in use")
    tiled = Attention(q, k, v, causal=causal, layout=axes, cores=row.blocks, paged=paged, scalar=scalar)
    repeats = tiled.keep_sample()
    device = Device.current()
    if repeats > 1 and sum(array.nbytes for array in (*tiled.arrays, tiled.out)) > device.l2.capacity:
        # The whole would push its own inputs out of L2, however warm it started.
        device.cache = "cold"
        device.preload(device.zeros(int(device.l2.capacity), "uint8"))
    tiled.launch()
    return Sample(repeats, tiled.tiling.scalar.start)


OPERATORS = {
    **dict.fromkeys(("FusedInferAttentionScore", "PromptFlashAttention", "IncreFlashAttention"), _attention),
    "FlashAttentionScore": functools.partial(_attention, scalar=_TRAINING),
}
