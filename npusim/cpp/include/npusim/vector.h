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
NPUSIM_INLINE void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask,
                                   int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride) {
    static_assert(type != ReduceType::NONE);
    if constexpr (type == ReduceType::SUM)
        BlockReduceSum<T, isSetMask>(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
    else if constexpr (type == ReduceType::MAX)
        BlockReduceMax<T, isSetMask>(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
    else
        BlockReduceMin<T, isSetMask>(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
}

template <ReduceType type, typename T, typename U = T, bool isSetMask = true>
NPUSIM_INLINE void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask,
                                  int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride) {
    static_assert(type == ReduceType::SUM);
    PairReduceSum<T, isSetMask>(dst, src, repeats, mask, dstRepStride, srcBlkStride, srcRepStride);
}

template <ReduceType type, typename T, typename U = T, bool isSetMask = true>
NPUSIM_INLINE void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, npusim::Mask mask,
                                int32_t repeats, int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride,
                                ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) {
    static_assert(type != ReduceType::NONE);
    if constexpr (type == ReduceType::SUM)
        WholeReduceSum<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride);
    else if constexpr (type == ReduceType::MAX)
        WholeReduceMax<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride, order);
    else
        WholeReduceMin<T, isSetMask>(dst, src, mask, repeats, dstRepStride, srcBlkStride, srcRepStride, order);
}

// Without a type, the result is the register's bits.
template <typename T = int64_t> NPUSIM_INLINE T GetAccVal() {
    float sum = NPUSIM_CALL(float, "get_acc_val");
    return __is_integral(T) ? T(__builtin_bit_cast(uint32_t, sum)) : T(sum);
}
template <typename T = int64_t> NPUSIM_INLINE T GetReduceRepeatSumSpr() { return GetAccVal<T>(); }

// The index is the bits of an integer.
template <typename T> NPUSIM_INLINE void GetReduceMaxMinCount(T& value) {
    value = NPUSIM_CALL(T, "get_reduced_extreme", false);
}
template <typename T> NPUSIM_INLINE void GetReduceMaxMinCount(T& value, T& index) {
    GetReduceMaxMinCount(value);
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    index = __builtin_bit_cast(T, Bits(NPUSIM_CALL(float, "get_reduced_extreme", true)));
}
template <typename T, class... Index> NPUSIM_INLINE void GetReduceRepeatMaxMinSpr(T& value, Index&... index) {
    GetReduceMaxMinCount(value, index...);
}

template <typename T>
NPUSIM_INLINE void CreateVecIndex(const LocalTensor<T>& dst, npusim::Scalar<T> first, uint32_t count) {
    NPUSIM_CALL(void, "asc.create_vec_index", NPUSIM_LOCAL(dst), first, int32_t(count));
}
template <typename T>
NPUSIM_INLINE void CreateVecIndex(const LocalTensor<T>& dst, npusim::Scalar<T> first, npusim::Mask mask,
                                  uint8_t repeats, uint16_t dstBlkStride, uint8_t dstRepStride) {
    NPUSIM_CALL(void, "asc.create_vec_index", NPUSIM_LOCAL(dst), first, NPUSIM_MASK(mask), repeats, dstBlkStride,
                dstRepStride);
}

template <typename T>
NPUSIM_INLINE void BilinearInterpolation(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                         const LocalTensor<uint32_t>& offsets, const LocalTensor<T>& weights,
                                         npusim::Mask mask, uint8_t hRepeat, bool repeatMode, uint16_t dstBlkStride,
                                         uint16_t vROffset, uint8_t vRepeat, const LocalTensor<uint8_t>& scratch) {
    NPUSIM_CALL(void, "asc.bilinear_interpolation", NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src), NPUSIM_LOCAL(offsets),
                NPUSIM_MAKE("with_size", NPUSIM_LOCAL(weights), weights.GetSize()), NPUSIM_MASK(mask), hRepeat,
                repeatMode, dstBlkStride, vROffset, vRepeat, NPUSIM_LOCAL(scratch));
}

// Each chip has one version, whichever is named.
enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };
constexpr GatherMaskMode defaultGatherMaskMode = GatherMaskMode::VERSION_V2,
                         defaultGahterMaskMode = defaultGatherMaskMode;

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

#define NPUSIM_16(each, of) NPUSIM_MAKE("list", NPUSIM_8(each, of, 0), NPUSIM_8(each, of, 8))
#define NPUSIM_TENSOR_AT(list, i) NPUSIM_LOCAL(list[i])
#define NPUSIM_ADDRESS_AT(list, i) (npusim::LocalByte*)list[i]
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                                  const TransDataTo5HDParams& params) {
    NPUSIM_CALL(void, "trans_data_to_5hd", NPUSIM_16(NPUSIM_TENSOR_AT, dst), NPUSIM_16(NPUSIM_TENSOR_AT, src),
                NPUSIM_TransDataTo5HDParams(params));
}
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const uint64_t dst[16], const uint64_t src[16], const TransDataTo5HDParams& params) {
    NPUSIM_CALL(void, "trans_data_to_5hd.addresses", NPUSIM_16(NPUSIM_ADDRESS_AT, dst),
                NPUSIM_16(NPUSIM_ADDRESS_AT, src), NPUSIM_TransDataTo5HDParams(params), npusim::dtype<T>);
}
template <typename T>
NPUSIM_INLINE void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                                  const TransDataTo5HDParams& params) {
    NPUSIM_CALL(void, "asc.trans_data_to_5hd", NPUSIM_LOCAL(dst), NPUSIM_LOCAL(src),
                NPUSIM_TransDataTo5HDParams(params), NPUSIM_MAKE("DataType", npusim::dtype<T>));
}

template <typename Count>
NPUSIM_INLINE void GetMrgSortResult(Count& first, Count& second, Count& third, Count& fourth) {
    first = NPUSIM_CALL(Count, "get_mrg_sort_count", 0), second = NPUSIM_CALL(Count, "get_mrg_sort_count", 1);
    third = NPUSIM_CALL(Count, "get_mrg_sort_count", 2), fourth = NPUSIM_CALL(Count, "get_mrg_sort_count", 3);
}

template <typename T, bool isExhaustedSuspension = false>
NPUSIM_INLINE void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4],
                           uint32_t sortedNum[4], uint16_t validBit, int32_t repeats) {
    NPUSIM_CALL(void, "asc.mrg_sort", NPUSIM_LOCAL(dst), NPUSIM_MrgSortSrcList(src),
                NPUSIM_MAKE("list", lengths[0], lengths[1], lengths[2], lengths[3]), NPUSIM_NONE, validBit,
                repeats, isExhaustedSuspension);
    if (isExhaustedSuspension) GetMrgSortResult(sortedNum[0], sortedNum[1], sortedNum[2], sortedNum[3]);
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
NPUSIM_INLINE void Extract(const LocalTensor<T>& values, const LocalTensor<uint32_t>& indices,
                           const LocalTensor<T>& src, int32_t repeats) {
    NPUSIM_CALL(void, "adv.extract", NPUSIM_LOCAL(values), NPUSIM_LOCAL(indices), NPUSIM_LOCAL(src), repeats);
}

}  // namespace AscendC
