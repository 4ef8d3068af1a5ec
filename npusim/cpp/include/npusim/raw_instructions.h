// The compiler's intrinsics that take pointers. Each is one call of the API, and takes the vector mask that it finds.
#pragma once

// Not `dec`, which would clash with the standard library's.
enum addr_cal_mode_t { inc };

namespace npusim {

using AscendC::TPosition;

// Copies in blocks of 32 bytes take pointers of any type.
NPUSIM_INLINE auto local_blocks(const void* address, TPosition position = TPosition::VECCALC) {
    return local_at((uint8_t*)address, position);
}
NPUSIM_INLINE auto global_blocks(const void* address) { return global_at((uint8_t*)address); }

}  // namespace npusim

#define NPUSIM_UB(pointer) npusim::local_at(pointer)
#define NPUSIM_UNARY_STRIDES uint16_t dstBlock, uint16_t srcBlock, uint8_t dstRepeat, uint8_t srcRepeat
#define NPUSIM_UNARY_REPEATS uint64_t(0), repeats, AscendC::UnaryRepeatParams(dstBlock, srcBlock, dstRepeat, srcRepeat)

#define NPUSIM_RAW(name, Call)                                                                                  \
    template <class T> NPUSIM_INLINE void name(T* dst, T* src0, T* src1, uint8_t repeats, uint8_t dstBlock,     \
                                               uint8_t src0Block, uint8_t src1Block, uint8_t dstRepeat,         \
                                               uint8_t src0Repeat, uint8_t src1Repeat) {                        \
        AscendC::BinaryRepeatParams strides(dstBlock, src0Block, src1Block, dstRepeat, src0Repeat, src1Repeat); \
        AscendC::Call<T, false>(NPUSIM_UB(dst), NPUSIM_UB(src0), NPUSIM_UB(src1), uint64_t(0), repeats, strides); \
    }
NPUSIM_RAW(vadd, Add) NPUSIM_RAW(vsub, Sub) NPUSIM_RAW(vmul, Mul) NPUSIM_RAW(vdiv, Div)
NPUSIM_RAW(vmax, Max) NPUSIM_RAW(vmin, Min) NPUSIM_RAW(vand, And) NPUSIM_RAW(vor, Or)
#undef NPUSIM_RAW

#define NPUSIM_RAW(name, Call)                                                                                \
    template <class T>                                                                                        \
    NPUSIM_INLINE void name(T* dst, T* src, npusim::Scalar<T> value, uint8_t repeats, NPUSIM_UNARY_STRIDES) { \
        AscendC::Call<T, false>(NPUSIM_UB(dst), NPUSIM_UB(src), value, NPUSIM_UNARY_REPEATS);                 \
    }
NPUSIM_RAW(vadds, Adds) NPUSIM_RAW(vmuls, Muls) NPUSIM_RAW(vmaxs, Maxs) NPUSIM_RAW(vmins, Mins)
#undef NPUSIM_RAW

#define NPUSIM_RAW(name, Call)                                                                          \
    template <class T> NPUSIM_INLINE void name(T* dst, T* src, uint8_t repeats, NPUSIM_UNARY_STRIDES) { \
        AscendC::Call<T, false>(NPUSIM_UB(dst), NPUSIM_UB(src), NPUSIM_UNARY_REPEATS);                  \
    }
NPUSIM_RAW(vabs, Abs) NPUSIM_RAW(vexp, Exp) NPUSIM_RAW(vln, Ln) NPUSIM_RAW(vsqrt, Sqrt) NPUSIM_RAW(vrsqrt, Rsqrt)
NPUSIM_RAW(vrec, Reciprocal) NPUSIM_RAW(vrelu, Relu) NPUSIM_RAW(vnot, Not)
#undef NPUSIM_RAW

