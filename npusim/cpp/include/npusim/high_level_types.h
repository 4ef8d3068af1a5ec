// The types of the high-level API that kernels and host code both name.
#pragma once

namespace AscendC {

enum class ReducePattern : uint32_t {
    AR, RA, R, ARA, ARAR, ARARA, ARARAR, ARARARA, ARARARAR, ARARARARA, RAR, RARA, RARAR, RARARA, RARARAR, RARARARA,
};
enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };
enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
    SortType type = SortType::RADIX_SORT;
    bool isDescend = false;
};
enum class DataFormat : uint8_t;
struct TransDataConfig { DataFormat srcFormat, dstFormat; };

}  // namespace AscendC
