// arithmetic for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

namespace ptile {
AICORE inline int64_t maximum(int64_t a, int64_t b) { return b > a ? b : a; }
AICORE inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
// Python's //, which rounds down.
AICORE inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
// Python's %, which has the sign of the divisor.
AICORE inline int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
AICORE inline float float_minimum(float a, float b) { return b < a ? b : a; }
// Python's //. The remainder goes first, as a / b could round up to a whole number.
AICORE inline float float_floor_div(float a, float b)
{
    const float rest = __builtin_fmodf(a, b);
    const float whole = __builtin_rintf((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return whole != 0 ? whole : __builtin_copysignf(0, a / b);
}
// Python's %, which has the sign of the divisor.
AICORE inline float float_floor_mod(float a, float b)
{
    const float rest = __builtin_fmodf(a, b);
    return rest == 0 ? __builtin_copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
// The scalar unit reaches global memory through a cache, which transfers and other cores pass by.
template <typename T>
AICORE inline T load(__gm__ T* place)
{
    dcci((__gm__ void*)place, cache_line_t::SINGLE_CACHE_LINE);
    return *(volatile __gm__ T*)place;
}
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

__global__ AICORE void arithmetic(
    __gm__ int64_t* out, __gm__ float* reals, int64_t a, int64_t b, float x, int64_t out_shape0, int64_t reals_shape0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    ptile::store(out, ptile::floor_div(a, b));
    ptile::store(out + 1, ptile::floor_mod(a, b));
    ptile::store(out + 2, out_shape0 / 3 + out_shape0 % 3);
    ptile::store(out + 3, (int64_t(1) << (ptile::magnitude(b) + 30)) - (a >> 1) - (a - b) * -a);
    ptile::store(out + 4, int64_t(a < b ? 100000 : 7) * 100000);
    ptile::store(out + 5, int64_t(((a & 6) | 1) == 3 || (a <= b && b != 0)));
    ptile::store(out + 6, int64_t(ptile::floor_mod(a, 3) == 0 ? 10 : ptile::floor_mod(a, 3) == 1 ? 20 : 30));
    ptile::store(out + 7, ptile::maximum(a, b) + int64_t(x) + int64_t(__builtin_rintf(x)));
    ptile::store(reals, ptile::float_floor_div(x, 2.0f));
    ptile::store(reals + 1, ptile::float_floor_mod(x, 2.0f));
    ptile::store(
        reals + 2, ptile::float_minimum(x, 0.1f) + float(a) / float(b) - __builtin_powf(__builtin_fabsf(x), 0.5f));
    const int64_t value = ptile::load(out);
    float value_2 = 0;
    if (value < 0) {
        value_2 = -__builtin_inff();
    } else {
        value_2 = ptile::load(reals);
    }
    ptile::store(reals + 3, value_2);
}

#ifndef __CPU_SIM
extern "C" void launch_arithmetic(
    uint32_t blocks, void* stream, void* out, void* reals, int64_t a, int64_t b, float x, int64_t out_shape0,
    int64_t reals_shape0)
{
    arithmetic<<<blocks, nullptr, stream>>>(
        (__gm__ int64_t*)out, (__gm__ float*)reals, a, b, x, out_shape0, reals_shape0);
}
#endif
