// What the device's compiler provides without a header. ptile includes this before every file.
#pragma once

#ifndef __PTILE_HOST__
#include <__new/global_new_delete.h>
#endif
#pragma clang force_cuda_host_device begin

#include <stddef.h>
#include <stdint.h>

#define __global__ __attribute__((global))
#define AICORE
#define __aicore__
#define aicore []  // makes an empty attribute of `[aicore]`
#define __tf__
#define __in__
#define __out__
#define __gm__
#define __ubuf__ __attribute__((address_space(66)))  // see `reader/address_spaces.py`
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __biasbuf__
#define __fp16 _Float16
#define __cce_get_tile_ptr(pointer) (pointer)

typedef _Float16 half;
typedef __bf16 bfloat16_t;
typedef half float16_t;
typedef float float32_t;
struct float8_e4m3_t { uint8_t bits; };
struct float8_e5m2_t { uint8_t bits; };
struct float8_e8m0_t { uint8_t bits; };
struct hifloat8_t { uint8_t bits; };
struct float4_e2m1x2_t { uint8_t bits; };
struct float4_e1m2x2_t { uint8_t bits; };
namespace pto { struct int4b_t { uint8_t storage; }; }

namespace ptile {
// The second argument of a launch: a pointer to settings of the L2 cache, or on A5 the bytes of the vector buffer that
// the kernel wants. Neither changes a result.
struct LaunchHint {
    LaunchHint() = default;
    template <class Hint> __attribute__((nodebug)) LaunchHint(Hint) {}
    void* unused = nullptr;
};
}  // namespace ptile

// A launch, `kernel<<<blocks, nullptr, stream>>>(...)`, becomes calls of these two.
extern "C" void* cudaGetParameterBuffer(size_t alignment, size_t size);
extern "C" int cudaLaunchDevice(void* kernel, void* arguments, unsigned blocks, ptile::LaunchHint = {}, void* stream = 0, void* = 0);

#include <ptile/markers.h>
#include <ptile/built_ins.h>
#include <ptile/raw_transfers.h>
#include <ptile/unmodelled.h>
