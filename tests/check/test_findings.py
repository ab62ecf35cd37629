"""Each kind of finding, and the report."""

import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile.check.byte_maps import ByteMap, Footprint, rectangle
from tests.support.checking import assert_clean, found, ones, operand, zeros
from tests.support.common import refused


def load(tile, x):
    pt.tload(tile, x)


@pt.kernel
def unordered(out, x):
    tiles = [pt.Tile(pt.f32, (8, 8)) for _ in range(2)]
    for i in range(x.shape[0]):
        load(tiles[i % 2], x[i])
        pt.tstore(out[i], tiles[i % 2])
        pt.pipe_barrier("ALL")


def test_a_report_reads_like_a_compilers():
    report = unordered.check(zeros(10, 8, 8), ones(10, 8, 8))
    line = load.__code__.co_firstlineno + 1
    assert str(report).replace(__file__, "k.py").splitlines() == [
        "error[race]: tstore may read `tiles[0]` before tload has written it",
        f"  k.py:{line}  pt.tload(tile, x)",
        f"    called from k.py:{line + 7}  load(tiles[i % 2], x[i])",
        "      MTE2 writes `tiles[0]`, bytes [0:256] of Vec, on block 0, with i = 0",
        f"  k.py:{line + 8}  pt.tstore(out[i], tiles[i % 2])",
        "      MTE3 reads `tiles[0]`, bytes [0:256] of Vec, on block 0, with i = 0",
        "  both touch bytes [0:256] of Vec; nothing orders MTE2 before MTE3 here",
        "  it happens 10 times; this is the first",
        'help: put set_flag("MTE2", "MTE3", 0) after the tload and wait_flag("MTE2", "MTE3", 0) before the tstore',
        "",
        "1 error, no warnings",
    ]
    data = json.loads(report.to_json())
    (finding,) = data["findings"]
    assert (data["ok"], finding["kind"], finding["severity"], finding["count"]) == (False, "race", "error", 10)
    assert [(place["file"], place["line"]) for place in finding["locations"]] == [
        (__file__, line),
        (__file__, line + 8),
    ]
    assert finding["locations"][0]["callers"][0]["line"] == line + 7
    with refused("race", "tstore may read", at="tload"):
        report.raise_for_errors()
    assert not report
    unordered.check(zeros(0, 8, 8), ones(0, 8, 8)).raise_for_errors()


def test_what_is_wrong_before_the_run_is_raised_and_the_rest_is_found():
    with refused("operand", "read-only"):
        unordered.check(np.broadcast_to(zeros(8, 8), (1, 8, 8)), ones(1, 8, 8))
    found(unordered.check(zeros(1, 8, 8), ones(2, 8, 8)), ("race",), ("out-of-bounds", "tstore"))


@pt.kernel
def steps(calls: pt.Const):
    for name, *arguments in calls:
        getattr(pt, name)(*arguments)


SET, WAIT = ("set_flag", "MTE2", "V", 1), ("wait_flag", "MTE2", "V", 1)
GET, RELEASE = ("get_buf", "V", 3), ("rls_buf", "V", 3)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([SET, WAIT, SET, WAIT], []),
        ([WAIT, SET], []),
        ([SET], ["still set"]),
        ([SET, SET, WAIT, WAIT], ["set again"]),
        ([WAIT], ["V waits for flag MTE2->V id 1"]),
        ([("set_flag", "MTE2", "V", 0), WAIT], ["while nothing waits for flag MTE2->V id 0"]),
        ([WAIT, ("pipe_barrier", "ALL"), SET], ["S waits for pipe V"]),
        ([("wait_flag", "V", "S", 0), ("set_flag", "V", "S", 0)], ["S waits for flag V->S"]),
        ([WAIT, ("set_wait_flag", "V", "MTE2", 0), SET], ["MTE2 waits for flag V->MTE2"]),
        ([GET, RELEASE, GET, RELEASE], []),
        ([GET, ("get_buf", "MTE3", 3), RELEASE, ("rls_buf", "MTE3", 3)], []),
        ([GET], ["still holds"]),
        ([RELEASE], ["does not hold"]),
        ([GET, GET, RELEASE], ["already holds", "V waits for buffer token 3"]),
    ],
)
def test_flags_and_tokens(calls, expected):
    findings = steps.check(calls).errors
    assert len(findings) == len(expected) and all(part in str(f) for part, f in zip(expected, findings)), findings
    assert [f.kind for f in findings] == ["deadlock" if "waits" in part else "flag" for part in expected]


