// gemm for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-cube.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

__global__ AICORE void gemm(
    __gm__ float* c, __gm__ half* a, __gm__ half* b, int64_t c_shape0, int64_t c_shape1, int64_t c_stride0,
    int64_t a_shape0, int64_t a_shape1, int64_t a_stride0, int64_t b_shape0, int64_t b_shape1, int64_t b_stride0)
{
    Tile<TileType::Mat, half, 128, 64, BLayout::ColMajor, 128, 64, SLayout::RowMajor> a_l1[2];
    TASSIGN(a_l1[0], 0);
    TASSIGN(a_l1[1], 16384);
    Tile<TileType::Mat, half, 64, 128, BLayout::ColMajor, 64, 128, SLayout::RowMajor> b_l1[2];
    TASSIGN(b_l1[0], 32768);
    TASSIGN(b_l1[1], 49152);
    TileLeft<half, 128, 64> left[2];
    TASSIGN(left[0], 0);
    TASSIGN(left[1], 16384);
    TileRight<half, 64, 128> right[2];
    TASSIGN(right[0], 0);
    TASSIGN(right[1], 16384);
    TileAcc<float, 128, 128> acc;
    TASSIGN(acc, 0);
    set_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);
    set_flag(PIPE_M, PIPE_MTE1, EVENT_ID0);
    set_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID1);
    set_flag(PIPE_M, PIPE_MTE1, EVENT_ID1);
    set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
    const int64_t across = c_shape1 / 128;

    for (int64_t tile = int64_t(get_block_idx()); tile < c_shape0 / 128 * across; tile += int64_t(get_block_num())) {
        const int64_t m = tile / across * 128;
        const int64_t n = tile % across * 128;
        wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);

        for (int64_t k = 0; k < a_shape1; k += 64) {
            const int64_t side = k / 64 % 2;
            wait_flag(PIPE_MTE1, PIPE_MTE2, event_t(side));
            GlobalTensor<half, pto::Shape<1, 1, 1, 128, 64>, pto::Stride<1, 1, 1, -1, 1>> a_view(
                a + m * a_stride0 + k, {}, {a_stride0});
            TLOAD(a_l1[side], a_view);
            GlobalTensor<half, pto::Shape<1, 1, 1, 64, 128>, pto::Stride<1, 1, 1, -1, 1>> b_view(
                b + k * b_stride0 + n, {}, {b_stride0});
            TLOAD(b_l1[side], b_view);
            set_flag(PIPE_MTE2, PIPE_MTE1, event_t(side));
            wait_flag(PIPE_MTE2, PIPE_MTE1, event_t(side));
            wait_flag(PIPE_M, PIPE_MTE1, event_t(side));
            TMOV(left[side], a_l1[side]);
            TMOV(right[side], b_l1[side]);
            set_flag(PIPE_MTE1, PIPE_MTE2, event_t(side));
            set_flag(PIPE_MTE1, PIPE_M, event_t(side));
            wait_flag(PIPE_MTE1, PIPE_M, event_t(side));
            if (k == 0) {
                TMATMUL(acc, left[side], right[side]);
            } else {
                TMATMUL_ACC(acc, acc, left[side], right[side]);
            }
            set_flag(PIPE_M, PIPE_MTE1, event_t(side));
        }

        set_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
        wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
        GlobalTensor<float, pto::Shape<1, 1, 1, 128, 128>, pto::Stride<1, 1, 1, -1, 1>> c_view(
            c + m * c_stride0 + n, {}, {c_stride0});
        TSTORE(c_view, acc);
        set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
    }

    wait_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);
    wait_flag(PIPE_M, PIPE_MTE1, EVENT_ID0);
    wait_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID1);
    wait_flag(PIPE_M, PIPE_MTE1, EVENT_ID1);
    wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
}

#ifndef __CPU_SIM
extern "C" void launch_gemm(
    uint32_t blocks, void* stream, void* c, void* a, void* b, int64_t c_shape0, int64_t c_shape1, int64_t c_stride0,
    int64_t a_shape0, int64_t a_shape1, int64_t a_stride0, int64_t b_shape0, int64_t b_shape1, int64_t b_stride0)
{
    gemm<<<blocks, nullptr, stream>>>(
        (__gm__ float*)c, (__gm__ half*)a, (__gm__ half*)b, c_shape0, c_shape1, c_stride0, a_shape0, a_shape1,
        a_stride0, b_shape0, b_shape1, b_stride0);
}
#endif
