// The types and configurations that a Matmul is instantiated with.
#pragma once

#include <kernel_operator.h>

enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, COLUMN_MAJOR, ROW_MAJOR = ND };
enum class LayoutMode { NONE, BSNGD, SBNGD, BNGS1S2, NORMAL };
enum class BatchMode { NONE, BATCH_LESS_THAN_L1, BATCH_LARGE_THAN_L1, SINGLE_LARGE_THAN_L1 };
enum BatchOutMode { SINGLE_BATCH, MULTI_BATCH, DYNAMIC };
enum class IterateOrder { ORDER_M, ORDER_N, UNDEF };
enum class ScheduleType { INNER_PRODUCT, OUTER_PRODUCT };
enum IterateMode : uint8_t {
    ITERATE_MODE_NORMAL = 1,
    ITERATE_MODE_ALL = 2,
    ITERATE_MODE_BATCH = 4,
    ITERATE_MODE_N_BATCH = 8,
    ITERATE_MODE_DEFAULT = 255,
};
enum class MatmulConfigMode { CONFIG_NORM, CONFIG_MDL, CONFIG_SPECIALMDL, CONFIG_IBSHARE };

// Kernels initialise these structures by position, so the order is Ascend C's.
struct MatmulConfig {
    bool doNorm, doBasicBlock, doMultiDataLoad;
    uint32_t basicM, basicN, basicK;
    bool intrinsicsCheck, isNBatch, enVecND2NZ, doSpecialBasicBlock;
    uint32_t doMTE2Preload, singleCoreM, singleCoreN, singleCoreK, stepM, stepN, baseMN, singleCoreMN;
    bool enUnitFlag = true, isPerTensor, hasAntiQuantOffset, doIBShareNorm, doSpecialMDL, enableInit = true;
    BatchMode batchMode;
    bool enableEnd = true, enableGetTensorC = true, enableSetOrgShape = true, enableSetBias = true;
    bool enableSetTail = true, enableQuantVector = true, enableSetDefineData = true;
    uint8_t iterateMode = ITERATE_MODE_DEFAULT;
    bool enableReuse = true, enableUBReuse, enableL1CacheUB, intraBlockPartSum;
    IterateOrder iterateOrder = IterateOrder::UNDEF;
    ScheduleType scheduleType;
    bool enableDoubleCache, isBiasBatch = true, enableStaticPadZeros, isPartialOutput, enableMixDualMaster;
    bool isA2B2Shared, isEnableChannelSplit, enableKdimReorderLoad, isCO1Shared;
    uint32_t sharedCO1BufferSize = 65536;
    BatchOutMode bmmOutMode;
    bool enableL1BankConflictOptimise, enableRelu;
};

struct MatmulShapeParams { uint32_t singleCoreM, singleCoreN, singleCoreK, basicM, basicN, basicK; };
struct MatmulQuantParams { bool isPerTensor, hasAntiQuantOffset; };
struct MatmulBiasParams { bool enableSetBias = true; };
struct MatmulBatchParams {
    bool isNBatch;
    BatchMode batchMode;
    bool isBiasBatch = true;
    BatchOutMode bmmOutMode;
};
struct MatmulFuncParams {
    bool intrinsicsCheck, enVecND2NZ, enableDoubleCache, enableL1CacheUB;
    uint32_t doMTE2Preload;
    IterateOrder iterateOrder;
    ScheduleType scheduleType;
    bool enableReuse = true, enableUBReuse, isPartialOutput, isA2B2Shared, isEnableChannelSplit;
    bool enableKdimReorderLoad, enableL1BankConflictOptimise, enableRelu;
};
struct MatrixOffset { int32_t offset, row, col, height, width; };

namespace npusim {

constexpr MatmulConfig config_for(bool MatmulConfig::* mark, bool unit_flag, bool checks, bool loops,
                                  BatchMode batches) {
    MatmulConfig c{};
    c.*mark = c.enableUBReuse = true;
    c.enUnitFlag = unit_flag, c.intrinsicsCheck = checks, c.isNBatch = loops, c.batchMode = batches;
    return c;
}

constexpr void apply(MatmulConfig& c, const MatmulShapeParams& p) {
    c.singleCoreM = p.singleCoreM, c.singleCoreN = p.singleCoreN, c.singleCoreK = p.singleCoreK;
    c.basicM = p.basicM, c.basicN = p.basicN, c.basicK = p.basicK;
}
constexpr void apply(MatmulConfig& c, const MatmulQuantParams& p) {
    c.isPerTensor = p.isPerTensor, c.hasAntiQuantOffset = p.hasAntiQuantOffset;
}
constexpr void apply(MatmulConfig& c, const MatmulBiasParams& p) { c.enableSetBias = p.enableSetBias; }
constexpr void apply(MatmulConfig& c, const MatmulBatchParams& p) {
    c.isNBatch = p.isNBatch, c.batchMode = p.batchMode, c.isBiasBatch = p.isBiasBatch, c.bmmOutMode = p.bmmOutMode;
}
constexpr void apply(MatmulConfig& c, const MatmulFuncParams& p) {
    c.intrinsicsCheck = p.intrinsicsCheck, c.enVecND2NZ = p.enVecND2NZ, c.enableDoubleCache = p.enableDoubleCache;
    c.enableL1CacheUB = p.enableL1CacheUB, c.doMTE2Preload = p.doMTE2Preload, c.iterateOrder = p.iterateOrder;
    c.scheduleType = p.scheduleType, c.enableReuse = p.enableReuse, c.enableUBReuse = p.enableUBReuse;
    c.isPartialOutput = p.isPartialOutput, c.isA2B2Shared = p.isA2B2Shared, c.enableRelu = p.enableRelu;
    c.isEnableChannelSplit = p.isEnableChannelSplit, c.enableKdimReorderLoad = p.enableKdimReorderLoad;
}

}  // namespace npusim

