"""An instruction that is declared in one place works in every tool. These tests declare their own."""

import re

import numpy as np
import pytest

import ptile as pt
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import binary
from ptile.isa.declare.spelling import Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import TABLE, instruction, on
from ptile.machine.dtypes import F
from ptile.machine.enums import Pipe

X, Y = np.random.default_rng(0).standard_normal((2, 8, 64), np.float32)


@pytest.fixture(scope="module")
def tmean():
    @binary(on(F))
    def tmean(a, b):
        """`(src0 + src1) / 2`."""
        return (a + b) * 0.5

    yield tmean
    del TABLE["tmean"]


@pytest.fixture(scope="module")
def tblend():
    @PtoSpelling(
        attributes=(Attribute("isNegated", "negated"),),
        format="( %dst , from ( %src0 (? , %src1 )? ) : :dst , :src0 (? , :src1 )? ) {}",
        name="mix.blend",
    )
    @CppSpelling("negated!")
    @instruction(pipe=Pipe.V, dtypes=on(F))
    def tblend(op: CallContext, dst: pt.Tile, src0: pt.Tile, src1: pt.Tile | None = None, *, negated: bool = False):
        """`src0 - src1`, or the reverse."""
        a, b = (op.read(op.like(src or src0, dst)) for src in (src0, src1))
        op.write(op.region(dst), b - a if negated else a - b)

    yield tblend
    del TABLE["tblend"]


def kernel_of(operation, sync="auto", **options):
    @pt.kernel(target="a2a3", sync=sync)
    def kernel(out, x, y):
        a, b, c = pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64))
        pt.tload(a, pt.GlobalTensor(x, (8, 64), (64, 1)))
        pt.tload(b, pt.GlobalTensor(y, (8, 64), (64, 1)))
        operation(c, a, b, **options)
        pt.tstore(pt.GlobalTensor(out, (8, 64), (64, 1)), c)

    return kernel


def result(kernel, *sizes, **options):
    out = np.zeros_like(X)
    kernel.run(out, X, Y, *sizes, **options)
    return out


def round_trip(kernel, language, tmp_path):
    """The emitted text without its types, and what it computes once it is read back."""
    if language == "cpp":
        pytest.importorskip("ziglang", reason="reading C++ needs clang")
    path = tmp_path / f"kernel.{language}"
    path.write_text(kernel.emit(language, X.copy(), X, Y))
    sizes = (8, 64, 64) * 3 if language == "cpp" else ()  # the shape and the row stride of each array
    return re.sub(r"!pto\.tile_buf<[^>]*>", "T", path.read_text()), result(pt.load(path), *sizes)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_it_runs(tmean, engine):
    np.testing.assert_array_equal(result(kernel_of(tmean), engine=engine), (X + Y) / 2)


def test_it_is_checked(tmean):
    assert kernel_of(tmean).check(X.copy(), X, Y).ok
    assert re.search("race.*tmean", str(kernel_of(tmean, "manual").check(X.copy(), X, Y)), re.DOTALL)


def test_it_is_profiled(tmean):
    assert "tmean" in str(kernel_of(tmean).profile(X.copy(), X, Y))


@pytest.mark.parametrize(
    ("language", "line"), [("pto", "pto.tmean ins(%a, %b : T, T) outs(%c : T)\n"), ("cpp", "TMEAN(c, a, b);\n")]
)
def test_it_is_written_and_read_by_the_rule(tmean, language, line, tmp_path):
    text, out = round_trip(kernel_of(tmean), language, tmp_path)
    assert line in text
    np.testing.assert_array_equal(out, (X + Y) / 2)


@pytest.mark.parametrize(
    ("language", "line"),
    [("pto", "pto.mix.blend(%c, from(%a, %b) : T, T, T) {isNegated = true}\n"), ("cpp", "TBLEND<true>(c, a, b);\n")],
)
def test_one_record_serves_the_writer_and_the_reader(tblend, language, line, tmp_path):
    text, out = round_trip(kernel_of(tblend, negated=True), language, tmp_path)
    assert line in text
    np.testing.assert_array_equal(out, Y - X)


def test_an_operand_that_is_left_out_takes_its_part_of_the_format_along(tblend, tmp_path):
    text, out = round_trip(kernel_of(lambda c, a, b: tblend(c, a)), "pto", tmp_path)
    assert "pto.mix.blend(%c, from(%a) : T, T)\n" in text
    assert not out.any()
