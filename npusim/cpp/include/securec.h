// The bounds-checked functions of securec.h.
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define EOK 0
#define SECUREC_MEM_MAX_LEN 0x7fffffffUL
using errno_t = int;

inline errno_t memmove_s(void* to, size_t capacity, const void* from, size_t count) {
    if (!to || !from) return EINVAL;
    if (!capacity || count > capacity) return ERANGE;
    memmove(to, from, count);
    return EOK;
}

inline errno_t memcpy_s(void* to, size_t capacity, const void* from, size_t count) {
    return memmove_s(to, capacity, from, count);
}

inline errno_t memset_s(void* to, size_t capacity, int value, size_t count) {
    if (!to) return EINVAL;
    memset(to, value, count < capacity ? count : capacity);
    return !capacity || count > capacity ? ERANGE : EOK;
}

inline errno_t strncpy_s(char* to, size_t capacity, const char* from, size_t count) {
    size_t length = strnlen(from, count);
    if (length >= capacity) return ERANGE;
    to[length] = 0;
    return memcpy_s(to, capacity, from, length);
}

inline errno_t strcpy_s(char* to, size_t capacity, const char* from) { return strncpy_s(to, capacity, from, capacity); }

inline errno_t strcat_s(char* to, size_t capacity, const char* from) {
    return strcpy_s(to + strlen(to), capacity - strlen(to), from);
}

inline int vsnprintf_s(char* to, size_t capacity, size_t count, const char* format, va_list values) {
    size_t room = count < capacity ? count + 1 : capacity;
    int length = vsnprintf(to, room, format, values);
    return (size_t)length < room ? length : -1;
}

inline int snprintf_s(char* to, size_t capacity, size_t count, const char* format, ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf_s(to, capacity, count, format, values);
    va_end(values);
    return length;
}

#define sprintf_s(to, capacity, ...) snprintf_s(to, capacity, capacity, __VA_ARGS__)
