"""Sound kernels are judged in compiled code, and all that it does not know goes to the observer."""

import ast
import re
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest

import ptile as pt
from ptile import kernels
from ptile.check import checks
from ptile.check.checker import Limits
from ptile.cli import main
from ptile.ir.program import transform
from ptile.ir.steps import ExpandedCall, Map
from tests.support.checking import assert_clean, found, ones, zeros
from tests.support.common import ROOT, import_file, python


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", "compiled")


def assert_compiled(report):
    assert_clean(report)
    assert report.observed_because is None


def halves(*shape):
    return ones(*shape, dtype=np.float16)


EXAMPLES = {
    "add_scalar": lambda _: (zeros(70, 300), ones(70, 300), 1.5),
    "conv2d": lambda m: (
        zeros(2, 10 * m.WIDTH, m.FILTERS),
        halves(2, m.C1, 10, m.WIDTH, m.C0),
        halves(m.C1, 3, 3, m.FILTERS, m.C0),
    ),
    "flash_attention": lambda module: module.arguments(queries=256, keys=256, blocks=2),
    "gemm": lambda _: (zeros(256, 128), halves(256, 256), halves(256, 128)),
    "mask_scatter": lambda _: (zeros(3, 32, 128), ones(3, 16, 64), "P1010", (16, 64), (32, 128)),
    "softmax": lambda _: (zeros(21, 1000), ones(21, 1000), 1024),
    "strided_store": lambda _: (zeros(6, 2, 4, 4, 64), ones(192, 64), (2, 2, 4, 4, 64)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples(name, compiled):
    module = import_file(ROOT / "examples" / f"{name}.py")
    assert_compiled(getattr(module, name).check(*EXAMPLES[name](module), blocks=2, values=False))


@pytest.mark.parametrize("path", sorted((ROOT / "examples" / "cpp").glob("*.cpp")), ids=lambda path: path.stem)
def test_the_examples_in_cpp(path, compiled, monkeypatch):
    """Each has its own command in a comment."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(checks, "Checker", None)
    monkeypatch.setattr(sys, "argv", shlex.split(re.search("ptile check .*", path.read_text(encoding="utf-8"))[0]))
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code


OPERATIONS = {
    "adds": (ones(5001), 2.0),
    "attention": (halves(1, 2, 70, 64),) * 3,
    "embedding": (ones(50, 40), np.arange(30, dtype=np.int32)),
    "gelu": (halves(33, 70),),
    "layer_norm": (ones(9, 100), ones(100), ones(100)),
    "matmul": (halves(70, 100), halves(100, 50)),
    "paged_attention": (halves(1, 2, 64), *(halves(3, 16, 2, 64),) * 2, np.int32([[2, 0, 1]]), np.int32([40])),
    "permute": (ones(5, 33, 20), (2, 0, 1)),
    "rope": (ones(9, 64), ones(9, 32), ones(9, 32)),
    "softmax": (ones(9, 100),),
    "topk": (np.arange(900, dtype=np.float32).reshape(3, 300), 5),
    "update_kv_cache": (zeros(4, 128, 16), ones(6, 16), np.arange(6, dtype=np.int32) * 9),
}


@pytest.mark.parametrize(("name", "target"), [(name, ("a2a3", "a5")[k % 2]) for k, name in enumerate(OPERATIONS)])
def test_the_operations_on_arrays(name, target, compiled):
    plan, _ = getattr(kernels, name)._planned(OPERATIONS[name], {"target": target})
    assert_compiled(plan.kernel.check(*plan.args, blocks=plan.blocks, target=target, values=False))


@pt.kernel
def accumulate(totals, turns, is_sound):
    """It adds in place, and a count in global memory steers it, so doing any of it twice would show."""
    tile = pt.Tile(pt.f32, (1, 8))
    for row in range(totals.shape[0]):
        turns[0] = turns[0] + 1
        pt.tload(tile, totals[(turns[0] - 1) % totals.shape[0]])
        pt.set_wait_flag("MTE2", "V")
        pt.tadds(tile, tile, 1.0)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(totals[row], tile)
        if is_sound or row < totals.shape[0] - 2:
            pt.set_wait_flag("MTE3", "MTE2")


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_launch_that_outgrows_the_observer_runs_once(is_sound, monkeypatch):
    monkeypatch.delenv("PTILE_CHECKER", raising=False)
    monkeypatch.setattr(checks, "allowance", lambda _: 100)
    kernel, paths = pt.kernel(accumulate.__wrapped_kernel__), []
    for rows in (3, 30, 3):
        totals, turns = zeros(rows, 8), zeros(1, dtype=np.int32)
        report = kernel.check(totals, turns, is_sound)
        assert report.ok == is_sound and (totals == 1).all() and turns[0] == rows
        paths.append(report.observed_because)
    assert paths == ["the launch is small", None, None]


def test_a_small_check_does_not_load_llvm():
    script = """if True:
        import sys, numpy as np
        from ptile.demos.gemm import gemm
        a = np.ones((256, 256), np.float16)
        print(gemm.check(np.empty((256, 256), np.float32), a, a).ok, "llvmlite" in sys.modules)"""
    assert python("-c", script).stdout.split() == ["True", "False"]


@pytest.mark.parametrize("values", [False, True])
def test_what_is_printed_is_printed_once(values, compiled, capsys):
    @pt.kernel(sync="auto")
    def show(x):
        pt.tprint(x)

    assert_compiled(show.check(np.float32([[1234] + [0] * 7]), values=values))
    assert capsys.readouterr().out.count("1234") == 1


class NewMap(Map):
    pass


def test_a_step_of_a_new_kind_goes_to_the_observer_which_says_so_if_that_is_slow(compiled, monkeypatch, capsys):
    def renew(stmt):
        steps = stmt.steps if isinstance(stmt, ExpandedCall) else ()
        new = tuple(NewMap(step.dst, step.value) if type(step) is Map else step for step in steps)
        yield replace(stmt, steps=new) if steps else stmt

    version, launch = accumulate._launch((zeros(2, 8), zeros(1, dtype=np.int32), True), {}, 1, None)
    lowered = tuple(replace(program, body=transform(program.body, renew)) for program in version.lowered)
    assert checks.Checks(version.lowered).check(launch, None).report.observed_because is None
    assert checks.Checks(lowered).check(launch, None).report.observed_because.startswith("the kernel uses ")
    assert not capsys.readouterr().err
    monkeypatch.setattr(checks, "_SILENT_STEPS", 5)
    checks.Checks(lowered).check(launch, None)
    assert capsys.readouterr().err.count("checking accumulate is slow. It needs the observer, as the kernel uses") == 1


# Each function of the observer that makes a finding. A new one needs its counterpart in `check/fast`, or a `Doubt`.
MIRRORED = {
    "contents": "report_undefined report_clobber",
    "coverage": "report_unwritten",
    "cross_core": "_report_left report_too_many_blocks report_overflow report_deadlock report_wrong_id",
    "fifos": "require_credits",
    "flags": "_report _report_mismatch",
    "handover": "report_disagreement",
    "overlaps": "check_overlaps",
    "races": "report report_reversal",
    "polling": "_check_late",
    "ranks": "report_undefined_far _require_defined",
    "scalar_cache": "report_stale",
    "watching": "_run",
}


def test_every_rule_of_the_observer_is_accounted_for():
    rules = {}
    for path in (ROOT / "src" / "ptile" / "check").glob("*.py"):
        functions = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.FunctionDef))
        names = {function.name for function in functions if "findings.add(" in ast.unparse(function)}
        if names:
            rules[path.stem] = names
    assert rules == {module: set(names.split()) for module, names in MIRRORED.items()}


@pt.kernel
def wander(out, goal, stride, races):
    tile, at = pt.Tile(pt.f32, (1, 8)), 0
    pt.texpands(tile, 0.0)
    if not races:
        pt.set_wait_flag("V", "MTE3")
    pt.tstore(out, tile)
    while at != goal:
        at += stride


@pytest.mark.parametrize("races", [False, True])
@pytest.mark.parametrize(("stride", "kind"), [(2, "limit"), (0, "deadlock")])
def test_a_loop_that_never_ends_in_compiled_code(stride, kind, races, compiled, monkeypatch):
    monkeypatch.setattr(checks, "_BEFORE_OVERRUN", 200)
    version, launch = wander._launch((zeros(8), 7, stride, races), {}, 1, None)
    report = version.checks.check(launch, None, (), Limits(steps=1_000_000)).report
    found(report, (kind, "while at != goal"), *[("race", "texpands", "tstore")] * races)
    assert kind == "deadlock" or "1,000,000 steps" in str(report)


@pytest.mark.parametrize("columns", [8, 16])
def test_an_output_with_gaps(columns, compiled):
    @pt.kernel(sync="auto")
    def fill(out):
        tile = pt.Tile(pt.f32, (1, 8))
        pt.texpands(tile, 1.0)
        for row in range(out.shape[0] * out.shape[1]):
            pt.tstore(out[row // out.shape[1], row % out.shape[1], :8], tile)

    report = fill.check(pt.output(zeros(4, 5, 24)[::-2, 1:4, 8 : 8 + columns]), values=False)
    assert_compiled(report) if columns == 8 else found(report, ("uninitialized",))
