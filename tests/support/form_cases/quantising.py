"""Quantisation to bytes and to the MX formats, and the layouts of MX scales."""

import ml_dtypes
import numpy as np

import ptile as pt
from tests.support.common import assert_same, random
from tests.support.form_cases.cases import A5, ENGINES, case, numbers, out, scene, scratch, tile
from tests.support.isa import Bench

ZZ = {"blayout": "RowMajor", "slayout": "RowMajor", "fractal": 32}
NN = {"blayout": "ColMajor", "slayout": "ColMajor", "fractal": 32}
a = numbers()
scale, offset = np.float32([[1], [2], [0.5], [30], [-6]]), np.float32([[0], [128], [3], [100], [60]])

for form, tmp in (("tquant", []), ("tquant-1", [scratch()])):
    case(form, out(np.rint(a * scale).clip(-128, 127).astype(np.int8)), a, scale, *tmp)
asymmetric = np.rint(a * scale + offset).clip(0, 255).astype(np.uint8)
case("tquant-1", out(asymmetric), a, scale, scratch(), offset, quant_type="INT8_ASYM")
for codes in (numbers(np.int8), numbers(np.int16, low=-3000, high=3000)):
    case("tdequant", out((codes - offset) * scale), codes, scale, offset)


@scene("tquant")
def asymmetric_without_scratch(engine):
    with pt.Core("generic", engine) as core:
        bench, dst = Bench(core), pt.Tile(pt.u8, a.shape)
        pt.tquant(dst, bench.tile(a), bench.tile(scale), offset=bench.tile(offset), quant_type="INT8_ASYM")
        assert_same(core.read(dst), asymmetric)


# Each format has its dtype in ptile and in NumPy, and its largest value.
FORMATS = {"Fp8E4M3": (pt.f8e4m3, ml_dtypes.float8_e4m3fn, 448), "Fp4E2M1": (pt.f4e2m1x2, ml_dtypes.float4_e2m1fn, 6)}


def mx(x, alg, format):
    """The e8m0 code of each 32 elements along the rows of `x`, and the quantised values."""
    _, narrow, largest = FORMATS[format]
    peaks = np.maximum.reduceat(abs(x), np.arange(0, x.shape[1], 32), axis=1).astype(np.float64)
    powers = (
        np.floor(np.log2(peaks)) - np.floor(np.log2(largest)) if alg == "Ocp" else np.ceil(np.log2(peaks / largest))
    )
    scaled = x / np.repeat(2.0**powers, 32, 1)[:, : x.shape[1]]
    return (127 + powers).astype(np.uint8), scaled.clip(-largest, largest).astype(narrow)


def widely_spread(shape, format):
    x = random(shape) * np.float32(2) ** np.random.default_rng(1).integers(-9, 9, shape).astype(np.float32)
    return x if format == "Fp8E4M3" else x.astype(ml_dtypes.bfloat16)


def assert_same_codes(got, want):
    assert_same(got.view(np.uint8), np.ascontiguousarray(want).view(np.uint8))


@scene("tquant-3", ENGINES, alg=["Ocp"], format=["Fp8E4M3"], groups=[(1, False), (0, True)])
@scene("tquant-3", ENGINES, alg=["Nv"], format=["Fp8E4M3"], groups=[(0, False)])
@scene("tquant-3", alg=["Ocp", "Nv"], format=["Fp4E2M1"], groups=[(1, False)])
def mx_with_a_short_last_group(engine, alg, format, groups):
    x, (axis, interleave) = widely_spread((96, 96), format), groups
    codes, want = mx(x[:70, :70], alg, format) if axis else (y.T for y in mx(x[:70, :70].T, alg, format))
    if interleave:
        codes = np.pad(codes, ((0, 1), (0, 0))).reshape(2, 2, 70).transpose(0, 2, 1)
    with pt.Core("generic", engine) as core:
        dst, exp, src = (
            pt.Tile(FORMATS[format][0], x.shape),
            pt.Tile(pt.u8, (1, 320)),
            Bench(core).tile(x, valid=(70, 70)),
        )
        work = [pt.Tile(x.dtype, (1, 216)) for _ in range(2)]
        pt.tquant(dst, src, exp, *work, grp_axis=axis, mx_alg=f"{alg}Mx{format}", interleave=interleave)
        assert_same_codes(core.read(dst)[:70, :70], want)
        assert_same(core.read(exp)[0, : codes.size], codes.ravel())


