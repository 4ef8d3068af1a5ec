// The named sizes and codes that kernels use.
#pragma once

namespace AscendC {

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;

// Host code gets these two in another type, which shows where a template deduces it.
#ifdef NPUSIM_HOST_CONSTANTS
constexpr uint32_t ONE_BLK_SIZE = 32, BLOCK_CUBE = 16;
#else
constexpr uint16_t ONE_BLK_SIZE = 32;
constexpr int32_t BLOCK_CUBE = 16;
#endif
constexpr int32_t DEFAULT_C0_SIZE = 32, DEFAULT_BLOCK_SIZE = 256, ONE_REPEAT_BYTE_SIZE = 256, ONE_BYTE_BIT_SIZE = 8;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, MAX_REPEAT_TIMES = 255, HALF_FACTOR = 2;
constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr uint8_t DEFAULT_DATA_COPY_NBURST = 1, DEFAULT_DATA_COPY_STRIDE = 0;
constexpr uint8_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr uint8_t B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
constexpr uint32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64;
constexpr uint32_t HALF_REPEAT_SIZE = 128, FLOAT_REPEAT_SIZE = 64, BRCB_BROADCAST_NUMBER = 8;
constexpr uint32_t INT4_TWO = 2, INT4_BIT_NUM = 4;
constexpr uint32_t F32_INF = 0x7f800000, F32_NEG_INF = 0xff800000, F32_NAN = 0x7fc00000;

constexpr uint64_t FULL_MASK = ~0ul, MASK_PLACEHOLDER = 0, MASK_PLACEHOLDER_LIST[2] = {};
constexpr int32_t FULL_MASK_LEN = 128, HALF_MASK_LEN = 64;

constexpr int32_t CUBE_MAX_SIZE = 256, BYTE_PER_FRACTAL = 512, NCHW_CONV_ADDR_LIST_SIZE = 16;
constexpr int32_t K_MAX_DIM = 8;
constexpr uint32_t CACHE_LINE_SIZE = 64;
constexpr uint8_t PAD_SIZE = 4, MRG_SORT_ELEMENT_LEN = 4, VDEQ_TENSOR_SIZE = 16;
constexpr uint32_t TOTAL_L0A_SIZE = 64 * 1024, TOTAL_L0B_SIZE = 64 * 1024, TMP_UB_SIZE = 8 * 1024;
constexpr uint16_t SYNC_AIC_FLAG = 11, SYNC_AIV_FLAG = 12, SYNC_AIC_AIV_FLAG = 13, SYNC_AIV_ONLY_ALL = 14;

constexpr uint32_t TOTAL_UB_SIZE_220 = 192 * 1024, TOTAL_UB_SIZE_200 = 256 * 1024;
constexpr uint32_t TOTAL_L1_SIZE_220 = 512 * 1024 - 128, TOTAL_L1_SIZE_200 = 1024 * 1024;
constexpr uint32_t TOTAL_L0C_SIZE_220 = 128 * 1024, TOTAL_L0C_SIZE_200 = 256 * 1024;
constexpr uint32_t TMP_UB_OFFSET_220 = 184 * 1024, TMP_UB_OFFSET_200 = 248 * 1024;
constexpr int32_t TOTAL_VEC_LOCAL_SIZE_220 = TMP_UB_OFFSET_220, TOTAL_VEC_LOCAL_SIZE_200 = TMP_UB_OFFSET_200;
constexpr size_t RESERVED_WORKSPACE_220 = 16 << 20, RESERVED_WORKSPACE_200 = 2 << 20;

}  // namespace AscendC

// Each of these becomes another name, and not a number, so that a kernel can still declare a constant of its own.
#define NPUSIM_JOINED(a, b) a##b
#define NPUSIM_JOIN(a, b) NPUSIM_JOINED(a, b)
#define TOTAL_UB_SIZE NPUSIM_JOIN(TOTAL_UB_SIZE_, __CCE_AICORE__)
#define TOTAL_L1_SIZE NPUSIM_JOIN(TOTAL_L1_SIZE_, __CCE_AICORE__)
#define TOTAL_L0C_SIZE NPUSIM_JOIN(TOTAL_L0C_SIZE_, __CCE_AICORE__)
#define TMP_UB_OFFSET NPUSIM_JOIN(TMP_UB_OFFSET_, __CCE_AICORE__)
#define TOTAL_VEC_LOCAL_SIZE NPUSIM_JOIN(TOTAL_VEC_LOCAL_SIZE_, __CCE_AICORE__)
#define RESERVED_WORKSPACE NPUSIM_JOIN(RESERVED_WORKSPACE_, __CCE_AICORE__)
