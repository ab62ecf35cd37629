"""`kernels.matmul` at the sizes where a device's rules for pitches and empty products apply."""

import ml_dtypes
import numpy as np
import pytest

from ptile import kernels


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize(
    ("dtype", "m", "k", "n", "flipped"),
    [
        (np.float32, 40, 24, 20, True),
        (np.int8, 40, 70, 40, True),
        (ml_dtypes.bfloat16, 1, 300, 70, False),
        (np.float16, 20, 0, 20, False),
    ],
)
def test_edges_check_clean_and_give_the_product(dtype, m, k, n, flipped, target):
    rng, sums = np.random.default_rng(0), np.int32 if dtype is np.int8 else np.float32
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((m, k), (k, n)))
    bias = rng.integers(-3, 4, n).astype(np.int32 if dtype is np.int8 else dtype)
    out = np.zeros((m, n), sums)
    report = kernels.matmul.check(np.asfortranarray(a) if flipped else a, b, bias, out=out, target=target)
    assert not report.findings, report
    np.testing.assert_array_equal(out, a.astype(sums) @ b.astype(sums) + bias.astype(sums))
