// The copies, loads and cube calls whose signatures do not follow from the table of instructions.
#pragma once

namespace AscendC {

template <typename T>
NPUSIM_INLINE void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params,
                               const DataCopyPadParams& padding) {
    NPUSIM_CALL(void, "data_copy_pad", NPUSIM_LOCAL(dst), NPUSIM_GLOBAL(src), NPUSIM_DataCopyParams(params),
                NPUSIM_DataCopyPadParams(padding));
}
template <typename T>
NPUSIM_INLINE void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                               const DataCopyPadExtParams<T>& padding) {
    NPUSIM_CALL(void, "data_copy_pad", NPUSIM_LOCAL(dst), NPUSIM_GLOBAL(src), NPUSIM_DataCopyExtParams(params),
                NPUSIM_DataCopyPadExtParams(padding));
}
template <typename T>
NPUSIM_INLINE void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params) {
    NPUSIM_CALL(void, "data_copy_pad", NPUSIM_GLOBAL(dst), NPUSIM_LOCAL(src), NPUSIM_DataCopyParams(params));
}
template <typename T>
NPUSIM_INLINE void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params) {
    NPUSIM_CALL(void, "data_copy_pad", NPUSIM_GLOBAL(dst), NPUSIM_LOCAL(src), NPUSIM_DataCopyExtParams(params));
}

#define NPUSIM_SLICE(slices, i) NPUSIM_SliceInfo(i < axes ? slices[i] : SliceInfo())
#define NPUSIM_COPY_SLICES(Target, TARGET, Source, SOURCE)                                                      \
    template <typename T>                                                                                       \
    NPUSIM_INLINE void DataCopy(const Target<T>& dst, const Source<T>& src, const SliceInfo dstSlices[],        \
                                const SliceInfo srcSlices[], uint32_t axes = 1) {                               \
        NPUSIM_CALL(void, "asc.data_copy", NPUSIM_MAKE("with_shape", TARGET(dst), NPUSIM_SHAPE(dst.shapeInfo_)), \
                    NPUSIM_MAKE("with_shape", SOURCE(src), NPUSIM_SHAPE(src.shapeInfo_)),                       \
                    NPUSIM_MAKE("list", NPUSIM_8(NPUSIM_SLICE, dstSlices, 0)),                                  \
                    NPUSIM_MAKE("list", NPUSIM_8(NPUSIM_SLICE, srcSlices, 0)), axes);                           \
    }
NPUSIM_COPY_SLICES(LocalTensor, NPUSIM_LOCAL, GlobalTensor, NPUSIM_GLOBAL)
NPUSIM_COPY_SLICES(GlobalTensor, NPUSIM_GLOBAL, LocalTensor, NPUSIM_LOCAL)

// These fill global memory through the part of UB that TPipe has left free.
template <typename T> NPUSIM_INLINE void InitOutput(GlobalTensor<T> dst, uint32_t count, npusim::Scalar<T> value = 0) {
    NPUSIM_CALL(void, "asc.init_output", NPUSIM_GLOBAL(dst), count, value);
}
template <typename T> NPUSIM_INLINE void Fill(const GlobalTensor<T>& dst, uint64_t count, npusim::Scalar<T> value) {
    NPUSIM_CALL(void, "asc.init_global_memory", NPUSIM_GLOBAL(dst), count, value);
}
template <typename T>
NPUSIM_INLINE void InitGlobalMemory(const GlobalTensor<T>& dst, uint64_t count, npusim::Scalar<T> value) {
    Fill(dst, count, value);
}

using LoadData2dParams = LoadData2DParams;

struct IsResetLoad3dConfig {
    bool isSetFMatrix = true, isSetPadding = true;
};
constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG;

#define NPUSIM_LOAD_3D(Params, opcode)                                                                         \
    template <typename T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>                  \
    NPUSIM_INLINE void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Params<T>& params) { \
        NPUSIM_CALL(void, opcode, NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src), NPUSIM_##Params(params),               \
                    config.isSetFMatrix, config.isSetPadding);                                                 \
    }
NPUSIM_LOAD_3D(LoadData3DParamsV1, "load_data.3d_by_fractal")
NPUSIM_LOAD_3D(LoadData3DParamsV2, "load_data.3d")

NPUSIM_INLINE void SetMMRowMajor() { SetMMLayoutTransform(true); }
NPUSIM_INLINE void SetMMColumnMajor() { SetMMLayoutTransform(false); }

