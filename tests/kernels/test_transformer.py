"""The transformer operations of `ptile.kernels`, against torch in f64."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.nn import functional

from ptile import kernels
from tests.support.common import assert_same, random, refused

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32
DEVICES = ["a2a3", "a5"]
ROUNDING = {f32: 2**-24, f16: 2**-11, bf16: 2**-8}


def exact(array):
    return None if array is None else torch.from_numpy(np.array(array, np.float64))


def assert_close(got, want, dtype, slack=2e-6):
    """One rounding to `dtype`, after f32 arithmetic that is off by `slack` times the largest result."""
    want = want.numpy()
    assert (got.dtype, got.shape) == (dtype, want.shape)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=ROUNDING[dtype], atol=slack * largest + 2**-25)


def assert_fit_for_a_device(operation, *args, **options):
    report = operation.check(*args, **options)
    assert not report.findings, str(report)
    assert "TSTORE" in operation.emit("cpp", *args, **options)
    assert "pto.tstore" in operation.emit("pto", *args, **options)


def computed(operation, shape, dtype, *args, target="generic", **options):
    """The result of a native run on `generic`. On a device it is that of a check, which must find nothing."""
    if target == "generic":
        return operation(*args, **options)
    out = np.zeros(shape, dtype)
    assert_fit_for_a_device(operation, *args, out=out, target=target, **options)
    return out


def on_each_target(generic, a2a3, a5):
    """Pairs of target and case. Spreading the cases over the targets keeps the number of compilations down."""
    return [(target, *case) for target, cases in (("generic", generic), ("a2a3", a2a3), ("a5", a5)) for case in cases]


# Products


@pytest.mark.parametrize(
    ("target", "dtype", "rows", "flipped"),
    on_each_target(
        [(f32, 130, ""), (f16, 1, ""), (f16, 1, "b"), (bf16, 33, "ab")],
        [(f32, 130, "b"), (f16, 1, ""), (f16, 17, "a"), (bf16, 130, ""), (bf16, 1, "b")],
        [(f32, 1, "b"), (f16, 130, "ab"), (bf16, 17, "")],
    ),
)
def test_matmul(target, dtype, rows, flipped):
    inner, cols = (1100, 1090) if target == "generic" else (300, 270)  # several tiles each way
    a, b, bias = random((rows, inner), dtype), random((inner, cols), dtype, 1), random(cols, dtype, 2)
    a, b = (np.asfortranarray(x) if name in flipped else x for name, x in (("a", a), ("b", b)))
    got = computed(kernels.matmul, (rows, cols), dtype, a, b, bias, target=target)
    assert_close(got, exact(a) @ exact(b) + exact(bias), dtype)


@pytest.mark.parametrize(("target", "rows"), [("generic", 1), ("generic", 5), ("a2a3", 1)])
def test_matmul_with_a_bias_for_each_product(target, rows):
    a, b, bias = random((2, 1, rows, 40)), random((3, 40, 70), seed=1), random((3, 1, 70), seed=2)
    got = computed(kernels.matmul, (2, 3, rows, 70), f32, a, b, bias, target=target)
    np.testing.assert_allclose(got, a.astype(float) @ b.astype(float) + bias, atol=1e-4)
    for wrong in (bias[:2], bias[:, 0], bias.repeat(2, 1)):
        with refused("operand", "`bias` has the shape"):
            kernels.matmul(a, b, wrong, target=target)


@pytest.mark.parametrize("target", ["generic", *DEVICES])
def test_matmul_of_bytes_is_exact(target):
    a, b = random((19, 1100), np.int8), random((1100, 131), np.int8, 1)
    a[0], b[:, 0] = -128, -128  # a sum that f32 would round
    a[0, 0], b[0, 0] = 1, 1
    bias = random(131, np.int32) >> 2
    got = computed(kernels.matmul, (19, 131), np.int32, a, b, bias, target=target)
    assert_same(got, a.astype(np.int32) @ b.astype(np.int32) + bias)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7, 5)),
        ((4, 7), (7,)),
        ((7,), (7,)),
        ((2, 3, 7), (7, 5)),
        ((2, 1, 4, 7), (3, 7, 5)),
        ((7,), (3, 7, 5)),
        ((0, 7), (7, 5)),
        ((4, 0), (0, 5)),
        ((4, 7), (7, 0)),
    ],
)
def test_matmul_follows_numpys_shapes(left, right):
    a, b = random(left), random(right, seed=1)
    assert_close(kernels.matmul(a, b, engine="reference"), exact(a) @ exact(b), f32)


@settings(max_examples=15)
@given(*[st.integers(1, 600)] * 3)
def test_matmul_of_any_size(rows, inner, cols):
    a, b = random((rows, inner), f16), random((inner, cols), f16, 1)
    assert_close(kernels.matmul(a, b, out=np.empty((rows, cols), f32)), exact(a) @ exact(b), f32)


# Rows

ROWS = on_each_target(
    [(f32, (3, 5, 100)), (bf16, (2, 70001))], [(f16, (70, 33)), (f32, (2, 9001))], [(bf16, (5, 1000)), (f16, (4097,))]
)


@pytest.mark.parametrize(("target", "dtype", "shape"), ROWS)
def test_softmax(target, dtype, shape):
    x = (random(shape) * 3 + 200).astype(dtype)
    x[..., : shape[-1] // 2] = -np.inf
    assert_close(computed(kernels.softmax, shape, dtype, x, target=target), exact(x).softmax(-1), dtype)


@pytest.mark.parametrize(("target", "dtype", "shape"), ROWS)
def test_norms(target, dtype, shape):
    x = (random(shape) * 100 + 400).astype(dtype)  # f16 could not hold the squares
    weight, bias = random(shape[-1], dtype, 1), random(shape[-1], f32, 2)
    got = computed(kernels.layer_norm, shape, dtype, x, weight, bias, eps=50, target=target)
    assert_close(got, functional.layer_norm(exact(x), shape[-1:], exact(weight), exact(bias), 50), dtype)
    got = computed(kernels.rms_norm, shape, dtype, x, weight, eps=5000, target=target)
    assert_close(got, functional.rms_norm(exact(x), shape[-1:], exact(weight), 5000), dtype)


def test_layer_norm_keeps_a_small_variance_beside_a_large_mean():
    x = np.tile(f32([4095, 4097]), (2, 32))
    assert_close(kernels.layer_norm(x), functional.layer_norm(exact(x), (64,)), f32)


# Elements


@pytest.mark.parametrize(("target", "dtype"), [("generic", f32), ("a2a3", bf16), ("a5", f16)])
def test_activations(target, dtype):
    x = np.concatenate([np.linspace(-20, 20, 5001), [-6e4, 6e4, np.nan]]).astype(dtype)
    for operation, options in [("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {})]:
        got = computed(getattr(kernels, operation), x.shape, dtype, x, target=target, **options)
        want = getattr(functional, operation)(exact(x), **options)
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=ROUNDING[dtype] + 2e-6, atol=1e-7)


@pytest.mark.parametrize("target", ["generic", *DEVICES])
def test_add_broadcasts(target):
    a, b = random((3, 50, 70), f16), random((50, 70), seed=1)
    assert_same(computed(kernels.add, a.shape, f32, a, b, target=target), a + b)


@pytest.mark.parametrize(("target", "dtype"), [("generic", f32), ("a2a3", f16), ("a5", bf16)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(target, dtype, interleaved):
    x, angles = random((2, 35, 140), dtype), random((35, 70), seed=1)
    cos, sin = np.cos(angles), np.sin(angles)
    parts = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(70), slice(70, None))
    want = exact(x)
    turned = torch.complex(want[..., parts[0]], want[..., parts[1]]) * torch.complex(exact(cos), exact(sin))
    want[..., parts[0]], want[..., parts[1]] = turned.real, turned.imag
    got = computed(kernels.rope, x.shape, dtype, x, cos, sin, interleaved=interleaved, target=target)
    assert_close(got, want, dtype)


@pytest.mark.parametrize(("target", "dtype"), [("generic", f16), ("a2a3", bf16), ("a5", np.int8)])
def test_embedding(target, dtype):
    table, ids = random((11, 4100), dtype), np.array([[10, 0, 3], [3, 3, 1]], np.int32 if target == "a5" else np.int64)
    assert_same(computed(kernels.embedding, (2, 3, 4100), dtype, table, ids, target=target), table[ids])


def test_embedding_converts_to_the_dtype_of_out():
    table, ids = random((11, 40), f16), np.array([10, 0])
    assert_same(kernels.embedding(table, ids, out=np.empty((2, 40), f32)), table[ids].astype(f32))


@pytest.mark.parametrize(
    ("target", "dtype", "cols", "k"),
    on_each_target([(f32, 50257, 1), (bf16, 9000, 9000)], [(f16, 4200, 4096), (f32, 7, 7)], [(bf16, 3000, 40)]),
)
def test_topk(target, dtype, cols, k):
    x = random((3, cols), dtype)
    x[1, 3:], x[2, cols - 2] = -np.inf, np.nan
    values, indices = out = np.zeros((3, k), dtype), np.zeros((3, k), np.int32 if target == "a5" else np.int64)
    if target == "generic":
        values, indices = kernels.topk(x, k)
    else:
        assert_fit_for_a_device(kernels.topk, x, k, out=out, target=target)
    want = exact(x).sort(descending=True, stable=True)
    np.testing.assert_array_equal(indices, want.indices[:, :k])
    assert_same(values, want.values[:, :k].numpy().astype(dtype))


@settings(max_examples=15)
@given(st.integers(0, 64), st.integers(0, 2000))
def test_topk_of_any_size(k, more):
    x = random((2, k + more)).round(1)
    np.testing.assert_array_equal(kernels.topk(x, k)[1], np.argsort(-x, stable=True)[:, :k])


@pytest.mark.parametrize("k", [1, 40, 512, 513])
def test_topk_of_long_rows_with_ties_at_the_kth_value(k):
    x = random((4, 5000)).round(1)
    x[1], x[2], x[3, 7::512] = 2, np.sort(x[2]), np.nan
    np.testing.assert_array_equal(kernels.topk(x, k)[1], exact(x).sort(descending=True, stable=True).indices[:, :k])


# Attention


def attended(q, k, v, causal, scale=None):
    tokens, length = q.shape[-2], k.shape[-2]
    mask = torch.ones(tokens, length, dtype=torch.bool).tril(length - tokens) if causal else None
    return functional.scaled_dot_product_attention(*map(exact, (q, k, v)), mask, scale=scale, enable_gqa=True)


def attention_slack(dtype, target):
    """A device's cube takes the weights in the dtype of the values."""
    return 4e-6 + (target != "generic") * ROUNDING[dtype]


