"""What the analysis of integers claims must hold when the values are computed."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile.analysis.inequalities import Symbols
from ptile.analysis.intervals import Bounds, Span
from ptile.errors import PtileError
from ptile.ir import c_types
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


def converted(name):
    """C's conversion to a type such as `u16`."""
    as_named = c_types.unsigned if name[0] == "u" else c_types.signed
    return lambda value: as_named(c_types.narrowed(value, f"i{name[1:]}"), f"i{name[1:]}")


i32 = converted("i32")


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


def counted_by_hand(out, x, n, wrap: pt.Const, remainder: pt.Const, step: pt.Const):
    tiles = [pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))]
    i = row = 0
    while i < n:
        t = tiles[apply(remainder, i, 2)]
        pt.tload(t, x[row : row + 8, 0:64])
        pt.tadds(t, t, 1.0)
        pt.tstore(out[row : row + 8, 0:64], t)
        i, row = wrap(i + 1), wrap(row + step)


def in_place(out, x, n, wrap: pt.Const, remainder: pt.Const, step: pt.Const):
    double_buffered(out, out, n, wrap, remainder, step)


def plain(value):
    return value


def flags_of(kernel, *arguments):
    """Each flag that the kernel is given, without the spelling of its id."""
    program = flags.synced(flags.written(kernel, *arguments))
    assert not flags.findings(program, kernel, *arguments)
    return [line.split()[:3] for line in flags.spelled(program.body)]


def inserted(function, *constants):
    x = np.zeros((4, 8, 64) if function is by_plane else (32, 64), np.float32)
    return flags_of(pt.kernel(function, sync="auto"), x.copy(), x, 4, *constants)


@pytest.mark.parametrize("function", [double_buffered, by_plane, in_place])
@pytest.mark.parametrize("remainder", ["mod", "truncmod"])
@pytest.mark.parametrize("index", ["i32", "u32", "i16", "u16"])
def test_indices_that_wrap_get_the_flags_of_plain_ones(function, remainder, index):
    wrapped = inserted(function, converted(index), remainder, 8)
    assert wrapped == inserted(function, plain, "mod", 8)
    assert not any(op == "pipe_barrier" for op, *_ in wrapped)


@pytest.mark.parametrize("wrap", [plain, *map(converted, ["i32", "u32", "u16"])])
def test_a_while_loop_gets_the_flags_of_a_counted_one(wrap):
    assert inserted(counted_by_hand, wrap, "mod", 8) == inserted(double_buffered, plain, "mod", 8)


IN_CPP = """
#include <pto/pto-inst.hpp>
using namespace pto;
__global__ AICORE void twice(__gm__ float *out, __gm__ float *x, INDEX n) {
    using Part = GlobalTensor<float, Shape<1, 1, 1, 8, 64>, Stride<512, 512, 512, 64, 1>>;
    Tile<TileType::Vec, float, 8, 64> tiles[2];
    TASSIGN(tiles[0], 0);
    TASSIGN(tiles[1], 2048);
    LOOP {
        Part from(x + i * 512), to(out + i * 512);
        TLOAD(tiles[i % 2], from);
        TADDS(tiles[i % 2], tiles[i % 2], 1.0f);
        TSTORE(to, tiles[i % 2]);
        NEXT
    }
}
"""
LOOPS = {"for": ("for (INDEX i = 0; i < n; ++i)", ""), "while": ("INDEX i = 0; while (i != n)", "i += 1;")}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("index", ["int", "uint32_t", "uint16_t", "int64_t", "size_t"])
def test_every_index_type_of_cpp_gets_the_flags_of_a_plain_one(index, loop, tmp_path):
    source = IN_CPP.replace("LOOP", LOOPS[loop][0]).replace("NEXT", LOOPS[loop][1]).replace("INDEX", index)
    (path := tmp_path / "twice.cpp").write_text(source)
    x = np.zeros((32, 64), np.float32)
    assert flags_of(pt.load(path, sync="auto"), x.copy(), x, 4) == inserted(double_buffered, plain, "mod", 8)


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
