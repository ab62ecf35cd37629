// The double-buffered kernels of shapes.py, as C++ has them: with pointers, `int` indices and addresses that flip.
#include <pto/pto-inst.hpp>
using namespace pto;

template <typename T, int Rows, int Cols>
using View = GlobalTensor<T, Shape<1, 1, 1, Rows, Cols>, Stride<1, 1, 1, DYNAMIC, 1>>;

template <int Rows, int Cols, typename T>
AICORE inline View<T, Rows, Cols> part(__gm__ T* array, int number, int cols) {
    const int across = cols / Cols;
    return View<T, Rows, Cols>(array + number / across * Rows * cols + number % across * Cols, {}, {cols});
}

// out = 2 * x + 1
__global__ AICORE void ping_pong(__gm__ float* out, __gm__ float* x, int rows, int cols) {
    constexpr int ROWS = 64, COLS = 128, SIZE = ROWS * COLS * sizeof(float);
    const int count = rows / ROWS * (cols / COLS);
    auto fetch = [&](int number, int side) {
        Tile<TileType::Vec, float, ROWS, COLS> tile;
        TASSIGN(tile, side * SIZE);
        auto source = part<ROWS, COLS>(x, number, cols);
        wait_flag(PIPE_MTE3, PIPE_MTE2, event_t(side));
        TLOAD(tile, source);
        set_flag(PIPE_MTE2, PIPE_V, event_t(side));
    };
    set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
    set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID1);
    if (count > 0) fetch(0, 0);
    for (int number = 0, side = 0; number < count; ++number, side = 1 - side) {
        if (number + 1 < count) fetch(number + 1, 1 - side);
        Tile<TileType::Vec, float, ROWS, COLS> tile;
        TASSIGN(tile, side * SIZE);
        auto result = part<ROWS, COLS>(out, number, cols);
        wait_flag(PIPE_MTE2, PIPE_V, event_t(side));
        TMULS(tile, tile, 2.0f);
        pipe_barrier(PIPE_V);
        TADDS(tile, tile, 1.0f);
        PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
        TSTORE(result, tile);
        set_flag(PIPE_MTE3, PIPE_MTE2, event_t(side));
    }
    wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
    wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID1);
}

// c = a @ b. Each load fills two products' operands, one trip before the first of them.
__global__ AICORE void product(__gm__ float* c, __gm__ half* a, __gm__ half* b, int rows, int depth, int cols) {
    constexpr int M = 128, K = 64, N = 128;
    Tile<TileType::Mat, half, M, 2 * K, BLayout::ColMajor, M, 2 * K, SLayout::RowMajor> a_l1[2];
    Tile<TileType::Mat, half, 2 * K, N, BLayout::ColMajor, 2 * K, N, SLayout::RowMajor> b_l1[2];
    TileLeft<half, M, K> left[2];
    TileRight<half, K, N> right[2];
    TileAcc<float, M, N> acc;
    for (int side = 0; side < 2; ++side) {
        TASSIGN(a_l1[side], side * 4 * M * K);
        TASSIGN(b_l1[side], 8 * M * K + side * 4 * K * N);
        TASSIGN(left[side], side * 2 * M * K);
        TASSIGN(right[side], side * 2 * K * N);
    }
    TASSIGN(acc, 0);
    for (int number = get_block_idx(); number < rows / M * (cols / N); number += get_block_num()) {
        const int m = number / (cols / N) * M, n = number % (cols / N) * N;
        auto fetch = [&](int trip) {
            View<half, M, 2 * K> a_part(a + m * depth + trip * 2 * K, {}, {depth});
            View<half, 2 * K, N> b_part(b + trip * 2 * K * cols + n, {}, {cols});
            TLOAD(a_l1[trip % 2], a_part);
            TLOAD(b_l1[trip % 2], b_part);
        };
        fetch(0);
        for (int trip = 0; trip < depth / (2 * K); ++trip) {
            pipe_barrier(PIPE_ALL);
            if (trip + 1 < depth / (2 * K)) fetch(trip + 1);
            for (int side = 0; side < 2; ++side) {
                TEXTRACT(left[side], a_l1[trip % 2], 0, side * K);
                TEXTRACT(right[side], b_l1[trip % 2], side * K, 0);
                PtoSetWaitFlag<PIPE_MTE1, PIPE_M>();
                if (trip == 0 && side == 0) {
                    TMATMUL(acc, left[side], right[side]);
                } else {
                    TMATMUL_ACC(acc, acc, left[side], right[side]);
                }
            }
        }
        auto result = part<M, N>(c, number, cols);
        pipe_barrier(PIPE_ALL);
        TSTORE(result, acc);
    }
}

// Band i of out, which is Rows rows, is band table[i] of x. Blocks take the tiles in turn.
template <int Rows, int Cols>
AICORE inline void gather(__gm__ float* out, __gm__ float* x, __gm__ int* table, int rows, int cols) {
    Tile<TileType::Vec, float, Rows, Cols> tile;
    TASSIGN(tile, 0);
    const int across = cols / Cols;
    for (int number = get_block_idx(); number < rows / Rows * across; number += get_block_num()) {
        View<float, Rows, Cols> source(x + table[number / across] * Rows * cols + number % across * Cols, {}, {cols});
        auto result = part<Rows, Cols>(out, number, cols);
        TLOAD(tile, source);
        PtoSetWaitFlag<PIPE_MTE2, PIPE_MTE3>();
        TSTORE(result, tile);
        PtoSetWaitFlag<PIPE_MTE3, PIPE_MTE2>();
    }
}

__global__ AICORE void gather_1x128(__gm__ float* out, __gm__ float* x, __gm__ int* table, int rows, int cols) {
    gather<1, 128>(out, x, table, rows, cols);
}

__global__ AICORE void gather_16x16(__gm__ float* out, __gm__ float* x, __gm__ int* table, int rows, int cols) {
    gather<16, 16>(out, x, table, rows, cols);
}
