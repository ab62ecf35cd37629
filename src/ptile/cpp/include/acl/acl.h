// The names of the host's runtime that stand beside kernels. They are declared so that host code compiles.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void *aclrtStream, *aclrtEvent, *aclrtContext;
typedef uint16_t aclFloat16;
typedef int aclError;
constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE };

extern "C" {
aclError aclInit(const char* config);
aclError aclFinalize();
aclError aclrtSetDevice(int32_t device);
aclError aclrtGetDevice(int32_t* device);
aclError aclrtResetDevice(int32_t device);
aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtMallocHost(void** memory, size_t bytes);
aclError aclrtFree(void* memory);
aclError aclrtFreeHost(void* memory);
aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind);
aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t bytes);
const char* aclGetRecentErrMsg();
}
