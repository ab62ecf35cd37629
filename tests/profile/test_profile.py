"""The profiler, against upstream's published cycles and against timelines worked out by hand."""

import itertools
import json

import numpy as np
import pytest

import ptile as pt
from ptile.demos.gemm import gemm
from tests.support.common import ROOT, import_file, python, refused


@pt.kernel
def single(name: pt.Const, dtypes: pt.Const, shape: pt.Const, sources: pt.Const):
    dst = pt.Tile(dtypes[0], shape)
    operands = {"self": [dst], "scalar": [pt.Tile(dtypes[-1], shape), 2]}.get(sources)
    getattr(pt, name)(dst, *(operands or [pt.Tile(dtypes[-1], shape) for _ in range(sources)]))


SQUARE = (64, 64)
REFERENCES = [
    *[("tadd", "f32", SQUARE, 2, 160), ("tadd", "i32", SQUARE, 2, 151), ("tadd", "f16", (16, 256), 2, 92)],
    *[("tmul", "f32", SQUARE, 2, 168), ("tmul", "i32", SQUARE, 2, 152), ("tmul", "f16", (16, 256), 2, 96)],
    *[("tadd", "i16", SQUARE, 2, 167), ("tmul", "i16", SQUARE, 2, 168)],
    *[("tdiv", "f32", SQUARE, 2, 288), ("tdiv", "f16", SQUARE, 2, 304)],
    *[("texp", "f32", SQUARE, 1, 159), ("texp", "f16", SQUARE, 1, 95)],
    *[("tsqrt", "f32", SQUARE, 1, 160), ("tsqrt", "f32", SQUARE, "self", 198)],
    *[("tsqrt", "f16", SQUARE, 1, 160), ("tsqrt", "f16", SQUARE, "self", 102)],
    *[("tadds", "f32", (32, 64), "scalar", 57), ("tadds", "f16", (63, 64), "scalar", 69)],
    *[("tadds", "i32", (31, 128), "scalar", 70), ("ttrans", "f32", (128, 128), 1, 501)],
    *[("tcvt", "f16 f32", (4, 64), 1, 33), ("tcvt", "f32 f16", (4, 64), 1, 33)],
    *[("trowsum", "f32", SQUARE, 1, 492), ("trowmax", "f32", SQUARE, 1, 480)],
]


@pytest.mark.parametrize(("name", "dtypes", "shape", "sources", "cycles"), REFERENCES)
def test_reference_cycles_of_vector_instructions(name, dtypes, shape, sources, cycles):
    assert single.profile(name, dtypes.split(), shape, sources).cycles == pytest.approx(cycles, rel=0.15)


@pytest.mark.parametrize(
    ("dtype", "cols", "cycles"), [("f4", 128, 776), ("f4", 127, 773), ("i2", 127, 519), ("u1", 127, 392)]
)
def test_reference_cycles_of_loads(dtype, cols, cycles):
    @pt.kernel
    def load(x):
        pt.tload(pt.Tile(x.dtype, (128, 128), valid=x.shape, pad="Max"), x)

    profile = load.profile(np.zeros((128, cols), dtype))
    assert profile.cycles == pytest.approx(cycles, rel=0.15)
    assert profile.busy["MTE2"] > 0.99 and profile.busy["V"] == 0


@pytest.mark.parametrize(
    ("dtype", "sizes", "cycles"), [("f16", (40, 50, 60), 54), ("i8", (6, 7, 8), 7), ("f32", (120, 110, 50), 902)]
)
def test_reference_cycles_of_products(dtype, sizes, cycles):
    @pt.kernel
    def product(m, k, n):
        left, right = (
            pt.Tile(dtype, (128, 128), loc="Left", valid=(m, k)),
            pt.Tile(dtype, (128, 64), loc="Right", valid=(k, n)),
        )
        pt.tmatmul(
            pt.Tile("i32" if dtype == "i8" else "f32", (128, 64), loc="Acc", valid=(m, n), compact=True), left, right
        )

    assert product.profile(*sizes).cycles == cycles


