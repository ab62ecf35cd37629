"""Gives each call the scratch operand that PTO has for it. In ptile, `tmp` may always be given or left out.

`supply_scratch` adds the tiles that the target really writes, so `check`, `profile` and `emit` all see them.
`spell_scratch` makes the remaining changes, which only the written text needs: they touch no byte and need no flag.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from ptile.errors import Kind, PtileError
from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Value, Var, same
from ptile.ir.program import Body, Call, Declare, For, If, Program, Section, Stmt, TileDecl, While, transform, walk
from ptile.ir.steps import Scratch
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext, Slot, TileState
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.table import TABLE
from ptile.machine.dtypes import DType
from ptile.machine.enums import Pipe
from ptile.machine.layouts import TileSpec, round_up
from ptile.machine.targets import A2A3, BLOCK
from ptile.passes.static_sizes import static_axes, static_valid_sizes

_UNLIKE_ANY_PITCH = 1 << 24  # in bytes, so that the rows of a trial tile can be told from rows of another pitch
_ON_TRIAL = -1  # the number of that tile


class ScratchTrial(CallContext):
    """A run of an instruction's meaning that tests nothing, and notes how many bytes of `tmp` it reserves."""

    reserved: int | None = None

    def require(self, condition: Value, kind: Kind, message: str, *values: object, fix: str) -> None:
        """The call is tested later, with its real sizes and addresses."""

    def reserve(self, tmp: Tile, needed: Value, *operands: Tile, of_each: Value | None = None) -> None:
        self.reserved = max(self.reserved or 0, cast(int, needed))

    @property
    def row_width(self) -> int:
        """The bytes that it uses in each row of a trial tile, or 0 if it takes the tile as a whole."""
        areas = [step.area for step in self.steps if isinstance(step, Scratch)]
        rowwise = [area for area in areas if same(area.rows.strides, (_UNLIKE_ANY_PITCH,))]
        return max((cast(int, area.cols.count) for area in rowwise), default=0)


