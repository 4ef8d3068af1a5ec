"""The gradient of attention, a block of queries at a time: five products, and one vector kernel between them.

Each stage is a launch of its own. Huawei's kernel overlaps them, so a replay counts the busier kind of core.
"""

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops import vector
from npusim.ops.attention.arguments import check_arrays, sizes_of
from npusim.ops.matmul.operands import Nz
from npusim.ops.matmul.operators import matmul
from npusim.ops.timing import Sample
from npusim.ops.vector import expr, tensor
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

_SCORE_BYTES = 12  # two products in float32, and the two 16-bit matrices that are made of them
_L2_SHARE = 0.5


def _block_rows(chip: Chip, keys: int) -> int:
    """As many queries as keep their scores in L2."""
    return max(1, int(chip.l2.size_bytes * _L2_SHARE / _SCORE_BYTES / keys) // 128) * 128


def _times(a: HostArray, b: HostArray, transpose_a: bool = False, transpose_b: bool = False) -> HostArray:
    c = matmul(a, b, out_dtype="float32", transpose_a=transpose_a, transpose_b=transpose_b)
    assert not isinstance(c, Nz)
    return c


def _block(
    q: HostArray, k: HostArray, v: HostArray, grad: HostArray, log_totals: HostArray, along: HostArray, scale: float,
    causal: bool,
) -> tuple[HostArray, HostArray, HostArray]:  # fmt: skip
    """Return the float32 gradients from some queries, which under `causal` are the last among the keys."""
    scores, of_weights = (_times(a, b, transpose_b=True) for a, b in ((q, k), (grad, v)))
    weights = expr.exp(tensor(scores) * scale - log_totals)
    weights = _without_later_keys(weights) if causal else weights
    of_scores = weights * (tensor(of_weights) - along) * scale
    narrow = vector.evaluate(weights.astype(q.dtype), of_scores.astype(q.dtype), name="scores")
    assert isinstance(narrow, tuple)
    narrow_weights, narrow_scores = narrow
    of_k, of_v = (_times(a, b, transpose_a=True) for a, b in ((narrow_scores, q), (narrow_weights, grad)))
    return _times(narrow_scores, k), of_k, of_v


def _without_later_keys(weights: vector.Expr) -> vector.Expr:
    queries, keys = weights.shape[-2:]
    return expr.where(expr.arange(keys) <= expr.arange(queries).reshape(-1, 1) + (keys - queries), weights, 0)


def flash_attention_grad(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, out: np.ndarray, log_totals: np.ndarray, grad: np.ndarray, *,
    causal: bool = False, scale: float | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Return the float32 gradients of q, k and v, in BNSD. `log_totals` has log(sum(exp(scores))) for each query."""
    chip = Device.current().chip
    check_arrays(chip, (q, k, v), "BNSD", False, None)
    (batch, heads, queries, size), (_, key_heads, keys, _) = q.shape, k.shape
    if not (out.shape == grad.shape == (*q.shape[:3], v.shape[3]) and log_totals.shape == q.shape[:3]):
        raise InputError(f"out, grad and log_totals of {out.shape}, {grad.shape} and {log_totals.shape} do not fit q")
    if causal and queries > keys:
        raise InputError("the gradient of a causal attention needs no more queries than keys")
    along = np.asarray(vector.evaluate((tensor(out).astype("float32") * grad).sum(-1, keepdims=True)))
    of_q, of_k, of_v = (np.zeros(x.shape, np.float32) for x in (q, k, v))
    rows = _block_rows(chip, keys)
    for sequence, head, block in np.ndindex(batch, heads, ceil_div(queries, rows)):
        stop = min((block + 1) * rows, queries)
        own = sequence, head, slice(block * rows, stop)
        seen = sequence, head * key_heads // heads, slice(keys - queries + stop if causal else keys)
        statistics = log_totals[own][:, None], along[own]
        of_block, *parts = _block(q[own], k[seen], v[seen], grad[own], *statistics, scale or size**-0.5, causal)
        of_q[own] = np.asarray(of_block)
        for total, part in zip((of_k, of_v), parts):
            total[seen] = np.asarray(vector.add(total[seen], part))
    return of_q, of_k, of_v


def launch_grad_sample(
    q: HostArray, k: HostArray, v: HostArray, *, causal: bool = False, layout: str = "BSND"
) -> Sample:
    """Launch one block, with the mean number of keys. Short heads run several at a time."""
    chip = Device.current().chip
    check_arrays(chip, (q, k, v), layout, False, None)
    (batch, queries, heads, size), (_, keys, _, value_size) = sizes_of(q, layout), sizes_of(v, layout)
    seen = min(keys, round_up(keys - min(queries, keys) // 2, 128)) if causal else keys
    rows = min(queries, seen if causal else queries, _block_rows(chip, seen))
    together = min(batch * heads, max(1, _block_rows(chip, seen) // rows))
    shapes = (rows, size), (seen, size), (seen, value_size), (rows, value_size)
    queried, keyed, valued, grad = (Placeholder((together, *shape), q.dtype) for shape in shapes)
    log_totals, along = (Placeholder((together, rows, 1), "float32") for _ in range(2))
    _, *parts = _block(queried, keyed, valued, grad, log_totals, along, 1.0, causal)
    for part in parts:
        vector.add(Placeholder(part.shape, "float32"), part)
    return Sample(batch * heads * queries / (together * rows), is_pipelined=not chip.coupled)
