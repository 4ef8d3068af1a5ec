// The vector calls whose signatures do not follow from the table of instructions.
#pragma once

namespace npusim {

template <class T, class Operation> struct Pending {
    using IsOperation = void;
    template <class U> NPUSIM_INLINE void write_to(const AscendC::LocalTensor<U>& dst) const { operation(dst, a, b); }
    const AscendC::LocalTensor<T>&a, &b;
    Operation operation;
};
template <class T, class Operation>
Pending(const AscendC::LocalTensor<T>&, const AscendC::LocalTensor<T>&, Operation) -> Pending<T, Operation>;

}  // namespace npusim

#define NPUSIM_4(each, i) each(i), each(i + 1), each(i + 2), each(i + 3)
#define NPUSIM_16(each) NPUSIM_MAKE("list", NPUSIM_4(each, 0), NPUSIM_4(each, 4), NPUSIM_4(each, 8), NPUSIM_4(each, 12))

namespace AscendC {

#define NPUSIM_OPERATOR(symbol, ...)                                                                             \
    template <typename T> NPUSIM_INLINE auto operator symbol(const LocalTensor<T>& a, const LocalTensor<T>& b) { \
        return npusim::Pending{a, b, [](auto& dst, auto& a, auto& b) __attribute__((always_inline, nodebug)) {   \
            __VA_ARGS__;                                                                                         \
        }};                                                                                                      \
    }
NPUSIM_OPERATOR(+, Add(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(-, Sub(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(*, Mul(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(/, Div(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(&, And(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(|, Or(dst, a, b, dst.GetSize()))
NPUSIM_OPERATOR(<, Compare(dst, a, b, CMPMODE::LT, a.GetSize()))
NPUSIM_OPERATOR(>, Compare(dst, a, b, CMPMODE::GT, a.GetSize()))
NPUSIM_OPERATOR(<=, Compare(dst, a, b, CMPMODE::LE, a.GetSize()))
NPUSIM_OPERATOR(>=, Compare(dst, a, b, CMPMODE::GE, a.GetSize()))
NPUSIM_OPERATOR(==, Compare(dst, a, b, CMPMODE::EQ, a.GetSize()))
NPUSIM_OPERATOR(!=, Compare(dst, a, b, CMPMODE::NE, a.GetSize()))

// The newer names of the reductions within a block, a pair and a repeat.
enum class ReduceType { NONE = -1, SUM, MAX, MIN };

template <ReduceType type, typename T, typename U = T, bool isSetMask = true>
NPUSIM_INLINE void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask, int32_t repeats,
                                   int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride) {
    static_assert(type != ReduceType::NONE);
    constexpr auto reduce = type == ReduceType::SUM   ? BlockReduceSum<T, isSetMask>
                            : type == ReduceType::MAX ? BlockReduceMax<T, isSetMask>
                                                      : BlockReduceMin<T, isSetMask>;
    reduce(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
}

template <ReduceType type, typename T, typename U = T, bool isSetMask = true>
NPUSIM_INLINE void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask, int32_t repeats,
                                  int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride) {
    static_assert(type == ReduceType::SUM);
    PairReduceSum<T, isSetMask>(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
}

template <ReduceType type, typename T, typename U = T, bool isSetMask = true>
NPUSIM_INLINE void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask, int32_t repeats,
                                int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride,
                                ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) {
    static_assert(type != ReduceType::NONE);
    if constexpr (type == ReduceType::SUM)
        WholeReduceSum<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride);
    else if constexpr (type == ReduceType::MAX)
        WholeReduceMax<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride, order);
    else
        WholeReduceMin<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride, order);
}

// Each chip has one version, whichever is named.
enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };
constexpr GatherMaskMode defaultGatherMaskMode = GatherMaskMode::VERSION_V2, defaultGahterMaskMode = defaultGatherMaskMode;

NPUSIM_INLINE int64_t GetGatherMaskRemainCount() { return NPUSIM_CALL(int64_t, "get_gather_mask_remain_count"); }

template <typename T, typename U, GatherMaskMode = defaultGatherMaskMode>
NPUSIM_INLINE void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& pattern,
                              bool reduceMode, uint32_t mask, const GatherMaskParams& params, uint64_t& count) {
    count = NPUSIM_CALL(uint64_t, "asc.gather_mask", NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src), NPUSIM_LOCAL(pattern),
                        reduceMode, mask, NPUSIM_GatherMaskParams(params));
}
template <typename T, GatherMaskMode = defaultGatherMaskMode>
NPUSIM_INLINE void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool reduceMode,
                              uint32_t mask, const GatherMaskParams& params, uint64_t& count) {
    count = NPUSIM_CALL(uint64_t, "asc.gather_mask", NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src), pattern, reduceMode, mask,
                        NPUSIM_GatherMaskParams(params));
}

#define NPUSIM_TARGET(i) NPUSIM_LOCAL(dst[i])
#define NPUSIM_SOURCE(i) NPUSIM_LOCAL(src[i])
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                                  const TransDataTo5HDParams& params) {
    NPUSIM_CALL(void, "trans_data_to_5hd", NPUSIM_16(NPUSIM_TARGET), NPUSIM_16(NPUSIM_SOURCE),
                NPUSIM_TransDataTo5HDParams(params));
}
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const uint64_t dst[16], const uint64_t src[16], const TransDataTo5HDParams& params) {
    LocalTensor<T> targets[16], sources[16];
#pragma unroll
    for (int i = 0; i < 16; i++) targets[i] = npusim::local_at((T*)dst[i]), sources[i] = npusim::local_at((T*)src[i]);
    TransDataTo5HD(targets, sources, params);
}
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                                  const TransDataTo5HDParams& params) {
    uint64_t targets[16], sources[16];
#pragma unroll
    for (int i = 0; i < 16; i++) targets[i] = dst.GetValue(i), sources[i] = src.GetValue(i);
    TransDataTo5HD<T>(targets, sources, params);
}

template <typename T, bool isExhaustedSuspension = false>
NPUSIM_INLINE void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4],
                           uint32_t sortedNum[4], uint16_t validBit, int32_t repeats) {
    NPUSIM_CALL(void, "asc.mrg_sort", NPUSIM_LOCAL(dst), NPUSIM_MrgSortSrcList(src),
                NPUSIM_MAKE("list", lengths[0], lengths[1], lengths[2], lengths[3]), 0, validBit, repeats,
                isExhaustedSuspension);
}

template <typename T> NPUSIM_INLINE uint32_t GetSortLen(uint32_t count) {
    return count * NPUSIM_QUERY(uint32_t, "asc.get_sort_len", 1, NPUSIM_MAKE("DataType", npusim::dtype<T>));
}
template <typename T> NPUSIM_INLINE uint32_t GetSortOffset(uint32_t offset) { return GetSortLen<T>(offset); }

template <typename T>
NPUSIM_INLINE void Concat(LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& tmp, int32_t repeats) {
    bool is_in_tmp = NPUSIM_CALL(bool, "concat", NPUSIM_LOCAL(src), NPUSIM_LOCAL(tmp), repeats);
    dst = is_in_tmp ? tmp : src;
}
template <typename T>
NPUSIM_INLINE void Extract(const LocalTensor<T>& values, const LocalTensor<uint32_t>& indices, const LocalTensor<T>& src,
                           int32_t repeats) {
    NPUSIM_CALL(void, "adv.extract", NPUSIM_LOCAL(values), NPUSIM_LOCAL(indices), NPUSIM_LOCAL(src), repeats);
}

}  // namespace AscendC
