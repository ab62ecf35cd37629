"""Emitted C++. The files in `data/cpp/` are the expected text; no compiler is needed."""

import inspect
import re
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, strategies as st

import ptile as pt
from ptile import comm
from ptile.cpp.writer.file import write
from ptile.cpp.writer.names import Names
from ptile.cpp.writer.special_calls import SPECIAL
from ptile.demos.softmax import softmax
from ptile.ir.builder import Builder
from ptile.ir.expr import Value
from ptile.ir.tensor import ArrayParam
from ptile.isa.declare.table import TABLE
from ptile.machine import dtypes, targets
from ptile.machine.enums import Choice
from ptile.passes import complete
from ptile.passes.export import Export
from tests.support.common import ROOT, python, refused
from tests.support.cpp_samples import SAMPLES

EXPECTED = ROOT / "tests" / "data" / "cpp"
X = np.zeros((16, 64), np.float32)


def body(text):
    """The kernel's statements, each on one line."""
    inside = text[text.index("__global__") :].split("\n{\n")[1].split("\n}\n")[0]
    return [line.strip() for line in re.sub(r"(?<=,)\n +", " ", re.sub(r"\(\n +", "(", inside)).splitlines()]


def parameters(text):
    return re.findall(r"(\w+)[,)]", text[text.index("__global__") :].split("\n{\n")[0])


@pytest.mark.parametrize("name", SAMPLES)
def test_the_text_of_each_sample(name):
    kernel, target, args = SAMPLES[name]
    assert kernel.emit("cpp", *args, target=target) == (EXPECTED / f"{name}.cpp").read_text()


# Every instruction


def unverified(name, number, **chosen):
    """The statements of one call. Operands are made up from the annotations, and no device rule is applied."""
    target = targets.GENERIC if "exp_zz" in TABLE[name].forms[number].signature.parameters else targets.A5
    array, builder = ArrayParam("array", dtypes.f32, None), Builder(target, lambda: None)
    form, arguments = TABLE[name].forms[number], {}
    with builder.activated():
        for key, parameter in form.signature.parameters.items():
            kinds = get_args(parameter.annotation) or (parameter.annotation,)
            if key in chosen:
                arguments[key] = chosen[key]
            elif pt.Tile in kinds and (name, key) in (("set_conv", "tile"), ("timg2col", "src")):
                builder.name_tile(tile := pt.ConvTile(pt.f32, (1, 2, 4, 4, 8)), key)
                arguments[key] = tile
            elif pt.Tile in kinds:
                builder.name_tile(tile := pt.Tile(pt.f32, (16, 64)), key)
                arguments[key] = tile
            elif pt.GlobalTensor in kinds:
                arguments[key] = pt.GlobalTensor(array.tensor(), (16, 64), (64, 1))
            elif comm.Group in kinds:
                arguments[key] = comm.Group([pt.GlobalTensor(array.tensor(), (16, 64), (64, 1))] * 2, 0)
            elif tuple[Value, ...] in kinds:
                arguments[key] = (1, 2, 4, 4, 8)[: 4 + (key == "shape")]
            elif pt.Fifo in kinds:
                arguments[key] = pt.Fifo(0, "DIR_C2V_GM", 4096, 2, gm=array.tensor())
            elif parameter.default not in (inspect.Parameter.empty, None):
                arguments[key] = parameter.default
            else:
                arguments[key] = next(iter(kinds[0])) if is_choice(parameter) else (1, 2) if ... in kinds else 1
        result = builder.call(name, number, arguments, form.result or ("int" if name in READS else None))
        if result is not None:
            builder.call("set_flag", 0, {"src_pipe": "S", "dst_pipe": "V", "event_id": result}, None)
    program = complete(builder.finish("kernel", "manual", [array], None))
    return body(write(Export(program, (), ((16, 64),) * len(program.tiles), frozenset())))


