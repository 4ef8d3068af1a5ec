// The older ways to ask about the chip. They take their answers from PlatformAscendC and operators/platform.py.
#pragma once

namespace fe {

constexpr uint32_t SUCCESS = 0;
enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, RESERVED };

class PlatFormInfos {
public:
    uint32_t GetCoreNum() const { return chip_.GetCoreNum(); }
    uint32_t GetCoreNumByType(const std::string& type) const {
        return type == "VectorCore" ? chip_.GetCoreNumAiv() : chip_.GetCoreNumAic();
    }
    void GetLocalMemSize(const LocalMemType& memory, uint64_t& size) const {
        chip_.GetCoreMemSize((platform_ascendc::CoreMemType)memory, size);
    }
    bool GetPlatformRes(const std::string& section, const std::string& key, std::string& value) const {
        char found[256] = "";
        NPUSIM_FORWARD(text(section.c_str()), text(key.c_str()), result_bytes(found, sizeof(found)));
        if (*found) value = found;
        return *found;
    }
    bool GetPlatformResWithLock(const std::string& section, const std::string& key, std::string& value) const {
        return GetPlatformRes(section, key, value);
    }

private:
    platform_ascendc::PlatformAscendC chip_;
};

struct PlatformInfo {
    struct { std::string short_soc_version; } str_info;
    struct { uint32_t ai_core_cnt, vector_core_cnt; uint64_t l2_size; } soc_info;
    struct { uint64_t l0_a_size, l0_b_size, l0_c_size, l1_size, ub_size; } ai_core_spec;
    std::map<std::string, std::vector<std::string>> ai_core_intrinsic_dtype_map;
};

struct OptionalInfo {
    std::string soc_version;
};

struct PlatformInfoManager {
    static PlatformInfoManager& Instance();
    uint32_t GetPlatformInfoWithOutSocVersion(PlatformInfo& info, OptionalInfo& optional);
};

}  // namespace fe

namespace npusim {
inline fe::PlatFormInfos platform;
}
