"""Decides what a kernel calls in place of each function that it names."""

import contextlib
import functools
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from ptile.python.builtins import look_up, replacements
from ptile.python.messages import reporting
from ptile.python.regions import TRY_FIX, Tracer
from ptile.python.rewrite import rewrite, rewrite_library
from ptile.python.snapshot import Snapshot, is_third_party, is_users_module
from ptile.python.source import by_user, rewritten, source_of, twin_of, wants_rewriting
from ptile.python.stand_ins import holds_run_time_value
from ptile.python.state import ATOMS, imported, is_inert

# The results of these modules' functions follow from their arguments, and they change nothing but their arguments.
_PURE = frozenset(
    """abc array bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions functools heapq
    itertools json math ml_dtypes numbers numpy operator re statistics string struct textwrap torch types typing
    inspect logging warnings""".split()  # noqa: SIM905
)
_IMPURE = ("open", "input", "load", "loadtxt", "fromfile", "genfromtxt", "rand", "randn", "randint", "randperm")
_PURE_FUNCTIONS = (os.getenv, os.path.basename, os.path.dirname, os.path.join, os.path.splitext)
_CALL_THEIR_ARGUMENTS: dict[Any, int | None] = {  # and the position of the function, unless it is given by keyword
    **dict.fromkeys((map, filter, functools.reduce, itertools.starmap), 0),
    **dict.fromkeys((sorted, min, max)),
    itertools.accumulate: 1,
}
_SEE_THE_FRAME = (locals, globals, eval, exec)


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
    package = module.lstrip("_").partition(".")[0]
    impure = "random" in module or getattr(function, "__name__", "") in _IMPURE
    listed = any(function is other for other in (*_PURE_FUNCTIONS, *imported("pathlib.Path")))
    return listed or package == "ptile" or (package in _PURE and not impure)


def _construct(kind: type, initialise: Callable[..., None], /, *args: Any, **kwargs: Any) -> object:
    instance: object = object.__new__(kind)
    initialise(instance, *args, **kwargs)
    return instance


class Calls:
    """Decides how each function that a traced kernel calls is run.

    `kept` has a snapshot of each object that the trace got from a cache, and of each installed function that it called,
    by its id.

    `edited` has the files that no longer hold the source of a function that was called.
    """

    def __init__(self, tracer: Tracer, runtime: object, parameters: Sequence[Any]) -> None:
        self.tracer, self.runtime = tracer, runtime
        self.kept: dict[int, Snapshot] = {}
        self.edited: set[str] = set()
        self._twins: dict[FunctionType, FunctionType | None] = {}
        self._replacements = replacements(tracer, parameters)

    def twin(self, function: FunctionType, source: str = "") -> FunctionType | None:
        """None if the function's source is not at hand. It can then still run as compile-time Python."""
        if function not in self._twins:
            code, change = function.__code__, rewrite if by_user(function) else rewrite_library
            found = rewritten(code, code.co_filename, source or source_of(function), change)
            if not found and (source := source_of(function, afresh=True)):
                found = rewritten(code, code.co_filename, source, change)
                self.edited |= set() if found or inspect.iscoroutinefunction(function) else {code.co_filename}
            self._twins[function] = found and twin_of(function, found, self.runtime)
        return self._twins[function]

    def callee(self, function: Any) -> Any:
        if isinstance(function, FunctionType):
            if "registry" in vars(function) or function.__module__ == "json":
                return partial(self._on_constants, function)
            if wants_rewriting(function):
                twin = self.twin(function)
                is_unwatched = twin and is_third_party(str(function.__globals__.get("__name__")))
                return partial(self._watched, twin) if is_unwatched else twin or function
            return function if by_user(function) or "__wrapped__" in vars(function) else self._foreign(function)
        if isinstance(function, MethodType):
            return MethodType(self.callee(function.__func__), function.__self__)
        if isinstance(function, partial):
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if isinstance(body := getattr(function, "__wrapped_kernel__", None), FunctionType):
            return self.callee(body)
        owner, name = (function, "__init__") if isinstance(function, type) else (type(function), "__call__")
        method = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
        if not isinstance(method, FunctionType) or not (wants_rewriting(method) or by_user(method)):
            return self._foreign(function)
        if name == "__call__":
            return MethodType(self.callee(method), function)
        plain = type(function) is type and function.__new__ is object.__new__  # type: ignore[comparison-overlap, unused-ignore]
        return partial(_construct, function, self.callee(method)) if plain else function

    def _foreign(self, function: Any) -> Any:
        """A function whose code ptile does not read."""
        name = getattr(function, "__name__", "")
        if any(function is other for other in _SEE_THE_FRAME):
            self.tracer.refuse(f"a kernel cannot call {name}()", "name the variables that you need")
        if function is contextlib.suppress:
            self.tracer.refuse("a kernel cannot use contextlib.suppress", f"use `try`; {TRY_FIX}")
        if name == "get" and type(getattr(function, "__self__", None)) is dict:
            return partial(look_up, self.tracer, function.__self__)
        gets_logger = any(function is other for other in imported("logging.getLogger"))
        if isinstance(function, functools._lru_cache_wrapper) or gets_logger:
            return partial(self._cached, function)
        replacement = self._replacements.get(id(function))
        if any(function is other for other in _CALL_THEIR_ARGUMENTS):
            return partial(self._with_callees, function)
        if replacement or not callable(function) or _is_pure(function):
            return replacement or function
        defined_in_python = isinstance(function, type) or hasattr(function, "__wrapped__")
        if defined_in_python and is_users_module(sys.modules.get(function.__module__)):
            return function
        if self.tracer.conditional and not reporting.get():
            message = f"{name}() is called in a run-time loop or branch, whose Python runs only once, at compile time"
            self.tracer.refuse(message, "call it before the loop or branch, or pass its results in an array")
        self.tracer.volatile = True
        self.tracer.inexact_texts += self.tracer.conditional
        return function

    def _watched(self, twin: Any, /, *args: Any, **options: Any) -> Any:
        """For a function of an installed package, whose globals no other snapshot has followed."""
        if id(twin) not in self.kept:
            self.kept[id(twin)] = Snapshot([twin], reads_only=True)
        watch = self.tracer.followed(Snapshot([twin])) if self.tracer.conditional else None
        result = twin(*args, **options)
        self.tracer.compare(watch)
        return result

    def _on_constants(self, function: Any, /, *args: Any, **options: Any) -> Any:
        """For functions that go by the types of their arguments, as those of `functools.singledispatch` do."""
        if holds_run_time_value(args):
            message = f"{function.__name__}() goes by the type of a value that is known only at run time"
            self.tracer.refuse(message, "give it compile-time values only")
        return function(*args, **options)

    def _cached(self, function: Any, /, *args: Any, **options: Any) -> Any:
        """A cache keeps its results, so one that a run-time loop or branch gets from it is older than the next trip."""
        result = function(*args, **options)
        if type(result) not in ATOMS and id(result) not in self.kept:
            self.kept[id(result)] = Snapshot([result], reads_only=True, reflects=True)
        if self.tracer.conditional and not is_inert(result):
            self.tracer.merger.frozen.watch(result)
        return result

    def _with_callees(self, function: Any, /, *args: Any, **options: Any) -> Any:
        position = _CALL_THEIR_ARGUMENTS[function]
        args = tuple(self.callee(item) if k == position else item for k, item in enumerate(args))
        options = {name: self.callee(item) if name in ("key", "func") else item for name, item in options.items()}
        return self._replacements.get(id(function), function)(*args, **options)
