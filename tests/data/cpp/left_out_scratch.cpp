// left_out_scratch for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

__global__ AICORE void left_out_scratch(
    __gm__ float* out, __gm__ int16_t* bits, __gm__ float* x, int64_t out_shape0, int64_t bits_shape0,
    int64_t bits_shape1, int64_t bits_stride0, int64_t x_shape0, int64_t x_shape1, int64_t x_stride0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    Tile<TileType::Vec, float, 8, 64> scratch;
    TASSIGN(scratch, 4256);
    Tile<TileType::Vec, int16_t, 2, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> scratch_2(2, 16);
    TASSIGN(scratch_2, 4256);
    Tile<TileType::Vec, float, 8, 128> tile;
    TASSIGN(tile, 0);
    Tile<TileType::Vec, float, 8, 1, BLayout::ColMajor> column;
    TASSIGN(column, 4096);
    Tile<TileType::Vec, int16_t, 2, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> a(bits_shape0, 16);
    TASSIGN(a, 4128);
    Tile<TileType::Vec, int16_t, 2, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> b(bits_shape0, 16);
    TASSIGN(b, 4192);
    GlobalTensor<float, pto::Shape<1, 1, 1, 8, 128>, pto::Stride<1, 1, 1, -1, 1>> x_view(x, {}, {x_stride0});
    TLOAD(tile, x_view);
    GlobalTensor<int16_t, pto::Shape<1, 1, 1, -1, 16>, pto::Stride<1, 1, 1, -1, 1>> bits_view(
        bits, {bits_shape0}, {bits_stride0});
    TLOAD(a, bits_view);
    set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
    wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
    TROWMAX(column, tile, scratch);
    const int64_t valid_rows = b.GetValidRow();
    const int64_t valid_cols = b.GetValidCol();
    scratch_2.SetValidShape(valid_rows, valid_cols);
    pipe_barrier(PIPE_V);
    TXORS(b, a, int16_t(65520), scratch_2);
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
    wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
    GlobalTensor<float, pto::Shape<1, 1, 1, 8, 1>, pto::Stride<1, 1, 1, 1, 8>, Layout::DN> out_view(out);
    TSTORE(out_view, column);
    GlobalTensor<int16_t, pto::Shape<1, 1, 1, -1, 16>, pto::Stride<1, 1, 1, -1, 1>> bits_view_2(
        bits, {bits_shape0}, {bits_stride0});
    TSTORE(bits_view_2, b);
}

#ifndef __CPU_SIM
extern "C" void launch_left_out_scratch(
    uint32_t blocks, void* stream, void* out, void* bits, void* x, int64_t out_shape0, int64_t bits_shape0,
    int64_t bits_shape1, int64_t bits_stride0, int64_t x_shape0, int64_t x_shape1, int64_t x_stride0)
{
    left_out_scratch<<<blocks, nullptr, stream>>>(
        (__gm__ float*)out, (__gm__ int16_t*)bits, (__gm__ float*)x, out_shape0, bits_shape0, bits_shape1, bits_stride0,
        x_shape0, x_shape1, x_stride0);
}
#endif