// A conversion's name has the two types, and a last letter for the rounding.
#define NPUSIM_RAW(name, From, To, mode)                                                                          \
    template <class...> NPUSIM_INLINE void vconv_##name(To* dst, From* src, uint8_t repeats, NPUSIM_UNARY_STRIDES) { \
        AscendC::Cast<To, From, false>(NPUSIM_UB(dst), NPUSIM_UB(src), AscendC::RoundMode::CAST_##mode,           \
                                       NPUSIM_UNARY_REPEATS);                                                     \
    }
#define NPUSIM_ROUNDED(name, From, To)                                                                       \
    NPUSIM_RAW(name##r, From, To, RINT) NPUSIM_RAW(name##f, From, To, FLOOR) NPUSIM_RAW(name##c, From, To, CEIL) \
    NPUSIM_RAW(name##a, From, To, ROUND) NPUSIM_RAW(name##z, From, To, TRUNC)
NPUSIM_RAW(f162f32, half, float, NONE) NPUSIM_RAW(bf162f32, bfloat16_t, float, NONE)
NPUSIM_RAW(s162f32, int16_t, float, NONE) NPUSIM_RAW(s82f16, int8_t, half, NONE) NPUSIM_RAW(u82f16, uint8_t, half, NONE)
NPUSIM_RAW(f322f16, float, half, NONE) NPUSIM_RAW(f322f16o, float, half, ODD) NPUSIM_ROUNDED(f322f16, float, half)
NPUSIM_RAW(s322f32, int32_t, float, NONE) NPUSIM_ROUNDED(s322f32, int32_t, float)
NPUSIM_RAW(s162f16, int16_t, half, NONE) NPUSIM_ROUNDED(s162f16, int16_t, half)
NPUSIM_RAW(f162s8, half, int8_t, NONE) NPUSIM_ROUNDED(f162s8, half, int8_t)
NPUSIM_RAW(f162u8, half, uint8_t, NONE) NPUSIM_ROUNDED(f162u8, half, uint8_t)
NPUSIM_ROUNDED(f322bf16, float, bfloat16_t) NPUSIM_ROUNDED(f322f32, float, float) NPUSIM_ROUNDED(f322s32, float, int32_t)
NPUSIM_ROUNDED(f162s32, half, int32_t) NPUSIM_ROUNDED(f162s16, half, int16_t)
#undef NPUSIM_ROUNDED
#undef NPUSIM_RAW

// It has the strides of a source, but no source.
template <class T>
NPUSIM_INLINE void vector_dup(T* dst, npusim::Scalar<T> value, uint8_t repeats, NPUSIM_UNARY_STRIDES) {
    AscendC::Duplicate<T, false>(NPUSIM_UB(dst), value, uint64_t(0), repeats, dstBlock, dstRepeat);
}
template <class T> NPUSIM_INLINE void vbrcb(T* dst, T* src, uint16_t dstBlock, uint16_t dstRepeat, uint8_t repeats) {
    AscendC::Brcb(NPUSIM_UB(dst), NPUSIM_UB(src), repeats, {dstBlock, dstRepeat});
}

#define NPUSIM_REDUCTION T* dst, T* src, uint8_t repeats, uint16_t dstRepeat, uint16_t srcBlock, uint16_t srcRepeat
#define NPUSIM_RAW(name, Call)                                                                                     \
    template <class T> NPUSIM_INLINE void name(NPUSIM_REDUCTION) {                                                 \
        AscendC::Call<T, false>(NPUSIM_UB(dst), NPUSIM_UB(src), repeats, uint64_t(0), dstRepeat, srcBlock, srcRepeat); \
    }
NPUSIM_RAW(vcgadd, BlockReduceSum) NPUSIM_RAW(vcgmax, BlockReduceMax) NPUSIM_RAW(vcgmin, BlockReduceMin)
NPUSIM_RAW(vcpadd, PairReduceSum)
#undef NPUSIM_RAW

#define NPUSIM_WHOLE_REDUCTION NPUSIM_UB(dst), NPUSIM_UB(src), uint64_t(0), repeats, dstRepeat, srcBlock, srcRepeat
template <class T> NPUSIM_INLINE void vcadd(NPUSIM_REDUCTION, bool accumulates = false) {
    if (accumulates) NPUSIM_UNSUPPORTED("vcadd into the accumulator");
    AscendC::WholeReduceSum<T, false>(NPUSIM_WHOLE_REDUCTION);
}
template <class T> NPUSIM_INLINE void vcmax(NPUSIM_REDUCTION, Order_t order = VALUE_INDEX) {
    AscendC::WholeReduceMax<T, false>(NPUSIM_WHOLE_REDUCTION, AscendC::ReduceOrder(order));
}
template <class T> NPUSIM_INLINE void vcmin(NPUSIM_REDUCTION, Order_t order = VALUE_INDEX) {
    AscendC::WholeReduceMin<T, false>(NPUSIM_WHOLE_REDUCTION, AscendC::ReduceOrder(order));
}

// Copies. `sid` is reserved.

#define NPUSIM_BURSTS void* dst, const void* src, uint8_t sid, uint16_t bursts, uint16_t blocks, uint16_t srcGap, uint16_t dstGap
#define NPUSIM_COPY(dst, src) AscendC::DataCopy(dst, src, AscendC::DataCopyParams(bursts, blocks, srcGap, dstGap))
template <class...> NPUSIM_INLINE void copy_gm_to_ubuf(NPUSIM_BURSTS) {
    NPUSIM_COPY(npusim::local_blocks(dst), npusim::global_blocks(src));
}
template <class...> NPUSIM_INLINE void copy_ubuf_to_gm(NPUSIM_BURSTS) {
    NPUSIM_COPY(npusim::global_blocks(dst), npusim::local_blocks(src));
}
template <class...> NPUSIM_INLINE void copy_ubuf_to_ubuf(NPUSIM_BURSTS) {
    NPUSIM_COPY(npusim::local_blocks(dst), npusim::local_blocks(src));
}
template <class...> NPUSIM_INLINE void copy_gm_to_cbuf(NPUSIM_BURSTS, pad_t padding) {
    if (padding != PAD_NONE) NPUSIM_UNSUPPORTED("copy_gm_to_cbuf with padding");
    NPUSIM_COPY(npusim::local_blocks(dst, npusim::TPosition::A1), npusim::global_blocks(src));
}

#define NPUSIM_PADDED_BURSTS                                                                                 \
    void* dst, const void* src, uint8_t sid, uint16_t bursts, uint32_t bytes, uint8_t left, uint8_t right, \
        uint32_t srcGap, uint32_t dstGap
#define NPUSIM_RAW(bits)                                                                                         \
    template <class T = uint##bits##_t> NPUSIM_INLINE void copy_gm_to_ubuf_align_b##bits(NPUSIM_PADDED_BURSTS) { \
        if (left || right) NPUSIM_UNSUPPORTED("copy_gm_to_ubuf_align with padding");                             \
        AscendC::DataCopyPad(NPUSIM_UB((T*)dst), npusim::global_at((T*)src),                                     \
                             AscendC::DataCopyExtParams(bursts, bytes, srcGap, dstGap, 0),                       \
                             AscendC::DataCopyPadExtParams<T>());                                                \
    }                                                                                                            \
    template <class T = uint##bits##_t> NPUSIM_INLINE void copy_ubuf_to_gm_align_b##bits(NPUSIM_PADDED_BURSTS) { \
        if (left || right) NPUSIM_UNSUPPORTED("copy_ubuf_to_gm_align with padding");                             \
        AscendC::DataCopyPad(npusim::global_at((T*)dst), NPUSIM_UB((T*)src),                                     \
                             AscendC::DataCopyExtParams(bursts, bytes, srcGap, dstGap, 0));                      \
    }
