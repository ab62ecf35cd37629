"""The operations on a whole array and a scalar."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

import ptile as pt
from ptile import tileop
from ptile.errors import PtileError
from ptile.ir.expr import is_number
from ptile.kernels.operation import LaunchPlan, Operation, as_numpy, blocks_for, result_like
from ptile.kernels.tiling import clear_of, each_tile, row_capacity, simplified

_TILE_BYTES = 8 * 1024


@pt.kernel(target="generic", sync="auto")
def scalar_kernel(out: Any, x: Any, scalar: Any, operation: pt.Const, capacity: pt.Const, precision: pt.Const) -> None:
    sources, results = pt.TileTensor(x.dtype, capacity), pt.TileTensor(x.dtype, capacity)

    def apply(coord: Any, valid: Any) -> None:
        src, dst = sources.with_valid(*valid), results.with_valid(*valid)
        tileop.load(src, x, coord)
        operation(dst, src, scalar, precision=precision)
        tileop.store(out, dst, coord)

    each_tile(x.shape, capacity, apply)


def _argument(scalar: Any, dtype: np.dtype[Any]) -> Any:
    """The scalar as a kernel takes it: in 64 bits."""
    if not is_number(scalar):
        raise PtileError("operand", f"the scalar must be a number, not {scalar!r:.60}", "pass an int or a float")
    if dtype.kind not in "iu":
        return float(scalar)
    whole = isinstance(scalar, Integral) or float(scalar).is_integer()
    if not whole or not np.iinfo(dtype).min <= int(scalar) <= np.iinfo(dtype).max:
        raise PtileError("operand", f"{dtype} cannot hold the scalar {scalar}", "convert the array to a dtype that can")
    return int(scalar) - (int(scalar) >> 63 == 1) * (1 << 64)


def _on_arrays(operation: Any) -> Operation:
    def plan(
        x: Any, scalar: Any, *, out: Any = None, precision: str = "DEFAULT", target: str = "generic"
    ) -> LaunchPlan:
        src = as_numpy(x)
        result = result_like(x, src.shape, out)
        dst = as_numpy(result)
        in_place = out is not None and (dst.ctypes.data, dst.strides) == (src.ctypes.data, src.strides)
        dst, src = simplified(dst, src if in_place else clear_of(dst, src))
        single_row = dst.shape[-2] == 1
        cols = row_capacity(_TILE_BYTES if single_row else dst.shape[-1], dst.itemsize, _TILE_BYTES)
        capacity = (*[1] * (dst.ndim - 2), _TILE_BYTES // (cols * dst.itemsize), cols)
        args = dst, src, _argument(scalar, dst.dtype), operation, capacity, precision
        return LaunchPlan(scalar_kernel, args, result, blocks_for(dst.nbytes))

    plan.__name__ = plan.__qualname__ = operation.__name__
    plan.__doc__ = f"`tileop.{operation.__name__}` on a whole array, as a new array or in `out`, which may be `x`."
    return Operation(plan)


adds = _on_arrays(tileop.adds)
subs = _on_arrays(tileop.subs)
muls = _on_arrays(tileop.muls)
divs = _on_arrays(tileop.divs)
maxs = _on_arrays(tileop.maxs)
mins = _on_arrays(tileop.mins)
lrelu = _on_arrays(tileop.lrelu)
bitwise_ands = _on_arrays(tileop.bitwise_ands)
bitwise_ors = _on_arrays(tileop.bitwise_ors)
bitwise_xors = _on_arrays(tileop.bitwise_xors)
gcds = _on_arrays(tileop.gcds)
mods = _on_arrays(tileop.mods)
remainders = _on_arrays(tileop.remainders)
remainder_rs = _on_arrays(tileop.remainder_rs)
pows = _on_arrays(tileop.pows)
floor_divs = _on_arrays(tileop.floor_divs)

if not TYPE_CHECKING:  # a type checker cannot compute this list, and takes every public name instead
    __all__ = [name for name, value in globals().items() if isinstance(value, Operation)]
