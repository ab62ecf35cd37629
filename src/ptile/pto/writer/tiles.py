"""Tiles as MLIR values."""

from collections.abc import Container
from dataclasses import replace

from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Expr, Op, Value, Var, same
from ptile.ir.program import Body, Call, Declare, Program, bodies, walk
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE
from ptile.pto.spelling import FAMILY
from ptile.pto.syntax.types import TileBuf
from ptile.pto.writer.lines import Name
from ptile.pto.writer.values import Values


def _is_window(call: Call) -> bool:
    """Whether `pto.subview` can say a `tsubview`: it keeps the type and the pitch of a source without fractals."""
    dst, src = call.arguments["dst"].spec, call.arguments["src"].spec
    lines = {"ND": {"rows": dst.rows}, "DN": {"cols": dst.cols}}.get(src.layout)
    return lines is not None and src.dtype.bits >= 8 and dst == replace(src, **lines) and dst.nbytes <= src.nbytes


class TileUses:
    """Where each tile is declared, and whether it is used, moved, or used outside the region that declares it."""

    def __init__(
        self, program: Program, valid: tuple[tuple[int, int] | None, ...], subviews: Container[Call] = ()
    ) -> None:
        self.program, self.valid, self._subviews = program, valid, subviews
        self.choices = TileChoices(program.body)
        self.declarations: dict[int, list[Declare]] = {}
        self.reshapes: dict[int, Call] = {}
        self.moved: set[int] = set()
        self._used: set[int] = set()
        self._escaping: set[int] = set()
        self._survey(program.body, set())
        self._escaping |= {number for number, found in self.declarations.items() if len(found) > 1}
        self.reshapes = {number: call for number, call in self.reshapes.items() if number not in self._escaping}

    def fixed_address(self, number: int) -> int | None:
        first, *others = (declaration.addr for declaration in self.declarations[number])
        return first if isinstance(first, int) and all(same(first, other) for other in others) else None

    def needs_moving(self, number: int) -> bool:
        """Whether a tile's declarations give it addresses that one allocation cannot."""
        return number in self._escaping and number in self._used and self.fixed_address(number) is None

    def _is_one_operation(self, call: Call) -> bool:
        return call.op == "treshape" or call in self._subviews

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
                    if role == "dst" and fresh and self.valid[number] and self._is_one_operation(stmt):
                        self.reshapes[number] = stmt
                    self._used.add(number)
                    self.moved |= {number} if role in TABLE[stmt.op].moves else set()
                    self._escaping |= {number} - visible
            for inner in bodies(stmt):
                self._survey(inner, visible)
        visible -= own


class Tiles(TileUses):
    """Writes the operations that allocate and resize a function's tiles.

    Each tile is one value, whose valid size is changed in place. `tile_state` has replaced the tiles that move.

    MLIR's values do not outlive their region, so a tile that is used outside the one that declares it is allocated at
    the top of the function. A tile whose first use makes it a reshape of another is the result of `pto.treshape`, and
    likewise of `pto.subview`.
    """

    def __init__(
        self, values: Values, program: Program, valid: tuple[tuple[int, int] | None, ...], families: dict[int, int]
    ) -> None:
        calls = (stmt for stmt in walk(program.body) if isinstance(stmt, Call) and stmt.op == "tsubview")
        super().__init__(program, valid, set(filter(_is_window, calls)))
        self.values, self.lines = values, values.lines
        self._names: dict[int, Name] = {}
        self._families = families  # numbered in the order of the module's text

    def _type(self, number: int) -> str:
        return str(TileBuf.of(self.program.tiles[number].spec, self.valid[number], self.program.target))

    def _allocate(self, number: int, valid: tuple[Value, Value], addr: Value) -> None:
        text = f"pto.alloc_tile addr = {self.values.named(self.values.of(addr), 'i64')}"
        if self.valid[number] is None:
            text += f" valid_row = {self.values.index(valid[0])} valid_col = {self.values.index(valid[1])}"
        if (family := self.program.tiles[number].family) is not None:
            text += f" {{{FAMILY} = {self._families.setdefault(family, len(self._families))}}}"
        type = self._type(number)
        self._names[number] = self.lines.result(self.program.tiles[number].name, type, f"{text} : {type}")

    def allocate_escaping(self) -> None:
        for number in self.declarations:
            if number in self._escaping and number in self._used:
                spec = self.program.tiles[number].spec
                self._allocate(number, (spec.rows, spec.cols), self.fixed_address(number) or 0)

    def declare(self, stmt: Declare) -> None:
        number = stmt.tile
        if number not in self._used or number in self.reshapes:
            return
        assert stmt.addr is not None
        if number not in self._escaping:
            self._allocate(number, stmt.valid, stmt.addr)
            return
        if number in self.moved or self.fixed_address(number) is None:
            self.move(self._names[number], stmt.addr)
        if self.valid[number] is None:
            self.resize(self._names[number], *stmt.valid)

    def reshape(self, call: Call) -> bool:
        number = call.arguments["dst"].which
        if isinstance(number, int) and self.reshapes.get(number) is call:
            source, type = self.name(call.arguments["src"]), self._type(number)
            text, tile = f"pto.treshape {source.typed} -> {type}", self.program.tiles[number]
            if call.op == "tsubview":
                row, col = (self.values.index(call.arguments[name]) for name in ("row_idx", "col_idx"))
                sizes = f"sizes [{tile.spec.rows}, {tile.spec.cols}]"
                text = f"pto.subview {source}[{row}, {col}] {sizes} : {source.type} -> {type}"
            self._names[number] = self.lines.result(tile.name, type, text)
            return True
        return False

    def move(self, tile: Name, addr: Value) -> None:
        self.lines.add(f"ptile.tassign(tile = {tile.typed}, addr = {self.values.index(addr).typed})")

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
