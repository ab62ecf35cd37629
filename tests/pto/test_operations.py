"""The operations, types and syntax that PTOAS gained by August 2026. NumPy supplies the expected values."""

import re

import numpy as np
import pytest

from tests.support.common import assert_same, refused
from tests.support.pto import MATMUL_RELU, assert_round_trip, function, view

X = np.arange(64, dtype=np.float32).reshape(8, 8)
LOAD = "%a = pto.alloc_tile : !t  pto.tload ins(%x : !m) outs(%a : !t)\n"
STORE = "\npto.tstore ins(%a : !t) outs(%out : !m)"
WIDE = "!pto.tile_buf<vec, 8x32xf32>"


def result(load, body, *numbers, parameters="", target="a2a3"):
    """What the body leaves in `%a`, which starts as X. It must check clean, and survive being written and read."""
    kernel = load(function(LOAD + body + STORE, "%out: !m, %x: !m" + parameters, target))
    out = np.zeros_like(X)
    assert "PTOAS cannot" not in assert_round_trip(load, kernel, out, X, *numbers)
    assert kernel.check(out, X, *numbers).findings == []
    return out


def windowed(load, window, type, shape, *numbers):
    body = f"""%a = pto.alloc_tile : {WIDE}  pto.tload ins(%x : <8x32xf32>) outs(%a : {WIDE})
    %part = pto.subview %a{window} : {WIDE} -> {type}
    pto.tstore ins(%part : {type}) outs(%out : <{shape[0]}x{shape[1]}xf32>)"""
    parameters = f"%out: {view(f'{shape[0]}x{shape[1]}xf32')}, %x: {view('8x32xf32')}" + ", %n: index" * len(numbers)
    kernel, x = load(function(body, parameters)), np.arange(256, dtype=np.float32).reshape(8, 32)
    out = np.zeros(shape, np.float32)
    assert kernel.check(out, x, *numbers).findings == []
    assert_round_trip(load, kernel, np.zeros_like(out), x, *numbers)
    return out, x


def test_a_subview_keeps_its_sources_pitch(load):
    out, x = windowed(load, "[%c2, %c8] sizes [4, 16]", "!pto.tile_buf<vec, 4x16xf32>", (4, 16))
    assert_same(out, x[2:6, 8:24])
    open_type = "!pto.tile_buf<vec, 4x16xf32, valid=?x8>"
    out, x = windowed(load, "[%n, %c8] sizes [4, 16] valid [%n, %c8]", open_type, (3, 8), 3)
    assert_same(out, x[3:6, 8:16])
    with refused("out-of-bounds", "8x32"):
        windowed(load, "[%c4, %c8] sizes [5, 16]", "!pto.tile_buf<vec, 5x16xf32>", (5, 16))
    with refused("operand", "sizes"):
        windowed(load, "[%c0, %c0] sizes [4, 16]", "!pto.tile_buf<vec, 4x8xf32>", (4, 8))


