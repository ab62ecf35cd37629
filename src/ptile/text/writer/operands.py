"""Tiles, views and FIFOs, as operands."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Expr, Op, Value, Var, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Body, Call, Declare, Program, bodies, walk
from ptile.ir.tensor import ArrayParam, View
from ptile.ir.tile import Tile
from ptile.isa.table import TABLE
from ptile.machine.enums import TileSplitAxis
from ptile.text.syntax.types import Pointer, Shaped, TileBuf
from ptile.text.writer.lines import Name, listed
from ptile.text.writer.values import Values


def _terms(value: Value) -> Iterator[Value]:
    if isinstance(value, Op) and value.name == "add":
        for part in value.args:
            yield from _terms(part)
    else:
        yield value


class Views:
    def __init__(self, values: Values, pointers: Mapping[ArrayParam, Name]) -> None:
        self.values, self.lines, self.pointers = values, values.lines, pointers

    def pointer(self, view: View, offset: Value) -> Name:
        assert isinstance(view.source, ArrayParam)
        name, type = self.pointers[view.source], str(Pointer(view.dtype))
        if name.type != type:
            name = self.lines.pure("", type, f"ptile.cast_ptr {name.typed} -> {type}", name)
        if same(offset := self.values.of(offset), 0):
            return name
        step = self.values.named(offset, "index")
        return self.lines.pure("", type, f"pto.addptr {name}, {step} : {type} -> {type}", name, step)

    def window(self, view: View) -> Name:
        """A partition of the tensor that the view was sliced from, as far as that is known."""
        view = view if view.shape else replace(view, shape=(1,), strides=(1,))
        terms = list(_terms(view.offset))
        base, terms = sum(t for t in terms if not isinstance(t, Expr)), [t for t in terms if isinstance(t, Expr)]
        starts: list[Value] = [0] * len(view.shape)
        extents = list(view.shape)
        for axis, stride in enumerate(view.strides):
            limit = next((limit for limit in view.limits if limit.axis == axis and limit.step == 1), None)
            rest, constant = list(terms), 0
            for part in _terms(limit.start * stride) if limit else ():
                found = [position for position, term in enumerate(rest) if same(term, part)]
                if not isinstance(part, Expr):
                    constant += part
                elif found:
                    del rest[found[0]]
                else:
                    limit = None
            if limit:
                terms, base, starts[axis], extents[axis] = rest, base - constant, limit.start, limit.extent
        pointer, name = self.pointer(view, sum(terms) + base), view.source.name
        shape, strides = ([self.values.index(x) for x in part] for part in (extents, view.strides))
        whole = str(Shaped("!pto.tensor_view", view.dtype, (None,) * len(shape)))
        text = f"pto.make_tensor_view {pointer}, shape = [{listed(shape)}], strides = [{listed(strides)}]"
        text += f" {{layout = #pto.layout<{view.layout.lower()}>}} : {whole}"
        tensor = self.lines.pure(f"{name}_view", whole, text, pointer, *shape, *strides)
        offsets, sizes = ([self.values.index(x) for x in part] for part in (starts, view.shape))
        known = tuple(size if isinstance(size, int) and size > 0 else None for size in map(self.values.of, view.shape))
        type = str(Shaped("!pto.partition_tensor_view", view.dtype, known))
        text = f"pto.partition_view {tensor}, offsets = [{listed(offsets)}], sizes = [{listed(sizes)}]"
        return self.lines.pure(f"{name}_part", type, f"{text} : {whole} -> {type}", here=True)


class Tiles:
    """Each tile is one value, whose address and valid size are changed in place.

    MLIR's values do not outlive their region, so a tile that is used outside the one that declares it is allocated at
    the top of the function. A tile whose first use makes it a reshape of another is the result of `pto.treshape`.
    """

    def __init__(self, values: Values, program: Program, valid: tuple[tuple[int, int] | None, ...]) -> None:
        self.values, self.lines, self.program, self.valid = values, values.lines, program, valid
        self.choices = TileChoices(program.body)
        self.declarations: dict[int, list[Declare]] = {}
        self.reshapes: dict[int, Call] = {}
        self.moved: set[int] = set()
        self._used: set[int] = set()
        self._escaping: set[int] = set()
        self._names: dict[int, Name] = {}
        self._survey(program.body, set())
        self._escaping |= {number for number, found in self.declarations.items() if len(found) > 1}
        self.reshapes = {number: call for number, call in self.reshapes.items() if number not in self._escaping}

    def _survey(self, body: Body, visible: set[int]) -> None:
        own = set()
        for stmt in body:
            if isinstance(stmt, Declare):
                self.declarations.setdefault(stmt.tile, []).append(stmt)
                own.add(stmt.tile)
                visible.add(stmt.tile)
            for role, tile in stmt.arguments.items() if isinstance(stmt, Call) else ():
                assert isinstance(stmt, Call)
                for number in self.choices(tile) if isinstance(tile, Tile) else ():
                    fresh = number in own and number not in self._used and same(tile.which, number)
                    if (stmt.op, role) == ("treshape", "dst") and fresh and self.valid[number]:
                        self.reshapes[number] = stmt
                    self._used.add(number)
                    self.moved |= {number} if role in TABLE[stmt.op].moves else set()
                    self._escaping |= {number} - visible
            for inner in bodies(stmt):
                self._survey(inner, visible)
        visible -= own

    def _type(self, number: int) -> str:
        return str(TileBuf(self.program.tiles[number].spec, self.valid[number] or (None, None)))

    def _allocate(self, number: int, valid: tuple[Value, Value], addr: Value) -> None:
        text = f"pto.alloc_tile addr = {self.values.named(self.values.of(addr), 'i64')}"
        if self.valid[number] is None:
            text += f" valid_row = {self.values.index(valid[0])} valid_col = {self.values.index(valid[1])}"
        type = self._type(number)
        self._names[number] = self.lines.result(self.program.tiles[number].name, type, f"{text} : {type}")

    def _fixed_address(self, number: int) -> int | None:
        first, *others = (declaration.addr for declaration in self.declarations[number])
        return first if isinstance(first, int) and all(same(first, other) for other in others) else None

    def allocate_escaping(self) -> None:
        for number in self.declarations:
            if number in self._escaping and number in self._used:
                spec = self.program.tiles[number].spec
                self._allocate(number, (spec.rows, spec.cols), self._fixed_address(number) or 0)

    def declare(self, stmt: Declare) -> None:
        number = stmt.tile
        if number not in self._used or number in self.reshapes:
            return
        assert stmt.addr is not None
        if number not in self._escaping:
            self._allocate(number, stmt.valid, stmt.addr)
            return
        if number in self.moved or self._fixed_address(number) is None:
            self.move(self._names[number], stmt.addr)
        if self.valid[number] is None:
            self.resize(self._names[number], *stmt.valid)

    def reshape(self, call: Call) -> bool:
        number = call.arguments["dst"].which
        if isinstance(number, int) and self.reshapes.get(number) is call:
            source, type = self.name(call.arguments["src"]), self._type(number)
            hint = self.program.tiles[number].name
            self._names[number] = self.lines.result(hint, type, f"pto.treshape {source.typed} -> {type}")
            return True
        return False

    def move(self, tile: Name, addr: Value) -> None:
        address = self.values.named(self.values.of(addr), "i64")
        self.lines.result("", tile.type, f"pto.tassign {tile}, {address} : {tile.type} -> {tile.type}")

    def resize(self, tile: Name, rows: Value, cols: Value) -> None:
        self.lines.add(f"pto.set_validshape {tile}, {self.values.index(rows)}, {self.values.index(cols)} : {tile.type}")

    def name(self, tile: Tile) -> Name:
        return self._chosen(self.values.of(tile.which), self.choices(tile))

    def _chosen(self, which: Value, numbers: list[int]) -> Name:
        node = which.definition if isinstance(which, Var) else None
        if isinstance(node, Op) and node.name == "select":
            return self._either(node.args[0], *(self._chosen(arm, numbers) for arm in node.args[1:]))
        *others, last = numbers if isinstance(which, Expr) else [which if which in numbers else numbers[0]]
        name = self._names[last]
        for number in others:
            name = self._either(self.values.build("eq", which, number), self._names[number], name)
        return name

    def _either(self, condition: Value, a: Name, b: Name) -> Name:
        test = self.values.named(condition)
        return self.lines.pure("", a.type, f"arith.select {test}, {a}, {b} : {a.type}", test, a, b)


class Fifos:
    def __init__(self, views: Views, tiles: Tiles, program: Program) -> None:
        self.views, self.tiles, self.values, self.program = views, tiles, views.values, program
        calls = [stmt for stmt in walk(program.body) if isinstance(stmt, Call) and "split" in stmt.arguments]
        self._unsplit = {c.arguments["fifo"] for c in calls if c.arguments["split"] == TileSplitAxis.TILE_NO_SPLIT}

    def name(self, fifo: Fifo) -> Name:
        operands = [self.views.pointer(fifo.gm.view, fifo.gm.view.offset)] if fifo.gm else []
        for slots in filter(None, (fifo.c2v, fifo.v2c)):
            addr = self.tiles.declarations[int(slots.which)][0].addr
            operands.append(self.values.named(self.values.of(0 if addr is None else addr), "i32"))
        fields = {"dir_mask": bool(fifo.c2v) + 2 * bool(fifo.v2c), "slot_size": fifo.slot_size}
        fields |= {"slot_num": fifo.slot_num, **({"local_slot_num": fifo.local_slot_num} if fifo.gm else {})}
        text = ", ".join(f"{key} = {value}" for key, value in (fields | {"flag_base": fifo.flag_id}).items())
        text += ", nosplit = true" * (fifo in self._unsplit)
        route, given = "l2g2l" if fifo.gm else "l2l", ", ".join(operand.typed for operand in operands)
        text = f"pto.initialize_{route}_pipe {{{text}}}({given}) -> !pto.pipe"
        return self.values.lines.pure("pipe", "!pto.pipe", text, *operands)
