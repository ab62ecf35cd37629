// Host programs, sound and faulty. The first argument picks one.
#include <acl/acl.h>
#include <runtime/rt.h>
#include <stdio.h>
#include <stdlib.h>

#include <pto/pto-inst.hpp>

using namespace pto;

template <class T, int N> AICORE void scale(__gm__ T* dst, __gm__ T* src, T factor, bool waits = true) {
    GlobalTensor<T, Shape<1, 1, 1, 1, N>, Stride<1, 1, 1, N, 1>> from(src), to(dst);
    Tile<TileType::Vec, T, 1, N> tile;
    TASSIGN(tile, 0);
    TLOAD(tile, from);
    if (waits) pipe_barrier(PIPE_ALL);
    TMULS(tile, tile, factor);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, tile);
}

template <class T, int N> __global__ AICORE void twice(__gm__ T* dst, __gm__ T* src) { scale<T, N>(dst, src, 2); }
template <int N> __global__ AICORE void racy(__gm__ float* dst, __gm__ float* src) { scale<float, N>(dst, src, 2, false); }

// The view is wider than the valid size, so A2A3 starts each row 8 elements early.
extern "C" __global__ AICORE void skewed(__gm__ float* dst, __gm__ float* src) {
    GlobalTensor<float, Shape<1, 1, 1, 8, 16>, Stride<1, 1, 1, 16, 1>> from(src);
    GlobalTensor<float, Shape<1, 1, 1, 8, 8>, Stride<1, 1, 1, 8, 1>> to(dst);
    Tile<TileType::Vec, float, 8, 16, BLayout::RowMajor, -1, -1> tile(8, 8);
    TASSIGN(tile, 0);
    TLOAD(tile, from);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, tile);
}

// The scratch tile is too small, and what lies after it is `src` or is free.
template <int Address> __global__ AICORE void cramped(__gm__ float* dst, __gm__ float* src) {
    GlobalTensor<float, Shape<1, 1, 1, 2, 64>, Stride<1, 1, 1, 64, 1>> from(src), to(dst);
    Tile<TileType::Vec, float, 2, 64> tile;
    Tile<TileType::Vec, uint32_t, 1, 64> places;
    Tile<TileType::Vec, float, 1, 64> tmp;
    TASSIGN(tile, 256), TASSIGN(places, 1024), TASSIGN(tmp, Address);
    TLOAD(tile, from);
    pipe_barrier(PIPE_ALL);
    TCOLARGMAX(places, tile, tmp);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, tile);
}

