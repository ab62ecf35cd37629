"""The calls that are not a function of the instruction's name, with its operands as they are."""

from collections.abc import Callable
from dataclasses import replace

from ptile.cpp.writer import convolution
from ptile.cpp.writer.calls import regular, spelled_call
from ptile.cpp.writer.lookups import write_lookup
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.cpp.writer.types import element_type
from ptile.errors import PtileError, located_at
from ptile.ir.access import tile_access
from ptile.ir.expr import Var, same
from ptile.ir.indexed_steps import COUNT_BITS
from ptile.ir.program import Call
from ptile.isa.control.debug import conversion_of
from ptile.isa.declare.spelling import Handlers
from ptile.machine.dtypes import DType, f32, i32, u32
from ptile.machine.enums import Pipe

Result = Callable[[], str] | None  # spells the call's scalar result, if that is needed
SPECIAL = Handlers[Callable[[Operands, Call], Result]]()
SPECIAL.of("mgather", "mscatter")(write_lookup)


def write_call(out: Operands, call: Call) -> Result:
    with located_at(call.location):
        return SPECIAL.get(call.op, regular)(out, call)


def _member(out: Operands, call: Call, name: str) -> str:
    if call.arguments["tile"].spec.conv:
        fix = "use pt.set_conv, or treshape a plain tile onto it"
        raise PtileError("operand", f"{call.op}: in C++, a ConvTile has no valid size and no elements", fix)
    return f"{out.tile(call.arguments['tile']).within(Binding.ATOM)}.{name}"


def _number(out: Operands, call: Call, text: str, dtype: DType) -> str:
    """An element, as a run-time scalar."""
    assert call.result is not None
    return text if dtype.is_integer or dtype.name == "f32" else f"{out.scalars.type(call.result.kind)}({text})"


def _position(out: Operands, call: Call) -> str:
    """Of a tile's element, from the first."""
    valid = Var("rows"), Var("cols")
    out.scalars.names |= dict(zip(valid, (f"int64_t({_member(out, call, f'GetValid{a}()')})" for a in ("Row", "Col"))))
    access = tile_access(call.arguments["tile"], 0, valid)
    return out.scalars(access.rows.offset(call.arguments["row"]) + access.cols.offset(call.arguments["col"]))


@SPECIAL.of("set_valid")
def _set_valid(out: Operands, call: Call) -> None:
    tile, *valid = call.arguments.values()
    setter, sizes = out.dynamic_sides(out.choices(tile)[0], valid)
    out.call(_member(out, call, setter), *sizes)


@SPECIAL.of("get_address")
def _get_address(out: Operands, call: Call) -> Result:
    return lambda: (
        f"int64_t(reinterpret_cast<uintptr_t>({out.tile(call.arguments['tile']).within(Binding.ATOM)}.data()))"
    )


@SPECIAL.of("get_pointer")
def _get_pointer(out: Operands, call: Call) -> Result:
    return lambda: f"reinterpret_cast<int64_t>({out.pointer(call.arguments['src'].view).text})"


@SPECIAL.of("get_local", "set_local")
def _local_element(out: Operands, call: Call) -> Result:
    """Each element is a variable."""
    return lambda: out.scalars(call.arguments["value"])


@SPECIAL.of("get_valid")
def _get_valid(out: Operands, call: Call) -> Result:
    return lambda: _member(out, call, "GetValidCol()" if call.arguments["axis"] else "GetValidRow()")


@SPECIAL.of("get_value")
def _get_value(out: Operands, call: Call) -> Result:
    dtype = call.arguments["tile"].spec.dtype
    return lambda: _number(out, call, f"{_member(out, call, 'GetValue')}({_position(out, call)})", dtype)


@SPECIAL.of("set_value")
def _set_value(out: Operands, call: Call) -> None:
    value = out.scalars.element(call.arguments["value"], call.arguments["tile"].spec.dtype)
    out.call(_member(out, call, "SetValue"), _position(out, call), value)


@SPECIAL.of("load_scalar")
def _load_scalar(out: Operands, call: Call) -> Result:
    view = call.arguments["src"].view

    def spell() -> str:
        if view.source in out.export.written and not call.arguments["cached"]:
            return _number(out, call, out.scalars.helper("load", out.pointer(view).text), view.dtype)
        base = out.pointer(replace(view, offset=0)).within(Binding.ATOM)
        return _number(out, call, f"{base}[{out.scalars(view.offset)}]", view.dtype)

    return spell