@pytest.mark.parametrize("columns", [8, 16])
def test_a_subview_of_columns_at_the_end_of_the_buffer(columns, load):
    """With its source's pitch, the view's last row ends 96 bytes past the buffer."""
    part = "!pto.tile_buf<vec, 8x8xf32, valid=?x?>"
    body = f"""%at = arith.constant {192 * 1024 - 1024} : i64  %c24 = arith.constant 24 : index
    %a = pto.alloc_tile addr = %at : {WIDE}  pto.tload ins(%x : <8x32xf32>) outs(%a : {WIDE})
    %part = pto.subview %a[%c0, %c24] sizes [8, 8] valid [%c8, %c8] : {WIDE} -> {part}
    %n = arith.constant {columns} : index  pto.set_validshape %part, %c8, %n : {part}
    pto.tstore ins(%part : {part}) outs(%out : <8x{columns}xf32>)"""
    text = function(body, f"%out: {view(f'8x{columns}xf32')}, %x: {view('8x32xf32')}")
    out, x = np.zeros((8, columns), np.float32), np.arange(256, dtype=np.float32).reshape(8, 32)
    if columns > 8:
        with refused("out-of-bounds", "used up to byte 196640"):
            load(text).run(out, x)
        return
    assert load(text).check(out, x).findings == []
    assert_round_trip(load, load(text), np.zeros_like(out), x)
    assert_same(out, x[:, 24:])


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_subview_at_a_run_time_column_may_end_with_the_buffer(engine, load):
    part = "!pto.tile_buf<vec, 8x8xf32, valid=?x?>"
    body = f"""%at = arith.constant {192 * 1024 - 1024} : i64
    %a = pto.alloc_tile addr = %at : {WIDE}  pto.tload ins(%x : <8x32xf32>) outs(%a : {WIDE})
    %part = pto.subview %a[%c0, %column] sizes [8, 8] valid [%c8, %c8] : {WIDE} -> {part}
    pto.set_validshape %part, %c8, %n : {part}
    %whole = pto.make_tensor_view %out, shape = [%c8, %n], strides = [%n, %c1] : !pto.tensor_view<?x?xf32>
    pto.tstore ins(%part : {part}) outs(%whole : !pto.tensor_view<?x?xf32>)"""
    kernel = load(function(body, f"%out: !pto.ptr<f32>, %x: {view('8x32xf32')}, %column: index, %n: index"))
    out, x = np.zeros((8, 8), np.float32), np.arange(256, dtype=np.float32).reshape(8, 32)
    for each in (kernel, load(kernel.emit("pto"))):
        each.run(out, x, 24, 8, engine=engine)
        assert_same(out, x[:, 24:])
        with refused("out-of-bounds", "used up to byte 196640"):
            each.run(np.zeros((8, 16), np.float32), x, 24, 16, engine=engine)
    assert kernel.check(out, x, 16, 8).findings == []


def test_a_subview_of_fractals(load):
    acc = "!pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>"
    text = MATMUL_RELU.replace(
        "pto.tpush_to_aiv(%c : !acc) {split = 1}",
        f"""pto.tpush_to_aiv(%c : !acc) {{split = 1}}  %c16 = arith.constant 16 : index
        %corner = pto.subview %c[%c16, %c16] sizes [16, 16] : !acc -> {acc}
        %c1 = arith.constant 1 : index  %far = arith.constant 8192 : index
        %at = pto.addptr %ring, %far : <f32> -> <f32>
        %to = pto.make_tensor_view %at, shape = [%c16, %c16], strides = [%c16, %c1] : !pto.tensor_view<16x16xf32>
        pto.tstore ins(%corner : {acc}) outs(%to : <16x16xf32>)""",
    )
    a, ring = (np.arange(1024).reshape(32, 32) % 7).astype(np.float16), np.zeros(8192 + 256, np.float32)
    load(text).run(np.zeros((32, 32), np.float32), a, a, ring, engine="reference")
    assert_same(ring[8192:].reshape(16, 16), (a.astype(np.float32) @ a.astype(np.float32))[16:, 16:])


@pytest.mark.parametrize("slots", ["!pto.multi_tile_buf<!t, count=2>", "!pto.multi_tile_buf<vec, 8x8xf32, count=2>"])
def test_slots_of_a_multi_tile(slots, load):
    body = f"""%both = pto.alloc_multi_tile : {slots}
    %first = pto.multi_tile_get %both[%c0] : {slots} -> !t  pto.tneg ins(%a : !t) outs(%first : !t)
    %second = pto.multi_tile_get %both[%c1] : {slots} -> !t  pto.tadd ins(%a, %a : !t, !t) outs(%second : !t)
    %chosen = pto.multi_tile_get %both[%n] : {slots} -> !t  pto.tmov ins(%chosen : !t) outs(%a : !t)"""
    assert_same(result(load, body, 0, parameters=", %n: index"), -X)
    assert_same(result(load, body, 1, parameters=", %n: index"), 2 * X)
    with refused("out-of-bounds", "no slot 2"):
        result(load, body, 2, parameters=", %n: index")