def is_choice(parameter):
    first = next(iter(get_args(parameter.annotation)), None)
    return isinstance(first, type) and issubclass(first, Choice)


READS = ("get_value", "load_scalar")
INTRINSICS = ["set_flag", "wait_flag", "pipe_barrier", "get_buf", "rls_buf", "set_intra_block", "wait_intra_block"]
OTHER_NAMES = {
    "dcci": "dcci",
    "get_address": ".data()",
    "dsb": "dsb",
    "taddrelu": "TADD",
    "print_scalar": "cce::printf",
    **{"set_valid": "SetValidShape", "get_valid": "GetValidCol", "get_value": "GetValue", "set_value": "SetValue"},
    **{"load_scalar": "array[0]", "store_scalar": "ptile::store", "set_wait_flag": "wait_flag"},
    **{"set_cross_core_flag": "ffts_cross_core_sync", "wait_cross_core_flag": "wait_flag_dev", "tsync": "pipe_barrier"},
    **{"comm_tgather": "comm::TGATHER", "comm_tscatter": "comm::TSCATTER", "build_async_session": "BuildAsyncSession"},
    **{"set_mad_tf32_mode": ".SetMadTF32Mode(RoundMode::CAST_ROUND)", "reset_mad_mode": ".ResetMadMode()"},
    **{"set_conv": "SetPadList"},
    **{"wait_async_event": ".Wait(", "test_async_event": ".Test("},
}
FORMS = [
    (name, number)
    for name in TABLE
    if TABLE[name].role not in ("check", "implied", "unwritten", "loaded")
    for number in range(len(TABLE[name].forms))
]


@pytest.mark.parametrize(("name", "number"), FORMS)
def test_every_form_has_a_spelling_with_its_tiles_and_options(name, number):
    lines = unverified(name, number)
    spelling = OTHER_NAMES.get(name, name if name in INTRINSICS else name.upper())
    call = next(line for line in reversed(lines) if spelling in line)
    signature = TABLE[name].forms[number].signature.parameters
    tiles = [key for key, p in signature.items() if pt.Tile in (p.annotation, *get_args(p.annotation))]
    assert [word for word in re.findall(r"\w+", re.sub("<.*>", "", call)) if word in tiles] == tiles

    for key, parameter in signature.items():
        if parameter.kind != parameter.KEYWORD_ONLY or (key == "precision" and not TABLE[name].cpp.algorithm):
            continue
        values = list(get_args(parameter.annotation)[0]) if is_choice(parameter) else [0, 1]
        values = ["%d", "%f"] if parameter.annotation is str else values
        without = {"exp_zz": None} if key == "scale_alg" else {}
        assert len({tuple(unverified(name, number, **{key: value}, **without)) for value in values}) == len(values), key


def test_the_irregular_spellings_name_real_instructions():
    assert {*SPECIAL, *OTHER_NAMES} <= TABLE.keys()


