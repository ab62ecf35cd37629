"""The instructions and forms that have no recorded vectors, against NumPy and published values."""

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random, refused
from tests.support.isa import bench_on

bench, a2a3, a5 = bench_on("generic"), bench_on("a2a3"), bench_on("a5")
ZZ = {"blayout": "RowMajor", "slayout": "RowMajor", "fractal": 32}
NN = {"blayout": "ColMajor", "slayout": "ColMajor", "fractal": 32}


@pytest.mark.parametrize(
    ("word", "rounds", "want"),
    [  # the known answers of Random123
        (0, 10, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (2**32 - 1, 10, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (0, 7, [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]),
    ],
)
def test_philox(a5, word, rounds, want):
    tile, before = pt.Tile(pt.u32, (2, 256)), (word * sum(1 << 32 * k for k in range(4)) - 67) % 2**128
    pt.trandom(tile, [word] * 2, [before >> 32 * k & 2**32 - 1 for k in range(4)], rounds=rounds)
    assert a5.read(tile)[1, 12:16].tolist() == want


def mx_exponents(x, alg):
    """For groups along the rows of `x`."""
    peaks = np.maximum.reduceat(abs(x), np.arange(0, x.shape[1], 32), axis=1).astype(np.float64)
    return (127 + (np.floor(np.log2(peaks)) - 8 if alg == "Ocp" else np.ceil(np.log2(peaks / 448)))).astype(np.uint8)


@pytest.mark.parametrize("alg", ["Ocp", "Nv"])
@pytest.mark.parametrize(("axis", "interleave"), [(1, False), (0, False), (0, True)])
def test_mx_quantisation_with_a_short_last_group(bench, axis, interleave, alg):
    x = random((96, 96)) * np.float32(2) ** np.random.default_rng(1).integers(-9, 9, (96, 96)).astype(np.float32)
    dst, exp, work = pt.Tile(pt.f8e4m3, (96, 96)), pt.Tile(pt.u8, (1, 320)), [pt.Tile(pt.f32, (1, 216)) for _ in "ms"]
    pt.tquant(
        dst, bench.tile(x, valid=(70, 70)), exp, *work, grp_axis=axis, mx_alg=f"{alg}MxFp8E4M3", interleave=interleave
    )
    codes = mx_exponents(x[:70, :70], alg) if axis else mx_exponents(x[:70, :70].T, alg).T
    scales = np.repeat(2.0 ** (127 - codes.astype(int)), 32, axis)[:70, :70]
    assert_same(bench.read(dst)[:70, :70], np.clip(x[:70, :70] * scales, -448, 448).astype(ml_dtypes.float8_e4m3fn))
    if interleave:
        codes = np.pad(codes, ((0, 1), (0, 0))).reshape(2, 2, 70).transpose(0, 2, 1)
    assert_same(bench.read(exp)[0, : codes.size], codes.ravel())


def test_mx_quantisation_of_special_values(a5):
    x = np.ones((3, 32), np.float32) * np.float32([[0], [1], [1]])
    x[1, 0], x[2, 0] = np.nan, np.inf
    dst, exp, work = pt.Tile(pt.f8e4m3, (3, 32)), pt.Tile(pt.u8, (1, 32)), [pt.Tile(pt.f32, (1, 8)) for _ in "ms"]
    pt.tquant(dst, a5.tile(x), exp, *work, quant_type="MXFP8")
    assert a5.read(exp)[0, :3].tolist() == [0, 255, 247]
    assert_same(a5.read(dst)[:, :2].astype(np.float32), np.float32([[0, 0], [np.nan, np.nan], [448, 0]]))


def test_exponents_are_stored_in_boxes(bench):
    x, exp, exp_zz = random((32, 128)), pt.Tile(pt.u8, (1, 128)), pt.Tile(pt.u8, (1, 128))
    work = [pt.Tile(pt.f32, (1, 128)) for _ in "ms"]
    pt.tquant(pt.Tile(pt.i8, x.shape), bench.tile(x), exp, *work, exp_zz, quant_type="MXFP8", store_mode="NZ")
    assert_same(bench.read(exp_zz)[0], mx_exponents(x, "Ocp").reshape(2, 16, 2, 2).transpose(0, 2, 1, 3).ravel())


def test_exponents_are_repacked_for_the_cube(a5):
    boxed, tmp, codes = pt.Tile(pt.u8, (32, 4), **ZZ), pt.Tile(pt.u8, (1, 128)), random((32, 4), np.uint8)
    pt.tmov(boxed, a5.tile(codes.ravel()), tmp)
    assert_same(a5.read(boxed), codes)
    pt.tmov(boxed, a5.tile(codes.T[:, ::-1]), tmp, grp_axis=0)
    assert_same(a5.read(boxed), codes[::-1])


@pytest.mark.parametrize(
    ("layout", "shape", "order"),
    [
        ("MX_A_ND", (32, 3, 2), (0, 1, 2)),
        ("MX_A_DN", (32, 3, 2), (1, 0, 2)),
        ("MX_A_ZZ", (2, 16, 3, 2), (0, 2, 1, 3)),
        ("MX_B_ND", (3, 2, 32), (0, 2, 1)),
        ("MX_B_DN", (3, 2, 32), (2, 0, 1)),
        ("MX_B_NN", (3, 2, 2, 16), (2, 0, 3, 1)),
    ],
)
def test_scales_load_from_their_global_layouts(a5, layout, shape, order):
    scales = random((32, 6) if "_A_" in layout else (6, 32), np.uint8)
    stored = scales.reshape(shape).transpose(order).copy()
    tile = pt.Tile(pt.f8e8m0, scales.shape, loc="Mat", **(ZZ if "_A_" in layout else NN))
    pt.tload(tile, pt.GlobalTensor(stored, stored.shape, stored.strides, layout=layout, dtype=pt.f8e8m0))
    assert_same(a5.read(tile).view(np.uint8), scales)


def test_a5_finds_scales_by_the_operand_s_address(a5):
    a = a5.tile(np.ones((16, 64), pt.f8e4m3), loc="Left", addr=2048)
    b, c = a5.tile(np.ones((64, 32), pt.f8e4m3), loc="Right"), pt.Tile(pt.f32, (16, 32), loc="Acc")
    a_scale, b_scale = pt.Tile(pt.f8e8m0, (16, 2), loc="ScaleLeft"), pt.Tile(pt.f8e8m0, (2, 32), loc="ScaleRight")
    with refused("operand", "tget_scale_addr"):
        pt.tmatmul_mx(c, a, a_scale, b, b_scale)
    pt.tget_scale_addr(a_scale, a)
    a5.write(a_scale, np.tile([2, 8], (16, 1)))
    a5.write(b_scale, 0.5)
    pt.tmatmul_mx(c, a, a_scale, b, b_scale)
    assert (a5.read(c) == 32 * 1 + 32 * 4).all()


def test_two_windows_and_a_prefetch(a2a3):
    x, tile = random((40, 64), np.float16), pt.Tile(pt.f16, (40, 64))
    first, second = (pt.Tile(pt.f16, (16, 32), blayout="ColMajor", slayout="RowMajor") for _ in range(2))
    pt.tprefetch_async(x)
    pt.tprefetch(tile, x)
    pt.textract(first, second, tile, 3, 0, 20, 32)
    assert_same(np.hstack([a2a3.read(first), a2a3.read(second)]), np.hstack([x[3:19, :32], x[20:36, 32:]]))
    with refused("operand", "not contiguous"):
        pt.tprefetch_async(x[:, :32])


def test_print(bench, capsys):
    pt.tprint(bench.tile(np.float16([[1.5, -2, 9], [0.25, 3, 9]]), valid=(2, 2)), format="Width8_Precision2")
    pt.tprint(np.int8([[-7, 8]]))
    assert capsys.readouterr().out.splitlines() == [
        *("tile0: f16 2x2", "    1.50    -2.00", "    0.25     3.00"),
        *("src: i8 1x2", "      -7        8"),
    ]


@pt.kernel
def with_events(out, x, skip: pt.Const):
    tile, loaded, squared, doubled = (
        pt.Tile(pt.f32, (8, 8)),
        pt.Event(pt.tload, pt.tmul),
        pt.Event("V", "TADD"),
        pt.Event("V", "MTE3"),
    )
    pt.tload(tile, x)
    loaded.record()
    pt.tmul(tile, tile, tile, *([] if skip == "load" else [loaded]))
    pt.tadd(tile, tile, tile, *([] if skip == "barrier" else [squared]))
    doubled.record()
    pt.tsync(doubled)
    pt.tstore(out, tile)
    if skip != "store":
        pt.tsync("MTE3")
    pt.tstore(out, tile)


@pytest.mark.parametrize("skip", [None, "load", "barrier", "store"])
def test_each_event_orders_something(skip):
    x, out = random((8, 8)), np.zeros((8, 8), np.float32)
    kinds = {finding.kind for finding in with_events.check(out, x, skip).findings}
    assert "race" in kinds if skip else not kinds
    assert_same(out, 2 * x * x)


def accumulate(a, b):
    mats = [pt.Tile(x.dtype, (32, 32), loc="Mat") for x in (a, b)]
    operands = [pt.Tile(a.dtype, (32, 32), loc=loc) for loc in ("Left", "Right")]
    acc = pt.Tile(pt.i32, (32, 32), loc="Acc")
    for mat, operand, x in zip(mats, operands, (a, b)):
        pt.tload(mat, x)
        pt.tmov(operand, mat)
    pt.tmatmul(acc, *operands)
    return acc


@pt.kernel(target="a5", sync="auto")
def shared_out(out, a, b, insert: pt.Const):
    half = pt.Tile(pt.i32, (16, 32), valid=(16, 32 if insert else 16))
    with pt.cube():
        acc = accumulate(a, b)
        (pt.tinsert if insert else pt.textract)(half, acc, 0, 0 if insert else 16, acc_mode="DualModeSplitM")
        pt.set_intra_block("FIX", 0)
        pt.set_intra_block("FIX", 16)
    with pt.vector():
        pt.wait_intra_block("MTE3", 0)
        pt.tstore(out[pt.subblock_idx()], half)


@pytest.mark.parametrize("insert", [False, True])
def test_a_window_of_an_accumulator_goes_to_both_vector_cores(insert, engine):
    a, b = random((32, 32), np.int8), random((32, 32), np.int8, seed=1)
    out = np.zeros((2, 16, 32 if insert else 16), np.int32)
    shared_out.run(out, a, b, insert, engine=engine)
    assert_same(out.reshape(32, -1), (a.astype(np.int32) @ b)[:, 0 if insert else 16 :])


@pt.kernel(target="a2a3", sync="auto")
def pushed_out(out, ring, a, b, words, scale, quant: pt.Const):
    fifo = pt.Fifo(0, "DIR_C2V", 2048, 2, gm=ring)
    with pt.cube():
        staged, fp = (
            pt.Tile(pt.u64, (1, 32), loc=loc, blayout="RowMajor", slayout="NoneBox") for loc in ("Mat", "Scaling")
        )
        pt.tload(staged, words)
        pt.tmov(fp, staged)
        pt.set_quant_vector(fp)
        if scale:
            pt.set_quant_scalar(scale)
        pt.tpush(fifo, accumulate(a, b), split="TILE_UP_DOWN", quant=quant, relu="NormalRelu")
    with pt.vector():
        half = pt.Tile(pt.f16, (16, 32))
        pt.tpop(fifo, half, split="TILE_UP_DOWN")
        pt.tstore(out[pt.subblock_idx()], half)


@pytest.mark.parametrize("quant", ["DEQF16", "VDEQF16"])
def test_a_push_quantises_by_what_was_latched(quant, engine):
    a, b, out = random((32, 32), np.int8), random((32, 32), np.int8, seed=1), np.zeros((2, 16, 32), np.float16)
    scales = np.arange(1, 33, dtype=np.float32) / 256
    arguments = out, np.zeros(4096, np.uint8), a, b, scales.view(np.uint32).astype(np.uint64)
    pushed_out.run(*arguments, 0.125, quant, engine=engine)
    want = np.maximum(a.astype(np.int32) @ b, 0) * (scales if quant == "VDEQF16" else 0.125)
    assert_same(out.reshape(32, 32), want.astype(np.float16))
    assert pushed_out.check(*arguments, 0.125, quant).ok
    with refused("operand", "set_quant_scalar"):
        pushed_out.run(*arguments, 0.0, "DEQF16", engine=engine)


def test_a_block_for_each_row_is_broadcast_onto_itself(bench):
    x, y = random((4, 16)), random((4, 16), seed=1)
    blocks, dst = bench.tile(y, valid=(4, 8), addr=0), pt.Tile(pt.f32, (4, 16), valid=(4, 9), addr=0)
    pt.trowexpandadd(dst, bench.tile(x, valid=(4, 9)), blocks)
    assert_same(bench.read(dst)[:, :9], (x + np.tile(y[:, :8], 2))[:, :9])
