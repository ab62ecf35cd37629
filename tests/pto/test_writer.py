"""Python to `.pto` to run gives the bytes that the Python gives."""

import math
import re

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from ptile.isa.declare.table import TABLE
from ptile.pto import spelling
from ptile.pto.writer.calls import SPECIAL
from tests.support import cpp_samples, random_programs, ranks_script
from tests.support.common import import_file, random
from tests.support.form_cases import CASES, SingleCall
from tests.support.pto import ADD_ROWS, MATMUL_RELU, assert_round_trip
from tests.support.random_programs import random_arguments
from tests.support.scalar_functions import FUNCTIONS, evaluate


@pytest.mark.parametrize("name", [name for name in cpp_samples.SAMPLES if name != "ranks"])  # that needs a world
def test_samples(name, load):
    function, target, args = cpp_samples.SAMPLES[name]
    kernel = function if isinstance(function, pt.Kernel) else pt.kernel(function)
    assert_round_trip(load, kernel, *args, target=target)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
def test_scalars_keep_pythons_meaning(function, load):
    again = load(text := evaluate.emit("pto", np.zeros(1), 1, 1, function))
    assert again.emit("pto") == text
    for a, b in ((0, 0), (7, 2), (-7, 2), (7, -3), (-12, -5), (1, 12), (5, 0)):
        again.run(out := np.zeros(1), a, b, engine="reference")
        assert out[0] == function(a, b), (a, b)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, load, tmp_path):
    (path := tmp_path / "program.py").write_text(random_programs.source(seed))
    kernel = pt.kernel(target=("a2a3", "a5")[seed % 2])(import_file(path).kernel)
    args = random_arguments(4, 3, (65536, 131072))
    assert_round_trip(load, kernel, *args[:-1], examples=args)


def one_call_for_each_form_and_options():
    calls = [(form, case) for form, cases in CASES.items() for case in cases if isinstance(case, SingleCall)]
    found = {"-".join([form, *case.options]): case for form, case in calls if "generic" in case.on}
    return [pytest.param(case, id=name) for name, case in found.items()]


@pytest.mark.parametrize("case", one_call_for_each_form_and_options())
def test_every_instruction(case, load):
    kernel, arrays = case.as_kernel()
    assert_round_trip(load, kernel, *arrays)


def test_ptoas_spellings_are_used(load):
    @pt.kernel(target="a5")
    def kernel(out, x):
        a, b, mask = pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.f32, (8, 64)), pt.Tile(pt.u8, (8, 32), valid=(8, 8))
        narrow = pt.Tile(pt.f16, (8, 64))
        pt.tload(a, pt.GlobalTensor(x, (8, 64), (64, 1)))
        pt.tdivs(b, 2.0, a)
        pt.tcmps(mask, a, 0.1, "GE")
        pt.tsel(a, mask, a, b)
        pt.tcvt(narrow, a, "CAST_FLOOR")
        pt.tgather(b, a, mask_pattern="P1010")
        pt.tdiv(a, a, a, precision="HIGH_PRECISION")
        pt.tstore(pt.GlobalTensor(out, (8, 64), (64, 1)), narrow, atomic="AtomicAdd")

    text = assert_round_trip(load, kernel, np.zeros((8, 64), np.float16), random((8, 64)))
    lines = re.sub(r" : !pto[^()]*| : f32, [^()]*", "", text)
    assert "pto.tdivs ins(%cst, %a) outs(%b)" in lines
    assert "%cst_1 = arith.constant 0.1 : f32" in text
    assert "pto.tcmps ins(%a, %cst_1 {cmpMode = #pto<cmp ge>}) outs(%mask)" in lines
    assert re.search(r"pto.tsel ins\(%mask, %a, %b, %\w+\) outs\(%a\)", lines)  # PTOAS needs the scratch tile
    assert "pto.tcvt ins(%a {rmode = #pto<round_mode FLOOR>, sat_mode = #pto<saturation_mode ON>})" in lines
    assert re.search(r'pto.tgather ins\(%a, {maskPattern = #pto.mask_pattern<P1010>} : .*>, "row"\) outs', text)
    assert "outs(%out_part) {atomicType = #pto<atomic_type atomic_add>}" in lines
    assert "outs(%a) {precisionType = #pto<div_precision high_precision>}" in lines
    assert set(re.findall(r"ptile\.\w+", text)) == {"ptile.dialect", "ptile.shape", "ptile.strides"}


def test_every_spelling_is_an_instruction():
    assert SPECIAL.keys() <= TABLE.keys()
    for entry in TABLE.values():
        parameters = {name for form in entry.forms for name in form.types}
        for record in entry.pto:
            assert {slot.name for layout in spelling.stated_layouts(record) for slot in layout} <= parameters
            assert {attribute.parameter for attribute in record.attributes} <= parameters
        assert {slot.rstrip("?!") for slot in entry.cpp.template.split()} <= parameters


