"""Makes a Python kernel's run-time floats f32, as they are on a device, whose scalar unit has no double.

The IR computes in f64, so each operation is followed by a rounding to f32. For addition, subtraction, multiplication,
division and square roots that gives exactly the f32 result, since f64 has more than twice the digits. The writers
turn each such pair back into one f32 operation.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ptile.ir.analysis import parts_of
from ptile.ir.c_types import TypedVar
from ptile.ir.expr import Expr, Float, Op, Value, Var, apply, kind_of
from ptile.ir.program import Assign, Call, Program, Stmt, transform, walk
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import f64
from ptile.passes.substitute import substitute

_SINGLE = ("f32", "f16", "bf16", "float32", "select", "pick", "defined")  # they give an f32 if they are given those


def _constant(value: Value) -> Value:
    return apply("f32", value) if isinstance(value, Float) else value


def _rounded(value: Value) -> Value:
    is_wide = isinstance(value, Op) and value.kind == "float" and value.name not in _SINGLE
    return apply("f32", value) if is_wide else _constant(value)


def _operation(node: Op) -> Value:
    args = tuple(map(_constant, node.args))
    if node.name == "float" and kind_of(args[0]) == "int":
        return apply("float32", args[0])
    if node.kind == "float" and node.name in ("floordiv", "mod"):
        return apply(f"{node.name}32", *args)
    return _rounded(Op(node.name, args, node.kind))


def single_precision(program: Program) -> Program:
    """A constant that is an instruction's own operand is left alone, so it is rounded once, to the tile's type."""
    if not program.target.is_device:
        return program
    used = (part for stmt in walk(program.body) for part in parts_of(stmt))
    floats = [part for part in (*used, *program.params) if isinstance(part, Var | Op) and part.kind == "float"]
    if not floats:
        return program
    typed: dict[Any, Var] = {v: TypedVar(v.name, "f32") for v in floats if isinstance(v, Var) and v.definition is None}
    params = tuple(typed.get(param, param) for param in program.params)
    given: dict[Any, Value] = {param: apply("f32", typed[param]) for param in program.params if param in typed}

    def single(value: Expr) -> Value:
        return _operation(value) if isinstance(value, Op) else given.get(value, typed.get(value, value))

    def stored(stmt: Stmt) -> Iterator[Stmt]:
        """A variable holds an f32 also when it is set from a constant, or from an element of an f64 array."""
        if isinstance(stmt, Assign):
            stmt = replace(stmt, values=tuple(map(_constant, stmt.values)))
            for target, value in zip(stmt.targets, stmt.values):
                if target.definition is not None and isinstance(value, Expr):
                    target.definition = value
        yield stmt
        if isinstance(stmt, Call) and stmt.result is not None and _reads_a_double(stmt):
            yield Assign((stmt.result,), (apply("f32", stmt.result),), location=stmt.location)

    return replace(program, params=params, body=transform(substitute(program, single).body, stored))


def _reads_a_double(call: Call) -> bool:
    operands = call.arguments.values()
    arrays = (x.view.dtype for x in operands if isinstance(x, GlobalTensor))
    return f64 in (*arrays, *(x.spec.dtype for x in operands if isinstance(x, Tile)))
