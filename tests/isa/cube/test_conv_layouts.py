"""Loads, stores and transpositions that know the layouts of convolutions, against NumPy."""

import math

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean
from tests.support.common import assert_same, random, refused, tagged
from tests.support.pto import SAMPLES, assert_round_trip

UNTOUCHED = 7


def blocked(x, c0, axis=1):
    """With the channels at `axis` padded and split in two: C1 stays there, and C0 goes last."""
    x = np.pad(x, [(0, -size % c0 * (k == axis)) for k, size in enumerate(x.shape)])
    return np.moveaxis(x.reshape(*x.shape[:axis], -1, c0, *x.shape[axis + 1 :]), axis + 1, -1)


def fractal(x, n0=16, axis=0, fill=0):
    """Blocked filters, numbered along `axis`, as (K1, N1, N0, C0)."""
    x = np.moveaxis(x, axis, -2)
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -x.shape[-2] % n0), (0, 0)], constant_values=fill)
    return x.reshape(-1, x.shape[-2] // n0, n0, x.shape[-1])


def cut_out(shape, dtype, axes):
    """Random values in a window of an array that is larger along these axes."""
    whole = random([size + 2 * (axis in axes) for axis, size in enumerate(shape)], dtype)
    return whole[tuple(slice(1, -1) if axis in axes else slice(None) for axis in range(len(shape)))]


# Loads


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize(
    ("target", "layout", "outer", "strided"),
    [
        ("a2a3", "NC1HWC0", (2, 3, 4, 5), (0, 1, 2, 3)),
        ("a5", "NC1HWC0", (2, 3, 4, 5), (0, 1, 2, 3)),
        ("a2a3", "FRACTAL_Z", (2, 3, 2, 16), (0, 3)),
        ("a5", "FRACTAL_Z", (2, 3, 2, 16), (0, 1, 2, 3)),
        ("a5", "FRACTAL_Z", (6, 2, 16), (0, 1)),
        ("a2a3", "FRACTAL_Z_3D", (6, 2, 16), (0, 1)),
        ("a2a3", "NDC1HWC0", (2, 2, 3, 2, 5), (0, 1, 2, 3, 4)),
    ],
)
def test_a_load_in_one_layout(target, layout, outer, strided, dtype, engine):
    x = cut_out((*outer, 32 // np.dtype(dtype).itemsize), dtype, strided)
    with pt.Core(target, engine) as core:
        tile = pt.ConvTile(dtype, x.shape, layout=layout)
        strides = [n // x.itemsize for n in x.strides[:5]]  # an NDC1HWC0 view leaves out its sixth axis
        start = sum(strides[axis] for axis in strided)
        pt.tload(tile, pt.GlobalTensor(x.base.ravel(), x.shape[:5], strides, layout=layout, offset=start))
        assert_same(core.read(tile), x.reshape(tile.shape))


REARRANGED = {  # the view's layout and shape, the axes that may be strided, and the tile's layout and values
    "NHWC": ("NHWC", (2, 3, 5, 37), (0, 1, 2, 3), "NC1HWC0", lambda x, c0: blocked(x.transpose(0, 3, 1, 2), c0)),
    "NCHW": ("NCHW", (2, 37, 3, 5), (0, 1, 2, 3), "NC1HWC0", blocked),
    "filters": ("NCHW", (19, 37, 3, 2), (0, 1), "FRACTAL_Z", lambda x, c0: fractal(blocked(x, c0), fill=UNTOUCHED)),
    "NCDHW": ("NCDHW", (2, 37, 3, 2, 5), (0, 1, 2, 3, 4), "NDC1HWC0", lambda x, c0: blocked(x, c0).swapaxes(1, 2)),
    "3-D filters": (
        "NCDHW",
        (19, 37, 2, 3, 2),
        (0, 1, 2),
        "FRACTAL_Z_3D",
        lambda x, c0: fractal(blocked(x, c0), fill=UNTOUCHED),
    ),
}


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize("name", REARRANGED)
def test_a5_puts_channels_in_blocks_as_it_loads(name, dtype, engine):
    tag, shape, strided, layout, arrange = REARRANGED[name]
    x = cut_out(shape, dtype, strided)
    want = arrange(x, 32 // x.itemsize)
    with pt.Core("a5", engine) as core:
        core.write(tile := pt.ConvTile(dtype, want.shape, layout=layout), UNTOUCHED)
        pt.tload(tile, tagged(x, tag))
        assert_same(core.read(tile), want.reshape(tile.shape))


@pytest.mark.parametrize("name", REARRANGED)
def test_generic_stores_them_back(name, engine):
    tag, shape, _, layout, arrange = REARRANGED[name]
    x, back = random(shape, np.float16), np.zeros(shape, np.float16)
    with pt.Core("generic", engine) as core:
        tile = pt.ConvTile(pt.f16, (values := arrange(x, 16)).shape, layout=layout)
        core.write(tile, values.reshape(tile.shape))
        pt.tstore(tagged(back, tag), tile)
    assert_same(back, x)


def test_a_load_leaves_spare_blocks_and_depths_alone(engine):
    x = random((1, 20, 2, 2, 3), np.float16)
    want = np.full((1, 3, 4, 2, 3, 16), UNTOUCHED, np.float16)
    want[:, :2, :2] = blocked(x, 16).swapaxes(1, 2)
    with pt.Core("a5", engine) as core:
        core.write(tile := pt.ConvTile(pt.f16, want.shape, layout="NDC1HWC0"), UNTOUCHED)
        pt.tload(tile, tagged(x, "NCDHW"))
        assert_same(core.read(tile), want.reshape(tile.shape))


@pytest.mark.parametrize(
    ("target", "tile", "layout", "view", "tag", "reason"),
    [
        ("a2a3", (1, 2, 4, 4, 16), "NC1HWC0", (1, 32, 4, 4), "NCHW", "ttrans"),
        ("a5", (1, 2, 4, 4, 16), "NC1HWC0", (1, 33, 4, 4), "NCHW", "(1, 33, 4, 4)"),
        ("a5", (1, 2, 4, 4, 16), "NC1HWC0", (1, 32, 2, 8), "NCHW", "(1, 2, 4, 4, 16)"),
        ("a5", (1, 2, 4, 4, 16), "NC1HWC0", (1, 2, 2, 8, 16), "ND", "(1, 2, 2, 8, 16)"),
        ("generic", (1, 2, 4, 4, 16), "NC1HWC0", (1, 2, 4, 5, 16), "ND", "(1, 2, 4, 5, 16)"),
        ("generic", (1, 2, 4, 4, 16), "NC1HWC0", (1, 2, 4, 4, 16), "FRACTAL_Z", "the same layout"),
        ("generic", (9, 1, 16, 16), "FRACTAL_Z", (17, 16, 3, 3), "NCHW", "(17, 16, 3, 3)"),
        ("generic", (9, 1, 16, 16), "FRACTAL_Z", (16, 17, 3, 3), "NCHW", "(16, 17, 3, 3)"),
        ("generic", (1, 2, 1, 2, 2, 16), "NDC1HWC0", (1, 16, 3, 2, 2), "NCDHW", "(1, 16, 3, 2, 2)"),
        ("a5", (9, 1, 16, 16), "FRACTAL_Z_3D", (9, 1, 16, 16), "ND", "only from an NCDHW view"),
        ("a5", (1, 1, 4, 4, 4), "NC1HWC0", (1, 1, 4, 4, 4), "ND", "plain tile"),
    ],
)
def test_loads_that_do_not_fit(target, tile, layout, view, tag, reason, engine):
    with pt.Core(target, engine), refused("operand", reason):
        pt.tload(pt.ConvTile(pt.f16, tile, layout=layout), tagged(np.zeros(view, np.float16), tag))


def test_a_device_ignores_the_stride_between_blocks():
    x = random((1, 1, 2, 4, 32), np.float16)[..., :16]
    with pt.Core("a2a3", "reference"), refused("operand", "ignores the stride 32"):
        pt.tload(pt.ConvTile(pt.f16, x.shape), x)
    with pt.Core("generic", "reference") as core:
        pt.tload(tile := pt.ConvTile(pt.f16, x.shape), x)
        assert_same(core.read(tile), x.reshape(8, 16))


def test_a_plain_tile_takes_no_view_of_filters():
    with pt.Core("generic", "reference"), refused("operand", "ConvTile"):
        pt.tload(pt.Tile(pt.f16, (16, 16)), tagged(np.zeros((1, 1, 16, 16), np.float16), "FRACTAL_Z"))


# From Mat to Right


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize(("dtype", "outer"), [(np.int8, (2, 3, 1, 48)), (np.float32, (6, 3, 16))])
def test_filters_become_a_right_operand(dtype, outer, target, engine):
    c0 = 32 // np.dtype(dtype).itemsize
    x = random((*outer, c0), dtype)
    matrix = x.reshape(6, 48, c0).transpose(0, 2, 1).reshape(-1, 48)
    with pt.Core(target, engine) as core:
        pt.tload(filters := pt.ConvTile(dtype, x.shape, layout="FRACTAL_Z"), x)
        pt.tmov(whole := pt.Tile(dtype, matrix.shape, loc="Right"), filters)
        assert_same(core.read(whole), matrix)
        pt.textract(part := pt.Tile(dtype, (2 * c0, 32), loc="Right"), filters, 3 * c0, 16)
        assert_same(core.read(part), matrix[3 * c0 : 5 * c0, 16:])
        with refused("out-of-bounds", f"{6 * c0}x48"):
            pt.textract(part, filters, 5 * c0, 0)
        with refused("alignment", "index_col is 8"):
            pt.textract(part, filters, 0, 8)


# Stores of an accumulator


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
    [
        ("a2a3", (2, 2, 2, 8, 16), "one image"),
        ("a2a3", (1, 1, 4, 8, 32), "The last dimension"),
        ("a5", (1, 2, 4, 8, 16), "NC1HWC0"),
    ],
)
def test_feature_maps_that_a_device_cannot_store(target, shape, reason):
    with pt.Core(target, "reference"), refused("operand", reason):
        pt.tstore(tagged(np.zeros(shape, np.float32), "NC1HWC0"), pt.Tile(pt.f32, (32, 32), loc="Acc"))


@pytest.mark.parametrize(("source", "dtype", "c0"), [(pt.f32, pt.f32, 8), (pt.f32, pt.f16, 16), (pt.i32, pt.i32, 16)])
def test_an_accumulator_is_stored_with_a_depth(source, dtype, c0, engine):
    values, blocks = random((32, 64), source), 32 // c0
    out = np.zeros((2, blocks, 6, 8, c0), dtype)  # (D, C1, H, W, C0), of which four rows are written
    strides = [0, *(n // out.itemsize for n in out.strides[:4])]
    with pt.Core("a2a3", engine) as core:
        core.write(acc := pt.Tile(source, (32, 64), loc="Acc"), values)
        pt.tstore(pt.GlobalTensor(out, (1, 2, blocks, 4, 8), strides, layout="NDC1HWC0", offset=8 * c0), acc)
        with refused("out-of-bounds", "covers bytes"):  # only the last block's other channels lie outside
            pt.tstore(pt.GlobalTensor(out, (1, 2, blocks, 4, 8), strides, layout="NDC1HWC0", offset=16 * c0 + 1), acc)
    want = np.zeros_like(out)
    want[:, :, 1:5] = values.reshape(4, 8, 2, blocks, c0).transpose(2, 3, 0, 1, 4)
    assert_same(out, want)


@pytest.mark.parametrize(
    ("layout", "shape", "strides"),
    [("NC1HWC0", (1, 2, 4, 4, 8), (256, 128, 32, 8, 1)), ("NDC1HWC0", (1, 2, 1, 4, 4), (256, 128, 128, 32, 8))],
)
def test_a_stored_feature_map_is_spelled(layout, shape, strides, load):
    @pt.kernel(target="a2a3", sync="auto")
    def store(out, a):
        staged, acc = pt.Tile(pt.f32, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Acc")
        left, right = pt.Tile(pt.f32, (16, 16), loc="Left"), pt.Tile(pt.f32, (16, 16), loc="Right")
        pt.tload(staged, a)
        pt.tmov(left, staged)
        pt.tmov(right, staged)
        pt.tmatmul(acc, left, right)
        pt.tstore(pt.GlobalTensor(out, shape, strides, layout=layout), acc)

    arguments = np.zeros(256, np.float32), random((16, 16))
    assert_round_trip(load, store, *arguments)
    assert f"pto::Stride<{str(strides)[1:-1]}>, Layout::{layout}>" in store.emit("cpp", *arguments)
    assert_clean(store.check(*arguments))


# ttrans


CHANGES = {  # the layouts, the shape of the source (None is 32 bytes), and the result
    "into blocks": ("NCHW", "NC1HWC0", (2, 32, 2, 16), lambda x: blocked(x, 32 // x.itemsize)),
    "into blocks of 4": ("NCHW", "NC1HWC0", (2, 12, 3, 5), lambda x: blocked(x, 4)),
    "groups into blocks": ("GNCHW", "GNC1HWC0", (3, 2, 32, 2, 16), lambda x: blocked(x, 32 // x.itemsize, 2)),
    "into filters": ("NC1HWC0", "FRACTAL_Z", (19, 2, 3, 2, 8), lambda x: fractal(x, fill=UNTOUCHED)),
    "into filters in twos": ("NC1HWC0", "FRACTAL_Z", (3, 2, 2, 3, 4), lambda x: fractal(x, 2, fill=UNTOUCHED)),
    "one group into filters": ("GNC1HWC0", "FRACTAL_Z", (1, 7, 2, 1, 3, 16), lambda x: fractal(x, axis=1)),
    "groups into filters": ("GNC1HWC0", "FRACTAL_Z", (3, 4, 2, 2, 3, 4), lambda x: fractal(x, 2, axis=1)),
}
NOT_ON_A5 = {
    "out of blocks": ("NC1HWC0", "NCHW", (2, 2, 3, 4, 8), lambda x: np.moveaxis(x, -1, 2).reshape(2, 16, 3, 4)),
    "groups out of blocks": (
        "GNC1HWC0",
        "GNCHW",
        (2, 3, 2, 1, 5, None),
        lambda x: np.moveaxis(x, -1, 3).reshape(2, 3, -1, 1, 5),
    ),
    "3-D": ("NCDHW", "FRACTAL_Z_3D", (17, 13, 3, 2, 3), lambda x: fractal(blocked(x, 32 // x.itemsize).swapaxes(1, 2))),
}
ONLY_GENERIC = {
    "a short block": ("NCHW", "NC1HWC0", (2, 19, 3, 5), lambda x: blocked(x, 8)),
    "out of a short block": (
        "NC1HWC0",
        "NCHW",
        (2, 2, 3, 4, 8),
        lambda x: np.moveaxis(x, -1, 2).reshape(2, 16, 3, 4)[:, :11],
    ),
    "groups out of small blocks": ("GNC1HWC0", "GNCHW", (2, 1, 1, 2, 2, 4), lambda x: np.moveaxis(x[:, :, 0], -1, 2)),
    "short groups": ("GNC1HWC0", "FRACTAL_Z", (3, 5, 2, 2, 3, 4), lambda x: fractal(x, 4, axis=1)),
}
EVERY_CHANGE = CHANGES | NOT_ON_A5 | ONLY_GENERIC


def operands(core, name, dtype):
    old, new, shape, change = EVERY_CHANGE[name]
    x = random([size or 32 // np.dtype(dtype).itemsize for size in shape], dtype)
    want = change(x)
    src, dst = pt.ConvTile(dtype, x.shape, layout=old, loc="Vec"), pt.ConvTile(dtype, want.shape, layout=new, loc="Vec")
    core.write(src, x.reshape(src.shape))
    core.write(dst, UNTOUCHED)
    return dst, src, want.reshape(dst.shape)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize(
    ("target", "name"),
    [
        *(("a5", name) for name in CHANGES),
        *(("a2a3", name) for name in NOT_ON_A5),
        *(("generic", name) for name in ONLY_GENERIC),
    ],
)
def test_each_change_of_layout(target, name, dtype, engine):
    with pt.Core(target, engine) as core:
        dst, src, want = operands(core, name, dtype)
        pt.ttrans(dst, src)
        assert_same(core.read(dst), want)


@pytest.mark.parametrize(("target", "name"), [*(("a5", n) for n in NOT_ON_A5), *(("a2a3", n) for n in ONLY_GENERIC)])
def test_changes_that_a_device_would_get_wrong(target, name):
    with pt.Core(target, "reference") as core:
        dst, src, _ = operands(core, name, np.float32)
        with refused("operand", "only changes of layout" if target == "a5" else "breaks a rule"):
            pt.ttrans(dst, src)


@pytest.mark.parametrize(
    ("name", "elements"),  # by the formulas of PTO's manual, for f32
    [("into blocks", 32 * 16), ("groups into blocks", 32 * 16), ("3-D", 2 * 17 * 16 * 6)],
)
def test_the_scratch_of_a_change(name, elements):
    with pt.Core("a2a3", "reference") as core:
        dst, src, _ = operands(core, name, np.float32)
        pt.ttrans(dst, src, pt.Tile(pt.f32, (1, elements)))
        with refused("operand", f"needs {4 * elements}"):
            pt.ttrans(dst, src, pt.Tile(pt.f32, (1, elements - 8)))


@pytest.mark.parametrize("name", CHANGES | NOT_ON_A5)
def test_each_change_in_a_kernel(name, load):
    old, new, shape, change = EVERY_CHANGE[name]
    x = random(shape := tuple(size or 16 for size in shape), np.float16)
    want = change(x)

    @pt.kernel(sync="auto")
    def kernel(out, x):
        src = pt.ConvTile(pt.f16, shape, layout=old, loc="Vec")
        dst = pt.ConvTile(pt.f16, want.shape, layout=new, loc="Vec")
        first, second = (pt.Tile(pt.f16, (1, -(-n // 16) * 16), valid=(1, n)) for n in (np.prod(shape), want.size))
        pt.treshape(first, src)
        pt.treshape(second, dst)
        pt.tload(first, x)
        pt.texpands(second, UNTOUCHED)
        pt.ttrans(dst, src)
        pt.tstore(out, second)

    arguments = np.zeros(want.size, np.float16), x.ravel()
    assert_round_trip(load, kernel, *arguments)
    assert f"Layout::{old}, ConvTileShape<{str(shape)[1:-1]}>> src;" in kernel.emit("cpp", *arguments)
    assert_clean(kernel.check(*arguments))
    assert_same(arguments[0], want.ravel())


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
        with refused("operand", "C1 * C0 channels"):
            pt.ttrans(blocked, nchw)
        with refused("operand", "only changes of layout"):
            pt.ttrans(nchw, blocked)
        with refused("operand", "plain tile"):
            pt.tload(blocked, np.zeros((1, 2, 4, 4, 16), np.float16))
        with refused("operand", "no NCHW ConvTile in Mat"):
            pt.ConvTile(pt.f16, (1, 16, 4, 4), layout="NCHW")


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((1, 2, 4, 4), {}, "5 constant integers"),
        ((9, 2, 16, 8), {"layout": "FRACTAL_Z"}, "C0 is 8"),
        ((9, 2, 8, 16), {"layout": "FRACTAL_Z"}, "N0 is 8"),
        ((1, 1, 4, 4, 16), {"layout": "NHWC", "loc": "Vec"}, "no NHWC ConvTile"),
        ((1, 1, 4, 4, 16), {"filter": (5, 1)}, "filter is larger"),
        ((1, 1, 4, 4, 16), {"padding": (1, 1, -1, 0)}, "padding"),
        ((1, 1, 4, 4, 16), {"repeat_mode": 2}, "repeat_mode"),
        ((1, 1, 4, 4, 16), {"stride": "ab"}, "stride"),
        (None, {}, "shape"),
    ],
)
def test_bad_declarations(shape, options, reason):
    with pt.Core("generic", "reference"), refused("operand", reason):
        pt.ConvTile(pt.f16, shape, **options)


def test_a_stored_file_may_leave_c0_out_of_its_shapes(engine):
    x, weights = random((1, 4, 8, 16), np.float16), random((144, 16), np.float16, 1)
    out, planes = np.zeros((16, 16), np.float32), random((1, 16, 4, 8), np.float16, 2)
    in_blocks = np.zeros(512, np.float16)
    pt.load(SAMPLES / "short_conv_shapes.pto").run(out, in_blocks, x, weights, planes, engine=engine)
    padded = np.pad(x[0].astype(np.float32), [(1, 1), (1, 1), (0, 0)], constant_values=0.5)
    rows = [padded[h : h + 3, w : w + 3].ravel() for h in range(4) for w in range(0, 8, 2)]
    np.testing.assert_allclose(out, np.stack(rows) @ weights.astype(np.float32), atol=1e-4)
    assert_same(in_blocks, blocked(planes, 16).ravel())


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize(("width", "pipe"), [(8, "V"), (6, "S")])
def test_lines_that_are_not_whole_blocks_are_turned_by_the_scalar_unit(target, width, pipe):
    @pt.kernel
    def block_channels(x, waiting: pt.Const):
        planes = pt.ConvTile(pt.f32, (1, 8, 2, width), layout="NCHW", loc="Vec")
        blocks = pt.ConvTile(pt.f32, (1, 1, 2, width, 8), layout="NC1HWC0", loc="Vec")
        pt.tassign(flat := pt.Tile(pt.f32, (1, 16 * width)), 0)
        pt.tassign(planes, 0)
        pt.tassign(blocks, 1024)
        pt.tassign(tmp := pt.Tile(pt.f32, (16, 16)), 2048)
        pt.tload(flat, x)
        pt.set_flag("MTE2", waiting, 0)
        pt.wait_flag("MTE2", waiting, 0)
        pt.ttrans(blocks, planes, tmp)

    x = random((1, 16 * width), np.float32)
    assert block_channels.check(x, pipe, target=target).ok
    assert "race" in str(block_channels.check(x, "MTE3" if pipe == "V" else "V", target=target))


def to_filters(x, out, layout: pt.Const, shape: pt.Const, before: pt.Const, after: pt.Const):
    """The load is ordered before the pipes in `before`, and those in `after` are ordered before the store."""
    loaded, stored = pt.Tile(pt.f32, (1, math.prod(shape)), addr=0), pt.Tile(pt.f32, (8, 128), addr=8192)
    pt.set_valid(stored, out.shape[0], 128)
    kind = "FRACTAL_Z_3D" if layout == "NCDHW" else "FRACTAL_Z"
    filters = pt.ConvTile(pt.f32, (math.prod(shape[2:5]), 1, 16, 8), layout=kind, loc="Vec", addr=8192)
    pt.tload(loaded, x)
    for pipe in before.split():
        pt.set_wait_flag("MTE2", pipe)
    source = pt.ConvTile(pt.f32, shape, layout=layout, loc="Vec", addr=0)
    pt.ttrans(filters, source, pt.Tile(pt.f32, (64, 64), addr=16384))
    for pipe in after.split():
        pt.set_wait_flag(pipe, "MTE3")
    pt.tstore(out, stored)


@pytest.mark.parametrize(
    ("target", "layout", "shape", "sound", "faulty"),
    [
        ("a2a3", "GNC1HWC0", (1, 12, 1, 2, 2, 8), ("V", "V S"), [("V", "V"), ("V", "S")]),
        ("a5", "GNC1HWC0", (1, 12, 1, 2, 2, 8), ("V", "V S"), [("V", "V"), ("V", "S")]),
        ("a5", "GNC1HWC0", (1, 16, 1, 2, 2, 8), ("V", "V"), [("V", "S")]),
        ("a2a3", "NCDHW", (16, 8, 2, 2, 2), ("S", "V"), [("V", "V"), ("S", "S")]),
        ("a2a3", "NCDHW", (12, 8, 2, 2, 2), ("S", "V"), [("V", "V")]),
        ("a2a3", "NCDHW", (12, 8, 1, 2, 4), ("V", "V"), [("V", "S"), ("", "V")]),
    ],
)
def test_a_change_of_layout_that_spans_two_pipes(target, layout, shape, sound, faulty):
    x = random(shape, np.float32)
    expected = fractal(np.moveaxis(blocked(x, 8), 2, 1)) if layout == "NCDHW" else fractal(x, axis=1)
    out = np.ones((len(expected), 128), np.float32)
    arguments = x.reshape(1, -1), out, layout, shape
    by_hand = pt.kernel(to_filters)
    assert by_hand.check(*arguments, *sound, target=target).ok
    by_hand.run(*arguments, *sound, target=target)
    assert_same(out.ravel(), expected.ravel())
    for flags in faulty:
        assert "error[race]" in str(by_hand.check(*arguments, *flags, target=target))
    assert pt.kernel(to_filters, sync="auto").check(*arguments, "", "", target=target).ok
