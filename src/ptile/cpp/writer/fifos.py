"""A `Fifo` as a `TPipe`, and the instructions that use one."""

import re
from collections.abc import Callable

from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.cpp.writer.types import without_defaults
from ptile.errors import PtileError
from ptile.ir.analysis import variables_in
from ptile.ir.fifo import Fifo
from ptile.ir.program import IDENTITY, Call, Stmt, every
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.enums import TileSplitAxis, TileType


def fifo_of(stmt: Stmt) -> Fifo | None:
    operands = stmt.arguments.values() if isinstance(stmt, Call) else ()
    return next((operand for operand in operands if isinstance(operand, Fifo)), None)


def _conversion(out: Operands, call: Call) -> str | None:
    """What a push does to an accumulator. It takes the place of the split, which A2A3's cube core has no use for."""
    quant, relu = call.arguments.get("quant", "NoQuant"), call.arguments.get("relu", "NoRelu")
    layout = call.arguments.get("layout", "NZ2ND")
    if (quant, relu, layout) == ("NoQuant", "NoRelu", "NZ2ND"):
        return None
    if out.target.name == "a5" and call.arguments["split"] != TileSplitAxis.TILE_NO_SPLIT:
        message = "tpush: on a5, C++ cannot both split and convert an accumulator"
        raise PtileError("operand", message, "convert it on the vector cores", call.location)
    return f"FixpipeParams<LayoutMode_t::{layout}, QuantMode_t::{quant}, ReluPreMode::{relu}>"


class FifoWriter:
    """Writes the declarations of FIFOs and the calls that use them.

    `slots` has the address of each tile that holds local slots, from when that tile is declared.
    """

    def __init__(self, out: Operands) -> None:
        self.out = out
        self.slots: dict[int, str | None] = {}
        self._split: set[Fifo] = set()
        self._freed: set[Fifo] = set()
        self._first_use: dict[Fifo, Call] = {}
        self._first_call: dict[int, Call] = {}
        for stmt in every(Call, out.export.program):
            for number in out.choices.among([stmt]) if stmt.op != "set_valid" else ():
                self._first_call.setdefault(number, stmt)
            if fifo := fifo_of(stmt):
                self.slots |= {int(tile.which): None for tile in (fifo.c2v, fifo.v2c) if tile}
                self._first_use.setdefault(fifo, stmt)
                if stmt.op == "tfree":
                    self._freed.add(fifo)
                if stmt.arguments["split"] != TileSplitAxis.TILE_NO_SPLIT:
                    self._split.add(fifo)

    def _first_core_only(self, fifo: Fifo) -> bool:
        """On A5, an unsplit FIFO joins the cube core to the first vector core alone."""
        return fifo not in self._split and (self.out.target.name == "a5" or fifo.gm is None)

    def first_slot(self, number: int) -> str | None:
        """Where a tile whose first use is a pop will lie. It starts there too, as the CPU simulator leaves it put."""
        call = self._first_call.get(number)
        if call is None or call.op != "tpop" or number in self.slots:
            return None
        fifo, loc = call.arguments["fifo"], self.out.export.program.tiles[number].spec.loc
        address = self.slots[int((fifo.c2v if loc == TileType.Vec else fifo.v2c).which)]
        return address if address and address.isdigit() else None

    def declare(self, fifo: Fifo) -> None:
        out = self.out
        addresses = [self.slots[int(tile.which)] or "" if tile else "0" for tile in (fifo.c2v, fifo.v2c)]
        if not all(addresses) or not {*variables_in(fifo.gm)} <= {*out.scalars.names, *IDENTITY}:
            message = "a FIFO that is made inside a loop or a branch has no C++ form"
            raise PtileError("operand", message, "make it at the top of the kernel", self._first_use[fifo].location)
        direction = fifo.direction if out.target.name == "a5" else fifo.direction.removesuffix("_GM")
        local = 2 if fifo.gm is None else fifo.local_slot_num
        unsplit = str(self._first_core_only(fifo)).lower()
        values = [fifo.flag_id, f"Direction::{direction}", fifo.slot_size, fifo.slot_num, local, unsplit]
        values.append(str(fifo.unit_flag).lower())
        slots = next(out.export.program.tiles[int(tile.which)] for tile in (fifo.c2v, fifo.v2c) if tile)
        name = out.objects[fifo] = out.names.fresh(re.sub(r"^tile\d+$", "fifo", slots.name))
        ring = "nullptr" if fifo.gm is None else out.pointer(fifo.gm.view).text
        out.call(f"TPipe<{', '.join(without_defaults(values, [2, 'false', 'false']))}> {name}", ring, *addresses)
        if out.target.name == "a5":
            out.scalars.helpers.add("ExactCredits")
            out.call(f"ptile::ExactCredits<decltype({name}), {unsplit}> {out.names.fresh(f'{name}_credits')}", name)

    def call(self, out: Operands, call: Call) -> Callable[[], str]:
        """Returns how to spell the result of `talloc` and `tpop`: where the slot lies in the ring, in bytes."""
        fifo, split = call.arguments["fifo"], call.arguments["split"]
        pipe = out.objects[fifo]
        types, arguments = [f"decltype({pipe})"], [pipe]
        for operand in call.arguments.values():
            if isinstance(operand, Tile):
                types.append(out.type_of(operand))
                arguments.append(out.tile(operand).text)
            elif isinstance(operand, GlobalTensor):
                arguments.append(out.tensor(operand.view))
                types.append(f"decltype({arguments[-1]})")
        if (half := call.arguments.get("subblock")) is not None and out.core != "cube":
            arguments.append(f"int32_t({out.scalars(half)})")
        function = f"{call.op.upper()}<{', '.join(types)}, {_conversion(out, call) or f'TileSplitAxis::{split}'}>"
        if out.core == "vector" and self._first_core_only(fifo):
            with out.block("if (get_subblockid() == 0)"):
                out.call(function, *arguments)
        else:
            out.call(function, *arguments)
        if call.op == "tpop" and call.result is None and fifo.gm is not None and fifo not in self._freed:
            out.line("#ifdef __CPU_SIM")  # a device frees a slot in global memory as it pops it
            out.call(f"TFREE<{types[0]}, TileSplitAxis::{split}>", pipe)
            out.line("#endif")

        def offset() -> str:
            ring = out.pointer(fifo.gm.view).within(Binding.PREFIX)
            return f"(__gm__ uint8_t*){arguments[-1]}.data() - (__gm__ uint8_t*){ring}"

        return offset
