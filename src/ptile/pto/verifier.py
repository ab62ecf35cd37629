"""What PTOAS's verifier asks of an operation beyond what the device needs. Such a file would not compile.

The rules look only at the types that are written, as PTOAS does. The reader refuses a file that breaks one, and the
writer says where its own text does.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ptile.machine.enums import TileType
from ptile.machine.targets import A2A3, A5, Target
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import Extent, TileBuf


class WrittenTiles(NamedTuple):
    """An operation, with the types of the tiles among its inputs and of its first output."""

    op: SyntaxOperation
    target: Target
    ins: list[TileBuf]
    dst: TileBuf


Check = Callable[[WrittenTiles], Iterator[str]]
"""Yields each rule that is broken."""

CHECKS: dict[str, Check] = {}


def _checks(names: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS.update((f"pto.{name}", check) for name in names.split())
        return check

    return register


def broken_rule(op: SyntaxOperation, target: Target) -> str | None:
    if op.name not in CHECKS or not target.is_device:
        return None
    ins, outs = ([use.type for use in op.uses(role) if isinstance(use.type, TileBuf)] for role in ("ins", "outs"))
    return next(CHECKS[op.name](WrittenTiles(op, target, ins, outs[0])), None) if outs else None


def _below(size: Extent, least: Extent) -> bool:
    return size is not None and least is not None and size < least


def _scratch(x: WrittenTiles, sources: int) -> list[TileBuf]:
    """The scratch tile, if there is one and the target uses it."""
    return x.ins[sources:] if x.target is A2A3 else []


@_checks("tpow tpows")
def _power(x: WrittenTiles) -> Iterator[str]:
    for tmp in x.ins[1 + (x.op.name == "pto.tpow") :]:
        if x.dst.spec.dtype.is_integer:
            yield "a power of integers takes no scratch tile"
        if any(_below(a, b) or _below(b, a) for a, b in zip(tmp.valid, x.dst.valid)):
            yield "the scratch tile must have the valid size of the result"


@_checks("trem trems")
def _remainder(x: WrittenTiles) -> Iterator[str]:
    rows = 1 + (x.op.name == "pto.trem")
    for tmp in _scratch(x, rows):
        if _below(tmp.valid[0], rows) or _below(tmp.valid[1], x.dst.valid[1]):
            yield f"the scratch tile must have {rows} valid row{'s' * (rows > 1)} as wide as the result's"


@_checks("tprelu")
def _prelu(x: WrittenTiles) -> Iterator[str]:
    for tmp in _scratch(x, 2):
        if _below(tmp.valid[1], x.dst.valid[1] and -(-x.dst.valid[1] // 8)):
            yield "the scratch tile must have a valid byte for every 8 columns of the result"


@_checks("tgather")
def _gather(x: WrittenTiles) -> Iterator[str]:
    by_indices = len(x.ins) == len(x.op.uses("ins")) == 2 and len(x.op.uses("outs")) == 1
    if x.target is A2A3 and by_indices:
        yield "a gather by indices needs a scratch tile on A2A3"


@_checks("mgather")
def _table_gather(x: WrittenTiles) -> Iterator[str]:
    if "coalesce" not in x.op.attributes:
        yield "it needs the attribute `coalesce`, as `#pto<coalesce row>` or `#pto<coalesce elem>`"


@_checks("trowargmax trowargmin trowexpand tgemv tgemv.acc tgemv.bias")
def _not_empty(x: WrittenTiles) -> Iterator[str]:
    """A result without any valid element marks an instruction that does nothing."""
    tiles = x.ins[:1] if "arg" in x.op.name else [x.dst]
    if any(0 in tile.valid for tile in tiles) and (x.dst.valid != (0, 0) or "tgemv" in x.op.name):
        yield "a constant valid size must not be 0"


@_checks("trsqrt")
def _root(x: WrittenTiles) -> Iterator[str]:
    if x.op.attributes.get("precisionType") == "high_precision" and len(x.ins) < 2:
        yield "high precision needs a scratch tile"


@_checks("textract")
def _extract(x: WrittenTiles) -> Iterator[str]:
    if x.target is A5 and x.ins and x.ins[0].spec.loc == TileType.Vec:
        if x.dst.spec.dtype.is_integer and x.dst.spec.dtype.bits > 8:
            yield "on A5 it takes no integers of more than 8 bits from a `vec` tile"
        if x.dst.spec.loc == TileType.Vec and {x.ins[0].spec.layout, x.dst.spec.layout} != {"ND"}:
            yield "between `vec` tiles, both must be row-major and without fractals"
