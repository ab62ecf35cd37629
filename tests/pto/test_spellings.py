"""What PTOAS has a spelling for is written in it, with scratch that its verifier takes."""

import re

import numpy as np
import pytest

import ptile as pt
from ptile.pto.scratch import SOURCES
from tests.support.common import assert_same, random, refused
from tests.support.form_cases import CASES, SingleCall
from tests.support.pto import assert_round_trip, function, view


def for_ptoas(load, kernel, *arguments, **options):
    text = assert_round_trip(load, kernel, *arguments, **options)
    assert "PTOAS cannot" not in text and "PTOAS will" not in text, text[:400]
    return text


@pt.kernel(sync="auto")
def through_slots(out, x, ring, by_pointer: pt.Const):
    """The cube core squares four matrices into slots, and each vector core copies its half of each out in two parts."""
    fifo = pt.Fifo(0, "DIR_C2V", 1024, 2, gm=ring)
    with pt.cube():
        a, acc = pt.Tile(pt.f16, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Acc")
        left, right = pt.Tile(pt.f16, (16, 16), loc="Left"), pt.Tile(pt.f16, (16, 16), loc="Right")
        for k in range(4):
            pt.tload(a, pt.GlobalTensor(x, (16, 16), (16, 1), offset=256 * k))
            pt.tmov(left, a)
            pt.tmov(right, a)
            pt.tmatmul(acc, left, right)
            slot = pt.talloc(fifo, pt.GlobalTensor(ring, (16, 16), (16, 1)), split="TILE_UP_DOWN")
            pt.tstore(slot, acc)
            pt.tpush(fifo, slot, split="TILE_UP_DOWN")
    with pt.vector():
        rows = pt.Tile(pt.f32, (4, 16))
        for k in range(4):
            half = pt.tpop(fifo, pt.GlobalTensor(ring, (8, 16), (16, 1)), split="TILE_UP_DOWN")
            for start in range(0, 8, 4):
                part = pt.GlobalTensor(half, (4, 16), (16, 1), offset=16 * start)
                pt.tload(rows, part if by_pointer else half[start : start + 4])
                offset = 256 * k + 128 * pt.subblock_idx() + 16 * start
                pt.tstore(pt.GlobalTensor(out, (4, 16), (16, 1), offset=offset), rows)
            pt.tfree(fifo, half, split="TILE_UP_DOWN")


@pytest.mark.parametrize("by_pointer", [False, True])
def test_a_slot_is_written_as_a_view_unless_its_address_is_used(by_pointer, load):
    x = (np.arange(1024) % 5).astype(np.float16)
    arguments = np.zeros(1024, np.float32), x, np.zeros(512, np.float32)
    text = assert_round_trip(load, through_slots, *arguments, examples=(*arguments, by_pointer))
    assert "pto.talloc(" in text and ("ptile.tpop" in text) == by_pointer
    assert load(text).check(*arguments).findings == []
    squares = x.reshape(4, 16, 16).astype(np.float32)
    assert_same(arguments[0], (squares @ squares).ravel())


def test_the_strides_of_a_declared_slot_count(load):
    slot = "!pto.tensor_view<8x8xf32>"
    declared = f"""%ring = pto.make_tensor_view %gm, shape = [%c8, %c8], strides = [%c8, %c1] : {slot}
    %pipe = pto.initialize_l2g2l_pipe {{dir_mask = 2, slot_size = 256, slot_num = 2, flag_base = 0}}(%ring : {slot})
      -> !pto.pipe
    %slot = pto.declare_global {{__pto.globaltensor_strides = array<i64: 16, 1>}} -> {slot}"""
    body = f"""pto.section.vector {{ {declared}  pto.talloc(%slot, %pipe : {slot}, !pto.pipe) {{split = 0}}
      %a = pto.alloc_tile : !t  pto.tload ins(%x : !m) outs(%a : !t)  pto.tstore ins(%a : !t) outs(%slot : {slot})
    }}"""
    ring, x = np.zeros((8, 16), np.float32), random((8, 8))
    load(function(body, "%gm: !pto.ptr<f32>, %x: !m")).run(ring, x, engine="reference")
    assert_same(ring[:, :8], x)


def test_two_fifos_have_a_scale_each(load):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        fifos = [pt.Fifo(flag, "DIR_C2V", 512, 2) for flag in (0, 2)]
        with pt.cube():
            a, acc = pt.Tile(pt.f16, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Acc")
            left, right = pt.Tile(pt.f16, (16, 16), loc="Left"), pt.Tile(pt.f16, (16, 16), loc="Right")
            pt.tload(a, pt.GlobalTensor(x, (16, 16), (16, 1)))
            pt.tmov(left, a)
            pt.tmov(right, a)
            pt.tmatmul(acc, left, right)
            for fifo, scale in zip(fifos, (0.5, 4.0)):
                pt.set_quant_scalar(scale)
                pt.tpush(fifo, acc, quant="QF322F16_PRE")
        with pt.vector():
            if pt.subblock_idx() == 0:
                for k, fifo in enumerate(fifos):
                    pt.tpop(fifo, item := pt.Tile(pt.f16, (16, 16)))
                    pt.tstore(pt.GlobalTensor(out, (16, 16), (16, 1), offset=256 * k), item)
                    pt.tfree(fifo)

    out, x = np.zeros(512, np.float16), np.eye(16, dtype=np.float16).ravel() * 3
    text = for_ptoas(load, kernel, out, x)
    assert re.findall(r"set_quant_scalar.*id = (\d)", text) == ["0", "1"]
    load(text).run(out, x, engine="reference")
    assert_same(out, np.concatenate([x * 1.5, x * 12]))


def test_signals_without_sections_go_to_the_core_that_has_the_pipe(load):
    acc = "!pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>"
    vec = "!pto.tile_buf<vec, 16x16xf32>"
    body = f"""%c = pto.alloc_tile : {acc}  %v = pto.alloc_tile : {vec}
    pto.tmov ins(%c : {acc}) outs(%v : {vec})
    pto.set_intra_block <PIPE_FIX>, 0  pto.set_intra_block <PIPE_FIX>, 16
    pto.wait_intra_block <PIPE_MTE3>, 0
    pto.tneg ins(%v : {vec}) outs(%v : {vec})"""
    cube, vector, _ = for_ptoas(load, load(function(body, "", "a5"))).split("return\n")[:3]
    assert cube.count("set_intra_block") == 2 and "wait_intra_block" in vector and "pto.tneg" in vector


def test_a_gather_by_comparison_with_a_number(load):
    row, found = "!pto.tile_buf<vec, 1x64xf32>", "!pto.tile_buf<vec, 1x64xi32>"
    counts, tmp = "!pto.tile_buf<vec, 1x8xi32, valid=1x1>", "!pto.tile_buf<vec, 1x32xui8>"
    body = f"""%a = pto.alloc_tile : {row}  %found = pto.alloc_tile : {found}
    %counts = pto.alloc_tile : {counts}  %tmp = pto.alloc_tile : {tmp}  %k = arith.constant 59.0 : f32
    pto.tload ins(%x : <1x64xf32>) outs(%a : {row})  pto.barrier <PIPE_ALL>
    pto.tgather ins(%a, %k, %tmp : {row}, f32, {tmp})
      outs(%found, %counts : {found}, {counts}) {{cmpMode = #pto<cmp gt>}}
    pto.barrier <PIPE_ALL>  pto.tstore ins(%counts : {counts}) outs(%out : <1x1xi32>)"""
    kernel = load(function(body, f"%out: {view('1x1xi32')}, %x: {view('1x64xf32')}"))
    out, x = np.zeros(1, np.int32), np.arange(64, dtype=np.float32)
    for_ptoas(load, kernel, out.copy(), x)
    assert kernel.check(out, x).findings == [] and out[0] == 4


def test_a_prefetch_with_a_workspace(load):
    @pt.kernel
    def kernel(x, workspace):
        pt.tprefetch_async(pt.GlobalTensor(x, (64,), (1,)), workspace)

    assert "pto.make_prefetch_async_context" in for_ptoas(load, kernel, random(64), np.zeros(64, np.int8))


def calls_with_scratch():
    """One call of each form that takes scratch, for A2A3."""
    calls = ((form, case) for form, cases in CASES.items() for case in cases if isinstance(case, SingleCall))
    found = {
        f"{form}-{target}": (case, target)
        for form, case in reversed([*calls])
        for target in case.on
        if target != "generic" and case.name in (*SOURCES, "tmrgsort", "tquant")
    }
    return [pytest.param(*pair, id=name) for name, pair in found.items() if "a2a3" in name]


@pytest.mark.parametrize("case, target", calls_with_scratch())
def test_scratch_meets_the_verifier(case, target):
    def kernel():
        getattr(pt, case.name)(*(x.declare() if hasattr(x, "declare") else x for x in case.operands), **case.options)

    text = pt.kernel(kernel, target=target).emit("pto")
    assert not re.search("PTOAS will refuse.*scratch", text), text[:300]


def test_scratch_that_ptoas_would_refuse_is_replaced_where_there_is_room(load):
    @pt.kernel(sync="auto")
    def kernel(out, x, filler: pt.Const):
        a, b = pt.Tile(pt.i16, (64, 64), valid=(16, 16)), pt.Tile(pt.i16, (64, 64), valid=(16, 16))
        pt.texpands(kept := pt.Tile(pt.i32, (filler, 256), addr=0), 0)
        pt.tload(a, pt.GlobalTensor(x, (16, 16), (16, 1)))
        pt.ttrans(b, a)
        pt.tstore(pt.GlobalTensor(out, (16, 16), (16, 1)), b)
        pt.tadd(kept, kept, kept)

    arguments = np.zeros(256, np.int16), np.arange(256, dtype=np.int16)
    text = for_ptoas(load, kernel, *arguments, examples=(*arguments, 1))
    assert load(text).check(*arguments).findings == []
    assert "the scratch tile must have 8192 bytes" in kernel.emit("pto", *arguments, 172)
    with refused("operand", "PTOAS refuses", "8192 bytes"):
        load(kernel.emit("pto", *arguments, 172).replace('ptile.dialect = "2026-08"', "other"), dialect="2026-08")


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_options_and_scratch_that_only_ptoas_minds(target, load):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, x):
        a, b, column = pt.Tile(pt.f16, (16, 32)), pt.Tile(pt.f16, (16, 32)), pt.Tile(pt.f16, (16, 1))
        counted, narrow = pt.Tile(pt.i16, (1, 32)), pt.Tile(pt.i16, (16, 32))
        pt.tload(a, pt.GlobalTensor(x, (16, 32), (32, 1)))
        wide, squared = pt.Tile(pt.f32, (16, 32)), pt.Tile(pt.f32, (16, 32))
        pt.tcvt(wide, a)
        pt.tpows(squared, wide, 2.0, precision="HIGH_PRECISION")
        pt.tcvt(b, squared)
        pt.trowmax(column, a)
        pt.trowexpanddiv(b, b, column, precision="HIGH_PRECISION" if target == "a5" else "DEFAULT")
        pt.tcolmax(pt.Tile(pt.f16, (1, 32)), b, is_binary=True)
        pt.tcvt(narrow, b)
        pt.tci(counted, 3)
        pt.tcolexpandadd(narrow, narrow, counted)
        pt.tstore(pt.GlobalTensor(out, (16, 32), (32, 1)), narrow)

    arguments = np.zeros(512, np.int16), np.arange(1, 513).astype(np.float16) % 100 + 1
    assert load(for_ptoas(load, kernel, *arguments)).check(*arguments).findings == []