@pytest.mark.parametrize(
    ("name", "number", "chosen", "expected"),
    [
        ("texp", 0, {"tmp": None, "precision": "HIGH_PRECISION"}, "TEXP<ExpAlgorithm::HIGH_PRECISION>(dst, src);"),
        ("tdivs", 1, {}, "TDIVS(dst, 1.0f, src);"),
        ("tcvt", 0, {"sat_mode": "OFF"}, "TCVT(dst, src, RoundMode::CAST_RINT, SaturationMode::OFF);"),
        ("tmatmul", 0, {"phase": "Final"}, "TMATMUL<AccPhase::Final>(c, a, b);"),
        ("tstore", 0, {"phase": "Final"}, "TSTORE<STPhase::Final>(array_view, src, uint64_t(1));"),
        (
            "tstore",
            0,
            {"atomic": "AtomicAdd", "pre_quant_scalar": None},
            "TSTORE<decltype(src), decltype(array_view), AtomicType::AtomicAdd>(array_view, src);",
        ),
        (
            "tmov",
            0,
            {"relu": "NormalRelu", "pre_quant_scalar": None},
            "TMOV<decltype(dst), decltype(src), ReluPreMode::NormalRelu>(dst, src);",
        ),
        (
            "tscatter",
            0,
            {"axis": "SCATTER_COL"},
            "TSCATTER<MaskPattern::P1111, ScatterAxis::SCATTER_COL>(dst, src);",
        ),
        ("tfillpad", 0, {"mode": "Expand"}, "TFILLPAD<TFillPadMode::Expand>(dst, src);"),
        ("tci", 0, {"tmp": None}, "TCI<decltype(dst), float, false>(dst, 1.0f);"),
        ("tquant", 0, {"quant_type": "INT8_ASYM"}, "TQUANT<QuantType::INT8_ASYM>(dst, src, scale, &offset);"),
        (
            "mgather",
            0,
            {"scratch": None, "oob": "Zero"},
            "MGATHER<Coalesce::Row, GatherOOB::Zero>(dst, array_view, indexes);",
        ),
        ("syncall", 0, {"core_type": "AICOnly"}, "SYNCALL<SyncCoreType::AICOnly>();"),
        ("set_intra_block", 0, {"pipe": "FIX", "flag_id": 17}, "set_intra_block(PIPE_FIX, 17);"),
        ("wait_cross_core_flag", 0, {"pipe": "V"}, "wait_flag_dev(PIPE_V, 1);"),
        ("get_buf", 0, {"pipe": "V"}, "get_buf(PIPE_V, 1, 0);"),
    ],
)
def test_spellings(name, number, chosen, expected):
    assert unverified(name, number, **chosen)[-1] == expected


# Arguments, valid sizes and scratch


def test_sizes_and_strides_become_arguments_whether_or_not_they_are_read():
    @pt.kernel
    def kernel(out, x, unused, width: pt.Const, count):
        assert unused.shape[0] > 0
        never_read = out.shape[0] * 2  # noqa: F841
        tile = pt.Tile(x.dtype, (16, width), valid=(x.shape[0], width))
        pt.tload(tile, x[:, :width])
        pt.tstore(pt.GlobalTensor(out, (count, width), (width, 1)), tile)

    names = ["out", "x", "unused", "count"]
    names += [f"{array}_{size}" for array in names[:3] for size in ("shape0", "shape1", "stride0")]
    assert parameters(kernel.emit("cpp", X, X, X, 64, 16)) == names


def test_examples_fix_only_dtypes_and_ranks_and_are_not_written():
    x = np.ones((3, 5), np.float32)
    x.flags.writeable = False
    assert softmax.emit("cpp", x, x, 64) == softmax.emit("cpp", X, X, width=64)


def test_a_valid_size_is_static_unless_it_changes_or_is_empty():
    @pt.kernel
    def kernel(n):
        fixed, empty = pt.Tile(pt.f32, (8, 8), valid=(3, 8)), pt.Tile(pt.f32, (8, 8), valid=(0, 8))
        one, other = pt.Tile(pt.f32, (8, 8), valid=(1, 8)), pt.Tile(pt.f32, (8, 8), valid=(2, 8))
        for tile in (fixed, empty, one if n else other):
            pt.texpands(tile, 0)

    assert [
        line.removeprefix("Tile<TileType::Vec, float, 8, 8, BLayout::RowMajor, ")
        for line in body(kernel.emit("cpp", 1))
        if "Tile<" in line
    ] == [
        "3, 8> fixed;",
        "DYNAMIC, DYNAMIC> empty(0, 8);",
        "DYNAMIC, DYNAMIC> one(1, 8);",
        "DYNAMIC, DYNAMIC> other(2, 8);",
    ]


@pt.kernel(sync="auto")
def two_sums(out, x):
    tile, column = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (16, 1))
    pt.tload(tile, x)
    pt.tadd(tile, tile, tile, tile)
    for row in (0, 1):
        pt.trowsum(column, tile)
        pt.tstore(out[row, :16], column)


