"""What emitted C++ puts round `mgather` and `mscatter`."""

import numpy as np

import ptile as pt


@pt.kernel(sync="auto")
def look_up(table, rows, coalesce: pt.Const):
    dst = pt.Tile(pt.f32, (8, 16), valid=(rows, 16))
    indexes = pt.Tile(pt.i32, (1, 8) if coalesce == "Row" else (8, 16))
    pt.texpands(indexes, 0)
    pt.mgather(dst, pt.GlobalTensor(table, (4, 16), (16, 1)), indexes, coalesce=coalesce)
    pt.mscatter(pt.GlobalTensor(table, (4, 16), (16, 1)), dst, indexes, coalesce=coalesce)


TABLE = np.zeros((4, 16), np.float32)


def test_a5_gets_indices_and_a_table_that_are_as_dynamic_as_the_tile():
    by_row, by_element = (look_up.emit("cpp", TABLE, 3, mode, target="a5") for mode in ("Row", "Elem"))
    assert "int32_t, 1, 8, BLayout::RowMajor, 1, DYNAMIC> " in by_row and "pto::Shape<1, 1, 1, 4, -1>" in by_row
    assert "int32_t, 8, 16, BLayout::RowMajor, DYNAMIC, DYNAMIC> " in by_element


def test_a2a3_flushes_its_scalar_cache_round_single_elements():
    texts = (look_up.emit("cpp", TABLE, 3, mode, target="a2a3") for mode in ("Row", "Elem"))
    assert [text.count("ENTIRE_DATA_CACHE") for text in texts] == [0, 3]