@pytest.mark.parametrize(
    ("target", "dtype", "tokens", "length", "head", "causal"),
    on_each_target(
        [(f32, 300, 700, 40, True), (f16, 130, 70, 64, False)],
        [(f16, 70, 100, 40, True), (f32, 3, 70, 128, False), (f32, 17, 17, 512, True)],
        [(bf16, 70, 70, 64, True), (f32, 1, 40, 200, True)],
    ),
)
def test_attention(target, dtype, tokens, length, head, causal):
    q, k, v = random((4, tokens, head), dtype), random((2, length, head), dtype, 1), random((2, length, 24), dtype, 2)
    got = computed(kernels.attention, (4, tokens, 24), dtype, q, k, v, causal=causal, target=target)
    assert_close(got, attended(q, k, v, causal), dtype, attention_slack(dtype, target))


@settings(max_examples=15)
@given(st.integers(2, 300), st.integers(0, 600), st.integers(2, 64), st.sampled_from([None, -0.3, 0.0]))
def test_causal_attention_of_any_size(tokens, earlier, head, scale):
    q, k, v = random((1, tokens, head)), *random((2, 1, tokens + earlier, head), seed=1)
    assert_close(kernels.attention(q, k, v, causal=True, scale=scale), attended(q, k, v, True, scale), f32, 4e-6)


