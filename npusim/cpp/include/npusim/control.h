// What a core can ask about its place in the launch, the barriers between cores, and the data cache.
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
NPUSIM_INLINE int64_t GetSystemCycle() { return NPUSIM_CALL(int64_t, "get_system_cycle"); }
NPUSIM_INLINE int64_t GetICachePreloadStatus() { return NPUSIM_CALL(int64_t, "get_icache_preload_status"); }
NPUSIM_INLINE constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

NPUSIM_INLINE void SetSysWorkspace(uint8_t* workspace) { SetSysWorkSpacePtr(workspace); }
NPUSIM_INLINE void SetSysWorkspaceForce(uint8_t* workspace) { SetSysWorkSpacePtr(workspace); }
NPUSIM_INLINE uint8_t* GetUserWorkspace(uint8_t* workspace) {
    return workspace + NPUSIM_CALL(long, "system_workspace_bytes");
}

#define NPUSIM_WORKSPACES const GlobalTensor<int32_t>&gm, const LocalTensor<int32_t>&ub
template <bool isAIVOnly = true> NPUSIM_INLINE void SyncAll() { NPUSIM_CALL(void, "asc.sync_all", isAIVOnly); }
template <bool isAIVOnly = true> NPUSIM_INLINE void SyncAll(NPUSIM_WORKSPACES, int32_t usedCores = 0) {
    NPUSIM_CALL(void, "asc.sync_all", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub), usedCores, isAIVOnly);
}

template <bool isAIVOnly = true> NPUSIM_INLINE void IBSet(NPUSIM_WORKSPACES, int32_t block, int32_t event) {
    NPUSIM_CALL(void, "asc.ib_set", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub), block, event, isAIVOnly);
}
template <bool isAIVOnly = true> NPUSIM_INLINE void IBWait(NPUSIM_WORKSPACES, int32_t block, int32_t event) {
    NPUSIM_CALL(void, "asc.ib_wait", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub), block, event, isAIVOnly);
}
NPUSIM_INLINE void InitDetermineComputeWorkspace(NPUSIM_WORKSPACES) {
    NPUSIM_CALL(void, "asc.init_determine_compute_workspace", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub));
}
NPUSIM_INLINE void WaitPreBlock(NPUSIM_WORKSPACES) {
    NPUSIM_CALL(void, "asc.wait_pre_block", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub));
}
NPUSIM_INLINE void NotifyNextBlock(NPUSIM_WORKSPACES) {
    NPUSIM_CALL(void, "asc.notify_next_block", NPUSIM_GLOBAL(gm), NPUSIM_LOCAL(ub));
}

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };

#define NPUSIM_BARRIER NPUSIM_MAKE("asc.GroupBarrier", workspace, arriving, waiting)
template <PipeMode mode> struct GroupBarrier {
    static_assert(mode == PipeMode::MTE3_MODE, "a GroupBarrier takes only MTE3_MODE");
    NPUSIM_INLINE GroupBarrier(uint8_t* workspace, uint32_t arriving, uint32_t waiting)
        : workspace(workspace), arriving(arriving), waiting(waiting) {}
    NPUSIM_INLINE void Arrive(int32_t index) { NPUSIM_CALL(void, "asc.GroupBarrier.arrive", NPUSIM_BARRIER, index); }
    NPUSIM_INLINE void Wait(int32_t index) { NPUSIM_CALL(void, "asc.GroupBarrier.wait", NPUSIM_BARRIER, index); }
    NPUSIM_INLINE uint64_t GetWorkspaceLen() {
        return NPUSIM_CALL(uint64_t, "asc.GroupBarrier.get_workspace_len", NPUSIM_BARRIER);
    }

    uint8_t* workspace;
    int32_t arriving, waiting;
};

template <pipe_t src, pipe_t dst> struct TQueSync {
    NPUSIM_INLINE void SetFlag(TEventID id) { NPUSIM_CALL(void, "set_flag", NPUSIM_MAKE("pipes", src, dst), id); }
    NPUSIM_INLINE void WaitFlag(TEventID id) { NPUSIM_CALL(void, "wait_flag", NPUSIM_MAKE("pipes", src, dst), id); }
};

template <typename T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
NPUSIM_INLINE void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor) {
    NPUSIM_CALL(void, "asc.data_cache_clean_and_invalid", NPUSIM_MAKE("CacheLine", lines), NPUSIM_GLOBAL(tensor));
}

template <typename T> NPUSIM_INLINE T ReadGmByPassDCache(T* address) {
    GlobalTensor<T> element = npusim::global_at(address);
    return NPUSIM_CALL(T, "read_gm_by_pass_dcache", NPUSIM_GLOBAL(element));
}
template <typename T> NPUSIM_INLINE void WriteGmByPassDCache(T* address, npusim::Scalar<T> value) {
    GlobalTensor<T> element = npusim::global_at(address);
    NPUSIM_CALL(void, "write_gm_by_pass_dcache", NPUSIM_GLOBAL(element), value);
}

}  // namespace AscendC
