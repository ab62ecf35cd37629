"""Arrays of scalars that are local to a core, such as C's `int counts[8]`.

Each element is a variable of the IR. A read at a run-time index picks among them, and a write selects for each of them
between the old value and the new, after `by_halves` has found its part of a long array. So every engine, pass and
writer knows such an array already, and flag insertion can follow the addresses and event ids in it. The price is that
the code of such an access is as long as the array.
"""

import math
from collections.abc import Callable, Sequence

from ptile.errors import PtileError
from ptile.ir.builder import Builder
from ptile.ir.c_types import TypedVar, narrowed
from ptile.ir.context import require
from ptile.ir.expr import Value, Var, all_of, apply, cast, pick, select
from ptile.ir.program import If

MAX_ELEMENTS = 1024
_WORD = 32  # elements whose marks share one variable
_PART = 16  # elements that a write selects among


def by_halves(builder: Builder, index: Value, positions: range, write: Callable[[range], None]) -> None:
    """Branches on a run-time index until few positions are left, and has `write` emit the code for those."""
    if len(positions) <= _PART:
        write(positions)
        return
    middle, arms = len(positions) // 2, []
    for half in (positions[:middle], positions[middle:]):
        with builder.block() as arm:
            by_halves(builder, index, half, write)
        arms.append(tuple(arm))
    builder.emit(If(index < positions[middle], *arms, location=builder.locate()))


class LocalArray:
    """An array of scalars that is local to a core, held as one variable for each element.

    Making one declares it at the builder's present place, with no element set unless it is `zeroed`.
    """

    def __init__(self, builder: Builder, name: str, type: str, shape: Sequence[int], zeroed: bool = False) -> None:
        self.name, self.type, self.shape, size = name, type, tuple(shape), math.prod(shape)
        if min(shape, default=0) < 1 or size > MAX_ELEMENTS:
            message = f"the local array `{name}` has {size} elements"
            raise PtileError("limit", message, f"use 1 to {MAX_ELEMENTS}, or keep the values in a tile")
        self._builder, self.number = builder, builder.count  # which no other array of the kernel has
        self._elements: list[Var] = [TypedVar(f"{name}{k}", type) for k in range(size)]
        self._marks = [] if zeroed else [Var(f"{name}_set") for _ in range(0, size, _WORD)]  # a bit for each element
        variables = [*self._elements, *self._marks]
        builder.assign(variables, [cast(0, var.kind) for var in variables])

    def get(self, indices: Sequence[Value]) -> Var:
        """The value that an element has now. It is an error if it has not been set."""
        position = self._position(indices)
        if self._marks:
            is_set = pick(position // _WORD, self._marks) >> position % _WORD & 1
            message = f"the element {'[{}]' * len(indices)} is read before it is set"
            require(is_set != 0, "uninitialized", self.name, message, *indices, fix="set it first, on every path")
        copy = TypedVar("", self.type)
        self._builder.assign([copy], [pick(position, self._elements)])
        return copy

    def set(self, indices: Sequence[Value], value: Value) -> None:
        position = self._position(indices)
        new = self._held(narrowed(value, self.type) if self.type != "index" else value)
        word, bit = position // _WORD, apply("shl", 1, position % _WORD)

        def write(positions: range) -> None:
            changes = [(self._elements[k], select(position == k, new, self._elements[k])) for k in positions]
            words = range(positions[0] // _WORD, positions[-1] // _WORD + 1) if self._marks else ()
            changes += [(self._marks[k], select(word == k, self._marks[k] | bit, self._marks[k])) for k in words]
            self._builder.assign([var for var, _ in changes], [value for _, value in changes])

        possible = range(position, position + 1) if isinstance(position, int) else range(len(self._elements))
        by_halves(self._builder, position, possible, write)

    def _position(self, indices: Sequence[Value]) -> Value:
        """Each index is checked against its own dimension, as in C."""
        if len(indices) != len(self.shape):
            message = f"`{self.name}` has {len(self.shape)} dimensions, and is given {len(indices)} indices"
            raise PtileError("operand", message, "give one index for each")
        position: Value = 0
        for index, size in zip(indices, self.shape):
            inside, message = all_of(index >= 0, index < size), "the index {} is outside a dimension of {}"
            require(inside, "out-of-bounds", self.name, message, index, size, fix=f"keep it from 0 to {size - 1}")
            position = position * size + index % size  # the remainder tells the analyses what the check has shown
        return self._held(position)

    def _held(self, value: Value) -> Value:
        return value if isinstance(value, int | Var) else self._builder.hold(value)
