"""Gives each call the scratch operand that PTO has for it. In ptile, `tmp` may always be given or left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Var
from ptile.ir.program import Call, Declare, Program, Stmt, TileDecl, transform
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE
from ptile.isa.vector.transpose import layout_scratch
from ptile.machine.dtypes import DType, f32, i32, u8
from ptile.machine.enums import Pipe
from ptile.machine.layouts import TileSpec, round_up


def _tile(dtype: DType, rows: int, cols: int) -> TileSpec:
    return TileSpec(dtype, rows, round_up(cols, dtype.per_block))


def _like(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, spec.rows, spec.cols)


def _block(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, 1, 1)


def _mask_and_a_row(spec: TileSpec) -> TileSpec:
    return _tile(u8, spec.rows + 1, -(-spec.cols // 8))


def _masks(spec: TileSpec) -> TileSpec:
    return _tile(u8, spec.rows, -(-spec.cols // 8))


def _row_and_masks(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, 1, spec.cols + max(spec.cols, 64))


def _three_repeats(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, 1, 3 * min(spec.cols, 8 * spec.dtype.per_block))


def _eight_rows_at_a_time(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, max(spec.rows, -(-round_up(spec.rows, 8) * 8 // spec.cols)), spec.cols)


def _transposed(spec: TileSpec) -> TileSpec:
    return _tile(spec.dtype, spec.cols, round_up(spec.rows, spec.dtype.per_square))


def _words(spec: TileSpec) -> TileSpec:
    return _tile(i32, spec.rows, spec.cols)


# Where PTO cannot do without `tmp`: the operand that its type follows, and how.
_REQUIRED: dict[str, tuple[str, Callable[[TileSpec], TileSpec]]] = {
    **dict.fromkeys(("trowsum", "trowmax", "trowmin", "trowargmax", "trowargmin"), ("src", _like)),
    **dict.fromkeys(("tcolargmax", "tcolargmin"), ("src", _three_repeats)),
    **dict.fromkeys(("txor", "txors", "tpow", "tpows", "trems"), ("dst", _like)),
    **dict.fromkeys(("trowprod", "tsel", "tsels"), ("dst", _block)),
    "trem": ("dst", _row_and_masks),
    "tcolsum": ("src", _like),
    "tgather": ("src", _masks),
    "tquant": ("src", _eight_rows_at_a_time),
    "tprelu": ("dst", _mask_and_a_row),
    "ttrans": ("src", _transposed),
    "tadddeqrelu": ("dst", _words),
    "tmrgsort": ("dst", _like),
}
_SAME_VALID_SIZE = frozenset({"txor", "txors", "tpow", "tpows", "trems", "tadddeqrelu", "tquant"})
_ON_EVERY_TARGET = frozenset({"tcolsum", "tmrgsort"})  # only A2A3 touches the scratch tile of the others
# Where A2A3 compiles, or steps through `tmp` rightly, only if it has the dtype that would be supplied
_TYPED = {"txor", "txors", "tprelu", "tpow", "tpows", "tadddeqrelu", "tmrgsort", "tcolargmax", "tcolargmin"}
_TYPED |= {"trowsum", "trowmax", "trowmin", "trowargmax", "trowargmin"}
_OPTIONAL = ("trsqrt", "trowexpand")  # the only other members of the regular families that can take one


def _has_none(call: Call) -> bool:
    if "is_binary" in call.arguments:
        return not (call.op == "tcolsum" and call.arguments["is_binary"])
    return "precision" in call.arguments and call.op not in _REQUIRED and not call.op.startswith(_OPTIONAL)


def _needed(call: Call) -> tuple[Tile, TileSpec]:
    """The operand that the scratch tile follows, and the scratch tile's type."""
    operands = call.arguments
    name, shape = ("indexes", _like) if "indexes" in operands else _REQUIRED[call.op]
    spec = operands[name].spec
    if name == "indexes":  # A2A3 steps through it by the width of `dst`
        spec = replace(spec, cols=max(spec.cols, operands["dst"].spec.cols))
    if call.op == "tmrgsort":
        spec = replace(spec, cols=sum(tile.spec.cols for name, tile in operands.items() if "src" in name and tile))
    if call.op == "ttrans" and spec.conv:
        return operands[name], _tile(spec.dtype, 1, layout_scratch(operands["dst"].spec, spec) or 1)
    return operands[name], shape(spec)


