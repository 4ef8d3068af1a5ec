// What a core can ask about its place in the launch, and the barriers between cores.
#pragma once

NPUSIM_INLINE uint8_t* GetSysWorkSpacePtr() { return (uint8_t*)NPUSIM_CALL(void*, "get_sys_workspace"); }
NPUSIM_INLINE void SetSysWorkSpacePtr(uint8_t* workspace) { NPUSIM_CALL(void, "set_sys_workspace", workspace); }

namespace AscendC {

using ::GetSysWorkSpacePtr, ::GetTPipePtr;

NPUSIM_INLINE int64_t GetBlockIdx() { return NPUSIM_QUERY(int64_t, "asc.get_block_idx"); }
NPUSIM_INLINE int64_t GetBlockNum() { return NPUSIM_QUERY(int64_t, "asc.get_block_num"); }
NPUSIM_INLINE int64_t GetSubBlockIdx() { return NPUSIM_QUERY(int64_t, "asc.get_sub_block_idx"); }
NPUSIM_INLINE int64_t GetSubBlockNum() { return NPUSIM_QUERY(int64_t, "asc.get_sub_block_num"); }
NPUSIM_INLINE int64_t GetTaskRatio() { return NPUSIM_QUERY(int64_t, "asc.get_task_ratio"); }
NPUSIM_INLINE int64_t GetTaskRation() { return GetTaskRatio(); }
NPUSIM_INLINE constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

NPUSIM_INLINE void SetSysWorkspace(uint8_t* workspace) { SetSysWorkSpacePtr(workspace); }
NPUSIM_INLINE void SetSysWorkspaceForce(uint8_t* workspace) { SetSysWorkSpacePtr(workspace); }
NPUSIM_INLINE uint8_t* GetUserWorkspace(uint8_t* workspace) {
    return workspace + NPUSIM_CALL(long, "system_workspace_bytes");
}

template <bool isAIVOnly = true> NPUSIM_INLINE void SyncAll() { NPUSIM_CALL(void, "asc.sync_all", isAIVOnly); }
template <bool isAIVOnly = true>
NPUSIM_INLINE void SyncAll(const GlobalTensor<int32_t>& gm, const LocalTensor<int32_t>& ub, int32_t usedCores = 0) {
    NPUSIM_CALL(void, "asc.sync_all", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub), usedCores, isAIVOnly);
}

template <pipe_t src, pipe_t dst> struct TQueSync {
    NPUSIM_INLINE void SetFlag(TEventID id) { NPUSIM_CALL(void, "set_flag", NPUSIM_MAKE("pipes", src, dst), id); }
    NPUSIM_INLINE void WaitFlag(TEventID id) { NPUSIM_CALL(void, "wait_flag", NPUSIM_MAKE("pipes", src, dst), id); }
};

template <typename T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
NPUSIM_INLINE void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor) {
    NPUSIM_CALL(void, "asc.data_cache_clean_and_invalid", NPUSIM_MAKE("CacheLine", lines), NPUSIM_GLOBAL(tensor));
}

}  // namespace AscendC
