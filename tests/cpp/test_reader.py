"""What C++ kernels mean. NumPy and worked examples supply the expected values."""

import re

import numpy as np
import pytest

from ptile.ir.program import Call, For, If, While, walk
from tests.support.common import random, refused
from tests.support.cpp import load_cpp

DOUBLE_BUFFERED = """
template <class T, int Width> struct Stage {
    using Row = Tile<TileType::Vec, T, 1, Width, BLayout::RowMajor, 1, DYNAMIC>;
    Row tiles[2];
    Stage() { for (int k = 0; k < 2; ++k) TASSIGN(tiles[k], k * Width * sizeof(T)); }
};
template <class Row> void triple(Row copy) { TMULS(copy, copy, 3); }

template <class T, int Width> __global__ AICORE void scale(__gm__ T* out, __gm__ T* x, __gm__ T* other, int n) {
    using View = GlobalTensor<T, Shape<1, 1, 1, 1, DYNAMIC>, Stride<1, 1, 1, Width, 1>>;
    Stage<T, Width> stage;
    for (int k = 0; k < 2; ++k) set_flag(PIPE_MTE3, PIPE_MTE2, event_t(k));
    int side = 0;
    for (int i = get_block_idx() * Width; i < n; i += get_block_num() * Width, side ^= 1) {
        auto& row = stage.tiles[side];
        int count = min(n - i, Width);
        View source((other && side ? other : x) + i, {count}), result(out + i, {count});
        row.SetValidCol(count);
        wait_flag(PIPE_MTE3, PIPE_MTE2, event_t(side));
        TLOAD(row, source);
        PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();
        triple(row);
        PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
        TSTORE(result, row);
        set_flag(PIPE_MTE3, PIPE_MTE2, event_t(side));
    }
    for (int k = 0; k < 2; ++k) wait_flag(PIPE_MTE3, PIPE_MTE2, event_t(k));
}
"""


