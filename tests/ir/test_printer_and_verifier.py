import re
from dataclasses import replace

import numpy as np
import pytest

import ptile as pt
from ptile.ir.expr import Float, Op, Var
from ptile.ir.printer import printed
from ptile.ir.program import Assign, For, Section
from ptile.ir.verify import MalformedProgram, inspected, verify
from tests.support import flags

X = np.ones((16, 64), np.float32)


def doubled(out, x, n):
    t = pt.Tile(pt.f32, (8, 64))
    for r in range(0, n, 8):
        pt.tload(t, x[r : r + 8, 0:64])
        pt.tadd(t, t, t)
        pt.tstore(out[r : r + 8, 0:64], t)


def program():
    return flags.written(pt.kernel(doubled), X.copy(), X, 16)


def test_the_text_of_a_program():
    lines = printed(program()).splitlines()
    assert lines[0] == "kernel doubled(out: f32[2], x: f32[2], n: int) target=a2a3 sync=manual:"
    assert "  for r in range(0, n, 8):" in lines and any(
        line.startswith("    tadd(dst=t, src0=t, src1=t") for line in lines
    )


@pytest.mark.parametrize(("switch", "shown"), [("all", "read place expand prune tune"), ("expand", "expand")])
def test_the_switch_prints_after_each_pass(switch, shown, monkeypatch, capsys):
    monkeypatch.setenv("PTILE_PRINT_IR", switch)
    pt.kernel(doubled).run(X.copy(), X, 16)
    text = capsys.readouterr().err
    assert [*dict.fromkeys(re.findall(r"^# after (\w+)", text, re.MULTILINE))] == shown.split()
    assert "tadd on V:" in text and "check[out-of-bounds]" in text and ("Skipped(" in text) == (switch == "all")


V = Var("v")


@pytest.mark.parametrize(
    ("stmt", "words"),
    [
        (Assign((V,), (Var("lost") + 1,), location=None), "nothing sets the variable `lost`"),
        (Assign((V, V), (1, 2), location=None), "no variable twice"),
        (Assign((V,), (Float(0.5),), location=None), "is given a float"),
        (Assign((V,), (Op("frob", (1,), "int"),), location=None), "no operation `frob`"),
        (Assign((V,), (Op("add", (1, Float(0.5)), "int"),), location=None), "mixes floats and integers"),
        (For(V, 0, Float(2.0), 1, (), location=None), "counts in floats"),
        (Section("cube", (Section("vector", (), location=None),), location=None), "a section lies inside"),
    ],
)
def test_a_broken_statement(stmt, words):
    with pytest.raises(MalformedProgram, match=words):
        verify(replace(program(), body=(stmt,)))


def test_a_variable_of_the_other_core_is_no_fault_of_a_pass():
    @pt.kernel
    def mixed(out, n):
        for i in range(n):
            with pt.cube():
                pt.pipe_barrier("ALL")
            with pt.vector():
                top = i + 1
                out[i] = top

    mixed.run(out := np.zeros(2, np.int32), 2, engine="reference")
    assert out.tolist() == [1, 2]


def test_a_pass_that_loses_a_tile_or_a_parameter_is_named():
    sound = program()
    for broken in (replace(sound, tiles=()), replace(sound, params=sound.params[1:])):
        with pytest.raises(MalformedProgram, match="after place, in `doubled`"):
            inspected(broken, "place")
