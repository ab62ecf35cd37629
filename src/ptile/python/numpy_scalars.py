"""Gives NumPy's meaning to arithmetic in which a NumPy scalar meets a run-time value.

`np.uint8(200) + n` wraps at 8 bits, and `np.float32(0.1) * n` is rounded to f32. The IR's scalars have no such types,
so a trace notes which Python types each of them may have. NumPy itself says what type a result has, from samples.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from ptile.ir.context import current, require
from ptile.ir.expr import Expr, Value, Var, all_of, apply, cast, kind_of, lift, negate
from ptile.ir.scalars import INT_MAX
from ptile.python.comparisons import COMPARISONS

Types = frozenset[type]

_BINARY = "add sub mul floordiv mod truediv pow lshift rshift and or xor".split()  # noqa: SIM905
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in (*_BINARY, *COMPARISONS, "neg", "pos", "abs", "invert")},
    **{"floor": math.floor, "ceil": math.ceil, "round": round},
}
METHODS = {f"__{name}__": (name, False) for name in _FUNCTIONS} | {f"__r{name}__": (name, True) for name in _BINARY}
"""Each method of a run-time scalar, with its operation and whether it takes its operands in reverse."""

_PYTHON = {"bool": bool, "int": int, "float": float}
_ROUNDINGS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32"}


class NumpyScalars:
    """The types of those run-time scalars of one trace that may be NumPy's."""

    def __init__(self) -> None:
        self._types: dict[int, tuple[Expr, Types]] = {}
        self._carried: dict[int, Var] = {}

    def noted(self, value: object) -> Types:
        """Empty for a value that no NumPy scalar went into."""
        while self._types and isinstance(value, Var) and id(value) not in self._types:
            value = value.definition
        if isinstance(value, np.generic):
            return frozenset({type(value)})
        return self._types[id(value)][1] if id(value) in self._types else frozenset()

    def _possible(self, value: Any) -> Types:
        return self.noted(value) or frozenset({_PYTHON[kind_of(lift(value))]})

    def merged(self, new: Expr, originals: Sequence[Any]) -> None:
        """`new` is whichever of the originals the run chooses."""
        if any(map(self.noted, originals)) and (id(new) in self._carried or all(new is not x for x in originals)):
            self._types[id(new)] = new, frozenset().union(*map(self._possible, originals))

    def carry(self, var: Var, learned: Types) -> Types:
        """A loop's variable also has the types that its iterations give it. An earlier trace of them has `learned`."""
        self._carried[id(var)] = var
        if learned:
            self._types[id(var)] = var, learned
        return self.noted(var)

    def plain(self, value: Value) -> Value:
        """The result of `int`, `float` or `bool`."""
        if not self.noted(value):
            return value
        return self._typed(value, frozenset({_PYTHON[kind_of(value)]}))  # type: ignore[no-any-return]

    def computed(self, name: str, operands: Sequence[Any]) -> Any:
        function, possible = _FUNCTIONS[name], [*map(self._possible, operands)]
        samples = [[kind(1) for kind in kinds] for kinds in product(*possible)]
        types = frozenset(type(function(*sample)) for sample in samples)
        compares = name in COMPARISONS
        working = {type(a + b) for a, b in samples} if compares else types
        values = [_rounded(lift(operand), working) for operand in operands]
        if not compares:
            for value, kinds in zip(values, possible):
                if int in kinds:  # NumPy refuses a Python int that its type cannot hold
                    _require_fit(value, types)
        return self._typed(_result(name, values, types), types)

    def _typed(self, value: Any, types: Types) -> Any:
        if not isinstance(value, Expr):
            return next(iter(types))(value) if len(types) == 1 else value
        own = current("a NumPy scalar").hold(value) if isinstance(value, Var) or self.noted(value) else value
        assert isinstance(own, Expr)
        self._types[id(own)] = own, types
        return own


def _result(name: str, values: Sequence[Value], types: Types) -> Value:
    """It wraps where its type is certain. Where that depends on the path, it must fit every type that it may have."""
    if types == {np.bool_}:
        return negate(values[0]) if name == "invert" else cast(_FUNCTIONS[name](*values), "bool")
    dtype = np.dtype(next(iter(types)))
    if len(types) > 1 or dtype.kind not in "iu" or dtype.itemsize == 8:
        _require_fit(result := _rounded(_FUNCTIONS[name](*values), types), types)
        return result
    exact = apply("wmul", *values) if name == "mul" else _FUNCTIONS[name](*values)
    bits = 8 * dtype.itemsize
    return apply(f"i{bits}", exact) if dtype.kind == "i" else exact & (1 << bits) - 1


def _rounded(value: Value, types: Iterable[type]) -> Value:
    rounding = next((_ROUNDINGS[name] for name in _ROUNDINGS if any(kind.__name__ == name for kind in types)), None)
    return apply(rounding, cast(value, "float")) if rounding else value


def _require_fit(value: Value, types: Types) -> None:
    for dtype in sorted(map(np.dtype, types), key=str):
        if dtype.kind in "iu" and dtype != np.int64 and kind_of(value) == "int":
            limits = np.iinfo(dtype.name)
            fits = all_of(value >= limits.min, value <= min(limits.max, INT_MAX))
            fix = "convert the NumPy scalar with int()"
            require(fits, "operand", "NumPy arithmetic", f"{{}} is out of bounds for {dtype}", value, fix=fix)
