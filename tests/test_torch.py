"""Kernels as torch operators."""

import pytest

import ptile as pt
from tests.support.common import ROOT

torch = pytest.importorskip("torch")


@pt.kernel(sync="auto")
def scale(out, x, factor: float, width: pt.Const = 64):
    tile = pt.Tile(x.dtype, (8, width))
    for r in range(pt.block_idx() * 8, x.shape[0], pt.block_num() * 8):
        pt.tload(tile, x[r : r + 8, :width])
        pt.tmuls(tile, tile, factor)
        pt.tstore(out[r : r + 8, :width], tile)


@pt.kernel
def racy(out, x):
    tile = pt.Tile(x.dtype, (8, 64))
    pt.tload(tile, x)
    pt.tstore(out, tile)


LIKE_X = {"out": lambda x: torch.empty_like(x)}


@pytest.mark.parametrize("language", ["python", "pto", "cpp"])
def test_an_operator_from_each_language(language, tmp_path):
    x, kernel, fill = torch.randn(64, 16).T, scale, {}
    if language == "pto":
        (tmp_path / "k.pto").write_text(scale.emit("pto", *[torch.empty(16, 64, device="meta")] * 2, 1.0))
        kernel = pt.load(tmp_path / "k.pto")
    elif language == "cpp":
        pytest.importorskip("ziglang")
        kernel, fill = pt.load(ROOT / "examples/cpp/scale.cpp", "scale<float>"), {"length": lambda x: x.numel()}
    op = pt.torch.custom_op(kernel, f"ptile_test::{language}", outputs=LIKE_X, fill=fill, blocks=lambda x: len(x) // 8)
    assert torch.equal(op(x, 2.5), x * 2.5)
    torch.library.opcheck(op, (x, 2.5))


def test_an_operator_that_mutates_under_compile():
    op = pt.torch.custom_op(scale, "ptile_test::into", mutates=["out"])

    def model(x):
        out = torch.zeros(64, 16).T
        op(out, x, 2.0)
        return out + 1

    x = torch.randn(16, 64)
    assert torch.equal(torch.compile(model, backend="aot_eager", fullgraph=True)(x), x * 2 + 1)
    torch.library.opcheck(op, (torch.zeros(16, 64), x, 2.0))


def test_an_operator_that_the_device_has_defined():
    torch.library.define("ptile_test::theirs", "(Tensor x, float factor=3.0) -> Tensor")
    pt.torch.custom_op(scale, "ptile_test::theirs", outputs=LIKE_X)
    assert (torch.ops.ptile_test.theirs(torch.ones(8, 64)) == 3).all()


def test_an_input_is_never_written():
    op, out = pt.torch.custom_op(scale, "ptile_test::wrong", mutates=["x"]), torch.zeros(8, 64)
    with pytest.raises(pt.PtileError, match="writes `out`"):
        op(out, torch.ones(8, 64), 2.0)
    assert not out.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "returns 0 tensors and mutates 0"),
        ({"outputs": {"y": lambda x: x}}, "no parameter `y`"),
        ({"outputs": {"out": lambda z: z}}, "takes `z`"),
        ({"mutates": ["factor"]}, "no tensor `factor`"),
        ({"outputs": LIKE_X, "schema": "(Tensor x) -> Tensor"}, "no value for `factor`"),
        ({"outputs": LIKE_X, "schema": "(("}, "cannot read"),
    ],
)
def test_bad_registrations(options, message):
    with pytest.raises(pt.PtileError, match=message):
        pt.torch.custom_op(scale, "ptile_test::bad", **options)


def test_the_environment_has_every_launch_checked(monkeypatch):
    bad, x = pt.torch.custom_op(racy, "ptile_test::racy", outputs=LIKE_X), torch.ones(8, 64)
    assert torch.equal(bad(x), x)
    monkeypatch.setenv("PTILE_CHECK", "1")
    assert torch.equal(pt.torch.custom_op(scale, "ptile_test::sound", outputs=LIKE_X)(x, 2.0), x * 2)
    with pytest.raises(pt.PtileError, match=r"error\[race\]"):
        bad(x)
