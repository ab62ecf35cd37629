"""Where instructions go when they are called: into a program that is being built, or to a `Core`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ptile.errors import PtileError, call_site
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

if TYPE_CHECKING:
    from ptile.ir.expr import Expr, Kind, Value, Var
    from ptile.ir.program import CoreKind


class Context(ABC):
    target: Target

    @abstractmethod
    def declare(self, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None) -> int:
        """Makes a tile, and returns its number."""

    @abstractmethod
    def call(self, op: str, form: int, arguments: Mapping[str, Any], result: Kind | None) -> Any:
        """Issues an instruction, and returns its scalar result if it has one."""

    @abstractmethod
    def identity(self, which: Var) -> Value:
        """The block or sub-block index or count."""

    @abstractmethod
    def hold(self, value: Expr, name: str = "") -> Value:
        """Computes a run-time value here and now."""

    @abstractmethod
    def section(self, kind: CoreKind) -> AbstractContextManager[None]:
        """Code for one kind of core."""


active: ContextVar[Context | None] = ContextVar("ptile_context", default=None)


def current(what: str) -> Context:
    context = active.get()
    if context is None:
        fix = "use it in a @pt.kernel function, or inside `with pt.Core():`"
        raise PtileError("syntax", f"{what} needs a kernel or a core to run on", fix, call_site())
    return context
