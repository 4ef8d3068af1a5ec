"""How C++ spells the functions of adv.scratch_sizes and adv.host_tilings. Parameters are written as in forms.py.

`most` and `least` are results, and so is `tiling`, whose type is the name of its structure.
A `dtype` is a ge::DataType.
"""

from typing import NamedTuple

from npusim.adv.formulas import FUNCTIONS
from npusim.adv.transposes import TransposeKind
from npusim.cpp.api.declarations import upper_camel


class HostForm(NamedTuple):
    names: str  # a `*` stands for MaxMin, and also for Max and Min, which return the one size
    function: str
    parameters: str
    passes: str = ""
    returns: str = "void"  # a bool is true


USUAL_TYPES = {
    **dict.fromkeys(("shape", "_shape", "unpadded"), "Shape"),
    **dict.fromkeys(("type_size", "_size", "scratch_bytes", "_bytes", "count", "columns", "groups"), "uint32_t"),
    **dict.fromkeys(("_reuse", "_flag", "_other", "basic_block", "is_front"), "bool"),
    "_platform": "platform_ascendc::PlatformAscendC&",
}

_IRREGULAR = {"swiglu": "SwiGLU", "geglu": "GeGLU", "reglu": "ReGlu", "clamp_max": "Clamp"}
_BY_THEMSELVES = ("round", "power", "swish", "gelu", "faster_gelu", "faster_gelu_v2", "clamp_min", "quant", "swiglu")
_REGULAR = {name: _IRREGULAR.get(name, upper_camel(name)) for name in FUNCTIONS if name not in _BY_THEMSELVES}
_USUAL = "shape type_size _reuse most least"


def _elementwise(names: str, name: str, parameters: str = _USUAL, returns: str = "void") -> HostForm:
    return HostForm(names, "elementwise", parameters, f'name=text("{name}")', returns)


def _buffers(spelling: str, name: str, parameters: str = "type_size most least") -> HostForm:
    return HostForm(f"Get{spelling}TmpBufferFactorSize", "buffers", parameters, f'name=text("{name}"); type_size=2')


_SELECT = "src0:Shape src1:Shape type_size _mask:Shape mask_type_size:uint32_t _reuse most least"
_ANTIQUANT = "shape scale_shape:Shape is_transpose:bool _from:int dtype:int most least"

