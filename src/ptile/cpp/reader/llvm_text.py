"""Parses the text of an LLVM module, as LLVM itself prints it. A function or a constant is parsed when it is needed."""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptile.cpp.reader.llvm_types import BYTE, FLOATS, POINTER, VOID, LlvmType
from ptile.errors import PtileError

NAME = r'(?:[-\w$.]+|"[^"]*")'  # what follows LLVM's `%`, `@` or `!`
_TOKEN = re.compile(rf'[%@!]{NAME}|c?"[^"]*"|[-+\w$.]+|\S')
_TOP_LEVEL = re.compile(rf"^(?:([%@]{NAME}) = (.*)|define [^@\n]*(@{NAME})\()", re.MULTILINE)
_PARTS = re.compile(rf'\s+(?:(%{NAME}) = )?((?:[^,"]+|"[^"]*"|,(?! !))*)(.*)')  # name, operation, attachments
_TYPE_WORD = re.compile(r"i\d+$|ptr$|void$|half$|bfloat$|float$|double$")
_FLAGS = frozenset({"nsw", "nuw", "nusw", "exact", "inbounds", "disjoint", "nneg", "samesign", "volatile"})
_FLAGS |= {"fast", "contract", "nnan", "ninf", "nsz", "arcp", "afn", "reassoc"}
CASTS = frozenset({"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"})
CASTS |= {"ptrtoint", "inttoptr", "bitcast", "addrspacecast"}
BINARY = frozenset({"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"})
BINARY |= {"fadd", "fsub", "fmul", "fdiv", "frem"}


class Operand(NamedTuple):
    """An operand of an LLVM instruction.

    `value` is a `%local`, an `@global`, `undef`, `zeroinitializer`, a number, a tuple or an expression.
    """

    type: LlvmType
    value: "str | int | float | tuple[Operand, ...] | LlvmInstruction"


@dataclass(eq=False)
class LlvmInstruction:
    """One parsed instruction of LLVM's IR.

    `detail` is a comparison's test, or the symbol that is called. `inner` is the type that is allocated or indexed.

    `labels` are a branch's targets, or the blocks that a phi's operands come from. `place` is its debug location.
    """

    op: str
    type: LlvmType = VOID
    operands: list[Operand] = field(default_factory=list)
    name: str = ""
    detail: str = ""
    inner: LlvmType = VOID
    labels: list[str] = field(default_factory=list)
    flags: frozenset[str] = frozenset()
    place: str = ""


@dataclass(eq=False)
class BasicBlock:
    """A basic block of LLVM's IR."""

    name: str
    phis: list[LlvmInstruction] = field(default_factory=list)
    body: list[LlvmInstruction] = field(default_factory=list)  # the last one ends the block


class ParsedFunction(NamedTuple):
    """An LLVM function, as its parameters and basic blocks."""

    parameters: list[Operand]
    blocks: dict[str, BasicBlock]  # the entry first
    copied: dict[str, LlvmType]  # the type of each struct that is passed by value, by the parameter that points at it


class ParsedModule:
    """The text of an LLVM module, indexed so that its functions and types are parsed on demand."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._lines: dict[str, str] = {}
        self._starts: dict[str, int] = {}
        self._types: dict[str, LlvmType] = {}
        for found in _TOP_LEVEL.finditer(text):
            if found[3]:
                self._starts[found[3]] = found.start()
            else:
                self._lines[found[1]] = found[2]

    @property
    def functions(self) -> list[str]:
        return list(self._starts)

    def heading(self, symbol: str) -> str:
        start = self._starts[symbol]
        return self.text[start : self.text.index("\n", start)]

    def body(self, symbol: str) -> str:
        start = self._starts[symbol]
        return self.text[self.text.index("\n", start) : self.text.index("\n}", start)]

    def named_type(self, name: str) -> LlvmType:
        if name not in self._types:
            self._types[name] = _Line(self, self._lines[name].removeprefix("type ")).type()
        return self._types[name]

    def variable(self, symbol: str) -> tuple[Operand, bool] | None:
        """A global's first value and whether it is constant, if this file defines it."""
        found = re.match(r"(.*?)\b(constant|global) (.*)", self._lines.get(symbol, ""))
        if not found or "external " in found[1]:
            return None
        return _Line(self, found[3]).operand(), found[2] == "constant"

    def string(self, symbol: str) -> str:
        """The text of a string literal."""
        found = re.search(r' c"([^"]*)\\00"', self._lines.get(symbol, ""))
        return unescaped(found[1]).decode(errors="replace") if found else ""

    def function(self, symbol: str) -> ParsedFunction:
        heading = self.heading(symbol)
        line = _Line(self, heading[heading.index(symbol) + len(symbol) + 1 :])
        parameters = line.operands(")")
        blocks: dict[str, BasicBlock] = {}
        parsed: dict[str, LlvmInstruction] = {}
        for text in re.sub(r"\n(?=    |  \])", " ", self.body(symbol)).split("\n"):  # a switch spans several lines
            if text.startswith(" "):
                made = _instruction(self, text, parsed)
                block = blocks[next(reversed(blocks))]
                (block.phis if made.op == "phi" else block.body).append(made)
            elif text:
                name = "%" + text.partition(";")[0].rstrip().removesuffix(":")
                blocks[name] = BasicBlock(name)
        structs = re.findall(rf"byval\((%{NAME})\) align \d+ (%{NAME})", heading)
        return ParsedFunction(parameters, blocks, {name: self.named_type(type) for type, name in structs})