@SPECIAL.of("store_scalar")
def _store_scalar(out: Operands, call: Call) -> None:
    view = call.arguments["dst"].view
    text = out.scalars.element(call.arguments["value"], view.dtype)
    if call.arguments["cached"]:
        out.line(f"*{out.pointer(view).within(Binding.ATOM)} = {text};")
    else:
        out.scalars.helpers.add("store")
        out.call("ptile::store", out.pointer(view).text, text)


@SPECIAL.of("dcci")
def _dcci(out: Operands, call: Call) -> None:
    tensor = call.arguments["view"]
    place = out.pointer(tensor.view).within(Binding.ATOM) if tensor is not None else "0"
    lines = "ENTIRE_DATA_CACHE" if tensor is None else "SINGLE_CACHE_LINE"
    out.call("dcci", f"(__gm__ void*){place}", f"cache_line_t::{lines}")


@SPECIAL.of("dsb")
def _dsb(out: Operands, call: Call) -> None:
    if call.arguments["fence"]:
        out.call("pipe_barrier", "PIPE_ALL")
    out.call("dsb", "DSB_DDR")


@SPECIAL.of("print_scalar")
def _print_scalar(out: Operands, call: Call) -> None:
    """The value is cast to the type that the conversion takes."""
    conversion = conversion_of(format := call.arguments["format"])
    assert conversion
    type = "float" if conversion[3] in "fFeEgG" else "int64_t" if conversion[2] in ("l", "ll", "z") else "int32_t"
    text = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in format.encode())
    out.call("cce::printf", f'"{text}"', f"{type}({out.scalars(call.arguments['value'])})")


@SPECIAL.of("taddrelu")
def _taddrelu(out: Operands, call: Call) -> None:
    dst = call.arguments["dst"]
    regular(out, replace(call, op="tadd"))
    out.call("pipe_barrier", "PIPE_V")
    regular(
        out,
        replace(call, op="tmaxs", arguments={"dst": dst, "src": dst, "scalar": 0, "tmp": None, "precision": "DEFAULT"}),
    )


@SPECIAL.of("tmrgsort")
def _tmrgsort(out: Operands, call: Call) -> Result:
    """The result packs how many records each list gave. PTO counts them only where a list may run out."""
    if "executed" not in call.arguments:
        regular(out, call)
        return None
    executed = out.names.fresh("executed")
    out.line(f"MrgSortExecutedNumList {executed};")
    regular(out, call, executed=executed)
    lists = [tile for name, tile in call.arguments.items() if name.startswith("src") and tile]
    counts = [f"{executed}.mrgSortList{k}" for k in range(len(lists))]
    if not call.arguments["exhausted"]:
        counts = [f"{out.tile(t).within(Binding.ATOM)}.GetValidCol() / {64 // t.spec.dtype.bits}" for t in lists]
    return lambda: " | ".join(f"int64_t({count}) << {COUNT_BITS * k}" for k, count in enumerate(counts))


@SPECIAL.of("set_wait_flag")
def _set_wait_flag(out: Operands, call: Call) -> None:
    for half in ("set_flag", "wait_flag"):
        regular(out, replace(call, op=half))


@SPECIAL.of("set_cross_core_flag")
def _set_cross_core_flag(out: Operands, call: Call) -> None:
    pipe, flag_id, mode = (call.arguments[name] for name in ("pipe", "flag_id", "mode"))
    out.call("ffts_cross_core_sync", f"PIPE_{pipe}", f"getFFTSMsg({mode}, {out.scalars(flag_id)})")


@SPECIAL.of("wait_cross_core_flag")
def _wait_cross_core_flag(out: Operands, call: Call) -> None:
    pipe = [] if out.target.name == "a2a3" else [f"PIPE_{call.arguments['pipe']}"]
    out.call("wait_flag_dev", *pipe, out.scalars(call.arguments["flag_id"]))


@SPECIAL.of("pipe_barrier")
def _pipe_barrier(out: Operands, call: Call) -> None:
    """A5 keeps its vector instructions in order, and its compiler refuses a barrier between them."""
    if not (out.target.name == "a5" and call.arguments["pipe"] == "V"):
        regular(out, call)


