"""The float formats of 8 and 4 bits, code by code."""

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same
from tests.support.isa import bench_on

bench = bench_on("generic")
CODES = np.arange(256, dtype=np.uint8)


def hif8_value(code):
    """From the definition in "Ascend HiFloat8 Format for Deep Learning": sign, dot, exponent, mantissa."""
    sign, bits = -1 if code & 128 else 1, f"{code & 127:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23) if code & 127 else np.nan if sign < 0 else 0.0
    dot, width = next(
        pair for pair in {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}.items() if bits.startswith(pair[0])
    )
    field, mantissa = bits[len(dot) : len(dot) + width], bits[len(dot) + width :]
    exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if field else 0
    value = 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))
    return sign * (np.inf if value == 1.5 * 2**15 else value)


def values_of(dtype):
    if dtype is pt.hif8:
        return np.array([hif8_value(code) for code in range(256)], np.float32)
    if dtype is pt.f4e1m2x2:
        return np.concatenate([np.arange(8) / 4, -(np.arange(8) / 4)]).astype(np.float32)
    if dtype is pt.f4e2m1x2:
        return CODES[:16].view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return CODES.view(dtype).astype(np.float32)


def encode(bench, x, dtype, mode="CAST_RINT", saturation="ON"):
    dst = pt.Tile(dtype, (1, len(x)))
    pt.tcvt(dst, bench.tile(x), mode, saturation)
    return bench.read(dst)[0].view(np.uint8)


def probes(values):
    """Every finite value, every midpoint, and the neighbours of both."""
    grid = np.unique(values[np.isfinite(values)])
    points = np.concatenate([grid, grid[:-1] / 2 + grid[1:] / 2])
    return np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])


@pytest.mark.parametrize("name", ["f8e4m3", "f8e5m2", "f8e8m0", "hif8", "f4e2m1x2", "f4e1m2x2"])
def test_every_code_there_and_back(bench, name):
    dtype = getattr(pt, name)
    values = values_of(dtype)
    codes, wide = CODES[: len(values)], pt.Tile(pt.f32, (1, len(values)))
    pt.tcvt(wide, bench.tile(codes.view(dtype) if name.startswith("f8") else codes, dtype))
    assert_same(bench.read(wide)[0], values)
    assert_same(values[encode(bench, values, dtype)], values)


@pytest.mark.parametrize("name", ["f8e4m3", "f8e5m2"])
def test_fp8_rounds_and_overflows_like_ml_dtypes(bench, name):
    dtype = getattr(pt, name)
    x = np.concatenate([probes(values_of(dtype)), np.float32([464, 465, 61439, 61440, -1e30, np.inf, np.nan, 1e-40])])
    assert_same(values_of(dtype)[encode(bench, x, dtype, saturation="OFF")], x.astype(dtype).astype(np.float32))
    largest = float(ml_dtypes.finfo(dtype).max)
    assert values_of(dtype)[encode(bench, np.float32([1e9, -1e9]), dtype)].tolist() == [largest, -largest]


def test_fp4_rounds_like_ml_dtypes(bench):
    x = np.concatenate([probes(values_of(pt.f4e2m1x2)), np.float32([7, -100, np.inf])])
    assert_same(encode(bench, x, pt.f4e2m1x2), x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8))


@pytest.mark.parametrize("mode", ["CAST_FLOOR", "CAST_CEIL", "CAST_ROUND"])
@pytest.mark.parametrize("name", ["f8e4m3", "f4e2m1x2", "hif8"])
def test_directed_rounding(bench, name, mode):
    dtype = getattr(pt, name)
    values = values_of(dtype)
    grid = np.unique(values[np.isfinite(values)]).astype(np.float64)
    x = np.concatenate([probes(values), np.float32([1e9, -1e9])])
    inside = np.clip(x, grid[0], grid[-1])
    below, above = grid[np.searchsorted(grid, inside, "right") - 1], grid[np.searchsorted(grid, inside)]
    away = np.where((inside - below > above - inside) | ((inside - below == above - inside) & (x > 0)), above, below)
    want = away if name == "hif8" else {"CAST_FLOOR": below, "CAST_CEIL": above, "CAST_ROUND": away}[mode]
    np.testing.assert_array_equal(values[encode(bench, x, dtype, mode)], want)
