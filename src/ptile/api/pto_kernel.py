"""`pt.load`: the kernel in a `.pto` file."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ptile import passes
from ptile.api.compiled import Compiled
from ptile.api.kernel import Kernel, parse_sync
from ptile.errors import PtileError, call_site
from ptile.ir.arrays import HostArray, host_array
from ptile.ir.c_types import TypedVar, narrowed
from ptile.ir.expr import Expr, Var, constant, is_number, lift
from ptile.ir.scalars import OPERATIONS, fit
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes, targets
from ptile.machine.targets import Target
from ptile.pto.scalars import INTEGER_BITS

if TYPE_CHECKING:
    from ptile.pto.reader import ModuleReader, Reading


def _array(param: ArrayParam, value: Any) -> HostArray:
    """Integers may differ in sign, which MLIR's types do not fix. A format that NumPy lacks may come as its bits."""
    if is_number(value) or isinstance(value, str | list | tuple | None):
        raise PtileError("operand", f"{value!r:.60} is not an array", f"pass an array of {param.dtype}")
    array, wanted = host_array(value), param.dtype
    bits = wanted.storage.kind == "u" and array.dtype is dtypes.unsigned(wanted.bits)
    signless = wanted.is_integer and array.dtype.is_integer and array.dtype.bits == wanted.bits
    if not (array.dtype is wanted or bits or signless):
        raise PtileError("operand", f"the array is {array.dtype}, and the file says {wanted}", "convert it with astype")
    if param.rank not in (None, len(array.shape)):
        message = f"the array has {len(array.shape)} dimensions, and the file says {param.rank}"
        raise PtileError("operand", message, "reshape it")
    return array if array.dtype is wanted or wanted.bits < 8 else array.as_type(wanted)


def _number(param: TypedVar, value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not is_number(value) or isinstance(value, Expr):
        raise PtileError("operand", f"a {type(value).__name__} is not a number", f"pass a number, as {param.type}")
    number = constant(lift(value))
    assert number is not None
    if param.kind == "float":
        return OPERATIONS.get(param.type, float)(number if isinstance(number, float) else float(fit(number)))
    bits = INTEGER_BITS.get(param.type, 1)
    if isinstance(number, float) or not -(1 << bits - 1) <= number < 1 << bits - (param.type == "index"):
        raise PtileError("operand", f"{number} is not a value of {param.type}", f"pass an integer of {bits} bits")
    return narrowed(number, param.type)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would search the growing program again and again, so that time outgrew the file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class LoadedKernel(Kernel):
    def __init__(self, module: ModuleReader, entry: str | None, target: str | None, sync: str | None) -> None:
        self._module, self._entry = module, module.entry(entry)
        chosen = module.target if target is None else targets.parse(target)
        super().__init__(self._entry[0].name, chosen, module.sync if sync is None else parse_sync(sync))
        self._versions: dict[Target, tuple[Reading, Compiled]] = {}
        self._read(chosen)
        self._positions = {param.name: k for k, param in enumerate(self._reading.program.params)}
        self._recipe = module.source.file, module.source.text, entry, chosen.name, self._sync

    def __reduce__(self) -> tuple[Any, ...]:
        """The text goes along, so the other process runs what was loaded even if the file has changed or gone."""
        return _unpickled, self._recipe

    @property
    def _ships_its_flags(self) -> bool:
        """A file without flags gets others from whichever compiler builds it."""
        return self._sync == "manual"

    @property
    def _reading(self) -> Reading:
        return self._read(self._target)[0]

    @property
    def _signature(self) -> str:
        params = required(self._reading.program.params)
        types = (f"{p.dtype} array" if isinstance(p, ArrayParam) else getattr(p, "type", "") for p in params)
        return ", ".join(f"{param.name}: {type}" for param, type in zip(params, types))

    def _read(self, target: Target) -> tuple[Reading, Compiled]:
        if target not in self._versions:
            reading = self._module.read(self._entry, target, self._sync)
            try:
                self._versions[target] = reading, Compiled(passes.complete(reading.program))
            except PtileError as error:
                raise error.at(reading.program.location) from None
        return self._versions[target]

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        return super()._example(args, kwargs, target) if args or kwargs else self._read(target)[1]

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        compiled = self._read(target)[1]
        params = compiled.program.params
        arguments: list[Any] = []
        given = dict(zip(params, args)) | {p: kwargs[p.name] for p in params[len(args) :] if p.name in kwargs}
        needed = required(params)
        if len(given) != len(args) + len(kwargs) or not given.keys() >= set(needed):
            message = f"`{self._name}` takes {len(needed)} arguments and got {len(args) + len(kwargs)}"
            raise PtileError("operand", message, f"pass ({self._signature})")
        for param in params:
            try:
                arguments.append(_argument(param, given, arguments))
            except PtileError as error:
                raise PtileError(error.kind, f"argument `{param.name}`: {error.message}", error.fix) from None
        return compiled, arguments


@lru_cache(maxsize=64)
def _unpickled(file: str, text: str, entry: str | None, target: str, sync: str) -> LoadedKernel:
    """A pool sends the kernel with every task, and it is read for the first alone."""
    from ptile.pto.reader import ModuleReader

    with _without_collection():
        return LoadedKernel(ModuleReader(file, text), entry, target, sync)


def _argument(param: ArrayParam | Var, given: Mapping[Any, Any], earlier: Sequence[Any]) -> Any:
    if isinstance(param, ArrayParam):
        return _array(param, given[param])
    assert isinstance(param, TypedVar)
    if param in given or param.size_of is None:
        return _number(param, given[param])
    sizes = getattr(earlier[param.size_of.position], param.size_of.of)
    if param.size_of.axis >= len(sizes):
        message = f"it is taken from axis {param.size_of.axis} of an array with {len(sizes)} dimensions"
        raise PtileError("operand", message, "reshape the array, or pass all the sizes too")
    return sizes[param.size_of.axis]


def required(params: Sequence[ArrayParam | Var]) -> list[ArrayParam | Var]:
    """The sizes that `emit` adds after a kernel's own parameters can be taken from its arrays."""
    return [param for param in params if not (isinstance(param, TypedVar) and param.size_of)]


def load(
    path: str | os.PathLike[str], entry: str | None = None, *, target: str | None = None, sync: str | None = None
) -> LoadedKernel:
    """The kernel in a `.pto` file. `entry` names its function, where there are several.

    `target` overrides the file's. Without `sync`, the file's flags are all there are if it has any sync operation, and
    otherwise ptile inserts them. A pointer takes an array of any shape.
    """
    from ptile.pto.reader import ModuleReader  # only those who read files pay for loading the reader

    try:
        if not isinstance(path, str | os.PathLike):
            raise PtileError("operand", f"{path!r:.60} is not a path", "give the path of a .pto file")
        with _without_collection():
            return LoadedKernel(ModuleReader(path), entry, target, sync)
    except PtileError as error:
        raise error.at(call_site()) from None
