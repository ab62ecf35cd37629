"""Rounding, and the error of the functions that the engines approximate."""

import math
from fractions import Fraction

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random

MODES = ["CAST_RINT", "CAST_ROUND", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC", "CAST_ODD"]


def applied(engine, instruction, dtype, *operands, target="generic"):
    """Arrays among the operands become one-row tiles."""
    with pt.Core(target, engine) as core:
        tiles = [pt.Tile(x.dtype, (1, x.size)) if isinstance(x, np.ndarray) else x for x in operands]
        for tile, x in zip(tiles, operands):
            if isinstance(x, np.ndarray):
                core.write(tile, x[None])
        dst = pt.Tile(dtype, (1, next(x.size for x in operands if isinstance(x, np.ndarray))))
        instruction(dst, *tiles)
        return core.read(dst)[0]


def choose(x, low, high, mode, low_is_even):
    """Which of the two neighbours of `x` a mode takes, in exact arithmetic."""
    if x in (low, high):
        return x
    inner, outer = (low, high) if x > 0 else (high, low)
    even, odd = (low, high) if low_is_even else (high, low)
    if mode in ("CAST_RINT", "CAST_ROUND"):
        tie = even if mode == "CAST_RINT" else outer
        return tie if x - low == high - x else low if x - low < high - x else high
    return {"CAST_FLOOR": low, "CAST_CEIL": high, "CAST_TRUNC": inner, "CAST_ODD": odd}[mode]


def narrowed(value, digits, least_exponent, mode):
    x = Fraction(value)
    unit = Fraction(2) ** (max(math.frexp(value)[1], least_exponent) - digits)
    below = x // unit
    return float(choose(x, below * unit, (below + 1) * unit, mode, below % 2 == 0))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("source", "name", "digits", "least_exponent"),
    [
        (np.float32, "f16", 11, -13),
        (np.float32, "bf16", 8, -125),
        (np.int32, "f32", 24, -125),
        (np.int64, "f32", 24, -125),
        (np.int16, "f16", 11, -13),
    ],
)
def test_narrowing_to_a_float(source, name, digits, least_exponent, mode, engine):
    x = random(300, source)
    if source is np.float32:
        x *= np.float32(2) ** np.random.default_rng(1).integers(-28, 13, x.size)
    bits, width = x.view(f"i{x.itemsize}"), 24 if source is np.float32 else x.itemsize * 8 - 1
    bits[:150] &= -1 << width - digits - 1  # ties and exact values
    got = applied(engine, pt.tcvt, getattr(pt, name), x, mode)
    assert got.astype(np.float64).tolist() == [narrowed(v, digits, least_exponent, mode) for v in x.tolist()]


@pytest.mark.parametrize("mode", [*MODES, "CAST_NONE"])
def test_rounding_to_an_integer(mode, engine):
    x = np.concatenate([np.arange(-12, 13) / 4, [0.49999997, -0.49999997, 8388607.5, -8388609]]).astype(np.float32)
    rule = "CAST_TRUNC" if mode == "CAST_NONE" else mode
    want = [choose(Fraction(v), math.floor(v), math.floor(v) + 1, rule, math.floor(v) % 2 == 0) for v in x.tolist()]
    assert applied(engine, pt.tcvt, pt.i32, x, mode).tolist() == want


def test_saturation(engine):
    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, 70000, -40000])
    assert applied(engine, pt.tcvt, pt.i32, x).tolist() == [0, *[2**31 - 1, -(2**31)] * 2, 70000, -40000]
    assert applied(engine, pt.tcvt, pt.i16, x, "CAST_RINT", "ON").tolist() == [0, *[32767, -32768] * 3]
    assert applied(engine, pt.tcvt, pt.i16, x[5:]).tolist() == [70000 - 65536, -40000 + 65536]
    assert_same(
        applied(engine, pt.tcvt, pt.f16, x), np.float16([np.nan, np.inf, -np.inf, 65504, -65504, 65504, -40000])
    )
    assert applied(engine, pt.tcvt, pt.f16, x[5:6], "CAST_RINT", "OFF")[0] == np.inf


@pytest.mark.parametrize("name", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("instruction", "function"),
    [(pt.tadd, np.add), (pt.tmul, np.multiply), (pt.tdiv, np.divide), (pt.tmax, np.maximum)],
    ids=["add", "mul", "div", "max"],
)
def test_narrow_floats_round_once(name, instruction, function, engine):
    a = np.arange(1 << 16, dtype=np.uint16).view(getattr(pt, name))
    b = np.random.default_rng(0).permutation(a)
    with np.errstate(all="ignore"):
        assert_same(applied(engine, instruction, a.dtype, a, b), function(a, b))


def test_a_scalar_is_rounded_once(engine):
    above_a_tie = 1 + 2**-11 + 2**-40  # f32 would make it the tie, which then rounds down
    assert applied(engine, pt.tadds, pt.f16, np.zeros(4, np.float16), above_a_tie)[0] == 1 + 2**-10


@pytest.mark.parametrize(("instruction", "function"), [(pt.texp, np.exp), (pt.tlog, np.log)], ids=["exp", "log"])
def test_exp_and_log_are_within_two_ulp(instruction, function, engine):
    special = [0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, -104.1, 1e-45]
    x = np.concatenate(
        [random(1 << 17, np.uint32).view(np.float32), np.float32(np.linspace(-105, 90, 1 << 16)), np.float32(special)]
    )
    got = applied(engine, instruction, pt.f32, x)
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.float64))
        want = exact.astype(np.float32)
    finite = np.isfinite(want)
    assert_same(got[~finite], want[~finite])
    assert (np.abs(got[finite] - exact[finite]) <= 2 * np.spacing(np.abs(want[finite])).astype(np.float64)).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_division_never_traps(dtype, engine):
    info = np.iinfo(dtype)
    edges = sorted({info.min, info.min + 1, max(info.min, -7), max(info.min, -1), 0, 1, 3, info.max - 1, info.max})
    a, b = (np.array(grid, dtype) for grid in zip(*[(x, y) for x in edges for y in edges]))
    quotients = [int(Fraction(x, y)) if y else 0 for x, y in zip(a.tolist(), b.tolist())]
    assert applied(engine, pt.tdiv, dtype, a, b).tolist() == [q if q <= info.max else info.min for q in quotients]


def test_a2a3_divides_in_place_by_multiplying(engine):
    x = random((4, 64))
    for target, want in (("a2a3", x * (1 / np.float32(7))), ("a5", x / np.float32(7))):
        with pt.Core(target, engine) as core:
            tile = pt.Tile(pt.f32, x.shape)
            core.write(tile, x)
            pt.tdivs(tile, tile, 7.0)
            assert_same(core.read(tile), want)


def test_a_row_sum_pairs_neighbours(engine):
    with pt.Core("a5", engine) as core:
        src, dst = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8), valid=(1, 1))
        core.write(src, [[2**24, 1, 1, -(2**24), 0, 0, 0, 0]])
        pt.trowsum(dst, src)
        assert core.read(dst)[0, 0] == 1


@pytest.mark.parametrize("shape", [(1, 16), (16, 1)])
def test_a2a3_spreads_a_whole_line_over_blocks(shape, engine):
    x = random(shape)
    with pt.Core("a2a3", engine) as core:
        src, dst = pt.Tile(pt.f32, shape), pt.Tile(pt.f32, (16, 8))
        core.write(src, x)
        pt.trowexpand(dst, src)
        assert_same(core.read(dst), np.repeat(x.reshape(16, 1), 8, axis=1))
