"""What happens to an accumulator on its way out: conversion, quantisation and ReLU."""

from ptile.ir import formulas
from ptile.ir.access import Access, flat
from ptile.ir.expr import Number, Value, all_of, cast, lift
from ptile.ir.formulas import Formula, maximum, minimum, where
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, DEVICES, Rule
from ptile.isa.declare.spelling import CppSpelling
from ptile.isa.declare.table import instruction, obeying
from ptile.isa.numerics import common_formulas
from ptile.isa.numerics.formats import CODECS, clamp, convert, finite, widen
from ptile.machine.dtypes import (
    BYTES,
    FLOATS,
    DType,
    DTypes,
    bf16,
    f8e4m3,
    f16,
    f32,
    hif8,
    i8,
    i16,
    i32,
    listed,
    u32,
    u64,
)
from ptile.machine.enums import Pipe, QuantMode, ReluPreMode, TileType
from ptile.machine.targets import SCALING_UNIT

_SCALE, _FLAGS, _WORDS = "quant scale", "quant flags", "quant words"  # registers; the last two are 0 until set
_PLAIN = {f32: FLOATS, i32: frozenset({i32})}
_QUANTISED = {
    "a2a3": {f32: BYTES, i32: BYTES | {f16, i16}},
    "a5": {f32: BYTES | FLOATS | {hif8, f8e4m3}, i32: BYTES | {f16, bf16}},
}


def _conversions(targets: tuple[str, ...], case: str, table: dict[DType, DTypes], fix: str) -> Rule:
    pairs = "; ".join(f"{source} to {listed(results)}" for source, results in table.items())
    return Rule(targets, "npu/{}/common.hpp", f"{case}, an accumulator converts from {pairs}.", fix, None)


CONVERSIONS = (
    _conversions(DEVICES, "Without quantisation", _PLAIN, "use one of those dtypes, or give a quantisation word"),
    *(
        _conversions((name,), "With quantisation", table, "use one of those dtypes")
        for name, table in _QUANTISED.items()
    ),
)
ONLY_FROM_ACC = Rule(
    DEVICES,
    "npu/{}/common.hpp",
    "Only an accumulator is quantised or rectified as it moves.",
    "use tquant or trelu on a Vec tile",
    None,
)
NO_I16_STORE = Rule(
    A2A3,
    "npu/{}/TStore.hpp",
    "A quantised i32 accumulator is stored as bytes or as f16, and not as i16.",
    "store it as i8, u8 or f16",
    lambda op, dst, src: src.loc != TileType.Acc or dst.view.dtype is not i16,
)


WORDS_ALIGNED = Rule(
    DEVICES,
    "npu/{}/SetQuantVector.hpp",
    "The address of `fp` is a multiple of 128, because its low bits are dropped.",
    "round it up, or leave the address to ptile",
    lambda op, fp: op.addr(fp) % SCALING_UNIT == 0,
    "alignment",
)


def scalar_word(op: CallContext, word: Value | None) -> Formula | None:
    return None if word is None else op.scalar(word, u64)


def column_words(op: CallContext, fp: Tile, region: Access, first: Value = 0) -> Formula:
    """A `Scaling` row has a word for each column. Only the top 19 bits of their scales count.

    A device is given only the address of element `first`, so a tile of another dtype than u64 is read as words too.
    """
    op.placed(fp, TileType.Scaling)
    rows, cols = region.shape
    if fp.spec.dtype is u64:
        words = op.part(fp, 1, cols, 0, first)
    else:
        start = first * fp.spec.dtype.bits // 8
        fits, fix = all_of(start >= 0, start % 8 == 0, start + 8 * cols <= fp.nbytes), "use a u64 for each column"
        message = "{} has {} bytes, and {} words of 8 bytes are read from byte {}"
        op.require(fits, "out-of-bounds", message, fp, fp.nbytes, cols, start, fix=fix)
        words = flat(fp.loc, u64, op.addr(fp) + start, cols, fp)
    return formulas.load(words.repeat_row(rows)) & ~0x1FFF


@CppSpelling(by_hand=True)
@instruction(pipe=Pipe.S, role="cube setting")
def set_quant_scalar(op: CallContext, scale: Number, *, signed: bool = True) -> None:
    """Latches the f32 scale for each later `tpush` that quantises by a scalar. `signed` chooses i8 or u8 for bytes."""
    op.state.register(_SCALE, cast(lift(scale), "float"), "float")
    op.state.register(_FLAGS, 1 + (signed << 46))


