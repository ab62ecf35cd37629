"""The calls by which ptile's headers tell the lifter what a kernel does.

A header describes a call of an instruction with undefined functions, the *markers*, which LLVM must leave in place and
in order. `begin` opens a list of operands, and `integer`, `real` and `text` add to it. `make` turns the list into one
operand of the list around it, such as a view. `call` hands the list to an instruction or a built-in, by name.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ptile.cpp.reader import built_ins, instructions
from ptile.cpp.reader.llvm_text import LlvmInstruction, ParsedModule
from ptile.cpp.reader.memory import LiftedMemory, held_type
from ptile.cpp.reader.operands import MAKERS, CallScope
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.values import Datum, zero

MARKER = "@__ptile_"
_PLACING = frozenset({"new_tile", "copy_tile", "assign_tile", "tassign", "set_valid"})


def called_names(code: Iterable[LlvmInstruction], module: ParsedModule) -> set[str]:
    """The instructions and built-ins that this code calls."""
    symbols = set()
    for instruction in code:
        if instruction.detail.startswith(f"{MARKER}call"):
            symbol = instruction.operands[0].value
            symbols.add(symbol.operands[0].value if isinstance(symbol, LlvmInstruction) else symbol)
    return {module.string(str(symbol)) for symbol in symbols}


def is_setup(code: Iterable[LlvmInstruction], module: ParsedModule) -> bool:
    """Whether the code makes or places tiles, and does nothing with them."""
    names = called_names(code, module)
    return bool(names) and names <= _PLACING | {"get_valid"}


class Markers:
    def __init__(self, state: LiftState, memory: LiftedMemory) -> None:
        self._scope = CallScope(state, memory)
        self._lists: list[list[Any]] = []

    def call(self, instruction: LlvmInstruction, data: list[Datum]) -> Datum | None:
        marker, scope = instruction.detail.removeprefix(MARKER), self._scope
        if marker == "begin":
            self._lists.append([])
        elif marker in ("integer", "real"):
            self._lists[-1].append(data[0])
        elif marker == "text":
            self._lists[-1].append(scope.memory.text(data[0]))
        elif marker == "make":
            made = MAKERS[scope.memory.text(data[0])](scope, *self._lists.pop())
            self._lists[-1].append(made)
        else:
            name, type = scope.memory.text(data[0]), held_type(instruction.type)
            scope.site = instruction.name
            handler: Callable[..., Any] | None = built_ins.HANDLERS.get(name)
            operands = self._lists.pop()
            result = handler(scope, *operands) if handler else instructions.issue(scope, name, operands)
            return result if isinstance(result, Datum) else Datum(zero(type) if result is None else result, type)
        return None
