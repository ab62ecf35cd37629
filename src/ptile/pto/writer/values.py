"""Scalars, as `arith` operations.

An expression is first rebuilt from variables that each stand for one operation of MLIR's, so that equal ones are one.
Such a variable is written when something first needs it. Integers are `index`; floats are as narrow as their values.
"""

import math
import struct
from collections.abc import Hashable

from ptile.analysis.intervals import Bounds
from ptile.errors import PtileError
from ptile.ir.c_types import FLOAT_TYPES, narrowed, width
from ptile.ir.expr import Expr, Float, Op, Value, Var, apply, cast, constant, kind_of, same, select
from ptile.ir.program import IDENTITY
from ptile.ir.scalars import NARROW_FLOATS, NARROW_INTS, OPERATIONS
from ptile.isa.control.comm import EVENT, SESSION
from ptile.pto.scalars import INTEGER_BITS, PREDICATES, WIDEST, kind_of_type, unguarded
from ptile.pto.writer.lines import Lines, Name

_INTEGER = {"add": "addi", "sub": "subi", "mul": "muli", "and": "andi", "or": "ori", "xor": "xori", "min": "minsi"}
_INTEGER |= {"max": "maxsi", "shl": "shli", "shr": "shrsi", "truncdiv": "divsi", "truncmod": "remsi"}
_INTEGER |= {"floordiv": "floordivsi"}
_WIDE = {"wadd": "addi", "wsub": "subi", "wmul": "muli", "wshl": "shli"}  # of `i64`, as `index` does not wrap
_WIDE |= {"udiv": "divui", "umod": "remui", "ushr": "shrui"}
_FLOAT = {"add": "arith.addf", "sub": "arith.subf", "mul": "arith.mulf", "truediv": "arith.divf", "neg": "arith.negf"}
_FLOAT |= {"floor": "math.floor", "rint": "math.roundeven", "sqrt": "math.sqrt", "abs": "math.absf", "pow": "math.powf"}
_FLOAT |= {"fmod": "arith.remf"}
_DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod", "udiv", "umod")
_PARTIAL = (*_DIVISIONS, "shl", "shr")  # undefined for some second operands


def _literal(number: float, type: str) -> str:
    if not math.isfinite(number):
        raw = struct.pack({"f16": ">e", "f64": ">d"}.get(type, ">f"), number)
        return "0x" + raw[: 2 if type == "bf16" else None].hex().upper()
    shortest = (f"{number:.{digits}g}" for digits in range(1, 18))
    text = repr(next(x for x in map(float, shortest) if OPERATIONS.get(type, float)(x) == number))
    return text if "." in text else text.replace("e", ".0e")