def unescaped(text: str) -> bytes:
    """The bytes of what stands between LLVM's quotes."""
    return re.sub(rb"\\(\\|\w\w)", lambda m: b"\\" if m[1] == b"\\" else bytes.fromhex(m[1].decode()), text.encode())


def _instruction(module: ParsedModule, text: str, parsed: dict[str, LlvmInstruction]) -> LlvmInstruction:
    """`parsed` has the operations that have been read before. Most lines repeat one, but for their name and place."""
    found = _PARTS.match(text)
    assert found
    name, operation, attached = found[1] or "", *found.group(2, 3)
    if (made := parsed.get(operation)) is None:
        try:
            made = _Line(module, operation).instruction()
        except PtileError as error:  # an error only if the kernel can reach it
            made = LlvmInstruction("unknown", detail=error.message)
        except ValueError:
            what = "virtual functions" if "@_ZTV" in operation else "this construct"
            made = LlvmInstruction("unknown", detail=what)
        parsed[operation] = made
    flags = made.flags | {"nosanitize"} if "!nosanitize" in attached else made.flags
    place = attached.partition("!dbg ")[2].partition(",")[0]
    return LlvmInstruction(made.op, made.type, made.operands, name, made.detail, made.inner, made.labels, flags, place)


def _float(word: str) -> float:
    if not word.startswith("0x"):
        return float(word)
    if word[2] == "H":
        return float(np.uint16(int(word[3:], 16)).view(np.float16))
    if word[2] == "R":
        return float(np.uint32(int(word[3:], 16) << 16).view(np.float32))
    return float(struct.unpack(">d", int(word, 16).to_bytes(8))[0])


