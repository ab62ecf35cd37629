"""Native against reference, on random programs over tiles that alias."""

import numpy as np
from hypothesis import given, settings, strategies as st

import ptile as pt
from tests.support.common import assert_same
from tests.support.layouts import LAYOUTS
from tests.support.table import SEEDS

SIDE = 48
UNARY = ["tabs", "tneg", "trelu", "tmov", "trowexpand", "tcolexpand"]
BINARY = ["tadd", "tsub", "tmul", "tdiv", "tmax", "tmin", "tcolexpandadd", "tcolexpandmul"]
WITH_SCALAR = ["tadds", "tmuls", "tdivs", "tmaxs", "tlrelu"]
REDUCTIONS = ["trowsum", "trowmax", "trowprod", "tcolsum", "tcolmin"]

tiles = st.tuples(st.sampled_from([*LAYOUTS, "ND", "ND", "ND"]), st.sampled_from([0, 0, 8, 64, 1024, 20000, 40000]))
instructions = st.tuples(
    st.sampled_from([*UNARY, *BINARY, *WITH_SCALAR, *REDUCTIONS, "textract"]), *[st.integers(0, 2)] * 3
)


@pt.kernel(target="generic")
def program(out, x, rows, cols, turns, declared: pt.Const, body: pt.Const, fixed: pt.Const):
    valid = fixed or (rows, cols)
    ts = [pt.Tile(x.dtype, (SIDE, SIDE), valid=valid, addr=addr, **LAYOUTS[layout]) for layout, addr in declared]
    for k, tile in enumerate(ts):
        pt.tload(tile, x[k, : valid[0], : valid[1]])
    for turn in range(turns):
        for name, d, a, b in body:
            dst, instruction = ts[d], getattr(pt, name)
            if declared[0][0] == declared[1][0] and d < 2:
                dst = ts[:2][(d + turn) % 2]
            if name in BINARY:
                instruction(dst, ts[a], ts[b])
            elif name in WITH_SCALAR:
                instruction(dst, ts[a], turn + b)
            elif name == "textract":
                instruction(dst, ts[a], min(b, SIDE - valid[0]), min(turn * 16 + d, SIDE - valid[1]))
            else:
                instruction(dst, ts[a])
    for k, tile in enumerate(ts):
        pt.set_valid(tile, SIDE, SIDE)
        pt.tstore(out[k], tile)


@settings(max_examples=40 * len(SEEDS))
@given(
    st.sampled_from(["f32", "f16", "bf16", "i8", "u8", "i16", "i32", "u32", "i64"]),
    st.tuples(tiles, tiles, tiles),
    st.lists(instructions, min_size=1, max_size=5),
    st.tuples(st.integers(1, SIDE), st.integers(1, SIDE)),
    st.booleans(),
    st.sampled_from([np.s_[:], np.s_[:, ::-1], np.s_[:, :, ::2]]),
)
def test_the_engines_agree(name, declared, body, valid, fixed, stride):
    x = (np.random.default_rng(0).standard_normal((3, SIDE, 2 * SIDE)) * 9).astype(np.float32)
    x = (x if "f" in name else x.astype(np.int64)).astype(getattr(pt, name))[stride]
    outs = np.zeros((2, 3, SIDE, SIDE), x.dtype)
    for out, engine in zip(outs, ("reference", "native")):
        program.run(out, x, *valid, 2, declared, body, valid if fixed else None, engine=engine)
    assert_same(outs[1], outs[0])


@pt.kernel(target="generic")
def product(c, a, b, bias, layouts: pt.Const):
    left = pt.Tile(a.dtype, (SIDE, 64), loc="Left", valid=a.shape, **LAYOUTS[layouts[0]])
    right = pt.Tile(b.dtype, (64, SIDE), loc="Right", valid=b.shape, **LAYOUTS[layouts[1]])
    acc = pt.Tile(c.dtype, (SIDE, SIDE), loc="Acc", **LAYOUTS[layouts[2]])
    row = pt.Tile(c.dtype, (1, SIDE), loc="Bias")
    for tile, tensor in ((left, a), (right, b), (acc, c), (row, bias)):
        pt.tload(tile, tensor)
    pt.tmatmul_bias(acc, left, right, row)
    pt.tmatmul_acc(acc, acc, left, right)
    pt.tstore(c, acc)


@settings(max_examples=30 * len(SEEDS))
@given(
    st.sampled_from([("f16", "NZ ZN NZ"), ("bf16", "ZZ ZN NZ"), ("i8", "NZ ZN NZ"), ("f32", "DN ND ZN")]),
    st.tuples(st.integers(0, SIDE), st.integers(0, 64), st.integers(0, SIDE)),
    st.sampled_from(["reference", "native"]),
)
def test_products_of_any_size_against_numpy(kind, sizes, engine):
    (m, k, n), rng = sizes, np.random.default_rng(0)
    a, b, bias = rng.integers(-128, 128, (m, k)), rng.integers(-128, 128, (k, n)), rng.integers(-9, 9, SIDE)
    want = np.full((SIDE, SIDE), 5)
    want[:m, :n] = 2 * a @ b + bias[:n]  # small enough for every order of summation to be exact
    dtype, c = getattr(pt, kind[0]), np.full((SIDE, SIDE), 5, np.int32 if kind[0] == "i8" else np.float32)
    product.run(c, a.astype(dtype), b.astype(dtype), bias.astype(c.dtype), kind[1].split(), engine=engine)
    np.testing.assert_array_equal(c, want)
