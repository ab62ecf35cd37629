"""Runs a kernel's Python once, on symbolic arguments, to get its program."""

import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import CellType, FrameType, FunctionType
from typing import Any

from ptile.errors import Kind, Location, PtileError, is_users
from ptile.ir.expr import Var
from ptile.ir.program import Program, SyncMode
from ptile.ir.tensor import ArrayParam
from ptile.machine.targets import Target
from ptile.python.control import Control, TentativeBuilder
from ptile.python.jumps import RESULT
from ptile.python.regions import MERGE_FIX, MISSING, contents

_PARTS_OF_FUNCTIONS = ("_ptile_", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass(frozen=True)
class Traced:
    """A program, and the globals and closure values that were compiled into it."""

    program: Program
    globals: tuple[tuple[dict[str, Any], str, Any], ...]
    cells: tuple[tuple[CellType, Any], ...]

    def is_current(self) -> bool:
        for namespace, name, value in self.globals:
            if namespace.get(name, MISSING) is not value:
                return False
        return all(contents(cell) is value for cell, value in self.cells)


def _location(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    """From frames, outermost first. Those of the functions that rewriting adds are parts of the one around them."""
    location = None
    for frame, line in frames:
        code = frame.f_code
        if is_users(code.co_filename):
            same_function = code.co_name.startswith(_PARTS_OF_FUNCTIONS)
            location = Location(code.co_filename, line, location.caller if location and same_function else location)
    return location


def trace(
    function: FunctionType,
    source: str,
    target: Target,
    sync: SyncMode,
    params: Sequence[ArrayParam | Var],
    call: Callable[[FunctionType], Any],
) -> Traced:
    """`call` invokes the rewritten function, with arguments made of `params` and of constants."""
    base = sys._getframe()

    def locate() -> Location | None:
        frames, frame = [], sys._getframe(1)
        while frame is not base and frame.f_back:
            frames.append((frame, frame.f_lineno))
            frame = frame.f_back
        return _location(reversed(frames))

    code = function.__code__
    home = Location(code.co_filename, code.co_firstlineno) if is_users(code.co_filename) else None
    builder = TentativeBuilder(target, locate)
    control = Control(builder)
    try:
        twin = control.twin(function, source)
        if twin is None:
            fix = "define the kernel in a file or a notebook cell, not with exec(), `python -c` or a plain prompt"
            raise PtileError("syntax", f"the source of `{function.__name__}` cannot be found", fix)
        with builder.activated():
            result = call(twin)
        if result is not None:
            raise PtileError("syntax", f"`{function.__name__}` returns a value", "write results to an output array")
    except Exception as error:
        place = _location(traceback.walk_tb(error.__traceback__)) or home
        if isinstance(error, PtileError):
            error.location = place or error.location
            raise error.with_traceback(None) from None
        raise _explained(error, control.tracer.dropped).at(place) from error

    users = {f: names for f, (_, names) in control.functions.items() if is_users(f.__code__.co_filename)}
    read = tuple((f.__globals__, n, f.__globals__[n]) for f in users for n in users[f] if n in f.__globals__)
    cells = tuple((cell, contents(cell)) for f in users for cell in f.__closure__ or ())
    return Traced(builder.finish(function.__name__, sync, params, home), read, cells)


def _explained(error: Exception, dropped: dict[str, str]) -> PtileError:
    name = re.search(r"variable '(\w+)'", str(error)) if isinstance(error, NameError) else None
    if name and name[1] in dropped:
        what = "the function's result" if name[1] == RESULT else f"`{name[1]}`"
        fix = f"give it a value before the loop or branch; {MERGE_FIX}"
        return PtileError("syntax", f"{what} has no value here: {dropped[name[1]]}", fix)
    if isinstance(error, RecursionError):
        return PtileError(
            "limit", "calls or branches nest too deeply", "flatten them, or end the recursion at compile time"
        )
    kind: Kind = "syntax" if isinstance(error, NameError | AttributeError | SyntaxError) else "operand"
    return PtileError(
        kind, f"{type(error).__name__}: {error}", "correct this line, which runs as Python at compile time"
    )
