"""What every TileOp asks of its operands, and the errors that it gives."""

import importlib
import os
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any, NoReturn, ParamSpec

from ptile.errors import Kind, PtileError, at_call_site, call_site
from ptile.ir import context as ir_context
from ptile.ir.context import current
from ptile.ir.expr import Expr, Value, all_of, any_of, apply, cast, integer, is_number, kind_of, lift, same
from ptile.ir.tensor import MAX_RANK, GlobalTensor, as_tensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import Coord, TileTensor
from ptile.isa.declare.context import spelled
from ptile.machine.dtypes import DType, DTypes, boolean, listed, u8
from ptile.machine.enums import Precision
from ptile.machine.targets import Target

P = ParamSpec("P")
_TABLE: dict[str, Callable[..., None]] = {}


def tileop(function: Callable[P, None]) -> Callable[P, None]:
    """Declares a TileOp. Its views and scratch are freed when it returns, and its errors point at the caller's line."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        context = current(f"tileop.{function.__name__}")
        with at_call_site(), context.scope(), context.inside(function.__name__):
            context.callee(function)(*args, **kwargs)

    _TABLE[function.__name__] = call
    return call


def every_tileop() -> dict[str, Callable[..., None]]:
    for module in pkgutil.iter_modules([os.path.dirname(__file__)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return _TABLE


def require(condition: Value, kind: Kind, message: str, *values: Value, fix: str) -> None:
    """A check of the TileOp that is being called: an error now if it is known to fail, and else a test at run time."""
    ir_context.require(condition, kind, current("a TileOp").function, message, *values, fix=fix)


def refuse(message: str, fix: str) -> NoReturn:
    raise PtileError("operand", f"{current('a TileOp').function}: {message}", fix, call_site())


def target() -> Target:
    return current("a TileOp").target


def element(tensor: TileTensor) -> DType:
    return tensor.storage.spec.dtype


def held(dtype: DType) -> DType:
    """What vector instructions see the elements as: bool is bytes."""
    return u8 if dtype is boolean else dtype


def local(**operands: object) -> None:
    """Each operand is a TileTensor."""
    for role, operand in operands.items():
        if not isinstance(operand, TileTensor):
            refuse(f"`{role}` must be a TileTensor, not {operand!r:.80}", "declare it with pt.TileTensor")


def one_dtype(among: DTypes | None = None, /, **operands: TileTensor) -> DType:
    """The dtype that these TileTensors share."""
    local(**operands)
    first, dtype = next(iter(operands)), element(next(iter(operands.values())))
    for role, operand in operands.items():
        if element(operand) is not dtype:
            message = f"`{first}` is {dtype} and `{role}` is {element(operand)}, but they must have the same dtype"
            refuse(message, "convert one of them with tileop.cast")
    if among is not None and dtype not in among:
        refuse(f"`{first}` is {dtype}, which {target()} does not take here", f"use one of: {listed(among)}")
    return dtype


def padded(values: Sequence[Any], rank: int = MAX_RANK, filler: int = 1) -> tuple[Any, ...]:
    """Right-aligned to `rank` axes."""
    return (filler,) * (rank - len(values)) + tuple(values)


def is_empty(tensor: TileTensor) -> Value:
    return any_of(*[extent == 0 for extent in tensor.valid])


def has_valid(role: str, tensor: TileTensor, wanted: Sequence[Value], at_least: bool = False) -> None:
    """The operand's valid shape is `wanted`, unless that is empty."""
    has_shape(role, tensor.valid, wanted, at_least)


def has_shape(role: str, valid: Sequence[Value], wanted: Sequence[Value], at_least: bool = False) -> None:
    pairs = zip(padded(valid), padded(wanted))
    fits = all_of(*[have >= want if at_least else have == want for have, want in pairs])
    if fits is not True:
        message = f"`{role}` has the valid shape {spelled(valid)}, where {spelled(wanted)} is called for"
        fits = any_of(fits, *[extent == 0 for extent in wanted])
        require(fits, "operand", message, *valid, *wanted, fix="make them agree with valid= or with_valid")


def options(
    tmp: object, *operands: TileTensor, precision: str = "DEFAULT", last_use: object = None, **others: object
) -> Tile | None:
    """Checks what most TileOps accept beside their operands, and returns the tile of `tmp`."""
    for name in others:
        refuse(f"there is no option `{name}`", "the options are `precision` and `last_use`")
    Precision.parse(precision)
    hints = last_use if isinstance(last_use, tuple | list) else () if last_use is None else (last_use,)
    if not all(isinstance(hint, int) and hint in (0, 1) for hint in hints):
        refuse(f"`last_use` is {last_use!r:.60}", "give a constant truth value, or one for each operand")
    room = tmp.storage if isinstance(tmp, TileTensor) else tmp
    if room is None:
        return None
    if not isinstance(room, Tile) or (room.loc, room.spec.layout) != ("Vec", "ND"):
        refuse(f"`tmp` is {tmp!r:.80}", "give a TileTensor or a row-major Vec tile, or leave it out")
    if any(same(room.which, operand.storage.which) for operand in operands):
        refuse("`tmp` is one of the operands, and would be overwritten", "give it its own bytes, or leave it out")
    return room


