"""int4 and the TF32 mode, against NumPy."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random, refused
from tests.support.pto import assert_round_trip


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
    with pt.Core("a5", "reference"), refused("operand", "The only conversions are"):
        pt.tcvt(pt.Tile(pt.i4, (1, 64)), pt.Tile(pt.f16, (1, 64)))


def product(a, b):
    staged = [pt.Tile(pt.f32, (16, 16), loc="Mat") for _ in "ab"]
    left, right, acc = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right", "Acc"))
    for operand, tile, array in zip((left, right), staged, (a, b)):
        pt.tload(tile, array)
        pt.tmov(operand, tile)
    return acc, left, right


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
