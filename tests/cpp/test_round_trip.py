"""What `emit` writes as C++ compiles, reads back, and gives the same bytes and the same findings."""

import functools

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from tests.support.common import ROOT, import_file, random
from tests.support.cpp_samples import SAMPLES
from tests.support.form_cases import CASES, SingleCall
from tests.support.form_cases.cases import MemoryOperand, TileOperand
from tests.support.round_trip import Written, assert_all_read_back
from tests.support.table import FORMS

TARGETS = ("a2a3", "a5", "generic")
BATCHES = 3  # for each target


def example(name, kernel=None):
    return getattr(import_file(ROOT / "examples" / f"{name}.py"), kernel or name)


def halves(*shapes):
    return [random(shape, np.float16, seed=k) for k, shape in enumerate(shapes)]


def zeros(*shape):
    return np.zeros(shape, np.float32)


def conv2d_arguments():
    c0, c1, width, filters = (example("conv2d", name) for name in ("C0", "C1", "WIDTH", "FILTERS"))
    return zeros(1, 10 * width, filters), *halves((1, c1, 10, width, c0), (c1, 3, 3, filters, c0))


EXAMPLES = {
    "add_scalar": lambda: (*halves((70, 300), (70, 300)), 1.5),
    "conv2d": conv2d_arguments,
    "flash_attention": lambda: example("flash_attention", "arguments")(128, 384, 1),
    "gemm": lambda: (zeros(128, 256), *halves((128, 192), (192, 256))),
    "mask_scatter": lambda: (zeros(3, 32, 128), random((3, 16, 64)), "P1010", (16, 64), (32, 128)),
    "softmax": lambda: (zeros(10, 1000), random((10, 1000)), 1024),
    "strided_store": lambda: (zeros(4, 3, 5, 6, 20)[:, :2, ::2, 1:5, 2:18], random((96, 16)), (2, 2, 3, 4, 16)),
}
ON_RANKS = ("allreduce", "tensor_parallel_gemm")
WITHOUT_KERNELS = ("generate",)


def test_every_example_is_tried():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXAMPLES, *ON_RANKS, *WITHOUT_KERNELS}


@pytest.mark.parametrize(("name", "target"), [*((name, "a2a3") for name in EXAMPLES), ("flash_attention", "a5")])
def test_an_example(name, target, tmp_path):
    Written(example(name), target, tuple(EXAMPLES[name]())).assert_reads_back(tmp_path)


@pytest.mark.parametrize("name", ON_RANKS)
def test_an_example_on_ranks(name, tmp_path, monkeypatch):
    """It checks its own result."""
    run = comm.World.run

    def run_as_cpp(world, kernel, _, *arguments, **options):
        own = [x[0] if hasattr(x, "__getitem__") else x for x in arguments]
        written = Written(kernel, "a2a3", (np.zeros(2 + world.size, np.int64), *own))
        given = arguments[: len(written._given) - 1]
        run(world, written.loaded(tmp_path), world, *given, *written.numbers, **options, engine="reference")

    monkeypatch.setattr(comm.World, "run", run_as_cpp)
    example(name, "main")(*([1000] if name == "allreduce" else []))


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in ("gemm", "ranks")])
def test_a_sample_of_the_writer(name, tmp_path):
    Written(*SAMPLES[name]).assert_reads_back(tmp_path)


# Each form of each instruction


def as_kernel(case, target):
    """Loads the tiles, makes the call, and stores them again. A device does that only for row-major Vec tiles."""
    held = [operand for operand in case.operands if isinstance(operand, TileOperand | MemoryOperand)]

    def kernel(*arrays):
        rest, given, moves = list(arrays), [], []
        for operand in case.operands:
            made = rest.pop(0) if isinstance(operand, TileOperand | MemoryOperand) else operand
            if isinstance(operand, TileOperand):
                array, made = made, operand.declare()
                if target == "generic" or (made.loc, made.spec.layout) == ("Vec", "ND"):
                    whole = pt.Tile(made.dtype, made.shape, **operand.options)
                    pt.treshape(whole, made)
                    moves.append((whole, pt.GlobalTensor(array, made.shape, (made.shape[1], 1))))
                    pt.tload(*moves[-1])
            given.append(made)
        getattr(pt, case.name)(*given, **case.options)
        for whole, view in moves:
            pt.tstore(view, whole)

    arrays = [x.whole(x.before) if isinstance(x, TileOperand) else x.before.copy() for x in held]
    return Written(pt.kernel(kernel, sync="auto"), target, tuple(arrays))


