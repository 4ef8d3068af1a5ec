// The keywords, types and macros that Huawei's compiler adds to C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#define __aicore__
#define __host__
#define __host_aicore__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __kfc_workspace__
#define __BLOCK_LOCAL__
#define __forceinline__ inline
#define __noinline__
#define __sync_alias__
#define __check_sync_alias__
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __inout_pipe__(...)
#define __schedmode__(...)
#define ENABLE_DETERMINISTIC()  // blocks always run in one order
#define GM_ADDR uint8_t*
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

// A coupled core is neither an AIC nor an AIV.
#define g_coreType (__CCE_AICORE__ != 220 ? ::AscendC::MIX : NPUSIM_CUBE ? ::AscendC::AIC : ::AscendC::AIV)
#define ASCEND_IS_AIC constexpr(g_coreType == ::AscendC::AIC)
#define ASCEND_IS_AIV constexpr(g_coreType == ::AscendC::AIV)
#define ASCEND_IS_NOT_AIC constexpr(g_coreType != ::AscendC::AIC)
#define ASCEND_IS_NOT_AIV constexpr(g_coreType != ::AscendC::AIV)

#define KERNEL_TASK_TYPE_DEFAULT(type) NPUSIM_CALL(void, "kernel_type", NPUSIM_MAKE("KernelType", type))
// The 310P's types, beside KERNEL_TYPE_MIX_VECTOR_CORE.
#define KERNEL_TYPE_AICORE KERNEL_TYPE_MIX_AIC_1_1
#define KERNEL_TYPE_MIX_AIC KERNEL_TYPE_AICORE  // not in the manual, but CANN builds kernels that name it

#define REGISTER_TILING_DEFAULT(Struct) using NpusimTilingStruct = Struct
// These tell CANN how much room the tiling data needs. Here it has room for any struct.
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define REGISTER_NONE_TILING

#define NPUSIM_NONE NPUSIM_MAKE("None")
#define NPUSIM_UNSUPPORTED(what) NPUSIM_CALL(void, "unsupported", what)

using half = _Float16;
using bfloat16_t = __bf16;
#define __bfloat16_t_defined  // a 310P's compiler has no such type, so some sources define one unless this is set
using float16_t = half;
using float32_t = float;

// One value. A tensor of this type holds two in each byte.
struct int4b_t {
    NPUSIM_INLINE constexpr int4b_t(int value = 0) : storage(value & 15) {}
    NPUSIM_INLINE constexpr operator int8_t() const { return (storage ^ 8) - 8; }
    uint8_t storage;
};

enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum pad_t { PAD_NONE, PAD_MODE1, PAD_MODE2, PAD_MODE3, PAD_MODE4, PAD_MODE5, PAD_MODE6, PAD_MODE7, PAD_MODE8 };

namespace AscendC {
using ::int4b_t;
using fp8_e8m0_t = uint8_t;  // only later chips compute with it
}

namespace npusim {

template <class T> NPUSIM_INLINE constexpr const char* dtype_name() {
    constexpr const char* integers[2][4] = {{"uint8", "uint16", "uint32", "uint64"},
                                            {"int8", "int16", "int32", "int64"}};
    if constexpr (__is_integral(T)) return integers[__is_signed(T)][__builtin_ctz(sizeof(T))];
    if constexpr (__is_same(T, int4b_t)) return "int4";
    if constexpr (__is_same(T, half)) return "float16";
    if constexpr (__is_same(T, bfloat16_t)) return "bfloat16";
    if constexpr (__is_same(T, float)) return "float32";
    return __is_same(T, double) ? "float64" : "";
}
template <class T> inline constexpr const char* dtype = dtype_name<std::remove_cv_t<T>>();

// What one element goes over the bridge as. A parameter of this type takes no part in deducing T.
template <class T> using Scalar = std::conditional_t<__is_same(T, int4b_t), int8_t, T>;

// A number of lanes, or an array of one or two words of bits.
struct Mask {
    NPUSIM_INLINE Mask(uint64_t lanes) : is_bits(false), low(lanes) {}
    template <size_t words>
    NPUSIM_INLINE Mask(const uint64_t (&bits)[words]) : low(bits[0]), high(words > 1 ? bits[words > 1] : 0) {}
    template <class Word> NPUSIM_INLINE Mask(Word* const& bits) : low(bits[0]), high(bits[1]) {}
    bool is_bits = true;
    uint64_t low, high = 0;
};
#define NPUSIM_MASK(mask) NPUSIM_MAKE("Mask", (mask).is_bits, (mask).low, (mask).high)

}  // namespace npusim
