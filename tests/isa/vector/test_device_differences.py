"""Where a device's vector instructions differ from `generic`: in values, in bytes past the valid ones, and in rules."""

import re

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, found
from tests.support.common import assert_same, random, refused
from tests.support.isa import Bench, bench_on
from tests.support.pto import assert_round_trip

a2a3, a5 = bench_on("a2a3"), bench_on("a5")
on_devices = pytest.mark.parametrize("target", ["a2a3", "a5"])


@pytest.fixture
def device(target, engine):
    with pt.Core(target, engine) as core:
        yield Bench(core)


def converted(bench, values, dtype, *options, scratch=False, **keywords):
    src = bench.tile(np.resize(values, (1, 32)))
    dst = pt.Tile(dtype, src.shape)
    pt.tcvt(dst, src, *[pt.Tile(pt.i32, (1, 64))] * scratch, *options, **keywords)
    return bench.read(dst)[0, : len(values)].tolist()


@on_devices
def test_a2a3_stops_saturating_floats_only_with_scratch(device, target):
    x = np.float32([1e6, -1e6])
    assert converted(device, x, pt.f16, "CAST_RINT", "OFF", scratch=True) == [np.inf, -np.inf]
    limit = 65504 if target == "a2a3" else np.inf
    assert converted(device, x, pt.f16, "CAST_RINT", "OFF") == [limit, -limit]
    assert converted(device, np.int32([70000]), pt.i16, "CAST_RINT", "OFF") == [70000 - 65536]


def test_a2a3_wraps_by_way_of_i32(a2a3):
    x = np.float32([70000, 2**32 + 512, -np.inf])
    assert converted(a2a3, x, pt.i16, scratch=True) == [70000 - 65536, -1, 0]


@on_devices
def test_a_conversion_that_leaves_the_control_register_saturates(device, target):
    assert converted(device, np.float32([1e6]), pt.f16, "CAST_RINT", "OFF", need_set_ctrl=False) == [65504]
    assert converted(device, np.int32([70000]), pt.i16, need_set_ctrl=False) == [32767]
    assert converted(device, np.float32([70000]), pt.i16, need_set_ctrl=False) == [32767 if target == "a2a3" else 4464]


@on_devices
def test_a_missing_rounding_mode_is_the_default_one(device):
    x = np.float32([0.5, 2.5, -2.75, 1 + 2**-12])
    assert converted(device, x, pt.i32, "CAST_ODD") == np.trunc(x).tolist()
    assert converted(device, x, pt.f32, "CAST_NONE") == np.rint(x).tolist()
    assert converted(device, x, pt.bf16, "CAST_ODD") == x.astype(ml_dtypes.bfloat16).tolist()
    assert converted(device, x, pt.f16, "CAST_ODD")[3] == 1 + 2**-10


@pytest.mark.parametrize(("wide", "narrow"), [(np.int32, np.int16), (np.uint32, np.int8), (np.int16, np.uint8)])
def test_a_pack_keeps_the_low_bits(a5, wide, narrow):
    x, dst = random((4, 64), wide), pt.Tile(narrow, (4, 64))
    pt.tpack(dst, a5.tile(x))
    assert_same(a5.read(dst), x.astype(narrow))
    with refused("operand", "does not take"):
        pt.tpack(pt.Tile(wide, (4, 64)), a5.tile(x))


def test_a_pack_and_a_bare_conversion_are_written_out(load):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        wide, narrow = pt.Tile(pt.i32, (2, 16)), pt.Tile(pt.i16, (2, 16))
        pt.tload(wide, x)
        pt.tpack(narrow, wide)
        pt.tstore(out[:2], narrow)
        pt.tcvt(narrow, wide, need_set_ctrl=False)
        pt.tstore(out[2:], narrow)

    arguments = np.zeros((4, 16), np.int16), random((2, 16), np.int32)
    assert "ptile.tpack(dst = %narrow" in assert_round_trip(load, kernel, *arguments)
    text = kernel.emit("cpp", *arguments)
    assert "TPACK(narrow, wide);" in text and "TCVT<false>(narrow, wide, RoundMode::CAST_RINT);" in text


