"""Instructions that make values out of positions: sequences, triangles and random numbers."""

from ptile.ir import formulas
from ptile.ir.expr import Number, Value, ceil_to, maximum, minimum
from ptile.ir.formulas import COL, ROW, Formula
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import overrun_last_row, rounded_rows, spoil
from ptile.isa.declare.rules import A2A3, DEVICES, Rule
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import ATTRIBUTES_INSIDE, I32, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overrunning, scratching
from ptile.isa.numerics.formats import convert
from ptile.machine.dtypes import BYTES, INTS, NONE, WIDE, F, f32, f64, i32, i64, sized, u32, u64
from ptile.machine.enums import Pipe
from ptile.machine.targets import REPEAT

ONE_ROW = Rule(
    DEVICES, "npu/a2a3/TCI.hpp", "`dst` has one row.", "follow it with tcolexpand", lambda op, dst: dst.spec.rows == 1
)
COUNTS_DOWN_FROM_ZERO = Rule(
    A2A3,
    "npu/a2a3/TCI.hpp",
    "With `tmp`, a descending sequence starts at 0, because the device computes `-(start + j)`.",
    "leave `tmp` out, or start at 0 and add the start with tadds",
    lambda op, start, tmp, descending: tmp is None or not descending or start == 0,
)


@PtoSpelling("start:element tmp? -> dst", (Attribute("descending", "descending"),))
@CppSpelling("dst tmp start descending!")
@obeying(COUNTS_DOWN_FROM_ZERO, ONE_ROW)
@scratching(ScratchOperand(f32, use="optional"))
@instruction(pipe="S; V with `tmp`", dtypes=on(sized(16, 32), INTS - BYTES))
def tci(op: CallContext, dst: Tile, start: Number, tmp: Tile | None = None, *, descending: bool = False) -> None:
    """Fills the first row with `start + j`, or with `start - j`. `start` is first rounded to the tile's dtype.

    It runs on S without `tmp`, and on V with it, so the flags around it differ. A2A3 needs up to 768 bytes of `tmp`
    for a 32-bit dtype, and 1792 for a 16-bit one.
    """
    op.pipe = Pipe.S if tmp is None else Pipe.V
    dtype = op.vector(dst)
    if op.on_a2a3:
        narrow = maximum(minimum(op.valid(dst)[1], 64), 8)  # the last of its work areas has up to a repeat of f32
        op.scratch(tmp, 512 + 4 * narrow if dtype.bits == 32 else 1792, dst)
    first = convert(op.scalar(start, dtype), f64 if dtype.is_float else dtype)
    step = COL.convert(first.dtype)
    op.write(op.region(dst).sized(1, op.valid(dst)[1]), first - step if descending else first + step)


@PtoSpelling("diagonal:i32 -> dst", (Attribute("upperOrLower", "upper", I32),), ATTRIBUTES_INSIDE)
@CppSpelling("dst upper!")
@overrunning(rounded_rows)
@instruction(pipe=Pipe.V, dtypes=on(F | INTS - BYTES, WIDE))
def ttri(op: CallContext, dst: Tile, diagonal: Value = 0, *, upper: bool = False) -> None:
    """1 where `j <= i + diagonal`, or with `upper` where `j >= i + diagonal`, and 0 elsewhere.

    Where the diagonal lies beyond the valid width, A5 goes on writing up to it, or to the end of the row's 256 bytes.
    """
    dtype = op.vector(dst)
    edge = ROW + formulas.scalar(minimum(maximum(diagonal, -dst.spec.rows), dst.spec.cols)).convert(i32)
    one, zero = (convert(formulas.const(value, i32), dtype) for value in (1, 0))
    op.write(op.region(dst), formulas.where(edge <= COL if upper else edge >= COL, one, zero))
    if op.on_a5 and dtype.bits < 64:
        (rows, cols), first = op.valid(dst), diagonal + (not upper)  # row i has `i + first` elements before the edge
        end = minimum(rows - 1 + first, ceil_to(cols, REPEAT * 8 // dtype.bits))
        top = minimum(
            maximum(cols + 1 - first, 0), rows
        )  # the rows from here on spill; only the last is followed in full
        inside = maximum(minimum(end, dst.spec.cols) - cols, 0)
        spoil(op, op.region(dst).window(top, cols, rows - top, minimum(inside, 1)))
        spoil(op, op.region(dst).window(maximum(rows - 1, 0), cols, minimum(rows, 1), inside))
        overrun_last_row(op, dst, end)


_PHILOX_FACTORS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _philox(words: list[Formula], key: list[Formula], rounds: int) -> list[Formula]:
    """Philox4x32, of Salmon and others (2011)."""
    for turn in range(rounds):
        left, right = (words[2 * k].convert(u64) * factor for k, factor in enumerate(_PHILOX_FACTORS))
        words = [
            word
            for k, product in enumerate((right, left))
            for word in (
                (product >> 32).convert(u32) ^ words[2 * k + 1] ^ key[k] + turn * _PHILOX_KEY_STEPS[k],
                product.convert(u32),
            )
        ]
    return words


@PtoSpelling("key*2:i32 counter*4:i32 -> dst", (Attribute("rounds", "rounds", I32),), ATTRIBUTES_INSIDE)
@instruction(pipe=Pipe.V, dtypes=on(NONE, frozenset({i32, u32}), NONE))
def trandom(
    op: CallContext, dst: Tile, key: tuple[Value, ...], counter: tuple[Value, ...], *, rounds: int = 10
) -> None:
    """Random bits from Philox4x32, with a key of two 32-bit words and a counter of four, least significant first.

    On A5, columns 4n to 4n + 3 come from `counter + n`, and a row of C valid columns advances the counter by
    `64 * (ceil(C / 256) - 1) + (C - 1) % 64 + 1`. `generic` follows upstream's CPU simulator instead: in each 256
    columns, `counter + n` fills columns n, 64 + n, 128 + n and 192 + n, and then the counter advances by a quarter
    of the tile's width. Either way, rows can repeat one another unless the width is a multiple of 256.
    """
    op.vector(dst)
    if (len(key), len(counter)) != (2, 4) or rounds not in (7, 10):
        message = "the key has {} words, the counter {}, and there are {} rounds"
        op.refuse(message, len(key), len(counter), rounds, fix="give 2 and 4 words, and 7 or 10 rounds")
    last = maximum(op.valid(dst)[1] - 1, 0)
    row, col = ROW.convert(i64), COL.convert(i64)
    if op.on_device:
        advance, which = row * formulas.scalar(last // 256 * 64 + last % 64 + 1) + (col >> 2), COL
    else:
        advance, which = (
            (row * formulas.scalar(last // 256 + 1) + (col >> 8)) * (dst.spec.cols // 4) + (col & 63),
            COL >> 6,
        )
    carry, words = advance, []
    for word in counter:
        carry = carry + op.scalar(word, u32).convert(i64)
        words.append(carry.convert(u32))
        carry = carry >> 32
    words = _philox(words, [op.scalar(word, u32) for word in key], rounds)
    low, high = (formulas.where((which & 1).eq(0), *words[k : k + 2]) for k in (0, 2))
    op.write(op.region(dst), formulas.where((which & 2).eq(0), low, high))
