"""What kernels from files share: they declare the types of their parameters, and can be large."""

from typing import Any

import numpy as np

from ptile.errors import PtileError
from ptile.ir.arrays import HostArray, host_array
from ptile.ir.c_types import TypedVar, narrowed
from ptile.ir.expr import Expr, constant, is_number, lift
from ptile.ir.scalars import OPERATIONS, fit
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes
from ptile.pto.scalars import INTEGER_BITS


def _stands_for(given: dtypes.DType, wanted: dtypes.DType) -> bool:
    """Integers may differ in sign, which a file's types seldom fix. A format that NumPy lacks may come as its bits."""
    is_bits = wanted.storage.kind == "u" and given is dtypes.unsigned(wanted.bits)
    return is_bits or (wanted.is_integer and given.is_integer and given.bits == wanted.bits)


def typed_array(param: ArrayParam, value: Any) -> HostArray:
    if type(value) is not np.ndarray and (is_number(value) or isinstance(value, str | list | tuple | None)):
        raise PtileError("operand", f"{value!r:.60} is not an array", f"pass an array of {param.dtype}")
    array, wanted = host_array(value), param.dtype
    if array.dtype is not wanted and not _stands_for(array.dtype, wanted):
        raise PtileError("operand", f"the array is {array.dtype}, and the file says {wanted}", "convert it with astype")
    if param.rank not in (None, len(array.shape)):
        message = f"the array has {len(array.shape)} dimensions, and the file says {param.rank}"
        raise PtileError("operand", message, "reshape it")
    return array if array.dtype is wanted or wanted.bits < 8 else array.as_type(wanted)


def typed_number(param: TypedVar, value: Any) -> Any:
    if type(value) is int and 0 < value < 1 << INTEGER_BITS.get(param.type, 1) - 1:  # the usual case, at every launch
        return value
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not is_number(value) or isinstance(value, Expr):
        raise PtileError("operand", f"a {type(value).__name__} is not a number", f"pass a number, as {param.type}")
    number = constant(lift(value))
    assert number is not None
    if param.kind == "float":
        return OPERATIONS.get(param.type, float)(number if isinstance(number, float) else float(fit(number)))
    bits = INTEGER_BITS.get(param.type, 1)
    if isinstance(number, float) or not -(1 << bits - 1) <= number < 1 << bits - (param.type == "index"):
        raise PtileError("operand", f"{number} is not a value of {param.type}", f"pass an integer of {bits} bits")
    return narrowed(number, param.type)
