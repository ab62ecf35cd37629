"""C++ as kernels use it. Each case computes one number from `n`, and its expected value is worked out in Python."""

import math

import numpy as np
import pytest

from tests.support.cpp import load_cpp

HEAD = """
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>
struct Guard { int& log; int id; ~Guard() { log = log * 10 + id; } };
struct Bits { unsigned low : 3; int middle : 6; unsigned high : 13; };
struct Wide { uint64_t a : 20, b : 20; uint8_t c; };
struct Padded { uint8_t a; int32_t b; };
struct Base { int x = 2; int twice() const { return 2 * x; } };
struct Derived : Padded, Base { int operator()(int k) const { return twice() + k; } };
union Pun { float real; uint32_t bits; uint16_t halves[2]; };
const int LIMITS[] = {5, 6, 7};
constexpr const char* WORDS[] = {"one", "three"};
template <int N> constexpr auto squares() { std::array<int, N> a{}; for (int k = N; k--;) a[k] = k * k; return a; }
template <class... T> int sum(T... x) { return (x + ...); }
int next_id() { static int last = 4; return ++last; }
int twice(int x) { return 2 * x; }
int apply(int (*f)(int), int x) { return f(x); }
std::pair<int, int> halves(int x) { if (x > 4) return {x / 2, x % 2}; return {0, x}; }
"""
CASES = {
    "int log = 0; for (int k = 1; k < 4; ++k) { Guard g{log, k}; if (k == n) break; Guard h{log, 9}; } return log;": (
        lambda n: {2: 912}.get(n, 919293)
    ),
    "int log = 0; [&] { Guard g{log, 1}; if (n > 3) return; Guard h{log, 2}; }(); return log;": lambda n: [21, 1][
        n > 3
    ],
    "int a = 1, b = 2; int& r = n > 3 ? a : b; r += 10; std::swap(a, b); return a * 100 + b;": (
        lambda n: [1201, 211][n > 3]
    ),
    "auto f = [k = n](auto x) mutable { return k += x; }; f(1); return f(2);": lambda n: n + 3,
    "Bits b; b.middle = -n; b.low = n + 3; return b.middle * 10 + int(b.low);": lambda n: -10 * n + (n + 3) % 8,
    "Bits b[2] = {}; b[n & 1].high = 8191; b[1].high += 2; return b[0].high + b[1].high;": lambda n: [8193, 1][n & 1],
    "Wide w{}; w.a = n; w.b = -1; w.c = 3; return w.a + w.b + w.c;": lambda n: n + 2**20 + 2,
    "Derived d; d.x = n; const Base& b = d; return d(1) + b.twice();": lambda n: 4 * n + 1,
    "Pun p; p.real = n; return p.halves[1];": lambda n: int(np.float32(n).view(np.uint32)) >> 16,
    "float f = n; uint32_t u; std::memcpy(&u, &f, 4); return u;": lambda n: int(np.float32(n).view(np.uint32)),
    "return LIMITS[n % 3] + WORDS[n & 1][2];": lambda n: 5 + n % 3 + ord("er"[n & 1]),
    "static constexpr auto table = squares<2000>(); return table[n * 200];": lambda n: (n * 200) ** 2,
    "static const short steps[2][2] = {{1, 2}, {3, 4}}; return steps[n & 1][n > 3];": lambda n: 1 + n % 2 * 2 + (n > 3),
    "int a[200]; for (int k = 0; k < 200; ++k) a[k] = k * n; return a[n * 20] + a[199];": lambda n: (20 * n + 199) * n,
    "std::array<int, 3> a{n, 4, 1}; a.back() = 3; return *std::max_element(a.begin(), a.end());": lambda n: max(n, 4),
    "auto [q, r] = halves(n); return q * 10 + r;": lambda n: n // 2 * 10 + n % 2 if n > 4 else n,
    "int a; float b; std::tie(a, b) = std::make_tuple(n, 0.5f); return a + b;": lambda n: n + 0.5,
    "return std::min(n, 4) + std::max<uint64_t>(n, 3) + std::clamp(n, 3, 6) + std::min({9, n, 6});": (
        lambda n: min(n, 4) + max(n, 3) + min(max(n, 3), 6) + min(n, 6)
    ),
    "unsigned a = n - 3, b = 2; return a < b ? a : b;": lambda n: min((n - 3) % 2**32, 2),
    "return std::numeric_limits<uint16_t>::max() / n + (std::numeric_limits<float>::infinity() > n);": (
        lambda n: 65535 // n + 1
    ),
    "return std::sqrt(float(n)) + std::abs(-n) + std::floor(n / 2.f) + ceilf(n / 4.f) + std::fmod(n, 2.f);": (
        lambda n: np.float32(np.float32(np.sqrt(np.float32(n)) + n) + n // 2) + math.ceil(n / 4) + float(n % 2)
    ),
    "float z = n - 2; return std::isnan(z / z) + 2 * std::isinf(1 / z) + 4 * std::signbit(-z) + 8 * (1 / -z < 0);": (
        lambda n: [12, 15][n == 2]
    ),
    "half h = half(n) / half(3); h *= h; return h;": lambda n: (np.float16(n) / np.float16(3)) ** 2,
    "bfloat16_t b = n * 129.f; return float(b);": lambda n: {2: 258, 5: 644, 7: 904}[n],
    "int s = 0; for (int k = 0; k < n; ++k) s = next_id(); return s * 100 + next_id();": lambda n: 101 * (n + 4) + 1,
    "int64_t r; return __builtin_mul_overflow(int64_t(n), INT64_MAX / 5, &r) + 2 * (r < 0);": lambda n: 3 * (n > 5),
    "return sum(n, 2, 3) + apply(twice, n);": lambda n: 3 * n + 5,
    "int s = 0;\n#pragma unroll\nfor (size_t k = 0; k != size_t(n); ++k) s += k; return s;": lambda n: n * (n - 1) // 2,
    "int s = 0; for (int k = 0; k < size_t(n); ++k) for (int j = 0; j < 9; ++j) { if (s > 20) goto end; s += 2; }"
    "end: return s;": lambda n: 22,
    "switch (n * 40) {" + "".join(f"case {k}: return {k * k % 97};" for k in range(250)) + "} return -1;": (
        lambda n: (n * 40) ** 2 % 97 if n < 7 else -1
    ),
    "int r = 0;" + "".join(f"if (n * 25 == {k}) r = {k % 7}; else " for k in range(150)) + "r = 9; return r;": (
        lambda n: n * 25 % 7 if n < 6 else 9
    ),
    "int r = 0;" + "".join(f"if (n * 8 > {k}) {{ ++r; " for k in range(50)) + "}" * 50 + "return r;": (
        lambda n: min(n * 8, 50)
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """All cases go in one kernel, as compiling the library's headers takes most of the time."""
    body = "".join(f"out[{k}] = [&]() -> double {{ {code}\n}}();\n" for k, code in enumerate(CASES))
    text = f"__global__ void k(double* out, int n) {{\n{body}}}"
    kernel, outs = load_cpp(tmp_path_factory.mktemp("language"), text, head=HEAD), {}
    for n, engine in ((2, "reference"), (5, "native"), (7, "reference")):
        kernel.run(out := np.zeros(len(CASES)), n, engine=engine)
        outs[n] = out
    return outs


@pytest.mark.parametrize(("k", "code"), list(enumerate(CASES)), ids=lambda value: str(value)[:24])
def test_value(results, k, code):
    for n, out in results.items():
        assert out[k] == pytest.approx(float(CASES[code](n)), rel=2e-7), n


def test_a_sum_that_a_branch_repeats_is_right_after_it(tmp_path):
    text = """__global__ void k(unsigned* out, unsigned a, unsigned b) {
        if (a + b < 10) { unsigned sum = a + b; out[1] = sum * sum; }
        out[0] = a + b;
        for (unsigned n = 0; n < b; n += a) if (n + a < b) { unsigned next = n + a; out[2] += next * next; }
    }"""
    load_cpp(tmp_path, text).run(out := np.zeros(3, np.uint32), 7, 20, engine="reference")
    assert out.tolist() == [27, 0, 7 * 7 + 14 * 14]