constexpr MatmulConfig GetNormalConfig(
    bool checks = false, bool loops = false, bool byVector = false, BatchMode batches = BatchMode::BATCH_LESS_THAN_L1,
    bool reuses = true, IterateOrder order = IterateOrder::UNDEF, ScheduleType schedule = ScheduleType::INNER_PRODUCT,
    bool unitFlag = true, bool dualMaster = false, BatchOutMode out = SINGLE_BATCH) {
    MatmulConfig c = npusim::config_for(&MatmulConfig::doNorm, unitFlag, checks, loops, batches);
    c.enVecND2NZ = byVector, c.enableReuse = reuses, c.iterateOrder = order, c.scheduleType = schedule;
    c.enableMixDualMaster = dualMaster, c.bmmOutMode = out;
    return c;
}

constexpr MatmulConfig GetMDLConfig(
    bool checks = false, bool loops = false, uint32_t preload = 0, bool byVector = false, bool perTensor = false,
    bool hasOffset = false, bool unitFlag = false, bool reuses = true, bool reusesUB = true, bool cachesUB = false,
    bool dualMaster = false, bool reordersK = false, bool avoidsBanks = false) {
    MatmulConfig c = npusim::config_for(&MatmulConfig::doMultiDataLoad, unitFlag, checks, loops, BatchMode::NONE);
    c.doMTE2Preload = preload, c.enVecND2NZ = byVector, c.isPerTensor = perTensor, c.hasAntiQuantOffset = hasOffset;
    c.enableReuse = reuses, c.enableUBReuse = reusesUB, c.enableL1CacheUB = cachesUB,
    c.enableMixDualMaster = dualMaster;
    c.enableKdimReorderLoad = reordersK, c.enableL1BankConflictOptimise = avoidsBanks;
    return c;
}

constexpr MatmulConfig GetSpecialMDLConfig(
    bool checks = false, bool loops = false, uint32_t preload = 0, bool byVector = false, bool perTensor = false,
    bool hasOffset = false) {
    MatmulConfig c = GetMDLConfig(checks, loops, preload, byVector, perTensor, hasOffset);
    c.doMultiDataLoad = false, c.doSpecialMDL = true;
    return c;
}

constexpr MatmulConfig GetBasicConfig(
    uint32_t m, uint32_t n, uint32_t k, bool checks = false, bool loops = false,
    BatchMode batches = BatchMode::BATCH_LESS_THAN_L1) {
    MatmulConfig c = npusim::config_for(&MatmulConfig::doBasicBlock, false, checks, loops, batches);
    c.basicM = m, c.basicN = n, c.basicK = k;
    return c;
}

constexpr MatmulConfig GetSpecialBasicConfig(
    uint32_t m, uint32_t n, uint32_t k, uint32_t singleM, uint32_t singleN, uint32_t singleK, uint32_t stepM,
    uint32_t stepN, bool checks = false, bool loops = false, BatchMode batches = BatchMode::BATCH_LESS_THAN_L1) {
    MatmulConfig c = npusim::config_for(&MatmulConfig::doSpecialBasicBlock, false, checks, loops, batches);
    npusim::apply(c, MatmulShapeParams{singleM, singleN, singleK, m, n, k});
    c.stepM = stepM, c.stepN = stepN;
    return c;
}

constexpr MatmulConfig GetIBShareNormConfig(
    bool checks = false, bool loops = false, bool byVector = false, BatchMode batches = BatchMode::BATCH_LESS_THAN_L1,
    bool twoCaches = false, bool unitFlag = true) {
    MatmulConfig c = npusim::config_for(&MatmulConfig::doIBShareNorm, unitFlag, checks, loops, batches);
    c.enVecND2NZ = byVector, c.enableDoubleCache = twoCaches;
    return c;
}

inline constexpr MatmulConfig CFG_NORM = GetNormalConfig(), CFG_MDL = GetMDLConfig();
inline constexpr MatmulConfig MM_CFG_BB = GetBasicConfig(128, 128, 128), CFG_IBSHARE_NORM = GetIBShareNormConfig();