class Values:
    """Writes scalar expressions as `arith` operations, each at most once where it is in scope."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.bounds = lines, Bounds()
        self.current: dict[Var, Value] = {var: var for var in IDENTITY}  # what each of the program's variables holds
        self.operands: set[Var] = set()  # what instructions and control flow use
        self._writing = False
        self._operations: dict[Hashable, Var] = {}
        self._names: dict[Var, Name] = {}
        self._types: dict[Var, str] = {}  # of floats

    # From the program's expressions to MLIR's operations

    def of(self, value: Value, guarded: bool = False) -> Value:
        """`guarded` says that the program computes it only under a condition, where MLIR always will."""
        if isinstance(value, Var):
            return self.current.get(value, cast(0, value.kind))  # on this path, it is never used
        if not isinstance(value, Op):
            return value
        value = unguarded(value)
        chooses = value.name in ("select", "pick")
        args = [self.of(arg, guarded or (chooses and position > 0)) for position, arg in enumerate(value.args)]
        if (
            guarded
            and value.name in _DIVISIONS
            and value.kind == "int"
            and isinstance(args[1], Expr)
            and not self._is_guard(args[1])
        ):
            args[1] = self.build("select", self.build("eq", args[1], 0), 1, args[1])
        return self.build(value.name, *args)

    @staticmethod
    def _is_guard(value: Expr) -> bool:
        node = value.definition if isinstance(value, Var) else None
        return isinstance(node, Op) and node.name == "select" and same(node.args[1], 1)

    def build(self, name: str, *args: Value) -> Value:
        if (lowered := self._lowered(name, *args)) is not None:
            return lowered
        if name in (*NARROW_INTS, *NARROW_FLOATS) and self.holds(name, args[0]):
            return args[0]
        try:
            node = select(*args) if name == "select" else cast(args[0], name) if name in WIDEST else apply(name, *args)
        except PtileError:  # of constants, on a path that may never be taken
            return cast(0, kind_of(args[0]))
        return self._interned(node)

    def _interned(self, node: Value) -> Value:
        if not isinstance(node, Op):
            return node
        args = tuple(self.build(arg.name, *arg.args) if isinstance(arg, Op) else arg for arg in node.args)
        key = node.name, *(id(x) if isinstance(x, Var) else repr(x) for x in args)
        if key not in self._operations:
            self._operations[key] = var = Var("", node.kind, Op(node.name, args, node.kind))
            self.bounds.learn(var, Op(node.name, args, node.kind))
            self.type_of(var)  # now, so that a long chain needs no recursion later
        return self._operations[key]

    def _lowered(self, name: str, a: Value, *rest: Value) -> Value | None:
        """An operation that MLIR lacks, in terms of others."""
        build, kind = self.build, kind_of(a)
        if name == "pick":
            result = rest[-1]
            for position in reversed(range(len(rest) - 1)):
                result = build("select", build("eq", a, position), rest[position], result)
            return result
        if not any(isinstance(value, Var) for value in (a, *rest)):
            return build("xor", a, True) if name == "not" else None
        if name == "not":
            return build("xor", a, True)
        if kind == "bool" and name in ("int", "float"):
            return build("select", a, cast(1, name), cast(0, name))  # type: ignore[arg-type]
        if kind == "float" and name in ("min", "max"):
            return build("select", build("lt", *((rest[0], a) if name == "min" else (a, rest[0]))), rest[0], a)
        if kind == "float" and name in ("floordiv", "mod", "floordiv32", "mod32"):
            return self._floored(name, a, rest[0])
        if name in ("wshl", "ushr") and self.bounds.plain(count := rest[0] & 63) is not rest[0]:
            return None if same(count, rest[0]) else build(name, a, self._interned(count))
        if kind == "int" and name in ("neg", "abs"):
            return build("sub", 0, a) if name == "neg" else build("max", a, build("sub", 0, a))
        if kind == "int" and name in ("floordiv", "mod") and self.bounds.natural(a, rest[0]):
            return build("truncdiv" if name == "floordiv" else "truncmod", a, *rest)
        if name == "mod" and isinstance(rest[0], int) and rest[0] > 0 and rest[0].bit_count() == 1:
            return build("and", a, rest[0] - 1)
        return build("sub", a, build("mul", build("floordiv", a, *rest), *rest)) if name == "mod" else None

    def _floored(self, name: str, a: Value, b: Value) -> Value:
        """Python's `//` or `%` of floats. The remainder goes first, as `a / b` could round up to a whole number."""

        def build(operation: str, *args: Value) -> Value:
            result = self.build(operation, *args)
            return self.build("f32", result) if name.endswith("32") and kind_of(result) == "float" else result

        zero, rest = Float(0.0), build("fmod", a, b)
        down = build("and", build("ne", rest, zero), build("xor", build("lt", rest, zero), build("lt", b, zero)))
        if name.startswith("mod"):
            result = build("select", down, build("add", rest, b), rest)
            signed_zero = build("select", build("lt", b, zero), Float(-0.0), zero)
        else:
            whole = build("rint", build("truediv", build("sub", a, rest), b))
            result = build("select", down, build("sub", whole, Float(1.0)), whole)
            signed_zero = build("mul", build("truediv", a, b), zero)
        return build("select", build("eq", result, zero), signed_zero, result)

    def holds(self, type: str, value: Value) -> bool:
        """Whether the value is certain to be one of this type."""
        if not isinstance(value, Var):
            return same(narrowed(value, type), value)
        own = self.type_of(value)
        if isinstance(value.definition, Op) and value.definition.name in NARROW_INTS:
            own = value.definition.name
        if type in FLOAT_TYPES:
            return type in (own, "f64") or (type == "f32" and own != "f64")
        return own[0] != "u" and INTEGER_BITS.get(own, 1) <= INTEGER_BITS[type]

    def type_of(self, value: Value) -> str:
        """The type that it is written in."""
        if not isinstance(value, Var):
            return WIDEST[kind_of(value)]
        if value not in self._types:
            node = value.definition
            narrow = self._float_type(node) if isinstance(node, Op) and value.kind == "float" else None
            self._types[value] = narrow or WIDEST[value.kind]
        return self._types[value]

    def _float_type(self, node: Op) -> str | None:
        """The narrow type that an operation gives, if any."""
        if node.name == "float32" or (node.name == "select" and all(self.holds("f32", x) for x in node.args[1:])):
            return "f32"
        return name if (name := node.name.removesuffix("_from_bits")) in NARROW_FLOATS else None

    def leaf(self, name: Name) -> Var:
        """A variable for a value that has been written."""
        var = Var(name.text, kind_of_type(name.type) or "int")
        self._names[var], self._types[var] = name, name.type
        return var

    def assign(self, var: Var, value: Value) -> None:
        self.current[var] = value
        if isinstance(value, Var) and not value.name and value not in self._names:
            value.name = var.name.removeprefix("_ptile_")

    # From those to text

    def index(self, value: Value) -> Name:
        return self.named(self.of(value), "index")

    def named(self, value: Value, type: str | None = None, is_operand: bool = True) -> Name:
        """A rebuilt value, converted to the type if it has another."""
        type = type or WIDEST[kind_of(value)]
        if (wanted := kind_of_type(type)) != kind_of(value):
            value = self.build("ne", value, 0) if wanted == "bool" else self.build(str(wanted), value)
        if type in NARROW_FLOATS or type in NARROW_INTS:
            value = self.build(type, value)
        if not isinstance(value, Var):
            written = "index" if type in (SESSION, EVENT) else type
            return self._converted(self._constant(narrowed(value, written), written), type)
        self.operands.update([value] * (is_operand and not self._writing))
        self._write(value)
        return self._converted(self._names[value], type)

    def _constant(self, value: Value, type: str) -> Name:
        if isinstance(value, bool):
            return self.lines.pure(str(value).lower(), type, f"arith.constant {str(value).lower()}")
        if isinstance(value, Float):
            return self.lines.pure("cst", type, f"arith.constant {_literal(value.value, type)} : {type}")
        assert isinstance(value, int)
        value -= (value >= 1 << 63) << 64
        hint = f"c{value}".replace("-", "m") + f"_{type}" * (type != "index")
        return self.lines.pure(hint, type, f"arith.constant {value} : {type}")

    def _converted(self, name: Name, type: str) -> Name:
        if name.type == type:
            return name
        if type in FLOAT_TYPES:
            operation = "arith.extf"
        elif {SESSION, EVENT} & {type, name.type}:  # a handle that a loop or a branch carries
            operation = "builtin.unrealized_conversion_cast"
        elif "index" in (type, name.type):
            operation = "arith.index_castui" if name.type[0] == "u" else "arith.index_cast"
        else:
            return self._converted(self._converted(name, "index"), type)
        return self.lines.pure("", type, f"{operation} {name.typed} to {type}", name)

    def _is_written(self, var: Var) -> bool:
        return var in self._names and self._names[var].block.is_open

    def _write(self, root: Var) -> None:
        """Operands first. A chain of operations may be longer than Python's stack."""
        stack = [root]
        while stack:
            var = stack[-1]
            missing = [x for x in self._inputs(var) if isinstance(x, Var) and not self._is_written(x)]
            if self._is_written(var):
                stack.pop()
            elif missing:
                stack += reversed(missing)
            else:
                outer, self._writing = self._writing, True
                self._names[stack.pop()], self._writing = self._operation(var), outer

    def _narrow_operation(self, node: Op) -> Op:
        """For a rounding, the operation that it applies to, if doing that in the narrow type gives the same."""
        inner = node.args[0].definition if node.name in NARROW_FLOATS and isinstance(node.args[0], Var) else None
        if not isinstance(inner, Op) or inner.name not in (*_FLOAT, "select", "float"):
            return node
        return inner if all(kind_of(x) != "float" or self.holds(node.name, x) for x in inner.args) else node

    def _inputs(self, var: Var) -> tuple[Value, ...]:
        node = var.definition
        return self._narrow_operation(node).args if isinstance(node, Op) else ()

    def _operation(self, var: Var) -> Name:
        node, type = var.definition, self.type_of(var)
        if not isinstance(node, Op):
            assert var in set(IDENTITY)
            return self.lines.pure("", "i64", f"pto.get_{var.name}")
        node = self._narrow_operation(node)
        name, first = node.name, node.args[0]

        def written(operation: str, *operands: Name, ending: str = "") -> Name:
            text = f"{operation} {', '.join(map(str, operands))} : {ending or type}"
            risky = name in ("int", "sqrt", "pow") or (name in _PARTIAL and (constant(node.args[1]) or 0) < 1)
            return self.lines.pure(var.name, type, text, *operands, here=risky)

        if name in NARROW_INTS:
            return self._converted(self.named(first), name)
        if name in _WIDE:
            type = "i64"
            return written(f"arith.{_WIDE[name]}", *(self.named(x, type) for x in node.args))
        if name.endswith("_bits"):
            real = name.partition("_")[0]
            given, type = (f"i{width(real)}", real)[:: 1 if var.kind == "float" else -1]
            return written("arith.bitcast", self.named(first, given), ending=f"{given} to {type}")
        if name in NARROW_FLOATS or name in WIDEST or name == "float32":
            source = self.named(first, self.type_of(first) if kind_of(first) == "float" else "i64")
            source = self._converted(source, "f32") if source.type[-2:] == type[-2:] == "16" else source
            type = "i64" if name == "int" else type
            operation = {"int": "arith.fptosi", "float": "arith.sitofp"}.get(name.removesuffix("32"), "arith.truncf")
            return written(operation, source, ending=f"{source.type} to {type}")
        if name == "select":
            return written("arith.select", self.named(first), *(self.named(x, type) for x in node.args[1:]))
        if name in PREDICATES:
            floats = [t for t in FLOAT_TYPES if kind_of(first) == "float" and all(self.holds(t, x) for x in node.args)]
            test = f"cmpf {PREDICATES[name]}" if floats else f"cmpi {'s' * (name[0] == 'l')}{name}"
            common = floats[0] if floats else "index"
            return written(f"arith.{test},", *(self.named(x, common) for x in node.args), ending=common)
        operation = _FLOAT[name] if var.kind == "float" else f"arith.{_INTEGER[name]}"
        return written(operation, *(self.named(x, type) for x in node.args))
