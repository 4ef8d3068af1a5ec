#pragma once
#include "../inc/sizes.h"

template <class T> __aicore__ inline void Scale(__gm__ T* to, __gm__ T* from, int64_t count, int64_t factor) {
    for (int64_t i = 0; i < count; i++) to[i] = from[i] * T(factor);
}
