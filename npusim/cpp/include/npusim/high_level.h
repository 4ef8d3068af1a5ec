// The elementwise functions and norms of npusim.adv. `isReuseSource` and `isBasicBlock` only allow a quicker way.
#pragma once

namespace AscendC::tiling {

struct SoftMaxTiling {
    uint32_t srcM = 0, srcK = 0, srcSize = 0, outMaxM = 0, outMaxK = 0, outMaxSize = 0, splitM = 0, splitK = 0;
    uint32_t splitSize = 0, reduceM = 0, reduceK = 0, reduceSize = 0, rangeM = 0, tailM = 0, tailSplitSize = 0;
    uint32_t tailReduceSize = 0;
};

struct RmsNormTiling {
    uint32_t bLength = 0, sLength = 0, hLength = 0, originalHLength = 0;
    float reciprocalOfHLength = 0;
    uint32_t mainBshLength = 0, mainBsLength = 0, mainBsLengthAlign = 0, loopRound = 0, inputTailPos = 0;
    uint32_t tailBshLength = 0, tailBsLength = 0;
};

}  // namespace AscendC::tiling

using AscendC::tiling::RmsNormTiling, AscendC::tiling::SoftMaxTiling;

// The four forms of a function: with and without a scratch tensor, and with and without a count.
#define NPUSIM_FORMS(Name, binding, PARAMETERS, OPERANDS)                                                     \
    template <typename T, bool isReuseSource = false> NPUSIM_INLINE void Name(PARAMETERS, uint32_t count) {   \
        NPUSIM_CALL(void, binding, OPERANDS, count);                                                          \
    }                                                                                                         \
    template <typename T, bool isReuseSource = false> NPUSIM_INLINE void Name(PARAMETERS) {                   \
        NPUSIM_CALL(void, binding, OPERANDS, src.GetSize());                                                  \
    }                                                                                                         \
    template <typename T, bool isReuseSource = false>                                                         \
    NPUSIM_INLINE void Name(PARAMETERS, const LocalTensor<uint8_t>& scratch, uint32_t count) {                \
        NPUSIM_CALL(void, binding, OPERANDS, count, NPUSIM_LOCAL(scratch));                                   \
    }                                                                                                         \
    template <typename T, bool isReuseSource = false>                                                         \
    NPUSIM_INLINE void Name(PARAMETERS, const LocalTensor<uint8_t>& scratch) {                                \
        NPUSIM_CALL(void, binding, OPERANDS, src.GetSize(), NPUSIM_LOCAL(scratch));                           \
    }
#define NPUSIM_TWO_TENSORS const LocalTensor<T>&dst, const LocalTensor<T>&src
#define NPUSIM_TWO_OPERANDS NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src)
#define NPUSIM_THREE_TENSORS NPUSIM_TWO_TENSORS, const LocalTensor<T>& src1
#define NPUSIM_THREE_OPERANDS NPUSIM_TWO_OPERANDS, NPUSIM_LOCAL(src1)
#define NPUSIM_UNARY(Name, name) NPUSIM_FORMS(Name, "adv." #name, NPUSIM_TWO_TENSORS, NPUSIM_TWO_OPERANDS)
#define NPUSIM_BINARY(Name, name) NPUSIM_FORMS(Name, "adv." #name, NPUSIM_THREE_TENSORS, NPUSIM_THREE_OPERANDS)

