// In CANN this makes `<<<>>>` work in a CPU build. Here it always does.
#pragma once

#include "acl/acl.h"
#include "tikicpulib.h"
