"""Matrix products, convolution, and the ways out of an accumulator."""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ptile as pt
from tests.support.common import assert_same, refused
from tests.support.form_cases.cases import (
    A5,
    ENGINES,
    GENERIC,
    MemoryOperand,
    case,
    numbers,
    out,
    scene,
    tile,
)
from tests.support.isa import Bench

M, K, N = 13, 29, 27
PHASES = ("Unspecified", "Partial", "Final")  # they order the cube and FIX, and change no value


def acc(before, want=None):
    return tile(before, want, loc="Acc", shape=(16, 32))


for phase, narrow, wide in zip(PHASES, (np.float16, np.int8, np.float32), (np.float32, np.int32, np.float32)):
    for name, rows in (("tmatmul", M), ("tgemv", 1)):
        a, b = numbers(narrow, (rows, K)), numbers(narrow, (K, N), seed=1)
        c, bias = numbers(wide, (rows, N), seed=2), numbers(wide, (1, N), seed=3)
        operands, product = (tile(a, loc="Left"), tile(b, loc="Right")), a.astype(wide) @ b
        case(name, acc(c, product), *operands, phase=phase)
        case(f"{name}_bias", acc(c, product + bias), *operands, tile(bias, loc="Bias"), phase=phase)
        case(f"{name}_acc", acc(-c, c + product), acc(c), *operands, phase=phase, on=GENERIC)
        if name == "tmatmul":
            case("tmatmul_acc-1", acc(c, c + product), *operands, phase=phase)

        a, b = (numbers(ml_dtypes.float8_e4m3fn, shape, low=-8, high=8) for shape in ((rows, 64), (64, N)))
        a_scale, b_scale = (2.0 ** numbers(int, shape, low=-2, high=2) for shape in ((rows, 2), (2, N)))
        product = np.float32((a.astype(float) * a_scale.repeat(32, 1)) @ (b.astype(float) * b_scale.repeat(32, 0)))
        operands = (
            *(tile(a, loc="Left"), tile(a_scale.astype(ml_dtypes.float8_e8m0fnu), loc="ScaleLeft", shape=(16, 2))),
            *(tile(b, loc="Right"), tile(b_scale.astype(ml_dtypes.float8_e8m0fnu), loc="ScaleRight", shape=(2, 32))),
        )
        c, bias = c.astype(np.float32), bias.astype(np.float32)
        case(f"{name}_mx", acc(c, product), *operands, phase=phase, on=A5)
        case(f"{name}_mx", acc(c, product + bias), *operands, tile(bias, loc="Bias"), phase=phase, on=A5)
        case(f"{name}_mx-1", acc(-c, c + product), acc(c), *operands, phase=phase, on=GENERIC)


@scene("tget_scale_addr", ENGINES)
def a5_finds_scales_by_the_address_of_the_operand(engine):
    with pt.Core("a5", engine) as core:
        a = Bench(core).tile(np.ones((16, 64), pt.f8e4m3), loc="Left", addr=2048)
        b, c = Bench(core).tile(np.ones((64, 32), pt.f8e4m3), loc="Right"), pt.Tile(pt.f32, (16, 32), loc="Acc")
        a_scale, b_scale = pt.Tile(pt.f8e8m0, (16, 2), loc="ScaleLeft"), pt.Tile(pt.f8e8m0, (2, 32), loc="ScaleRight")
        with refused("operand", "tget_scale_addr"):
            pt.tmatmul_mx(c, a, a_scale, b, b_scale)
        pt.tget_scale_addr(a_scale, a)
        core.write(a_scale, np.tile([2, 8], (16, 1)))
        core.write(b_scale, 0.5)
        pt.tmatmul_mx(c, a, a_scale, b, b_scale)
        assert (core.read(c) == 32 * 1 + 32 * 4).all()


@scene("set_mad_tf32_mode reset_mad_mode", device=[("a2a3", 11), ("a5", 10)], tie=[("CAST_ROUND", 1), ("CAST_RINT", 0)])
def short_operands(engine, device, tie):
    """The operand lies halfway between 1 and the next number with that many bits of fraction."""
    (target, bits), (mode, steps) = device, tie
    halfway = 1 + 2.0 ** -(bits + 1)
    with pt.Core(target, engine) as core:
        a = Bench(core).tile(np.full((16, 16), halfway, np.float32), loc="Left")
        b, c = Bench(core).tile(np.eye(16, dtype=np.float32), loc="Right"), pt.Tile(pt.f32, (16, 16), loc="Acc")
        pt.set_mad_tf32_mode(a, mode)
        pt.tmatmul(c, a, b)
        assert (core.read(c) == 1 + steps * 2.0**-bits).all()
        pt.reset_mad_mode(a)
        pt.tmatmul(c, a, b)
        assert (core.read(c) == halfway).all()


