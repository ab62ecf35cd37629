"""FIFOs between cores. The cube core's tile fills a slot; with a split, each vector core has half of it.

As on a device, an item is laid out, and split, by the valid sizes of the tiles at its two ends.
"""

from dataclasses import replace
from typing import Any

from ptile.ir.access import Access, tile_access
from ptile.ir.expr import Value, all_of, any_of, select
from ptile.ir.fifo import Fifo
from ptile.ir.formulas import load
from ptile.ir.program import SUBBLOCK_IDX
from ptile.ir.steps import SECOND_CORE, Await, Signal
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.control.fifo_rules import EVEN_SLOTS, PUSH_RULES, SAME_ITEM, SPLIT_VIEW, THROUGH_GLOBAL, can_keep_layout
from ptile.isa.cube.fixpipe import pushed, pushed_type
from ptile.isa.cube.placement import drained
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.table import instruction, obeying, overloaded
from ptile.isa.declare.views import global_access
from ptile.machine.dtypes import DType
from ptile.machine.enums import LayoutMode, Pipe, QuantMode, ReluPreMode, TileSplitAxis, TileType
from ptile.machine.layouts import LAYOUTS, TileSpec
from ptile.machine.option_names import LayoutModeName, QuantModeName, ReluPreModeName, TileSplitAxisName
from ptile.machine.targets import SECOND_VEC

NO_SPLIT = TileSplitAxis.TILE_NO_SPLIT
_CONSUMING = "MTE2 through global memory; else V, or MTE1 on the cube core"


