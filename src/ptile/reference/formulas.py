"""The primitives of `ir.formulas`, on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptile.ir.arrays import Array
from ptile.ir.formulas import Formula
from ptile.machine.dtypes import DType, bf16


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    """NumPy takes a square root for one exponent of 0.5, which differs from C at -0 and at minus infinity."""
    return np.power(np.where(b == 0.5, np.where(a == -np.inf, np.inf, a + 0.0), a), b)


def _in_f64(function: np.ufunc) -> Callable[[Array], Any]:
    """NumPy's own f32 functions can be more than 2 ulp out."""
    return lambda x: function(x, dtype=np.float64).astype(x.dtype)


def _converted(x: Array, source: DType, dtype: DType) -> Array:
    """A bf16 is held as its bits, which are the high half of an f32's."""
    if source is bf16:
        return (x.astype(np.uint32) << 16).view(np.float32)
    if dtype is bf16:
        bits = x.view(np.uint32)
        x = bits + 0x7FFF + (bits >> 16 & 1) >> 16
    return x.astype(dtype.storage)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "neg": np.negative, "abs": np.abs},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "select": np.where},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift, "shr": np.right_shift},
    **{"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "sqrt": np.sqrt},
    **{"exp": _in_f64(np.exp), "log": _in_f64(np.log), "fmod": np.fmod, "pow": _power},
}


def evaluate(formula: Formula, leaf: Callable[[Formula], Array]) -> Array:
    """Computes a formula with NumPy.

    `leaf` gives the arrays of the leaves other than constants. The result broadcasts to the rectangle.
    """
    values: dict[Formula, Array] = {}
    for node in formula.nodes:
        args = [values[arg] for arg in node.args]
        if node.op == "const":
            values[node] = np.array([[node.data]], node.dtype.storage)
        elif node.op == "convert":
            values[node] = _converted(args[0], node.args[0].dtype, node.dtype)
        elif node.op == "bitcast":
            values[node] = args[0].view(node.dtype.storage)
        else:
            values[node] = PRIMITIVES[node.op](*args) if args else leaf(node)
    return values[formula]
