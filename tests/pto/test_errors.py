"""Bad `.pto` input gets a PtileError that points at it."""

import contextlib
import random
import re

import numpy as np
import pytest

import ptile as pt
from ptile.ir.builder import MAX_NESTING
from ptile.pto.reader.module import MAX_CHARACTERS
from tests.support.common import refused
from tests.support.pto import ADD_ROWS, MATMUL_RELU, function

EDITS = [  # of ADD_ROWS: what becomes what, the kind, and what the message mentions
    ("pto.tadd ins", "pto.tad ins", "syntax", "`pto.tad`", "pto.tadd"),
    ("arith.minsi", "linalg.fill", "syntax", "`linalg.fill`"),
    ("ins(%a, %b :", "ins(%a %b :", "syntax", "`%b`"),
    ("ins(%a, %b :", "ins(%a, %q :", "syntax", "`%q` is not defined"),
    ("%b = pto.alloc_tile", "%a  = pto.alloc_tile", "syntax", "twice"),
    ("%rows: i32", "%rows: i33", "syntax", "`i33`"),
    ("%c1 = arith.constant 1 : index", "%c1 = arith.constant 1", "syntax", "type"),
    ("%c1 = arith.constant 1 : index", "%c1 = arith.constant 1.5 : index", "operand", "1.5"),
    ("%c1 = arith.constant 1 : index", "%c1 = arith.constant 256 : i8", "operand", "256"),
    ("%left, %c16 : index", "%left, %rows : index", "operand", "`%rows` is i32"),
    ("step %c16", "step %c0", "operand", "step"),
    ("outs(%b : !pto.tile_buf<vec, 16x64xf32", "outs(%b : !pto.tile_buf<vec, 16x64xf16", "operand", "is used as"),
    ("%a = pto.alloc_tile valid_row", "%a = pto.alloc_tile valid_col", "operand", "`?`"),
    ("valid_row = %h : !pto.tile_buf<vec, 16x", "valid_row = %h : !pto.tile_buf<vec, 1600x", "capacity", "Vec"),
    ("valid_row = %h : !pto.tile_buf<vec,", "valid_row = %h : !pto.tile_buf<ub,", "syntax", "`ub`"),
    (
        "outs(%wz : !pto.partition_tensor_view<?x64xf32>)",
        "outs(%wz : <?x64xf32>) {atomic = 1}",
        "operand",
        "atomicType",
    ),
    ('"a2a3"', '"a9"', "operand", "a9"),
]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit[1])
def test_one_fault(edit, load):
    old, new, kind, *mentions = edit
    with refused(kind, *mentions, at=new):
        load(ADD_ROWS.replace(old, new, 1))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_syntax_error_has_line_column_and_excerpt(newline, load):
    with refused("syntax", "expected `to`") as caught:
        load(ADD_ROWS.replace("%c0 to %n", "%c0 until %n").replace("\n", newline))
    place, excerpt, caret = str(caught.value).splitlines()[1:4]
    assert place.endswith("kernel.pto:13:22")
    assert excerpt[caret.index("^") :] == "until %n step %c16 {"


FIFO_EDITS = [
    ("pto.tfree_from_aic {split = 1}", "pto.tfree_from_aic {split = 0}", "split"),
    ("peer_func = @rectify", "peer_func = @product", "two ends"),
    ("size = 32768", "size = 4096", "32768 bytes"),
    ("pto.tpush_to_aiv", "pto.tpush_to_aic", "no FIFO"),
    ("auto = true", "auto = false, base = 0", "no address"),
]


@pytest.mark.parametrize(("old", "new", "mention"), FIFO_EDITS)
def test_fifo_faults(old, new, mention, load):
    with refused("operand", mention):
        load(MATMUL_RELU.replace(old, new))