def test_an_id_out_of_range():
    @pt.kernel
    def flag(number):
        pt.set_wait_flag("V", "S", number)

    assert_clean(flag.check(7))
    found(flag.check(8), ("flag", "set_wait_flag"))


def test_work_does_not_pile_up_behind_a_wait(monkeypatch):
    @pt.kernel
    def endless():
        pt.wait_flag("V", "MTE3")
        for _ in range(1 << 60):
            pt.set_wait_flag("MTE3", "V")

    monkeypatch.setattr("ptile.check.pipes.MAX_QUEUED", 100)
    found(endless.check(), ("deadlock", "wait_flag"))


def test_a_cross_core_flag_counts_to_fifteen():
    @pt.kernel
    def ahead(count, answered: pt.Const):
        for _ in range(count):
            with pt.cube():
                pt.set_cross_core_flag("FIX", 0)
                if answered:
                    pt.wait_cross_core_flag(1)
            with pt.vector():
                pt.wait_cross_core_flag(0)
                if answered:
                    pt.set_cross_core_flag("MTE3", 1)

    assert_clean(ahead.check(15, False))
    assert_clean(ahead.check(40, True))
    found(ahead.check(16, False), ("flag", "set_cross", "wait_cross"), severity="warning")


@pt.kernel(target="generic")
def store_columns(out, spacing, step: pt.Const, atomic: pt.Const = "AtomicNone"):
    tile = pt.Tile(out.dtype, (4, 8))
    pt.texpands(tile, 1)
    pt.set_wait_flag("V", "MTE3")
    first = pt.block_idx() * spacing
    pt.tstore(out[:, first : first + 8 * step : step], tile, atomic=atomic)


def test_blocks_race_by_exact_bytes():
    out = zeros(4, 40, dtype=np.int8)
    assert_clean(store_columns.check(out, 8, 1, blocks=4))
    assert_clean(store_columns.check(out, 1, 3, blocks=3))
    race = found(store_columns.check(out, 7, 1, blocks=2), ("block-race", "tstore", "tstore"))
    assert "4 of bytes [7:128] of `out`" in str(race)
    assert found(store_columns.check(out, 1, 3, blocks=5), ("block-race",)).count == 2
    assert_clean(store_columns.check(out := zeros(4, 8), 0, 1, "AtomicAdd", blocks=50))
    assert (out == 50).all()


def test_an_atomic_add_races_with_a_plain_access():
    @pt.kernel
    def add_then(out, reading: pt.Const):
        tile = pt.Tile(pt.f32, (4, 8))
        pt.texpands(tile, 1.0)
        pt.pipe_barrier("ALL")
        if pt.block_idx() < 3:
            pt.tstore(out, tile, atomic="AtomicAdd")
        elif reading:
            pt.tload(tile, out)
        else:
            pt.tstore(out, tile)

    found(add_then.check(zeros(4, 8), True, blocks=4), ("block-race", "AtomicAdd", "tload"))
    found(add_then.check(zeros(4, 8), False, blocks=4), ("block-race", "AtomicAdd", "tstore(out, tile)"))


def test_arguments_that_overlap_are_one_memory():
    @pt.kernel(target="generic")
    def copy(out, x):
        tile = pt.Tile(pt.f32, (1, 8))
        pt.tload(tile, x[pt.block_idx()])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out[pt.block_idx()], tile)

    x = ones(4, 16)
    assert_clean(copy.check(x[:, :8], x[:, :8], blocks=4))
    assert_clean(copy.check(x[:, ::2], x[::-1, 1::2], blocks=4))
    found(copy.check(x[1:, :8], x[:, :8], blocks=3), ("block-race", "tstore", "tload"))


@pt.kernel(target="a5", sync="auto")
def use_garbage(out, x, use: pt.Const):
    """The first 5 columns of 8 are loaded."""
    tile, result = pt.Tile(pt.f32, (8, 8), valid=(8, 5)), pt.Tile(pt.f32, (8, 8))
    pt.tload(tile, x[:8, :5])
    pt.set_valid(tile, 8, 8)
    pt.texpands(result, 0.0)
    use(result, tile, out)
    pt.tstore(out, result)


def column_sums(kept):
    def use(result, tile, out):
        row = pt.Tile(pt.f32, (1, 8))
        pt.tcolsum(row, tile)
        pt.set_valid(row, 1, kept)
        pt.tinsert(result, row, 0, 0)

    return use