struct Job {
    char unused;
    int16_t back[2];
    __gm__ float* src;
    half factor;
};
namespace {
__global__ AICORE void by_job(__gm__ float* dst, Job job, __gm__ float* spare, bool adds, int64_t more) {
    int start = 64 * get_block_idx();
    scale<float, 64>(dst + start, job.src + job.back[1] + start, float(job.factor) + (adds ? more : 0));
}
}  // namespace
#ifdef __CCE_AICORE__
constexpr char BRACE = '}';
#endif
AICORE inline bool is_brace() { return BRACE == '}' && "}"[0] == BRACE && 1'000 > 0; }  // the host never reads this body
AICORE constexpr int whole_width() { return 64; }
static __global__ AICORE void nothing() {
    if (!is_brace()) trap();
}

constexpr size_t BYTES = 512;
float *x, *y, *z, *pinned, values[128];
aclrtStream stream, other;

float* allocate() {
    float* memory;
    aclrtMalloc((void**)&memory, BYTES, ACL_MEM_MALLOC_HUGE_FIRST);
    return memory;
}
void launch(float* dst, float* src, aclrtStream on = stream) { twice<float, whole_width()><<<1, nullptr, on>>>(dst, src); }
void fetch(float* from, size_t bytes = 256) { aclrtMemcpy(values, BYTES, from, bytes, ACL_MEMCPY_DEVICE_TO_HOST); }
void show(float* from, size_t bytes = 256) {
    int error = aclrtSynchronizeStream(stream);
    fetch(from, bytes);
    printf("%g %g %d\n", values[1], values[bytes / 4 - 1], error);
}
void fetch_later() { aclrtMemcpyAsync(pinned, BYTES, x, BYTES, ACL_MEMCPY_DEVICE_TO_HOST, stream); }

#define SCENE(name) if (!strcmp(argv[1], #name))

int main(int, char** argv) {
    aclrtEvent event;
    aclInit(nullptr), aclrtSetDevice(0), aclrtCreateStream(&stream), aclrtCreateStream(&other), aclrtCreateEvent(&event);
    x = allocate(), y = allocate(), z = allocate();
    aclrtMallocHost((void**)&pinned, BYTES);
    for (int k = 0; k < 128; k++) values[k] = k;
    aclrtMemcpy(x, BYTES, values, BYTES, ACL_MEMCPY_HOST_TO_DEVICE);

    SCENE(chain) launch(y, x), launch(z, y), show(z);
    SCENE(default_stream) launch(y, x, nullptr), aclrtSynchronizeDevice(), show(y);
    SCENE(arguments) {
        nothing<<<1, nullptr, stream>>>();
        by_job<<<2, nullptr, stream>>>(y, {0, {9, -64}, x + 64, 4.5}, values, true, -3);
        show(y, BYTES);
    }
    SCENE(halves) launch(y, x), launch(y + 64, x + 64, other), aclrtSynchronizeStream(other), show(y, BYTES);
    SCENE(refill_other_half) launch(y, x), aclrtMemset(x + 64, 256, 0, 256), fetch(x), show(y);
    SCENE(event) {
        launch(y, x, other), aclrtRecordEvent(event, other), aclrtStreamWaitEvent(stream, event);
        launch(z, y), show(z);
    }
    SCENE(host_event) launch(y, x), aclrtRecordEvent(event, stream), launch(z, x), aclrtSynchronizeEvent(event), fetch(y), show(z);
    SCENE(queued_copies) {
        launch(x, x), fetch_later(), aclrtSynchronizeStream(stream), pinned[1] += 1;
        aclrtMemcpyAsync(y, BYTES, pinned, BYTES, ACL_MEMCPY_HOST_TO_DEVICE, stream), values[0] = pinned[0], show(y);
    }
    SCENE(filled) aclrtMemset(y, BYTES, 0, BYTES), launch(z, y), show(z);
    SCENE(queries) {
        uint64_t address;
        uint32_t size;
        int64_t cores;
        rtGetC2cCtrlAddr(&address, &size), aclrtGetDeviceInfo(0, ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores);
        int error = aclrtMalloc((void**)&y, 0, ACL_MEM_MALLOC_HUGE_FIRST);
        printf("%d %g %d %s\n", int(cores), aclFloat16ToFloat(0x3e00), error, aclGetRecentErrMsg());
    }

    SCENE(early_read) launch(y, x), fetch(y);
    SCENE(early_write) launch(y, x), aclrtMemset(x, BYTES, 0, 4);
    SCENE(early_free) launch(y, x), aclrtFree(x);
    SCENE(wrong_stream) launch(y, x), aclrtSynchronizeStream(other), fetch(y);
    SCENE(two_streams) launch(y, x), launch(z, y, other);
    SCENE(early_event) aclrtRecordEvent(event, stream), launch(y, x), aclrtSynchronizeEvent(event), fetch(y);
    SCENE(early_use) fetch_later(), printf("%g\n", pinned[3]);
    SCENE(early_reuse) aclrtMemcpyAsync(y, BYTES, pinned, BYTES, ACL_MEMCPY_HOST_TO_DEVICE, stream), pinned[5] = 1;
    SCENE(past_the_end) launch(y + 72, x), show(x);
    SCENE(host_pointer) launch(y, values);
    SCENE(freed) aclrtFree(x), launch(y, x);
    SCENE(freed_twice) aclrtFree(x), aclrtFree(x);
    SCENE(long_copy) fetch(x + 1, BYTES);
    SCENE(little_room) aclrtMemcpy(y, 4, x, 8, ACL_MEMCPY_DEVICE_TO_DEVICE);
    SCENE(wrong_kind) aclrtMemcpy(values, 4, x, 4, ACL_MEMCPY_HOST_TO_DEVICE);
    SCENE(dead_stream) aclrtDestroyStream(stream), launch(y, x);
    SCENE(no_blocks) twice<float, 64><<<0, nullptr, stream>>>(y, x);
    SCENE(never_written) launch(z, y);
    SCENE(half_written) launch(y, x), launch(z, y + 8);
    SCENE(copied_undefined) aclrtMemcpy(x, BYTES, y, 4, ACL_MEMCPY_DEVICE_TO_DEVICE), launch(z, x);
    SCENE(padding) launch(y, x), show(y, BYTES);
    SCENE(repeated) for (int k = 0; k < 3; k++) racy<64><<<1, nullptr, stream>>>(y, x), racy<32><<<1, nullptr, stream>>>(y, x);

    SCENE(skewed) skewed<<<1, nullptr, stream>>>(y, x), show(y);
    SCENE(cramped) cramped<2048><<<1, nullptr, stream>>>(y, x), show(y);
    SCENE(overrun) cramped<0><<<1, nullptr, stream>>>(y, x), show(y);

    SCENE(failing) return racy<64><<<1, nullptr, stream>>>(y, x), atoi(argv[2]);
    SCENE(follows_device_pointer) return x[2];
    SCENE(aborts) abort();
}