STRUCT = "!pto.struct<i32, !pto.struct<f32, i8>>"
TWO = "%two = arith.constant 2.0 : f32\n"
SCALE = "\npto.tmuls ins(%a, %k : !t, f32) outs(%a : !t)"
AS_FLOAT = "\n%i = arith.index_cast %n : index to i32  %k = arith.sitofp %i : i32 to f32" + SCALE
BODIES = {
    "struct": (
        f"""{TWO}%s = pto.declare_struct -> {STRUCT}  pto.struct_set %s[1, 0], %two : {STRUCT}, f32
        %k = pto.struct_get %s[1, 0] : {STRUCT} -> f32{SCALE}""",
        2 * X,
    ),
    "valid size": ("%rows, %n = pto.get_validshape %a : !t" + AS_FLOAT, 8 * X),
    "valid rows": ("%n = pto.tile_valid_rows %a : !t -> index" + AS_FLOAT, 8 * X),
    "stride": ("%n = pto.get_tensor_view_stride %x, %c0 : !m -> index" + AS_FLOAT, 8 * X),
    "fusion": (f"%k = pto.fusion_region {{ {TWO} pto.yield(%two) : (f32) -> () }} : f32{SCALE}", 2 * X),
    "region": (f"%k = scf.execute_region -> f32 {{ {TWO} scf.yield %two : f32 }}{SCALE}", 2 * X),
    "taddrelu": (
        "%b = pto.alloc_tile : !t  %k = arith.constant -30.0 : f32  pto.texpands ins(%k : f32) outs(%b : !t)\n"
        "pto.taddrelu ins(%a, %b : !t, !t) outs(%a : !t)",
        np.maximum(X - 30, 0),
    ),
    "taddc": (
        "%b = pto.alloc_tile : !t  pto.taddc ins(%a, %a, %a : !t, !t, !t) outs(%b : !t)\n"
        "pto.tmov ins(%b : !t) outs(%a : !t)",
        3 * X,
    ),
    "precision": (
        f"{TWO}pto.tdivs ins(%a, %two : !t, f32) outs(%a : !t) {{precisionType = #pto<div_precision high_precision>}}",
        X / 2,
    ),
    "syncall": ("pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<aiv_only>", X),
}


@pytest.mark.parametrize("name", BODIES)
def test_operation(name, load):
    body, expected = BODIES[name]
    assert_same(result(load, body), expected)


def test_a_prefetch_is_complete_at_once(load):
    body = """%row = pto.partition_view %x, offsets = [%c0, %c0], sizes = [%c1, %c8] : !m
    %context = pto.make_prefetch_async_context(%out : !m) -> !pto.prefetch_async_context
    %session = pto.get_prefetch_async_session %context : !pto.prefetch_async_context -> !pto.async_session
    %event = pto.tprefetch_async(%row, %context : <1x8xf32>, !pto.prefetch_async_context) -> !pto.async_event
    %done = pto.comm.wait_async_event(%event, %session : !pto.async_event, !pto.async_session) -> i1
    scf.if %done { pto.tneg ins(%a : !t) outs(%a : !t) }"""
    load(function(LOAD + body + STORE)).run(out := np.zeros_like(X), X, engine="reference")
    assert_same(out, -X)


def test_a_member_that_was_never_set(load):
    with refused("uninitialized"):
        result(load, f"%s = pto.declare_struct -> {STRUCT}  %k = pto.struct_get %s[1, 0] : {STRUCT} -> f32{SCALE}")


def test_print(load, capsys):
    kernel = load(
        function('pto.print ins("n = %5.1f%%\\0A", %n : f32)  pto.print ins("%x", %m : i32)', "%n: f32, %m: i32")
    )
    load(kernel.emit("pto")).run(2.25, -1, engine="reference")
    assert capsys.readouterr().out == "n =   2.2%\nffffffff"
    assert 'cce::printf("n = %5.1f%%\\012"' in kernel.emit("cpp")
    with refused("operand", "not for one number"):
        load(function('pto.print ins("%s", %n : f32)', "%n: f32"))


