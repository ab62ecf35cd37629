"""Takes each flag pair and barrier out of the manual examples in turn."""

import re

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support.checking import assert_clean, ones, zeros
from tests.support.common import ROOT, import_file

ARGUMENTS = {
    "gemm": lambda _: (zeros(256, 128), ones(256, 256, dtype=np.float16), ones(256, 128, dtype=np.float16)),
    "mask_scatter": lambda _: (zeros(3, 32, 128), ones(3, 16, 64), "P1010", (16, 64), (32, 128)),
    "strided_store": lambda _: (zeros(6, 2, 4, 4, 64), ones(192, 64), (2, 2, 4, 4, 64)),
    "flash_attention": lambda module: module.arguments(queries=128, keys=192, blocks=1),
}
EXAMPLES = [*ARGUMENTS, "allreduce"]
ORDERING = re.compile(r"^ +(?:pt\.(set_wait_flag|set_flag|wait_flag|pipe_barrier)\((.*?)\)|vector_barrier\(\))")


def source(name):
    return (ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8").splitlines()


def mutants(name):
    """The pipes of each pair or barrier, and its lines. A pair that crosses iterations has those that prime it too."""
    split = {}
    for number, line in enumerate(source(name), 1):
        if match := ORDERING.match(line):
            pipes = tuple(re.findall(r'"(\w+)"', match[2] or '"V"') * 2)[:2]
            if match[1] in ("set_flag", "wait_flag"):
                split.setdefault(pipes, []).append(number)
            else:
                yield pytest.param(name, pipes, [number], id=f"{name}:{number}")
    for pipes, numbers in split.items():
        yield pytest.param(name, pipes, numbers, id=f"{name}:{'->'.join(pipes)}")


def check_with_a_reader(allreduce):
    """Its flag protects whoever uses the result, so something must."""

    @pt.kernel
    def reduce_and_read(world, out, x, signals):
        allreduce(world, out, x, signals, 1, 2)
        pt.pipe_barrier("ALL")
        pt.tload(pt.Tile(pt.f32, (1, 64)), out)

    with comm.World(ranks=2) as world:
        out, x, signals = world.symmetric(64, "f32"), world.symmetric(64, "f32"), world.symmetric(1, "i32")
        return world.check(reduce_and_read, world, out, x, signals)


def check(name, removed, folder):
    lines = [re.sub(r"\S.*", "pass", line) if k in removed else line for k, line in enumerate(source(name), 1)]
    (path := folder / f"{name}.py").write_text("\n".join(lines), encoding="utf-8")
    module = import_file(path)
    if name == "allreduce":
        return check_with_a_reader(module.allreduce)
    return getattr(module, name).check(*ARGUMENTS[name](module), values=False)


def test_every_manual_example_is_covered():
    paths = (ROOT / "examples").glob("*.py")
    assert {path.stem for path in paths if list(mutants(path.stem))} == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_original_is_clean(name, tmp_path):
    assert_clean(check(name, [], tmp_path))


@pytest.mark.parametrize(("name", "pipes", "removed"), [mutant for name in EXAMPLES for mutant in mutants(name)])
def test_each_pair_and_barrier_is_missed(name, pipes, removed, tmp_path):
    report = check(name, removed, tmp_path)
    assert not report.ok and all(finding.kind.endswith("race") for finding in report.findings), report

    def surrounds(first, second):
        """The removed lines lie on the way from one line to the other, which may lead round a loop."""
        if first < second:
            return any(first < line < second for line in removed)
        return any(line > first or line < second for line in removed)

    # With a pair gone, the pipes that it had ordered in turn race too, so only the source is certain.
    spans = [[place.line for place in f.locations] for f in report.findings if f.pipes[0] == pipes[0]]
    defines_barrier = 'pipe_barrier("V")' in source(name)[removed[0] - 1]
    assert any(defines_barrier or surrounds(*span) for span in spans), report


@pytest.mark.parametrize(("line", "kind"), [(0, "deadlock"), (-1, "flag")])
@pytest.mark.parametrize("name", ["gemm", "flash_attention"])
def test_a_flag_that_is_not_primed_or_not_drained(name, line, kind, tmp_path):
    for _, pipes, numbers in (mutant.values for mutant in mutants(name) if len(mutant.values[2]) > 1):
        report = check(name, [numbers[line]], tmp_path)
        assert any(f.kind == kind and "->".join(pipes) in str(f) for f in report.errors), report
