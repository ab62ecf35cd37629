"""The signature of what `emit` writes, and its description."""

import json
import re

import numpy as np
import pytest

import ptile as pt

X = np.arange(16 * 64, dtype=np.float32).reshape(16, 64)


@pt.kernel(sync="auto")
def copy(out: pt.Contiguous, x, count, reads: pt.Const):
    tile = pt.Tile(pt.f32, (8, 64))
    for r in range(0, x.shape[0] if reads else 0, 8):
        pt.tload(tile, x[r : r + 8, :64])
        pt.tstore(out[r : r + 8, :64], tile)


@pytest.mark.parametrize("reads", [False, True])
def test_the_signature_does_not_depend_on_the_body(reads):
    described, text = json.loads(copy.emit("json", X, X, 1, reads)), copy.emit("cpp", X, X, 1, reads)
    names = ["out", "x", "count", "out_shape0", "out_shape1", "x_shape0", "x_shape1", "x_stride0"]
    assert [parameter["name"] for parameter in described["parameters"]] == names
    declared = re.search(rf"{described['launcher']}\((.*?)\)", text, re.DOTALL)[1]
    assert [each.strip() for each in declared.split(",")[2:]] == [
        f"{parameter['type']} {parameter['name']}" for parameter in described["parameters"]
    ]
    assert described["parameters"][-1] | {"kind": "stride", "array": "x", "axis": 0} == described["parameters"][-1]
    assert described["parameters"][1]["unit_stride_axis"] == 1


def test_a_column_major_array_keeps_the_stride_of_its_columns():
    @pt.kernel
    def load(x):
        pt.tload(pt.Tile(pt.f32, (16, 64), blayout="ColMajor"), pt.GlobalTensor(x, (16, 64), x.stride, layout="DN"))

    assert json.loads(load.emit("json", np.asfortranarray(X)))["parameters"][-1]["name"] == "x_stride1"


def test_strides_that_the_signature_takes_for_granted_are_checked(tmp_path):
    (tmp_path / "k.pto").write_text(copy.emit("pto", X, X, 1, True))
    loaded, wide = pt.load(tmp_path / "k.pto"), np.ones((16, 128), np.float32)
    loaded.run(out := np.zeros_like(X), wide[:, :64], 1)
    assert (out == 1).all()
    for refused, message in [
        (lambda: copy.run(wide[:, :64], X, 1, True), "`out` is declared contiguous"),
        (lambda: loaded.run(wide[:, :64], X, 1), "`out` is declared contiguous"),
        (lambda: copy.emit("cpp", X, wide[:, ::2], 1, True), "takes to be 1"),
        (lambda: loaded.run(out, np.asfortranarray(X), 1), "takes to be 1"),
    ]:
        with pytest.raises(pt.PtileError, match=message):
            refused()
