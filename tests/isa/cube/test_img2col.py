"""`timg2col` and its settings, against NumPy and torch."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings, strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import ptile as pt
from tests.support.checking import assert_clean, found
from tests.support.common import ROOT, assert_same, import_file, random, refused
from tests.support.pto import assert_round_trip

example = import_file(ROOT / "examples/conv2d.py")
AUTO = {"mode": "FMATRIX_A_AUTO"}
UNTOUCHED = 7


def unfolded(image, filter=(1, 1), stride=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0), pad_value=0):
    """The whole matrix of an NC1HWC0 image, with the pad value below it and on its right."""
    padded = np.pad(image, [(0, 0), (0, 0), padding[2:], padding[:2], (0, 0)], constant_values=pad_value)
    reach = [step * (taps - 1) + 1 for taps, step in zip(filter, dilation)]
    windows = sliding_window_view(padded, reach, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]].transpose(
        0, 2, 3, 1, 5, 6, 4
    )
    return np.pad(windows.reshape(np.prod(windows.shape[:3]), -1), (0, 400), constant_values=pad_value)


def filled(core, image, **options):
    fmap = pt.ConvTile(image.dtype, image.shape, **options)
    core.write(fmap, image.reshape(fmap.shape))
    return fmap


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_window_of_the_matrix(target, engine):
    image = random((1, 2, 15, 9, 16), np.float16)
    padded = np.pad(image, [(0, 0), (0, 0), (2, 0), (1, 3), (0, 0)], constant_values=-1)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, :, ::2]
    unfolded = windows.transpose(0, 2, 3, 1, 5, 6, 4).reshape(8 * 11, 2 * 3 * 2 * 16)
    with pt.Core(target, engine) as core:
        options = {"filter": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": (1, 3, 2, 0), "pad_value": -1}
        fmap, left = pt.ConvTile(pt.f16, image.shape, **options), pt.Tile(pt.f16, (80, 160), loc="Left")
        pt.tload(fmap, image)
        pt.setfmatrix(pt.ConvTile(pt.f16, image.shape))
        with refused("operand", "setfmatrix"):
            pt.timg2col(left, fmap)
        for latch in (pt.setfmatrix, pt.set_img2col_rpt, pt.set_img2col_padding):
            latch(fmap)
        pt.timg2col(left, fmap, 8, 32)
        assert_same(core.read(left), unfolded[8:, 32:])
        with refused("operand", "filter is larger"):
            pt.ConvTile(pt.f16, image.shape, filter=(16, 1))


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
windows = st.fixed_dictionaries(
    {
        **dict.fromkeys(("filter", "stride", "dilation"), pairs),
        "padding": st.tuples(*[st.integers(0, 3)] * 4),
        "pad_value": st.sampled_from([0, -3]),
    }
)


@settings(max_examples=40)
@given(
    st.sampled_from([("a2a3", np.float16), ("a2a3", np.float32), ("a5", np.int8), ("a5", np.uint16), ("a5", np.int32)]),
    st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([None, None, 4, 8]),
    windows,
    st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 1)),
    st.booleans(),
    st.tuples(st.integers(0, 32), st.integers(0, 32), st.integers(0, 40), st.integers(0, 3)),
)
def test_any_settings(kind, sizes, small, window, repeat, transpose, place):
    (target, dtype), (times, step, along_k), (rows, cols, pos_m, block) = kind, repeat, place
    target = "generic" if sizes[0] > 1 else target  # a device unfolds one image
    width = 32 // np.dtype(dtype).itemsize
    shape = (sizes[0], 1, *sizes[2:], small) if small else (*sizes, width)
    window["pad_value"] = abs(window["pad_value"]) if dtype is np.uint16 else window["pad_value"]
    for size, taps, gap, sides in zip(sizes[2:], window["filter"], window["dilation"], (slice(2, 4), slice(2))):
        assume(size + sum(window["padding"][sides]) > gap * (taps - 1))
    image = random(shape, dtype)
    matrix, pos_k = unfolded(image, **window), block * width
    height, length = -(-rows // 16) * 16 if times > 1 and not along_k else rows, -(-cols // width) * width
    want = np.full((96, 128), UNTOUCHED, dtype)
    for turn in range(times):
        top, left = (0, turn * length) if along_k else (turn * height, 0)
        m, k = (pos_m, pos_k + turn * step * width) if along_k else (pos_m + turn * step * 16, pos_k)
        want[top : top + height, left : left + length] = matrix[m : m + height, k : k + length]
    for engine in ("reference", "native"):
        with pt.Core(target, engine) as core:
            rare = {"repeat_time": times, "repeat_stride": step, "repeat_mode": along_k, "transpose": transpose}
            fmap, dst = filled(core, image, **window, **rare), pt.Tile(dtype, (96, 128), loc="Left", valid=(rows, cols))
            core.write(dst, UNTOUCHED)
            pt.timg2col(dst, fmap, pos_m, pos_k, **AUTO)
            # A device gives the result the pitch of its own size, so it is read through a compact tile.
            size = (height, length * times) if along_k else (height * times, length)
            size, order = (96, 128) if target == "generic" else size, -1 if transpose else 1
            seen = pt.Tile(dtype, (96, 128)[::order], loc="Left", valid=size[::order], compact=True, addr=0)
            got = core.read(seen).T if transpose else core.read(seen)
            assert_same(got[: size[0], : size[1]], want[: size[0], : size[1]])


def test_a5_puts_a_result_together_from_parts(engine):
    image = random((1, 1, 8, 8, 16), np.float16)
    with pt.Core("a5", engine) as core:
        left = pt.Tile(pt.f16, (48, 16), loc="Left", valid=(16, 16))
        for position, start in enumerate((32, 0, 48)):
            pt.timg2col(left, filled(core, image, dst_m_position=position), start, **AUTO)
        assert_same(core.read(left), image.reshape(4, 16, 16)[[2, 0, 3]].reshape(48, 16))
        with refused("out-of-bounds", "(48, 0)"):
            pt.timg2col(left, filled(core, image, dst_m_position=3), **AUTO)


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        (pt.f16, {"dst_m_position": 1}, "no `dst_m_position`"),
        (pt.i8, {"transpose": True}, "not transposed"),
        (pt.f16, {"stride": (1, 64)}, "at most 63"),
        (pt.f16, {"padding": (0, 0, 256, 0)}, "the top padding of"),
    ],
)
def test_settings_that_a2a3_lacks(dtype, options, reason):
    def unfold():
        fmap = pt.ConvTile(dtype, (1, 1, 4, 4, 32 // np.dtype(dtype).itemsize), **options)
        pt.timg2col(pt.Tile(dtype, (32, 32), loc="Left", valid=(16, 32)), fmap, **AUTO)

    with pt.Core("generic", "reference"):
        unfold()
    with pt.Core("a2a3", "reference"), refused("operand", reason):
        unfold()


# Registers


def test_a2a3_starts_with_one_repeat_and_a_pad_of_zero():
    image = random((1, 1, 4, 4, 16), np.float16)
    for target, options, missing in (
        ("a2a3", {}, None),
        ("a2a3", {"pad_value": 1}, "set_img2col_padding"),
        ("a2a3", {"repeat_time": 2}, "set_img2col_rpt"),
        ("a5", {}, "set_img2col_rpt"),
    ):
        with pt.Core(target, "reference") as core:
            fmap, left = filled(core, image, **options), pt.Tile(pt.f16, (32, 16), loc="Left", valid=(16, 16))
            pt.setfmatrix(fmap)
            if missing:
                with refused("operand", missing):
                    pt.timg2col(left, fmap)
                getattr(pt, missing)(fmap)
            pt.timg2col(left, fmap)
            assert_same(core.read(left)[:16], image.reshape(16, 16))


def test_a5_has_two_of_each_register():
    with pt.Core("a5", "reference"):
        fmap, left = pt.ConvTile(pt.f16, (1, 1, 4, 4, 16)), pt.Tile(pt.f16, (16, 16), loc="Left")
        pt.setfmatrix(fmap, mode="FMATRIX_B_MANUAL")
        pt.set_img2col_rpt(fmap)
        with refused("operand", "set_img2col_rpt"):
            pt.timg2col(left, fmap, mode="FMATRIX_B_MANUAL")


@pytest.mark.parametrize(("loc", "spoilt"), [("Left", "FMATRIX_A_MANUAL"), ("Right", "FMATRIX_B_MANUAL")])
def test_a_move_on_a2a3_overwrites_a_register(loc, spoilt, engine):
    @pt.kernel
    def kernel(moves, mode: pt.Const):
        fmap, left = pt.ConvTile(pt.f16, (1, 1, 4, 4, 16)), pt.Tile(pt.f16, (16, 16), loc="Left")
        pt.setfmatrix(fmap, mode=mode)
        for _ in range(moves):
            pt.tmov(pt.Tile(pt.f16, (16, 16), loc=loc), pt.Tile(pt.f16, (16, 16), loc="Mat"))
        pt.timg2col(left, fmap, mode=mode)

    kernel.run(0, spoilt, engine=engine)
    kernel.run(1, ({"FMATRIX_A_MANUAL", "FMATRIX_B_MANUAL"} - {spoilt}).pop(), engine=engine)
    with refused("operand", "setfmatrix has not latched", at="timg2col"):
        kernel.run(1, spoilt, engine=engine)


def test_a_move_on_a2a3_would_be_repeated():
    with pt.Core("a2a3", "reference"):
        left, staged = pt.Tile(pt.f16, (32, 16), loc="Left", valid=(16, 16)), pt.Tile(pt.f16, (32, 16), loc="Mat")
        pt.timg2col(left, pt.ConvTile(pt.f16, (1, 1, 4, 8, 16), repeat_time=2), **AUTO)
        with refused("operand", "would be repeated"):
            pt.tmov(left, staged)
        pt.set_img2col_rpt(pt.ConvTile(pt.f16, (1, 1, 4, 8, 16)))
        pt.tmov(left, staged)


# Shapes and padding at run time


def conv2d_arguments(height):
    x, weights = random((3, 2, height, 16, 16), np.float16), random((2, 3, 3, 32, 16), np.float16, 1)
    planes = torch.from_numpy(x).double().permute(0, 1, 4, 2, 3).flatten(1, 2)
    filters = torch.from_numpy(weights).double().permute(3, 0, 4, 1, 2).flatten(1, 2)
    want = torch.conv2d(planes, filters, padding=1).flatten(2).transpose(1, 2).numpy()
    return want, (np.zeros(want.shape, np.float32), x, weights)


@pytest.mark.parametrize("target", ["a2a3", "a5", "generic"])
def test_a_convolution_in_bands(target, engine):
    for height in (1, 4, 9):
        want, arguments = conv2d_arguments(height)
        example.conv2d.run(*arguments, blocks=2, target=target, engine=engine)
        np.testing.assert_allclose(arguments[0], want, atol=1e-4)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_it_is_checked_profiled_and_written_out(target, load):
    arguments = conv2d_arguments(9)[1]
    assert_clean(example.conv2d.check(*arguments, target=target))
    assert example.conv2d.profile(*arguments, target=target).busy["MTE1"] > 0
    assert "ptile.set_conv(" in assert_round_trip(load, example.conv2d, *arguments, target=target)
    text = example.conv2d.emit("cpp", *arguments, target=target)
    assert "ConvTileShape<DYNAMIC, DYNAMIC, DYNAMIC, DYNAMIC, 16>> band;" in text
    assert "band.SetFmapH(last - first);" in text and "TEXTRACT(right, filters);" in text
    assert ("band.SetDstStride((left.GetValidRow() + 15) / 16);" in text) == (target == "a5")


def test_a_new_shape_lasts_in_a_core(engine):
    image = random((1, 2, 3, 5, 16), np.float16)
    with pt.Core("a2a3", engine) as core:
        fmap, left = pt.ConvTile(pt.f16, (2, 2, 8, 8, 16), filter=(2, 2)), pt.Tile(pt.f16, (16, 128), loc="Left")
        pt.set_conv(fmap, image.shape)
        pt.set_conv(fmap, padding=(1, 0, 0, 1))
        pt.tload(fmap, image)
        pt.timg2col(left, fmap, **AUTO)
        assert_same(core.read(left), unfolded(image, (2, 2), padding=(1, 0, 0, 1))[:16, :128])
        assert fmap.valid == (30, 16)


@pytest.mark.parametrize(
    ("height", "top", "kind", "reason"),
    [
        (5, 0, "out-of-bounds", "H = 5"),
        (0, 3, "out-of-bounds", "H = 0"),
        (4, -1, "operand", "top"),
        (2, 0, "operand", "larger"),
    ],
)
def test_bad_shapes_at_run_time(height, top, kind, reason, engine):
    @pt.kernel
    def kernel(height, top):
        fmap = pt.ConvTile(pt.f16, (1, 1, 4, 4, 16), filter=(3, 3))
        pt.set_conv(fmap, (1, 1, height, 4, 16), (0, 0, top, 0))
        pt.timg2col(pt.Tile(pt.f16, (16, 16), loc="Left"), fmap, **AUTO)

    with refused(kind, reason):
        kernel.run(height, top, engine=engine)


def test_a_three_dimensional_convolution(engine, load):
    """The columns run on through three depths, so one unfolding gives one plane of the output."""

    @pt.kernel(target="a5", sync="auto")
    def conv3d(out, x, weights):
        fmap = pt.ConvTile(pt.f16, (1, 3, 1, 5, 5, 16), layout="NDC1HWC0", filter=(2, 2))
        filters = pt.ConvTile(pt.f16, (12, 1, 16, 16), layout="FRACTAL_Z_3D")
        left, right = pt.Tile(pt.f16, (16, 192), loc="Left"), pt.Tile(pt.f16, (192, 16), loc="Right")
        acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
        pt.tload(filters, pt.GlobalTensor(weights, (16, 5, 3, 2, 2), (60, 12, 4, 2, 1), layout="NCDHW"))
        pt.textract(right, filters)
        for depth in range(4):
            pt.tload(fmap, pt.GlobalTensor(x, (1, 5, 3, 5, 5), (750, 150, 25, 5, 1), layout="NCDHW", offset=25 * depth))
            pt.timg2col(left, fmap, **AUTO)
            pt.tmatmul(acc, left, right)
            pt.tstore(pt.GlobalTensor(out, (1, 16, 1, 4, 4), (0, 64, 16, 4, 1), layout="NCDHW", offset=16 * depth), acc)

    x, weights = random((1, 5, 6, 5, 5), np.float16), random((16, 5, 3, 2, 2), np.float16, 1)
    out = np.zeros((1, 16, 4, 4, 4), np.float32)
    conv3d.run(out, x, weights, engine=engine)
    want = torch.conv3d(torch.from_numpy(x).double(), torch.from_numpy(weights).double())
    np.testing.assert_allclose(out, want.numpy(), atol=1e-4)
    assert_clean(conv3d.check(out, x, weights))
    assert_round_trip(load, conv3d, out, x, weights)


def test_the_rows_of_a_deep_map_go_through_its_depths(engine):
    image = random((2, 3, 2, 2, 4, 16), np.float16)
    with pt.Core("generic", engine) as core:
        pt.timg2col(left := pt.Tile(pt.f16, (48, 32), loc="Left"), filled(core, image, layout="NDC1HWC0"))
        assert_same(core.read(left), unfolded(image.reshape(6, 2, 2, 4, 16))[:48, :32])


def test_rare_settings_are_spelled(load):
    @pt.kernel(target="a5")
    def kernel():
        fmap = pt.ConvTile(pt.f16, (1, 1, 8, 8, 16), transpose=True, repeat_time=2, repeat_stride=3, repeat_mode=1)
        for latch in (pt.setfmatrix, pt.set_img2col_rpt):
            latch(fmap)
        pt.timg2col(pt.Tile(pt.f16, (16, 64), loc="Left", valid=(16, 32)), fmap)

    assert "transpose=1, repeat_time=2, repeat_stride=3, repeat_mode=1]" in assert_round_trip(load, kernel)
    lines = [line.strip() for line in kernel.emit("cpp").splitlines()]
    assert {f"fmap.Set{s};" for s in ("Transpose(1)", "RepeatTime(2)", "RepeatStride(3)", "RepeatMode(1)")} < {*lines}
    position = lines.index("fmap.SetDstStride(4);")
    assert lines[position + 1 : position + 3] == ["SET_IMG2COL_RPT(fmap);", "TIMG2COL(tile1, fmap, 0, 0);"]


def test_every_part_of_a_result_gets_the_pitch_of_the_whole():
    @pt.kernel(target="a5")
    def kernel():
        top = pt.ConvTile(pt.f16, (1, 1, 8, 8, 16))
        lower = pt.ConvTile(pt.f16, (1, 1, 8, 8, 16), dst_m_position=1)
        joined = pt.Tile(pt.f16, (64, 16), loc="Left", valid=(16, 16))
        pt.timg2col(joined, top, **AUTO)
        pt.timg2col(joined, lower, **AUTO)
        pt.timg2col(pt.Tile(pt.f16, (64, 16), loc="Left", valid=(16, 16)), top, **AUTO)

    pitches = [line.strip() for line in kernel.emit("cpp").splitlines() if "SetDstStride" in line]
    assert pitches == ["top.SetDstStride(4);", "lower.SetDstStride(4);", "top.SetDstStride(1);"]


def test_only_the_rows_that_are_unfolded_can_race():
    @pt.kernel
    def kernel(x, start):
        fmap, left = pt.ConvTile(pt.f16, (1, 1, 4, 16, 16), addr=0), pt.Tile(pt.f16, (16, 16), loc="Left")
        pt.tload(pt.ConvTile(pt.f16, (1, 1, 1, 16, 16), addr=1024), x)  # its third row
        pt.timg2col(left, fmap, start, **AUTO)

    x = random((1, 1, 1, 16, 16), np.float16)
    assert kernel.check(x, 16).ok and kernel.check(x, 48).ok
    found(kernel.check(x, 17), ("race", "tload", "timg2col"))
