"""How the work of inserting flags grows, counted in visits to instructions."""

import runpy

import pytest

from ptile.passes import expand, flags, synchronize
from tests.support.common import ROOT
from tests.support.flags import written

KERNELS = runpy.run_path(str(ROOT / "benchmarks" / "planning.py"))
X = KERNELS["X"]


@pytest.fixture
def visits(monkeypatch):
    flows = []

    class Counted(flags.OrderFlow):
        def __init__(self, survey):
            super().__init__(survey)
            flows.append(self)

    monkeypatch.setattr(flags, "OrderFlow", Counted)
    return lambda kernel: kernel.check(X[:1].copy().repeat(50, 0), X[:1]).raise_for_errors() or flows[-1].visits


def test_ten_times_the_length_takes_ten_times_the_visits(visits):
    assert 0 < visits(KERNELS["kernel_of"](200)) <= 12 * visits(KERNELS["kernel_of"](20))


def test_twice_the_depth_takes_about_twice_the_visits(visits):
    assert visits(KERNELS["nest_of"](16)) <= 3 * visits(KERNELS["nest_of"](8))


def test_the_program_is_not_expanded_again(monkeypatch):
    program = written(KERNELS["kernel_of"](8), X, X)
    monkeypatch.setattr(expand, "Expander", None)
    assert synchronize(program).sync == "manual"


def test_a_deep_nest_is_safe_at_two_trips_of_each_loop():
    report = KERNELS["nest_of"](6).check(X.copy(), X, values=False)
    assert not report.findings, str(report)
