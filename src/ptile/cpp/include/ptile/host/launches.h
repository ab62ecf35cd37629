// Follows the prelude when a file of kernels is compiled for the host. There a kernel is a stub, and a launch becomes
// `__cudaPushCallConfiguration` with what stands between `<<<` and `>>>`, and then the stub's `cudaLaunchKernel`.
#pragma once
#pragma clang force_cuda_host_device end

#undef AICORE
#undef __aicore__
#define AICORE __ptile_device_code__  // see `host/device_bodies.py`
#define __aicore__ AICORE

namespace ptile {
struct BlockCount {
    template <class Number>
    BlockCount(Number count, const char* file = __builtin_FILE(), int line = __builtin_LINE())
        : count(count), file(file), line(line) {}
    unsigned count;
    const char* file;
    int line;
};
struct Unused { unsigned word; };
}  // namespace ptile

extern "C" {
void __ptile_on_device();  // defined nowhere
void __ptile_configure(unsigned blocks, const void* stream, const char* file, int line);
int cudaLaunchKernel(const void* stub, ptile::Unused, ptile::Unused, void** arguments, size_t, void*);
}

inline int __cudaPushCallConfiguration(ptile::BlockCount blocks, ptile::LaunchHint = {}, const void* stream = 0, void* = 0) {
    return __ptile_configure(blocks.count, stream, blocks.file, blocks.line), 0;
}