namespace AscendC {

NPUSIM_UNARY(Sin, sin) NPUSIM_UNARY(Cos, cos) NPUSIM_UNARY(Tan, tan)
NPUSIM_UNARY(Asin, asin) NPUSIM_UNARY(Acos, acos) NPUSIM_UNARY(Atan, atan)
NPUSIM_UNARY(Sinh, sinh) NPUSIM_UNARY(Cosh, cosh) NPUSIM_UNARY(Tanh, tanh)
NPUSIM_UNARY(Asinh, asinh) NPUSIM_UNARY(Acosh, acosh) NPUSIM_UNARY(Atanh, atanh)
NPUSIM_UNARY(Erf, erf) NPUSIM_UNARY(Erfc, erfc) NPUSIM_UNARY(Lgamma, lgamma) NPUSIM_UNARY(Digamma, digamma)
NPUSIM_UNARY(Ceil, ceil) NPUSIM_UNARY(Floor, floor) NPUSIM_UNARY(Trunc, trunc) NPUSIM_UNARY(Round, round)
NPUSIM_UNARY(Frac, frac) NPUSIM_UNARY(Sign, sign) NPUSIM_UNARY(Log, log)
NPUSIM_BINARY(Power, power) NPUSIM_BINARY(Xor, xor)

#define NPUSIM_QUANT_TENSORS const LocalTensor<int8_t>&dst, const LocalTensor<T>&src
struct AscendQuantConfig {
    uint32_t calcCount, offsetCount, scaleCount, workLocalSize;
};
constexpr AscendQuantConfig ASCEND_QUANT_DEFAULT_CFG = {};

template <typename T, bool isReuseSource = false, const AscendQuantConfig& config = ASCEND_QUANT_DEFAULT_CFG>
NPUSIM_INLINE void AscendQuant(NPUSIM_QUANT_TENSORS, float scale, float offset, int64_t count = -1) {
    uint32_t elements = config.calcCount ? config.calcCount : count < 0 ? src.GetSize() : count;
    NPUSIM_CALL(void, "adv.quant", NPUSIM_TWO_OPERANDS, scale, offset, elements);
}

template <typename T, uint8_t taylorExpandLevel, bool isReuseSource = false>
NPUSIM_INLINE void Exp(NPUSIM_TWO_TENSORS, uint32_t count) {
    NPUSIM_CALL(void, "adv.exp", NPUSIM_TWO_OPERANDS, count, taylorExpandLevel);
}
template <typename T, uint8_t taylorExpandLevel, bool isReuseSource = false>
NPUSIM_INLINE void Exp(NPUSIM_TWO_TENSORS, const LocalTensor<uint8_t>& scratch, uint32_t count) {
    NPUSIM_CALL(void, "adv.exp", NPUSIM_TWO_OPERANDS, count, taylorExpandLevel, NPUSIM_LOCAL(scratch));
}

template <typename T, typename U, bool isReuseSource = false>
NPUSIM_INLINE void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Scalar<U> scalar,
                        const LocalTensor<uint8_t>& scratch, uint32_t count) {
    NPUSIM_CALL(void, "adv.axpy", NPUSIM_TWO_OPERANDS, scalar, count, NPUSIM_LOCAL(scratch));
}

template <typename T, bool isReuseSource = false, const AscendQuantConfig& config = ASCEND_QUANT_DEFAULT_CFG>
NPUSIM_INLINE void AscendQuant(NPUSIM_QUANT_TENSORS, const LocalTensor<uint8_t>& scratch, float scale, float offset,
                               int64_t count = -1) {
    uint32_t elements = config.calcCount ? config.calcCount : count < 0 ? src.GetSize() : count;
    NPUSIM_CALL(void, "adv.quant", NPUSIM_TWO_OPERANDS, scale, offset, elements, NPUSIM_LOCAL(scratch));
}

#define NPUSIM_ROWS(tiling) tiling.bLength, tiling.sLength, tiling.hLength, tiling.originalHLength
template <typename T, bool isBasicBlock = false>
NPUSIM_INLINE void RmsNorm(NPUSIM_THREE_TENSORS, npusim::Scalar<T> epsilon, const RmsNormTiling& tiling) {
    NPUSIM_CALL(void, "rmsnorm", NPUSIM_THREE_OPERANDS, epsilon, NPUSIM_ROWS(tiling));
}
template <typename T, bool isBasicBlock = false>
NPUSIM_INLINE void RmsNorm(NPUSIM_THREE_TENSORS, const LocalTensor<uint8_t>& scratch, npusim::Scalar<T> epsilon,
                           const RmsNormTiling& tiling) {
    NPUSIM_CALL(void, "rmsnorm", NPUSIM_THREE_OPERANDS, epsilon, NPUSIM_ROWS(tiling), NPUSIM_LOCAL(scratch));
}