@SPECIAL.of("syncall")
def _syncall(out: Operands, call: Call) -> None:
    if "workspace" not in call.arguments:
        regular(out, call)
        return
    workspace, used, scope = call.arguments.values()
    counter = out.tensor(replace(workspace.view, shape=(1,), strides=(1,), limits=()))
    out.call(f"SYNCALL<SyncAllMode::Soft, SyncCoreType::{scope}>", counter, f"int32_t({out.scalars(used)})")


@SPECIAL.of("tsync")
def _tsync(out: Operands, call: Call) -> None:
    """Its events have become flags already."""
    if call.arguments["pipe"] is not None:
        out.call("pipe_barrier", f"PIPE_{call.arguments['pipe']}")


@SPECIAL.of("tprefetch_async")
def _tprefetch_async(out: Operands, call: Call) -> None:
    array = out.objects[call.arguments["src"].view.source]
    out.line(f"// TPREFETCH_ASYNC of {array} is left out: it needs a PrefetchAsyncContext, which the host sets up.")


@SPECIAL.of("tquant")
def _tquant(out: Operands, call: Call) -> None:
    """Its further results, and its offset, are passed by address."""
    if call.arguments.get("exp_zz") is not None:
        if out.target.is_device or call.arguments["scale_alg"] != "OCP":
            message = "tquant: C++ has `exp_zz` only in the CPU simulator, and there with no `scale_alg`"
            raise PtileError("operand", message, "put the exponents in boxes with tmov(dst, exp, tmp)")
        regular(out, call, "quant_type! store_mode! scale_alg", **_addresses(out, call))
    else:
        _with_scratch_on_devices(out, call, **_addresses(out, call))


@SPECIAL.of("tgather")
def _tgather(out: Operands, call: Call) -> None:
    given = dict(call.arguments)
    if (bound := given.pop("k_fill", None)) is not None:
        out.call("TEXPANDS", out.tile(given["k_value"]).text, out.scalars.element(bound, given["k_value"].spec.dtype))
        _pipe_barrier(out, Call("pipe_barrier", 0, {"pipe": Pipe.V}, location=call.location))
    regular(out, replace(call, arguments=given))


@SPECIAL.of("tpartargmax", "tpartargmin")
def _tpartargmax(out: Operands, call: Call) -> None:
    if out.target.is_device and not (dtype := call.arguments["dst"].spec.dtype).is_float:
        raise PtileError("operand", f"{call.op}: C++ takes no {dtype} values on {out.target}", "convert them to f32")
    regular(out, call)


def _addresses(out: Operands, call: Call) -> dict[str, str]:
    tiles = {name: call.arguments.get(name) for name in ("offset", "exp", "max", "scaling", "exp_zz")}
    return {name: f"&{out.tile(tile).within(Binding.ATOM)}" for name, tile in tiles.items() if tile}


@SPECIAL.of("set_quant_scalar")
def _set_quant_scalar(out: Operands, call: Call) -> None:
    kind = "int8_t" if call.arguments["signed"] else "uint8_t"
    out.call(f"SET_QUANT_SCALAR<{kind}>", out.scalars.element(call.arguments["scale"], f32))


@SPECIAL.of("treshape")
def _treshape(out: Operands, call: Call) -> None:
    """TRESHAPE takes no `ConvTile`, and in the CPU simulator it does not go between integers and floats."""
    dst, src = call.arguments["dst"], call.arguments["src"]
    if dst.spec.conv or src.spec.conv or dst.spec.dtype.is_integer != src.spec.dtype.is_integer:
        address = f"reinterpret_cast<uintptr_t>({out.tile(src).within(Binding.ATOM)}.data())"
        out.call("TASSIGN", out.tile(dst).text, address)
    else:
        regular(out, call)


@SPECIAL.of("tsubview")
def _tsubview(out: Operands, call: Call) -> None:
    """The CPU simulator's TSUBVIEW takes one element type. This is what a device's does."""
    dst, src, row, col = call.arguments.values()
    spec = src.spec
    if element_type(dst.spec.dtype) == element_type(spec.dtype) or spec.layout != "ND" or spec.dtype.bits < 8:
        regular(out, call)
        return
    start, offset = f"{out.tile(src).within(Binding.ATOM)}.data()", row * spec.cols + col
    if not same(offset, 0):
        start += f" + {out.scalars.code(offset).within(Binding.SUM)}"
    out.call("TASSIGN", out.tile(dst).text, f"reinterpret_cast<uintptr_t>({start})")


