"""How C++ spells the vector functions of npusim.adv.

A parameter is `name:type=default`, under the name of the Python parameter that it goes to. `<U>` is a LocalTensor<U>.
Without a type it is one of `USUAL_TYPES`, or else a LocalTensor<T>; in a template, it is a bool that is false.
Brackets give an overload with it and one without. A name that starts with `_` or a capital does not go to Python.
"""

from typing import NamedTuple


class Form(NamedTuple):
    names: str  # each is `Name`, whose Python name differs in case only, or `Name:python_name`
    template: str
    parameters: str
    passes: str = ""  # further arguments, as `name=expression; ...`. Each gives way to a parameter of its name
    before: str = ""  # statements
    returns: str = "void"


USUAL_TYPES = {"temp_buffer": "<uint8_t>", "count": "uint32_t", "scalar": "T", "epsilon": "T"}

_LENGTHS = "b_length s_length h_length original_h_length"
_SOFTMAX_FIELDS = "src_m src_k split_m"
TILING_FIELDS_READ = {
    "SoftMaxTiling": _SOFTMAX_FIELDS,
    "LogSoftMaxTiling": _SOFTMAX_FIELDS,
    "RmsNormTiling": f"{_LENGTHS} main_bs_length",
    "LayerNormTiling": f"{_LENGTHS} bs_cur_length",
    "DeepNormTiling": f"{_LENGTHS} bs_cur_length",
    "LayerNormSeparateTiling": "a_cur_length",
    "LayerNormGradTiling": f"{_LENGTHS} noh_cal_size",
    "LayerNormGradBetaTiling": _LENGTHS,
    "GroupNormTiling": "n c hw g d hw_align_size bs_cur_length",
    "BatchNormTiling": "original_b_length mean_var_size sh_cur_length",
    "PadTiling": "src_height src_width src_ori_width",
    "UnPadTiling": "src_height src_width",
    "ConfusionTransposeTiling": "param0 param1 param2 param3 param17",
}


def _sizes(*expressions: str) -> str:
    return f'NPUSIM_MAKE("list", {", ".join(f"int32_t({each})" for each in expressions)})'


def _shape(owner: str, fields: str, as_name: str = "shape") -> str:
    return f"{as_name}={_sizes(*(f'{owner}.{field}' for field in fields.split()))}"


def _only_if(name: str, condition: str) -> str:
    return f'{name}=NPUSIM_MAKE("only_if", bool({condition}), NPUSIM_LOCAL(_{name}))'


def _refuse(condition: str, what: str) -> str:
    return f'if ({condition}) NPUSIM_UNSUPPORTED("{what}");'


_ALL, _ALL_OF_FIRST = "count=int32_t(src.GetSize())", "count=int32_t(src0.GetSize())"
_ELEMENTWISE = (
    Form(
        "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Lgamma Digamma Ceil Floor Trunc Round "
        "Frac Sign Log Log2 Log10 Sigmoid",
        "T is_reuse_source", "dst src [temp_buffer] [count]", _ALL,
    ),
    Form(
        "Power Fmod Xor GeGLU:geglu ReGlu:reglu", "T is_reuse_source", "dst src0 src1 [temp_buffer] [count]",
        _ALL_OF_FIRST,
    ),
    Form("Power", "T is_reuse_source", "dst src0 src1:T [temp_buffer] [count]", _ALL_OF_FIRST),
    Form("Power", "T is_reuse_source", "dst src0:T src1 [temp_buffer] [count]", "count=int32_t(src1.GetSize())"),
    Form("SwiGLU:swiglu", "T is_reuse_source", "dst src0 src1 scalar:float [temp_buffer] [count]", _ALL_OF_FIRST),
    Form("Exp", "T taylor_expand_level:uint8_t is_reuse_source", "dst src [temp_buffer] count"),
    Form("Axpy", "T U is_reuse_source", "dst src:<U> scalar:npusim::Scalar<U> temp_buffer count"),
    Form("ClampMax ClampMin", "T is_reuse_source", "dst src [temp_buffer] scalar count"),
    Form("Silu", "T is_reuse_source", "dst src count"),
    Form("Swish", "T is_reuse_source", "dst src count scalar"),
    Form("Gelu FasterGelu FasterGeluV2", "T high_precision high_performance", "dst src [temp_buffer] count"),
)  # fmt: skip

