// The older way to the address that aclrtGetHardwareSyncAddr gives.
#pragma once

#include "acl/acl_rt.h"

typedef int32_t rtError_t;
constexpr rtError_t RT_ERROR_NONE = 0;

extern "C" inline rtError_t rtGetC2cCtrlAddr(uint64_t* addr, uint32_t* len) {
    *len = sizeof *addr;
    return aclrtGetHardwareSyncAddr((void**)addr);
}