def test_nested_modules_and_the_kernels_mark(load):
    text = """module attributes {pto.target_arch = "a5"} {
      module attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
        func.func private @put(!pto.ptr<i32>)
        func.func @other() { return }
        func.func @main(%out: !pto.ptr<i32>) attributes {pto.kernel} { call @put(%out) : (<i32>) -> ()  return }
      }
      module { func.func @put(%out: !pto.ptr<i32, gm>) {
        %c0 = arith.constant 0 : index  %c7 = arith.constant 7 : i32
        pto.store_scalar %c7, %out[%c0] : <i32>, i32  return
      } }
    }"""
    load(text).run(out := np.zeros(1, np.int32), engine="reference")
    assert out[0] == 7


def test_pyptos_block_parameters_are_supplied_unless_they_are_given(load):
    body = """%k = arith.index_cast %__pypto_spmd_block_idx : i32 to index
    pto.store_scalar %__pypto_spmd_block_num, %out[%k] : <i32>, i32"""
    kernel = load(function(body, "%out: !pto.ptr<i32>, %__pypto_spmd_block_idx: i32, %__pypto_spmd_block_num: i32"))
    kernel.run(out := np.zeros(4, np.int32), blocks=3, engine="reference")
    assert_same(out, np.int32([3, 3, 3, 0]))
    kernel.run(out, 3, 9, engine="reference")
    assert_same(out, np.int32([3, 3, 3, 9]))
    assert "%__pypto_spmd_block_idx: i32" in kernel.emit("pto")  # PyPTO's runtime will pass it


A = (np.arange(1024).reshape(32, 32) % 7 - 3).astype(np.float16)
PRODUCT = A.astype(np.float32) @ A.astype(np.float32)


def product(load, text, dtype=np.float32, **options):
    kernel, arguments = load(text, **options), (np.zeros((32, 32), dtype), A, A, np.zeros(8192, np.float32))
    assert kernel.check(*arguments).findings == []
    return arguments[0], assert_round_trip(load, kernel, np.zeros((32, 32), dtype), *arguments[1:])


def test_pyptos_parameter_for_the_vector_core(load):
    text = MATMUL_RELU.replace("%0 = pto.get_subblock_idx", "").replace("%0 : i64", "%__pypto_spmd_subblock_idx : i32")
    cube, vector = (text.index(f"func.func private @{name}") for name in ("product", "rectify"))
    shared = "%out: !pto.ptr<f32>, %a: !input, %b: !input, %ring: !pto.ptr<f32>"
    functions = text[cube:vector].replace("%a: !input, %b: !input, %ring: !pto.ptr<f32>", shared) + text[
        vector:
    ].replace("%out: !pto.ptr<f32>, %ring: !pto.ptr<f32>", f"{shared}, %__pypto_spmd_subblock_idx: i32")
    text = text[: text.index("func.func")] + functions.replace("private ", "")
    assert_same(product(load, text)[0], np.maximum(PRODUCT, 0))


def unsplit(text):
    text = text.replace("split = 1", "split = 0").replace("16x32x", "32x32x").replace("[%c16, %c32]", "[%c32, %c32]")
    return text.replace("%0 = pto.get_subblock_idx", "%0 = arith.constant 0 : i64")


def test_an_unsplit_fifo_keeps_the_second_vector_core_out_on_a5(load):
    out, text = product(load, unsplit(MATMUL_RELU), target="a5")
    assert_same(out, np.maximum(PRODUCT, 0))
    assert text.count("{ptile.credit}") == 8  # the cube takes back 4 of them, and the vector core returns as many