# The statistics may be floats beside halves, whatever T says.
_CONFIG = "_config:SoftmaxConfig&=SOFTMAX_DEFAULT_CFG"
_SOFTMAX = f"T=void reuse_source basic_block data_format_nz {_CONFIG} V=T U=T"
_FLASH = f"T=void is_update reuse_source basic_block data_format_nz {_CONFIG} V=T U=T"
_STATISTICS, _EARLIER = "sum:<U> max:<U> src:<V>", "exp_max:<V> in_sum:<U> in_max:<U> [temp_buffer]"
_TILING, _GIVEN = "tiling:SoftMaxTiling&", "_given:SoftMaxShapeInfo&={}"
_SHAPE = _shape("shape", "srcM srcK oriSrcK")
_FIND_SHAPE = "SoftMaxShapeInfo shape = npusim::softmax_shape(src, tiling, _given, {});"
_PLAIN, _CONFIGURED = _FIND_SHAPE.format("SOFTMAX_DEFAULT_CFG"), _FIND_SHAPE.format("_config")
_PACKED = "_config.mode != SoftmaxMode::SOFTMAX_NORMAL"
_IN_BLOCKS = _CONFIGURED + _refuse(_PACKED, "this mode of SoftmaxConfig")
_SOFTMAXES = (
    Form(
        "SoftMax:softmax", f"T reuse_source basic_block {_CONFIG}", f"dst src [temp_buffer] {_TILING} {_GIVEN}",
        f"{_SHAPE}; sum=NPUSIM_NONE; max=NPUSIM_NONE", _IN_BLOCKS,
    ),
    Form(
        "SoftMax:softmax SimpleSoftMax:simple_softmax", _SOFTMAX,
        f"dst:<V> {_STATISTICS} [temp_buffer] {_TILING} {_GIVEN}", _SHAPE, _IN_BLOCKS,
    ),
    Form(
        "LogSoftMax:log_softmax", "T reuse_source data_format_nz",
        f"dst sum max src temp_buffer tiling:LogSoftMaxTiling& {_GIVEN}", _SHAPE, _PLAIN,
    ),
    Form(
        "SoftmaxFlash", "T=void reuse_source basic_block V=T U=T",
        f"dst:<V> {_STATISTICS} {_EARLIER} {_TILING} is_update:bool=false {_GIVEN}", _SHAPE, _PLAIN,
    ),
    Form(
        "SoftmaxFlashV2", _FLASH, f"dst:<V> [reduce_max:<V>] {_STATISTICS} {_EARLIER} {_TILING} {_GIVEN}",
        f"{_SHAPE}; without_brc={_PACKED}", _CONFIGURED,
    ),
    Form(
        "SoftmaxFlashV3", f"T U is_update reuse_source basic_block data_format_nz {_CONFIG}",
        f"dst mean:<U> sum:<U> max:<U> src exp_max in_mean:<U> in_sum:<U> in_max:<U> [temp_buffer] {_TILING} "
        "_p:SoftMaxParams&",
        f"{_shape('_p', 'srcM srcK oriSrcK')}; loop_cnt=int32_t(_p.loopCnt); split_mean_cnt=_p.splitMeanCnt; "
        "alpha=_p.alpha",
        _refuse(_PACKED, "this mode of SoftmaxConfig"),
    ),
    Form(
        "SoftmaxGrad", "T reuse_source data_format_nz",
        f"dst grad src [temp_buffer] {_TILING} is_front:bool=false {_GIVEN}", _SHAPE, _PLAIN,
    ),
    Form(
        "SoftmaxGradFront", "T basic_block data_format_nz", f"dst grad src [temp_buffer] {_TILING} {_GIVEN}", _SHAPE,
        _PLAIN,
    ),
    Form(
        "AdjustSoftMaxRes:adjust_softmax_res", "T U data_format_nz _steps:uint8_t=0",
        "result max:<U> from_bits:uint32_t to:T _p:SoftMaxShapeInfo&",
        f"{_shape('_p', 'srcM srcK')}; without_brc=_steps != 0", returns="bool",
    ),
)  # fmt: skip