@functools.cache
def single_calls():
    """For each form, the call with the most options. The devices take turns, and `generic` has the rest."""
    chosen = {target: [] for target in TARGETS}
    for k, cases in enumerate(CASES.values()):
        calls = sorted((case for case in cases if isinstance(case, SingleCall)), key=lambda case: len(case.options))
        order = (TARGETS[k % 2], TARGETS[1 - k % 2], "generic")
        for target, case in [(target, case) for target in order for case in reversed(calls) if target in case.on][:1]:
            chosen[target].append(case)
            if target != "generic" and any("loc" in getattr(operand, "options", ()) for operand in case.operands):
                chosen["generic"].append(case)
    return chosen


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("target", TARGETS)
def test_single_calls(target, batch, tmp_path):
    assert_all_read_back(
        [as_kernel(case, target) for case in single_calls()[target][batch::BATCHES]], tmp_path, "vector"
    )


def vec(dtype, rows, cols, **options):
    tile = pt.Tile(dtype, (rows, cols), **options)
    pt.texpands(tile, 1)
    return tile


def ordering(out, x):
    tile, view, moved = pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (1, 64)), pt.Tile(pt.f32, (8, 64), addr=8192)
    pt.tprefetch_async(x)
    pt.get_buf("MTE2", 3)
    pt.tload(tile, x)
    pt.rls_buf("MTE2", 3)
    pt.set_flag("MTE2", "V", 2)
    pt.wait_flag("MTE2", "V", 2)
    pt.tassign(moved, 4096 * (1 + int(x[0, 0] > 0)))
    pt.tadd(moved, tile, tile)
    pt.pipe_barrier("ALL")
    pt.tsubview(view, moved, 2, 0)
    pt.treshape(pt.Tile(pt.i32, (1, 64)), view)
    pt.print_scalar(x[0, 1], format="%.2f\n")
    pt.set_valid(view, 1, 60)
    pt.tprint(view, format="Width8_Precision2")
    pt.tstore(out[:1, :60], view)
    pt.tsync("MTE3")
    pt.dcci(out)
    pt.dsb()
    pt.syncall()
    pt.syncall(pt.GlobalTensor(out, (1,), (1,), offset=448, dtype=pt.i32))


def generating(out, x):
    pt.trandom(words := pt.Tile(pt.u32, (8, 64)), (1, 2), (3, 4, 5, 6), rounds=7)
    pt.tstore(pt.GlobalTensor(out, (8, 64), (64, 1), dtype=pt.u32), words)


def merging(out, x):
    lists, result, tmp = [vec(pt.f32, 1, 32) for _ in range(2)], pt.Tile(pt.f32, (1, 64)), pt.Tile(pt.f32, (1, 64))
    counts = pt.tmrgsort(result, None, tmp, *lists, exhausted=True)
    out[0, 0], out[0, 1] = counts[:2]


def selecting(out, x):
    pt.tload(source := pt.Tile(pt.f32, (8, 64)), x)
    found, counts = vec(pt.u32, 8, 64), vec(pt.u32, 8, 8, valid=(8, 1))
    pt.tgather(found, source, vec(pt.u32, 8, 8, valid=(8, 1)), counts, pt.Tile(pt.u8, (32, 256)), 0, cmp_mode="GT")
    pt.tstore(pt.GlobalTensor(out, (8, 1), (64, 1), dtype=pt.u32), counts)