SIZES = (
    *(
        _elementwise(f"Get{spelling}MaxMinTmpSize", name, returns="bool" if name == "exp" else "void")
        for name, spelling in _REGULAR.items()
    ),
    _elementwise("GetRoundMaxMinTmpSize", "round", "_platform " + _USUAL),
    _elementwise("GetSiluTmpSize GetSwishTmpSize", "swish"),
    _elementwise("GetGelu*TmpSize", "gelu", "shape type_size most least"),
    _elementwise("GetSwiGLUMaxMinTmpSize", "swiglu", "shape type_size most least _reuse"),
    _elementwise("GetAscendQuantMaxMinTmpSize", "quant", "shape type_size most least"),
    *(_buffers(spelling, name) for name, spelling in (_REGULAR | {"swiglu": "SwiGLU"}).items()),
    _buffers("Round", "round", "_platform type_size most least"),
    _buffers("Power", "power", "_flag _other is_integer:bool type_size most least"),
    _buffers("AscendQuant", "quant", "most least"),
    HostForm("GetPowerMaxMinTmpSize", "power", "base:Shape exponent:Shape is_integer:bool type_size _reuse most least"),
    HostForm("GetSelect*TmpSize GetSelectWithBytesMask*TmpSize", "select", _SELECT),
    HostForm("GetDropOut*TmpSize", "dropout", _USUAL),
    HostForm("GetSoftMax*TmpSize GetLogSoftMax*TmpSize", "softmax", _USUAL),
    HostForm("GetSoftMaxFlash*TmpSize", "softmax_flash", "shape type_size _flag _reuse most least"),
    HostForm(
        "GetSoftMaxFlashV2*TmpSize", "softmax_flash",
        "shape type_size _size _flag most least basic_block:bool=false without_brc:bool=false",
    ),
    HostForm(
        "GetSoftMaxFlashV3MaxMinTmpSize", "softmax_flash_v3", "shape _size _bytes most least _flag _other:bool=false"
    ),
    HostForm("GetSoftMaxGrad*TmpSize", "softmax_grad", "shape type_size is_front _reuse most least"),
    HostForm("GetRmsNormMaxMinTmpSize", "rmsnorm", "shape type_size most least basic_block:bool=false", returns="bool"),
    HostForm("GetLayerNormMaxMinTmpSize", "layernorm", _USUAL),
    HostForm("GetLayerNormMaxMinTmpSize", "layernorm", "shape type_size _reuse _flag _other most least"),
    HostForm("GetNormalizeMaxMinTmpSize", "layernorm", "shape _size type_size _reuse _flag _other most least"),
    HostForm("GetDeepNormMaxMinTmpSize", "layernorm", "shape type_size _reuse _flag most least", returns="bool"),
    HostForm("GetLayerNormGradMaxMinTmpSize", "layernorm_grad", _USUAL),
    HostForm("GetLayerNormGradBetaMaxMinTmpSize", "layernorm_grad_beta", "shape _size _reuse most least"),
    HostForm("GetGroupNormMaxMinTmpSize", "groupnorm", "shape type_size _reuse groups most least"),
    HostForm(
        "GetBatchNormMaxMinTmpSize", "batchnorm", "shape _shape type_size _reuse most least _flag:bool=false",
        returns="bool",
    ),
    HostForm("GetWelfordUpdateMaxMinTmpSize", "welford_update", "shape _size _bytes _reuse _flag most least"),
    HostForm("GetWelfordFinalizeMaxMinTmpSize", "welford_finalize", "shape _size _reuse most least"),
    HostForm("GetSumMaxMinTmpSize", "sum", "columns type_size _reuse most least"),
    HostForm("GetMeanMaxMinTmpSize", "mean", "columns type_size sum_type_size:uint32_t _reuse most least"),
    *(
        HostForm(
            f"GetReduce{how}MaxMinTmpSize", "reduce",
            "shape dtype:int _axes:ReducePattern _flag reuse_source:bool most least",
            f'name=text("reduce_{how.lower()}"); pattern=text(npusim::host::name_of(_axes))',
        )
        for how in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")
    ),
    HostForm("GetReduceXorSumMaxMinTmpSize", "reduce_xor_sum", "shape _size _reuse most least"),
    HostForm("GetCumSumMaxMinTmpSize", "cumsum", "shape type_size is_last_axis:bool _reuse most least"),
    HostForm("GetAscendDequantMaxMinTmpSize", "dequant", "shape _size most least"),
    HostForm("GetAscendAntiQuant*TmpSize", "antiquant", _ANTIQUANT),
    HostForm(
        "GetBroadCastMaxMinTmpSize", "broadcast",
        "_platform src_shape:Shape dst_shape:Shape type_size _reuse most least"
    ),
    HostForm("GetPadMaxMinTmpSize", "pad", "shape _size most least"),
    HostForm("GetUnPadMaxMinTmpSize", "nothing", "_platform _shape _size most least"),
    HostForm("GetArangeMaxMinTmpSize GetArithProgressionMaxMinTmpSize", "nothing", "most least"),
    HostForm(
        "GetTransposeMaxMinTmpSize GetConfusionTransposeMaxMinTmpSize", "nothing",
        "_shape _size _kind:uint32_t most least",
    ),
    HostForm(
        "GetTransDataMaxMinTmpSize", "trans_data",
        "_platform src_shape:Shape dst_shape:Shape _type:int _config:TransDataConfig& most least",
        returns="bool",
    ),
    HostForm("GetSortTmpSize", "sort", "_platform count type_size", returns="most"),
    HostForm("GetConcatTmpSize", "concat", "_platform count type_size", returns="most"),
    HostForm("GetSortMaxMinTmpSize", "radix_sort", "shape dtype:int _index:int _reuse _config:SortConfig& most least"),
    HostForm(
        "GetTopKMaxMinTmpSize", "topk",
        "_platform pitch:int32_t rows:int32_t _reuse has_indices:bool _mode:TopKMode _flag type_size most least",
        "small=_mode == TopKMode::TOPK_NSMALL", "bool",
    ),
)  # fmt: skip

