// What a tiling function asks about the chip. The answers come from the chip file (cpp/host/platform.py).
#pragma once

#include <stdio.h>

#include "npusim/host.h"

namespace fe {
class PlatFormInfos;
}

enum class NpuArch : uint32_t {
    DAV_1001 = 1001, DAV_2002 = 2002, DAV_2201 = 2201, DAV_3002 = 3002, DAV_3003 = 3003, DAV_3102 = 3102,
    DAV_3113 = 3113, DAV_3510 = 3510, DAV_5102 = 5102, DAV_RESV = 0xFFFF,
};

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, FB, BT, RESERVED };
enum class ReservedSize { RESERVED_SIZE_8K, RESERVED_SIZE_16K, RESERVED_SIZE_32K };
enum class SocVersion {
    ASCEND910, ASCEND910B, ASCEND310P, ASCEND310B, ASCEND950, ASCEND910_95 = ASCEND950, ASCEND910_55,
    ASCEND310 = 9, ASCEND910_93 = 12, KIRINX90 = 20, KIRIN9030, RESERVED_VERSION = 99999,
};

class PlatformAscendC {
public:
    explicit PlatformAscendC(fe::PlatFormInfos* = nullptr) {}

#define NPUSIM_ASK(...) NPUSIM_FORWARD(text(soc_) __VA_OPT__(,) __VA_ARGS__)
    uint32_t GetCoreNum() const { return NPUSIM_ASK(); }
    uint32_t GetCoreNumAic() const { return NPUSIM_ASK(); }
    uint32_t GetCoreNumAiv() const { return NPUSIM_ASK(); }
    uint32_t GetCoreNumVector() const { return NPUSIM_ASK(); }
    uint32_t GetLibApiWorkSpaceSize() const { return NPUSIM_ASK(); }
    SocVersion GetSocVersion() const { return (SocVersion)NPUSIM_ASK(); }
    NpuArch GetCurNpuArch() const { return (NpuArch)NPUSIM_ASK(); }
    void GetCoreMemSize(const CoreMemType& memType, uint64_t& size) const { size = NPUSIM_ASK(memType); }
    void GetCoreMemBw(const CoreMemType& memType, uint64_t& bwSize) const { bwSize = NPUSIM_ASK(memType); }
    uint32_t CalcTschNumBlocks(uint32_t sliceNum, uint32_t aicCoreNum, uint32_t aivCoreNum) const {
        return NPUSIM_ASK(sliceNum, aicCoreNum, aivCoreNum);
    }
    uint32_t CalcTschBlockDim(uint32_t sliceNum, uint32_t aicCoreNum, uint32_t aivCoreNum) const {
        return CalcTschNumBlocks(sliceNum, aicCoreNum, aivCoreNum);
    }
#undef NPUSIM_ASK
    NPUSIM_UNSIMULATED(void, ReserveLocalMemory)
    NPUSIM_UNSIMULATED(uint32_t, GetResCubeGroupWorkSpaceSize)
    NPUSIM_UNSIMULATED(uint32_t, GetResGroupBarrierWorkSpaceSize)
    NPUSIM_UNSIMULATED(uint32_t, GetVecRegLen)

    char soc_[64] = "";  // the chip's name, or empty for the one that is simulated
};

class PlatformAscendCManager {
public:
    // As in CANN, the first call chooses the chip.
    static PlatformAscendC* GetInstance(const char* socVersion = nullptr) {
        static PlatformAscendC platform;
        [[maybe_unused]] static int named = snprintf(platform.soc_, sizeof(platform.soc_), "%s", socVersion ?: "");
        return &platform;
    }
};

}  // namespace platform_ascendc
