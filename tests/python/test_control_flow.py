"""Scalar code in a kernel means what it means in Python, which supplies the expected values."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from tests.support.common import refused
from tests.support.scalar_functions import FUNCTIONS, evaluate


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
