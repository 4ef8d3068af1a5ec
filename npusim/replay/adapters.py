"""Launching a row's operator. A profile leaves out axes, transposes and the like, so adapters work them out."""

import inspect
from collections.abc import Callable

from npusim.errors import InputError
from npusim.ops import registry
from npusim.ops.registry import Operator
from npusim.ops.timing import Sample
from npusim.replay import attention, conv, layout, matmul, serving, vector
from npusim.replay.row import Row

Adapter = Callable[[Row, Operator], Sample | None]
"""Launches the operator on the current device. For a row that it cannot run it raises InputError."""

# Only for the types whose arguments are not simply the row's inputs.
_ADAPTERS: dict[str, Adapter] = {
    **dict.fromkeys(("MatMul", "BatchMatMul"), matmul.plain),
    "QuantBatchMatmul": matmul.quantised,
    "WeightQuantBatchMatmul": matmul.int8_weights,
    "GroupedMatmul": matmul.grouped,
    "GroupedMatmulSwigluQuant": matmul.grouped_with_swiglu,
    "TransposeBatchMatMul": matmul.transposed_batch,
    **dict.fromkeys(registry.INFERENCE_ATTENTION_TYPES, attention.inference),
    **dict.fromkeys(("RINGMLAPrefill", "RINGMLAPrefillBF16"), attention.ring_prefill),
    "FlashAttentionScoreGrad": attention.gradient,
    **dict.fromkeys(registry.SCATTER_TYPES, serving.scatter),
    **dict.fromkeys(registry.CACHE_TYPES, serving.write_cache),
    "KvRmsNormRopeCache": serving.norm_and_write_cache,
    **dict.fromkeys((*registry.GATING_TYPES, "TopK", "Sort"), serving.gating),
    **dict.fromkeys((*registry.ROUTING_TYPES, "MoeDistributeDispatch"), serving.route),
    **dict.fromkeys((*registry.COMBINING_TYPES, "MoeDistributeCombine"), serving.combine),
    **dict.fromkeys(("Index", "GatherElements"), layout.index),
    "ViewCopy": layout.view_copy,
    "Pad": layout.pad,
    "FlashAttentionScore": attention.training,
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D"), conv.conv2d),
    **dict.fromkeys(("MaxPool", "AvgPool"), conv.pool),
    "Identity": layout.copy,
    "Transpose": layout.transpose,
    "TransData": layout.trans_data,
    "Concat": layout.concat,
    "Pack": layout.pack,
    **dict.fromkeys(("Slice", "StridedSlice", "Split", "SplitV"), layout.slices),
    "AsStrided": layout.as_strided,
    "Gather": layout.gather,
    **dict.fromkeys(("Tile", "BroadcastTo"), layout.tile),
    **dict.fromkeys(("Fill", "Fills"), layout.fill),
    **dict.fromkeys(("Cast", "TensorMove"), vector.cast),
    **dict.fromkeys(("LogicalAnd", "LogicalOr"), vector.logic),
    **dict.fromkeys(("ZerosLike", "OnesLike"), vector.fill),
    "Range": vector.arange,
    **dict.fromkeys(("SwiGlu", "SwiGluQuant", "DequantSwigluQuant"), vector.swiglu),
    **dict.fromkeys(("AddRmsNormQuant", "AddRmsNormDynamicQuant"), vector.rms_norm),
    **dict.fromkeys(("ApplyRotaryPosEmb", "AtbRope", "RopeWithSinCosCache"), vector.rotate_both),
    **dict.fromkeys(("ApplyAdamW", "ApplyAdam"), vector.optimise),
    "AscendQuant": vector.quantize,
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "LpNorm"), vector.reduce),
    **dict.fromkeys(("ReduceAll", "ReduceAny"), vector.reduce_booleans),
    "ArgMax": vector.argmax,
    **dict.fromkeys(("Softmax", "LogSoftmax"), vector.softmax),
    **dict.fromkeys(("RmsNorm", "AddRmsNorm", "AddRmsNormBias", "InplaceAddRmsNorm"), vector.rms_norm),
    "DynamicQuant": vector.dynamic_quant,
    "LayerNorm": vector.layer_norm,
}


def launch_row(row: Row, profile_type: str, operator: Operator) -> Sample | None:
    adapter = _ADAPTERS.get(profile_type, vector.plain if operator.expression else _plain)
    return adapter(row, operator)


def _plain(row: Row, operator: Operator) -> Sample | None:
    # The profiler states HF32 for every row, whether or not it has a product.
    attributes = {name: value for name, value in row.attributes.items() if name != "enable_hf32"}
    try:
        inspect.signature(operator.launch_sample or operator.launch).bind(*row.given_inputs, **attributes)
    except TypeError as mismatch:
        raise InputError(f"its tensors or attributes are not those of a {row.op_type}: {mismatch}") from None
    if operator.launch_sample:
        return operator.launch_sample(*row.given_inputs, cores=row.blocks, **attributes)
    operator.launch(*row.given_inputs, cores=row.blocks, **attributes)
    return None
