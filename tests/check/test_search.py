"""`Kernel.search`, and `ptile check --for`."""

import json
import runpy
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import ptile as pt
from ptile.check.search.scout import Scout
from ptile.cli import app
from ptile.cli.sizes import Template, parse_range
from tests.support.common import ROOT

KERNELS = runpy.run_path(str(ROOT / "benchmarks" / "search_kernels.py"))
CASES, copy, vectors = (KERNELS[name] for name in ("CASES", "copy", "vectors"))


@pytest.mark.parametrize("name", ["large_square", "product_past_16_bits", "sizes_that_an_assert_refuses"])
def test_it_finds_the_smallest_sizes(name):
    case = CASES[name]
    found = case.make(True).search(case.arguments, **case.ranges)
    assert not found and found.sizes == case.smallest and {finding.kind for finding in found.findings} == {case.kind}


def test_a_twin_passes_without_a_claim_of_proof_and_the_seed_decides_all():
    kernel = CASES["one_tail_width"].make(False)
    found, again = (kernel.search(vectors, n=range(1, 3000), effort=0.2) for _ in range(2))
    assert found.ok and found.sizes is None and not found.findings and not found.unreached
    assert "the rest may still fail" in str(found) and 10 < found.launches < 1000 and found == again


@pt.kernel
def two_faults(out, x):
    tile, n = pt.Tile(pt.f32, (1, 64)), x.shape[1]
    assert n != 3
    if n % 16 == 11:
        copy(out, x, tile, 0, n, skip=True)
    else:
        copy(out, x, tile, 0, n)
    if n > 20:
        pt.set_flag("V", "MTE2", 2)
    if n > 64:
        pt.pipe_barrier("V")


def test_each_fault_comes_once_at_its_own_sizes():
    found = two_faults.search(vectors, n=range(1, 41))
    assert [(sizes, finding.kind) for sizes, finding in found.faults] == [({"n": 11}, "race"), ({"n": 21}, "flag")]
    assert (found.launches, found.refused, found.candidates) == (39, 1, 40)
    assert [place.text for place in found.unreached] == ['pt.pipe_barrier("V")']
    with pytest.raises(pt.PtileError, match="n=21"):
        found.raise_for_errors()


def test_make_args_may_take_blocks_refuse_sizes_and_name_the_arguments():
    def make_args(n, blocks):
        assert n > 11
        return dict(zip(("out", "x"), vectors(n * blocks)))

    assert two_faults.search(make_args, blocks=1, n=[40, 11, 27, 12]).sizes == {"n": 27, "blocks": 1}


def test_a_size_may_be_a_compile_time_value():
    @pt.kernel(sync="auto")
    def kernel(x, n: pt.Const):
        assert n != 8
        pt.texpands(pt.Tile(pt.f32, (n, 1024)), 0.0)

    found = kernel.search(lambda n: (np.ones(1), n), n=range(8, 200, 8))
    assert found.sizes == {"n": 56} and found.findings[0].kind == "capacity"  # Vec has 48 rows of 4 KiB


def test_a_general_form_of_the_kernel_leads_to_a_rare_compile_time_size():
    """No literal of the kernel, and no sum of two, is the size. The finding comes from the kernel's own version."""

    @pt.kernel
    def kernel(out, x, shape: pt.Const, width: pt.Const):
        tile = pt.Tile(pt.f32, (1, width))
        if shape[1] * 7 - 5 == 5000:
            copy(out, x, tile, 0, 1, skip=True)

    found = kernel.search(lambda n: (np.ones((1, 8), "f"),) * 2 + ((1, n), 8), n=range(1, 3000), effort=0.2)
    assert found.sizes == {"n": 715} and found.launches < 100
    assert not kernel.check(*(np.ones((1, 8), "f"),) * 2, (1, 715), 8)


def test_literals_lead_to_a_size_that_is_needed_at_compile_time():
    case = CASES["constant_that_unrolls"]
    assert case.make(True).search(case.arguments, **case.ranges, effort=0.3).sizes == case.smallest


def test_shrinking_does_not_walk_a_huge_range():
    case = CASES["count_in_single_precision"]
    assert case.make(True).search(case.arguments, **case.ranges, effort=0.3).sizes == case.smallest


def test_a_missing_key_is_a_fault_and_not_a_refusal():
    @pt.kernel
    def kernel(out, n):
        out[0] = {1: 2, 2: 3, 4: 5}[n]

    assert kernel.search(lambda n: (np.ones(1, "i"), n), n=range(1, 5)).sizes == {"n": 3}


@pytest.mark.parametrize(
    ("make_args", "ranges", "text"),
    [
        (vectors, {}, "no size"),
        (vectors, {"n": range(5, 5)}, "empty"),
        (vectors, {"n": 1.5}, "not a range"),
        (vectors, {"m": range(1, 5)}, "does not take the sizes"),
        (vectors, {"n": 4, "blocks": range(4)}, "blocks=0"),
        (vectors, {"n": 3}, "refused all"),
        (lambda n: np.ones(n), {"n": 4}, "returned a ndarray"),
        (lambda n: (np.ones(n),), {"n": 4}, "takes 2 arguments"),
    ],
)
def test_a_mistake_in_the_call_is_raised(make_args, ranges, text):
    with pytest.raises(pt.PtileError, match=text):
        two_faults.search(make_args, **ranges)


def test_names_stand_in_shapes_scalars_and_structs():
    words = ["randn:f32:Mx2*N", "(N+63)/64", "{N,zeros:i8:blocks}", "N.npy", "NN"]
    filled = Template(words, ["M", "N", "NN"])({"M": 3, "N": 65, "NN": 7, "blocks": 4})
    assert filled == ["randn:f32:3x130", "2", "{65,zeros:i8:4}", "N.npy", "7"]
    assert parse_range("8..32:8", "") == range(8, 33, 8)
    for text in ("9..1", "1..", "1..4:0", "a"):
        with pytest.raises(pt.PtileError, match="not a number or a range"):
            parse_range(text, "--blocks")
    with pytest.raises(pt.PtileError, match="no argument uses"):
        Template(["5"], ["N"])


def test_the_command_prints_one_that_repeats_the_failure(tmp_path):
    (path := tmp_path / "copy.cpp").write_text(KERNELS["CPP"].replace("OFFSET", "int"), encoding="utf-8")
    words = ["output:f32:N", "randn:f32:N", "N", "-DNEEDS_FLAG=width!=7", "--for", "N=1..9", "--blocks", "1..2"]
    result = CliRunner().invoke(app, ["check", str(path), *words, "--json"])
    found = json.loads(result.stdout)
    assert result.exit_code == 1 and found["sizes"] == {"N": 7, "blocks": 1} and found["refused"] == 2
    again = CliRunner().invoke(app, shlex.split(found["findings"][0]["command"])[1:])
    assert again.exit_code == 1 and "error[race]" in again.stdout


def test_the_scout_follows_a_deep_nest_with_many_gauges():
    planning = runpy.run_path(str(ROOT / "benchmarks" / "planning.py"))
    x = planning["X"][:1]
    compiled, launch = planning["nest_of"](18)._launch((x.copy(), x), {}, 1, None)
    scout = Scout(compiled.lowered)
    readings = scout.follow(launch, 10_000)
    trips = [values for gauge, values in zip(scout.gauges, readings.values) if gauge.measure == "trips"]
    assert trips == [{1}] * 18 and len(scout.gauges) > 256 and not readings.stopped_by