NPUSIM_RAW(8) NPUSIM_RAW(16) NPUSIM_RAW(32)
#undef NPUSIM_RAW

// The cube core.

#define NPUSIM_RAW(name)                                                                                           \
    template <class T>                                                                                             \
    NPUSIM_INLINE void name(T* dst, T* src, uint8_t sid, uint16_t matrices, uint16_t rows, uint16_t columns,       \
                            uint16_t srcMatrix, uint16_t srcRow, uint16_t dstStrip, uint16_t dstRow,               \
                            uint16_t dstMatrix) {                                                                  \
        AscendC::Nd2NzParams params(matrices, rows, columns, srcMatrix, srcRow, dstStrip, dstRow, dstMatrix);      \
        AscendC::DataCopy(npusim::local_at(dst, npusim::TPosition::A1), npusim::global_at(src), params);           \
    }
NPUSIM_RAW(copy_gm_to_cbuf_multi_nd2nz_b8) NPUSIM_RAW(copy_gm_to_cbuf_multi_nd2nz_b16)
NPUSIM_RAW(copy_gm_to_cbuf_multi_nd2nz_b32s)
#undef NPUSIM_RAW

#define NPUSIM_RAW(name, position)                                                                                   \
    template <class T>                                                                                               \
    NPUSIM_INLINE void name(T* dst, T* src, uint16_t first, uint8_t repeats, uint16_t srcStride, uint16_t dstGap,    \
                            uint8_t sid, bool transposes, uint8_t addressMode) {                                     \
        AscendC::LoadData(npusim::local_at(dst, position), npusim::local_at(src, npusim::TPosition::A1),             \
                          AscendC::LoadData2DParams(first, repeats, srcStride, sid, dstGap, transposes, addressMode)); \
    }                                                                                                                \
    template <class T>                                                                                               \
    NPUSIM_INLINE void name##_transpose(T* dst, T* src, uint16_t first, uint8_t repeats, uint16_t srcStride,         \
                                        uint16_t dstGap, uint8_t addressMode, uint16_t dstFractalGap) {              \
        AscendC::LoadDataWithTranspose(npusim::local_at(dst, position), npusim::local_at(src, npusim::TPosition::A1), \
                                       {first, repeats, srcStride, dstGap, dstFractalGap, addressMode});             \
    }