_NORMALISED = "dst mean variance src gamma beta [temp_buffer] epsilon"
_WEIGHTS = "; ".join(
    [
        _only_if("gamma", "!_config.isNoGamma"),
        _only_if("beta", "!_config.isNoBeta"),
        _shape("_p", "aLength rLengthWithPadding rLength"),
    ]
)
_FLOAT_PAIRS = "mean:<float> variance:<float> in_mean:<float> in_variance:<float>"
_NORMS = (
    Form("RmsNorm:rmsnorm", "T basic_block", "dst src gamma [temp_buffer] epsilon tiling:RmsNormTiling&"),
    Form("LayerNorm:layernorm", "T reuse_source", f"{_NORMALISED} tiling:LayerNormTiling&"),
    Form("GroupNorm:groupnorm", "T reuse_source", f"{_NORMALISED} tiling:GroupNormTiling&"),
    Form("BatchNorm:batchnorm", "T reuse_source basic_block", f"{_NORMALISED} tiling:BatchNormTiling&"),
    Form(
        "DeepNorm:deepnorm", "T reuse_source basic_block",
        "dst mean variance src gx beta gamma [temp_buffer] alpha:T epsilon tiling:DeepNormTiling&",
    ),
    Form(
        "LayerNorm:layernorm_rstd", "U T reuse_source _config:LayerNormConfig&=LNCFG_NORM",
        "dst mean:<float> rstd:<float> src _gamma:<U> _beta:<U> epsilon:float [temp_buffer] _p:LayerNormPara& "
        "tiling:LayerNormSeparateTiling&",
        _WEIGHTS, _refuse("_config.isOnlyOutput || !_config.isOutputRstd", "a LayerNorm that does not write rstd"),
    ),
    Form(
        "Normalize", "U T reuse_source _config:NormalizeConfig&=NLCFG_NORM",
        "dst rstd:<float> mean:<float> variance:<float> src _gamma:<U> _beta:<U> [temp_buffer] epsilon:float "
        "_p:NormalizePara&",
        _WEIGHTS, _refuse("_config.isOnlyOutput || _config.reducePattern != ReducePattern::AR", "this NormalizeConfig"),
    ),
    Form(
        "LayerNormGrad:layernorm_grad", "T reuse_source",
        "pd_x res_for_gamma dy x variance mean gamma [temp_buffer] epsilon tiling:LayerNormGradTiling& "
        "_p:LayerNormGradShapeInfo&={}",
        before=_refuse("_p.dataFormat != DataFormat::ND", "a LayerNormGrad in another format than ND"),
    ),
    Form(
        "LayerNormGradBeta:layernorm_grad_beta", "T reuse_source",
        "pd_gamma pd_beta res_for_gamma dy [temp_buffer] tiling:LayerNormGradBetaTiling&",
    ),
    Form(
        "WelfordUpdate", "T U reuse_source _config:WelfordUpdateConfig&=WFUPDATE_DEFAULT_CFG",
        f"{_FLOAT_PAIRS.replace('float', 'U')} src [temp_buffer] _p:WelfordUpdateParam&",
        "count=int32_t(_p.abComputeLength); n_rec=_p.nRec; length=int32_t(_config.isInplace ? 0 : _p.abLength)",
        _refuse("_p.rnLength != 1", "a WelfordUpdate of several rows"),
    ),
    Form(
        "WelfordFinalize", "reuse_source", f"{_FLOAT_PAIRS} [counts:<int32_t>] [temp_buffer] _p:WelfordFinalizePara&",
        "count=int32_t(_p.abLength); r_rec=_p.rRec; head_length=int32_t(even ? 0 : _p.headCountLength); "
        "head_count=int32_t(_p.headCount); tail_count=int32_t(even ? _p.rnLength : _p.tailCount)",
        "bool even = !_p.tailCount || !_p.tailCountLength;",
    ),
)  # fmt: skip