_NORM = "shape scratch_bytes _size _reuse"
TILINGS = (
    HostForm("SoftMaxTilingFunc", "softmax", "shape type_size scratch_bytes tiling:SoftMaxTiling"),
    HostForm("LogSoftMaxTilingFunc", "softmax", "shape type_size scratch_bytes tiling:LogSoftMaxTiling"),
    HostForm(
        "SoftMaxFlashTilingFunc", "softmax_flash", "shape type_size scratch_bytes tiling:SoftMaxTiling _flag:bool=false"
    ),
    HostForm(
        "SoftMaxFlashV2TilingFunc", "softmax_flash",
        "shape type_size _size scratch_bytes tiling:SoftMaxTiling _flag _other:bool=false without_brc:bool=false",
    ),
    HostForm(
        "SoftMaxFlashV3TilingFunc", "softmax_flash_v3",
        "shape _size _bytes scratch_bytes tiling:SoftMaxTiling _flag _other:bool=false",
    ),
    HostForm(
        "SoftMaxGradTilingFunc", "softmax_grad",
        "shape type_size scratch_bytes tiling:SoftMaxTiling is_front:bool=false",
    ),
    HostForm(
        "GetRmsNormTilingInfo", "rmsnorm",
        "shape unpadded scratch_bytes type_size tiling:RmsNormTiling _flag:bool=false", returns="bool",
    ),
    HostForm("GetLayerNormNDTilingInfo GetLayerNormNDTillingInfo", "layernorm", f"{_NORM} tiling:LayerNormTiling"),
    HostForm("GetLayerNormNDTilingInfo", "layernorm_rstd", f"{_NORM} _flag tiling:LayerNormSeparateTiling"),
    HostForm(
        "GetDeepNormTilingInfo", "layernorm", "shape unpadded scratch_bytes _size _reuse _flag tiling:DeepNormTiling",
        returns="bool",
    ),
    HostForm("GetLayerNormGradNDTilingInfo", "layernorm_grad", f"{_NORM} tiling:LayerNormGradTiling"),
    HostForm(
        "GetLayerNormGradBetaNDTilingInfo", "layernorm_grad_beta",
        "shape _bytes _size _reuse tiling:LayerNormGradBetaTiling",
    ),
    HostForm(
        "GetGroupNormNDTilingInfo", "groupnorm", "shape scratch_bytes type_size _reuse groups tiling:GroupNormTiling"
    ),
    HostForm(
        "GetBatchNormNDTilingInfo", "batchnorm",
        "shape unpadded scratch_bytes type_size _reuse tiling:BatchNormTiling _flag:bool=false", returns="bool",
    ),
    HostForm("PadTilingFunc", "pad", "shape unpadded _bytes _size tiling:PadTiling"),
    HostForm("UnPadTilingFunc", "unpad", "shape _bytes _size tiling:UnPadTiling"),
    HostForm(
        "TopKTilingFunc", "topk",
        "_platform pitch:int32_t rows:int32_t _k:int32_t _size _flag _mode:TopKMode _other tiling:TopkTiling",
        returns="bool",
    ),
    HostForm(
        "GetTransposeTilingInfo GetConfusionTransposeTilingInfo", "transpose",
        "shape _bytes _size kind:uint32_t tiling:ConfusionTransposeTiling",
    ),
    HostForm(
        "GetConfusionTransposeOnlyTilingInfo", "transpose", "shape _bytes _size tiling:ConfusionTransposeTiling",
        f"kind={TransposeKind.ND2ND_ONLY.value}",
    ),
)  # fmt: skip
