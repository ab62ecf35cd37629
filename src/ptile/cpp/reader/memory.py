"""Loads and stores: of global memory, and of the variables that LLVM has left in memory.

Those are the arrays that are indexed at run time, the structs that hold them, and constant tables. Each of their scalar
fields is a *cell*, which is a variable of the IR. The lifter also follows what each cell holds, so that an array of
tiles or pointers is read as a choice among known ones.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ptile.analysis.differences import difference
from ptile.cpp.reader.llvm_types import BYTE, LlvmType
from ptile.cpp.reader.state import LiftState, plain_name
from ptile.cpp.reader.values import Base, Carrier, Datum, chosen, exact_quotient, zero
from ptile.errors import PtileError
from ptile.ir import c_types
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Expr, Value, Var, all_of, cast
from ptile.ir.local_arrays import by_halves
from ptile.isa.control.scalar import load_scalar, store_scalar
from ptile.machine import dtypes
from ptile.machine.dtypes import DType

MAX_CELLS = 1 << 14

Cell = tuple[Base, int]
Cells = Mapping[Cell, Datum]


def held_type(type: LlvmType) -> str:
    """A pointer is held in 64 bits. So is an integer of an odd width, with anything in the bits above its own."""
    return "i64" if type.name == "ptr" or type.is_odd else type.name


@dataclass
class MemoryObject:
    """A variable in memory. `constants` has the cells of one that never changes."""

    name: str
    type: LlvmType
    constants: dict[int, Datum] | None = None

    @cached_property
    def cells(self) -> dict[int, LlvmType]:
        """The type of the cell at each offset. Padding has byte cells, as another member of a union may use it."""
        type, end = self.type, 0
        cells: dict[int, LlvmType] = {}
        if type.size > 8 * MAX_CELLS:
            raise PtileError("limit", f"`{self.name}` has more than {8 * MAX_CELLS} bytes", "keep the data in a tile")
        for offset, scalar in (pair for pair in type.scalars() if not pair[1].is_odd):
            cells |= dict.fromkeys(range(end, offset), BYTE) | {offset: scalar}
            end = offset + scalar.size
        return cells | dict.fromkeys(range(end, type.size), BYTE)

    @cached_property
    def _starts(self) -> list[int]:
        return list(self.cells)

    def overlapping(self, start: int, size: int) -> Iterator[tuple[int, LlvmType]]:
        first, last = (bisect_right(self._starts, end) for end in (start, start + size - 1))
        return ((offset, self.cells[offset]) for offset in self._starts[first - 1 : last])


class LiftedMemory:
    """The objects in a function's memory, and what each of their cells holds at this point.

    A cell that is missing has not been set.
    """

    def __init__(self, state: LiftState) -> None:
        self._state = state
        self.objects: dict[Base, MemoryObject] = {}
        self._cells: dict[Cell, Datum] = {}
        self._is_shared = False
        self._carriers: dict[Cell, Carrier] = {}
        self._variables: set[Var] = set()

    def snapshot(self) -> Cells:
        self._is_shared = True
        return self._cells

    def restore(self, cells: Cells) -> None:
        assert isinstance(cells, dict)
        self._cells, self._is_shared = cells, True

    def allocate(self, name: str, type: LlvmType, constants: dict[int, Datum] | None = None) -> Datum:
        pointer = self._state.new_base(Base("object", name))
        self.objects[next(iter(pointer.bases))] = MemoryObject(plain_name(name), type, constants)
        return pointer

    def carrier(self, cell: Cell) -> Carrier:
        if cell not in self._carriers:
            owner = self.objects[cell[0]]
            self._carriers[cell] = carrier = Carrier(f"{owner.name}_{cell[1]}", held_type(owner.cells[cell[1]]))
            self._variables |= {carrier.value, carrier.which, carrier.assigned}
            with self._state.builder.outermost():
                self._state.assign(carrier.assignments(Datum.unset(carrier.type)))
        return self._carriers[cell]

    def held(self, cells: Cells, cell: Cell) -> Datum:
        return cells.get(cell) or Datum.unset(self.carrier(cell).type)

    def merge(self, before: Cells, ways: Sequence[Cells]) -> None:
        """Goes on after a join. What a way in has stored since `before` may name variables that have changed again."""
        changed = {
            cell: None
            for way in ways
            if way is not before
            for cell, datum in way.items()
            if before.get(cell) is not datum
        }
        self.restore(before)
        for cell in changed:
            data = [self.held(way, cell) for way in ways]
            is_fixed = data[0].is_constant and all(datum is data[0] for datum in data)
            self.note(cell, data[0] if is_fixed else self.carrier(cell).merged(data))

    def note(self, cell: Cell, datum: Datum) -> None:
        if self._is_shared:
            self._cells, self._is_shared = dict(self._cells), False
        self._cells[cell] = datum

    def moved(self, pointer: Datum, index: Value, size: int, count: int | None = None) -> Datum:
        """`pointer + index`, in elements of `size` bytes. `count` is the length of the array, where that is known."""
        offsets = pointer.offsets
        if offsets and not isinstance(index, Expr):
            offsets = range(offsets.start + index * size, offsets.stop + index * size, offsets.step)
        elif offsets and size:
            step = math.gcd(size, offsets.step if len(offsets) > 1 else 0)
            offsets = (
                range(offsets[0], offsets[-1] + (count - 1) * size + 1, step) if count else self.anywhere(pointer, step)
            )
        return replace(pointer, value=pointer.value + index * size, offsets=offsets)

    def anywhere(self, pointer: Datum, step: int) -> range:
        """Every offset in the pointer's objects that it can reach by such steps."""
        assert pointer.offsets
        largest = max((self.objects[base].type.size for base in pointer.bases if base in self.objects), default=0)
        return range(pointer.offsets[0] % step, largest + 1, step)

    def text(self, pointer: Datum) -> str:
        """The string literal that a pointer points at."""
        owner = self.objects.get(next(iter(pointer.bases)))
        if owner is None or owner.constants is None or isinstance(pointer.value, Expr) or len(pointer.bases) > 1:
            self._state.refuse("a string that is not a literal")
        codes = bytes(int(datum.value) % 256 for datum in owner.constants.values())
        return codes[pointer.value :].partition(b"\0")[0].decode(errors="replace")

    # Loads

    def load(self, pointer: Datum, type: LlvmType) -> Datum:
        ways = self._state.alternatives(pointer)
        if len(ways) == 1:
            return self._load(ways[0][1], pointer, type)
        carrier, data = Carrier("loaded", held_type(type)), []
        self._state.assign(carrier.assignments(Datum.unset(carrier.type)))
        for condition, base in ways:
            with self._state.when(condition):
                data.append(self._load(base, pointer, type))
                self._state.assign(carrier.assignments(data[-1]))
        return carrier.merged(data)

    def _element_type(self, base: Base, type: LlvmType) -> DType:
        if type.is_float:
            return dtypes.BY_NAME[type.name]
        array = self._state.arrays.get(base)
        is_own = array and array.dtype.is_integer and array.dtype.bits == 8 * type.size
        return array.dtype if array and is_own else dtypes.signed(8 * type.size)

    def _load(self, base: Base, pointer: Datum, type: LlvmType) -> Datum:
        if base.kind != "object":
            if type.name == "ptr":
                self._state.refuse("a pointer that is read from global memory", "keep an offset into an argument there")
            dtype = self._element_type(base, type)
            held = f"ui{dtype.bits}" if dtype.kind == "unsigned" and dtype.bits < 64 else held_type(type)
            if (element := self._state.tensor(base, pointer.value, dtype)) is None:
                return Datum(zero(held), held)
            result = self._state.builder.call(
                load_scalar.name, 0, {"src": element, "cached": True}, c_types.kind_of_type(held)
            )
            assert result is not None
            return Datum(result, held)
        index, places = self._places(base, pointer, type.size)
        options = [self._read(base, start, type) for start in places] or [Datum(zero(held_type(type)), held_type(type))]
        datum = self._state.settled(options[0] if len(options) == 1 else chosen(index, options))
        return replace(
            datum, value=self._now(datum.value), which=self._now(datum.which), assigned=self._now(datum.assigned)
        )

    def _now(self, value: Value) -> Value:
        """A copy, if the value names cells, as they may be stored to before it is used."""
        if not isinstance(value, Expr) or self._variables.isdisjoint(variables_in(value)):
            return value
        self._state.assign([(copy := Var("", value.kind), value)])
        return copy

    def _places(self, base: Base, pointer: Datum, size: int) -> tuple[Value, Sequence[int]]:
        """The offsets at which an access may start, and the index of the one at which it does."""
        owner, offset = self.objects[base], pointer.value
        possible = pointer.offsets if isinstance(offset, Expr) else range(offset, offset + 1)
        assert possible is not None
        skipped = len(range(possible.start, 0, possible.step))
        places = range(possible.start, min(possible.stop, owner.type.size - size + 1), possible.step)[skipped:]
        inside = bool(places) and all_of(offset >= places[0], offset <= places[-1])
        message = f"an access at byte {{}} lies outside `{owner.name}`, which has {owner.type.size} bytes"
        self._state.check(inside, "out-of-bounds", message, offset, fix="keep the index inside the array")
        distance = difference(offset, places.start)
        index = exact_quotient(distance, places.step)
        return self._state.hold(distance // places.step if index is None else index), places

    def _cell(self, base: Base, offset: int) -> Datum:
        constants = self.objects[base].constants
        if constants is None:
            return self.held(self._cells, (base, offset))
        return constants.get(offset) or Datum(0, "i8")

    def _read(self, base: Base, start: int, type: LlvmType) -> Datum:
        """From one cell, or from parts of several, as through another member of a union."""
        parts = list(self.objects[base].overlapping(start, type.size))
        if parts[0][0] == start and parts[0][1].size == type.size:
            return _reinterpreted(self._cell(base, start), held_type(type))
        bits: Value = 0
        for offset, _ in parts:
            bits |= _shifted(self._bits(self._cell(base, offset)), 8 * (offset - start))
        whole = Datum(c_types.narrowed(bits, f"i{8 * type.size}"), f"i{8 * type.size}")
        assigned = all_of(*(self._cell(base, offset).assigned for offset, _ in parts))
        return replace(_reinterpreted(whole, held_type(type)), assigned=assigned)

    def _bits(self, datum: Datum) -> Value:
        if not datum.is_number:
            self._state.refuse("the bytes of a pointer or of a tile", "copy it whole")
        integer = _reinterpreted(datum, f"i{max(c_types.width(datum.type), 8)}")
        return c_types.unsigned(integer.value, integer.type)

    # Stores

    def store(self, pointer: Datum, datum: Datum, type: LlvmType) -> None:
        for condition, base in self._state.alternatives(pointer):
            before = self.snapshot() if condition is not True else None
            with self._state.when(condition):
                self._store(base, pointer, datum, type)
            if before is not None:
                self.merge(before, [before, self.snapshot()])

    def _store(self, base: Base, pointer: Datum, datum: Datum, type: LlvmType) -> None:
        if base.kind != "object":
            dtype, datum = self._element_type(base, type), self._state.used(datum)
            if not datum.is_number:
                self._state.refuse("a pointer that is stored in global memory", "store its offset")
            if (element := self._state.tensor(base, pointer.value, dtype)) is not None:
                store_scalar(element, datum.value, True)
            return
        if self.objects[base].constants is not None:
            self._state.refuse("a store to a global or static variable", "keep the value in a local or in an argument")
        index, places = self._places(base, pointer, type.size)
        if len(places) > 1:
            datum = replace(datum, value=self._state.hold(datum.value))

        def write(positions: range) -> None:
            for k in positions:
                for offset, cell in self.objects[base].overlapping(places[k], type.size):
                    new = self._written(self._cell(base, offset), cell, offset - places[k], datum, type)
                    if len(places) > 1:
                        new = chosen(index == k, [self._cell(base, offset), new])
                    carrier = self.carrier((base, offset))
                    self._state.assign(carrier.assignments(new))
                    is_whole = len(places) == 1 and (offset, cell.size) == (places[k], type.size)
                    self.note((base, offset), new if is_whole or new.is_constant else carrier.read(new.outline))

        by_halves(self._state.builder, index, range(len(places)), write)

    def _written(self, old: Datum, cell: LlvmType, shift: int, datum: Datum, type: LlvmType) -> Datum:
        """A cell that starts `shift` bytes into a store, afterwards. One that is set in part counts as set."""
        if (shift, cell.size) == (0, type.size):
            return _reinterpreted(datum, held_type(cell))
        mask = _shifted(c_types.narrowed((1 << 8 * type.size) - 1, "i64"), -8 * shift)
        is_covered = shift >= 0 and shift + cell.size <= type.size
        bits = _shifted(self._bits(datum), -8 * shift) | (0 if is_covered else self._bits(old) & ~mask)
        whole = Datum(c_types.narrowed(bits, f"i{8 * cell.size}"), f"i{8 * cell.size}")
        return replace(_reinterpreted(whole, held_type(cell)), assigned=datum.assigned)

    # Blocks of bytes

    def pieces(self, size: int, *pointers: Datum) -> list[tuple[int, LlvmType]]:
        """Cuts a copy or a fill into scalars: along the cells of whichever variable has fewer, or into bytes."""
        cuts = []
        for pointer in pointers:
            owner = next((self.objects[base] for base in sorted(pointer.bases) if base in self.objects), None)
            if owner and pointer.offsets:
                start = next((offset for offset in pointer.offsets if offset >= 0), 0)
                cut = [(offset - start, cell) for offset, cell in owner.overlapping(start, size)]
                cuts += [cut] if sum(cell.size for _, cell in cut) == size and cut[0][0] == 0 else []
        if not cuts and size > MAX_CELLS:
            raise PtileError(
                "limit", f"a copy of more than {MAX_CELLS} bytes by the scalar unit", "use TLOAD and TSTORE"
            )
        return min(cuts, key=len) if cuts else [(offset, BYTE) for offset in range(size)]


def _shifted(bits: Value, left: int) -> Value:
    return c_types.arithmetic("shl" if left > 0 else "lshr", bits, abs(left), "i64") if left else bits


def _reinterpreted(datum: Datum, type: str) -> Datum:
    """The same bits as another type of the same size. An integer stays as it is held."""
    if datum.type == type or not (
        datum.type in c_types.FLOAT_TYPES or type in c_types.FLOAT_TYPES or "i1" in (type, datum.type)
    ):
        return datum
    if "i1" in (type, datum.type):
        return replace(datum, value=c_types.narrowed(cast(datum.value, "int"), type), type=type)
    return replace(datum, value=c_types.bit_cast(datum.value, datum.type, type), type=type)
