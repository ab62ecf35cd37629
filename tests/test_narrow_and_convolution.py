"""int4, the TF32 mode, and the layouts of convolutions, against NumPy."""

import numpy as np
import pytest
from pto_support import assert_round_trip
from support import assert_same, random, refused

import ptile as pt


@pt.kernel(target="a2a3", sync="auto")
def through_int4(packed, back, x):
    wide, narrow = pt.Tile(pt.f16, (2, 128)), pt.Tile(pt.i4, (2, 128))
    octets = pt.Tile(pt.u8, (2, 128), valid=(2, 64))
    pt.treshape(octets, narrow)
    pt.tload(wide, x)
    pt.tcvt(narrow, wide)
    pt.tstore(packed, octets)
    pt.tcvt(wide, narrow)
    pt.tstore(back, wide)


def int4_arguments():
    x = (np.arange(-128, 128) / 8).astype(np.float16).reshape(2, 128)
    x[0, :2] = 1000, -np.inf
    return np.zeros((2, 64), np.uint8), np.zeros_like(x), x


def test_int4_saturates_and_packs(engine):
    packed, back, x = int4_arguments()
    through_int4.run(packed, back, x, engine=engine)
    want = np.rint(x).clip(-8, 7).astype(np.int8)
    assert_same(packed, (want[:, ::2] & 15 | want[:, 1::2] << 4).view(np.uint8))
    assert_same(back, want.astype(np.float16))


def test_int4_is_spelled(load):
    assert "2x128xi4" in assert_round_trip(load, through_int4, *int4_arguments())
    assert "Tile<TileType::Vec, int4b_t, 2, 128>" in through_int4.emit("cpp", *int4_arguments())
    assert not through_int4.check(*int4_arguments()).findings


def test_int4_wraps_on_generic_and_is_only_converted():
    with pt.Core("generic", "reference") as core:
        wide, narrow = pt.Tile(pt.i32, (1, 4)), pt.Tile(pt.i4, (1, 4))
        core.write(wide, [[7, 8, -9, 300]])
        pt.tcvt(narrow, wide, sat_mode="OFF")
        pt.tcvt(wide, narrow)
        assert core.read(wide).tolist() == [[7, -8, 7, -4]]
        with refused("operand", "i4"):
            pt.tadd(narrow, narrow, narrow)
    with pt.Core("a5", "reference"), refused("operand", "cannot convert"):
        pt.tcvt(pt.Tile(pt.i4, (1, 64)), pt.Tile(pt.f16, (1, 64)))


