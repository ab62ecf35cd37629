"""What the native passes remove, and what they must leave."""

import numpy as np
import pytest

import ptile as pt
from ptile.demos.add_scalar import add_scalar
from ptile.demos.gemm import gemm
from ptile.demos.softmax import softmax
from ptile.ir.program import walk
from ptile.ir.steps import ExpandedCall
from ptile.native import versions
from ptile.native.tuning import hints
from ptile.native.tuning.steps import Hinted, Skipped
from tests.support.common import assert_same, random, refused


@pytest.fixture
def remaining(monkeypatch):
    """Runs a kernel's function, and lists the instructions that still move data, each with its step."""
    results, tune = [], versions.tune
    monkeypatch.setattr(versions, "tune", lambda *arguments: results.append(tune(*arguments)) or results[-1])

    def run(kernel, *arguments, target="a2a3"):
        pt.kernel(getattr(kernel, "__wrapped_kernel__", kernel), target=target).run(*arguments)
        issues = [stmt for tuned in results[-1] for stmt in walk(tuned.program.body) if isinstance(stmt, ExpandedCall)]
        steps = [(issue.call.op, step) for issue in issues for step in issue.steps if not isinstance(step, Skipped)]
        return [(op, step) for op, step in steps if isinstance(step, Hinted) or step.reads]

    return run


def names(steps):
    return " ".join(op for op, _ in steps)


def test_a_chain_becomes_one_map_over_whole_rows(remaining):
    x = random((70, 300))
    for out in (np.zeros_like(x), x):
        want = x + 2
        ((_, store),) = remaining(add_scalar, out, x, 2.0)
        assert store.merges
        assert_same(out, want)


def test_only_a_large_output_gets_code_that_streams(remaining, monkeypatch):
    monkeypatch.setattr(hints, "STREAMED_BYTES", 70 * 300 * 4)
    for rows in (69, 70):
        x = random((rows, 300))
        ((_, store),) = remaining(add_scalar, out := np.zeros_like(x), x, 2.0)
        assert (store.streams is not False) == (rows == 70)
        assert_same(out, x + 2)


def test_a_load_that_takes_its_rows_from_the_array_is_skipped_if_they_fill_the_tile(remaining):
    def kernel(out, x):
        tile = pt.Tile(pt.f32, (16, 64))
        pt.texpands(tile, 7)
        for i in range(x.shape[0]):
            pt.tload(tile, x[i])
            pt.tstore(out[i], tile)

    for rows, left in ((16, "tstore"), (12, "texpands tload tstore")):
        x, (out, want) = random((3, rows, 64)), np.full((2, 3, 16, 64), 7, np.float32)
        want[:, :rows] = x
        assert names(remaining(kernel, out, x, target="a5")) == left
        assert_same(out, want)


def test_arguments_that_overlap_keep_their_tile(remaining):
    memory = random((65, 128))
    want = memory[:64] + 2
    assert names(remaining(add_scalar, memory[1:], memory[:64], 2.0)) == "tadds tstore"
    assert_same(memory[1:], want)


@pytest.mark.parametrize(
    ("disabled", "left"),
    [
        ("", "trowmax texp trowsum tstore"),
        ("fuse", "trowmax trowexpandsub texp trowsum trowexpanddiv tstore"),
        ("forward, stream", "tload trowmax texp trowsum tstore"),
        ("all", "tload trowmax trowexpandsub texp trowsum trowexpanddiv tstore"),
    ],
)
def test_switching_passes_off(disabled, left, remaining, monkeypatch):
    monkeypatch.setenv("PTILE_DISABLE", disabled)
    x = random((8, 64))
    assert names(remaining(softmax, np.zeros_like(x), x, 64)) == left


def test_an_unknown_pass(monkeypatch):
    monkeypatch.setenv("PTILE_DISABLE", "fusion")
    with refused("operand", "fusion", "fuse"):
        pt.kernel(add_scalar.__wrapped_kernel__).run(*np.zeros((2, 8, 8), np.float32), 1.0)


def test_double_buffered_operands_are_packed_straight_from_the_arguments(remaining):
    a, b = random((2, 128, 128), np.float16)
    steps = remaining(gemm, np.zeros((128, 128), np.float32), a, b)
    assert names(steps) == "tmatmul tmatmul_acc tstore"
    assert [access.space.name for access in steps[1][1].steady] == ["a", "b"]


