// These programs need no C++ library, so that the tests do not wait for it. Each runs the scenario that argv[1] names.
#pragma once

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "acl/acl.h"

#define OK(call) assert((call) == ACL_SUCCESS)
#define SCENARIO(name) if (!strcmp(argv[1], name))

template <class T> T* on_device(size_t count, const T* values = nullptr) {
    void* address;
    OK(aclrtMalloc(&address, count * sizeof(T), ACL_MEM_MALLOC_HUGE_FIRST));
    if (values) OK(aclrtMemcpy(address, count * sizeof(T), values, count * sizeof(T), ACL_MEMCPY_HOST_TO_DEVICE));
    return (T*)address;
}

template <class T> void fetch(T* host, const T* device, size_t count) {
    OK(aclrtMemcpy(host, count * sizeof(T), device, count * sizeof(T), ACL_MEMCPY_DEVICE_TO_HOST));
}

inline aclrtStream new_stream() {
    aclrtStream stream;
    OK(aclrtCreateStream(&stream));
    return stream;
}
