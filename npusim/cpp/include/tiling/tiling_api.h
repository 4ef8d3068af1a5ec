// The host's Matmul tiling. Each method forwards to the one of the same name in adv/host.py.
#pragma once

// An operator's kernel may include it for the structs alone, and has macros in place of the host's names of types.
#ifdef NPUSIM_OPERATOR_KERNEL
#include "kernel_tiling/kernel_tiling.h"
#else
// CANN's header brings these along, and programs count on that.
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernel_tiling/kernel_tiling.h"
#include "npusim/host.h"
#include "securec.h"
#include "tiling/platform/platform_ascendc.h"
// These need those above.
#include "npusim/generated/graph_types.h"
#include "npusim/high_level_host.h"
#include "npusim/operator/graph.h"
#include "npusim/operator/tiling_struct.h"

namespace optiling {

class TCubeTiling {
public:
#define NPUSIM_ACCESSORS(name) \
    void set_##name(int32_t value) { fields.name = value; } \
    int32_t get_##name() const { return fields.name; }
    NPUSIM_CUBE_TILING_FIELDS(NPUSIM_ACCESSORS)
#undef NPUSIM_ACCESSORS
    size_t GetDataSize() const { return sizeof(fields); }
    void SaveToBuffer(void* buffer, size_t capacity) const {
        NPUSIM_FORWARD(bytes(&fields, sizeof(fields)), capacity, result_bytes(buffer, sizeof(fields)));
    }

    AscendC::tiling::TCubeTiling fields;
};

}  // namespace optiling

namespace matmul_tiling {

enum class DataType : int32_t {
    DT_FLOAT, DT_FLOAT16, DT_INT8, DT_INT32, DT_UINT8, DT_INT16 = 6, DT_UINT16, DT_UINT32, DT_INT64, DT_UINT64,
    DT_DOUBLE, DT_BOOL, DT_BF16 = 27, DT_UNDEFINED, DT_INT4, DT_BFLOAT16 = 33, DT_HIFLOAT8, DT_FLOAT8_E4M3FN,
    DT_FLOAT8_E5M2, DT_FLOAT4_E2M1, DT_FLOAT8_E8M0, DT_FLOAT4_E1M2, DT_MAX,
};
enum class TPosition : int32_t {
    GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC, SPM, SHM = SPM, TSCM, MAX,
};
enum class CubeFormat : int32_t { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, COLUMN_MAJOR, ROW_MAJOR = ND };
enum class MatrixTraverse : int32_t { NOSET, FIRSTM, FIRSTN };
enum class MatrixMadType : int32_t { NORMAL, HF32, MXMODE };
enum class DequantType : int32_t { SCALAR, TENSOR };
enum class ScheduleType : int32_t { INNER_PRODUCT, OUTER_PRODUCT, N_BUFFER_33 };

struct MatmulConfigParams {
    MatmulConfigParams(
        int32_t mmConfigType = 1, bool enableL1CacheUB = false, ScheduleType scheduleType = ScheduleType::INNER_PRODUCT,
        MatrixTraverse traverse = MatrixTraverse::NOSET, bool enVecND2NZ = false)
        : mmConfigType(mmConfigType), enableL1CacheUB(enableL1CacheUB), scheduleType(scheduleType), traverse(traverse),
          enVecND2NZ(enVecND2NZ) {}

