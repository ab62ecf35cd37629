"""Jumps between blocks, and the pointers and addresses that a run chooses or computes."""

import numpy as np
import pytest

from tests.support.common import assert_same, refused
from tests.support.pto import assert_round_trip, function

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def outcome(load, text, *arguments):
    """The arrays after a run. The kernel must check clean, and survive being written and read."""
    kernel = load(text)
    assert "PTOAS cannot" not in assert_round_trip(load, kernel, *arguments)
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    assert kernel.check(*copies).findings == []
    return [each for each in copies if isinstance(each, np.ndarray)]


def test_forward_branches(load):
    text = """func.func @kernel(%out: !pto.ptr<i32>, %x: !pto.ptr<i32>, %skip: i1, %twice: i1) {
      %c0 = arith.constant 0 : index
      cf.cond_br %skip, ^end, ^load
    ^load:
      %n = pto.load_scalar %x[%c0] : <i32> -> i32
      cf.cond_br %twice, ^double, ^store(%n : i32)
    ^double:
      %sum = arith.addi %n, %n : i32
      cf.br ^store(%sum : i32)
    ^store(%value: i32):
      %total = arith.addi %value, %n : i32
      pto.store_scalar %total, %out[%c0] : <i32>, i32
      return
    ^end:
      return
    }"""
    for flags, expected in (((True, True), 0), ((False, True), 21), ((False, False), 14)):
        for kernel in (load(text), load(load(text).emit("pto"))):
            kernel.run(out := np.zeros(1, np.int32), np.int32([7]), *flags, engine="reference")
            assert out[0] == expected


# The blocks stand in an order in which they cannot run. It adds up j for all j < i < n, and stops early past `most`.
TRIANGLE = """func.func @kernel(%out: !pto.ptr<i64>, %n: index, %most: index) {
  %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index
  cf.br ^outer(%c0, %c0 : index, index)
^done(%result: index):
  %wide = arith.index_cast %result : index to i64
  pto.store_scalar %wide, %out[%c0] : <i64>, i64
  pto.cmo.cacheinvalid all #pto.address_space<gm>
  return
^step:
  %next = arith.addi %i, %c1 : index
  cf.br ^outer(%next, %sum : index, index)
^outer(%i: index, %total: index):
  %more = arith.cmpi slt, %i, %n : index
  cf.cond_br %more, ^inner(%c0, %total : index, index), ^done(%total : index)
^add:
  %0 = arith.addi %sum, %j : index  %1 = arith.addi %j, %c1 : index  %past = arith.cmpi sgt, %0, %most : index
  cf.cond_br %past, ^done(%0 : index), ^inner(%1, %0 : index, index)
^inner(%j: index, %sum: index):
  %below = arith.cmpi slt, %j, %i : index
  cf.cond_br %below, ^add, ^step
}"""


@pytest.mark.parametrize("n, most, expected", [(0, 99, 0), (6, 99, 20), (6, 4, 5)])
def test_backward_branches(n, most, expected, load):
    assert outcome(load, TRIANGLE, np.int64([-1]), n, most)[0] == expected


def test_jumps_that_make_no_loop_are_refused(load):
    with refused("syntax", "middle of a loop"):
        load(
            TRIANGLE.replace(
                "  cf.br ^outer(%c0, %c0 : index, index)", "%t = arith.constant true  cf.cond_br %t, ^step, ^add"
            )
        )
    with refused("syntax", "no block `^gone`", at="^gone"):
        load(TRIANGLE.replace("^add, ^step", "^add, ^gone"))


COPY = "%t = pto.alloc_tile : !t  pto.tload ins({} : !m) outs(%t : !t)  pto.tadd ins(%t, %t : !t, !t) outs(%t : !t)\n"
COPY += "pto.tstore ins(%t : !t) outs({} : !m)"
CHOICES = {
    "select": "%from = arith.select %first, %a, %b : !m",
    "if": "%from = scf.if %first -> !m { scf.yield %a : !m } else { scf.yield %b : !m }",
    "blocks": "cf.cond_br %first, ^go(%a : !m), ^go(%b : !m)\n^go(%from: !m):",
}


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("way", CHOICES)
def test_a_run_chooses_between_arrays(way, first, load):
    text = function(CHOICES[way] + "\n" + COPY.format("%from", "%out"), "%out: !m, %a: !m, %b: !m, %first: i1")
    assert_same(outcome(load, text, np.zeros_like(X), X, X + 1, first)[0], 2 * (X if first else X + 1))


def test_a_loop_swaps_two_arrays_and_writes_no_other(load):
    body = f"""{COPY.format("%x", "%a").replace("%t", "%u")}
    %last:2 = scf.for %k = %c0 to %n step %c1 iter_args(%from = %a, %to = %b) -> (!m, !m) {{
      {COPY.format("%from", "%to")}
      scf.yield %to, %from : !m, !m
    }}"""
    text = function(body, "%a: !m, %b: !m, %x: !m, %n: index")
    a, b, _ = outcome(load, text, np.zeros_like(X), np.zeros_like(X), X, 3)
    assert_same(np.stack([a, b]), np.stack([8 * X, 16 * X]))
    load(text).run(a, b, np.broadcast_to(X, X.shape), 3, engine="reference")  # a read-only array is no output


