"""`arith` and `math`, with MLIR's meaning: narrow integers wrap, quotients truncate, and floats round at each step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptile.errors import PtileError
from ptile.ir.context import require
from ptile.ir.expr import Float, Value, all_of, apply, cast, kind_of, maximum, minimum, negate, select
from ptile.ir.join_values import Mismatch, zipped
from ptile.ir.program import IDENTITY
from ptile.ir.scalars import INT_MIN
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.scalars import INTEGER_BITS, kind_of_type, narrowed, ratio, root, truncated
from ptile.pto.syntax.literals import HexLiteral
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import Shaped, agree

CHOICE_FIX = "only numbers, tiles of one type and views of one argument can depend on a run-time path"
_WRAPPING = {"addi": "add", "subi": "sub", "muli": "mul", "shli": "shl"}
_EXACT = {"andi": "and", "ori": "or", "xori": "xor", "minsi": "min", "maxsi": "max", "shrsi": "shr"}
_EXACT |= {"floordivsi": "floordiv", "divsi": "truncdiv", "remsi": "truncmod"}
_UNSIGNED = {"divui": "floordiv", "remui": "mod", "shrui": "shr", "minui": "min", "maxui": "max"}
_INTEGER_TESTS = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_RELATIONS = ("eq", "gt", "ge", "lt", "le", "ne")
_FLOAT_TESTS = ("false", *(f"o{r}" for r in _RELATIONS), "ord", *(f"u{r}" for r in _RELATIONS), "uno", "true")
_OPPOSITES = {"true": "false", "uno": "ord", "ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt"}


def _scalar_type(op: SyntaxOperation, *kinds: str) -> str:
    type = result_type(op, str)
    if kind_of_type(type) not in kinds:
        raise PtileError("operand", f"`{op.name}` cannot give {type}", "use the operation for that type")
    return type


def _operands(r: Reader, op: SyntaxOperation, type: object, *kinds: str) -> list[Value]:
    roles = [role for role in ("a", "b") if role in op.operands]
    for role in roles:
        if r.type_of(op, role) != type:
            raise r.mismatch(op, op.operands[role][0], str(type))
    return [r.scalar(op, role, *kinds) for role in roles]


def _from_bits(bits: int, type: str) -> Value:
    width = 16 if type == "bf16" else int(type[1:])
    raw = np.array(bits % (1 << width), f"u{width // 8}")
    return Float(float((raw.astype("u4") << 16).view("f4") if type == "bf16" else raw.view(f"f{width // 8}")))


@handles("arith.constant")
def _constant(r: Reader, op: SyntaxOperation) -> Any:
    if op.types and isinstance(op.types[0], Shaped) and op.types[0].kind == "vector":
        return Counts()
    type, value = _scalar_type(op, "bool", "int", "float"), op.attributes.get("value")
    if kind_of_type(type) == "float" and isinstance(value, int | float):
        if isinstance(value, HexLiteral):
            return _from_bits(value, type)
        return narrowed(Float(float(value)), type)
    bits = INTEGER_BITS.get(type, 1)
    if not isinstance(value, int) or not -(1 << bits - 1) <= value < 1 << bits:
        raise PtileError("operand", f"{value!s:.40} is not a value of {type}", "change the constant or its type")
    return narrowed((value - INT_MIN) % (1 << 64) + INT_MIN, type)


class Counts:
    """A `vector<4xi16>`, into which `tmrgsort` counts. No operation reads one."""


def _unsigned(r: Reader, op: SyntaxOperation, value: Value, type: str) -> Value:
    """The same bits, read as a number without a sign."""
    if type == "i1" or type.startswith("u") or r.signs.holds(value):
        return cast(value, "int")
    if INTEGER_BITS[type] < 64:
        return value & (1 << INTEGER_BITS[type]) - 1
    message = "{} stands for an unsigned number of 2**63 or more"
    require(value >= 0, "limit", op.name, message, value, fix="use the signed operation, or a narrower type")
    return value


@handles(*(f"arith.{name}" for name in (*_WRAPPING, *_EXACT, *_UNSIGNED, "ceildivsi", "ceildivui")))
def _integer(r: Reader, op: SyntaxOperation) -> Value:
    name, type = op.name.removeprefix("arith."), _scalar_type(op, "int", "bool")
    a, b = _operands(r, op, type, "int", "bool")
    if name in _WRAPPING:
        return narrowed(apply(_WRAPPING[name], a, b), type)
    if name.endswith("ui"):
        a, b = _unsigned(r, op, a, type), _unsigned(r, op, b, type)
        return narrowed(apply(_UNSIGNED[name], a, b) if name in _UNSIGNED else (a + b - 1) // b, type)
    if name == "ceildivsi":
        return 0 - (0 - a) // b
    floors = name in ("divsi", "remsi") and r.signs.holds(a) and r.signs.holds(b)
    result = apply({"divsi": "floordiv", "remsi": "mod"}[name] if floors else _EXACT[name], a, b)
    return narrowed(result, type) if type == "i1" else result


def _is_nan(x: Value) -> Value:
    return apply("ne", x, x)


def _remainder(a: Value, b: Value) -> Value:
    size = apply("mod", abs(a), abs(b))
    return select(a < 0, -size, size)


_FLOAT: dict[str, Callable[..., Value]] = {
    "arith.addf": lambda a, b: a + b,
    "arith.subf": lambda a, b: a - b,
    "arith.mulf": lambda a, b: a * b,
    "arith.divf": ratio,
    "arith.remf": _remainder,
    "arith.minimumf": lambda a, b: select(_is_nan(b), b, minimum(a, b)),
    "arith.maximumf": lambda a, b: select(_is_nan(b), b, maximum(a, b)),
    "arith.minnumf": lambda a, b: select(_is_nan(a), b, minimum(a, b)),
    "arith.maxnumf": lambda a, b: select(_is_nan(a), b, maximum(a, b)),
    "arith.negf": lambda a: -a,
    "math.absf": abs,
    "math.floor": lambda a: apply("floor", a),
    "math.ceil": lambda a: -apply("floor", -a),
    "math.roundeven": lambda a: apply("rint", a),
    "math.sqrt": root,
    "math.powf": lambda a, b: apply("pow", a, b),
}


@handles(*_FLOAT)
def _float(r: Reader, op: SyntaxOperation) -> Value:
    type = _scalar_type(op, "float")
    return narrowed(_FLOAT[op.name](*_operands(r, op, type, "float")), type)


@handles("math.absi")
def _magnitude(r: Reader, op: SyntaxOperation) -> Value:
    type = _scalar_type(op, "int")
    return narrowed(abs(_operands(r, op, type, "int")[0]), type)


def _predicate(op: SyntaxOperation, names: tuple[str, ...]) -> str:
    name = op.attributes.get("predicate")
    if isinstance(name, int) and 0 <= name < len(names):
        return names[name]
    if name not in names:
        raise PtileError("syntax", f"`{op.name}` has no test `{name!s:.40}`", f"use one of: {', '.join(names)}")
    return str(name)


def _compare(relation: str, a: Value, b: Value) -> Value:
    return apply(relation.replace("g", "l"), b, a) if relation[0] == "g" else apply(relation, a, b)


@handles("arith.cmpi")
def _compare_integers(r: Reader, op: SyntaxOperation) -> Inferred:
    test, type = _predicate(op, _INTEGER_TESTS), r.type_of(op, "a")
    a, b = _operands(r, op, type, "int", "bool")
    if test[0] == "u" and type != "i1" and not (r.signs.holds(a) and r.signs.holds(b)):
        a, b = a ^ INT_MIN, b ^ INT_MIN
    elif test[0] == "s" and type == "i1":  # true is -1
        a, b = b, a
    return Inferred(_compare(test[-2:], a, b), "i1")


@handles("arith.cmpf")
def _compare_floats(r: Reader, op: SyntaxOperation) -> Inferred:
    test, (a, b) = _predicate(op, _FLOAT_TESTS), _operands(r, op, r.type_of(op, "a"), "float")
    opposite, test = test in _OPPOSITES, _OPPOSITES.get(test, test)
    ordered = all_of(apply("eq", a, a), apply("eq", b, b))
    special = {"false": False, "ord": ordered, "one": all_of(ordered, apply("ne", a, b))}
    result = special[test] if test in special else _compare(test[1:], a, b)
    return Inferred(negate(result) if opposite else result, "i1")


@handles("arith.select")
def _select(r: Reader, op: SyntaxOperation) -> Any:
    condition, type = r.scalar(op, "condition", "bool"), result_type(op, object)
    for role in ("a", "b"):
        if not agree(r.type_of(op, role), op.types[0]):
            raise r.mismatch(op, op.operands[role][0], str(type))
    try:
        return zipped(r.one(op, "a", object), r.one(op, "b", object), lambda a, b: select(condition, a, b))
    except Mismatch as mismatch:
        raise PtileError("operand", f"a run-time condition cannot choose this: {mismatch}", CHOICE_FIX) from None


def _cast_operands(
    r: Reader, op: SyntaxOperation, source: tuple[str, ...], result: tuple[str, ...]
) -> tuple[Value, str, str]:
    return r.scalar(op, "a", *source), str(r.type_of(op, "a")), _scalar_type(op, *result)


@handles("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui", "arith.trunci")
@handles("builtin.unrealized_conversion_cast")
def _resize(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int", "bool"), ("int", "bool"))
    before, after = INTEGER_BITS.get(source, 1), INTEGER_BITS.get(type, 1)
    if after <= before:
        return narrowed(value, type)
    if op.name.endswith("ui"):
        return _unsigned(r, op, value, source)
    return narrowed(value, type) if type[0] == "u" else select(value, -1, 0) if source == "i1" else value


@handles("arith.sitofp", "arith.uitofp")
def _to_float(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int", "bool"), ("float",))
    if op.name == "arith.uitofp":
        value = _unsigned(r, op, value, source)
    return narrowed(cast(select(value, -1, 0) if kind_of(value) == "bool" else value, "float"), type)


@handles("arith.fptosi", "arith.fptoui")
def _to_integer(r: Reader, op: SyntaxOperation) -> Value:
    value, _, type = _cast_operands(r, op, ("float",), ("int",))
    return narrowed(truncated(value), type)


@handles("arith.extf", "arith.truncf")
def _round(r: Reader, op: SyntaxOperation) -> Value:
    value, _, type = _cast_operands(r, op, ("float",), ("float",))
    return value if op.name == "arith.extf" else narrowed(value, type)


@handles("arith.bitcast")
def _bitcast(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int",), ("float",))
    if not isinstance(value, int) or not type.endswith(str(INTEGER_BITS[source])):
        message = "ptile has `arith.bitcast` only from a constant integer to a float of its width"
        raise PtileError("operand", message, "reinterpret a tile with pto.bitcast")
    return _from_bits(value, type)


_IDENTITY = {f"pto.get_{var.name}": var for var in IDENTITY}


@handles(*_IDENTITY)
def _identity(r: Reader, op: SyntaxOperation) -> Inferred:
    return Inferred(_IDENTITY[op.name], "i64")
