"""The scalar unit's cache: shared lines, stale reads and stores that were never flushed."""

from itertools import count

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support.checking import assert_clean, found


def words(*shape):
    return np.zeros(shape, np.int32)


@pt.kernel
def one_word_each(out):
    out[pt.block_idx(), 0] = 1


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_cores_that_store_into_one_line_race(target):
    assert_clean(one_word_each.check(words(4, 16), blocks=4, target=target))
    finding = found(one_word_each.check(words(4, 8), blocks=4, target=target), ("block-race", "out[", "out["))
    assert "same cache line" in finding.message


def test_slices_of_one_array_may_share_a_line():
    @pt.kernel
    def one_each(a, b):
        if pt.block_idx():
            a[0] = 1
        else:
            b[0] = 1

    whole = words(32)
    found(one_each.check(whole[:4], whole[4:8], blocks=2), ("block-race", "] = 1", "] = 1"))
    assert_clean(one_each.check(whole[:4], whole[16:20], blocks=2))
    assert_clean(one_each.check(words(4), words(4), blocks=2))


def test_generic_has_no_cache():
    assert_clean(one_word_each.check(words(4, 1), blocks=4, target="generic"))


def test_cores_may_take_turns_on_a_line_and_read_beside_a_store():
    @pt.kernel
    def turns(out):
        if pt.block_idx() == 0:
            out[0] = 1
        elif out[2] == 0:
            out[16] = 1
        pt.syncall()
        if pt.block_idx() == 1:
            out[1] = out[0] + 1

    assert_clean(turns.check(out := words(32), blocks=2))
    assert out[1] == 2


@pytest.mark.parametrize("store_first", [False, True])
def test_a_transfer_into_the_line_of_a_store_needs_an_order(store_first):
    def kernel(out, at):
        tile = pt.Tile(pt.i32, (1, 8))
        pt.texpands(tile, 7)
        pt.set_wait_flag("V", "MTE3")
        if store_first:
            out[0, at] = 1
        pt.tstore(out[:, :8], tile)
        if not store_first:
            out[0, at] = 1

    assert_clean(pt.kernel(kernel).check(words(1, 32), 16))
    assert "same cache line" in found(pt.kernel(kernel).check(words(1, 32), 15), ("race",)).message
    assert_clean(pt.kernel(kernel, sync="auto").check(words(1, 32), 15))


@pt.kernel(sync="auto")
def count_twice(data):
    tile = pt.Tile(pt.i32, (1, 8))
    data[0, 0] = data[0, 0] + 1
    pt.tload(tile, data[:, :8])
    pt.tadds(tile, tile, 1)
    pt.tstore(data[:, :8], tile)
    data[0, 1] = data[0, 0]
    pt.dcci()


def test_both_languages_are_written_with_the_flushes_that_check_assumes(tmp_path):
    assert_clean(count_twice.check(words(1, 16)))
    assert "dcci((__gm__ void*)0, cache_line_t::ENTIRE_DATA_CACHE);" in count_twice.emit("cpp", words(1, 16))
    text, path = count_twice.emit("pto", words(1, 16)), tmp_path / "count.pto"
    path.write_text(text)
    assert_clean(pt.load(path).check(data := words(1, 16)))
    assert data[0, :3].tolist() == [2, 2, 1]
    path.write_text("\n".join(line for line in text.splitlines() if "cacheinvalid" not in line))
    assert not pt.load(path).check(words(1, 16)).ok
    assert "ptile::store" not in pt.load(path).emit("cpp", words(1, 16))


@pt.kernel(target="a2a3")
def dsb_after_a_tile_write(out, flagged: pt.Const):
    tile = pt.Tile(pt.f32, (1, 8), valid=(1, 1))
    tile[0, 0] = 1.0
    pt.dsb()
    if flagged:
        pt.set_wait_flag("S", "MTE3")
    pt.tstore(out[:1], tile)


