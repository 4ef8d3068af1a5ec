// What npusim does not simulate. A call compiles, and gives a finding at its line if it is reached.
// api/unsimulated.py lists the functions; here are the types that their callers name.
#pragma once

namespace npusim {

// As a parameter it takes any argument or braced list, but only where no other function fits.
struct Anything {
    template <class... Part> NPUSIM_INLINE Anything(const Part&...) {}
};

struct AnyResult {
    template <class T> NPUSIM_INLINE operator T() const { return T(); }
};

}  // namespace npusim

#define NPUSIM_NOT_SIMULATED(what) { NPUSIM_UNSUPPORTED(what); return {}; }
#define NPUSIM_ANY_4 npusim::Anything = {}, npusim::Anything = {}, npusim::Anything = {}, npusim::Anything = {}
#define NPUSIM_ANY_ARGUMENTS NPUSIM_ANY_4, NPUSIM_ANY_4, NPUSIM_ANY_4

namespace AscendC {

NPUSIM_INLINE int64_t GetProgramCounter() NPUSIM_NOT_SIMULATED("GetProgramCounter")
template <int first, int last> NPUSIM_INLINE int64_t GetCtrlSpr() NPUSIM_NOT_SIMULATED("GetCtrlSpr")
template <uint32_t index> NPUSIM_INLINE uint8_t* GetHcclContext() NPUSIM_NOT_SIMULATED("GetHcclContext")

template <typename T> struct AippPaddingParams {
    uint32_t paddingMode;
    T paddingValueCh0, paddingValueCh1, paddingValueCh2, paddingValueCh3;
};
struct AippSwapParams { bool isSwapRB, isSwapUV, isSwapAX; };
struct AippSingleLineParams { bool isSingleLineCopy; };
struct AippDataTypeConvParams {
    uint8_t dtcMeanCh0, dtcMeanCh1, dtcMeanCh2;
    half dtcMinCh0, dtcMinCh1, dtcMinCh2, dtcVarCh0, dtcVarCh1, dtcVarCh2;
    uint32_t dtcRoundMode;
};
template <typename T> struct AippChannelPaddingParams { uint32_t cPaddingMode; T cPaddingValue; };
struct AippColorSpaceConvParams {
    bool isEnableCsc;
    int16_t cscMatrixR0C0, cscMatrixR0C1, cscMatrixR0C2, cscMatrixR1C0, cscMatrixR1C1, cscMatrixR1C2;
    int16_t cscMatrixR2C0, cscMatrixR2C1, cscMatrixR2C2;
    uint8_t cscBiasIn0, cscBiasIn1, cscBiasIn2, cscBiasOut0, cscBiasOut1, cscBiasOut2;
};
template <typename T> struct AippParams {
    AippPaddingParams<T> paddingParams;
    AippSwapParams swapParams;
    AippSingleLineParams singleLineParams;
    AippDataTypeConvParams dtcParams;
    AippChannelPaddingParams<T> cPaddingParams;
    AippColorSpaceConvParams cscParams;
};

struct SumParams { uint32_t outter = 1, inner, n; };
struct MeanParams { uint32_t outter = 1, inner, n; };
struct CumSumInfo { uint32_t outter, inner; };
struct CumSumConfig { bool isLastAxis = true, isReuseSource, outputLastRow; CumSumAlgorithm algorithm; };
struct SoftMaxParams { uint32_t srcM, srcK, oriSrcM, oriSrcK, loopCnt, splitMeanCnt; float alpha; };
struct TopKInfo { int32_t outter = 1, inner, n; };
struct DequantParams { uint32_t m, n, calCount; };
struct AntiQuantShapeInfo { uint32_t offsetHeight, offsetWidth, scaleHeight, scaleWidth; };
struct DropOutShapeInfo { uint32_t firstAxis, srcLastAxis, maskLastAxis; };
struct SelectWithBytesMaskShapeInfo { uint32_t firstAxis, srcLastAxis, maskLastAxis; };
struct PadParams { uint16_t leftPad, rightPad; int32_t padValue; };
struct UnPadParams { uint16_t leftPad, rightPad; };
struct LayerNormPara { uint32_t aLength, rLength, rLengthWithPadding; };
struct NormalizePara { uint32_t aLength, rLength, rLengthWithPadding; };
struct WelfordUpdateParam { uint32_t rnLength, abLength, abComputeLength; float nRec; };
struct WelfordFinalizePara {
    uint32_t rnLength, abLength, headCount, headCountLength, tailCount, tailCountLength;
    float abRec, rRec;
};
constexpr uint32_t DROPOUT_MODE_BYTE_MISALIGN = 1, DROPOUT_MODE_BYTE_ALIGN = 2;
constexpr uint32_t DROPOUT_MODE_BIT_ALIGN = 3, DROPOUT_MODE_BIT_MISALIGN = 4;

namespace Pattern::Reduce {
struct AR {};
struct RA {};
}  // namespace Pattern::Reduce

}  // namespace AscendC
