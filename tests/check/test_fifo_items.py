"""What a FIFO's two ends owe each other: an item no larger than was pushed, and credits for the slots."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, zeros


def kinds(report):
    return sorted({finding.kind for finding in report.findings if finding.severity == "error"})


def product(x, rows=16, cols=16):
    mats = [pt.Tile(pt.f32, (16, 16), loc="Mat") for _ in "ab"]
    left, right = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right"))
    for mat, operand in zip(mats, (left, right)):
        pt.tload(mat, x[:16, :16])
        pt.tmov(operand, mat)
    pt.tmatmul(acc := pt.Tile(pt.f32, (16, 16), loc="Acc"), left, right)
    pt.set_valid(acc, rows, cols)
    return acc


@pt.kernel(sync="auto")
def short_last_item(out, x, ring, pushed, kept):
    fifo = pt.Fifo(0, "DIR_C2V_GM", 1024, 1, gm=ring)
    for k in range(2):
        with pt.cube():
            pt.tpush(fifo, product(x, 16 if k == 0 else pushed), split="TILE_UP_DOWN")
        with pt.vector():
            half, top = pt.Tile(pt.f32, (8, 16)), 8 * pt.subblock_idx()
            pt.tpop(fifo, half, split="TILE_UP_DOWN")
            rows = min(max((16 if k == 0 else kept) - top, 0), 8)
            pt.set_valid(half, rows, 16)
            pt.tstore(out[16 * k + top : 16 * k + top + rows], half)


X = np.random.default_rng(0).integers(-3, 4, (16, 16)).astype(np.float32)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_what_is_left_of_an_earlier_item_is_undefined(target):
    assert_clean(short_last_item.check(zeros(32, 16), X, zeros(256), 10, 10, target=target))
    [finding] = short_last_item.check(zeros(32, 16), X, zeros(256), 10, 11, target=target).findings
    assert finding.kind == "uninitialized" and "beyond the pushed item" in finding.message


@pt.kernel(sync="auto")
def short_item_for_the_cube(out, x, ring, short):
    """The cube core runs first, so it issues its first pop before anything has been pushed."""
    fifo = pt.Fifo(0, "DIR_V2C_GM", 1024, 1, gm=ring)
    for k in range(3):
        with pt.vector():
            pt.tload(half := pt.Tile(pt.f32, (8, 16)), x[:8])
            pt.set_valid(half, 5 if k == short else 8, 16)
            pt.tpush(fifo, half, split="TILE_UP_DOWN")
        with pt.cube():
            pt.tpop(fifo, item := pt.Tile(pt.f32, (16, 16), loc="Mat"), split="TILE_UP_DOWN")
            left, right = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right"))
            pt.tmov(left, item)
            pt.tmov(right, item)
            pt.tmatmul(acc := pt.Tile(pt.f32, (16, 16), loc="Acc"), left, right)
            pt.tstore(out[16 * k : 16 * k + 16], acc)


@pytest.mark.parametrize("checker", ["observer", "compiled"])
def test_a_pop_that_is_issued_before_its_push_is_held_to_that_item(checker, monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", checker)
    reports = [short_item_for_the_cube.check(zeros(48, 16), X, zeros(256), short) for short in range(4)]
    assert [kinds(report) for report in reports] == [["uninitialized"]] * 3 + [[]]


@pt.kernel(sync="auto")
def tiles_and_views(out, x, ring, by_view):
    """An item that is pushed as a tile has ten rows, one that is filled through a view sixteen, and all are used."""
    fifo = pt.Fifo(0, "DIR_C2V_GM", 1024, 1, gm=ring)
    for k in range(4):
        with pt.cube():
            acc = product(x, 10)
            if by_view >> k & 1:
                slot = pt.talloc(fifo, pt.GlobalTensor(ring, (16, 16), (16, 1)), split="TILE_UP_DOWN")
                pt.tstore(slot, product(x))
                pt.tpush(fifo, slot, split="TILE_UP_DOWN")
            else:
                pt.tpush(fifo, acc, split="TILE_UP_DOWN")
        with pt.vector():
            half, top = pt.Tile(pt.f32, (8, 16)), 16 * k + 8 * pt.subblock_idx()
            pt.tpop(fifo, half, split="TILE_UP_DOWN")
            pt.tstore(out[top : top + 8], half)


@pytest.mark.parametrize("checker", ["observer", "compiled"])
def test_a_fifo_may_be_given_both_tiles_and_views(checker, monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", checker)
    for by_view, short in ((0b1111, []), (0b1011, [1]), (0b0101, [2]), (0, [4])):
        report = tiles_and_views.check(zeros(64, 16), X, zeros(256), by_view)
        assert [finding.count for finding in report.findings] == short, report
        assert (report.observed_because is None) == (checker == "compiled")


@pt.kernel(target="a5", sync="auto")
def short_item_on_the_chip(out, x, pushed, kept, in_place: pt.Const):
    fifo = pt.Fifo(0, "DIR_C2V", 1024, 1)
    for k in range(2):
        with pt.cube():
            pt.tpush(fifo, product(x, 16, 16 if k == 0 else pushed))
        with pt.vector():
            if pt.subblock_idx() == 0:
                pt.tpop(fifo, item := pt.Tile(pt.f32, (16, 16)))
                if in_place:
                    pt.trelu(item, item)
                pt.set_valid(item, 16, cols := 16 if k == 0 else kept)
                pt.tstore(out[:16, :cols], item)
                pt.tfree(fifo)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("checker", ["observer", "compiled"])
def test_what_is_left_of_an_earlier_item_on_the_chip_is_undefined(in_place, checker, monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", checker)
    assert_clean(short_item_on_the_chip.check(zeros(16, 16), X, 8, 8, in_place))
    report = short_item_on_the_chip.check(zeros(16, 16), X, 8, 9, in_place)
    [finding] = report.findings
    assert finding.kind == "uninitialized" and "beyond the pushed item" in finding.message
    assert (report.observed_because is None) == (checker == "compiled")


@pt.kernel(sync="auto")
def through_views(out, x, ring, ahead: pt.Const, frees: pt.Const = True, items: pt.Const = 4):
    """Each side takes `ahead` slots before it hands on the first of them."""
    fifo, shape = pt.Fifo(0, "DIR_C2V_GM", 1024, 2, gm=ring), pt.GlobalTensor(ring, (8, 16), (16, 1))
    with pt.cube():
        for _ in range(items // 2):
            slots = [pt.talloc(fifo, pt.GlobalTensor(ring, (16, 16), (16, 1)), split="TILE_UP_DOWN") for _ in "ab"]
            for slot in slots:
                pt.tstore(slot, product(x))
                pt.tpush(fifo, slot, split="TILE_UP_DOWN")
    with pt.vector():
        for k in range(0, items, ahead):
            for j, slot in enumerate([pt.tpop(fifo, shape, split="TILE_UP_DOWN") for _ in [0] * ahead]):
                top = 16 * (k + j) + 8 * pt.subblock_idx()
                pt.tload(half := pt.Tile(pt.f32, (8, 16)), slot)
                pt.tstore(out[top : top + 8], half)
                if frees:
                    pt.tfree(fifo, slot, split="TILE_UP_DOWN")


@pytest.mark.parametrize("target", ["a2a3", "a5", "generic"])
def test_each_talloc_takes_a_further_slot(target):
    assert_clean(through_views.check(out := zeros(64, 16), X, zeros(512), 1, target=target))
    np.testing.assert_array_equal(out, np.tile(X @ X, (4, 1)))


@pytest.mark.parametrize(("target", "expected"), [("a2a3", ["block-race"]), ("a5", ["block-race"]), ("generic", [])])
def test_a_device_gives_credits_by_the_latest_pop(target, expected):
    assert kinds(through_views.check(zeros(64, 16), X, zeros(512), 2, target=target)) == expected


@pytest.mark.parametrize(("target", "expected"), [("a2a3", ["deadlock"]), ("a5", [])])
def test_a2a3_waits_for_its_last_credits(target, expected):
    assert kinds(through_views.check(zeros(32, 16), X, zeros(512), 1, False, 2, target=target)) == expected


@pt.kernel(sync="auto")
def two_widths(x, ring, width: pt.Const):
    fifo = pt.Fifo(0, "DIR_C2V_GM", 1024, 2, gm=ring)
    with pt.cube():
        pt.tpush(fifo, product(x), split="TILE_UP_DOWN")
    with pt.vector():
        pt.tpop(fifo, pt.Tile(pt.f32, (8, width)), split="TILE_UP_DOWN")


def test_run_stops_at_a_pop_that_agrees_with_no_push(engine):
    two_widths.run(X, zeros(512), 16, target="a2a3", engine=engine)
    with pytest.raises(pt.PtileError, match="another pitch"):
        two_widths.run(X, zeros(512), 8, target="a2a3", engine=engine)


@pt.kernel(sync="auto", target="a5")
def into_fractals(out, x, rows: pt.Const):
    plain = pt.Tile(pt.f32, (32, 16), valid=(rows, 16))
    boxed = pt.Tile(pt.f32, (32, 16), valid=(rows, 16), blayout="ColMajor", slayout="RowMajor")
    pt.tload(plain, x[:rows])
    pt.tmov(boxed, plain)
    pt.tstore(pt.GlobalTensor(out, (1, 2, rows // 16, 16, 8), (512, 256, 128, 8, 1), layout="NZ"), boxed)


def test_run_stops_at_a_read_that_agrees_with_no_write(engine):
    into_fractals.run(zeros(512), zeros(32, 16), 32, engine=engine)
    with pytest.raises(pt.PtileError, match="another pitch"):
        into_fractals.run(zeros(512), zeros(32, 16), 16, engine=engine)
