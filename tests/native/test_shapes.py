"""What the native passes make of kernels that load ahead, have narrow tiles, are long, or have many branches."""

import numpy as np
import pytest

import ptile as pt
from ptile.ir.analysis import steps_in
from ptile.ir.steps import Matmul
from ptile.native import jit, versions
from ptile.native.tuning.steps import Hinted
from tests.support.common import assert_same, random


@pytest.fixture
def compiled(monkeypatch):
    """For each time that the passes ran, the steps that still move data."""
    results, tune = [], versions.tune

    def spy(*arguments):
        tuned = tune(*arguments)
        results.append([step.step for step in steps_in(*(each.program for each in tuned)) if isinstance(step, Hinted)])
        return tuned

    monkeypatch.setattr(versions, "tune", spy)
    return results


def pipelined(out, x, spoiled):
    """A ring of three, whose slot is a variable. In trip `spoiled`, the next tile gets a 7."""
    present, coming = (pt.Tile(x.dtype, (8, 32), addr=0) for _ in range(2))
    count, slot = x.shape[1] // 32, 0
    pt.tload(coming, x[:, :32])
    for number in range(count):
        pt.tassign(present, slot * 1024)
        slot = 0 if slot == 2 else slot + 1
        pt.tassign(coming, slot * 1024)
        if number + 1 < count:
            pt.tload(coming, x[:, 32 * number + 32 : 32 * number + 64])
        if number == spoiled:
            coming[0, 0] = 7
        pt.tadds(present, present, 1)
        pt.tstore(out[:, 32 * number : 32 * number + 32], present)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_pipeline_goes_from_array_to_array_until_a_launch_spoils_a_tile(in_place, compiled):
    kernel = pt.kernel(pipelined, target="generic")
    for spoiled, versions_so_far in ((-1, 1), (2, 2), (-1, 2)):
        x = random((8, 256))
        out, want = x if in_place else np.zeros_like(x), x + 1
        if spoiled >= 0:
            want[0, 32 * spoiled + 32] = 8
        kernel.run(out, x, spoiled)
        assert_same(out, want)
        assert len(compiled) == versions_so_far
    (store,) = (step for step in compiled[0] if step.reads)
    assert [access.space.name for access in (store.dst, *store.reads)] == ["out", "out" if in_place else "x"]


def test_a_guess_is_tested_again_if_the_path_depends_on_an_argument(compiled):
    @pt.kernel(target="generic")
    def by_table(out, x, table):
        pipelined(out, x, table[0])

    x, out, table = random((8, 128)), np.zeros((8, 128), np.float32), np.array([-1], np.int32)
    by_table.run(out, x, table)
    table[0] = 0
    by_table.run(out, x, table)
    assert out[0, 32] == 8 and len(compiled) == 2


@pytest.mark.parametrize("change", ["next block", "grows"])
def test_the_ledger_trusts_no_hint_that_is_out_of_date(change, compiled):
    """The second tile lies in the lower rows of the first. Both have hints by the time that something changes."""

    @pt.kernel(target="generic")
    def ring(out, x):
        tile = pt.Tile(x.dtype, (16, 8), addr=0)

        def place(number, rows=8):
            pt.tassign(tile, 384 + number % 2 * 256)
            pt.set_valid(tile, rows, 8)

        for number in range(-1, 8):
            place(number + 1, 16 if change == "grows" and number == 5 else 8)
            if not (change == "next block" and pt.block_idx() == 1 and number == 0):
                pt.tload(tile, x[8 * number + 8 : 8 * number + 8 + tile.valid[0], :8])
            if number >= 0:
                place(number)
                pt.tstore(out[pt.block_idx(), 8 * number : 8 * number + 8, :8], tile)

    x, (got, want) = random((96, 8)), np.zeros((2, 2, 64, 8), np.float32)
    ring.run(got, x, blocks=2, threads=1)
    ring.run(want, x, blocks=2, engine="reference")
    assert_same(got, want)
    assert len(compiled) == 2, "one version with the guess, which fails, and one without"


def test_a_tile_that_one_inner_loop_fills_and_another_stores_stays(compiled):
    @pt.kernel(target="generic")
    def reversed_rows(out, x):
        part = pt.Tile(x.dtype, (1, 32), addr=0)
        for first in range(0, x.shape[0], 4):
            for row in range(4):
                pt.tassign(part, 128 * row)
                pt.tload(part, x[first + row])
            for row in range(4):
                pt.tassign(part, 128 * (3 - row))
                pt.tstore(out[first + row], part)

    x, out = random((4, 32)), np.zeros((4, 32), np.float32)
    reversed_rows.run(out, x)
    assert_same(out, x[::-1])
    assert [step.dst.space == "Vec" for step in compiled[0]] == [True, False]


def test_a_program_of_over_a_thousand_steps_is_tuned(compiled):
    @pt.kernel(target="generic")
    def unrolled(out, x):
        tile = pt.Tile(x.dtype, (1, 8))
        for k in pt.unroll(3):
            pt.tload(tile, x[:, 8 * k : 8 * k + 8])
            for _ in pt.unroll(340):
                pt.tmov(tile, tile)
            pt.tstore(out[:, 8 * k : 8 * k + 8], tile)

    x, out = random((1, 24)), np.zeros((1, 24), np.float32)
    unrolled.run(out, x)
    assert_same(out, x)
    assert len(compiled[0]) == 3


