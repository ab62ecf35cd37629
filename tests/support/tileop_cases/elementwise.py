"""TileOps in which each result depends on the elements at its own position."""

import math
from functools import partial

import numpy as np

from tests.support.tileop_cases.drawing import (
    ARITHMETIC,
    BYTES,
    FLOATS,
    INTS,
    LONGS,
    STANDARD,
    WIDE,
    Case,
    F,
    as_scalar,
    case,
    dtype_named,
    wide,
)

REAL_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp2", "expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
}
INSTRUCTIONS = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}
COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater}
COMPARISONS["GE"] = np.greater_equal
NOT_IN_PLACE_ON_A2A3 = "reciprocal bitwise_ands bitwise_ors bitwise_xors bitwise_xor divs".split()  # noqa: SIM905
NOT_IN_PLACE_ON_A2A3 += "mod mods remainder remainders remainder_rs pow pows".split()  # noqa: SIM905
SHIFTABLE, PRODUCTS = "i16 u16 i32 u32 ", FLOATS + "i16 u16 i32 u32 " + LONGS
DIVISIBLE = PRODUCTS.replace("bf16", "")


def finish(draw, want, *sources, dtype=None, **options):
    want = np.broadcast_to(want, draw.shape).astype(dtype or (bool if want.dtype == bool else draw.dtype))
    alike = [
        k
        for k, x in enumerate(sources, 1)
        if (getattr(x, "shape", 0), getattr(x, "dtype", 0)) == (want.shape, want.dtype)
    ]
    allowed = draw.target != "a2a3" or draw.name not in NOT_IN_PLACE_ON_A2A3
    return draw.result(want, *sources, in_place=tuple(alike) * allowed, **options)


def of_one(name, meaning, *dtypes, ulps=0, **more):
    @case(name, *dtypes, **more)
    def build(draw):
        x = draw.values(draw.narrower())
        promoted = np.float32 if ulps and not draw.is_float else None
        return finish(draw, meaning(x.astype(float) if promoted else wide(x)), x, dtype=promoted, ulps=ulps)


for name, meaning in REAL_FUNCTIONS.items():
    of_one(name, meaning, FLOATS + INTS * (name in ("exp2", "expm1")), ulps=5)
for name, meaning in INSTRUCTIONS.items():
    of_one(name, meaning, F, generic="bf16", ulps=2)
for name in ("ceil", "floor", "trunc"):
    of_one(name, getattr(np, name), FLOATS + "i16 i32", generic=WIDE + "f64")
of_one("reciprocal", np.reciprocal, F, generic="bf16 f64")
of_one("abs", np.abs, F, ARITHMETIC + "i8", WIDE + "f64")
of_one("relu", lambda x: np.where(x < 0, 0, x), F + "i32", generic=WIDE + "f64")
of_one("bitwise_not", np.invert, INTS + "bool", generic=LONGS)
of_one("sign", lambda x: (x > 0).astype(int) - (x < 0), FLOATS + "i8 i16 i32", generic="i64 f64")
of_one("signbit", np.signbit, STANDARD + "bool", generic=LONGS + "f64")
of_one("is_nan", np.isnan, FLOATS, generic="f64")
of_one("is_finite", np.isfinite, STANDARD, WIDE, "f64")
of_one("logical_not", np.logical_not, STANDARD + "bool", WIDE + "bool", "f64")


@case("round", FLOATS + "i16 i32")
def _round(draw):
    decimals = draw.integer(-2, 2)
    x = draw.values(draw.narrower()) if draw.is_float or decimals >= 0 else draw.small(most=20000)
    want = np.round(x.astype(np.float32) if draw.is_float else x, decimals)
    return finish(draw, want, x, call=partial(draw.op, decimals=decimals))


@case("cast", "f32 f16 bf16 i32 i16 bool")
def _cast(draw):
    to = {"float32": "f32 f16 bf16 i32 bool", "int32": "f32 i16 bool", "bool": "f32 f16 u8"}.get(draw.dtype.name, "f32")
    dtype, (mode, rounding) = dtype_named(draw.choice(*to.split())), draw.choice(("RINT", np.rint), ("FLOOR", np.floor))
    x = draw.values()
    if draw.is_float and (dtype.kind == "i" or dtype == draw.dtype):
        x = np.nan_to_num(x, posinf=9, neginf=-9)
        return finish(draw, rounding(x), x, dtype=dtype, call=partial(draw.op, mode=f"CAST_{mode}"))
    return finish(draw, x, x, dtype=dtype)


def any_values(draw, shapes):
    return [draw.values(shape) for shape in shapes]


def exact_quotients(draw, shapes):
    """No divisor is 0, and a device's rounded steps lose nothing. A5's 64-bit remainders differ for negative ones."""
    a, b = (draw.small(shape, most=most) for shape, most in zip(shapes, (99, 9)))
    b = np.where(b == 0, 4, b).astype(b.dtype)
    return (np.abs(a), np.abs(b)) if a.itemsize == 8 else (a, b)


