"""Keeps the results of the files that ptile's first release wrote.

That release gave many instructions the meaning of `generic` on a device too, where ptile now follows the device's
headers: its roundings, its pitches and the operands that it takes sizes from. To run such a file, each of those calls
is bound to a target that still has the old meaning. The buffers stay the device's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ptile.ir.expr import Var, minimum, negate
from ptile.ir.fifo import Fifo
from ptile.ir.program import Assign, Call, If, Program, Stmt, transform
from ptile.ir.tensor import GlobalTensor
from ptile.machine.dtypes import FP4
from ptile.machine.enums import RoundMode, SaturationMode, TileType
from ptile.machine.targets import Target
from ptile.passes.expand import BoundCall

_TRANSFERS = ("tload", "tprefetch", "tstore", "tstore_fp")
_MOVES = tuple(f"{name}{ending}" for name in ("tmov", "textract", "tinsert") for ending in ("", "_fp"))
_ROUNDED_ONCE = {"taxpy", "tmuladddst", "tfusedmuladd", "tfusedmuladdrelu", "trsqrt", "tsubs"}
_AS_ON_GENERIC = {*_TRANSFERS, *_MOVES, *_ROUNDED_ONCE, "tsort32"}
# These kept what sets the two devices apart, such as the rounding to tf32 and the cores that a FIFO joins.
_BY_NAME_ALONE: tuple[str, ...] = ("tmatmul", "tgemv", "timg2col", "tfillpad", "tpush", "tpop", "talloc", "tfree")
_BY_NAME_ALONE += ("trowexpandexpdif", "tcolexpandexpdif")


def _bound(call: Call, target: Target, **changed: Any) -> Call:
    arguments = {**call.arguments, **changed}
    return BoundCall(call.op, call.form, arguments, call.result, location=call.location, target=target)


def _with_single_lines(call: Call) -> Iterator[Stmt]:
    """A device took one row of a vector, and one column of a column-major operand, however many were valid."""
    given, place, rows, cols = call.arguments, call.location, Var("rows"), Var("cols")
    sources = (given["src0"], given["src1"]) if call.op == "trowexpandexpdif" else ()
    tile = given["a"] if call.op.startswith("tgemv") else next((x for x in sources if x.spec.layout == "DN"), None)
    if tile is None:
        yield call
        return
    for axis, size in enumerate((rows, cols)):
        yield Call("get_valid", 0, {"tile": tile, "axis": axis}, size, location=place)
    line = {"rows": rows, "cols": 1} if sources else {"rows": minimum(rows, 1), "cols": cols}
    yield Call("set_valid", 0, {"tile": tile, **line}, location=place)
    yield call
    yield Call("set_valid", 0, {"tile": tile, "rows": rows, "cols": cols}, location=place)


class _Binder:
    """Rewrites calls. `slots` has, for each FIFO, whether a slot is allocated and not yet pushed, and where it lies."""

    def __init__(self, device: Target) -> None:
        self._named = replace(device, is_device=False)
        self._generic = replace(self._named, name="generic")
        self.slots: dict[Fifo, tuple[Var, Var]] = {}

    def __call__(self, stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Call):
            yield stmt
        elif stmt.op.startswith(_BY_NAME_ALONE):
            call = _bound(stmt, self._named)
            yield from self._with_one_slot(call) if "view" in call.arguments else _with_single_lines(call)
        elif stmt.op in _AS_ON_GENERIC:
            yield self._as_on_generic(stmt)
        elif stmt.op == "tcvt" and stmt.arguments["dst"].spec.dtype in FP4:  # it did not clear the rest of each row
            mode = stmt.arguments["mode"]
            mode = RoundMode.CAST_RINT if mode in (RoundMode.CAST_NONE, RoundMode.CAST_ODD) else mode
            saturation = stmt.arguments["sat_mode"] if stmt.arguments["need_set_ctrl"] else SaturationMode.ON
            yield _bound(stmt, self._generic, mode=mode, sat_mode=saturation)
        else:
            yield stmt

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
    body = transform(program.body, binder)
    start = (Assign(state, (False, 0), location=program.location) for state in binder.slots.values())
    return replace(program, body=(*start, *body), obeys_rules=False)
