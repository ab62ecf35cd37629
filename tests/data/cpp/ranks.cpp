// ranks for a2a3, written by ptile.
// Compile it with --cce-aicore-arch=dav-c220-vec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

namespace ptile {
AICORE inline int64_t maximum(int64_t a, int64_t b) { return b > a ? b : a; }
// Python's //, which rounds down.
AICORE inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
} // namespace ptile

__global__ AICORE void ranks(
    __gm__ int64_t* world, __gm__ float* out, __gm__ float* x, __gm__ int32_t* signal, __gm__ uint8_t* workspace,
    int64_t world_shape0, int64_t out_shape0, int64_t x_shape0, int64_t signal_shape0, int64_t workspace_shape0)
{
    set_mask_norm();
    set_vector_mask(-1, -1);

    comm::AsyncSession sessions[1];
    Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, DYNAMIC, DYNAMIC> acc(1, 64);
    TASSIGN(acc, 0);
    Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, DYNAMIC, DYNAMIC> received(1, 64);
    TASSIGN(received, 256);
    const int64_t value = world[0];
    const int64_t peer = 1 - value;
    const int64_t value_2 = world[2];
    const int64_t value_3 = world[3];
    const int64_t value_4 = world[0];
    using Member = GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>>;
    Member members[] = {
        Member(x + ptile::floor_div(value_2 * 8, 32), {x_shape0}, {x_shape0}),
        Member(x + ptile::floor_div(value_3 * 8, 32), {x_shape0}, {x_shape0}),
    };
    comm::ParallelGroup<Member> group(members, 2, value_4);
    GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> out_view(
        out, {out_shape0}, {out_shape0});
    const unsigned acc_rows = acc.GetValidRow(), acc_cols = acc.GetValidCol();
    acc.SetValidShape(
        acc_rows < unsigned(1) ? acc_rows : unsigned(1),
        acc_cols < unsigned(ptile::maximum(x_shape0, 1)) ? acc_cols : unsigned(ptile::maximum(x_shape0, 1)));
    const unsigned recv_rows = received.GetValidRow(), recv_cols = received.GetValidCol();
    received.SetValidShape(
        recv_rows < unsigned(1) ? recv_rows : unsigned(1),
        recv_cols < unsigned(ptile::maximum(x_shape0, 1)) ? recv_cols : unsigned(ptile::maximum(x_shape0, 1)));
    comm::TREDUCE(group, out_view, acc, received, comm::ReduceOp::Max);
    acc.SetValidShape(acc_rows, acc_cols);
    received.SetValidShape(recv_rows, recv_cols);
    const int64_t value_5 = world[2 + peer];
    GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> out_view_2(
        out + ptile::floor_div(value_5 * 8, 32), {out_shape0}, {out_shape0});
    GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> x_view(x, {x_shape0}, {x_shape0});
    const unsigned stage_rows = acc.GetValidRow(), stage_cols = acc.GetValidCol();
    acc.SetValidShape(
        stage_rows < unsigned(1) ? stage_rows : unsigned(1),
        stage_cols < unsigned(ptile::maximum(out_shape0, 1)) ? stage_cols : unsigned(ptile::maximum(out_shape0, 1)));
    comm::TPUT<AtomicType::AtomicAdd>(out_view_2, x_view, acc);
    acc.SetValidShape(stage_rows, stage_cols);
    Tile<TileType::Vec, uint8_t, 1, 256> tile2;
    TASSIGN(tile2, 512);
    comm::BuildAsyncSession(tile2, (__gm__ uint8_t*)(workspace), sessions[0]);
    const int64_t session = 0;
    const int64_t value_6 = world[2 + peer];
    GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<-1, -1, -1, -1, 1>> out_view_3(
        out, {x_shape0}, {x_shape0, x_shape0, x_shape0, x_shape0});
    GlobalTensor<float, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<-1, -1, -1, -1, 1>> x_view_2(
        x + ptile::floor_div(value_6 * 8, 32), {x_shape0}, {x_shape0, x_shape0, x_shape0, x_shape0});
    const int64_t event = comm::TGET_ASYNC(out_view_3, x_view_2, sessions[session]).handle;
    comm::AsyncEvent(event, comm::DmaEngine::SDMA).Wait(sessions[session]);
    const int64_t value_7 = world[2 + peer];
    GlobalTensor<int32_t, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> signal_view(
        signal + ptile::floor_div(value_7 * 8, 32), {signal_shape0}, {signal_shape0});
    comm::TNOTIFY(signal_view, int32_t(peer + 1), comm::NotifyOp::Set);

    while (true) {
        GlobalTensor<int32_t, pto::Shape<1, 1, 1, 1, -1>, pto::Stride<1, 1, 1, -1, 1>> signal_view_2(
            signal, {signal_shape0}, {signal_shape0});
        const bool value_8 = comm::TTEST(signal_view_2, 1, comm::WaitCmp::GE);
        if (value_8) break;
    }
}

#ifndef __CPU_SIM
extern "C" void launch_ranks(
    uint32_t blocks, void* stream, void* world, void* out, void* x, void* signal, void* workspace, int64_t world_shape0,
    int64_t out_shape0, int64_t x_shape0, int64_t signal_shape0, int64_t workspace_shape0)
{
    ranks<<<blocks, nullptr, stream>>>(
        (__gm__ int64_t*)world, (__gm__ float*)out, (__gm__ float*)x, (__gm__ int32_t*)signal,
        (__gm__ uint8_t*)workspace, world_shape0, out_shape0, x_shape0, signal_shape0, workspace_shape0);
}
#endif
