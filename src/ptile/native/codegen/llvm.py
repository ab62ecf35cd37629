"""Writes LLVM IR. No optimiser runs on it, so repeated computations are shared here."""

import hashlib
import itertools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, reduce

from ptile.ir.records import Mutable
from ptile.machine.dtypes import DType, f32, f64
from ptile.native.cpu import Cpu

Int = int | str  # an i64: a constant, or the register that holds it
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 50}'


@cache
def element_type(dtype: DType) -> str:
    """Floats narrower than f32 are held as their bits."""
    return {f32: "float", f64: "double"}.get(dtype) or f"i{8 if dtype.bits == 4 else dtype.bits}"


@cache
def vector_type(dtype: DType, width: int) -> str:
    return f"<{width} x {element_type(dtype)}>"


def literal(value: int | float, dtype: DType) -> str:
    if not dtype.is_float:
        return str(int(value))
    with_precision = float(dtype.storage.type(value))
    return "0x" + struct.pack(">d", with_precision).hex().upper()


@lru_cache(maxsize=512)
def shuffle_mask(indices: tuple[int, ...]) -> str:
    return f"<{len(indices)} x i32> <{', '.join(f'i32 {i}' for i in indices)}>"


class LlvmModule:
    """An LLVM module that is being written: its declarations and its routines."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self._declarations: dict[str, None] = {}
        self._routines: dict[str, str] = {}
        self._shared: dict[Hashable, str] = {}

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> None:
        self._declarations[f"declare {result} @{name}({', '.join(parameters)})"] = None

    def routine(self, definition: str) -> str:
        """The name for a parameter list and body. Equal routines are compiled once."""
        if definition not in self._routines:
            self._routines[definition] = f"@routine{hashlib.sha256(definition.encode()).hexdigest()[:24]}"
        return self._routines[definition]

    def shared(self, key: Hashable, write: Callable[[], str]) -> str:
        """The name of a routine that many others call. `write` makes it, once for each key."""
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def text(self, entry: str) -> str:
        routines = [f"define internal fastcc void {name}{body}" for body, name in self._routines.items()]
        width = f'"min-legal-vector-width"="{self.cpu.vector_bytes * 8}"'
        ending = f"attributes #0 = {{ nounwind {width} }}\n!0 = !{{i32 1}}"  # the node marks stores that stream
        return "\n".join([entry, *routines, *self._declarations, ending])


class LlvmLoop(Mutable):
    """A counted loop that is being written.

    `values` are carried: in the body they are this iteration's, and afterwards the last. The body sets `next`.
    """

    index: str
    values: list[str]
    next: list[str]


class LlvmFunction:
    """An LLVM function that is being written. A pure instruction that dominates the current point is reused, not
    repeated.
    """

    def __init__(self, module: LlvmModule) -> None:
        self.module, self.cpu = module, module.cpu
        self.lines = ["entry:"]
        self.block = "entry"
        self.available: dict[str, str] = {}  # instructions that dominate this point, and their registers
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def once(self, instruction: str) -> str:
        """An instruction whose result depends on memory."""
        register = f"%v{next(self._numbers)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def op(self, instruction: str) -> str:
        """A pure instruction."""
        if instruction not in self.available:
            self.available[instruction] = self.once(instruction)
        return self.available[instruction]

    def call(self, name: str, result: str, *arguments: tuple[str, Int]) -> str:
        """A pure intrinsic or library function."""
        self.module.declare(name, result, [kind for kind, _ in arguments])
        return self.op(f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})")

    def effect(self, name: str, *arguments: tuple[str, Int]) -> None:
        self.module.declare(name, "void", [kind for kind, _ in arguments])
        self.do(f"call void @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})")

    def prefetch(self, address: str) -> None:
        """Into the second-level cache. No address is out of bounds for it."""
        self.effect("llvm.prefetch.p0", ("ptr", address), ("i32", 0), ("i32", 2), ("i32", 1))

    def invoke(self, routine: str, *arguments: tuple[str, Int]) -> None:
        self.do(f"call fastcc void {routine}({', '.join(f'{kind} {value}' for kind, value in arguments)})")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def jump(self, name: str) -> None:
        self.do(f"br label %{name}")

    def branch(self, condition: str, yes: str, no: str, is_rare: bool = False) -> None:
        self.do(f"br i1 {condition}, label %{yes}, label %{no}" + _RARELY * is_rare)

    # Arithmetic on addresses and counts, which have been checked before they get here

    def add(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.op(f"add i64 {a}, {b}")

    def sub(self, a: Int, b: Int) -> Int:
        return self.add(a, -b) if isinstance(b, int) else self.op(f"sub i64 {a}, {b}")

    def mul(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else self.op(f"mul i64 {a}, {b}")

    def divmod(self, a: Int, b: Int) -> tuple[Int, Int]:
        if isinstance(a, int) and isinstance(b, int):
            return divmod(a, b or 1)
        quotient = self.op(f"udiv i64 {a}, {b}")
        masks = isinstance(b, int) and b.bit_count() == 1
        return quotient, self.op(f"and i64 {a}, {int(b) - 1}") if masks else self.sub(a, self.mul(quotient, b))

    def round_down(self, a: Int, unit: int) -> Int:
        return a if unit == 1 else self.mul(self.divmod(a, unit)[0], unit)

    def compare(self, predicate: str, a: Int, b: Int) -> str:
        return self.op(f"icmp {predicate} i64 {a}, {b}")

    def all(self, conditions: Sequence[str]) -> str:
        return reduce(lambda a, b: self.op(f"and i1 {a}, {b}"), conditions)

    def select(self, condition: str, a: Int, b: Int, kind: str = "i64") -> str:
        return self.op(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def minimum(self, a: Int, b: Int) -> Int:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.select(self.compare("slt", a, b), a, b)

    def offset(self, pointer: str, count: Int, kind: str = "i8") -> str:
        return pointer if count == 0 else self.op(f"getelementptr {kind}, ptr {pointer}, i64 {count}")

    def word(self, pointer: str, index: Int, kind: str = "i64") -> str:
        """Loads one of the 64-bit words that lie at a pointer."""
        return self.once(f"load {kind}, ptr {self.offset(pointer, index, 'i64')}")

    def set_word(self, pointer: str, index: Int, value: Int, kind: str = "i64") -> None:
        self.do(f"store {kind} {value}, ptr {self.offset(pointer, index, 'i64')}")

    def as_word(self, kind: str, value: str) -> str:
        """The bits of a parameter."""
        conversion = {"ptr": "ptrtoint", "double": "bitcast", "i1": "zext"}.get(kind)
        return self.op(f"{conversion} {kind} {value} to i64") if conversion else value

    def shuffle(self, kind: str, a: str, b: str, indices: Sequence[int]) -> str:
        return self.op(f"shufflevector {kind} {a}, {kind} {b}, {shuffle_mask(tuple(indices))}")

    # Control flow

    def acquire(self, lock: str) -> None:
        """Spins until it has the lock, which is a word that is 0 while it is free."""
        spin, held = self.fresh("spin"), self.fresh("held")
        self.jump(spin)
        self.label(spin)
        self.branch(self.compare("eq", self.once(f"atomicrmw xchg ptr {lock}, i64 1 acquire"), 0), held, spin)
        self.label(held)

    def release(self, word: str, value: Int = 0) -> None:
        """Stores to a word, such as a lock, so that a thread which sees that sees the earlier stores too."""
        self.do(f"store atomic i64 {value}, ptr {word} release, align 8")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that does not dominate what follows it."""
        outer = dict(self.available)
        yield
        self.available = outer

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after, is_rare)
        self.label(then)
        with self.scope():
            yield
        self.jump(after)
        self.label(after)

    def either(self, condition: str, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        labels, after = (self.fresh("then"), self.fresh("else")), self.fresh("after")
        self.branch(condition, *labels)
        for label, write in zip(labels, (then, otherwise)):
            self.label(label)
            with self.scope():
                write()
            self.jump(after)
        self.label(after)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: int = 1, carried: Sequence[tuple[str, str]] = ()) -> Iterator[LlvmLoop]:
        """`carried` has the type and first value of each value that goes from one iteration to the next."""
        before, head, body, after = self.block, self.fresh("head"), self.fresh("body"), self.fresh("after")
        loop = LlvmLoop(self.fresh("%i"), [self.fresh("%c") for _ in carried], [])
        self.jump(head)
        self.label(head)
        phis = len(self.lines)
        self.lines.append("")
        self.branch(self.once(f"icmp slt i64 {loop.index}, {stop}"), body, after)
        self.label(body)
        with self.scope():
            yield loop
        following = self.once(f"add nsw i64 {loop.index}, {step}")
        entries = zip([loop.index, *loop.values], [("i64", start), *carried], [following, *loop.next], strict=True)
        self.lines[phis] = "\n".join(
            f"{name} = phi {kind} [{first}, %{before}], [{again}, %{self.block}]"
            for name, (kind, first), again in entries
        )
        self.jump(head)
        self.label(after)

    def loops(self, *spans: tuple[Int, Int, int]) -> Iterator[tuple[str, int]]:
        """A loop for each (start, stop, step) that may not be empty. Yields its index and its step, inside its body."""
        for start, stop, step in (span for span in spans if span[0] != span[1]):
            with self.loop(start, stop, step) as loop:
                yield loop.index, step
