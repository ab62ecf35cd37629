// A mixed kernel for A2A3: out = relu(a @ b), with 64 rows of a for each block. The cube core leaves its product in a
// workspace and signals. Each of the block's two vector cores then finishes half of the rows.
//   ptile check examples/cpp/matmul_relu.cpp output:f32:128x64 randn:f16:128x64 randn:f16:64x64 workspace:f32:128x64 null --blocks 2
#include <pto/pto-inst.hpp>
using namespace pto;

constexpr int SIZE = 64, HALF = SIZE / 2;
constexpr int READY = 0;       // the id of the cross-core flag
constexpr int TO_VECTORS = 2;  // its mode: between a block's cube core and its vector cores

template <typename T, int Rows>
using View = GlobalTensor<T, Shape<1, 1, 1, Rows, SIZE>, Stride<1, 1, 1, SIZE, 1>>;

__global__ AICORE void matmul_relu(__gm__ float* out, __gm__ half* a, __gm__ half* b, __gm__ float* workspace,
                                   __gm__ uint8_t* ffts) {
    set_ffts_base_addr((uint64_t)ffts);
    const int start = get_block_idx() * SIZE * SIZE;

#ifdef __DAV_CUBE__
    Tile<TileType::Mat, half, SIZE, SIZE, BLayout::ColMajor, SIZE, SIZE, SLayout::RowMajor> a_l1, b_l1;
    TileLeft<half, SIZE, SIZE> left;
    TileRight<half, SIZE, SIZE> right;
    TileAcc<float, SIZE, SIZE> acc;
    TASSIGN(a_l1, 0);
    TASSIGN(b_l1, SIZE * SIZE * sizeof(half));
    TASSIGN(left, 0);
    TASSIGN(right, 0);
    TASSIGN(acc, 0);
    View<half, SIZE> a_rows(a + start), whole_b(b);
    View<float, SIZE> product(workspace + start);

    TLOAD(a_l1, a_rows);
    TLOAD(b_l1, whole_b);
    PtoSetWaitFlag<PIPE_MTE2, PIPE_MTE1>();
    TMOV(left, a_l1);
    TMOV(right, b_l1);
    PtoSetWaitFlag<PIPE_MTE1, PIPE_M>();
    TMATMUL(acc, left, right);
    PtoSetWaitFlag<PIPE_M, PIPE_FIX>();
    TSTORE(product, acc);
    ffts_cross_core_sync(PIPE_FIX, 1 | TO_VECTORS << 4 | READY << 8);
#endif

#ifdef __DAV_VEC__
    const int own = start + get_subblockid() * HALF * SIZE;
    Tile<TileType::Vec, float, HALF, SIZE> rows;
    TASSIGN(rows, 0);
    View<float, HALF> product(workspace + own), result(out + own);

    wait_flag_dev(READY);
    TLOAD(rows, product);
    PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();
    TRELU(rows, rows);
    PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
    TSTORE(result, rows);
#endif
}
