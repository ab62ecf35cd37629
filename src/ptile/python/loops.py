"""Traces the body of a run-time loop, with a variable in place of each value that an iteration may change."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from ptile.ir.early_exits import Handover
from ptile.ir.expr import Expr, Value, Var, any_of, cast, is_number, kind_of, same, select, widest
from ptile.ir.join_values import Mismatch, joined
from ptile.ir.program import Body
from ptile.ir.tensor import GlobalTensor
from ptile.python.merge import DROPPED, Cells
from ptile.python.numpy_scalars import Types
from ptile.python.regions import Statements, Tracer
from ptile.python.state import MISSING, attributes_of, is_inert


class _Revisions:
    """The first values that a loop's variables had to be given, and those of the loops inside it, in order.

    When a loop is traced again, the loops inside it start from what they learned. Otherwise each would be traced twice
    for each time that the one around it is, and the cost would double with each level.
    """

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.types: dict[tuple[str, int], Types] = {}  # NumPy's, of each carried number, by name and position
        self.inner: dict[tuple[int, object], _Revisions] = {}
        self.position = 0

    def of_next_loop(self, code: object) -> "_Revisions":
        self.position += 1
        return self.inner.setdefault((self.position, code), _Revisions())


class LoopTracer:
    """Traces the body of a run-time loop, and finds the variables that it carries from trip to trip."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.builder, self.merger = tracer, tracer.builder, tracer.merger
        self._revisions = _Revisions()

    def trace(self, body: Statements, roots: Sequence[Any], cells: Cells, runs: bool = False) -> Body:
        """Emits the first values of the loop's variables, and returns its body. `runs` says that there is an iteration.

        If a variable turns out to change its type, as with `total = 0` and then `total += 0.5`, the body is traced
        again. A variable that cannot be carried from one iteration to the next has no value until it is assigned.
        """
        before, outer, numpy = cells.get(), self._revisions, self.merger.numpy
        self._revisions = revisions = outer.of_next_loop(roots[0].__code__)
        entry = {name: self._entry(value, revisions.values.get(name, MISSING)) for name, value in before.items()}
        tiles, places = len(self.builder.tiles), [(p, len(p.exits), p.watch) for p in self.tracer.destinations]
        self.tracer.loops += 1
        try:
            while True:
                start, end, one_sided = Handover(), Handover(), len(self.merger.one_sided)
                carried = {name: self._carry(name, value, start) for name, value in entry.items()}
                numbers = {(var.name, position): var for position, var in enumerate(start.targets)}
                types = {key: numpy.carry(var, revisions.types.get(key, frozenset())) for key, var in numbers.items()}
                cells.set(carried)
                revisions.position = 0
                with self.tracer.region(self.tracer.watch(roots, cells)) as statements:
                    if jump := self.tracer.path(body):
                        self.tracer.leave(jump)
                last = carried if jump else cells.get()
                revised = {name: self._close(name, entry[name], carried[name], last[name], end) for name in entry}
                for name, value in self.merger.one_sided[one_sided:]:
                    if entry.get(name) is MISSING and not self._fits_any_path(value, last[name], before[name]):
                        revised[name] = DROPPED
                changes = {name: value for name, value in revised.items() if value is not entry[name]}
                revisions.types = {key: numpy.noted(var) for key, var in numbers.items()}
                if not changes and revisions.types == types:
                    break
                entry, revisions.values = revised, revisions.values | changes
                del self.builder.tiles[tiles:]
                for place, exits, watch in places:
                    place.exits, place.watch = place.exits[:exits], watch
        finally:
            self.tracer.loops, self._revisions = self.tracer.loops - 1, outer
        for name, value in entry.items():
            if value is MISSING or value is DROPPED:
                carried[name] = before[name] if jump else self._export(name, before[name], last[name], runs, start, end)
        cells.set(carried)
        self.builder.assign(start.targets, start.values)
        return (*statements, *end.statements(self.builder.locate()))

    def _entry(self, value: Any, learned: Any) -> Any:
        if learned is DROPPED:
            return DROPPED
        if self.merger.unguarded(value)[1] is not True:
            return MISSING
        with suppress(Mismatch):
            return value if learned is MISSING else self.merger.joined([value, learned], _widened)
        return value

    def _carry(self, name: str, value: Any, start: Handover) -> Any:
        if value is MISSING:
            self.merger.reasons.setdefault(name, "it gets its first value inside a run-time loop")
        return self.merger.joined([value], lambda x: start.add(Var(name, kind_of(x)), x))

    def _close(self, name: str, first: Any, carried: Any, last: Any, end: Handover) -> Any:
        """Hands `last` to the next iteration. Returns `first`, or what the variable must start as for that to work."""
        if first is MISSING or first is DROPPED:
            return first
        if last is MISSING or last is DROPPED:
            return DROPPED
        widened = False

        def join(var: Value, value: Value) -> Value:
            nonlocal widened
            assert isinstance(var, Var)
            widened |= widest(var.kind, kind_of(value)) != var.kind
            return end.add(var, value)

        try:
            merged = self.merger.joined([carried, last], join)
        except Mismatch as mismatch:
            self.merger.reasons[name] = str(mismatch)
            return DROPPED
        return self.merger.joined([first, last], _widened) if widened or _forms(merged) != _forms(carried) else first

    def _fits_any_path(self, value: Any, *others: Any) -> bool:
        """Whether a value that one path of an iteration assigns may stand on the rest, which keep an earlier one.

        Its run-time parts are guarded, so using them there is an error. Its compile-time parts must be the same.
        """

        def join(part: Value, other: Value) -> Value:
            if not isinstance(part, Expr) and not same(part, other):
                raise Mismatch
            return part

        with suppress(Mismatch):
            return is_number(value) or all(joined([value, x], join) is not MISSING for x in others if x is not MISSING)
        return False

    def _export(self, name: str, before: Any, last: Any, runs: bool, start: Handover, end: Handover) -> Any:
        """What a variable that was not carried holds after the loop."""
        value, assigned = self.merger.unguarded(last)
        if value is MISSING or value is DROPPED:
            return value if before is MISSING else DROPPED

        def kept(number: Value) -> Value:
            if not isinstance(number, Expr) and assigned is True:
                return number
            var = Var(name, kind_of(number))
            return end.add(var, select(assigned, number, var))

        exported = self.merger.joined([value], kept)
        if runs and assigned is True:
            return exported
        ever = start.add(Var(f"{name}_assigned", "bool"), False)
        end.add(ever, any_of(ever, assigned))
        return self.merger.merged_variable(
            name, [exported, before], lambda paths: select(ever, paths[0], paths.get(1, paths[0]))
        )


def _widened(first: Value, later: Value) -> Value:
    return cast(first, widest(kind_of(first), kind_of(later)))


def _forms(value: Any) -> Any:
    """What joining may loosen in a value."""
    if isinstance(value, GlobalTensor):
        return value.view.raw, len(value.view.limits)
    if isinstance(value, dict) or (is_dataclass(type(value)) and not is_inert(value)):
        value = [*(value if isinstance(value, dict) else attributes_of(value)).values()]
    return [_forms(item) for item in value] if isinstance(value, tuple | list) else None