def test_arrays_of_tiles_and_chosen_pointers(tmp_path, engine):
    kernel = load_cpp(tmp_path, DOUBLE_BUFFERED, "scale<float, 64>")
    x, other, out = random(500), random(500, seed=1), np.zeros(500, np.float32)
    kernel.run(out, x, None, 500, blocks=2, engine=engine)
    np.testing.assert_array_equal(out, 3 * x)
    kernel.run(out, x, other, 500, engine=engine)
    np.testing.assert_array_equal(out, 3 * np.where(np.arange(500) // 64 % 2, other, x))
    assert not kernel.check(out, x, other, 500, blocks=3).findings


def test_counted_loops_come_back_as_for(tmp_path):
    kernel = load_cpp(tmp_path, DOUBLE_BUFFERED, "scale<float, 64>")
    body = kernel._example((), {}, kernel._target).program.body
    assert [type(stmt) for stmt in walk(body) if isinstance(stmt, For | While)] == [For] * 3


def test_a_race_is_shown_with_its_column_its_calls_and_its_template(tmp_path):
    kernel = load_cpp(tmp_path, DOUBLE_BUFFERED.replace("PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();", ""), "scale<half, 64>")
    x = random(64, np.float16)
    race = kernel.check(x.copy(), x, None, 64).findings[0]
    load, product = race.locations
    assert race.kind == "race"
    assert (load.line, load.column, load.function) == (22, 9, "scale<half, 64>")
    assert (product.line, product.caller.line) == (9, 24)
    assert race.message == "TMULS may read `stage.tiles[0]` before TLOAD has written it"
    assert re.fullmatch(
        r"put set_flag\(PIPE_MTE2, PIPE_V, EVENT_ID\d\) after the TLOAD and wait_flag.* TMULS", race.fix
    )
    assert race.to_dict()["locations"][0].items() >= {"column": 9, "function": "scale<half, 64>"}.items()


def test_tiles_have_their_names(tmp_path):
    text = """using Row = Tile<TileType::Vec, float, 1, 8>;
    struct Pair { Row ping, pong; };
    struct Stage { Pair pairs[2]; Row last; Stage() { Row local; } };
    Row made() { Row inner; return inner; }
    __global__ void k() {
        Row grid[2][2], listed[2] = {Row(), Row()}, returned = made(), copy = returned;
        Stage stage;
        Row().GetValue(0);
        { Row copy; }
        { Pair a{Row(), Row()}, b{Row(), Row()}; }
    }"""
    kernel = load_cpp(tmp_path, text)
    names = " ".join(tile.name for tile in kernel._example((), {}, kernel._target).program.tiles)
    pairs = "stage.pairs[0].ping stage.pairs[0].pong stage.pairs[1].ping stage.pairs[1].pong"
    grid = "grid[0][0] grid[0][1] grid[1][0] grid[1][1]"
    again = "copy a.ping a.pong b.ping b.pong"
    assert names == f"{grid} listed[0] listed[1] returned copy {pairs} stage.last local temporary {again}"


def test_a_minimum_needs_no_branch_and_a_counter_no_check(tmp_path):
    text = "__global__ void k(int* out, int n) { for (int i = 0; i < n; ++i) out[i] = n - i < 8 ? n - i : 8; }"
    kernel = load_cpp(tmp_path, text, head="")
    statements = list(walk(kernel._example((), {}, kernel._target).program.body))
    assert not any(isinstance(stmt, If) for stmt in statements)
    assert [stmt.op for stmt in statements if isinstance(stmt, Call)] == ["check_that", "store_scalar"]  # of n - i
    kernel.run(out := np.zeros(10, np.int32), 10, engine="reference")
    assert out.tolist() == [8, 8, 8, 7, 6, 5, 4, 3, 2, 1]


def test_a_number_from_the_vector_buffer_may_be_negative(tmp_path):
    text = "__global__ void k(int* out, int n) { auto p = (__ubuf__ int*)64; *p = n; *out = *p / 4; }"
    load_cpp(tmp_path, text).run(out := np.zeros(1, np.int32), -7, engine="reference")
    assert out[0] == -1


def test_errors_and_profiles_speak_cpp(tmp_path):
    kernel, x = load_cpp(tmp_path, DOUBLE_BUFFERED, "scale<float, 64>"), random(64)
    with refused("out-of-bounds", "TLOAD: ", at="TLOAD"):
        kernel.run(x.copy(), x, None, 65, engine="reference")
    profile = kernel.profile(x.copy(), x, None, 64)
    assert "TLOAD" in [entry.instruction for entry in profile.critical_path]
    profile.save(page := tmp_path / "page.html")
    assert "TLOAD(row, source);" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("code", "faulty", "kind", "mention"),
    [
        ("out[0] = n + 2147483640;", 8, "operand", "addition overflows"),
        ("out[0] = 9 / (n - 8);", 8, "operand", "divided by zero"),
        ("out[0] = 1 << n;", 32, "operand", "shift"),
        ("int a[4] = {}; a[n] = 1; out[0] = a[0];", 4, "out-of-bounds", "outside its array"),
        ("int a[4] = {}, *p = a; out[0] = p[n];", 4, "out-of-bounds", "outside `a`"),
        ("int v; if (n < 8) v = 5; out[0] = v;", 8, "uninitialized", "`v`"),
        ("int a[4]; a[3] = 1; out[0] = a[n];", 2, "uninitialized", "before it is set"),
        ("for (int k = 0; k < n; ++k) { int v; if (k < 3) v = k; out[0] = v; }", 4, "uninitialized", "`v`"),
        ("int a[4] = {}, *p = &a[1]; if (n > 3) p[3] = 1;", 4, "out-of-bounds", "outside `a`"),
        ("int unused = out[n - 3];", 4, "out-of-bounds", "out"),
        ("int64_t unused = int64_t(n) << 59; unused *= 4;", 4, "out-of-bounds", "overflows"),
        ("int* p = nullptr; if (n > 3) out[0] = *p;", 4, "out-of-bounds", "null pointer"),
        ("assert(n < int{4});", 4, "operand", "`n < int{4}` fails"),
        ("out[n - 3] = 1;", 4, "out-of-bounds", "out"),
        ("out[0] = int(n * 1e8f);", 30, "operand", "cannot hold"),
    ],
)
def test_what_cpp_leaves_undefined_is_a_finding(tmp_path, code, faulty, kind, mention):
    kernel = load_cpp(tmp_path, f"__global__ void k(int* out, int n) {{\n{code}\n}}", head="#include <assert.h>\n")
    out = np.zeros(1, np.int32)
    assert kernel.check(out, 3).ok
    (finding,) = kernel.check(out, faulty).findings
    assert (finding.kind, finding.locations[0].line) == (kind, 3)
    assert mention in finding.message


@pytest.mark.parametrize(
    ("text", "mention", "at"),
    [
        ('#include "absent.h"', "'absent.h' file not found", "absent"),
        ("__global__ void k(int* out) {\n out[0] = missing;\n}", "undeclared identifier 'missing'", "missing"),
        (
            "int f(int n) { return n ? f(n / 2) + f(n / 3) : 1; }\n__global__ void k(int* o) { *o = f(*o); }",
            "recursion",
            "f(",
        ),
        ("int total;\n__global__ void k(int* out) {\n *out = total;\n}", "`total`, which lies in the host's", "*out"),
        ("struct B { virtual void f() {} };\n__global__ void k(int n) { B b[2]; b[n].f(); }", "virtual", "struct"),
        ("__global__ void k(int** rows) {\n **rows = 1;\n}", "read from global memory", "= 1"),
        ('__global__ void k() {\n asm("DMB");\n}', "inline assembly", "DMB"),
    ],
)
def test_what_cannot_be_read_is_refused_at_its_line(tmp_path, text, mention, at):
    with refused("syntax", mention, at=at):
        load_cpp(tmp_path, text, head="").emit("pto")


def test_several_kernels_are_listed(tmp_path):
    with refused("operand", "2 kernels") as caught:
        load_cpp(tmp_path, "__global__ void one() {}\nnamespace n { __global__ void two() {} }", head="")
    assert caught.value.details == ["one", "n::two"]


def test_an_edit_to_a_header_is_never_missed(tmp_path):
    (near := tmp_path / "near").mkdir()
    (far := tmp_path / "far").mkdir()
    out = np.zeros(1, np.int32)
    for folder, number in ((far, 1), (far, 2), (near, 3)):
        (folder / "n.h").write_text(f"#define N {number}\n")
        text = '#include "n.h"\n__global__ void k(int* out) { *out = N * M; }'
        load_cpp(tmp_path, text, head="", include=[near, far], define={"M": 10}).run(out, engine="reference")
        assert out[0] == 10 * number
