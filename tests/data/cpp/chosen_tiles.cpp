// chosen_tiles for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

__global__ AICORE void chosen_tiles(
    __gm__ half* out, __gm__ half* x, int64_t out_shape0, int64_t x_shape0, int64_t x_shape1, int64_t x_stride0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    Tile<TileType::Vec, half, 1, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> ring[3];
    ring[0].SetValidShape(1, 16);
    TASSIGN(ring[0], 0);
    ring[1].SetValidShape(1, 16);
    TASSIGN(ring[1], 32);
    ring[2].SetValidShape(1, 16);
    TASSIGN(ring[2], 64);
    Tile<TileType::Vec, half, 1, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> new_(1, 16);
    TASSIGN(new_, 96);
    Tile<TileType::Vec, half, 1, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> old(1, 8);
    TASSIGN(old, 128);
    old.SetValidShape(1, 16);
    TEXPANDS(old, half(0.5f));
    int64_t which_new = 3;
    int64_t which_old = 4;

    for (int64_t i = 0; i < x_shape0; ++i) {
        GlobalTensor<half, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> x_view(
            x + i * x_stride0, {x_shape1}, {x_shape1});
        TLOAD(ring[i % 3], x_view);
        set_flag(PIPE_MTE2, PIPE_V, event_t(i % 3));
        wait_flag(PIPE_MTE2, PIPE_V, event_t(i % 3));
        TADD(which_new == 3 ? new_ : old, which_old == 3 ? new_ : old, ring[i % 3]);
        set_flag(PIPE_V, PIPE_S, EVENT_ID0);
        wait_flag(PIPE_V, PIPE_S, EVENT_ID0);
        const float value = float((which_new == 3 ? new_ : old).GetValue(i));
        const int64_t value_2 = (which_new == 3 ? new_ : old).GetValidCol();
        (which_new == 3 ? new_ : old).SetValue(i, half(value + float(value_2)));
        set_flag(PIPE_S, PIPE_V, EVENT_ID0);
        wait_flag(PIPE_S, PIPE_V, EVENT_ID0);
        TMULS(which_new == 3 ? new_ : old, i < 2 ? ring[0] : which_new == 3 ? new_ : old, half(float(i)));
        pipe_barrier(PIPE_ALL);
        const int64_t next_which_new = which_old;
        which_old = which_new;
        which_new = next_which_new;
    }

    GlobalTensor<half, pto::Shape<1, 1, 1, 1, 16>, pto::Stride<1, 1, 1, 16, 1>> out_view(out);
    TSTORE(out_view, which_old == 3 ? new_ : old);
}

#ifndef __CPU_SIM
extern "C" void launch_chosen_tiles(
    uint32_t blocks, void* stream, void* out, void* x, int64_t out_shape0, int64_t x_shape0, int64_t x_shape1,
    int64_t x_stride0)
{
    chosen_tiles<<<blocks, nullptr, stream>>>(
        (__gm__ half*)out, (__gm__ half*)x, out_shape0, x_shape0, x_shape1, x_stride0);
}
#endif
