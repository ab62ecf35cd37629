"""Gives each call the scratch operand that PTO has for it. In ptile, `tmp` may always be given or left out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Var
from ptile.ir.program import Call, Declare, Program, Stmt, TileDecl, transform
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType, i32, u8
from ptile.machine.enums import Pipe
from ptile.machine.layouts import TileSpec, round_up

Arguments = Mapping[str, Any]


def _tile(dtype: DType, rows: int, cols: int) -> TileSpec:
    return TileSpec(dtype, rows, round_up(cols, dtype.per_block))


def _like(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, spec.rows, spec.cols)


def _block(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, 1, 1)


def _mask_and_a_row(spec: TileSpec) -> TileSpec:
    return _tile(u8, spec.rows + 1, -(-spec.cols // 8))


def _row_and_masks(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, 2, spec.cols + 2 * -(-spec.cols // 64))


def _transposed(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, spec.cols, round_up(spec.rows, 32 if spec.dtype.bits == 8 else 16))


def _each(names: str, position: int, shape: Callable[[TileSpec], TileSpec]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), (position, shape))


# Where PTO cannot do without `tmp`: which of the other tile operands its type follows, and how.
REQUIRED: dict[str, tuple[int, Callable[[TileSpec], TileSpec]]] = {
    **_each("trowsum trowmax trowmin trowargmax trowargmin tcolargmax tcolargmin tgather", -1, _like),
    **_each("txor txors tpow tpows", 0, _like),
    **_each("trowprod tsel tsels", 0, _block),
    **_each("tprelu", 0, _mask_and_a_row),
    **_each("trem trems", 0, _row_and_masks),
    **_each("ttrans", 1, _transposed),
    **_each("tadddeqrelu", 0, lambda spec: _tile(i32, spec.rows, spec.cols)),
}
_SAME_VALID_SIZE = frozenset({"txor", "txors", "tpow", "tpows", "tadddeqrelu"})
# Instructions whose family takes `tmp`, in PTO, as it is given. The other members of those families have none.
_OPTIONAL = ("trsqrt", "trowexpand")


def _has_none(call: Call) -> bool:
    regular = {"precision", "is_binary"} & call.arguments.keys()
    if call.op == "tcolsum":
        return not call.arguments["is_binary"]
    return bool(regular) and call.op not in REQUIRED and not call.op.startswith(_OPTIONAL)


class _Supplier:
    """Calls that need equal scratch tiles share one. It has no address yet, unless the target never touches it."""

    def __init__(self, program: Program, valid: Sequence[tuple[int, int] | None]) -> None:
        self.program, self.valid = program, valid
        self.choices = TileChoices(program.body)
        self.tiles = list(program.tiles)
        self.declarations: dict[object, Declare] = {}

    def settle(self, stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Call) or "tmp" not in stmt.arguments:
            yield stmt
        elif _has_none(stmt):
            yield replace(stmt, arguments={**stmt.arguments, "tmp": None})
        elif stmt.arguments["tmp"] is None and stmt.op in (*REQUIRED, "tcolsum"):
            yield from self._supplied(stmt)
        else:
            yield stmt

    def _supplied(self, call: Call) -> Iterator[Stmt]:
        position, shape = REQUIRED.get(call.op, (-1, _like))
        model = [operand for operand in call.arguments.values() if isinstance(operand, Tile)][position]
        spec, where = shape(model.spec), call.location
        on_a2a3 = self.program.target.name == "a2a3"
        used = on_a2a3 or call.op == "tcolsum"
        whole = spec.rows, spec.cols
        valid = self.valid[self.choices(model)[0]] if call.op in _SAME_VALID_SIZE else whole
        key = spec, valid, used
        if key not in self.declarations:
            self.declarations[key] = Declare(len(self.tiles), valid or whole, None if used else 0, location=where)
            self.tiles.append(TileDecl("scratch" if used else "unused_scratch", spec, where))
        tmp = Tile.numbered(spec, self.declarations[key].tile)
        if valid is None:
            size = {"rows": Var("valid_rows"), "cols": Var("valid_cols")}
            for axis, result in enumerate(size.values()):
                yield Call("get_valid", 0, {"tile": model, "axis": axis}, result, location=where)
            yield Call("set_valid", 0, {"tile": tmp, **size}, location=where)
        if on_a2a3 and self.program.sync == "manual":  # the author cannot order the uses of a tile that they never saw
            yield Call("pipe_barrier", 0, {"pipe": Pipe.V}, location=where)
        yield replace(call, arguments={**call.arguments, "tmp": tmp})


def settle_scratch(program: Program, valid: Sequence[tuple[int, int] | None]) -> Program:
    """`valid` has each tile's valid size, or None where that is dynamic."""
    supplier = _Supplier(program, valid)
    body = transform(program.body, supplier.settle)
    return replace(program, tiles=tuple(supplier.tiles), body=(*supplier.declarations.values(), *body))
