// Adds two arrays of floats. Each block takes every `block_num`-th piece.
#include <pto/pto-inst.hpp>

using namespace pto;

template <int Width>
__global__ AICORE void add(__gm__ float* sum, __gm__ float* x, __gm__ float* y, int pieces) {
    using Piece = GlobalTensor<float, Shape<1, 1, 1, 1, Width>, Stride<1, 1, 1, Width, 1>>;
    using Row = Tile<TileType::Vec, float, 1, Width>;
    Row a, b, c;
    TASSIGN(a, 0);
    TASSIGN(b, 4 * Width);
    TASSIGN(c, 8 * Width);

    for (int k = get_block_idx(); k < pieces; k += get_block_num()) {
        Piece from_x(x + k * Width), from_y(y + k * Width), to(sum + k * Width);
        TLOAD(a, from_x);
        TLOAD(b, from_y);
#ifndef PLANT_RACE  // without this flag, the addition does not wait for its operands
        set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
        wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
#endif
        TADD(c, a, b);
        set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        TSTORE(to, c);
        pipe_barrier(PIPE_ALL);
    }
}

// `count` is a multiple of 256.
extern "C" void launch_add(uint32_t blocks, void* stream, float* sum, float* x, float* y, int count) {
    add<256><<<blocks, nullptr, stream>>>(sum, x, y, count / 256);
}
