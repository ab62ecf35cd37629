"""Local arrays and pointer casts, as a `.pto` file spells them."""

import numpy as np
import pytest

from ptile.errors import PtileError

HISTOGRAM = """
func.func @histogram(%out: !pto.ptr<i32>, %keys: !pto.ptr<i32>, %n: index, %cleared: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c40 = arith.constant 40 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %counts = pto.declare_local_array -> !pto.local_array<2x40xi32>
  scf.for %i = %c0 to %cleared step %c1 {
    pto.local_array_set %counts[%c1, %i], %zero : !pto.local_array<2x40xi32>, i32
  }
  scf.for %i = %c0 to %n step %c1 {
    %key = pto.load_scalar %keys[%i] : !pto.ptr<i32> -> i32
    %k = arith.index_cast %key : i32 to index
    %old = pto.local_array_get %counts[%c1, %k] : !pto.local_array<2x40xi32> -> i32
    %new = arith.addi %old, %one : i32
    pto.local_array_set %counts[%c1, %k], %new : !pto.local_array<2x40xi32>, i32
    pto.store_scalar %old, %out[%i] : !pto.ptr<i32>, i32
  }
  return
}
"""
KEYS = np.array([3, 39, 3, 0, 39, 3, 32], np.int32)


@pytest.mark.parametrize("again", [False, True])
def test_elements_are_read_and_written_at_run_time_indices(load, engine, again):
    kernel, out = load(HISTOGRAM), np.full(7, -1, np.int32)
    kernel = load(kernel.emit("pto")) if again else kernel
    kernel.run(out, KEYS, 7, 40, engine=engine)
    assert out.tolist() == [0, 0, 1, 0, 1, 2, 0]
    assert not kernel.check(out, KEYS, 7, 40).findings


@pytest.mark.parametrize(
    ("keys", "cleared", "kind", "words"),
    [
        (KEYS, 39, "uninitialized", "[1][39] is read before it is set"),
        (KEYS + 1, 40, "out-of-bounds", "the index 40 is outside a dimension of 40"),
        (KEYS - 1, 40, "out-of-bounds", "the index -1 is outside"),
    ],
)
def test_a_bad_read_is_an_error_and_a_finding(load, engine, keys, cleared, kind, words):
    kernel, arguments = load(HISTOGRAM), (np.zeros(7, np.int32), keys, 7, cleared)
    with pytest.raises(PtileError) as caught:
        kernel.run(*arguments, engine=engine)
    assert (caught.value.kind, caught.value.location.line) == (kind, 15) and words in caught.value.message
    assert [finding.kind for finding in kernel.check(*arguments).findings] == [kind]


@pytest.mark.parametrize(("shape", "kind"), [("2x4000", "limit"), ("2x?", "operand"), ("80", "operand")])
def test_a_shape_that_cannot_be_used(load, shape, kind):
    with pytest.raises(PtileError) as caught:
        load(HISTOGRAM.replace("2x40", shape))
    assert caught.value.kind == kind


CASTS = """
func.func @casts(%out: !pto.ptr<f32>, %x: !pto.ptr<f16>, %skip: i64) {
  %c1 = arith.constant 1 : index
  %words = pto.castptr %out : !pto.ptr<f32> -> !pto.ptr<i32>
  %next = pto.addptr %x, %c1 : !pto.ptr<f16> -> !pto.ptr<f16>
  %address = pto.ptrtoint %next : !pto.ptr<f16> -> i64
  %moved = arith.addi %skip, %address : i64
  %p = pto.inttoptr %moved : i64 -> !pto.ptr<i32>
  %word = pto.load_scalar %p[%c1] : !pto.ptr<i32> -> i32
  pto.store_scalar %word, %words[%c1] : !pto.ptr<i32>, i32
  return
}
"""


def test_pointer_casts_reinterpret_bytes(load, engine):
    x, first = np.arange(8, dtype=np.float16), load(CASTS)
    for kernel in (first, load(first.emit("pto"))):
        kernel.run(out := np.zeros(2, np.float32), x, 6, engine=engine)
        assert out.tobytes() == bytes(4) + x[6:].tobytes()
    for skip, kind in ((4, "alignment"), (10, "out-of-bounds")):
        with pytest.raises(PtileError) as caught:
            first.run(out, x, skip, engine=engine)
        assert caught.value.kind == kind


def test_a_multiple_of_an_address_leaves_its_array(load, engine):
    kernel = load(CASTS.replace("arith.addi", "arith.muli"))
    with pytest.raises(PtileError) as caught:
        kernel.run(np.zeros(2, np.float32), np.zeros(8, np.float16), 2, engine=engine)
    assert caught.value.kind == "out-of-bounds"
