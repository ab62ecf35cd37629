"""What a device writes or reads beyond what an instruction is asked for."""

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support.checking import assert_clean, zeros


def kinds(report):
    return {finding.kind for finding in report.findings if finding.severity == "error"}


@pt.kernel(sync="auto")
def before_a_neighbour(out, write: pt.Const, pinned: pt.Const = True):
    dst = pt.Tile(pt.f32, (8, 72), addr=0 if pinned else None)
    neighbour = pt.Tile(pt.f32, (1, 8), addr=2304 if pinned else None)
    pt.texpands(neighbour, 1)
    write(dst)
    pt.tstore(out[:8], dst)
    pt.tstore(out[8:, :8], neighbour)


def dequantise(dst):
    src, scale = pt.Tile(pt.i16, (8, 80), valid=(8, 72), addr=8192), pt.Tile(pt.f32, (8, 8), valid=(8, 1), addr=16384)
    pt.texpands(src, 1)
    pt.texpands(scale, 1)
    pt.tdequant(dst, src, scale, scale)


@pytest.mark.parametrize("write", [dequantise, lambda dst: pt.ttri(dst, 65), lambda dst: pt.ttri(dst, 66, upper=True)])
def test_a5_writes_past_the_last_row(write):
    assert kinds(before_a_neighbour.check(zeros(9, 72), write, target="a5")) == {"uninitialized"}
    assert_clean(before_a_neighbour.check(zeros(9, 72), write, False, target="a5"))
    assert_clean(before_a_neighbour.check(zeros(9, 72), write, target="generic"))


def test_a_diagonal_that_ends_at_the_corner_spills_nothing():
    assert_clean(before_a_neighbour.check(zeros(9, 72), lambda dst: pt.ttri(dst, 64), target="a5"))


@pt.kernel(sync="auto")
def narrow_into_wide(out):
    dst, src = pt.Tile(pt.f32, (2, 16)), pt.Tile(pt.f32, (2, 16), addr=1024)
    narrow = pt.Tile(pt.f32, (2, 16), valid=(2, 8), addr=1024)
    pt.texpands(dst, 1)
    pt.texpands(src, 2)
    pt.tmov(dst, narrow)
    pt.tstore(pt.GlobalTensor(out, (2, 16), (16, 1)), dst)


def test_a2a3_moves_whole_rows_into_a_type_that_is_wholly_valid(tmp_path):
    narrow_into_wide.run(out := zeros(2, 16), target="a2a3", engine="reference")
    assert out.tolist() == [[2] * 8 + [1] * 8] * 2
    for source, rest in (("a2a3", 1), ("generic", 2)):  # only the file for A2A3 has a dynamic valid size
        (path := tmp_path / f"{source}.pto").write_text(narrow_into_wide.emit("pto", out, target=source))
        pt.load(path, target="a2a3").run(out, engine="reference")
        assert out.tolist() == [[2] * 8 + [rest] * 8] * 2


@pt.kernel(target="a5", sync="auto")
def read_with_another_width(out, x, width: pt.Const):
    with pt.cube():
        left, right = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right"))
        for operand in (left, right):
            pt.tload(mat := pt.Tile(pt.f32, (16, 16), loc="Mat"), x)
            pt.tmov(operand, mat)
        pt.tmatmul(acc := pt.Tile(pt.f32, (16, 16), loc="Acc"), left, right)
        pt.tmov(pt.Tile(pt.f32, (16, 32), valid=(16, 16), addr=0), acc)
        pt.set_intra_block("FIX", 0)
    with pt.vector():
        if pt.subblock_idx() == 0:
            pt.wait_intra_block("MTE3", 0)
            pt.tstore(out, pt.Tile(pt.f32, (16, width), valid=(16, 16), addr=0))


@pytest.mark.parametrize(("width", "expected"), [(16, {"operand"}), (32, set()), (64, {"operand"})])
def test_rows_that_are_read_with_another_width(width, expected):
    assert kinds(read_with_another_width.check(zeros(16, 16), zeros(16, 16), width)) == expected


@pt.kernel(target="a2a3")
def put_with_a_flag_pending(dst, src):
    pt.set_flag("MTE2", "MTE3", 1)
    comm.tput(dst, src, pt.Tile(pt.f32, (2, 8)))
    pt.wait_flag("MTE2", "MTE3", 1)


@pytest.mark.parametrize(("rows", "expected"), [(14, set()), (16, {"flag"}), (32, {"flag"}), (34, set())])
def test_tput_halves_its_tile_for_8_to_16_pieces(rows, expected):
    assert kinds(put_with_a_flag_pending.check(zeros(rows, 8), zeros(rows, 8))) == expected


@pt.kernel(target="a2a3")
def wait_for_every_second(signals):
    comm.twait(pt.GlobalTensor(signals, (4,), (2,)), 1)


def test_twait_follows_every_stride():
    assert_clean(wait_for_every_second.check(np.array([1, 0] * 4, np.int32)))
