"""Compiles a small subset of Python, for those inner loops of ptile itself that must run at native speed.

Every value is one 64-bit word: an integer, or the address of a `Struct` or an `Array`. So the compiler needs no types,
and mypy checks them. The subset has assignments, `if`, `while`, `for` over a `range`, calls of other such functions,
and integer arithmetic that wraps, where `//` and `%` are for operands that are not negative. Names outside a function
are constants. `assert condition, "reason"` leaves every function at once, and Python is given the reason.
"""

from __future__ import annotations

import ast
import ctypes
import hashlib
import inspect
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast, overload

import numpy as np

from ptile import cache as disk
from ptile.native import jit
from ptile.native.cpu import host

T = TypeVar("T")
NULL: Any = 0
WORD = 8
_SHORT = 88  # lines of LLVM in a function that is inlined

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"}
_ARITHMETIC |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_COMPARISONS = {ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge", ast.Eq: "eq", ast.NotEq: "ne"}
_COMPARISONS |= {ast.Is: "eq", ast.IsNot: "ne"}
_DECLARATIONS = """declare i64 @calloc(i64, i64)
declare void @free(i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)"""


class Array(Generic[T]):
    """A pointer to adjacent words, in compiled code. `array[k:]` is the array that starts at the kth."""

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        raise NotImplementedError("only compiled code has arrays")

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError("only compiled code has arrays")


class Tail(Array[T]):
    """As the last field of a struct: the words that follow the other fields."""


class Struct:
    """A word for each annotated field, after those of its base class.

    Structs that are compiled together must give a name the same position.
    """

    WORDS: ClassVar[int]
    TYPES: ClassVar[dict[str, str]] = {}  # of each field, as written
    FIELDS: ClassVar[dict[str, tuple[int, bool]]]  # each one's position, and whether it is the tail
    VIEW: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.TYPES = cls.TYPES | {name: str(note) for name, note in inspect.get_annotations(cls).items()}
        cls.FIELDS = {name: (k, note.startswith("Tail")) for k, (name, note) in enumerate(cls.TYPES.items())}
        words = [(name, ctypes.c_int64) for name, (_, is_tail) in cls.FIELDS.items() if not is_tail]
        cls.WORDS, cls.VIEW = len(words), type(cls.__name__, (ctypes.Structure,), {"_fields_": words})


def calloc(count: int, size: int) -> Any:
    raise NotImplementedError("only compiled code calls the C library")


def free(memory: Any) -> None:
    raise NotImplementedError("only compiled code calls the C library")


def invoke(function: int, pointer: Any, number: int) -> int:
    """Calls the machine code at an address as `i32 (ptr, i32)`, which is the type of a kernel's driver."""
    raise NotImplementedError("only compiled code calls an address")


class Arena:
    """Words that Python lays out for compiled code. They live as long as the arena."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def words(self, values: Sequence[int] | np.ndarray[Any, Any]) -> int:
        """The address of a copy."""
        self._kept.append(array := np.array(values, np.int64))
        return int(array.ctypes.data)

    def new(self, kind: type[Struct], tail: Sequence[int] = (), /, **fields: int) -> int:
        self._kept.append(struct := kind.VIEW(**fields))
        return self.words([*memoryview(struct).cast("B").cast("q"), *tail]) if tail else ctypes.addressof(struct)

    def zeros(self, count: int) -> int:
        self._kept.append(words := (ctypes.c_int64 * count)())
        return ctypes.addressof(words)


def view(kind: type[Struct], address: int) -> Any:
    """A struct, with its fields as integers that Python can read and set."""
    return kind.VIEW.from_address(address)


def words_at(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


class CompiledFunctions:
    """A group of Python functions, compiled to machine code.

    `self[function]` takes words, and returns 0 or the position in `reasons` of the assertion that failed.
    """

    def __init__(self, functions: Sequence[Callable[..., Any]], structs: Iterable[type[Struct]]) -> None:
        self.reasons = [""]
        self.fields: dict[str, tuple[int, bool]] = {}
        for kind in structs:
            for name, place in kind.FIELDS.items():
                assert self.fields.setdefault(name, place) == place, f"the field {name} has two positions"
        self._definitions: dict[Callable[..., Any], str] = {}
        key = _digest(functions, self.fields)
        if stored := disk.fetch(key):
            self.reasons, text = json.loads(stored)
        else:
            entries = [self._entry(function) for function in functions]
            text = "\n".join([*entries, *self._definitions.values(), _DECLARATIONS])
            disk.store(key, json.dumps([self.reasons, text]).encode())
        self._library = jit.link(text, host(), [f"run_{function.__name__}" for function in functions], optimise=True)

    def __getitem__(self, function: Callable[..., Any]) -> Callable[..., int]:
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
        entry: Any = signature(self._library[f"run_{function.__name__}"])
        entry.library = self._library  # which keeps the code mapped
        return cast("Callable[..., int]", entry)

    def _entry(self, function: Callable[..., Any]) -> str:
        words = ", ".join(f"i64 %a{k}" for k in range(function.__code__.co_argcount))
        call = f"%r = call {{i64, i64}} {self.name(function)}({words})"
        head = f"define i64 @run_{function.__name__}({words}) {{"
        return "\n".join([head, call, "%s = extractvalue {i64, i64} %r, 1", "ret i64 %s", "}"])

    def name(self, function: Callable[..., Any]) -> str:
        """A compiled function returns its result, and the position of a reason."""
        name = f"@{function.__module__}.{function.__name__}"
        if function not in self._definitions:
            self._definitions[function] = ""
            self._definitions[function] = _Translation(self, function).text(name)
        return name


def _digest(functions: Sequence[Callable[..., Any]], fields: object) -> str:
    """Of all that a translation depends on: the files of the functions that these reach, and the constants in them."""
    reached, files, constants = set(functions), {__file__}, [repr(fields), *(f.__name__ for f in functions)]
    pending = list(functions)
    while pending:
        code, names = (function := pending.pop()).__code__, function.__globals__
        files.add(code.co_filename)
        named = [names[name] for name in code.co_names if name in names]
        owners = [each for each in named if inspect.ismodule(each) or isinstance(each, type)]
        for value in named + [getattr(owner, name, None) for owner in owners for name in code.co_names]:
            if isinstance(value, int | str):
                constants.append(repr(value))
            elif inspect.isfunction(value) and value not in reached and value.__module__ != cast.__module__:
                reached.add(value)
                pending.append(value)
    sources = b"".join(Path(file).read_bytes() for file in sorted(files))
    return hashlib.sha256(sources + " ".join(constants).encode()).hexdigest()


@cache
def _functions_of(module: Any) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.FunctionDef)}


class _Translation:
    """One function as LLVM text. Its variables lie on the stack, and LLVM moves them to registers."""

    def __init__(self, unit: CompiledFunctions, function: Callable[..., Any]) -> None:
        self.unit, self.globals = unit, function.__globals__
        self.tree = _functions_of(inspect.getmodule(function))[function.__name__]
        self.locals = [name for name in function.__code__.co_varnames if name.isidentifier()]
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.loops: list[str] = []  # where a `break` goes

    def text(self, name: str) -> str:
        parameters = [argument.arg for argument in self.tree.args.args]
        self.lines += [f"%.{local} = alloca i64" for local in self.locals]
        self.lines += [f"store i64 %{parameter}.given, ptr %.{parameter}" for parameter in parameters]
        self.block(self.tree.body[ast.get_docstring(self.tree) is not None :])
        self.leave("0", "0")
        words = ", ".join(f"i64 %{each}.given" for each in parameters)
        head = f"define internal {{i64, i64}} {name}({words}) {'alwaysinline' * (len(self.lines) < _SHORT)} nounwind {{"
        return "\n".join([head, *self.lines, "unreachable\n}"])

    def emit(self, instruction: str) -> str:
        self.lines.append(f"{(register := f'%v{next(self.numbers)}')} = {instruction}")
        return register

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self.numbers)}" for _ in range(count)]

    def jump(self, to: str, then: str) -> None:
        self.lines += [f"br label %{to}", f"{then}:"]

    def branch(self, value: str, yes: str, no: str, then: str) -> None:
        self.lines += [f"br i1 {self.emit(f'icmp ne i64 {value}, 0')}, label %{yes}, label %{no}", f"{then}:"]

    def leave(self, value: str, reason: str) -> None:
        pair = self.emit(f"insertvalue {{i64, i64}} undef, i64 {value}, 0")
        self.lines += [f"ret {{i64, i64}} {self.emit(f'insertvalue {{i64, i64}} {pair}, i64 {reason}, 1')}"]
        self.lines += [f"{self.labels(1)[0]}:"]

    def fail_if(self, value: str, reason: str) -> None:
        failed, after = self.labels(2)
        self.branch(value, failed, after, failed)
        self.leave("0", reason)
        self.jump(after, after)

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, word in zip(targets, list(map(self.value, values)), strict=True):
                    self.store(target, word)
            case ast.Assign(targets, value):
                word = self.value(value)
                for target in targets:
                    self.store(target, word)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.store(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self.store(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self.value(value)
            case ast.Return(result):
                self.leave(self.value(result) if result else "0", "0")
            case ast.Assert(test, ast.expr() as reason):
                self.unit.reasons.append(self.constant(reason))
                self.fail_if(self.value(ast.UnaryOp(ast.Not(), test)), str(len(self.unit.reasons) - 1))
            case ast.If(test, body, orelse):
                yes, no, after = self.labels(3)
                self.branch(self.value(test), yes, no, yes)
                self.block(body)
                self.jump(after, no)
                self.block(orelse)
                self.jump(after, after)
            case ast.While(test, body, []):
                head, inside, after = self.labels(3)
                self.jump(head, head)
                self.branch(self.value(test), inside, after, inside)
                self.loops.append(after)
                self.block(body)
                self.jump(head, self.loops.pop())
            case ast.For(target, ast.Call(ast.Name("range"), [stop]), body, []):
                self.store(target, "0")
                test = ast.Compare(target, [ast.Lt()], [ast.Constant(self.value(stop))])
                self.statement(
                    ast.While(test, [*body, ast.AugAssign(cast(Any, target), ast.Add(), ast.Constant(1))], [])
                )
            case ast.Break():
                self.jump(self.loops[-1], self.labels(1)[0])
            case _:
                raise NotImplementedError(f"outside the subset: {ast.unparse(node)}")

    def store(self, target: ast.expr, word: str) -> None:
        self.lines.append(f"store i64 {word}, ptr {self.address(target)}")

    def address(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return f"%.{name}"
            case ast.Attribute(base, field):
                index = str(self.unit.fields[field][0])
            case ast.Subscript(base, ast.Slice(ast.expr() as position, None, None) | position):
                index = self.value(position)
            case _:
                raise NotImplementedError(f"outside the subset: {ast.unparse(node)}")
        return self.emit(f"getelementptr i64, ptr {self.emit(f'inttoptr i64 {self.value(base)} to ptr')}, i64 {index}")

    def constant(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.globals)

    def is_constant(self, node: ast.expr) -> bool:
        return (
            self.is_constant(node.value)
            if isinstance(node, ast.Attribute)
            else isinstance(node, ast.Name) and node.id not in self.locals
        )

    def value(self, node: ast.expr) -> str:
        if self.is_constant(node):
            return str(int(self.constant(node)))
        match node:
            case ast.Constant(int() as number):
                return str(int(number))
            case ast.Constant(str() as register):
                return register
            case ast.Attribute(_, field) if self.unit.fields[field][1]:
                return self.emit(f"ptrtoint ptr {self.address(node)} to i64")
            case ast.Subscript(_, ast.Slice()):
                return self.emit(f"ptrtoint ptr {self.address(node)} to i64")
            case ast.BinOp(left, operator, right):
                return self.emit(f"{_ARITHMETIC[type(operator)]} i64 {self.value(left)}, {self.value(right)}")
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit(f"sub i64 0, {self.value(operand)}")
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                return self.value(ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [each]) for each in options]))
            case ast.Compare(left, [comparison], [right]):
                holds = self.emit(f"icmp {_COMPARISONS[type(comparison)]} i64 {self.value(left)}, {self.value(right)}")
                return self.emit(f"zext i1 {holds} to i64")
            case ast.BoolOp(kind, [first, *others]):
                known, rest = ast.Constant(self.value(first)), ast.BoolOp(kind, others)
                arms = (rest, known) if isinstance(kind, ast.And) else (known, rest)
                return self.value(ast.IfExp(known, *arms) if others else known)
            case ast.IfExp(test, chosen, otherwise):
                yes, no, yes_end, no_end, after = self.labels(5)
                self.branch(self.value(test), yes, no, yes)
                a = self.value(chosen)
                self.jump(yes_end, yes_end)
                self.jump(after, no)
                b = self.value(otherwise)
                self.jump(no_end, no_end)
                self.jump(after, after)
                return self.emit(f"phi i64 [{a}, %{yes_end}], [{b}, %{no_end}]")
            case ast.Call(function, arguments, []):
                return self.call(self.constant(function), arguments)
        return self.emit(f"load i64, ptr {self.address(node)}")

    def call(self, function: Any, arguments: list[ast.expr]) -> str:
        if function is cast:
            return self.value(arguments[1])
        if function is invoke:
            *addresses, number = map(self.value, arguments)
            code, pointer = (self.emit(f"inttoptr i64 {address} to ptr") for address in addresses)
            result = self.emit(f"call i32 {code}(ptr {pointer}, i32 {self.emit(f'trunc i64 {number} to i32')})")
            return self.emit(f"zext i32 {result} to i64")
        words = ", ".join(f"i64 {self.value(argument)}" for argument in arguments)
        if function is free:
            self.lines.append(f"call void @free({words})")
            return "0"
        if name := {calloc: "calloc", min: "llvm.smin.i64", max: "llvm.smax.i64"}.get(function):
            return self.emit(f"call i64 @{name}({words})")
        pair = self.emit(f"call {{i64, i64}} {self.unit.name(function)}({words})")
        reason = self.emit(f"extractvalue {{i64, i64}} {pair}, 1")
        self.fail_if(reason, reason)
        return self.emit(f"extractvalue {{i64, i64}} {pair}, 0")
