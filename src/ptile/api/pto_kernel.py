"""The kernel in a `.pto` file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from ptile import passes
from ptile.api.compiled import Compiled
from ptile.api.file_kernels import typed_array, typed_number
from ptile.api.kernel import DeclaredParameter, Kernel, parse_sync
from ptile.errors import Location, PtileError, located_at
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Var
from ptile.ir.program import Program
from ptile.ir.tensor import ArrayParam
from ptile.machine import targets
from ptile.machine.targets import Target
from ptile.passes.collection import without_collection

if TYPE_CHECKING:
    from ptile.pto.reader import ModuleReader, Reading


def _compiled(reading: Reading, is_released: bool = False) -> tuple[Reading, Compiled]:
    from ptile.pto.first_release import as_released

    with located_at(reading.program.location):
        return reading, Compiled(passes.complete(as_released(reading.program) if is_released else reading.program))


class _OnlyRuns(Compiled):
    """Runs as `lenient` does. Whatever is for a device comes from `strict`, which reports the rules that are broken."""

    def __init__(self, lenient: Compiled, strict: Callable[[], Compiled]) -> None:
        super().__init__(lenient.program, lenient.lowered)
        self._strict = strict

    @cached_property
    def _for_device(self) -> Program:
        return self._strict()._for_device

    def _guarded(self) -> tuple[Program, ...]:
        return self.lowered  # every tile has the pitch of its type


def _as_released(read: Callable[[Target], Reading], target: Target) -> tuple[Reading, Compiled]:
    """A file that ptile's first release wrote runs as it did then, even if it breaks a rule that was found later."""
    try:
        reading, lenient = _compiled(read(target), is_released=True)
    except PtileError as error:
        try:
            reading, lenient = _compiled(read(targets.GENERIC))
        except PtileError:
            raise error from None
    return reading, _OnlyRuns(
        lenient, lambda: _compiled(reading if lenient.program.target is target else read(target))[1]
    )


class LoadedKernel(Kernel):
    """A kernel from a `.pto` file. The file is read again for each target that is asked for."""

    def __init__(self, module: ModuleReader, entry: str | None, sync: str | None) -> None:
        self._module, self._entry = module, entry
        name = module.entry(entry)[0].name
        super().__init__(name, module.target, module.sync if sync is None else parse_sync(sync))
        self._versions: dict[tuple[Target, bool], tuple[Reading, Compiled]] = {}
        self._positions = {param.name: k for k, param in enumerate(self._reading.program.params)}
        self._recipe = (
            module.source.file,
            module.source.text,
            module.stated_dialect,
            module.target.name,
            entry,
            self._sync,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """The text goes along, so the other process runs what was loaded even if the file has changed or gone."""
        return _unpickled, self._recipe

    @property
    def _ships_its_flags(self) -> bool:
        """A file without flags gets others from whichever compiler builds it."""
        return self._sync == "manual"

    def _skipped(self, target: Target) -> Sequence[Location]:
        return self._read(target)[0].skipped

    @property
    def _reading(self) -> Reading:
        return self._read(self._target)[0]

    @property
    def _signature(self) -> str:
        params = required(self._reading.program.params)
        types = (f"{p.dtype} array" if isinstance(p, ArrayParam) else getattr(p, "type", "") for p in params)
        return ", ".join(f"{param.name}: {type}" for param, type in zip(params, types))

    def _declared(self) -> list[DeclaredParameter]:
        params = required(self._reading.program.params)
        return [DeclaredParameter(p.name, "array" if isinstance(p, ArrayParam) else p.kind) for p in params]

    def _read(self, target: Target, takes_block: bool = False) -> tuple[Reading, Compiled]:
        """With `takes_block`, the caller gives what PyPTO's parameters for the block hold, in place of ptile."""
        key = target, takes_block and bool(self._read(target)[0].supplied)
        if key not in self._versions:
            module = self._module.retargeted(target)
            read = partial(module.read, module.entry(self._entry), self._sync, key[1])
            self._versions[key] = _as_released(read, target) if module.is_released else _compiled(read(target))
        return self._versions[key]

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        """Without arguments, the kernel keeps its file's parameters, as PyPTO's runtime will pass them."""
        return super()._example(args, kwargs, target) if args or kwargs else self._read(target, takes_block=True)[1]

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        compiled = self._read(target)[1]
        if len(args) + len(kwargs) > len(compiled.program.params):
            compiled = self._read(target, takes_block=True)[1]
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
        if not self._module.is_released and len(given) == len(needed):
            _check_strides(params, arguments)
        return compiled, arguments


def _check_strides(params: Sequence[ArrayParam | Var], arguments: Sequence[Any]) -> None:
    """`emit` leaves out the strides that it takes for granted: one that is 1, or all those of a contiguous array."""
    sizes = {param.size_of for param in params if isinstance(param, TypedVar) and param.size_of}
    for position in {size.position for size in sizes if size.of == "shape"}:
        array = arguments[position]
        axes = [axis for axis in range(len(array.shape)) if Size("strides", position, axis) not in sizes]
        if len(axes) == len(array.shape):
            array.require_contiguous(params[position].name)
        elif len(axes) == 1:
            array.require_unit_stride(params[position].name, axes[0])


@lru_cache(maxsize=64)
def _unpickled(file: str, text: str, dialect: str | None, target: str, entry: str | None, sync: str) -> LoadedKernel:
    """A pool sends the kernel with every task, and it is read for the first alone."""
    from ptile.pto.reader import ModuleReader

    with without_collection():
        return LoadedKernel(ModuleReader(file, text, dialect, targets.parse(target)), entry, sync)


def _argument(param: ArrayParam | Var, given: Mapping[Any, Any], earlier: Sequence[Any]) -> Any:
    if isinstance(param, ArrayParam):
        return typed_array(param, given[param])
    assert isinstance(param, TypedVar)
    if param in given or param.size_of is None:
        return typed_number(param, given[param])
    sizes = getattr(earlier[param.size_of.position], param.size_of.of)
    if param.size_of.axis >= len(sizes):
        message = f"it is taken from axis {param.size_of.axis} of an array with {len(sizes)} dimensions"
        raise PtileError("operand", message, "reshape the array, or pass all the sizes too")
    return sizes[param.size_of.axis]


def required(params: Sequence[ArrayParam | Var]) -> list[ArrayParam | Var]:
    """The sizes that `emit` adds after a kernel's own parameters can be taken from its arrays."""
    return [param for param in params if not (isinstance(param, TypedVar) and param.size_of)]
