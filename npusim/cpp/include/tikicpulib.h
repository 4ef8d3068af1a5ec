// The launches of a CPU debug build. They are simulated as any other, on memory that host and kernel share.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "kernel_operator.h"
#include "npusim/host.h"
#include "npusim/launch.h"
#include "securec.h"

enum class KernelMode { MIX_MODE, AIC_MODE, AIV_MODE, MIX_AIC_1_1 };

namespace AscendC {

inline void* GmAlloc(size_t size) { return (void*)NPUSIM_FORWARD(size, npusim_allocate(size)); }
inline void GmFree(void* address) {
    NPUSIM_FORWARD(address);
    free(address);
}
inline void SetKernelMode(KernelMode) {}  // a kernel runs on the cores that a card would give it

}  // namespace AscendC

#define ICPU_SET_TILING_KEY(key) ::npusim::host::request("ICPU_SET_TILING_KEY", (uint64_t)(key))
#define ICPU_RUN_KF(kernel, blocks, ...) (::npusim::configure(blocks), kernel(__VA_ARGS__))
