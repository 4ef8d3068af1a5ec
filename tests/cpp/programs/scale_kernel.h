#pragma once

#include "kernel_operator.h"

struct SmallTiling { uint32_t length; float factor, offset; };
struct LargeTiling { int64_t unused[3]; SmallTiling small; };

extern "C" __global__ __aicore__ void by_small(GM_ADDR x, SmallTiling tiling, GM_ADDR y);
extern "C" __global__ __aicore__ void by_memory(GM_ADDR x, GM_ADDR y, GM_ADDR address);
void scale_do(uint32_t blocks, void* stream, uint8_t* x, uint8_t* y, LargeTiling tiling);