def nonzero_divisors(draw, shapes):
    a, b = any_values(draw, shapes)
    return a, b if draw.is_float else np.where(b == 0, 3, b).astype(b.dtype)


def powers(draw, shapes):
    base, exponent = (draw.small(shape, most=5) for shape in shapes)
    return np.where(base == 0, 2, base).astype(draw.dtype), exponent if draw.is_float else np.abs(exponent)


def counts(draw, shapes):
    return draw.values(shapes[0]), draw.small(shapes[1], most=10 * draw.dtype.itemsize)


def quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def floored(dtype):
    def meaning(a, b):
        if a.dtype.kind == "f":
            return np.floor(a / b if dtype == np.float64 else np.float32(a) / np.float32(b))
        return a // b

    return meaning


# The name of the form with two tensors, that with a scalar, the meaning, the operands, and the dtypes
PAIRS = [
    ("add", "adds", np.add, any_values, (ARITHMETIC, WIDE, "f64")),
    ("sub", "subs", np.subtract, any_values, (ARITHMETIC, WIDE, "f64")),
    ("mul", "muls", np.multiply, any_values, (ARITHMETIC, PRODUCTS, BYTES + "f64")),
    ("div", "divs", quotient, nonzero_divisors, (F, DIVISIBLE, WIDE + "f64")),
    ("max", "maxs", np.maximum, any_values, (ARITHMETIC, WIDE, "f64")),
    ("min", "mins", np.minimum, any_values, (ARITHMETIC, WIDE, "f64")),
    ("bitwise_and", "bitwise_ands", np.bitwise_and, any_values, (INTS, INTS, LONGS)),
    ("bitwise_or", "bitwise_ors", np.bitwise_or, any_values, (INTS, INTS, LONGS)),
    ("bitwise_xor", "bitwise_xors", np.bitwise_xor, any_values, (INTS, INTS, LONGS)),
    ("gcd", "gcds", np.gcd, any_values, (INTS, INTS, LONGS)),
    ("mod", "mods", np.fmod, exact_quotients, ("f32", F + SHIFTABLE, WIDE)),
    ("remainder", "remainders", np.remainder, exact_quotients, ("f32 i32", DIVISIBLE, WIDE)),
    ("pow", "pows", np.power, powers, ("f32 " + INTS, F + INTS, WIDE)),
    ("bitlshift", "bitlshifts", np.left_shift, counts, (SHIFTABLE, INTS + LONGS)),
    ("bitrshift", "bitrshifts", np.right_shift, counts, (SHIFTABLE, INTS + LONGS)),
    ("", "floor_divs", None, exact_quotients, ("i32", "i32", WIDE)),
    ("floor_div", "", None, nonzero_divisors, (FLOATS + BYTES + "i32", None, WIDE + "f64")),
    ("", "lrelu", lambda x, s: np.where(x > 0, x, x * s), any_values, (F, F, "bf16")),
    ("copysign", "", np.copysign, any_values, (FLOATS, FLOATS, "f64")),
    ("atan2", "", np.atan2, any_values, (FLOATS,)),
    ("hypot", "", np.hypot, any_values, (FLOATS,)),
    ("expand_exp_dif", "", lambda a, b: np.exp(wide(np.float32(a - b))), any_values, (FLOATS,)),
]
ULPS = {"pow": 16, "pows": 16, "atan2": 5, "hypot": 3, "expand_exp_dif": 2}
UNSIGNED_ZEROS = ("max", "min", "mod", "remainder")  # NumPy's choice of sign for a zero is not the only right one


