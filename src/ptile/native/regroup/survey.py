"""The survey: a program's scalar code alone, which writes a record of each call in place of making it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ptile.errors import PtileError
from ptile.ir.analysis import assignments, steps_in, variables_in, with_sources
from ptile.ir.arrays import address_of
from ptile.ir.expr import Value, Var, all_of, apply, cast, evaluated, kind_of, same
from ptile.ir.formulas import Formula, const
from ptile.ir.program import BLOCK_IDX, Assign, If, Program, Stmt, every, transform, walk
from ptile.ir.steps import ExpandedCall, Map, Reduce
from ptile.native.codegen.forms import StepForm
from ptile.native.engine import NativeCode
from ptile.native.regroup.joins import ENDS, ENDS_BITS, CallJoiner
from ptile.native.regroup.records import (
    BLANKS,
    BLOCK,
    CURSOR,
    FORM,
    LOG,
    NEXT,
    SHAPE,
    WORD,
    CallForm,
    RecordLayout,
    Words,
    plus,
    shape_of,
    storing,
)
from ptile.native.regroup.turns import in_runs
from ptile.native.tuning import Tuned
from ptile.native.tuning.flow import assigned_in
from ptile.native.tuning.steps import Expect, Hinted, Log, Skipped, needing, with_formulas
from ptile.passes.collection import without_collection
from ptile.runtime.launch import Launch

_LAST, _COUNT = Var("last record"), Var("count")


class Coefficients:
    """The scalars in formulas that depend only on a launch's floats, such as a learning rate.

    They are computed for each launch and left out of the records, so that one plan serves for all their values.
    `values` has each with the variable that stands for it.
    """

    def __init__(self, program: Program) -> None:
        counts = Counter(assigned_in(program.body))
        self._known = {p for p in program.params if isinstance(p, Var) and p.kind == "float" and not counts[p]}
        self.assigns: list[Assign] = []
        self.values: dict[Var, Value] = {}
        for stmt in every(Assign, program):
            if self._covers(stmt.values) and all(counts[target] == 1 for target in stmt.targets):
                self._known.update(stmt.targets)
                self.assigns.append(stmt)

    def _covers(self, value: object) -> bool:
        variables = set(variables_in(value))
        return bool(variables) and variables <= self._known

    def variable_for(self, value: Value) -> Var | None:
        """None if the value is not a coefficient."""
        if not self._covers(value):
            return None
        known = (var for var, other in self.values.items() if same(other, value))
        self.values[var := next(known, Var("coefficient", kind_of(value)))] = value
        return var

    def of(self, launch: Launch) -> list[Any]:
        """Their values. Raises the error that computing one is."""
        if not self._known:
            return []
        known = launch.variables()
        for stmt in self.assigns:
            known |= {var: evaluated(known.get, cast(value, var.kind)) for var, value in zip(stmt.targets, stmt.values)}
        return [evaluated(known.get, value) for value in self.values.values()]


class CallSurvey:
    """Lists the calls of a tuned program. `deciding` has the positions of the arguments that the list depends on.

    In place of its shape, the first blank record of the log is given the end of the records and the number of calls.
    """

    def __init__(self, tuned: Tuned) -> None:
        self._tuned, program = tuned, tuned.program
        self._codes: dict[CallJoiner | None, NativeCode] = {}
        self.coefficients = Coefficients(program)
        self._forms: dict[Hashable, tuple[int, CallForm]] = {}
        self._calls = {step: self._classified(step) for step in steps_in(program) if isinstance(step, Hinted)}
        self.layout = RecordLayout([form for _, form in self._forms.values()])
        self._body = body = transform(program.body, partial(self._surveying, None))
        apart, values = set(self.coefficients.assigns), assignments(body)
        used = (var for stmt in walk(body) if stmt not in apart for var in variables_in(stmt))
        needed = with_sources(used, values)
        self.deciding = [k for k, p in enumerate(program.params) if not isinstance(p, Var) or p in needed]

    def _classified(self, hints: Hinted) -> tuple[int, list[Value]]:
        """The number of a step's form, and the values of that form's scalars."""
        scalars: dict[Var, Value] = {}
        coefficients: list[int | None] = []

        def named(node: Formula) -> Formula:
            if node.op != "scalar":
                return node
            var = self.coefficients.variable_for(node.data)
            coefficients.append(None if var is None else id(var))
            if var is None:
                scalars[var := Var("scalar", kind_of(node.data))] = node.data
            return replace(node, data=var)

        step = with_formulas(hints.step, named)
        key = StepForm(step).key, *[access.space for access in (*step.reads, step.dst)], *coefficients
        number, _ = self._forms.setdefault(key, (len(self._forms) + 1, CallForm(step, tuple(scalars), hints.streams)))
        return number, list(scalars.values())

    def _without_coefficients(self, node: Formula) -> Formula:
        is_coefficient = node.op == "scalar" and self.coefficients.variable_for(node.data) is not None
        return const(0, node.dtype) if is_coefficient else node

    def _surveying(self, joiner: CallJoiner | None, stmt: Stmt) -> Iterator[Stmt]:
        """Every check stays, and every scalar is still computed. What would spoil a plan fails a check too."""
        if not isinstance(stmt, ExpandedCall):
            yield stmt
            return

        yield replace(stmt, steps=())
        for step in stmt.steps:
            if isinstance(step, Expect):
                yield needing(stmt, step.condition)
                continue
            kept = (
                Skipped(with_formulas(step.step, self._without_coefficients))
                if isinstance(step, Hinted | Skipped)
                else step
            )
            yield replace(stmt, checks=(), steps=(kept,))
            if isinstance(step, Hinted):
                work = step.step
                assert isinstance(work, Map | Reduce)
                if isinstance(work, Reduce):
                    yield needing(stmt, all_of(work.dst.shape[work.axis] == 1, work.length > 0))
                (rows, cols), (form, scalars) = shape_of(work), self._calls[step]
                room, record = needing(stmt, CURSOR <= _LAST), self._record(work, form, scalars)
                logging = (
                    joiner.logging(room, form, record) if joiner else (replace(room, steps=(Log(CURSOR, record),)),)
                )
                counting = Assign((_COUNT,), (plus(_COUNT, 1),), location=None)
                yield If(all_of(rows > 0, cols > 0), (*logging, counting), location=stmt.location)

    def _record(self, step: Map | Reduce, form: int, scalars: list[Value]) -> tuple[Value, ...]:
        layout = self.layout
        words: list[Value] = [0] * layout.words
        words[FORM], words[BLOCK], words[SHAPE : SHAPE + 2] = form, BLOCK_IDX, shape_of(step)
        for k, access in layout.placed(step):
            words[layout.bases.start + k], words[layout.pitches.start + k] = access.base, access.rows.strides[0]
        for k, value in enumerate(scalars, layout.pitches.stop):
            words[k] = apply("f64_bits", value) if kind_of(value) == "float" else value
        return tuple(cast(word, "int") for word in words)

    @without_collection()
    def _compiled(self, joiner: CallJoiner | None) -> NativeCode:
        program, body = self._tuned.program, self._body
        model = next(every(ExpandedCall, program))
        if joiner:
            program = in_runs(self._tuned) or program  # in which most calls join the one before them
            body = tuple(joiner.around(transform(program.body, partial(self._surveying, joiner)), model))
        params = *program.params, LOG, CURSOR, _LAST, _COUNT, ENDS
        program = replace(program, params=params, body=(*body, *storing(model, LOG, SHAPE, CURSOR, _COUNT)))
        self._codes[joiner] = code = NativeCode(Tuned(program, self._tuned.setting, frozenset()))
        return code

    def records(self, launch: Launch, most_bytes: int, joiner: CallJoiner | None = None) -> tuple[Words | None, int]:
        """A row for each call, in the order of one thread, unless a joiner makes fewer; and the number of calls.

        There are none if the launch has a fault, or if they would take too many bytes.
        """
        size = WORD * self.layout.words
        log = np.empty((BLANKS + most_bytes // size + 1, self.layout.words), np.int64)
        start, ends = address_of(log), np.zeros(1 << ENDS_BITS if joiner else 1, np.int64)
        log[:BLANKS], log[:BLANKS, NEXT] = -1, start
        arguments = *launch.arguments, start, start + BLANKS * size, start + log.nbytes - size, 0, address_of(ends)
        code = self._codes.get(joiner) or self._compiled(joiner)
        try:
            code.run(Launch(launch.program, arguments, launch.blocks), threads=1)
        except PtileError:
            return None, 0
        end, count = log[0, SHAPE : SHAPE + 2].tolist()
        return log[BLANKS : (end - start) // size], count
