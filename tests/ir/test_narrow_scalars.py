"""The scalar operations that only `.pto` files have: C's division, and wrapping and rounding to narrow types."""

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from ptile.ir.expr import apply
from tests.support.common import assert_same, random

ENGINES = ["native", "reference"]


@pt.kernel(target="generic")
def each(out, name: pt.Const, *operands):
    for i in range(len(out)):
        out[i] = apply(name, *[operand[i] for operand in operands])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("f32", np.float32)])
def test_rounding(name, dtype, engine):
    info = ml_dtypes.finfo(dtype)
    eps, tiny, top = float(info.eps), float(info.smallest_subnormal), float(info.max)
    edges = [0.0, 1 + eps / 2, 1 + 3 * eps / 2, tiny / 2, tiny * 1.5, top, top * (1 + eps / 4), top * (1 + eps)]
    spread = random(200, np.float32).astype(np.float64) * 2.0 ** np.arange(-160, 140, 1.5).round()
    x = np.concatenate([edges, np.negative(edges), [np.inf, np.nan, 1e308], spread])
    each.run(out := np.empty_like(x), name, x, engine=engine)
    with np.errstate(over="ignore"):
        assert_same(out, x.astype(dtype).astype(np.float64))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_wrapping(bits, engine):
    each.run(out := np.empty(50, np.int64), f"i{bits}", x := random(50, np.int64), engine=engine)
    assert_same(out, x.astype(f"int{bits}").astype(np.int64))


@pytest.mark.parametrize("engine", ENGINES)
def test_division_truncates(engine):
    a, b, out = np.array([7, -7, 7, -7, 0]), np.array([2, 2, -2, -2, -3]), np.empty(5, np.int64)
    each.run(out, "truncdiv", a, b, engine=engine)
    assert out.tolist() == [3, -3, -3, 3, 0]
    each.run(out, "truncmod", a, b, engine=engine)
    assert out.tolist() == [1, -1, 1, -1, 0]
