"""The state of one Python object: what it refers to, and what it holds that can change.

This is an allow-list. An object is inert, or its type has a reader here, or it keeps its state in attributes, or it can
be pickled. Of any other, such as an iterator or an open file, nothing is known.
"""

import array
import gc
import pickle
import re
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from ptile.errors import PtileError
from ptile.python.source import is_library

MISSING: Any = object()  # a variable or attribute without a value

Reader = Callable[[Any], Any]
"""Gives an object's state: a list of the objects that it holds, or bytes and numbers to be compared by value."""

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), object})
_INERT = (
    *(np.number, np.bool_, np.dtype, np.ufunc, np.finfo, np.iinfo, re.Pattern, types.CodeType),
    *(types.GenericAlias, types.UnionType, type(threading.Lock()), type(threading.RLock())),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
_HOLDERS: tuple[type, ...] = (  # immutable themselves, though what they hold may not be
    *(tuple, frozenset, slice, partial, property, staticmethod, classmethod, types.MethodType, types.MappingProxyType),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_PLAIN = (*ATOMS, types.SimpleNamespace)
_HEAP_TYPE = 1 << 9


def imported(*names: str) -> tuple[Any, ...]:
    """Those of these objects, such as `"decimal.Decimal"`, whose modules have been imported.

    A kernel cannot have met the others, and importing their modules only to compare with them would slow ptile's start.
    """
    found = (getattr(sys.modules.get(module), name, None) for module, name in (each.split(".") for each in names))
    return tuple(filter(None, found))


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def layout_of(values: Any) -> tuple[Any, ...]:
    return values.dtype, values.shape, values.strides


def _elements(values: Any) -> Any:
    if values.dtype == object:
        return [*values.flat]
    return *layout_of(values), values.flags.writeable, values.tobytes()


def _buffer(values: Any) -> tuple[bytes]:
    return (bytes(values),)


def _pickled(value: Any) -> tuple[bytes]:
    return (pickle.dumps(value),)


_READERS: dict[type, Reader] = {
    list: list.copy,
    BaseException: lambda error: [error.args],
    set: lambda items: [*set.__iter__(items)],
    deque: lambda items: [*deque.__iter__(items)],
    OrderedDict: lambda items: [*chain(*OrderedDict.items(items))],
    dict: lambda items: [*dict.keys(items), *dict.values(items)],
    **dict.fromkeys((np.ndarray, np.void), _elements),
    **dict.fromkeys((bytearray, array.array, memoryview), _buffer),
}


def is_inert(value: object) -> bool:
    """Whether nothing that a kernel can do or see changes it. ptile's own objects are so, and so are logs."""
    return _is_inert(type(value)) or value is sys.stdout or value is sys.stderr  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _is_inert(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    ours = package == "ptile" and not is_library(kind.__module__) and ".demos" not in kind.__module__
    inert = *_INERT, *imported("decimal.Decimal", "pathlib.PurePath", "logging.Logger")
    return ours or package in ("typing", "ml_dtypes") or kind in ATOMS or issubclass(kind, inert)


def held_by(value: object) -> list[Any]:
    """What an immutable container, such as a tuple or a bound method, refers to."""
    return gc.get_referents(value) if isinstance(value, _HOLDERS) else []


def readers_of(value: object) -> list[Reader] | None:
    """Readers of all the state that is not in an object's `__dict__`, or None if that cannot be known."""
    if isinstance(value, types.GeneratorType):
        return [] if getattr(value, "gi_frame") is None else None  # noqa: B009
    readers = _readers(type(value))  # type: ignore[arg-type]
    if _pickled not in readers:
        return readers
    if isinstance(value, Iterator):
        return None
    try:
        _pickled(value)
    except Exception:  # each type has its own way to refuse
        return None
    return readers


@lru_cache(maxsize=1024)
def _readers(kind: type) -> list[Reader]:
    slots = [
        member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
        if isinstance(member, types.MemberDescriptorType)
    ]
    readers: list[Reader] = [lambda value: [_slot(member, value) for member in slots]] if slots else []
    if known := [_READERS[base] for base in kind.__mro__ if base in _READERS]:
        return [*readers, known[0]]
    native = next(
        base
        for base in kind.__mro__
        if not base.__flags__ & _HEAP_TYPE or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    )
    return readers if native in _PLAIN or issubclass(native, _HOLDERS) else [*readers, _pickled]


def _slot(member: Any, value: object) -> Any:
    try:
        return member.__get__(value)
    except AttributeError:
        return MISSING


def attributes_of(value: object) -> dict[str, Any]:
    """An object's own dictionary, without running any of its code."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def constant_key(value: Any) -> Hashable:
    """A key that is equal for two compile-time arguments only if no kernel can tell them apart.

    Equality is not enough: 1, 1.0 and True are equal, and so are 0.0 and -0.0, and any two objects that hold those.
    An object that compares by identity is its own key, and a `Snapshot` notices when it changes.
    """
    kind: Any = type(value)
    if kind in (int, bool, str) or kind.__eq__ is object.__eq__ or isinstance(value, Enum | np.dtype):
        return kind, value
    if kind in (tuple, list):
        return kind, *map(constant_key, value)
    if is_inert(value):
        return kind, value.tobytes() if isinstance(value, np.generic) else repr(value)
    if isinstance(value, types.BuiltinFunctionType | type):
        return kind, value
    if (readers := readers_of(value)) is None:
        raise PtileError("operand", f"a {kind.__name__} cannot be a compile-time value", "pass a tuple")
    number = repr(base.__getnewargs__(value)) if (base := _atomic_base(kind)) else None
    parts = [held_by(value), *attributes_of(value).items(), *(read(value) for read in readers)]
    return kind, number, *map(constant_key, parts)


def _atomic_base(kind: type) -> Any:
    return next((base for base in (int, float, complex, str, bytes) if issubclass(kind, base)), None)