NPUSIM_INLINE void GetStoreAtomicConfig(uint16_t& type, uint16_t& operation) {
    npusim::Pair config = NPUSIM_CALL(npusim::Pair, "get_store_atomic_config");
    type = config.first, operation = config.second;
}

enum class HF32Mode { ENABLE, DISABLE };
enum class HF32TransMode { NEAREST_ZERO, NEAREST_EVEN };
NPUSIM_INLINE void SetHF32Mode(HF32Mode mode) { SetHF32Mode(mode == HF32Mode::ENABLE); }
NPUSIM_INLINE void SetHF32TransMode(HF32TransMode mode) { SetHF32TransMode(mode == HF32TransMode::NEAREST_ZERO); }

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;  // only later chips read it
};
constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ}, CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};
constexpr FixpipeConfig CFG_COLUMN_MAJOR{CO2Layout::COLUMN_MAJOR};

struct QuantParams {
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
};
struct Nz2NdParams {
    bool nz2ndEn = false;
    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0, originalNSize = 0;
};

// The older form counts strips of 16 columns, the blocks of one strip, and the gaps between strips.
template <typename T = int32_t> struct FixpipeParams {
    NPUSIM_INLINE FixpipeParams(uint16_t strips = 1, uint16_t blocks = 1, uint16_t srcGap = 0, uint32_t dstGap = 0)
        : cburstNum(strips), burstLen(blocks), srcStride(srcGap), dstStride(dstGap) {}
    uint16_t cburstNum, burstLen, srcStride;
    uint32_t dstStride;
    QuantParams quantParams;
    Nz2NdParams nz2ndParams;
    bool reluEn = false;
    uint8_t unitFlag = 0;
};

#define NPUSIM_FIXPIPE(Target, TARGET)                                                                                \
    template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR>                                    \
    NPUSIM_INLINE void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& params) {    \
        NPUSIM_CALL(void, "asc.fixpipe", TARGET(dst), NPUSIM_LOCAL(src), NPUSIM_FixpipeParamsV220(params),            \
                    NPUSIM_MAKE("CO2Layout", config.format));                                                         \
    }                                                                                                                 \
    template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR>                                    \
    NPUSIM_INLINE void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const LocalTensor<uint64_t>& scales,  \
                               const FixpipeParamsV220& params) {                                                     \
        NPUSIM_CALL(void, "asc.fixpipe", TARGET(dst), NPUSIM_LOCAL(src), NPUSIM_LOCAL(scales),                        \
                    NPUSIM_FixpipeParamsV220(params), NPUSIM_MAKE("CO2Layout", config.format));                       \
    }
NPUSIM_FIXPIPE(LocalTensor, NPUSIM_LOCAL)
NPUSIM_FIXPIPE(GlobalTensor, NPUSIM_GLOBAL)

template <typename T, typename U, typename V, template <typename> class Target, class... Scales>
NPUSIM_INLINE void FixpipeInStrips(const Target<T>& dst, const LocalTensor<U>& src, const FixpipeParams<V>& old,
                                   const Scales&... scales) {
    const Nz2NdParams& nd = old.nz2ndParams;
    uint16_t rows = old.burstLen / 2;
    FixpipeParamsV220 params(nd.originalNSize, rows, (old.srcStride + (rows + 15) / 16) * 16, old.dstStride, old.reluEn,
                             old.quantParams.quantPre, old.quantParams.deqScalar, nd.ndNum, nd.srcNdStride,
                             nd.dstNdStride, old.unitFlag);
    if (nd.nz2ndEn) return Fixpipe<T, U, CFG_ROW_MAJOR>(dst, src, scales..., params);
    params.nSize = old.cburstNum * 16;
    params.dstStride += old.burstLen * sizeof(T) / 4;
    Fixpipe<T, U, CFG_NZ>(dst, src, scales..., params);
}
template <typename T, typename U, typename V, template <typename> class Target>
NPUSIM_INLINE void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const FixpipeParams<V>& params) {
    FixpipeInStrips(dst, src, params);
}
template <typename T, typename U, typename V, template <typename> class Target>
NPUSIM_INLINE void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const LocalTensor<uint64_t>& scales,
                           const FixpipeParams<V>& params) {
    FixpipeInStrips(dst, src, params, scales);
}

}  // namespace AscendC
