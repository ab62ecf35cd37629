"""Lifts the instructions inside a basic block. Each gives a `Datum`, and may add statements to the program."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import TypeAlias

from ptile.cpp.reader import arithmetic, tile_names
from ptile.cpp.reader.llvm_text import BINARY, CASTS, LlvmInstruction, Operand, ParsedFunction
from ptile.cpp.reader.llvm_types import BYTE, LlvmType
from ptile.cpp.reader.markers import MARKER, Markers
from ptile.cpp.reader.memory import LiftedMemory, held_type
from ptile.cpp.reader.simplify import PIN, UNSET
from ptile.cpp.reader.state import LiftState, plain_name
from ptile.cpp.reader.values import Datum, either, zero
from ptile.errors import PtileError
from ptile.ir import c_types
from ptile.ir.expr import Expr, Float, Op, any_of
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM

Lifted: TypeAlias = Datum | tuple["Lifted", ...]

# The variables that the headers declare for a core to find its place
_BUILT_IN = {"@block_idx": BLOCK_IDX, "@block_num": BLOCK_NUM}
_BUILT_IN |= {"@__ptile_subblock_idx": SUBBLOCK_IDX, "@__ptile_subblock_num": SUBBLOCK_NUM}
_IGNORED: tuple[str, ...] = (
    "@llvm.assume",
    "@llvm.experimental.noalias",
    "@llvm.invariant.",
    "@llvm.prefetch",
)
_IGNORED += (f"@{PIN}", "@llvm.stackrestore")
_OF_PARTS = re.compile(r"(\.extract\.|\.insert\.(?:ext|shift))|\.insert|^%bf\.clear")
_OF_ODD_WIDTHS = frozenset(["trunc", "zext", "and", "or", "xor", "shl", "lshr", "select", "freeze"])
_OF_ODD_WIDTHS |= {"load", "store", "ashr", "sext"}


def _symbol(operand: Operand) -> object:
    """The global that a constant pointer points into."""
    while isinstance(operand.value, LlvmInstruction):
        operand = operand.value.operands[0]
    return operand.value


def _readable(symbol: str) -> str:
    """The name inside a mangled symbol, without its types."""
    names, rest = [], re.sub(r"^@_ZZ?N?[KL]?(St)?", lambda found: "3std" * bool(found[1]), symbol)
    while found := re.match(r"L?(\d+)", rest):
        names.append(rest[found.end() :][: int(found[1])])
        rest = rest[found.end() + int(found[1]) :]
    if symbol.startswith("@_ZZ") and (local := re.search(r"E\d+(\w+)$", rest)):  # a function's static variable
        return local[1]
    return "::".join(name for name in names if name != "__1") or symbol[1:].rpartition(".")[2]


def _filled(type: LlvmType, is_set: bool) -> Lifted:
    if type.is_aggregate:
        return tuple(_filled(member, is_set) for _, member in type.members())
    return Datum(zero(held_type(type)), held_type(type)) if is_set else Datum.unset(held_type(type))


def _flattened(value: Lifted) -> list[Datum]:
    return [value] if isinstance(value, Datum) else [datum for member in value for datum in _flattened(member)]


def _inserted(whole: Lifted, path: list[int], part: Lifted) -> Lifted:
    if not path:
        return part
    assert isinstance(whole, tuple)
    return (*whole[: path[0]], _inserted(whole[path[0]], path[1:], part), *whole[path[0] + 1 :])


class Evaluator:
    """Turns LLVM's instructions into values of the IR.

    `values` has what each of the function's SSA names, and each global that it has used, stands for.
    """

    def __init__(self, state: LiftState, function: ParsedFunction) -> None:
        self._state, self.memory = state, LiftedMemory(state)
        self.markers = Markers(state, self.memory)
        self.values: dict[str, Lifted] = {}
        instructions = [made for block in function.blocks.values() for made in (*block.phis, *block.body)]
        self.definitions = {made.name: made for made in instructions}
        self._uses = Counter(
            name for made in instructions for x in made.operands if isinstance(name := _symbol(x), str)
        )

    def start_statics(self) -> None:
        """Each core has its own copy of a static variable, which has its first value when the kernel starts."""
        for symbol in self._uses:
            if symbol[0] == "@" and (found := self._state.module.variable(symbol)) and not found[1]:
                self.values[symbol] = pointer = self.memory.allocate(_readable(symbol), found[0].type)
                self._store(pointer, found[0])

    def locate(self, instruction: LlvmInstruction) -> None:
        self._state.draft.here = self._state.debug.location(instruction.place) or self._state.draft.here

    def run(self, instruction: LlvmInstruction) -> None:
        self.locate(instruction)
        try:
            key, known = self._key(instruction), self._state.known
            result = known.get(key) or self._result(instruction)
        except PtileError as error:
            error.location = self._state.draft.here
            raise
        if result is not None:
            self.define(instruction.name, result)
            if key:  # an entry from outside this branch must stay, as a name that is given here ends with it
                known.setdefault(key, self.values[instruction.name])

    def define(self, name: str, value: Lifted) -> None:
        """A value that is used more than once is computed once."""
        if isinstance(value, Datum) and isinstance(value.value, Op) and self._uses[name] > 1:
            value = replace(value, value=self._state.hold(value.value, name))
        self.values[name] = value

    def _key(self, instruction: LlvmInstruction) -> Hashable:
        """The same for instructions that are sure to give the same result, so that `a - b` is checked only once."""
        op, detail = instruction.op, instruction.detail
        if not (op in BINARY or op in CASTS or op == "icmp" or ".with.overflow." in detail):
            return None
        operands = (self.lifted(x) if isinstance(x.value, str) else repr(x.value) for x in instruction.operands)
        return op, detail, instruction.type.name, instruction.operands[0].type.name, instruction.flags, *operands

    def lifted(self, operand: Operand) -> Lifted:
        type, value = operand
        if isinstance(value, str):
            if value in ("undef", "zeroinitializer"):
                return _filled(type, value != "undef")
            if value not in self.values:
                self.values[value] = self._global(value)
            return self.values[value]
        if isinstance(value, tuple):
            return tuple(map(self.lifted, value))
        if isinstance(value, LlvmInstruction):
            result = self._result(value)
            assert result is not None
            return result
        number = Float(value) if isinstance(value, float) else bool(value) if type.name == "i1" else value
        return Datum(number, held_type(type))

    def datum(self, operand: Operand) -> Datum:
        """For copying: it need not have been set."""
        if not isinstance(value := self.lifted(operand), Datum):
            self._state.refuse("a choice between whole structs", "choose between their members")
        return value

    def used(self, operand: Operand) -> Datum:
        """For computing with."""
        if (datum := self.datum(operand)).assigned is True:
            return datum
        name = operand.value if isinstance(operand.value, str) else ""
        return self._state.used(datum, plain_name(name) if "." in name else "")

    def _global(self, symbol: str) -> Datum:
        found = self._state.module.variable(symbol)
        if found is None:
            if symbol in self._state.module.functions:
                self._state.refuse("a pointer to a function that is chosen at run time", "use a template or a lambda")
            what = f"`{_readable(symbol)}`, which lies in the host's memory or is defined elsewhere"
            self._state.refuse(what, "make it constexpr, or pass it as an argument of the kernel")
        first = found[0]
        cells = {offset: datum for (offset, _), datum in zip(first.type.scalars(), _flattened(self.lifted(first)))}
        return self.memory.allocate(_readable(symbol), first.type, cells)

    def _result(self, instruction: LlvmInstruction) -> Lifted | None:
        op, operands, state = instruction.op, instruction.operands, self._state
        for type in [instruction.type] + [operand.type for operand in operands]:
            if type.is_odd and (type.bits > 64 or op not in _OF_ODD_WIDTHS):
                state.refuse(f"an integer of {type.bits} bits", "use integers of 8, 16, 32 or 64 bits")
        if op in BINARY or op in CASTS:
            return self._arithmetic(instruction)
        match op:
            case "icmp" | "fcmp":
                return arithmetic.compare(instruction, *map(self.used, operands))
            case "fneg":
                return Datum(-self.used(operands[0]).value, instruction.type.name)
            case "freeze":
                return self.lifted(operands[0])
            case "select":
                condition, options = self.used(operands[0]).value, [self.datum(operands[2]), self.datum(operands[1])]
                return either(condition, *options[::-1]) if isinstance(condition, Expr) else options[condition]
            case "getelementptr":
                return self._address(instruction)
            case "alloca":
                return self.memory.allocate(instruction.name, instruction.inner)
            case "load":
                if (symbol := _symbol(operands[0])) in _BUILT_IN:
                    return Datum(_BUILT_IN[str(symbol)], "i64")
                if symbol == f"@{UNSET}":
                    return _filled(instruction.type, False)
                return self._load(self.used(operands[0]), instruction.type)
            case "store":
                self._store(self.used(operands[1]), operands[0])
                return None
            case "extractvalue":
                part = self.lifted(operands[0])
                for index in operands[1:]:
                    assert isinstance(part, tuple) and isinstance(index.value, int)
                    part = part[index.value]
                return part
            case "insertvalue":
                path = [int(self.datum(index).value) for index in operands[2:]]
                return _inserted(self.lifted(operands[0]), path, self.lifted(operands[1]))
            case "call":
                return self._call(instruction)
            case "asm" if instruction.detail.startswith((tile_names.OPENS, tile_names.CLOSES)):
                state.names.read(instruction.detail)
                return None
            case "asm" if instruction.detail.strip() in ("", "nop") and not instruction.name:
                return None  # a barrier to the compiler, or a pause
            case "asm" if instruction.detail.strip() == "MOV $0, SYS_CNT":
                return self.markers.read_clock()
            case "asm" if instruction.detail.strip() == "MOV $0, PC":
                return Datum(0, "i64")  # only the prefetching of code reads the program counter
        state.refuse("inline assembly" if op == "asm" else instruction.detail)

    def _arithmetic(self, instruction: LlvmInstruction) -> Datum:
        # LLVM keeps a union or a run of bit-fields in one integer, and sets a member with masks. The rest of it need
        # not have been set. Taking a part out is only a copy.
        if not (part := _OF_PARTS.search(instruction.name)):
            return self._computed(instruction, list(map(self.used, instruction.operands)))
        data = list(map(self.datum, instruction.operands))
        result = self._computed(instruction, [replace(datum, assigned=True) for datum in data])
        return replace(result, assigned=data[0].assigned) if part[1] else result

    def _computed(self, instruction: LlvmInstruction, data: list[Datum]) -> Datum:
        if (type := instruction.operands[0].type).is_odd:
            value, sign = data[0].value & (1 << type.bits) - 1, 1 << type.bits - 1
            data[0] = replace(data[0], value=(value ^ sign) - sign if instruction.op in ("ashr", "sext") else value)
            instruction = replace(instruction, op="trunc") if instruction.op in ("zext", "sext") else instruction
        if instruction.op in CASTS:
            return arithmetic.convert(instruction, data[0])
        return arithmetic.binary(self._state, instruction, *data)

    def _address(self, instruction: LlvmInstruction) -> Datum:
        pointer, *indices = map(self.used, instruction.operands)
        type = instruction.inner
        pointer = self.memory.moved(pointer, c_types.signed(indices[0].value, indices[0].type), type.size)
        for datum in indices[1:]:
            index = c_types.signed(datum.value, datum.type)
            if type.name == "array":
                pointer, type = self.memory.moved(pointer, index, type.fields[0].size, type.count), type.fields[0]
            else:
                pointer, type = self.memory.moved(pointer, type.offsets[index], 1), type.fields[index]
        return pointer

    def _store(self, pointer: Datum, operand: Operand) -> None:
        data = _flattened(self.lifted(operand))
        if pointer.offsets is None and len(data) == 1:  # only a variable can take what has not been set
            data = [self.used(operand)]
        places = list(operand.type.scalars())
        if operand.type.is_odd:
            places = [(k, BYTE) for k in range(operand.type.bits // 8)]
            data = [replace(data[0], value=data[0].value >> 8 * k & 255, type="ui8") for k, _ in places]
        for (offset, type), datum in zip(places, data):
            self.memory.store(self.memory.moved(pointer, offset, 1), datum, type)

    def _load(self, pointer: Datum, type: LlvmType) -> Lifted:
        if type.is_odd:
            parts = [self.memory.load(self.memory.moved(pointer, k, 1), BYTE) for k in range(type.bits // 8)]
            value = sum((part.held_as("ui8").value << 8 * k for k, part in enumerate(parts)), start=0)
            return Datum(value, "i64", assigned=any_of(*(part.assigned for part in parts)))
        if not type.is_aggregate:
            return self.memory.load(pointer, type)
        return tuple(self._load(self.memory.moved(pointer, at, 1), member) for at, member in type.members())

    def _call(self, instruction: LlvmInstruction) -> Lifted | None:
        callee, state = instruction.detail, self._state
        if callee.startswith(_IGNORED):
            return None
        if callee.startswith(MARKER):
            return self.markers.call(instruction, list(map(self.used, instruction.operands)))
        if callee.startswith(("@llvm.memcpy", "@llvm.memmove", "@llvm.memset")):
            self._copy(instruction)
            return None
        if callee in ("@llvm.trap", "@llvm.debugtrap"):
            state.check(False, "operand", "the kernel traps", fix="see why this line is reached")
            return None
        if callee == "@__assert_fail":
            text = self.memory.text(self.used(instruction.operands[0])).replace("{", "{{").replace("}", "}}")
            state.check(False, "operand", f"the assertion `{text}` fails", fix="pass arguments for which it holds")
            return None
        if ".with.overflow." in callee:
            return arithmetic.with_overflow(state, instruction, *map(self.used, instruction.operands))
        if callee.startswith("@llvm.is.constant"):
            return Datum(False, "i1")
        if callee.startswith("@llvm.") and instruction.operands:
            return arithmetic.intrinsic(state, instruction, list(map(self.used, instruction.operands)))
        if callee[0] != "@":
            state.refuse("a call through a pointer to a function", "use a template or a lambda")
        if callee in state.module.functions:
            what = f"the recursion of `{_readable(callee)}`, for which a device has no stack"
            state.refuse(what, "write it as a loop, or as a template")
        if callee in ("@vprintf", "@puts"):
            state.refuse("the host's `printf`", "use cce::printf, or TPRINT")
        if callee.startswith(("@__cxa_", "@_Zn", "@malloc")):
            state.refuse("exceptions or a heap, which a device lacks", "use local variables, and return on an error")
        what = f"the function `{_readable(callee)}`, which has no body here"
        state.refuse(what, "define it in this file or in a header")

    def _copy(self, instruction: LlvmInstruction) -> None:
        destination, source, count = instruction.operands[:3]
        if isinstance(size := self.used(count).value, Expr):
            self._state.refuse("a memcpy or memset whose size is known only at run time", "write it as a loop")
        pointer, memory = self.used(destination), self.memory
        if _symbol(source) == f"@{UNSET}":
            pieces = memory.pieces(size, pointer)
            data = [Datum.unset(held_type(type)) for _, type in pieces]
        elif "memset" in instruction.detail:
            pieces, byte = memory.pieces(size, pointer), self.used(source).value & 255
            pattern = c_types.arithmetic("mul", byte, 0x0101010101010101, "i64")
            bits = [(c_types.narrowed(pattern, f"i{8 * type.size}"), held_type(type)) for _, type in pieces]
            data = [Datum(c_types.bit_cast(n, "i64", type) if type[0] != "i" else n, type) for n, type in bits]
        else:
            start = self.used(source)
            pieces = memory.pieces(size, pointer, start)
            data = [memory.load(memory.moved(start, offset, 1), type) for offset, type in pieces]
        for (offset, type), datum in zip(pieces, data):
            if pointer.offsets is None and type == BYTE:  # it may be a struct's padding
                datum = replace(datum, assigned=True)
            memory.store(memory.moved(pointer, offset, 1), datum, type)