def test_scratch_is_shared_where_pto_needs_it_and_dropped_where_pto_has_none():
    lines = body(two_sums.emit("cpp", X, X))
    assert "TADD(tile, tile, tile);" in lines
    assert lines.count("TROWSUM(column, tile, scratch);") == 2
    assert "TASSIGN(scratch, 4160);" in lines
    assert "TASSIGN(unused_scratch, 0);" in body(two_sums.emit("cpp", X, X, target="a5"))


def test_the_flags_of_auto_sync_are_written():
    lines = body(two_sums.emit("cpp", X, X))
    between = lines[lines.index("TLOAD(tile, x_view);") : lines.index("TADD(tile, tile, tile);")]
    assert [line.rpartition(",")[0] for line in between[1:]] == [
        "set_flag(PIPE_MTE2, PIPE_V",
        "wait_flag(PIPE_MTE2, PIPE_V",
    ]


def test_scratch_that_does_not_fit_is_refused():
    @pt.kernel
    def kernel():
        tile, column = pt.Tile(pt.f32, (16, 2048)), pt.Tile(pt.f32, (16, 1))
        pt.texpands(tile, 1)
        pt.trowsum(column, tile)

    with refused("capacity", at="trowsum"):
        kernel.emit("cpp")


def test_an_unsplit_fifo_on_a5_is_left_to_the_first_vector_core():
    @pt.kernel(target="a5")
    def kernel():
        pipe = pt.Fifo(0, "DIR_V2C", 1024, 2)
        with pt.vector():
            part = pt.Tile(pt.f32, (16, 16), blayout="ColMajor", slayout="RowMajor")
            pt.tpush(pipe, part)
        with pt.cube():
            pt.tpop(pipe, pt.Tile(pt.f32, (16, 16), loc="Mat"))

    lines = body(kernel.emit("cpp"))
    assert "TPipe<0, Direction::DIR_V2C, 1024, 2, 2, true> pipe(nullptr, 0, 0);" in lines
    assert lines.count("if (get_subblockid() == 0) {") == 1
    assert lines[lines.index("if (get_subblockid() == 0) {") + 1].startswith("TPUSH<")


# Text and bad input


@given(st.lists(st.text(max_size=4) | st.sampled_from(["x", "x_2", "int", "int_", "EOF", "*/", "a\\\n"]), max_size=12))
def test_any_names_become_distinct_identifiers(wanted):
    names = Names()
    given = [names.fresh(name) for name in wanted]
    assert len(set(given)) == len(given)
    assert all(re.fullmatch(r"[A-Za-z]([A-Za-z0-9]|_(?!_))*", name) and name not in ("int", "EOF") for name in given)


def test_the_text_does_not_depend_on_the_process():
    script = "from tests.support.cpp_samples import *\n"
    script += "k, _, args = SAMPLES['control_flow']; print(k.emit('cpp', *args), end='')"
    result = python("-c", script, cwd=ROOT)
    assert result.stdout == (EXPECTED / "control_flow.cpp").read_text(), result.stderr


def test_bad_calls_are_refused():
    with refused("operand", "'c'", "cpp", at="emit"):
        softmax.emit("c", X, X, 64)
    with refused("operand", "format first", at="emit"):
        softmax.emit(X, X, 64)
    with refused("operand", "takes 3 arguments", at="emit"):
        softmax.emit("cpp")
    with refused("operand", "a6", at="emit"):
        softmax.emit("cpp", X, X, 64, target="a6")


def test_a_fifo_inside_a_loop_is_refused():
    @pt.kernel(target="a5")
    def kernel(n):
        for _ in range(n):
            pipe = pt.Fifo(0, "DIR_V2C", 1024, 2)
            with pt.vector():
                pt.tpush(pipe, pt.Tile(pt.f32, (16, 8)))

    with refused("operand", "inside a loop", at="tpush"):
        kernel.emit("cpp", 1)