def by_width(out, x, width, addend):
    for power in pt.unroll(11):
        if width == 1 << power:
            tile = pt.Tile(x.dtype, (1, 1 << power))
            pt.tload(tile, x[:, : 1 << power])
            pt.tabs(tile, tile)
            pt.tadds(tile, tile, addend)
            pt.tstore(out[:, : 1 << power], tile)


def test_only_the_branch_that_a_launch_takes_is_compiled(compiled):
    kernel, x = pt.kernel(by_width, target="generic"), random((1, 64))
    for width in (8, 64, 8):
        out = np.zeros_like(x)
        kernel.run(out, x, width, 1.0)
        assert_same(out, np.where(np.arange(64) < width, abs(x) + 1, 0))
    assert [[step.dst.shape for step in steps] for steps in compiled] == [[(1, 8)], [(1, 64)]]


def test_an_edit_of_the_scalar_code_compiles_only_the_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("PTILE_CACHE_DIR", str(tmp_path))
    jit.load.cache_clear()

    @pt.kernel(target="generic")
    def edited(out, x, addend: pt.Const):
        by_width(out, x, 8, addend)

    x, counts = random((1, 8)), []
    for addend in (1.5, 2.5):
        edited.run(np.zeros_like(x), x, addend)
        counts.append(len(list(tmp_path.iterdir())))
    assert counts[1] == counts[0] + 1 > 2


def test_the_matrices_of_a_batch_are_read_from_their_arrays_if_they_fill_their_tiles(compiled):
    @pt.kernel(sync="auto")
    def batched(c, a, b):
        staged = [pt.Tile(a.dtype, (16, 16), loc="Mat") for _ in range(2)]
        left, right = pt.Tile(a.dtype, (16, 16), loc="Left"), pt.Tile(a.dtype, (16, 16), loc="Right")
        acc = pt.Tile(c.dtype, (16, 16), loc="Acc")
        for number in range(a.shape[0]):
            pt.tload(staged[0], a[number])
            pt.tload(staged[1], b[number])
            pt.tmov(left, staged[0])
            pt.tmov(right, staged[1])
            pt.tmatmul(acc, left, right)
            pt.tstore(c[number], acc)

    (a, b), c = random((2, 3, 16, 16), np.int8).astype(np.float16), np.zeros((3, 16, 16), np.float32)
    for depth in (16, 9, 16):
        batched.run(c, a[..., :depth], b)
        assert_same(c, np.matmul(a[..., :depth], b[:, :depth], dtype=np.float32))
    products = [step for steps in compiled for step in steps if isinstance(step, Matmul)]
    assert [[access.space.name for access in step.reads] for step in products] == [["a", "b"], ["Mat", "b"]]


@pytest.mark.parametrize("flipped", [False, True])
def test_the_padding_of_a_ragged_load_leaves_its_tile_in_the_ledger(flipped, compiled):
    layout = {"blayout": "RowMajor", "slayout": "ColMajor"} if flipped else {}

    @pt.kernel(target="generic")
    def ahead(out, x):
        staged, x = [pt.Tile(x.dtype, (16, 16), loc="Mat", **layout) for _ in range(2)], x.T if flipped else x
        for number in range(-1, 4):
            if number < 3:
                pt.set_valid(staged[(number + 1) % 2], 11 - number, 11 - number)
                pt.tload(staged[(number + 1) % 2], x[: 11 - number, number + 1 : 12])
            if number >= 0:
                pt.textract(
                    part := pt.Tile(x.dtype, (16, 16), valid=(12 - number, 12 - number)), staged[number % 2], 0, 0
                )
                pt.tstore(out[number, : 12 - number, : 12 - number], part)

    x, (got, want) = random((12, 12), np.float16), np.zeros((2, 4, 12, 12), np.float16)
    ahead.run(got, x)
    ahead.run(want, x, engine="reference")
    assert_same(got, want)
    (steps,) = compiled
    assert "Mat" not in [step.dst.space.name for step in steps]


def test_products_that_leave_their_checks_to_a_rehearsal_refuse_a_later_launch_that_is_faulty():
    @pt.kernel(target="generic")
    def ahead(c, a, first):
        staged = [pt.Tile(a.dtype, (16, 16), loc="Mat") for _ in range(2)]
        left, right = pt.Tile(a.dtype, (16, 16), loc="Left"), pt.Tile(a.dtype, (16, 16), loc="Right")
        acc = pt.Tile(c.dtype, (16, 16), loc="Acc")
        for trip in range(-1, 4):
            if trip < 3:
                pt.tload(staged[(trip + 1) % 2], a[:16, first + 16 * trip + 16 : first + 16 * trip + 32])
            if trip >= 0:
                pt.tmov(left, staged[trip % 2])
                pt.tload(right, a[:16, :16])
                pt.tmatmul_acc(acc, acc, left, right)
        pt.tstore(c, acc)

    a, c = random((16, 64), np.int8).astype(np.float32), np.zeros((16, 16), np.float32)
    for wrong in ((a, 1), (a[:, :63], 0)):
        for _ in range(3):
            ahead.run(c, a, 0)
        assert_same(c, a.reshape(16, 4, 16).sum(1) @ a[:, :16])
        with pytest.raises(pt.PtileError, match="out-of-bounds"):
            ahead.run(c, *wrong)
