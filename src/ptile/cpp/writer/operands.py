"""The lines of a kernel's body while it is written, and how its tiles and views are spelled there."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ptile.cpp.writer.names import Names
from ptile.cpp.writer.scalars import Binding, Code, ScalarWriter
from ptile.cpp.writer.scopes import tile_arrays
from ptile.cpp.writer.types import element_type, is_static, tensor_type
from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Op, Value, same
from ptile.ir.program import Call, CoreKind, Declare, every
from ptile.ir.tensor import MAX_RANK, ArrayParam, View
from ptile.ir.tile import Tile
from ptile.isa.control.comm import STAGED
from ptile.machine.enums import Layout
from ptile.passes.export import Export

WIDTH = 120
INDENT = "    "


def wrapped(head: str, items: Sequence[str], tail: str, indent: str = "") -> list[str]:
    """A list in brackets: on one line if it fits, else filling further lines."""
    whole = f"{indent}{head}{', '.join(items)}{tail}"
    if len(whole) <= WIDTH or not items:
        return [whole]
    lines = [indent + head]
    for position, item in enumerate(items):
        text = item + (tail if position == len(items) - 1 else ",")
        if position and len(lines[-1]) + 1 + len(text) <= WIDTH:
            lines[-1] += f" {text}"
        else:
            lines.append(indent + INDENT + text)
    return lines


class Operands:
    """The body of a C++ kernel that is being written, and the spelling of its operands.

    `objects` has the names of the arrays, tiles (by number), arrays of tiles and FIFOs that are in scope.
    """

    def __init__(self, export: Export) -> None:
        self.export, self.target = export, export.program.target
        self.names, self.scalars = Names(), ScalarWriter(export.program)
        self.objects: dict[Hashable, str] = {}
        self.arrays = tile_arrays(export.program)
        self.core: CoreKind | None = export.program.core
        self.lines: list[str] = []
        self.choices = TileChoices(export.program.body)
        self._indent = INDENT

    @cached_property
    def unfolded_in_parts(self) -> set[int]:
        """The tiles that some `timg2col` writes from a `dst_m_position`."""
        calls = (call for call in every(Call, self.export.program) if call.op == "timg2col")
        return self.choices.among((call for call in calls if call.arguments["src"].spec.conv.dst_m_position), ["dst"])

    @cached_property
    def half_static(self) -> dict[int, tuple[int, int]]:
        """The axis and size of each tile that came from C++ with just one side of its valid size in its type."""
        written, body = self.export.program.static_axes or (), self.export.program.body
        staging = self.choices.among(call for call in every(Call, body) if call.op in STAGED)
        return {
            stmt.tile: (axis, size)
            for stmt in every(Declare, body)
            if stmt.tile not in staging
            for axis, size in enumerate(stmt.valid)
            if (stmt.tile, axis) in written and (stmt.tile, 1 - axis) not in written and isinstance(size, int)
        }

    def dynamic_sides(self, number: int, valid: Sequence[Value]) -> tuple[str, list[str]]:
        """The member that sets a tile's dynamic valid size, and what that takes."""
        if number not in self.half_static:
            return "SetValidShape", list(map(self.scalars, valid))
        axis = 1 - self.half_static[number][0]
        return ("SetValidRow", "SetValidCol")[axis], [self.scalars(valid[axis])]

    def line(self, text: str) -> None:
        self.lines.append(text if not text or text.startswith("#") else self._indent + text)

    def call(self, function: str, *arguments: str) -> None:
        self.lines += wrapped(f"{function}(", arguments, ");", self._indent)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        """The caller may reopen it with `else`."""
        self.line(f"{opening} {{".lstrip())
        self._indent += INDENT
        with self.names.block():
            yield
        self._indent = self._indent.removesuffix(INDENT)
        self.line("}")

    def numbered(self, number: int) -> str:
        if members := self.arrays.get(number):
            return f"{self.objects[members]}[{members.index(number)}]"
        return self.objects[number]

    def tile(self, tile: Tile) -> Code:
        """A tile that is chosen at run time is an element of an array, or a conditional."""

        def spell(which: Value) -> Code:
            if isinstance(which, int):
                return Code(self.numbered(which))
            if isinstance(which, Op):
                chooser, first, *_ = which.args
                members = self.arrays.get(first) if isinstance(first, int) else None
                if which.name == "pick" and same(members, which.args[1:]):
                    return Code(f"{self.objects[members]}[{self.scalars(chooser)}]")
                return self.scalars.choice(which, spell)
            *others, last = self.choices(Tile.numbered(tile.spec, which))
            arms = "".join(f"{self.scalars(which)} == {number} ? {self.numbered(number)} : " for number in others)
            return Code(arms + self.numbered(last), Binding.CHOICE if others else Binding.ATOM)

        return spell(tile.which)

    def type_of(self, tile: Tile) -> str:
        number = self.choices(tile)[0]
        if number in self.arrays:
            return f"std::remove_extent_t<decltype({self.objects[self.arrays[number]]})>"
        return f"decltype({self.objects[number]})"

    def pointer(self, view: View) -> Code:
        """To the view's first element."""
        assert isinstance(view.source, ArrayParam)
        base, name = self.objects[view.source], element_type(view.dtype)
        start = (
            Code(base) if name == element_type(view.source.dtype) else Code(f"(__gm__ {name}*){base}", Binding.PREFIX)
        )
        offset = view.offset // 2 if view.dtype.bits == 4 else view.offset  # C++'s fp4 types hold two elements
        if same(offset, 0):
            return start
        return Code(f"{start.text} + {self.scalars.code(offset).within(Binding.SUM)}", Binding.SUM)

    def tensor(self, view: View, layout: str | None = None) -> str:
        """Declares a `GlobalTensor`, as instructions take theirs by reference, and returns its name."""
        kind, arguments = self.tensor_parts(view, layout)
        name = self.names.fresh(f"{view.source.name}_view")
        self.call(f"{kind} {name}", *arguments)
        return name

    def tensor_parts(self, view: View, layout: str | None = None) -> tuple[str, list[str]]:
        """A `GlobalTensor`'s type, and the arguments of its constructor."""
        shape, strides = _five_dimensions(view)
        dynamic = [", ".join(self.scalars(n) for n in entries if not is_static(n)) for entries in (shape, strides)]
        lists = [f"{{{entries}}}" for entries in (dynamic if dynamic[1] else filter(None, dynamic))]
        return tensor_type(view.dtype, shape, strides, layout or view.layout), [self.pointer(view).text, *lists]


def _five_dimensions(view: View) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """A single row or column still gets a pitch, from which a device works out the gap between bursts."""
    if len(view.shape) == 1:
        pitch = view.shape[0] if view.layout == Layout.ND else 1
        view = replace(view, shape=(1, *view.shape), strides=(pitch, *view.strides))
    elif view.layout == Layout.DN and same((view.shape[-1], view.strides[-1]), (1, 0)):
        view = replace(view, strides=(*view.strides[:-1], view.shape[-2]))
    missing = (1,) * (MAX_RANK - len(view.shape))
    return missing + view.shape, missing + view.strides
