// The types of HCCL, by which a kernel reaches other cards. Its calls compile, and are not simulated.
#pragma once

namespace AscendC {

using HcclHandle = int8_t;
constexpr uint32_t HCCL_GROUP_ID_0 = 0, HCCL_MAX_RANK_NUM = 32;

enum HcclServerType { HCCL_SERVER_TYPE_AICPU, HCCL_SERVER_TYPE_CCU = 5 };
enum HcclReduceOp { HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN, HCCL_REDUCE_RESERVED };
enum HcclDataType {
    HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_INT16, HCCL_DATA_TYPE_INT32, HCCL_DATA_TYPE_FP16, HCCL_DATA_TYPE_FP32,
    HCCL_DATA_TYPE_INT64, HCCL_DATA_TYPE_UINT64, HCCL_DATA_TYPE_UINT8, HCCL_DATA_TYPE_UINT16, HCCL_DATA_TYPE_UINT32,
    HCCL_DATA_TYPE_FP64, HCCL_DATA_TYPE_BFP16, HCCL_DATA_TYPE_INT128, HCCL_DATA_TYPE_RESERVED = 255
};
enum class ScopeType : uint8_t { ALL, QUEUE, BLOCK };
enum class CoreType : uint8_t { DEFAULT, ON_AIV, ON_AIC };

struct HcclServerConfig { CoreType type; int64_t blockId; };
constexpr HcclServerConfig DEFAULT_CFG{};

// What GetHcclContext points to.
struct MemDetails { uint64_t size, addr; uint32_t key; };
struct IbVerbsData { MemDetails remoteInput, remoteOutput, localInput, localOutput; uint8_t res[24]; };
struct HcclCombineOpParam {
    uint64_t workSpace, workSpaceSize;
    uint32_t rankId, rankNum;
    uint64_t winSize, windowsIn[HCCL_MAX_RANK_NUM], windowsOut[HCCL_MAX_RANK_NUM];
    uint8_t res[8328], multiFlag;
    IbVerbsData* data;
};

#define NPUSIM_HCCL(Result, name) \
    template <auto...> NPUSIM_INLINE Result name(NPUSIM_ANY_ARGUMENTS) NPUSIM_NOT_SIMULATED("Hccl::" #name)

template <HcclServerType = HCCL_SERVER_TYPE_AICPU, const auto& = DEFAULT_CFG> struct Hccl {
    NPUSIM_HCCL(npusim::AnyResult, Init)
    NPUSIM_HCCL(npusim::AnyResult, InitV2)
    NPUSIM_HCCL(npusim::AnyResult, Commit)
    NPUSIM_HCCL(npusim::AnyResult, InterHcclGroupSync)
    NPUSIM_HCCL(npusim::AnyResult, QueueBarrier)
    NPUSIM_HCCL(npusim::AnyResult, Finalize)
    NPUSIM_HCCL(HcclHandle, AllReduce)
    NPUSIM_HCCL(HcclHandle, AllGather)
    NPUSIM_HCCL(HcclHandle, ReduceScatter)
    NPUSIM_HCCL(HcclHandle, AlltoAll)
    NPUSIM_HCCL(HcclHandle, AlltoAllV)
    NPUSIM_HCCL(HcclHandle, AlltoAllvWrite)
    NPUSIM_HCCL(HcclHandle, BatchWrite)
    NPUSIM_HCCL(int32_t, SetCcTiling)
    NPUSIM_HCCL(int32_t, SetCcTilingV2)
    NPUSIM_HCCL(int32_t, Wait)
    NPUSIM_HCCL(int32_t, Query)
    NPUSIM_HCCL(int32_t, Iterate)
    NPUSIM_HCCL(uint8_t*, GetWindowsInAddr)
    NPUSIM_HCCL(uint8_t*, GetWindowsOutAddr)
    NPUSIM_HCCL(uint32_t, GetRankId)
    NPUSIM_HCCL(uint32_t, GetRankDim)
    NPUSIM_HCCL(uint16_t, GetQueueNum)
};

#undef NPUSIM_HCCL

}  // namespace AscendC
