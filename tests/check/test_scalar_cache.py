"""The scalar unit's cache: shared lines, stale reads and stores that were never flushed."""

import numpy as np
import pytest

import ptile as pt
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