def test_a_tile_that_is_moved_at_once_gets_no_first_address():
    @pt.kernel
    def kernel():
        column = pt.Tile(pt.f32, (8, 1))
        row = pt.Tile(pt.f32, (1, 8))
        pt.treshape(row, column)
        pt.texpands(row, 1)

    assert body(kernel.emit("cpp"))[-4:-1] == [
        "TASSIGN(column, 0);",
        "Tile<TileType::Vec, float, 1, 8> row;",
        "TRESHAPE(row, column);",
    ]


def test_a_loaded_kernel_needs_no_arguments_and_keeps_its_scalar_types(tmp_path):
    (tmp_path / "k.pto").write_text("""
        module {
          func.func @third(%out: !pto.ptr<i32>, %n: i32) {
            %c0 = arith.constant 0 : index
            %c3 = arith.constant 3 : i32
            %part = arith.divsi %n, %c3 : i32
            pto.store_scalar %part, %out[%c0] : !pto.ptr<i32>, i32
            return
          }
        }""")
    text = pt.load(tmp_path / "k.pto").emit("cpp")
    assert "void third(__gm__ int32_t* out, int32_t n)" in text
    assert "int64_t(n) / 3" in text


def test_a_tile_with_converted_sizes_is_not_a_function_declaration():
    @pt.kernel
    def kernel(rows, cols):
        tile = pt.Tile(pt.f32, (8, 8), valid=(int(rows), int(cols)))
        pt.texpands(tile, 1)

    assert "> tile((int64_t(rows)), int64_t(cols));" in kernel.emit("cpp", 1.0, 2.0)


def test_a_fifo_in_global_memory_on_a5_also_suits_the_cpu_simulator():
    @pt.kernel(target="a5")
    def kernel(ring):
        pipe = pt.Fifo(0, "DIR_C2V_GM", 1024, 2, gm=ring)
        with pt.cube():
            pt.tpush(pipe, pt.Tile(pt.f32, (16, 16), loc="Acc"), split="TILE_UP_DOWN")
        with pt.vector():
            pt.tpop(pipe, pt.Tile(pt.f32, (8, 16)), split="TILE_UP_DOWN")

    text = kernel.emit("cpp", X)
    assert "#ifdef __CPU_SIM\n#define DIR_C2V_GM DIR_C2V\n#endif" in text
    assert body(text)[-5:-2] == [
        "#ifdef __CPU_SIM",
        "TFREE<decltype(pipe), TileSplitAxis::TILE_UP_DOWN>(pipe);",
        "#endif",
    ]


def test_what_the_cpu_simulator_and_the_wrappers_of_pto_lack_is_spelled_otherwise():
    @pt.kernel(sync="auto")
    def kernel():
        wide, narrow, bits = pt.Tile(pt.f32, (2, 256)), pt.Tile(pt.f32, (2, 8)), pt.Tile(pt.i32, (1, 8))
        mask, tmp = pt.Tile(pt.u8, (2, 32)), pt.Tile(pt.i32, (1, 192))
        pt.tsubview(bits, wide, 1, 8)
        pt.tci(bits, 0, tmp)
        pt.tsel(narrow, mask, narrow, narrow, tmp)
        pt.tsel(narrow, mask, wide, narrow, tmp)

    lines = body(kernel.emit("cpp"))
    assert "TASSIGN(bits, reinterpret_cast<uintptr_t>(wide.data() + 264));" in lines
    assert {"TSEL(narrow, mask, narrow, narrow, tmp);", "TSEL_IMPL(narrow, mask, wide, narrow, tmp);"} <= set(lines)
    in_simulator, _, on_device = lines[lines.index("#ifdef __CPU_SIM") + 1 :][:3]
    assert in_simulator.endswith("(bits, 0);") and "(bits, 0, " in on_device
