// The compiler's own functions and variables, which lie under the API and which some kernels call directly.
#pragma once

enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum Order_t { VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX };
enum unit_flag_t { UFMode0, UFMode2 = 2, UFMode3 };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };

// Unlike GetBlockIdx, this gives a cube core and its vector cores one number.
NPUSIM_INLINE int64_t get_block_idx() { return NPUSIM_QUERY(int64_t, "ai_core_block_idx"); }
NPUSIM_INLINE int64_t get_block_num() { return AscendC::GetBlockNum(); }
NPUSIM_INLINE int64_t get_subblockid() { return AscendC::GetSubBlockIdx(); }
NPUSIM_INLINE int64_t get_subblockdim() { return AscendC::GetSubBlockNum(); }
NPUSIM_INLINE int64_t get_rsvd_cnt() { return AscendC::GetGatherMaskRemainCount(); }
NPUSIM_INLINE int64_t get_acc_val() { return AscendC::GetAccVal(); }
NPUSIM_INLINE uint64_t get_imm(uint64_t value) { return value; }

NPUSIM_INLINE int64_t clz(uint64_t bits) { return AscendC::CountLeadingZero(bits); }
NPUSIM_INLINE int64_t sflbits(int64_t bits) { return AscendC::CountBitsCntSameAsSignBit(bits); }
NPUSIM_INLINE int64_t sff0(uint64_t bits) { return AscendC::GetSFFValue<0>(bits); }
NPUSIM_INLINE int64_t sff1(uint64_t bits) { return AscendC::GetSFFValue<1>(bits); }
NPUSIM_INLINE int64_t bcnt0(uint64_t bits) { return AscendC::GetBitCount<0>(bits); }
NPUSIM_INLINE int64_t bcnt1(uint64_t bits) { return AscendC::GetBitCount<1>(bits); }

namespace npusim {
template <int64_t (*read)()> struct Register {
    NPUSIM_INLINE operator int64_t() const { return read(); }
};
}  // namespace npusim

// Objects and not macros, since many kernels have variables of these names.
inline constexpr npusim::Register<get_block_idx> block_idx;
inline constexpr npusim::Register<get_block_num> block_num;

NPUSIM_INLINE void pipe_barrier(pipe_t pipe) { NPUSIM_CALL(void, "pipe_barrier", pipe); }
NPUSIM_INLINE void set_flag(pipe_t src, pipe_t dst, int32_t id) {
    NPUSIM_CALL(void, "set_flag", NPUSIM_MAKE("pipes", src, dst), id);
}
NPUSIM_INLINE void wait_flag(pipe_t src, pipe_t dst, int32_t id) {
    NPUSIM_CALL(void, "wait_flag", NPUSIM_MAKE("pipes", src, dst), id);
}
NPUSIM_INLINE void ffts_cross_core_sync(pipe_t pipe, uint64_t message) {
    NPUSIM_CALL(void, "cross_core_set_flag", message >> 8 & 15, message >> 4 & 3, pipe);
}
NPUSIM_INLINE void wait_flag_dev(int64_t id) { AscendC::CrossCoreWaitFlag(id); }
// The simulated cores find each other without this address.
NPUSIM_INLINE void set_ffts_base_addr(uint64_t) {}

NPUSIM_INLINE void dcci(const volatile void* address, uint64_t lines, uint64_t = CACHELINE_OUT) {
    auto line = npusim::global_at((uint8_t*)address);
    if (lines == SINGLE_CACHE_LINE)
        NPUSIM_CALL(void, "data_cache_clean_and_invalid", NPUSIM_GLOBAL(line));
    else
        NPUSIM_CALL(void, "data_cache_clean_and_invalid");
}
NPUSIM_INLINE void dsb(mem_dsb_t memory) { NPUSIM_CALL(void, "data_sync_barrier", memory); }
NPUSIM_INLINE void icache_preload(int64_t length) { AscendC::ICachePreLoad(length); }
#define PRELOAD(length) icache_preload(length)

NPUSIM_INLINE void set_mask_count() { AscendC::SetMaskCount(); }
NPUSIM_INLINE void set_mask_norm() { AscendC::SetMaskNorm(); }
NPUSIM_INLINE void set_vector_mask(uint64_t high, uint64_t low) {
    NPUSIM_CALL(void, "set_vector_mask.bits", high, low);
}

NPUSIM_INLINE void set_mov_pad_val(uint64_t bits) { NPUSIM_CALL(void, "set_pad_bits", int64_t(bits)); }

NPUSIM_INLINE void set_atomic_none() { AscendC::SetAtomicNone(); }
NPUSIM_INLINE void set_atomic_add() { NPUSIM_CALL(void, "set_atomic_add"); }
NPUSIM_INLINE void set_atomic_max() { NPUSIM_CALL(void, "set_atomic_max"); }
NPUSIM_INLINE void set_atomic_min() { NPUSIM_CALL(void, "set_atomic_min"); }
NPUSIM_INLINE void set_atomic_f32() { AscendC::SetAtomicType<float>(); }
NPUSIM_INLINE void set_atomic_f16() { AscendC::SetAtomicType<half>(); }
NPUSIM_INLINE void set_atomic_bf16() { AscendC::SetAtomicType<bfloat16_t>(); }
NPUSIM_INLINE void set_atomic_s32() { AscendC::SetAtomicType<int32_t>(); }
NPUSIM_INLINE void set_atomic_s16() { AscendC::SetAtomicType<int16_t>(); }
NPUSIM_INLINE void set_atomic_s8() { AscendC::SetAtomicType<int8_t>(); }
