"""Twins for the places where a device's header does not compute what PTO's documentation says."""

import ptile as pt
from tests.support.twins import Twins, as_written, call, tile


def counting_down(start):
    return call(pt.tci, tile(pt.i32, 1, 8), start, tile(pt.f32, 1, 192), descending=True)


def comparing(cols):
    return call(pt.tcmp, tile(pt.u8, 2, 32), tile(pt.f32, 2, 8), tile(pt.f32, 2, cols, valid=(2, 8)), "EQ")


def with_scalar_tile(dtype):
    return call(pt.tcmps, tile(pt.u8, 1, 32), tile(dtype, 1, 32), tile(dtype, 1, 32), "EQ")


def pair_sums(cols):
    return as_written(call(pt.tpairreducesum, tile(pt.f32, 2, cols, valid=(2, 64)), tile(pt.f32, 2, 64)))


TWINS = [
    Twins("a2a3", "a descending sequence starts at 0", counting_down(5), counting_down(0)),
    Twins("a5", "mixes up their pitches", comparing(16), comparing(8)),
    Twins("a5", "is not given as a tile", with_scalar_tile(pt.i64), with_scalar_tile(pt.i32)),
    Twins("a5", "pack the rows of the result", pair_sums(64), pair_sums(128)),
]
