// main_ for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

__global__ AICORE void main_(
    __gm__ float* grou00dfe, __gm__ float* u8f93u5165, int64_t int_, int64_t half_, int64_t grou00dfe_shape0,
    int64_t grou00dfe_shape1, int64_t grou00dfe_stride0, int64_t u8f93u5165_shape0, int64_t u8f93u5165_shape1,
    int64_t u8f93u5165_stride0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    Tile<TileType::Vec, float, 1, 8> tile;
    TASSIGN(tile, 0);
    Tile<TileType::Vec, float, 1, 8> TLOAD_;
    TASSIGN(TLOAD_, 32);

    for (int64_t new_ = 0; new_ < int_; ++new_) {
        GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> u8f93u5165_view(
            u8f93u5165 + new_ * u8f93u5165_stride0, {u8f93u5165_shape1}, {u8f93u5165_shape1});
        TLOAD(tile, u8f93u5165_view);
        pipe_barrier(PIPE_ALL);
        const int64_t blocks = new_ * half_;
        const int64_t x = new_ * half_;
        TADDS(TLOAD_, tile, float(blocks + x));
        pipe_barrier(PIPE_ALL);
        GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> grou00dfe_view(
            grou00dfe + new_ * grou00dfe_stride0, {grou00dfe_shape1}, {grou00dfe_shape1});
        TSTORE(grou00dfe_view, TLOAD_);
    }
}

#ifndef __CPU_SIM
extern "C" void launch_main(
    uint32_t blocks, void* stream, void* grou00dfe, void* u8f93u5165, int64_t int_, int64_t half_,
    int64_t grou00dfe_shape0, int64_t grou00dfe_shape1, int64_t grou00dfe_stride0, int64_t u8f93u5165_shape0,
    int64_t u8f93u5165_shape1, int64_t u8f93u5165_stride0)
{
    main_<<<blocks, nullptr, stream>>>(
        (__gm__ float*)grou00dfe, (__gm__ float*)u8f93u5165, int_, half_, grou00dfe_shape0, grou00dfe_shape1,
        grou00dfe_stride0, u8f93u5165_shape0, u8f93u5165_shape1, u8f93u5165_stride0);
}
#endif
