"""Arithmetic on whole tiles: elementwise, with a scalar, broadcast, partial and reduced."""

import operator

import numpy as np

from tests.support.form_cases.cases import (
    A2A3,
    A5,
    ALL,
    COLS,
    ENGINES,
    GENERIC,
    ROWS,
    case,
    numbers,
    out,
    scratch,
    tile,
)

f16, f32, i8, i16, i32 = np.float16, np.float32, np.int8, np.int16, np.int32
a, b, c = (numbers(seed=seed) for seed in range(3))
i, j = (numbers(i32, seed=seed, low=-3000, high=3000) for seed in range(2))
s, t = i.astype(i16), j.astype(i16)
h, g = a.astype(f16), b.astype(f16)
counts = abs(t) % 16
CLOSE = 2e-6
COMMUTATIVE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def relu(x):
    return np.maximum(x, 0)


def truncated(x, y):
    return np.trunc(np.float64(x) / y).astype(i32)


def at_both_precisions(form, *operands, **options):
    """A case, and again with `HIGH_PRECISION`, which changes no value on `generic`."""
    case(form, *operands, **options)
    case(form, *operands, **options | {"on": GENERIC, "precision": "HIGH_PRECISION"})


for name, function in (COMMUTATIVE | {"sub": np.subtract}).items():
    for x, y, scalar in ((a, b, 1.5), (h, g, -0.75), (s, t, 77)):  # the products of i16 wrap
        at_both_precisions(f"t{name}", out(function(x, y)), x, y)
        at_both_precisions(f"t{name}s", out(function(x, scalar)), x, scalar)
for name, function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    at_both_precisions(f"t{name}", out(function(s, t)), s, t)
    at_both_precisions(f"t{name}s", out(function(s, 0x1A5)), s, 0x1A5)
for name, function in {"shl": operator.lshift, "shr": operator.rshift}.items():
    for x, by in ((s, counts), (s.view(np.uint16), counts.view(np.uint16))):
        at_both_precisions(f"t{name}", out(function(x, by)), x, by)
        at_both_precisions(f"t{name}s", out(function(x, 5)), x, 5)
for name, function, x, y, scalar, rtol in (
    ("div", np.divide, a, b, 0.75, 0),
    ("fmod", np.fmod, a, b, -1.75, 1e-30),
    ("rem", np.remainder, a, b, -1.75, 1e-30),  # only the sign of a zero may differ
    ("pow", np.power, abs(a), b / 4, 1.5, 1e-5),
):
    at_both_precisions(f"t{name}", out(function(x, y)), x, y, rtol=rtol)
    at_both_precisions(f"t{name}s", out(function(x, scalar)), x, scalar, rtol=rtol)