def test_a_fifo_that_converts_and_scales(load):
    epilogue = "#pto.acc_push_epilogue<layout = nz2nd, quant = qf322f16_pre_scalar, relu = no_relu>"
    text = unsplit(MATMUL_RELU).replace("{dir_mask", f"{{id = 5, acc_push_epilogue = {epilogue}, dir_mask")
    text = text.replace("{split", "{id = 5, split").replace("%out: !pto.ptr<f32>", "%out: !pto.ptr<f16>")
    text = text.replace("(!pto.ptr<f32>, !pto.ptr<f32>)", "(!pto.ptr<f16>, !pto.ptr<f32>)")
    text = text.replace("vec, 32x32xf32", "vec, 32x32xf16").replace("view<32x32xf32", "view<32x32xf16")
    with refused("operand", "no scale"):
        load(text, target="a5")
    latch = "%half = arith.constant 0.5 : f32  pto.set_quant_scalar(%half : f32) {id = 5}  pto.tpush_to_aiv"
    out, written = product(load, text.replace("pto.tpush_to_aiv", latch), np.float16, target="a5")
    assert_same(out, np.maximum(PRODUCT / 2, 0).astype(np.float16))
    assert written.count(epilogue) == 2 and "pto.set_quant_scalar(" in written


@pytest.mark.parametrize("layout, options", [("nz2dn", ""), ("nz2nz", ", slayout=row_major")])
def test_a_fifo_that_changes_the_layout(layout, options, load):
    epilogue = f"#pto.acc_push_epilogue<layout = {layout}, quant = f32_f16, relu = no_relu>"
    declared = f"{{dir_mask = 1, slot_size = 512, nosplit = true, acc_push_epilogue = {epilogue}}}"
    declared += " (c2v_consumer_buf = %at : i32)"
    acc = "!pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>"
    body = f"""%at = arith.constant 0 : i32
    pto.section.cube {{ pto.aic_initialize_pipe {declared}
      %c = pto.alloc_tile : {acc}  pto.tpush_to_aiv(%c : {acc}) {{split = 0}}
    }}
    pto.section.vector {{ pto.aiv_initialize_pipe {declared}
      %item = pto.tpop_from_aic {{split = 0}} -> !pto.tile_buf<vec, 16x16xf16, blayout=col_major{options}>
      pto.tfree_from_aic {{split = 0}}
    }}"""
    kernel = load(function(body, "", "a5"))
    assert assert_round_trip(load, kernel).count(epilogue) == 2
    assert f"LayoutMode_t::{layout.upper()}" in kernel.emit("cpp")


def test_scratch_with_a_row_of_padding_is_written_with_its_pitch(load):
    big, padded = "!pto.tile_buf<vec, 4x96xf32>", "!pto.tile_buf<vec, 4x96xi8, compact=2>"
    body = f"""%a = pto.alloc_tile : {big}  %b = pto.alloc_tile : {big}  %tmp = pto.alloc_tile : {padded}
    pto.tprelu ins(%a, %a, %tmp : {big}, {big}, {padded}) outs(%b : {big})"""
    assert "5x96xui8" in assert_round_trip(load, load(function(body, "", "a5")))


def test_slots_as_views_and_the_credits_between_two_declarations(load):
    slot = "!pto.tensor_view<8x8xf32>"
    start = f"%ring = pto.make_tensor_view %gm, shape = [%c8, %c8], strides = [%c8, %c1] : {slot}\n"
    declared = f"{{dir_mask = 2, slot_size = 256, slot_num = 2}} (gm_slot_tensor = %ring : {slot})"
    body = f"""pto.section.vector {{ {start} pto.aiv_initialize_pipe {declared}  {LOAD}
      %id = pto.get_subblock_idx  %zero = arith.constant 0 : i64  %first = arith.cmpi eq, %id, %zero : i64
      scf.for %k = %c0 to %c2 step %c1 {{
        %slot = pto.talloc_to_aic {{split = 0}} -> {slot}
        scf.if %first {{ pto.tstore ins(%a : !t) outs(%slot : {slot}) }}
        pto.tpush_to_aic(%slot : {slot}) {{split = 0}}
      }}
    }}
    pto.section.cube {{ {start} pto.aic_initialize_pipe {declared}
      scf.for %k = %c0 to %c2 step %c1 {{
        %slot = pto.tpop_from_aiv {{split = 0}} -> {slot}
        pto.tfree_from_aiv(%slot : {slot}) {{split = 0}}
      }}
    }}"""
    kernel = load(function(body, "%gm: !pto.ptr<f32>, %x: !m"))
    ring = np.zeros((2, 8, 8), np.float32)
    assert kernel.check(ring, X).findings == []
    assert_same(ring, np.stack([X, X]))
    assert "PTOAS cannot" not in assert_round_trip(load, kernel, np.zeros_like(ring), X)


