"""Floats that round as a device's scalar unit does, for step debugging, which runs a kernel's own Python."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from ptile.ir.expr import is_number
from ptile.ir.scalars import OPERATIONS
from ptile.machine.targets import Target


def _operator(name: str, swap: bool = False) -> Callable[["Single", Any], Any]:
    def method(self: "Single", other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        operands = float(self), _rounded(other)
        result = OPERATIONS[name](*operands[:: -1 if swap else 1])
        return result if isinstance(result, bool) else Single(_rounded(result))

    return method


def _rounded(number: Any) -> float:
    is_integer = isinstance(number, Integral)
    return float(OPERATIONS["float32"](int(number)) if is_integer else OPERATIONS["f32"](float(number)))


class Single(float):
    """A run-time float on a device: each operand and each result is rounded to f32."""

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv32"), _operator("floordiv32", True)
    __mod__, __rmod__ = _operator("mod32"), _operator("mod32", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)  # type: ignore[assignment]
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = float.__hash__

    def __neg__(self) -> "Single":
        return Single(-float(self))

    def __abs__(self) -> "Single":
        return Single(abs(float(self)))


def on_target(value: Any, target: Target) -> Any:
    """An argument or a loaded element, as the kernel's Python should see it."""
    return Single(_rounded(value)) if target.is_device and isinstance(value, float) else value
