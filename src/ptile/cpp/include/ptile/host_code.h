// From here on, functions are plain C++. They may throw, print and use global variables, and that is judged only if a
// kernel calls them. A launch in such a function, `kernel<<<blocks, nullptr, stream>>>(...)`, becomes calls of
// `cudaGetParameterBuffer`, of `__ptile_blocks(blocks)`, and of `cudaConfigureCall(kernel, buffer)`.
#pragma once
#pragma clang force_cuda_host_device end

extern "C" void __ptile_blocks(unsigned count);

namespace ptile {
// clang puts the kernel in place of the first argument, but only after it has computed that.
struct BlockCount {
    PTILE_INLINE BlockCount(unsigned count) { __ptile_blocks(count); }
    void* kernel;
};
}  // namespace ptile

extern "C" int cudaConfigureCall(ptile::BlockCount, ptile::LaunchHint = {}, const void* stream = 0, void* = 0, void* = 0, void* = 0);
