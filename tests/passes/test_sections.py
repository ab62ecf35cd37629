"""A kernel without sections that uses both kinds of tile is emitted with sections, and means the same."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, found

RNG = np.random.default_rng(0)


def product(acc, a, b):
    staged = pt.Tile(pt.f16, (32, 32), loc="Mat")
    left, right = (pt.Tile(pt.f16, (32, 32), loc=loc) for loc in ("Left", "Right"))
    for tile, matrix in ((left, a), (right, b)):
        pt.tload(staged, matrix)
        pt.tmov(tile, staged)
    pt.tmatmul(acc, left, right)


@pt.kernel(sync="auto")
def through_memory(out, a, b, between):
    acc, tile = pt.Tile(pt.f32, (32, 32), loc="Acc"), pt.Tile(pt.f32, (32, 32))
    for i in range(pt.block_idx(), a.shape[0], pt.block_num()):
        product(acc, a[i], b)
        pt.tstore(between[i], acc)
        pt.tload(tile, between[i])
        first = tile[0, 0]  # only the vector core knows it, and keeps it while the cube core has its turn
        offset = first + pt.subblock_num()
        product(acc, a[i], b)
        if first > 0:
            pt.tadds(tile, tile, offset)
        pt.tstore(out[i], tile, atomic="AtomicAdd")


@pt.kernel(target="a5")
def on_chip(out, a, b, between):
    acc, tile = pt.Tile(pt.f32, (32, 32), loc="Acc"), pt.Tile(pt.f32, (32, 32))
    staged = [pt.Tile(pt.f16, (32, 32), loc="Mat") for _ in range(2)]
    left, right = (pt.Tile(pt.f16, (32, 32), loc=loc) for loc in ("Left", "Right"))
    for i in range(pt.block_idx(), a.shape[0], pt.block_num()):
        pt.tload(staged[0], a[i])
        pt.tload(staged[1], b)
        pt.set_wait_flag("MTE2", "MTE1")
        pt.tmov(left, staged[0])
        pt.tmov(right, staged[1])
        pt.set_wait_flag("MTE1", "M")
        pt.tmatmul(acc, left, right)
        pt.set_wait_flag("M", "FIX")
        pt.tmov(tile, acc)
        pt.set_wait_flag("FIX", "V")
        if tile.shape[0] > i % 2 * 64:
            pt.trelu(tile, tile)
        pt.set_wait_flag("V", "M")  # a chain through a pipe that a vector core lacks
        pt.set_wait_flag("M", "MTE3")
        pt.tstore(out[i], tile)
        pt.set_wait_flag("MTE3", "MTE2")


def arguments():
    a, b = (RNG.integers(-3, 4, shape).astype(np.float16) for shape in ((6, 32, 32), (32, 32)))
    return np.zeros((6, 32, 32), np.float32), a, b, np.zeros((6, 32, 32), np.float32)


@pytest.mark.parametrize(("kernel", "target"), [(through_memory, "a2a3"), (through_memory, "a5"), (on_chip, "a5")])
def test_the_emitted_kernel_has_sections_and_means_the_same(kernel, target, tmp_path):
    out, a, b, between = arguments()
    expected = a.astype(np.float32) @ b.astype(np.float32)
    if kernel is on_chip:
        expected[::2] = np.maximum(expected[::2], 0)
    else:
        expected += np.where((first := expected[:, :1, :1]) > 0, first + 1, 0)
    assert_clean(kernel.check(out, a, b, between, blocks=2, target=target))
    assert np.array_equal(out, expected)

    source = kernel.emit("cpp", out, a, b, between, target=target)
    assert "#ifdef __DAV_CUBE__" in source and "-cube" not in source and "-vec" not in source
    (path := tmp_path / "kernel.pto").write_text(kernel.emit("pto", out, a, b, between, target=target))
    emitted, out[...] = pt.load(path), 0
    assert_clean(emitted.check(out, a, b, between, blocks=2))
    assert np.array_equal(out, expected)
    shown = kernel.profile(out, a, b, between, blocks=2, target=target)
    assert shown.cycles == emitted.profile(out, a, b, between, blocks=2).cycles


@pt.kernel(sync="auto")
def steered(out, a, b, between):
    acc, tile = pt.Tile(pt.f32, (32, 32), loc="Acc"), pt.Tile(pt.f32, (32, 32))
    pt.tload(tile, between[0])
    if tile[0, 0] == 0:
        product(acc, a[0], b)
        pt.tstore(out[0], acc)


def test_a_value_that_one_core_reads_cannot_steer_the_other():
    out, a, b, between = arguments()
    steered.run(out, a, b, between, engine="reference")
    assert np.array_equal(out[0], a[0] @ b)
    for refused in (steered.check, steered.profile, lambda *args: steered.emit("cpp", *args)):
        with pytest.raises(pt.PtileError, match="only the vector core can read"):
            refused(out, a, b, between)


def test_a_file_is_judged_as_it_stands(tmp_path):
    args = arguments()
    (path := tmp_path / "kernel.pto").write_text(on_chip.emit("pto", *args, target="generic"))
    assert_clean(pt.load(path).check(*args))
    found(pt.load(path, target="a5").check(*args), ("operand", "pto.tload", "pto.trelu"))
