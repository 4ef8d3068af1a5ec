// Every launch is profiled in any case, so these calls succeed and do nothing.
#pragma once

#include "acl/acl_base.h"

typedef struct aclprofConfig aclprofConfig;
typedef struct aclprofAicoreEvents aclprofAicoreEvents;
enum aclprofAicoreMetrics {
    ACL_AICORE_ARITHMETIC_UTILIZATION, ACL_AICORE_PIPE_UTILIZATION, ACL_AICORE_MEMORY_BANDWIDTH,
    ACL_AICORE_L0B_AND_WIDTH,
    ACL_AICORE_RESOURCE_CONFLICT_RATIO, ACL_AICORE_MEMORY_UB, ACL_AICORE_L2_CACHE, ACL_AICORE_NONE = 0xFF,
};
constexpr uint64_t ACL_PROF_ACL_API = 1, ACL_PROF_TASK_TIME = 2, ACL_PROF_AICORE_METRICS = 4, ACL_PROF_AICPU = 8,
    ACL_PROF_L2CACHE = 0x10, ACL_PROF_HCCL_TRACE = 0x20, ACL_PROF_MSPROFTX = 0x80, ACL_PROF_RUNTIME_API = 0x100;

inline aclprofConfig* aclprofCreateConfig(uint32_t*, uint32_t, aclprofAicoreMetrics,
    const aclprofAicoreEvents*, uint64_t) {
    static char config;
    return (aclprofConfig*)&config;
}
inline aclError aclprofDestroyConfig(const aclprofConfig*) { return ACL_SUCCESS; }
inline aclError aclprofInit(const char*, size_t) { return ACL_SUCCESS; }
inline aclError aclprofFinalize() { return ACL_SUCCESS; }
inline aclError aclprofStart(const aclprofConfig*) { return ACL_SUCCESS; }
inline aclError aclprofStop(const aclprofConfig*) { return ACL_SUCCESS; }
inline uint64_t aclprofStr2Id(const char*) { return 0; }
inline aclError aclprofRangePushEx(const void*) { return ACL_SUCCESS; }
inline aclError aclprofRangePop() { return ACL_SUCCESS; }
