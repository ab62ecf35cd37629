// control_flow for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

namespace ptile {
AICORE inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
// Python's //, which rounds down.
AICORE inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
// Python's %, which has the sign of the divisor.
AICORE inline int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
// Writes an element through the scalar unit's cache, and on to global memory.
template <typename T, typename Value>
AICORE inline void store(__gm__ T* place, Value value)
{
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    *(volatile __gm__ T*)place = T(value);
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    dsb(DSB_DDR);
}
} // namespace ptile

__global__ AICORE void control_flow(
    __gm__ int32_t* out, __gm__ int32_t* x, int64_t n, int64_t step, int64_t out_shape0, int64_t x_shape0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    int64_t a = 0;
    int64_t b = 1;

    for (int64_t trip = 0; trip < n; ++trip) {
        const int64_t b_2 = a + b;
        a = b;
        b = b_2;
    }

    bool left = false;
    int64_t total = 0;

    int64_t total_2 = 0;
    int64_t total_3 = 0;
    for (int64_t i = n; i > -3; i -= 2) {
        const int64_t value = x[ptile::magnitude(i)];
        if (value < 0) {
            total_2 = total;
        } else {
            const int64_t total_4 = total + ptile::floor_div(i, 2);
            if (total_4 > 100) {
                total_3 = total_4;
                left = true;
            } else {
                total_2 = total_4;
            }
        }
        if (!left) {
            total = total_2;
        }
        if (left) break;
    }

    if (!left) {
        total_3 = total;
    }

    int64_t last = 0;
    for (int64_t i = 0; step > 0 ? i < n : i > n; i += step) {
        last = i;
    }

    while (b > 1) {
        if (ptile::floor_mod(b, 2) != 0) {
            ptile::store(out + 3, int32_t(b));
            b = b - 1;
        } else if (ptile::floor_mod(b, 3) != 0) {
            b = ptile::floor_div(b, 2);
        } else {
            ptile::store(out + 4, int32_t(b));
            b = ptile::floor_div(b, 3);
        }
    }

    int64_t k = 0;

    while (true) {
        const int64_t value = x[k];
        if (value == 7) break;
        k = k + 1;
    }

    ptile::store(out, int32_t(a + k));
    ptile::store(out + 1, int32_t(total_3));
    ptile::store(out + 2, int32_t(last));
}

#ifndef __CPU_SIM
extern "C" void launch_control_flow(
    uint32_t blocks, void* stream, void* out, void* x, int64_t n, int64_t step, int64_t out_shape0, int64_t x_shape0)
{
    control_flow<<<blocks, nullptr, stream>>>((__gm__ int32_t*)out, (__gm__ int32_t*)x, n, step, out_shape0, x_shape0);
}
#endif
