"""Keeps the results of the files that ptile's first release wrote.

That release gave many instructions the meaning of `generic` on a device too, where ptile now follows the device's
headers: its roundings, its pitches and the operands that it takes sizes from. To run such a file, each of those calls
is bound to a target that still has the old meaning. The buffers stay the device's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ptile.ir.expr import Var, negate
from ptile.ir.fifo import Fifo
from ptile.ir.program import Assign, Call, If, Program, Stmt, edited, transform
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import FP4
from ptile.machine.enums import CompactMode, RoundMode, SaturationMode, TileType
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target
from ptile.passes.expand import BoundCall

_TRANSFERS = ("tload", "tprefetch", "tstore", "tstore_fp")
_MOVES = tuple(f"{name}{ending}" for name in ("tmov", "textract", "tinsert") for ending in ("", "_fp"))
_ROUNDED_ONCE = {"taxpy", "tmuladddst", "tfusedmuladd", "tfusedmuladdrelu", "trsqrt", "tsubs"}
_AS_ON_GENERIC = {*_TRANSFERS, *_MOVES, *_ROUNDED_ONCE, "tsort32"}
# These kept what sets the two devices apart, such as the rounding to tf32 and the cores that a FIFO joins.
_BY_NAME_ALONE: tuple[str, ...] = ("tmatmul", "tgemv", "timg2col", "tfillpad", "tpush", "tpop", "talloc", "tfree")
_BY_NAME_ALONE += ("trowexpandexpdif", "tcolexpandexpdif", "tconcat")


def _bound(call: Call, target: Target, **changed: Any) -> Call:
    arguments = {**call.arguments, **changed}
    return BoundCall(call.op, call.form, arguments, call.result, location=call.location, target=target)


def _with_single_column(call: Call) -> Iterator[Stmt]:
    """A device took the first column of a column-major operand, however many were valid."""
    sources = (call.arguments[name] for name in ("src0", "src1") if call.op == "trowexpandexpdif")
    if (tile := next((source for source in sources if source.spec.layout == "DN"), None)) is None:
        yield call
        return
    place, rows, cols = call.location, Var("rows"), Var("cols")
    for axis, size in enumerate((rows, cols)):
        yield Call("get_valid", 0, {"tile": tile, "axis": axis}, size, location=place)
    yield Call("set_valid", 0, {"tile": tile, "rows": rows, "cols": 1}, location=place)
    yield call
    yield Call("set_valid", 0, {"tile": tile, "rows": rows, "cols": cols}, location=place)


def _packed(spec: TileSpec) -> TileSpec:
    return replace(spec, packs_anywhere=True) if spec.compact == CompactMode.Normal else spec


def _with_packed_tiles(call: Call) -> Call:
    tiles = {name: x for name, x in call.arguments.items() if isinstance(x, Tile) and _packed(x.spec) is not x.spec}
    packed = {name: Tile.numbered(_packed(tile.spec), tile.which) for name, tile in tiles.items()}
    return replace(call, arguments={**call.arguments, **packed}) if packed else call


class _Binder:
    """Rewrites the calls of a file from the first release, so that they keep the meanings that they had.

    `slots` has, for each FIFO, whether a slot is allocated and not yet pushed, and where it lies.
    """

    def __init__(self, device: Target) -> None:
        self._named = replace(device, is_device=False)
        self._generic = replace(self._named, name="generic")
        self.slots: dict[Fifo, tuple[Var, Var]] = {}

    def __call__(self, stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Call):
            yield stmt
        elif stmt.op.startswith(_BY_NAME_ALONE) or (stmt.op == "tquant" and "exp" in stmt.arguments):
            call = _bound(stmt, self._named)
            yield from self._with_one_slot(call) if "view" in call.arguments else _with_single_column(call)
        elif stmt.op in _AS_ON_GENERIC or self._kept_other_rows(stmt):
            yield self._as_on_generic(stmt)
        elif stmt.op == "tcvt" and stmt.arguments["dst"].spec.dtype in FP4:  # it did not clear the rest of each row
            mode = stmt.arguments["mode"]
            mode = RoundMode.CAST_RINT if mode in (RoundMode.CAST_NONE, RoundMode.CAST_ODD) else mode
            saturation = stmt.arguments["sat_mode"] if stmt.arguments["need_set_ctrl"] else SaturationMode.ON
            yield _bound(stmt, self._generic, mode=mode, sat_mode=saturation)
        else:
            yield stmt

    def _kept_other_rows(self, call: Call) -> bool:
        """Gathering rows into `Mat`, A5 did not clear the rest of the tile."""
        into_mat = call.op == "mgather" and call.arguments["dst"].loc == TileType.Mat
        return into_mat and call.arguments["coalesce"] == "Row" and self._named.name == "a5"

    def _as_on_generic(self, call: Call) -> Call:
        given, plain = call.arguments, _bound(call, self._generic)
        if call.op in _TRANSFERS:
            side, tile = ("dst", given["src"]) if "store" in call.op else ("src", given["dst"])
            view = given[side].view
            if tile.spec.conv:
                return call
            if view.dtype is not tile.spec.dtype and tile.loc != TileType.Acc:  # it copied bits
                return _bound(call, self._generic, **{side: GlobalTensor.of(replace(view, dtype=tile.spec.dtype))})
        elif call.op == "tmov" and given["dst"].loc in (TileType.Left, TileType.Right):  # it went by the size of `dst`
            window = {"dst": given["dst"], "src": given["src"], "index_row": 0, "index_col": 0}
            options = {"relu": given["relu"], "acc_mode": given["acc_mode"]}
            return replace(plain, op="textract", form=0, arguments=window | options)
        return plain

    def _with_one_slot(self, call: Call) -> Iterator[Stmt]:
        """`talloc` gave the same slot until that was pushed."""
        if call.op not in ("talloc", "tpush"):
            yield call
            return
        place, fresh = call.location, Var("")
        is_held, offset = self.slots.setdefault(call.arguments["fifo"], (Var("held", "bool"), Var("slot")))
        take = replace(call, op="talloc", form=0, result=fresh), Assign((offset,), (fresh,), location=place)
        yield If(negate(is_held), take, location=place)
        yield Assign((is_held,), (call.op == "talloc",), location=place)
        if call.op == "tpush":
            yield call
        elif call.result is not None:
            yield Assign((call.result,), (offset,), location=place)


def as_released(program: Program) -> Program:
    """The program, which obeys no rule that was found since, with the meaning that the first release gave it."""
    if not program.target.is_device:
        return program
    binder = _Binder(program.target)
    body = transform(edited(program, Call, _with_packed_tiles).body, binder)
    start = (Assign(state, (False, 0), location=program.location) for state in binder.slots.values())
    tiles = tuple(replace(tile, spec=_packed(tile.spec)) for tile in program.tiles)
    return replace(program, tiles=tiles, body=(*start, *body), obeys_rules=False)
