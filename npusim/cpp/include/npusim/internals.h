// Parts of Huawei's library that its manual leaves out, but that published operators use.
#pragma once

namespace {
constexpr uint32_t EIGHT = 8, SIXTEEN = 16;  // of TopK
}

struct OpSystemRunCfg { uint64_t l2Cacheoffset; };

namespace AscendC {

constexpr float FP32_MIN_V2 = -8.8, FP32_MAX_V2 = 8.8, DOUBLE_X = 2;  // of Tanh

NPUSIM_INLINE uint16_t GetffstMsg(uint16_t mode, uint16_t id) { return 1 | (mode & 3) << 4 | (id & 15) << 8; }
NPUSIM_INLINE void SetSyncBaseAddr(uint64_t address) { set_ffts_base_addr(address); }
NPUSIM_INLINE void SetFftsBaseAddr(uint64_t address) { set_ffts_base_addr(address); }
NPUSIM_INLINE void WaitEvent(uint16_t id) { wait_flag_dev(id); }
NPUSIM_INLINE void WaitFlagDev(uint16_t id) { wait_flag_dev(id); }
template <pipe_t pipe> NPUSIM_INLINE void NotifyEvent(uint16_t id) { CrossCoreSetFlag<2, pipe>(id); }
NPUSIM_INLINE void FftsCrossCoreSync(pipe_t pipe, uint64_t message) { ffts_cross_core_sync(pipe, message); }

template <typename T> NPUSIM_INLINE void DuplicateImpl(T* dst, npusim::Scalar<T> value, int32_t count) {
    Duplicate(npusim::local_at(dst), value, count);
}
template <typename T> NPUSIM_INLINE void DataCopyGM2UBImpl(T* dst, T* src, const DataCopyParams& params) {
    DataCopy(npusim::local_at(dst), npusim::global_at(src), params);
}
template <typename T> NPUSIM_INLINE void DataCopyUB2GMImpl(T* dst, T* src, const DataCopyParams& params) {
    DataCopy(npusim::global_at(dst), npusim::local_at(src), params);
}
template <typename T>
NPUSIM_INLINE void DataCopyPadGm2UBImpl(T* dst, T* src, const DataCopyExtParams& params,
                                        const DataCopyPadExtParams<T>& padding) {
    DataCopyPad(npusim::local_at(dst), npusim::global_at(src), params, padding);
}
template <typename T> NPUSIM_INLINE void DataCopyPadUB2GMImpl(T* dst, T* src, const DataCopyExtParams& params) {
    DataCopyPad(npusim::global_at(dst), npusim::local_at(src), params);
}
template <typename T>
NPUSIM_INLINE void TransDataTo5HDImpl(T* dst[16], T* src[16], const TransDataTo5HDParams& params) {
    TransDataTo5HD<T>((const uint64_t*)dst, (const uint64_t*)src, params);
}
template <typename T> NPUSIM_INLINE void SetFixPipeConfigImpl(const LocalTensor<T>& words, bool isUnitFlag = false) {
    SetFixPipeConfig(words, isUnitFlag);
}
NPUSIM_INLINE void Load3DSetFMatrixCal(uint16_t height, uint16_t width, const uint8_t padding[4]) {
    SetFmatrix(height, width, padding);
}

struct AscendCUtils {
    template <typename T, bool isSetMask = true, class... Words> static NPUSIM_INLINE void SetMask(Words... words) {
        if (isSetMask) SetVectorMask<T>(words...);
    }
    template <bool isSetMask = true> static NPUSIM_INLINE void ResetMask() {
        if (isSetMask) AscendC::ResetMask();
    }
    template <typename T> static NPUSIM_INLINE void SetMaskCount() { AscendC::SetMaskCount(); }
    template <typename T> static NPUSIM_INLINE void SetMaskNorm() { AscendC::SetMaskNorm(); }
    static NPUSIM_INLINE int64_t GetRsvdCnt() { return GetGatherMaskRemainCount(); }
    static NPUSIM_INLINE int32_t GetBitSize(int32_t bytes) { return bytes * 8; }
    static NPUSIM_INLINE int32_t GetC0Size() { return DEFAULT_C0_SIZE; }
    static NPUSIM_INLINE int32_t GetC0Count(int32_t elementBytes) { return DEFAULT_C0_SIZE / elementBytes; }
    static NPUSIM_INLINE void SetOverflow(uint64_t mode) { NPUSIM_CALL(void, "set_overflow", mode == 1); }
};

NPUSIM_INLINE void Barrier() { asm volatile("" ::: "memory"); }  // for the compiler only

}  // namespace AscendC
