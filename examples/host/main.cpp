// A host program that tests add_kernel.cpp, as it would be written for a device.
//
//     ptile exec main.cpp add_kernel.cpp
//     ptile exec main.cpp add_kernel.cpp -D PLANT_RACE
#include <acl/acl.h>

#include <cstdio>
#include <vector>

extern "C" void launch_add(uint32_t blocks, void* stream, float* sum, float* x, float* y, int count);

int main() {
    const int count = 4096;
    const size_t bytes = count * sizeof(float);
    std::vector<float> x(count), y(count), sum(count);
    for (int k = 0; k < count; k++) x[k] = k, y[k] = 0.5f * k;

    aclrtStream stream;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtCreateStream(&stream);
    float *device_x, *device_y, *device_sum;
    aclrtMalloc((void**)&device_x, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&device_y, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&device_sum, bytes, ACL_MEM_MALLOC_HUGE_FIRST);

    aclrtMemcpy(device_x, bytes, x.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    aclrtMemcpy(device_y, bytes, y.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE);
    launch_add(4, stream, device_sum, device_x, device_y, count);
    aclrtSynchronizeStream(stream);
    aclrtMemcpy(sum.data(), bytes, device_sum, bytes, ACL_MEMCPY_DEVICE_TO_HOST);

    for (float* memory : {device_x, device_y, device_sum}) aclrtFree(memory);
    aclrtDestroyStream(stream);
    aclrtResetDevice(0);
    aclFinalize();

    int wrong = 0;
    for (int k = 0; k < count; k++) wrong += sum[k] != 1.5f * k;
    std::printf("%d of %d sums are wrong\n", wrong, count);
    return wrong != 0;
}
