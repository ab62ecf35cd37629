"""Scalars that are evaluated again and again, as in a loop."""

from collections.abc import Callable, Iterable, Mapping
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


class PythonSource:
    """Spells scalars as Python expressions, which hold only integers and names that are made here.

    `scope` has what those names stand for, and `variables` the name of each variable. `infix` gives the operations that
    are written as Python's operators.
    """

    def __init__(self, infix: Mapping[str, str], variables: Iterable[Var] = ()) -> None:
        self._infix, self.variables = infix, {var: f"v{k}" for k, var in enumerate(variables)}
        self.scope: dict[str, Any] = {}

    def bind(self, thing: object) -> str:
        self.scope[name := f"k{len(self.scope)}"] = thing
        return name

    def loads(self) -> list[str]:
        """Lines of a function that fetch each variable with its parameter `get`."""
        return [f" {name} = get({self.bind(var)}, 0)" for var, name in self.variables.items()]

    def __call__(self, value: Value) -> str:
        if isinstance(value, Var):
            return self.variables.setdefault(value, f"v{len(self.variables)}")
        if not isinstance(value, Op):
            plain = value.value if isinstance(value, Float) else value
            return f"({plain})" if type(plain) in (int, bool) else self.bind(plain)
        args = [self(arg) for arg in value.args]
        if value.name == "select":
            return f"({args[1]} if {args[0]} else {args[2]})"
        if value.name == "pick":
            return f"({''.join(f'lambda: {arg}, ' for arg in args[1:])})[{args[0]}]()"
        if value.name in self._infix:
            return f"({args[0]} {self._infix[value.name]} {args[1]})"
        self.scope[f"op_{value.name}"] = OPERATIONS[value.name]
        return f"op_{value.name}({', '.join(args)})"


def _compile(values: tuple[Value, ...]) -> Callable[[Any], list[Any]]:
    source = PythonSource(_INFIX)
    results = ", ".join(map(source, values))
    exec("\n".join(["def evaluate(get):", *source.loads(), f" return [{results}]"]), source.scope)
    function: Callable[[Any], list[Any]] = source.scope["evaluate"]
    return function
