// How a host finds the address that A2A3's cross-core flags need. ptile does not use that address.
#pragma once

#include <stdint.h>

typedef int32_t rtError_t;
typedef void* rtStream_t;
constexpr rtError_t RT_ERROR_NONE = 0;
extern "C" rtError_t rtGetC2cCtrlAddr(uint64_t* address, uint32_t* size);
