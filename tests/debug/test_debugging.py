"""Stepping through a kernel's own Python, stopping at the first NaN, and finding who wrote an element."""

import sys

import numpy as np
import pytest

import ptile as pt
from ptile.demos.gemm import gemm
from tests.support.common import assert_same, random, refused


@pt.kernel(sync="auto")
def chatty(out, x, log: pt.Const):
    for row in range(pt.block_idx(), x.shape[0], pt.block_num()):
        tile = pt.Tile(pt.f32, (128, 128), valid=(1, 8))  # more of these than the buffer holds, were they all kept
        pt.tload(tile, x[row])
        pt.tmuls(tile, tile, 2)
        log(tile, row)
        pt.tstore(out[row], tile)


def test_print_and_breakpoint_see_the_chosen_block(capsys, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals["row"]))

    def log(tile, row):
        print(tile)
        breakpoint()

    x = np.arange(120, dtype=np.float32).reshape(15, 8)
    out = np.zeros_like(x)
    chatty.run(out, x, log, blocks=3, engine="reference", debug=True, debug_block=1)
    assert_same(out, 2 * x)
    assert stops == [1, 4, 7, 10, 13]
    printed = capsys.readouterr().out
    assert printed.count("Tile(") == 5 and str(2 * x[4:5]) in printed


def test_stepping_gives_the_same_product():
    a, b = np.sign(random((128, 192), np.float16)), np.sign(random((192, 256), np.float16, seed=1))
    c = np.zeros((128, 256), np.float32)
    gemm.run(c, a, b, engine="reference", debug=True)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_what_cannot_be_stepped():
    arguments = *np.zeros((2, 1, 8), np.float32), lambda *_: None
    with refused("operand", "reference"):
        chatty.run(*arguments, debug=True)
    with refused("operand", "debug_block=2"):
        chatty.run(*arguments, blocks=2, engine="reference", debug=True, debug_block=2)


@pt.kernel(sync="auto")
def unstable_softmax(out, x):
    tile, total = pt.Tile(x.dtype, (16, 16)), pt.Tile(x.dtype, (16, 1))
    pt.tload(tile, x)
    pt.tmaxs(tile, tile, float("-inf"))
    pt.texp(tile, tile)
    pt.trowsum(total, tile)
    pt.trowexpanddiv(tile, tile, total)
    pt.tstore(out, tile)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize(
    ("where", "value", "line", "mention"),
    [
        ((3, 5), 12, "pt.texp", "inf at (3, 5)"),
        (2, 9, "pt.trowsum", "inf at (2, 0)"),
        (7, -np.inf, "pt.trowexpanddiv", "nan at (7, 0)"),
    ],
)
def test_stop_on_nan(where, value, line, mention, debug):
    out, x = np.zeros((2, 16, 16), np.float16)
    x[0, 0] = -np.inf  # a mask, which is no fault
    options = {"engine": "reference", "stop_on_nan": True, "debug": debug}
    unstable_softmax.run(out, x, **options)
    x[where] = value
    with refused("operand", mention, at=line):
        unstable_softmax.run(out, x, **options)


def test_last_writer():
    @pt.kernel(sync="auto")
    def fill(out):
        tile = pt.Tile(pt.f32, (2, 8))
        pt.texpands(tile, 1)
        for r in range(pt.block_idx() * 4, pt.block_idx() * 4 + 4, 2):
            pt.tstore(out[r : r + 2, :8], tile)
        out[pt.block_idx() * 4, 0] = 5

    out = np.zeros((8, 16), np.float32)
    write = fill.last_writer(out, output=out, index=(7, 3), blocks=2)
    assert (write.instruction, write.block, write.loops, write.position) == ("tstore", 1, {"r": 6}, (1, 3))
    assert "pt.tstore(out[r" in str(write)
    assert fill.last_writer(out, output=out, index=(4, 0), blocks=2).location.text.endswith("= 5")
    assert fill.last_writer(out, output=out, index=(0, 8), blocks=2) is None
    with refused("out-of-bounds", "(8, 16)"):
        fill.last_writer(out, output=out, index=(8, 0))
    with refused("operand", "not one of the arguments"):
        fill.last_writer(out, output=out.copy(), index=(0, 0))


def test_stepping_through_cores_that_wait_for_one_another(capsys):
    @pt.kernel(target="a5", sync="auto")
    def product(out, a, b):
        fifo = pt.Fifo(0, "DIR_C2V", 1024, 2)
        with pt.cube():
            a_l1, b_l1, left, right = (pt.Tile(pt.f16, (16, 16), loc=loc) for loc in ("Mat", "Mat", "Left", "Right"))
            acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
            for i in range(4):
                pt.tload(a_l1, a[pt.block_idx(), i])
                pt.tload(b_l1, b)
                pt.tmov(left, a_l1)
                pt.tmov(right, b_l1)
                pt.tmatmul(acc, left, right)
                pt.tpush(fifo, acc, split="TILE_UP_DOWN")
            print("cube", pt.block_idx())
        with pt.vector():
            half, top = pt.Tile(pt.f32, (8, 16)), pt.subblock_idx() * 8
            for i in range(4):
                pt.tpop(fifo, half, split="TILE_UP_DOWN")
                pt.tstore(out[pt.block_idx(), i, top : top + 8], half)
                pt.tfree(fifo, split="TILE_UP_DOWN")
            print("vector", pt.block_idx(), pt.subblock_idx())

    a, b = np.sign(random((2, 4, 16, 16), np.float16)), np.sign(random((16, 16), np.float16, seed=1))
    out = np.zeros(a.shape, np.float32)
    product.run(out, a, b, blocks=2, engine="reference", debug=True, debug_block=1)
    np.testing.assert_array_equal(out, a @ b)
    assert sorted(capsys.readouterr().out.splitlines()) == ["cube 1", "vector 1 0", "vector 1 1"]


def test_printing_a_tile_of_a_core():
    with pt.Core():
        tile = pt.Tile(pt.i32, (2, 8), valid=(1, 3))
        pt.texpands(tile, 7)
        assert str(tile) == "Tile(Vec i32 2x8 ND), valid 1x3\n[[7 7 7]]"


@pytest.mark.parametrize(("target", "real"), [("a2a3", np.float32), ("generic", np.float64)])
def test_stepping_rounds_floats_as_the_target_does(target, real):
    @pt.kernel(target=target)
    def kernel(out, x, factor):
        out[0] = (factor + 2**24) - 2**24
        out[8] = -x[0] * 0.1 / 3 % 0.01
        out[16] = factor == 0.1

    x, out, factor = np.array([1.7], np.float32), np.zeros(24), real(0.1)
    kernel.run(out, x, 0.1, engine="reference", debug=True)
    assert out[::8].tolist() == [(factor + 2**24) - 2**24, -real(x[0]) * 0.1 / 3 % 0.01, 1]