@pt.kernel(sync="auto")
def scale(out, x, factor):
    rows, cols = x.shape
    tile = pt.Tile(x.dtype, (16, 32))
    for r in range(pt.block_idx() * 16, rows, pt.block_num() * 16):
        for c in range(0, cols, 32):
            h, w = min(16, rows - r), min(32, cols - c)
            pt.set_valid(tile, h, w)
            pt.tload(tile, x[r : r + h, c : c + w])
            pt.tmuls(tile, tile, factor)
            pt.tstore(out[r : r + h, c : c + w], tile)


def test_sizes_become_trailing_arguments(load):
    x = random((40, 70), np.float16)
    kernel = load(text := scale.emit("pto", x, x, 1.0))
    assert "%factor: f32" in text and "valid=?x?" in text and "pto.set_flag" in text
    sizes = re.findall(r"%(out|x)_(shape|strides)_(\d): index", text)
    trailing = [(x.shape if of == "shape" else (70, 1))[int(axis)] for _, of, axis in sizes]
    assert ("x", "shape", "0") in sizes
    for extra in (trailing, []):  # left out, they are taken from the arrays
        out = np.zeros_like(x)
        assert kernel.check(out, x, 0.3, *extra, blocks=2).findings == []
        np.testing.assert_array_equal(out, x * np.float16(0.3))


def test_loaded_files_keep_their_types_and_names(load):
    x, y = random((20, 64)), random((20, 64), seed=1)
    text = assert_round_trip(load, load(ADD_ROWS), x, y, np.zeros_like(x), 20)
    assert "@add_rows(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>, %z: !pto.ptr<f32>, %rows: i32)" in text
    assert "%h = arith.minsi %left, %c16" in text and "%a = pto.alloc_tile addr = " in text
    a = random((32, 32), np.float16)
    for target in ("a2a3", "a5"):
        args = np.zeros((32, 32), np.float32), a, a, np.zeros(8192, np.float32)
        assert load(assert_round_trip(load, load(MATMUL_RELU, target=target), *args)).check(*args).findings == []


def test_what_a_condition_guards_cannot_fail(load):
    @pt.kernel(target="generic")
    def guarded(out, x, n):
        if abs(x) < 100 and n != 0:
            whole, share = int(x), 7 // n
            result = whole * whole + share * share + (math.sqrt(x) if x > 0 else 0)
        else:
            result = -1
        out[0] = result

    for x, n in ((np.inf, 1), (4.0, 0), (-2.5, 3), (2.25, -2)):
        assert_round_trip(load, guarded, np.zeros(1), x, n)


def test_the_ends_of_a_fifo_still_share_their_slots(load):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, a):
        fifo = pt.Fifo(0, "DIR_C2V", 1024, 2)
        with pt.cube():
            mat, left, right = (pt.Tile(pt.f16, (16, 16), loc=loc) for loc in ("Mat", "Left", "Right"))
            acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
            pt.tload(mat, a)
            pt.tmov(left, mat)
            pt.tmov(right, mat)
            pt.tmatmul(acc, left, right)
            for _ in range(4):
                pt.tpush(fifo, acc, split="TILE_UP_DOWN")
        with pt.vector():
            part, copy = pt.Tile(pt.f32, (8, 16)), pt.Tile(pt.f32, (8, 16))
            for turn in range(4):
                pt.tpop(fifo, part, split="TILE_UP_DOWN")
                pt.trelu(part, part)
                pt.tmov(copy, part)
                pt.tfree(fifo, split="TILE_UP_DOWN")
                pt.tstore(out[turn, pt.subblock_idx()], copy)

    args = np.zeros((4, 2, 8, 16), np.float32), random((16, 16), np.float16)
    assert load(assert_round_trip(load, kernel, *args)).check(*args).findings == []


def test_communication(load):
    with comm.World(ranks=3) as world:

        def through_text(kernel, *args):
            again = load(text := world.emit(kernel, "pto", *args))
            assert again.emit("pto") == text and "pto.comm.tput_async(" in text
            world.run(again, *args[:-1], engine="reference")

        ranks_script.exercise(world, through_text)  # it compares every rank's results with NumPy's


def test_a_long_chain_of_operations(load):
    @pt.kernel
    def chain(out, n):
        for _ in pt.unroll(600):
            n = n * 3 % 1001
        out[0] = n

    assert_round_trip(load, chain, np.zeros(1, np.int32), 5)


def test_a_move_with_scales_and_an_option_is_a_plain_tmov(load):
    @pt.kernel(target="a2a3", sync="auto")
    def kernel():
        acc = pt.Tile(pt.f32, (16, 32), loc="Acc")
        scales, dst = (
            pt.Tile(pt.u64, (1, 32), loc="Scaling"),
            pt.Tile(pt.i8, (16, 32), loc="Mat", blayout="ColMajor", slayout="RowMajor"),
        )
        pt.tmov_fp(dst, acc, scales, relu="NormalRelu")

    text = kernel.emit("pto")
    assert re.search(r"pto.tmov ins\(%acc : .*, %scales : .*{reluPreMode = #pto<relu_pre_mode normal_relu>}", text)
    assert "TMOV_FP<" in load(text).emit("cpp")
