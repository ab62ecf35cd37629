"""Tiles of fp4 with rows of 16 bytes, which only C++ can declare."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.common import assert_same, refused
from tests.support.cpp import load_cpp

KERNEL = """
template <class T> using View = GlobalTensor<T, Shape<1, 1, 1, 4, 32>, Stride<1, 1, 1, 32, 1>>;
template <class T, int Cols> using Rows = Tile<TileType::Vec, T, 4, Cols, BLayout::RowMajor, 4, 32>;
__global__ void k(bfloat16_t* out, uint8_t* x) {
    View<float4_e2m1x2_t> from((float4_e2m1x2_t*)x); View<bfloat16_t> to(out);
    Rows<float4_e2m1x2_t, 32> codes; Rows<bfloat16_t, WIDTH> values;
    TASSIGN(codes, 0), TASSIGN(values, 1024);
    TLOAD(codes, from);
    pipe_barrier(PIPE_ALL);
    TCVT(values, codes, RoundMode::CAST_RINT);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, values);
}"""


@pytest.mark.parametrize("width", [32, 64])
def test_they_are_converted_only_as_one_run(tmp_path, width):
    kernel = load_cpp(tmp_path, KERNEL.replace("WIDTH", str(width)), target="a5")
    x, out = np.arange(64, dtype=np.uint8) * 3, np.zeros(128, ml_dtypes.bfloat16)
    if width == 64:  # the device would go row by row, and every second row starts within a block
        with refused("alignment", "has 16 bytes"):
            kernel.check(out, x)
        return
    assert kernel.check(out, x).ok
    kernel.run(out, x)
    assert_same(out, np.stack([x & 15, x >> 4], -1).ravel().view(ml_dtypes.float4_e2m1fn).astype(out.dtype))
