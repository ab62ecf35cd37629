// The calls of the Ascend Computing Language that host programs make. `host/acl.py` carries them out.
#pragma once

#include <ptile/host/calls.h>
#include <string.h>

#define ACL_FUNC_VISIBILITY
#define ACL_EVENT_SYNC 1u
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 2u
#define ACL_EVENT_TIME_LINE 8u
#define ACL_STREAM_FAST_LAUNCH 1u
#define ACL_STREAM_FAST_SYNC 2u

typedef void *aclrtStream, *aclrtEvent, *aclrtContext;
typedef uint16_t aclFloat16;
typedef int aclError;
constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_ERROR_INVALID_PARAM = 100000;
constexpr aclError ACL_ERROR_RT_MEMORY_ALLOCATION = 207001, ACL_ERROR_RT_AICORE_EXCEPTION = 507015;
enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY,
    ACL_MEM_MALLOC_HUGE_FIRST_P2P, ACL_MEM_MALLOC_HUGE_ONLY_P2P, ACL_MEM_MALLOC_NORMAL_ONLY_P2P
};
enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT
};
enum aclrtCmoType { ACL_RT_CMO_TYPE_PREFETCH, ACL_RT_CMO_TYPE_WRITEBACK, ACL_RT_CMO_TYPE_INVALID, ACL_RT_CMO_TYPE_FLUSH };
enum aclrtRunMode { ACL_DEVICE, ACL_HOST };
enum aclrtDevAttr { ACL_DEV_ATTR_AICORE_CORE_NUM = 101, ACL_DEV_ATTR_CUBE_CORE_NUM = 102, ACL_DEV_ATTR_VECTOR_CORE_NUM = 201 };

PTILE_CALL(aclInit, (const char* config), config)
PTILE_CALL(aclFinalize, (), 0)
PTILE_CALL(aclrtSetDevice, (int32_t device), device)
PTILE_CALL(aclrtGetDevice, (int32_t* device), device)
PTILE_CALL(aclrtGetDeviceCount, (uint32_t* count), count)
PTILE_CALL(aclrtGetDeviceInfo, (uint32_t device, aclrtDevAttr attribute, int64_t* value), device, attribute, value)
PTILE_CALL(aclrtGetRunMode, (aclrtRunMode* mode), mode)
PTILE_CALL(aclrtResetDevice, (int32_t device), device)
PTILE_CALL(aclrtSynchronizeDevice, (), 0)
PTILE_CALL(aclrtCreateContext, (aclrtContext* context, int32_t device), context, device)
PTILE_CALL(aclrtSetCurrentContext, (aclrtContext context), context)
PTILE_CALL(aclrtDestroyContext, (aclrtContext context), context)

PTILE_CALL(aclrtCreateStream, (aclrtStream* stream), stream)
PTILE_CALL(aclrtCreateStreamWithConfig, (aclrtStream* stream, uint32_t, uint32_t), stream)
PTILE_CALL(aclrtDestroyStream, (aclrtStream stream), stream)
PTILE_CALL(aclrtSynchronizeStream, (aclrtStream stream), stream)
PTILE_CALL(aclrtSynchronizeStreamWithTimeout, (aclrtStream stream, int32_t), stream)
PTILE_CALL(aclrtCreateEvent, (aclrtEvent* event), event)
PTILE_CALL(aclrtCreateEventWithFlag, (aclrtEvent* event, uint32_t), event)
PTILE_CALL(aclrtDestroyEvent, (aclrtEvent event), event)
PTILE_CALL(aclrtRecordEvent, (aclrtEvent event, aclrtStream stream), event, stream)
PTILE_CALL(aclrtResetEvent, (aclrtEvent event, aclrtStream stream), event, stream)
PTILE_CALL(aclrtStreamWaitEvent, (aclrtStream stream, aclrtEvent event), stream, event)
PTILE_CALL(aclrtSynchronizeEvent, (aclrtEvent event), event)
PTILE_CALL(aclrtEventElapsedTime, (float* milliseconds, aclrtEvent start, aclrtEvent end), milliseconds, start, end)

PTILE_CALL(aclrtMalloc, (void** memory, size_t bytes, aclrtMemMallocPolicy), memory, bytes)
PTILE_CALL(aclrtMallocAlign32, (void** memory, size_t bytes, aclrtMemMallocPolicy), memory, bytes)
PTILE_CALL(aclrtMallocHost, (void** memory, size_t bytes), memory, bytes)
PTILE_CALL(aclrtFree, (void* memory), memory)
PTILE_CALL(aclrtFreeHost, (void* memory), memory)
PTILE_CALL(aclrtMemcpy, (void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind), dst, room, src, bytes, kind)
PTILE_CALL(aclrtMemcpyAsync, (void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind, aclrtStream stream),
           dst, room, src, bytes, kind, stream)
PTILE_CALL(aclrtMemset, (void* dst, size_t room, int32_t value, size_t bytes), dst, room, value, bytes)
PTILE_CALL(aclrtMemsetAsync, (void* dst, size_t room, int32_t value, size_t bytes, aclrtStream stream), dst, room, value, bytes, stream)
PTILE_CALL(aclrtCmoAsync, (void*, size_t, aclrtCmoType, aclrtStream stream), stream)

extern "C" const char* aclGetRecentErrMsg();
extern "C" const char* aclrtGetSocName();
extern "C" float aclFloat16ToFloat(aclFloat16 bits);
extern "C" aclFloat16 aclFloatToFloat16(float value);

// The calls that a finding may point at say where they stand.
#ifdef __PTILE_HOST__
#define aclrtMalloc(...) PTILE_HERE(aclrtMalloc)(__VA_ARGS__)
#define aclrtMallocAlign32(...) PTILE_HERE(aclrtMallocAlign32)(__VA_ARGS__)
#define aclrtMallocHost(...) PTILE_HERE(aclrtMallocHost)(__VA_ARGS__)
#define aclrtFree(...) PTILE_HERE(aclrtFree)(__VA_ARGS__)
#define aclrtFreeHost(...) PTILE_HERE(aclrtFreeHost)(__VA_ARGS__)
#define aclrtMemcpy(...) PTILE_HERE(aclrtMemcpy)(__VA_ARGS__)
#define aclrtMemcpyAsync(...) PTILE_HERE(aclrtMemcpyAsync)(__VA_ARGS__)
#define aclrtMemset(...) PTILE_HERE(aclrtMemset)(__VA_ARGS__)
#define aclrtMemsetAsync(...) PTILE_HERE(aclrtMemsetAsync)(__VA_ARGS__)
#define aclrtDestroyStream(...) PTILE_HERE(aclrtDestroyStream)(__VA_ARGS__)
#define aclrtSynchronizeStream(...) PTILE_HERE(aclrtSynchronizeStream)(__VA_ARGS__)
#define aclrtRecordEvent(...) PTILE_HERE(aclrtRecordEvent)(__VA_ARGS__)
#define aclrtStreamWaitEvent(...) PTILE_HERE(aclrtStreamWaitEvent)(__VA_ARGS__)
#endif