@pytest.mark.parametrize(
    ("target", "dtype", "tokens", "size"),
    on_each_target([(f16, 1, 16), (f32, 5, 7)], [(f16, 1, 16), (bf16, 20, 100)], [(f16, 5, 16)]),
)
def test_paged_attention(target, dtype, tokens, size):
    lengths = np.array([tokens, 3 * size, 3 * size + 1], np.int32)
    pages = np.array([[7, 2, 9, -1], [0, 5, 3, -1], [8, 1, 6, 4]])
    q, caches = random((3, 4, tokens, 48), dtype), np.full((2, 10, size, 2, 48), np.nan, dtype)
    want = []
    for b, length in enumerate(lengths):
        k, v = random((2, length, 2, 48), dtype, seed=b + 1)
        where = pages[b, np.arange(length) // size], np.arange(length) % size
        caches[0][where], caches[1][where] = k, v
        want.append(attended(q[b], k.swapaxes(0, 1), v.swapaxes(0, 1), True))
    q, want = (q[:, :, 0], torch.stack(want)[:, :, 0]) if tokens == 1 else (q, torch.stack(want))
    got = computed(kernels.paged_attention, q.shape, dtype, q, *caches, pages, lengths, target=target)
    assert_close(got, want, dtype, attention_slack(dtype, target))


# Arguments


def test_torch_tensors_are_used_in_place_and_returned():
    whole = torch.from_numpy(random((3, 40, 6))).bfloat16()
    before, x = whole.clone(), whole[:, ::2].mT
    fresh = kernels.softmax(x)
    assert kernels.softmax(x, out=x) is x
    torch.testing.assert_close(fresh, before[:, ::2].mT.softmax(-1))
    assert torch.equal(x, fresh) and torch.equal(whole[:, 1::2], before[:, 1::2])


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1,), (2, 1, 2, 1, 2, 2, 3)])
def test_empty_and_many_dimensioned_arrays(shape):
    x = random(shape)[::-1]
    assert_close(kernels.softmax(x, engine="reference"), exact(x).softmax(-1), f32)
    assert_close(kernels.silu(x, engine="reference"), functional.silu(exact(x)), f32)


