"""What code generation does to a formula, such as skipping work or reordering lanes, changes no bit."""

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from ptile.ir.formulas import COL, Formula, where
from ptile.machine.dtypes import f32
from ptile.native import jit
from ptile.native.codegen.detours import Detour, with_detours
from tests.support.common import assert_same, random


def on_both_engines(kernel, shape, dtype, *arguments):
    results = [np.zeros(shape, dtype) for _ in range(2)]
    for out, engine in zip(results, ("native", "reference")):
        kernel.run(out, *arguments, engine=engine)
    return results


def costly(x):
    for _ in range(20):
        x = x * x + 1
    return x


def test_a_detour_holds_only_what_its_selects_alone_need():
    x = COL.convert(f32)
    test, shared = x < 5, x + 1
    work = costly(shared)
    first, second = where(test, x, work), where(test, shared, work * 2)
    dependent = where(test, x, first * second)
    parts = list(with_detours(dependent.nodes, for_nan=False))
    (detour,) = [part for part in parts if isinstance(part, Detour)]
    assert shared not in detour.work and work in detour.work and dependent not in detour.selects

    seen: list[Formula] = []
    for part in parts:
        for node in (*part.work, *part.selects) if isinstance(part, Detour) else (part,):
            assert all(arg in seen for arg in node.args)
            seen.append(node)
    assert sorted(map(id, seen)) == sorted(map(id, dependent.nodes))
    assert not any(isinstance(part, Detour) for part in with_detours((first + work).nodes, for_nan=False))


def test_one_large_angle_in_any_lane_takes_the_exact_path(monkeypatch):
    @pt.kernel(target="generic")
    def sine(out, x):
        part = pt.TileTensor(x.dtype, (80, 80), valid=x.shape)
        tileop.load(part, x, (0, 0))
        tileop.sin(part, part, tmp=pt.TileTensor(pt.f32, (1024, 80)))
        tileop.store(out, part, (0, 0))

    texts, load = [], jit.load
    monkeypatch.setattr(jit, "load", lambda text, *rest: texts.append(text) or load(text, *rest))
    x = random((80, 75))
    np.fill_diagonal(x, [1e30, -7e3, np.inf, np.nan])
    assert_same(*on_both_engines(sine, x.shape, x.dtype, x))
    assert "llvm.vector.reduce.or" in texts[0], "the exact path is not behind a branch"


@pt.kernel(target="generic")
def scaled_and_summed(out, x, weight):
    rows, cols = x.shape
    narrow, wide = (pt.Tile(dtype, (80, 96), valid=(rows, cols)) for dtype in (pt.bf16, pt.f32))
    row, sums = pt.Tile(pt.f32, (1, 96), valid=(1, cols)), pt.Tile(pt.f32, (80, 1), valid=(rows, 1))
    pt.tload(narrow, x)
    pt.tload(row, weight)
    pt.tcvt(wide, narrow)
    pt.trowsum(sums, wide)
    pt.trowexpandadd(wide, wide, sums)
    pt.tcolexpandmul(wide, wide, row)
    pt.tcvt(narrow, wide, "CAST_RINT")
    pt.tstore(out, narrow)


def test_bf16_keeps_its_places_and_its_order_of_sums():
    x, weight = (random((80, 91)) * 10.0 ** random((80, 91), seed=2).clip(-4, 4)).astype(pt.bf16), random((1, 91))
    for lane in (0, 13, 22, 47, 63, 90):  # rounding alone would carry this NaN into the sign
        with_nan = weight.copy()
        with_nan.view(np.uint32)[0, lane] = 0x7FFFFFFF
        assert_same(*on_both_engines(scaled_and_summed, x.shape, x.dtype, x, with_nan))


@pytest.mark.parametrize("beside", [pt.bf16, pt.f32])
def test_rounding_to_bf16_at_every_exponent(beside):
    """The products' low halves are at, just under and just over a tie, after both odd and even codes."""

    @pt.kernel(target="generic")
    def scaled(out, x, factors):
        given, wide, rounded = (pt.Tile(dtype, (256, 256)) for dtype in (beside, pt.f32, pt.bf16))
        column = pt.Tile(pt.f32, (256, 1))
        pt.tload(given, x)
        pt.tload(column, factors)
        if beside == pt.bf16:
            pt.tcvt(wide, given)
        pt.trowexpandmul(wide, wide if beside == pt.bf16 else given, column)
        pt.tcvt(rounded, wide, "CAST_RINT")
        pt.tstore(out, rounded)

    x = np.arange(1 << 16, dtype=np.uint16).view(pt.bf16).reshape(256, 256).astype(beside)
    for factor in np.float32([1, 1.5, np.nextafter(np.float32(1.5), 0), np.nextafter(np.float32(1.5), 2)]):
        with np.errstate(all="ignore"):
            want = (x.astype(np.float32) * factor).astype(pt.bf16)
        got, reference = on_both_engines(scaled, x.shape, pt.bf16, x, np.full((256, 1), factor))
        assert_same(got, want)
        assert got.tobytes() == reference.tobytes()


def test_long_formulas_that_differ_only_in_their_numbers():
    """The first few get their numbers as constants, and the rest share a routine."""

    @pt.kernel(target="generic")
    def powers(out, x):
        tile = pt.Tile(pt.f32, (1, 8))
        for row in pt.unroll(20):
            pt.tload(tile, x)
            for _ in pt.unroll(18):
                pt.tmuls(tile, tile, 1 + row / 8)
            pt.tstore(out[row : row + 1], tile)

    assert_same(*on_both_engines(powers, (20, 8), np.float32, random((1, 8))))


@pytest.mark.parametrize("limit", [0.0, -0.0, 1.5, np.inf, np.nan])
def test_clamping_to_a_number_in_a_long_formula(limit):
    @pt.kernel(target="generic")
    def clamped(out, x):
        tile, result = (pt.Tile(pt.f32, (1, 8)) for _ in range(2))
        for row, clamp in enumerate((pt.tmins, pt.tmaxs)):
            pt.tload(tile, x)
            for _ in pt.unroll(20):
                pt.tmuls(tile, tile, 1.0)
            clamp(result, tile, limit)
            pt.tstore(out[row : row + 1], result)

    x = np.array([[0, -0.0, 1.5, -2, 2, np.inf, -np.inf, np.nan]], np.float32)
    assert_same(*on_both_engines(clamped, (2, 8), x.dtype, x))
