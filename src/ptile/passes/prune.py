"""Drops assignments whose variables nothing reads."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.ir.analysis import parts_of, variables_in
from ptile.ir.expr import Op, Value, Var, constant
from ptile.ir.program import Assign, Program, Stmt, transform, walk


def _may_divide_by_zero(value: Value) -> bool:
    divisions = ("floordiv", "mod", "truediv", "floordiv32", "mod32")
    return any(isinstance(p, Op) and p.name in divisions and not constant(p.args[1]) for p in parts_of(value))


def prune(program: Program) -> Program:
    assigned: dict[Var, list[Value]] = {}
    pending: list[Var] = []
    for stmt in walk(program.body):
        if isinstance(stmt, Assign):
            for target, value in zip(stmt.targets, stmt.values):
                assigned.setdefault(target, []).append(value)
                if _may_divide_by_zero(value):  # Python would raise, so the division stays
                    pending.append(target)
        else:
            pending += variables_in(stmt)
    needed: set[Var] = set()
    while pending:
        var = pending.pop()
        if var not in needed:
            needed.add(var)
            pending += variables_in(tuple(assigned.get(var, ())))

    def trim(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Assign):
            yield stmt
        elif kept := [(t, v) for t, v in zip(stmt.targets, stmt.values) if t in needed and v is not t]:
            yield replace(stmt, targets=tuple(t for t, _ in kept), values=tuple(v for _, v in kept))

    return replace(program, body=transform(program.body, trim))
