"""`@pt.kernel`: a Python function, compiled once for each set of dtypes, ranks and constants that it is given."""

import inspect
import re
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import update_wrapper
from types import FunctionType
from typing import Annotated, Any, TypeAlias, overload

import numpy as np

from ptile import passes
from ptile.api.compiled import Compiled
from ptile.api.kernel import DeclaredParameter, Kernel, parse_sync
from ptile.errors import PtileError, at_call_site, call_site
from ptile.ir.arrays import HostArray, host_array
from ptile.ir.context import active
from ptile.ir.expr import Var, constant, is_number, lift
from ptile.ir.program import Program, SyncMode
from ptile.ir.scalars import fit
from ptile.ir.tensor import MAX_RANK, ArrayParam, GlobalTensor, View
from ptile.machine import targets
from ptile.machine.dtypes import from_numpy
from ptile.machine.targets import Target, TargetName
from ptile.passes.collection import without_collection
from ptile.passes.single_precision import single_precision
from ptile.python import trace
from ptile.python.source import source_of
from ptile.python.state import constant_key
from ptile.reference.observer import Observe
from ptile.runtime.launch import Launch

Const: TypeAlias = Annotated[Any, "compile-time"]
"""Marks a kernel's parameter as a compile-time value. Each new value compiles the kernel again."""

Contiguous: TypeAlias = Annotated[Any, "contiguous"]
"""Marks a kernel's array as dense and in row-major order. A launch checks that, and emitted code takes no strides."""

_Parameters = list[tuple[str, bool]]  # each one's name, and whether it is a `Const`
_MAX_VERSIONS = 256  # of one kernel, kept in memory
_NUMBER_KINDS: dict[type, Any] = {bool: "bool", int: "int", float: "float"}


def _is_marked(annotation: object, mark: object, name: str) -> bool:
    return annotation is mark or (isinstance(annotation, str) and bool(re.search(rf"\b{name}\b", annotation)))


def _declared(parameter: inspect.Parameter, is_const: bool) -> DeclaredParameter:
    """A number is known by its annotation or its default."""
    annotated = next((kind for type, kind in _NUMBER_KINDS.items() if parameter.annotation in (type, kind)), None)
    kind = annotated or _NUMBER_KINDS.get(type(parameter.default), "other" if is_const else "array")
    return DeclaredParameter(parameter.name, kind, parameter.default, parameter.kind == parameter.KEYWORD_ONLY)


def _argument(value: Any) -> tuple[Hashable, Any]:
    """What selects a compiled version, and what the launch is given. None is a compile-time value."""
    if isinstance(value, np.ndarray):
        array = HostArray(value, from_numpy(value.dtype))
    elif type(value) is float:
        return "float", value
    elif value is None:
        return None, None
    elif type(value) in _NUMBER_KINDS or is_number(value):
        number = fit(value if type(value) in _NUMBER_KINDS else constant(lift(value)))
        return _NUMBER_KINDS[type(number)], number
    elif isinstance(value, str | tuple | list | type | np.dtype):
        fix = "pass an array or a number, or annotate the parameter with pt.Const"
        raise PtileError("operand", f"{value!r:.60} is not an array or a number", fix)
    else:
        array = host_array(value)
    if len(array.shape) > MAX_RANK:
        message = f"the array has {len(array.shape)} dimensions, and a tensor at most {MAX_RANK}"
        raise PtileError("operand", message, "reshape it")
    return (array.dtype, len(array.shape), "strided"), array