@SPECIAL.of("tsel")
def _tsel(out: Operands, call: Call) -> None:
    """TSEL wants its three tiles of one type. What it calls on a device does not."""
    tiles = [call.arguments[name] for name in ("dst", "src0", "src1")]
    types = {(tile.spec, out.export.valid[out.choices(tile)[0]]) for tile in tiles}
    function, arguments = spelled_call(out, call)
    out.call(function if len(types) == 1 else f"{function}_IMPL", *arguments)


@SPECIAL.of("tci", "tcvt")
def _with_scratch_on_devices(out: Operands, call: Call, **spelled: str) -> None:
    """The CPU simulator has only the form without `tmp`."""
    if call.arguments.get("tmp") is None:
        regular(out, call, **spelled)
        return
    out.line("#ifdef __CPU_SIM")
    regular(out, replace(call, arguments={**call.arguments, "tmp": None}), **spelled)
    out.line("#else")
    regular(out, call, **spelled)
    out.line("#endif")


@SPECIAL.of("set_conv")
def _set_conv(out: Operands, call: Call) -> None:
    tile, shape, padding = call.arguments.values()
    convolution.adjust(out, out.tile(tile).within(Binding.ATOM), tile.spec.conv, shape, padding)


@SPECIAL.of("timg2col")
def _timg2col(out: Operands, call: Call) -> None:
    if out.target.name == "a5":  # it must be told the pitch of the result, which it keeps with the repeat settings
        src, mode = call.arguments["src"], call.arguments["mode"]
        out.call(f"{out.tile(src).within(Binding.ATOM)}.SetDstStride", convolution.result_pitch(out, call))
        if mode.endswith("MANUAL"):
            regular(out, Call("set_img2col_rpt", 0, {"src": src, "mode": mode}, location=call.location))
    regular(out, call)


@SPECIAL.of("tmov")
def _tmov(out: Operands, call: Call) -> None:
    """TMOV miscounts the filters of most `ConvTile`s."""
    dst, src = call.arguments["dst"], call.arguments["src"]
    if src.spec.conv and dst.loc == "Right":
        out.call("TEXTRACT", out.tile(dst).text, out.tile(src).text)
    else:
        regular(out, call)


@SPECIAL.of("textract")
def _textract(out: Operands, call: Call) -> None:
    """A5's shorter overloads take no i32 accumulator, and drop the ReLU on the way to `Vec`."""
    given, slots = call.arguments, ""
    from_acc = out.target.name == "a5" and given["src"].loc == "Acc"
    if from_acc and (given["dst"].spec.dtype is i32 or given["relu"] != "NoRelu"):
        slots = "dst src acc_mode! relu" if given["dst"].loc == "Vec" else "dst src relu!"
    regular(out, call, slots)


@SPECIAL.of("tmov_fp", "textract_fp", "tinsert_fp")
def _with_scales(out: Operands, call: Call) -> None:
    """PTO has the choice of `acc_mode` only under the plain name."""
    function, arguments = spelled_call(out, call)
    out.call(function if call.arguments["acc_mode"] == "SingleModeVec0" else function.replace("_FP", "", 1), *arguments)


@SPECIAL.of("set_mad_tf32_mode", "reset_mad_mode")
def _mad_mode(out: Operands, call: Call) -> None:
    """A tile has these members only when the file is compiled for a cube core."""
    modes = [f"RoundMode::{call.arguments['mode']}"] if "mode" in call.arguments else []
    out.line("#if defined(__DAV_CUBE__)")
    out.call(_member(out, call, "SetMadTF32Mode" if modes else "ResetMadMode"), *modes)
    out.line("#endif")


@SPECIAL.of("trandom")
def _trandom(out: Operands, call: Call) -> None:
    names = {}
    for operand, kind in (("key", "TRandomKey"), ("counter", "TRandomCounter")):
        names[operand] = out.names.fresh(operand)
        words = ", ".join(out.scalars.element(word, u32) for word in call.arguments[operand])
        out.line(f"{kind} {names[operand]} = {{{words}}};")
    regular(out, call, **names)
