"""A host function that launches kernels, as the entry of `pt.load`."""

import pickle

import numpy as np
import pytest

import ptile as pt
from tests.support.common import ROOT, assert_same, random

ADD = ROOT / "examples/host/add_kernel.cpp"
X, Y = random(1024, seed=1), random(1024, seed=2)
TWO = """
#include <acl/acl.h>
#include "add_kernel.cpp"
struct Sizes { short unused; int count; };
void add_twice(void* stream, uint8_t* out, float* x, Sizes sizes, bool crashes) {
    float* scratch;
    aclrtMalloc((void**)&scratch, 4 * sizes.count, ACL_MEM_MALLOC_HUGE_FIRST);
    launch_add(2, stream, scratch, x, x, crashes ? *x : sizes.count);
    launch_add(3, stream, (float*)out, scratch, x, sizes.count);
}
int main() { return 3; }
"""


@pytest.fixture(scope="module")
def add():
    return pt.load(ADD, "launch_add")


def test_runs_with_the_blocks_of_its_launch(add, engine):
    add.run(3, None, out := np.zeros_like(X), X, Y, 1024, engine=engine)
    assert_same(out, X + Y)
    pickle.loads(pickle.dumps(add)).run(1, 0, out, X, X, 1024)
    assert_same(out, X + X)


def test_check(add):
    out = np.zeros_like(X)
    assert add.check(2, None, pt.output(out), X, Y, 1024, values=False).ok
    assert not out.any()
    assert add.check(2, None, out, X, Y, 1024).ok
    assert_same(out, X + Y)
    assert "512 of the 1024 elements" in str(add.check(2, None, pt.output(out), X, Y, 512))
    assert [finding.kind for finding in add.check(2, None, out, X, Y[:1000], 1024).errors] == ["out-of-bounds"]
    assert [finding.kind for finding in add.check(2, None, out, X, pt.workspace(Y), 1024).errors] == ["uninitialized"]
    assert {finding.kind for finding in add.check(2, None, out[256:], out, Y, 768).errors} == {"block-race"}


def test_one_launch_can_be_profiled_and_emitted(add):
    one, four = (add.profile(blocks, None, X.copy(), X, Y, 1024) for blocks in (1, 4))
    assert four.cycles < one.cycles
    assert "pto.tadd" in add.emit("pto", 1, None, X.copy(), X, Y, 1024)


@pytest.mark.parametrize(
    ("out", "options", "text"),
    [
        (X.copy(), {"blocks": 2}, "comes from its launch"),
        (np.zeros(2048, np.float32)[::2], {}, "has gaps"),
        (np.frombuffer(bytes(4096), np.float32), {}, "read-only"),
        (X[:512].copy(), {}, "out-of-bounds"),
    ],
)
def test_refusals(add, out, options, text):
    with pytest.raises(pt.PtileError, match=text):
        add.run(1, None, out, X, Y, 1024, **options)


def test_several_launches(tmp_path):
    (path := tmp_path / "two.cpp").write_text(TWO)
    kernel, out = pt.load(path, "add_twice", include=[ADD.parent]), np.zeros_like(X)
    assert kernel.check(None, pt.output(out), X, (0, 1024), False).ok
    assert_same(out, X + X + X)
    with pytest.raises(pt.PtileError, match="makes 2 launches"):
        kernel.profile(None, out, X, (0, 1024), False)
    with pytest.raises(pt.PtileError, match="cannot reach a device's memory"):
        kernel.run(None, out, X, (0, 1024), True)