def test_communication(load):
    word = view("1xi32")
    body = f"""%stage = pto.alloc_tile : !t  %sum = pto.alloc_tile : !t  %one = arith.constant 1 : i32
    pto.comm.tput(%copy, %x, buf(%stage) : !m, !m, !t) {{atomicType = #pto<atomic_type atomic_none>}}
    pto.barrier <PIPE_ALL>
    pto.comm.tnotify(%signal, %one : {word}, i32) {{notifyOp = #pto<notify_op set>}}
    pto.comm.twait(%signal, %one : {word}, i32) {{cmp = #pto<wait_cmp eq>}}
    pto.comm.treduce(%out, %sum, recv(%stage), group(%x, %copy) : !m, !t, !t, !m, !m)
      {{reduceOp = #pto<reduce_op sum>, root = 0 : i32}}"""
    kernel = load(function(body, f"%out: !m, %x: !m, %copy: !m, %signal: {word}"))
    arguments = np.zeros_like(X), X, np.zeros_like(X), np.zeros(1, np.int32)
    assert "ptile.t" not in assert_round_trip(load, kernel, *(array.copy() for array in arguments))
    kernel.run(*arguments, engine="reference")
    assert_same(arguments[0], 2 * X)


def test_untagged_scales_are_read_as_boxes(load):
    tile = "!pto.tile_buf<mat, 32x4x!pto.f8E8M0, slayout=row_major, fractal=32>"
    body = f"%t = pto.alloc_tile : {tile}  pto.tload ins(%x : <32x4x!pto.f8E8M0>) outs(%t : {tile})"
    assert "Layout::MX_A_ZZ" in load(function(body, f"%x: {view('32x4x!pto.f8E8M0')}", "a5")).emit("cpp")


PLACED = """%at = arith.constant 0 : i64  %next = arith.constant 256 : i64
%a = pto.alloc_tile addr = %at valid_row = %c8 valid_col = %c8 : !open  pto.tload ins(%x : !m) outs(%a : !open)
BODY
pto.tstore ins(%a : !open) outs(%out : !m)"""


def placed(load, body):
    kernel = load("!open = !pto.tile_buf<vec, 8x8xf32, valid=?x?>\n" + function(PLACED.replace("BODY", body)))
    out = np.zeros_like(X)
    assert kernel.check(out, X).findings == []
    assert_round_trip(load, kernel, np.zeros_like(X), X)
    return out


def test_a_loop_updates_a_tile_through_a_new_name(load):
    body = """scf.for %k = %c0 to %c2 step %c1 {
      %again = pto.alloc_tile addr = %at valid_row = %c8 valid_col = %c8 : !open
      pto.tadd ins(%a, %a : !open, !open) outs(%again : !open)
    }"""
    assert_same(placed(load, body), 4 * X)


def test_a_source_with_fewer_valid_columns_is_read_as_the_device_reads_it(load):
    body = """%narrow = pto.alloc_tile addr = %at valid_row = %c8 valid_col = %c4 : !open
    pto.tadd ins(%a, %narrow : !open, !open) outs(%a : !open)"""
    assert_same(placed(load, body), 2 * X)


