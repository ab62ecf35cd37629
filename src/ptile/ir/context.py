"""Where instructions go when they are called: into a program that is being built, or to a `Core`."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ptile.errors import Kind as Fault, PtileError, call_site
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

if TYPE_CHECKING:
    from ptile.ir.expr import Expr, Kind, Value, Var
    from ptile.ir.program import CoreKind
    from ptile.ir.tile import Tile


class Context(ABC):
    """The receiver of tile declarations and instruction calls. One is active while a kernel is traced, or inside a
    `Core`.
    """

    target: Target
    function = ""  # see `inside`
    unplaced: int | None = None  # the address to declare a tile with that is moved before it is used
    # Gives the form of a library's function whose loops and branches take run-time values, whoever calls it
    callee: Callable[[Any], Any] = staticmethod(lambda function: function)
    # Gives the length of a slice from its stop and its start. A front end that has run-time slices cancels terms.
    difference: Callable[[Value, Value], Value] = staticmethod(operator.sub)

    @abstractmethod
    def declare(self, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None) -> int:
        """Makes a tile, and returns its number."""

    @abstractmethod
    def call(self, op: str, form: int, arguments: Mapping[str, Any], result: Kind | None) -> Any:
        """Issues an instruction, and returns its scalar result if it has one."""

    @abstractmethod
    def identity(self, which: Var) -> Value:
        """The block or sub-block index or count."""

    def hold(self, value: Expr, name: str = "") -> Value:
        """Computes a run-time value here and now. Where instructions run at once, there is nothing to do."""
        return value

    def section(self, kind: CoreKind) -> AbstractContextManager[None]:
        """Code for one kind of core. A lone core runs that of both kinds."""
        return nullcontext()

    def contents(self, tile: Tile) -> Any:
        """The values of a tile's valid region, where it has any yet."""
        return None

    def scope(self) -> AbstractContextManager[None]:
        """The tiles that are declared inside are not used afterwards."""
        return nullcontext()

    @contextmanager
    def inside(self, function: str) -> Iterator[None]:
        """Calls are made for this function of a library, whose name then starts its errors."""
        outer, self.function = self.function, function
        try:
            yield
        finally:
            self.function = outer


active: ContextVar[Context | None] = ContextVar("ptile_context", default=None)


def current(what: str) -> Context:
    context = active.get()
    if context is None:
        fix = "use it in a @pt.kernel function, or inside `with pt.Core():`"
        raise PtileError("syntax", f"{what} needs a kernel or a core to run on", fix, call_site())
    return context


def require(condition: Value, kind: Fault, name: str, message: str, *values: Value, fix: str) -> None:
    """A library's own check: an error now if it is known to fail, and else a test at run time.

    `message` takes the values, through `str.format`.
    """
    if condition is False and all(isinstance(value, int) for value in values):
        raise PtileError(kind, f"{name}: {message.format(*values)}", fix, call_site())
    if condition is not True:
        arguments = {"condition": condition, "message": message, "fix": fix, "kind": kind, "name": name}
        current(name).call("check_that", 0, {**arguments, "values": values}, None)
