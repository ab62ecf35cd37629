// Softmax along rows of at most WIDTH floats.
//   ptile check examples/cpp/softmax.cpp output:f32:100x1000 randn:f32:100x1000 100 1000 --blocks 4
#include <pto/pto-inst.hpp>
using namespace pto;

constexpr int HEIGHT = 8, WIDTH = 1024;  // eight floats are the shortest column that a tile can be

using Rows = Tile<TileType::Vec, float, HEIGHT, WIDTH, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
using Column = Tile<TileType::Vec, float, HEIGHT, 1, BLayout::ColMajor, DYNAMIC, 1>;
using View = GlobalTensor<float, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, 1>>;

__global__ AICORE void softmax(__gm__ float* out, __gm__ float* x, int rows, int cols) {
    for (int r = get_block_idx() * HEIGHT; r < rows; r += get_block_num() * HEIGHT) {
        const int height = min(HEIGHT, rows - r);
        Rows tile(height, cols), tmp(HEIGHT, WIDTH);
        Column column(height);
        TASSIGN(tile, 0);
        TASSIGN(tmp, HEIGHT * WIDTH * sizeof(float));
        TASSIGN(column, 2 * HEIGHT * WIDTH * sizeof(float));
        View source(x + r * cols, {height, cols}, {cols}), result(out + r * cols, {height, cols}, {cols});

        TLOAD(tile, source);
        PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();
        TROWMAX(column, tile, tmp);
        pipe_barrier(PIPE_V);
        TROWEXPANDSUB(tile, tile, column);
        pipe_barrier(PIPE_V);
        TEXP(tile, tile);
        pipe_barrier(PIPE_V);
        TROWSUM(column, tile, tmp);
        pipe_barrier(PIPE_V);
        TROWEXPANDDIV(tile, tile, column);
        PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
        TSTORE(result, tile);
        PtoSetWaitFlag<PIPE_MTE3, PIPE_MTE2>();
    }
}
