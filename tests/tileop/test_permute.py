"""permute and permute_elewise, against NumPy's transpose."""

import itertools

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, TARGETS, capacity_for, edgy, launch

DTYPES = [np.bool_, np.float16, np.float32, np.int64, np.uint8]


@pt.kernel
def permuted(out, x, operation: pt.Const, axes: pt.Const, capacity: pt.Const, *coord):
    dst = pt.TileTensor(out.dtype, capacity, valid=out.shape)
    operation(dst, x, axes, coord)
    pt.set_wait_flag("MTE2", "MTE3")
    tileop.store(out, dst)


def source_and_result(axes, sizes, coord, dtype):
    x = random([n + 2 for n in sizes], f"u{np.dtype(dtype).itemsize}")
    x = x > 127 if dtype is np.bool_ else x.view(dtype)
    return x, x[tuple(slice(c, c + n) for c, n in zip(coord, sizes))].transpose(axes)


@pytest.mark.parametrize("operation", [tileop.permute, tileop.permute_elewise])
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_every_permutation(operation, rank):
    forms = itertools.cycle(itertools.product(DTYPES, TARGETS if operation is tileop.permute else DEVICES))
    sizes, coord = (2, 1, 1, 2, 3)[-rank:], (1, 0, 2, 1, 1)[:rank]
    for axes, (dtype, target) in zip(itertools.permutations(range(rank)), forms):
        x, want = source_and_result(axes, sizes, coord, dtype)
        with pt.Core(target, "reference") as core:
            dst = pt.TileTensor(dtype, capacity_for(want, 1), valid=want.shape)
            operation(dst, x, axes, coord)
            assert core.read(dst)[tuple(map(slice, want.shape))].tobytes() == want.tobytes(), (axes, dtype, target)


@pytest.mark.parametrize("target", DEVICES)
@pytest.mark.parametrize(
    ("axes", "sizes", "dtype"),
    [
        ((1, 0), (70, 33), np.float32),
        ((0, 2, 1), (2, 35, 67), np.bool_),
        ((1, 0, 3, 2), (2, 3, 5, 40), np.float16),
        ((1, 0), (5, 3), np.int64),
        ((2, 0, 1), (2, 3, 4), np.float32),
        ((3, 0, 2, 1, 4), (2, 3, 2, 2, 21), np.float16),
    ],
)
def test_rows_blocks_and_elements_are_native_and_check_clean(axes, sizes, dtype, target):
    coord = (1, 0, 2, 1, 1)[: len(axes)]
    x, want = source_and_result(axes, sizes, coord, dtype)
    for engine in ("native", "check"):
        out = np.zeros(want.shape, dtype)
        launch(permuted, out, x, tileop.permute, axes, capacity_for(out, 1), *coord, target=target, engine=engine)
        assert out.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (np.float32, np.float16),
        (pt.bf16, np.float32),
        (np.int64, np.float32),
        (np.uint64, np.float32),
        (np.int32, np.int8),
        (np.int8, np.uint64),
        (np.float32, np.bool_),
        (np.float32, np.int8),
        (np.float32, np.uint64),
        (np.float32, np.int64),
    ],
)
def test_elements_are_converted_by_value(source, dtype):
    x = edgy((6, 7), source)
    if x.dtype.kind == "f":
        x[1] = [1e19, -1e19, 3e19, 2.0**63, -0.9, 127.9, 1e5]
    with np.errstate(all="ignore"):
        want = x.T.astype(dtype)
    if x.dtype.kind == "f" and want.dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        want = np.array([[int(min(max(v, low), high)) if v == v else 0 for v in row] for row in x.T.tolist()], dtype)
    for engine, target in (("native", "a5"), ("check", "a2a3"), ("check", "a5")):
        out = np.zeros(want.shape, dtype)
        launch(permuted, out, x, tileop.permute_elewise, (1, 0), capacity_for(out), 0, 0, target=target, engine=engine)
        assert_same(out, want)


@pytest.mark.parametrize("operation", [tileop.permute, tileop.permute_elewise])
def test_the_padding_is_kept_and_bad_operands_are_refused(operation):
    x = random((3, 2))
    with pt.Core(engine="reference") as core:
        dst = pt.TileTensor(pt.f32, (3, 8), valid=(2, 3))
        core.write(dst, 7)
        operation(dst, x, (-1, 0))
        assert_same(core.read(dst), np.pad(x.T, ((0, 1), (0, 5)), constant_values=7))
        for axes in ((0, 0), (1, 2), (1,), (0, 1, 2), (-3, 0), (1.0, 0), 1):
            with refused("operand", "not a permutation"):
                operation(dst, x, axes)
        with refused("operand", "dimensions"):
            operation(dst, x[None], (1, 0))
        with refused("out-of-bounds", "(3, 2) elements at (1, 0)"):
            operation(dst, x, (1, 0), (1, 0))
