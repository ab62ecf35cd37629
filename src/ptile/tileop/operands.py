"""What every TileOp asks of its operands, and the errors that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, NoReturn, ParamSpec

from ptile.errors import PtileError, call_site
from ptile.ir.context import current, require
from ptile.ir.expr import Value, all_of, any_of, integer, is_number
from ptile.ir.tensor import MAX_RANK, GlobalTensor, as_tensor
from ptile.ir.tile_tensor import TileTensor
from ptile.machine.dtypes import DType, DTypes, listed
from ptile.machine.targets import Target

P = ParamSpec("P")


def tileop(function: Callable[P, None]) -> Callable[P, None]:
    """Frees a TileOp's views and scratch when it returns, and points its errors at the caller's line."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        with current(f"tileop.{function.__name__}").scope():
            function(*args, **kwargs)

    return call


def refuse(name: str, message: str, fix: str) -> NoReturn:
    raise PtileError("operand", f"{name}: {message}", fix, call_site())


def target() -> Target:
    return current("a TileOp").target


def element(tensor: TileTensor) -> DType:
    return tensor.storage.spec.dtype


def local(name: str, **operands: object) -> None:
    """Each operand is a TileTensor."""
    for role, operand in operands.items():
        if not isinstance(operand, TileTensor):
            refuse(name, f"`{role}` must be a TileTensor, not {operand!r:.80}", "declare it with pt.TileTensor")


def one_dtype(name: str, among: DTypes | None = None, **operands: TileTensor) -> DType:
    """The dtype that these TileTensors share."""
    local(name, **operands)
    first, dtype = next(iter(operands)), element(next(iter(operands.values())))
    for role, operand in operands.items():
        if element(operand) is not dtype:
            message = f"`{first}` is {dtype} and `{role}` is {element(operand)}, but they must have the same dtype"
            refuse(name, message, "convert one of them with tileop.cast")
    if among is not None and dtype not in among:
        refuse(name, f"`{first}` is {dtype}, which {target()} does not take here", f"use one of: {listed(among)}")
    return dtype


def padded(values: Sequence[Any], rank: int = MAX_RANK, filler: int = 1) -> tuple[Any, ...]:
    """Right-aligned to `rank` axes."""
    return (filler,) * (rank - len(values)) + tuple(values)


def is_empty(tensor: TileTensor) -> Value:
    return any_of(*[extent == 0 for extent in tensor.valid])


def spelled(extents: Sequence[Value]) -> str:
    """A format string for a shape."""
    return "(" + ", ".join(["{}"] * len(extents)) + ")"


def has_valid(name: str, role: str, tensor: TileTensor, wanted: Sequence[Value], at_least: bool = False) -> None:
    """The operand's valid shape is `wanted`, unless that is empty."""
    pairs = zip(padded(tensor.valid), padded(wanted))
    fits = all_of(*[have >= want if at_least else have == want for have, want in pairs])
    if fits is not True:
        message = f"`{role}` has the valid shape {spelled(tensor.valid)}, where {spelled(wanted)} is called for"
        fits = any_of(fits, *[extent == 0 for extent in wanted])
        require(fits, "operand", name, message, *tensor.valid, *wanted, fix="make them agree with valid= or with_valid")


def global_tensor(name: str, tensor: Any) -> GlobalTensor:
    if isinstance(tensor, TileTensor):
        refuse(name, "`tensor` must lie in global memory, and a TileTensor does not", "put the destination first")
    return as_tensor(tensor)


def coordinate(name: str, tensor: GlobalTensor, coord: Sequence[Value] | None) -> tuple[Value, ...]:
    """An offset along each of five axes."""
    if coord is None:
        return (0,) * MAX_RANK
    if not isinstance(coord, tuple | list) or len(coord) > MAX_RANK or not all(map(is_number, coord)):
        fix = f"give a tuple with an offset for each of the tensor's {tensor.ndim} axes"
        refuse(name, f"the coordinate {coord!r:.80} is not a tuple of up to {MAX_RANK} integers", fix)
    return padded([integer(offset, "a coordinate") for offset in coord], filler=0)


def window(name: str, tensor: GlobalTensor, coord: Sequence[Value] | None, extents: Sequence[Value]) -> GlobalTensor:
    """The five-dimensional part of a tensor that starts at `coord`. It must lie inside, unless it is empty."""
    starts, counts, sizes = coordinate(name, tensor, coord), padded(extents), padded(tensor.shape)
    inside = all_of(*[all_of(start >= 0, start <= size - count) for start, count, size in zip(starts, counts, sizes)])
    shown = starts[-max(tensor.ndim, len(coord or ())) :]
    message = f"{spelled(extents)} elements at {spelled(shown)} do not lie inside a tensor of {spelled(tensor.shape)}"
    fix = "shorten the valid shape with min(), or move the coordinate"
    fits = any_of(inside, *[count == 0 for count in counts])
    require(fits, "out-of-bounds", name, message, *extents, *shown, *tensor.shape, fix=fix)
    view = tensor[(None,) * (MAX_RANK - tensor.ndim) + (...,)].view
    offset = sum([start * stride for start, stride in zip(starts, view.strides)], start=view.offset)
    limits = [x if x.axis is None else x._replace(start=x.start + starts[x.axis] * x.step) for x in view.limits]
    return GlobalTensor.of(replace(view, offset=offset, shape=counts, limits=tuple(limits)))
