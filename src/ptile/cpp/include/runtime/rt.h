// The few calls of the lower runtime that host programs make. `host/acl.py` carries them out.
#pragma once

#include <ptile/host/calls.h>

typedef int32_t rtError_t;
typedef void* rtStream_t;
constexpr rtError_t RT_ERROR_NONE = 0;

PTILE_CALL(rtSetDevice, (int32_t device), device)
PTILE_CALL(rtGetAiCoreCount, (uint32_t* count), count)
PTILE_CALL(rtStreamCreate, (rtStream_t* stream, int32_t), stream)
PTILE_CALL(rtStreamDestroy, (rtStream_t stream), stream)
PTILE_CALL(rtStreamSynchronize, (rtStream_t stream), stream)
// The address that A2A3's cross-core flags need. ptile does not use it.
PTILE_CALL(rtGetC2cCtrlAddr, (uint64_t* address, uint32_t* size), address, size)
