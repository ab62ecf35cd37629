"""What a launch does to its arguments and its keywords."""

import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.lib.stride_tricks import as_strided

import ptile as pt
from ptile import comm, kernels
from ptile.ir.arrays import overlaps_itself
from tests.support.common import refused
from tests.support.pto import ADD_ROWS


def fill_rows(out):
    tile = pt.Tile(pt.f32, (4, 8))
    pt.texpands(tile, 7.0)
    pt.tstore(out, tile)


def on_a_core(out):
    with pt.Core():
        fill_rows(out)


fill = pt.kernel(fill_rows, sync="auto")
WRITERS = {
    "native": fill.run,
    "reference": lambda out: fill.run(out, engine="reference"),
    "debug": lambda out: fill.run(out, engine="reference", debug=True),
    "check": lambda out: fill.check(pt.output(out)),
    "core": on_a_core,
    "kernels": lambda out: kernels.adds(np.zeros((4, 8), np.float32), 7, out=out),
}


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_a_tensor_is_left_as_copy_leaves_it(write, torch):
    weight, out = torch.ones(4, 8, requires_grad=True), torch.ones(4, 8)
    loss = (weight * out).sum()
    write(out)
    assert (out == 7).all()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert out.resize_(400, 8).shape == (400, 8)


def test_tensors_that_copy_refuses(write, torch):
    with torch.inference_mode():
        write(frozen := torch.ones(4, 8))
    with torch.no_grad():
        write(weight := torch.ones(4, 8, requires_grad=True))
    assert (frozen == 7).all() and (weight == 7).all()
    for out, mention in ((frozen, "inference"), (weight, "gradient"), (torch.ones(8).expand(4, 8), "overlap")):
        with refused("operand", mention):
            write(out)


def test_an_input_keeps_its_version(torch):
    x = torch.ones(4, 8)
    with torch.device("meta"):
        assert kernels.adds(x, 1).is_cpu
    assert x._version == 0


def test_tensors_whose_memory_is_not_their_values(torch):
    freed = torch.ones(4, 8)
    freed.untyped_storage().resize_(4)
    negative = torch.ones(4, 8, dtype=torch.cfloat).conj().imag
    for x in (freed, negative, torch.ones(4, 8).to_sparse(), torch.ones(4, 8, device="meta")):
        with refused("operand"):
            kernels.adds(x, 1)
    with pt.Core(), refused("operand", "resized"):
        view = pt.GlobalTensor(x := torch.ones(4, 8), (4, 8), (8, 1))
        x.resize_(4000, 8)
        fill_rows(view)


def test_a_dlpack_output_is_written():
    class Foreign:
        array = np.zeros((4, 8), np.float32)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    fill.run(Foreign())
    assert (Foreign.array == 7).all()


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), min_size=1, max_size=4))
def test_overlap_is_found_exactly(axes):
    shape, strides = zip(*axes)
    offsets = [np.dot(index, strides) for index in itertools.product(*map(range, shape))]
    array = as_strided(np.zeros(400, np.uint8)[200:], shape, strides)
    assert overlaps_itself(array) == (len(set(offsets)) < len(offsets))


@pt.kernel(target="generic", sync="auto")
def fill_view(out, down, across, atomic: pt.Const = "AtomicNone"):
    tile = pt.Tile(pt.f32, (4, 8))
    pt.texpands(tile, 7.0)
    pt.tstore(pt.GlobalTensor(out, (4, 8), (down, across), offset=100), tile, atomic=atomic)


def test_a_store_through_a_view_that_overlaps_is_refused(engine):
    for down, across in itertools.product((-8, 0, 1, 2, 7, 8), (-1, 0, 1, 4, 5)):
        out = np.zeros(200, np.float32)
        if len({r * down + c * across for r in range(4) for c in range(8)}) == 32:
            fill_view.run(out, down, across, engine=engine)
            assert out.sum() == 7 * 32
        else:
            with refused("operand", "overlaps itself", at="pt.tstore"):
                fill_view.run(out, down, across, engine=engine)
            assert not out.any()
    fill_view.run(out := np.zeros(200, np.float32), 0, 1, "AtomicAdd", engine=engine)
    assert (out[100:108] == 28).all()


@pt.kernel
def named(out, blocks=2, threads=3, values=4, *, target=5):
    out[0] = blocks * 1000 + threads * 100 + values * 10 + target


def test_an_option_never_swallows_a_parameter(load):
    out = np.zeros(1, np.int32)
    with comm.World() as world:
        calls = {
            "threads": lambda: named.run(out, threads=1),
            "values": lambda: named.check(out, 1, 1, values=True),
            "blocks": lambda: world.run(named, world.symmetric(1, pt.i32), blocks=1),
            "target": lambda: named.emit("cpp", out, 1, 1, 1, target="a5"),
        }
        for name, call in calls.items():
            with refused("operand", f"`{name}=`"):
                call()
    with refused("operand", "`blocks=`"):
        load(ADD_ROWS.replace("%rows", "%blocks")).profile(out, out, out, blocks=1)
    named.run(out, 7, 8, values=9, blocks=1, threads=1)
    assert out[0] == 7895
