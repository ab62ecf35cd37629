"""A record of all the Python state that some code can reach, which can later say whether any of it has changed.

It serves twice. The Python of a run-time loop or branch runs once, so it must leave older objects as they were. And a
compiled kernel is right only while the objects that it was compiled from stay as they were. Comparing states, and not
listing the operations that change them, catches a change by whatever road it came.

The walk follows what the code can get at: the globals and closure variables that a function names, the contents of
containers, and the attributes that any reached code names. Once it meets a function that may look attributes up by a
computed name, it follows them all. It does not enter the functions of installed packages, which lead to most of the
interpreter; a trace takes a snapshot of each one that it really calls.
"""

import builtins
import os
import sys
from collections.abc import Container, Iterable, Mapping
from functools import cached_property, lru_cache, partial
from itertools import islice
from operator import attrgetter, is_, methodcaller
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ptile.errors import is_users
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.python.bytecode import Dependence, mentions
from ptile.python.source import by_user
from ptile.python.state import (
    ATOMS,
    MISSING,
    Reader,
    attributes_of,
    contents,
    held_by,
    imported,
    is_inert,
    layout_of,
    readers_of,
)
from ptile.python.syntax import RUNTIME

_BLIND_MODULES = ("builtins", "math", "cmath", "itertools", "numpy", "ml_dtypes", "torch", "ptile", "enum", "typing")
_IMPORTED = (ModuleType, FunctionType, type)
_REFLECTION = {"getattr", "setattr", "delattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "format"}
_REFLECTION |= {"__setattr__", "format_map"}


def _public_names(namespace: Mapping[str, Any]) -> list[str]:
    return [key for key in namespace if not key.startswith("__")]


def _added_data(count: int, namespace: Mapping[str, Any]) -> list[Any]:
    """What a library's module has gained since it had `count` names, but for the code that it loads on demand."""
    added = islice(namespace.items(), count, None) if len(namespace) > count else ()
    return [v for k, v in added if not (k.startswith("__") or callable(v) or isinstance(v, ModuleType))]


def _is_users_class(kind: type) -> bool:
    """Whether the user wrote all of its methods, inherited ones included."""
    modules = {base.__module__ for base in kind.__mro__} - {"builtins", "abc", "typing"}
    return all(_is_own(sys.modules.get(module)) for module in modules)


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or "builtins").partition(".")[0]


def is_users_module(module: object) -> bool:
    name = str(getattr(module, "__name__", "__main__")).partition(".")[0]
    installed = name in _BLIND_MODULES or name in sys.stdlib_module_names
    return not installed or (name == "ptile" and is_users(getattr(module, "__file__", "")))


@lru_cache(maxsize=4096)
def is_third_party(module: str) -> bool:
    """Whether a module is installed, and is no library of kernels: it has imported nothing of ptile's."""
    namespace = attributes_of(sys.modules.get(module))
    if "-packages" not in str(namespace.get("__file__")):
        return False
    origins = (v.__name__ if type(v) is ModuleType else _package(v) for v in namespace.values() if type(v) in _IMPORTED)
    return all(origin.partition(".")[0] != "ptile" for origin in origins)


def _is_own(module: object) -> bool:
    return is_users_module(module) and not is_third_party(str(getattr(module, "__name__", "")))


