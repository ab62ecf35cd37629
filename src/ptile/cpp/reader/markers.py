"""The calls by which ptile's headers tell the lifter what a kernel does.

A header describes a call of an instruction with undefined functions, the *markers*, which LLVM must leave in place and
in order. `begin` opens a list of operands, and `integer`, `real`, `text`, `enumerator` and `tile` add to it. `make`
turns the list into one operand of the list around it, such as a view. `call` hands the list to an instruction or a
built-in, by name.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ptile.cpp.reader import between_cores as between_cores, built_ins, conv_tiles as conv_tiles, instructions
from ptile.cpp.reader.call_graph import LEFT_OUT
from ptile.cpp.reader.llvm_text import LlvmInstruction, ParsedModule
from ptile.cpp.reader.memory import LiftedMemory, held_type
from ptile.cpp.reader.operands import HANDLERS, MAKERS, CallScope, for_each_choice
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.values import Datum, zero
from ptile.cpp.spelling import function_name
from ptile.ir.expr import cast
from ptile.ir.program import Call
from ptile.isa.control.raw import load_buffer, store_buffer
from ptile.isa.declare.table import TABLE
from ptile.machine import dtypes

MARKER = "@__ptile_"
_CALL, _NAMED_BY_SYMBOL = f"{MARKER}call", (f"{MARKER}load_buffer", f"{MARKER}store_buffer", LEFT_OUT)
_NOT_READ = "function number {} is reached, and has not been read"
# The built-ins of ptile's headers that only make tiles and events, or place and size them
_SETUP = frozenset(["new_tile", "copy_tile", "assign_tile", "tassign", "set_valid", "set_valid_side", "get_valid"])
_SETUP |= {"new_conv_tile", "note_conv_shape", "get_address", "align_k", "next_event_id"}
# A kind of core takes no part in a kernel if it calls only these built-ins, and instructions that move no data.
IDLE = _SETUP | {"get_sys_cnt", "set_ffts_base_addr", "set_atomic", "set_atomic_type"}
IDLE |= {name for e in TABLE.values() if e.role in ("tile state", "order") for name in (e.name, function_name(e))}


def called_names(code: Iterable[LlvmInstruction], module: ParsedModule) -> set[str]:
    """The instructions and built-ins that this code calls. A function that is left out is called `left_out`."""
    symbols, names = set(), set()
    for instruction in code:
        if instruction.detail.startswith(_NAMED_BY_SYMBOL):
            names.add(instruction.detail.removeprefix(MARKER).partition(".")[0])
        elif instruction.detail.startswith(_CALL):
            symbol = instruction.operands[0].value
            symbols.add(symbol.operands[0].value if isinstance(symbol, LlvmInstruction) else symbol)
    return names | {module.string(str(symbol)) for symbol in symbols}


def left_out_function(call: Call) -> int | None:
    """The number of the function that this call stands for, if that was left out."""
    is_marker = call.op == "check_that" and call.arguments["message"] == _NOT_READ
    return int(call.arguments["values"][0]) if is_marker else None


def is_setup(code: Iterable[LlvmInstruction], module: ParsedModule) -> bool:
    """Whether the code makes or places tiles, and does nothing with them."""
    names = called_names(code, module)
    return bool(names) and names <= _SETUP


class Markers:
    """Interprets the marker calls by which ptile's headers describe an instruction and its operands."""

    def __init__(self, state: LiftState, memory: LiftedMemory) -> None:
        self._scope = CallScope(state, memory)
        self._lists: list[list[Any]] = []
        self._texts: dict[object, str] = {}
        for key in built_ins.registers(state.module.text):
            self._scope.add_register(key)

    def call(self, instruction: LlvmInstruction, data: list[Datum]) -> Datum | None:
        marker, scope = instruction.detail.removeprefix(MARKER), self._scope
        if marker == "begin":
            self._lists.append([])
        elif marker in ("integer", "real"):
            self._lists[-1].append(data[0])
        elif marker == "text":
            self._lists[-1].append(self._text(data[0]))
        elif marker == "enumerator":
            self._lists[-1].append(MAKERS[marker](scope, self._text(data[0]), data[1]))
        elif marker == "tile":
            self._lists[-1].append(MAKERS[marker](scope, *data))
        elif marker == "make":
            made = MAKERS[self._text(data[0])](scope, *self._lists.pop())
            self._lists[-1].append(made)
        elif instruction.detail == LEFT_OUT:
            scope.state.check(False, "limit", _NOT_READ, data[0].value, fix="report this as a fault of ptile's")
        elif marker.startswith("call"):
            name, type = self._text(data[0]), held_type(instruction.type)
            scope.site = instruction.name
            result = for_each_choice(scope, partial(self._handle, name), self._lists.pop())
            return result if isinstance(result, Datum) else Datum(zero(type) if result is None else result, type)
        else:
            return self._in_buffer(instruction, data)
        return None

    def read_clock(self) -> Datum:
        return Datum(built_ins.read_clock(self._scope), "i64")

    def _text(self, pointer: Datum) -> str:
        if not pointer.is_constant:
            return self._scope.memory.text(pointer)
        if (key := (pointer.bases, pointer.value)) not in self._texts:
            self._texts[key] = self._scope.memory.text(pointer)
        return self._texts[key]

    def _handle(self, name: str, operands: Sequence[Any]) -> Any:
        if name in HANDLERS:
            return HANDLERS[name](self._scope, *operands)
        result = instructions.issue(self._scope, name, operands)
        return None if result is None else cast(result, "int")

    def _in_buffer(self, instruction: LlvmInstruction, data: Sequence[Datum]) -> Datum | None:
        """A load or a store through a `__ubuf__` pointer, as `address_spaces` has marked it."""
        state, type = self._scope.state, instruction.operands[1].type if len(data) == 2 else instruction.type
        if not data or not all(datum.is_number for datum in data):
            state.refuse("a struct or a pointer in the vector buffer", "read and write its numbers one by one")
        dtype = dtypes.BY_NAME[type.name] if type.is_float else dtypes.signed(8 * type.size)
        place = {"addr": data[0].value, "dtype": dtype.name}
        if len(data) == 2:
            state.builder.call(store_buffer.name, 0, {**place, "value": data[1].value}, None)
            return None
        result = state.builder.call(load_buffer.name, 0, place, "float" if type.is_float else "int")
        assert result is not None
        return Datum(result, held_type(type))
