"""What L2 holds when a row's operator starts within a model. A profile does not say, so it is guessed."""

from npusim.hardware import Chip
from npusim.ops.registry import CACHE_TYPES, SCATTER_TYPES
from npusim.ops.timing import Preload, other_data
from npusim.replay.estimate import size_bytes
from npusim.replay.row import Row
from npusim.replay.sparse import paged_cache
from npusim.runtime.arrays import Placeholder

# The inputs that a model has just computed, by default all. The others are weights or cached keys, a whole step old.
_ACTIVATIONS = {
    **dict.fromkeys(("MatMul", "BatchMatMul", "QuantBatchMatmul", "WeightQuantBatchMatmul", "GroupedMatmul"), slice(1)),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D", "RmsNorm", "LayerNorm", "IncreFlashAttention"), slice(1)),
    **dict.fromkeys(("AddRmsNorm", "AddRmsNormBias", "InplaceAddRmsNorm"), slice(2)),
    **dict.fromkeys(("GroupedMatmulSwigluQuant", "TransposeBatchMatMul", "KvRmsNormRopeCache"), slice(1)),
    **dict.fromkeys(("Gather", "Index", "ViewCopy", "ScatterNdUpdate", "ScatterUpdate", "IndexPut"), slice(1, None)),
    **dict.fromkeys(("ApplyAdamW", "ApplyAdam"), slice(0)),
    **dict.fromkeys(("RmsNormGrad", "LayerNormGrad", "SwiGluGrad", "GeluGrad", "SiluGrad"), slice(1)),
}
# These copy their inputs only once another operator needs them so. By then other data has come into L2.
_LAYOUT = ("Transpose", "TransData", "Concat", "Pack", "Slice", "StridedSlice", "Split", "SplitV", "AsStrided")
_SHARE_IN_BETWEEN = 0.5  # of the operator's own bytes


def l2_within_model(row: Row, profile_type: str, chip: Chip) -> list[Preload]:
    """L2 is full. The operator's neighbours are taken to write as large a share of their bytes as it does."""
    written = size_bytes(row.output_tensors) / max(size_bytes(row.tensors), 1)
    if profile_type in (*CACHE_TYPES, *SCATTER_TYPES, "KvRmsNormRopeCache", "ViewCopy"):
        written = 0  # they list all of a table among their outputs
    activations = [array for array in _activations(row, profile_type) if array is not None]
    if any(word in profile_type.lower() for word in ("matmul", "conv", "attention")):
        # Nearly all of a product's bytes can be its result, but its neighbours read at least as much as they write.
        return [other_data(chip, min(written, 0.5)), *(Preload(array, dirty=1) for array in activations)]
    # The 310P runs compiled graphs, whose results go to buffers just freed. Those are still in L2, if all of it fits.
    reuses_buffers = chip.coupled and size_bytes(row.tensors) <= chip.l2.size_bytes
    others = other_data(chip, 0 if reuses_buffers else written)
    held = [others, *(Preload(array, _dirty_share(array, chip)) for array in activations)]
    if profile_type in _LAYOUT:
        between_bytes = min(size_bytes(row.tensors) * _SHARE_IN_BETWEEN, others.array.nbytes)
        held.append(Preload(Placeholder(int(between_bytes), "uint8"), others.dirty))
    return held


def _dirty_share(activation: Placeholder, chip: Chip) -> float:
    """Its producer read about as much as it wrote, so at most half of L2 is left to write back."""
    held = min(activation.nbytes, chip.l2.size_bytes)
    return min(1, chip.l2.size_bytes / 2 / max(held, 1))


def _activations(row: Row, profile_type: str) -> list[Placeholder | None]:
    if "Attention" in profile_type and paged_cache(row):
        return row.inputs[:1]
    if profile_type in CACHE_TYPES:
        return [*sorted(row.given_inputs, key=lambda x: x.size)[:-2]]
    if profile_type not in ("Add", "Mul", "Cast"):
        return row.inputs[_ACTIVATIONS.get(profile_type, slice(None))]
    # These three also run on parameters and gradients, which only their shapes tell apart.
    operands = row.inputs[: 1 if profile_type == "Cast" else 2]
    first = row.input(0)
    last = operands[-1] or first
    is_parameter = first.dtype == "float32" and (first.ndim == 1 or (first.ndim == 2 and last.size == 1))
    # A residual connection, or a sum of gradients, adds something new to something old.
    accumulates = profile_type == "Add" and first.shape == last.shape and first.ndim in (2, 3)
    return operands[1:] if is_parameter or accumulates else operands