def _demanded_dtype(call: Call) -> DType | None:
    if call.op == "tci":
        return f32
    return _needed(call)[1].dtype if call.op in _TYPED or "indexes" in call.arguments else None


def _with_tmp(call: Call) -> Call:
    """The call in the form that differs from its own only by taking `tmp`, if it needs that one."""
    for number, form in enumerate(TABLE[call.op].forms if call.op in _REQUIRED else ()):
        names = form.signature.parameters
        if "tmp" not in call.arguments and names.keys() == {"tmp", *call.arguments}:
            return replace(call, form=number, arguments={name: call.arguments.get(name) for name in names})
    return call


class _Supplier:
    """Calls that need equal scratch tiles share one. It has no address yet, unless the target never touches it."""

    def __init__(self, program: Program, valid: Sequence[tuple[int, int] | None]) -> None:
        self.program, self.valid = program, valid
        self.choices = TileChoices(program.body)
        self.tiles = list(program.tiles)
        self.declarations: dict[object, Declare] = {}

    def settle(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Call) and stmt.op == "tquant" and self.program.target.name != "a2a3":
            yield stmt  # there it has a form without
            return
        stmt = _with_tmp(stmt) if isinstance(stmt, Call) else stmt
        if not isinstance(stmt, Call) or "tmp" not in stmt.arguments:
            yield stmt
        elif _has_none(stmt):
            yield replace(stmt, arguments={**stmt.arguments, "tmp": None})
        elif stmt.arguments["tmp"] is None and stmt.op in _REQUIRED:
            yield from self._supplied(stmt)
        else:
            yield from self._retyped(stmt)

    def _retyped(self, call: Call) -> Iterator[Stmt]:
        """ptile takes scratch of any dtype. PTO gets a view of the same rows of bytes."""
        tmp, where = call.arguments["tmp"], call.location
        matters = tmp is not None and (self.program.target.name == "a2a3" or call.op == "tmrgsort")
        dtype = _demanded_dtype(call) if matters and self.program.target.is_device else None
        if dtype is None or dtype is tmp.spec.dtype:
            yield call
            return
        rows = tmp.spec.rows if tmp.spec.layout == "ND" and call.op != "tmrgsort" else 1
        spec = TileSpec(dtype, rows, tmp.nbytes // rows * 8 // dtype.bits)
        view = self._tile_for(("view", spec), TileDecl("scratch_view", spec, where), (spec.rows, spec.cols), 0)
        yield Call("treshape", 0, {"dst": view, "src": tmp}, location=where)
        yield replace(call, arguments={**call.arguments, "tmp": view})

    def _tile_for(self, key: object, tile: TileDecl, valid: tuple[int, int], addr: int | None) -> Tile:
        if key not in self.declarations:
            self.declarations[key] = Declare(len(self.tiles), valid, addr, location=tile.location)
            self.tiles.append(tile)
        return Tile.numbered(tile.spec, self.declarations[key].tile)

    def _supplied(self, call: Call) -> Iterator[Stmt]:
        (model, spec), where = _needed(call), call.location
        on_a2a3 = self.program.target.name == "a2a3"
        used = on_a2a3 or call.op in _ON_EVERY_TARGET
        whole = spec.rows, spec.cols
        follows = call.op in _SAME_VALID_SIZE or "indexes" in call.arguments
        valid = self.valid[self.choices(model)[0]] if follows else whole
        declared = TileDecl("scratch" if used else "unused_scratch", spec, where)
        tmp = self._tile_for((spec, valid, used), declared, valid or whole, None if used else 0)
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
