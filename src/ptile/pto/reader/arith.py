"""`arith` and `math`, with MLIR's meaning: narrow integers wrap, quotients truncate, and floats round at each step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ptile.errors import PtileError
from ptile.ir import c_types
from ptile.ir.c_types import narrowed, ratio, related, root, width
from ptile.ir.expr import Float, Value, all_of, apply, maximum, minimum, negate, select
from ptile.ir.program import IDENTITY
from ptile.ir.tensor import GlobalTensor
from ptile.pto.reader.paths import merged
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.scalars import INTEGER_BITS, kind_of_type
from ptile.pto.syntax.literals import HexLiteral
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import Shaped, agree

_INTEGER = {f"{name}i": name for name in ("add", "sub", "mul", "shl", "and", "or", "xor")}  # with LLVM's names
_INTEGER |= {f"{name}{sign}i": sign + name for name in ("div", "rem", "min", "max") for sign in "su"}
_INTEGER |= {"shrsi": "ashr", "shrui": "lshr"}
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


@handles("arith.constant")
def _constant(r: Reader, op: SyntaxOperation) -> Any:
    if op.types and isinstance(op.types[0], Shaped) and op.types[0].kind == "vector":
        return Counts()
    type, value = _scalar_type(op, "bool", "int", "float"), op.attributes.get("value")
    if kind_of_type(type) == "float" and isinstance(value, int | float):
        if isinstance(value, HexLiteral):
            return c_types.bit_cast(narrowed(int(value) % (1 << 64), "i64"), f"i{width(type)}", type)
        return narrowed(Float(float(value)), type)
    bits = INTEGER_BITS.get(type, 1)
    if not isinstance(value, int) or not -(1 << bits - 1) <= value < 1 << bits:
        raise PtileError("operand", f"{value!s:.40} is not a value of {type}", "change the constant or its type")
    return narrowed(int(value), type)


class Counts:
    """A `vector<4xi16>`, into which `tmrgsort` counts. No operation reads one."""


@handles(*(f"arith.{name}" for name in (*_INTEGER, "floordivsi", "ceildivsi", "ceildivui")))
def _integer(r: Reader, op: SyntaxOperation) -> Value | GlobalTensor:
    name, type = op.name.removeprefix("arith."), _scalar_type(op, "int", "bool")
    for place, step in {"addi": [("a", "b"), ("b", "a")], "subi": [("a", "b")]}.get(name, ()):
        address, other = r.one(op, place, object), r.one(op, step, object)  # an address comes from pto.ptrtoint
        if isinstance(address, GlobalTensor) and not isinstance(other, GlobalTensor) and r.type_of(op, place) == type:
            offset = apply(_INTEGER[name], address.view.offset, r.scalar(op, step))
            return GlobalTensor.of(replace(address.view, offset=offset))
    a, b = _operands(r, op, type, "int", "bool")
    if name.endswith("ui") and type[0] != "u" and type != "i1" and r.bounds.natural(a, b):
        name = name.replace("ui", "si")
    if name in _INTEGER:
        return r.bounds.plain(c_types.arithmetic(_INTEGER[name], a, b, type))
    if name == "ceildivui":
        quotient, rest = (c_types.arithmetic(part, a, b, type) for part in ("udiv", "urem"))
        return c_types.arithmetic("add", quotient, rest != 0, type)
    result = a // b if name == "floordivsi" else 0 - (0 - a) // b
    return narrowed(result, type) if type == "i1" else result


def _is_nan(x: Value) -> Value:
    return apply("ne", x, x)


_FLOAT: dict[str, Callable[..., Value]] = {
    "arith.addf": lambda a, b: a + b,
    "arith.subf": lambda a, b: a - b,
    "arith.mulf": lambda a, b: a * b,
    "arith.divf": ratio,
    "arith.remf": lambda a, b: apply("fmod", a, b),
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


@handles("arith.cmpi")
def _compare_integers(r: Reader, op: SyntaxOperation) -> Inferred:
    test, type = _predicate(op, _INTEGER_TESTS), r.type_of(op, "a")
    a, b = _operands(r, op, type, "int", "bool")
    if test[0] == "u" and r.bounds.natural(a, b):
        return Inferred(related(test[1:], a, b), "i1")
    return Inferred(c_types.compare(test, a, b, str(type)), "i1")


@handles("arith.cmpf")
def _compare_floats(r: Reader, op: SyntaxOperation) -> Inferred:
    test, (a, b) = _predicate(op, _FLOAT_TESTS), _operands(r, op, r.type_of(op, "a"), "float")
    opposite, test = test in _OPPOSITES, _OPPOSITES.get(test, test)
    ordered = all_of(apply("eq", a, a), apply("eq", b, b))
    special = {"false": False, "ord": ordered, "one": all_of(ordered, apply("ne", a, b))}
    result = special[test] if test in special else related(test[1:], a, b)
    return Inferred(negate(result) if opposite else result, "i1")


@handles("arith.select")
def _select(r: Reader, op: SyntaxOperation) -> Any:
    condition, type = r.scalar(op, "condition", "bool"), result_type(op, object)
    for role in ("a", "b"):
        if not agree(r.type_of(op, role), op.types[0]):
            raise r.mismatch(op, op.operands[role][0], str(type))
    return merged(r, (r.one(op, "a", object), r.one(op, "b", object)), partial(select, condition))


def _cast_operands(
    r: Reader, op: SyntaxOperation, source: tuple[str, ...], result: tuple[str, ...]
) -> tuple[Value, str, str]:
    return r.scalar(op, "a", *source), str(r.type_of(op, "a")), _scalar_type(op, *result)


@handles("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui", "arith.trunci")
@handles("builtin.unrealized_conversion_cast")
def _resize(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int", "bool"), ("int", "bool"))
    before, after = INTEGER_BITS.get(source, 1), INTEGER_BITS.get(type, 1)
    if after > before and op.name.endswith("ui"):
        return r.bounds.plain(c_types.unsigned(value, source))
    if after <= before or type[0] == "u":
        return r.bounds.plain(narrowed(value, type))
    return c_types.signed(value, source) if source == "i1" else value


@handles("arith.sitofp", "arith.uitofp")
def _to_float(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int", "bool"), ("float",))
    if op.name == "arith.sitofp":
        return c_types.to_float(c_types.signed(value, source), type)
    value = c_types.unsigned(value, source)
    return c_types.to_float(value, type, is_u64=width(source) == 64 and not r.bounds.natural(value))


@handles("arith.fptosi", "arith.fptoui")
def _to_integer(r: Reader, op: SyntaxOperation) -> Value:
    value, _, type = _cast_operands(r, op, ("float",), ("int",))
    return c_types.to_integer(value, type, is_unsigned=op.name == "arith.fptoui")


@handles("arith.extf", "arith.truncf")
def _round(r: Reader, op: SyntaxOperation) -> Value:
    value, _, type = _cast_operands(r, op, ("float",), ("float",))
    return value if op.name == "arith.extf" else narrowed(value, type)


@handles("arith.bitcast")
def _bitcast(r: Reader, op: SyntaxOperation) -> Value:
    value, source, type = _cast_operands(r, op, ("int", "float"), ("int", "float"))
    if width(source) != width(type):
        message = f"`arith.bitcast` cannot turn {source} into {type}"
        raise PtileError("operand", message, "give both types the same number of bits")
    return c_types.bit_cast(value, source, type)


_IDENTITY = {f"pto.get_{var.name}": var for var in IDENTITY}


@handles(*_IDENTITY)
def _identity(r: Reader, op: SyntaxOperation) -> Inferred:
    return Inferred(_IDENTITY[op.name], "i64")