template <MatmulConfigMode mode, class... Params> constexpr MatmulConfig GetMMConfig(const Params&... params) {
    constexpr MatmulConfig templates[] = {CFG_NORM, CFG_MDL, GetSpecialMDLConfig(), CFG_IBSHARE_NORM};
    MatmulConfig c = templates[int(mode)];
    (npusim::apply(c, params), ...);
    return c;
}

// A field that is -1 comes from the host's tiling, or is worked out by npusim if the share and the base tile are here.
struct MatmulApiStaticTiling {
#define NPUSIM_FIELD(name) int32_t name = -1;
    NPUSIM_CUBE_TILING_FIELDS(NPUSIM_FIELD)
#undef NPUSIM_FIELD
    MatmulConfig cfg = CFG_NORM;
    int32_t l1_size_ = -1;
};

namespace AscendC {

using ::CubeFormat, ::LayoutMode, ::BatchMode, ::IterateOrder, ::MatmulConfig, ::MatmulApiStaticTiling;

template <TPosition position, CubeFormat stored, class Element, bool transposable = false,
          LayoutMode batches = LayoutMode::NONE, bool shared = false, TPosition source = TPosition::GM>
struct MatmulType {
    using T = Element;
    static constexpr TPosition pos = position, srcPos = source;
    static constexpr CubeFormat format = stored;
    static constexpr LayoutMode layout = batches;
    static constexpr bool isTrans = transposable, ibShare = shared;
};

template <TPosition position, TPosition ofIndex, CubeFormat stored, class Element, bool transposable = false,
          LayoutMode batches = LayoutMode::NONE, bool shared = false>
struct SparseMatmulType : MatmulType<position, stored, Element, transposable, batches, shared> {
    static constexpr TPosition indexPosition = ofIndex;
};

template <class T> struct GetMmDstType {
    using Type = std::conditional_t<__is_integral(T) || __is_same(T, int4b_t), int32_t, float>;
};
template <class T> using GetDstType = GetMmDstType<T>;

constexpr MatmulConfig ToMatmulConfig(const MatmulConfig& config) { return config; }
constexpr MatmulConfig ToMatmulConfig(const MatmulApiStaticTiling& tiling) { return tiling.cfg; }

template <class A, class B, class C, class Bias>
constexpr MatmulApiStaticTiling GetMatmulApiTiling(const MatmulConfig& c, int32_t l1Size = -1) {
    MatmulApiStaticTiling t;
    t.cfg = c, t.l1_size_ = l1Size;
    if (c.basicM && c.basicN && c.basicK)
        t.baseM = c.basicM, t.baseN = c.basicN, t.baseK = c.basicK, t.isBias = c.enableSetBias;
    if (c.singleCoreM && c.singleCoreN && c.singleCoreK) {
        t.M = t.singleCoreM = c.singleCoreM, t.N = t.singleCoreN = c.singleCoreN;
        t.Ka = t.Kb = t.singleCoreK = c.singleCoreK;
    }
    return t;
}

template <void (*copyOut)(const void*, const LocalTensor<int8_t>&, const void*, uint64_t, uint64_t) = nullptr,
          void (*copyA)(const LocalTensor<int8_t>&, const void*, int, int, int, int, uint64_t, uint64_t) = nullptr,
          void (*copyB)(const LocalTensor<int8_t>&, const void*, int, int, int, int, uint64_t, uint64_t) = nullptr>
struct MatmulCallBackFunc {
    static constexpr auto DataCopyOutPtr = copyOut;
    static constexpr auto CopyA1Ptr = copyA, CopyB1Ptr = copyB;
};

struct DataCopyOutParams {
    uint8_t quantMode;
    uint16_t cBurstNum, burstLen, srcStride;
    uint32_t dstStride;
    uint16_t oriNSize;
    bool enUnitFlag;
    uint64_t quantScalar, cbufWorkspaceAddr;
};

namespace Impl {
inline constexpr int32_t QUEUE_DEPTH = 1;

namespace Detail {
// The numbers are those of adv's MatmulPolicy.
#define NPUSIM_POLICY(name, value)                                                                   \
    template <const auto& config, class Object, class A, class B, class C, class Bias> struct name { \
        using Itself = name;                                                                         \
        static constexpr int number = value;                                                         \
    };
NPUSIM_POLICY(MatmulPolicy, 0)
NPUSIM_POLICY(TrianUpperMatmulPolicy, 1)
NPUSIM_POLICY(TrianLowerMatmulPolicy, 2)
NPUSIM_POLICY(NBuffer33MatmulPolicy, 3)
#undef NPUSIM_POLICY
}  // namespace Detail
}  // namespace Impl

}  // namespace AscendC

namespace matmul = AscendC;

// How Huawei's compiler turns the bytes of a tiling into a constant.
template <class T> constexpr T convert_from_bytes(const uint8_t* bytes) {
    uint8_t copy[sizeof(T)] = {};
    for (size_t place = 0; place < sizeof(T); place++) copy[place] = bytes[place];
    return __builtin_bit_cast(T, copy);
}