@obeying(WORDS_ALIGNED)
@instruction(pipe=Pipe.S, role="cube setting")
def set_quant_vector(op: CallContext, fp: Tile) -> None:
    """Latches a `Scaling` row of u64 words, as for `tstore_fp`, for each later `tpush` that quantises by column."""
    op.placed(fp, TileType.Scaling)
    op.state.register(_WORDS, op.addr(fp) + 1)
    op.state.latched[_WORDS, "tile"] = fp


def pushed_type(src: Tile, quant: str) -> DType:
    if quant == QuantMode.NoQuant:
        return src.spec.dtype
    if quant in (QuantMode.QF322HIF8_PRE, QuantMode.QF322FP8_PRE):
        return hif8 if quant == QuantMode.QF322HIF8_PRE else f8e4m3
    return i8 if "8" in quant else bf16 if "BF16" in quant else f16


def pushed(op: CallContext, src: Tile, region: Access, quant: str, relu: str) -> Formula:
    """The elements of `region`, a part of `src`, as they arrive in a FIFO. Latched registers give the scales."""
    word: Formula | None = None
    if (quant, relu) == (QuantMode.NoQuant, ReluPreMode.NoRelu):
        return formulas.load(region)
    if quant.startswith("V"):
        if (fp := op.state.latched.get((_WORDS, "tile"))) is None:
            op.refuse("{} needs a word for each column", quant, fix="call pt.set_quant_vector first")
        message = "another tile than {} was latched last"
        fix = "call pt.set_quant_vector just before"
        op.require(op.state.register(_WORDS) == op.addr(fp) + 1, "operand", message, fp, fix=fix)
        word = column_words(op, fp, region)
    elif quant not in (QuantMode.NoQuant, QuantMode.F322F16, QuantMode.F322BF16):
        flags, scale = op.state.register(_FLAGS), op.state.register(_SCALE, kind="float")
        op.require(flags != 0, "operand", "{} needs a scale", quant, fix="call pt.set_quant_scalar first")
        word = op.scalar(scale, f32).bitcast(u32).convert(u64) | op.scalar(flags - 1, u64)
    return outgoing(op, src, region, pushed_type(src, quant), word, relu)


def outgoing(op: CallContext, src: Tile, region: Access, dtype: DType, word: Formula | None, relu: str) -> Formula:
    """The elements of `region`, a part of `src`, as they arrive in a destination of this dtype."""
    rectify = relu == ReluPreMode.NormalRelu
    if op.on_device:
        _check(op, src, dtype, word is not None, rectify)
    value = formulas.load(region)
    if word is not None:
        value = _quantise(widen(value), word, dtype)
    return convert(common_formulas.relu(widen(value)) if rectify else value, dtype)


def _check(op: CallContext, src: Tile, dtype: DType, quantised: bool, rectify: bool) -> None:
    if src.loc != TileType.Acc:
        ONLY_FROM_ACC.demand(op, not (quantised or rectify), "{} is a {} tile", src, src.loc)
        return
    op.placed(src, TileType.Acc, "NZ")
    table = _QUANTISED[op.target.name] if quantised else _PLAIN
    source = op.dtype(src, among=frozenset(table))
    for rule in CONVERSIONS[1:] if quantised else CONVERSIONS[:1]:
        rule.demand(op, dtype in table[source], "{} goes from {} to {}", src, source, dtype)


def _quantise(x: Formula, word: Formula, dtype: DType) -> Formula:
    """A word holds an f32 scale in bits 0-31, a shift in 32-35, an offset in 37-45, and signedness in bit 46."""
    high = (word >> 32).convert(i32)
    if dtype is i16 and x.dtype is i32:
        return clamp(x >> (high & 15) + 1, i16)
    scaled = convert(x, f32) * word.convert(u32).bitcast(f32)
    if dtype in BYTES:
        offset = high << 18 >> 23  # nine bits, signed
        whole = convert(minimum(maximum(scaled.rint(), -256), 255), i32) + offset
        lowest = where((high & 1 << 14).ne(0), high.like(-128), 0)
        return minimum(maximum(whole, lowest), lowest + 255)
    return finite(convert(scaled, dtype), scaled) if dtype in CODECS else scaled