def test_all_that_a_file_lacks_is_reported_at_once(load):
    body = """%a = pto.alloc_tile : !t
    %b = pto.tnew ins(%a : !t) {size = 3} -> !pto.novel<2>
    scf.forall (%i) in (4) {
      pto.tinner %a : !t
    }
    %c = pto.alloc_tile : !pto.tile_buf<vec, 8x8xf7>
    pto.tneg ins(%a : !t) outs(%a : !t) {quickly}"""
    with refused("syntax", "`pto.tnew`", "`scf.forall`", "`pto.tinner`", "`f7`", "`quickly`", at="pto.tnew"):
        load(function(body))


@pytest.mark.parametrize(
    "line", ["pto.vecscope { }", "%v = pto.vmi.vload %x : !m", "%p = pto.castptr %x : !m -> !pto.ptr<f32, ub>"]
)
def test_the_register_level_gets_one_sentence(line, load):
    with refused("syntax", "register-level") as caught:
        load(function(f"{line}\npto.tnew"))
    assert "tnew" not in caught.value.message


INTEGERS = "!pto.tile_buf<vec, 8x8xi32>"
PTOAS_RULES = {
    "coalesce": f"%i = pto.alloc_tile : {INTEGERS}  pto.mgather ins(%x, %i : !m, {INTEGERS}) outs(%a : !t)",
    "no scratch": "%i = pto.alloc_tile : !i  pto.tpow ins(%i, %i, %i : !i, !i, !i) outs(%i : !i)".replace(
        "!i", INTEGERS
    ),
    "one shape": "%b = pto.alloc_tile : <vec, 8x16xf16>  pto.tcvt ins(%a : !t) outs(%b : <vec, 8x16xf16>)",
    "to place": '%r = pto.reserve_buffer {name = "r", size = 32, location = <vec>, auto = true, base = 0} -> i32',
}


@pytest.mark.parametrize("rule", PTOAS_RULES)
def test_what_ptoas_would_refuse_is_refused(rule, load):
    with refused("operand", "PTOAS refuses", rule):
        load(function(LOAD + PTOAS_RULES[rule]))


def test_scratch_that_a5_never_touches_takes_no_room(load):
    big = "!pto.tile_buf<vec, 80x512xi16>"
    tiles = "".join(f"%{name} = pto.alloc_tile : {big}\n" for name in "abcd")
    text = function(f"{tiles}pto.txor ins(%a, %b, %c : {big}, {big}, {big}) outs(%d : {big})", "", "a5")
    assert "TXOR" in load(text).emit("cpp")


def test_a_soft_barrier_counts_the_cores_that_take_part(load):
    meet = "pto.syncall(%counter, %two : !pto.ptr<i32>, i32) mode = <soft>, core_type = <aiv_only>"
    body = f"""%two = arith.constant 2 : i32  %0 = pto.get_block_idx  %block = arith.index_cast %0 : i64 to index
    %takes_part = arith.cmpi slt, %block, %c2 : index
    scf.if %takes_part {{ {meet} }}"""
    kernel, counter = load(function(body, "%counter: !pto.ptr<i32>")), np.zeros(1, np.int32)
    assert kernel.check(counter, blocks=3).findings == [] and counter[0] == 2
    assert [finding.kind for finding in kernel.check(counter, blocks=1).findings] == ["deadlock"]
    assert "sync_all_mode<soft>" in (text := kernel.emit("pto")) and load(text).emit("pto") == text
    assert "SYNCALL<SyncAllMode::Soft, SyncCoreType::AIVOnly>(" in kernel.emit("cpp")


def test_a_core_pops_the_half_that_it_names(load):
    other = "%id = pto.get_subblock_idx  %one = arith.constant 1 : i64  %other = arith.xori %id, %one : i64\n"
    pop = re.search(r"%\w+ = pto.tpop_from_aic {split = 1}", MATMUL_RELU)[0]
    out, written = product(load, MATMUL_RELU.replace(pop, f"{other}{pop} aiv_subblockid(%other)"))
    assert_same(out, np.roll(np.maximum(PRODUCT, 0), len(PRODUCT) // 2, 0))
    assert "aiv_subblockid(" in written
