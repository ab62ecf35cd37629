"""Comparisons into packed masks, and selection by them."""

import operator
from collections.abc import Callable
from dataclasses import replace

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Number, Value, all_of, any_of, ceil_to, minimum
from ptile.ir.formulas import Formula, const, load, where
from ptile.ir.steps import Scratch
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import handshakes
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import ATTRIBUTES_INSIDE, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import obeying, on, overloaded, scratching
from ptile.isa.numerics.formats import widen
from ptile.isa.vector.loop_rules import long_results, long_sources
from ptile.machine.dtypes import EVERY, FP4, INTS, LONGS, WIDE, F, bit, f16, i16, i32, sized, u8, u16
from ptile.machine.enums import CmpMode, Pipe, TileType
from ptile.machine.option_names import CmpModeName
from ptile.machine.targets import REPEAT

PREDICATES: dict[str, Callable[[Formula, Formula], Formula]] = {
    CmpMode.EQ: Formula.eq,
    CmpMode.NE: Formula.ne,
    CmpMode.LT: operator.lt,
    CmpMode.LE: operator.le,
    CmpMode.GT: operator.gt,
    CmpMode.GE: operator.ge,
}

MASK_ROWS = Rule(
    DEVICES,
    "npu/{}/TCmps.hpp",
    "The mask has as many valid rows as `src0`.",
    "give the mask that many with valid= or pt.set_valid",
    lambda op, dst, src0: any_of(op.valid(dst)[0] == op.valid(src0)[0], op.valid(src0)[0] == 0),
)
COMPARING = (
    Rule(
        A2A3,
        "npu/a2a3/TCmp.hpp",
        "i32 is compared only by `EQ` and `NE`: any other mode would test for equality.",
        "convert to f32 with tcvt, or compare tmax or tmin of the two with one of them for EQ",
        lambda op, src0, mode: src0.spec.dtype is not i32 or mode in (CmpMode.EQ, CmpMode.NE),
    ),
    Rule(
        A2A3,
        "npu/a2a3/TCmps.hpp",
        "The mask is a tile of u8.",
        "declare it as u8, and view it in another dtype with treshape",
        lambda op, dst: dst.spec.dtype is u8,
    ),
    long_sources("Int64Binary"),
)
SELECTING = (
    Rule(
        A5,
        "npu/a5/TSel.hpp",
        "A mask of several rows is a tile of bytes, unless the elements have 64 bits.",
        "view the mask as u8 with treshape",
        lambda op, dst, mask: mask.spec.dtype.bits == 8 or dst.spec.dtype.bits == 64 or op.valid(dst)[0] <= 1,
    ),
    Rule(
        A5,
        "npu/a5/TSel.hpp",
        "A row of 8-bit elements has at most 256 valid columns: later ones get the wrong bits of the mask.",
        "select 256 columns at a time",
        lambda op, dst: dst.spec.dtype.bits > 8 or dst.spec.cols <= 256 or op.valid(dst)[1] <= 256,
    ),
)
SELECTS_FROM_ITS_LIKE = Rule(
    DEVICES,
    "npu/{}/TSels.hpp",
    "`src` has the valid size of `dst`.",
    "make them agree with valid= or pt.set_valid",
    lambda op, dst, src: any_of(op.same_valid(src, dst), op.region(dst).is_empty),
)
_MODE = Attribute("cmpMode", "mode", "#pto<cmp {}>", default="EQ")


def _pitch(mask: Tile) -> int:
    """In bits."""
    return mask.spec.cols * mask.spec.dtype.bits


def _bits(op: CallContext, mask: Tile, model: Tile) -> Access:
    """One bit of the mask for each valid element of `model`. The mask's valid width plays no part."""
    spec, (rows, cols) = mask.spec, op.valid(model)
    op.placed(mask, TileType.Vec, "ND")
    if spec.boxed or (spec.layout != "ND" and spec.cols > 1) or not spec.dtype.is_integer:
        op.refuse("the mask {} is {}, not rows of integers", mask, spec, fix="use a row-major u8 tile")
    fits = any_of(all_of(rows <= spec.rows, cols <= _pitch(mask)), rows == 0, cols == 0)
    message = "the mask {} holds {}x{} bits, and {} has {}x{} elements"
    values = (mask, spec.rows, _pitch(mask), model, rows, cols)
    op.require(fits, "out-of-bounds", message, *values, fix="give it a byte for every 8 columns, in each row")
    return Access(spec.loc, bit, op.addr(mask), Axis(rows, (_pitch(mask),)), Axis(cols, (1,)), mask)


