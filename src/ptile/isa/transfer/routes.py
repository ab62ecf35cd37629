"""The routes by which a device moves one tile into another, and the means to state a rule for some of them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import Rule
from ptile.machine.convolution import FILTERS
from ptile.machine.dtypes import FLOATS, FP4, FP8, f8e8m0, i8
from ptile.machine.enums import Pipe

Test = Callable[..., Value]

CUBE_TYPES = FLOATS | FP8 | FP4 | {i8, f8e8m0}  # those that A5 moves on the way to the cube
SMALL_FLOATS = "a float of at most 32 bits"
TMOV, TEXTRACT, TINSERT, COMMON = (f"npu/{{}}/{name}.hpp" for name in ("TMov", "TExtract", "TInsert", "common"))

_ON_BOTH = {
    ("Vec", "Vec"): Pipe.V,
    ("Mat", "Left"): Pipe.MTE1,
    ("Mat", "Right"): Pipe.MTE1,
    ("Mat", "Bias"): Pipe.MTE1,
    ("Mat", "Scaling"): Pipe.FIX,
    ("Acc", "Mat"): Pipe.FIX,
}
_ON_A5 = _ON_BOTH | {
    ("Acc", "Vec"): Pipe.FIX,
    ("Vec", "Mat"): Pipe.MTE3,
    ("Mat", "ScaleLeft"): Pipe.MTE1,
    ("Mat", "ScaleRight"): Pipe.MTE1,
}
_PIPE_FROM = {"Vec": Pipe.V, "Acc": Pipe.FIX}  # for the routes that only `generic` has


def pipe_of(dst: Tile, src: Tile) -> Pipe:
    return _ON_A5.get((src.loc, dst.loc), _PIPE_FROM.get(src.loc, Pipe.MTE1))


def _only(target: str, routes: dict[tuple[str, str], Pipe]) -> Rule:
    text = f"The routes are {', '.join(f'`{start}` to `{end}`' for start, end in routes)}."
    fix = "go through global memory"
    return Rule((target,), TMOV, text, fix, lambda op, dst, src: (src.loc, dst.loc) in routes, guards=True)


ROUTES = _only("a2a3", _ON_BOTH), _only("a5", _ON_A5)


def takes_filters(dst: Tile, src: Tile) -> bool:
    return (src.loc, dst.loc) == ("Mat", "Right") and src.spec.conv is not None and src.spec.conv.layout in FILTERS


def route(sources: str, destinations: str, test: Test) -> Test:
    """`test` applies only from and to these places. A place is a buffer, or a buffer and a layout, as in `Vec:ND`."""

    def is_in(tile: Tile, places: str) -> bool:
        return not {str(tile.loc), f"{tile.loc}:{tile.spec.layout}"}.isdisjoint(places.split())

    @wraps(test)
    def holds(op: CallContext, dst: Tile, src: Tile, **others: Any) -> Value:
        applies = is_in(src, sources) and is_in(dst, destinations) and not src.spec.conv
        return test(op, dst, src, **others) if applies else True

    return holds


def never(op: CallContext, dst: Tile, src: Tile) -> bool:
    return False


def starts_a_block(tile: Tile, src: Tile, row: Value, col: Value) -> Value:
    """Whether a burst of `src` can start here. It runs along a row of a fractal, or along a line of a plain tile."""
    spec = tile.spec
    position = row if spec.layout in ("DN", "ZN") and (src.loc, src.spec.layout) != ("Vec", "NZ") else col
    return position % (spec.box[1] if spec.layout in ("NZ", "ZZ") else spec.dtype.per_block) == 0
