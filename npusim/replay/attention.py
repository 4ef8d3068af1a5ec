"""Attention rows. The profiler records neither the layout nor the mask's kind, so both are inferred if not given."""

from npusim.errors import InputError, unknown_name
from npusim.hardware.vendor import AttentionKernel, load_vendor_kernels
from npusim.ops.attention import launch_latent_sample
from npusim.ops.attention.arguments import MAX_HEAD_SIZE
from npusim.ops.registry import Operator
from npusim.ops.timing import Sample
from npusim.replay.row import Row
from npusim.replay.sparse import KEY_LENGTHS, PagedCache, paged_cache
from npusim.runtime.arrays import Placeholder

_CAUSAL_MASK = (2048, 2048)  # the fixed triangle that Huawei's kernels take for any length
_WHOLE_MASK_MODE = 1  # the sparse_mode in which the kernel skips nothing
_USUAL_HEAD_SIZE = 128
_DECODE_TOKENS = 16
_LATENT_SIZE, _ROTARY_SIZE = 512, 64  # of MLA, whose keys and values are one cache, beside another for the positions
_FOUR_AXES = {"BSH": "BSND", "SBH": "SBND", "TND": "BSND", "BSND": "BSND", "BNSD": "BNSD", "SBND": "SBND"}


def inference(row: Row, operator: Operator) -> Sample:
    cache = paged_cache(row)
    return _launch_paged(row, operator, cache) if cache else _launch(row, operator, None)


def training(row: Row, operator: Operator) -> Sample:
    return _launch(row, operator, load_vendor_kernels().attention.training)


def gradient(row: Row, operator: Operator) -> Sample:
    return _launch(row, operator, None)


def ring_prefill(row: Row, operator: Operator) -> Sample:
    """MLA's queries and keys each come as a plain part and a rotated one, followed by the values."""
    plain, rotated, keys, _, values = (row.input(index) for index in range(5))
    if {plain.ndim, rotated.ndim, keys.ndim, values.ndim} != {3}:
        raise InputError("its queries, keys and values must be tokens x heads x size")
    size = plain.shape[2] + rotated.shape[2]
    q, k = (Placeholder((1, *x.shape[:2], size), x.dtype) for x in (plain, keys))
    assert operator.launch_sample
    return operator.launch_sample(q, k, values.reshape(1, *values.shape), causal=True, cores=row.blocks)


def _launch(row: Row, operator: Operator, vendor: AttentionKernel | None) -> Sample:
    arrays = [row.input(index) for index in range(3)]
    if {array.ndim for array in arrays} not in ({3}, {4}) or not all(array.size for array in arrays):
        raise InputError("attention needs q, k and v with three axes or with four, none empty")
    layout = stated_layout(row) or _inferred_layout(row)
    axes, paged = _FOUR_AXES[layout], bool(row.attributes.get("paged"))
    q, k, v = _with_four_axes(row, arrays, layout)
    if axes[0] == "B" and q.shape[0] != k.shape[0]:
        raise InputError("its keys are a paged cache, and the profile has no block table for it")
    causal = _is_causal(row, q.shape[axes.index("S")], k.shape[axes.index("S")])
    assert operator.launch_sample
    if operator.name == "flash_attention_grad":
        return operator.launch_sample(q, k, v, causal=causal, layout=axes)
    return operator.launch_sample(q, k, v, causal=causal, layout=axes, cores=row.blocks, paged=paged, vendor=vendor)


