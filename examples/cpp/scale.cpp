// out = factor * x, for any length. Blocks take pieces of the array in turn.
//   ptile check examples/cpp/scale.cpp:'scale<half>' output:f16:50000 randn:f16:50000 2.5 50000 --blocks 4
#include <pto/pto-inst.hpp>
using namespace pto;

constexpr int PIECE = 4096;

template <typename T>
__global__ AICORE void scale(__gm__ T* out, __gm__ T* x, float factor, int length) {
    using Row = Tile<TileType::Vec, T, 1, PIECE, BLayout::RowMajor, 1, DYNAMIC>;
    using View = GlobalTensor<T, Shape<1, 1, 1, 1, DYNAMIC>, Stride<1, 1, 1, PIECE, 1>>;

    for (int start = get_block_idx() * PIECE; start < length; start += get_block_num() * PIECE) {
        const int count = min(PIECE, length - start);
        Row row(count);
        TASSIGN(row, 0);
        View source(x + start, {count}), result(out + start, {count});

        TLOAD(row, source);
        PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();
        TMULS(row, row, T(factor));
        PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
        TSTORE(result, row);
        PtoSetWaitFlag<PIPE_MTE3, PIPE_MTE2>();  // the next load must not overwrite what is still being stored
    }
}
