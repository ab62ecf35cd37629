"""LLVM's operations on numbers, in terms of `ir.c_types`.

LLVM's integers have no sign, and the IR's do. A result is held unsigned where the operation shows that the C++ type
was, which saves a wrap when the next operation reads it so too. Either way the bits are the same.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ptile.cpp.reader.llvm_text import LlvmInstruction
from ptile.cpp.reader.memory import held_type
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.values import Datum, without_sign
from ptile.ir import c_types
from ptile.ir.expr import Expr, Float, Value, all_of, any_of, apply, cast, negate, select

_READ_UNSIGNED = frozenset({"udiv", "urem", "lshr", "umin", "umax"})
_READ_SIGNED = frozenset({"sdiv", "srem", "ashr", "smin", "smax"})
_WRAPPING = frozenset({"add", "sub", "mul"})  # signed ones come with a test for overflow, or with `nsw`
_OF_FLOATS: dict[str, Callable[[Value, Value], Value]] = {
    "fadd": lambda a, b: a + b,
    "fsub": lambda a, b: a - b,
    "fmul": lambda a, b: a * b,
    "fdiv": c_types.ratio,
    "frem": lambda a, b: apply("fmod", a, b),
}


def _sign_bit(x: Value) -> Value:
    return apply("f64_bits", x) < 0


def _ceil(x: Value) -> Value:
    return -apply("floor", -x)


def _trunc(x: Value) -> Value:
    return select(_sign_bit(x), _ceil(x), apply("floor", x))


_FLOAT_INTRINSICS: dict[str, Callable[..., Value]] = {
    "fabs": lambda x: apply("abs", x),
    "sqrt": c_types.root,
    "pow": lambda a, b: apply("pow", a, b),
    "floor": lambda x: apply("floor", x),
    "ceil": _ceil,
    "trunc": _trunc,
    "round": lambda x: select(abs(x - _trunc(x)) >= 0.5, _trunc(x) + select(x < 0, Float(-1.0), Float(1.0)), _trunc(x)),
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), lambda x: apply("rint", x)),
    "minnum": lambda a, b: select(any_of(b < a, a != a), b, a),
    "maxnum": lambda a, b: select(any_of(b > a, a != a), b, a),
    "copysign": lambda a, b: select(_sign_bit(b), -apply("abs", a), apply("abs", a)),
}


def gives_unsigned(instruction: LlvmInstruction) -> bool:
    return instruction.op in _READ_UNSIGNED or (instruction.op in _WRAPPING and "nsw" not in instruction.flags)


def binary(state: LiftState, instruction: LlvmInstruction, a: Datum, b: Datum) -> Datum:
    op, type = instruction.op, held_type(instruction.type)
    if op in _OF_FLOATS:
        return Datum(c_types.narrowed(_OF_FLOATS[op](a.value, b.value), type), type)
    if not (a.is_number and b.is_number):
        return _of_addresses(state, op, a, b)
    if op == "xor" and type == "i1" and b.value is True:
        return Datum(negate(a.value), type)
    if gives_unsigned(instruction) or (op not in _READ_SIGNED and a.type[0] == "u" and "nsw" not in instruction.flags):
        type = without_sign(type)
    if op in ("sdiv", "srem", "udiv", "urem") and not isinstance(b.value, Expr) and b.value == 0:
        return Datum(0, type)  # the sanitizer's check has ended the run before
    return Datum(c_types.arithmetic(op, a.held_as(type).value, b.held_as(type).value, type), type)


def _of_addresses(state: LiftState, op: str, a: Datum, b: Datum) -> Datum:
    """Integers that were pointers. An argument counts as starting at a multiple of every alignment."""
    if op == "add" and a.is_number:
        a, b = b, a
    if op == "sub" and not a.is_number and not b.is_number:
        message = "two pointers into different arrays are subtracted"
        state.check(a.which == b.which, "out-of-bounds", message, fix="subtract offsets into one array")
        return Datum(a.value - b.value, "i64")
    if b.is_number and a.offsets is None:
        result = c_types.arithmetic(op, a.value, b.value, "i64")
        is_constant = not isinstance(b.value, Expr)
        if op in ("add", "sub") or (op == "and" and is_constant and b.value < 0):
            return replace(a, value=result)
        if op in ("and", "urem") and is_constant:
            return Datum(result, "i64")
    state.refuse(
        f"`{op}` on the address of an argument or a variable", "compute with offsets, and add them to the pointer"
    )


def compare(instruction: LlvmInstruction, a: Datum, b: Datum) -> Datum:
    test, type = instruction.detail, a.type if isinstance(a.value, Expr) else b.type
    if instruction.op == "fcmp":
        return Datum(_float_test(test, a.value, b.value), "i1")
    if a.is_number and b.is_number:
        type = {"u": without_sign(type), "s": type.removeprefix("u")}.get(test[0], type)
        return Datum(c_types.compare(test, a.held_as(type).value, b.held_as(type).value, type), "i1")
    if test not in ("eq", "ne"):
        return Datum(c_types.related(test[1:], a.value, b.value), "i1")
    equal = bool(a.bases & b.bases) and all_of(a.which == b.which, a.value == b.value)
    return Datum(equal if test == "eq" else negate(equal), "i1")


def _float_test(test: str, a: Value, b: Value) -> Value:
    """A test that starts with `o` is false for a NaN, and one that starts with `u` is true."""
    if test in ("true", "false"):
        return test == "true"
    if test in ("ord", "one"):
        return all_of(a == a, b == b) if test == "ord" else any_of(a < b, b < a)
    if test[0] == "o":
        return c_types.related(test[1:], a, b)
    opposite = {"no": "ord", "eq": "one", "ne": "oeq", "lt": "oge", "le": "ogt", "gt": "ole", "ge": "olt"}
    return negate(_float_test(opposite[test[1:]], a, b))


def convert(instruction: LlvmInstruction, datum: Datum) -> Datum:
    op, type, value = instruction.op, held_type(instruction.type), datum.value
    if op in ("ptrtoint", "inttoptr", "addrspacecast"):
        op = "trunc" if op == "ptrtoint" else "zext"
        if type == datum.type:
            return datum
    if op in ("zext", "uitofp"):
        value = c_types.unsigned(value, datum.type)
    elif op in ("sext", "sitofp"):
        value = c_types.signed(value, datum.type)
    if op in ("trunc", "fptrunc"):
        value = c_types.narrowed(value, type)
    elif op in ("uitofp", "sitofp"):
        value = c_types.to_float(value, type, is_u64=op == "uitofp" and datum.type == "i64")
    elif op in ("fptoui", "fptosi"):
        value = c_types.to_integer(value, type, op == "fptoui")
    elif op == "bitcast":
        value = c_types.bit_cast(value, datum.type, type)
    return Datum(value, type)


def with_overflow(state: LiftState, instruction: LlvmInstruction, a: Datum, b: Datum) -> tuple[Datum, Datum]:
    """The result of `llvm.sadd.with.overflow` and its kin, and whether it overflowed.

    The sanitizer ends the run at an overflow, so its result needs no wrap. In 64 bits the IR's own arithmetic does so.
    """
    name, type = instruction.detail.split(".")[1], instruction.type.fields[0].name
    is_sanitizers = "nosanitize" in instruction.flags
    if not (a.is_number and b.is_number):  # no address is near the ends of its type
        return _of_addresses(state, name[1:], a, b), Datum(False, "i1")
    if type == "i64" or name == "umul":
        if name[0] == "u":
            state.refuse("this built-in test for overflow", "compare the operands instead")
        if not (is_sanitizers and any(isinstance(datum.value, Expr) for datum in (a, b))):
            # A result that has wrapped is at least 2**64 from the true one, which floats are exact enough to show.
            result = state.hold(apply(f"w{name[1:]}", a.value, b.value))
            error = apply(name[1:], cast(a.value, "float"), cast(b.value, "float")) - result
            return Datum(result, type), Datum(apply("lt", 2.0**62, apply("abs", error)), "i1")
        exact = apply(name[1:], a.value, b.value)  # the test reads it, so that it is computed even if it is unused
        return Datum(state.hold(exact), type), Datum(exact != apply(f"w{name[1:]}", a.value, b.value), "i1")
    held = without_sign(type) if name[0] == "u" else type
    exact = state.hold(apply(name[1:], a.held_as(held).value, b.held_as(held).value))
    wrapped = c_types.narrowed(exact, held)
    return Datum(exact if is_sanitizers and isinstance(exact, Expr) else wrapped, held), Datum(wrapped != exact, "i1")


def intrinsic(state: LiftState, instruction: LlvmInstruction, operands: list[Datum]) -> Datum:
    name, type = instruction.detail.split(".")[1], instruction.type.name
    first = operands[0]
    if name in _FLOAT_INTRINSICS:
        return Datum(c_types.narrowed(_FLOAT_INTRINSICS[name](*(datum.value for datum in operands)), type), type)
    if name in ("smin", "smax", "umin", "umax"):
        return binary(state, replace(instruction, op=name), *operands)
    if name == "abs":
        return Datum(c_types.narrowed(apply("abs", c_types.signed(first.value, first.type)), type), type)
    if name == "expect":
        return first
    if name in ("ctpop", "ctlz", "cttz", "bswap"):
        return Datum(c_types.narrowed(_of_bits(name, state.hold(first.value), c_types.width(type)), type), type)
    if name == "is" and not isinstance(classes := operands[1].value, Expr) and classes in _CLASSES:
        return Datum(_CLASSES[classes](first.value), "i1")
    state.refuse(f"the scalar function `{name}`", "compute it on a tile: a device's scalar unit has no such function")


# The masks of `llvm.is.fpclass` for isnan, isinf and isfinite
_CLASSES: dict[int, Callable[[Value], Value]] = {
    3: lambda x: x != x,
    516: lambda x: abs(x) == math.inf,
    504: lambda x: abs(x) < math.inf,
}


def _of_bits(name: str, value: Value, width: int) -> Value:
    if name == "bswap":
        result: Value = 0
        for k in range(0, width, 8):
            result |= apply("wshl", value >> k & 255, width - 8 - k)
        return result
    if name == "ctpop":
        return sum((value >> k & 1 for k in range(width)), start=0)
    bits = [apply("wshl", value, 63 - k) if name == "cttz" else value >> k for k in range(width)]
    return sum((cast(part == 0, "int") for part in bits), start=0)
