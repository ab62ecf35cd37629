"""Scalars that are evaluated again and again, as in a loop."""

from collections.abc import Callable, Iterable
from typing import Any

from ptile.ir.expr import Float, Op, Value, Var
from ptile.ir.scalars import OPERATIONS
from ptile.reference.core import CoreState

_HOT = 16  # evaluations that cost about as much as compiling does
_DEEPEST = 90  # Python's parser takes 200 nested parentheses
_INFIX = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|", "xor": "^"}  # these cannot fail


class ScalarEvaluator:
    """A fixed list of values. Once it proves hot it becomes one Python function, which is several times faster."""

    __slots__ = ("_function", "_uses", "_values")

    def __init__(self, values: Iterable[Value]) -> None:
        self._values, self._uses = tuple(values), 0
        self._function: Callable[[Any], list[Any]] | None = None

    def __call__(self, core: CoreState) -> list[Any]:
        if self._function:
            return self._function(core.variables.get)
        self._uses += 1
        if self._uses == _HOT and all(value.depth <= _DEEPEST for value in self._values if isinstance(value, Op)):
            self._function = _compile(self._values)
        return [core.value(value) for value in self._values]


def _compile(values: tuple[Value, ...]) -> Callable[[Any], list[Any]]:
    """The source holds only names made here, and integers."""
    scope: dict[str, Any] = {}
    loaded: dict[Var, str] = {}

    def bind(thing: object) -> str:
        scope[name := f"k{len(scope)}"] = thing
        return name

    def source(value: Value) -> str:
        if isinstance(value, Var):
            return loaded.setdefault(value, f"v{len(loaded)}")
        if not isinstance(value, Op):
            return (
                bind(value.value) if isinstance(value, Float) else f"({value:d})" if type(value) is int else bind(value)
            )
        args = [source(arg) for arg in value.args]
        if value.name == "select":
            return f"({args[1]} if {args[0]} else {args[2]})"
        if value.name == "pick":
            return f"({''.join(f'lambda: {arg}, ' for arg in args[1:])})[{args[0]}]()"
        if value.name in _INFIX:
            return f"({args[0]} {_INFIX[value.name]} {args[1]})"
        return f"{bind(OPERATIONS[value.name])}({', '.join(args)})"

    results = ", ".join(map(source, values))
    loads = "".join(f"    {name} = get({bind(var)}, 0)\n" for var, name in loaded.items())
    exec(f"def evaluate(get):\n{loads}    return [{results}]", scope)
    function: Callable[[Any], list[Any]] = scope["evaluate"]
    return function
