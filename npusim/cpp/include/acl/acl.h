// ACL, the host's interface to a card.
#pragma once

#include "acl/acl_mdl.h"
#include "acl/acl_op.h"
#include "acl/acl_rt.h"

// The configuration file, which sets up dumps and profiling on a real card, is not read.
inline aclError aclInit(const char*) { return NPUSIM_FORWARD(); }
inline aclError aclFinalize() { return NPUSIM_FORWARD(); }

inline const char* aclGetRecentErrMsg() {
    static thread_local char message[1024];
    NPUSIM_FORWARD(result_bytes(message, sizeof(message) - 1));
    return message[0] ? message : nullptr;
}
