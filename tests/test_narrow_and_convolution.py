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
