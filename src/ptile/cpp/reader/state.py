"""What the parts of the lifter share while one function is read for one kind of core."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from ptile.cpp.reader.debug_info import DebugInfo
from ptile.cpp.reader.llvm_text import ParsedModule
from ptile.cpp.reader.tile_names import TileNames
from ptile.cpp.reader.values import NO_BASE, NUMBER, Base, Carrier, Datum, Outline, exact_quotient
from ptile.errors import Kind, Location, PtileError
from ptile.ir.builder import Builder
from ptile.ir.c_types import TypedVar
from ptile.ir.context import require
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.program import CoreKind, If
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.machine.dtypes import DType
from ptile.machine.enums import Layout
from ptile.machine.targets import Target

_STEM = re.compile(r"%?([A-Za-z_]\w*)")


@dataclass
class LoopLessons:
    """What an earlier attempt at a function has learned about its loops.

    A loop's body is lifted before the values that come round again are known. The lifter guesses that they are like
    those on entry, and that the loop changes no memory. Where that proves wrong it notes the truth here, and the
    function is lifted again. `carried` only ever grows, and within finite bounds, so this ends; twice is usual.
    """

    carried: dict[str, dict[object, Outline]] = field(default_factory=dict)  # by header, then by phi or cell
    rolled: set[str] = field(default_factory=set)  # the loops that could not be unrolled
    are_new: bool = False


class ProgramDraft:
    """The program that is being built. The halves of a mixed kernel share one."""

    def __init__(self, target: Target, home: Location) -> None:
        self.here = home
        self.builder = Builder(target, lambda: self.here)
        self.static_axes: set[tuple[int, int]] = set()


class LiftState:
    """What the parts of the C++ reader share while they lift one core's code."""

    def __init__(self, draft: ProgramDraft, module: ParsedModule, debug: DebugInfo, core: CoreKind) -> None:
        self.draft, self.builder, self.module, self.debug, self.core = draft, draft.builder, module, debug, core
        self.arrays: dict[Base, ArrayParam] = {}
        self.numbers: dict[Base, int] = {NUMBER: NO_BASE}
        self.names = TileNames()
        self.known: dict[Hashable, Any] = {}  # what has been computed or checked on every path to this point
        self._made: Counter[str] = Counter()

    def parameter(self, var: TypedVar) -> Datum:
        return Datum(var, var.type.replace("ui64", "i64"))

    def new_base(self, base: Base, number: int | None = None) -> Datum:
        """A pointer to the start of something new. A tile's number is its own, and the others count down."""
        self._made[base.key] += 1
        base = base._replace(key=f"{base.key}#{self._made[base.key]}")  # an unrolled loop makes several
        self.numbers[base] = NO_BASE - len(self.numbers) if number is None else number
        return Datum(0, "i64", frozenset({base}), self.numbers[base], range(1) if base.kind == "object" else None)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Code that may be skipped, so that what it adds to `known` does not hold afterwards."""
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    def hold(self, value: Value, name: str = "") -> Value:
        return self.builder.hold(value, plain_name(name)) if isinstance(value, Op) else value

    def assign(self, pairs: Sequence[tuple[Var, Value]]) -> None:
        self.builder.assign([var for var, _ in pairs], [value for _, value in pairs])

    def carry(self, carriers: Sequence[Carrier], data: Sequence[Datum]) -> None:
        self.assign([pair for carrier, datum in zip(carriers, data) for pair in carrier.assignments(datum)])

    def settled(self, datum: Datum) -> Datum:
        """A pointer that has only one base needs no variable to say which."""
        if isinstance(datum.which, Expr) and len(datum.bases) == 1 and (base := min(datum.bases)) in self.numbers:
            return replace(datum, which=self.numbers[base])
        return datum

    def check(self, condition: Value, kind: Kind, message: str, *values: Value, fix: str) -> None:
        """A fault of the C++ language. It is reported when it happens, even if it is certain once it is reached."""
        if not isinstance(condition, Expr) and not condition:
            self.assign([(condition := Var("never", "bool"), False)])
        require(condition, kind, "C++", message, *values, fix=fix)

    def refuse(self, what: str, fix: str = "write it with PTO's instructions and plain scalar code") -> NoReturn:
        raise PtileError("syntax", f"ptile does not model {what}", fix, self.draft.here)

    def used(self, datum: Datum, name: str = "") -> Datum:
        """The datum, for computing with, which it is an error to do unless it has been set."""
        if datum.assigned is True:
            return datum
        what = f"`{name}`" if name else "a variable"
        self.check(datum.assigned, "uninitialized", f"{what} is read before it is set", fix="give it a first value")
        return Datum(datum.value, datum.type, datum.bases or frozenset({NUMBER}), datum.which, datum.offsets)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is emitted inside runs only if the condition holds."""
        if condition is True:
            yield
            return
        with self.builder.block() as body:
            yield
        self.builder.emit(If(condition, tuple(body), location=self.draft.here))

    def alternatives(self, pointer: Datum) -> list[tuple[Value, Base]]:
        """Each thing that the pointer may point into, with the condition under which it does."""
        bases = sorted(base for base in pointer.bases if base in self.numbers)
        if not isinstance(pointer.which, Expr):
            bases = [base for base in bases if self.numbers[base] == pointer.which]
        return [(len(bases) == 1 or pointer.which == self.numbers[base], base) for base in bases]

    def tensor(
        self,
        base: Base,
        offset: Value,
        dtype: DType,
        shape: Sequence[Value] = (),
        strides: Sequence[Value] = (),
        layout: Layout = Layout.ND,
    ) -> GlobalTensor | None:
        """A view that starts so many bytes into an argument. Through a null pointer, there is a fault and no view."""
        if base == NUMBER:
            message = "global memory is accessed through a null pointer, or one that points into no argument"
            self.check(False, "out-of-bounds", message, fix="pass an array for it, or test the pointer first")
            return None
        if base.kind != "argument":
            self.refuse("a transfer to or from a local variable", "pass the data as an argument of the kernel")
        size = max(dtype.bits // 8, 1)
        if (start := exact_quotient(offset, size)) is None:
            message = f"a pointer to {dtype} lies {{}} bytes into `{self.arrays[base].name}`"
            self.check(offset % size == 0, "alignment", message, offset, fix=f"use a multiple of {size} bytes")
            start = offset // size
        start *= max(8 // dtype.bits, 1)
        return GlobalTensor.of(View(self.arrays[base], dtype, start, tuple(shape), tuple(strides), layout, raw=True))


def plain_name(name: str) -> str:
    """The variable that clang named a value after. LLVM appends to that name after a dot."""
    found = _STEM.match(name)
    return found[1] if found else ""
