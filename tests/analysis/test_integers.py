"""What the analysis of integers claims must hold when the values are computed."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile.analysis.inequalities import Symbols
from ptile.analysis.intervals import Bounds, Span
from ptile.errors import PtileError
from ptile.ir.expr import Op, Var, apply
from ptile.ir.program import walk
from ptile.ir.scalars import OPERATIONS
from ptile.ir.steps import ExpandedCall
from ptile.native import versions
from ptile.native.tuning.steps import Hinted
from ptile.passes.flags.forms import Forms
from ptile.reference.core import CoreState
from tests.support import flags

VARIABLES = [Var("a"), Var("b")]
NUMBERS = st.integers(-9, 9) | st.sampled_from([64, 127, 255, 256, 2**31 - 1, 2**32 - 1, -(2**31), 2**62, 2**63 - 1])
UNARY = ["i8", "i16", "i32", "neg", "abs"]
BINARY = "add sub mul floordiv mod truncdiv truncmod min max and or xor shl shr wadd wsub wmul wshl udiv umod ushr"
VALUES = st.recursive(
    st.sampled_from(VARIABLES),
    lambda inner: (
        st.builds(lambda name, a: Op(name, (a,), "int"), st.sampled_from(UNARY), inner)
        | st.builds(lambda name, *args: Op(name, args, "int"), st.sampled_from(BINARY.split()), inner, inner | NUMBERS)
    ),
    max_leaves=5,
)


def evaluated(polynomial, atoms):
    """Also checks the span of every atom on the way."""

    def atom(unknown):
        value = OPERATIONS[unknown.op](*(evaluated(x, atoms) for x in unknown.args)) if unknown.op else atoms[unknown]
        assert unknown.span.low <= value <= unknown.span.high
        return value

    return sum(weight * int(np.prod([*map(atom, term)], dtype=object)) for term, weight in polynomial.terms.items())


@settings(max_examples=300)
@given(VALUES, st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS).map(sorted), min_size=2, max_size=2))
def test_the_analysis_agrees_with_evaluation(value, ranges):
    bounds = Bounds()
    bounds.spans |= {var: Span(low, high) for var, (low, _, high) in zip(VARIABLES, ranges)}
    forms, symbols = Forms(bounds), Symbols(bounds)
    for var, (low, _, high) in zip(VARIABLES, ranges):
        symbols.know(symbols(var) - low, symbols(var) * -1 + high)
    for numbers in ([ranges[0][i], ranges[1][j]] for i in range(3) for j in range(3)):
        core = CoreState(dict(zip(VARIABLES, numbers)), None, {})
        try:
            truth = core.value(value)
        except PtileError:
            continue
        for low, high in (bounds(value), forms(value).span, symbols(value).span):
            assert low <= truth <= high
        assert core.value(bounds.plain(value)) == truth
        assert symbols.facts.lowest(symbols(value)) <= truth <= symbols.facts.highest(symbols(value))
        for algebra in (forms, symbols):
            try:
                assert evaluated(algebra(value), {algebra(v).sole: n for v, n in zip(VARIABLES, numbers)}) == truth
            except KeyError:  # it has too many terms to be followed
                continue


def i32(value):
    return apply("i32", value)


def double_buffered(out, x, n, wrap: pt.Const, remainder: pt.Const, step: pt.Const):
    tiles = [pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))]
    for i in range(n):
        row, t = wrap(wrap(i) * step), tiles[apply(remainder, wrap(i), 2)]
        pt.tload(t, x[row : row + 8, 0:64])
        pt.tadds(t, t, 1.0)
        pt.tstore(out[row : row + 8, 0:64], t)


def by_plane(out, x, n, wrap: pt.Const, remainder: pt.Const, step: pt.Const):
    tiles = [pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))]
    for i in range(n):
        t = tiles[apply(remainder, wrap(i), 2)]
        pt.tload(t, x[wrap(i)])
        pt.tadds(t, t, 1.0)
        pt.tstore(out[wrap(i)], t)


def plain(value):
    return value


def inserted(function, *constants):
    """Each flag, without the spelling of its id."""
    x = np.zeros((4, 8, 64) if function is by_plane else (32, 64), np.float32)
    kernel, arguments = pt.kernel(function, sync="auto"), (x.copy(), x, 4, *constants)
    program = flags.synced(flags.written(kernel, *arguments))
    assert not flags.findings(program, kernel, *arguments)
    return [line.split()[:3] for line in flags.spelled(program.body)]


@pytest.mark.parametrize("function", [double_buffered, by_plane])
@pytest.mark.parametrize("remainder", ["mod", "truncmod"])
def test_i32_indices_get_the_flags_of_plain_ones(function, remainder):
    wrapped = inserted(function, i32, remainder, 8)
    assert wrapped == inserted(function, plain, "mod", 8)
    assert not any(op == "pipe_barrier" for op, *_ in wrapped)


def sometimes(out, x, n, wrap: pt.Const, remainder: pt.Const, step: pt.Const):
    t = pt.Tile(pt.f32, (8, 64))
    pt.texpands(t, 1.0)
    for i in range(n):
        if (row := wrap(i * step)) == 0:
            pt.tstore(out[row : row + 8, 0:64], t)


@pytest.mark.parametrize(("function", "step"), [(double_buffered, 1 << 32), (sometimes, 1 << 31), (double_buffered, 4)])
def test_stores_that_a_wrap_can_bring_together_keep_their_barrier(function, step):
    assert ["pipe_barrier", "MTE3"] in inserted(function, i32, "mod", step)


def test_the_native_passes_see_through_i32_indices(monkeypatch):
    results, tune = [], versions.tune
    monkeypatch.setattr(versions, "tune", lambda *arguments: results.append(tune(*arguments)) or results[-1])
    x = np.arange(32 * 64, dtype=np.float32).reshape(32, 64)
    pt.kernel(double_buffered).run(out := np.zeros_like(x), x, 4, i32, "truncmod", 8)
    issues = [stmt for stmt in walk(results[-1][0].program.body) if isinstance(stmt, ExpandedCall)]
    left = [issue.call.op for issue in issues for s in issue.steps if isinstance(s, Hinted) or s.reads]
    assert left == ["tstore"]
    assert (out == x + 1).all()
