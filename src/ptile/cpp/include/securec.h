// The two functions of CANN's secure C library that host programs use.
#pragma once

#include <errno.h>
#include <string.h>

#define EOK 0
typedef int errno_t;

inline errno_t memset_s(void* dst, size_t room, int value, size_t bytes) {
    if (!dst) return EINVAL;
    memset(dst, value, bytes < room ? bytes : room);
    return bytes > room ? ERANGE : EOK;
}

inline errno_t memcpy_s(void* dst, size_t room, const void* src, size_t bytes) {
    if (!dst || !src) return EINVAL;
    if (bytes > room) return memset(dst, 0, room), ERANGE;
    return memcpy(dst, src, bytes), EOK;
}
