"""Helps a search whose sizes reach a Python kernel as `pt.Const`, so that each launch needs a version of its own."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ptile.api.compiled import Compiled
from ptile.api.python_kernel import PythonKernel, caller
from ptile.errors import is_users
from ptile.ir.expr import Var
from ptile.machine.targets import Target

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_MANY = 8  # values of one constant. With fewer, a search can afford a version for each.
_MOST_LITERALS = 12  # that are combined


def _integers(value: Any) -> tuple[int, ...]:
    """Those of an integer or of a tuple of them, and none of anything else."""
    parts = value if type(value) is tuple else (value,)
    return tuple(map(int, parts)) if all(isinstance(part, int | np.integer) for part in parts) else ()


def varying_constants(kernel: PythonKernel, samples: Iterable[Arguments]) -> list[str]:
    """The compile-time parameters that take many integer values in these launches."""
    seen: dict[str, set[tuple[int, ...]]] = {}
    for args, kwargs in samples:
        parameters, values, _ = kernel._bind(args, kwargs)
        for (name, is_const), value in zip(parameters, values):
            if is_const:
                seen.setdefault(name, set()).add(_integers(value))
    return [name for name, values in seen.items() if len(values) >= _MANY and all(values)]


class GeneralKernel(PythonKernel):
    """A kernel's function, compiled with run-time integers in place of the constants that have these `names`.

    One version then serves all their values, and shows the search its comparisons. It only gives leads, as it is not
    the kernel that the user has.
    """

    def __init__(self, model: PythonKernel, names: Sequence[str]) -> None:
        super().__init__(model.__wrapped_kernel__, model._target, model._sync)
        self._source, self._names = model._source, names

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        parameters, values, positional = self._bind(args, kwargs)
        sizes = {k: _integers(values[k]) for k, (name, _) in enumerate(parameters) if name in self._names}
        shapes = [(type(value), len(sizes[k])) if k in sizes else value for k, value in enumerate(values)]
        forms, arguments = self._classify(parameters, shapes)
        key: Hashable = target, *forms
        if key not in self._versions:
            variables = {k: tuple(Var(parameters[k][0]) for _ in numbers) for k, numbers in sizes.items()}
            seen = list(values)
            for k, own in variables.items():
                seen[k] = own if type(values[k]) is tuple else own[0]
            params, call = caller(parameters, seen, forms, positional)
            self._versions[key] = self._compiled([*params, *chain(*variables.values())], (), call, target)
        return self._versions[key], [*arguments, *chain(*sizes.values())]


def generalised(kernel: PythonKernel, names: list[str], sample: Arguments, target: Target) -> GeneralKernel | None:
    """With those of the names that the kernel does not need at compile time, as it does a tile's shape, if any."""
    general: GeneralKernel | None = None
    for name in names:
        candidate = GeneralKernel(kernel, [*(general._names if general else ()), name])
        with suppress(Exception):  # the user's code may fail in any way on a value that it did not expect
            candidate._version(*sample, target)
            general = candidate
    return general


def _literals(function: FunctionType) -> list[int]:
    """The integers in a function's code, in the names that it uses, and so on in the user's functions among those."""
    found: dict[int, None] = {}
    pending: list[tuple[Any, Mapping[str, Any]]] = [(function, {})]
    seen: set[int] = set()
    while pending:
        item, names = pending.pop(0)
        item = item.__wrapped_kernel__ if isinstance(item, PythonKernel) else item
        if type(item) is int and item > 2:
            found[item] = None
        elif id(item) in seen:
            continue
        elif isinstance(item, FunctionType) and is_users(item.__code__.co_filename):
            with suppress(ValueError):  # a cell may still be empty
                pending += [(cell.cell_contents, {}) for cell in item.__closure__ or ()]
            pending.append((item.__code__, item.__globals__))
        elif isinstance(item, CodeType):
            pending += [(part, names) for part in (*item.co_consts, *map(names.get, item.co_names))]
        elif type(item) is tuple:
            pending += [(part, names) for part in item]
        seen.add(id(item))
    return list(found)


def likely_sizes(kernel: PythonKernel) -> Iterator[int]:
    """Sizes at which a comparison at compile time may change, which no scout sees. The likeliest come first.

    They are the kernel's own literals, and then what two or three of them make as a tile, its trips and its tail.
    """
    literals = _literals(kernel.__wrapped_kernel__)
    yield from (literal + step for step in (0, 1) for literal in literals)
    pairs = list(combinations(islice(literals, _MOST_LITERALS), 2))
    yield from (a + b for a, b in pairs)
    yield from (a * b + step for step in (1, 0) for a, b in pairs)
    yield from (a * b + tail for a, b in pairs for tail in literals[:_MOST_LITERALS] if tail < max(a, b))