def test_a5_negates_and_inverts_what_it_multiplies_and_divides(a5):
    x, dst = np.resize(np.int64([1, -1, 2**40, -7]), (2, 8)), pt.Tile(pt.i64, (2, 8))
    pt.tneg(dst, a5.tile(x))
    assert_same(a5.read(dst), -x)
    pt.trecip(dst, a5.tile(x))
    assert_same(a5.read(dst), np.trunc(1 / x).astype(np.int64))


@pytest.mark.parametrize("target", ["a2a3", "a5", "generic"])
@pytest.mark.parametrize(("name", "ufunc"), [("tcolexpandsub", np.subtract), ("tcolexpanddiv", np.divide)])
def test_the_row_to_broadcast_may_come_first(device, name, ufunc):
    row, x, dst = random((1, 16), seed=1), random((8, 16)), pt.Tile(pt.f32, (8, 16))
    getattr(pt, name)(dst, device.tile(row), device.tile(x))
    assert_same(device.read(dst), ufunc(row, x))


@pytest.mark.parametrize("target", ["a2a3", "a5", "generic"])
def test_a_device_leaves_the_upper_half_of_pair_sums(device, target):
    x, dst = random((1, 32)), device.tile(np.full((1, 32), 7, np.float32))
    pt.tpairreducesum(dst, device.tile(x))
    assert device.read(dst)[0].tolist() == [*(x[0, ::2] + x[0, 1::2]), *[0 if target == "generic" else 7] * 16]


SPILLS = {  # the dtype, the valid size of `dst`, the call, and how many elements A2A3 spoils
    "tand": (pt.u8, (2, 5), lambda dst, like: pt.tand(dst, like(2, 5), like(2, 5)), 2),
    "tors": (pt.u8, (2, 5), lambda dst, like: pt.tors(dst, like(2, 5), 3), 2),
    "tnot": (pt.u8, (2, 5), lambda dst, like: pt.tnot(dst, like(2, 5)), 2),
    "texpands": (pt.u8, (2, 5), lambda dst, like: pt.texpands(dst, 9), 2),
    "trowexpand": (pt.u8, (2, 5), lambda dst, like: pt.trowexpand(dst, like(2, 5)), 2),
    "tcolexpand": (pt.f32, (4, 10), lambda dst, like: pt.tcolexpand(dst, like(1, 10)), 4 * 6),
    "tcolmax": (pt.f32, (1, 10), lambda dst, like: pt.tcolmax(dst, like(4, 10)), 6),
    "tconcat": (pt.f32, (4, 18), lambda dst, like: pt.tconcat(dst, like(4, 8), like(4, 10)), 4 * 6),
    "tpartmax": (pt.f32, (4, 10), lambda dst, like: pt.tpartmax(dst, like(2, 10), like(4, 10)), 2 * 22),
    "tmov": (pt.f32, (4, 5), lambda dst, like: pt.tmov(dst, like(4, 5)), 4 * 3),
    "ttrans": (pt.f32, (4, 5), lambda dst, like: pt.ttrans(dst, like(5, 4)), 4 * 3),
}


