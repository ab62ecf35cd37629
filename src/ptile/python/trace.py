"""Runs a kernel's Python once, on symbolic arguments, to get its program."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FrameType, FunctionType
from typing import Any

from ptile.errors import Kind, Location, PtileError, is_users
from ptile.ir.expr import Var
from ptile.ir.program import Program, SyncMode
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam
from ptile.machine.targets import Target
from ptile.python.control import Control, TentativeBuilder
from ptile.python.merge import MERGE_FIX
from ptile.python.regions import TRY_FIX
from ptile.python.snapshot import Snapshot
from ptile.python.stand_ins import guarding

_PARTS_OF_FUNCTIONS = ("_ptile_", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Traced(Frozen):
    """A program, and the Python state that it was compiled from. There is none if that cannot be followed."""

    program: Program
    snapshots: tuple[Snapshot, ...]

    def is_current(self) -> bool:
        for snapshot in self.snapshots:
            if snapshot.change() is not None:
                return False
        return bool(self.snapshots)


def _location(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    """From frames, outermost first. Those of the functions that rewriting adds are parts of the one around them."""
    location = None
    for frame, line in frames:
        code = frame.f_code
        if is_users(code.co_filename):
            same_function = code.co_name.startswith(_PARTS_OF_FUNCTIONS)
            location = Location(code.co_filename, line, location.caller if location and same_function else location)
    return location


def _raised_at(error: Exception) -> Location | None:
    from traceback import walk_tb

    return _location(walk_tb(error.__traceback__))


def trace(
    function: FunctionType,
    source: str,
    target: Target,
    sync: SyncMode,
    params: Sequence[ArrayParam | Var],
    constants: Sequence[Any],
    call: Callable[[FunctionType], Any],
) -> Traced:
    """`call` invokes the rewritten function, with arguments made of `params` and of `constants`."""
    base = id(sys._getframe())  # the frame itself would keep its callers, and all their arrays, as long as the result

    def locate() -> Location | None:
        frames, frame = [], sys._getframe(1)
        while id(frame) != base and frame.f_back:
            frames.append((frame, frame.f_lineno))
            frame = frame.f_back
        return _location(reversed(frames))

    code = function.__code__
    home = Location(code.co_filename, code.co_firstlineno) if is_users(code.co_filename) else None
    builder = TentativeBuilder(target, locate)
    control = Control(builder, params)
    tracer, calls = control.tracer, control.calls
    # It is taken first, so that a kernel that changes what it reads is traced again for its next launch
    snapshot = Snapshot((function, *constants), reads_only=True)
    try:
        twin = calls.twin(function, source)
        if twin is None:
            fix = "define the kernel in a file or a notebook cell, not with exec(), `python -c` or a plain prompt"
            raise PtileError("syntax", f"the source of `{function.__name__}` cannot be found", fix)
        with builder.activated(), guarding(tracer, snapshot.inspects):
            result = call(twin)
        tracer.verify(fully=True)
        if failure := tracer.failure:  # which the kernel's Python caught
            tracer.failure = failure if isinstance(failure, PtileError) else _uncatchable(failure)
            raise tracer.failure
        if result is not None:
            raise PtileError("syntax", f"`{function.__name__}` returns a value", "write results to an output array")
    except Exception as last:
        error = tracer.failure or last
        place = _raised_at(error) or home
        if not isinstance(error, PtileError):
            raise _noting_edits(_explained(error, tracer.merger.reasons).at(place), calls.edited) from error
        error.location = (error.location if error is tracer.refusal else place) or error.location or home
        raise _noting_edits(error, calls.edited).with_traceback(None) from None
    snapshots = snapshot, *calls.kept.values()
    followed = not (tracer.volatile or any(each.opaque for each in snapshots))
    return Traced(builder.finish(function.__name__, sync, params, home), snapshots if followed else ())


def _uncatchable(error: Exception) -> PtileError:
    message = f"`except` cannot catch this {type(error).__name__}, as only the run could tell whether it is raised"
    return PtileError("syntax", message, TRY_FIX, _raised_at(error))


def _noting_edits(error: PtileError, files: set[str]) -> PtileError:
    error.details += [f"{file} has changed since its import: reload it, or restart Python" for file in sorted(files)]
    return error


def _explained(error: Exception, dropped: dict[str, str]) -> PtileError:
    name = re.search(r"variable '(\w+)'", str(error)) if isinstance(error, NameError) else None
    if name and name[1] in dropped:
        fix = f"give it a value before the loop or branch; {MERGE_FIX}"
        return PtileError("syntax", f"`{name[1]}` has no value here: {dropped[name[1]]}", fix)
    if isinstance(error, RecursionError):
        return PtileError(
            "limit", "calls or branches nest too deeply", "flatten them, or end the recursion at compile time"
        )
    kind: Kind = "syntax" if isinstance(error, NameError | AttributeError | SyntaxError) else "operand"
    return PtileError(
        kind, f"{type(error).__name__}: {error}", "correct this line, which runs as Python at compile time"
    )
