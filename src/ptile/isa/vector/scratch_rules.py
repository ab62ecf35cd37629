"""What A2A3's elementwise instructions ask of the valid size of `tmp`. The bytes that they need are in each meaning."""

from collections.abc import Callable

from ptile.ir.expr import Value, all_of, minimum
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, Rule
from ptile.isa.vector.loop_rules import valid_bytes


def _rule(header: str, text: str, holds: Callable[[CallContext, Tile, Tile], Value]) -> Rule:
    fix = "give `tmp` that valid size, or leave it out"
    return Rule(A2A3, f"npu/a2a3/{header}.hpp", text, fix, lambda op, dst, tmp: tmp is None or holds(op, dst, tmp))


def _is_like(op: CallContext, dst: Tile, tmp: Tile) -> Value:
    """For scratch of another dtype, the writers make a view that has the right size."""
    return tmp.spec.dtype is not dst.spec.dtype or op.same_valid(tmp, dst)


def _holds_words(op: CallContext, tmp: Tile, rows: Value, words: Value) -> Value:
    return all_of(op.valid(tmp)[0] >= rows, valid_bytes(op, tmp) >= 4 * words)


XOR_SCRATCH = _rule("TXor", "`tmp` has the same valid size as `dst`.", _is_like)
POWER_SCRATCH = _rule(
    "TPow",
    "For floats, `tmp` has the valid size of `dst`.",
    lambda op, dst, tmp: not dst.spec.dtype.is_float or _is_like(op, dst, tmp),
)
SUMS_SCRATCH = _rule(
    "TAddDeqRelu",
    "The valid region of `tmp` holds an i32 for each valid element of `dst`.",
    lambda op, dst, tmp: _holds_words(op, tmp, *op.valid(dst)),
)
ROW_SCRATCH = _rule(
    "TRemS",
    "A valid row of `tmp` holds a valid row of `dst`.",
    lambda op, dst, tmp: _holds_words(op, tmp, minimum(op.valid(dst)[0], 1), op.valid(dst)[1]),
)
