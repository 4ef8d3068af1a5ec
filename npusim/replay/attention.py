"""Attention rows. The profiler records neither the layout nor the mask's kind, so both are inferred if not given."""

from npusim.errors import InputError
from npusim.hardware.vendor import AttentionKernel, load_vendor_kernels
from npusim.ops.registry import Operator
from npusim.ops.timing import Sample
from npusim.replay.row import Row
from npusim.runtime.arrays import Placeholder

_CAUSAL_MASK = (2048, 2048)  # the fixed triangle that Huawei's kernels take for any length
_USUAL_HEAD_SIZE = 128
_FOUR_AXES = {"BSH": "BSND", "SBH": "SBND", "TND": "BSND"}


def _statistics(row: Row) -> tuple[int, ...] | None:
    """The training kernel also writes each row's peak, as batch x heads x queries x 8."""
    first = row.outputs[0] if len(row.outputs) > 2 else None
    return first.shape[:3] if first is not None and first.ndim == 4 and first.shape[3] == 8 else None


def _layout(row: Row) -> str:
    if given := row.attributes.get("layout") or row.attributes.get("input_layout"):
        return str(given).upper()
    q, k, known = row.input(0).shape, row.input(1).shape, _statistics(row)
    if len(q) == 3:
        if known:
            return "BSH" if q[0] == known[0] else "SBH"
        return "TND" if q[2] == k[2] <= 2 * _USUAL_HEAD_SIZE else "BSH"
    if known:
        return "BNSD" if q[:3] == known else "BSND"
    # Key heads divide query heads, and there are usually fewer heads than keys.
    return "BSND" if q[1] % k[1] or (q[2] % k[2] == 0 and k[2] <= k[1]) else "BNSD"


def _with_four_axes(row: Row, arrays: list[Placeholder], layout: str) -> list[Placeholder]:
    if layout == "TND":
        return [array.reshape(1, *array.shape) for array in arrays]
    if arrays[0].ndim == 3:
        stated, known = row.integers("num_heads"), _statistics(row)
        heads = stated[0] if stated else known[1] if known else 0
        size = arrays[0].shape[2] // heads if heads else _USUAL_HEAD_SIZE
        return [array.reshape(*array.shape[:2], -1, size) for array in arrays]
    return arrays


def inference(row: Row, operator: Operator) -> Sample:
    return _launch(row, operator, None)


def training(row: Row, operator: Operator) -> Sample:
    return _launch(row, operator, load_vendor_kernels().attention.training)


def _launch(row: Row, operator: Operator, vendor: AttentionKernel | None) -> Sample:
    arrays = [row.input(index) for index in range(3)]
    if any(array.ndim not in (3, 4) for array in arrays):
        raise InputError("attention needs q, k and v with three or four axes")
    layout, masks = _layout(row), [array.shape[-2:] for array in row.given_inputs[3:]]
    causal = bool(row.attributes.get("causal", _CAUSAL_MASK in masks))
    axes, paged = _FOUR_AXES.get(layout, layout), bool(row.attributes.get("paged"))
    q, k, v = _with_four_axes(row, arrays, layout)
    if axes[0] == "B" and q.shape[0] != k.shape[0]:
        raise InputError("its keys are a paged cache, and the profile does not say how much of that is in use")
    assert operator.launch_sample
    return operator.launch_sample(q, k, v, causal=causal, layout=axes, cores=row.blocks, paged=paged, vendor=vendor)