_ROWS = _shape("_p", "outter inner n")
_REDUCTIONS = (
    Form("Sum", "T _axis:int32_t=-1 _reuse _basic", "dst src [temp_buffer] _p:SumParams&", _ROWS),
    Form(
        "Mean", "T U=T _reuse _basic _axis:int32_t=-1", "dst src [temp_buffer] _p:MeanParams&",
        f"{_ROWS}; in_float32=sizeof(U) == 4",
    ),
    Form(
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceAny ReduceAll", "T Axes reuse_source",
        "dst src [temp_buffer] _sizes:uint32_t* src_inner_pad:bool",
        f"shape={_sizes('_sizes[0]', '_sizes[1]')}; pattern=Axes::name",
    ),
    Form("ReduceXorSum", "T is_reuse_source", "dst src0 src1 [temp_buffer] count"),
    Form(
        "CumSum:cumsum", "T _config:CumSumConfig&=defaultCumSumConfig",
        "dst _last_row src [temp_buffer] _p:CumSumInfo&",
        f"{_shape('_p', 'outter inner')}; {_only_if('last_row', '_config.outputLastRow')}; "
        "is_last_axis=_config.isLastAxis; reuse_source=_config.isReuseSource",
        _refuse("_config.algorithm != CumSumAlgorithm::CUMSUM_ALGORITHM_LINEBYLINE", "this algorithm of CumSum"),
    ),
    Form(
        "TopK:topk", "T _has_indices _has_finish reuse_source _mode:TopKMode=TopKMode::TOPK_NORMAL",
        "values indices:<int32_t> src _src_indices:<int32_t> _finish:<bool> [temp_buffer] k:int32_t _t:TopkTiling& "
        "_p:TopKInfo& is_largest:bool=true",
        f"{_ROWS}; {_only_if('src_indices', '_has_indices')}; {_only_if('finish', '_has_finish')}; "
        "small=_mode == TopKMode::TOPK_NSMALL",
    ),
)  # fmt: skip

_QUANT = "T reuse_source _config:AscendQuantConfig&=ASCEND_QUANT_DEFAULT_CFG"
_QUANT_TENSORS = "dst:<int8_t> src [temp_buffer]"
_QUANT_CONFIG = "config=" + _sizes("_config.calcCount", "_config.offsetCount", "_config.scaleCount")
_ALL_SCALES = f"{_QUANT_CONFIG}; {_ALL}; scale_count=int32_t(scale.GetSize())"
_DEQUANT = "T U _mode:DeQuantMode=DeQuantMode::DEQUANT_WITH_SINGLE_ROW"
_MULTI_ROW = "multi_row=_mode == DeQuantMode::DEQUANT_WITH_MULTI_ROW"
_ANTIQUANT = "[temp_buffer] k:uint32_t _p:AntiQuantShapeInfo&={}"
_QUANTISATION = (
    Form("AscendQuant:quant", _QUANT, f"{_QUANT_TENSORS} scale:float offset:float [count]", f"{_QUANT_CONFIG}; {_ALL}"),
    Form("AscendQuant:quant", _QUANT, f"{_QUANT_TENSORS} scale offset:T", _ALL_SCALES),
    Form("AscendQuant:quant", _QUANT, f"{_QUANT_TENSORS} scale offset:T scale_count:uint32_t count", _QUANT_CONFIG),
    Form(
        "AscendQuant:quant", _QUANT, f"{_QUANT_TENSORS} scale offset",
        f"{_ALL_SCALES}; offset_count=int32_t(offset.GetSize())",
    ),
    Form(
        "AscendQuant:quant", _QUANT, f"{_QUANT_TENSORS} scale offset scale_count:uint32_t offset_count:uint32_t count",
        _QUANT_CONFIG,
    ),
    *(
        Form(
            "AscendDequant:dequant", _DEQUANT, f"dst src:<int32_t> {scale} [temp_buffer] {last}",
            f"{shape}; {_MULTI_ROW}",
        )
        for scale, last, shape in (
            ("scale:<U>", "_p:DequantParams", _shape("_p", "m n calCount")),
            ("scale:U", "_p:DequantParams", _shape("_p", "m n calCount")),
            ("scale:<U>", "_count:uint32_t", "shape=" + _sizes("1", "src.GetSize()", "_count")),
            ("scale:<U>", "", "shape=" + _sizes("1", "src.GetSize()", "scale.GetSize()")),
        )
    ),
    Form(
        "AscendAntiQuant:antiquant", "U T is_transpose:bool", f"dst src:<U> [offset] scale {_ANTIQUANT}",
        f"{_ALL}; offset=NPUSIM_NONE; scale_count=npusim::scale_count(scale, _p)",
    ),
    Form(
        "AscendAntiQuant:antiquant", "U T is_transpose:bool", f"dst src:<U> [offset:T] scale:T {_ANTIQUANT}",
        f"{_ALL}; offset=NPUSIM_NONE",
    ),
)  # fmt: skip