def _compare(op: CallContext, mask: Tile, src: Tile, a: Formula, b: Formula, mode: str) -> None:
    if op.on_a2a3 and a.dtype in (i16, u16):
        a, b = a.bitcast(f16), b.bitcast(f16)
    bits = _bits(op, mask, src)
    rows, cols = bits.shape
    op.write(bits, PREDICATES[mode](widen(a), widen(b)))
    op.write(bits.window(0, cols, rows, -cols % 8), const(0, bit))
    if not op.on_device:
        return
    # A device goes on to the end of its last vector of elements.
    unit = REPEAT * 8 // a.dtype.bits if op.on_a2a3 else 256 if a.dtype.bits == 8 else 128
    start = ceil_to(cols, 8) // 8
    stop: Value = _pitch(mask) if op.on_a2a3 and mode == CmpMode.NE else minimum(ceil_to(cols, unit), _pitch(mask))
    surplus = Access(
        bits.space, u8, bits.base + start, Axis(rows, (_pitch(mask) // 8,)), Axis(stop // 8 - start, (1,)), mask
    )
    if not op.on_a2a3:
        op.fill(surplus, 0)
    elif surplus.is_empty is not True:
        op.steps.append(Scratch(surplus))


ONE_PITCH = Rule(
    A5,
    "npu/a5/TCmp.hpp",
    "Sources with several rows of 32-bit elements are equally wide, because the device mixes up their pitches.",
    "declare both with the same number of columns",
    lambda op, src0, src1: src0.spec.dtype.bits != 32 or src0.spec.cols == src1.spec.cols or op.valid(src0)[0] <= 1,
)


@PtoSpelling(attributes=(_MODE,), format=ATTRIBUTES_INSIDE)
@obeying(ONE_PITCH, replace(MASK_ROWS, targets=A2A3, header="npu/a2a3/TCmp.hpp"), *COMPARING)
@overloaded(pipe=Pipe.V, dtypes=on(F | {i32}, WIDE))
def tcmp(op: CallContext, dst: Tile, src0: Tile, src1: Tile, mode: CmpModeName) -> None:
    """Compares the valid region of `src0` with `src1`. Element (i, j) sets bit `j % 8` of byte `j // 8` in row i.

    A device writes on past the valid bits, to the end of a vector: A5 writes zeros there, and A2A3 leaves junk. A2A3
    compares i32 only for `EQ` and `NE`.
    """
    op.vector(src0, src1)
    _compare(op, dst, src0, load(op.region(src0)), load(op.matching(src1, *op.valid(src0), src0, op.on_a2a3)), mode)


NO_LONG_SCALAR_TILE = Rule(
    A5,
    "npu/a5/TCmps.hpp",
    "A 64-bit scalar is not given as a tile, which the device would compare element by element.",
    "pass the number itself, as `tile[0, 0]`",
    lambda op, src1: not isinstance(src1, Tile) or src1.spec.dtype.bits < 64,
)


_READS_ITS_SCALAR = handshakes(
    A2A3,
    "npu/a2a3/TCmps.hpp",
    "Where `src1` is a tile",
    lambda op, src1: isinstance(src1, Tile),
    first="V->S MTE1->S MTE2->S",
)


@PtoSpelling(attributes=(_MODE,), format=ATTRIBUTES_INSIDE)
@obeying(NO_LONG_SCALAR_TILE, MASK_ROWS, *COMPARING, _READS_ITS_SCALAR)
@overloaded(pipe=Pipe.V, dtypes=on(F | {i32, i16, u16}, WIDE))
def tcmps(op: CallContext, dst: Tile, src0: Tile, src1: Number, mode: CmpModeName) -> None:
    """`tcmp` with a scalar, or with the first element of a tile.

    A2A3 compares 16-bit integers as the f16 values with the same bits, which is right only from 0 to 0x7C00.
    """
    _compare(op, dst, src0, load(op.region(src0)), op.scalar(src1, op.vector(src0)), mode)


@tcmps.form()
def _with_first_element(op: CallContext, dst: Tile, src0: Tile, src1: Tile, mode: CmpModeName) -> None:
    op.vector(src0)
    op.dtype(src0, src1)
    op.placed(src1, TileType.Vec)
    rows, cols = op.valid(src0)
    _compare(op, dst, src0, load(op.region(src0)), load(op.part(src1, 1, 1).repeat_row(rows).repeat_col(cols)), mode)


@CppSpelling(one_type=("dst src0 src1",))
@obeying(*SELECTING, long_results("Int64Binary"))
@scratching(ScratchOperand(i32, any_dtype=True))
@overloaded(pipe=Pipe.V, dtypes=on(sized(16, 32), sized(8, 16, 32, 64), EVERY))
def tsel(op: CallContext, dst: Tile, mask: Tile, src0: Tile, src1: Tile, tmp: Tile | None = None) -> None:
    """`src0` where the bit of a mask from `tcmp` is 1, and `src1` where it is 0. A2A3 overwrites the start of `tmp`."""
    dtype = op.vector(dst, src0, src1)
    if op.on_a2a3:
        op.scratch(tmp, 256 // dtype.bits, dst, mask, src0, src1)
    sources = (load(op.part(src, *op.valid(dst))) for src in (src0, src1))
    op.write(op.region(dst), where(load(_bits(op, mask, dst)), *sources))


@obeying(SELECTS_FROM_ITS_LIKE, long_results("Int64Binary"), handshakes(A2A3, "npu/a2a3/TSels.hpp", first="S->V"))
@scratching(ScratchOperand(any_dtype=True))
@overloaded(pipe=Pipe.V, dtypes=on(sized(16, 32), F | INTS | LONGS, EVERY - FP4))
def tsels(op: CallContext, dst: Tile, mask: Tile, src: Tile, tmp: Tile | None, scalar: Number) -> None:
    """`src` where the bit of a mask is 1, and `scalar` where it is 0. A2A3 keeps the scalar in `tmp`."""
    dtype = op.vector(dst, src)
    if op.on_a2a3:
        op.scratch(tmp, dtype.bits // 8, dst, mask, src)
    chosen = where(load(_bits(op, mask, dst)), load(op.part(src, *op.valid(dst))), op.scalar(scalar, dtype))
    op.write(op.region(dst), chosen)


@tsels.form()
def _without_scratch(op: CallContext, dst: Tile, mask: Tile, src: Tile, scalar: Number) -> None:
    tsels.forms[0].meaning(op, dst, mask, src, None, scalar)
