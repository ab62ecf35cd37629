"""`try` and `with`. An exception is compile-time Python, so they must not seem to catch what happens at run time."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ptile.errors import PtileError, is_users
from ptile.python.regions import TRY_FIX, Tracer
from ptile.python.snapshot import Snapshot

_STAND_INS = re.compile(r"\b(Var|Op|Float|Range|Message)\b")


def _keep_refusal(tracer: Tracer, error: BaseException | None, demands: int) -> None:
    """Makes an error stand if plain Python would not have raised it: a handler must not take it for the real thing."""
    refused = isinstance(error, PtileError) and error.kind in ("syntax", "limit")
    lacking = isinstance(error, TypeError | AttributeError) and _STAND_INS.search(str(error))
    dropped = isinstance(error, NameError) and any(f"'{name}'" in str(error) for name in tracer.merger.reasons)
    if isinstance(error, Exception) and (refused or lacking or dropped or tracer.demands != demands):
        tracer.failure = tracer.failure or error


@contextmanager
def trying(tracer: Tracer, recovers: bool, mention: Callable[[], Any]) -> Iterator[None]:
    """The body of a `try` with handlers. Unless they all raise again, it may not do anything at run time.

    `mention` is a lambda that names the body's variables.
    """
    if recovers and (partial := tracer.merger.partial):
        for name, value in Snapshot([mention]).variables():
            if (name, id(value)) in partial:
                fix = f"give `{name}` a value before the loop or branch that assigns it"
                tracer.refuse(f"`except` cannot tell whether `{name}` has a value, as that depends on the run", fix)
    statements, demands = tracer.builder.count, tracer.demands
    tracer.catchers += recovers
    try:
        yield
    except Exception as error:
        _keep_refusal(tracer, error, demands)
        raise
    finally:
        tracer.catchers -= recovers
        if recovers and (tracer.builder.count, tracer.demands) != (statements, demands) and not tracer.failure:
            tracer.refuse("`except` cannot catch what happens at run time, and this `try` holds run-time code", TRY_FIX)


class Entered:
    """A context manager of a `with` statement. One of the user's own may swallow exceptions."""

    def __init__(self, tracer: Tracer, manager: Any) -> None:
        self.tracer, self.manager, self.demands = tracer, manager, tracer.demands
        if not hasattr(type(manager), "__exit__"):
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
        code = getattr(getattr(manager, "gen", None), "gi_code", None)
        self.catches = type(manager) is not nullcontext and (code is None or is_users(code.co_filename))

    def __enter__(self) -> Any:
        entered = self.tracer.builder.callee(self.manager.__enter__)()
        self.tracer.catchers += self.catches
        return entered

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self.tracer.catchers -= self.catches
        _keep_refusal(self.tracer, error, self.demands)
        swallows = self.tracer.builder.callee(self.manager.__exit__)(kind, error, traceback)
        return isinstance(error, Exception) and bool(swallows)
