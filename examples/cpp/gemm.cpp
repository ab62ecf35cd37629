// A double-buffered GEMM: while the cube multiplies one pair of tiles, the next is on its way.
// c = a @ b, for sizes that are multiples of the tiles'. Blocks take the tiles of c in turn.
//   ptile check examples/cpp/gemm.cpp output:f32:256x256 randn:f16:256x512 randn:f16:512x256 256 512 256 --blocks 4
#include <initializer_list>
#include <pto/pto-inst.hpp>
using namespace pto;

constexpr int M = 128, K = 64, N = 128;

template <int Rows, int Cols>
using Staged = Tile<TileType::Mat, half, Rows, Cols, BLayout::ColMajor, Rows, Cols, SLayout::RowMajor>;
template <typename T, int Rows, int Cols>
using View = GlobalTensor<T, Shape<1, 1, 1, Rows, Cols>, Stride<1, 1, 1, DYNAMIC, 1>>;

__global__ AICORE void gemm(__gm__ float* c, __gm__ half* a, __gm__ half* b, int rows, int depth, int cols) {
    Staged<M, K> a_l1[2];
    Staged<K, N> b_l1[2];
    TileLeft<half, M, K> left[2];
    TileRight<half, K, N> right[2];
    TileAcc<float, M, N> acc;
    for (int side = 0; side < 2; ++side) {
        TASSIGN(a_l1[side], side * M * K * sizeof(half));
        TASSIGN(b_l1[side], (2 * M * K + side * K * N) * sizeof(half));
        TASSIGN(left[side], side * M * K * sizeof(half));
        TASSIGN(right[side], side * K * N * sizeof(half));
    }
    TASSIGN(acc, 0);

    for (event_t side : {EVENT_ID0, EVENT_ID1}) {  // every buffer starts free
        set_flag(PIPE_MTE1, PIPE_MTE2, side);
        set_flag(PIPE_M, PIPE_MTE1, side);
    }
    set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);

    const int across = cols / N;
    for (int tile = get_block_idx(); tile < rows / M * across; tile += get_block_num()) {
        const int m = tile / across * M, n = tile % across * N;
        wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
        for (int k = 0; k < depth; k += K) {
            const event_t side = event_t(k / K % 2);
            View<half, M, K> a_part(a + m * depth + k, {}, {depth});
            View<half, K, N> b_part(b + k * cols + n, {}, {cols});
            wait_flag(PIPE_MTE1, PIPE_MTE2, side);
            TLOAD(a_l1[side], a_part);
            TLOAD(b_l1[side], b_part);
            PtoSetWaitFlag<PIPE_MTE2, PIPE_MTE1>(side, side);

            wait_flag(PIPE_M, PIPE_MTE1, side);
            TMOV(left[side], a_l1[side]);
            TMOV(right[side], b_l1[side]);
            set_flag(PIPE_MTE1, PIPE_MTE2, side);
            PtoSetWaitFlag<PIPE_MTE1, PIPE_M>(side, side);

            if (k == 0) {
                TMATMUL(acc, left[side], right[side]);
            } else {
                TMATMUL_ACC(acc, acc, left[side], right[side]);
            }
            set_flag(PIPE_M, PIPE_MTE1, side);
        }
        View<float, M, N> result(c + m * cols + n, {}, {cols});
        PtoSetWaitFlag<PIPE_M, PIPE_FIX>();
        TSTORE(result, acc);
        set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
    }

    for (event_t side : {EVENT_ID0, EVENT_ID1}) {  // leave no flag raised
        wait_flag(PIPE_MTE1, PIPE_MTE2, side);
        wait_flag(PIPE_M, PIPE_MTE1, side);
    }
    wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
}