def test_dsb_does_not_order_writes_to_tiles():
    assert dsb_after_a_tile_write.check(np.zeros(8, np.float32), True).ok
    assert [finding.kind for finding in dsb_after_a_tile_write.check(np.zeros(8, np.float32), False).findings] == [
        "race"
    ]


@pt.kernel(sync="auto")
def scatter_elements(out, step, atomic: pt.Const = "None"):
    values, places = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.i32, (1, 8))
    pt.texpands(values, 1)
    pt.tci(places, step * pt.block_idx())
    pt.mscatter(out, values, places, coalesce="Elem", atomic=atomic)


@pytest.mark.parametrize(("step", "atomic"), [(8, "None"), (0, "Add")])
def test_a2a3_scatters_elements_through_the_cache(step, atomic):
    out = np.zeros(32, np.float32)
    assert scatter_elements.check(out, 16, atomic, blocks=2, target="a2a3").ok
    assert scatter_elements.check(out, step, atomic, blocks=2, target="a5").ok
    report = scatter_elements.check(out, step, atomic, blocks=2, target="a2a3")
    assert {finding.kind for finding in report.findings} == {"block-race"}


def without_flushes(kernel, tmp_path, *args, keep=()):
    """The kernel as a `.pto` file, with only the flushes whose numbers are in `keep`."""
    lines, numbers = kernel.emit("pto", *args).splitlines(), count()
    kept = [line for line in lines if "cacheinvalid" not in line or next(numbers) in keep]
    (path := tmp_path / "bare.pto").write_text("\n".join(kept))
    return pt.load(path)


def gather_twice(out, table, at):
    """Between two gathers of the table's first 32 elements, a transfer rewrites 8 of them."""
    values, places = pt.Tile(pt.i32, (1, 32)), pt.Tile(pt.i32, (1, 32))
    pt.tci(places, 0)
    pt.mgather(values, table[:, :64], places, coalesce="Elem")
    pt.set_valid(values, 1, 8)
    pt.tstore(table[:, at : at + 8], values)
    pt.set_valid(values, 1, 32)
    pt.mgather(values, table[:, :64], places, coalesce="Elem")
    pt.tstore(out[:, :32], values)


@pytest.mark.parametrize(("target", "at", "stale"), [("a2a3", 16, True), ("a2a3", 32, False), ("a5", 16, False)])
def test_a_gather_of_elements_may_find_a_stale_line(tmp_path, target, at, stale):
    kernel, arguments = pt.kernel(gather_twice, target=target, sync="auto"), (words(1, 32), words(1, 64), at)
    assert_clean(kernel.check(*arguments))
    assert_clean(without_flushes(kernel, tmp_path, *arguments, keep=[1]).check(*arguments))
    report = without_flushes(kernel, tmp_path, *arguments).check(*arguments)
    assert ["cached before tstore wrote it" in finding.message for finding in report.findings] == [True] * stale


@pt.kernel(sync="auto")
def scatter_then_load(out, table, cols: pt.Const):
    values, places = (pt.Tile(pt.i32, (1, 32), valid=(1, cols)) for _ in range(2))
    pt.tci(places, 0)
    pt.mscatter(table[:, :32], places, places, coalesce="Elem")
    pt.tload(values, table[:, :cols])
    pt.tstore(out[:, :cols], values)


@pytest.mark.parametrize(("target", "cols", "cached"), [("a2a3", 32, True), ("a5", 1, True), ("a5", 32, False)])
def test_scattered_elements_stay_in_the_cache_until_a_flush(tmp_path, target, cols, cached):
    kernel = pt.kernel(scatter_then_load.__wrapped_kernel__, target=target, sync="auto")
    arguments = words(1, 32), words(1, 32)
    assert_clean(kernel.check(*arguments, cols))
    assert kernel.emit("cpp", *arguments, cols).count("ENTIRE_DATA_CACHE") == 2 * cached
    assert_clean(without_flushes(kernel, tmp_path, *arguments, cols, keep=[1]).check(*arguments))
    report = without_flushes(kernel, tmp_path, *arguments, cols).check(*arguments)
    assert ["still be in the scalar unit's cache" in str(finding) for finding in report.findings] == [True] * cached