class _Line:
    """The tokens of one line, read from left to right."""

    def __init__(self, module: ParsedModule, text: str) -> None:
        self._module, self._tokens = module, ["\n", *reversed(_TOKEN.findall(text))]

    def peek(self) -> str:
        return self._tokens[-1]

    def take(self) -> str:
        if len(self._tokens) == 1:
            raise PtileError("syntax", "this construct")
        return self._tokens.pop()

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def _skip_word(self) -> None:
        """An attribute, such as `noundef`, `align 8` or `byval(%struct.S)`."""
        if self.take() == "align":
            self.take()
        depth = int(self.accept("("))
        while depth:
            depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def type(self) -> LlvmType:
        while self.peek()[0].isalpha() and not _TYPE_WORD.match(self.peek()):
            self._skip_word()
        word = self.take()
        if word[0] == "%":
            return self._module.named_type(word)
        if word == "[":
            count, _, element, _ = int(self.take()), self.take(), self.type(), self.take()
            return LlvmType("array", (element,), count)
        if word == "<" and self.peek() != "{":
            raise PtileError("syntax", "a vector type")
        if word in ("{", "<"):
            self.accept("{" if word == "<" else "")
            fields = []
            while not self.accept("}"):
                fields.append(self.type())
                self.accept(",")
            return LlvmType("struct", tuple(fields), packed=word == "<" and self.accept(">"))
        if word == "ptr" and self.peek() == "addrspace":
            self._skip_word()
        return POINTER if word == "ptr" else LlvmType(FLOATS.get(word, word))

    def operand(self, type: LlvmType | None = None) -> Operand:
        type = type or self.type()
        while True:
            word = self.peek()
            if word == "getelementptr" or word in CASTS or word in BINARY:
                return Operand(type, self.instruction())
            if word[0] in "%@" or word == "zeroinitializer":
                return Operand(type, self.take())
            if word in ("undef", "poison", "null", "true", "false"):
                values: dict[str, int] = {"null": 0, "true": 1, "false": 0}
                return Operand(type, values.get(self.take(), "undef"))
            if word.startswith('c"'):
                return Operand(type, tuple(Operand(BYTE, byte) for byte in unescaped(self.take()[2:-1])))
            if not word[0].isalpha():
                break
            self._skip_word()
        word = self.take()
        if word not in ("[", "{", "<"):
            return Operand(type, _float(word) if type.is_float else int(word))
        self.accept("{" if word == "<" else "")
        members = tuple(self.operands("]" if word == "[" else "}"))
        self.accept(">" if word == "<" else "")
        return Operand(type, members)

    def operands(self, end: str) -> list[Operand]:
        operands = []
        while self.peek() != "\n" and not self.accept(end):
            operands.append(self.operand())
            self.accept(",")
        return operands

    def _label(self) -> str:
        self.accept(",")
        self.accept("label")
        return self.take()

    def instruction(self) -> LlvmInstruction:
        self.accept("tail")
        made = LlvmInstruction(op := self.take())
        while self.peek() in _FLAGS:
            made.flags |= {self.take()}
        nested = self.accept("(")  # a constant expression
        if op in ("icmp", "fcmp"):
            made.detail = self.take()
        if op in BINARY or made.detail:
            first, _ = self.operand(), self.take()
            made.operands = [first, self.operand(None if nested else first.type)]
            made.type = LlvmType("i1") if made.detail else first.type
        elif op in CASTS:
            made.operands, _, made.type = [self.operand()], self.take(), self.type()
        elif op == "getelementptr":
            made.inner, _, made.type = self.type(), self.take(), POINTER
            made.operands, nested = self.operands(")"), False
        else:
            self._other(made)
        self.accept(")" if nested else "")
        return made

    def _other(self, made: LlvmInstruction) -> None:
        match made.op:
            case "select" | "fneg" | "freeze":
                made.operands = self.operands("\n")
                made.type = made.operands[-1].type
            case "alloca":
                made.inner, made.type = self.type(), POINTER
                if self.accept(",") and self.peek() != "align":
                    raise PtileError("syntax", "an array whose length is known only at run time")
            case "load":
                made.type, _, made.operands = self.type(), self.take(), [self.operand()]
            case "store":
                made.operands = [self.operand(), (self.take(), self.operand())[1]]
            case "extractvalue" | "insertvalue":
                while self.peek() != "\n":
                    made.operands.append(self.operand(LlvmType("i32") if self.peek().isdigit() else None))
                    self.accept(",")
                made.type = made.operands[0].type
                for index in made.operands[1:] if made.op == "extractvalue" else ():
                    assert isinstance(index.value, int)
                    made.type = made.type.fields[0 if made.type.name == "array" else index.value]
            case "phi":
                made.type = self.type()
                while self.accept("["):
                    made.operands.append(self.operand(made.type))
                    made.labels.append(self._label())
                    self.take()
                    self.accept(",")
            case "br" | "switch":
                made.operands = [] if self.peek() == "label" else [self.operand()]
                while self.peek() not in ("\n", "]"):
                    if self.accept("[") or self.peek() not in (",", "label"):
                        made.operands += [] if self.peek() == "]" else [self.operand()]
                    else:
                        made.labels.append(self._label())
            case "call":
                self._call(made)
            case "ret" | "unreachable":
                pass
            case _:
                raise PtileError("syntax", f"the operation `{made.op}`")

    def _call(self, made: LlvmInstruction) -> None:
        made.type = self.type()
        if self.accept("("):  # the type of a variadic function
            while not self.accept(")"):
                self.take()
        if self.accept("asm"):
            while self.peek()[0] != '"':
                self.take()
            made.op, made.detail = "asm", unescaped(self.take()[1:-1]).decode(errors="replace")
            return
        made.detail, _ = self.take(), self.take()
        if not made.detail.startswith(("@llvm.experimental.", "@llvm.assume")):
            made.operands = self.operands(")")
