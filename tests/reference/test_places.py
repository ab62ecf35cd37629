"""A place in memory reads and writes the elements that its digits name, whether or not NumPy can view it."""

import numpy as np
from hypothesis import given, strategies as st

from ptile.machine.dtypes import i16
from ptile.reference.memory import ConcreteAxis, Place


@st.composite
def axes(draw, unit):
    """Its digits have strides that keep them apart, in any order."""
    sizes = draw(st.lists(st.integers(1, 3), max_size=2))
    whole = int(np.prod(sizes)) if draw(st.booleans()) else 1
    strides = draw(st.permutations([unit * 16**k for k in range(len(sizes))]))
    last = unit * 16 ** len(sizes)
    return ConcreteAxis(
        whole * draw(st.integers(0, 2)), (*strides, last), tuple(sizes), whole * draw(st.integers(0, 1))
    )


def offsets(axis):
    for position in range(axis.start, axis.start + axis.length):
        digits = np.unravel_index(position, (100, *axis.sizes[::-1]))
        yield int(np.dot(digits[::-1], axis.strides))


@given(axes(4), axes(1), st.booleans())
def test_reading_and_writing_follow_the_digits(rows, cols, one_row):
    elements = np.arange(1 << 13, dtype=np.int16)
    place = Place(elements.view(np.uint8), i16, 6, rows, cols)
    index = 3 + np.add.outer([*offsets(rows)], [*offsets(cols)]).astype(int)
    np.testing.assert_array_equal(place.read(), index)

    values = -(index[:1] if one_row else index).astype(np.int16)
    wanted = elements.copy()
    wanted[index] = values
    place.write(values)
    np.testing.assert_array_equal(elements, wanted)


def test_fractals_are_read_row_major_so_that_products_round_as_they_did():
    rows, cols = ConcreteAxis(8, (1, 4), (4,), 0), ConcreteAxis(3, (8,), (), 0)
    assert Place(np.zeros(48, np.uint8), i16, 0, rows, cols).read().flags.c_contiguous
