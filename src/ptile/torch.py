"""Kernels as torch operators, so that a model or a test that was written for the device runs on CPU tensors."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ptile.api.kernel import Kernel
from ptile.errors import PtileError, at_call_site

_DEFINED: set[str] = set()  # by `custom_op`, which may define one again, as a notebook does


def custom_op(
    kernel: Kernel,
    name: str,
    *,
    outputs: Mapping[str, Callable[..., torch.Tensor]] | None = None,
    mutates: Sequence[str] = (),
    fill: Mapping[str, Any] | None = None,
    blocks: int | Callable[..., int] = 1,
    schema: str | None = None,
) -> Any:
    """Registers a kernel as the torch operator `name`, such as `"mylib::scale"`, for CPU tensors, and returns it.

    `outputs` has a function for each array that the operator makes and returns, and `fill` has a value or a function
    for each parameter that its callers do not give. The kernel's other parameters are the operator's, and `mutates`
    names those that it writes. Each function, and `blocks` if it is one, gets the operator's arguments that it names.

    `schema` replaces the signature that is derived from the kernel. If the operator exists, as when a device's
    extension has defined it, it keeps its signature and gains an implementation for the CPU.
    """
    with at_call_site():
        if not isinstance(kernel, Kernel):
            raise PtileError("operand", f"{kernel!r:.60} is not a kernel", "pass one from @pt.kernel or pt.load")
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII)):
            raise PtileError("operand", f"{name!r:.60} is not the name of an operator", 'write it as "mylib::scale"')
        mutates = [mutates] if isinstance(mutates, str) else mutates
        library, _, own = name.partition("::")
        exists = name not in _DEFINED and hasattr(getattr(torch.ops, library), own)
        if exists:
            schema = str(getattr(getattr(torch.ops, library), own).default._schema).removeprefix(name)
        operator = _TorchOperator(kernel, name, outputs or {}, fill or {}, blocks, mutates, schema)
        if exists:
            torch.library.register_kernel(name, "cpu", operator.run)
        else:
            options: dict[str, Any] = {"mutates_args": operator.mutated, "schema": operator.schema}
            torch.library.custom_op(name, operator.run, device_types="cpu", **options).register_fake(operator.fake)
            _DEFINED.add(name)
        return getattr(getattr(torch.ops, library), own).default


class _TorchOperator:
    """Turns the arguments of an operator into those of its kernel."""

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        outputs: Mapping[str, Callable[..., torch.Tensor]],
        fill: Mapping[str, Any],
        blocks: int | Callable[..., int],
        mutates: Sequence[str],
        schema: str | None,
    ) -> None:
        self._kernel, self._name, self._declared = kernel, name, kernel._declared()
        known = {parameter.name for parameter in self._declared}
        if unknown := next((key for key in (*outputs, *fill) if key not in known), None):
            fix = f"use one of: {', '.join(parameter.name for parameter in self._declared)}"
            raise PtileError("operand", f"`{kernel._name}` has no parameter `{unknown}`", fix)
        results = f"({', '.join(['Tensor'] * len(outputs))})"
        self.schema = schema or f"({', '.join(self._derived({*outputs, *fill}, mutates))}) -> {results}"
        try:
            parsed = torch._C.parse_schema(name + self.schema)
        except RuntimeError:
            fix = 'write it as "(Tensor x, float factor) -> Tensor"'
            raise PtileError("syntax", f"torch cannot read the schema {self.schema!r:.200}", fix) from None
        self._defaults = {argument.name: argument.default_value for argument in parsed.arguments}
        self.mutated = [each.name for each in parsed.arguments if each.alias_info and each.alias_info.is_write]
        if stray := next((key for key in mutates if key not in self.mutated), None):
            raise PtileError("operand", f"`{name}` has no tensor `{stray}` to mutate", f"it takes {self.schema}")
        if len(parsed.returns) != len(outputs) or not (outputs or self.mutated):
            message = f"`{name}` returns {len(parsed.returns)} tensors and mutates {len(self.mutated)}"
            raise PtileError("operand", message, "name each array that the kernel writes in outputs= or in mutates=")
        given = {*outputs, *fill, *self._defaults}
        if lacking := [p.name for p in self._declared if p.name not in given and p.default is inspect.Parameter.empty]:
            raise PtileError("operand", f"`{name}` has no value for `{lacking[0]}`", "give it one in fill=")
        self._outputs = {key: self._function(make) for key, make in outputs.items()}
        self._fill = {key: self._function(value) for key, value in fill.items()}
        self._blocks = self._function(blocks)

    def _derived(self, hidden: set[str], mutates: Sequence[str]) -> Iterator[str]:
        for k, (name, kind, default, _) in enumerate(self._declared):
            if name in hidden or (kind == "other" and default is not inspect.Parameter.empty):
                continue
            if kind == "other":
                raise PtileError("operand", f"torch has no type for `{name}`", "give it a value in fill=, or a schema=")
            type = {"array": f"Tensor(a{k}!)" if name in mutates else "Tensor", "int": "SymInt"}.get(kind, kind)
            if default is not inspect.Parameter.empty:
                type, name = type + "?" * (default is None), f"{name}={default!r}"
            yield f"{type} {name}"

    def _function(self, value: Any) -> Callable[[Mapping[str, Any]], Any]:
        """A function of all the operator's arguments, from one of those that it names, or from a constant."""
        if not callable(value) or isinstance(value, type):
            return lambda arguments: value
        parameters = inspect.signature(value).parameters.values()
        needed = [p.name for p in parameters if p.name in self._defaults or p.default is inspect.Parameter.empty]
        if unknown := next((key for key in needed if key not in self._defaults), None):
            message = f"a function takes `{unknown}`, which is no argument of `{self._name}`"
            raise PtileError("operand", message, f"name its parameters from: {', '.join(self._defaults)}")
        return lambda arguments: value(**{key: arguments[key] for key in needed})

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """torch leaves out the arguments that have their default values."""
        return {**self._defaults, **dict(zip(self._defaults, args)), **kwargs}

    def _made(self, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        return {key: make(arguments).contiguous() for key, make in self._outputs.items()}

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        return _returned(self._made(self._named(args, kwargs)))

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """A pointer says nothing of strides, so the kernel gets a contiguous copy of a tensor that is not."""
        given = self._named(args, kwargs)
        dense = {key: value.contiguous() if isinstance(value, torch.Tensor) else value for key, value in given.items()}
        made = self._made(dense)
        values = dense | {key: make(dense) for key, make in self._fill.items()} | made
        positional = [values.get(p.name, p.default) for p in self._declared if not p.by_keyword]
        keywords = {p.name: values.get(p.name, p.default) for p in self._declared if p.by_keyword}
        blocks = self._blocks(dense)
        with at_call_site():
            for name in self._kernel._written(positional, keywords, blocks):
                if name in given and name not in (*self.mutated, *self._fill, *made):
                    message = f"`{self._kernel._name}` writes `{name}`, which `{self._name}` promises torch to keep"
                    raise PtileError("operand", message, "name it in mutates= or in outputs=")
        self._kernel.run(*positional, blocks=blocks, **keywords)
        for key in self.mutated:
            if dense[key] is not given[key]:
                given[key].copy_(dense[key])
        return _returned(made)


def _returned(made: Mapping[str, torch.Tensor]) -> Any:
    return tuple(made.values()) if len(made) > 1 else next(iter(made.values()), None)
