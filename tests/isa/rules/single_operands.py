"""Sequences, comparisons, barriers and printing."""

import numpy as np

import ptile as pt
from tests.support.twins import Twins, call, tile


def compare(mode):
    return call(pt.tcmp, tile(pt.u8, 1, 32), tile(pt.i32, 1, 64), tile(pt.i32, 1, 64), mode)


TWINS = [
    Twins("a2a3 a5", "A tile is in `Vec`", *(call(pt.tprint, tile(pt.f32, 16, 16, loc=loc)) for loc in ("Acc", "Vec"))),
    Twins("a2a3 a5", "A view is ND, DN or NZ", *(call(pt.tprint, np.zeros(2, dtype)) for dtype in ("i8", "i4"))),
    Twins("a2a3", "compared only by `EQ` and `NE`", compare("LT"), compare("NE")),
    Twins("a5", "The pipe is MTE2", call(pt.tsync, "V"), call(pt.tsync, "MTE2")),
    Twins("a2a3 a5", "`dst` has one row", call(pt.tci, tile(pt.i32, 2, 8), 0), call(pt.tci, tile(pt.i32, 1, 8), 0)),
]