@scene(
    "set_conv setfmatrix set_img2col_rpt set_img2col_padding timg2col",
    target=["a2a3", "a5"],
    mode=["FMATRIX_A_AUTO", "FMATRIX_B_AUTO", "FMATRIX_A_MANUAL", "FMATRIX_B_MANUAL"],
)
def unfolding(engine, target, mode):
    image = numbers(np.float16, (1, 2, 7, 9, 16))
    padded = np.pad(image, [(0, 0), (0, 0), (2, 0), (1, 3), (0, 0)], constant_values=-1)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, :, ::2]
    unfolded = windows.transpose(0, 2, 3, 1, 5, 6, 4).reshape(4 * 11, 2 * 3 * 2 * 16)
    with pt.Core(target, engine) as core:
        fmap = pt.ConvTile(pt.f16, (1, 2, 8, 12, 16), filter=(3, 2), stride=(2, 1), dilation=(1, 2), pad_value=-1)
        pt.set_conv(fmap, image.shape, (1, 3, 2, 0))
        pt.tload(fmap, image)
        for latch in (pt.setfmatrix, pt.set_img2col_rpt, pt.set_img2col_padding):
            latch(fmap, mode=mode)
        pt.timg2col(left := pt.Tile(pt.f16, (32, 160), loc="Left"), fmap, 8, 32, mode=mode)
        assert_same(core.read(left), unfolded[8:40, 32:])


# Out of an accumulator. A quantisation word has the bits of an f32 scale at its low end.
def words(scales):
    return np.float32(scales).view(np.uint32).astype(np.uint64)


sums, scales = numbers(np.int32, (32, 64), low=-300, high=300), np.arange(1, 65)[None] / 16
source, word = tile(sums, loc="Acc"), int(words(0.25))
fp = tile(words(scales), loc="Scaling")
before = numbers(np.float16, (48, 96))
for relu, kept in (("NoRelu", sums), ("NormalRelu", np.maximum(sums, 0))):
    for suffix, extra, values, src in (
        ("", [], np.float16(kept), tile(np.float32(sums), loc="Acc")),
        ("-1", [word], np.float16(kept * 0.25), source),
        ("_fp", [fp], np.float16(kept * scales), source),
    ):
        plain, zeros = suffix.removesuffix("-1"), np.zeros_like(values)
        for phase in PHASES:
            case(f"tmov{plain}", out(values, loc="Mat"), src, *extra, relu=relu, phase=phase)
            if not plain:
                case("tstore", MemoryOperand(zeros, values), src, *extra, relu=relu, phase=phase)
        case(f"tstore{plain}", MemoryOperand(zeros + 2, values + 2), src, *extra, relu=relu, atomic="AtomicAdd")
        case(f"textract{suffix}", out(values[16:, :32], loc="Mat"), src, *extra, 16, 0, relu=relu)
        inserted = before.copy()
        inserted[16:, 32:] = values
        case(f"tinsert{suffix}", tile(before, inserted, loc="Mat"), src, *extra, 16, 32, relu=relu)
case("tstore_fp", MemoryOperand(np.zeros(sums.shape, np.float16), np.float16(sums * scales)), source, fp)
for form, extra, values in (("textract", [], sums), ("textract-1", [word], sums * 0.25)):
    src = source if extra else tile(np.float32(sums), loc="Acc")
    case(form, out(np.float16(values[:16, 32:]), loc="Mat"), src, *extra, 0, 32)
case("textract_fp", out(np.float16(sums * scales)[:16, 32:], loc="Mat"), source, fp, 0, 32, on=("a2a3", "a5"))
# The word has an offset from bit 37, which is added after rounding. Bit 46 asks for signed bytes.
shifted = np.rint(sums * 0.25) + 5
for dtype, limits, signed in ((np.int8, (-128, 127), 1), (np.uint8, (0, 255), 0)):
    stored = MemoryOperand(np.zeros(sums.shape, dtype), shifted.clip(*limits).astype(dtype))
    case("tstore", stored, source, word | 5 << 37 | signed << 46)

# Into the cube
x = numbers(np.float16, (48, 64))
for loc in ("Left", "Right"):
    case("tmov", out(x, loc=loc), tile(x, loc="Mat"))
    case("textract", out(x[16:, 32:], loc=loc), tile(x, loc="Mat"), 16, 32)