@scene("tquant-2", alg=["Ocp", "Nv"], format=FORMATS, boxed=[False])
@scene("tquant-2", ENGINES, alg=["Ocp"], format=["Fp8E4M3"], boxed=[True])
def mx_by_quant_type(engine, alg, format, boxed):
    x = widely_spread((32, 128), format)
    codes, want = mx(x, alg, format)
    options = {"quant_type": "MXFP8" if format == "Fp8E4M3" else "MXFP4_E2M1", "scale_alg": alg.upper()}
    with pt.Core("generic", engine) as core:
        dst, exp, exp_zz = pt.Tile(FORMATS[format][0], x.shape), pt.Tile(pt.u8, (1, 128)), pt.Tile(pt.u8, (1, 128))
        work = [pt.Tile(x.dtype, (1, 128)) for _ in range(2)]
        options |= {"exp_zz": exp_zz, "store_mode": "NZ"} if boxed else {}
        pt.tquant(dst, Bench(core).tile(x), exp, *work, **options)
        assert_same_codes(core.read(dst), want)
        assert_same(core.read(exp)[0], codes.ravel())
        if boxed:
            assert_same(core.read(exp_zz)[0], codes.reshape(2, 16, 2, 2).transpose(0, 2, 1, 3).ravel())


codes = random((32, 4), np.uint8)
boxed, tmp = out(codes, shape=codes.shape, **ZZ), scratch(np.uint8, (1, 128))
case("tmov-1", boxed, codes.reshape(1, -1), tmp, on=A5, engines=ENGINES)
case("tmov-1", boxed, tile(codes.T, shape=(4, 32)), tmp, grp_axis=0, on=A5, engines=ENGINES)

SCALE_LAYOUTS = [
    ("MX_A_ND", (32, 3, 2), (0, 1, 2)),
    ("MX_A_DN", (32, 3, 2), (1, 0, 2)),
    ("MX_A_ZZ", (2, 16, 3, 2), (0, 2, 1, 3)),
    ("MX_B_ND", (3, 2, 32), (0, 2, 1)),
    ("MX_B_DN", (3, 2, 32), (2, 0, 1)),
    ("MX_B_NN", (3, 2, 2, 16), (2, 0, 3, 1)),
]


@scene("tload", ENGINES, stored_as=SCALE_LAYOUTS)
def scales_load_from_their_global_layouts(engine, stored_as):
    layout, shape, order = stored_as
    scales = random((32, 6) if "_A_" in layout else (6, 32), np.uint8)
    stored = scales.reshape(shape).transpose(order).copy()
    with pt.Core("a5", engine) as core:
        dst = pt.Tile(pt.f8e8m0, scales.shape, loc="Mat", **(ZZ if "_A_" in layout else NN))
        pt.tload(dst, pt.GlobalTensor(stored, stored.shape, stored.strides, layout=layout, dtype=pt.f8e8m0))
        assert_same(core.read(dst).view(np.uint8), scales)


@scene("tquant-2", ENGINES)
def mx_of_special_values(engine):
    x = np.ones((3, 32), np.float32) * np.float32([[0], [1], [1]])
    x[1, 0], x[2, 0] = np.nan, np.inf
    with pt.Core("a5", engine) as core:
        dst, exp, work = pt.Tile(pt.f8e4m3, (3, 32)), pt.Tile(pt.u8, (1, 32)), [pt.Tile(pt.f32, (1, 8)) for _ in "ms"]
        pt.tquant(dst, Bench(core).tile(x), exp, *work, quant_type="MXFP8")
        assert core.read(exp)[0, :3].tolist() == [0, 255, 247]
        assert_same(core.read(dst)[:, :2].astype(np.float32), np.float32([[0, 0], [np.nan, np.nan], [448, 0]]))
