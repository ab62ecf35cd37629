"""The commands on C++ files, and the C++ examples."""

import json
import re
import shlex
import sys

import numpy as np
import pytest

import ptile as pt
from ptile.cli import main
from tests.support.common import ROOT, random

EXAMPLES = ROOT / "examples" / "cpp"
TEXT = """#include "step.h"
struct Range { int first, count; };
namespace ops {
template <class T, int N> __global__ void fill(T* out, const T* bias, Range range) {
    for (int k = 0; k < range.count; ++k) out[k] = range.first + k * STEP * N * SCALE + (bias ? *bias : 0);
}
}"""
FILL = "'k.cpp:ops::fill<int, 2>' -Iheaders -D SCALE=5"


@pytest.fixture
def ptile(tmp_path, monkeypatch, capsys):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/step.h").write_text("#define STEP 3")
    (tmp_path / "k.cpp").write_text(TEXT)
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["ptile", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return command


def test_each_command_takes_an_entry_and_the_compilers_options(ptile):
    assert ptile(f"run {FILL} --core vector zeros:i32:3 null {{-1,3}} --out results")[0] == 0
    assert np.load("results/arg0.npy").tolist() == [-1, 29, 59]
    assert ptile(f"check {FILL} output:i32:3 ones:i32:1 {{0,3}}") == (0, "no errors, no warnings\n")
    assert ptile(f"profile {FILL} zeros:i32:3 null {{0,3}}")[0] == 0
    code, text = ptile(f"emit {FILL} --format pto")
    assert code == 0 and "scf.for" in text


def test_exit_codes(ptile):
    code, text = ptile(f"check {FILL} zeros:i32:3 null {{0,4}} --json")
    assert (code, json.loads(text)["findings"][0]["locations"][0]["line"]) == (1, 5)
    for line, mention in {
        "k.cpp": "'step.h' file not found",
        "k.cpp -I headers -DSCALE": "fill<class T, int N>",
        "k.cpp:fill -I headers -DSCALE": "does not name",
        "absent.cpp:k": "cannot be read",
        FILL: "zeros:i32:8192 zeros:i32:8192 '{64,64}'",
        f"{FILL} --core scalar": "vector, cube, mixed",
        f"{FILL} zeros:f32:3 null {{0,3}}": "argument `out`",
        f"{FILL} zeros:i32:3 null {{0,3": "braces",
    }.items():
        code, text = ptile(f"check {line}")
        assert code == 2 and mention in text, line


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.cpp")), ids=lambda path: path.name)
def test_the_command_in_each_example_finds_nothing(ptile, monkeypatch, path):
    monkeypatch.chdir(ROOT)
    assert ptile(re.search(r"//   ptile (.*)", path.read_text())[1]) == (0, "no errors, no warnings\n")


def test_the_examples_match_numpy():
    x, out = random((20, 1000)), np.zeros((20, 1000), np.float32)
    pt.load(EXAMPLES / "scale.cpp", "scale<float>").run(out, x, 2.5, x.size, blocks=2)
    np.testing.assert_array_equal(out, x * np.float32(2.5))
    pt.load(EXAMPLES / "softmax.cpp").run(out, x, 20, 1000, blocks=2)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    a, b, c = random((128, 192), np.float16), random((192, 256), np.float16, 1), np.zeros((128, 256), np.float32)
    pt.load(EXAMPLES / "gemm.cpp").run(c, a, b, 128, 192, 256)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)
    a, b, (c, workspace) = a[:, :64].copy(), b[:64, :64].copy(), np.zeros((2, 128, 64), np.float32)
    pt.load(EXAMPLES / "matmul_relu.cpp").run(c, a, b, workspace, None, blocks=2)
    np.testing.assert_allclose(c, np.maximum(a.astype(float) @ b.astype(float), 0), atol=1e-3)
