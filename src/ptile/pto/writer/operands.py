"""Views and FIFOs, as operands."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ptile.ir.expr import Expr, Op, Value, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Call, Program, walk
from ptile.ir.tensor import ArrayParam, View
from ptile.machine.enums import TileSplitAxis
from ptile.pto.syntax.types import Pointer, Shaped
from ptile.pto.writer.lines import Name, listed
from ptile.pto.writer.tiles import Tiles
from ptile.pto.writer.values import Values


def _terms(value: Value) -> Iterator[Value]:
    if isinstance(value, Op) and value.name == "add":
        for part in value.args:
            yield from _terms(part)
    else:
        yield value


class Views:
    def __init__(self, values: Values, pointers: Mapping[ArrayParam, Name]) -> None:
        self.values, self.lines, self.pointers = values, values.lines, pointers

    def pointer(self, view: View, offset: Value) -> Name:
        assert isinstance(view.source, ArrayParam)
        name, type = self.pointers[view.source], str(Pointer(view.dtype))
        if name.type != type:
            name = self.lines.pure("", type, f"pto.castptr {name.typed} -> {type}", name)
        if same(offset := self.values.of(offset), 0):
            return name
        step = self.values.named(offset, "index")
        return self.lines.pure("", type, f"pto.addptr {name}, {step} : {type} -> {type}", name, step)

    def window(self, view: View) -> Name:
        """A partition of the tensor that the view was sliced from, as far as that is known."""
        view = view if view.shape else replace(view, shape=(1,), strides=(1,))
        terms = list(_terms(view.offset))
        base, terms = sum(t for t in terms if not isinstance(t, Expr)), [t for t in terms if isinstance(t, Expr)]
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
        pointer, name = self.pointer(view, sum(terms) + base), view.source.name
        shape, strides = ([self.values.index(x) for x in part] for part in (extents, view.strides))
        whole = str(Shaped("!pto.tensor_view", view.dtype, (None,) * len(shape)))
        text = f"pto.make_tensor_view {pointer}, shape = [{listed(shape)}], strides = [{listed(strides)}]"
        text += f" {{layout = #pto.layout<{view.layout.lower()}>}} : {whole}"
        tensor = self.lines.pure(f"{name}_view", whole, text, pointer, *shape, *strides)
        offsets, sizes = ([self.values.index(x) for x in part] for part in (starts, view.shape))
        known = tuple(size if isinstance(size, int) and size > 0 else None for size in map(self.values.of, view.shape))
        type = str(Shaped("!pto.partition_tensor_view", view.dtype, known))
        text = f"pto.partition_view {tensor}, offsets = [{listed(offsets)}], sizes = [{listed(sizes)}]"
        return self.lines.pure(f"{name}_part", type, f"{text} : {whole} -> {type}", here=True)


class FifoNames:
    def __init__(self, views: Views, tiles: Tiles, program: Program) -> None:
        self.views, self.tiles, self.values, self.program = views, tiles, views.values, program
        calls = [stmt for stmt in walk(program.body) if isinstance(stmt, Call) and "split" in stmt.arguments]
        self._unsplit = {c.arguments["fifo"] for c in calls if c.arguments["split"] == TileSplitAxis.TILE_NO_SPLIT}

    def name(self, fifo: Fifo) -> Name:
        operands = [self.views.pointer(fifo.gm.view, fifo.gm.view.offset)] if fifo.gm else []
        for slots in filter(None, (fifo.c2v, fifo.v2c)):
            addr = self.tiles.declarations[int(slots.which)][0].addr
            operands.append(self.values.named(self.values.of(0 if addr is None else addr), "i32"))
        fields = {"dir_mask": bool(fifo.c2v) + 2 * bool(fifo.v2c), "slot_size": fifo.slot_size}
        fields |= {"slot_num": fifo.slot_num, **({"local_slot_num": fifo.local_slot_num} if fifo.gm else {})}
        text = ", ".join(f"{key} = {value}" for key, value in (fields | {"flag_base": fifo.flag_id}).items())
        text += ", nosplit = true" * (fifo in self._unsplit)
        route, given = "l2g2l" if fifo.gm else "l2l", ", ".join(operand.typed for operand in operands)
        text = f"pto.initialize_{route}_pipe {{{text}}}({given}) -> !pto.pipe"
        return self.values.lines.pure("pipe", "!pto.pipe", text, *operands)