def test_windows_of_tiles_with_run_time_sizes_are_forwarded(remaining):
    def product(c, a, b):
        (m, depth), n = a.shape, b.shape[1]
        a_l1, b_l1 = ([pt.Tile(a.dtype, (64, 64), loc="Mat") for _ in range(2)] for _ in range(2))
        left, right = (pt.Tile(a.dtype, (32, 32), loc=loc, compact=True) for loc in ("Left", "Right"))
        acc = pt.Tile(c.dtype, (32, 32), loc="Acc", valid=(m, n), compact=True)
        for k in range(0, depth, 64):
            size, side = min(64, depth - k), k // 64 % 2
            pt.set_valid(a_l1[side], m, size)
            pt.set_valid(b_l1[side], size, n)
            pt.tload(a_l1[side], a[:, k : k + size])
            pt.tload(b_l1[side], b[k : k + size])
            for part in range(0, size, 32):
                pt.set_valid(left, m, min(32, size - part))
                pt.set_valid(right, min(32, size - part), n)
                pt.textract(left, a_l1[side], 0, part)
                pt.textract(right, b_l1[side], part, 0)
                pt.tmatmul_acc(acc, acc, left, right)
        pt.tstore(c, acc)

    a, b, c = random((21, 171), np.int8), random((171, 30), np.int8), np.zeros((21, 30), np.int32)
    assert names(remaining(product, c, a, b)) == "tmatmul_acc tstore"
    np.testing.assert_array_equal(c, a.astype(int) @ b)


def test_packed_operands_do_not_outlive_their_launch():
    a, b, c = np.ones((256, 128), np.float16), np.ones((128, 512), np.float16), np.zeros((256, 512), np.float32)
    for value in (1, 2, 3):
        a[:], b[:] = value, -value
        gemm.run(c, a, b, blocks=3, threads=value)
        assert (c == -128 * value * value).all()


def test_a_skipped_step_still_raises(engine):
    @pt.kernel
    def unused(x, divisor):
        tile = pt.Tile(x.dtype, (8, 8))
        pt.tadds(tile, tile, 1 / divisor)

    with pytest.raises(pt.PtileError, match="zero") as caught:
        unused.run(np.zeros(8, np.float32), 0, engine=engine)
    assert "pt.tadds" in str(caught.value)


def test_a_variable_that_changes_before_the_reader(engine):
    @pt.kernel(target="generic")
    def late(out, x):
        old, new, row = pt.Tile(x.dtype, (1, 16)), pt.Tile(x.dtype, (1, 16)), 0
        while row < 4:
            pt.tload(old, x[row])
            if x[row, 0] > 0:
                row += 1
            pt.tadds(new, old, 1)
            pt.tstore(out[row], new)
            row += 1

    x = np.arange(64, dtype=np.int32).reshape(4, 16)
    out = np.zeros((5, 16), np.int32)
    late.run(out, x, engine=engine)
    np.testing.assert_array_equal(out, [x[0] + 1, x[0] * 0, x[1] + 1, x[0] * 0, x[3] + 1])


def test_a_tile_that_only_another_core_reads(engine):
    @pt.kernel(target="a5")
    def handed_over(out, a):
        staged, rows = pt.Tile(a.dtype, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16))
        left, right = pt.Tile(a.dtype, (16, 16), loc="Left"), pt.Tile(a.dtype, (16, 16), loc="Right")
        acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
        with pt.vector():
            pt.texpands(rows, 7)
            pt.set_intra_block("V", 1)
        with pt.cube():
            pt.tload(staged, a)
            pt.tmov(left, staged)
            pt.tmov(right, staged)
            pt.tmatmul(acc, left, right)
            for core, mode in ((0, "SingleModeVec0"), (16, "SingleModeVec1")):
                pt.wait_intra_block("FIX", 1 + core)
                pt.tmov(rows, acc, acc_mode=mode)
                pt.set_intra_block("FIX", core)
        with pt.vector():
            pt.wait_intra_block("MTE3", 0)
            pt.tstore(out[pt.subblock_idx()], rows)

    a, out = random((16, 16), np.int8).astype(np.float16), np.zeros((2, 16, 16), np.float32)
    handed_over.run(out, a, engine=engine)
    np.testing.assert_array_equal(out, [a.astype(np.float64) @ a] * 2)


def test_a_load_stays_before_the_signal_that_lets_another_core_overwrite_its_source(engine):
    @pt.kernel(target="a5")
    def swap(out, x):
        tile = pt.Tile(x.dtype, (1, 16))
        with pt.vector():
            pt.tload(tile, x[pt.subblock_idx()])
            pt.set_intra_block("MTE2", 0)
            pt.wait_intra_block("MTE3", 1)
            pt.tstore(out[pt.subblock_idx()], tile)
        with pt.cube():
            for core in (0, 1):
                pt.wait_intra_block("S", 16 * core)
                x[core, 0] = -1
                pt.set_intra_block("S", 16 * core + 1)

    x, out = np.ones((2, 16), np.int32), np.zeros((2, 16), np.int32)
    swap.run(out, x, engine=engine)
    assert (out == 1).all() and (x[:, 0] == -1).all()


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_fold_that_compares_each_row_with_a_tile_of_one_row_still_takes_every_row(name, rows):
    @pt.kernel(target="generic")
    def positions(out, x):
        tile, found = pt.Tile(x.dtype, (rows, 8)), pt.Tile(out.dtype, (1, 8))
        pt.tload(tile, x[:rows, :8])
        getattr(pt, f"tcol{name}")(found, tile)
        pt.tstore(out[:1, :8], found)

    positions.run(out := np.full((1, 8), -1, np.int32), x := random((rows, 8)))
    np.testing.assert_array_equal(out[0], getattr(x, name)(0))
