"""The library's objects that join cores and ranks: FIFOs, groups, and the messages of cross-core flags."""

from collections.abc import Callable
from functools import partial

from ptile.cpp.reader.operands import HANDLERS, MAKERS, WORD, Alternatives, CallScope
from ptile.cpp.reader.values import NUMBER, Datum, known_bits
from ptile.errors import PtileError
from ptile.ir.expr import Expr, Value
from ptile.ir.fifo import Fifo
from ptile.ir.ranks import Group
from ptile.ir.tensor import MAX_RANK, GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.control.cores import set_cross_core_flag
from ptile.isa.control.raw import open_fifo
from ptile.machine import dtypes
from ptile.machine.enums import Direction, Layout, Pipe, TileSplitAxis
from ptile.machine.option_names import TileTypeName
from ptile.machine.targets import BLOCK

_VIEW_WORDS = 1 + 2 * MAX_RANK  # of a `GlobalTensor` in memory: its pointer, its shape and its strides


class PipeEnd(Fifo):
    """One core's `TPipe`. It is told only where its local slots start, and with views it never uses them."""

    def _slots(self, loc: TileTypeName, place: Value | Tile | None) -> Tile:
        if self.gm is None or isinstance(place, Tile):
            return super()._slots(loc, place)
        return Tile(dtypes.u8, (1, BLOCK), loc=loc, addr=place, blayout="RowMajor", slayout="NoneBox")


def _only_view(
    scope: CallScope, pointer: Datum, dtype: str, what: str, *sizes: Value, layout: Layout = Layout.ND
) -> GlobalTensor | None:
    """For an operand that holds a view, and so cannot be chosen at run time. None stands for a null pointer."""
    ways = [way for way in scope.state.alternatives(pointer) if way[1] != NUMBER]
    if len(ways) > 1:
        scope.state.refuse(f"{what} whose array is chosen at run time", "choose an offset into one array")
    for condition, base in ways:
        scope.state.check(condition, "out-of-bounds", f"{what} has a null pointer", fix="give it an address")
        shape, strides = sizes[:MAX_RANK], sizes[MAX_RANK:]
        return scope.state.tensor(base, pointer.value, dtypes.BY_NAME[dtype], shape, strides, layout)
    return None


@HANDLERS.of("new_fifo")
def _new_fifo(
    scope: CallScope, direction: Direction, split: TileSplitAxis, ring: Datum, vec: Datum, mat: Datum, *numbers: Datum
) -> int:
    flag, size, count, local, unit_flag = (int(number.value) for number in numbers)
    builder, gm = scope.state.builder, _only_view(scope, ring, "u8", "a TPipe")
    if builder.target.name == "a2a3" and direction.endswith("_GM"):
        raise PtileError("operand", f"a2a3 has no {direction}", f"use {direction.removesuffix('_GM')}")
    places = {"c2v_addr": vec.value, "v2c_addr": mat.value}
    fifo = PipeEnd(flag, direction, size, count, gm=gm, local_slot_num=local, unit_flag=bool(unit_flag), **places)
    for slots in filter(None, (fifo.c2v, fifo.v2c)):
        builder.name_tile(slots, scope.state.names.current() or "fifo")
    open_fifo(fifo, split)
    scope.objects["fifo", number := len(scope.objects)] = fifo
    return number


@MAKERS.of("fifo")
def _fifo(scope: CallScope, number: Datum) -> Fifo:
    fifo: Fifo = scope.objects["fifo", scope.constant(number, "a choice of TPipe")]
    return fifo


@HANDLERS.of("ffts_cross_core_sync")
def send_message(scope: CallScope, pipe: Pipe, message: Datum) -> None:
    """The message packs the mode into bits 4 and 5, and the flag's id into bits 8 to 11."""
    mode, flag = message.value >> 4 & 3, scope.state.hold(message.value >> 8 & 15, "flag")
    if (known := known_bits(message.value, 0b11 << 4)) is not None:
        set_cross_core_flag(pipe, flag, known >> 4)
        return
    scope.state.check(mode < 3, "flag", "there is no cross-core mode {}", mode, fix="use 0, 1 or 2")
    for candidate in range(3):
        with scope.state.when(mode == candidate):
            set_cross_core_flag(pipe, flag, candidate)


@MAKERS.of("group")
def _group(scope: CallScope, views: Datum, count: Datum, root: Datum, dtype: str, layout: Layout) -> Alternatives:
    """A group's size is fixed in the IR, so the call is made for each size that its array has room for."""
    memory = scope.memory

    def member(rank: int) -> GlobalTensor | None:
        places = (memory.moved(views, rank * _VIEW_WORDS + k, WORD.size) for k in range(_VIEW_WORDS))
        pointer, *sizes = (scope.state.used(memory.load(place, WORD)) for place in places)
        return _only_view(scope, pointer, dtype, "a group's view", *(size.value for size in sizes), layout=layout)

    def group(size: int) -> Group:
        if None in (members := [member(rank) for rank in range(size)]):
            raise PtileError("operand", "a group's view has a null pointer", "give each rank's view an address")
        return Group(members, root.value)

    room = max((memory.objects[base].type.size for base in views.bases if base in memory.objects), default=0)
    most = room // WORD.size // _VIEW_WORDS
    message, fix = "a group of {} ranks has an array of {} views", "give it a view for each rank"
    scope.state.check((count.value >= 1) & (count.value <= most), "out-of-bounds", message, count.value, most, fix=fix)
    sizes = range(1, most + 1) if isinstance(count.value, Expr) else [count.value] * (1 <= count.value <= most)
    options: list[tuple[Value, Callable[[], Group]]] = [(count.value == size, partial(group, size)) for size in sizes]
    return Alternatives(list(options))