class End:
    """One core's end of one ring."""

    def __init__(self, op: CallContext, fifo: Fifo, split: str, producing: bool) -> None:
        self.op, self.fifo, self.split = op, fifo, split
        self.on_cube = op.state.core == "cube"
        self.to_vector = self.on_cube == producing
        self.half: Value = SUBBLOCK_IDX  # of a split item, which this vector core takes
        self.by_rows = "UP_DOWN" in split
        self.odd = int(split.endswith("_ODD"))  # 1 if the first vector core has one row or column more than the second
        self.second_ring = fifo.both_ways and not self.to_vector
        self.ready = fifo.flag_id + 2 * self.second_ring  # the flag for data; the next one is for space
        self.point_to_point = op.on_a5 or fifo.gm is None
        # On A5, an unsplit FIFO joins the cube core to the first vector core alone.
        self.active = SUBBLOCK_IDX == 0 if self.point_to_point and split == NO_SPLIT and not self.on_cube else True
        # The pipe on which this end moves its items, signals and waits
        consuming = Pipe.MTE2 if fifo.gm is not None else Pipe.MTE1 if self.on_cube else Pipe.V
        self.pipe = (Pipe.FIX if self.on_cube else Pipe.MTE3) if producing else consuming

    @property
    def slots(self) -> Tile:
        tile = self.fifo.c2v if self.to_vector else self.fifo.v2c
        assert tile is not None
        return tile

    def item(self, role: str, advance: bool = True) -> Value:
        return self.op.state.count((self.fifo, role), advance)

    def take_half(self, subblock: Value | None) -> None:
        """A vector core may name the half of a split item that it takes, in place of its own."""
        if subblock is not None and not self.on_cube and self.split != NO_SPLIT:
            is_half = any_of(subblock == 0, subblock == 1)
            self.op.require(is_half, "out-of-bounds", "an item has no half {}", subblock, fix="use 0 or 1")
            self.half = subblock

    def _ids(self, flag: int) -> tuple[int, ...]:
        both = self.point_to_point and self.on_cube and self.split != NO_SPLIT
        return (flag, flag + SECOND_CORE) if both else (flag,)

    def signal(self, flag: int, when: Value = True) -> None:
        when, credit = all_of(when, self.active), flag != self.ready
        for number in self._ids(flag):
            self.op.steps.append(Signal("peer" if self.point_to_point else "partners", self.pipe, number, when, credit))

    def wait(self, flag: int, when: Value = True) -> None:
        for number in self._ids(flag):
            held = self.pipe if self.point_to_point else Pipe.S
            self.op.steps.append(Await(self.point_to_point, held, number, all_of(when, self.active)))

    def wait_for_space(self, item: Value) -> None:
        """A device waits only before every `slot_num // 2`th item, which must include the first to reuse a slot."""
        if self.op.on_device and (count := self.fifo.slot_num) > 3 and count % 2:
            EVEN_SLOTS.demand(self.op, item < count, "it has {} slots", count)
        self.wait(self.ready + 1, all_of(item >= self.fifo.slot_num, item % self.fifo.period == 0))

    def give_credit(self, item: Value) -> None:
        self.signal(self.ready + 1, (item + 1) % self.fifo.period == 0)

    def ring_offset(self, item: Value) -> Value:
        """In bytes, from the start of the FIFO's global memory."""
        return (item % self.fifo.slot_num + self.fifo.slot_num * self.second_ring) * self.fifo.slot_size

    def local_slot(self, item: Value, pitch: int | None = None) -> Value:
        return self.op.addr(self.slots) + item % self.fifo.local_slot_num * (pitch or self.fifo.slot_size)

    def whole(self, rows: Value, cols: Value) -> tuple[Value, Value, Value, Value]:
        """For this core's rows and columns: those of the slot, and where this core's start in it."""
        if self.on_cube or self.split == NO_SPLIT:
            return rows, cols, 0, 0
        own = rows if self.by_rows else cols
        total, start = 2 * own + (2 * self.half - 1 if self.odd else 0), self.half * (own + self.odd)
        return (total, cols, start, 0) if self.by_rows else (rows, total, 0, start)

    def check_room(self, size: Value) -> None:
        message = "an item of {} bytes does not fit a slot of {}"
        fix = "make slot_size the size of the cube core's tile"
        self.op.require(size <= self.fifo.slot_size, "out-of-bounds", message, size, self.fifo.slot_size, fix=fix)

    def own(self, region: Access) -> Access:
        return region.sized(select(self.active, region.rows.count, 0), region.cols.count)

    def in_global(self, tile: Tile, item: Value, dtype: DType | None = None) -> Access:
        """This core's part of a slot, which holds the item as a dense row-major matrix."""
        dtype, (rows, cols, row, col) = dtype or tile.spec.dtype, self.whole(*self.op.valid(tile))
        self.check_room(rows * cols * dtype.bits // 8)
        shape = self.own(self.op.region(tile)).shape
        view = _slot_view(self.fifo, self.ring_offset(item) + (row * cols + col) * dtype.bits // 8, dtype)
        return global_access(self.op, replace(view, shape=shape, strides=(cols, 1)))


def _slot_view(fifo: Fifo, offset: Value, dtype: DType) -> View:
    assert fifo.gm is not None
    base = fifo.gm.view
    return View(base.source, dtype, (base.offset * base.dtype.bits + offset * 8) // dtype.bits, (), (), raw=True)


def _end(op: CallContext, fifo: Fifo, split: str, producing: bool, needs_gm: bool = False) -> End:
    if op.state.core is None:
        op.refuse(
            "a FIFO joins the cube core to the vector cores", fix="use it in `with pt.cube():` and `with pt.vector():`"
        )
    end = End(op, fifo, split, producing)
    if (fifo.c2v if end.to_vector else fifo.v2c) is None:
        op.refuse("the {} core is at the other end of a {} FIFO", op.state.core, fifo.direction, fix='use "DIR_BOTH"')
    if needs_gm and fifo.gm is None:
        op.refuse("this FIFO does not lie in global memory", fix="push and pop tiles, or use a _GM direction")
    if end.odd and (fifo.gm is None or (op.on_device and not end.to_vector)):
        fix = "use an even split, and pad the item"
        op.refuse("{} is only for vector cores that pop from global memory", split, fix=fix)
    op.pipe = end.pipe
    return end


def _expect(op: CallContext, tile: Tile, loc: TileType, *layouts: str) -> None:
    if tile.loc != loc:
        op.refuse("{} is a {} tile, and this end of the FIFO takes {}", tile, tile.loc, loc, fix=f'use loc="{loc}"')
    op.placed(tile, loc, *layouts)


def _local(end: End, item: Value, spec: TileSpec, rows: Value, cols: Value, layout: str) -> Access:
    """A slot in the consumer's buffer, as a tile of this shape. Only what is written must fit the slot."""
    there = TileSpec(spec.dtype, int(rows), int(cols), end.slots.loc, *LAYOUTS[layout])
    return replace(tile_access(Tile.numbered(there, 0), end.local_slot(item), (rows, cols)), tile=end.slots)


def _push_to_vector_cores(end: End, tile: Tile, item: Value, quant: str, relu: str, layout: str) -> None:
    region, (rows, cols) = drained(end.op, TileType.Vec, layout, tile, "tmov"), tile.shape
    spec = replace(tile.spec, dtype=pushed_type(tile, quant))
    if end.split == NO_SPLIT:
        slot = _local(end, item, spec, rows, cols, layout).sized(*region.shape)
        end.check_room((region.rows.count if layout == "ND" else rows) * cols * spec.dtype.bits // 8)
        end.op.write(slot, pushed(end.op, tile, region, quant, relu))
        return
    (height, width), unit = region.shape, 32 if end.op.on_device and not end.by_rows else 2
    even = (height if end.by_rows else width) % unit == 0
    message, fix = "{} ({}x{} valid) cannot be split {}", f"make that side a multiple of {unit}"
    end.op.require(even, "operand", message, tile, height, width, end.split, fix=fix)
    room, half = ((r // 2, c) if end.by_rows else (r, c // 2) for r, c in (tile.shape, region.shape))
    if quant != QuantMode.NoQuant:
        end.op.refuse(
            "a tile that is split into the vector cores' buffers cannot take {}", quant, fix="do not split it"
        )
    first = _local(end, item, spec, *room, "ND").sized(*half)
    end.check_room(half[0] * room[1] * spec.dtype.bits // 8)
    second = region.window(height - half[0], width - half[1], *half)
    end.op.write(first, pushed(end.op, tile, region.sized(*half), quant, relu))
    end.op.write(replace(first, space=SECOND_VEC), pushed(end.op, tile, second, quant, relu))


@obeying(*PUSH_RULES)
@overloaded(pipe="MTE3; FIX from Acc")
def tpush(
    op: CallContext,
    fifo: Fifo,
    tile: Tile,
    subblock: Value | None = None,
    *,
    split: TileSplitAxisName = "TILE_NO_SPLIT",
    quant: QuantModeName = "NoQuant",
    relu: ReluPreModeName = "NoRelu",
    layout: LayoutModeName = "NZ2ND",
) -> None:
    """Waits for space, writes an `Acc` or `Vec` tile into the next slot, and signals the consumer.

    It runs on FIX or MTE3, so order the work that fills the tile before it. Given the view from `talloc` instead of a
    tile, it only signals. Without a split, A2A3 needs both vector cores to take part, and A5 uses only the first. On
    its way, an `Acc` can have ReLU applied, be converted, or be quantised with the values last given to
    `set_quant_scalar` or `set_quant_vector`. An `Acc` that goes unsplit into a vector core's buffer can also take
    another `layout` than ND, which the popped tile must then have. A vector core fills its own half of a split item,
    or the one that `subblock` names.
    """
    end = _end(op, fifo, split, producing=True)
    end.take_half(subblock)
    from_vector = ("ND",) if fifo.gm is not None else ("ND", "NZ")  # straight into Mat, it is a `tinsert`
    if fifo.gm is not None and tile.spec.cols == 1 and "LEFT_RIGHT" not in split:  # one column is stored as one line
        from_vector = ("ND", "DN")
    _expect(op, tile, *((TileType.Acc, "NZ") if end.on_cube else (TileType.Vec, *from_vector)))
    if not end.on_cube and (quant, relu) != (QuantMode.NoQuant, ReluPreMode.NoRelu):
        op.refuse("only an Acc is quantised or rectified as it is pushed", fix="use tquant or trelu first")
    if layout != LayoutMode.NZ2ND and not (end.on_cube and split == NO_SPLIT):
        op.refuse("{} is only for an Acc that is not split", layout, fix="leave `layout` out")
    item, region = end.item("push"), end.own(op.region(tile))
    end.wait_for_space(item)
    if fifo.gm is not None:
        op.write(end.in_global(tile, item, pushed_type(tile, quant)), pushed(op, tile, region, quant, relu))
    elif end.on_cube:
        _push_to_vector_cores(end, tile, item, quant, relu, layout.removeprefix("NZ2"))
    else:
        (rows, cols), (row, col) = end.whole(*tile.shape)[:2], end.whole(*op.valid(tile))[2:]
        end.check_room(rows * cols * tile.spec.dtype.bits // 8)
        kept = tile.spec.layout if op.on_device and can_keep_layout(tile) else "NZ"
        slot = _local(end, item, tile.spec, rows, cols, kept)
        op.copy(slot.window(row, col, *region.shape), region)
    end.signal(end.ready)


@tpush.form()
def _push_view(op: CallContext, fifo: Fifo, view: GlobalTensor, *, split: TileSplitAxisName = "TILE_NO_SPLIT") -> None:
    end = _end(op, fifo, split, producing=True, needs_gm=True)
    end.signal(end.ready)


def _rebased(offset: Value, fifo: Fifo, view: GlobalTensor, **_: Any) -> GlobalTensor:
    model = view.view
    return GlobalTensor.of(
        replace(_slot_view(fifo, offset, model.dtype), shape=model.shape, strides=model.strides, layout=model.layout)
    )


def _view_offset(end: End, view: View, item: Value) -> Value:
    shape, strides = view.padded()
    _, _, row, col = end.whole(shape[3], shape[4])
    down, across = (shape[4], 1) if end.op.on_device else strides[3:]  # a device takes each half to be dense
    return end.ring_offset(item) + (row * down + col * across) * view.dtype.bits // 8


@obeying(SPLIT_VIEW, EVEN_SLOTS)
@instruction(pipe="MTE3; FIX from Acc", returns=_rebased)
def talloc(op: CallContext, fifo: Fifo, view: GlobalTensor, *, split: TileSplitAxisName = "TILE_NO_SPLIT") -> None:
    """Waits for space, and returns a view of the next slot with the dtype, shape and strides of `view`.

    Each call takes a further slot, whether or not the one before has been pushed. With a split, a device ignores the
    strides in finding the second vector core's half. That starts after all the elements of the first half, or for a
    split by columns, after one row of them.
    """
    end = _end(op, fifo, split, producing=True, needs_gm=True)
    item = end.item("push")
    end.wait_for_space(item)
    op.answer = _view_offset(end, view.view, item)


@obeying(SAME_ITEM, SPLIT_VIEW, *THROUGH_GLOBAL)
@overloaded(pipe=_CONSUMING, moves=("tile",))
def tpop(
    op: CallContext,
    fifo: Fifo,
    tile: Tile,
    subblock: Value | None = None,
    *,
    split: TileSplitAxisName = "TILE_NO_SPLIT",
) -> None:
    """Waits for the next item, and moves a `Vec` or `Mat` tile to the local slot that holds it.

    Through global memory it loads on MTE2, so order later work after it. Given a view instead of a tile, it returns
    a view of the slot, as `talloc` does. From global memory, a vector core takes its own half of a split item, or the
    one that `subblock` names.
    """
    end = _end(op, fifo, split, producing=False)
    end.take_half(subblock)
    to_cube = ("NZ", "ND") if fifo.gm is not None else ("NZ", "ZN", "ND")  # a ZN tile sees the transpose
    to_vector = ("ND",) if fifo.gm is not None or split != NO_SPLIT else ("ND", "DN", "NZ")
    _expect(op, tile, *((TileType.Mat, *to_cube) if end.on_cube else (TileType.Vec, *to_vector)))
    item = end.item("pop")
    end.check_room(tile.nbytes if fifo.gm is not None else tile_access(tile, 0, op.valid(tile)).end())
    end.wait(end.ready)
    packed = fifo.gm is not None and op.on_a5  # A5 spaces the copies by the size of the tile
    op.move(tile, addr := end.local_slot(item, tile.nbytes if packed else None))
    if fifo.gm is not None:
        op.write(end.own(tile_access(tile, addr, op.valid(tile))), load(end.in_global(tile, item)))
        end.give_credit(item)


@tpop.form(returns=_rebased)
def _pop_view(op: CallContext, fifo: Fifo, view: GlobalTensor, *, split: TileSplitAxisName = "TILE_NO_SPLIT") -> None:
    end = _end(op, fifo, split, producing=False, needs_gm=True)
    end.wait(end.ready)
    op.answer = _view_offset(end, view.view, end.item("pop"))


@instruction(pipe=_CONSUMING)
def tfree(
    op: CallContext, fifo: Fifo, view: GlobalTensor | None = None, *, split: TileSplitAxisName = "TILE_NO_SPLIT"
) -> None:
    """Returns the oldest popped slot to the producer. Popping a tile from global memory has done so already.

    A device returns slots in batches of half the ring, or both at once in a ring of two. It looks at the *latest* pop
    to see whether a batch is complete, so free each item before the next pop: otherwise a slot is given back too early,
    or never.
    """
    end = _end(op, fifo, split, producing=False, needs_gm=view is not None)
    if fifo.gm is None or view is not None:
        end.give_credit(end.item("pop", advance=False) - 1 if op.on_device else end.item("free"))