def quantising(out, x):
    pt.tload(source := pt.Tile(pt.f32, (8, 64)), x)
    codes, exponents = pt.Tile(pt.f8e4m3, (8, 64)), pt.Tile(pt.u8, (1, 32), valid=(1, 16))
    rest = exponents, pt.Tile(pt.f32, (1, 16)), pt.Tile(pt.f32, (1, 64), valid=(1, 16))
    pt.tquant(codes, source, *rest, quant_type="MXFP8")
    pt.tstore(pt.GlobalTensor(out, (8, 64), (64, 1), dtype=pt.f8e4m3), codes)
    pt.tquant(codes, source, *rest, mx_alg="NvMxFp8E4M3")
    pt.tstore(pt.GlobalTensor(out[4:], (8, 64), (64, 1), dtype=pt.f8e4m3), codes)


def modes(out, x):
    a, b, c = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right", "Acc"))
    pt.tload(staged := pt.Tile(pt.f32, (16, 16), loc="Mat"), pt.GlobalTensor(x, (16, 16), (16, 1)))
    pt.tmov(a, staged)
    pt.tmov(b, staged)
    pt.set_mad_tf32_mode(a, "CAST_RINT")
    pt.tmatmul(c, a, b)
    pt.reset_mad_mode(a)
    pt.tstore(pt.GlobalTensor(out, (16, 16), (16, 1)), c)
    pt.tget_scale_addr(pt.Tile(pt.f8e8m0, (16, 2), loc="ScaleLeft"), a)
    pt.set_quant_scalar(0.5)
    pt.set_quant_vector(pt.Tile(pt.u64, (1, 16), loc="Scaling"))
    image = pt.ConvTile(pt.f32, (1, 2, 4, 4, 8), pad_value=2)
    pt.set_conv(image, (1, 2, 3 + int(x[0, 0] > 0), 4, 8), (1, 0, 0, 1))
    pt.setfmatrix(image)
    pt.set_img2col_padding(image)
    pt.set_img2col_rpt(image)
    pt.timg2col(a, image)


def signalling(out, x):
    with pt.cube():
        pt.set_intra_block("FIX", 1)
    with pt.vector():
        if pt.subblock_idx() == 0:
            pt.wait_intra_block("S", 1)
            out[0, 0] = x[0, 0]


def communicating(out, x):
    """All of its ranks are this one."""
    stage, pong, acc = (pt.Tile(pt.f32, (1, 64)) for _ in range(3))
    group, signal = comm.Group([x[0], x[1]], 0), pt.GlobalTensor(out[7], (1,), (1,), dtype=pt.i32)
    comm.tget(out[0], x[0], stage)
    comm.tput(out[0], x[1], stage, pong, atomic="AtomicAdd")
    comm.treduce(group, out[1], acc, stage, "Max")
    comm.treduce(group, out[2], acc, stage, pong, "Sum")
    comm.tgather(comm.Group([x[0:1], x[1:2]], 0), out[3:5], stage)
    comm.tscatter(comm.Group([out[5:6], out[6:7]], 0), x[2:4], stage)
    comm.tbroadcast(comm.Group([out[5, :8], out[6, :8]], 0), x[4, :8], stage)
    session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), x)
    comm.wait_async_event(comm.tput_async(out[7, 16:24], x[5, :8], session), session)
    out[7, 48] = comm.test_async_event(comm.tget_async(out[7, 32:40], x[6, :8], session), session)
    comm.tnotify(signal, 3, "Set")
    comm.twait(signal, 3, "EQ")
    out[7, 49] = comm.ttest(signal, 4, "LT")


SCENES = {
    "vector": (ordering, generating, merging, selecting, quantising, communicating),
    "cube": (modes,),
    "mixed": (signalling,),
}


def scenes(core):
    return [Written(pt.kernel(scene, sync="auto"), "a5", (zeros(8, 64), random((8, 64)))) for scene in SCENES[core]]


@pytest.mark.parametrize("core", SCENES)
def test_the_forms_that_need_more_than_one_call(core, tmp_path):
    assert_all_read_back(scenes(core), tmp_path, core)


def test_every_form_is_tried():
    tried = {name for name, cases in CASES.items() if any(isinstance(case, SingleCall) for case in cases)}
    tried.add("taddrelu-0")  # C++ has no such call
    for written in (
        *(written for core in SCENES for written in scenes(core)),
        *(Written(*sample) for sample in SAMPLES.values()),
    ):
        tried |= written.forms
    assert {name for scene in FORMS.values() for name in scene} - tried == set()
