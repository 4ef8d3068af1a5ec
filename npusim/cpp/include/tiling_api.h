// CANN's build finds this header under both names.
#pragma once

#include "tiling/tiling_api.h"
