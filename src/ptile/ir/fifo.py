"""FIFOs between a block's cube core and its vector cores."""

from dataclasses import dataclass
from typing import Any

from ptile.errors import PtileError, at_call_site, call_site
from ptile.ir.context import current
from ptile.ir.expr import Value, integer
from ptile.ir.tensor import GlobalTensor, as_tensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import u8
from ptile.machine.enums import Direction
from ptile.machine.option_names import DirectionName, TileTypeName
from ptile.machine.targets import BLOCK


@dataclass(eq=False, init=False)
class Fifo:
    """PTO's `TPipe`: a ring of `slot_num` slots of `slot_size` bytes for each direction. Declare it outside sections.

    It uses the cross-core flags `flag_id` and the next one, or the next three with both directions. On A2A3, and in
    the `_GM` directions, the rings lie one after the other in `gm`, which each block needs its own part of; a popped
    tile is then loaded into one of `local_slot_num` local slots, which may be 0 if only views are popped. Otherwise a
    ring lies in its consumer's buffer. `c2v_addr` and `v2c_addr` place the slots in Vec and Mat, at an address or in a
    tile; without them, ptile does. With `unit_flag`, an accumulator is pushed with `phase="Final"`.
    """

    flag_id: int
    direction: Direction
    slot_size: int
    slot_num: int
    local_slot_num: int
    unit_flag: bool
    gm: GlobalTensor | None
    c2v: Tile | None  # the local slots of each direction, as one row of bytes
    v2c: Tile | None

    def __init__(
        self,
        flag_id: int,
        direction: DirectionName,
        slot_size: int,
        slot_num: int,
        *,
        gm: Any = None,
        local_slot_num: int = 2,
        c2v_addr: Value | Tile | None = None,
        v2c_addr: Value | Tile | None = None,
        unit_flag: bool = False,
    ) -> None:
        target = current("pt.Fifo").target
        self.identity: Fifo = self  # where each core declares its own end, the one that stands for both
        with at_call_site():
            self.direction, self.unit_flag = Direction.parse(direction), bool(unit_flag)
            sizes = {"flag_id": flag_id, "slot_size": slot_size, "slot_num": slot_num, "local_slot_num": local_slot_num}
            self.flag_id, self.slot_size, self.slot_num, local = (int(integer(v, k)) for k, v in sizes.items())
            needs_gm = target.name == "a2a3" or self.direction.endswith("_GM")
            self.gm = None if gm is None or (target.is_device and not needs_gm) else as_tensor(gm)
            self.local_slot_num = self.slot_num if self.gm is None else local
            self._verify(needs_gm)
        self.c2v = None if "V2C" in self.direction else self._slots("Vec", c2v_addr)
        self.v2c = None if "C2V" in self.direction else self._slots("Mat", v2c_addr)

    def _slots(self, loc: TileTypeName, place: Value | Tile | None) -> Tile:
        size = self.local_slot_num * self.slot_size or BLOCK
        if not isinstance(place, Tile):
            return Tile(u8, (1, size), loc=loc, addr=place, blayout="RowMajor", slayout="NoneBox")
        if place.loc != loc or place.nbytes < size:
            message = f"a FIFO's slots take {size} bytes of {loc}, and are given {place.nbytes} bytes of {place.loc}"
            raise PtileError("operand", message, f"reserve {size} bytes in {loc}", call_site())
        return place

    def __str__(self) -> str:
        return f"a {self.direction} FIFO {'on the chip' if self.gm is None else 'in global memory'}"

    @property
    def both_ways(self) -> bool:
        return "BOTH" in self.direction

    @property
    def period(self) -> int:
        """Items for each credit. `generic` gives one for every item of an odd ring, as a device does with 3 slots."""
        count = self.slot_num
        return count if count <= 2 else 1 if count % 2 else count // 2

    def _verify(self, needs_gm: bool) -> None:
        last = 12 if self.both_ways else 14
        if not 0 <= self.flag_id <= last:
            raise PtileError("flag", f"a FIFO's flags cannot start at {self.flag_id}", f"use 0 to {last}")
        if min(self.slot_size, self.slot_num, self.local_slot_num + 1) < 1:
            raise PtileError("operand", "a FIFO has no room", "give it at least one slot, of at least 32 bytes")
        if self.slot_size % BLOCK:
            raise PtileError("alignment", f"a FIFO's slots have {self.slot_size} bytes", "use a multiple of 32")
        if needs_gm and self.gm is None:
            size = self.slot_size * self.slot_num * (1 + self.both_ways)
            raise PtileError(
                "operand", "this FIFO lies in global memory", f"pass gm=, with {size} bytes for each block"
            )