class Snapshot:
    """The state that `roots` can reach, but for the bindings of the cells whose ids are in `own`.

    With `reads_only`, it leaves out the counters and logs that the code only adds to. With `reflects`, it follows
    every attribute.
    `opaque` names a reachable object whose state cannot be read, and `inspects` says whether any reachable code
    `inspects_values` or `reads_outside`.
    """

    def __init__(
        self, roots: Iterable[Any] = (), own: Container[int] = (), reads_only: bool = False, reflects: bool = False
    ) -> None:
        self.opaque: str | None = None
        self.inspects = False
        self.size = 0  # roughly what a comparison costs, in references
        self._own, self._reads_only = own, reads_only
        self._bindings: list[tuple[Mapping[str, Any], str, Any, str]] = []
        self._cells: list[tuple[CellType, Any, str]] = []
        self._functions: list[tuple[FunctionType, CodeType, Any, Any, str]] = []
        self._states: list[tuple[Reader, Any, Any, str]] = []
        self._absent: list[tuple[Mapping[str, Any], set[str], str]] = []
        self._seen: dict[int, Any] = {}
        self._pending: list[tuple[Any, str]] = [(root, "") for root in roots]
        self._namespaces: list[tuple[Any, Mapping[str, Any], set[str], str]] = []
        self._names: set[str] = set()
        self._names_read: set[str] = set()  # what the other names hold is out of reach, as the code only replaces it
        self._reflects = reflects
        self._walk()

    def change(self) -> str | None:
        """Names something that has changed."""
        for namespace, key, value, name in self._bindings:
            if namespace.get(key, MISSING) is not value:
                return name
        for cell, value, name in self._cells:
            if contents(cell) is not value:
                return name
        for function, code, defaults, keywords, name in self._functions:
            is_same = function.__code__ is code and function.__defaults__ is defaults
            if not is_same or function.__kwdefaults__ is not keywords:
                return name
        for read, item, before, name in self._states:
            now = read(item)
            if len(now) != len(before) or not (all(map(is_, now, before)) if type(now) is list else now == before):
                return name
        for namespace, keys, name in self._absent:
            if namespace and not namespace.keys().isdisjoint(keys):
                return name
        return None

    def variables(self) -> list[tuple[str, Any]]:
        """The name and value of each closure variable that was reached."""
        return [(name, value) for _, value, name in self._cells]

    def watch(self, item: Any) -> None:
        """Adds one container or record, without what it holds."""
        if id(item) not in self._seen:
            self._seen[id(item)] = item
            for part in (item, attributes_of(item)):
                for read in readers_of(part) or ():
                    self._record(read, part, type(item).__name__)
            self._pending.clear()

    def _walk(self) -> None:
        while self._pending:
            while self._pending:
                item, name = self._pending.pop()
                if id(item) not in self._seen:
                    self._seen[id(item)] = item
                    self._visit(item, name)
            self._reflects |= not self._names.isdisjoint(_REFLECTION)
            for owner, namespace, followed, name in self._namespaces:
                for key in self._reachable_keys(owner, namespace) - followed:
                    followed.add(key)
                    self._bind(namespace, key, f"{name}.{key}" if name else key)
        for owner, namespace, followed, name in self._namespaces:
            for key in (namespace.keys() & self._names) - followed:
                followed.add(key)
                self._bindings.append((namespace, key, namespace[key], f"{name}.{key}" if name else key))
            if isinstance(owner, ModuleType) and not _is_own(owner):
                if self._reflects or not self._reads_only:
                    self._record(partial(_added_data, len(namespace)), namespace, name)
                continue
            if not isinstance(owner, type) and not self._names.isdisjoint(("__class__", "__dict__")):
                self._record(lambda item: [type(item), attributes_of(item)], owner, name)
            if self._reflects:
                self._record(_public_names, namespace, name)
            else:
                lazy = {k for base in type(owner).__mro__ for k, v in vars(base).items() if type(v) is cached_property}
                self._absent.append((namespace, self._names - followed - lazy - {"__slotnames__"}, name))
        self.size += len(self._bindings) + len(self._cells) + 4 * (len(self._functions) + len(self._absent))

    def _reachable_keys(self, owner: Any, namespace: Mapping[str, Any]) -> set[str]:
        keys = {key for key in namespace.keys() & self._names_read if not key.startswith("__")}
        if isinstance(owner, type):
            methods = {key for key, value in namespace.items() if key.startswith("__") and type(value) is FunctionType}
            return keys | methods | {key for key in namespace if self._reflects and not key.startswith("_")}
        if isinstance(owner, ModuleType):
            everything = self._reflects and _is_own(owner)
            return keys | {key for key in namespace if everything and not key.startswith("__")}
        return set(namespace) if self._reflects else keys

    def _visit(self, item: Any, name: str) -> None:
        kind = type(item)
        if item is sys.modules:  # an import is no change
            self._follow([m for m in [*item.values()] if "__file__" in attributes_of(m) and _is_own(m)], name)
        elif kind is FunctionType:
            self._visit_function(item, name)
        elif issubclass(kind, type):
            if is_users_module(sys.modules.get(item.__module__)) or "<locals>" in item.__qualname__:
                self._namespaces.append((item, vars(item), set(), name or item.__name__))
                self._follow((*item.__bases__, kind), name)
        elif issubclass(kind, ModuleType):
            if item.__name__.partition(".")[0] != "ptile":
                self._namespaces.append((item, vars(item), set(), name))
            elif not self._reads_only:
                self._record(partial(_added_data, len(vars(item))), vars(item), name)
        elif kind is BuiltinFunctionType:
            self._reflects |= _package(item) not in _BLIND_MODULES
            self._follow([] if isinstance(item.__self__, ModuleType) else [item.__self__], name)
        elif wrapped := attributes_of(item).get("__wrapped__"):  # a kernel, or a function behind a cache
            self._follow([wrapped], name)
            if is_users_module(sys.modules.get(kind.__module__)):
                self._visit_object(item, name)
        elif isinstance(item, imported("logging.Logger")):  # what it has logged does not matter
            self._record(lambda log: [log.getEffectiveLevel(), log.disabled], item, name)
        elif not is_inert(item):
            self._visit_object(item, name)

    def _visit_object(self, item: Any, name: str) -> None:
        readers, kind = readers_of(item), type(item)
        self._reflects |= kind in (attrgetter, methodcaller)
        if readers is None:
            self.opaque = f"`{name}`, a {kind.__name__}"
        for read in readers or ():
            self._record(read, item, name)
        self._follow((*held_by(item), kind), name)
        if kind.__dictoffset__ and _is_users_class(kind):
            self._namespaces.append((item, attributes_of(item), set(), name))
        elif kind.__dictoffset__:  # the code of its methods is not walked, so any attribute may matter
            self._follow([attributes_of(item)], name)
            self._reflects |= isinstance(item, partial) and _package(item.func) not in _BLIND_MODULES

    def _visit_function(self, function: FunctionType, name: str) -> None:
        code, users = function.__code__, by_user(function)
        if function is os.getenv:
            self._follow([os.environ], "os.environ")
            return
        is_twin = RUNTIME in code.co_freevars or code.co_name.startswith("_ptile_")
        if users and not is_twin and is_third_party(str(function.__globals__.get("__name__"))):
            self._reflects = True
            self._follow([*map(contents, function.__closure__ or ()), vars(function).get("__wrapped__")], name)
            return
        if not users and _package(function) != "ptile" and "__wrapped__" not in vars(function):
            self._reflects |= _package(function) not in _BLIND_MODULES
            return
        found = mentions(code)
        self._names_read |= found.attributes_read
        self._names |= found.attributes_read if self._reads_only else found.attributes
        for key, cell in zip(code.co_freevars, function.__closure__ or ()):
            value = contents(cell)
            if self._follow_variable(value, key, found.cells.get(key, Dependence.WHOLE)) and id(cell) not in self._own:
                self._cells.append((cell, value, key))
        if not users:
            self._follow([vars(function).get("__wrapped__"), vars(function).get("registry")], name)
            return
        self.inspects |= found.inspects
        if not code.co_name.startswith("_ptile_"):  # rewriting made those, and the user cannot name them
            defaults = function.__defaults__, function.__kwdefaults__
            self._functions.append((function, code, *defaults, name or code.co_name))
            self._follow(defaults, name or code.co_name)
            self._namespaces.append((function, vars(function), set(), name))
        for key, use in found.globals.items():
            if not key.isidentifier():  # pytest's rewriting of `assert` adds such names, which lead to all of pytest
                continue
            if self._follow_variable(value := function.__globals__.get(key, MISSING), key, use):
                self._bindings.append((function.__globals__, key, value, key))
            if value is MISSING and key in vars(builtins) and getattr(vars(builtins)[key], "__name__", None) != key:
                self._bind(vars(builtins), key, key)  # the user has put it there
        for key in found.modules:
            if self._reads_only:  # the first import is a change, but one that a run-time branch may make
                self._bindings.append((sys.modules, key, sys.modules.get(key, MISSING), key))
            self._follow([sys.modules.get(key)], key)

    def _follow_variable(self, value: Any, name: str, use: Dependence) -> bool:
        """Returns whether the variable matters."""
        if use == Dependence.TALLY and self._reads_only and type(value) in (int, float, list, dict):
            return False
        if use == Dependence.LAYOUT and isinstance(value, np.ndarray):
            self._record(layout_of, value, name)
        elif type(value) not in ATOMS:
            self._pending.append((value, name))
        return True

    def _bind(self, namespace: Mapping[str, Any], key: str, name: str) -> None:
        self._bindings.append((namespace, key, namespace[key], name))
        self._follow([namespace[key]], name)

    def _record(self, read: Reader, item: Any, name: str) -> None:
        state = read(item)
        self._states.append((read, item, state, name))
        self.size += 8 + (len(state) if type(state) is list else len(state[-1]) // 64)
        if type(state) is list:
            self._follow(state, name)

    def _follow(self, items: Iterable[Any], name: str) -> None:
        kinds = set(map(type, items)) - ATOMS - {Tile, GlobalTensor}  # long lists of those are passed at C's speed
        if kinds:
            self._pending += [(item, name) for item in items if type(item) in kinds]
