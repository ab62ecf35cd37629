"""The 16 operations on a tensor and a scalar, against NumPy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile import kernels, tileop
from tests.support.common import assert_same, refused
from tests.support.tileop import DEVICES, TARGETS, edgy, run


def wide(function):
    """Floats are worked in f32 and rounded once."""
    return lambda x, s: function(*(v if x.dtype.kind in "iu" else v.astype(np.float32) for v in (x, s))).astype(x.dtype)


def truncating(x, s):
    return x / s if x.dtype.kind == "f" else (x - np.fmod(x, s)) // s


def wrapping_power(x, s):
    powers = [pow(v, abs(int(s)), 1 << 64) if s >= 0 or abs(v) == 1 else 0 for v in x.ravel().tolist()]
    return np.array(powers, np.uint64).astype(x.dtype).reshape(x.shape)


def floored(a, b):
    return np.remainder(a, b) if b.dtype.kind in "iu" else a - np.floor(a / b) * b


def corrected(a, b):
    rest = floored(a, b)
    return np.where(rest * b < 0, rest + b, rest) if b.dtype.kind == "f" else rest


def stepwise_fmod(x, s):
    return np.fmod(x, s) if x.dtype.kind in "iu" else x - np.trunc(x / s) * s


# The operation, its meaning, and dtypes for A2A3 and A5
CASES = [
    ("adds", np.add, "f16 i32", "bf16 u8"),
    ("subs", np.subtract, "f32 i16", "u64"),
    ("muls", np.multiply, "i32", "bf16 i64"),
    ("divs", truncating, "f16 i32", "f32 u16"),
    ("maxs", np.maximum, "f32", "i8"),
    ("mins", np.minimum, "i16", "f16"),
    ("lrelu", lambda x, s: np.where(x > 0, x, x * s), "f16", "f32"),
    ("bitwise_ands", np.bitwise_and, "i16", "u32"),
    ("bitwise_ors", np.bitwise_or, "u8", "i32"),
    ("bitwise_xors", np.bitwise_xor, "u16", "i8"),
    ("gcds", np.gcd, "i8 u16 i32 u32", "u8 i16 u32"),
    ("mods", stepwise_fmod, "f32", "f32 i16"),
    ("remainders", corrected, "f32", "i32 u16"),
    ("remainder_rs", lambda x, s: corrected(s, x), "f32", "f32 i16"),
    ("pows", wrapping_power, "i32", "u8"),
    ("floor_divs", np.floor_divide, "", "i32"),
]
SHAPES = [(37,), (5, 9), (2, 3, 40), (2, 3, 1, 5), (2, 1, 2, 3, 11)]
ROWS = [
    (name, meaning, target, getattr(pt, dtype))
    for name, meaning, *lists in CASES
    for target, dtypes in zip(DEVICES, lists)
    for dtype in dtypes.split()
]


@pytest.mark.parametrize(
    ("name", "meaning", "target", "dtype", "shape"),
    [pytest.param(*row, SHAPES[k % 5], id=f"{row[0]}-{row[2]}-{row[3].__name__}") for k, row in enumerate(ROWS)],
)
@settings(max_examples=3)
@given(data=st.data())
def test_against_numpy(name, meaning, target, dtype, shape, data):
    x, seed = edgy(shape, dtype, data.draw(st.integers(0, 99))), data.draw(st.integers(0, 15))
    s = edgy(16, dtype)[15 - seed]
    if s == 0 and x.dtype.kind in "iu" and name in ("divs", "floor_divs"):
        s = dtype(3)
    if name in ("maxs", "mins") and s == 0:  # the order of the two zeros is not defined
        s = dtype(2)
    with np.errstate(all="ignore"):
        want = wide(meaning)(x, np.array(s))
    scalar = int(s) - (int(s) >> 63 == 1) * 2**64 if x.dtype.kind in "iu" else float(s)
    for engine in ("native", "check"):
        assert_same(run(getattr(tileop, name), np.zeros_like(x), x, scalar, target=target, engine=engine), want)


def immediately(operation, values, scalar, target, engine="reference", in_place=False, **options):
    x = np.asarray(values)
    with pt.Core(target, engine) as core:
        src = pt.TileTensor(x.dtype, x.shape)
        dst = src if in_place else pt.TileTensor(x.dtype, x.shape)
        core.write(src, x)
        operation(dst, src, scalar, **options)
        return core.read(dst)


INTEGERS = np.array([16777217, -7, 7, 0, 2**31 - 1, -(2**31), -16777219, 1], np.int32)


def test_floor_division_has_each_targets_values(engine):
    divide = partial(immediately, tileop.floor_divs, INTEGERS, engine=engine)
    assert divide(1, "a2a3").tolist() == [16777216, -7, 7, 0, 2**31 - 1, -(2**31), -16777220, 1]
    assert divide(-2, "a2a3").tolist() == [-8388608, 3, -4, 0, -(2**30), 2**30, 8388610, -1]
    assert divide(0, "a2a3").tolist() == np.select([INTEGERS > 0, INTEGERS < 0], [2**31 - 1, -(2**31)]).tolist()
    for target in ("a5", "generic"):
        assert divide(0, target).tolist() == np.where(INTEGERS >= 0, 2147450751, -2147450752).tolist()
        for scalar in (1, -1, -2, -(2**31)):
            assert_same(divide(scalar, target), (INTEGERS.astype(np.int64) // scalar).astype(np.int32))


@pytest.mark.parametrize("target", TARGETS)
def test_gcd_with_zero_is_the_magnitude(target):
    assert_same(immediately(tileop.gcds, INTEGERS, 0, target), np.abs(INTEGERS))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_gcd_finishes_on_the_slowest_pairs(dtype):
    """Fibonacci numbers are the worst for Euclid's algorithm, and Pell numbers for that with nearest quotients."""
    highest, numbers = np.iinfo(dtype).max, []
    for factor in (1, 2):
        a, b = 1, 1 + (factor == 2)
        while a <= highest:
            numbers.append(a)
            a, b = b, a + factor * b
    for s in numbers:
        near = [[v, v + (highest - v) // s * s, highest - v] for v in numbers]
        x = np.array(near, dtype)
        assert_same(kernels.gcds(x, s), np.gcd(x, dtype(s)))


def test_a2a3_divides_in_place_by_the_reciprocal():
    x = edgy((4, 64), np.float32)
    assert_same(immediately(tileop.divs, x, 7, "a2a3", in_place=True), x * np.float32(1 / 7))
    assert_same(immediately(tileop.divs, x, 7, "a5", in_place=True), x / 7)
    assert not np.array_equal(x / 7, x * np.float32(1 / 7), equal_nan=True)


def test_precision_matters_on_a5_only():
    x, s = np.full(8, 1e10, np.float32), np.float32(3.3)
    high = {"precision": "HIGH_PRECISION", "last_use": (0, 1)}
    assert_same(immediately(tileop.mods, x, s, "a5", **high), np.fmod(x, s))
    assert_same(immediately(tileop.mods, x, s, "a2a3", **high), immediately(tileop.mods, x, s, "a5"))
    assert immediately(tileop.mods, x, s, "a5")[0] != np.fmod(x, s)[0]


@pytest.mark.parametrize("target", DEVICES)
@pytest.mark.parametrize(
    ("name", "rows", "meaning"),
    [
        ("bitwise_xors", 88, np.bitwise_xor),
        ("remainders", 1, np.remainder),
        ("remainder_rs", 88 + 2, lambda x, s: s % x),
        ("floor_divs", 3, np.floor_divide),
        ("gcds", 8, np.gcd),
    ],
)
def test_the_documented_scratch_is_enough_in_a_full_buffer(name, rows, meaning, target):
    @pt.kernel(target=target)
    def kernel(out, x):
        src, dst = (pt.TileTensor(pt.i32, (2, 88, 64), valid=x.shape) for _ in range(2))
        tmp = pt.TileTensor(pt.i32, (rows, 64))
        rest = {"a2a3": 184, "a5": 256}[target] * 1024 - 2 * src.nbytes - tmp.nbytes
        filler = pt.TileTensor(pt.u8, (rest // 32, 32))
        pt.texpands(filler.tile(), 1)
        tileop.load(src, x)
        pt.set_wait_flag("MTE2", "V")
        getattr(tileop, name)(dst, src, -90, tmp=tmp)
        pt.tnot(filler.tile(), filler.tile())
        pt.set_wait_flag("V", "MTE3")
        tileop.store(out, dst)

    x = np.arange(1, 2 * 87 * 61 + 1, dtype=np.int32).reshape(2, 87, 61)
    out = np.zeros_like(x)
    kernel.run(out, x)
    assert_same(out, meaning(x, -90))


def test_scratch_that_is_left_out_is_reused_and_asks_for_no_flags():
    @pt.kernel(target="a2a3")
    def kernel(out, x):
        a, b = (pt.TileTensor(pt.i32, (32, 512), valid=x.shape) for _ in range(2))
        tileop.load(a, x)
        pt.set_wait_flag("MTE2", "V")
        for _ in pt.unroll(12):
            tileop.floor_divs(b, a, 2)
            pt.pipe_barrier("V")
            tileop.adds(a, b, 1)
            pt.pipe_barrier("V")
        tileop.load(pt.TileTensor(pt.i32, (16, 512), valid=x.shape), x)
        pt.set_wait_flag("V", "MTE3")
        tileop.store(out, a)

    x = np.arange(-3000, 3000, dtype=np.int32).reshape(12, 500) * 999
    out, want = np.zeros_like(x), x
    report = kernel.check(out, x)
    assert not report.findings, str(report)
    for _ in range(12):
        want = want // 2 + 1
    assert_same(out, want)
    with pt.Core("a2a3", "reference"):
        tensor = pt.TileTensor(pt.i32, (32, 512), valid=(1, 8))
        for _ in range(20):
            tileop.floor_divs(tensor, tensor, 2)


@pytest.mark.parametrize("shape", [(2, 9001), (2, 53, 60)])
def test_planes_larger_than_the_scratch_are_cut(shape):
    x = edgy(shape, np.int32)
    for engine in ("native", "check"):
        assert_same(run(tileop.floor_divs, np.zeros_like(x), x, -7, target="a5", engine=engine), x // -7)


def test_only_the_valid_region_changes_and_an_empty_one_is_nothing(engine):
    with pt.Core("a5", engine) as core:
        src, dst = pt.TileTensor(pt.i32, (3, 2, 16)), pt.TileTensor(pt.i32, (2, 3, 8))
        core.write(src, 12)
        core.write(dst, -1)
        tileop.gcds(dst.with_valid(0, 2, 8), src, 8)
        tileop.floor_divs(dst.with_valid(2, 2, 0), src, 8)
        tileop.floor_divs(dst.with_valid(1, 2, 5), src, 5)
        want = np.full((2, 3, 8), -1, np.int32)
        want[:1, :2, :5] = 2
        assert_same(core.read(dst), want)


def test_bad_operands_are_refused():
    with pt.Core("a2a3", "reference"):
        x, y, real = (pt.TileTensor(dtype, (4, 8)) for dtype in (pt.i32, pt.i32, pt.f32))
        row = pt.TileTensor(pt.i32, (8,))
        for mention, call in {
            "same dtype": lambda: tileop.adds(x, real, 1),
            "use one of: i32": lambda: tileop.floor_divs(real, real, 1),
            "valid shape (3, 8)": lambda: tileop.adds(x, y.with_valid(3, 8), 1),
            "must be a number": lambda: tileop.adds(x, y, y),
            "not a whole number": lambda: tileop.gcds(x, y, 1.5),
            "does not fit": lambda: tileop.floor_divs(x, y, 1 << 32),
            "needs 64": lambda: tileop.floor_divs(x, y, 2, row),
            "needs 128": lambda: tileop.bitwise_xors(x, y, 2, row),
            "one of the operands": lambda: tileop.floor_divs(x, y, 2, y),
            "overlaps": lambda: tileop.bitwise_ands(x, x, 2),
            "Precision": lambda: tileop.gcds(x, y, 2, precision="high"),
            "last_use": lambda: tileop.adds(x, y, 2, last_use="yes"),
        }.items():
            with refused("operand", mention, at="lambda: tileop."):
                call()


def test_the_callers_missing_flag_is_reported_in_the_callers_names():
    @pt.kernel
    def kernel(x):
        mine = pt.TileTensor(pt.i32, (2, 4, 8))
        tileop.load(mine, x)
        tileop.adds(mine, mine, 1)

    (finding,) = kernel.check(np.zeros((2, 4, 8), np.int32)).findings
    assert finding.kind == "race"
    assert "`mine`" in finding.message
    assert {place.file for place in finding.locations} == {__file__}


@pytest.mark.parametrize("scalar", [2**63, -(2**63)])
def test_the_top_bit_of_a_u64_scalar_in_either_spelling(scalar):
    assert immediately(tileop.adds, np.ones(4, np.uint64), scalar, "a5").tolist() == [2**63 + 1] * 4