def of_two(draw, meaning, operands, scalar):
    shapes = (draw.shape, (1,)) if scalar else (draw.narrower(), draw.narrower())
    a, b = operands(draw, shapes)
    want = (meaning or floored(draw.dtype))(wide(a), wide(b))
    if draw.name == "floor_div" and draw.dtype == np.int8 and draw.target != "generic":
        want = (a.astype(int) // b).clip(max=127)
    ulps = ULPS.get(draw.name, 0.1 * draw.name.startswith(UNSIGNED_ZEROS)) * draw.is_float
    spoils = draw.target == "a2a3" and draw.name == "remainder"
    return finish(draw, want, a, as_scalar(b) if scalar else b, ulps=ulps, spoils=spoils)


for of_tensors, with_scalar, meaning, operands, dtypes in PAIRS:
    case(of_tensors, *dtypes)(partial(of_two, meaning=meaning, operands=operands, scalar=False))
    case(with_scalar, *dtypes)(partial(of_two, meaning=meaning, operands=operands, scalar=True))


@case("remainder_rs", "f32 i32", DIVISIBLE, WIDE)
def _remainder_rs(draw):
    scalar, x = exact_quotients(draw, ((1,), draw.shape))
    return finish(draw, wide(scalar) % wide(x), x, as_scalar(scalar), ulps=0.1, spoils=draw.target == "a2a3")


@case("sbitlshift sbitrshift", SHIFTABLE, INTS + LONGS)
def _shift_of_scalar(draw):
    scalar, x = counts(draw, ((1,), draw.narrower()))
    return finish(draw, scalar << x if "lshift" in draw.name else scalar >> x, as_scalar(scalar), x)


@case("axpy", F)
def _axpy(draw):
    total, x = draw.small(), draw.small(draw.narrower(), draw.choice(draw.dtype, np.float16))
    return Case(draw.op, [total, x, 0.5], [total + x / 2], ulps=0.1)


@case("prelu", F, generic="bf16")
def _prelu(draw):
    x, axis = draw.values(), draw.axis()
    weight = draw.values((x.shape[axis],))
    slope = np.expand_dims(wide(weight), [k for k in range(x.ndim) if k != axis % x.ndim])
    made = finish(draw, np.where(x > 0, x, x * slope), x, weight, call=partial(draw.op, axis=axis))
    made.in_place = (1,)
    return made


@case("logical_and", STANDARD + "bool", WIDE + "bool", "f64")
def _logical_and(draw):
    a, b = draw.values(draw.narrower()), draw.small(draw.narrower(), draw.choice("f4", "i1", "?", "i4"), 1)
    return finish(draw, np.logical_and(wide(a), b), a, b)


@case("compare compare_scalar", STANDARD + "bool", WIDE + "bool", "f64")
def _compare(draw):
    mode, packed, scalar = draw.choice(*COMPARISONS), draw.coin(), draw.name != "compare"
    shapes = (draw.shape, draw.shape) if packed else (draw.narrower(), draw.narrower())
    a, b = (draw.choice(draw.values, draw.small)(shape) for shape in (shapes[0], (1,) if scalar else shapes[1]))
    want, call = COMPARISONS[mode](wide(a), wide(b)), partial(draw.op, mode=mode, packed=packed)
    other = as_scalar(b) if scalar else b
    if packed:
        return draw.result(np.packbits(want, -1, "little"), a, other, call=call)
    return finish(draw, want, a, other, call=call)


@case("where where_tt where_ts where_st where_ss", FLOATS + SHIFTABLE, WIDE, "f64")
def _where(draw):
    kinds, packed = draw.name[6:] or draw.choice("tt", "ts", "st", "ss"), draw.coin()
    truths, a, b = (draw.shape if packed else draw.narrower() for _ in range(3))
    truths, a, b = draw.values(truths, bool), *(draw.values(x if k == "t" else (1,)) for k, x in zip(kinds, (a, b)))
    choices = [x if kind == "t" else as_scalar(x) for kind, x in zip(kinds, (a, b))]
    condition, call = np.packbits(truths, -1, "little") if packed else truths, partial(draw.op, packed=packed)
    return finish(draw, np.where(truths, a, b), condition, *choices, call=call)


def per_row(draw, shape, values):
    """As a column, and as the operand, which may be a list."""
    column = values(shape[:-1] + (1,), np.float32)  # noqa: RUF005
    return column, column[..., 0] if len(shape) > 1 and shape[-2] > 1 and draw.coin() else column


@case("quant", "f32")
def _quant(draw):
    x = draw.rng.normal(0, 20, draw.shape).astype(np.float32)
    (scale, scales), (offset, offsets) = (per_row(draw, x.shape, draw.small) for _ in range(2))
    if draw.coin():
        return draw.result(np.rint(x * scale).clip(-128, 127).astype(np.int8), x, scales, spoils=True)
    return draw.result(np.rint(x * scale + offset).clip(0, 255).astype(np.uint8), x, scales, offsets, spoils=True)


@case("dequant", "i8 i16")
def _dequant(draw):
    x = draw.values()
    (scale, scales), (offset, offsets) = (per_row(draw, x.shape, draw.values) for _ in range(2))
    return draw.result(x * scale, x, scales) if draw.coin() else draw.result((x - offset) * scale, x, scales, offsets)


@case("quant_mx", "", FLOATS)
def _quant_mx(draw):
    axis, algorithm, outer = draw.choice(-1, -2), draw.choice("OCP", "NV"), draw.of_rank(2, 3)[:-1]
    x = draw.rng.normal(0, 300, (*outer, draw.choice(64, 128))).astype(draw.dtype)
    peaks = np.abs(wide(x)).reshape(*outer, x.shape[-1] // 32, 32).max(-1)
    exponent = np.floor(np.log2(peaks)) - 8 if algorithm == "OCP" else np.ceil(np.log2(peaks / 448))
    codes = (x / np.repeat(2**exponent, 32, -1)).clip(-448, 448).astype(dtype_named("f8e4m3"))
    exponent = (exponent + 127).astype(np.uint8)
    if axis == -2:
        x, codes, pairs = x.swapaxes(-1, -2).copy(), codes.swapaxes(-1, -2), x.shape[-1] // 64
        exponent = exponent.reshape(*outer, pairs, 2).swapaxes(-2, -3).reshape(*outer[:-1], pairs, 2 * outer[-1])
    return draw.result([codes, exponent], x, call=partial(draw.op, axis=axis, scale_alg=algorithm))