def whole_number(scalar: Any, dtype: DType) -> Value:
    """The value of a scalar for an integer dtype, which like an instruction's may be spelled signed or unsigned."""
    value = number(scalar)
    if kind_of(value) == "float":
        message, fix = f"the scalar {{}} is not a whole number, and the tensor is {dtype}", "round it"
        require(apply("floor", value) == value, "operand", message, value, fix=fix)
        value = cast(value, "int")
    if dtype.bits == 64 and isinstance(value, Expr):
        return value
    fits = all_of(value >= -(1 << dtype.bits - 1), value < 1 << dtype.bits)
    require(fits, "operand", f"the scalar {{}} does not fit {dtype}", value, fix="use a wider dtype")
    lowest = -(1 << 63) if dtype.bits == 64 else dtype.lowest
    return (value - lowest) % (1 << dtype.bits) + lowest


def number(scalar: Any) -> Value:
    if not is_number(scalar):
        refuse(f"the scalar must be a number, not {scalar!r:.80}", "pass an int or a float")
    return lift(scalar)


def axis_of(tensor: TileTensor | GlobalTensor, axis: Any) -> int:
    """An axis of the tensor, as one of five."""
    if not isinstance(axis, Integral) or not -tensor.ndim <= int(axis) < tensor.ndim:
        fix = f"give a constant from {-tensor.ndim} to {tensor.ndim - 1}"
        refuse(f"{axis!r:.60} is not an axis of a tensor of {tensor.ndim} dimensions", fix)
    return int(axis) % tensor.ndim + MAX_RANK - tensor.ndim


def global_tensor(tensor: Any) -> GlobalTensor:
    if isinstance(tensor, TileTensor):
        refuse("`tensor` must lie in global memory, and a TileTensor does not", "put the destination first")
    return as_tensor(tensor)


def coordinate(tensor: GlobalTensor, coord: Coord) -> tuple[Value, ...]:
    """An offset along each of five axes."""
    if coord is None:
        return (0,) * MAX_RANK
    if not isinstance(coord, tuple | list) or len(coord) > MAX_RANK or not all(map(is_number, coord)):
        fix = f"give a tuple with an offset for each of the tensor's {tensor.ndim} axes"
        refuse(f"the coordinate {coord!r:.80} is not a tuple of up to {MAX_RANK} integers", fix)
    return padded([integer(offset, "a coordinate") for offset in coord], filler=0)


def window(tensor: GlobalTensor, coord: Coord, extents: Sequence[Value]) -> GlobalTensor:
    """The five-dimensional part of a tensor that starts at `coord`. It must lie inside, unless it is empty."""
    starts, counts, sizes = coordinate(tensor, coord), padded(extents), padded(tensor.shape)
    inside = all_of(*[all_of(start >= 0, start <= size - count) for start, count, size in zip(starts, counts, sizes)])
    shown = starts[-max(tensor.ndim, len(coord or ())) :]
    message = f"{spelled(extents)} elements at {spelled(shown)} do not lie inside a tensor of {spelled(tensor.shape)}"
    fix = "shorten the valid shape with min(), or move the coordinate"
    fits = any_of(inside, *[count == 0 for count in counts])
    require(fits, "out-of-bounds", message, *extents, *shown, *tensor.shape, fix=fix)
    view = five_dimensional(tensor).view
    offset = sum([start * stride for start, stride in zip(starts, view.strides)], start=view.offset)
    limits = [x if x.axis is None else x._replace(start=x.start + starts[x.axis] * x.step) for x in view.limits]
    return GlobalTensor.of(replace(view, offset=offset, shape=counts, limits=tuple(limits)))


def restrided(tensor: GlobalTensor, offset: Value, shape: Sequence[Value], strides: Sequence[Value]) -> GlobalTensor:
    """Another view of some of the tensor's own elements. The caller has checked that they are that."""
    view = tensor.view
    ends = [(x, 0) for x in view.limits] + [(x, view.shape[x.axis] - 1) for x in view.limits if x.axis is not None]
    limits = tuple([x._replace(axis=None, start=x.start + position * x.step) for x, position in ends])
    return GlobalTensor.of(
        replace(view, offset=view.offset + offset, shape=tuple(shape), strides=tuple(strides), limits=limits)
    )


def as_dtype(tensor: GlobalTensor, dtype: DType) -> GlobalTensor:
    """The same elements as another type of the same width."""
    return GlobalTensor.of(replace(tensor.view, dtype=dtype))


def five_dimensional(tensor: GlobalTensor) -> GlobalTensor:
    lifted: GlobalTensor = tensor[(None,) * (MAX_RANK - tensor.ndim) + (...,)]
    return lifted
