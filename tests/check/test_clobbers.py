"""Tiles that share bytes on purpose get no warning, and those that do so by mistake get one."""

import pytest

import ptile as pt
from tests.support.checking import assert_clean, found, ones, zeros


@pytest.fixture(autouse=True, params=["observer", "compiled"])
def checker(request, monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", request.param)


@pt.kernel(sync="auto")
def views(out, x, rows):
    whole, part = pt.Tile(pt.f32, (8, 64), addr=0), pt.Tile(pt.f32, (8, 64), addr=0, valid=(rows, 64))
    row, result = pt.Tile(pt.f32, (1, 64), addr=0), pt.Tile(pt.f32, (8, 64), addr=0)
    other, first = pt.Tile(pt.f32, (8, 64), addr=4096), pt.Tile(pt.f32, (1, 64), addr=8192)
    for _ in range(2):
        pt.tload(part, x)
        pt.tneg(other, whole)
        pt.tadds(whole, other, 3.0)  # 2
        for r in range(8):
            pt.tassign(row, r * 256)
            pt.tmuls(first, row, 2.0)
            pt.tadds(row, first, 1.0)  # 5
        pt.tneg(other, whole)
        pt.tneg(result, other)  # as a compiler carries a value round a loop
        pt.tstore(out, part)


@pt.kernel(sync="auto")
def rivals(out, x, rows: pt.Const):
    first, second = pt.Tile(pt.f32, (rows, 64), addr=0), pt.Tile(pt.f32, (8, 64), addr=0)
    total = pt.Tile(pt.f32, (8, 64), addr=4096)
    pt.tload(first, x[:rows])
    pt.tload(second, x)
    (pt.tadd if rows == 8 else pt.tcolexpandadd)(total, second, first)
    pt.tstore(out, total)


def test_views_of_one_address():
    assert_clean(views.check(out := zeros(8, 64), ones(8, 64), 8))
    assert (out == 5).all()


@pytest.mark.parametrize("rows", [1, 8])
def test_two_values_at_one_address(rows):
    found(rivals.check(zeros(8, 64), ones(8, 64), rows), ("clobber", "tload(second"), severity="warning")