    int32_t mmConfigType;
    bool enableL1CacheUB;
    ScheduleType scheduleType;
    MatrixTraverse traverse;
    bool enVecND2NZ;
};

struct PlatformInfo {
    platform_ascendc::SocVersion socVersion;
    uint64_t l1Size = 0, l0CSize = 0, ubSize = 0, l0ASize = 0, l0BSize = 0;
};

struct SysTilingTempBufSize { int32_t ubSize = 0, l1Size = 0, l0cSize = 0; };

#define NPUSIM_TILING(...) NPUSIM_REQUEST("MatmulTiling", handle_, text(__func__) __VA_OPT__(,) __VA_ARGS__)

class MatmulApiTilingBase {
public:
    int32_t SetAType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans = false) {
        return NPUSIM_TILING(pos, type, dataType, isTrans);
    }
    int32_t SetBType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans = false) {
        return NPUSIM_TILING(pos, type, dataType, isTrans);
    }
    int32_t SetCType(TPosition pos, CubeFormat type, DataType dataType) { return NPUSIM_TILING(pos, type, dataType); }
    int32_t SetBiasType(TPosition pos, CubeFormat type, DataType dataType) {
        return NPUSIM_TILING(pos, type, dataType);
    }
    int32_t SetDequantType(DequantType dequantType) { return NPUSIM_TILING(dequantType); }
    int32_t SetMadType(MatrixMadType madType) { return NPUSIM_TILING(madType); }
    int32_t SetTraverse(MatrixTraverse traverse) { return NPUSIM_TILING(traverse); }
    int32_t SetShape(int32_t m, int32_t n, int32_t k) { return NPUSIM_TILING(m, n, k); }
    int32_t SetOrgShape(int32_t m, int32_t n, int32_t k) { return NPUSIM_TILING(m, n, k); }
    int32_t SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb) { return NPUSIM_TILING(m, n, ka, kb); }
    int32_t EnableBias(bool isBias = false) { return NPUSIM_TILING(isBias); }
    int32_t SetBias(bool isBias = false) { return EnableBias(isBias); }
    int32_t SetFixSplit(int32_t m = -1, int32_t n = -1, int32_t k = -1) { return NPUSIM_TILING(m, n, k); }
    int32_t SetBufferSpace(int32_t l1 = -1, int32_t l0C = -1, int32_t ub = -1, int32_t bt = -1) {
        return NPUSIM_TILING(l1, l0C, ub, bt);
    }
    int32_t SetSplitRange(
        int32_t maxM = -1, int32_t maxN = -1, int32_t maxK = -1, int32_t minM = -1, int32_t minN = -1,
        int32_t minK = -1) {
        return NPUSIM_TILING(maxM, maxN, maxK, minM, minN, minK);
    }
    int32_t SetDoubleBuffer(bool a, bool b, bool c, bool bias, bool transND2NZ = true, bool transNZ2ND = true) {
        return NPUSIM_TILING(a, b, c, bias, transND2NZ, transNZ2ND);
    }
    void SetMatmulConfigParams(const MatmulConfigParams& p = {}) {
        NPUSIM_TILING(p.mmConfigType, p.enableL1CacheUB, p.scheduleType, p.traverse, p.enVecND2NZ);
    }
    template <class... Rest> void SetMatmulConfigParams(int32_t mmConfigType, Rest... rest) {
        SetMatmulConfigParams(MatmulConfigParams(mmConfigType, rest...));
    }
    int32_t GetBaseM() const { return NPUSIM_TILING(); }
    int32_t GetBaseN() const { return NPUSIM_TILING(); }
    int32_t GetBaseK() const { return NPUSIM_TILING(); }
    int64_t GetTiling(AscendC::tiling::TCubeTiling& tiling) {
        return NPUSIM_FORWARD(handle_, result_bytes(&tiling, sizeof(tiling)));
    }
    int64_t GetTiling(optiling::TCubeTiling& tiling) { return GetTiling(tiling.fields); }

    int32_t SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) { return NPUSIM_TILING(b, s, n, g, d); }
    int32_t SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) { return NPUSIM_TILING(b, s, n, g, d); }
    int32_t SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) { return NPUSIM_TILING(b, s, n, g, d); }
    int32_t SetBatchInfoForNormal(int32_t batchA, int32_t batchB, int32_t m, int32_t n, int32_t k) {
        return NPUSIM_TILING(batchA, batchB, m, n, k);
    }
    int32_t SetSparse(bool isSparse = false) { return NPUSIM_TILING(isSparse); }
    int32_t SetBatchNum(int32_t batch) { return NPUSIM_TILING(batch); }

    NPUSIM_UNSIMULATED(int32_t, SetScaleAType)
    NPUSIM_UNSIMULATED(int32_t, SetScaleBType)
    NPUSIM_UNSIMULATED(bool, EnableL1BankConflictOptimise)

