"""What `.pto` programs mean. NumPy and worked examples supply the expected values."""

import re

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random
from tests.support.pto import ADD_ROWS, MATMUL_RELU, assert_round_trip, function


def added(kernel, engine="reference"):
    x, y, z = random((40, 64)), random((40, 64), seed=1), np.zeros(40 * 64, np.float32)
    kernel.run(x, y, z, 37, engine=engine)
    assert_same(z, np.concatenate([(x + y)[:37].ravel(), np.zeros(3 * 64, np.float32)]))


def test_a_file_runs(load, engine):
    added(load(ADD_ROWS), engine)


LONG_FORM = (
    "!pto.tile_buf<loc=vec, dtype=f32, rows=16, cols=64, v_row=?, v_col=64,\n"
    "blayout=row_major, slayout=none_box, fractal=512, pad=0>"
)


def with_locations(text):
    place = 'loc(callsite("f)"("b.py":3:4) at #loc))'
    text = re.sub(r"(: index|outs\(.*\)|return|^ *})$", rf"\1 {place}", text, flags=re.MULTILINE)
    return '#loc = loc("a.py":1:2)\n' + text.replace("%rows: i32", "%rows: i32 loc(unknown)") + "#l = loc(fused[#loc])"


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "one line": lambda text: re.sub(r"//.*|\n", " ", text),
    "tight": lambda text: re.sub(r" ?([:=,]|->) ?", r"\1", text),
    "comments": lambda text: text.replace("\n", ' // a "comment": %x } größe\n\n'),
    "latin-1 comment": lambda text: ("// größe\n" + text).encode("latin-1"),
    "locations": with_locations,
    "long types": lambda text: re.sub(r"!pto.tile_buf<[^>]*>", LONG_FORM, text),
    "bare types": lambda text: text.replace("outs(%a : !pto.tile_buf", "outs(%a : ").replace(
        "-> !pto.partition_tensor_view", "-> "
    ),
    "no module": lambda text: text[text.index("func.func") : text.rindex("}")],
    "quoted key": lambda text: text.replace(
        'pto.target_arch = "a2a3"', '"pto.target_arch" = "a3", "pto.device-spec" = "x"'
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_changes_nothing(spelling, load):
    changed = SPELLINGS[spelling](ADD_ROWS)
    assert changed != ADD_ROWS
    assert load(changed).emit("pto") == load(ADD_ROWS).emit("pto")


def test_the_generic_form(load):
    kernel = load("""
    !t = !pto.tile_buf<vec, 1x8xf32>
    !m = memref<1x8xf32>
    "builtin.module"() ({
      "func.func"() <{function_type = (!m, index) -> (), sym_name = "count"}> ({
      ^bb0(%out: !m, %n: index):
        %0 = "arith.constant"() <{value = 0 : index}> : () -> index
        %1 = "arith.constant"() <{value = 1 : index}> : () -> index
        %half = "arith.constant"() <{value = 5.000000e-01 : f32}> : () -> f32
        %t = "pto.alloc_tile"() <{operandSegmentSizes = array<i32: 0, 0, 0>}> : () -> !t
        "pto.texpands"(%half, %t) : (f32, !t) -> ()
        "scf.for"(%0, %n, %1) ({
        ^bb0(%i: index):
          %later = "arith.cmpi"(%i, %0) <{predicate = 4 : i64}> : (index, index) -> i1
          "scf.if"(%later) ({
            "pto.tadds"(%t, %half, %t) : (!t, f32, !t) -> ()
            "scf.yield"() : () -> ()
          }, {
          }) : (i1) -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "pto.tstore"(%t, %out) <{atomicType = #pto<atomic_type atomic_add>}> : (!t, !m) -> ()
        "func.return"() : () -> ()
      }) : () -> ()
    }) {pto.target_arch = "a5"} : () -> ()""")
    kernel.run(out := np.ones(8, np.float32), 5, engine="reference")
    assert out.tolist() == [3.5] * 8


def elementwise(operations, source, result):
    """A kernel that applies each operation to each pair of elements."""
    body = "".join(
        f"%r{k} = {text}\n%k{k} = arith.constant {k} : index\n"
        f"memref.store %r{k}, %out[%k{k}, %i] : memref<?x?x{result}>\n"
        for k, text in enumerate(operations)
    )
    loads = "".join(f"%{x} = memref.load %{x}s[%i] : memref<?x{source}>\n" for x in "ab")
    loop = f"%n = memref.dim %as, %c0 : memref<?x{source}>\nscf.for %i = %c0 to %n step %c1 {{\n{loads}{body}}}"
    return function(loop, f"%out: memref<?x?x{result}>, %as: memref<?x{source}>, %bs: memref<?x{source}>", "generic")


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_computes(load, text, a, b, wanted, engine):
    wanted = np.array(wanted)
    kernel = load(text)
    for each in (kernel, load(kernel.emit("pto"))):
        each.run(out := np.zeros_like(wanted), a, b, engine=engine)
        assert_same(out, wanted)


@pytest.mark.parametrize("bits", [8, 32])
def test_integer_arithmetic(bits, load, engine):
    top = np.iinfo(f"i{bits // 8}").max
    a, b = pairs(np.array([1, 2, 5, -3, -7, top, -top], f"i{bits // 8}"))
    ua, ub, rest = a.view(f"u{bits // 8}"), b.view(f"u{bits // 8}"), np.fmod(a, b)
    wanted = {
        "addi": a + b,
        "subi": a - b,
        "muli": a * b,
        "divsi": (a - rest) // b,
        "remsi": rest,
        "floordivsi": a // b,
    }
    wanted |= {"ceildivsi": -(-a // b), "andi": a & b, "ori": a | b, "xori": a ^ b, "minsi": np.minimum(a, b)}
    wanted |= {"maxsi": np.maximum(a, b), "divui": ua // ub, "remui": ua % ub, "minui": np.minimum(ua, ub)}
    wanted |= {"maxui": np.maximum(ua, ub), "ceildivui": ua // ub + (ua % ub > 0)}
    text = elementwise([f"arith.{name} %a, %b : i{bits}" for name in wanted], f"i{bits}", f"i{bits}")
    assert_computes(load, text, a, b, [x.view(a.dtype) for x in wanted.values()], engine)


def test_integer_comparisons_shifts_and_casts(load, engine):
    a, b = pairs(np.int32([0, 1, -1, 300, -(2**31)]))
    ua, ub = a.view("u4"), b.view("u4")
    tests = {"eq": a == b, "ne": a != b, "slt": a < b, "sle": a <= b, "sgt": a > b, "sge": a >= b}
    tests |= {"ult": ua < ub, "ule": ua <= ub, "ugt": ua > ub, "uge": ua >= ub}
    text = elementwise([f"arith.cmpi {name}, %a, %b : i32" for name in tests], "i32", "i1")
    assert_computes(load, text, a, b, [*tests.values()], engine)
    shifts = [f"arith.{name} %a, %b : i32" for name in ("shli", "shrsi", "shrui")]
    assert_computes(
        load,
        elementwise(shifts, "i32", "i32"),
        a,
        b & 31,
        [a << (b & 31), a >> (b & 31), (ua >> (ub & 31)).view("i4")],
        engine,
    )
    casts = ["arith.extsi %a : i32 to i64", "arith.extui %a : i32 to i64"]
    assert_computes(load, elementwise(casts, "i32", "i64"), a, b, [a.astype("i8"), ua.astype("i8")], engine)
    assert_computes(load, elementwise(["arith.trunci %a : i32 to i8"], "i32", "i8"), a, b, [a.astype("i1")], engine)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_floats_round_at_each_step(name, dtype, load, engine):
    a, b = pairs(np.array([0, 0.1, -3.7, 1000.5, 60000, np.inf, np.nan], dtype))
    with np.errstate(all="ignore"):
        wanted = {"addf": a + b, "subf": a - b, "mulf": a * b, "divf": a / b, "maximumf": np.maximum(a, b)}
        wanted |= {"minimumf": np.minimum(a, b), "maxnumf": np.fmax(a, b), "minnumf": np.fmin(a, b)}
        steps = [f"arith.{op} %a, %b : {name}" for op in wanted] + [f"arith.subf %r0, %a : {name}"]
        assert_computes(load, elementwise(steps, name, name), a, b, [*wanted.values(), a + b - a], engine)


def test_float_comparisons(load):
    a, b = pairs(np.float32([0, 1, np.nan]))
    unordered = np.isnan(a) | np.isnan(b)
    ordered = {"eq": a == b, "gt": a > b, "ge": a >= b, "lt": a < b, "le": a <= b, "ne": (a != b) & ~unordered}
    tests = {f"o{name}": x for name, x in ordered.items()} | {f"u{name}": x | unordered for name, x in ordered.items()}
    tests |= {"ord": ~unordered, "uno": unordered}
    text = elementwise([f"arith.cmpf {name}, %a, %b : f32" for name in tests], "f32", "i1")
    assert_computes(load, text, a, b, [*tests.values()], "reference")


def test_constants(load):
    constants = {"0xFF800000 : f32": -np.inf, "1.000000e-01 : f32": np.float32(0.1), "-2 : f32": -2, "3. : f32": 3}
    text = elementwise([f"arith.constant {text}" for text in constants], "f32", "f32")
    one = np.ones(1, np.float32)
    assert_computes(load, text, one, one, np.float32([*constants.values()])[:, None], "reference")


def result(load, body, *numbers, parameters="", engine="reference"):
    """What the body leaves in `%out`, given `%x`, which counts from 0 to 63. Also after writing and reading it."""
    kernel = load(function(body, "%out: !m, %x: !m" + parameters))
    x, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.zeros((8, 8), np.float32)
    assert_round_trip(load, kernel, out, x, *numbers, engine=engine)
    assert kernel.check(out, x, *numbers).ok
    return out


X = np.arange(64, dtype=np.float32).reshape(8, 8)
TWO_TILES = """%a = pto.alloc_tile : !t  %b = pto.alloc_tile : !t
pto.tload ins(%x : !m) outs(%a : !t)  pto.tneg ins(%a : !t) outs(%b : !t)
"""


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_carries_tiles_and_views(trips, load, engine):
    body = """%r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b, %v = %out) -> (!t, !t, !m) {
      pto.tadd ins(%p, %p : !t, !t) outs(%q : !t)
      scf.yield %q, %p, %v : !t, !t, !m
    }
    pto.tstore ins(%r#0 : !t) outs(%r#2 : !m)"""
    assert_same(result(load, TWO_TILES + body, trips, parameters=", %n: index", engine=engine), X * 2**trips)


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_yields_a_tile_of_its_own(flag, load):
    body = """%chosen = scf.if %flag -> !t {
      %own = pto.alloc_tile : !t
      pto.tmul ins(%a, %a : !t, !t) outs(%own : !t)
      scf.yield %own : !t
    } else { scf.yield %b : !t }
    pto.tstore ins(%chosen : !t) outs(%out : !m)"""
    assert_same(result(load, TWO_TILES + body, flag, parameters=", %flag: i1"), X * X if flag else -X)


def test_while_and_calls(load, engine):
    text = function(
        """%last:2 = scf.while (%n = %start, %steps = %c0) : (index, index) -> (index, index) {
          %more = arith.cmpi ne, %n, %c1 : index
          %next = func.call @collatz(%n) : (index) -> index
          scf.condition(%more) %next, %steps : index, index
        } do {
        ^bb0(%m: index, %done: index):
          %0 = arith.addi %done, %c1 : index
          scf.yield %m, %0 : index, index
        }
        %count = arith.index_cast %last#1 : index to i32
        pto.store_scalar %count, %out[%c1] : !pto.ptr<i32>, i32""",
        "%out: !pto.ptr<i32>, %start: index",
    ).replace(
        "func.func",
        """func.func private @collatz(%n: index) -> index {
          %c1 = arith.constant 1 : index  %c2 = arith.constant 2 : index  %c3 = arith.constant 3 : index
          %0 = arith.remsi %n, %c2 : index  %odd = arith.cmpi eq, %0, %c1 : index
          %1 = arith.muli %n, %c3 : index  %up = arith.addi %1, %c1 : index  %down = arith.divsi %n, %c2 : index
          %2 = arith.select %odd, %up, %down : index
          return %2 : index
        }
        func.func""",
    )
    for kernel in (load(text), load(load(text).emit("pto"))):
        kernel.run(out := np.zeros(2, np.int32), 27, engine=engine)
        assert out.tolist() == [0, 111]


def test_memref_windows_and_local_memrefs(load):
    body = """%rows = memref.subview %x[1, 0] [4, 8] [2, 1] : !m to memref<4x8xf32, strided<[16, 1], offset: 8>>
    %top = memref.reinterpret_cast %out to offset: [%c8], sizes: [4, 8], strides: [8, 1] : !m to memref<4x8xf32>
    %t = memref.alloc() : memref<4x8xf32, #pto.address_space<vec>>
    pto.tload ins(%rows : memref<4x8xf32, strided<[16, 1], offset: 8>>)
              outs(%t : memref<4x8xf32, #pto.address_space<vec>>)
    pto.tstore ins(%t : memref<4x8xf32, #pto.address_space<vec>>) outs(%top : memref<4x8xf32>)
    memref.dealloc %t : memref<4x8xf32, #pto.address_space<vec>>"""
    assert_same(result(load, body), np.pad(X[1::2], ((1, 3), (0, 0))))


def test_views_of_tiles_and_single_elements(load):
    body = """%low = pto.subset %a[%c4, %c0] sizes [4, 8] : !t
    pto.tneg ins(%low : !pto.tile_buf<vec, 4x8xf32>) outs(%low : !pto.tile_buf<vec, 4x8xf32>)
    %line = pto.treshape %a : !t -> !pto.tile_buf<vec, 1x64xf32>
    %c63 = arith.constant 63 : index
    %v = pto.tgetval ins(%line, %c63 : !pto.tile_buf<vec, 1x64xf32>, index) outs : f32
    pto.tsetval ins(%c8, %v : index, f32) outs(%a : !t)
    %bits = pto.bitcast %a : !t -> !pto.tile_buf<vec, 8x8xi32>
    %one = arith.constant 1 : i32
    pto.tsetval ins(%c0, %one : index, i32) outs(%bits : !pto.tile_buf<vec, 8x8xi32>)
    pto.tstore ins(%a : !t) outs(%out : !m)"""
    wanted = np.concatenate([X[:4], -X[4:]])
    wanted[1, 0], wanted[0, 0] = -63, np.int32(1).view(np.float32)
    assert_same(result(load, TWO_TILES + body), wanted)


def test_a_transposed_view_needs_no_layout(load):
    body = """%v = pto.make_tensor_view %x, shape = [%c8, %c8], strides = [%c1, %c8] : !pto.tensor_view<8x8xf32>
    %d = pto.alloc_tile : !pto.tile_buf<vec, 8x8xf32, blayout=col_major>
    pto.tload ins(%v : !pto.tensor_view<8x8xf32>) outs(%d : !pto.tile_buf<vec, 8x8xf32, blayout=col_major>)
    %v10 = pto.tgetval ins(%d, %c1 : !pto.tile_buf<vec, 8x8xf32, blayout=col_major>, index) outs : f32
    memref.store %v10, %out[%c0, %c0] : !m"""
    assert result(load, body)[0, 0] == X.T[1, 0]


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_cube_and_a_vector_function_run_side_by_side(target, load, engine):
    a, b = (np.random.default_rng(seed).integers(-4, 5, (32, 32)).astype(np.float16) for seed in (0, 1))
    kernel, out = load(MATMUL_RELU, target=target), np.zeros((32, 32), np.float32)
    kernel.run(out, a, b, np.zeros(8192, np.float32), engine=engine)
    np.testing.assert_array_equal(out, np.maximum(a.astype("f4") @ b.astype("f4"), 0))
    assert kernel.check(out, a, b, np.zeros(8192, np.float32)).findings == []


COPY = """%t = pto.alloc_tile : !t
pto.tload ins(%x : !m) outs(%t : !t)
{}
pto.tstore ins(%t : !t) outs(%out : !m)"""
ORDERINGS = [
    "pto.set_flag[<PIPE_MTE2>, <PIPE_MTE3>, <EVENT_ID3>] "
    "pto.wait_flag [#pto.pipe<PIPE_MTE2>, <PIPE_MTE3>, #pto.event<EVENT_ID3>]",
    "pto.record_event[<TLOAD>, <TSTORE_VEC>, <EVENT_ID0>] "
    "pto.wait_event[#pto.sync_op_type<TLOAD>, <TSTORE_VEC>, <EVENT_ID0>]",
    "pto.barrier <PIPE_ALL>",
    "pto.get_buf[<TLOAD>, 1] pto.rls_buf[<TLOAD>, 1] pto.get_buf[<TSTORE_VEC>, 1] pto.rls_buf[<TSTORE_VEC>, 1]",
    """%ids = pto.declare_eventid_array -> !pto.eventid_array<2>
    pto.eventid_array_set %ids[%c1], %c4 : !pto.eventid_array<2>
    %id = pto.eventid_array_get %ids[%c1] : !pto.eventid_array<2>
    pto.eventid_array_set %ids[%c1], %c2 : !pto.eventid_array<2>
    pto.set_flag_dyn[<PIPE_MTE2>, <PIPE_MTE3>, %id] pto.wait_flag[<PIPE_MTE2>, <PIPE_MTE3>, <EVENT_ID4>]""",
]


def faults(kernel):
    return [finding.kind for finding in kernel.check(np.zeros_like(X), X).findings]


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_each_way_to_order_pipes(ordering, load):
    assert faults(load(function(COPY.format(ordering), target="a5"))) == []


def test_a_file_with_any_sync_operation_is_manual(load):
    assert faults(load(function(COPY.format("")))) == []
    assert faults(load(function(COPY.format("")), sync="manual")) == ["race"]
    text = function(COPY.format("pto.barrier <PIPE_V>"))
    assert faults(load(text, sync="auto")) == []
    (finding,) = load(text).check(np.zeros_like(X), X).findings
    assert [place.text[:9] for place in finding.locations] == ["pto.tload", "pto.tstor"]


def test_a_tile_that_only_stands_in_for_another(load):
    start = """%at = arith.constant 0 : i64  %next = arith.constant 256 : i64
    %a = pto.alloc_tile addr = %at : !t  %b = pto.alloc_tile addr = %next : !t  %again = pto.alloc_tile addr = %at : !t
    pto.tload ins(%x : !m) outs(%a : !t)  pto.tneg ins(%a : !t) outs(%b : !t)
    """
    end = " ins(%b : !t) outs(%again : !t)  pto.tstore ins(%a : !t) outs(%out : !m)"
    assert_same(result(load, start + "pto.tmov" + end), -X)
    assert faults(load(function(start + "pto.tmov" + end))) == []
    assert faults(load(function(start + "pto.tabs" + end))) == []
    both_are_read = "pto.tabs" + end + "  pto.tstore ins(%again : !t) outs(%out : !m)"
    assert faults(load(function(start + both_are_read))) == ["clobber"]


def test_a_trap_stops_only_when_it_is_reached(load, engine):
    kernel = load(function("scf.if %bad {\npto.trap\n}", "%bad: i1"))
    kernel.run(False, engine=engine)
    with pytest.raises(pt.PtileError, match=r"pto\.trap"):
        kernel.run(True, engine=engine)


def test_arguments(load):
    kernel = load(ADD_ROWS.replace("f32", "bf16"), target="a5")
    x, z = random((2, 8, 64), ml_dtypes.bfloat16), np.zeros((16, 64), np.uint16)
    kernel.run(x, x.view(np.uint16), z, rows=np.int64(16), engine="reference")  # any shape; bits; by name
    assert_same(z.view(x.dtype), (x + x).reshape(16, 64))


def test_the_target_can_be_changed(load):
    kernel = load(ADD_ROWS)
    assert 'pto.target_arch = "a5"' in kernel.emit("pto", target="a5")
    assert 'pto.target_arch = "a3"' in kernel.emit("pto")
    assert "void add_rows(" in kernel.emit("cpp")
