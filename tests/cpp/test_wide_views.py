"""A view that is wider than its tile's valid size. With one row, a device moves the valid columns and no more."""

import numpy as np
import pytest

from tests.support.common import refused
from tests.support.cpp import load_cpp

KERNEL = """__global__ void k(float* out, float* x, int n) {
    GlobalTensor<float, Shape<1, 1, 1, ROWS, 32>, Stride<1, 1, 1, 32, 1>> from(x), to(out);
    Tile<TileType::Vec, float, ROWS, 64, BLayout::RowMajor, DYNAMIC, DYNAMIC> tile(ROWS, n);
    TASSIGN(tile, 0);
    TLOAD(tile, from);
    pipe_barrier(PIPE_ALL);
    TSTORE(to, tile);
}"""


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_one_row_may_end_with_its_array(tmp_path, target):
    kernel = load_cpp(tmp_path, KERNEL.replace("ROWS", "1"), target=target)
    x, out = np.arange(1, 21, dtype=np.float32), np.zeros(64, np.float32)
    assert kernel.check(out, x, 20).ok
    assert out.tolist() == [*x, *[0] * 44]
    with refused("operand", "is 1x32, and the valid size of `tile` is 1x40"):
        kernel.run(out, out.copy(), 40, engine="reference")


def test_several_rows_are_refused(tmp_path):
    """A2A3 would skip the view's own gap after each shorter row."""
    kernel, x = load_cpp(tmp_path, KERNEL.replace("ROWS", "2")), np.zeros(64, np.float32)
    with refused("operand", "is 2x32, and the valid size of `tile` is 2x20"):
        kernel.run(x.copy(), x, 20, engine="reference")
