"""A step with a variable in place of each run-time value that the checker needs, so that a record can stand for it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import fields, replace
from typing import Any

from ptile.check.ranks import far_operands
from ptile.ir.access import Access, Axis
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Expr, Value, Var, cast, kind_of, same
from ptile.ir.formulas import Formula, load
from ptile.ir.indexed_steps import Indexed
from ptile.ir.ranks import Communication
from ptile.ir.steps import Mode, Step

_EXTENTS = ("shape", "length", "depth")


def operands_in(step: Step) -> list[tuple[Access, Mode]]:
    return (
        [(far.access, mode) for far, mode in far_operands(step)] if isinstance(step, Communication) else step.accesses()
    )


class StepTemplate:
    """A step with variables in place of its run-time values, which a record of the log fills in.

    `values` are what a record holds, and `variables` stand for them in `step`.

    The first `key_length` are the shapes and tiles of the `operands`, and an indexed step's own `shape`. Each operand's
    base follows, and then the `hops` to other ranks and what only decides where undefined elements go. Arguments that
    are `constant` are no operands, and variables that are `unknown` are not computed.
    """

    def __init__(self, step: Any, constant: Container[object], unknown: Container[Var]) -> None:
        self.values: list[Value] = []
        self.variables: list[Var] = []
        operands = [(access, mode) for access, mode in operands_in(step) if access.space not in constant]
        axes = {access: (self._axis(access.rows), self._axis(access.cols)) for access, _ in operands}
        self.tiles = [self._named(access.tile.which) if access.tile else None for access, _ in operands]
        self.shape = tuple(map(self._named, step.shape)) if isinstance(step, Indexed) else ()
        self.key_length = len(self.values)
        self._accesses = {
            a: replace(a, base=self._base(a.base), rows=rows, cols=cols) for a, (rows, cols) in axes.items()
        }
        self.bases_end = len(self.values)
        self.operands: list[tuple[Access, Mode]] = [(self._accesses[access], mode) for access, mode in operands]
        fars = far_operands(step) if isinstance(step, Communication) else ()
        self.hops = {
            self._accesses[far.access]: self._new(far.hop)
            for far, _ in fars
            if far.access in axes and not same(far.hop, 0)
        }
        self._unknown = unknown
        self.step: Step = replace(step, **{f.name: self._part(f.name, getattr(step, f.name)) for f in fields(step)})

    def position(self, variable: Value) -> int:
        return next(k for k, each in enumerate(self.variables) if each is variable)

    def _new(self, value: Value) -> Var:
        self.values.append(cast(value, "int"))
        self.variables.append(Var(f"logged{len(self.variables)}"))
        return self.variables[-1]

    def _named(self, value: Value) -> Value:
        return self._shared(value, 0) if isinstance(value, Expr) else value

    def _base(self, value: Value) -> Var:
        return self._shared(value, self.key_length)

    def _shared(self, value: Value, first: int) -> Var:
        """Equal values have one variable, from this position on."""
        known = [variable for variable, each in zip(self.variables[first:], self.values[first:]) if same(each, value)]
        return known[0] if known else self._new(value)

    def _axis(self, axis: Axis) -> Axis:
        strides, sizes = tuple(map(self._named, axis.strides)), tuple(map(self._named, axis.sizes))
        return Axis(self._named(axis.count), strides, sizes, self._named(axis.start))

    def _part(self, name: str, part: Any) -> Any:
        if type(part) is tuple:
            return tuple(self._part(name, each) for each in part)
        if isinstance(part, Access):
            return self._accesses.get(part, part)
        if isinstance(part, Formula):
            return self._formula(part)
        return self._extra(part) if name in _EXTENTS else part

    def _extra(self, value: Value) -> Value:
        return self._new(value) if isinstance(value, Expr) else value

    def _formula(self, formula: Formula) -> Formula:
        """A choice that goes by position alone, as padding does, gets its scalars logged."""
        choices = [node.args[0] for node in formula.nodes if node.op == "select" and not any(node.args[0].loads())]
        deciding = {node for choice in choices for node in choice.nodes if node.op == "scalar"}

        def rename(node: Formula) -> Formula:
            if node.op == "load":
                return load(self._accesses.get(node.data, node.data))
            if (
                node in deciding
                and kind_of(node.data) == "int"
                and not any(v in self._unknown for v in variables_in(node.data))
            ):
                return replace(node, data=self._extra(node.data))
            return node

        return formula.rewritten(rename)
