// The `eleven_widths` of shape_kernels.py as C++ has it: a double-buffered SwiGLU, which picks one of eleven instances
// of a template from its sizes.
#include <pto/pto-inst.hpp>
using namespace pto;

#ifdef __DAV_VEC__
constexpr uint32_t AREA = 16384, SLOT = AREA * sizeof(half);

template <uint32_t Width>
using Stripe = Tile<TileType::Vec, half, AREA / Width, Width, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
using Window = GlobalTensor<half, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, 1>>;

struct Place {
    uint32_t row, col, height, width;
};

struct Job {
    __gm__ half *out, *x;
    uint32_t rows, cols;

    AICORE uint32_t across(uint32_t width) const { return (cols + width - 1) / width; }
    AICORE uint32_t count(uint32_t width) const { return (rows + AREA / width - 1) / (AREA / width) * across(width); }
    AICORE Place place(uint32_t number, uint32_t width) const {
        const uint32_t row = number / across(width) * (AREA / width), col = number % across(width) * width;
        return {row, col, min(AREA / width, rows - row), min(width, cols - col)};
    }
};

AICORE inline Window window(__gm__ half* first, uint32_t pitch, const Place& at) {
    return Window(first + at.row * pitch + at.col, {at.height, at.width}, {pitch});
}

template <uint32_t Width> AICORE void fetch(const Job& job, const Place& at, int side) {
    Stripe<Width> gates(at.height, at.width), values(at.height, at.width);
    TASSIGN(gates, 3 * side * SLOT);
    TASSIGN(values, (3 * side + 1) * SLOT);
    Window left = window(job.x, 2 * job.cols, at), right = window(job.x + job.cols, 2 * job.cols, at);
    wait_flag(PIPE_V, PIPE_MTE2, event_t(side));
    TLOAD(gates, left);
    TLOAD(values, right);
    set_flag(PIPE_MTE2, PIPE_V, event_t(side));
}

template <uint32_t Width> AICORE void finish(const Job& job, const Place& at, int side) {
    Stripe<Width> gates(at.height, at.width), values(at.height, at.width), result(at.height, at.width);
    TASSIGN(gates, 3 * side * SLOT);
    TASSIGN(values, (3 * side + 1) * SLOT);
    TASSIGN(result, (3 * side + 2) * SLOT);
    wait_flag(PIPE_MTE2, PIPE_V, event_t(side));
    wait_flag(PIPE_MTE3, PIPE_V, event_t(side));
    TMULS(result, gates, half(-1.5));
    pipe_barrier(PIPE_V);
    TEXP(result, result);
    pipe_barrier(PIPE_V);
    TADDS(result, result, half(1));
    pipe_barrier(PIPE_V);
    TDIV(result, gates, result);
    pipe_barrier(PIPE_V);
    TMUL(result, result, values);
    set_flag(PIPE_V, PIPE_MTE2, event_t(side));
    PtoSetWaitFlag<PIPE_V, PIPE_MTE3>(event_t(side), event_t(side));
    Window destination = window(job.out, job.cols, at);
    TSTORE(destination, result);
    set_flag(PIPE_MTE3, PIPE_V, event_t(side));
}

template <uint32_t Width> AICORE void gated_rows(const Job& job) {
    const uint32_t count = job.count(Width), first = get_block_idx(), step = get_block_num();
    if (first >= count) return;
    for (int side = 0; side < 2; ++side) {
        set_flag(PIPE_V, PIPE_MTE2, event_t(side));
        set_flag(PIPE_MTE3, PIPE_V, event_t(side));
    }
    fetch<Width>(job, job.place(first, Width), 0);
    for (uint32_t number = first, side = 0; number < count; number += step, side ^= 1) {
        if (number + step < count) fetch<Width>(job, job.place(number + step, Width), side ^ 1);
        finish<Width>(job, job.place(number, Width), side);
    }
    for (int side = 0; side < 2; ++side) {
        wait_flag(PIPE_V, PIPE_MTE2, event_t(side));
        wait_flag(PIPE_MTE3, PIPE_V, event_t(side));
    }
}
#endif

__global__ AICORE void eleven_widths(__gm__ half* out, __gm__ half* x, uint32_t rows, uint32_t cols) {
#ifdef __DAV_VEC__
    const Job job{out, x, rows, cols};
    uint32_t best = 16;  // the width that takes the fewest tiles
    for (uint32_t width = 32; width <= AREA; width *= 2)
        if (job.count(width) <= job.count(best)) best = width;
    switch (best) {
        case 16: return gated_rows<16>(job);
        case 32: return gated_rows<32>(job);
        case 64: return gated_rows<64>(job);
        case 128: return gated_rows<128>(job);
        case 256: return gated_rows<256>(job);
        case 512: return gated_rows<512>(job);
        case 1024: return gated_rows<1024>(job);
        case 2048: return gated_rows<2048>(job);
        case 4096: return gated_rows<4096>(job);
        case 8192: return gated_rows<8192>(job);
        default: return gated_rows<16384>(job);
    }
#endif
}