@pytest.mark.parametrize(("cols", "cycles"), [(64, 55), (320, 62), (1280, 80)])
def test_reference_cycles_on_a5(cols, cycles):
    profile = single.profile("tadd", ["f32"], (1, cols), 2, target="a5")
    assert profile.cycles == pytest.approx(cycles, rel=0.15)
    assert "estimates" in str(profile) and "borrowed from A2A3" in str(profile)


@pytest.mark.parametrize("size", [1536, 3072, 6144, 7680])
def test_the_gemm_that_was_timed_on_a_board(size):
    board = import_file(ROOT / "benchmarks" / "profiler.py")
    profile = board.profile_gemm(size, blocks=24 if size == 1536 else 1)
    assert profile.seconds * 1e3 == pytest.approx(board.BOARD_MS[size], rel=0.25)
    assert profile.needless == []


@pt.kernel
def stages(out, x, extra: pt.Const):
    a, b = pt.Tile(pt.f32, (64, 64)), pt.Tile(pt.f32, (64, 64))
    pt.tload(a, x)
    pt.set_wait_flag("MTE2", "V", 0)
    pt.texp(a, a)
    if extra == "barrier":
        pt.pipe_barrier("ALL")
    if extra == "flag":
        pt.set_wait_flag("V", "MTE2", 1)
    pt.tload(b, x)
    pt.set_wait_flag("MTE2", "V", 1)
    pt.pipe_barrier("V")
    pt.tadd(a, a, b)
    pt.set_wait_flag("V", "MTE3", 0)
    pt.tstore(out, a)


def profile_stages(extra=None, **options):
    return stages.profile(*np.zeros((2, 64, 64), np.float32), extra, **options)


def test_a_timeline_worked_by_hand():
    load, exp, add, store = 265 + 16384 / 128, 13 + 128 + 18, 10 + 128 + 14, 265 + 16384 / 109.4
    profile = profile_stages()
    assert profile.cycles == pytest.approx(load + exp + add + store, abs=8)  # the second load is hidden; flags add 1
    assert [entry.instruction for entry in profile.critical_path[:4]] == ["tstore", "tload", "texp", "tadd"]
    assert sum(entry.cycles for entry in profile.critical_path) == pytest.approx(profile.cycles, abs=2)
    assert profile.busy["V"] == pytest.approx((exp + add) / profile.cycles)
    assert profile.needless == []


@pytest.mark.parametrize(
    ("extra", "line"), [("barrier", 'pt.pipe_barrier("ALL")'), ("flag", 'pt.set_wait_flag("V", "MTE2", 1)')]
)
def test_a_needless_order_is_a_stall_on_its_line(extra, line):
    profile = profile_stages(extra)
    assert profile.cycles > profile_stages().cycles + 350
    assert {entry.location.text for entry in profile.needless} == {line}
    assert next(entry.cycles for entry in profile.stalls if entry.location.text == line) > 400
    assert line in str(profile).partition("Orders nothing")[2]


def test_a5_needs_no_vector_barrier():
    assert [entry.location.text for entry in profile_stages(target="a5").needless] == ['pt.pipe_barrier("V")']


def test_order_through_a_third_pipe_is_needed():
    @pt.kernel
    def relay(out, x):
        tile = pt.Tile(pt.f32, (1, 8))
        pt.tload(tile, x)
        pt.set_wait_flag("MTE2", "V")
        pt.set_wait_flag("V", "MTE3")
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out, tile)

    needless = relay.profile(*np.zeros((2, 8), np.float32)).needless
    assert {entry.location.text for entry in needless} == {'pt.set_wait_flag("MTE2", "MTE3")'}


def gemm_arguments(side=256, depth=1024):
    return np.zeros((side, side), np.float32), np.zeros((side, depth), np.float16), np.zeros((depth, side), np.float16)