X = random((4, 4))
CACHE, PAGES = random((2, 4, 1, 4)), np.array([[0, 2]])


@pytest.mark.parametrize(
    ("kind", "mention", "call"),
    [
        ("operand", "inner dimensions", lambda: kernels.matmul(X, X[:3])),
        ("operand", "`bias`", lambda: kernels.matmul(X, X, X[0, :3])),
        ("operand", "`b` is i8", lambda: kernels.matmul(X, X.astype(np.int8))),
        ("operand", "one dtype", lambda: kernels.matmul(X, X.astype(f16), target="a5")),
        ("operand", "overlaps `a`", lambda: kernels.matmul(X, X.copy(), out=X)),
        ("operand", "overlaps `x`", lambda: kernels.softmax(X[:3], out=X[1:])),
        ("operand", "f64", lambda: kernels.softmax(X.astype(np.float64))),
        ("operand", "`x`", lambda: kernels.silu([1.0])),
        ("operand", "stride", lambda: kernels.softmax(X.T, target="a5")),
        ("operand", "elements overlap", lambda: kernels.silu(X, out=torch.zeros(4).expand(4, 4))),
        ("operand", "`eps`", lambda: kernels.rms_norm(X, eps=None)),
        ("operand", "approximation", lambda: kernels.gelu(X, approximate="fast")),
        ("operand", "first half", lambda: kernels.rope(X, X, X)),
        ("out-of-bounds", "holds -1", lambda: kernels.embedding(X, np.array([0, -1]))),
        ("operand", "4 queries and 3 keys", lambda: kernels.attention(X, X[:3], X[:3], causal=True)),
        ("operand", "from 0 to 4", lambda: kernels.topk(X, 5)),
        ("limit", "4096", lambda: kernels.topk(random(5000), 4097, target="a5")),
        ("limit", "512", lambda: kernels.attention(*random((3, 1, 513)), target="a2a3")),
        ("out-of-bounds", "holds 2", lambda: kernels.paged_attention(X[None], CACHE, CACHE, PAGES, np.array([5]))),
        ("out-of-bounds", "holds 9", lambda: kernels.paged_attention(X[None], CACHE, CACHE, PAGES, np.array([9]))),
    ],
)
def test_bad_arguments_are_refused(kind, mention, call):
    with refused(kind, mention, at="lambda"):
        call()
    assert_same(X, random((4, 4)))