def gather_into_mat(table, places, scratch, reader: pt.Const, coalesce: pt.Const):
    staged, tile = (
        pt.Tile(pt.i32, (1, 16), loc="Mat", blayout="RowMajor", slayout="NoneBox"),
        pt.Tile(pt.f16, (16, 16), loc="Mat"),
    )
    if coalesce == "Row":  # a transfer writes the indices
        pt.tload(staged, places[1:2, :16])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(places[:1, :16], staged)
        pt.set_wait_flag("MTE3", reader)
        pt.mgather(tile, table[:16, :16], places[:1, :16])
    else:  # the first gather's transfer reads the scratch that the second fills
        pt.mgather(tile, table[:16, :16], places[:16, :16], scratch[:16, :16], coalesce="Elem")
        pt.pipe_barrier("MTE2")
        pt.set_wait_flag("MTE2", "MTE1" if reader == "MTE2" else reader)
        pt.mgather(tile, table[:16, :16], places[:16, :16], scratch[:16, :16], coalesce="Elem")


@pytest.mark.parametrize("coalesce", ["Row", "Elem"])
def test_a_gather_into_mat_begins_on_the_scalar_unit(coalesce):
    arguments = np.zeros((16, 16), np.float16), words(16, 16), np.zeros((16, 16), np.float16)
    assert_clean(pt.kernel(gather_into_mat).check(*arguments, "S", coalesce))
    assert_clean(pt.kernel(gather_into_mat, sync="auto").check(*arguments, "MTE2", coalesce))
    assert found(pt.kernel(gather_into_mat).check(*arguments, "MTE2", coalesce), ("race",)).pipes[1] == "S"


def test_printing_a_view_goes_through_the_cache(tmp_path):
    @pt.kernel(sync="auto")
    def print_twice(data):
        pt.tprint(data[:, :8])
        pt.texpands(tile := pt.Tile(pt.i32, (1, 8)), 1)
        pt.tstore(data[:, :8], tile)
        pt.tprint(data[:, :8])

    assert_clean(print_twice.check(words(1, 8)))
    found(without_flushes(print_twice, tmp_path, words(1, 8)).check(words(1, 8)), ("race", "tstore", "tprint"))


@pt.kernel
def read_under_another_name(out, source, flushes: pt.Const):
    tile = pt.Tile(pt.i32, (1, 8))
    pt.texpands(tile, source[0, 0] + 1)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out[:, :8], tile)
    pt.set_wait_flag("MTE3", "S")
    if flushes:
        pt.dcci(source)
    out[0, 16] = source[0, 0]


def test_a_load_from_an_array_that_is_written_only_under_another_name_is_judged_as_it_is_emitted():
    data = words(1, 32)
    assert "ptile::load" not in read_under_another_name.emit("cpp", data, words(1, 32), False)
    assert_clean(read_under_another_name.check(data, words(1, 32), False))
    found(read_under_another_name.check(data, data, False), ("race", "tstore", "source[0, 0]"))
    assert_clean(read_under_another_name.check(data, data, True))


@pt.kernel
def word_beside_its_signal(words, at):
    if pt.block_idx() == 0:
        words[at] = 7
        comm.tnotify(words[:1], 1)
    else:
        words[48] = words[at + 1]
        comm.twait(words[:1], 1)
        words[48] = words[at]


@pytest.mark.parametrize(("at", "errors"), [(1, 0), (16, 1)])
def test_signals_flush_their_own_line_only(tmp_path, at, errors):
    report = without_flushes(word_beside_its_signal, tmp_path, words(64), at).check(words(64), at, blocks=2)
    assert len(report.errors) == errors
