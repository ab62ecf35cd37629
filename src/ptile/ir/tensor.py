"""Views of global memory, as kernels see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple, cast

from ptile.errors import PtileError, call_site
from ptile.ir.arrays import HostArray, host_array
from ptile.ir.context import active, current
from ptile.ir.expr import Expr, Number, Value, Var, integer, is_number, kind_of, lift, product, same
from ptile.ir.records import Frozen
from ptile.ir.scalars import Overflow
from ptile.ir.tile import element
from ptile.machine import dtypes
from ptile.machine.dtypes import DType
from ptile.machine.enums import Layout

MAX_RANK = 5


class ArrayParam(Frozen):
    """An array that a kernel is given. A launch fills in its variables.

    `rank` is None for a bare pointer, which takes an array of any shape. Strides count elements. The array's bytes lie
    from `low` to `high` around its first element, and `dense` says that all of those are its own.

    `passing` says what emitted code is told of it: the sizes and strides that it reads; or, for a Python kernel, the
    same whatever it reads: its sizes and strides, or only its sizes if it is contiguous.
    """

    name: str
    dtype: DType
    rank: int | None
    passing: Literal["as read", "strided", "contiguous"] = "as read"
    shape: tuple[Var, ...] = field(init=False)
    strides: tuple[Var, ...] = field(init=False)
    low: Var = field(init=False)
    high: Var = field(init=False)
    dense: Var = field(init=False)

    def __post_init__(self) -> None:
        for name in ("shape", "strides"):
            object.__setattr__(self, name, tuple(Var(f"{self.name}.{name}[{k}]") for k in range(self.rank or 0)))
        for name in ("low", "high", "dense"):
            object.__setattr__(self, name, Var(f"{self.name}.{name}", "bool" if name == "dense" else "int"))

    def tensor(self) -> GlobalTensor:
        return GlobalTensor.of(View(self, self.dtype, 0, self.shape, self.strides, raw=self.rank is None))


class Limit(NamedTuple):
    """A bound that keeps a slice inside the tensor that it was cut from.

    Position k along the slice's `axis` is position `start + k * step` of that tensor.

    `axis` is None once an index has removed the axis. `extent` is the size of that tensor's axis `parent_axis`.
    """

    axis: int | None
    start: Value
    step: int
    extent: Value
    parent_axis: int


class View(Frozen):
    """A strided window on an array: the contents of a `GlobalTensor`.

    `offset` and `strides` count elements of `dtype` from the source's first element.

    A view that is `raw` was given its own strides, so the limits alone do not keep it inside the source.
    """

    source: ArrayParam | HostArray
    dtype: DType
    offset: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    layout: Layout = Layout.ND
    limits: tuple[Limit, ...] = ()
    raw: bool = False

    def padded(self, rank: int = MAX_RANK) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """The shape and strides in at least so many dimensions."""
        missing = rank - len(self.shape)
        return (1,) * missing + self.shape, (0,) * missing + self.strides


class GlobalTensor:
    """A tensor in global memory: a view, of up to five dimensions, on an array or on another view. `stride` and
    `offset` count elements.

    `dtype` reinterprets the bytes. Slices and integer indices make views too, and a slice is never clipped: an access
    through one that leaves its tensor is an error.
    """

    __slots__ = ("view",)
    view: View

    def __init__(
        self,
        base: Any,
        shape: Sequence[Value],
        stride: Sequence[Value],
        *,
        layout: Layout | str = "ND",
        offset: Value = 0,
        dtype: Any = None,
    ) -> None:
        try:
            parent = as_tensor(base).view
            new = parent.dtype if dtype is None else dtypes.parse(dtype)
            shape, stride = _dimensions(shape, "shape"), _dimensions(stride, "stride")
            if len(shape) != len(stride):
                message = f"the shape has {len(shape)} entries and the stride has {len(stride)}"
                raise PtileError("operand", message, "give one stride for each dimension")
            start = _in_elements(parent, new) + integer(offset, "an offset")
            self.view = View(parent.source, new, start, shape, stride, Layout.parse(layout), raw=True)
        except PtileError as error:
            raise _located(error) from None

    @staticmethod
    def of(view: View) -> GlobalTensor:
        tensor = object.__new__(GlobalTensor)
        tensor.view = view
        return tensor

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self.view.dtype.public

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. In a kernel, these may be run-time values, which behave as integers."""
        return cast(tuple[int, ...], self.view.shape)

    @property
    def stride(self) -> tuple[Any, ...]:
        """The step along each axis, in elements."""
        return self.view.strides

    @property
    def layout(self) -> Layout:
        """How the tensor's axes map to the rows and columns of a tile."""
        return self.view.layout

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.view.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return product(self.view.shape)

    @property
    def T(self) -> GlobalTensor:
        """The last two axes swapped, which turns ND into DN and back."""
        if self.ndim < 2 or self.layout == Layout.NZ:
            message = f"{self!r} has no rows and columns to swap"
            raise PtileError("operand", message, "use .T on an ND or DN view of two or more dimensions", call_site())
        swapped = self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2).view
        return GlobalTensor.of(replace(swapped, layout=Layout.DN if self.layout == Layout.ND else Layout.ND))

    def transpose(self, *axes: int) -> GlobalTensor:
        """The view with its axes in this order, and the same layout tag."""
        view = self.view
        if sorted(axes) != list(range(self.ndim)):
            message = f"{axes} is not a permutation of {self.ndim} axes"
            raise PtileError("operand", message, f"name each of 0 to {self.ndim - 1} once", call_site())
        limits = tuple(x if x.axis is None else x._replace(axis=axes.index(x.axis)) for x in view.limits)
        shape, strides = tuple(view.shape[k] for k in axes), tuple(view.strides[k] for k in axes)
        return GlobalTensor.of(replace(view, shape=shape, strides=strides, limits=limits))

    def __getitem__(self, index: Any) -> Any:
        """A view; or, with an integer for every axis, that element."""
        part = self._part(index)
        if part.ndim:
            return part
        kind = "float" if self.view.dtype.is_float else "int"
        return current("a tensor's element").call("load_scalar", 0, {"src": part, "cached": False}, kind)  # type: ignore[arg-type]

    def __setitem__(self, index: Any, value: Number) -> None:
        part = self._part(index)
        if part.ndim:
            message = f"only single elements can be assigned, and this index leaves {part.ndim} dimensions"
            raise PtileError("operand", message, "write a region with pt.tstore(view, tile)", call_site())
        current("a tensor's element").call(
            "store_scalar", 0, {"dst": part, "value": element(value), "cached": False}, None
        )

    def _part(self, index: Any) -> GlobalTensor:
        try:
            return GlobalTensor.of(_index(self.view, index if isinstance(index, tuple) else (index,)))
        except PtileError as error:
            raise _located(error) from None

    def __iter__(self) -> Any:
        raise PtileError("syntax", "a tensor cannot be iterated", "loop over range(tensor.shape[0])", call_site())

    def __repr__(self) -> str:
        return f"GlobalTensor({self.view.dtype}, shape={self.shape}, stride={self.stride}, {self.layout})"


