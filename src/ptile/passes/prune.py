"""Drops assignments whose variables nothing reads."""

from dataclasses import replace

from ptile.ir.analysis import assignments, parts_of, variables_in, with_sources
from ptile.ir.expr import Op, Value, constant
from ptile.ir.program import Assign, Program, edited, walk


def _may_divide_by_zero(value: Value) -> bool:
    divisions = ("floordiv", "mod", "truediv", "floordiv32", "mod32")
    return any(isinstance(p, Op) and p.name in divisions and not constant(p.args[1]) for p in parts_of(value))


def prune(program: Program) -> Program:
    assigned = assignments(program)
    used = [var for stmt in walk(program.body) if not isinstance(stmt, Assign) for var in variables_in(stmt)]
    used += [var for var, values in assigned.items() if any(map(_may_divide_by_zero, values))]  # Python would raise
    needed = with_sources(used, assigned)

    def trimmed(stmt: Assign) -> Assign | None:
        kept = [(t, v) for t, v in zip(stmt.targets, stmt.values) if t in needed and v is not t]
        return replace(stmt, targets=tuple(t for t, _ in kept), values=tuple(v for _, v in kept)) if kept else None

    return edited(program, Assign, trimmed)
