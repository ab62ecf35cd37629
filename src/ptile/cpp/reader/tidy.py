"""Drops the wraps and the checks of a lifted program that the ranges of its integers show to be needless.

The lifter follows each operation of C++ with its wrap or its test for overflow. Most do nothing, such as those of a
loop's counter, but that is known only once the whole loop has been read.
"""

from ptile.analysis.intervals import Bounds
from ptile.ir.expr import Expr, Op, Value, apply, negate, same
from ptile.ir.program import Call, Program, edited
from ptile.ir.scalars import INT_MIN
from ptile.passes.substitute import substitute


def tidied(program: Program) -> Program:
    bounds = Bounds(program)

    def plain(value: Expr) -> Value:
        if isinstance(value, Op) and value.name in ("lt", "le"):
            sides = [flipped(side) for side in value.args]
            if sides[0] is not None and sides[1] is not None and bounds.natural(sides[0], sides[1]):
                return apply(value.name, sides[0], sides[1])
        return bounds.plain(value)

    def decided(test: Value) -> Value:
        if not isinstance(test, Op) or test.kind != "bool":
            return test
        if test.name == "not":
            return negate(decided(test.args[0]))
        if test.name in ("and", "or", "xor"):
            return apply(test.name, *map(decided, test.args))
        if test.name not in ("lt", "le", "eq", "ne") or any(getattr(side, "kind", "") == "float" for side in test.args):
            return test
        a, b = map(bounds, test.args)
        if a.high < b.low or (a.high == b.low and test.name == "le"):
            return test.name != "eq"
        return test.name == "ne" if a.low > b.high else apply(test.name, *test.args)

    def if_needed(call: Call) -> Call | None:
        return None if call.op == "check_that" and decided(call.arguments["condition"]) is True else call

    return edited(substitute(program, plain), Call, if_needed)


def flipped(value: Value) -> Value | None:
    """What an unsigned comparison of 64 bits compares. It flips the top bit of both sides."""
    if not isinstance(value, Expr):
        return value ^ INT_MIN
    is_flip = isinstance(value, Op) and value.name == "xor" and same(value.args[1], INT_MIN)
    return value.args[0] if is_flip and isinstance(value, Op) else None