_MASKED = f"{_shape('_p', 'firstAxis srcLastAxis')}; mask_pitch=int32_t(_p.maskLastAxis)"
_MOVES = (
    Form("Arange ArithProgression:arange", "T", "dst first_value:T diff_value:T count:int32_t"),
    Form(
        "Broadcast BroadCast:broadcast", "T _axes:int32_t _axis:int32_t reuse_source",
        "dst src _to:uint32_t* _from:uint32_t* [temp_buffer]",
        f"dst_shape={_sizes('_axes == 2 ? _to[0] : 1', '_to[_axes - 1]')}; "
        f"src_shape={_sizes('_axes == 2 ? _from[0] : 1', '_from[_axes - 1]')}; axis=_axis + 2 - _axes",
        _refuse("_axes > 2", "a Broadcast of more than two axes"),
    ),
    Form(
        "Pad", "T", "dst src _p:PadParams& [temp_buffer] tiling:PadTiling&",
        "left_pad=int32_t(_p.leftPad); right_pad=int32_t(_p.rightPad); pad_value=_p.padValue",
    ),
    Form(
        "UnPad:unpad", "T", "dst src _p:UnPadParams& [temp_buffer] tiling:UnPadTiling&",
        "left_pad=int32_t(_p.leftPad); right_pad=int32_t(_p.rightPad)",
    ),
    Form(
        "Transpose ConfusionTranspose:transpose", "T",
        "dst src [temp_buffer] _kind:TransposeType tiling:ConfusionTransposeTiling&", "kind=int32_t(_kind)",
    ),
    Form(
        "TransData", "_config:TransDataConfig& T U V", "dst src [temp_buffer] _p:TransDataParams<U,V>&",
        f"shape={_sizes(*(f'plain[{axis}]' for axis in range(5)))}; "
        "src_format=npusim::format_name(_config.srcFormat); dst_format=npusim::format_name(_config.dstFormat)",
        "const int32_t* plain = _config.srcFormat == DataFormat::NCDHW ? _p.srcLayout.shape.sizes"
        " : _p.dstLayout.shape.sizes;",
    ),
    *(
        Form(
            "Select SelectWithBytesMask:select", "T U reuse_mask:bool=true",
            f"dst {sources} mask:<U> temp_buffer _p:SelectWithBytesMaskShapeInfo&", _MASKED,
        )
        for sources in ("src0 src1:T", "src0:T src1")
    ),
    Form(
        "DropOut:dropout", "T _sets_up mode:uint32_t=0",
        "dst src mask:<uint8_t> [temp_buffer] keep_prob:float _p:DropOutShapeInfo&", _MASKED,
    ),
)  # fmt: skip

FORMS = (*_ELEMENTWISE, *_SOFTMAXES, *_NORMS, *_REDUCTIONS, *_QUANTISATION, *_MOVES)
