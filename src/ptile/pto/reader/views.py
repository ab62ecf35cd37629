"""Pointers, views and memrefs of global memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.c_types import narrowed
from ptile.ir.expr import Value, pick, same
from ptile.ir.tensor import MAX_RANK, ArrayParam, GlobalTensor, Limit, View, dense_strides
from ptile.machine import dtypes
from ptile.machine.dtypes import DType
from ptile.machine.enums import Layout
from ptile.machine.layouts import TileSpec
from ptile.pto.reader.paths import ChosenView, options_of
from ptile.pto.reader.state import Inferred, PtoFunction, Reader, handles, result_type
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation, ValueUse
from ptile.pto.syntax.types import Pointer, Shaped, element_name, packed_axis

ADDRESS_TYPES = ("i64", "ui64", "index")
_BOXED_SCALES = {"ZZ": Layout.MX_A_ZZ, "NN": Layout.MX_B_NN}


def _implied_layout(shape: Sequence[Value], strides: Sequence[Value]) -> Layout:
    by_column = len(shape) > 1 and same(strides[-2], 1) and not same(strides[-1], 1) and not same(shape[-2], 1)
    return Layout.DN if by_column else Layout.ND


def _check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise PtileError("operand", f"a view has {rank} dimensions, and the most is {MAX_RANK}", "merge the outer ones")


def _in_values(type: Shaped, layout: Layout = Layout.ND) -> Shaped:
    """The type with sizes, strides and offset that count values, where it counts pairs."""
    axis, unit = packed_axis(layout, len(type.shape)), type.unit
    shape = tuple(n and n * unit if k == axis else n for k, n in enumerate(type.shape))
    strides = type.strides and tuple(n if k == axis else n and n * unit for k, n in enumerate(type.strides))
    return replace(type, shape=shape, strides=strides, offset=type.offset and type.offset * unit, exact=True)


def _units(type: object, layout: Layout, rank: int) -> list[int]:
    """For each axis of a view, how many values one step along it passes."""
    unit = type.unit if isinstance(type, Shaped) else 1
    return [unit if axis == packed_axis(layout, rank) else 1 for axis in range(rank)]


def argument(r: Reader, name: str, type: Pointer | Shaped) -> tuple[ArrayParam, GlobalTensor]:
    """A kernel's array. Unless its type leaves sizes open, it is a bare pointer that takes an array of any shape."""
    if isinstance(type, Pointer):
        param = ArrayParam(name, type.dtype, None)
        return param, param.tensor()
    _check_rank(len(type.shape))
    if type.unit > 1:
        type = _in_values(type)
    shape = tuple(extent for extent in type.shape if extent is not None)
    if None in (*type.shape, *(type.strides or ())):
        param = ArrayParam(name, type.dtype, len(type.shape))
        view = param.tensor().view
        sizes = tuple(given if fixed is None else fixed for fixed, given in zip(type.shape, view.shape))
        return param, GlobalTensor.of(replace(view, shape=sizes, raw=bool(shape)))
    strides = tuple(stride or 0 for stride in type.strides) if type.strides else dense_strides(shape)
    param = ArrayParam(name, type.dtype, None)
    return param, _declared(r, param.tensor().view, type.offset or 0, shape, strides, None)