def as_tensor(base: object) -> GlobalTensor:
    if isinstance(base, GlobalTensor):
        return base
    array = host_array(base)
    return GlobalTensor.of(View(array, array.dtype, 0, array.shape, array.strides))


def _located(error: PtileError) -> PtileError:
    return (error.of_address() if isinstance(error, Overflow) else error).at(call_site())


def _dimensions(values: object, what: str) -> tuple[Value, ...]:
    if not isinstance(values, tuple | list) or not 1 <= len(values) <= MAX_RANK:
        message = f"a tensor's {what} is a tuple of 1 to {MAX_RANK} integers, not {values!r}"
        raise PtileError("operand", message, "merge or index away the outer dimensions")
    return tuple(integer(value, f"a tensor's {what}") for value in values)


def dense_strides(shape: Sequence[Value]) -> tuple[Value, ...]:
    """The strides of a row-major array without gaps."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _in_elements(view: View, dtype: DType) -> Value:
    """The view's offset, in elements of another type."""
    if view.dtype.bits >= dtype.bits or same(view.offset, 0):
        return view.offset * max(view.dtype.bits // dtype.bits, 1)
    ratio = dtype.bits // view.dtype.bits
    current("a view of a wider dtype").call("check_multiple", 0, {"offset": view.offset, "ratio": ratio}, None)
    return view.offset // ratio


def _index(view: View, index: tuple[Any, ...]) -> View:
    used = sum(entry is not None and entry is not ... for entry in index)
    dots = [k for k, entry in enumerate(index) if entry is ...] or [len(index)]
    if used > len(view.shape) or len(dots) > 1:
        message = f"too many indices for `{view.source.name}`, which has {len(view.shape)} dimensions here"
        raise PtileError("operand", message, "give at most one index or slice for each dimension")
    index = index[: dots[0]] + (slice(None),) * (len(view.shape) - used) + index[dots[0] + 1 :]

    offset, limits = view.offset, [limit for limit in view.limits if limit.axis is None]
    kept: list[tuple[Value, Value]] = []
    axes = iter(range(len(view.shape)))
    for entry in index:
        if entry is None:
            kept.append((1, 0))
            continue
        axis = next(axes)
        extent, stride = view.shape[axis], view.strides[axis]
        start, count, step = _selection(entry, extent)
        new_axis = None if count is None else len(kept)
        if count is not None:
            kept.append((count, stride * step))
        offset = offset + start * stride
        if not same((start, count, step), (0, extent, 1)):
            limits.append(Limit(new_axis, start, step, extent, axis))
        limits += [
            limit._replace(axis=new_axis, start=limit.start + start * limit.step, step=limit.step * step)
            for limit in view.limits
            if limit.axis == axis
        ]
    shape, strides = tuple(count for count, _ in kept), tuple(stride for _, stride in kept)
    return replace(view, offset=offset, shape=shape, strides=strides, limits=tuple(limits))


def _selection(entry: object, extent: Value) -> tuple[Value, Value | None, int]:
    """The start, count (None for a plain index) and step along one axis."""

    def position(value: object) -> Value:
        where = integer(value, "an index")
        return extent + where if isinstance(where, int) and where < 0 else where

    if not isinstance(entry, slice):
        return position(entry), None, 1
    step = 1 if entry.step is None else lift(entry.step) if is_number(entry.step) else 0
    if isinstance(step, Expr) or kind_of(step) != "int" or step < 1:
        message = f"a slice's step must be a positive constant, not {entry.step}"
        raise PtileError("operand", message, "give other strides with pt.GlobalTensor(base, shape, stride)")
    start = 0 if entry.start is None else position(entry.start)
    stop = extent if entry.stop is None else position(entry.stop)
    length = context.difference(stop, start) if (context := active.get()) else stop - start
    return start, (length + (step - 1)) // step, step