at_both_precisions("tdivs-1", out(3 / a), 3.0, a)
case("tdiv", out(truncated(i, j // 64 | 1)), i, j // 64 | 1, on=A5)
case("tdivs", out(truncated(i, -7)), i, -7)
case("tdivs-1", out(truncated(100_000, i)), 100_000, i)
case("trem", out(i % j), i, j)
case("tfmod", out(np.fmod(i, j)), i, j, on=A5)
case("tpow", out(i ** (j % 5)), i, j % 5)
case("texpands", out(np.full(a.shape, 0.1, f16)), 0.1)

for name, x, want, rtol in (
    ("tabs", a, abs(a), 0),
    ("tneg", a, -a, 0),
    ("tnot", s, ~s, 0),
    ("trelu", a, relu(a), 0),
    ("texp", a, np.exp(a), CLOSE),
    ("tlog", abs(a), np.log(abs(a)), CLOSE),
    ("tsqrt", abs(a), np.sqrt(abs(a)), 0),
    ("trsqrt", abs(a), abs(a) ** -0.5, CLOSE),
    ("trecip", a, 1 / a, 0),
):
    at_both_precisions(name, out(want), x, rtol=rtol)

# Fused
at_both_precisions("tlrelu", out(np.where(a > 0, a, a / 8)), a, 0.125)
at_both_precisions("tprelu", out(np.where(a > 0, a, a * b)), a, b)
at_both_precisions("taddrelu", out(relu(a + b)), a, b, on=A2A3)
at_both_precisions("tsubrelu", out(relu(a - b)), a, b)
case("tmuladddst", tile(c, a * b + c), a, b)
case("tfusedmuladd", tile(c, a * c + b), a, b)
case("tfusedmuladdrelu", tile(c, relu(a * c + b)), a, b)
case("taxpy", tile(c, c + 2.5 * a), a, 2.5)
case("taxpy", tile(c, c + 0.0999755859375 * a), h, 0.1)  # the f16 nearest to 0.1
case("taddc", out(a + b + c), a, b, c, on=GENERIC)
case("tsubc", out(a - b + c), a, b, c, on=GENERIC)
case("taddsc", out(a + 7 + b), a, 7.0, b, on=GENERIC)
case("tsubsc", out(a - 7 + b), a, 7.0, b, on=GENERIC)
for name, function in {"taddreluconv": np.add, "tsubreluconv": np.subtract}.items():
    case(name, out(function(a * 8191, b).clip(0, 65504).astype(f16)), a * 8191, b)
    case(name, out(np.rint(function(h * 16, g)).clip(0, 127).astype(i8)), h * 16, g)
    case(name, out(function(s // 16, t // 16).clip(0, 127).astype(i8)), s // 16, t // 16)
case("tadddeqrelu", out(((i + j) * 12.5).clip(0, 65504).astype(f16)), i, j, 12.5)

# Comparison and selection. 64 columns fill whole bytes of the mask.
x, y = np.round(a[:, :64] / 4), np.round(b[:, :64] / 4)
for mode in ("EQ", "NE", "LT", "LE", "GT", "GE"):
    for form, second, values in (("tcmp", y, y), ("tcmps", 1.0, 1.0), ("tcmps-1", y, y[0, 0])):
        case(form, out(np.packbits(getattr(operator, mode.lower())(x, values), 1, bitorder="little")), x, second, mode)
mask = np.packbits(c > 0, 1, bitorder="little")
case("tsel", out(np.where(c > 0, a, b)), mask, a, b)
case("tsels", out(np.where(c > 0, a, 9)), mask, a, scratch(), 9.0)
case("tsels-1", out(np.where(c > 0, s, -9)), mask, s, -9)

# Conversion, worked by hand
HALVES = f32([[-2.5, -1.5, -0.75, 0.5, 1.25, 1.5, 2.5, 3.75]])
BETWEEN_HALVES = f32([[2049, 2051, 2050, -2049, 4097, -4103]])  # f16 has steps of 2 from 2048, and of 4 from 4096
for mode, whole, narrow in (
    ("CAST_NONE", [-2, -1, 0, 0, 1, 1, 2, 3], [2048, 2052, 2050, -2048, 4096, -4104]),
    ("CAST_RINT", [-2, -2, -1, 0, 1, 2, 2, 4], [2048, 2052, 2050, -2048, 4096, -4104]),
    ("CAST_ROUND", [-3, -2, -1, 1, 1, 2, 3, 4], [2050, 2052, 2050, -2050, 4096, -4104]),
    ("CAST_FLOOR", [-3, -2, -1, 0, 1, 1, 2, 3], [2048, 2050, 2050, -2050, 4096, -4104]),
    ("CAST_CEIL", [-2, -1, 0, 1, 2, 2, 3, 4], [2050, 2052, 2050, -2048, 4100, -4100]),
    ("CAST_TRUNC", [-2, -1, 0, 0, 1, 1, 2, 3], [2048, 2050, 2050, -2048, 4096, -4100]),
    ("CAST_ODD", None, [2050, 2050, 2050, -2050, 4100, -4100]),
):
    for form, tmp in (("tcvt", []), ("tcvt-1", [scratch()])):
        case(form, out(f16([narrow])), BETWEEN_HALVES, *tmp, mode)
        if whole:
            case(form, out(i32([whole])), HALVES, *tmp, mode)
wide = i * 40
for form, tmp in (("tcvt", []), ("tcvt-1", [scratch()])):
    case(form, out(wide.astype(i16)), wide, *tmp)
    case(form, out(wide.astype(i16)), wide, *tmp, sat_mode="OFF")
    case(form, out(wide.clip(-32768, 32767).astype(i16)), wide, *tmp, sat_mode="ON")
    case(form, out(wide.clip(-65504, 65504).astype(f16)), wide.astype(f32), *tmp, need_set_ctrl=False)
case("tpack", out(wide.astype(np.uint16)), wide, on=A5)

# Broadcast and partial
column, row = b[:, :1], b[:1]
case("trowexpand", out(np.repeat(column, COLS, 1)), b)
case("tcolexpand", out(np.repeat(row, ROWS, 0)), row)
for name, function, rtol in (
    ("add", np.add, 0),
    ("sub", np.subtract, 0),
    ("mul", np.multiply, 0),
    ("div", np.divide, 0),
    ("max", np.maximum, 0),
    ("min", np.minimum, 0),
    ("expdif", lambda x, y: np.exp(x - y), CLOSE),
):
    at_both_precisions(f"trowexpand{name}", out(function(a, column)), a, column, rtol=rtol)
    case(f"trowexpand{name}", out(function(column, a)), column, a, rtol=rtol)
    block = tile(b[:, :8], shape=(8, 8))  # 32 bytes for each row, which repeat along it
    case(f"trowexpand{name}", out(function(a, b[:, np.arange(COLS) % 8])), a, block, rtol=rtol)
    at_both_precisions(f"tcolexpand{name}", out(function(a, row)), a, row, rtol=rtol)
want = a + b[:, np.arange(COLS) % 8]  # in place: the blocks are read before the result covers them
case("trowexpandadd", out(want, addr=0), a, tile(b[:, :8], want, shape=(8, 96), addr=0), on=GENERIC, engines=ENGINES)
for name, function in COMMUTATIVE.items():
    for part in (np.s_[:3, :], np.s_[:, :41]):
        want, small = a.copy(), tile(b[part], shape=(8, 96))
        want[part] = function(a[part], b[part])
        case(f"tpart{name}", out(want), a, small)
        case(f"tpart{name}", out(want), small, a)
x, y = np.round(a / 4) + 20, np.round(b / 4) + 20  # with many ties
for name, beats in {"tpartargmax": np.greater, "tpartargmin": np.less}.items():
    second = beats(y, x) & (np.arange(ROWS) < 3)[:, None]
    case(name, out(np.where(second, y, x)), x, y[:3], out(np.where(second, j, i)), i, j[:3])

# Reductions
powers = np.sign(a) * f32(2) ** (i % 3 - 1).astype(f32)
for name, function, x in (("sum", np.sum, a), ("prod", np.prod, powers), ("max", np.max, a), ("min", np.min, a)):
    case(f"trow{name}", out(function(x, 1, keepdims=True)), x)
    case(f"tcol{name}", out(function(x, 0, keepdims=True)), x)
    on = ALL if name == "sum" else GENERIC
    case(f"tcol{name}", out(function(x, 0, keepdims=True)), x, scratch(), is_binary=True, on=on)
x = np.round(a / 2) + 20
for name, (where, value) in {"max": (np.argmax, np.max), "min": (np.argmin, np.min)}.items():
    for form, axis in ((f"trowarg{name}", 1), (f"tcolarg{name}", 0)):
        places = out(where(x, axis, keepdims=True).astype(i32))
        case(form, places, x)
        case(f"{form}-1", out(value(x, axis, keepdims=True)), places, x, None)
sums = a[:, ::2] + a[:, 1::2]
case("tpairreducesum", out(np.pad(sums, [(0, 0), (0, COLS // 2)])), a, on=GENERIC)
case("tpairreducesum", tile(c, sums), a, on=("a2a3", "a5"))