struct SoftMaxShapeInfo {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;
};
enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };
struct SoftmaxConfig {
    bool isCheckTiling = true;
    uint32_t oriSrcM = 0, oriSrcK = 0;
    SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL;
};
constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG;

}  // namespace AscendC

namespace npusim {

// The shape is the config's, or else the one given, or else the source's own, or else the tiling's.
template <const AscendC::SoftmaxConfig& config, bool is_nz, class T>
NPUSIM_INLINE AscendC::SoftMaxShapeInfo softmax_shape(const AscendC::LocalTensor<T>& src, const SoftMaxTiling& tiling,
                                                      const AscendC::SoftMaxShapeInfo& given) {
    if (is_nz || config.mode != AscendC::SoftmaxMode::SOFTMAX_NORMAL) NPUSIM_UNSUPPORTED("this layout of SoftMax");
    constexpr uint32_t pitch = AscendC::AlignUp(config.oriSrcK, 32 / sizeof(T));
    if (config.oriSrcM && config.oriSrcK) return {config.oriSrcM, pitch, config.oriSrcM, config.oriSrcK};
    if (given.srcM && given.srcK) return given;
    const AscendC::ShapeInfo& own = src.shapeInfo_;
    if (!own.shapeDim) return {tiling.srcM, tiling.srcK, tiling.srcM, tiling.srcK};
    uint32_t last = own.shape[own.shapeDim - 1], rows = GetShapeSize(own) / last;
    return {rows, last, rows, own.originalShape[own.originalShapeDim - 1]};
}

}  // namespace npusim

#define NPUSIM_SOFTMAX(is_nz, ...)                                                              \
    shape = npusim::softmax_shape<config, is_nz>(src, tiling, shape);                           \
    NPUSIM_CALL(void, "softmax", NPUSIM_TWO_OPERANDS, shape.srcM, shape.srcK, shape.oriSrcK, __VA_ARGS__)

namespace AscendC {

template <typename T, bool isReuseSource = false, bool isBasicBlock = false,
          const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>
NPUSIM_INLINE void SoftMax(NPUSIM_TWO_TENSORS, const SoftMaxTiling& tiling, SoftMaxShapeInfo shape = {}) {
    NPUSIM_SOFTMAX(false, NPUSIM_NONE);
}
template <typename T, bool isReuseSource = false, bool isBasicBlock = false,
          const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>
NPUSIM_INLINE void SoftMax(NPUSIM_TWO_TENSORS, const LocalTensor<uint8_t>& scratch, const SoftMaxTiling& tiling,
                           SoftMaxShapeInfo shape = {}) {
    NPUSIM_SOFTMAX(false, NPUSIM_LOCAL(scratch));
}
template <typename T, bool isReuseSource = false, bool isBasicBlock = false, bool isDataFormatNZ = false,
          const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG, typename U>
NPUSIM_INLINE void SoftMax(const LocalTensor<T>& dst, const LocalTensor<U>& sum, const LocalTensor<U>& max,
                           const LocalTensor<T>& src, const SoftMaxTiling& tiling, SoftMaxShapeInfo shape = {}) {
    NPUSIM_SOFTMAX(isDataFormatNZ, NPUSIM_NONE, NPUSIM_LOCAL(sum), NPUSIM_LOCAL(max));
}
template <typename T, bool isReuseSource = false, bool isBasicBlock = false, bool isDataFormatNZ = false,
          const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG, typename U>
NPUSIM_INLINE void SoftMax(const LocalTensor<T>& dst, const LocalTensor<U>& sum, const LocalTensor<U>& max,
                           const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch, const SoftMaxTiling& tiling,
                           SoftMaxShapeInfo shape = {}) {
    NPUSIM_SOFTMAX(isDataFormatNZ, NPUSIM_LOCAL(scratch), NPUSIM_LOCAL(sum), NPUSIM_LOCAL(max));
}

}  // namespace AscendC
