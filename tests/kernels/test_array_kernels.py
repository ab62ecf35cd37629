"""The whole-array cache update, transpose and scalar operations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from ptile import kernels
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, edgy

MEANINGS = {
    **{"adds": np.add, "subs": np.subtract, "muls": np.multiply, "divs": np.divide, "maxs": np.maximum},
    **{"mins": np.minimum, "lrelu": lambda x, s: np.where(x > 0, x, x * s), "mods": np.fmod},
    **{"remainders": np.remainder, "remainder_rs": lambda x, s: np.remainder(s, x), "gcds": np.gcd, "pows": np.power},
    **{"bitwise_ands": np.bitwise_and, "bitwise_ors": np.bitwise_or, "bitwise_xors": np.bitwise_xor},
    "floor_divs": np.floor_divide,
}
ON_FLOATS = ("adds", "divs", "maxs", "lrelu", "mods", "remainders")


@pytest.mark.parametrize("name", MEANINGS)
def test_scalar_operations_are_exact_and_check_clean_on_devices(name):
    operation, dtype = getattr(kernels, name), np.float32 if name in ON_FLOATS else np.int32
    x = edgy(5000, dtype)
    with np.errstate(all="ignore"):
        assert_same(operation(x, 6), MEANINGS[name](x, dtype(6)))
    small = np.arange(1, 2100, dtype=dtype)
    for target in DEVICES:
        out = np.zeros_like(small)
        report = operation.check(small, 6, out=out, target=target)
        assert not report.findings, str(report)
        assert_same(out, MEANINGS[name](small, dtype(6)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
def test_integer_division_at_the_extremes(dtype):
    x = edgy(3000, dtype)
    with np.errstate(all="ignore"):
        for s in x[:12]:
            for name in ("floor_divs", "gcds"):
                assert_same(getattr(kernels, name)(x, s), MEANINGS[name](x, s))


VIEWS = [
    lambda x: x,
    lambda x: x[::2, :, 1:],
    lambda x: x[::-1, ::3, ::-2].T,
    lambda x: x[0, 0, 0, ...],
    lambda x: x[:, :0],
    lambda x: np.broadcast_to(x[:1], x.shape),
]


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view, engine):
    x = view(random((7, 30, 45), np.float16))
    assert_same(kernels.muls(x, 1.5, engine=engine), np.asarray(x * np.float16(1.5)))
    axes = tuple(np.roll(range(x.ndim), 1))
    assert_same(kernels.permute(x, axes, engine=engine), x.transpose(axes))


def test_results_may_overlap_their_sources():
    x = random((300, 300))
    want = x.copy()
    assert kernels.adds(x, 1, out=x) is x
    kernels.adds(x[:-1], 1, out=x[1:])
    kernels.permute(x, (1, 0), out=x)
    want += 1
    want[1:] = want[:-1] + 1
    assert_same(x, want.T)


@settings(max_examples=10)
@given(data=st.data(), shape=st.lists(st.sampled_from([1, 2, 3, 9, 33]), min_size=1, max_size=5))
def test_permute_against_numpy(data, shape):
    axes = data.draw(st.permutations(range(len(shape))))
    x = random([min(n, 3) if k < len(shape) - 3 else n for k, n in enumerate(shape)], np.float32)
    assert_same(kernels.permute(x, axes), x.transpose(axes))


@pytest.mark.parametrize("target", ["generic", *DEVICES])
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [((300, 150), (1, 0), np.float32), ((2, 70, 5, 40), (0, 2, 1, 3), np.float16), ((2, 9, 40, 3), (0, 3, 1, 2), bool)],
)
def test_permute_checks_clean(shape, axes, dtype, target):
    x = (random(shape) * 2).astype(np.int8).astype(dtype)
    out = np.zeros(x.transpose(axes).shape, dtype)
    report = kernels.permute.check(x, axes, out=out, target=target)
    assert not report.findings, str(report)
    assert_same(out, x.transpose(axes))


def test_large_arrays_are_shared_between_blocks():
    x = random((2100, 2003))
    assert_same(kernels.permute(x, (1, 0)), x.T)
    assert_same(kernels.subs(x, 2), x - 2)


@pytest.mark.parametrize("skew", [0, 1, 8, 24])
def test_a_large_cache_at_any_alignment(skew):
    """Rows of a large output bypass the processor's cache, in pieces that depend on their address."""
    whole = np.zeros(4200 * 1048 + 64, np.int16)
    start = (-whole.ctypes.data % 64) // 2 + skew
    want, values, index = whole.copy(), random((5, 1048), np.int16), np.array([7, 0, 4199, 8, 2])
    want[start:][: 4200 * 1048].reshape(4200, 1048)[index] = values
    kernels.update_kv_cache(whole[start:][: 4200 * 1048].reshape(4200, 1048), values, index)
    assert np.array_equal(whole, want)


