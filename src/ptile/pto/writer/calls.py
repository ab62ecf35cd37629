"""Instruction calls: in PTOAS's spelling where that says all of it, and otherwise as `ptile.NAME`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Op, Value, Var, kind_of, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Call
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.control.comm import EVENT
from ptile.isa.declare import table
from ptile.isa.declare.spelling import Handlers, PtoSpelling
from ptile.isa.declare.table import TABLE
from ptile.machine.dtypes import NUMBERS, DType
from ptile.machine.enums import SyncCoreType, TileSplitAxis
from ptile.passes.export import Export
from ptile.pto import spelling
from ptile.pto.scalars import WIDEST
from ptile.pto.syntax.grammar import compiled
from ptile.pto.syntax.scanner import quoted
from ptile.pto.syntax.types import element_name
from ptile.pto.writer.fifos import FifoNames
from ptile.pto.writer.formats import printed
from ptile.pto.writer.lines import Name, listed, typed
from ptile.pto.writer.operands import Views
from ptile.pto.writer.tiles import Tiles

SPECIAL = Handlers[Callable[..., bool]]()


def scalar_dtype(call: Call) -> DType | None:
    """What an instruction rounds its scalar operand to, unless it is written as `ptile.NAME`."""
    known = call.op in SPECIAL or any(record.written for record in spelling.spellings(TABLE[call.op]))
    on_data = any(isinstance(operand, Tile | GlobalTensor) for operand in call.arguments.values())
    dtype = table.scalar_dtype(call.arguments) if known and on_data else None
    return dtype if dtype in NUMBERS else None


def _scalar_type(dtype: DType) -> str:
    return dtype.name if dtype.is_float else f"i{dtype.bits}"


class CallWriter:
    """Writes instruction calls as operations.

    PTOAS gives a FIFO's slot as a view, and has no name for its offset. `offsets` has the variables that stand for
    those. If an operand comes to need one, its call is among `as_numbers` in the next draft, and is ptile's own.
    """

    def __init__(
        self, views: Views, tiles: Tiles, read: Callable[[Any], bool], export: Export, as_numbers: set[Call]
    ) -> None:
        self._written = export.written
        self._as_numbers, self.offsets = as_numbers, dict[Var, Call]()
        self._scales: dict[Call, Name | Value] = {}
        self._arrays: dict[tuple[int, str, str], Name] = {}
        self.target, self.views, self.tiles, self._is_read = export.program.target, views, tiles, read
        self.values, self.lines = views.values, views.lines
        self.fifos = FifoNames(views, tiles, export.program, tiles.program)

    def write(self, call: Call) -> None:
        own = SPECIAL.get(call.op)
        if not (own(self, call, **call.arguments) if own else self._regular(call)):
            self._by_keyword(call)

    def _operand(self, value: Any, type: str | None = None) -> Name:
        if isinstance(value, Tile):
            return self.tiles.name(value)
        if isinstance(value, GlobalTensor):
            return self.views.window(value.view)
        if isinstance(value, Fifo):
            return self.fifos.name(value)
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
        form = TABLE[call.op].forms[call.form]
        for name, parameter in form.signature.parameters.items():
            value, run_time = call.arguments[name], Expr in form.types[name]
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

    def _fits(self, slot: spelling.OperandSlot, value: Any) -> bool:
        if value is None:
            return slot.optional or slot.type.startswith("vector")
        if slot.type != "fixed":
            return True
        tensors, numbers = (value.tensors, [value.root]) if isinstance(value, Group) else ([value], [])
        numbers += [size for tensor in tensors for size in tensor.shape]
        return all(isinstance(self.values.of(number), int) for number in numbers)

    def _can_say(self, record: PtoSpelling, layout: list[spelling.OperandSlot], call: Call) -> bool:
        """Whether the call has every operand that the operation needs, and nothing that it would lose."""
        parameters = TABLE[call.op].forms[call.form].signature.parameters
        given = {key: value for key, value in call.arguments.items() if value is not None}
        said = {slot.name for slot in layout}
        said |= {x.parameter for x in record.attributes if not x.members or given.get(x.parameter) in x.members}
        rest = (
            isinstance(x, str | int) and x == parameters[key].default for key, x in given.items() if key not in said
        )
        return all(self._fits(slot, given.get(slot.name)) for slot in layout) and all(rest)

    def _regular(self, call: Call, **attributes: str) -> bool:
        """Writes the first of the instruction's operations that can say all of the call, if there is one."""
        entry = TABLE[call.op]
        for record in spelling.spellings(entry):
            if record.written and (record.result or call.result is None or not self._is_read(call.result)):
                for layout in spelling.layouts(entry, entry.forms[call.form], record):
                    if self._can_say(record, layout, call):
                        text = self._spelled(record, layout, call, attributes)
                        return self._result(call, record.result, text) if record.result else self._statement(text)
        return False

    def _spelled(
        self, record: PtoSpelling, layout: list[spelling.OperandSlot], call: Call, attributes: dict[str, str]
    ) -> str:
        operands: dict[str, list[Name]] = {"outs": [], "ins": []}
        for slot in layout:
            if (value := call.arguments.get(slot.name)) is not None or not slot.optional:
                items = call.arguments[slot.name] if slot.length else [value]
                if isinstance(value, Group):
                    items, attributes["root"] = value.tensors, f"{self.values.of(value.root)} : i32"
                operands[slot.name] = [self._in_slot(call, slot, item) for item in items]
                operands[slot.role] += operands[slot.name]
        known = {attribute.parameter: attribute for attribute in record.attributes}
        for key, parameter in TABLE[call.op].forms[call.form].signature.parameters.items():
            if key in known and (known[key].always or call.arguments[key] != (known[key].default or parameter.default)):
                attributes[known[key].key] = spelling.attribute_text(known[key], call.arguments[key])
        return printed(f"pto.{record.name}", compiled(record.format), operands, attributes, record.result)

    def _in_slot(self, call: Call, slot: spelling.OperandSlot, value: Any) -> Name:
        if slot.type.startswith("vector"):
            return self.lines.pure("counts", slot.type, f"arith.constant dense<0> : {slot.type}")
        if slot.type == "pointer":
            return self.views.pointer(value.view, value.view.offset)
        if slot.type == "flat":
            return self.views.window(replace(value.view, shape=(value.size,), strides=(1,), limits=()))
        if slot.type == "single":
            return self.views.window(replace(value.view, shape=(1,) * value.ndim))
        if not isinstance(value, int | Expr):
            return self._operand(value)
        if slot.type == "f32" and (dtype := scalar_dtype(call)) and dtype.is_float and dtype.bits < 32:
            value = self.values.build("float", self.values.of(value))  # it is still rounded to the element type first
            return self.values.named(self.values.build(dtype.name, value), "f32")
        if slot.type == "element" and (dtype := scalar_dtype(call)) and dtype.kind == "unsigned":
            signless, type = self._scalar(call, value), element_name(dtype)
            return self.lines.pure("", type, f"builtin.unrealized_conversion_cast {signless.typed} to {type}", signless)
        if slot.type == "element" or float in TABLE[call.op].forms[call.form].types[slot.name]:
            return self._scalar(call, value)
        return self._operand(value, slot.type or "index")

    def _scalar(self, call: Call, value: Value) -> Name:
        dtype = scalar_dtype(call)
        return self._operand(value, _scalar_type(dtype) if dtype else None)

    # The instructions that have a syntax of their own. Each returns whether that could express the call.

    @SPECIAL.of("set_flag", "wait_flag", "set_wait_flag")
    def _flag(self, call: Call, src_pipe: str, dst_pipe: str, event_id: Value) -> bool:
        number, pipes = self.values.of(event_id), f"<PIPE_{src_pipe}>, <PIPE_{dst_pipe}>"
        for action in call.op.split("_")[:-1]:
            if isinstance(number, int):
                self.lines.add(f"pto.{action}_flag[{pipes}, <EVENT_ID{int(number)}>]")
            else:
                self.lines.add(f"pto.{action}_flag_dyn[{pipes}, {self.values.named(number, 'index')}]")
        return True

    @SPECIAL.of("pipe_barrier")
    def _pipe_barrier(self, call: Call, pipe: str) -> bool:
        return self._statement(f"pto.barrier <PIPE_{pipe}>")

    @SPECIAL.of("get_buf", "rls_buf")
    def _get_buf(self, call: Call, pipe: str, buf_id: Value, mode: int) -> bool:
        number = self._id(buf_id)
        name = f"pto.{call.op}{'_dyn' * isinstance(number, Name)}"
        return self._statement(f"{name}[#pto.pipe<PIPE_{pipe}>, {number}, {mode}]")

    def _id(self, value: Value) -> int | Name:
        number = self.values.of(value)
        return int(number) if isinstance(number, int) else self.values.named(number, "index")

    def _signal(self, name: str, pipe: str, flag_id: Value, options: str = "") -> bool:
        is_allowed = self.target.name != "a5" or pipe in spelling.SIGNALLING_PIPES
        return is_allowed and self._statement(f"pto.{name} <PIPE_{pipe}>, {self._id(flag_id)}{options}")

    @SPECIAL.of("set_cross_core_flag")
    def _set_cross_core_flag(self, call: Call, pipe: str, flag_id: Value, mode: int) -> bool:
        return self._signal("sync.set", pipe, flag_id, f" {{ffts_mode = {mode} : i32}}")

    @SPECIAL.of("wait_cross_core_flag")
    def _wait_cross_core_flag(self, call: Call, flag_id: Value, pipe: str) -> bool:
        return self._signal("sync.wait", pipe, flag_id)

    @SPECIAL.of("set_intra_block", "wait_intra_block")
    def _intra_block(self, call: Call, pipe: str, flag_id: Value) -> bool:
        return self._signal(call.op, pipe, flag_id)

    @SPECIAL.of("syncall")
    def _syncall(self, call: Call, core_type: str | None, workspace: Any = None, used_cores: Value = 0) -> bool:
        scope = next(word for word, known in spelling.CORE_TYPES.items() if known == (core_type or SyncCoreType.Mix))
        operands = [self.views.pointer(workspace.view, workspace.view.offset)] if workspace is not None else []
        operands += [] if same(used_cores, 0) else [self._operand(used_cores, "i32")]
        mode = f"mode = #pto.sync_all_mode<{'soft' if operands else 'hard'}>"
        return self._statement(f"pto.syncall({typed(operands)}) {mode}, core_type = #pto.sync_core_type<{scope}>")

    @SPECIAL.of("tsync")
    def _tsync(self, call: Call, pipe: str | None) -> bool:
        return pipe is None or self._pipe_barrier(call, pipe)

    @SPECIAL.of("print_scalar")
    def _print_scalar(self, call: Call, value: Value, format: str) -> bool:
        scalar = self._operand(value, None if kind_of(value) == "float" else "i64")
        return self._statement(f"pto.print ins({quoted(format)}, {scalar.typed})")

    @SPECIAL.of("tprefetch_async")
    def _prefetch(self, call: Call, src: GlobalTensor, workspace: GlobalTensor | None) -> bool:
        if workspace is None:
            return False
        start, type = self.views.pointer(workspace.view, workspace.view.offset), "!pto.prefetch_async_context"
        start = self.views.cast(start, "!pto.ptr<i8>")
        context = self.lines.pure("context", type, f"pto.make_prefetch_async_context({start.typed}) -> {type}", start)
        row = self.views.window(replace(src.view, shape=(src.size,), strides=(1,), limits=()))
        self.lines.result("", EVENT, f"pto.tprefetch_async({typed([row, context])}) -> {EVENT}")
        return True

    @SPECIAL.of("tquant")
    def _tquant(self, call: Call, mx_alg: str | None = None, **rest: Any) -> bool:
        """PTOAS has two attributes for the one option `mx_alg`."""
        attributes = {}
        for (format, alg), known in spelling.MX_ALGORITHMS.items():
            if known == mx_alg:
                attributes["quant_type"] = f"#pto<quant_type {format}>"
                attributes |= {"quantScaleAlg": f"#pto<quant_scale_alg {alg}>"} if alg != "ocp" else {}
        return self._regular(replace(call, arguments=rest), **attributes)

    @SPECIAL.of("get_pointer")
    def _get_pointer(self, call: Call, src: GlobalTensor, number: int) -> bool:
        pointer = self.views.pointer(src.view, src.view.offset)
        return self._result(call, "i64", f"pto.ptrtoint {pointer.typed} -> i64")

    @SPECIAL.of("get_local", "set_local")
    def _local_element(self, call: Call, array: tuple[int, str, str], indices: tuple[Value, ...], value: Value) -> bool:
        _, name, type = array
        if array not in self._arrays:
            self._arrays[array] = self.lines.name(name, type, self.lines.top)
            self.lines.top.lines.append(f"{self._arrays[array]} = pto.declare_local_array -> {type}")
        place = f"{self._arrays[array]}[{listed([self.values.index(index) for index in indices])}]"
        element = type.removesuffix(">").rpartition("x")[2]
        if call.op == "get_local":
            return self._result(call, element, f"pto.local_array_get {place} : {type} -> {element}")
        return self._statement(f"pto.local_array_set {place}, {self._operand(value, element)} : {type}, {element}")

    @SPECIAL.of("set_valid")
    def _set_valid(self, call: Call, tile: Tile, rows: Value, cols: Value) -> bool:
        self.tiles.resize(self.tiles.name(tile), rows, cols)
        return True

    @SPECIAL.of("treshape", "tsubview")
    def _treshape(self, call: Call, **_: Any) -> bool:
        return self.tiles.reshape(call)

    def _offset(self, tile: Tile, row: Value, col: Value) -> Name:
        by_row = tile.spec.layout == "ND"
        (line, along), (lines, length) = ((row, col), tile.shape) if by_row else ((col, row), tile.shape[::-1])
        if isinstance(line, Op) and line.name == "floordiv" and same(line.args[1], length):
            offset = line.args[0]
            if same(along, offset % length):
                return self.values.index(offset)
        return self.values.index(along if lines == 1 else line * length + along)

    @SPECIAL.of("get_value")
    def _get_value(self, call: Call, tile: Tile, row: Value, col: Value) -> bool:
        if tile.spec.boxed or tile.spec.dtype not in NUMBERS:
            return False
        type, ins = element_name(tile.spec.dtype), [self.tiles.name(tile), self._offset(tile, row, col)]
        return self._result(call, type, f"pto.tgetval ins({typed(ins)}) outs : {type}")

    @SPECIAL.of("set_value")
    def _set_value(self, call: Call, tile: Tile, row: Value, col: Value, value: Value) -> bool:
        if tile.spec.boxed:
            return False
        ins = [self._offset(tile, row, col), self._scalar(call, value)]
        return self._statement(f"pto.tsetval ins({typed(ins)}) outs({self.tiles.name(tile).typed})")

    @SPECIAL.of("load_scalar")
    def _load_scalar(self, call: Call, src: GlobalTensor, cached: bool) -> bool:
        if src.view.dtype not in NUMBERS:
            return False
        if not cached and src.view.source in self._written:
            self._dcci(call, src)
        pointer, type = self.views.pointer(src.view, 0), element_name(src.view.dtype)
        text = f"pto.load_scalar {pointer}[{self.values.index(src.view.offset)}] : {pointer.type} -> {type}"
        return self._result(call, type, text)

    @SPECIAL.of("store_scalar")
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

    @SPECIAL.of("dcci")
    def _dcci(self, call: Call, view: GlobalTensor | None) -> bool:
        if view is None:
            return self._statement("pto.cmo.cacheinvalid all #pto.address_space<gm>")
        pointer = self.views.pointer(view.view, view.view.offset)
        return self._statement(f"pto.cmo.cacheinvalid {pointer} single_cache_line : {pointer.type}")

    @SPECIAL.of("dsb")
    def _dsb(self, call: Call, fence: bool) -> bool:
        return self._statement("pto.fence.barrier_all #pto.fence_scope<gm>")

    @SPECIAL.of("set_quant_scalar", "set_quant_vector")
    def _set_quant(self, call: Call, scale: Value | None = None, fp: Tile | None = None, signed: bool = True) -> bool:
        if not self.fifos.scaled:
            return False
        if len(self.fifos.scaled) > 1:
            self._scales[call] = self._operand(fp) if fp else self.values.of(0 if scale is None else scale)
            return True
        self.fifos.name(self.fifos.end_of_scaled())
        operand = self._operand(fp) if fp else self._operand(scale, "f32")
        return self._statement(f"pto.{call.op}({operand.typed}) {{id = 0}}")

    @SPECIAL.of("tpush", "tpop", "tfree", "talloc")
    def _on_fifo(
        self, call: Call, fifo: Fifo, split: str, tile: Tile | None = None, view: Any = None, **rest: Any
    ) -> bool:
        parameters = TABLE[call.op].forms[call.form].signature.parameters
        half = rest.pop("subblock", None)
        is_plain = all(same(value, parameters[key].default) for key, value in rest.items())
        if view is not None:
            return self._on_slot(call, fifo, split, view)
        if not (is_plain or fifo.identity in self.fifos.epilogues):
            return False
        operands = [self._operand(operand) for operand in (tile, fifo) if operand]
        if len(self.fifos.scaled) > 1 and (setter := self.fifos.scales.get(call)):
            scale = self._scales[setter]
            scale = scale if isinstance(scale, Name) else self.values.named(scale, "f32")
            self.lines.add(f"pto.{setter.op}({scale.typed}) {{id = {self.fifos.scaled.index(fifo.identity)}}}")
        text = f"pto.{call.op}({typed(operands)}) {{split = {[*TileSplitAxis].index(split)}}}"
        takes_half = half is not None and self.fifos.core == "vector" and split != TileSplitAxis.TILE_NO_SPLIT
        return self._statement(f"{text} aiv_subblockid({self._operand(half, 'i64')})" if takes_half else text)

    def _on_slot(self, call: Call, fifo: Fifo, split: str, view: GlobalTensor) -> bool:
        """A push and a free only signal, so they take any view of the slot's type where the slot is not at hand."""
        if not (model := self.fifos.model(fifo)) or call in self._as_numbers:
            return False
        pipe, type = self.fifos.name(fifo), str(self.fifos.slot_type(model))
        slot = self.views.slot(view.view) if call.result is None else None
        if not (slot and slot.block.is_open):
            strides = f"{{{spelling.SLOT_STRIDES} = array<i64: {', '.join(map(str, model.strides))}>}}"
            slot = self.lines.result("slot", type, f"pto.declare_global {strides} -> {type}")
        if (returns := TABLE[call.op].forms[call.form].returns) and call.result is not None:
            self.values.assign(call.result, offset := self.values.leaf(replace(slot, type="index")))
            self.views.add_slot(returns(call.result, fifo=fifo, view=view).view, slot)
            self.offsets[offset] = call
        return self._statement(f"pto.{call.op}({typed([slot, pipe])}) {{split = {[*TileSplitAxis].index(split)}}}")
