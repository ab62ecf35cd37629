"""TLOAD and TSTORE, against NumPy's own strided views."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.lib.stride_tricks import as_strided

import ptile as pt
from tests.support.common import assert_same, random, refused
from tests.support.layouts import LAYOUTS


@pytest.mark.parametrize(
    ("layout", "offset"), [("ND", 547), ("DN", 113), ("NZ", 275), ("ZN", 561), ("ZZ", 531), ("NN", 305)]
)
def test_where_an_element_lies(layout, offset, engine):
    x = np.zeros((32, 32), np.float16)
    x[17, 3] = 1
    with pt.Core("generic", engine) as core:
        pt.tload(pt.Tile(pt.f16, (32, 32), addr=0, **LAYOUTS[layout]), x)
        assert np.flatnonzero(core.read(pt.Tile(pt.f16, (1, 1024), addr=0))).tolist() == [offset]


@pt.kernel(target="generic")
def round_trip(out, x, rows, cols, layout: pt.Const):
    tile = pt.Tile(x.dtype, (96, 96), valid=(rows, cols), **LAYOUTS[layout])
    pt.tload(tile, x)
    pt.tstore(out, tile)


@st.composite
def strided(draw, shape):
    """The slicing, order of axes and reversals that give a view of this shape inside a larger array."""
    order = draw(st.permutations(range(5)) | st.just([0, 1, 2, 3, 4]))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    whole = [shape[k] * abs(steps[k]) + 1 for k in order]
    index = tuple(slice(1, None, step) if step > 0 else slice(-2, None, -1) for step in steps)
    return whole, lambda array: array.transpose(np.argsort(order))[index]


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["ND", "DN"]), st.sampled_from([np.int8, np.float16, np.float32]))
def test_five_dimensions_with_any_strides(data, layout, dtype):
    outer = [data.draw(st.integers(1, 2)) for _ in range(3)]
    short, long = data.draw(st.integers(0, 12)), data.draw(st.integers(1, 96))
    shape = (*outer, short, long) if layout == "ND" else (*outer, long, short)
    valid = (np.prod(outer) * short, long) if layout == "ND" else (long, np.prod(outer) * short)
    (source_shape, source), (out_shape, part) = data.draw(strided(shape)), data.draw(strided(shape))
    x, want = source(random(source_shape, dtype)), random(out_shape, dtype, seed=1)
    outs = want.copy(), want.copy()
    part(want)[...] = x
    for engine, out in zip(("reference", "native"), outs):
        round_trip.run(part(out), x, *valid, layout, engine=engine)
        assert_same(out, want)


@pytest.mark.parametrize("layout", ["ND", "DN"])
def test_how_five_dimensions_flatten(layout, engine):
    x = random((2, 3, 2, 8, 16))
    want = x.reshape(-1, 16) if layout == "ND" else x.transpose(3, 0, 1, 2, 4).reshape(8, -1)
    out = np.zeros_like(x)
    with pt.Core("generic", engine) as core:
        tile = pt.Tile(pt.f32, want.shape, **LAYOUTS[layout])
        core.write(tile, want)
        pt.tstore(out, tile)
    assert_same(out, x)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_every_pair_of_layouts(dtype, engine):
    x = random((45, 70), dtype)
    with pt.Core("generic", engine) as core:
        tiles = [pt.Tile(dtype, (64, 96), valid=x.shape, **layout) for layout in LAYOUTS.values()]
        for src, dst in itertools.permutations(tiles, 2):
            core.write(dst, 7)
            core.write(src, np.pad(x, ((0, 19), (0, 26))))
            pt.tmov(dst, src)
            assert_same(core.read(dst), np.pad(x, ((0, 19), (0, 26)), constant_values=7))


@pytest.mark.parametrize(("target", "want"), [("generic", 2), ("a2a3", 0x40200000), ("a5", 0x40200000)])
def test_differing_dtypes(target, want, engine):
    out = np.zeros((1, 8), np.int32)
    with pt.Core(target, engine) as core:
        tile = pt.Tile(pt.f32, (1, 8))
        core.write(tile, 2.5)
        pt.tstore(out, tile)
        loaded = pt.Tile(pt.i32, (1, 8))
        pt.tload(loaded, np.full((1, 8), 2.5, np.float32))
        assert (out == want).all() and (core.read(loaded) == want).all()


def test_padding_reaches_the_next_block_only(engine):
    want = np.full((4, 24), 9, np.float32)
    want[:3, :10], want[:3, 10:16] = 1, -np.inf
    with pt.Core("a2a3", engine) as core:
        tile = pt.Tile(pt.f32, (4, 24), valid=(3, 10), pad="Min")
        core.write(tile, 9)
        pt.tload(tile, np.ones((3, 10), np.float32))
        assert_same(core.read(tile), want)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int16])
def test_atomic_add_across_threads(dtype):
    @pt.kernel(sync="auto")
    def count(out):
        tile = pt.Tile(out.dtype, (16, 64))
        pt.texpands(tile, 1)
        for _ in range(100):
            pt.tstore(out, tile, atomic="AtomicAdd")

    out = np.zeros((16, 64), dtype)
    count.run(out, blocks=300, threads=4)
    assert (out == 30000).all()


def test_atomic_rows_that_coincide(engine):
    x, out = np.arange(32, dtype=np.float32).reshape(4, 8), np.ones(8, np.float32)
    with pt.Core("a5", engine) as core:
        tile = pt.Tile(pt.f32, (4, 8))
        core.write(tile, x)
        pt.tstore(pt.GlobalTensor(out, (4, 8), (0, 1)), tile, atomic="AtomicAdd")
    assert_same(out, 1 + x.sum(0))


def test_accumulator_stores_on_a_device(engine):
    x = (random((16, 32)) * 40).round(1)
    scales = np.linspace(0.5, 8.25, 32, dtype=np.float32)
    words = scales.view(np.uint32).astype(np.uint64) | 1 << 46 | 3 << 37
    half, by_word, by_column = np.zeros(x.shape, np.float16), *np.zeros((2, *x.shape), np.int8)
    with pt.Core("a2a3", engine) as core:
        acc, fp = pt.Tile(pt.f32, x.shape, loc="Acc"), pt.Tile(pt.u64, (1, 32), loc="Scaling")
        core.write(acc, x)
        core.write(fp, words[None])
        pt.tstore(half, acc, relu="NormalRelu")
        pt.tstore(by_word, acc, words[4])
        pt.tstore_fp(by_column, acc, fp)
    np.testing.assert_array_equal(half, np.maximum(x, 0).astype(np.float16))
    np.testing.assert_array_equal(by_word, np.clip(np.rint(x * scales[4]) + 3, -128, 127))
    np.testing.assert_array_equal(by_column, np.clip(np.rint(x * scales) + 3, -128, 127))


def test_a_raw_view_keeps_out_of_an_arguments_gaps(engine):
    @pt.kernel(target="generic")
    def fill(out, pitch):
        tile = pt.Tile(pt.f32, (4, 8))
        pt.texpands(tile, 1)
        pt.tstore(pt.GlobalTensor(out, (4, 8), (pitch, 1)), tile)

    whole = np.zeros((4, 16), np.float32)
    with refused("out-of-bounds", "between its elements", at="pt.tstore"):
        fill.run(whole[:, :8], 8, engine=engine)
    assert not whole.any()
    fill.run(whole[:, :8], 16, engine=engine)
    assert whole[:, :8].all() and not whole[:, 8:].any()


def test_other_kinds_of_array(engine):
    torch = pytest.importorskip("torch")
    x = torch.arange(64, dtype=torch.bfloat16).reshape(8, 8).requires_grad_()
    out = torch.zeros(8, 8, dtype=torch.bfloat16)
    round_trip.run(out.T, x, 8, 8, "ND", engine=engine)
    assert torch.equal(out.T, x)
    raw = bytearray(8)
    round_trip.run(raw, b"abcdefgh", 1, 8, "ND", engine=engine)
    assert raw == b"abcdefgh"
    misaligned = np.frombuffer(bytearray(33), np.float32, 8, 1)
    round_trip.run(misaligned, as_strided(np.float32([2]), (8,), (0,)), 1, 8, "ND", engine=engine)
    assert (misaligned == 2).all()