NPUSIM_RAW(load_cbuf_to_ca, npusim::TPosition::A2) NPUSIM_RAW(load_cbuf_to_cb, npusim::TPosition::B2)
#undef NPUSIM_RAW

template <class C, class A, class B>
NPUSIM_INLINE void mad(C* c, A* a, B* b, uint16_t m, uint16_t k, uint16_t n, uint8_t unitFlag, bool kDirectionAlign,
                       bool addsBias, bool startsFromZero) {
    using npusim::local_at, npusim::TPosition;
    if (addsBias) NPUSIM_UNSUPPORTED("mad with a bias");
    AscendC::MmadParams params(m, n, k, unitFlag, false, startsFromZero);
    params.kDirectionAlign = kDirectionAlign;
    AscendC::Mmad(local_at(c, TPosition::CO1), local_at(a, TPosition::A2), local_at(b, TPosition::B2), params);
}

template <class T, class U>
NPUSIM_INLINE void copy_matrix_cc_to_gm(T* dst, U* src, uint8_t sid, uint16_t n, uint16_t m, uint32_t dstStride,
                                        uint16_t srcStride, uint8_t unitFlag, QuantMode_t quantMode, uint8_t relu,
                                        bool splitsChannels, bool toRows) {
    AscendC::DataCopyCO12DstParams params(n, m, dstStride, srcStride, quantMode, relu, splitsChannels, toRows);
    params.unitFlag = unitFlag;
    AscendC::DataCopy(npusim::global_at(dst), npusim::local_at(src, npusim::TPosition::CO1), params);
}

NPUSIM_INLINE void set_nd_para(uint64_t fields) { AscendC::SetFixpipeNz2ndFlag(fields, fields >> 16, fields >> 32); }
NPUSIM_INLINE void set_padding(uint64_t bits) {
    if (bits) NPUSIM_UNSUPPORTED("set_padding with bits other than 0");
    AscendC::SetLoadDataPaddingValue(0);
}
