"""What the meaning of an instruction is written against: its operands' state, checks on them, and steps."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

from ptile.errors import Kind, PtileError
from ptile.ir import formulas
from ptile.ir.access import Access, flat, stored_shape, tile_access
from ptile.ir.expr import (
    Expr,
    Kind as ScalarKind,
    Number,
    Value,
    Var,
    all_of,
    any_of,
    apply,
    cast,
    constant,
    kind_of,
    lift,
    same,
    select,
)
from ptile.ir.formulas import Formula
from ptile.ir.program import Call, CoreKind
from ptile.ir.steps import Map, Reach, Require, Scratch, Step
from ptile.ir.tile import Tile
from ptile.isa.numerics.formats import convert, widen
from ptile.machine import dtypes
from ptile.machine.dtypes import DType, DTypes
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import BLOCK, Target

Support = Mapping[str, DTypes]  # the dtypes that an instruction takes, by the name of the target
Slot = str  # "addr", "rows", "cols", or a name in `Convolution.adjustable`


class TileState(Protocol):
    """The addresses and valid sizes of tiles at one point of a program."""

    core: CoreKind | None  # None in a kernel without sections
    latched: dict[Hashable, Any]  # for each register, what the nearest instruction above this one in the text gave it
    obeys_rules: bool  # False if the kernel is to run although it breaks a rule
    is_from_cpp: bool

    def get(self, tile: Tile, slot: Slot) -> Value: ...
    def set(self, tile: Tile, slot: Slot, value: Value) -> None: ...
    def is_static(self, tile: Tile, axis: int) -> bool | None:
        """None while a kernel is stepped through, as the rest of it is not known then."""

    def name(self, tile: Tile) -> str: ...
    def count(self, key: Hashable, advance: bool = True) -> Var:
        """How often this core has advanced the counter with this key before."""

    def register(self, key: Hashable, value: Value | None = None, kind: ScalarKind = "int") -> Var:
        """What a configuration register of this core holds, at first 0. A value is latched after the instruction."""

    def uses(self, tile: Tile, instruction: str) -> list[Call]:
        """The calls of an instruction, anywhere in the program, that may have this tile as an operand."""

    def is_only_scratch(self, tile: Tile) -> bool:
        """Whether every instruction that uses the tile takes it as `tmp`."""

    def may_be_set(self, key: Hashable, setter: str) -> bool:
        """False if a register, which only this instruction sets, is 0 throughout the program."""


class CallContext:
    """One call of an instruction, while its meaning is worked out."""

    def __init__(
        self, name: str, target: Target, state: TileState, support: Support | None, result: Var | None = None
    ) -> None:
        self.name, self.target, self.state, self.support, self.result = name, target, state, support, result
        self.on_device, self.on_a2a3, self.on_a5 = target.is_device, target.name == "a2a3", target.name == "a5"
        self.pipe: Pipe | None = None
        self.answer: Value | None = None  # the result, where no step is needed to find it
        self.may_overhang: Callable[[Tile], bool] = lambda tile: False  # at a run-time address; see `fits_buffer`
        self.checks: list[Require] = []
        self.steps: list[Step] = []
        self.aside: set[Step] = set()  # the steps that the scalar unit makes, whatever `pipe` is
        self.disjoint: list[tuple[Tile, Tile]] = []
        if support is not None and not support[target.name]:
            others = " or ".join(f'"{name}"' for name in support if support[name])
            self.refuse("{} does not have this instruction", target, fix=f"use target={others}")

    @property
    def is_forced(self) -> bool:
        """Whether a call that breaks a rule is to do what a device then does, as a host program's test expects."""
        return self.on_device and not self.state.obeys_rules and self.state.is_from_cpp

    # Operands

    def addr(self, tile: Tile) -> Value:
        return self.state.get(tile, "addr")

    def valid(self, tile: Tile) -> tuple[Value, Value]:
        return self.state.get(tile, "rows"), self.state.get(tile, "cols")

    def same_valid(self, a: Tile, b: Tile) -> Value:
        return all_of(*(mine == theirs for mine, theirs in zip(self.valid(a), self.valid(b))))

    def has_static_valid(self, tile: Tile, axis: int | None = None) -> bool:
        """Whether the valid rows (axis 0), the valid columns (axis 1) or both are constants of the tile's C++ type.

        PTO's headers choose some paths by that. A size that ptile knows at this call may still be dynamic in the type.
        """
        return all(self.state.is_static(tile, each) for each in ((0, 1) if axis is None else (axis,)))

    def may_have_static_valid(self, tile: Tile, axis: int | None = None) -> bool:
        """The same question, for a form that *needs* a static size. Where the answer is not known, it passes."""
        return all(self.state.is_static(tile, each) is not False for each in ((0, 1) if axis is None else (axis,)))

    def region(self, tile: Tile) -> Access:
        """The valid region."""
        return tile_access(tile, self.addr(tile), self.valid(tile))

    def capacity(self, tile: Tile) -> tuple[Value, Value]:
        """The rows and columns that can be addressed, which for a compact tile follow its valid size."""
        rows, cols = stored_shape(tile.spec, self.valid(tile))
        return apply("min", rows, tile.spec.rows), apply("min", cols, tile.spec.cols)

    def whole(self, tile: Tile) -> Access:
        return self.region(tile).sized(*self.capacity(tile))

    def storage(self, tile: Tile) -> Access:
        """All of the tile's memory, as one row."""
        spec = tile.spec
        return flat(spec.loc, spec.dtype, self.addr(tile), spec.stored[0] * spec.stored[1], tile)

    def part(self, tile: Tile, rows: Value, cols: Value, row: Value = 0, col: Value = 0) -> Access:
        """A window that may leave the valid region, but not the tile."""
        height, width = self.capacity(tile)
        is_nothing = same((row, col), (0, 0)) and (same(rows, 0) or same(cols, 0))
        inside = is_nothing or all_of(row >= 0, col >= 0, row + rows <= height, col + cols <= width)
        message = "{}x{} elements at ({}, {}) do not lie inside {}, which holds {}x{}"
        fix = "use a larger tile, or a smaller size or offset"
        self.require(inside, "out-of-bounds", message, rows, cols, row, col, tile, height, width, fix=fix)
        return self.region(tile).window(row, col, rows, cols)

    def past_the_tile(self, access: Access) -> Access:
        """An access that may leave its tile, but not the buffer."""
        loc, end = TileType(str(access.space)), select(access.is_empty, 0, access.end())
        message, fix = "it goes on to byte {} of the {} buffer, which has {}", "keep it inside the tile"
        capacity = self.target.capacity[loc]
        self.require(end <= capacity, "out-of-bounds", message, end, loc, capacity, fix=fix)
        self.steps.append(Reach(loc, end))
        return access

    def scalar(self, value: Number, dtype: DType) -> Formula:
        """A scalar operand, rounded to the type. An integer may be given in its signed or its unsigned spelling."""
        value = lift(value)
        if not dtype.is_float and kind_of(value) == "float":
            message = "the scalar {} is not a whole number, and the tile is {}"
            whole = apply("floor", value) == value
            self.require(whole, "operand", message, value, dtype, fix="round it, or convert the tile with tcvt")
            value = cast(value, "int") if constant(value) is None else int(constant(value) or 0)
        if not dtype.is_float and (dtype.bits < 64 or not isinstance(value, Expr)):
            fits = all_of(value >= -(1 << dtype.bits - 1), value < 1 << dtype.bits)
            self.require(fits, "operand", "the scalar {} does not fit {}", value, dtype, fix="use a wider dtype")
        if isinstance(value, int) and value > dtypes.i64.highest and not dtype.is_float:
            value -= 1 << 64
        elif isinstance(value, int) and abs(value) > dtypes.i64.highest and dtype.is_float:
            value = lift(float(value))
        return convert(formulas.scalar(value), dtype)

    # Checks. A tile among the values of a message is shown by its name.

    def require(self, condition: Value, kind: Kind, message: str, *values: object, fix: str) -> None:
        """Raises now if the condition is known to fail, and else has it tested at run time."""
        if condition is True:
            return
        shown = tuple(v if isinstance(v, int | Expr) else self._show(v) for v in values)
        check = Require(condition, kind, f"{self.name}: {message}", shown, fix)
        if isinstance(condition, Expr):
            self.checks.append(check)
        elif not condition:
            raise check.error(shown)

    def refuse(self, message: str, *values: object, fix: str) -> NoReturn:
        raise PtileError("operand", f"{self.name}: {message.format(*map(self._show, values))}", fix)

    def _show(self, value: object) -> str:
        return f"`{self.state.name(value)}`" if isinstance(value, Tile) else str(value)

    def dtype(self, *tiles: Tile, among: DTypes | None = None) -> DType:
        """The one dtype of these tiles, which the target must have for this instruction."""
        first, dtype = tiles[0], tiles[0].spec.dtype
        for tile in tiles:
            if tile.spec.dtype is not dtype:
                message = "{} is {} and {} is {}, but they must have the same dtype"
                self.refuse(message, first, dtype, tile, tile.spec.dtype, fix="convert one of them with tcvt")
        if among is None:
            assert self.support is not None
            among = self.support[self.target.name]
        if dtype not in among:
            fix = f"use one of: {dtypes.listed(among)}"
            self.refuse("{} is {}, which {} does not take here", first, dtype, self.target, fix=fix)
        return dtype

    def placed(self, tile: Tile, loc: str, *layouts: str, among: DTypes | None = None) -> None:
        """On a device, the tile must be in this buffer, in one of these layouts. `among` is as for `dtype`."""
        spec = tile.spec
        if self.on_device and (spec.loc != loc or (layouts and spec.layout not in layouts)):
            wanted = f"{loc} {' or '.join(layouts)}".strip()
            fix = f'declare it with loc="{loc}"' if spec.loc != loc else "declare it with that blayout and slayout"
            if spec.layout == "DN" and spec.cols == 1 and "ND" in layouts:
                fix = f"view the column as a row: treshape a 1x{spec.rows} tile onto it"
            self.refuse("{} is {} {}, and {} needs {}", tile, spec.loc, spec.layout, self.target, wanted, fix=fix)
        if among is not None:
            self.dtype(tile, among=among)

    def vector(self, *tiles: Tile) -> DType:
        """Row-major tiles in the vector buffer, of one dtype."""
        for tile in tiles:
            self.placed(tile, TileType.Vec, "ND")
        return self.dtype(*tiles)

    def matching(self, tile: Tile, rows: Value | None, cols: Value | None, other: Tile, exactly: bool = True) -> Access:
        """The tile over the size that `other` calls for. A device needs that valid size; `generic` at least that.

        None stands for a single row or column, of which there may be more. Without `exactly`, a device takes a larger
        valid size too.
        """
        have = self.valid(tile)
        want = (1 if rows is None else rows, 1 if cols is None else cols)
        exact = [exactly and self.on_device and extent is not None for extent in (rows, cols)]
        fits = all_of(*(h == w if e else h >= w for h, w, e in zip(have, want, exact)))
        if fits is not True:
            message = "{} has the valid size {}x{}, where {} ({}x{}) calls for {}x{}"
            values = (tile, *have, other, *self.valid(other), *want)
            fits = any_of(fits, want[0] == 0, want[1] == 0)
            self.require(fits, "operand", message, *values, fix="make them agree with valid= or pt.set_valid")
        return self.region(tile).sized(*want)

    def like(self, tile: Tile, model: Tile) -> Access:
        return self.matching(tile, *self.valid(model), model)

    def overlap(self, a: Tile, b: Tile) -> Value:
        if a.spec.loc != b.spec.loc:
            return False
        return all_of(self.addr(a) < self.addr(b) + b.nbytes, self.addr(b) < self.addr(a) + a.nbytes)

    def apart(self, first: Tile, *others: Tile | None, used: int | None = None, of_each: Value | None = None) -> None:
        """The instruction would go wrong if `first`, or the bytes of it that are `used`, met one of the others.

        If it touches only the first bytes of the others, `of_each` says how many.
        """
        start, length = self.addr(first), first.nbytes if used is None else used
        for other in filter(None, others):
            self.disjoint.append((first, other))
            if other.loc == first.loc and length:
                low, high = self.addr(other), self.addr(other) + (other.nbytes if of_each is None else of_each)
                message = "{} (bytes {} to {}) overlaps {} (bytes {} to {}), which {} does not allow"
                values = first, start, start + length, other, low, high, self.target
                clear = all_of(start < high, low < start + length) ^ True
                self.require(clear, "operand", message, *values, fix="give them separate addresses")

    def fits_buffer(self, tile: Tile, addr: Value, is_view: bool = False) -> None:
        """A view of some columns has its source's pitch, so the unused end of its last row may pass the buffer's end.
        In C++ the unused part of any tile may, as nothing on a device looks at it.

        `stays_in_buffer` then tests each use. That takes a constant address, or a tile that `may_overhang`.
        """
        spec, capacity = tile.spec, self.target.capacity[tile.loc]
        unit = BLOCK if self.on_device else max(spec.dtype.bits // 8, 1)
        message = "{} takes {} bytes at address {}, and the {} buffer of {} has {}"
        inside = all_of(addr >= 0, addr <= capacity - spec.nbytes)
        if inside is False and isinstance(addr, int) and 0 <= addr < capacity and (is_view or self.state.is_from_cpp):
            is_scratch = not is_view and self.state.is_only_scratch(tile)
            inside = is_scratch or tile_access(tile, addr, self.valid(tile)).end() <= capacity
        elif is_view and isinstance(addr, Expr) and self.may_overhang(tile):
            inside = all_of(addr >= 0, addr < capacity)
        kind: Kind = "out-of-bounds" if isinstance(addr, Expr) or addr < 0 else "capacity"
        fix = f"use an address from 0 to {capacity - spec.nbytes}"
        self.require(inside, kind, message, tile, spec.nbytes, addr, spec.loc, self.target, capacity, fix=fix)
        message = "the address {} of {} is not a multiple of {}"
        self.require(addr % unit == 0, "alignment", message, addr, tile, unit, fix=f"round it up to {unit} bytes")

    def stays_in_buffer(self, tile: Tile) -> None:
        """Tests the steps so far, if the tile passes the end of its buffer."""
        addr, capacity = self.addr(tile), self.target.capacity[tile.loc]
        if not (addr + tile.nbytes > capacity if isinstance(addr, int) else self.may_overhang(tile)):
            return
        message, fix = "{} is used up to byte {}, and its buffer has {}", "use only the part that lies in the buffer"
        for access in (access for step in self.steps for access in (*step.reads, *step.writes)):
            if access.space == tile.loc and access.tile and same(access.tile.which, tile.which):
                fits = any_of(access.end() <= capacity, *(count == 0 for count in access.shape))
                self.require(fits, "out-of-bounds", message, tile, access.end(), capacity, fix=fix)

    def has_reachable_rows(self, tile: Tile, *operands: Tile) -> None:
        """Rows of fp4 that end in half a block work only where the device takes the tile as one run of bytes."""
        spec = tile.spec
        if not self.on_device or not spec.has_half_blocks or not any(step.accesses() for step in self.steps):
            return
        is_run = self.name in ("tload", "tstore", "tcvt") and all_of(
            *(self.has_static_valid(each, 1) and self.valid(each)[1] == each.spec.cols for each in operands)
        )
        message = "a row of {} has {} bytes, and {} needs a multiple of 32, except to load, convert or store whole rows"
        fix = f"give it {spec.cols + BLOCK} columns"
        self.require(is_run, "alignment", message, tile, spec.cols // 2, self.target, fix=fix)

    # Effects

    @contextmanager
    def by_scalar(self, condition: bool = True) -> Iterator[None]:
        """If the condition holds, the steps that are added meanwhile are work of pipe S."""
        first = len(self.steps)
        yield
        if condition:
            self.aside.update(self.steps[first:])

    def move(self, tile: Tile, addr: Value, is_view: bool = False) -> None:
        self.fits_buffer(tile, addr, is_view)
        end, is_inside = addr + tile.nbytes, isinstance(addr, Expr) and not self.may_overhang(tile)
        self.steps.append(Reach(tile.loc, end if is_inside else apply("min", end, self.target.capacity[tile.loc])))
        self.state.set(tile, "addr", addr)

    def resize(self, tile: Tile, rows: Value, cols: Value) -> None:
        fits = all_of(rows >= 0, rows <= tile.spec.rows, cols >= 0, cols <= tile.spec.cols)
        message = "the valid size {}x{} does not fit {}, which holds {}x{}"
        fix = "keep it between 0 and the tile's shape, with min() and max()"
        self.require(fits, "out-of-bounds", message, rows, cols, tile, *tile.shape, fix=fix)
        self.state.set(tile, "rows", rows)
        self.state.set(tile, "cols", cols)

    def read(self, access: Access) -> Formula:
        """The elements, in the type that arithmetic on them uses."""
        return widen(formulas.load(access))

    def write(self, dst: Access, value: Formula) -> None:
        """Stores a formula, rounded to the destination's type."""
        if dst.is_empty is not True:
            self.steps.append(Map(dst, convert(value, dst.dtype)))

    def copy(self, dst: Access, src: Access) -> None:
        """Copies bits."""
        self.write(dst, formulas.load(src).bitcast(dst.dtype))

    def fill(self, dst: Access, bits: int) -> None:
        self.write(dst, formulas.const(bits, dtypes.unsigned(dst.dtype.bits)).bitcast(dst.dtype))

    def reserve(self, tmp: Tile, needed: Value, *operands: Tile, of_each: Value | None = None) -> None:
        """`tmp` must have `needed` bytes, and be `apart` from the operands."""
        self.placed(tmp, TileType.Vec)
        message, fix = (
            "the scratch tile {} has {} bytes, and {} needs {}",
            "make it that large; the shape of the source usually is",
        )
        # A device goes on past the end of the tile, and the checker sees what that spoils.
        room = tmp.nbytes if self.state.obeys_rules else self.target.capacity[tmp.loc] - self.addr(tmp)
        self.require(needed <= room, "operand", message, tmp, tmp.nbytes, self.target, needed, fix=fix)
        used = min(needed, tmp.nbytes) if isinstance(needed, int) else None
        self.apart(tmp, *operands, used=0 if self.is_forced else used, of_each=of_each)

    def scratch(self, tmp: Tile | None, needed: Value, *operands: Tile, of_each: Value | None = None) -> None:
        """The device overwrites the first `needed` bytes of `tmp`."""
        if tmp is not None:
            self.reserve(tmp, needed, *operands, of_each=of_each)
            self.steps.append(Scratch(flat(tmp.loc, dtypes.u8, self.addr(tmp), needed, tmp)))

    def hidden_scratch(self, needed: Value) -> None:
        """PTO's library overwrites the top of the vector buffer, whatever lies there."""
        area = self.target.hidden_scratch
        self.steps.append(Scratch(flat(TileType.Vec, dtypes.u8, area.start, apply("min", needed, len(area)))))


def spelled(extents: Sequence[Value]) -> str:
    """A format string for a shape."""
    return "(" + ", ".join(["{}"] * len(extents)) + ")"
