"""Instruction calls: in PTOAS's spelling where that says all of it, and otherwise as `ptile.NAME`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Op, Value, kind_of, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Call, Program
from ptile.ir.ranks import Group
from ptile.ir.steps import SECOND_CORE
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE
from ptile.machine.dtypes import NUMBERS, DType
from ptile.machine.enums import Pipe, TileSplitAxis
from ptile.pto import spelling
from ptile.pto.scalars import EVENT, SESSION, WIDEST
from ptile.pto.syntax.scanner import quoted
from ptile.pto.syntax.types import element_name
from ptile.pto.writer.lines import Name, listed, typed
from ptile.pto.writer.operands import FifoNames, Views
from ptile.pto.writer.tiles import Tiles

_SPELLINGS: dict[str, list[str]] = {}
for _name in spelling.INPUTS:
    _SPELLINGS.setdefault(spelling.instruction_name(_name), []).append(_name)
_SPELLINGS["tmov_fp"].append("tmov")
_INTEGER_TYPES = {"tstore": "i64", "tmov": "i64", "ttri": "i32", "tmrgsort": "i32", "trandom": "i32"}
_COUNTS = "vector<4xi16>"


def scalar_dtype(call: Call) -> DType | None:
    """What an instruction rounds its scalar operand to."""
    tiles = [
        x.spec if isinstance(x, Tile) else x.view for x in call.arguments.values() if isinstance(x, Tile | GlobalTensor)
    ]
    known = call.op in _SPELLINGS or call.op in ("set_value", "store_scalar")
    dtype = tiles[call.op in ("taxpy", "tcmps")].dtype if known else None
    return dtype if dtype in NUMBERS else None


def _scalar_type(dtype: DType) -> str:
    return dtype.name if dtype.is_float else f"i{dtype.bits}"


def _identical(a: Any, b: Any) -> bool:
    return a is b if isinstance(a, Tile | GlobalTensor) else same(a, b)


class CallWriter:
    def __init__(
        self, program: Program, views: Views, tiles: Tiles, read: Callable[[Any], bool], written: frozenset[ArrayParam]
    ) -> None:
        self._written = written
        self.target, self.views, self.tiles, self._is_read = program.target, views, tiles, read
        self.values, self.lines, self.fifos = views.values, views.lines, FifoNames(views, tiles, program)

    def write(self, call: Call) -> None:
        own = getattr(self, f"_{call.op}", None)
        if not (own(call, **call.arguments) if own else self._regular(call)):
            self._by_keyword(call)

    def _operand(self, value: Any, type: str | None = None) -> Name:
        if isinstance(value, Tile):
            return self.tiles.name(value)
        if isinstance(value, GlobalTensor):
            return self.views.window(value.view)
        if isinstance(value, Fifo):
            return self.fifos.name(value)
        if value is None:
            return self.lines.pure("counts", _COUNTS, f"arith.constant dense<0> : {_COUNTS}")
        value = self.values.of(value)
        return self.values.named(value, type or (self.values.type_of(value) if kind_of(value) == "float" else None))

    def _result(self, call: Call, type: str, operation: str) -> bool:
        assert call.result is not None
        self.values.assign(call.result, self.values.leaf(self.lines.result("", type, operation)))
        return True

    def _statement(self, text: str) -> bool:
        self.lines.add(text)
        return True

    def _by_keyword(self, call: Call) -> None:
        operands, options = [], []
        for name, parameter in TABLE[call.op].forms[call.form].signature.parameters.items():
            value, run_time = call.arguments[name], Expr in get_args(parameter.annotation)
            if isinstance(value, Group):
                members = ", ".join(self._operand(tensor).typed for tensor in value.tensors)
                operands.append(f"{name} = [{members}], root = {self._operand(value.root).typed}")
            elif isinstance(value, tuple):
                operands.append(f"{name} = [{', '.join(self._operand(item).typed for item in value)}]")
            elif isinstance(value, Tile | GlobalTensor | Fifo | Expr) or (run_time and value is not None):
                operands.append(f"{name} = {self._operand(value).typed}")
            elif isinstance(value, str | int) and value != parameter.default:
                options.append(f"{name} = {quoted(value) if isinstance(value, str) else str(value).lower()}")
            elif not isinstance(value, str | int | list | None):
                message = f"the `{name}` of {call.op} cannot be written as .pto"
                raise PtileError("operand", message, 'emit "cpp"', call.location)
        text = f"ptile.{call.op}({', '.join(operands)})" + f" {{{', '.join(options)}}}" * bool(options)
        if call.result is None or not self._is_read(call.result):
            self.lines.add(text)
        else:
            self._result(call, WIDEST[call.result.kind], f"{text} -> {WIDEST[call.result.kind]}")

    # `ins(...) outs(...)`

    def _regular(self, call: Call) -> bool:
        arguments = dict(call.arguments)
        if call.op == "tmatmul_acc" and "c" in arguments:
            arguments = {"c_out": arguments["c"], "c_in": arguments.pop("c"), **arguments}
        usable = call.result is None or not self._is_read(call.result)
        return usable and any(self._spelled(call, name, arguments) for name in _SPELLINGS.get(call.op, ()))

    def _spelled(self, call: Call, name: str, arguments: Mapping[str, Any]) -> bool:
        parameters = TABLE[call.op].forms[call.form].signature.parameters
        known = {attribute.parameter: attribute for attribute in spelling.attributes_of(name).values()}
        given = {key: value for key, value in arguments.items() if not isinstance(value, list | None)}
        options = {key: value for key, value in given.items() if key in known}
        operands = [
            value
            for key, value in given.items()
            if key not in known and not (isinstance(value, str | bool) and value == parameters[key].default)
        ]
        outs, ins = spelling.separated(name, arguments, operands)
        if len(ins) not in spelling.INPUTS[name] or ("c_in" in given) != name.endswith(".acc"):
            return False
        if any(isinstance(value, str) for value in operands) or options.get("byte", "BYTE_0") > "BYTE_1":
            return False
        try:  # it must read back as this call
            args, keywords = spelling.arranged(name, outs, ins)
            again = TABLE[call.op].match(tuple(args), options | keywords)[1]
        except PtileError:
            return False
        if not all(key in again and _identical(again[key], value) for key, value in given.items()):
            return False
        shown = [
            f"{known[key].key} = {known[key].written(value == 'BYTE_1' if key == 'byte' else value)}"
            for key, value in options.items()
            if value != parameters[key].default or key in ("mask_pattern", "exhausted", "quant_type")
        ]
        if name == "tcolsum" and len(ins) == 1 and shown:
            return False
        self._instruction(name, [self._operand(x) for x in outs], [self._input(call, name, x) for x in ins], shown)
        return True

    def _input(self, call: Call, name: str, value: Any) -> Name:
        if not isinstance(value, int | Expr):
            return self._operand(value)
        if name.startswith(("textract", "tinsert")) or name in _INTEGER_TYPES:
            return self._operand(value, _INTEGER_TYPES.get(name, "index"))
        if name == "tlrelu" and (dtype := scalar_dtype(call)) and dtype.is_float and dtype.bits < 32:
            value = self.values.build("float", self.values.of(value))
            return self.values.named(self.values.build(dtype.name, value), "f32")  # PTOAS takes only f32 here
        return self._scalar(call, value)

    def _scalar(self, call: Call, value: Value) -> Name:
        dtype = scalar_dtype(call)
        return self._operand(value, _scalar_type(dtype) if dtype else None)

    def _instruction(self, name: str, outs: list[Name], ins: list[Name], options: list[str]) -> None:
        attributes = f" {{{', '.join(options)}}}" * bool(options)
        inside, after = (attributes, "") if name in spelling.ATTRIBUTES_INSIDE else ("", attributes)
        inputs = f"{listed(ins)}{',' * (name == 'tgather' and bool(inside))}{inside} : "
        inputs += ", ".join(operand.type for operand in ins)
        if name in spelling.TYPED_ONE_BY_ONE:
            inputs = ", ".join(operand.typed for operand in ins)
        self.lines.add(f"pto.{name} ins({inputs})" + f" outs({typed(outs)})" * bool(outs) + after)

    # The instructions that have a syntax of their own. Each returns whether that could express the call.

    def _set_flag(self, call: Call, src_pipe: str, dst_pipe: str, event_id: Value, action: str = "set") -> bool:
        number, pipes = self.values.of(event_id), f"<PIPE_{src_pipe}>, <PIPE_{dst_pipe}>"
        if isinstance(number, int):
            return self._statement(f"pto.{action}_flag[{pipes}, <EVENT_ID{int(number)}>]")
        return self._statement(f"pto.{action}_flag_dyn[{pipes}, {self.values.named(number, 'index')}]")

    def _wait_flag(self, call: Call, **arguments: Any) -> bool:
        return self._set_flag(call, **arguments, action="wait")

    def _set_wait_flag(self, call: Call, **arguments: Any) -> bool:
        return self._set_flag(call, **arguments) and self._wait_flag(call, **arguments)

    def _pipe_barrier(self, call: Call, pipe: str) -> bool:
        return self._statement(f"pto.barrier <PIPE_{pipe}>")

    def _get_buf(self, call: Call, pipe: str, buf_id: Value, mode: int) -> bool:
        kind = next((name for name, known in spelling.EVENT_PIPES.items() if known == pipe), None)
        text = f"pto.{call.op}[#pto.pipe_event_type<{kind}>, {buf_id}]" + f" {{mode = {mode} : i32}}" * bool(mode)
        return bool(kind) and isinstance(buf_id, int) and self._statement(text)

    _rls_buf = _get_buf

    def _signal(self, action: str, pipe: str, flag_id: Value, options: str = "") -> bool:
        number = self.values.of(flag_id)
        shown = int(number) if isinstance(number, int) else self.values.named(number, "index")
        return self._statement(f"pto.sync.{action} <PIPE_{pipe}>, {shown}{options}")

    def _set_cross_core_flag(self, call: Call, pipe: str, flag_id: Value, mode: int) -> bool:
        options = f" {{ffts_mode = {mode} : i32}}" * (mode != 2)
        return self.target.name != "a5" and self._signal("set", pipe, flag_id, options)

    def _wait_cross_core_flag(self, call: Call, flag_id: Value, pipe: str) -> bool:
        return self.target.name != "a5" and self._signal("wait", pipe, flag_id)

    def _set_intra_block(self, call: Call, pipe: str, flag_id: Value) -> bool:
        return self.target.name == "a5" and pipe != Pipe.FIX and self._signal("set", pipe, flag_id)

    def _wait_intra_block(self, call: Call, pipe: str, flag_id: Value) -> bool:
        return self.target.name == "a5" and self._signal("wait", pipe, flag_id)

    def both_cores(self, first: Call, second: Call) -> bool:
        """On A5, PTOAS's one signal from FIX stands for one to each vector core."""
        if self.target.name != "a5" or not first.op == second.op == "set_intra_block":
            return False
        a, b = (call.arguments["flag_id"] for call in (first, second))
        paired = same(self.values.of(a + SECOND_CORE), self.values.of(b))
        return paired and {c.arguments["pipe"] for c in (first, second)} == {Pipe.FIX} and self._signal("set", "FIX", a)

    def _set_valid(self, call: Call, tile: Tile, rows: Value, cols: Value) -> bool:
        self.tiles.resize(self.tiles.name(tile), rows, cols)
        return True

    def _treshape(self, call: Call, **_: Any) -> bool:
        return self.tiles.reshape(call)

    def _build_async_session(self, call: Call, **operands: Any) -> bool:
        names = []
        for role, value in operands.items():
            if role in ("dst", "src"):  # they are contiguous, and PTOAS takes them only flat
                value = GlobalTensor.of(replace(value.view, shape=(value.size,), strides=(1,), limits=()))
            if role == "workspace":
                names.append(self.views.pointer(value.view, value.view.offset))
            else:
                names.append(self._operand(value, {"session": SESSION, "event": EVENT}.get(role)))
        type = spelling.ASYNCHRONOUS[call.op]
        return self._result(call, type, f"pto.{call.op}({typed(names)}) -> {type}")

    _tput_async = _tget_async = _wait_async_event = _test_async_event = _build_async_session

    def _offset(self, tile: Tile, row: Value, col: Value) -> Name:
        by_row = tile.spec.layout == "ND"
        (line, along), (lines, length) = ((row, col), tile.shape) if by_row else ((col, row), tile.shape[::-1])
        if isinstance(line, Op) and line.name == "floordiv" and same(line.args[1], length):
            offset = line.args[0]
            if same(along, offset % length):
                return self.values.index(offset)
        return self.values.index(along if lines == 1 else line * length + along)

    def _get_value(self, call: Call, tile: Tile, row: Value, col: Value) -> bool:
        if tile.spec.boxed or tile.spec.dtype not in NUMBERS:
            return False
        type, ins = element_name(tile.spec.dtype), [self.tiles.name(tile), self._offset(tile, row, col)]
        return self._result(call, type, f"pto.tgetval ins({typed(ins)}) outs : {type}")

    def _set_value(self, call: Call, tile: Tile, row: Value, col: Value, value: Value) -> bool:
        if tile.spec.boxed:
            return False
        ins = [self._offset(tile, row, col), self._scalar(call, value)]
        return self._statement(f"pto.tsetval ins({typed(ins)}) outs({self.tiles.name(tile).typed})")

    def _load_scalar(self, call: Call, src: GlobalTensor, cached: bool) -> bool:
        if src.view.dtype not in NUMBERS:
            return False
        if not cached and src.view.source in self._written:
            self._dcci(call, src)
        pointer, type = self.views.pointer(src.view, 0), element_name(src.view.dtype)
        text = f"pto.load_scalar {pointer}[{self.values.index(src.view.offset)}] : {pointer.type} -> {type}"
        return self._result(call, type, text)

    def _store_scalar(self, call: Call, dst: GlobalTensor, value: Value, cached: bool) -> bool:
        if not cached:
            self._dcci(call, dst)
        pointer, offset = self.views.pointer(dst.view, 0), self.values.index(dst.view.offset)
        scalar = self._scalar(call, value)
        self.lines.add(f"pto.store_scalar {scalar}, {pointer}[{offset}] : {pointer.type}, {scalar.type}")
        if not cached:
            self._dcci(call, dst)
            self._dsb(call, fence=True)
        return True

    def _dcci(self, call: Call, view: GlobalTensor | None) -> bool:
        if view is None:
            return self._statement("pto.cmo.cacheinvalid all #pto.address_space<gm>")
        pointer = self.views.pointer(view.view, view.view.offset)
        return self._statement(f"pto.cmo.cacheinvalid {pointer} single_cache_line : {pointer.type}")

    def _dsb(self, call: Call, fence: bool) -> bool:
        return self._statement("pto.fence.barrier_all #pto.fence_scope<gm>")

    def _tpush(
        self, call: Call, fifo: Fifo, split: str, tile: Tile | None = None, view: Any = None, **rest: Any
    ) -> bool:
        parameters = TABLE[call.op].forms[call.form].signature.parameters
        if view is not None or not all(same(value, parameters[key].default) for key, value in rest.items()):
            return False
        operands = [self._operand(operand) for operand in (tile, fifo) if operand]
        return self._statement(f"pto.{call.op}({typed(operands)}) {{split = {[*TileSplitAxis].index(split)}}}")

    _tpop = _tfree = _tpush
