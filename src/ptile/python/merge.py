"""Merges the values that several run-time paths give a variable."""

from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

from ptile.ir.expr import Expr, Value, defined, is_number, kind_of, same
from ptile.ir.join_values import Join, Mismatch, joined
from ptile.python.numpy_scalars import NumpyScalars
from ptile.python.snapshot import Snapshot
from ptile.python.state import MISSING, contents, is_inert

DROPPED: Any = object()  # a variable that has a value in Python, which no one run-time value can stand for
UNSET: Any = object()  # the result on a path that has not returned; it merges with anything

MERGE_FIX = "only numbers, tiles of one type, views of one array, and tuples of those can depend on a run-time path"

Combine = Callable[[dict[int, Value]], Value]  # of a number on each path that has one, by the path's position


def alike(numbers: Sequence[Value]) -> bool:
    return all(same(number, numbers[0]) and kind_of(number) == kind_of(numbers[0]) for number in numbers)


class Merger:
    """Remembers what merging has made, for one trace.

    A merged list, dict or dataclass is a copy that stands for whichever original the run chooses. A change to the copy
    would not reach the original, nor the other way round, so all of them are `frozen` from then on.
    """

    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}
        self.frozen = Snapshot()
        self.numpy = NumpyScalars()
        self.reasons: dict[str, str] = {}  # why a variable has no value, for when it is read
        self.one_sided: list[tuple[str, Any]] = []  # values that were merged with the lack of one
        self.partial: dict[tuple[str, int], Any] = {}  # by name and id, the values of variables that a run may lack
        self.dropped: dict[int, CellType] = {}
        self._unsure: dict[int, tuple[Any, Any, Value]] = {}

    def joined(self, values: Sequence[Any], join: Join) -> Any:
        return joined(values, join, self._copied)

    def _copied(self, new: Any, originals: Sequence[Any]) -> None:
        if isinstance(new, Expr):
            self.numpy.merged(new, originals)
            return
        self.copies[id(new)] = new
        if not is_inert(new) and not isinstance(new, tuple):
            for item in (new, *originals):
                self.frozen.watch(item)

    # A variable that only some paths assign holds a value that is an error to use on the others.

    def guarded(self, value: Any, assigned: Value) -> Any:
        if assigned is True:
            return value
        guarded = self.joined([value], lambda x: defined(x, assigned) if isinstance(x, Expr) or is_number(value) else x)
        if guarded is not value:
            self._unsure[id(guarded)] = guarded, value, assigned
        return guarded

    def unguarded(self, value: Any) -> tuple[Any, Value]:
        """The value on the paths that have one, and whether this path does."""
        if value is MISSING or value is UNSET:
            return value, value is UNSET
        return self._unsure.get(id(value), (None, value, True))[1:]

    def merged(self, name: str, values: Sequence[Any], combine: Combine) -> Any:
        """One value for those of all the paths. Raises `Mismatch` if there is none."""
        if any(value is DROPPED for value in values):
            return DROPPED
        plain, assigned = zip(*map(self.unguarded, values))
        present = {path: value for path, value in enumerate(plain) if value is not MISSING and value is not UNSET}
        if not present:
            return values[0]
        value = self.joined([*present.values()], lambda *numbers: combine(dict(zip(present, numbers))))
        if any(other is MISSING for other in plain):
            self.one_sided.append((name, value))
        guarded = self.guarded(value, everywhere := combine(dict(enumerate(assigned))))
        if everywhere is not True:
            self.partial[name, id(guarded)] = guarded
        return guarded

    def merged_variable(self, name: str, values: Sequence[Any], combine: Combine) -> Any:
        """A variable that cannot be merged is an error only if it is read."""
        try:
            return self.merged(name, values, combine)
        except Mismatch as mismatch:
            self.reasons[name] = str(mismatch)
            return DROPPED


class Cells:
    """The variables that a region may assign. `mention` is a lambda that names them."""

    def __init__(self, mention: Callable[[], Any], merger: Merger) -> None:
        self.cells = dict(zip(mention.__code__.co_freevars, mention.__closure__ or ()))
        self.ids = {id(cell) for cell in self.cells.values()}
        self._dropped = merger.dropped

    def get(self) -> dict[str, Any]:
        return {
            name: DROPPED if (value := contents(cell)) is MISSING and id(cell) in self._dropped else value
            for name, cell in self.cells.items()
        }

    def set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            cell = self.cells[name]
            cell.cell_contents = value
            self._dropped.pop(id(cell), None)
            if value is MISSING or value is DROPPED:
                del cell.cell_contents
            if value is DROPPED:
                self._dropped[id(cell)] = cell