def test_double_buffering_overlaps():
    profile = gemm.profile(*gemm_arguments())
    assert profile.busy["MTE2"] + profile.busy["MTE1"] + profile.busy["M"] > 1.5
    assert profile.needless == []


def test_blocks_beyond_the_devices_cores_wait_their_turn():
    one, full, more = (profile_stages(blocks=blocks).cycles for blocks in (1, 48, 49))
    assert one == full == pytest.approx(more / 2, abs=1)


def test_cores_wait_for_one_another():
    @pt.kernel
    def handoff(scratch):
        with pt.cube():
            pt.tstore(scratch, pt.Tile(pt.f32, (64, 64), loc="Acc"))
            pt.set_cross_core_flag("FIX", 0)
        with pt.vector():
            pt.wait_cross_core_flag(0)
            pt.tload(pt.Tile(pt.f32, (64, 64)), scratch)

    profile = handoff.profile(np.zeros((64, 64), np.float32))
    assert profile.cycles == pytest.approx(265 + 16384 / 40.6 + 265 + 128, abs=4)
    assert (profile.stalls[0].instruction, profile.stalls[0].times) == ("wait_cross_core_flag", 1)


def test_branches_follow_the_data():
    @pt.kernel
    def repeat(count):
        tile = pt.Tile(pt.i32, (64, 64))
        pt.tload(tile, count)
        pt.set_wait_flag("MTE2", "S")
        for _ in range(tile[0, 0]):
            pt.tadd(tile, tile, tile)

    few, many = (repeat.profile(np.full((64, 64), n, np.int32)).cycles for n in (1, 11))
    assert many - few == 10 * 128


@pytest.mark.parametrize("set_later", [False, True])
def test_a_deadlock_has_no_profile(set_later):
    @pt.kernel
    def stuck():
        pt.wait_flag("V", "S")
        if set_later:
            pt.set_flag("V", "S")

    with refused("deadlock", at="wait_flag"):
        stuck.profile()


def test_the_perfetto_trace(tmp_path):
    profile = gemm.profile(*gemm_arguments(), blocks=2)
    profile.save(tmp_path / "trace.json")
    records = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = sorted((r["pid"], r["tid"], r["ts"], r["ts"] + r["dur"]) for r in records if r["ph"] == "X")
    assert all(a[3] <= b[2] + 1e-6 for a, b in itertools.pairwise(slices) if a[:2] == b[:2])
    assert max(end for *_, end in slices) == pytest.approx(profile.seconds * 1e6, rel=1e-3)
    assert sum(r["name"] in ("tmatmul", "tmatmul_acc") for r in records) == 4 * 16
    assert {r["args"]["name"] for r in records if r["ph"] == "M"} == {"block 0", "block 1", "MTE2", "MTE1", "M", "FIX"}
    assert sum(r["ph"] == "s" for r in records) == sum(r["ph"] == "f" for r in records) > 0


def test_the_command(tmp_path):
    arguments = "zeros:f32:256x256", "zeros:f16:256x1024", "zeros:f16:1024x256"
    command = "-c", "from ptile.cli import main; main()", "profile", f"{ROOT}/examples/gemm.py:gemm", *arguments
    done = python(*command, "-o", tmp_path / "trace.html")
    assert f"about {gemm.profile(*gemm_arguments()).cycles:,} cycles" in done.stdout, done.stderr
    assert (tmp_path / "trace.html").read_text().startswith("<!doctype html>")
    assert python(*command, "-o", tmp_path / "trace.png").returncode == 2


def test_saving_elsewhere(tmp_path):
    with refused("operand", ".json or .html"):
        profile_stages().save(tmp_path / "trace.txt")
    with refused("operand", "cannot be written"):
        profile_stages().save(tmp_path / "missing" / "trace.html")
    assert list(tmp_path.iterdir()) == []