def tagged(array, layout):
    return pt.GlobalTensor(array, array.shape, [n // array.itemsize for n in array.strides], layout=layout)


@pytest.mark.parametrize(
    ("target", "layout", "split", "axes"),
    [
        ("a2a3", "NC1HWC0", (1, 4, 8, 4, 8), (0, 3, 1, 2, 4)),
        ("generic", "NC1HWC0", (2, 2, 8, 2, 16), (0, 3, 1, 2, 4)),
        ("a5", "NHWC", (2, 2, 8, 32), (0, 1, 2, 3)),
        ("a5", "NCHW", (1, 4, 8, 32), (0, 3, 1, 2)),
        ("a5", "NCDHW", (1, 1, 4, 8, 32), (0, 4, 1, 2, 3)),
    ],
)
def test_an_accumulator_is_stored_as_a_feature_map(target, layout, split, axes, engine):
    values = random((32, 32))
    want = values.reshape(split).transpose(axes).copy()
    got = np.zeros_like(want)
    with pt.Core(target, engine) as core:
        core.write(acc := pt.Tile(pt.f32, (32, 32), loc="Acc"), values)
        pt.tstore(tagged(got, layout), acc)
    assert_same(got, want)


@pytest.mark.parametrize(
    ("target", "shape", "reason"),
    [("a2a3", (2, 2, 2, 8, 16), "image count"), ("a2a3", (1, 1, 4, 8, 32), "C0"), ("a5", (1, 2, 4, 8, 16), "NC1HWC0")],
)
def test_feature_maps_that_a_device_cannot_store(target, shape, reason):
    with pt.Core(target, "reference"), refused("operand", reason):
        pt.tstore(tagged(np.zeros(shape, np.float32), "NC1HWC0"), pt.Tile(pt.f32, (32, 32), loc="Acc"))


def product(a, b):
    staged = [pt.Tile(pt.f32, (16, 16), loc="Mat") for _ in "ab"]
    left, right, acc = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right", "Acc"))
    for operand, tile, array in zip((left, right), staged, (a, b)):
        pt.tload(tile, array)
        pt.tmov(operand, tile)
    return acc, left, right


def test_a_feature_map_is_spelled(load):
    @pt.kernel(target="a2a3")
    def convolve(out, a, b):
        acc, left, right = product(a, b)
        pt.tmatmul(acc, left, right)
        pt.tstore(pt.GlobalTensor(out, (1, 2, 4, 4, 8), (256, 128, 32, 8, 1), layout="NC1HWC0"), acc)

    arguments = np.zeros(256, np.float32), random((16, 16)), random((16, 16), seed=1)
    assert_round_trip(load, convolve, *arguments)
    assert "pto::Stride<256, 128, 32, 8, 1>, Layout::NC1HWC0>" in convolve.emit("cpp", *arguments)


def shortened(x, bits, mode):
    fraction, exponent = np.frexp(x.astype(np.float64))
    scaled = np.ldexp(fraction, bits + 1)
    whole = np.rint(scaled) if mode == "CAST_RINT" else np.trunc(scaled + np.copysign(0.5, scaled))
    return np.ldexp(whole, exponent - bits - 1).astype(np.float32)


def near_ties():
    return (random((16, 16)).view(np.uint32) & ~np.uint32(0x3FF)).view(np.float32)


def three_modes(out, a, b):
    """The mode is set below the product in the text, and so holds from the second turn."""
    acc, left, right = product(a, b)
    for turn in range(out.shape[0]):
        pt.tmatmul(acc, left, right)
        pt.tstore(out[turn], acc)
        if turn == 0:
            pt.set_mad_tf32_mode(left)
        elif turn == 1:
            pt.set_mad_tf32_mode(left, "CAST_RINT")
        else:
            pt.reset_mad_mode(left)


@pytest.mark.parametrize(("target", "bits"), [("a2a3", 11), ("a5", 10)])
def test_tf32_follows_the_order_of_execution(target, bits, engine):
    x, out = near_ties(), np.zeros((4, 16, 16), np.float32)
    want = np.stack([x, shortened(x, bits, "CAST_ROUND"), shortened(x, bits, "CAST_RINT"), x])
    assert (want[1] != want[2]).any()
    for operands in ((x, np.eye(16, dtype=np.float32)), (np.eye(16, dtype=np.float32), x)):
        pt.kernel(target=target)(three_modes).run(out, *operands, engine=engine)
        assert_same(out, want)


def test_tf32_lasts_in_a_core_and_keeps_nan():
    x = near_ties()
    x.view(np.uint32)[0, 0] = 0x7FFFFFFF
    with pt.Core("a5", "reference") as core:
        acc, left, right = product(x, np.eye(16, dtype=np.float32))
        pt.set_mad_tf32_mode(left)
        pt.tmatmul(acc, left, right)
        assert np.isnan(core.read(acc)[0]).all()
        assert_same(core.read(acc)[1:], shortened(x[1:], 10, "CAST_ROUND"))
        with refused("operand", "CAST_FLOOR"):
            pt.set_mad_tf32_mode(left, "CAST_FLOOR")


def test_tf32_is_spelled(load):
    kernel = pt.kernel(target="a5", sync="auto")(three_modes)
    arguments = np.zeros((4, 16, 16), np.float32), near_ties(), near_ties()
    assert_round_trip(load, kernel, *arguments)
    assert ".SetMadTF32Mode(RoundMode::CAST_RINT);" in kernel.emit("cpp", *arguments)
    assert not kernel.check(*arguments).findings


@pt.kernel(target="a2a3", sync="auto")
def change_layouts(blocked, filters, back, x):
    nchw = pt.ConvTile(pt.f16, (3, 32, 4, 8), layout="NCHW", loc="Vec")
    nc1hwc0 = pt.ConvTile(pt.f16, (3, 2, 4, 8, 16), loc="Vec")
    fractal = pt.ConvTile(pt.f16, (64, 1, 16, 16), layout="FRACTAL_Z", loc="Vec")
    first, second, third = (pt.Tile(pt.f16, (1, size)) for size in (3072, 3072, 16384))
    for plain, shaped in ((first, nchw), (second, nc1hwc0), (third, fractal)):
        pt.treshape(plain, shaped)
    pt.tload(first, x)
    pt.ttrans(nc1hwc0, nchw)
    pt.tstore(blocked, second)
    pt.texpands(third, 7)
    pt.ttrans(fractal, nc1hwc0)
    pt.tstore(filters, third)
    pt.texpands(first, 0)
    pt.ttrans(nchw, nc1hwc0)
    pt.tstore(back, first)


def layout_arguments():
    return *(np.zeros(size, np.float16) for size in (3072, 16384, 3072)), random((3072,), np.float16)


def test_ttrans_changes_layouts(engine):
    blocked, filters, back, x = layout_arguments()
    change_layouts.run(blocked, filters, back, x, engine=engine)
    want = x.reshape(3, 2, 16, 4, 8).transpose(0, 1, 3, 4, 2)
    assert_same(blocked, want.ravel())
    padded = np.pad(want.reshape(3, 64, 16), [(0, 13), (0, 0), (0, 0)], constant_values=7)
    assert_same(filters, padded.transpose(1, 0, 2).ravel())
    assert_same(back, x)


def test_changes_of_layout_are_spelled(load):
    assert_round_trip(load, change_layouts, *layout_arguments())
    text = change_layouts.emit("cpp", *layout_arguments())
    assert "ConvTile<TileType::Vec, half, 6144, Layout::NCHW, ConvTileShape<3, 32, 4, 8>> nchw;" in text
    assert "TASSIGN(first, reinterpret_cast<uintptr_t>(nchw.data()));" in text
    assert "TTRANS(nc1hwc0, nchw, scratch" in text
    assert not change_layouts.check(*layout_arguments()).findings


def test_bad_changes_of_layout():
    with pt.Core("a5", "reference"):
        nchw = pt.ConvTile(pt.f16, (1, 20, 4, 4), layout="NCHW", loc="Vec")
        blocked = pt.ConvTile(pt.f16, (1, 2, 4, 4, 16), loc="Vec")
        with refused("operand", "(1, 32, 4, 4)"):
            pt.ttrans(blocked, nchw)
        with refused("operand", "no change of layout"):
            pt.ttrans(nchw, blocked)
        with refused("operand", "plain tile"):
            pt.tload(blocked, np.zeros((1, 2, 4, 4, 16), np.float16))
        with refused("operand", "no NCHW ConvTile in Mat"):
            pt.ConvTile(pt.f16, (1, 16, 4, 4), layout="NCHW")