protected:
    using Platform = platform_ascendc::PlatformAscendC;
    MatmulApiTilingBase(const char* kind, const Platform& platform)
        : handle_(::npusim::host::request(kind, ::npusim::host::text(platform.soc_))) {}
    MatmulApiTilingBase(const char* kind, const PlatformInfo& info) : MatmulApiTilingBase(kind, Platform()) {
        uint64_t l0A, l0B;
        Platform().GetCoreMemSize(platform_ascendc::CoreMemType::L0_A, l0A);
        Platform().GetCoreMemSize(platform_ascendc::CoreMemType::L0_B, l0B);
        if (info.socVersion != Platform().GetSocVersion() || info.l0ASize != l0A || info.l0BSize != l0B)
            NPUSIM_REQUEST("Refuse", text("a PlatformInfo whose socVersion, l0ASize or l0BSize is not the chip's"));
        SetBufferSpace(info.l1Size, info.l0CSize, info.ubSize);
    }

    int64_t handle_;
};

class MatmulApiTiling : public MatmulApiTilingBase {
public:
    explicit MatmulApiTiling(const Platform& platform = Platform())
        : MatmulApiTilingBase("MatmulApiTiling", platform) {}
    explicit MatmulApiTiling(const PlatformInfo& info) : MatmulApiTilingBase("MatmulApiTiling", info) {}
};

class BatchMatmulTiling : public MatmulApiTilingBase {
public:
    explicit BatchMatmulTiling(const Platform& platform = Platform())
        : MatmulApiTilingBase("BatchMatmulTiling", platform) {}
    explicit BatchMatmulTiling(const PlatformInfo& info) : MatmulApiTilingBase("BatchMatmulTiling", info) {}
    int32_t GetCoreNum(int32_t& dim, int32_t& mDim, int32_t& nDim, int32_t& batchM, int32_t& batchN) {
        return NPUSIM_TILING(result(&dim), result(&mDim), result(&nDim), result(&batchM), result(&batchN));
    }
};

class MultiCoreMatmulTiling : public MatmulApiTilingBase {
public:
    explicit MultiCoreMatmulTiling(const Platform& platform = Platform())
        : MatmulApiTilingBase("MultiCoreMatmulTiling", platform) {}
    explicit MultiCoreMatmulTiling(const PlatformInfo& info) : MatmulApiTilingBase("MultiCoreMatmulTiling", info) {}

    int32_t SetDim(int32_t dim) { return NPUSIM_TILING(dim); }
    int32_t SetSingleShape(int32_t m = -1, int32_t n = -1, int32_t k = -1) { return NPUSIM_TILING(m, n, k); }
    int32_t SetAlignSplit(int32_t m, int32_t n, int32_t k) { return NPUSIM_TILING(m, n, k); }
    int32_t SetSingleRange(
        int32_t maxM = -1, int32_t maxN = -1, int32_t maxK = -1, int32_t minM = -1, int32_t minN = -1,
        int32_t minK = -1) {
        return NPUSIM_TILING(maxM, maxN, maxK, minM, minN, minK);
    }
    void EnableMultiCoreSplitK(bool flag) { NPUSIM_TILING(flag); }
    void SetSplitK(bool flag) { EnableMultiCoreSplitK(flag); }
    int32_t GetSingleShape(int32_t& m, int32_t& n, int32_t& k) {
        return NPUSIM_TILING(result(&m), result(&n), result(&k));
    }
    int32_t GetCoreNum(int32_t& dim, int32_t& mDim, int32_t& nDim) {
        return NPUSIM_TILING(result(&dim), result(&mDim), result(&nDim));
    }
};

#undef NPUSIM_TILING

}  // namespace matmul_tiling

#define NPUSIM_BUFFER_SIZES(name)                                                                          \
    inline int32_t name##V2(const AscendC::tiling::TCubeTiling& tiling,                                    \
                            matmul_tiling::SysTilingTempBufSize& sizes) {                                  \
        sizes = {tiling.shareUbSize, tiling.shareL1Size, tiling.shareL0CSize};                             \
        return 0;                                                                                          \
    }                                                                                                      \
    inline int32_t name(const optiling::TCubeTiling& tiling, matmul_tiling::SysTilingTempBufSize& sizes) { \
        return name##V2(tiling.fields, sizes);                                                             \
    }
NPUSIM_BUFFER_SIZES(MatmulGetTmpBufSize)
NPUSIM_BUFFER_SIZES(MultiCoreMatmulGetTmpBufSize)
NPUSIM_BUFFER_SIZES(BatchMatmulGetTmpBufSize)
#undef NPUSIM_BUFFER_SIZES
#endif