class ScratchSupplier:
    """Adds scratch tiles to a program. Calls that need equal ones share one.

    It is also the `TileState` of the trials, in which each tile has the largest valid size that it can have.
    """

    core, obeys_rules = None, True

    def __init__(self, program: Program) -> None:
        self.program, self.tiles = program, list(program.tiles)
        self.declarations: dict[Hashable, Declare] = {}

    @cached_property
    def _choices(self) -> TileChoices:
        return TileChoices(self.program.body)

    @cached_property
    def _valid(self) -> tuple[tuple[int, int] | None, ...]:
        return static_valid_sizes(self.program)

    @cached_property
    def _static_axes(self) -> frozenset[tuple[int, int]]:
        return static_axes(self.program)

    def _static_valid(self, tile: Tile) -> tuple[int, int] | None:
        return None if same(tile.which, _ON_TRIAL) else self._valid[self._choices(tile)[0]]

    def get(self, tile: Tile, slot: Slot) -> Value:
        rows, cols = self._static_valid(tile) or tile.shape
        return {"addr": 0, "rows": rows, "cols": cols, **tile.spec.adjustable}[slot]

    def is_static(self, tile: Tile, axis: int) -> bool:
        return all((number, axis) in self._static_axes for number in self._choices(tile))

    def name(self, tile: Tile) -> str:
        return "the tile"

    def _trial(self, call: Call, dtype: DType, pitch: int) -> ScratchTrial:
        form = TABLE[call.op].forms[call.form]
        op = ScratchTrial(call.op, self.program.target, cast(TileState, self), form.dtypes, call.result)
        tmp = Tile.numbered(TileSpec(dtype, 1, pitch * 8 // dtype.bits), _ON_TRIAL)
        form.meaning(op, **{**call.arguments, "tmp": tmp})
        return op

    def _smallest(self, call: Call, operand: ScratchOperand) -> tuple[TileSpec, bool]:
        """The smallest tile that the meaning accepts as `tmp`, and whether it uses the tile at all.

        One trial finds how wide the rows must be. The bytes depend on that width, so a second trial finds those.
        """
        dtype = operand.dtype_in(call.arguments)
        model = call.arguments[operand.like] if operand.like else None
        rows, cols = map(max, (self._static_valid(model) or model.shape) if model else (1, 0), operand.shape)
        pitch = round_up(max(self._trial(call, dtype, _UNLIKE_ANY_PITCH).row_width, -(-cols * dtype.bits // 8)), BLOCK)
        reserved = self._trial(call, dtype, pitch or BLOCK).reserved
        nbytes = max(reserved or 0, operand.nbytes)
        pitch = pitch or round_up(nbytes or 1, BLOCK)
        return TileSpec(dtype, max(rows, -(-nbytes // pitch)), pitch * 8 // dtype.bits), reserved is not None

    def _tile_for(
        self, tile: TileDecl, valid: tuple[int, int] | None, addr: int | None, owner: Hashable = None
    ) -> Tile:
        key = tile.name, tile.spec, valid, owner
        if key not in self.declarations:
            size = valid or (tile.spec.rows, tile.spec.cols)
            self.declarations[key] = Declare(len(self.tiles), size, addr, location=tile.location)
            self.tiles.append(tile)
        return Tile.numbered(tile.spec, self.declarations[key].tile)

    def supplied(self, call: Call, operand: ScratchOperand, even_if_unused: bool, owner: Hashable = None) -> list[Stmt]:
        """The call with a `tmp`, after the statements that give that its valid size.

        A tile that the target never touches lies at address 0. Any other has no address yet. One with an `owner`
        shares its bytes only with that owner's other calls.
        """
        complete, where = _with_tmp(call), call.location
        if complete is None:
            return [call]
        spec, used = self._smallest(complete, operand)
        if not (used or even_if_unused):
            return [call]
        model = call.arguments[operand.like] if operand.like else None
        valid = self._static_valid(model) if model else (spec.rows, spec.cols)
        # With manual flags, the tiles are placed after all others, and a scope each lets them lie in one area.
        scope = len(self.tiles) if self.program.sync == "manual" and owner is None else None
        declared = TileDecl("scratch" if used else "unused_scratch", spec, where, scope=scope)
        tmp = self._tile_for(declared, valid, None if used else 0, owner)
        statements = _sized_like(model, tmp, call) if model and valid is None else []
        return [*statements, replace(complete, arguments={**complete.arguments, "tmp": tmp})]

    def retyped(self, call: Call, operand: ScratchOperand) -> Iterator[Stmt]:
        """ptile takes scratch of any dtype. PTO gets a view of the same rows of bytes."""
        tmp, dtype, where = call.arguments["tmp"], operand.dtype_in(call.arguments), call.location
        rows = tmp.spec.stored[0] if tmp.spec.layout == "ND" else 1
        spec = TileSpec(dtype, rows, tmp.nbytes // rows * 8 // dtype.bits)
        model = call.arguments[operand.like] if operand.like and self.program.target is A2A3 else None
        valid = self._static_valid(model) if model else (spec.rows, spec.cols)
        if valid and valid[1] > spec.cols:  # only a single row may run on through the rows of `tmp`
            spec = replace(spec, rows=1, cols=spec.rows * spec.cols)
        view = self._tile_for(TileDecl("scratch_view", spec, where), valid, 0)
        start = {"row_idx": 0, "col_idx": 0} if tmp.spec.boxed else {}  # no reshape drops fractals
        yield Call("tsubview" if start else "treshape", 0, {"dst": view, "src": tmp, **start}, location=where)
        if model and valid is None:
            yield from _sized_like(model, view, call)
        yield replace(call, arguments={**call.arguments, "tmp": view})

    def finish(self, body: Body) -> Program:
        return replace(self.program, tiles=tuple(self.tiles), body=(*self.declarations.values(), *body))


def _sized_like(model: Tile, tmp: Tile, call: Call) -> list[Stmt]:
    """Statements to go before the call, which give `tmp` the valid size that `model` has then."""
    size, where = {"rows": Var("valid_rows"), "cols": Var("valid_cols")}, call.location
    axes = enumerate(size.values())
    asked = [Call("get_valid", 0, {"tile": model, "axis": axis}, result, location=where) for axis, result in axes]
    return [*asked, Call("set_valid", 0, {"tile": tmp, **size}, location=where)]


def _with_tmp(call: Call) -> Call | None:
    """The call in the form that takes `tmp` beside its own operands, if there is one."""
    if "tmp" in call.arguments:
        return call
    for number, form in enumerate(TABLE[call.op].forms):
        names = form.signature.parameters
        if names.keys() == {"tmp", *call.arguments}:
            return replace(call, form=number, arguments={name: call.arguments.get(name) for name in names})
    return None


def _lacks_scratch(program: Program, stmt: Stmt) -> ScratchOperand | None:
    if isinstance(stmt, Call) and stmt.arguments.get("tmp") is None:
        operand = TABLE[stmt.op].scratch_operand(program.target, stmt.arguments)
        return operand if operand.use == "required" else None
    return None


def _kept_apart(body: Body, first: int, busy: bool) -> tuple[Body, bool]:
    """Adds a vector barrier wherever a path leads from one use of supplied scratch to the next without one.

    The supplied tiles are those from number `first`. `busy` says that a use may still be running before the body, and
    the second result says the same of its end. A loop that can end busy also starts busy.
    """
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Call):
            tmp = stmt.arguments.get("tmp")
            if isinstance(tmp, Tile) and isinstance(tmp.which, int) and tmp.which >= first:
                result += [Call("pipe_barrier", 0, {"pipe": Pipe.V}, location=stmt.location)] * busy
                busy = True
            elif stmt.op == "pipe_barrier" and stmt.arguments["pipe"] in (Pipe.V, Pipe.ALL):
                busy = False
        elif isinstance(stmt, If):
            (then, busy), (orelse, other) = (_kept_apart(arm, first, busy) for arm in (stmt.body, stmt.orelse))
            stmt, busy = replace(stmt, body=then, orelse=orelse), busy or other
        elif isinstance(stmt, Section) and stmt.kind == "vector":
            inner, busy = _kept_apart(stmt.body, first, busy)
            stmt = replace(stmt, body=inner)
        elif isinstance(stmt, For | While):
            stmt, busy = _loop_kept_apart(stmt, first, busy)
        result.append(stmt)
    return tuple(result), busy


def _loop_kept_apart(loop: For | While, first: int, busy: bool) -> tuple[Stmt, bool]:
    parts: dict[str, Any] = {}
    at_exit = busy
    if isinstance(loop, While):
        parts["head"], at_exit = _kept_apart(loop.head, first, busy)
    parts["body"], at_end = _kept_apart(loop.body, first, at_exit)
    return _loop_kept_apart(loop, first, True) if at_end and not busy else (replace(loop, **parts), at_exit)


def supply_scratch(program: Program) -> Program:
    """Gives `tmp` to each call that needs one on the target and has none. The new tiles have no addresses yet."""
    if not program.target.is_device or not any(_lacks_scratch(program, stmt) for stmt in walk(program.body)):
        return program
    supplier = ScratchSupplier(program)

    def supply(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Call) and (operand := _lacks_scratch(program, stmt)):
            with suppress(PtileError):  # the call is wrong with or without scratch, which expanding it will report
                return supplier.supplied(stmt, operand, even_if_unused=False)
        return [stmt]

    body = transform(program.body, supply)
    if program.target is A2A3 and program.sync == "manual":  # the author cannot order tiles that they never saw
        body = _kept_apart(body, len(program.tiles), busy=False)[0]
    return supplier.finish(body) if supplier.declarations else program


def spell_scratch(program: Program) -> Program:
    """A verified program with just the scratch operands that PTO's signatures have, in the dtypes that they take."""
    supplier, target = ScratchSupplier(program), program.target

    def spell(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Call):
            yield stmt
            return
        operand, tmp = TABLE[stmt.op].scratch_operand(target, stmt.arguments), stmt.arguments.get("tmp")
        if tmp is None:
            yield from supplier.supplied(stmt, operand, even_if_unused=True) if operand.use == "required" else (stmt,)
        elif operand.use == "absent":
            yield replace(stmt, arguments={**stmt.arguments, "tmp": None})
        elif target.is_device and not operand.any_dtype and operand.dtype_in(stmt.arguments) is not tmp.spec.dtype:
            yield from supplier.retyped(stmt, operand)
        else:
            yield stmt

    return supplier.finish(transform(program.body, spell))