def row_sums(result, tile, out):
    pt.trowsum(result, tile)


def selected(kept):
    def use(result, tile, out):
        positions, mask = pt.Tile(pt.i32, (1, 8)), pt.Tile(pt.u8, (8, 32))
        grid = pt.Tile(pt.i32, (8, 8))
        pt.tci(positions, 0)
        pt.tcolexpand(grid, positions)
        pt.tcmps(mask, grid, kept, "LT")
        pt.tsel(result, mask, tile, result)

    return use


def gathered(column):
    def use(result, tile, out):
        index = pt.Tile(pt.i32, (8, 8))
        pt.texpands(index, 8 + column)
        pt.tgather(result, tile, index)

    return use


def as_index(result, tile, out):
    index, table = pt.Tile(pt.i32, (8, 8)), pt.Tile(pt.f32, (8, 8))
    pt.tcvt(index, tile)
    pt.texpands(table, 1.0)
    pt.tgather(result, table, index)


def scalar(column, sink):
    def use(result, tile, out):
        value = tile[0, column] * 2
        if sink == "branch":
            if value > 0:
                pt.texpands(result, 1.0)
        elif sink == "address":
            out[int(value), 0] = 1.0
        elif sink == "operand":
            pt.tadds(result, result, value)

    return use


@pytest.mark.parametrize(
    ("use", "sink"),
    [
        (column_sums(5), None),
        (column_sums(6), "global memory"),
        (row_sums, "global memory"),
        (selected(5), None),
        (selected(6), "global memory"),
        (gathered(4), None),
        (gathered(5), "global memory"),
        (as_index, "an index"),
        (scalar(4, "branch"), None),
        (scalar(5, "unused"), None),
        (scalar(5, "branch"), "a branch"),
        (scalar(5, "address"), "an address"),
        (scalar(5, "operand"), "global memory"),
    ],
)
def test_undefined_bytes_are_followed(use, sink):
    report = use_garbage.check(zeros(8, 8), ones(8, 8), use)
    if sink is None:
        assert_clean(report)
        assert_clean(use_garbage.check(zeros(8, 8), ones(8, 8), use, values=False))
    else:
        message = found(report, ("uninitialized",)).message
        assert sink in message and "`tile`" in message


@pytest.mark.parametrize("workspace", [None, zeros(512)])
def test_undefined_rows_pass_through_a_matmul_and_a_fifo(workspace):
    @pt.kernel(target="a5" if workspace is None else "a2a3", sync="auto")
    def project(out, x, workspace, rows):
        fifo = pt.Fifo(0, "DIR_C2V", 1024, 2, gm=workspace)
        with pt.cube():
            staged, left = pt.Tile(pt.f32, (16, 16), loc="Mat", valid=(11, 16)), pt.Tile(pt.f32, (16, 16), loc="Left")
            acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
            pt.tload(staged, x[:11])
            pt.tmov(left, staged)
            pt.tmatmul(acc, left, operand(x[:16, :16], "Right"))
            pt.tpush(fifo, acc, split="TILE_UP_DOWN")
        with pt.vector():
            half, top = pt.Tile(pt.f32, (8, 16)), 8 * pt.subblock_idx()
            pt.tpop(fifo, half, split="TILE_UP_DOWN")
            pt.set_valid(half, min(rows - top, 8), 16)
            pt.tstore(out[top : min(rows, top + 8)], half)
            pt.tfree(fifo, split="TILE_UP_DOWN")

    assert_clean(project.check(zeros(16, 16), ones(16, 16), workspace, 11))
    found(project.check(zeros(16, 16), ones(16, 16), workspace, 12), ("uninitialized", "tstore", "tmov"))


def test_a_clobbered_tile():
    @pt.kernel(sync="auto")
    def overlap(out, x, addr: pt.Const):
        first, second = pt.Tile(pt.f32, (8, 8), addr=0), pt.Tile(pt.f32, (8, 8), addr=addr)
        pt.tload(first, x)
        pt.texpands(second, 2.0)
        pt.tstore(out, first)

    assert_clean(overlap.check(zeros(8, 8), ones(8, 8), 256))
    clobber = found(overlap.check(zeros(8, 8), ones(8, 8), 224), ("clobber", "texpands", "tstore"), severity="warning")
    assert all(part in str(clobber) for part in ("`first`", "`second`", "[224:256]"))


