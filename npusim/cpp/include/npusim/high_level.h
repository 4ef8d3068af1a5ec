// The parameters of the vector functions of npusim.adv. The functions come from cpp/high_level/forms.py.
#pragma once

#include <npusim/high_level_types.h>

namespace AscendC {

struct SoftMaxShapeInfo { uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0; };
struct SoftMaxParams {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0, loopCnt = 1, splitMeanCnt = 8;
    float alpha = 0.9375;
};
enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };
struct SoftmaxConfig {
    constexpr SoftmaxConfig(bool isCheckTiling = true, uint32_t oriSrcM = 0, uint32_t oriSrcK = 0, SoftmaxMode mode = {})
        : isCheckTiling(isCheckTiling), oriSrcM(oriSrcM), oriSrcK(oriSrcK), mode(mode) {}

    bool isCheckTiling;
    uint32_t oriSrcM, oriSrcK;
    SoftmaxMode mode;
};
constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG;

// The call splits the rows further, by the scratch memory that it then has.
NPUSIM_INLINE constexpr SoftMaxTiling SoftMaxFlashV2TilingFunc(const SoftMaxShapeInfo& shape, uint32_t, uint32_t size,
                                                               uint32_t, bool = false, bool = false, bool = false,
                                                               bool = false) {
    uint32_t m = shape.srcM, k = shape.srcK, block = 32 / size;
    return {m, k, m * k, m, block, m * block, m, k, m * k, m, block, m * block, 1};
}

struct LayerNormConfig { bool isNoBeta = false, isNoGamma = false, isOnlyOutput = false, isOutputRstd = true; };
constexpr LayerNormConfig LNCFG_NORM;
struct NormalizeConfig {
    ReducePattern reducePattern = ReducePattern::AR;
    int32_t aLength = -1;
    bool isNoBeta = false, isNoGamma = false, isOnlyOutput = false;
};
constexpr NormalizeConfig NLCFG_NORM, NLCFG_NOBETA{{}, -1, true}, NLCFG_NOGAMMA{{}, -1, false, true};
constexpr NormalizeConfig NLCFG_NOOPT{{}, -1, true, true};
struct LayerNormPara { uint32_t aLength, rLength, rLengthWithPadding; };
struct NormalizePara { uint32_t aLength, rLength, rLengthWithPadding; };
struct LayerNormGradShapeInfo { DataFormat dataFormat = DataFormat::ND; };
struct WelfordUpdateConfig {
    constexpr WelfordUpdateConfig(bool isInplace = false) : isInplace(isInplace) {}
    bool isInplace;
};
constexpr WelfordUpdateConfig WFUPDATE_DEFAULT_CFG;
struct WelfordUpdateParam { uint32_t rnLength, abLength, abComputeLength; float nRec; };
struct WelfordFinalizePara {
    uint32_t rnLength, abLength, headCount, headCountLength, tailCount, tailCountLength;
    float abRec, rRec;
};

struct SumParams { uint32_t outter = 1, inner, n; };
struct MeanParams { uint32_t outter = 1, inner, n; };
struct TopKInfo { int32_t outter = 1, inner, n; };
struct CumSumInfo { uint32_t outter = 0, inner = 0; };
enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };
struct CumSumConfig {
    bool isLastAxis = true, isReuseSource = false, outputLastRow = false;
    CumSumAlgorithm algorithm = {};
};
constexpr CumSumConfig defaultCumSumConfig{true, false, true};
namespace Pattern::Reduce {
struct AR { static constexpr const char* name = "AR"; };
struct RA { static constexpr const char* name = "RA"; };
}  // namespace Pattern::Reduce

struct AscendQuantConfig { uint32_t calcCount, offsetCount, scaleCount, workLocalSize; };
constexpr AscendQuantConfig ASCEND_QUANT_DEFAULT_CFG = {};
enum class DeQuantMode { DEQUANT_WITH_SINGLE_ROW, DEQUANT_WITH_MULTI_ROW };
struct DequantParams { uint32_t m, n, calCount; };
struct AntiQuantShapeInfo { uint32_t offsetHeight = 0, offsetWidth = 0, scaleHeight = 0, scaleWidth = 0; };

struct DropOutShapeInfo { uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0; };
constexpr uint32_t DROPOUT_MODE_BYTE_MISALIGN = 1, DROPOUT_MODE_BYTE_ALIGN = 2;
constexpr uint32_t DROPOUT_MODE_BIT_ALIGN = 3, DROPOUT_MODE_BIT_MISALIGN = 4;
struct SelectWithBytesMaskShapeInfo { uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0; };
struct PadParams {
    NPUSIM_INLINE PadParams(uint16_t left = 0, uint16_t right = 0, int32_t value = 0)
        : leftPad(left), rightPad(right), padValue(value) {}
    uint16_t leftPad, rightPad;
    int32_t padValue;
};
struct UnPadParams {
    NPUSIM_INLINE UnPadParams(uint16_t left = 0, uint16_t right = 0) : leftPad(left), rightPad(right) {}
    uint16_t leftPad, rightPad;
};

}  // namespace AscendC

namespace npusim {

struct Axes { int32_t sizes[7]; };

// The shape is the config's, or else the one given, or else the source's own, or else the tiling's.
template <class T, class Tiling>
NPUSIM_INLINE AscendC::SoftMaxShapeInfo softmax_shape(const AscendC::LocalTensor<T>& src, const Tiling& tiling,
                                                      AscendC::SoftMaxShapeInfo given, AscendC::SoftmaxConfig config) {
    uint32_t pitch = AscendC::AlignUp(config.oriSrcK, 32 / sizeof(T));
    if (config.oriSrcM && config.oriSrcK) return {config.oriSrcM, pitch, config.oriSrcM, config.oriSrcK};
    if (given.srcK) return given;
    const AscendC::ShapeInfo& own = src.shapeInfo_;
    if (!own.shapeDim) return {tiling.srcM, tiling.srcK, tiling.srcM, tiling.srcK};
    uint32_t last = own.shape[own.shapeDim - 1], rows = GetShapeSize(own) / last;
    return {rows, last, rows, own.originalShape[own.originalShapeDim - 1]};
}

template <class T> NPUSIM_INLINE int32_t scale_count(const AscendC::LocalTensor<T>& scale, AscendC::AntiQuantShapeInfo given) {
    if (given.scaleHeight && given.scaleWidth) return given.scaleHeight * given.scaleWidth;
    return scale.shapeInfo_.shapeDim ? GetShapeSize(scale.shapeInfo_) : scale.GetSize();
}

NPUSIM_INLINE constexpr const char* format_name(AscendC::DataFormat format) {
    constexpr const char* names[] = {"ND", "NZ", "NCHW", "NC1HWC0", "NHWC", "NCDHW", "NDC1HWC0", "FRACTAL_Z_3D"};
    return names[int(format)];
}

}  // namespace npusim

namespace AscendC {

// As much of a layout as TransData takes.
template <class Sizes, class Strides> struct Layout { Sizes shape; Strides stride; };
template <class... Size> NPUSIM_INLINE npusim::Axes MakeShape(Size... sizes) { return {{int32_t(sizes)...}}; }
template <class... Size> NPUSIM_INLINE npusim::Axes MakeStride(Size... sizes) { return MakeShape(sizes...); }
NPUSIM_INLINE Layout<npusim::Axes, npusim::Axes> MakeLayout(npusim::Axes shape, npusim::Axes stride) { return {shape, stride}; }
template <class T, class U> struct TransDataParams { T srcLayout; U dstLayout; };

}  // namespace AscendC

#include <npusim/generated/high_level_functions.h>
