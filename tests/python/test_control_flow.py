"""Scalar code in a kernel means what it means in Python, which supplies the expected values."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from tests.support.common import refused


def arithmetic(a, b):
    return (a + b) * 3 - abs(-a) + (a // 7) * (b % 5) + (a & b) + (a | 3) + (~a ^ b) + (a << 2) + (b >> 1) + a**2


def division(a, b):
    if b == 0:
        return -1
    q, r = divmod(a, b)
    return q * 1000 + r + a / b + (a + 0.25) // (b * 0.5) + (a * 1.5) % b


def conversions(a, b):
    x = a / 4
    return int(x) + math.floor(x) * 3 + math.ceil(x) * 5 + round(x) * 7 + float(b) + math.sqrt(abs(a)) + bool(b)


def logic(a, b):
    flags = (a > 0 and b > 0) + 2 * (a > 0 or b > 0) + 4 * (not a) + 8 * (-3 < a <= b) + 16 * (a in (1, 2, b))
    return flags + 32 * (a and b) + 1024 * (a or b) + (b != 0 and a // b > 1) + all([a, b]) + any(x > 5 for x in (a, b))


def extremes(a, b):
    return min(a, b) + 10 * max(a, b, 3) + 100 * min([a, 2.5]) + (a if a > b else b * 0.5)


def elif_chain(a, b):
    if a < -5:
        x = 1
    elif a < 0:
        x = b
    elif a == 0:
        x = 2.5
    else:
        x = a * b
    return x


def loops(a, b):
    total = 0
    for i in range(a):
        if i % 3 == 0:
            continue
        for j in range(b, -4, -2):
            if j == i:
                break
            total += i * j
        else:
            total += 1000
        if total > 3000:
            break
    return total


def run_time_step(a, b):
    total = 0
    for i in range(a, 5, b or 1):
        total = total * 3 % 1009 + i
    for i in reversed(range(a, b, 2)):
        total = total * 5 % 1009 + i
    return total + len(range(a, b))


def int_becomes_float(a, b):
    total = 0
    for i in range(a):
        for _ in range(2):
            total += i / 2
    return total + b


def collatz(a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def endless_with_break(a, b):
    i = 0
    while True:
        i += 1
        if i % 2:
            continue
        if i > a + b:
            break
    return i


def swaps(a, b):
    x, y = 0, 1
    pair = (a, b)
    for _ in range(a):
        x, y = y, x + y
        pair = pair[1], pair[0] + 1
    return x + pair[0] * 1000


def early_returns(a, b):
    for i in range(a):
        for j in range(b):
            if i * j == 6:
                return i * 100 + j
    if a > b:
        if a > 5:
            return -1
        b += 1
    return b


def variable_after_loop(a, b):
    for i in range(abs(a) + 1):
        last = i * 2
        if i == b:
            break
    return i * 100 + last


def assigned_on_some_paths(a, b):
    if a > 0:
        x = a * b
    return x if a > 0 else 0


def unrolled_with_break(a, b):
    total = 0
    for k, weight in enumerate((5, 7, 11)):
        if k == a:
            break
        if k == b:
            continue
        total += weight
    return total


def closures(a, b):
    count = 0

    def bump(by):
        nonlocal count
        if by > 0:
            count += by

    for i in range(a):
        bump(i - b)
    double = lambda x: x * 2 if x > 0 else x  # noqa: E731
    return double(count) + sum(double(b + k) for k in range(3))


def tables(a, b):
    return [3, 1.5, b][a % 3] + ((1, 2), (3, a))[b % 2][1] + (7, 8, 9)[-(a % 3) - 1]


@dataclass(frozen=True)
class Point:
    x: int
    extra: dict


def records(a, b):
    point = [Point(1, {"y": b}), Point(a, {"y": 2.5})][a % 2]
    return point.x * 10 + point.extra["y"]


class Counter:
    def __init__(self, step):
        self.step = step

    def up_to(self, limit):
        n = 0
        while n < limit:
            n += self.step
        return n


def methods(a, b):
    return Counter(3).up_to(a) + Counter(abs(b) + 1).up_to(20)


FUNCTIONS = [
    *(arithmetic, division, conversions, logic, extremes, elif_chain, loops, run_time_step, int_becomes_float, collatz),
    *(endless_with_break, swaps, early_returns, variable_after_loop, assigned_on_some_paths, unrolled_with_break),
    *(closures, tables, records, methods),
]


@pt.kernel(target="generic")
def evaluate(out, a, b, function: pt.Const):
    out[0] = function(a, b)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
@settings(max_examples=40)
@given(st.integers(-12, 12), st.integers(-12, 12))
def test_python_meaning(function, a, b):
    for engine in ("reference", "native"):
        out = np.zeros(1)
        evaluate.run(out, a, b, function, engine=engine)
        assert out[0] == function(a, b)


EDGES = [0, 1, -1, 2, 63, 64, -7, 2**31, 2**62, 2**63 - 1, -(2**63)]
OPERATORS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "<<": lambda a, b: a << min(b, 70),
    ">>": lambda a, b: a >> b,
    "abs": lambda a, b: abs(a),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_integers_are_exact_or_refused(name, engine):
    out = np.zeros(1, np.int64)
    for a in EDGES:
        for b in EDGES:
            try:
                want = np.int64(OPERATORS[name](a, b))
            except (ArithmeticError, ValueError):
                with pytest.raises(pt.PtileError):
                    evaluate.run(out, a, b, OPERATORS[name], engine=engine)
            else:
                evaluate.run(out, a, b, OPERATORS[name], engine=engine)
                assert out[0] == want, (a, b)


def test_a_guard_protects_a_read(engine):
    @pt.kernel
    def leading_positives(out, x):
        n = 0
        while n < x.shape[0] and x[n] > 0:
            n += 1
        out[0] = n

    out = np.zeros(1, np.int32)
    for values, want in (([1, 2, -1, 3], 2), ([1, 2], 2), ([], 0)):
        leading_positives.run(out, np.array(values, np.float32), engine=engine)
        assert out[0] == want


def test_a_variable_that_this_path_left_unassigned(engine):
    @pt.kernel
    def last_index(out, n):
        for i in range(n):
            out[0] += i
        out[0] = i

    with refused("uninitialized", at="out[0] = i"):
        last_index.run(np.zeros(1, np.int32), 0, engine=engine)


def test_tiles_and_views_chosen_at_run_time(engine):
    @pt.kernel(sync="auto")
    def running_sum(out, x, flip):
        current, previous = (pt.Tile(pt.f32, (1, 8)) for _ in range(2))
        pt.texpands(previous, 0)
        rest = x
        for i in range(x.shape[0]):
            pt.tload(current, rest[0])
            pt.tadd(current, current, previous)
            pt.tstore(out[out.shape[0] - 1 - i] if flip else out[i], current)
            current, previous = previous, current
            rest = rest[1:]

    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    out = np.zeros_like(x)
    for flip in (False, True):
        running_sum.run(out, x, flip, engine=engine)
        np.testing.assert_array_equal(out, x.cumsum(0)[:: -1 if flip else 1])


def test_state_of_a_tile_chosen_at_run_time(engine):
    @pt.kernel(sync="auto")
    def widths(out, n):
        tiles = [pt.Tile(pt.i32, (1, 8)) for _ in range(3)]
        for i in range(n):
            pt.set_valid(tiles[i % 3], 1, i)
        for k, tile in enumerate(tiles):
            out[k] = tile.valid[1]

    out = np.zeros(3, np.int32)
    widths.run(out, 5, engine=engine)
    assert out.tolist() == [3, 4, 2]
    widths.run(out, 1, engine=engine)
    assert out.tolist() == [0, 8, 8]


def test_assert(engine):
    @pt.kernel
    def even(n):
        assert n % 2 == 0, "n must be {even}"

    even.run(2, engine=engine)
    with refused("operand", "n must be {even}", at="assert n"):
        even.run(3, engine=engine)


def test_raise_and_assert_false_in_a_branch(engine):
    @pt.kernel
    def guarded(n):
        if n < 0:
            raise ValueError("n is negative")
        if n > 9:
            assert pt.target() == "a5", "only A5 takes so many"

    guarded.run(3, engine=engine)
    with refused("operand", "ValueError: n is negative", at="raise"):
        guarded.run(-1, engine=engine)
    with refused("operand", "only A5", at="assert"):
        guarded.run(10, engine=engine)
