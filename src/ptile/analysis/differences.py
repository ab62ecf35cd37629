"""Subtracts one value from another with their common terms cancelled, so that `x[r : r + 64]` has a constant size."""

from ptile.analysis.inequalities import Sum, Symbols, value_of
from ptile.analysis.intervals import Bounds
from ptile.ir.expr import Expr, Op, Value, Var

_DEEPEST = 3  # names that are looked through, as in `end = r + 64`


class _Definitions(Symbols):
    """Reads a variable as the expression that defines it, down to a `depth` of such names."""

    depth = 0

    def variable(self, var: Var) -> Sum:
        if var.definition is None or not self.depth:
            return super().variable(var)
        self.depth -= 1
        result = self(var.definition)
        self.depth += 1
        return result

    def __call__(self, value: Value) -> Sum:
        """A value that may be unset keeps its test."""
        return self.unknown(value) if isinstance(value, Op) and value.name == "defined" else super().__call__(value)


def difference(stop: Value, start: Value) -> Value:
    """`stop - start`, as at most one term and a constant if it can be."""
    symbols = _Definitions(Bounds())
    for symbols.depth in range(_DEEPEST + 1) if isinstance(stop, Op) or isinstance(start, Expr) else ():
        if sum(map(bool, (rest := symbols(stop) - symbols(start)).terms)) <= 1:
            return value_of(rest)
    return stop - start