def test_choosing_the_kernel(load):
    two = "func.func @first() { return }\nfunc.func @second() { return }"
    with refused("syntax", "several kernels", "first, second"):
        load(two)
    with refused("syntax", "`third`", "first, second"):
        load(two, "third")
    assert "second" in repr(load(two, "second"))
    assert "second" in repr(load(two.replace("@second()", "@second() attributes {pto.entry}")))
    for text, kind, mention in [
        ("", "syntax", "no kernel"),
        ("func.func @f(%a: i32) -> i32 { return %a : i32 }", "operand", "returns a value"),
        ("func.func @f() {\ncall @f() : () -> ()\nreturn }", "syntax", "calls itself"),
        ("func.func private @g()\nfunc.func @f() { call @g() : () -> () return }", "syntax", "not defined"),
        (ADD_ROWS.replace("<vector>", "<cube>"), "operand", "cube core"),
        (ADD_ROWS.encode("utf-16"), "syntax", "UTF-8"),
    ]:
        with refused(kind, mention):
            load(text)


def test_a_missing_file(tmp_path):
    for path in (tmp_path / "absent.pto", tmp_path):
        with refused("syntax", str(path), at="pt.load"):
            pt.load(path)


def test_bad_arguments(load):
    kernel, x = load(ADD_ROWS), np.zeros((16, 64), np.float32)
    for args, mention in [
        ((x, x, x), "rows: i32"),
        ((x, x.astype(np.float16), x, 16), "`y`"),
        ((x, 3, x, 16), "not an array"),
        ((x, x, x, x), "not a number"),
        ((x, x, x, 1.5), "1.5"),
        ((x, x, x, 1 << 32), "i32"),
    ]:
        with refused("operand", mention, at="kernel.run"):
            kernel.run(*args)


def test_accesses_stay_inside_arguments_and_views(load, engine):
    x = np.zeros((16, 64), np.float32)
    with refused("out-of-bounds", "`x`", at="pto.tload ins(%wx"):
        load(ADD_ROWS).run(x, x, x.copy(), 17, engine=engine)
    with refused("out-of-bounds", "axis 0", at="pto.tload ins(%wx"):
        load(ADD_ROWS.replace("shape = [%n", "shape = [%c1")).run(x, x, x.copy(), 16, engine=engine)


def nested(depth):
    return function("scf.if %c {\n" * depth + "pto.barrier <PIPE_V>" + "}" * depth, "%c: i1")


def doubling(levels):
    calls = "".join(f"func.func @f{k}() {{ {f'call @f{k + 1}() : () -> () ' * 2} return }}\n" for k in range(levels))
    return calls + f"func.func @f{levels}() {{ return }}"


def test_limits(load):
    load(load(nested(MAX_NESTING - 4)).emit("pto"), sync="auto").check(True)
    too_much = [nested(MAX_NESTING), nested(100_000), "#a = " + "[" * 100_000, doubling(40), doubling(5000)]
    for text in (*too_much, " " * (MAX_CHARACTERS + 1)):
        with refused("limit"):
            load(text)


JUNK = ["", "-1", "0", "?", "99999999999999999999", "1e999", "0x", '"', "{", "}", "(", ")", "<", ">", "[]", "\\", "é"]


def kind(token):
    return "0" if token.isdigit() else token[:1]


def mutated(rng, texts):
    tokens = re.findall(r"\s+|[%@!#]?[\w.]+|->|.", rng.choice(texts))
    solid = [k for k, token in enumerate(tokens) if not token.isspace()]
    for _ in range(rng.choice([1, 1, 2, 4])):
        here = rng.choice(solid)
        alike = [tokens[k] for k in solid if kind(tokens[k]) == kind(tokens[here])]
        tokens[here] = rng.choice(rng.choice([JUNK, alike, alike, alike, tokens]))
    return "".join(tokens)


def test_fuzzing_raises_only_ptile_errors(load):
    rng, texts, accepted = random.Random(0), [ADD_ROWS, MATMUL_RELU, load(MATMUL_RELU).emit("pto")], 0
    for _ in range(250):
        with contextlib.suppress(pt.PtileError):
            load(mutated(rng, texts))
            accepted += 1
    assert 10 < accepted < 200