class PythonKernel(Kernel):
    """A kernel that is written in Python. Calling one inside another kernel, or under a `Core`, runs its body there."""

    _ships_as_written = False

    def __init__(self, function: FunctionType, target: Target, sync: SyncMode) -> None:
        update_wrapper(self, function)
        super().__init__(function.__name__, target, sync)
        self.__wrapped_kernel__ = function
        self._source = source_of(function)  # now, in case the file is edited before the first run
        self._signature = inspect.signature(function, follow_wrapped=False)
        parameters = self._signature.parameters.values()
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            raise PtileError("syntax", f"the kernel `{self._name}` takes **kwargs", "name each parameter")
        self._plain = all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
        self._parameters = [(p.name, _is_marked(p.annotation, Const, "Const")) for p in parameters]
        self._contiguous = {p.name for p in parameters if _is_marked(p.annotation, Contiguous, "Contiguous")}
        self._positions = {
            p.name: sys.maxsize if p.kind == p.KEYWORD_ONLY else k
            for k, p in enumerate(parameters)
            if p.kind != p.VAR_POSITIONAL
        }
        self._versions: dict[Hashable, Compiled] = {}

    def __reduce__(self) -> str | tuple[Any, ...]:
        from ptile.api.pickling import reduced

        return reduced(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active.get() is None:
            message = f"the kernel `{self._name}` is called directly"
            raise PtileError("syntax", message, f"use {self._name}.run(...)", call_site())
        return self.__wrapped_kernel__(*args, **kwargs)

    def _declared(self) -> list[DeclaredParameter]:
        pairs = zip(self._signature.parameters.values(), self._parameters)
        return [_declared(parameter, const) for parameter, (_, const) in pairs]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[_Parameters, Sequence[Any], int]:
        """The parameter and the value of every argument, and how many of them are positional."""
        if self._plain and not kwargs and len(args) == len(self._parameters):
            return self._parameters, args, len(args)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(name for name, _ in self._parameters)
            message = (
                f"`{self._name}` takes {len(self._parameters)} arguments and got {len(args) + len(kwargs)}: {error}"
            )
            raise PtileError("operand", message, f"pass ({names})") from None
        bound.apply_defaults()
        parameters = []
        for name, const in self._parameters:
            several = self._signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
            parameters += (
                [(f"{name}{k}", const) for k in range(len(bound.arguments[name]))] if several else [(name, const)]
            )
        return parameters, [*bound.args, *bound.kwargs.values()], len(bound.args)

    def _classify(self, parameters: _Parameters, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """What each value contributes to the choice of a version, and the arguments of the launch."""
        forms, arguments = [], []
        for (name, const), value in zip(parameters, values):
            try:
                form, argument = (constant_key(value), None) if const else _argument(value)
            except PtileError as error:
                raise PtileError(error.kind, f"argument `{name}`: {error.message}", error.fix) from None
            if name in self._contiguous and isinstance(argument, HostArray):
                argument.require_contiguous(name)
                form = argument.dtype, len(argument.shape), "contiguous"
            forms.append(form)
            if argument is not None:
                arguments.append(argument)
        return forms, arguments

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        parameters, values, positional = self._bind(args, kwargs)
        forms, arguments = self._classify(parameters, values)
        key = target, *forms
        version = self._versions.get(key)
        if version is None or not version.is_current():
            if len(self._versions) >= _MAX_VERSIONS:
                self._versions.pop(next(iter(self._versions)), None)
            params, call = caller(parameters, values, forms, positional)
            constants = [value for (_, const), value in zip(parameters, values) if const]
            version = self._versions[key] = self._compiled(params, constants, call, target)
        return version, arguments

    def _compiled(
        self,
        params: list[ArrayParam | Var],
        constants: Sequence[Any],
        call: Callable[[FunctionType], Any],
        target: Target,
    ) -> Compiled:
        with without_collection():
            traced = trace(self.__wrapped_kernel__, self._source, target, self._sync, params, constants, call)
            return Compiled(passes.complete(single_precision(traced.program)), traced=traced)

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        compiled, arguments = self._version(args, kwargs, target)
        for array, axis in compiled.unit_axes.items():
            dict(zip(compiled.program.params, arguments))[array].require_unit_stride(array.name, axis)
        return compiled

    def _step(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target, blocks: int, block: int, observe: Observe
    ) -> None:
        from ptile.debug.single import on_target
        from ptile.debug.stepping import step_through

        parameters, values, positional = self._bind(args, kwargs)
        forms, arguments = self._classify(parameters, values)
        known = [on_target(argument, target) for argument in arguments]
        params, call = caller(parameters, values, forms, positional, known)
        launch = Launch(Program(self._name, target, self._sync, tuple(params), (), (), None), arguments, blocks)
        step_through(self.__wrapped_kernel__, self._source, call, launch, block, observe)


def caller(
    parameters: _Parameters, values: Sequence[Any], forms: list[Any], positional: int, known: Sequence[Any] = ()
) -> tuple[list[ArrayParam | Var], Callable[[FunctionType], Any]]:
    """The program's parameters, and how to call its function with them. With `known` arguments, none is symbolic."""
    params: list[ArrayParam | Var] = []
    seen = list(values)
    for position, ((name, const), form) in enumerate(zip(parameters, forms)):
        if const or form is None:
            continue
        params.append(param := ArrayParam(name, *form) if isinstance(form, tuple) else Var(name, form))
        actual: Any = known[len(params) - 1] if known else param
        if isinstance(param, ArrayParam):
            actual = GlobalTensor.of(View(param, param.dtype, 0, actual.shape, actual.strides))
        seen[position] = actual
    keywords = {name: value for (name, _), value in zip(parameters[positional:], seen[positional:])}
    return params, lambda function: function(*seen[:positional], **keywords)


@overload
def kernel(function: Callable[..., None], /, *, target: TargetName = ..., sync: SyncMode = ...) -> PythonKernel: ...
@overload
def kernel(*, target: TargetName = ..., sync: SyncMode = ...) -> Callable[[Callable[..., None]], PythonKernel]: ...
def kernel(function: Any = None, /, *, target: TargetName = "a2a3", sync: SyncMode = "manual") -> Any:
    """Makes a function a tile kernel for `"a2a3"`, `"a5"` or `"generic"`.

    With `sync="manual"`, the flags that it sets are all there are; with `"auto"`, ptile adds the missing ones.
    """
    if function is None:
        return lambda function: kernel(function, target=target, sync=sync)
    with at_call_site():
        if not isinstance(function, FunctionType):
            fix = 'give options by name, as in @pt.kernel(target="a5")'
            raise PtileError("operand", f"@pt.kernel needs a function, not {function!r}", fix)
        return PythonKernel(function, targets.parse(target), parse_sync(sync))
