"""The function that Python calls: its frame, and the sites at which it stops."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Literal

from ptile.ir.analysis import variables_in
from ptile.ir.expr import Value, Var, negate
from ptile.ir.program import Call, Stmt
from ptile.ir.records import Frozen
from ptile.ir.steps import ExpandedCall, Step
from ptile.native import frame
from ptile.native.codegen.llvm import LlvmFunction, LlvmModule
from ptile.native.codegen.routine import Routine
from ptile.native.codegen.scalars import NEVER, TYPES, ScalarEmitter


class StopSite(Frozen):
    """A place at which native code returns to Python.

    At a fault, the reference engine evaluates the statement's checks and `values` again, and raises the error. A
    fault with a `guess` is one that only a rehearsal meets: a guess about that instruction is wrong.
    """

    kind: Literal["done", "refuel", "fault", "step"]
    stmt: Stmt | None = None
    values: tuple[Value, ...] = ()
    step: Step | None = None
    guess: Call | None = None


class EntryFunction:
    """The LLVM function that Python calls, while it is being written.

    `ones` are variables that are known to be 1. `before_leaving` finishes what has been put off, last to first.
    Code that is written while it `is_rehearsed` tests for no fault, because a rehearsal has run the same and met none.
    """

    def __init__(self, module: LlvmModule, layout: frame.FrameLayout, ones: frozenset[Var]) -> None:
        self.code, self.layout, self._ones = LlvmFunction(module), layout, ones
        self.scalars = ScalarEmitter(self.code, self.read)
        self.sites = [StopSite("done")]
        self.resumable: list[int] = []
        self.is_rehearsed = False
        self.before_leaving: list[str] = []

    def subroutine(self) -> "EntryFunction":
        """For a routine that takes the frame, and so knows every variable. It must neither fail nor stop."""
        inner = copy(self)
        inner.code, inner.is_rehearsed = (code := Routine(self.code.module)), True
        inner.scalars = ScalarEmitter(code, inner.read)
        code.do(f"%frame = getelementptr i8, ptr {code.parameter('ptr', 0)}, i64 0")
        return inner

    # The frame

    def slot(self, key: Hashable) -> str:
        return self.code.op(f"getelementptr i64, ptr %frame, i64 {self.layout[key]}")

    def load(self, key: Hashable, kind: str = "i64") -> str:
        return self.code.op(f"load {kind}, ptr {self.slot(key)}")

    def store(self, key: Hashable, value: object, kind: str = "i64") -> None:
        self.code.do(f"store {kind} {value}, ptr {self.slot(key)}")
        self.code.available[f"load {kind}, ptr {self.slot(key)}"] = str(value)

    def read(self, var: Var) -> str:
        if var in self._ones:
            return "1"
        return self.code.compare("ne", self.load(var), 0) if var.kind == "bool" else self.load(var, TYPES[var.kind])

    def write(self, var: Var, value: str) -> None:
        if var.kind == "bool":
            self.store(var, self.code.op(f"zext i1 {value} to i64"))
        else:
            self.store(var, value, TYPES[var.kind])

    def enter(self, label: str) -> None:
        """Starts a block that is reached from several places."""
        self.code.label(label)
        self.code.available.clear()

    # Sites

    def leave(self, site: int) -> None:
        for instruction in reversed(self.before_leaving):
            self.code.do(instruction)
        self.code.do(f"ret i32 {site}")

    def stop_if(self, condition: str, site: StopSite) -> None:
        if self.is_rehearsed and site.kind == "fault":
            return
        code, number = self.code, len(self.sites)
        self.sites.append(site)
        code.branch(condition, f"stop{number}", f"past{number}")
        code.label(f"stop{number}")
        self.leave(number)
        if site.kind == "fault":
            code.label(f"past{number}")
        else:
            self.resumable.append(number)
            self.enter(f"past{number}")
        for var in variables_in((site.stmt.checks if isinstance(site.stmt, ExpandedCall) else (), site.step)):
            self.layout[var]  # Python reads them there, although native code may not

    def values(self, stmt: Stmt, values: Sequence[Value], conditions: Sequence[Value] = ()) -> list[str]:
        """Evaluates the values. It is a fault if that fails, or if one of the conditions does not hold.

        A test that has passed on the way here is not made again.
        """
        code, site = self.code, StopSite("fault", stmt, tuple(values))

        def guard(fault: str) -> str:
            if fault != NEVER and f"{fault} is false" not in code.available:
                if self.sites[-1] is site:
                    code.branch(fault, f"stop{len(self.sites) - 1}", passed := code.fresh("passed"))
                    code.label(passed)
                else:
                    self.stop_if(fault, site)
                code.available[f"{fault} is false"] = ""
            return NEVER

        for condition in () if self.is_rehearsed else conditions:
            guard(self.scalars.emit(negate(condition), guard)[0])
        return [self.scalars.emit(value, guard)[0] for value in values]
