"""How the work of inserting flags grows, counted in visits to instructions."""

import runpy

import pytest

from ptile.passes import expand, flags, synchronize
from ptile.passes.flags import regions
from tests.support.common import ROOT
from tests.support.flags import spelled, written

KERNELS = runpy.run_path(str(ROOT / "benchmarks" / "planning.py"))
X = KERNELS["X"]


@pytest.fixture
def flows(monkeypatch):
    """Checks a kernel, and returns the analysis of each of its regions."""
    found = []

    class Counted(flags.OrderFlow):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            found.append(self)

    def flows(kernel):
        found.clear()
        kernel.check(X[:1].copy().repeat(50, 0), X[:1], values=False).raise_for_errors()
        return list(found)

    monkeypatch.setattr(flags, "OrderFlow", Counted)
    return flows


def visits(flows):
    return sum(flow.visits for flow in flows)


def widest(flows):
    """The most accesses that a state has to hold."""
    return max(len(flow.extents) for flow in flows)


def test_ten_times_the_length_takes_ten_times_the_visits(flows):
    assert 0 < visits(flows(KERNELS["kernel_of"](200))) <= 12 * visits(flows(KERNELS["kernel_of"](20)))


def test_states_do_not_widen_with_the_length(flows, monkeypatch):
    monkeypatch.setattr(regions, "MOST_NODES", 20)
    assert widest(flows(KERNELS["kernel_of"](160))) == widest(flows(KERNELS["kernel_of"](40)))


def test_twice_the_depth_takes_twice_the_visits_with_states_as_wide(flows):
    shallow, deep = flows(KERNELS["nest_of"](12)), flows(KERNELS["nest_of"](24))
    assert visits(deep) <= 2.2 * visits(shallow)
    assert widest(deep) == widest(shallow)


@pytest.mark.parametrize(("depth", "barriers"), [(6, 0), (7, 2)])
def test_only_a_nest_past_the_limit_is_fenced(depth, barriers):
    program = synchronize(written(KERNELS["nest_of"](depth), X, X))
    assert spelled(program.body).count("pipe_barrier ALL") == barriers


def test_the_program_is_not_expanded_again(monkeypatch):
    program = written(KERNELS["kernel_of"](8), X, X)
    monkeypatch.setattr(expand, "Expander", None)
    assert synchronize(program).sync == "manual"


def test_a_deep_nest_is_safe_at_two_trips_of_each_loop():
    report = KERNELS["nest_of"](7).check(X.copy(), X, values=False)
    assert not report.findings, str(report)
