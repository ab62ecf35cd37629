"""Pointers and views of global memory, as operands."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ptile.ir.expr import Expr, Op, Value, same
from ptile.ir.tensor import ArrayParam, View
from ptile.machine.targets import Target
from ptile.pto.syntax.types import SINGLES, Pointer, Shaped, packed_axis
from ptile.pto.writer.lines import Name, listed
from ptile.pto.writer.values import Values


def _terms(value: Value) -> Iterator[Value]:
    if isinstance(value, Op) and value.name == "add":
        for part in value.args:
            yield from _terms(part)
    else:
        yield value


def _halved(value: Value) -> Value:
    is_doubled = isinstance(value, Op) and value.name == "mul" and same(value.args[1], 2)
    return value.args[0] if isinstance(value, Op) and is_doubled else value // 2


def _parts(offset: Value) -> tuple[int, list[Expr]]:
    """The constant of a sum, and its other terms."""
    terms = list(_terms(offset))
    return sum(term for term in terms if not isinstance(term, Expr)), [term for term in terms if isinstance(term, Expr)]


class Views:
    """Writes the operations that make pointers and views of global memory."""

    def __init__(self, values: Values, pointers: Mapping[ArrayParam, Name], target: Target) -> None:
        self.values, self.lines, self.pointers, self.target = values, values.lines, pointers, target
        self._slots: dict[Hashable, Name] = {}  # of FIFOs, by where and how they lie

    def _key(self, view: View, base: int, terms: Sequence[Expr], shape: Sequence[Value]) -> Hashable:
        numbers = ([self.values.of(x) for x in part] for part in (terms, shape, view.strides))
        places, *sizes = ([id(x) if isinstance(x, Expr) else str(x) for x in part] for part in numbers)
        return view.source, view.dtype, view.layout, base, tuple(sorted(places, key=str)), *map(tuple, sizes)

    def add_slot(self, view: View, name: Name) -> None:
        """No operation gives the address of a FIFO's slot, so a window on it is a partition of this value."""
        self._slots[self._key(view, *_parts(view.offset), view.shape)] = name

    def slot(self, view: View) -> Name | None:
        return self._slots.get(self._key(view, *_parts(view.offset), view.shape))

    def whole(self, view: View, pointer: Name, type: Shaped) -> Name:
        shape, strides = ([self.values.index(x) for x in part] for part in (view.shape, view.strides))
        text = f"pto.make_tensor_view {pointer}, shape = [{listed(shape)}], strides = [{listed(strides)}]"
        text += f" {{layout = #pto.layout<{view.layout.lower()}>}} : {type}"
        return self.lines.pure(f"{view.source.name}_view", str(type), text, pointer, *shape, *strides)

    def cast(self, name: Name, type: str) -> Name:
        return name if name.type == type else self.lines.pure("", type, f"pto.castptr {name.typed} -> {type}", name)

    def pointer(self, view: View, offset: Value, exact: bool = False) -> Name:
        """`offset` counts the pointer's elements, which for fp4 are pairs unless it is `exact`."""
        assert isinstance(view.source, ArrayParam)
        name = self.cast(self.pointers[view.source], type := str(Pointer(view.dtype, exact=exact)))
        if same(offset := self.values.of(offset), 0):
            return name
        step = self.values.named(offset, "index")
        return self.lines.pure("", type, f"pto.addptr {name}, {step} : {type} -> {type}", name, step)

    def _in_pairs(self, view: View) -> View | None:
        """An fp4 view as PTOAS counts it, if it is known to hold whole pairs. On a device, lines start at bytes."""
        if view.dtype not in SINGLES or not self.target.is_device:
            return None
        axis = packed_axis(view.layout, len(view.shape))
        if not isinstance(length := self.values.of(view.shape[axis]), int) or length % 2:
            return None
        shape = tuple(length // 2 if k == axis else size for k, size in enumerate(view.shape))
        strides = tuple(stride if k == axis else _halved(stride) for k, stride in enumerate(view.strides))
        return replace(view, offset=_halved(view.offset), shape=shape, strides=strides, limits=())

    def window(self, view: View) -> Name:
        """A partition of the tensor that the view was sliced from, as far as that is known."""
        view = view if view.shape else replace(view, shape=(1,), strides=(1,))
        paired = self._in_pairs(view)
        view, exact = paired or view, paired is None
        base, terms = _parts(view.offset)
        starts: list[Value] = [0] * len(view.shape)
        extents = list(view.shape)
        for axis, stride in enumerate(view.strides):
            limit = next((limit for limit in view.limits if limit.axis == axis and limit.step == 1), None)
            rest, constant = list(terms), 0
            for part in _terms(limit.start * stride) if limit else ():
                found = [position for position, term in enumerate(rest) if same(term, part)]
                if not isinstance(part, Expr):
                    constant += part
                elif found:
                    del rest[found[0]]
                else:
                    limit = None
            if limit:
                terms, base, starts[axis], extents[axis] = rest, base - constant, limit.start, limit.extent
        if not (self._slots and (tensor := self._slots.get(self._key(view, base, terms, extents)))):
            whole = Shaped("!pto.tensor_view", view.dtype, (None,) * len(extents), exact=exact)
            tensor = self.whole(
                replace(view, shape=tuple(extents)), self.pointer(view, sum(terms) + base, exact), whole
            )
        offsets, sizes = ([self.values.index(x) for x in part] for part in (starts, view.shape))
        known = tuple(size if isinstance(size, int) and size > 0 else None for size in map(self.values.of, view.shape))
        type = str(Shaped("!pto.partition_tensor_view", view.dtype, known, exact=exact))
        text = f"pto.partition_view {tensor}, offsets = [{listed(offsets)}], sizes = [{listed(sizes)}]"
        return self.lines.pure(f"{view.source.name}_part", type, f"{text} : {tensor.type} -> {type}", here=True)