@pytest.mark.parametrize("name", SPILLS)
def test_a2a3_spills_past_the_valid_region(name):
    dtype, (rows, cols), issue, spoilt = SPILLS[name]

    def like(*valid):
        pt.texpands(tile := pt.Tile(dtype, (8, 32)), 1)
        pt.set_valid(tile, *valid)
        return tile

    @pt.kernel(sync="auto")
    def kernel(out):
        issue(dst := like(rows, cols), like)
        pt.set_valid(dst, 8, 32)
        pt.tstore(out, dst)

    out = np.zeros((8, 32), dtype)
    assert_clean(kernel.check(out, target="a5"))
    finding = found(kernel.check(out), ("uninitialized", "tstore"))
    assert f"{name} spoilt" in finding.message and f"{spoilt} of 256 elements" in str(finding)
    assert (out[rows:] == 1).all() and (out[:, cols:] == 1).all()


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_a2a3_ranks_unsigned_columns_as_floats(a2a3, dtype):
    x = np.tile(np.array([[5], [np.iinfo(dtype).max // 2 + 9], [7]], dtype), 16)
    dst = pt.Tile(pt.i32, (1, 16))
    pt.tcolargmax(dst, a2a3.tile(x))
    assert_same(a2a3.read(dst)[0], x.view(f"f{x.itemsize}").argmax(0).astype(np.int32))


def test_a5_counts_matches_in_the_bytes_that_a_concatenation_takes(a5):
    """As a top-k selection does: the larger values, and then the equal ones."""
    x = np.random.default_rng(0).integers(0, 9, (8, 128)).astype(np.uint32)
    src, bound = a5.tile(x, valid=(8, 50)), a5.tile(np.full((8, 1), 6, np.uint32))
    picked, counts = ([pt.Tile(pt.i32, (8, cols)) for _ in range(3)] for cols in (64, 1))
    for k, mode in enumerate(("GT", "EQ")):
        pt.tgather(picked[k], src, bound, counts[k], None, cmp_mode=mode)
    pt.tconcat(picked[2], *picked[:2], counts[2], *counts[:2])
    for row, (got, (count,)) in enumerate(zip(a5.read(picked[2]), a5.read(counts[2]))):
        want = 64 * row + np.concatenate([np.flatnonzero(x[row, :50] > 6), np.flatnonzero(x[row, :50] == 6)])
        assert (count, got[: want.size].tolist()) == (4 * want.size, want.tolist())


@pytest.mark.parametrize(
    ("values", "valid", "want"),
    [
        (np.float32([2.4, 2.6, -1, 0]), 4, [1, 2]),
        (np.int32([3, -3, 2, 0]), 4, [0, 1]),
        (np.float16([2.25, -1, 0, 3]), 2, [0, 3]),  # past the valid ones too
        (np.int8([-1, 1, 0, 3]), 64, [0, 3]),
    ],
)
def test_how_a5_compares_to_gather(a5, values, valid, want):
    dst, counts = pt.Tile(pt.i32, (1, 64)), pt.Tile(pt.i32, (1, 8))
    bound = a5.tile(np.full(16, 2, np.uint32 if values.itemsize == 4 else np.uint16))
    pt.tgather(dst, a5.tile(np.pad(values, (0, 60)), valid=(1, valid)), bound, counts, None)
    assert a5.read(dst)[0, : a5.read(counts)[0, 0] // 4].tolist() == want


@on_devices
def test_a_device_reads_scales_one_after_another(device):
    x, scales, dst = random((8, 32)) * 9, random((8, 8), seed=1), pt.Tile(pt.i8, (8, 32))
    pt.tquant(dst, device.tile(x), device.tile(scales, valid=(1, 8)))
    assert_same(device.read(dst), np.rint(x * scales[0, :, None]).astype(np.int8))


def test_a5_quantises_the_whole_width_to_mx(a5):
    x = np.float16([[1], [4]]).repeat(128, 1)
    src, exp = a5.tile(x, valid=(2, 64)), pt.Tile(pt.u8, (1, 32))
    pt.tquant(pt.Tile(pt.f8e4m3, (2, 128)), src, exp, *(pt.Tile(pt.f16, (1, 16)) for _ in "ms"), quant_type="MXFP8")
    assert a5.read(exp)[0, :8].reshape(2, 4)[:, :2].tolist() == [[119, 119], [121, 121]]
    assert_same(a5.read(src), x * (np.arange(128) < 64))


@on_devices
def test_elements_gathered_into_l1_have_zeros_round_them(device):
    table, index = random((64,), np.float16), np.arange(24, dtype=np.int32).reshape(3, 8) * 2
    dst = device.tile(np.ones((16, 16), np.float16), loc="Mat", valid=(3, 8))
    pt.mgather(dst, table, index, np.zeros(256, np.float16), coalesce="Elem")
    assert_same(device.read(dst), np.pad(table[index], ((0, 13), (0, 8))))
    with refused("operand", "510 bytes", "512"):
        pt.mgather(dst, table, index, np.zeros(255, np.float16), coalesce="Elem")
    with refused("operand", "`scratch`"):
        pt.mgather(dst, table, index, coalesce="Elem")


def tile(dtype, rows=8, cols=64, **options):
    return pt.Tile(getattr(pt, dtype), (rows, cols), **options)


TABLE = np.zeros((16, 64), np.float32)
BLOCKS = {"valid": (8, 8)}
REFUSED = {
    "a2a3 source is a column": lambda: pt.trowexpandadd(tile("f32"), tile("f32"), tile("f32", 8, 8), tile("f32")),
    "a2a3,a5 one block": lambda: pt.trowexpandadd(tile("f32"), tile("f32"), tile("f32", 8, 16, **BLOCKS)),
    "a2a3,a5 i16 u16": lambda: pt.tcolargmax(tile("f16", 1), tile("i32", 1), tile("f16"), None),
    "a5 not take bytes": lambda: pt.tcolargmax(tile("i8", 1), tile("i8", 1), tile("i8"), None),
    "a2a3 f16 f32": lambda: pt.tpartargmax(*(tile("i32") for _ in range(6))),
    "a2a3,a5 u32": lambda: pt.tsort32(tile("f32", 8, 128), tile("f32"), tile("i32")),
    "a2a3,a5 i32 u32": lambda: pt.tgather(tile("f32"), tile("f32"), tile("i16")),
    "a5 i16 u16": lambda: pt.tgather(tile("i8"), tile("i8"), tile("i32")),
    "a2a3,a5 is f32": lambda: pt.tgather(tile("i32"), tile("f32"), tile("f32"), tile("i32"), None),
    "a5 only `EQ`": lambda: pt.tgather(tile("i32"), tile("u16"), tile("u16", 1), tile("i32"), None),
    "a5 256 columns": lambda: pt.thistogram(tile("u32", 8, 512), tile("u16"), tile("u8", 32, 1)),
    "a5 one column-major column": lambda: pt.thistogram(tile("u32", 8, 256), tile("u16"), tile("u8")),
    "a5 each higher byte": lambda: pt.thistogram(tile("u32", 8, 256), tile("u32"), tile("u8")),
    "a5 first row": lambda: pt.mgather(tile("f32"), TABLE, tile("i32", valid=(8, 1))),
    "a2a3 both ND": lambda: pt.mscatter(TABLE, tile("f32", blayout="ColMajor"), tile("i32", 1)),
    "a5 whole rows": lambda: pt.mgather(tile("f32", valid=(8, 40)), TABLE, tile("i32", 1, 8)),
    "a2a3,a5 in one valid row": lambda: pt.tquant(tile("i8"), tile("f32"), tile("f32", 8, 8, valid=(8, 1))),
    "a5 one width": lambda: pt.tquant(
        tile("i8", 8, 128), tile("f32"), tile("u8"), tile("f32"), tile("f32"), quant_type="MXFP8"
    ),
    "a2a3,a5 scratch tensor": lambda: pt.tprint(tile("f32", 32, 64, loc="Acc"), TABLE),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_only_generic_takes(case):
    targets, mention = case.split(" ", 1)
    for target in targets.split(","):
        with pt.Core(target, "reference"), refused("operand", mention):
            REFUSED[case]()
    with pt.Core("generic", "reference"):
        REFUSED[case]()


@pytest.mark.parametrize(
    "issue",
    [
        lambda: pt.tpartargmin(*(tile("i32") for _ in range(6))),
        lambda: pt.tquant(
            tile("i8"), tile("f32"), tile("u8"), tile("f32"), tile("f32"), tile("u8"), quant_type="MXFP8"
        ),
    ],
)
def test_what_runs_on_a5_and_has_no_cpp_there(issue):
    @pt.kernel(target="a5")
    def kernel():
        issue()

    kernel.run(engine="reference")
    assert re.search(r"TPARTARGMIN\(|TQUANT<", kernel.emit("cpp", target="generic"))
    with refused("operand", "C++"):
        kernel.emit("cpp")
