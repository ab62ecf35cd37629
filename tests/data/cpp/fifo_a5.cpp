// fifo for a5, written by ptile.
// Compile it with --cce-aicore-arch=dav-c310.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

namespace ptile {
// A5's TPipe starts with credits on top of its free slots, so a fast producer could overrun the ring. This takes them
// away, and gives them back for the TPipe's destructor.
template <typename Pipe, bool unsplit>
struct ExactCredits {
    static constexpr TileSplitAxis split = unsplit ? TileSplitAxis::TILE_NO_SPLIT : TileSplitAxis::TILE_UP_DOWN;
    Pipe& pipe;
    AICORE explicit ExactCredits(Pipe& pipe) : pipe(pipe)
    {
#ifndef __CPU_SIM
        for (uint32_t i = 0; i < count(); ++i) pipe.prod.template allocate<split>();
#endif
    }
#ifndef __CPU_SIM
    AICORE ~ExactCredits()
    {
        for (uint32_t i = 0; i < count(); ++i) pipe.cons.template free<split>();
    }
    AICORE static uint32_t count() { return unsplit && get_subblockid() != 0 ? 0 : Pipe::SyncPeriod; }
#endif
};
} // namespace ptile

__global__ AICORE void fifo(
    __gm__ float* out, __gm__ half* a, __gm__ half* b, __gm__ float* ring, int64_t out_shape0, int64_t out_shape1,
    int64_t out_stride0, int64_t a_shape0, int64_t a_shape1, int64_t a_stride0, int64_t b_shape0, int64_t b_shape1,
    int64_t b_stride0, int64_t ring_shape0)
{
#ifdef __DAV_VEC__
    set_mask_norm();
    set_vector_mask(-1, -1);
#endif

    TPipe<0, Direction::DIR_C2V, 4096, 2> pipe(nullptr, 0, 0);
    ptile::ExactCredits<decltype(pipe), false> pipe_credits(pipe);
#ifdef __DAV_CUBE__
    {
        Tile<TileType::Mat, half, 32, 32, BLayout::ColMajor, 32, 32, SLayout::RowMajor> in_l1_0;
        TASSIGN(in_l1_0, 0);
        Tile<TileType::Mat, half, 32, 32, BLayout::ColMajor, 32, 32, SLayout::RowMajor> in_l1_1;
        TASSIGN(in_l1_1, 2048);
        TileLeft<half, 32, 32> left;
        TASSIGN(left, 0);
        TileRight<half, 32, 32> right;
        TASSIGN(right, 0);
        TileAcc<float, 32, 32> acc;
        TASSIGN(acc, 0);
        GlobalTensor<half, pto::Shape<1, 1, 1, 32, 32>, pto::Stride<1, 1, 1, -1, 1>> a_view(a, {}, {a_stride0});
        TLOAD(in_l1_0, a_view);
        GlobalTensor<half, pto::Shape<1, 1, 1, 32, 32>, pto::Stride<1, 1, 1, -1, 1>> b_view(b, {}, {b_stride0});
        TLOAD(in_l1_1, b_view);
        set_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID0);
        wait_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID0);
        TMOV(left, in_l1_0);
        TMOV(right, in_l1_1);
        set_flag(PIPE_MTE1, PIPE_M, EVENT_ID0);
        wait_flag(PIPE_MTE1, PIPE_M, EVENT_ID0);
        TMATMUL(acc, left, right);
        set_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
        wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
        TPUSH<decltype(pipe), decltype(acc), TileSplitAxis::TILE_UP_DOWN>(pipe, acc);
    }
#endif

#ifdef __DAV_VEC__
    {
        Tile<TileType::Vec, float, 16, 32> part;
        TASSIGN(part, 0);
        TPOP<decltype(pipe), decltype(part), TileSplitAxis::TILE_UP_DOWN>(pipe, part);
        const int64_t row = int64_t(get_subblockid()) * 16;
        set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
        wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
        TRELU(part, part);
        set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        GlobalTensor<float, pto::Shape<1, 1, 1, 16, 32>, pto::Stride<1, 1, 1, -1, 1>> out_view(
            out + row * out_stride0, {}, {out_stride0});
        TSTORE(out_view, part);
        set_flag(PIPE_MTE3, PIPE_V, EVENT_ID0);
        wait_flag(PIPE_MTE3, PIPE_V, EVENT_ID0);
        TFREE<decltype(pipe), TileSplitAxis::TILE_UP_DOWN>(pipe);
    }
#endif
}

#ifndef __CPU_SIM
extern "C" void launch_fifo(
    uint32_t blocks, void* stream, void* out, void* a, void* b, void* ring, int64_t out_shape0, int64_t out_shape1,
    int64_t out_stride0, int64_t a_shape0, int64_t a_shape1, int64_t a_stride0, int64_t b_shape0, int64_t b_shape1,
    int64_t b_stride0, int64_t ring_shape0)
{
    fifo<<<blocks, nullptr, stream>>>(
        (__gm__ float*)out, (__gm__ half*)a, (__gm__ half*)b, (__gm__ float*)ring, out_shape0, out_shape1, out_stride0,
        a_shape0, a_shape1, a_stride0, b_shape0, b_shape1, b_stride0, ring_shape0);
}
#endif
