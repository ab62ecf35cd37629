"""Declarations, assignments and control flow."""

import re
from collections.abc import Hashable

from ptile.cpp.writer import communication, fifos
from ptile.cpp.writer.convolution import configure
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.cpp.writer.scopes import Scopes
from ptile.cpp.writer.special_calls import write_call
from ptile.cpp.writer.types import tile_type
from ptile.ir.analysis import tiles_of, variables_in
from ptile.ir.expr import Value, Var, negate, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Assign, Body, Call, CoreKind, Declare, For, If, Section, Stmt, While, bodies, walk
from ptile.isa.control.scalar import MOVES

CORE_MACROS: dict[CoreKind, str] = {"cube": "__DAV_CUBE__", "vector": "__DAV_VEC__"}


class Statements:
    """Writes the statements of a program as C++."""

    def __init__(self, out: Operands) -> None:
        self.out, self.scalars, self.program = out, out.scalars, out.export.program
        self.scopes = Scopes(self.program, out.arrays)
        self.fifos = fifos.FifoWriter(out)
        self.communication = communication.CommunicationWriter(out, self.scopes.is_used)

    def body(self, body: Body) -> None:
        for position, stmt in enumerate(body):
            beside_a_loop = position and (_stands_apart(stmt) or _stands_apart(body[position - 1]))
            if beside_a_loop and self.out.lines[-1:] != [""]:
                self.out.line("")
            for item in self.scopes.early.get(stmt, ()):
                self._declare_early(item)
            self._statement(stmt, body[position + 1] if position + 1 < len(body) else None)

    def _statement(self, stmt: Stmt, following: Stmt | None) -> None:
        if isinstance(stmt, Call):
            local = self.fifos.call if fifos.fifo_of(stmt) else write_call
            result = (self.communication.call if stmt.op in communication.INSTRUCTIONS else local)(self.out, stmt)
            if result is not None and stmt.result is not None and self.scopes.is_used(stmt.result):
                self._set(stmt.result, result())
        elif isinstance(stmt, Declare):
            self._tile(stmt, following)
        elif isinstance(stmt, Assign):
            self._assign(stmt)
        elif isinstance(stmt, If):
            self._branch(stmt)
        elif isinstance(stmt, For):
            self._count(stmt)
        elif isinstance(stmt, While):
            self._repeat(stmt)
        else:
            assert isinstance(stmt, Section)
            self._section(stmt)

    # Declarations

    def _declare_early(self, item: Hashable) -> None:
        out = self.out
        if isinstance(item, Var):
            name = self.scalars.names[item] = out.names.fresh(item.name)
            out.line(f"{self.scalars.type(item.kind)} {name} = {'false' if item.kind == 'bool' else 0};")
        elif isinstance(item, tuple):
            name = out.objects[item] = out.names.fresh(re.sub(r"\[\d+\]$", "", self.program.tiles[item[0]].name))
            out.line(f"{self._tile_type(item[0])} {name}[{len(item)}];")
        elif isinstance(item, Fifo):
            self.fifos.declare(item)
        elif isinstance(item, int):
            name = out.objects[item] = out.names.fresh(self.program.tiles[item].name)
            out.line(f"{self._tile_type(item)} {name};")

    def _tile_type(self, number: int) -> str:
        valid: tuple[int | str, int | str] | None = self.out.export.valid[number]
        if number in self.out.half_static:
            axis, size = self.out.half_static[number]
            valid = ("DYNAMIC", size) if axis else (size, "DYNAMIC")
        return tile_type(self.program.tiles[number].spec, valid, self.out.target)

    def _tile(self, stmt: Declare, following: Stmt | None) -> None:
        out, tile = self.out, self.program.tiles[stmt.tile]
        assert stmt.addr is not None
        if stmt.tile in self.fifos.slots:
            self.fifos.slots[stmt.tile] = self.scalars(stmt.addr)
            if not self.scopes.is_used(stmt.tile):
                return
        is_fixed = out.export.valid[stmt.tile] or tile.spec.conv
        setter, size = ("", []) if is_fixed else out.dynamic_sides(stmt.tile, stmt.valid)
        if out.arrays.get(stmt.tile, stmt.tile) in out.objects:
            name = out.numbered(stmt.tile)
            if size:
                out.call(f"{name}.{setter}", *size)
        else:
            name = out.objects[stmt.tile] = out.names.fresh(tile.name)
            declaration = f"{self._tile_type(stmt.tile)} {name}"
            if size and all(text.startswith("int64_t(") for text in size):  # C++ would read a function's parameters
                size[0] = f"({size[0]})"
            out.call(declaration, *size) if size else out.line(f"{declaration};")
        if not _moves(following, stmt.tile):
            out.call("TASSIGN", name, self.fifos.first_slot(stmt.tile) or self.scalars(stmt.addr))
        if tile.spec.conv:
            configure(out, stmt.tile, name)
        if tile.spec.k_aligned:
            out.call(f"{name}.SetKAligned", "true")

    def _set(self, var: Var, text: str) -> None:
        if var in self.scalars.names:
            self.out.line(f"{self.scalars.names[var]} = {text};")
            return
        name = self.scalars.names[var] = self.out.names.fresh(var.name)
        self.out.line(f"{'const ' * (var not in self.scopes.changing)}{self.scalars.type(var.kind)} {name} = {text};")

    def _held(self, name: str, value: Value) -> Var:
        var = Var(name, "int" if isinstance(value, int) else value.kind)
        self._set(var, self.scalars(value))
        return var

    def _assign(self, stmt: Assign) -> None:
        """A variable that a later value reads is set last."""
        last_read = {var: position for position, value in enumerate(stmt.values) for var in variables_in((value,))}
        waiting = []
        for position, (target, value) in enumerate(zip(stmt.targets, stmt.values)):
            if last_read.get(target, 0) > position:
                waiting.append((target, self._held(f"next_{target.name}", value)))
            else:
                self._set(target, self.scalars(value))
        for target, value in waiting:
            self._set(target, self.scalars(value))

    # Control flow

    def _branch(self, stmt: If, opening: str = "if") -> None:
        out, condition, body, orelse = self.out, stmt.condition, stmt.body, stmt.orelse
        if not body:
            condition, body, orelse = negate(condition), orelse, ()
        with out.block(f"{opening} ({self.scalars(condition)})"):
            self.body(body)
        if not orelse:
            return
        out.lines.pop()
        if len(orelse) == 1 and isinstance(orelse[0], If) and orelse[0] not in self.scopes.early:
            self._branch(orelse[0], "} else if")
            return
        with out.block("} else"):
            self.body(orelse)

    def _leave_if(self, condition: Value) -> None:
        if condition is not False:
            self.out.line("break;" if condition is True else f"if ({self.scalars(condition)}) break;")

    def _count(self, stmt: For) -> None:
        """Python works out the bounds of a range once."""
        scalars, stop, step = self.scalars, stmt.stop, stmt.step
        rises = scalars.bounds.natural(step)
        changed = {var for inner in walk(stmt.body) if isinstance(inner, Assign) for var in inner.targets}
        if changed & {*variables_in((stop, step))}:
            stop, step = self._held("stop", stop), self._held("step", step)
        with self.out.names.block():
            name = scalars.names[stmt.var] = self.out.names.fresh(stmt.var.name if stmt.var.name != "_" else "trip")
            end = scalars.code(stop).within(Binding.SUM)
            test, advance = f"{name} < {end}", f"++{name}" if same(step, 1) else f"{name} += {scalars(step)}"
            if isinstance(step, int) and step < 0:
                test, advance = f"{name} > {end}", f"{name} -= {-step}"
            elif not rises:
                test = f"{scalars.code(step).within(Binding.SUM)} > 0 ? {test} : {name} > {end}"
            with self.out.block(f"for (int64_t {name} = {scalars(stmt.start)}; {test}; {advance})"):
                self.body(stmt.body)
                self._leave_if(stmt.until)

    def _repeat(self, stmt: While) -> None:
        with self.out.block(f"while ({'true' if stmt.head else self.scalars(stmt.condition)})"):
            self.body(stmt.head)
            if stmt.head:
                self._leave_if(negate(stmt.condition))
            self.body(stmt.body)

    def _section(self, stmt: Section) -> None:
        out, outer = self.out, self.out.core
        out.line(f"#ifdef {CORE_MACROS[stmt.kind]}")
        out.core = stmt.kind
        with out.block(""):
            self.body(stmt.body)
        out.core = outer
        out.line("#endif")


def _moves(stmt: Stmt | None, number: int) -> bool:
    """Whether it gives this tile an address that does not depend on its old one."""
    if not isinstance(stmt, Call) or stmt.op not in MOVES:
        return False
    moved, *sources = (tile.which for _, tile in tiles_of(stmt))
    return same(moved, number) and all(isinstance(source, int) and source != number for source in sources)


def _stands_apart(stmt: Stmt) -> bool:
    return bool(bodies(stmt)) and not isinstance(stmt, If)
