"""Which integers are never negative. For those, C++'s `/` and `%` are Python's `//` and `%`."""

from ptile.ir.analysis import variables_in
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.program import IDENTITY, Assign, Call, For, Program, walk
from ptile.ir.tensor import ArrayParam

_KEEP_THE_SIGN = ("add", "mul", "floordiv", "truncdiv", "truncmod", "min", "or", "xor")


class Signs:
    """Every variable is taken to be non-negative until something that is assigned to it may not be."""

    def __init__(self, program: Program) -> None:
        sources: dict[Var, list[Value]] = {var: [] for var in IDENTITY}
        for param in program.params:
            sources |= {size: [] for size in param.shape} if isinstance(param, ArrayParam) else {}
        for stmt in walk(program.body):
            if isinstance(stmt, Assign):
                for target, value in zip(stmt.targets, stmt.values):
                    sources.setdefault(target, []).append(value)
            elif isinstance(stmt, For):
                falls = isinstance(stmt.step, int) and stmt.step < 0
                sources[stmt.var] = [stmt.stop + 1] if falls else [stmt.start, stmt.step]
            elif isinstance(stmt, Call) and stmt.result is not None:
                sources.setdefault(stmt.result, []).append(-1 if stmt.op in ("get_value", "load_scalar") else 0)
        self._natural = set(sources)
        readers: dict[Var, set[Var]] = {}
        for var, values in sources.items():
            for source in variables_in(tuple(values)):
                readers.setdefault(source, set()).add(var)
        pending = list(sources)
        while pending:
            var = pending.pop()
            if var in self._natural and not all(map(self.natural, sources[var])):
                self._natural.remove(var)
                pending += readers.get(var, ())

    def natural(self, value: Value) -> bool:
        if not isinstance(value, Expr):
            return value >= 0
        if value.kind != "int":
            return value.kind == "bool"
        if not isinstance(value, Op):
            return value in self._natural
        if value.name in ("max", "and"):
            return any(map(self.natural, value.args))
        if value.name in ("mod", "select", "pick"):
            return all(map(self.natural, value.args[1:]))
        if value.name in ("int", "shl", "shr"):
            return self.natural(value.args[0])
        return value.name == "abs" or (value.name in _KEEP_THE_SIGN and all(map(self.natural, value.args)))