def _declared(
    r: Reader,
    base: View,
    offset: Value,
    shape: tuple[Value, ...],
    strides: tuple[Value, ...],
    layout: str | None,
    type: Shaped | None = None,
) -> GlobalTensor:
    """A view of the memory of `base`. Its sizes and strides count the elements of `type`, or else values."""
    _check_rank(len(shape))
    if len(shape) != len(strides):
        message = f"a view has {len(shape)} sizes and {len(strides)} strides"
        raise PtileError("operand", message, "give one stride for each dimension")
    tag = Layout.parse(layout.upper()) if layout else _implied_layout(shape, strides)
    if not layout:
        r.untagged.add(base.source)
    if type and type.unit > 1:
        units = _units(type, tag, len(shape))
        shape = tuple(size * unit for size, unit in zip(shape, units))
        strides = tuple(stride * (type.unit // unit) for stride, unit in zip(strides, units))
    r.views.append(View(base.source, base.dtype, offset, shape, strides, tag, raw=True))
    return GlobalTensor.of(r.views[-1])


def _checked(op: SyntaxOperation, tensor: GlobalTensor) -> GlobalTensor:
    """The view, which must be of the type that is written for it."""
    view = tensor.view
    type = _in_values(result_type(op, Shaped), view.layout)
    clash = any(isinstance(size, int) and extent not in (None, size) for extent, size in zip(type.shape, view.shape))
    if type.loc or type.dtype is not view.dtype or len(type.shape) != len(view.shape) or clash:
        message = (
            f"`{op.name}` makes a view of {view.dtype} with the shape {list(view.shape)}, which is not {op.types[0]}"
        )
        raise PtileError("operand", message, "make the type agree with the operands")
    return tensor


def _source(r: Reader, op: SyntaxOperation) -> View:
    return r.one(op, "source", GlobalTensor).view


@handles("pto.addptr")
def _advance(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    view, type = _source(r, op), result_type(op, Pointer)
    if type != r.type_of(op, "source"):
        raise r.mismatch(op, op.operands["source"][0], str(op.types[0]))
    return GlobalTensor.of(replace(view, offset=view.offset + r.scalar(op, "offset") * type.unit))


@handles("pto.castptr", "pto.ptrtoint", "pto.inttoptr")
def _reinterpret(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    """An address that is held in an integer stays a place in its array, as a pointer to bytes."""
    source, type = r.one(op, "source", object), result_type(op, object)
    if not isinstance(source, GlobalTensor):
        source = _place_of(r, op)
    dtype = dtypes.u8 if type in ADDRESS_TYPES else result_type(op, Pointer).dtype
    return GlobalTensor.of(replace(GlobalTensor(source, (1,), (1,), dtype=dtype).view, shape=(), strides=()))


def _place_of(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    """The bytes at an address that has been computed with as a number, as to align it."""
    address, frame = r.scalar(op, "source"), r.frames[-1]
    views = {name: value for name, (value, _) in frame.values.items() if isinstance(value, GlobalTensor | ChosenView)}
    names = frame.function.origins.of(op.uses("source")[0].name, views.__contains__)
    if len(options := options_of(r, (views[name] for name in names))) != 1:
        message = f"`{op.name}` is given a number that comes from {len(options)} pointers, so its array is unknown"
        raise PtileError("operand", message, "pass the memory as an argument, and add offsets to its address")
    start = View(r.arrays[options[0]], dtypes.u8, 0, (), (), raw=True)
    return GlobalTensor.of(replace(start, offset=address - r.address(GlobalTensor.of(start))))


def pointees(r: Reader, function: PtoFunction) -> dict[str, DType]:
    """The function's integer parameters that it takes for addresses, with the dtype that it first finds there.

    Of the two operands of a sum, the first is the address, unless only the second comes from a parameter.
    """
    if function in r.pointees:
        return r.pointees[function]
    types = dict(function.body.arguments if function.body else ())
    addresses: list[tuple[ValueUse, DType]] = []
    for op in function.operations:
        if op.name in ("pto.inttoptr", "pto.castptr") and op.types and isinstance(op.types[0], Pointer):
            addresses += [(use, op.types[0].dtype) for use in op.uses("source")]
        elif op.name == "func.call" and (body := (callee := r.functions[op.get("callee", str)]).body):
            pairs = zip(op.uses("values"), (pointees(r, callee).get(argument.name) for argument in body.arguments))
            addresses += [(use, dtype) for use, dtype in pairs if dtype]
    found: dict[str, DType] = {}
    for use, dtype in addresses:
        first, every = (function.origins.of(use.name, types.__contains__, each) for each in (False, True))
        if all(isinstance(types[name], str) for name in every):
            wide = [[name for name in names if types[name] in ADDRESS_TYPES] for names in (first, every)]
            found = dict.fromkeys(wide[0] or wide[1][:1], dtype) | found
    return r.pointees.setdefault(function, found)


@handles("pto.make_tensor_view")
def _make(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    base, layout = _source(r, op), op.get("layout", str, "")
    shape, strides = r.integers(op, "shape"), r.integers(op, "strides")
    return _checked(op, _declared(r, base, base.offset, shape, strides, layout, result_type(op, Shaped)))


@handles("memref.reinterpret_cast")
def _restride(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    shape, strides, layout = r.integers(op, "sizes"), r.integers(op, "strides"), op.get("layout", str, "")
    type = result_type(op, Shaped)
    return _checked(op, _declared(r, _source(r, op), r.scalar(op, "offsets") * type.unit, shape, strides, layout, type))


def _window(
    op: SyntaxOperation, view: View, starts: Sequence[Value], sizes: Sequence[Value], steps: Sequence[Value]
) -> View:
    if not len(starts) == len(sizes) == len(steps) == len(view.shape):
        message = f"`{op.name}` has {len(starts)} offsets and {len(sizes)} sizes, for {len(view.shape)} dimensions"
        raise PtileError("operand", message, "give one of each for every dimension")
    limits, offset = [limit for limit in view.limits if limit.axis is None], view.offset
    for axis, (start, step) in enumerate(zip(starts, steps)):
        if not isinstance(step, int) or step < 1:
            raise PtileError("operand", f"a window's step is {step}", "use a positive constant")
        offset = offset + start * view.strides[axis]
        limits.append(Limit(axis, start, step, view.shape[axis], axis))
        outer = (limit for limit in view.limits if limit.axis == axis)
        limits += [limit._replace(start=limit.start + start * limit.step, step=limit.step * step) for limit in outer]
    strides = tuple(stride * step for stride, step in zip(view.strides, steps))
    return replace(view, offset=offset, shape=tuple(sizes), strides=strides, limits=tuple(limits))


@handles("pto.partition_view", "memref.subview")
def _partition(r: Reader, op: SyntaxOperation) -> GlobalTensor | Inferred:
    view, type, written = _source(r, op), r.type_of(op, "source"), r.integers(op, "sizes")
    starts, sizes = (
        [n * unit for n, unit in zip(numbers, _units(type, view.layout, len(numbers)))]
        for numbers in (r.integers(op, "offsets"), written)
    )
    steps = r.integers(op, "strides") if "strides" in op.operands else [1] * len(starts)
    window = GlobalTensor.of(_window(op, view, starts, sizes, steps))
    if op.types or not isinstance(type, Shaped):
        return _checked(op, window)
    return Inferred(window, replace(type, kind="", shape=tuple(n if isinstance(n, int) else None for n in written)))


@handles("memref.cast")
def _retype(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    return _checked(op, r.one(op, "source", GlobalTensor))


@handles("pto.get_tensor_view_dim", "pto.get_tensor_view_stride", "memref.dim")
def _dimension(r: Reader, op: SyntaxOperation) -> Inferred:
    view, axis = _source(r, op), r.scalar(op, "axis")
    units = _units(r.type_of(op, "source"), view.layout, len(view.shape))
    shape = [size // unit for size, unit in zip(view.shape, units)]
    if op.name.endswith("stride"):
        shape = [stride // (max(units) // unit) for stride, unit in zip(view.strides, units)]
    if not shape or (isinstance(axis, int) and not 0 <= axis < len(shape)):
        raise PtileError("out-of-bounds", f"a view of {len(shape)} dimensions has no axis {axis}", "count from 0")
    r.builder.call("check_index", 0, {"index": axis, "length": len(shape)}, None)
    return Inferred(pick(axis % len(shape), shape), "index")


def as_boxed_scales(r: Reader, view: View, spec: TileSpec) -> View:
    """PTOAS reads a matrix of MX scales as the whole tile's boxes of 16x2, whatever the view's sizes and strides say.

    It does so if the view is tagged with that layout, or has no tag and goes into a tile that has such boxes.
    """
    layout = _BOXED_SCALES.get(spec.layout)
    is_implied = view.source in r.untagged and view.layout in (Layout.ND, Layout.DN) and spec.rows > 1
    if (
        view.dtype is not dtypes.f8e8m0
        or len(view.shape) != 2
        or not layout
        or not (is_implied or view.layout == layout)
    ):
        return view
    lines, groups = (spec.rows, spec.cols) if layout == Layout.MX_A_ZZ else (spec.cols, spec.rows)
    shape, strides = (1, -(-lines // 16), groups // 2, 16, 2), (lines * groups, 16 * groups, 32, 2, 1)
    return replace(view, shape=shape, strides=strides, layout=layout, limits=())


def _element(r: Reader, op: SyntaxOperation) -> GlobalTensor:
    """An element of a format that no scalar operation has is moved as its bits."""
    view = _source(r, op)
    if view.dtype.bits == 8 and view.dtype.is_float:
        view = replace(view, dtype=dtypes.u8)
    if op.name.startswith("pto."):
        return GlobalTensor.of(View(view.source, view.dtype, view.offset + r.scalar(op, "offset"), (), (), raw=True))
    indices = r.integers(op, "indices")
    window = _window(op, view, indices, [1] * len(indices), [1] * len(indices))
    limits = tuple(limit._replace(axis=None) for limit in window.limits)
    return GlobalTensor.of(replace(window, shape=(), strides=(), limits=limits))


def element_result(r: Reader, instruction: str, arguments: dict[str, Any], dtype: Any, written: Sequence[Any]) -> Any:
    """Reads one element. It must be given the element's own type, or a signless one of its width."""
    name = element_name(dtype)
    type = written[0] if written else name
    if kind_of_type(name) is None or type not in (name, name.removeprefix("u")):
        raise PtileError("operand", f"an element of {name} cannot be read as {type}", "convert the tile with tcvt")
    value = r.builder.call(instruction, 0, arguments, "float" if dtype.is_float else "int")
    assert value is not None
    return Inferred(value if type == name != "i1" else narrowed(value, type), type)


@handles("pto.load_scalar", "memref.load")
def _load(r: Reader, op: SyntaxOperation) -> Any:
    element = _element(r, op)
    return element_result(r, "load_scalar", {"src": element, "cached": True}, element.view.dtype, op.types)


@handles("pto.store_scalar", "memref.store")
def _store(r: Reader, op: SyntaxOperation) -> None:
    arguments = {"dst": _element(r, op), "value": r.scalar(op, "value", "int", "float", "bool"), "cached": True}
    r.builder.call("store_scalar", 0, arguments, None)


@handles("pto.cmo.cacheinvalid")
def _flush(r: Reader, op: SyntaxOperation) -> None:
    view = GlobalTensor.of(_source(r, op)) if op.operands.get("source") else None
    r.builder.call("dcci", 0, {"view": view}, None)
