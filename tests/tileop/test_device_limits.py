"""TileOps on operands that one instruction of the device cannot take, or would get wrong."""

import numpy as np
import pytest

from ptile import tileop
from tests.support.tileop import run

RNG = np.random.default_rng(0)
LONGS = RNG.integers(-(1 << 40), 1 << 40, (2, 2, 150))


def test_a5_adds_a_scalar_to_long_rows_of_64_bits():
    np.testing.assert_array_equal(run(tileop.adds, LONGS * 0, LONGS, 5, target="a5"), LONGS + 5)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a5_reduces_long_rows_of_64_bits(axis):
    want = LONGS.sum(axis, keepdims=True)
    got = run(lambda dst, src: tileop.row_sum_line(dst, src, axis), want * 0, LONGS, target="a5")
    np.testing.assert_array_equal(got, want)


def test_a5_joins_long_rows_of_64_bits():
    short, want = LONGS[1, :1, :70], LONGS[0].copy()
    want[:1, :70] += short
    np.testing.assert_array_equal(run(tileop.pair_sum, want * 0, LONGS[0], short, target="a5"), want)


def test_a2a3_ranks_long_rows_of_f16_with_32_bit_indices():
    x = RNG.standard_normal((3, 2, 150)).astype(np.float16)
    want = x.max(0, keepdims=True), x.argmax(0, keepdims=True).astype(np.int32)
    got = run(
        lambda *given: tileop.row_arg_max_with_value_line(*given, 0), (want[0] * 0, want[1] * 0), x, target="a2a3"
    )
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("scalar", [(1 << 24) + 1, -(1 << 31)])
def test_a2a3_subtracts_any_i32_exactly(scalar):
    x = np.arange(8, dtype=np.int32).reshape(1, 8)
    np.testing.assert_array_equal(run(tileop.subs, x * 0, x, scalar, target="a2a3"), x - np.int32(scalar))


def test_a5_counts_along_long_rows_of_64_bits():
    got = run(lambda dst: tileop.range(dst, 1 << 40, 3), LONGS * 0, target="a5")
    np.testing.assert_array_equal(got, np.broadcast_to((1 << 40) + 3 * np.arange(150), LONGS.shape))
