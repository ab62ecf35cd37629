"""The types of the views that A5's headers compile."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import refused


def load_scales(order, shape, by_column):
    @pt.kernel(target="a5", sync="auto")
    def kernel(x):
        tile = pt.Tile(pt.f8e8m0, shape, loc="Mat", blayout=order, slayout=order, fractal=32)
        stride, layout = ((1, 64), "DN") if by_column else ((64, 1), "ND")
        pt.tload(tile, pt.GlobalTensor(x, shape, stride, layout=layout, dtype=pt.f8e8m0))

    return kernel.emit("cpp", np.zeros(2048, np.uint8))


@pytest.mark.parametrize(
    ("order", "shape", "by_column", "tag"),
    [("RowMajor", (32, 4), False, "MX_A_ND"), ("ColMajor", (4, 32), True, "MX_B_DN")],
)
def test_a_matrix_of_scales_is_viewed_in_pairs(order, shape, by_column, tag):
    text = load_scales(order, shape, by_column)
    assert "Shape<1, 1, 32, 2, 2>" in text and "Stride<1, 1, 64, 2, 1>" in text and tag in text


def test_scales_that_are_not_adjacent_along_k_are_refused():
    with refused("operand", "from the layout ND to NN"):
        load_scales("ColMajor", (4, 32), by_column=False)


def test_a_table_of_rows_has_the_constant_width_of_its_tile():
    @pt.kernel(target="a5", sync="auto")
    def kernel(table):
        pt.mgather(pt.Tile(pt.f32, (8, 24)), table, pt.Tile(pt.i32, (1, 8)))

    assert "Shape<1, 1, 1, -1, 24>" in kernel.emit("cpp", np.zeros((99, 24), np.float32))