def test_an_element_of_a_chosen_pointer_is_bounded_by_its_own_array(load):
    body = """%p = arith.select %first, %a, %b : !pto.ptr<i32>  %q = pto.addptr %p, %c2 : <i32> -> <i32>
    %n = pto.load_scalar %q[%c1] : <i32> -> i32  pto.store_scalar %n, %out[%c0] : <i32>, i32
    pto.cmo.cacheinvalid all #pto.address_space<gm>"""
    text = function(body, "%out: !pto.ptr<i32>, %a: !pto.ptr<i32>, %b: !pto.ptr<i32>, %first: i1")
    arrays = np.int32([0]), np.int32([5, 6, 7, 8]), np.int32([1, 2])
    assert outcome(load, text, *arrays, True)[0] == 8
    with refused("out-of-bounds", "`b`"):
        load(text).run(*arrays, False, engine="reference")


FLUSH = "\npto.cmo.cacheinvalid all #pto.address_space<gm>"


@pytest.mark.parametrize("total", ["%base, %skip", "%eight, %base"])
def test_an_integer_parameter_that_is_an_address_takes_an_array(total, load):
    body = f"""%eight = arith.constant 8 : i64  %at = arith.addi {total} : i64
    %p = pto.inttoptr %at : i64 -> !pto.ptr<f32>
    %v = pto.load_scalar %p[%c1] : <f32> -> f32  pto.store_scalar %v, %out[%c0] : <f32>, f32"""
    text = function(body + FLUSH, "%out: !pto.ptr<f32>, %base: i64, %skip: i64")
    assert outcome(load, text, np.float32([0]), X, 8)[0] == 3


def test_addresses_are_numbers(load):
    """It stores the distance between two pointers, and the element at the second when that is rounded down."""
    body = """%p = pto.addptr %x, %n : <i64> -> <i64>  %mask = arith.constant -32 : i64
    %first = pto.ptrtoint %x : <i64> -> i64  %second = pto.ptrtoint %p : <i64> -> i64
    %gap = arith.subi %second, %first : i64  pto.store_scalar %gap, %out[%c0] : <i64>, i64
    %round = arith.andi %second, %mask : i64  %q = pto.inttoptr %round : i64 -> !pto.ptr<i64>
    %v = pto.load_scalar %q[%c0] : <i64> -> i64  pto.store_scalar %v, %out[%c1] : <i64>, i64"""
    text = function(body + FLUSH, "%out: !pto.ptr<i64>, %x: !pto.ptr<i64>, %n: index")
    assert outcome(load, text, np.int64([0, 0]), np.arange(100, 116), 7)[0].tolist() == [56, 104]
    assert "reinterpret_cast<int64_t>(" in load(text).emit("cpp")


def test_an_address_from_memory_is_refused(load):
    body = "%at = pto.load_scalar %table[%c0] : <i64> -> i64\n%p = pto.inttoptr %at : i64 -> !pto.ptr<f32>"
    with refused("operand", "its array is unknown", at="inttoptr"):
        load(function(body, "%table: !pto.ptr<i64>"))


@pytest.mark.parametrize(
    "type, bits", [("!pto.hif8x2", np.uint16), ("!pto.bf16x2", np.uint32), ("!pto.hif8", np.uint8)]
)
def test_packed_and_narrow_scalars_are_moved_as_bits(type, bits, load):
    body = f"""%v = pto.load_scalar %p[%c0] : !pto.ptr<{type}> -> {type}
    pto.store_scalar %v, %p[%c1] : !pto.ptr<{type}>, {type}
    pto.store_scalar %given, %p[%c2] : !pto.ptr<{type}>, {type}"""
    text = function(body + FLUSH, f"%p: !pto.ptr<{type}>, %given: {type}", "a5")
    assert outcome(load, text, bits([201, 0, 0]), 250)[0].tolist() == [201, 201, 250]


def test_a_local_array_is_written_as_one(load):
    array = "!pto.local_array<20x50xi32>"
    body = f"""%squares = pto.declare_local_array -> {array}
    scf.for %k = %c0 to %c8 step %c1 {{
      %0 = arith.muli %k, %k : index  %1 = arith.index_cast %0 : index to i32
      pto.local_array_set %squares[%c3, %k], %1 : {array}, i32
    }}
    %v = pto.local_array_get %squares[%c3, %n] : {array} -> i32  pto.store_scalar %v, %out[%c0] : <i32>, i32"""
    text = function(body + FLUSH, "%out: !pto.ptr<i32>, %n: index")
    assert outcome(load, text, np.int32([0]), 7)[0] == 49
    assert f"pto.declare_local_array -> {array}" in (written := load(text).emit("pto")) and len(written) < 2000


@pytest.mark.parametrize("name", ["copy_bursts", "load_buffer", "open_fifo", "print_text", "set_local"])
def test_an_instruction_that_is_never_written_is_not_read(name, load):
    with refused("syntax", f"`ptile.{name}` is unknown"):
        load(function(f"ptile.{name}()"))
