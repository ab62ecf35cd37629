"""The 16 operations on a tensor and a scalar.

They run on V, over the valid region of `dst`, which `src` must cover; the capacities may differ. The scalar is first
rounded to the dtype. `precision` matters on A5 only, and `last_use` is a hint that changes no value.
"""

from collections.abc import Callable
from typing import Any, Protocol, Unpack

import ptile as pt
from ptile.ir.expr import Number
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.table import Support, named_after, on
from ptile.machine.dtypes import INTS, LONGS, i32
from ptile.tileop.division import floor_divide, greatest_common_divisor
from ptile.tileop.families import Hints, Tmp, dtypes_of
from ptile.tileop.loops import ScratchPool, barrier, sweep
from ptile.tileop.operands import (
    element,
    has_valid,
    number,
    one_dtype,
    options,
    padded,
    refuse,
    target,
    tileop,
    whole_number,
)
from ptile.tileop.terms import subtract_scalar

Body = Callable[[TileTensor, TileTensor, Number, Tile | None, str], None]


class ScalarOp(Protocol):
    """The signature of a TileOp on a tensor and a scalar."""

    __name__: str

    def __call__(
        self, dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tmp = None, **hints: Unpack[Hints]
    ) -> None: ...


def _scalar_op(dtypes: Support) -> Callable[[Body], ScalarOp]:
    def declare(body: Body) -> ScalarOp:
        def function(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tmp = None, **hints: Unpack[Hints]) -> None:
            one_dtype(dtypes[target().name], dst=dst, src=src)
            has_valid("src", src, dst.valid, at_least=True)
            room = options(tmp, dst, src, **hints)
            body(dst, src, number(scalar), room, hints.get("precision", "DEFAULT"))

        return tileop(named_after(body)(function))

    return declare


def _direct(name: str, instruction: Any, doc: str, uses_tmp: bool = False, issue: Any = None) -> ScalarOp:
    """One instruction for each plane."""

    def body(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tile | None, precision: str) -> None:
        def plane(scratch: ScratchPool, out: Tile, x: Tile) -> None:
            has_plane = uses_tmp and tmp is not None and tmp.nbytes >= out.nbytes  # a device minds its pitch too
            room = scratch(out.spec.dtype) if has_plane else tmp
            (issue or instruction)(out, x, scalar, *[room] * uses_tmp, precision=precision)
            if uses_tmp and not has_plane:
                barrier()

        sweep((dst, src), plane, tmp=tmp)

    body.__name__ = body.__qualname__ = name
    body.__doc__ = doc
    return _scalar_op(dtypes_of(instruction))(body)


adds = _direct("adds", pt.tadds, "`src + scalar`. Integers wrap.")
subs = _direct("subs", pt.tsubs, "`src - scalar`.", issue=subtract_scalar)
muls = _direct("muls", pt.tmuls, "`src * scalar`.")
divs = _direct("divs", pt.tdivs, "`src / scalar`. Integers truncate. In place, A2A3 multiplies floats by `1 / scalar`.")
maxs = _direct("maxs", pt.tmaxs, "The larger of `src` and `scalar`, or NaN if either is.")
mins = _direct("mins", pt.tmins, "The smaller of `src` and `scalar`, or NaN if either is.")
lrelu = _direct("lrelu", pt.tlrelu, "`src` where it is positive, and else `src * scalar`.")
bitwise_ands = _direct("bitwise_ands", pt.tands, "`src & scalar`. On A2A3 it does not work in place.")
bitwise_ors = _direct("bitwise_ors", pt.tors, "`src | scalar`. On A2A3 it does not work in place.")
bitwise_xors = _direct("bitwise_xors", pt.txors, "`src ^ scalar`. On A2A3 it does not work in place.", uses_tmp=True)
mods = _direct("mods", pt.tfmods, "The remainder that has the sign of `src`, as in `pt.tfmods`.")
remainders = _direct("remainders", pt.trems, "The remainder that has the scalar's sign, as in `pt.trems`.", True)
pows = _direct("pows", pt.tpows, "`src ** scalar`, as in `pt.tpows`.", uses_tmp=True)


def _has_rows(tmp: Tile | None, rows: int, dst: TileTensor) -> None:
    needed = rows * dst.shape[-1] * element(dst).bits // 8
    if tmp is not None and target().is_device and tmp.nbytes < needed:
        message = f"`tmp` has {tmp.nbytes} bytes, and {target()} needs {needed}"
        refuse(message, f"give it {rows} rows as wide as `dst`, or leave it out")


@_scalar_op(dtypes_of(pt.trem))
def remainder_rs(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tile | None, precision: str) -> None:
    """The remainder of `scalar / src` that has the sign of `src`. On A2A3 it destroys an i32 `src`, as `pt.trem` does.

    `tmp` has as many rows as are valid in `dst`, and 2 more.
    """
    dtype, cols, rows = element(dst), dst.shape[-1], padded(dst.valid)[-2]
    _has_rows(tmp, (rows if isinstance(rows, int) else 1) + 2, dst)
    spare = None if tmp is None or target().name != "a2a3" else 2 * cols * 4

    def part(scratch: ScratchPool, out: Tile, x: Tile) -> None:
        row = None if spare is None else scratch(dtype, (2, cols))
        dividend = scratch(dtype)
        pt.texpands(dividend, scalar)
        barrier()
        pt.trem(out, dividend, x, row, precision=pt.Precision.parse(precision))

    sweep((dst, src), part, needs=dtype.bits // 8, tmp=tmp, reserved=spare or 0)


@_scalar_op(on(INTS, generic=LONGS))
def gcds(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tile | None, precision: str) -> None:
    """The greatest common divisor of the magnitudes, so that `gcds(x, 0)` is `abs(x)`. The lowest integer wraps."""
    greatest_common_divisor(dst, src, whole_number(scalar, element(dst)), tmp)


@_scalar_op(on(frozenset({i32})))
def floor_divs(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tile | None, precision: str) -> None:
    """`floor(src / scalar)`. `tmp` has 2 rows of `dst` on A2A3, and 3 on A5.

    A2A3 divides in f32, which is exact up to 2**24, and saturates over 0. Elsewhere integers are exact, and an i32
    over 0 gives 0x7FFF7F7F, or 0x80008080 if it is negative.
    """
    dtype = element(dst)
    _has_rows(tmp, 2 if target().name == "a2a3" else 3, dst)
    floor_divide(dst, src, scalar if dtype.is_float else whole_number(scalar, dtype), tmp)
