// The checked copies of Huawei's C library, which its headers bring along.
#pragma once

#include <errno.h>
#include <string.h>

#define EOK 0
typedef int errno_t;

inline errno_t memcpy_s(void* dst, size_t destMax, const void* src, size_t count) {
    return count > destMax ? ERANGE : (memcpy(dst, src, count), EOK);
}
inline errno_t memset_s(void* dst, size_t destMax, int value, size_t count) {
    return count > destMax ? ERANGE : (memset(dst, value, count), EOK);
}
