"""Finds the variables that only ever hold one of a few integers, as the side or the address of a double buffer does."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product

from ptile.analysis.intervals import Bounds
from ptile.errors import PtileError
from ptile.ir.analysis import assignments, variables_in, variables_set
from ptile.ir.expr import Expr, Op, Value, Var, cast
from ptile.ir.program import IDENTITY, Assign, Program, walk
from ptile.ir.scalars import OPERATIONS

MOST_VALUES = 8
Few = frozenset[int] | None  # None stands for too many


def few_in_span(low: float, high: float) -> Few:
    return frozenset(range(int(low), int(high) + 1)) if high - low < MOST_VALUES // 2 else None


def value_sets(program: Program, bounds: Bounds) -> Mapping[Var, Few]:
    """For each variable that only assignments set, the values that it may have.

    Every set starts empty, and takes in what each assignment can give, until none grows.
    """
    others = {var for stmt in walk(program.body) if not isinstance(stmt, Assign) for var in variables_set(stmt)}
    others.update(IDENTITY, (param for param in program.params if isinstance(param, Var)))
    given = {var: values for var, values in assignments(program).items() if var not in others and var.kind != "float"}
    sets: dict[Var, Few] = dict.fromkeys(given, frozenset())
    pending = [
        (var, cast(value, var.kind), {*variables_in(value)}) for var, values in given.items() for value in values
    ][::-1]
    readers = defaultdict(list)
    for assignment in pending:
        for var in assignment[2]:
            readers[var].append(assignment)
    while pending:
        var, value, variables = pending.pop()
        if (old := sets[var]) is None:
            continue
        known = {each: sets[each] if each in sets else few_in_span(*bounds(each)) for each in variables}
        new = _union(old, *(_values(value, case) for case in _cases(known)))
        if new != old:
            sets[var] = new
            pending += readers[var]
    return sets


def _cases(known: dict[Var, Few]) -> list[dict[Var, Few]]:
    """A lone variable is taken one value at a time, so that a condition on it agrees with its other uses."""
    if len(known) == 1 and (values := next(iter(known.values()))) is not None:
        return [dict.fromkeys(known, frozenset({value})) for value in values]
    return [known]


def _union(*sets: Few) -> Few:
    union = frozenset[int]().union(*(each for each in sets if each is not None))
    return None if None in sets or len(union) > MOST_VALUES else union


def _values(value: Value, known: Mapping[Var, Few]) -> Few:
    if not isinstance(value, Expr):
        return frozenset({int(value)})
    if value.kind == "float":
        return None
    if not isinstance(value, Op):
        return known[value] if isinstance(value, Var) else None
    args = [_values(arg, known) for arg in value.args]
    if value.name in ("select", "pick"):
        keys = range(len(args) - 1) if args[0] is None else args[0]
        chosen = (1 - key if value.name == "select" else key for key in keys)
        return _union(*(args[1 + key] for key in chosen if 0 <= key < len(args) - 1))
    if value.name == "defined":
        return args[0]
    if len(finite := [arg for arg in args if arg is not None]) < len(args):
        divisor = value.args[-1]
        if value.name == "mod" and isinstance(divisor, int) and divisor > 0:
            return few_in_span(0, divisor - 1)
        return frozenset({0, 1}) if value.kind == "bool" else None
    try:
        return _union(frozenset(int(OPERATIONS[value.name](*operands)) for operands in product(*finite)))
    except PtileError:
        return None
