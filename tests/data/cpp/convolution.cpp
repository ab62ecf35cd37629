// convolution for a5, written by ptile.
// Compile it with --cce-aicore-arch=dav-c310-cube.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

__global__ AICORE void convolution(
    __gm__ float* out, __gm__ half* x, __gm__ half* weights, int64_t out_shape0, int64_t x_shape0,
    int64_t weights_shape0)
{
    ConvTile<TileType::Mat, half, 1024, Layout::NC1HWC0, ConvTileShape<1, 1, 4, 8, 16>> image;
    TASSIGN(image, 0);
    image.SetFmapH(4);
    image.SetFmapW(8);
    image.SetChannelSize(16);
    image.SetFilterH(3);
    image.SetFilterW(3);
    image.SetStrideH(1);
    image.SetStrideW(2);
    image.SetPadList(0, 1);
    image.SetPadList(1, 1);
    image.SetPadList(2, 1);
    image.SetPadList(3, 1);
    image.SetPadValue(half(0.5f));
    Tile<TileType::Mat, half, 144, 16, BLayout::ColMajor, 144, 16, SLayout::RowMajor> in_l1;
    TASSIGN(in_l1, 1024);
    TileRight<half, 144, 16> right;
    TASSIGN(right, 0);
    TileLeft<half, 16, 144> left;
    TASSIGN(left, 0);
    TileAcc<float, 16, 16> acc;
    TASSIGN(acc, 0);
    GlobalTensor<half, pto::Shape<1, 1, 4, 8, 16>, pto::Stride<512, 512, 128, 16, 1>, Layout::NC1HWC0> x_view(x);
    TLOAD(image, x_view);
    GlobalTensor<half, pto::Shape<1, 1, 1, 144, 16>, pto::Stride<1, 1, 1, 16, 1>> weights_view(weights);
    TLOAD(in_l1, weights_view);
    set_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID0);
    wait_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID0);
    image.SetDstStride(1);
    TIMG2COL<decltype(left), decltype(image), SetFmatrixMode::FMATRIX_A_AUTO>(left, image, 0, 0);
    TMOV(right, in_l1);
    set_flag(PIPE_MTE1, PIPE_M, EVENT_ID0);
    wait_flag(PIPE_MTE1, PIPE_M, EVENT_ID0);
    TMATMUL(acc, left, right);
    set_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
    wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
    GlobalTensor<float, pto::Shape<1, 1, 1, 16, 16>, pto::Stride<1, 1, 1, 16, 1>> out_view(out);
    TSTORE<decltype(acc), decltype(out_view), AtomicType::AtomicNone, ReluPreMode::NormalRelu>(out_view, acc);
}

#ifndef __CPU_SIM
extern "C" void launch_convolution(
    uint32_t blocks, void* stream, void* out, void* x, void* weights, int64_t out_shape0, int64_t x_shape0,
    int64_t weights_shape0)
{
    convolution<<<blocks, nullptr, stream>>>(
        (__gm__ float*)out, (__gm__ half*)x, (__gm__ half*)weights, out_shape0, x_shape0, weights_shape0);
}
#endif