def _launch_paged(row: Row, operator: Operator, cache: PagedCache) -> Sample:
    """Only the pages in use are read. The sequences are taken to be of one length."""
    q, stated = row.input(0), row.integers(KEY_LENGTHS)
    key_width, value_width = (row.input(index).size // (cache.pages * cache.page_tokens) for index in (1, 2))
    heads, size = _query_heads(row)
    queries, key_heads = q.size // (heads * size * cache.sequences), key_width // size
    if not queries or not key_heads or key_width % size:
        raise InputError(f"queries of {q.shape} do not fit a cache of {row.input(1).shape} and its block table")
    keys = max(queries, cache.keys(stated))
    q = Placeholder((cache.sequences, queries, heads, size), row.input(1).dtype, q.owner)
    k, v = (Placeholder((cache.sequences, keys, key_heads, n // key_heads), q.dtype) for n in (key_width, value_width))
    assert operator.launch_sample
    if (key_heads, size, value_width) == (1, _LATENT_SIZE, _LATENT_SIZE):
        q, k = (Placeholder((*x.shape[:3], _LATENT_SIZE + _ROTARY_SIZE), x.dtype) for x in (q, k))
        sample = launch_latent_sample(q, k, value_size=_LATENT_SIZE, cores=row.blocks)
    else:
        sample = operator.launch_sample(q, k, v, causal=_is_causal(row, queries, keys), cores=row.blocks, paged=True)
    guess = f"{keys:,} keys a sequence are assumed; give the attribute {KEY_LENGTHS}"
    return sample if stated else sample._replace(guess=guess)


def _query_heads(row: Row) -> tuple[int, int]:
    """Return the count and the size of the heads, where the keys' shape does not help."""
    q, layout = row.input(0), stated_layout(row)
    if q.ndim not in (3, 4) or not q.size:
        raise InputError("attention needs a q with three or four axes, none empty")
    if q.ndim == 4:
        decodes = min(q.shape[1:3]) <= _DECODE_TOKENS
        heads = q.shape[_FOUR_AXES[layout].index("N")] if layout else max(q.shape[1:3]) if decodes else q.shape[1]
        return heads, q.shape[3]
    if layout == "TND" or (not layout and q.shape[1] > 1 and q.shape[2] < MAX_HEAD_SIZE):
        return q.shape[1], q.shape[2]
    size = _head_size(row)
    return q.shape[2] // size, size


def _is_causal(row: Row, queries: int, keys: int) -> bool:
    """A mask with a row for each query is taken to be the triangle. One that only hides padding has a single row."""
    masked = any(
        mask.shape[-2:] == _CAUSAL_MASK or (mask.itemsize == 1 and mask.shape[-2:] == (queries, keys))
        for mask in row.given_inputs[3:]
    )
    return bool(row.attributes.get("causal", masked and row.integers("sparse_mode") != [_WHOLE_MASK_MODE]))


def _statistics(row: Row) -> tuple[int, ...] | None:
    """The training kernel also writes each row's peak, as batch x heads x queries x 8, and its gradient reads it."""
    is_gradient = row.op_type.lower().endswith("grad")
    found = [x for x in row.given_inputs[4:] if x.dtype == "float32"] if is_gradient else row.outputs[:-2]
    first = found[0] if found else None
    return first.shape[:3] if first is not None and first.ndim == 4 and first.shape[3] == 8 else None


def stated_layout(row: Row) -> str:
    layout = str(row.attributes.get("layout") or row.attributes.get("input_layout") or "").upper()
    if layout and layout not in _FOUR_AXES:
        raise InputError(unknown_name("attention layout", layout, _FOUR_AXES))
    return layout


def _inferred_layout(row: Row) -> str:
    q, k, known = row.input(0).shape, row.input(1).shape, _statistics(row)
    if len(q) == 3:
        if known:
            return "BSH" if q[0] == known[0] else "SBH"
        return "TND" if q[2] == k[2] <= 2 * _USUAL_HEAD_SIZE else "BSH"
    if known:
        return "BNSD" if q[:3] == known else "BSND"
    # Key heads divide query heads, and there are usually fewer heads than keys.
    return "BSND" if q[1] % k[1] or (q[2] % k[2] == 0 and k[2] <= k[1]) else "BNSD"


def _head_size(row: Row) -> int:
    """Of a q whose last axis holds all heads."""
    stated, known, width = row.integers("num_heads"), _statistics(row), row.input(0).shape[2]
    heads = stated[0] if stated else known[1] if known else width // _USUAL_HEAD_SIZE
    if heads < 1 or width % heads:
        raise InputError(f"cannot tell the heads in a width of {width}; give the attribute num_heads")
    return width // heads


def _with_four_axes(row: Row, arrays: list[Placeholder], layout: str) -> list[Placeholder]:
    if arrays[0].ndim == 4:
        return arrays
    if layout == "TND":
        # The tokens of several sequences lie end to end, and a list of their lengths comes with them.
        lists = [x.size for x in row.given_inputs[3:] if x.ndim == 1 and x.dtype == "int64"]
        count = max(1, min(lists[0], arrays[0].shape[0], arrays[1].shape[0])) if lists else 1
        return [_part(array, count, array.shape[0] // count, *array.shape[1:]) for array in arrays]
    size = _head_size(row)
    if any(array.shape[2] % size for array in arrays):
        raise InputError(f"k and v do not hold whole heads of {size}; give the attribute num_heads")
    return [array.reshape(*array.shape[:2], -1, size) for array in arrays]


def _part(array: Placeholder, *shape: int) -> Placeholder:
    """The leading elements of an array, which L2 knows as the array's."""
    return Placeholder(shape, array.dtype, array.owner)