@pytest.mark.parametrize(
    ("addr", "dtype", "cols", "wrong"),
    [
        (1024, pt.f32, 64, False),
        (768, pt.f32, 64, False),
        (1280, pt.f32, 64, True),
        (1024, pt.f32, 128, True),
        (1024, pt.f16, 64, False),
        (1024, pt.i64, 64, True),
    ],
)
def test_an_instruction_overwrites_a_source_before_it_has_read_it(addr, dtype, cols, wrong):
    @pt.kernel(sync="auto")
    def in_place():
        source, result = pt.Tile(pt.f32, (4, 64), addr=1024), pt.Tile(dtype, (4, cols), valid=(4, 64), addr=addr)
        pt.texpands(source, 1.0)
        (pt.tabs if dtype is pt.f32 else pt.tcvt)(result, source)

    found(in_place.check(), *[("operand", "tabs")] * wrong)
    assert_clean(in_place.check(target="generic"))


@pytest.mark.parametrize("values", [True, False])
def test_a_scatter_touches_only_the_rows_that_it_picks(values):
    @pt.kernel(target="a5", sync="auto")
    def scatter(table, rows):
        tile, index = pt.Tile(pt.f32, (8, 8)), pt.Tile(pt.i32, (1, 8))
        pt.tload(index, rows[pt.block_idx()])
        pt.tadds(index, index, 1)
        pt.texpands(tile, 1.0)
        pt.mscatter(table, tile, index)

    table, rows = zeros(17, 8), np.arange(16, dtype=np.int32).reshape(8, 2).T.copy()
    assert_clean(scatter.check(table, rows, blocks=2, values=values))
    assert table[1:].all() == table[1:].any() == values
    rows[1, 3] = rows[0, 2]
    assert "bytes [160:192] of `table`" in str(
        found(scatter.check(table, rows, blocks=2, values=values), ("block-race",))
    )
    rows[0, 0] = 16
    found(scatter.check(table, rows, values=values), ("out-of-bounds", "mscatter"))


def test_without_values_a_branch_still_sees_its_own():
    @pt.kernel
    def branch(out, x, spare):
        tile, other = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8))
        pt.texpands(other, 5.0)
        pt.texpands(tile, 2.0)
        pt.pipe_barrier("ALL")
        pt.tstore(out, other)
        pt.tstore(spare, tile)
        pt.pipe_barrier("ALL")
        pt.tload(tile, x)
        pt.pipe_barrier("ALL")
        if tile[0, 3] == 2:
            pt.set_flag("V", "S")

    out, x = zeros(1, 8), ones(1, 8)
    assert_clean(branch.check(out, x, zeros(1, 8), values=False))
    found(branch.check(out, x, x, values=False), ("flag", "set_flag"))
    assert not out.any()


axes = st.tuples(
    st.integers(1, 6), st.lists(st.integers(-5, 40), min_size=2, max_size=2), st.integers(0, 3), st.integers(0, 3)
)
accesses = st.tuples(st.sampled_from([1, 4, 8, 32]), st.integers(8, 40), axes, axes)


@settings(max_examples=60)
@given(st.lists(accesses, min_size=1, max_size=6))
def test_a_byte_map_is_exact(accesses):
    byte_map, expected = ByteMap(1 << 14), {}
    for number, (bits, base, *sides) in enumerate(accesses):
        lines, offsets = [], []
        for count, (inner, outer), size, start in sides:
            lines += (count, (inner, outer), (size,), start) if size else (count, (inner,), (), start)
            positions = range(start, start + count)
            offsets.append([p % size * inner + p // size * outer if size else p * inner for p in positions])
        touched = {
            base * 64 + ((r + c) * bits + bit) // 8 for r in offsets[0] for c in offsets[1] for bit in range(bits)
        }
        pattern = rectangle(bits, *lines)
        footprint = Footprint(base * 64 + pattern.first, pattern)
        assert pattern.size == len(touched)
        assert set(byte_map.get(footprint)) == {expected.get(byte) for byte in touched}
        byte_map.update(footprint, lambda old, number=number: (number, old))
        expected |= {byte: (number, expected.get(byte)) for byte in touched}


def test_a_choice_among_many_tiles():
    @pt.kernel(target="generic")
    def many(out):
        tiles = [pt.Tile(pt.f32, (1, 8)) for _ in range(230)]
        for i in range(out.shape[0]):
            pt.texpands(tiles[229 - i], i)
            pt.set_wait_flag("V", "MTE3")
            pt.tstore(out[i], tiles[229 - i])

    assert_clean(many.check(out := zeros(20, 8)))
    assert out[:, 0].tolist() == list(range(20))