def test_torch_bf16_is_used_in_place():
    x = torch.from_numpy(random((5, 2, 40))).bfloat16()
    assert torch.equal(kernels.muls(x, 3), x * 3)
    assert torch.equal(kernels.permute(x, (2, 0, 1)), x.permute(2, 0, 1))
    both, slots = torch.zeros(3, 2, 4, 2, 40, dtype=torch.bfloat16), torch.tensor([11, 0, 5, 6, 2])
    want = both.clone()
    want[slots // 4, 1, slots % 4] = x
    kernels.update_kv_cache(both[:, 1], x, slots)
    assert torch.equal(both, want)


@pytest.mark.parametrize("target", ["generic", *DEVICES])
@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(("heads", "tokens", "width"), [(3, 30, 80), (2, 2, 32784)])
def test_cache_updates(mode, heads, tokens, width, target):
    index = np.random.default_rng(0).integers(-3, 8, (2, tokens))
    values = random((2, tokens, heads, width) if mode == 2 else (2, heads, tokens, width), np.float16)
    want = np.zeros((2, 4, heads, width) if mode == 2 else (2, heads, 8, width), np.float16)
    for (i, k), v in np.ndenumerate(index):
        if v >= 0 and mode == 2:
            want[v // 4, v % 4] = values[i, k]
        elif v >= 0:
            want[i, :, v] = values[i, :, k]
    if mode == 1:
        want = want.reshape(2, heads, 2, 4, -1, 16).swapaxes(3, 4).reshape(want.shape)
    cache, options = np.zeros_like(want), {"cache_mode": mode, "block_size": 4, "target": target}
    if target == "generic":
        assert kernels.update_kv_cache(cache, values, index, **options) is cache
    else:
        report = kernels.update_kv_cache.check(cache, values, index, **options)
        assert not report.findings, str(report)
    assert_same(cache, want)


def test_bad_arguments_are_refused_before_anything_is_written():
    cache, values, x = np.zeros((2, 4, 8), np.float32), np.ones((2, 8), np.float32), np.ones(4, np.int8)
    index = np.array([0, 1])
    with refused("out-of-bounds", "index 8"):
        kernels.update_kv_cache(cache, values, np.array([0, 8]))
    with refused("limit", "6 axes"):
        kernels.permute(np.zeros((2,) * 6), (5, 4, 3, 2, 1, 0))
    for mention, call in {
        "do not go together": lambda: kernels.update_kv_cache(cache, values[:, :4], index),
        "heads, rows": lambda: kernels.update_kv_cache(cache, values, index, cache_mode=0),
        "convert the values": lambda: kernels.update_kv_cache(cache, values.astype(float), index),
        "signed integers": lambda: kernels.update_kv_cache(cache, values, index * 1.0),
        "not a permutation": lambda: kernels.permute(cache, (0, 1, 1)),
        "`out` is": lambda: kernels.permute(cache, (1, 0, 2), out=cache),
        "cannot hold the scalar 200": lambda: kernels.maxs(x, 200),
        "cannot hold the scalar 0.5": lambda: kernels.muls(x, 0.5),
        "does not take": lambda: kernels.gcds(values, 2),
        "read-only": lambda: kernels.adds(x, 1, out=np.broadcast_to(x, x.shape)),
    }.items():
        with refused("operand", mention, at="lambda: kernels."):
            call()
    assert not cache.any()


@pytest.mark.parametrize("target", DEVICES)
def test_they_are_emitted_like_any_kernel(target):
    x, index = np.zeros((64, 64), np.int32), np.arange(64)
    for operation, args, instruction in [
        (kernels.permute, (x, (1, 0)), "ttrans"),
        (kernels.gcds, (x, 6), "tcvt"),
        (kernels.update_kv_cache, (x, x + 1, index), "tstore"),
    ]:
        assert f"{instruction.upper()}(" in operation.emit("cpp", *args, target=target)
        assert f"pto.{instruction}" in operation.emit("pto", *args, target=target)
